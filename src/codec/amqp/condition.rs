//! The errors that peers tell each other (sections 2.8.14 to 2.8.18, and 4.5.8).

use std::fmt;

use super::composite::{Decode, composite};
use super::reader::Reader;
use super::{DecodeError, Encode, Map, Symbol};

macro_rules! conditions {
    ($($(#[$meta:meta])* $variant:ident = $name:literal,)*) => {
        /// The kind of an error.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub enum Condition<'a> {
            $(#[doc = concat!("`", $name, "`")] $(#[$meta])* $variant,)*
            /// One that the specification does not define.
            Other(&'a str),
        }

        impl<'a> Condition<'a> {
            pub fn from_name(name: &'a str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    _ => Self::Other(name),
                }
            }

            pub const fn name(self) -> &'a str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }
    };
}

conditions! {
    #[default]
    InternalError = "amqp:internal-error",
    NotFound = "amqp:not-found",
    UnauthorizedAccess = "amqp:unauthorized-access",
    DecodeError = "amqp:decode-error",
    ResourceLimitExceeded = "amqp:resource-limit-exceeded",
    NotAllowed = "amqp:not-allowed",
    InvalidField = "amqp:invalid-field",
    NotImplemented = "amqp:not-implemented",
    ResourceLocked = "amqp:resource-locked",
    PreconditionFailed = "amqp:precondition-failed",
    ResourceDeleted = "amqp:resource-deleted",
    IllegalState = "amqp:illegal-state",
    FrameSizeTooSmall = "amqp:frame-size-too-small",
    ConnectionForced = "amqp:connection:forced",
    FramingError = "amqp:connection:framing-error",
    ConnectionRedirect = "amqp:connection:redirect",
    WindowViolation = "amqp:session:window-violation",
    ErrantLink = "amqp:session:errant-link",
    HandleInUse = "amqp:session:handle-in-use",
    UnattachedHandle = "amqp:session:unattached-handle",
    DetachForced = "amqp:link:detach-forced",
    TransferLimitExceeded = "amqp:link:transfer-limit-exceeded",
    MessageSizeExceeded = "amqp:link:message-size-exceeded",
    LinkRedirect = "amqp:link:redirect",
    Stolen = "amqp:link:stolen",
    TransactionUnknownId = "amqp:transaction:unknown-id",
    TransactionRollback = "amqp:transaction:rollback",
    TransactionTimeout = "amqp:transaction:timeout",
}

impl<'a> Decode<'a> for Condition<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Symbol::decode(reader).map(|Symbol(name)| Self::from_name(name))
    }
}

impl Encode for Condition<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        Symbol(self.name()).encode(out);
    }
}

impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

composite! {
    /// Why a delivery was rejected, or a link, session or connection ended.
    ErrorInfo<'a> {
        condition: Condition<'a>,
        description: Option<&'a str>,
        info: Map<'a>,
    }
}

impl<'a> ErrorInfo<'a> {
    pub const fn new(condition: Condition<'a>, description: &'a str) -> Self {
        Self { condition, description: Some(description), info: Map::EMPTY }
    }
}

impl fmt::Display for ErrorInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.description {
            Some(description) => write!(f, "{}: {description}", self.condition),
            None => self.condition.fmt(f),
        }
    }
}
