//! The memory budget, made so small that buffers have only their least room: 1 MiB.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::engine::QueueSpec;

use super::*;
use crate::script::mqtt::{Mqtt, lasting, options};

const BUDGET: usize = 8 << 20;

fn within_budget() -> World {
    let mut settings = world::settings(1);
    settings.limits.memory = BUDGET;
    let mut world = World::started(settings);
    world.network.window = 5_000;
    world
}

#[test]
fn subscribers_that_never_read_do_not_fill_it_and_one_that_reads_loses_nothing() {
    for qos in [AtMostOnce, AtLeastOnce] {
        let world = &mut within_budget();
        let mut stuck: Vec<_> = (0..20).map(|n| Mqtt::on(world, 0, &format!("stuck{n}"))).collect();
        stuck.iter_mut().for_each(|client| client.subscribe(world, "t", qos));
        let (mut reader, mut publisher) = (Mqtt::on(world, 0, "reader"), Mqtt::on(world, 0, "p"));
        reader.subscribe(world, "t", AtMostOnce);
        for number in 0..900_u32 {
            let payload = number.to_be_bytes().repeat(250);
            publisher.publish(world, "t", &payload, qos);
            assert_eq!(reader.message(world).payload, payload);
        }
        // Each is within its usual queue, and together they would hold twice the budget.
        let status = world.status().remove(0);
        assert!(status.memory.buffers < BUDGET / 8, "{:?}", status.memory);
        match qos {
            AtMostOnce => assert!(status.counters.dropped() > 0),
            _ => assert_eq!(status.connections[0], 2),
        }
    }
}

#[test]
fn those_that_read_and_never_acknowledge_are_closed_and_their_publisher_is_not() {
    let world = &mut within_budget();
    world.network.window = 1 << 20;
    let mut mute: Vec<_> = (0..20).map(|n| Mqtt::on(world, 0, &format!("mute{n}"))).collect();
    mute.iter_mut().for_each(|client| client.subscribe(world, "t", AtLeastOnce));
    let mut publisher = Mqtt::on(world, 0, "p");
    (0..900).for_each(|_| publisher.publish(world, "t", &[0; 1000], AtLeastOnce));
    (0..900).for_each(|_| assert!(!publisher.outcome(world).is_error()));
    let status = world.status().remove(0);
    assert!(
        status.connections[0] < 21 && status.memory.buffers < BUDGET / 8,
        "{:?}",
        status.memory
    );
}

#[test]
fn connections_past_their_part_are_closed_until_one_leaves() {
    let world = &mut within_budget();
    let mut inside: Vec<_> =
        (0..BUDGET / 4 / 1536).map(|_| Mqtt::open(world, Version::V5)).collect();
    world.run_for(Duration::from_secs(1));
    assert!(inside.iter_mut().all(|client| client.is_open(world)));
    Mqtt::open(world, Version::V5).expect_close(world, None);
    assert!(inside[0].is_open(world), "it was closed only with the silent ones");
    inside.pop().unwrap().vanish(world);
    Mqtt::on(world, 0, "next");
}

#[test]
fn state_past_its_part_is_refused_and_what_is_stored_goes_on_working() {
    let world = &mut within_budget();
    world.create_queue("q", QueueSpec::default());
    let session = || lasting(Version::V5, "device", 600);
    let mut device = Mqtt::accepted(world, session(), false);
    ["t", "$queue/q"].into_iter().for_each(|filter| device.subscribe(world, filter, AtLeastOnce));
    device.disconnect(world);

    let mut hoarder = Mqtt::on(world, 0, "hoarder");
    let mut retain = |world: &mut World, number: usize, payload: &[u8]| {
        let topic = format!("r/{number}");
        let publish = Publish {
            retain: true,
            qos: AtLeastOnce,
            packet_id: PacketId::new(1),
            topic: &topic,
            payload,
            ..Publish::default()
        };
        hoarder.send(world, Packet::Publish(publish));
        hoarder.outcome(world)
    };
    let kept =
        (0..100).take_while(|number| !retain(world, *number, &[0; 100_000]).is_error()).count();
    assert!((15..30).contains(&kept), "{kept}");
    let mut late = Mqtt::on(world, 0, "late");
    late.send_subscribe(world, "t", options(AtMostOnce), Properties::EMPTY);
    assert_eq!(late.suback(world), ReasonCode::QuotaExceeded);

    let mut device = Mqtt::accepted(world, session(), true);
    for place in ["t", "$queue/q"] {
        late.publish(world, place, place.as_bytes(), AtLeastOnce);
        assert!(!late.outcome(world).is_error());
        assert_eq!(device.message(world).payload, place.as_bytes());
    }

    (0..kept).for_each(|number| assert!(!retain(world, number, b"").is_error()));
    world.run_for(Duration::from_secs(1));
    late.subscribe(world, "t", AtMostOnce);
    assert!(!retain(world, 0, b"x").is_error());
}
