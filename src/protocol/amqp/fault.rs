//! What a client is told when something of its own is refused or ended.

use std::borrow::Cow;

use crate::codec::amqp::{Condition, DecodeError, ErrorInfo};
use crate::engine::QueueError;
use crate::engine::group::GroupError;
use crate::engine::stream::StreamError;
use crate::message::SelectorError;
use crate::protocol::reader::ReadError;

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

    pub fn invalid(description: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Condition::InvalidField, description)
    }

    pub fn no_transactions() -> Self {
        Self::unsupported(
            "AMQP transactions are not supported: use a session that is not transacted",
        )
    }

    pub fn denied() -> Self {
        Self::new(Condition::UnauthorizedAccess, "the access list does not allow it")
    }

    pub fn queue_deleted() -> Self {
        Self::new(Condition::ResourceDeleted, "the queue has been deleted")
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

impl From<SelectorError> for Fault {
    fn from(error: SelectorError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<QueueError> for Fault {
    fn from(error: QueueError) -> Self {
        let condition = match error {
            QueueError::BadName | QueueError::BadFilter(_) | QueueError::BadSetting(_) => {
                Condition::InvalidField
            }
            QueueError::NoSuchQueue => Condition::NotFound,
            QueueError::Damaged => Condition::InternalError,
            QueueError::Denied => Condition::UnauthorizedAccess,
            QueueError::Exists | QueueError::InUse => Condition::ResourceLocked,
            QueueError::TooManyQueues | QueueError::Busy | QueueError::DiskUnavailable => {
                Condition::ResourceLimitExceeded
            }
        };
        Self::new(condition, error.to_string())
    }
}

impl From<ReadError> for Fault {
    fn from(error: ReadError) -> Self {
        let condition = match error {
            ReadError::AmbiguousOffset
            | ReadError::PastEnd(_)
            | ReadError::Group(GroupError::BadName) => Condition::InvalidField,
            ReadError::TooMany
            | ReadError::Group(GroupError::Full(_) | GroupError::Unavailable) => {
                Condition::ResourceLimitExceeded
            }
            ReadError::Group(GroupError::KafkaMembers) => Condition::ResourceLocked,
            ReadError::Partition(_, StreamError::NoSuchPartition) => Condition::ResourceDeleted,
            _ if error.is_denial() => Condition::UnauthorizedAccess,
            ReadError::Partition(..) | ReadError::Group(_) | ReadError::Denied => {
                Condition::InternalError
            }
        };
        Self::new(condition, error.to_string())
    }
}

/// A fault that is too wide for one delivery or one link, with what it ends.
#[derive(Debug)]
pub enum Ends {
    Session(Fault),
    Connection(Fault),
}
