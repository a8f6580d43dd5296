//! Subscriptions to `$stream/...`: where they start, their pace, and their refusals.

use std::collections::BTreeSet;
use std::time::Duration;

use tercet::unstable::batch::{BatchBuilder, Compression, Offset};
use tercet::unstable::codec::mqtt::*;
use tercet::unstable::mesh::Core;

use super::*;
use crate::script::mqtt::{Mqtt, id_on, options, properties};
use crate::support::kafka::{Kafka, Record};

fn with_stream(partitions: u32) -> World {
    let mut world = three_cores();
    world.create_stream("s", partitions, &[("mq.filters", "t/#")]).unwrap();
    world
}

fn store(world: &mut World, publisher: &mut Mqtt, topic: &str, payload: &str) {
    publisher.publish(world, topic, payload.as_bytes(), AtLeastOnce);
    assert_eq!(publisher.outcome(world), ReasonCode::Success);
}

fn ask(
    world: &mut World,
    client: &mut Mqtt,
    filter: &str,
    from: &str,
) -> (ReasonCode, &'static str) {
    let from = properties(&[Property::UserProperty("mq.from", from)]);
    client.send_subscribe(world, filter, options(ExactlyOnce), from);
    let Packet::SubAck(answer) = client.next(world) else { panic!("no SUBACK") };
    (answer.reasons.iter().next().unwrap(), answer.properties.reason_string().unwrap_or_default())
}

fn read_from(world: &mut World, client: &mut Mqtt, filter: &str, from: &str) {
    assert_eq!(ask(world, client, filter, from), (ReasonCode::GrantedQos1, ""));
}

fn reader_with(world: &mut World, asked: &[Property<'_>]) -> Mqtt {
    let connect = Connect::new(Version::V5, id_on(world, 2, "r"));
    Mqtt::connect_with(world, Connect { keep_alive: 0, properties: properties(asked), ..connect }).0
}

fn acknowledge(world: &mut World, client: &mut Mqtt, message: &Publish<'_>) {
    client.send(world, Packet::PubAck(Ack::new(message.packet_id.unwrap(), ReasonCode::Success)));
}

fn header<'a>(message: &Publish<'a>, name: &str) -> Option<&'a str> {
    message
        .properties
        .user_properties()
        .filter(|(found, _)| *found == name)
        .last()
        .map(|found| found.1)
}

fn place(message: &Publish<'_>) -> (usize, i64) {
    let number = |name| header(message, name).unwrap().parse::<i64>().unwrap();
    (number("mq.partition") as usize, number("mq.offset"))
}

/// The payloads that come within a moment, end to end.
fn drain(world: &mut World, client: &mut Mqtt) -> String {
    world.run_for(Duration::from_millis(100));
    let payload = |packet| match packet {
        Packet::Publish(publish) => str::from_utf8(publish.payload).unwrap(),
        other => panic!("{other:?}"),
    };
    std::iter::from_fn(|| client.poll(world)).map(payload).collect()
}

#[test]
fn each_kind_of_start_replays_from_its_place_and_then_follows() {
    let world = &mut with_stream(1);
    let mut publisher = Mqtt::on(world, 0, "p");
    for payload in ["a", "b", "c"] {
        store(world, &mut publisher, "t/x", payload);
        world.jump_wall_clock(60_000);
    }
    let starts = [
        ("first", "abcd"),
        ("last", "cd"),
        ("next", "d"),
        ("1", "bcd"),
        ("3", "d"),
        ("150s", "bcd"),
        ("1s", "d"),
        ("2027-01-15T09:01:30+01:00", "cd"),
    ];
    let readers = starts.map(|(from, expected)| {
        let mut reader = Mqtt::on(world, 1, from);
        read_from(world, &mut reader, "$stream/s", from);
        (reader, from, expected)
    });
    store(world, &mut publisher, "t/x", "d");
    for (mut reader, from, expected) in readers {
        assert_eq!(drain(world, &mut reader), expected, "from {from}");
    }
}

#[test]
fn a_delivered_topic_matches_the_filter_that_asked_for_it() {
    let world = &mut with_stream(1);
    let (mut publisher, mut reader) = (Mqtt::on(world, 0, "p"), Mqtt::on(world, 1, "r"));
    store(world, &mut publisher, "t/a", "1");
    store(world, &mut publisher, "t/b/c", "2");
    read_from(world, &mut reader, "$stream/s/t/+/c", "first");
    let message = reader.message(world);
    assert_eq!((message.topic, header(&message, "mq.topic")), ("$stream/s/t/b/c", None));
    assert_eq!(place(&message), (0, 1));
    read_from(world, &mut reader, "$stream/s", "first");
    let message = reader.message(world);
    assert_eq!((message.topic, header(&message, "mq.topic")), ("$stream/s", Some("t/a")));
    assert_eq!(drain(world, &mut reader), "2");
}

#[test]
fn an_older_client_follows_a_stream_at_no_more_than_each_records_qos() {
    let world = &mut with_stream(4);
    let (mut reader, _) = Mqtt::connect_with(world, Connect::new(Version::V311, "old"));
    reader.subscribe(world, "$stream/s/#", AtLeastOnce);
    let mut publisher = Mqtt::on(world, 0, "p");
    for qos in [AtMostOnce, AtLeastOnce, ExactlyOnce] {
        publisher.publish(world, "t/a", b"x", qos);
        let message = reader.message(world);
        assert_eq!((message.topic, message.qos), ("$stream/s/t/a", qos.min(AtLeastOnce)));
    }
}

#[test]
fn a_refusal_says_why_and_leaves_the_connection_open() {
    use ReasonCode::{ImplementationSpecificError as Unusable, TopicFilterInvalid};
    let world = &mut with_stream(2);
    world.create_stream("one", 1, &[]).unwrap();
    let mut client = Mqtt::on(world, 1, "r");
    for (filter, from, code, words) in [
        ("$stream/missing", "first", TopicFilterInvalid, "no stream named \"missing\""),
        ("$stream/#", "first", TopicFilterInvalid, "no stream named \"#\""),
        ("$stream/s/", "first", TopicFilterInvalid, "is empty"),
        ("$stream/s", "soon", Unusable, "mq.from: expected first"),
        ("$stream/s", "0", Unusable, "one partition"),
        ("$stream/one", "1", Unusable, "end, which is 0"),
    ] {
        let (reason, text) = ask(world, &mut client, filter, from);
        assert!(reason == code && text.contains(words), "{filter} from {from}: {reason} {text}");
    }
    for n in 0..world.settings.limits.readers {
        read_from(world, &mut client, &format!("$stream/s/{n}"), "next");
    }
    assert_eq!(ask(world, &mut client, "$stream/s", "next").0, ReasonCode::QuotaExceeded);
}

#[test]
fn readers_of_one_connection_share_a_partition_and_leave_it_separately() {
    let world = &mut with_stream(1);
    let (mut publisher, mut reader) = (Mqtt::on(world, 0, "p"), Mqtt::on(world, 1, "r"));
    reader.subscribe(world, "$stream/s", AtMostOnce);
    reader.subscribe(world, "$stream/s/#", AtMostOnce);
    store(world, &mut publisher, "t/x", "a");
    assert_eq!(drain(world, &mut reader), "aa");
    for expected in [ReasonCode::Success, ReasonCode::NoSubscriptionExisted] {
        let (packet_id, filters) = (PacketId::FIRST, ["$stream/s"][..].into());
        reader.send(
            world,
            Packet::Unsubscribe(Unsubscribe { packet_id, properties: Properties::EMPTY, filters }),
        );
        let Packet::UnsubAck(answer) = reader.next(world) else { panic!("no UNSUBACK") };
        assert_eq!(answer.reasons.iter().collect::<Vec<_>>(), [expected]);
    }
    store(world, &mut publisher, "t/x", "b");
    assert_eq!(drain(world, &mut reader), "b");
}

#[test]
fn subscribing_again_reads_on_unless_it_names_a_start() {
    let world = &mut with_stream(1);
    let mut publisher = Mqtt::on(world, 0, "p");
    let mut reader = reader_with(world, &[Property::ReceiveMaximum(1)]);
    ["a", "b", "c"].iter().for_each(|payload| store(world, &mut publisher, "t/x", payload));
    read_from(world, &mut reader, "$stream/s", "first");
    let first = reader.message(world);
    reader.subscribe(world, "$stream/s", AtMostOnce);
    assert_eq!(drain(world, &mut reader), "bc");
    acknowledge(world, &mut reader, &first);
    read_from(world, &mut reader, "$stream/s", "3");
    store(world, &mut publisher, "t/x", "d");
    assert_eq!(drain(world, &mut reader), "d");
}

#[test]
fn deliveries_wait_in_order_for_a_suback_that_waits_for_a_stream() {
    let world = &mut with_stream(30);
    let (mut publisher, mut reader) = (Mqtt::on(world, 1, "p"), Mqtt::on(world, 1, "r"));
    // Another subscriber has made the interest known, so the plain filter goes live at once.
    Mqtt::on(world, 1, "other").subscribe(world, "live", AtMostOnce);
    world.stick_ring(Core(2), Core(1), Duration::from_secs(1));
    let filters = ["live", "$stream/missing", "$stream/s"]
        .map(|filter| Subscription { filter, options: options(ExactlyOnce) });
    let (packet_id, filters) = (PacketId::FIRST, filters[..].into());
    reader.send(
        world,
        Packet::Subscribe(Subscribe { packet_id, properties: Properties::EMPTY, filters }),
    );
    reader.expect_nothing(world);
    for (payload, qos) in [(b"a", AtMostOnce), (b"b", AtLeastOnce), (b"c", AtMostOnce)] {
        publisher.publish(world, "live", payload, qos);
    }
    reader.expect_nothing(world);
    let Packet::SubAck(answer) = reader.next(world) else { panic!("SUBACK was not first") };
    let expected =
        [ReasonCode::GrantedQos2, ReasonCode::TopicFilterInvalid, ReasonCode::GrantedQos1];
    assert_eq!(answer.reasons.iter().collect::<Vec<_>>(), expected);
    assert_eq!(drain(world, &mut reader), "abc");
}

#[test]
fn a_long_partition_does_not_starve_a_short_one_and_the_window_sets_the_pace() {
    let world = &mut with_stream(2);
    for offset in 0..100 {
        world.append(("s", 0), &[Record::sized(offset, 20_000)]).unwrap();
    }
    let mut reader = reader_with(world, &[Property::ReceiveMaximum(1)]);
    read_from(world, &mut reader, "$stream/s", "first");
    let mut message = reader.message(world);
    world.append(("s", 1), &[Record::new(0, "late")]).unwrap();
    reader.expect_nothing(world);
    let mut places = vec![place(&message)];
    while places.len() < 101 {
        acknowledge(world, &mut reader, &message);
        message = reader.message(world);
        places.push(place(&message));
    }
    assert!(places[..10].contains(&(1, 0)));
    places.retain(|(partition, _)| *partition == 0);
    assert_eq!(places, (0..100).map(|offset| (0, offset)).collect::<Vec<_>>());
}

#[test]
fn a_compressed_batch_is_sent_only_as_fast_as_the_socket_takes_it() {
    const RECORDS: i64 = 20_000;
    let world = &mut with_stream(1);
    let mut bytes = Vec::new();
    let mut builder = BatchBuilder::begin(&mut bytes).with_compression(Compression::Zstd);
    (0..RECORDS).for_each(|_| builder.push(&mut bytes, -1, None, Some(&[7; 1000]), []));
    builder.finish(&mut bytes, Offset(0));
    world.produce(("s", 0), bytes.into()).unwrap();
    let mut reader = Mqtt::on(world, 1, "r");
    read_from(world, &mut reader, "$stream/s", "5");
    world.run_for(Duration::from_secs(5));
    let delivered: u64 = world.status().iter().map(|core| core.counters.delivered).sum();
    assert!((1..2000).contains(&delivered), "{delivered} were sent to a client that does not read");
    for offset in 5..RECORDS {
        assert_eq!(place(&reader.message(world)), (0, offset));
    }
}

#[test]
fn every_publish_after_suback_is_seen_among_ten_thousand_partitions() {
    let world = &mut with_stream(10_000);
    let (mut publisher, mut reader) = (Mqtt::on(world, 0, "p"), Mqtt::on(world, 1, "r"));
    store(world, &mut publisher, "t/early", "");
    reader.subscribe(world, "$stream/s/#", AtLeastOnce);
    (0..100).for_each(|n| publisher.publish(world, &format!("t/{n}"), b"", AtLeastOnce));
    let topics: BTreeSet<_> = (0..100).map(|_| reader.message(world).topic.to_owned()).collect();
    assert_eq!(topics, (0..100).map(|n| format!("$stream/s/t/{n}")).collect());
    reader.expect_nothing(world);
}

#[test]
fn records_that_have_expired_or_cannot_fit_are_passed_over() {
    let world = &mut with_stream(1);
    let mut publisher = Mqtt::on(world, 0, "p");
    for (payload, seconds) in [(&b"expired"[..], 5), (&[0; 1000], 100), (b"alive", 100)] {
        let properties = properties(&[Property::MessageExpiryInterval(seconds)]);
        publisher.send(
            world,
            Packet::Publish(Publish { topic: "t/x", payload, properties, ..Default::default() }),
        );
    }
    world.run_for(Duration::from_millis(10_500));
    let mut reader = reader_with(world, &[Property::MaximumPacketSize(500)]);
    read_from(world, &mut reader, "$stream/s", "first");
    let message = reader.message(world);
    assert_eq!(
        (message.payload, message.properties.message_expiry_interval()),
        (&b"alive"[..], Some(90))
    );
}

#[test]
fn a_reader_that_retention_overtakes_goes_on_from_the_oldest_record() {
    let world = &mut World::started(tercet::unstable::shard::Settings {
        sizes: world::small_sizes(),
        ..world::settings(3)
    });
    world.create_stream("s", 1, &[("retention.ms", "3600000"), ("segment.bytes", "4096")]).unwrap();
    let append = |world: &mut World, offset| {
        world.append(("s", 0), &[Record::sized(offset, 60_000)]).unwrap()
    };
    (0..8).for_each(|offset| append(world, offset));
    let mut reader = reader_with(world, &[Property::ReceiveMaximum(1)]);
    read_from(world, &mut reader, "$stream/s", "first");
    let mut message = reader.message(world);
    world.run_for(Duration::from_secs(5));
    world.jump_wall_clock(7_200_000);
    (8..10).for_each(|offset| append(world, offset));
    world.run_until("retention", |world| {
        world.run_for(Duration::from_secs(1));
        world.bounds(("s", 0)) == Ok((8, 10))
    });
    let mut offsets = vec![place(&message).1];
    while offsets.last() != Some(&9) {
        acknowledge(world, &mut reader, &message);
        message = reader.message(world);
        offsets.push(place(&message).1);
    }
    assert_eq!(offsets, [0, 1, 8, 9], "one read was ahead of the client");
}
