//! The contract of `docs/mapping.md`, held against the three mappings without a socket.

mod round_trip;
mod wire;

use tercet::unstable::codec::amqp::{
    self, Data, Descriptor, Encode, Map, MessageId, Symbol, Writer, encode_map_section,
};
use tercet::unstable::codec::mqtt::Property::{self, UserProperty};
use tercet::unstable::message::Origin::{Amqp, Kafka, Mqtt};
use tercet::unstable::message::Qos;
use wire::{NOW, PUBLISHER, Reader, TOPIC, Wire};

fn amqp(
    annotations: &[(&str, Data<'_>)],
    properties: amqp::Properties<'_>,
    application: &[(&str, Data<'_>)],
    body: &[u8],
) -> Wire {
    let mut sections = Vec::new();
    encode_map_section(Descriptor::MessageAnnotations, &mut sections, |map| {
        annotations.iter().for_each(|(name, data)| _ = map.entry(Symbol(name), data));
    });
    properties.encode(&mut sections);
    encode_map_section(Descriptor::ApplicationProperties, &mut sections, |map| {
        application.iter().for_each(|(name, data)| _ = map.entry(name, data));
    });
    sections.extend_from_slice(body);
    Wire::Amqp { sections }
}

fn section(kind: Descriptor, content: Data<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    Writer::new(&mut bytes).described(kind).value(content);
    bytes
}

fn entries<'a>(section: Option<amqp::Section<Map<'a>>>) -> Vec<(&'a str, Data<'a>)> {
    let map = section.map_or(Map::EMPTY, |section| section.value);
    map.named().map(|(name, value)| (name, value.data())).collect()
}

fn every_mqtt_field() -> Wire {
    let properties = [
        Property::MessageExpiryInterval(60),
        Property::PayloadFormatIndicator(true),
        Property::ContentType("text/plain"),
        Property::ResponseTopic("$queue/replies"),
        UserProperty("unit", "C"),
        Property::CorrelationData(b"request-1"),
        UserProperty("mq.id", "order-17"),
        UserProperty("mq.key", "device-3"),
        UserProperty("mq.ts", "1234"),
    ];
    Wire::mqtt(&properties, b"21.5")
}

#[test]
fn every_field_has_its_place_in_a_record() {
    let wire = every_mqtt_field().to(Kafka);
    let record = wire.record();
    assert_eq!((record.key, record.timestamp), (Some(&b"device-3"[..]), 1234));
    let headers = [
        "unit=C",
        "content-type=text/plain",
        "mq.utf8=true",
        "mq.correlation-id=request-1",
        "mq.reply-to=$queue/replies",
        "mq.expires-at=1700000060000",
        "mq.qos=1",
        "mq.id=order-17",
        "mq.client=publisher",
        "mq.topic=spBv1.0/100%/é",
    ];
    assert_eq!(wire.headers(), headers);
    assert_eq!(wire.to(Mqtt).properties(), every_mqtt_field().properties());
}

#[test]
fn every_field_has_its_place_in_amqp() {
    let wire = every_mqtt_field().to(Amqp);
    let sections = wire.sections();
    let header = sections.header.unwrap().value;
    assert_eq!((header.durable, header.ttl), (true, Some(60_000)));
    let properties = amqp::Properties {
        message_id: Some(MessageId::String("order-17")),
        to: Some("/topics/spBv1.0/100%25/é"),
        subject: Some(TOPIC),
        reply_to: Some("/queues/replies"),
        correlation_id: Some(MessageId::String("request-1")),
        content_type: Some(Symbol("text/plain")),
        absolute_expiry_time: Some(amqp::Timestamp(NOW.0 + 60_000)),
        creation_time: Some(amqp::Timestamp(1234)),
        ..Default::default()
    };
    assert_eq!(sections.properties.unwrap().value, properties);
    let annotations = [
        ("x-opt-key", Data::String("device-3")),
        ("x-opt-utf8", Data::Bool(true)),
        ("x-opt-client", Data::String(PUBLISHER)),
    ];
    assert_eq!(entries(sections.message_annotations), annotations);
    assert_eq!(entries(sections.application_properties), [("unit", Data::String("C"))]);
    assert_eq!(wire.to(Mqtt).properties(), every_mqtt_field().properties());
}

#[test]
fn a_record_header_sets_qos_and_retain() {
    let wire =
        Wire::kafka(None, Some(b"x"), &[("mq.qos", Some(b"0")), ("mq.retain", Some(b"true"))]);
    let flags = wire.published(|delivery| (delivery.message.qos, delivery.message.retain));
    assert_eq!(flags, (Qos::AtMostOnce, true));
    let wire = wire.to(Amqp);
    assert_eq!(wire.sections().header, None);
    assert_eq!(entries(wire.sections().message_annotations), [("x-opt-retain", Data::Bool(true))]);
}

#[test]
fn a_publishers_own_topic_and_client_never_pass_for_the_brokers() {
    let forged = Wire::mqtt(&[UserProperty("mq.topic", "x"), UserProperty("mq.client", "x")], b"");
    let (record, omitted) = forged.read_by(Kafka, Reader::default());
    assert!(record.headers().iter().all(|header| !header.ends_with("=x")));
    assert_eq!(omitted, 2);
    let (with_meta, _) = forged.read_by(Mqtt, Reader { meta: true, key: None });
    assert_eq!(with_meta.user_properties().last(), Some(&("mq.client", PUBLISHER)));

    let forged = [("mq.client", Some(&b"x"[..])), ("mq.amqp.x-opt-client", Some(b"x"))];
    let wire = Wire::kafka(None, Some(b""), &forged).to(Amqp);
    assert_eq!(wire.sections().message_annotations, None);
    let copied = Wire::kafka(None, Some(b""), &[("mq.topic", Some(b"x"))]).to(Kafka);
    assert_eq!(copied.headers(), [format!("mq.topic={TOPIC}")]);
}

#[test]
fn the_brokers_fields_follow_the_publishers_when_asked_for() {
    let sent = Wire::mqtt(&[UserProperty("a", "b")], b"");
    assert_eq!(sent.to(Mqtt).properties(), sent.properties());
    let (wire, _) = sent.read_by(Mqtt, Reader { meta: true, key: None });
    let all =
        [("a", "b"), ("mq.id", "ab-1-2"), ("mq.ts", "1700000000000"), ("mq.client", PUBLISHER)];
    assert_eq!(wire.user_properties(), all);
}

#[test]
fn a_key_that_the_stream_replaces_travels_as_a_header() {
    let sent = Wire::mqtt(&[UserProperty("mq.key", "own")], b"");
    let (wire, _) = sent.read_by(Kafka, Reader { meta: false, key: Some(b"100%") });
    assert_eq!(wire.record().key, Some(&b"100%"[..]));
    assert!(wire.headers().contains(&"mq.key=own".into()));
    assert!(wire.to(Mqtt).user_properties().contains(&("mq.key", "own")));

    let rekeyed = Wire::kafka(Some(b"new"), Some(b""), &[("mq.key", Some(b"stale"))]);
    assert_eq!(rekeyed.to(Amqp).to(Kafka).record().key, Some(&b"new"[..]));
}

#[test]
fn typed_values_are_readable_and_say_their_types() {
    let application = [("n", Data::Int(42)), ("raw", Data::Binary(b"\xff")), ("none", Data::Null)];
    let properties = amqp::Properties {
        message_id: Some(MessageId::Ulong(7)),
        group_id: Some("g"),
        ..Default::default()
    };
    let expected = [
        ("n", "42"),
        ("raw", "/w=="),
        ("none", ""),
        ("mq.amqp.group-id", "g"),
        ("mq.id", "7"),
        ("mq.types", r#"{"mq.id":"ulong","n":"int","none":"null","raw":"binary"}"#),
    ];
    assert_eq!(amqp(&[], properties, &application, b"").to(Mqtt).user_properties(), expected);
}

#[test]
fn a_value_that_is_not_of_its_stated_type_arrives_as_it_came() {
    let types = UserProperty("mq.types", r#"{"n":"int","b":"binary","u":"unheard-of"}"#);
    let sent = [UserProperty("n", "x"), UserProperty("b", "!"), UserProperty("u", "y"), types];
    let wire = Wire::mqtt(&sent, b"").to(Amqp);
    let strings = [("n", "x"), ("b", "!"), ("u", "y")].map(|(name, v)| (name, Data::String(v)));
    assert_eq!(entries(wire.sections().application_properties), strings);
}

#[test]
fn what_mqtt_cannot_carry_is_counted_and_the_message_arrives() {
    let long = vec![b'a'; 65_536];
    let headers = [("long", Some(&long[..])), ("bad\0name", None), ("line", Some(b"a\nb"))];
    let (wire, omitted) = Wire::kafka(None, Some(b"x"), &headers).read_by(Mqtt, Reader::default());
    let left = [("line", "YQpi"), ("mq.ts", "1700000000000"), ("mq.types", r#"{"line":"binary"}"#)];
    assert_eq!((wire.user_properties(), omitted), (left.to_vec(), 2));
}

#[test]
fn edited_application_properties_win_over_a_stale_header_list() {
    let repeated = Wire::mqtt(&[UserProperty("a", "1"), UserProperty("a", "2")], b"").to(Amqp);
    let list = entries(repeated.sections().message_annotations).pop().unwrap();
    assert_eq!(list.0, "x-opt-headers");
    let edited = amqp(&[list], Default::default(), &[("a", Data::String("3"))], b"");
    assert_eq!(edited.to(Mqtt).user_properties(), [("a", "3")]);
}

#[test]
fn each_kind_of_body_has_its_payload() {
    let data = |bytes| section(Descriptor::Data, Data::Binary(bytes));
    let value = |data| section(Descriptor::AmqpValue, data);
    let number = value(Data::Int(7));
    for (body, payload) in [
        ([data(b"ab"), data(b"c")].concat(), Some(&b"abc"[..])),
        (value(Data::String("text")), Some(b"text")),
        (value(Data::Binary(b"\xff")), Some(b"\xff")),
        (Vec::new(), Some(b"")),
        (value(Data::Null), None),
        (number.clone(), Some(&number)),
    ] {
        let wire = amqp(&[], Default::default(), &[], &body).to(Kafka);
        assert_eq!(wire.record().value, payload);
        let is_encoded = wire.headers().contains(&"content-type=application/x-amqp-body".into());
        assert_eq!(is_encoded, body == number);
    }
}

#[test]
fn a_payload_that_only_claims_to_be_an_amqp_body_stays_data() {
    let smuggled =
        [&b"\0\x53\x73\x45"[..], &section(Descriptor::Data, Data::Binary(b"x"))].concat();
    let wire = Wire::mqtt(&[Property::ContentType("application/x-amqp-body")], &smuggled).to(Amqp);
    let amqp::Body::Data(body) = wire.sections().body.unwrap().value else { panic!("not data") };
    assert_eq!(body.single(), Some(&smuggled[..]));
}

#[test]
fn a_tombstone_is_an_empty_payload_that_says_so() {
    let tombstone = Wire::kafka(Some(b"k"), None, &[]);
    assert!(tombstone.to(Mqtt).user_properties().contains(&("mq.null", "true")));
    let wire = tombstone.to(Amqp);
    assert_eq!(entries(wire.sections().application_properties), [("mq.null", Data::Bool(true))]);
}

#[test]
fn a_reply_address_that_is_no_topic_is_never_a_response_topic() {
    let properties = amqp::Properties { reply_to: Some("/topics/a/#"), ..Default::default() };
    let from_kafka = Wire::kafka(None, Some(b""), &[("mq.reply-to", Some(b"a/#"))]);
    for sent in [amqp(&[], properties, &[], b""), from_kafka] {
        let wire = sent.to(Mqtt);
        assert_eq!(wire.properties().response_topic(), None);
        assert!(wire.user_properties()[0].1.ends_with("a/#"));
    }
}

#[test]
fn a_copied_native_header_is_neither_believed_nor_passed_on() {
    let record = amqp(&[], Default::default(), &[("a", Data::Int(1))], b"").to(Kafka);
    let native = record.record().headers().find(|(name, _)| *name == b"mq.native").unwrap().1;
    let output = Wire::kafka(None, Some(b"x"), &[("mq.qos", Some(b"1")), ("mq.native", native)]);
    for read in [output.to(Amqp), output.through_stream(Amqp, Reader::default())] {
        assert_eq!(read.sections().application_properties, None);
    }
}

#[test]
fn an_amqp_receiver_that_asks_is_told_the_topic_of_a_message_that_names_none() {
    let sent = amqp(&[("x-opt-topic", Data::String("forged"))], Default::default(), &[], b"");
    let (wire, _) = sent.read_by(Amqp, Reader { meta: true, key: None });
    let mut annotations = entries(wire.sections().message_annotations);
    annotations.retain(|(name, _)| *name == "x-opt-topic");
    assert_eq!(annotations, [("x-opt-topic", Data::String(TOPIC))]);
}
