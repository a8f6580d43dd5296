//! Random messages go out through other protocols and come back the same, but for what the
//! contract names.

use fastrand::Rng;
use tercet::unstable::codec::amqp::{Array, List, Serial, Timestamp, Uuid, Value};
use tercet::unstable::message::Origin;

use super::*;

const CASES: u64 = 500;
const NAMES: [&str; 5] = ["a", "b", "", "é \"q\"", "mq.other"];

/// Every way from `origin` through one or both of the others, and back.
fn returns(sent: &Wire, origin: Origin) -> impl Iterator<Item = Wire> {
    let others = Vec::from_iter(Origin::ALL.into_iter().filter(|&other| other != origin));
    let (a, b) = (others[0], others[1]);
    [sent.to(a), sent.to(b), sent.to(a).to(b), sent.to(b).to(a)]
        .map(|far| far.to(origin))
        .into_iter()
}

/// A stream's readers get what live subscribers do, with the broker's fields or without.
fn assert_a_stream_changes_nothing(sent: &Wire, seed: u64) {
    for (protocol, meta) in [(Mqtt, false), (Mqtt, true), (Amqp, false), (Amqp, true)] {
        let reader = Reader { meta, key: Some(b"the stream's") };
        let live = sent.read_by(protocol, reader).0;
        assert_eq!(sent.through_stream(protocol, reader), live, "seed {seed}");
    }
}

fn text(random: &mut Rng) -> &'static str {
    let letters = ['a', 'Z', '7', ' ', '"', '=', '%', 'é', '😀'];
    String::from_iter((0..random.usize(..9)).filter_map(|_| random.choice(letters))).leak()
}

fn bytes(random: &mut Rng) -> &'static [u8] {
    if random.bool() {
        return text(random).as_bytes();
    }
    Vec::from_iter((0..random.usize(..300)).map(|_| random.u8(..))).leak()
}

fn maybe<T>(random: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    random.bool().then(|| make(random))
}

fn array() -> Array<'static> {
    let mut bytes = Vec::new();
    Writer::new(&mut bytes).array([1u32, 2]);
    let Data::Array(array) = Value::parse(bytes.leak()).unwrap().0.data() else { unreachable!() };
    array
}

fn data(random: &mut Rng) -> Data<'static> {
    let finite = Some(f64::from_bits(random.u64(..))).filter(|n| !n.is_nan()).unwrap_or(0.0);
    let all = [
        Data::Null,
        Data::Bool(random.bool()),
        Data::Ubyte(random.u8(..)),
        Data::Ushort(random.u16(..)),
        Data::Uint(random.u32(..)),
        Data::Ulong(random.u64(..)),
        Data::Byte(random.i8(..)),
        Data::Short(random.i16(..)),
        Data::Int(random.i32(..)),
        Data::Long(random.i64(..)),
        Data::Float(finite as f32),
        Data::Double(finite),
        Data::Decimal32(random.u32(..).to_be_bytes()),
        Data::Decimal64(random.u64(..).to_be_bytes()),
        Data::Decimal128(random.u128(..).to_be_bytes()),
        Data::Char(random.alphanumeric()),
        Data::Timestamp(Timestamp(random.i64(..))),
        Data::Uuid(Uuid(random.u128(..).to_be_bytes())),
        Data::Binary(bytes(random)),
        Data::String(text(random)),
        Data::Symbol("symbol"),
        Data::List(List::EMPTY),
        Data::Array(array()),
    ];
    random.choice(all).unwrap()
}

fn id(random: &mut Rng) -> MessageId<'static> {
    let all = [
        MessageId::Ulong(random.u64(..)),
        MessageId::Uuid(Uuid(random.u128(..).to_be_bytes())),
        MessageId::Binary(bytes(random)),
        MessageId::String(text(random)),
    ];
    random.choice(all).unwrap()
}

#[test]
fn an_mqtt_message_returns_the_same() {
    for seed in 0..CASES {
        let random = &mut Rng::with_seed(seed);
        let payload = bytes(random);
        let mut properties = Vec::new();
        properties.extend(maybe(random, |r| Property::MessageExpiryInterval(r.u32(1..))));
        properties.extend(str::from_utf8(payload).map(|_| Property::PayloadFormatIndicator(true)));
        properties.extend(maybe(random, |r| Property::ContentType(text(r))));
        properties.extend(maybe(random, |r| {
            Property::ResponseTopic(r.choice(["a/b", "/a", "50%", "$stream/s"]).unwrap())
        }));
        for _ in 0..random.usize(..12) {
            properties.push(UserProperty(random.choice(NAMES).unwrap(), text(random)));
        }
        properties.extend(maybe(random, |r| Property::CorrelationData(bytes(r))));
        properties.push(UserProperty("mq.id", text(random)));
        properties.extend(maybe(random, |r| UserProperty("mq.key", text(r))));
        properties.push(UserProperty("mq.ts", random.i64(1..).to_string().leak()));

        let sent = Wire::mqtt(&properties, payload);
        assert_a_stream_changes_nothing(&sent, seed);
        for back in returns(&sent, Mqtt) {
            assert_eq!(back.properties(), sent.properties(), "seed {seed}");
            assert!(matches!(back, Wire::Mqtt { payload: got, .. } if got == payload));
        }
    }
}

#[test]
fn a_record_returns_the_same_with_the_brokers_headers_after_its_own() {
    for seed in 0..CASES {
        let random = &mut Rng::with_seed(seed);
        let headers = Vec::from_iter(
            (0..random.usize(..12)).map(|_| (random.choice(NAMES).unwrap(), maybe(random, bytes))),
        );
        let sent = Wire::kafka(maybe(random, bytes), maybe(random, bytes), &headers);
        for back in returns(&sent, Kafka) {
            let (got, sent) = (back.record(), sent.record());
            assert_eq!((got.key, got.value, got.timestamp), (sent.key, sent.value, sent.timestamp));
            assert!(got.headers().take(headers.len()).eq(sent.headers()), "seed {seed}");
            assert!(got.headers().skip(headers.len()).all(|(name, _)| name.starts_with(b"mq.")));
        }
    }
}

#[test]
fn an_amqp_message_returns_with_its_types() {
    for seed in 0..CASES {
        let random = &mut Rng::with_seed(seed);
        let properties = amqp::Properties {
            message_id: Some(id(random)),
            user_id: maybe(random, bytes),
            to: Some("/topics/spBv1.0/100%25/é"),
            subject: maybe(random, text).or(Some(TOPIC)),
            reply_to: maybe(random, |r| r.choice(["/topics/a", "/queues/q", "/other"]).unwrap()),
            correlation_id: maybe(random, id),
            content_type: maybe(random, |_| Symbol("text/plain")),
            content_encoding: maybe(random, |_| Symbol("gzip")),
            absolute_expiry_time: maybe(random, |r| Timestamp(NOW.0 + 1000 * r.i64(1..1 << 30))),
            creation_time: Some(Timestamp(random.i64(1..))),
            group_id: maybe(random, text),
            group_sequence: maybe(random, |r| Serial(r.u32(..))),
            reply_to_group_id: maybe(random, text),
        };
        let annotations = Vec::from_iter(maybe(random, |r| ("x-opt-own", data(r))));
        let application =
            Vec::from_iter(NAMES.into_iter().filter_map(|name| Some((name, maybe(random, data)?))));
        let body = match random.u8(..3) {
            0 => section(Descriptor::Data, Data::Binary(bytes(random))),
            1 => section(Descriptor::AmqpValue, Data::Array(array())),
            _ => section(Descriptor::AmqpSequence, Data::List(List::EMPTY)).repeat(2),
        };
        let sent = amqp(&annotations, properties, &application, &body);
        assert_eq!(sent.through_stream(Amqp, Reader::default()), sent, "seed {seed}");
        assert_a_stream_changes_nothing(&sent, seed);
        for back in returns(&sent, Amqp) {
            let got = back.sections();
            assert_eq!(got.raw(got.body.as_ref().unwrap()), body, "seed {seed}");
            assert_eq!(got.properties.unwrap().value, properties, "seed {seed}");
            assert_eq!(entries(got.application_properties), application, "seed {seed}");
            let mut returned = entries(got.message_annotations);
            returned.retain(|(name, _)| *name != "x-opt-client");
            assert_eq!(returned, annotations, "seed {seed}");
        }
    }
}

#[test]
fn a_stream_keeps_a_publishers_own_mq_names_in_their_places() {
    let names = "a mq.id mq.key mq.ts mq.null mq.types mq.topic mq.client mq.qos mq.native";
    let values = ["", "007", "7", "true", "false", TOPIC, r#"{"a":"int","mq.key":"binary"}"#];
    for seed in 0..CASES {
        let random = &mut Rng::with_seed(seed);
        let names = Vec::from_iter(names.split(' '));
        let properties =
            Vec::from_iter((0..random.usize(..5)).map(|_| {
                UserProperty(random.choice(&names).unwrap(), random.choice(values).unwrap())
            }));
        let sent = Wire::mqtt(&properties, maybe(random, bytes).unwrap_or_default());
        assert_eq!(sent.through_stream(Mqtt, Reader::default()), sent, "seed {seed}");
        assert_a_stream_changes_nothing(&sent, seed);
    }
}
