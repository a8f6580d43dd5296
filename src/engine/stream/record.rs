//! A message as a record of a stream, and a record as a message.

use std::borrow::Cow;

use crate::batch::{Record, encode_record_body};
use crate::buffer::Slice;
use crate::message::{Delivery, Fields, Message, MessageId, Origin, Qos};
use crate::time::Timestamp;

/// What the stream that collects a message adds to it.
#[derive(Clone, Copy, Debug)]
pub struct Collected<'a> {
    pub key: Option<&'a [u8]>,
    /// The stream's name does not tell the topic, so a header must.
    pub names_topic: bool,
}

/// Appends the key, value and headers of the message's record, and returns its timestamp.
pub fn write_body(
    delivery: &Delivery<'_>,
    collected: Collected<'_>,
    out: &mut Vec<u8>,
) -> Timestamp {
    let message = delivery.message;
    let topic = collected.names_topic.then_some((&b"mq.topic"[..], Some(message.topic.as_bytes())));
    encode_record_body(out, collected.key, Some(&message.payload), topic);
    delivery.fields().timestamp.unwrap_or(message.received)
}

/// The topic that a produced record says it has.
pub fn claimed_topic<'a>(record: &Record<'a>) -> Option<&'a str> {
    let (_, value) = record.headers().filter(|(name, _)| *name == b"mq.topic").last()?;
    str::from_utf8(value?).ok()
}

/// A produced record as a message. `batch` is where its value may be shared from, and `qos` is
/// what the produce request implied.
pub fn message<'a>(
    record: &Record<'a>,
    batch: Slice<'a>,
    topic: &'a str,
    id: MessageId,
    qos: Qos,
) -> Message<'a> {
    Message {
        topic,
        payload: batch.narrow(record.value.unwrap_or_default()),
        qos,
        retain: false,
        id,
        received: Timestamp(record.timestamp),
        publisher: "",
        origin: Origin::Kafka,
        native: record.bytes(),
    }
}

/// The fields of a message that [`message`] made.
pub fn describe<'a>(message: &Message<'a>) -> Fields<'a> {
    let key = Record::parse(message.native).and_then(|record| record.key).map(Cow::Borrowed);
    Fields { key, timestamp: Some(message.received) }
}
