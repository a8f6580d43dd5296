//! AMQP frames, messages, what the mapping makes of those, and JMS selectors.
#![no_main]

use tercet::unstable::codec::amqp::{self, Frame};
use tercet::unstable::engine::stream::record::{self, Collected};
use tercet::unstable::message::{Delivery, Encodings, Message, MessageId, Origin, Qos, Selector};
use tercet::unstable::protocol::amqp::mapping::{self, Encoded, Payload};
use tercet::unstable::protocol::{describe, mqtt};
use tercet::unstable::time::Timestamp;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some((frame, len))) = Frame::parse(bytes) {
        assert!(len <= bytes.len());
        std::hint::black_box(frame);
    }

    // A selector's text, and then a message, whose first byte is always zero.
    let (text, sections) =
        bytes.split_at(bytes.iter().position(|it| *it == 0).unwrap_or(bytes.len()));
    let selector = str::from_utf8(text).ok().and_then(|text| Selector::parse(text).ok());
    let sections = if sections.is_empty() { b"\0\x53\x75\xa0\0" } else { sections };
    let Ok(decoded) = amqp::Message::decode(sections) else { return };
    let mut native = Vec::new();
    let payload = match mapping::split(&decoded, &mut native) {
        Payload::Within(part) => sections[part].to_vec(),
        Payload::Joined(bytes) => bytes,
    };
    let message = Message {
        topic: "a/b",
        payload: payload[..].into(),
        qos: Qos::AtLeastOnce,
        retain: mapping::is_retained(&decoded),
        id: MessageId::default(),
        received: Timestamp(1_800_000_000_000),
        publisher: "p",
        origin: Origin::Amqp,
        native: &native,
    };
    let mut encodings = Encodings::default();
    let mut delivery = Delivery::new(&message, describe, &mut encodings);
    selector.map(|selector| selector.matches(&delivery));
    mqtt::mapping::write_properties(&delivery, true, message.received, &mut Vec::new());
    record::write_body(&delivery, Collected { key: None, names_topic: true }, &mut Vec::new());
    let sent = Encoded::of(&mut delivery, true, message.received);
    let sent = [sent.head, &sent.payload, sent.footer].concat();
    amqp::Message::decode(&sent).expect("what the broker sends is a message");
});
