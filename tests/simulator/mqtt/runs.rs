//! Publishes that come in one piece are taken as runs. That must change nothing but their cost.

use std::num::NonZeroU64;

use fastrand::Rng;
use tercet::Anonymous;
use tercet::unstable::auth::Declared;
use tercet::unstable::codec::mqtt::*;

use super::*;
use crate::script::mqtt::{Mqtt, id_on, lasting, options, properties};
use crate::support::kafka::{Kafka, Record};

/// A delivery, but for its packet id.
type Seen = (&'static str, Qos, Vec<Property<'static>>, &'static [u8]);

/// Each takes a run in another way, and some are on the publisher's core.
fn audience(world: &mut World) -> Vec<Mqtt> {
    let mut all = Vec::new();
    let mut add = |version, asked: &[Property<'_>], filters: &[(&str, Qos)], subscribed_with| {
        for core in 0..2 {
            let id = id_on(world, core, &format!("s{}-", all.len()));
            let connect = Connect { properties: properties(asked), ..Connect::new(version, id) };
            let connect = match asked {
                [Property::SessionExpiryInterval(seconds)] => lasting(version, id, *seconds),
                _ => connect,
            };
            let mut client = Mqtt::accepted(world, Connect { keep_alive: 0, ..connect }, false);
            for (filter, qos) in filters {
                client.send_subscribe(world, filter, options(*qos), subscribed_with);
                assert_eq!(client.suback(world), ReasonCode::granted(*qos));
            }
            all.push(client);
        }
    };
    let none = Properties::EMPTY;
    for version in [Version::V311, Version::V5] {
        for qos in [AtMostOnce, AtMostOnce, AtMostOnce, AtLeastOnce, ExactlyOnce] {
            add(version, &[], &[("+/x", qos)], none);
        }
        add(version, &[], &[("live/x", AtMostOnce), ("live/#", AtLeastOnce)], none);
    }
    for asked in [Property::ReceiveMaximum(3), Property::MaximumPacketSize(60)] {
        add(Version::V5, &[asked], &[("#", AtLeastOnce)], none);
    }
    let identifier = Property::SubscriptionIdentifier(300);
    add(Version::V5, &[], &[("#", AtLeastOnce)], properties(&[identifier]));
    add(Version::V5, &[Property::TopicAliasMaximum(1)], &[("live/x", AtLeastOnce)], none);
    let stored = Property::SessionExpiryInterval(60);
    add(Version::V5, &[stored], &[("live/x", AtMostOnce), ("kept/x", AtLeastOnce)], none);
    all
}

/// Stretches of like messages. Returns their bytes, and how many are to be acknowledged.
fn burst(random: &mut Rng, version: Version) -> (Vec<u8>, usize) {
    let (mut bytes, mut id, mut acknowledged) = (Vec::new(), PacketId::FIRST, 0);
    for _ in 0..12 {
        let topic = random.choice(["live/x", "live/x", "live/y", "kept/x", "logged/x"]).unwrap();
        let qos = random.choice([AtMostOnce, AtLeastOnce]).unwrap();
        let (is_aliased, has_extras) = (version.is_v5() && random.u8(..4) == 0, random.bool());
        let longest = random.choice([1, 40, 2000]).unwrap();
        for number in 0..random.usize(1..30) {
            let extra = match random.u8(..3) {
                _ if is_aliased => vec![Property::TopicAlias(1)],
                0 if has_extras => vec![Property::ContentType("text/plain")],
                _ => vec![],
            };
            let payload: Vec<u8> =
                (0..random.usize(..=longest)).map(|_| random.u8(..128)).collect();
            let packet_id = (qos == AtLeastOnce).then_some(id);
            (id, acknowledged) = (id.next(), acknowledged + usize::from(packet_id.is_some()));
            let topic = if is_aliased && number > 0 { "" } else { topic };
            let (properties, payload) = (properties(&extra), &payload[..]);
            let publish =
                Publish { qos, topic, packet_id, properties, payload, ..Default::default() };
            Packet::Publish(publish).encode(version, &mut bytes).unwrap();
        }
    }
    (bytes, acknowledged)
}

/// What each subscriber gets, how the publisher is answered, and what the stream has.
fn outcome(seed: u64, in_runs: bool) -> (Vec<Vec<Seen>>, Vec<Packet<'static>>, Vec<Record>) {
    let mut settings = world::settings(2);
    // Under any rate limit, frames are taken one by one.
    settings.limits.message_rate = (!in_runs).then_some(NonZeroU64::MAX);
    let world = &mut World::started(settings);
    world.create("log", 1, &[("mq.filters", "logged/#")]).unwrap();
    let mut audience = audience(world);
    let version = if seed.is_multiple_of(2) { Version::V311 } else { Version::V5 };
    let mut publisher = Mqtt::speaking(world, version, 0, "p");
    let (bytes, acknowledged) = burst(&mut Rng::with_seed(seed), version);
    world.network.write(publisher.wire, &bytes);
    let answers = (0..acknowledged).map(|_| publisher.next(world)).collect();
    let seen = audience.iter_mut().map(|client| {
        let mut seen: Vec<Seen> = (client.take_all(world).iter())
            .map(|it| (it.topic, it.qos, it.properties.iter().collect(), it.payload))
            .collect();
        // Order is promised only within a QoS, and an alias is set by whichever comes first.
        seen.sort_by_key(|(_, qos, ..)| *qos);
        seen
    });
    (seen.collect(), answers, world.records(("log", 0)).unwrap())
}

#[test]
fn a_burst_has_the_same_outcome_in_runs_as_one_by_one() {
    let mut stored = 0;
    for seed in 0..8 {
        let (in_runs, singly) = (outcome(seed, true), outcome(seed, false));
        for (number, (in_runs, singly)) in in_runs.0.iter().zip(&singly.0).enumerate() {
            assert!(!singly.is_empty() && in_runs == singly, "seed {seed}, subscriber {number}");
        }
        assert_eq!(in_runs.1, singly.1, "seed {seed}");
        assert!(in_runs.2 == singly.2, "seed {seed}");
        stored += singly.2.len();
    }
    assert!(stored > 100);
}

#[test]
fn every_message_of_a_run_on_a_denied_topic_is_refused() {
    let mut settings = world::settings(2);
    settings.access = Declared { anonymous: Anonymous::Loopback, ..Declared::default() }.into();
    let world = &mut World::started(settings);
    world.add_rules(&["allow publish,subscribe topic #", "deny publish topic secret"]);
    let (mut publisher, mut subscriber) = (Mqtt::on(world, 0, "p"), Mqtt::on(world, 1, "s"));
    subscriber.subscribe(world, "#", AtLeastOnce);
    let topics = ["open", "open", "secret", "secret", "secret", "open"];
    topics.iter().for_each(|topic| publisher.publish(world, topic, b"x", AtLeastOnce));
    let refused = topics.map(|_| publisher.outcome(world) == ReasonCode::NotAuthorized);
    assert_eq!(refused, topics.map(|topic| topic == "secret"));
    assert!(subscriber.take_all(world).iter().map(|it| it.topic).eq(["open"; 3]));
}
