//! A message as each protocol's client sends or gets it, and the crossing from one to another.

use tercet::unstable::batch::{Record, Source, encode_record};
use tercet::unstable::codec::{amqp, mqtt};
use tercet::unstable::engine::stream::record::{self, Collected};
use tercet::unstable::engine::stream::{Definition, Stream, StreamId};
use tercet::unstable::message::{Delivery, Encodings, Message, MessageId, Origin, Qos};
use tercet::unstable::protocol::amqp::mapping::{self as amqp_mapping, Encoded, Payload};
use tercet::unstable::protocol::describe;
use tercet::unstable::protocol::mqtt::mapping as mqtt_mapping;
use tercet::unstable::time::Timestamp;

pub const TOPIC: &str = "spBv1.0/100%/é";
pub const NOW: Timestamp = Timestamp(1_700_000_000_000);
pub const ASSIGNED: MessageId = MessageId { source: 0xab, part: 1, sequence: 2 };
pub const PUBLISHER: &str = "publisher";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wire {
    Mqtt { properties: Vec<u8>, payload: Vec<u8> },
    Kafka { record: Vec<u8> },
    Amqp { sections: Vec<u8> },
}

/// How a consumer reads.
#[derive(Clone, Copy, Default)]
pub struct Reader<'a> {
    pub meta: bool,
    /// The key that a stream picks, if not the publisher's.
    pub key: Option<&'a [u8]>,
}

impl Wire {
    pub fn mqtt(properties: &[mqtt::Property<'_>], payload: &[u8]) -> Self {
        let mut block = Vec::new();
        properties.iter().for_each(|property| property.encode(&mut block).unwrap());
        Self::Mqtt { properties: block, payload: payload.into() }
    }

    pub fn kafka(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> Self {
        let mut record = Vec::new();
        let headers = headers.iter().map(|(name, value)| (name.as_bytes(), *value));
        encode_record(&mut record, 0, NOW.0, key, value, headers);
        Self::Kafka { record }
    }

    /// Calls `read` with the message that the broker makes of this.
    pub fn published<T>(&self, read: impl FnOnce(&mut Delivery<'_>) -> T) -> T {
        let (mut native, joined) = (Vec::new(), std::cell::OnceCell::new());
        let message = |origin, payload, native| Message {
            topic: TOPIC,
            payload,
            qos: Qos::AtLeastOnce,
            retain: false,
            id: ASSIGNED,
            received: NOW,
            publisher: PUBLISHER,
            origin,
            native,
        };
        let message = match self {
            Self::Mqtt { properties, payload } => {
                message(Origin::Mqtt, payload[..].into(), properties)
            }
            Self::Kafka { record: bytes } => {
                let record = Record::parse(bytes).unwrap();
                record::message(&record, TOPIC, ASSIGNED, Qos::AtLeastOnce)
            }
            Self::Amqp { sections } => {
                let decoded = amqp::Message::decode(sections).unwrap();
                let payload = match amqp_mapping::split(&decoded, &mut native) {
                    Payload::Within(range) => &sections[range],
                    Payload::Joined(bytes) => joined.get_or_init(|| bytes),
                };
                message(Origin::Amqp, payload.into(), &native)
            }
        };
        read(&mut Delivery::new(&message, describe, &mut Encodings::default()))
    }

    pub fn to(&self, protocol: Origin) -> Self {
        self.read_by(protocol, Reader::default()).0
    }

    /// What a consumer gets, and how many fields were left out.
    pub fn read_by(&self, protocol: Origin, reader: Reader<'_>) -> (Self, usize) {
        self.published(|delivery| Self::delivered(delivery, protocol, reader))
    }

    /// What a reader gets of a stream that has collected this.
    pub fn through_stream(&self, protocol: Origin, reader: Reader<'_>) -> Self {
        let (id, name, configs) = (StreamId(1), "s".into(), Default::default());
        let stream = Stream::new(Definition { id, uuid: 1, name, partitions: 1, configs }).unwrap();
        let (collected, buffer) = (self.read_by(Origin::Kafka, reader).0, &mut Vec::new());
        let (message, own) =
            record::stored(&collected.record(), TOPIC, (&stream, 0), Source::Collected, buffer);
        let encodings = &mut Encodings::default();
        Self::delivered(
            &mut Delivery::new(&message, own.unwrap_or(describe), encodings),
            protocol,
            reader,
        )
        .0
    }

    fn delivered(
        delivery: &mut Delivery<'_>,
        protocol: Origin,
        reader: Reader<'_>,
    ) -> (Self, usize) {
        let wire = match protocol {
            Origin::Mqtt => {
                let mut properties = Vec::new();
                mqtt_mapping::write_properties(delivery, reader.meta, NOW, &mut properties);
                mqtt::Properties::parse(&properties, mqtt::PropertyScope::Publish).unwrap();
                Self::Mqtt { properties, payload: delivery.message.payload.to_vec() }
            }
            Origin::Kafka => Self::Kafka { record: collect(delivery, reader.key) },
            Origin::Amqp => {
                let parts = Encoded::of(delivery, reader.meta, NOW).parts();
                Self::Amqp { sections: parts.map(|part| part.bytes()).concat() }
            }
        };
        (wire, delivery.omitted())
    }

    pub fn properties(&self) -> mqtt::Properties<'_> {
        let Self::Mqtt { properties, .. } = self else { panic!("not MQTT") };
        mqtt::Properties::from_encoded(properties)
    }

    pub fn user_properties(&self) -> Vec<(&str, &str)> {
        self.properties().user_properties().collect()
    }

    pub fn record(&self) -> Record<'_> {
        let Self::Kafka { record } = self else { panic!("not Kafka") };
        Record::parse(record).unwrap()
    }

    /// A record's headers, each as `name=value`.
    pub fn headers(&self) -> Vec<String> {
        let show = |(name, value): (&[u8], Option<&[u8]>)| {
            let value = String::from_utf8_lossy(value.unwrap_or(b"(null)"));
            format!("{}={value}", String::from_utf8_lossy(name))
        };
        self.record().headers().map(show).collect()
    }

    pub fn sections(&self) -> amqp::Message<'_> {
        let Self::Amqp { sections } = self else { panic!("not AMQP") };
        amqp::Message::decode(sections).unwrap()
    }
}

fn collect(delivery: &Delivery<'_>, key: Option<&[u8]>) -> Vec<u8> {
    let collected = Collected { key: key.or(delivery.fields().key.as_deref()), names_topic: true };
    let mut body = Vec::new();
    let timestamp = record::write_body(delivery, collected, &mut body);
    let mut inner = vec![body[0]];
    put_varint(&mut inner, timestamp.0);
    put_varint(&mut inner, 0);
    inner.extend(&body[1..]);
    let mut record = Vec::new();
    put_varint(&mut record, inner.len() as i64);
    record.extend(inner);
    record
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
