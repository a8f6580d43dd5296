//! The message to explain, and the same as each protocol's client would send it.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::Deserialize;

use crate::batch::{BatchBuilder, Offset, Record, Source, encode_record};
use crate::codec::amqp::{self, Data, Descriptor, Encode, MessageId, Symbol, encode_map_section};
use crate::codec::mqtt::Property;
use crate::engine::stream::{Stream, record};
use crate::message::topic::check_topic;
use crate::message::{self, Message, Origin, Qos, flat};
use crate::protocol::amqp::mapping::{self as amqp_mapping, annotation};
use crate::time::Timestamp;

const MOST_HEADERS: usize = 100;
/// Stand for what only a real publish has.
const PUBLISHER: &str = "publisher";
const ASSIGNED: message::MessageId = message::MessageId { source: 0, part: 0, sequence: 0 };

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::admin) struct Sample {
    pub(super) topic: String,
    from: Option<String>,
    pub(super) stream: Option<String>,
    #[serde(default)]
    payload: String,
    #[serde(default)]
    headers: Vec<(String, String)>,
    id: Option<String>,
    key: Option<String>,
    timestamp: Option<i64>,
    content_type: Option<String>,
    #[serde(default)]
    utf8: bool,
    correlation: Option<String>,
    reply_to: Option<String>,
    /// In seconds.
    expiry: Option<u32>,
    qos: Option<u8>,
    #[serde(default)]
    retain: bool,
    /// What a record needs for its topic, though nobody asked about it.
    #[serde(skip)]
    steering: Steering,
}

#[derive(Clone, Default)]
struct Steering {
    key: Option<String>,
    names_topic: bool,
}

/// A message as the broker has it once it has been read off the wire.
pub(super) struct Sent {
    pub packed: Bytes,
    /// If it is a record.
    pub batch: Option<Bytes>,
}

impl Sent {
    pub fn message(&self) -> Message<'_> {
        Message::unpack(&self.packed).expect("it was just packed")
    }

    /// A record's.
    pub fn key(&self) -> Option<&[u8]> {
        Record::parse(self.message().native)?.key
    }
}

impl Sample {
    pub(super) fn origin(&self) -> Result<Origin, &'static str> {
        let name = self.from.as_deref().unwrap_or(Origin::Mqtt.name());
        Origin::ALL
            .into_iter()
            .find(|it| it.name() == name)
            .ok_or("from: expected mqtt, kafka or amqp")
    }

    pub(super) fn steer(&mut self, stream: &Stream) {
        let key = stream.topics.key_in(&self.topic).map(Into::into);
        let is_implied = self.topic == stream.name() || self.topic == stream.topics.home;
        let names_topic = !is_implied && key.is_none();
        self.steering = Steering { names_topic, key: key.filter(|_| self.key.is_none()) };
    }

    /// For each field that is set, its name and the sample without it.
    pub(super) fn variants(&self) -> Vec<(String, Self)> {
        type Unset = fn(&mut Sample) -> bool;
        let fields: [(&str, Unset); 9] = [
            ("id", |it| it.id.take().is_some()),
            ("key", |it| it.key.take().is_some()),
            ("timestamp", |it| it.timestamp.take().is_some()),
            ("content type", |it| it.content_type.take().is_some()),
            ("utf8", |it| std::mem::take(&mut it.utf8)),
            ("correlation", |it| it.correlation.take().is_some()),
            ("reply to", |it| it.reply_to.take().is_some()),
            ("expiry", |it| it.expiry.take().is_some()),
            ("retain", |it| std::mem::take(&mut it.retain)),
        ];
        let headers = (0..self.headers.len()).map(|index| {
            let mut without = self.clone();
            (format!("header {}", without.headers.remove(index).0), without)
        });
        let fields = fields.into_iter().filter_map(|(name, unset)| {
            let mut without = self.clone();
            unset(&mut without).then(|| (name.into(), without))
        });
        headers.chain(fields).collect()
    }

    /// A record is produced to `source`.
    pub(super) fn send(&self, source: Option<&Stream>, now: Timestamp) -> Result<Sent, String> {
        let origin = self.origin()?;
        let qos = Qos::from_u8(self.qos.unwrap_or(1)).ok_or("qos: expected 0, 1 or 2")?;
        if self.headers.len() > MOST_HEADERS {
            return Err(format!("at most {MOST_HEADERS} headers are explained"));
        } else if let Some(stream) = source {
            return Ok(self.produce(stream, qos, now));
        } else if origin == Origin::Amqp && qos == Qos::ExactlyOnce {
            return Err("AMQP has no QoS 2: a settled message is 0, and any other 1".into());
        }
        let native = if origin == Origin::Mqtt { self.properties()? } else { self.sections(qos)? };
        let message = Message {
            topic: &self.topic,
            payload: self.payload.as_bytes().into(),
            qos,
            retain: self.retain,
            id: ASSIGNED,
            received: now,
            publisher: PUBLISHER,
            origin,
            native: &native,
        };
        Ok(Sent { packed: message.packed().into(), batch: None })
    }

    fn properties(&self) -> Result<Vec<u8>, String> {
        let reply_to = self.reply_to.as_deref();
        reply_to
            .map_or(Ok(()), check_topic)
            .map_err(|error| format!("a response topic: {error}"))?;
        let own = [
            self.expiry.map(Property::MessageExpiryInterval),
            self.utf8.then_some(Property::PayloadFormatIndicator(true)),
            self.content_type.as_deref().map(Property::ContentType),
            reply_to.map(Property::ResponseTopic),
            self.correlation.as_ref().map(|id| Property::CorrelationData(id.as_bytes())),
        ];
        let timestamp = self.timestamp.map(|time| time.to_string());
        let named = [(flat::ID, &self.id), (flat::KEY, &self.key), (flat::TIMESTAMP, &timestamp)];
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let headers = self.headers.iter().map(|(name, value)| (&name[..], value)).chain(named);
        let headers = headers.map(|(name, value)| Property::UserProperty(name, value));
        let mut block = Vec::new();
        for property in own.into_iter().flatten().chain(headers) {
            property
                .encode(&mut block)
                .map_err(|error| format!("MQTT cannot carry it: {error}"))?;
        }
        Ok(block)
    }

    fn sections(&self, qos: Qos) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let ttl = self.expiry.map(|seconds| seconds.saturating_mul(1000));
        amqp::Header { durable: qos > Qos::AtMostOnce, ttl, ..Default::default() }
            .encode(&mut bytes);
        let content_type = self.content_type.as_deref();
        let annotations = [
            (annotation::KEY, self.key.as_deref().map(Data::String)),
            (annotation::CONTENT_TYPE, content_type.filter(|it| !it.is_ascii()).map(Data::String)),
            (annotation::UTF8, self.utf8.then_some(Data::Bool(true))),
            (annotation::RETAIN, self.retain.then_some(Data::Bool(true))),
        ];
        encode_map_section(Descriptor::MessageAnnotations, &mut bytes, |map| {
            for (name, data) in
                annotations.iter().filter_map(|(name, it)| Some((name, it.as_ref()?)))
            {
                map.entry(Symbol(name), data);
            }
        });
        let properties = amqp::Properties {
            message_id: self.id.as_deref().map(MessageId::String),
            reply_to: self.reply_to.as_deref(),
            correlation_id: self.correlation.as_deref().map(MessageId::String),
            content_type: content_type.filter(|it| it.is_ascii()).map(Symbol),
            creation_time: self.timestamp.map(amqp::Timestamp),
            ..Default::default()
        };
        properties.encode(&mut bytes);
        let mut seen = BTreeSet::new();
        if let Some((name, _)) = self.headers.iter().find(|(name, _)| !seen.insert(name)) {
            return Err(format!("application properties are a map, and {name:?} is given twice"));
        }
        encode_map_section(Descriptor::ApplicationProperties, &mut bytes, |map| {
            self.headers.iter().for_each(|(name, value)| _ = map.entry(&name[..], &value[..]));
        });
        amqp::encode_data_head(self.payload.len(), &mut bytes);
        bytes.extend_from_slice(self.payload.as_bytes());
        let mut native = Vec::new();
        amqp_mapping::split(
            &amqp::Message::decode(&bytes).map_err(|it| it.to_string())?,
            &mut native,
        );
        Ok(native)
    }

    fn produce(&self, stream: &Stream, qos: Qos, now: Timestamp) -> Sent {
        let flag = |is_set: bool| is_set.then(|| flat::TRUE.to_owned());
        let expires_at = self.expiry.map(|seconds| (now.0 + i64::from(seconds) * 1000).to_string());
        let named = [
            (flat::ID, self.id.clone()),
            (flat::CONTENT_TYPE, self.content_type.clone()),
            (flat::UTF8, flag(self.utf8)),
            (flat::CORRELATION, self.correlation.clone()),
            (flat::REPLY_TO, self.reply_to.clone()),
            (flat::EXPIRES_AT, expires_at),
            (flat::QOS, (qos == Qos::ExactlyOnce).then(|| "2".into())),
            (flat::RETAIN, flag(self.retain)),
            (flat::TOPIC, self.steering.names_topic.then(|| self.topic.clone())),
        ];
        let named = named.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        let headers = self.headers.iter().map(|(name, value)| (&name[..], value)).chain(named);
        let headers = headers.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        let key = self.key.as_ref().or(self.steering.key.as_ref()).map(String::as_bytes);
        let (value, timestamp) = (Some(self.payload.as_bytes()), self.timestamp.unwrap_or(now.0));

        let (mut bytes, mut batch) = (Vec::new(), Vec::new());
        encode_record(&mut bytes, 0, timestamp, key, value, headers.clone());
        let mut builder = BatchBuilder::begin(&mut batch);
        builder.push(&mut batch, timestamp, key, value, headers);
        builder.finish(&mut batch, Offset(0));
        let record = Record::parse(&bytes).expect("it was just encoded");
        let topic = record::topic_of(&record, stream, Source::Produced);
        let message = record::message(&record, &topic, ASSIGNED, qos.min(Qos::AtLeastOnce));
        Sent { packed: message.packed().into(), batch: Some(batch.into()) }
    }
}
