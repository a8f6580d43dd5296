//! A message as a record of a stream, and a record as a message: Kafka's side of the mapping.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use smallvec::SmallVec;

use super::provenance::Provenance;
use super::{PartitionId, Stream};
use crate::batch::{NO_TIMESTAMP, Record, Source, encode_record_body, partition_for_key};
use crate::message::flat::{self, Typed, Types};
use crate::message::topic::{check_topic, has_wildcard};
use crate::message::{
    Delivery, Describe, Fields, Kind, Message, MessageId, Numeral, Origin, Qos, Value,
};
use crate::time::Timestamp;

/// What the stream that collects a message adds to it.
#[derive(Clone, Copy, Debug)]
pub struct Collected<'a> {
    pub key: Option<&'a [u8]>,
    /// The stream's name does not tell the topic, so a header must.
    pub names_topic: bool,
}

/// What a stream adds to a message that matched its filter with this index, and where it puts it.
#[inline]
pub fn place<'a>(
    delivery: &'a Delivery<'_>,
    stream: &Stream,
    filter: usize,
) -> (Collected<'a>, PartitionId) {
    let (topic, filter) = (delivery.message.topic, stream.topics.filters.get(filter));
    let names_topic =
        topic != stream.topics.home || filter.is_some_and(|f| has_wildcard(&f.pattern));
    let needs_key = names_topic || stream.settings.policy.compaction.is_some();
    let key =
        (filter.and_then(|filter| topic.split('/').nth(filter.key_level?)).map(str::as_bytes))
            .or_else(|| delivery.fields().key.as_deref())
            .or(needs_key.then_some(topic.as_bytes()));
    // Without a key the topic still picks the partition, which keeps each publisher's order.
    let index = partition_for_key(key.unwrap_or(topic.as_bytes()), stream.definition.partitions);
    (Collected { key, names_topic }, PartitionId { stream: stream.id(), index })
}

/// The headers that follow the publisher's own. There is room for every one of them.
type Added<'a> = SmallVec<[(&'static str, &'a [u8]); 13]>;

/// Appends the attributes, key, value and headers of the message's record, and returns its timestamp.
pub fn write_body(
    delivery: &Delivery<'_>,
    collected: Collected<'_>,
    out: &mut Vec<u8>,
) -> Timestamp {
    let message = delivery.message;
    if message.origin == Origin::Kafka
        && let Some(record) = Record::parse(message.native)
    {
        copy_body(&record, message.topic, collected, out);
        return message.received;
    }
    translate_body(delivery, collected, out);
    delivery.fields().timestamp.unwrap_or(message.received)
}

/// A record that another stream collects changes only in what that stream must add.
fn copy_body(record: &Record<'_>, topic: &str, collected: Collected<'_>, out: &mut Vec<u8>) {
    let own = record.headers().filter(|(name, _)| *name != flat::TOPIC.as_bytes());
    let key = record.key.filter(|&key| Some(key) != collected.key);
    let added =
        [(flat::KEY, key), (flat::TOPIC, collected.names_topic.then_some(topic.as_bytes()))];
    let added = added.into_iter().filter_map(|(name, value)| Some((name.as_bytes(), Some(value?))));
    encode_record_body(out, collected.key, record.value, own.chain(added));
}

fn translate_body(delivery: &Delivery<'_>, collected: Collected<'_>, out: &mut Vec<u8>) {
    let (message, fields) = (delivery.message, delivery.fields());
    delivery.note_omitted(fields.omitted);
    let assigned = Numeral::from(message.id);
    let expires_at = fields.expires_at.map(Numeral::from);
    let qos = [b'0' + message.qos as u8];
    let types = stated_types(fields);
    let native = fields.is_inexact.then(|| pack_native(message));
    let flag = |is_set: bool| is_set.then_some(flat::TRUE.as_bytes());

    let mut added = Added::new();
    let mut add = |name, value| {
        if let Some(value) = value {
            added.push((name, value));
        }
    };
    add(flat::CONTENT_TYPE, fields.content_type.as_deref().map(str::as_bytes));
    add(flat::UTF8, flag(fields.utf8));
    add(flat::CORRELATION, fields.correlation.as_ref().map(|value| &*value.bytes));
    add(flat::REPLY_TO, fields.reply_to.as_deref().map(str::as_bytes));
    add(flat::EXPIRES_AT, expires_at.as_ref().map(Numeral::as_bytes));
    add(flat::KEY, fields.key.as_deref().filter(|&key| Some(key) != collected.key));
    add(flat::QOS, Some(&qos));
    add(flat::RETAIN, flag(message.retain));
    add(flat::ID, Some(fields.id.as_ref().map_or(assigned.as_bytes(), |id| &id.bytes)));
    add(flat::CLIENT, Some(message.publisher.as_bytes()).filter(|client| !client.is_empty()));
    add(flat::TOPIC, collected.names_topic.then_some(message.topic.as_bytes()));
    add(flat::TYPES, types.as_deref().map(str::as_bytes));
    add(flat::NATIVE, native.as_deref().map(str::as_bytes));

    let provenance = Provenance {
        origin: message.origin,
        before_qos: added.iter().take_while(|(name, _)| *name != flat::QOS).count(),
        own_id: fields.id.is_some(),
        own_key: fields.key.is_some(),
        own_timestamp: fields.timestamp.is_some(),
    };
    let own = fields.headers.iter().map(|header| {
        (header.name.as_bytes(), (header.value.kind != Kind::Null).then_some(&*header.value.bytes))
    });
    let added = added.iter().map(|&(name, value)| (name.as_bytes(), Some(value)));
    let value = (!fields.null).then_some(message.payload.bytes());
    let start = out.len();
    encode_record_body(out, collected.key, value, own.chain(added));
    out[start] = provenance.to_byte();
}

/// The time of receipt goes with it, since an expiry counts from then.
fn pack_native(message: &Message<'_>) -> String {
    BASE64.encode([&message.received.0.to_be_bytes()[..], message.native].concat())
}

fn unpack_native<'a>(text: &str, buffer: &'a mut Vec<u8>) -> Option<(Timestamp, &'a [u8])> {
    buffer.clear();
    BASE64.decode_vec(text, buffer).ok()?;
    let (received, native) = buffer.split_first_chunk()?;
    Some((Timestamp(i64::from_be_bytes(*received)), native))
}

fn stated_types(fields: &Fields<'_>) -> Option<String> {
    let own = fields.headers.iter().map(|header| {
        let Value { kind, bytes } = &header.value;
        let implied = *kind == Kind::String && !bytes.contains(&0);
        Typed { name: &header.name, kind: *kind, implied }
    });
    let assigned = Typed { name: flat::ID, kind: Kind::String, implied: true };
    let id = fields.id.as_ref().map_or(assigned, |id| Typed::id(flat::ID, id));
    let correlation = fields.correlation.as_ref().map(|id| Typed::id(flat::CORRELATION, id));
    Types::state(own.chain(correlation).chain([id]))
}

fn last_header<'a>(record: &Record<'a>, name: &str) -> Option<&'a str> {
    let (_, value) = record.headers().filter(|(found, _)| *found == name.as_bytes()).last()?;
    str::from_utf8(value?).ok()
}

fn parse_qos(text: &str) -> Option<Qos> {
    Qos::from_u8(text.parse().ok()?)
}

/// The topic that a produced record says it has.
pub fn claimed_topic<'a>(record: &Record<'a>) -> Option<&'a str> {
    last_header(record, flat::TOPIC)
}

#[inline]
pub fn is_retained(record: &Record<'_>) -> bool {
    last_header(record, flat::RETAIN) == Some(flat::TRUE)
}

/// A produced record as a message. `qos` is what the produce request implied.
pub fn message<'a>(record: &Record<'a>, topic: &'a str, id: MessageId, qos: Qos) -> Message<'a> {
    Message {
        topic,
        payload: record.value.unwrap_or_default().into(),
        qos: last_header(record, flat::QOS).and_then(parse_qos).unwrap_or(qos),
        retain: is_retained(record),
        id,
        received: Timestamp(record.timestamp),
        publisher: "",
        origin: Origin::Kafka,
        native: record.bytes(),
    }
}

/// The topic of a record in a batch from `source`.
pub fn topic_of<'a>(record: &Record<'a>, stream: &'a Stream, source: Source) -> Cow<'a, str> {
    let (topics, claimed) = (&stream.topics, claimed_topic(record));
    match source {
        Source::Collected => claimed.map(Cow::Borrowed),
        Source::Produced | Source::Unacknowledged => topics.of_record(record.key, claimed).ok(),
    }
    .unwrap_or(Cow::Borrowed(&topics.home))
}

/// A record as a reader of its partition gets it, and the way to its fields unless that is the
/// usual one for its origin. `buffer` is for what its publisher sent, if the record has kept that.
pub fn stored<'a>(
    record: &Record<'a>,
    topic: &'a str,
    (stream, part): (&Stream, u32),
    source: Source,
    buffer: &'a mut Vec<u8>,
) -> (Message<'a>, Option<Describe>) {
    let id =
        MessageId { source: stream.uuid().as_u64_pair().0, part, sequence: record.offset.0 as u64 };
    let qos = if source == Source::Unacknowledged { Qos::AtMostOnce } else { Qos::AtLeastOnce };
    let mut message = message(record, topic, id, qos);
    let Some((provenance, own)) = translated(record).filter(|_| source == Source::Collected) else {
        return (message, None);
    };
    let added = |name: &str| {
        let (_, value) = record.headers().skip(own).find(|(found, _)| *found == name.as_bytes())?;
        str::from_utf8(value?).ok()
    };
    message.retain = added(flat::RETAIN).is_some();
    message.publisher = added(flat::CLIENT).unwrap_or_default();
    if !provenance.own_id {
        message.id = added(flat::ID).and_then(MessageId::parse).unwrap_or(id);
    }
    match added(flat::NATIVE).and_then(|text| unpack_native(text, buffer)) {
        Some((received, native)) => {
            (Message { origin: provenance.origin, received, native, ..message }, None)
        }
        None => (message, Some(describe_translated)),
    }
}

/// How the broker made a record of a message, and how many of the headers are the publisher's.
fn translated(record: &Record<'_>) -> Option<(Provenance, usize)> {
    let provenance = Provenance::from_byte(record.attributes)?;
    let is_qos = |(_, (name, _)): &(usize, (&[u8], _))| *name == flat::QOS.as_bytes();
    let (qos_at, _) = record.headers().enumerate().filter(is_qos).last()?;
    Some((provenance, qos_at.checked_sub(provenance.before_qos)?))
}

/// Undoes [`translate_body`]: the fields are those that the message had when it was published.
fn describe_translated<'a>(message: &Message<'a>) -> Fields<'a> {
    let (mut fields, mut added) = (Fields::default(), Fields::default());
    let Some(record) = Record::parse(message.native) else { return fields };
    let Some((provenance, own)) = translated(&record) else { return fields };
    for (index, (name, value)) in record.headers().enumerate() {
        let list = if index < own { &mut fields } else { &mut added };
        list.push(String::from_utf8_lossy(name), value.map_or(Value::NULL, Value::untyped));
    }
    let mut types = Types::take(&mut added);
    restore_types(&mut fields, &mut types);
    restore_types(&mut added, &mut types);
    take_named_fields(&mut added);
    let key = added.take(flat::KEY, Value::non_null).map(|key| key.bytes);
    Fields {
        headers: fields.headers,
        id: added.id.filter(|_| provenance.own_id),
        key: key.or(record.key.map(Cow::Borrowed)).filter(|_| provenance.own_key),
        timestamp: provenance.own_timestamp.then_some(message.received),
        null: record.value.is_none(),
        collected_from: Some(provenance.origin),
        ..added
    }
}

/// The fields of a message that [`message`] made.
pub fn describe<'a>(message: &Message<'a>) -> Fields<'a> {
    let mut fields = Fields::default();
    let Some(record) = Record::parse(message.native) else { return fields };
    fields.timestamp = Some(message.received).filter(|time| time.0 != NO_TIMESTAMP);
    fields.key = record.key.map(Cow::Borrowed);
    fields.null = record.value.is_none();
    for (name, value) in record.headers() {
        match str::from_utf8(name) {
            Ok(name) => fields.push(name, value.map_or(Value::NULL, Value::untyped)),
            Err(_) => fields.omitted += 1,
        }
    }
    if !fields.headers.is_empty() {
        read_headers(&mut fields, message);
    }
    fields
}

fn restore_types(fields: &mut Fields<'_>, types: &mut Types) {
    for header in &mut fields.headers {
        if let Some(kind) = types.next(&header.name) {
            header.value.restore(kind);
        }
    }
}

fn take_named_fields(fields: &mut Fields<'_>) {
    fields.id = fields.take(flat::ID, Value::non_null);
    fields.content_type = fields.take(flat::CONTENT_TYPE, Value::to_text);
    fields.utf8 = fields.take(flat::UTF8, Value::parse).unwrap_or(false);
    fields.correlation = fields.take(flat::CORRELATION, Value::non_null);
    fields.reply_to =
        fields.take(flat::REPLY_TO, |value| value.to_text().filter(|to| check_topic(to).is_ok()));
    fields.expires_at = fields.take(flat::EXPIRES_AT, Value::parse).map(Timestamp);
}

fn read_headers(fields: &mut Fields<'_>, message: &Message<'_>) {
    let mut types = Types::take(fields);
    restore_types(fields, &mut types);
    take_named_fields(fields);
    // These two are in the message already.
    fields.take(flat::QOS, |value| parse_qos(value.text()?));
    fields.take(flat::RETAIN, Value::parse::<bool>);

    // `mq.key` is the publisher's key only where the record's own says no more than the topic.
    // Elsewhere it is stale: stream processors change keys and copy headers.
    let is_level = |key: &[u8]| message.topic.split('/').any(|level| level.as_bytes() == key);
    if fields.key.as_deref().is_none_or(is_level)
        && let Some(key) = fields.take(flat::KEY, Value::non_null)
    {
        fields.key = Some(key.bytes);
    }
    fields.finish(message);
}
