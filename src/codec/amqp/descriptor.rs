//! The descriptors that the specification defines, each by number and by name.

use std::fmt;

use super::reader::Reader;
use super::{Data, DecodeError, Encode, format};

macro_rules! descriptors {
    ($($variant:ident = $code:literal $name:literal,)*) => {
        /// What a described value is.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Descriptor {
            $(#[doc = concat!("`", $name, "`")] $variant = $code,)*
        }

        impl Descriptor {
            #[inline]
            pub const fn from_code(code: u64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

descriptors! {
    Open = 0x10 "amqp:open:list",
    Begin = 0x11 "amqp:begin:list",
    Attach = 0x12 "amqp:attach:list",
    Flow = 0x13 "amqp:flow:list",
    Transfer = 0x14 "amqp:transfer:list",
    Disposition = 0x15 "amqp:disposition:list",
    Detach = 0x16 "amqp:detach:list",
    End = 0x17 "amqp:end:list",
    Close = 0x18 "amqp:close:list",
    ErrorInfo = 0x1D "amqp:error:list",
    Received = 0x23 "amqp:received:list",
    Accepted = 0x24 "amqp:accepted:list",
    Rejected = 0x25 "amqp:rejected:list",
    Released = 0x26 "amqp:released:list",
    Modified = 0x27 "amqp:modified:list",
    Source = 0x28 "amqp:source:list",
    Target = 0x29 "amqp:target:list",
    DeleteOnClose = 0x2B "amqp:delete-on-close:list",
    DeleteOnNoLinks = 0x2C "amqp:delete-on-no-links:list",
    DeleteOnNoMessages = 0x2D "amqp:delete-on-no-messages:list",
    DeleteOnNoLinksOrMessages = 0x2E "amqp:delete-on-no-links-or-messages:list",
    Coordinator = 0x30 "amqp:coordinator:list",
    Declare = 0x31 "amqp:declare:list",
    Discharge = 0x32 "amqp:discharge:list",
    Declared = 0x33 "amqp:declared:list",
    TransactionalState = 0x34 "amqp:transactional-state:list",
    SaslMechanisms = 0x40 "amqp:sasl-mechanisms:list",
    SaslInit = 0x41 "amqp:sasl-init:list",
    SaslChallenge = 0x42 "amqp:sasl-challenge:list",
    SaslResponse = 0x43 "amqp:sasl-response:list",
    SaslOutcome = 0x44 "amqp:sasl-outcome:list",
    Header = 0x70 "amqp:header:list",
    DeliveryAnnotations = 0x71 "amqp:delivery-annotations:map",
    MessageAnnotations = 0x72 "amqp:message-annotations:map",
    Properties = 0x73 "amqp:properties:list",
    ApplicationProperties = 0x74 "amqp:application-properties:map",
    Data = 0x75 "amqp:data:binary",
    AmqpSequence = 0x76 "amqp:amqp-sequence:list",
    AmqpValue = 0x77 "amqp:amqp-value:*",
    Footer = 0x78 "amqp:footer:map",
}

impl Descriptor {
    /// The descriptor that a number or a symbol stands for.
    pub fn from_data(data: Data<'_>) -> Option<Self> {
        match data {
            Data::Ulong(code) => Self::from_code(code),
            Data::Symbol(name) => Self::from_name(name),
            _ => None,
        }
    }

    /// Reads the start of a described value, up to the value that is described.
    #[inline]
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.u8()? {
            format::DESCRIBED => {}
            code => return Err(DecodeError::WrongType(code)),
        }
        match reader.u8()? {
            format::SMALL_ULONG => Self::from_code(reader.u8()?.into()),
            code => Self::from_data(Data::read(code, reader)?),
        }
        .ok_or(DecodeError::UnknownDescriptor)
    }

    /// Writes the start of a described value.
    #[inline]
    pub(super) fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[format::DESCRIBED, format::SMALL_ULONG, self as u8]);
    }
}

impl Encode for Descriptor {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        (*self as u64).encode(out);
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
