//! A message that a stream has collected reads as it would have live.

use tercet::unstable::batch::{BatchBuilder, Offset, Source, encode_record_body};
use tercet::unstable::codec::mqtt::Property::*;
use tercet::unstable::codec::mqtt::*;

use super::*;
use crate::script::mqtt::{Mqtt, options, properties};
use crate::support::kafka::Kafka;

fn subscriber(world: &mut World, stem: &str, filter: &str, asked: &[Property<'_>]) -> Mqtt {
    let mut client = Mqtt::on(world, 1, stem);
    let options = SubscribeOptions { retain_as_published: true, ..options(AtLeastOnce) };
    client.send_subscribe(world, filter, options, properties(asked));
    assert_eq!(client.suback(world), ReasonCode::GrantedQos1);
    client
}

/// User properties in their order, after the others in theirs, and without the reader's place.
fn sorted(message: &Publish<'static>) -> Vec<Property<'static>> {
    let is_place =
        |property: &Property<'_>| matches!(property, UserProperty("mq.partition" | "mq.offset", _));
    let mut all: Vec<_> =
        message.properties.iter().filter(|property| !is_place(property)).collect();
    all.sort_by_key(|property| property.id() as u8);
    all
}

#[test]
fn a_reader_gets_what_a_live_subscriber_gets_with_or_without_the_brokers_fields() {
    let cases: &[&[Property<'_>]] = &[
        &[],
        &[UserProperty("a", "1"), UserProperty("b", "two\nlines"), UserProperty("a", "")],
        &[ContentType("text/plain"), PayloadFormatIndicator(true), MessageExpiryInterval(60)],
        &[ResponseTopic("reply/here"), CorrelationData(&[0, 255]), UserProperty("a", "1")],
        &[
            UserProperty("mq.id", "mine"),
            UserProperty("mq.key", "k"),
            UserProperty("mq.ts", "1800000000123"),
        ],
        &[UserProperty("mq.key", "t/x")],
        &[UserProperty("n", "42"), UserProperty("mq.types", r#"{"n":"int"}"#)],
        // These only look like the headers that the broker adds.
        &[UserProperty("content-type", "mine")],
        &[ContentType("real"), UserProperty("content-type", "mine")],
        &[
            UserProperty("mq.qos", "0"),
            UserProperty("mq.retain", "true"),
            UserProperty("mq.expires-at", "1"),
        ],
    ];
    for filter in ["t/#", "t/{key}", "t/x"] {
        for asked in [&[][..], &[UserProperty("mq.meta", "true")]] {
            let world = &mut three_cores();
            world.create_stream("s", 3, &[("mq.filters", filter)]).unwrap();
            let mut live = subscriber(world, "live", "t/#", asked);
            let mut reader = subscriber(world, "reader", "$stream/s/#", asked);
            let mut publisher = Mqtt::on(world, 2, "p");
            for (number, case) in (1..).zip(cases) {
                let qos = Qos::from_u8(number % 3).unwrap();
                let packet_id = PacketId::new(number.into()).filter(|_| qos != AtMostOnce);
                let (retain, properties) = (number % 2 == 1, properties(case));
                let sent = Publish {
                    qos,
                    retain,
                    topic: "t/x",
                    packet_id,
                    properties,
                    payload: b"v",
                    dup: false,
                };
                publisher.send(world, Packet::Publish(sent));
                let (live, read) = (live.message(world), reader.message(world));
                assert_eq!(sorted(&read), sorted(&live), "collected by {filter}");
                assert_eq!((read.qos, read.retain, read.payload), (live.qos, retain, live.payload));
                assert!(!asked.is_empty() || sorted(&read) == sorted(&sent));
            }
        }
    }
}

#[test]
fn no_local_hides_what_the_reader_itself_published() {
    let world = &mut three_cores();
    world.create_stream("s", 1, &[]).unwrap();
    let (mut reader, mut other) = (Mqtt::on(world, 0, "r"), Mqtt::on(world, 1, "o"));
    let options = SubscribeOptions { no_local: true, ..options(AtMostOnce) };
    reader.send_subscribe(world, "$stream/s", options, Properties::EMPTY);
    reader.suback(world);
    reader.publish(world, "s", b"own", AtMostOnce);
    reader.expect_nothing(world);
    other.publish(world, "s", b"other", AtMostOnce);
    assert_eq!(reader.message(world).payload, b"other");
}

#[test]
fn a_producer_cannot_pass_its_record_off_as_a_collected_one() {
    let world = &mut three_cores();
    world.create_stream("s", 1, &[]).unwrap();
    world.create_stream("copy", 1, &[("mq.filters", "s")]).unwrap();
    let meta = [UserProperty("mq.meta", "true")];
    let readers =
        ["s", "copy"].map(|name| subscriber(world, name, &format!("$stream/{name}"), &meta));
    let (mut body, mut bytes) = (Vec::new(), Vec::new());
    let headers = [(&b"mq.qos"[..], Some(&b"1"[..])), (b"mq.client", Some(b"someone"))];
    encode_record_body(&mut body, None, Some(b"v"), headers);
    body[0] = 1;
    let mut builder = BatchBuilder::begin(&mut bytes).with_source(Source::Collected);
    builder.push_body(&mut bytes, -1, &body);
    builder.finish(&mut bytes, Offset(0));
    world.produce(("s", 0), bytes.into()).unwrap();
    for mut reader in readers {
        let message = reader.message(world);
        assert!(message.properties.user_properties().all(|(name, _)| name != "mq.client"));
    }
}
