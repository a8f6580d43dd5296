//! MQTT 5 properties as the fields of a message, and back.
//!
//! An MQTT message's `native` is its property block, without its length or a topic alias.

use std::borrow::Cow;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use smallvec::SmallVec;

use crate::codec::mqtt::{MAX_STRING_LEN, Properties, Property};
use crate::message::flat::{self, Typed, Types};
use crate::message::{Delivery, Fields, Header, Kind, Message, Numeral, Origin, Value};
use crate::time::Timestamp;

const MILLIS_IN_SECOND: u64 = 1000;

/// The fields of a message that an MQTT client published.
pub fn describe<'a>(message: &Message<'a>) -> Fields<'a> {
    let mut fields = Fields::default();
    for property in Properties::from_encoded(message.native) {
        match property {
            Property::UserProperty(name, value) => fields.push(name, Value::string(value)),
            Property::PayloadFormatIndicator(utf8) => fields.utf8 = utf8,
            Property::ContentType(name) => fields.content_type = Some(name.into()),
            Property::ResponseTopic(topic) => fields.reply_to = Some(topic.into()),
            Property::CorrelationData(data) => fields.correlation = Some(Value::untyped(data)),
            Property::MessageExpiryInterval(seconds) => {
                fields.expires_at = Some(after(message, seconds));
            }
            _ => {}
        }
    }
    if fields.headers.iter().any(|header| header.name.starts_with("mq.")) {
        let sent = fields.headers.clone();
        read_headers(&mut fields, message);
        fields.is_inexact = !is_written_as(&fields, &sent);
    }
    fields.is_inexact |= fields.omitted > 0;
    fields
}

/// Whether [`translate`] makes these same user properties of the fields.
fn is_written_as(fields: &Fields<'_>, sent: &[Header<'_>]) -> bool {
    let timestamp = fields.timestamp.map(Numeral::from);
    let own = fields.headers.iter().map(|it| (&*it.name, it.value.kind, &*it.value.bytes));
    let sent = sent.iter().map(|it| (&*it.name, it.value.kind, &*it.value.bytes));
    let named = named_fields(fields, timestamp.as_ref());
    own.chain(named.map(|(name, kind, bytes)| (name as &str, kind, bytes))).eq(sent)
}

/// The fields that follow the headers as user properties.
fn named_fields<'a>(
    fields: &'a Fields<'_>,
    timestamp: Option<&'a Numeral>,
) -> impl Iterator<Item = (&'static str, Kind, &'a [u8])> {
    let all = [
        fields.id.as_ref().map(|id| (flat::ID, id.kind, &*id.bytes)),
        fields.key.as_deref().map(|key| (flat::KEY, Kind::String, key)),
        timestamp.map(|time| (flat::TIMESTAMP, Kind::String, time.as_bytes())),
        fields.null.then_some((flat::NULL, Kind::String, flat::TRUE.as_bytes())),
    ];
    all.into_iter().flatten()
}

fn read_headers(fields: &mut Fields<'_>, message: &Message<'_>) {
    let mut types = Types::take(fields);
    for header in &mut fields.headers {
        match types.next(&header.name) {
            Some(kind) if kind.is_opaque() => {
                if let Ok(bytes) = BASE64.decode(&header.value.bytes) {
                    header.value = Value::new(kind, bytes);
                }
            }
            Some(kind) => header.value.restore(kind),
            None => {}
        }
    }
    if let (Some(id), Some(kind)) = (&mut fields.correlation, types.next(flat::CORRELATION)) {
        id.restore(kind);
    }
    fields.id = fields.take(flat::ID, Value::non_null);
    fields.key = fields.take(flat::KEY, Value::non_null).map(|key| key.bytes);
    fields.timestamp = fields.take(flat::TIMESTAMP, Value::parse).map(Timestamp);
    fields.finish(message);
}

fn after(message: &Message<'_>, seconds: u32) -> Timestamp {
    message.received + Duration::from_secs(seconds.into())
}

/// The last moment at which the message may be delivered.
#[inline]
pub fn expires_at(delivery: &Delivery<'_>) -> Option<Timestamp> {
    let message = delivery.message;
    if message.origin != Origin::Mqtt {
        return delivery.expires_at();
    }
    let seconds = Properties::from_encoded(message.native).message_expiry_interval()?;
    Some(after(message, seconds))
}

/// The message expiry interval to send at `now`. Rounded up, so that a live message never says 0.
pub fn seconds_left(expires_at: Timestamp, now: Timestamp) -> u32 {
    let millis = u64::try_from(expires_at.0.saturating_sub(now.0)).unwrap_or(0);
    u32::try_from(millis.div_ceil(MILLIS_IN_SECOND)).unwrap_or(u32::MAX)
}

/// Appends the property block for an MQTT 5 subscriber, without its length. With `meta`, the fields
/// that the broker supplies come last.
#[inline]
pub fn write_properties(delivery: &Delivery<'_>, meta: bool, now: Timestamp, out: &mut Vec<u8>) {
    let message = delivery.message;
    if message.origin == Origin::Mqtt {
        out.extend_from_slice(message.native);
    } else {
        let is_from_mqtt = delivery.fields().collected_from == Some(Origin::Mqtt);
        translate(delivery, now, &mut Block { out, delivery, is_from_mqtt });
    }
    if meta {
        supply(delivery, &mut Block { out, delivery, is_from_mqtt: false });
    }
}

/// Appends one more user property, unless a client might take it for a malformed packet.
pub fn write_user_property(delivery: &Delivery<'_>, name: &str, value: &str, out: &mut Vec<u8>) {
    Block { out, delivery, is_from_mqtt: false }.put(Property::UserProperty(name, value));
}

/// Counts the fields that a subscriber before MQTT 5 does not get, which is all of them.
#[inline]
pub fn note_unsent_fields(delivery: &Delivery<'_>) {
    if !delivery.message.native.is_empty() {
        delivery.note_omitted(delivery.fields().count());
    }
}

/// A property block that counts what it cannot hold.
struct Block<'b, 'a> {
    out: &'b mut Vec<u8>,
    delivery: &'b Delivery<'a>,
    /// An MQTT client wrote these fields, so they pass as they would have without a stream between.
    is_from_mqtt: bool,
}

impl Block<'_, '_> {
    fn allows(&self, text: &str) -> bool {
        if self.is_from_mqtt { !text.contains('\0') } else { is_safe(text) }
    }

    /// Whether the property was written.
    fn put(&mut self, property: Property<'_>) -> bool {
        let is_legal = match property {
            Property::ContentType(text) | Property::ResponseTopic(text) => self.allows(text),
            Property::UserProperty(name, value) => self.allows(name) && self.allows(value),
            _ => true,
        };
        let written = is_legal && property.encode(self.out).is_ok();
        self.delivery.note_omitted(usize::from(!written));
        written
    }

    /// Writes a user property, as base64 if it must be, and says what type a reader must be told.
    fn header<'n>(&mut self, name: &'n str, kind: Kind, bytes: &[u8]) -> Option<Typed<'n>> {
        if bytes.len() > MAX_STRING_LEN {
            self.delivery.note_omitted(1);
            return None;
        }
        let (kind, text) = match str::from_utf8(bytes) {
            Ok(text) if !kind.is_opaque() && self.allows(text) => (kind, Cow::Borrowed(text)),
            _ if kind.is_opaque() => (kind, BASE64.encode(bytes).into()),
            _ => (Kind::Binary, BASE64.encode(bytes).into()),
        };
        let typed = Typed { name, kind, implied: kind == Kind::String };
        self.put(Property::UserProperty(name, &text)).then_some(typed)
    }
}

/// Section 1.5.4 lets a client take a control character or a non-character for a malformed packet,
/// and Mosquitto's library does.
fn is_safe(text: &str) -> bool {
    let is_non_character = |c: char| matches!(c, '\u{FDD0}'..='\u{FDEF}') || c as u16 >= 0xFFFE;
    !text.chars().any(|c| c.is_control() || is_non_character(c))
}

fn translate(delivery: &Delivery<'_>, now: Timestamp, block: &mut Block<'_, '_>) {
    let fields = delivery.fields();
    delivery.note_omitted(fields.omitted);
    let native = [
        fields.expires_at.map(|at| Property::MessageExpiryInterval(seconds_left(at, now))),
        // A client may refuse a payload that is not what its indicator says (section 3.3.2.3.2).
        fields.utf8.then(|| {
            let is_true =
                block.is_from_mqtt || simdutf8::basic::from_utf8(&delivery.message.payload).is_ok();
            delivery.note_omitted(usize::from(!is_true));
            Property::PayloadFormatIndicator(is_true)
        }),
        fields.content_type.as_deref().map(Property::ContentType),
        fields.reply_to.as_deref().map(Property::ResponseTopic),
    ];
    for property in native.into_iter().flatten() {
        block.put(property);
    }

    let mut typed = SmallVec::<[Typed<'_>; 16]>::new();
    for header in &fields.headers {
        typed.extend(block.header(&header.name, header.value.kind, &header.value.bytes));
    }
    if let Some(id) = &fields.correlation
        && block.put(Property::CorrelationData(&id.bytes))
    {
        typed.push(Typed::id(flat::CORRELATION, id));
    }
    let timestamp = fields.timestamp.map(Numeral::from);
    for (name, kind, bytes) in named_fields(fields, timestamp.as_ref()) {
        typed.extend(block.header(name, kind, bytes));
    }
    if let Some(types) = Types::state(typed.iter().copied()) {
        block.put(Property::UserProperty(flat::TYPES, &types));
    }
}

fn supply(delivery: &Delivery<'_>, block: &mut Block<'_, '_>) {
    let (message, fields) = (delivery.message, delivery.fields());
    if fields.id.is_none() {
        block.put(Property::UserProperty(flat::ID, Numeral::from(message.id).as_str()));
    }
    if fields.timestamp.is_none() {
        let received = Numeral::from(message.received);
        block.put(Property::UserProperty(flat::TIMESTAMP, received.as_str()));
    }
    // An MQTT publisher's own `mq.client` is in the block, and must never be the last.
    let client = message.publisher;
    if message.origin == Origin::Mqtt || !client.is_empty() {
        let _ = block.put(Property::UserProperty(flat::CLIENT, client))
            || block.put(Property::UserProperty(flat::CLIENT, ""));
    }
}
