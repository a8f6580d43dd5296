//! The one message that all three protocols carry.
//!
//! A [`Message`] borrows everything, and holds what its own protocol sent beside the payload as
//! opaque bytes. Those become [`Fields`] only when a consumer of another protocol needs them.

mod delivery;
mod fields;
pub mod flat;
mod numeral;
mod packed;
mod run;
mod selector;
pub mod topic;
mod value;

use std::fmt;

pub use delivery::{Delivery, Describe, Encodings, Expiry, Layout};
pub use fields::{Fields, Header, MAX_HEADERS};
pub use numeral::Numeral;
pub use run::{Manner, Part, Run};
pub use selector::{Selector, SelectorError};
use serde::{Deserialize, Serialize};
pub use value::{Kind, Value};

use crate::buffer::Slice;
pub use crate::qos::Qos;
use crate::time::Timestamp;

/// The protocol that a message entered by. The order is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Mqtt,
    Kafka,
    Amqp,
}

impl Origin {
    pub const ALL: [Origin; 3] = [Origin::Mqtt, Origin::Kafka, Origin::Amqp];

    pub fn name(self) -> &'static str {
        match self {
            Origin::Mqtt => "mqtt",
            Origin::Kafka => "kafka",
            Origin::Amqp => "amqp",
        }
    }
}

/// The id that the broker assigns: a run of the broker, a core and a count, or else a stream, a
/// partition and an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageId {
    pub source: u64,
    pub part: u32,
    pub sequence: u64,
}

impl MessageId {
    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (source, rest) = text.split_once('-')?;
        let (part, sequence) = rest.split_once('-')?;
        let source = u64::from_str_radix(source, 16).ok()?;
        Some(Self { source, part: part.parse().ok()?, sequence: sequence.parse().ok()? })
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Numeral::from(*self).as_str())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// Valid by [`topic::check_topic`].
    pub topic: &'a str,
    pub payload: Slice<'a>,
    pub qos: Qos,
    pub retain: bool,
    /// The broker's id. One that the publisher gave is among the [`Fields`], and wins.
    pub id: MessageId,
    /// When the broker received it; for a Kafka record, the record's timestamp.
    pub received: Timestamp,
    /// The client that published it, or empty if that is not known.
    pub publisher: &'a str,
    pub origin: Origin,
    /// All else that the publisher sent, in a form that only `origin`'s protocol reads.
    pub native: &'a [u8],
}
