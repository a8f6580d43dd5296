//! Retained messages: who gets them, when, and what survives.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::mesh::Core;

use super::*;
use crate::script::mqtt::{Mqtt, id_on, options, properties};

fn retained<'a>(topic: &'a str, payload: &'a [u8]) -> Publish<'a> {
    Publish {
        qos: AtLeastOnce,
        retain: true,
        topic,
        packet_id: PacketId::new(1),
        payload,
        ..Default::default()
    }
}

fn retain(world: &mut World, publisher: &mut Mqtt, topic: &str, payload: &[u8]) -> ReasonCode {
    publisher.send(world, Packet::Publish(retained(topic, payload)));
    publisher.outcome(world)
}

/// All that comes within a moment, by topic.
fn drain(world: &mut World, subscriber: &mut Mqtt) -> Vec<(&'static str, &'static [u8], bool)> {
    world.run_for(Duration::from_millis(50));
    let message = |packet| match packet {
        Packet::Publish(publish) => (publish.topic, publish.payload, publish.retain),
        other => panic!("{other:?}"),
    };
    let mut messages: Vec<_> = std::iter::from_fn(|| subscriber.poll(world)).map(message).collect();
    messages.sort_by_key(|(topic, ..)| *topic);
    messages
}

#[test]
fn the_latest_of_each_topic_survives_a_power_cut_and_an_empty_one_clears_it() {
    let world = &mut three_cores();
    let mut publisher = Mqtt::on(world, 1, "p");
    for (topic, payload) in [
        ("a/1", "old"),
        ("a/1", "new"),
        ("a/2", "x"),
        ("a/2", ""),
        ("a", "top"),
        ("b", "other"),
        ("$a/1", "hidden"),
    ] {
        assert_eq!(retain(world, &mut publisher, topic, payload.as_bytes()), ReasonCode::Success);
    }
    publisher.publish(world, "a/1", b"not retained", AtLeastOnce);
    publisher.outcome(world);
    world.cut_power();
    world.settings.cores = 5;
    world.start().unwrap();

    let mut subscriber = Mqtt::on(world, 4, "s");
    subscriber.subscribe(world, "a/#", AtMostOnce);
    assert_eq!(drain(world, &mut subscriber), [("a", &b"top"[..], true), ("a/1", b"new", true)]);
    subscriber.subscribe(world, "+/1", AtMostOnce);
    assert_eq!(drain(world, &mut subscriber), [("a/1", &b"new"[..], true)]);
}

#[test]
fn each_retain_option_is_honoured() {
    let world = &mut three_cores();
    let (mut publisher, mut subscriber) = (Mqtt::on(world, 1, "p"), Mqtt::on(world, 2, "s"));
    retain(world, &mut publisher, "t", b"kept");
    use RetainHandling::{Always, IfNew, Never};
    for (filter, retain_handling, count) in
        [("#", Never, 0), ("t", IfNew, 1), ("t", IfNew, 0), ("t", Always, 1)]
    {
        let wanted = SubscribeOptions { retain_handling, ..options(AtMostOnce) };
        subscriber.send_subscribe(world, filter, wanted, Properties::EMPTY);
        subscriber.suback(world);
        assert_eq!(drain(world, &mut subscriber).len(), count, "{filter} with {retain_handling:?}");
    }

    let own = SubscribeOptions { no_local: true, retain_as_published: true, ..options(AtMostOnce) };
    publisher.send_subscribe(world, "t", own, Properties::EMPTY);
    publisher.suback(world);
    publisher.expect_nothing(world);
    subscriber.send(
        world,
        Packet::Publish(Publish { qos: AtMostOnce, packet_id: None, ..retained("t", b"live") }),
    );
    assert_eq!(drain(world, &mut publisher), [("t", &b"live"[..], true)]);
    assert_eq!(drain(world, &mut subscriber), [("t", &b"live"[..], false)]);
}

#[test]
fn a_retained_message_keeps_its_properties_and_qos_and_ages() {
    let world = &mut three_cores();
    let mut publisher = Mqtt::on(world, 1, "p");
    for (topic, seconds) in [("short", 5), ("long", 60)] {
        let properties = properties(&[
            Property::MessageExpiryInterval(seconds),
            Property::UserProperty("k", "v"),
        ]);
        publisher.send(world, Packet::Publish(Publish { properties, ..retained(topic, b"x") }));
        publisher.outcome(world);
    }
    world.run_for(Duration::from_secs(10));
    let mut subscriber = Mqtt::on(world, 2, "s");
    subscriber.subscribe(world, "#", ExactlyOnce);
    let message = subscriber.message(world);
    assert_eq!((message.topic, message.qos), ("long", AtLeastOnce));
    assert!(
        message
            .properties
            .iter()
            .eq([Property::MessageExpiryInterval(50), Property::UserProperty("k", "v")])
    );
    subscriber.expect_nothing(world);
}

#[test]
fn a_will_is_retained_if_it_asks_to_be() {
    let world = &mut three_cores();
    let will = Will {
        qos: AtLeastOnce,
        retain: true,
        properties: Properties::EMPTY,
        topic: "status",
        payload: b"offline",
    };
    let (device, _) = Mqtt::connect_with(
        world,
        Connect { will: Some(will), ..Connect::new(Version::V311, "device") },
    );
    world.network.cut(device.wire);
    world.run_for(Duration::from_millis(10));
    let mut subscriber = Mqtt::on(world, 2, "s");
    subscriber.subscribe(world, "status", AtMostOnce);
    assert_eq!(drain(world, &mut subscriber), [("status", &b"offline"[..], true)]);
}

/// The publisher is on core 0, the topic's owner on 1, and the subscriber on 2.
#[test]
fn a_subscribe_that_races_a_retained_publish_ends_with_the_newest_value() {
    for (from, to) in [(0, 1), (0, 2), (1, 2), (2, 1), (2, 0), (1, 0)] {
        for delay in (0..40).map(|step| Duration::from_micros(step * 300)) {
            let world = &mut three_cores();
            let (mut publisher, mut subscriber) =
                (Mqtt::on(world, 0, "p"), Mqtt::on(world, 2, "s"));
            let topic = id_on(world, 1, "topic");
            // With the interest known already, SUBACK itself waits for no other core.
            Mqtt::on(world, 2, "earlier").subscribe(world, topic, AtMostOnce);
            retain(world, &mut publisher, topic, b"old");
            world.run_for(Duration::from_millis(1));

            world.stick_ring(Core(from), Core(to), Duration::from_millis(5));
            let lead = Duration::from_millis(2);
            let mut steps = [(delay, true), (lead, false)];
            steps.sort();
            for (time, is_publish) in [steps[0], (steps[1].0 - steps[0].0, steps[1].1)] {
                world.run_for(time);
                if is_publish {
                    publisher.send(world, Packet::Publish(retained(topic, b"new")));
                } else {
                    subscriber.send_subscribe(world, topic, options(AtMostOnce), Properties::EMPTY);
                }
            }
            subscriber.suback(world);
            let last = drain(world, &mut subscriber).pop().unwrap();
            assert_eq!(
                last.1, b"new",
                "with the ring from {from} to {to} stuck, and a delay of {delay:?}"
            );
        }
    }
}

#[test]
fn many_retained_messages_all_come_at_the_subscribers_pace() {
    let mut settings = world::settings(3);
    (settings.limits.subscriber_queue, settings.limits.backlog) = (20_000, 100_000);
    let world = &mut World::started(settings);
    world.network.window = 5_000;
    let mut publisher = Mqtt::on(world, 1, "p");
    (0..3000).for_each(|n| {
        publisher.send(world, Packet::Publish(retained(&format!("t/{n:04}"), &[1; 500])))
    });
    (0..3000).for_each(|_| assert_eq!(publisher.outcome(world), ReasonCode::Success));

    let mut subscriber = Mqtt::on(world, 2, "s");
    subscriber.subscribe(world, "t/#", AtMostOnce);
    world.run_for(Duration::from_secs(60));
    assert!(
        world.status()[2].counters.delivered < 100,
        "they were queued faster than they are read"
    );
    let mut topics: Vec<_> = (0..3000).map(|_| subscriber.message(world).topic).collect();
    topics.sort();
    assert!(topics.into_iter().eq((0..3000).map(|n| format!("t/{n:04}"))));
    subscriber.expect_nothing(world);
}

#[test]
fn past_the_limit_a_retained_message_is_refused_everywhere_until_one_is_cleared() {
    let mut settings = world::settings(2);
    settings.limits.retained = 4_000;
    let world = &mut World::started(settings);
    let (mut publisher, mut subscriber) = (Mqtt::on(world, 0, "p"), Mqtt::on(world, 0, "s"));
    let (first, second) = (id_on(world, 1, "first"), id_on(world, 1, "second"));
    subscriber.subscribe(world, second, AtMostOnce);
    assert_eq!(retain(world, &mut publisher, first, &[0; 2000]), ReasonCode::Success);
    assert_eq!(retain(world, &mut publisher, second, b"x"), ReasonCode::QuotaExceeded);
    subscriber.expect_nothing(world);
    assert_eq!(retain(world, &mut publisher, first, b""), ReasonCode::Success);
    assert_eq!(retain(world, &mut publisher, second, b"x"), ReasonCode::Success);
}
