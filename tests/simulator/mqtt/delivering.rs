//! Who gets a message, and in what form.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::mesh::Core;

use super::*;
use crate::script::mqtt::{Mqtt, id_on, options, properties};

#[test]
fn suback_waits_for_every_core_and_comes_before_the_first_message() {
    for filter in ["a/b", "a/+"] {
        let world = &mut three_cores();
        let (mut subscriber, mut near, mut far) =
            (Mqtt::on(world, 1, "s"), Mqtt::on(world, 1, "near"), Mqtt::on(world, 2, "far"));
        world.stick_ring(Core(1), Core(2), Duration::from_secs(1));
        subscriber.send_subscribe(world, filter, options(AtMostOnce), Properties::EMPTY);
        world.run_for(Duration::from_millis(10));
        near.publish(world, "a/b", b"early", AtMostOnce);
        subscriber.expect_nothing(world);

        assert_eq!(subscriber.suback(world), ReasonCode::Success);
        far.publish(world, "a/b", b"after", AtMostOnce);
        assert_eq!(subscriber.message(world).payload, b"after");
    }
}

#[test]
fn subscribing_again_replaces_with_no_gap_and_no_second_copy() {
    let world = &mut three_cores();
    let (mut subscriber, mut publisher) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 2, "p"));
    subscriber.subscribe(world, "t", AtMostOnce);
    let mut received = Vec::new();
    for number in 0..40 {
        if number == 20 {
            subscriber.send_subscribe(world, "t", options(AtLeastOnce), Properties::EMPTY);
        }
        publisher.publish(world, "t", &[number], AtLeastOnce);
        world.run_for(Duration::from_micros(200));
    }
    while received.len() < 40 {
        if let Packet::Publish(publish) = subscriber.next(world) {
            received.push((publish.payload[0], publish.qos));
        }
    }
    subscriber.expect_nothing(world);
    assert!(received.iter().map(|(number, _)| *number).eq(0..40));
    assert_eq!((received[0].1, received[39].1), (AtMostOnce, AtLeastOnce));
}

#[test]
fn overlapping_subscriptions_give_one_copy_at_the_highest_qos_with_every_identifier() {
    let world = &mut three_cores();
    let (mut subscriber, mut publisher) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 0, "p"));
    for (filter, qos, identifier) in
        [("a/#", AtMostOnce, 7), ("a/b", AtLeastOnce, 300), ("b", ExactlyOnce, 9)]
    {
        subscriber.send_subscribe(
            world,
            filter,
            options(qos),
            properties(&[Property::SubscriptionIdentifier(identifier)]),
        );
        subscriber.suback(world);
    }
    let headers = properties(&[Property::UserProperty("k", "2"), Property::UserProperty("k", "1")]);
    let publish = Publish {
        qos: ExactlyOnce,
        topic: "a/b",
        packet_id: PacketId::new(1),
        properties: headers,
        ..Default::default()
    };
    publisher.send(world, Packet::Publish(publish));

    let message = subscriber.message(world);
    let mut identifiers: Vec<_> = message.properties.subscription_identifiers().collect();
    identifiers.sort();
    assert_eq!((message.qos, identifiers), (AtLeastOnce, vec![7, 300]));
    assert!(message.properties.user_properties().eq([("k", "2"), ("k", "1")]));
    subscriber.expect_nothing(world);
}

#[test]
fn after_unsubscribe_nothing_comes_and_the_publisher_hears_of_no_match() {
    let world = &mut three_cores();
    let (mut subscriber, mut publisher) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 2, "p"));
    subscriber.subscribe(world, "t", AtMostOnce);
    publisher.publish(world, "t", b"", AtLeastOnce);
    assert_eq!(publisher.outcome(world), ReasonCode::Success);
    subscriber.message(world);

    let unsubscribe = Unsubscribe {
        packet_id: PacketId::FIRST,
        properties: Properties::EMPTY,
        filters: ["t", "u"][..].into(),
    };
    subscriber.send(world, Packet::Unsubscribe(unsubscribe));
    let Packet::UnsubAck(answer) = subscriber.next(world) else { panic!("no UNSUBACK") };
    assert!(answer.reasons.iter().eq([ReasonCode::Success, ReasonCode::NoSubscriptionExisted]));
    subscriber.expect_nothing(world);
    publisher.publish(world, "t", b"", AtLeastOnce);
    assert_eq!(publisher.outcome(world), ReasonCode::NoMatchingSubscribers);
    subscriber.expect_nothing(world);
}

#[test]
fn a_subscription_past_the_limit_is_refused() {
    let mut settings = world::settings(2);
    (settings.limits.subscriptions, settings.limits.filter_levels) = (2, 5);
    let world = &mut World::started(settings);
    let mut client = Mqtt::on(world, 1, "s");
    client.send_subscribe(world, "+/////", options(AtMostOnce), Properties::EMPTY);
    assert_eq!(client.suback(world), ReasonCode::QuotaExceeded);
    ["a", "b", "a"].into_iter().for_each(|filter| client.subscribe(world, filter, AtMostOnce));
    client.send_subscribe(world, "c", options(AtMostOnce), Properties::EMPTY);
    assert_eq!(client.suback(world), ReasonCode::QuotaExceeded);
}

#[test]
fn a_bridge_does_not_get_its_own_messages_back() {
    let world = &mut three_cores();
    let (mut bridge, _) = Mqtt::connect_with(
        world,
        Connect { bridge: true, ..Connect::new(Version::V311, "bridge") },
    );
    bridge.subscribe(world, "#", AtMostOnce);
    bridge.publish(world, "t", b"own", AtMostOnce);
    bridge.expect_nothing(world);
    let (mut other, _) = Mqtt::connect_with(world, Connect::new(Version::V31, "other"));
    other.send(world, Packet::Publish(Publish { topic: "t", retain: true, ..Default::default() }));
    assert!(bridge.message(world).retain);
}

#[test]
fn qos_2_is_published_once_however_often_it_is_repeated_before_its_release() {
    let world = &mut three_cores();
    let (mut subscriber, mut publisher) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 2, "p"));
    subscriber.subscribe(world, "t", ExactlyOnce);
    let id = PacketId::FIRST;
    let publish =
        Publish { qos: ExactlyOnce, topic: "t", packet_id: Some(id), ..Default::default() };
    for dup in [false, true] {
        publisher.send(world, Packet::Publish(Publish { dup, ..publish }));
        assert_eq!(publisher.outcome(world), ReasonCode::Success);
    }
    for reason in [ReasonCode::Success, ReasonCode::PacketIdentifierNotFound] {
        publisher.send(world, Packet::PubRel(Ack::new(id, ReasonCode::Success)));
        assert_eq!(publisher.next(world), Packet::PubComp(Ack::new(id, reason)));
    }

    let done = Ack::new(subscriber.message(world).packet_id.unwrap(), ReasonCode::Success);
    subscriber.send(world, Packet::PubRec(done));
    assert_eq!(subscriber.next(world), Packet::PubRel(done));
    subscriber.send(world, Packet::PubComp(done));
    subscriber.expect_nothing(world);
}

#[test]
fn a_topic_alias_stands_for_its_topic_and_is_not_passed_on() {
    let world = &mut three_cores();
    let (mut subscriber, mut publisher) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 2, "p"));
    subscriber.subscribe(world, "#", AtMostOnce);
    let aliased = properties(&[Property::TopicAlias(3), Property::ContentType("x")]);
    for (sent, delivered) in [("a", "a"), ("", "a"), ("b", "b"), ("", "b")] {
        publisher.send(
            world,
            Packet::Publish(Publish { topic: sent, properties: aliased, ..Default::default() }),
        );
        let message = subscriber.message(world);
        assert_eq!(
            (message.topic, message.properties.iter().collect()),
            (delivered, vec![Property::ContentType("x")])
        );
    }
}

#[test]
fn messages_wait_for_receive_maximum_and_age_while_they_do() {
    let world = &mut three_cores();
    let limited = properties(&[Property::ReceiveMaximum(1), Property::MaximumPacketSize(100)]);
    let connect = Connect {
        properties: limited,
        keep_alive: 0,
        ..Connect::new(Version::V5, id_on(world, 1, "s"))
    };
    let ((mut subscriber, _), mut publisher) =
        (Mqtt::connect_with(world, connect), Mqtt::on(world, 2, "p"));
    subscriber.subscribe(world, "t", AtLeastOnce);
    for (number, (payload, seconds)) in
        [(&b"first"[..], 99), (&[0; 100], 99), (b"expires", 3), (b"last", 60)]
            .into_iter()
            .enumerate()
    {
        let properties =
            properties(&[Property::ContentType("x"), Property::MessageExpiryInterval(seconds)]);
        let packet_id = PacketId::new(number as u16 + 1);
        publisher.send(
            world,
            Packet::Publish(Publish {
                qos: AtLeastOnce,
                topic: "t",
                packet_id,
                properties,
                payload,
                ..Default::default()
            }),
        );
    }
    let first = subscriber.message(world);
    world.run_for(Duration::from_secs(10));
    subscriber.expect_nothing(world);
    subscriber.send(world, Packet::PubAck(Ack::new(first.packet_id.unwrap(), ReasonCode::Success)));
    let last = subscriber.message(world);
    assert_eq!((first.payload, last.payload), (&b"first"[..], &b"last"[..]));
    assert_eq!(last.properties.message_expiry_interval(), Some(50));
}

#[test]
fn packet_ids_wrap_without_losing_the_window() {
    let world = &mut World::started(world::settings(1));
    let (mut subscriber, mut publisher) = (Mqtt::on(world, 0, "s"), Mqtt::on(world, 0, "p"));
    subscriber.subscribe(world, "t", AtLeastOnce);
    let mut expected = PacketId::FIRST;
    for _ in 0..70 {
        (0..1000).for_each(|_| publisher.publish(world, "t", b"", AtLeastOnce));
        for _ in 0..1000 {
            assert_eq!(subscriber.message(world).packet_id, Some(expected));
            subscriber.send(world, Packet::PubAck(Ack::new(expected, ReasonCode::Success)));
            expected = expected.next();
            publisher.outcome(world);
        }
    }
}

#[test]
fn acknowledgements_keep_their_order_when_one_waits_for_the_disk() {
    let world = &mut three_cores();
    world
        .create_stream("stored", 3, &[("mq.filters", "s/#"), ("max.message.bytes", "500")])
        .unwrap();
    let (mut subscriber, mut publisher) = (Mqtt::on(world, 0, "s"), Mqtt::on(world, 2, "p"));
    subscriber.subscribe(world, "s/large", AtMostOnce);
    let cases = [
        ("s/a", 1, ReasonCode::Success),
        ("nobody", 1, ReasonCode::NoMatchingSubscribers),
        ("s/large", 600, ReasonCode::QuotaExceeded),
        ("$stream/stored", 1, ReasonCode::Success),
        ("$stream/missing", 1, ReasonCode::TopicNameInvalid),
    ];
    cases
        .iter()
        .for_each(|(topic, len, _)| publisher.publish(world, topic, &vec![0; *len], AtLeastOnce));
    for (number, (.., reason)) in (1..).zip(cases) {
        let Packet::PubAck(ack) = publisher.next(world) else { panic!("no PUBACK") };
        assert_eq!((ack.packet_id.get(), ack.reason), (number, reason));
    }
    // What one destination refuses, none takes; and an older client learns it from the close.
    let (mut older, _) = Mqtt::connect_with(world, Connect::new(Version::V311, "older"));
    older.publish(world, "s/large", &[0; 600], AtLeastOnce);
    older.expect_close(world, None);
    subscriber.expect_nothing(world);
}
