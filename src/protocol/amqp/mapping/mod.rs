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

use crate::buffer::Slice;
use crate::codec::amqp::{self, Data, Encode};
use crate::message::{Delivery, Layout, Numeral, Origin};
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

/// The last moment at which the message may be delivered.
#[inline]
pub fn expires_at(delivery: &Delivery<'_>) -> Option<Timestamp> {
    let message = delivery.message;
    let never = message.origin == Origin::Amqp && !Native::read(message.native).expires;
    if never { None } else { delivery.expires_at() }
}

/// A message's sections for a receiver: these three parts, one after another.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    pub head: &'a [u8],
    pub payload: Slice<'a>,
    pub footer: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// With `meta`, an AMQP sender's message gains the fields that the broker supplies. A message
    /// of another protocol always has them.
    pub fn of(delivery: &'a mut Delivery<'_>, meta: bool, now: Timestamp) -> Self {
        let message = delivery.message;
        if message.origin != Origin::Amqp {
            let encode = |delivery: &Delivery<'_>, out: &mut Vec<u8>| {
                translate::write_head(delivery, now, out);
            };
            let head = delivery.encoded(Layout::Amqp, encode);
            return Self { head, payload: message.payload, footer: &[] };
        }
        let native = Native::read(message.native);
        let layout = if meta { Layout::AmqpMeta } else { Layout::Amqp };
        let head = delivery.encoded(layout, |delivery, out| {
            if meta {
                write_with_meta(delivery, native.sections, out);
            } else {
                out.extend_from_slice(native.sections);
            }
            native.write_body_head(&message.payload, out);
            // Clients send messages with no sections, but not all of them can receive one.
            if out.is_empty() && message.payload.is_empty() {
                amqp::Header::default().encode(out);
            }
        });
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

fn write_with_meta(delivery: &Delivery<'_>, sections: &[u8], out: &mut Vec<u8>) {
    let message = delivery.message;
    let sections = amqp::Message::decode(sections).unwrap_or_default();
    let assigned = Numeral::from(message.id);
    let own = sections.properties.as_ref().and_then(|properties| properties.value.message_id);
    let supplied = [
        (annotation::ID, own.map_or(Data::String(assigned.as_str()), Data::from)),
        (annotation::RECEIVED, Data::Timestamp(amqp::Timestamp(message.received.0))),
        (annotation::CLIENT, Data::String(message.publisher)),
        (annotation::TOPIC, Data::String(message.topic)),
    ];
    sections.encode_head(None, &supplied, out);
    out.extend_from_slice(sections.tail());
}
