//! What a client is told when something of its own is refused or ended.

use std::borrow::Cow;

use crate::codec::amqp::{Condition, DecodeError, ErrorInfo};

/// A description never quotes the client, so that it fits the smallest frame size there is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    condition: Condition<'static>,
    description: Cow<'static, str>,
}

impl Fault {
    pub fn new(condition: Condition<'static>, description: impl Into<Cow<'static, str>>) -> Self {
        Self { condition, description: description.into() }
    }

    /// For something in the standard, or common among brokers, that this one does not do.
    pub fn unsupported(description: &'static str) -> Self {
        Self::new(Condition::NotImplemented, description)
    }

    pub fn info(&self) -> ErrorInfo<'_> {
        ErrorInfo::new(self.condition, &self.description)
    }
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        Self::new(error.condition(), error.to_string())
    }
}

/// A fault that is too wide for one delivery or one link, with what it ends.
#[derive(Debug)]
pub enum Ends {
    Session(Fault),
    Connection(Fault),
}
