//! The sections of an AMQP message as the one message, and back.
//!
//! [`split`] parts a sender's message into its payload and its `native` remainder, and
//! [`Encoded::of`] gives any message as a receiver gets it. A sender's bare message comes back byte
//! for byte.

mod describe;
mod native;
mod scalar;
mod translate;

pub use describe::describe;
use native::Native;
pub use native::{Payload, split};
pub use scalar::to_value;

use smallvec::SmallVec;

use super::address::Kind;
use crate::batch::Offset;
use crate::buffer::Slice;
use crate::codec::amqp::{self, Data, Encode};
use crate::engine::Death;
use crate::message::{Delivery, Layout, Message, Numeral, Origin};
use crate::time::Timestamp;

/// The content type of a payload that is AMQP body sections, still encoded.
const ENCODED_BODY: &str = "application/x-amqp-body";

/// The message annotations that the mapping gives a meaning.
pub mod annotation {
    pub const KEY: &str = "x-opt-key";
    pub const CONTENT_TYPE: &str = "x-opt-content-type";
    pub const UTF8: &str = "x-opt-utf8";
    pub const RETAIN: &str = "x-opt-retain";
    pub const HEADERS: &str = "x-opt-headers";
    pub const CLIENT: &str = "x-opt-client";
    pub const ID: &str = "x-opt-id";
    pub const RECEIVED: &str = "x-opt-ts";
    pub const TOPIC: &str = "x-opt-topic";
    pub const PARTITION: &str = "x-opt-partition";
    pub const OFFSET: &str = "x-opt-offset";
    pub const DEAD_LETTER: &str = "x-opt-dead-letter";
    /// What kind of node a JMS client means by `to`, and by `reply-to`.
    pub const JMS_TO: &str = "x-opt-jms-dest";
    pub const JMS_REPLY_TO: &str = "x-opt-jms-reply-to";

    /// Whether `name` travels as `mq.amqp.NAME`. Section 3.2.10 reserves all without the `x-`.
    pub fn is_carried(name: &str) -> bool {
        name.starts_with("x-")
            && !matches!(
                name,
                KEY | CONTENT_TYPE | UTF8 | RETAIN | HEADERS | CLIENT | ID | RECEIVED | TOPIC
            )
    }
}

/// The headers that carry what only AMQP has a place for.
mod carried {
    pub const PREFIX: &str = "mq.amqp.";
    pub const PRIORITY: &str = "mq.amqp.priority";
    pub const USER_ID: &str = "mq.amqp.user-id";
    pub const TO: &str = "mq.amqp.to";
    pub const SUBJECT: &str = "mq.amqp.subject";
    pub const REPLY_TO: &str = "mq.amqp.reply-to";
    pub const CONTENT_TYPE: &str = "mq.amqp.content-type";
    pub const CONTENT_ENCODING: &str = "mq.amqp.content-encoding";
    pub const GROUP_ID: &str = "mq.amqp.group-id";
    pub const GROUP_SEQUENCE: &str = "mq.amqp.group-sequence";
    pub const REPLY_TO_GROUP_ID: &str = "mq.amqp.reply-to-group-id";
}

/// Whether a sender asks for its message to be retained.
pub fn is_retained(message: &amqp::Message<'_>) -> bool {
    let annotations = message.message_annotations.as_ref();
    annotations.and_then(|map| map.value.get(annotation::RETAIN)?.as_bool()) == Some(true)
}

/// What a JMS client says that the address in `to` is.
pub fn kind_of_destination(message: &amqp::Message<'_>) -> Option<Kind> {
    jms_kind(message.message_annotations.as_ref()?.value, annotation::JMS_TO)
}

fn jms_kind(annotations: amqp::Map<'_>, name: &str) -> Option<Kind> {
    match annotations.get(name)?.as_i64()? {
        0 => Some(Kind::Queue),
        2 => Some(Kind::TemporaryQueue),
        1 | 3 => Some(Kind::Topic),
        _ => None,
    }
}

/// The last moment at which the message may be delivered.
#[inline]
pub fn expires_at(delivery: &Delivery<'_>) -> Option<Timestamp> {
    let message = delivery.message;
    let never = message.origin == Origin::Amqp && !Native::read(message.native).expires;
    if never { None } else { delivery.expires_at() }
}

/// What one receiver is told beside a message. All of it goes before the bare message.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Additions {
    /// An AMQP sender's message gains the fields that the broker supplies. A message of another
    /// protocol always has them.
    pub meta: bool,
    /// How many deliveries from its queue have failed.
    pub failures: u32,
    pub death: Option<Death>,
    /// Its partition and offset.
    pub position: Option<(u32, Offset)>,
}

impl Additions {
    fn annotations(self) -> impl Iterator<Item = (&'static str, Data<'static>)> {
        let position = self.position.into_iter().flat_map(|(partition, offset)| {
            [
                (annotation::PARTITION, Data::Int(partition.cast_signed())),
                (annotation::OFFSET, Data::Long(offset.0)),
            ]
        });
        position.chain(self.death.map(|why| (annotation::DEAD_LETTER, Data::String(why.name()))))
    }
}

/// A message's sections for a receiver: these three parts, one after another.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    pub head: &'a [u8],
    pub payload: Slice<'a>,
    pub footer: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// As [`Self::with`] nothing but `meta`, which is encoded once for all such receivers.
    #[inline]
    pub fn of(delivery: &'a mut Delivery<'_>, meta: bool, now: Timestamp) -> Self {
        let message = delivery.message;
        let layout =
            if meta && message.origin == Origin::Amqp { Layout::AmqpMeta } else { Layout::Amqp };
        let additions = Additions { meta, ..Additions::default() };
        let head =
            delivery.encoded(layout, |delivery, out| write_head(delivery, additions, now, out));
        Self::after(head, message)
    }

    /// The head is written over what `room` holds.
    pub fn with(
        delivery: &'a Delivery<'_>,
        additions: Additions,
        now: Timestamp,
        room: &'a mut Vec<u8>,
    ) -> Self {
        room.clear();
        write_head(delivery, additions, now, room);
        Self::after(room, delivery.message)
    }

    #[inline]
    fn after(head: &'a [u8], message: &Message<'a>) -> Self {
        if message.origin != Origin::Amqp {
            return Self { head, payload: message.payload, footer: &[] };
        }
        let native = Native::read(message.native);
        let payload = message.payload.narrow(native.last_run(message.payload.bytes()));
        Self { head, payload, footer: native.footer }
    }

    pub fn parts(&self) -> [Slice<'a>; 3] {
        [self.head.into(), self.payload, self.footer.into()]
    }

    pub fn size(&self) -> usize {
        self.head.len() + self.payload.len() + self.footer.len()
    }
}

#[inline]
fn write_head(delivery: &Delivery<'_>, additions: Additions, now: Timestamp, out: &mut Vec<u8>) {
    let message = delivery.message;
    if message.origin != Origin::Amqp {
        return translate::write_head(delivery, additions, now, out);
    }
    let native = Native::read(message.native);
    if additions == Additions::default() {
        out.extend_from_slice(native.sections);
    } else {
        write_amended(message, native.sections, additions, out);
    }
    native.write_body_head(&message.payload, out);
    // Clients send messages with no sections, but not all of them can receive one.
    if out.is_empty() && message.payload.is_empty() {
        amqp::Header::default().encode(out);
    }
}

fn write_amended(message: &Message<'_>, sections: &[u8], additions: Additions, out: &mut Vec<u8>) {
    let sections = amqp::Message::decode(sections).unwrap_or_default();
    let header = (additions.failures > 0).then(|| {
        let own = sections.header.as_ref().map(|header| header.value).unwrap_or_default();
        let delivery_count = own.delivery_count.saturating_add(additions.failures);
        amqp::Header { delivery_count, first_acquirer: false, ..own }
    });
    let assigned = Numeral::from(message.id);
    let mut added = SmallVec::<[_; 6]>::new();
    if additions.meta {
        let own = sections.properties.as_ref().and_then(|properties| properties.value.message_id);
        added.extend([
            (annotation::ID, own.map_or(Data::String(assigned.as_str()), Data::from)),
            (annotation::RECEIVED, Data::Timestamp(amqp::Timestamp(message.received.0))),
            (annotation::CLIENT, Data::String(message.publisher)),
            (annotation::TOPIC, Data::String(message.topic)),
        ]);
    }
    additions.annotations().for_each(|entry| added.push(entry));
    sections.encode_head(header.as_ref(), &added, out);
    out.extend_from_slice(sections.tail());
}
