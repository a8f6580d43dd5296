//! What stored sessions keep, how much of it, and what that costs everyone else.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::shard::Settings;
use tercet::{SyncMode, WhenFull};

use super::*;
use crate::script::amqp;
use crate::script::device::{Device, all, number_of, numbered, publish};
use crate::script::mqtt::{MOMENT, Mqtt, id_on, lasting};
use crate::support::kafka::{Kafka, Record, ResponseError, batch};

const SECOND: Duration = Duration::from_secs(1);
/// Ten numbered messages fit, with what each costs beside its payload, and eleven do not.
const TEN_MESSAGES: usize = 11_700;

fn world_with(change: impl FnOnce(&mut Settings)) -> World {
    let mut settings = world::settings(3);
    change(&mut settings);
    World::started(settings)
}

fn with_quota(when_full: WhenFull) -> World {
    world_with(|settings| {
        (settings.limits.queue, settings.limits.when_full) = (TEN_MESSAGES, when_full)
    })
}

fn overflowed(world: &mut World) -> u64 {
    world
        .status()
        .iter()
        .map(|core| core.counters.lost(tercet::unstable::engine::Loss::QueueFull))
        .sum()
}

fn restart_after_power_cut(world: &mut World) {
    world.cut_power();
    world.start().unwrap();
}

fn produce(world: &mut World, number: usize) -> Result<i64, ResponseError> {
    world.produce(("t", 0), batch(&[Record::new(0, numbered(number))], -1, None))
}

#[test]
fn a_full_backlog_drops_the_end_that_it_is_set_to_and_counts_each_message() {
    for (when_full, kept) in [(WhenFull::DropOldest, 90..100), (WhenFull::DropNewest, 0..10)] {
        for filter in ["t", "$share/g/t"] {
            let world = &mut with_quota(when_full);
            let device = Device::asleep(world, 1, "d", filter);
            publish(world, 2, "t", 0..100);
            assert_eq!(overflowed(world), 90);
            restart_after_power_cut(world);
            assert_eq!(device.drain(world), all(kept.clone()), "{when_full} for {filter}");
        }
    }
}

#[track_caller]
fn assert_everyone_is_refused(world: &mut World) {
    let mut witness = Mqtt::on(world, 0, "witness");
    witness.subscribe(world, "t", AtLeastOnce);
    // Kafka and AMQP connections are dealt to the cores in turn.
    for core in 0..3 {
        let mut publisher = Mqtt::on(world, core, "p");
        publisher.publish(world, "t", b"", AtLeastOnce);
        assert_eq!(publisher.outcome(world), ReasonCode::QuotaExceeded);
        publisher.publish(world, "other", b"", AtLeastOnce);
        assert_eq!(publisher.outcome(world), ReasonCode::NoMatchingSubscribers);
        assert_eq!(produce(world, 99), Err(ResponseError::KafkaStorageError));
        assert!(!amqp::send(world, "/topics/t", b""));
    }
    witness.expect_nothing(world);
    witness.disconnect(world);
}

#[test]
fn a_backlog_that_refuses_does_so_everywhere_until_it_is_drained_or_deleted() {
    for (filter, is_drained) in
        [("t", true), ("t", false), ("$share/g/t", true), ("$share/g/t", false)]
    {
        let world = &mut with_quota(WhenFull::Refuse);
        world.create_stream("t", 1, &[]).unwrap();
        let device = Device::asleep(world, 1, "d", filter);
        (0..11).for_each(|number| publish(world, 2, "t", number..number + 1));
        assert_everyone_is_refused(world);
        restart_after_power_cut(world);
        assert_everyone_is_refused(world);

        match is_drained {
            true => assert_eq!(device.drain(world), all(0..11)),
            false => device.reset(world),
        }
        world.run_for(MOMENT);
        (0..3).for_each(|core| publish(world, core, "t", 0..1));
        assert!(produce(world, 1).is_ok() && amqp::send(world, "/topics/t", b""));
        assert_eq!(overflowed(world), 0);
    }
}

fn time_to_publish(world: &mut World) -> Duration {
    let start = world.now().instant;
    publish(world, 2, "t", 0..60);
    world.now().instant - start
}

#[test]
fn a_dead_device_never_slows_publishers_and_a_stuck_one_does_so_once() {
    let world = &mut world_with(|settings| settings.limits.subscriber_queue = 10_000);
    let stall = world.settings.limits.subscriber_stall;
    let (dead, stuck) =
        (Device::asleep(world, 0, "dead", "t"), Device::asleep(world, 1, "stuck", "t"));
    assert!(time_to_publish(world) < stall / 2);
    assert_eq!(stuck.drain(world), all(0..60));

    // Having come back to a backlog, it may slow nobody for a while.
    world.run_for(11 * SECOND);
    let mut stuck = stuck.wake(world);
    assert!((stall..2 * stall).contains(&time_to_publish(world)));
    assert!(time_to_publish(world) < stall / 2);
    world.run_for(11 * SECOND);
    assert!(time_to_publish(world) < stall / 2, "it has still not caught up");
    assert_eq!((stuck.take_all(world).len(), dead.drain(world).len()), (180, 240));
}

#[test]
fn a_core_stores_only_its_share_of_sessions() {
    let world = &mut world_with(|settings| settings.limits.sessions = 6);
    let [first, second] = ["a", "b"].map(|stem| Device::asleep(world, 1, stem, "t"));
    restart_after_power_cut(world);
    let third = Device(id_on(world, 1, "c"));
    assert_eq!(Mqtt::connect_with(world, third.connect()).1.reason, ReasonCode::QuotaExceeded);
    Mqtt::on(world, 1, "passing");
    Device::asleep(world, 2, "elsewhere", "t");
    first.wake(world);
    second.reset(world);
    Mqtt::accepted(world, third.connect(), false);
}

#[test]
fn no_session_outlasts_the_longest_life() {
    let world = &mut world_with(|settings| settings.limits.session_life = Some(60));
    for version in [Version::V311, Version::V5] {
        let (client, answer) = Mqtt::connect_with(world, lasting(version, "d", 600));
        assert_eq!(answer.properties.session_expiry_interval(), version.is_v5().then_some(60));
        client.vanish(world);
        world.run_for(59 * SECOND);
        Mqtt::accepted(world, lasting(version, "d", 600), true).vanish(world);
        world.run_for(61 * SECOND);
        Mqtt::accepted(world, lasting(version, "d", 600), false).vanish(world);
    }
}

#[test]
fn a_longest_life_that_is_set_later_holds_for_sessions_that_are_stored_already() {
    let world = &mut three_cores();
    let [back, gone] = ["back", "gone"].map(|stem| Device::asleep(world, 1, stem, "t"));
    world.stop();
    world.settings.limits.session_life = Some(60);
    world.start().unwrap();
    world.run_for(50 * SECOND);
    back.wake(world);
    world.run_for(11 * SECOND);
    Mqtt::accepted(world, gone.connect(), false);
}

#[test]
fn retained_messages_that_a_session_has_not_acknowledged_survive_a_power_cut() {
    let world = &mut three_cores();
    let mut publisher = Mqtt::on(world, 0, "p");
    for number in 0..20 {
        let (topic, payload) = (&format!("t/{number}"), numbered(number));
        let message = Publish { topic, payload: payload.as_bytes(), ..Default::default() };
        publisher.hand_over(world, Publish { qos: AtLeastOnce, retain: true, ..message });
    }
    let device = Device(id_on(world, 1, "d"));
    Mqtt::accepted(world, device.connect(), false).subscribe(world, "t/#", AtLeastOnce);
    world.run_for(SECOND);
    restart_after_power_cut(world);

    let messages = device.wake(world).take_all(world);
    assert!(messages.iter().all(|message| message.retain));
    let mut numbers: Vec<_> = messages.iter().map(number_of).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, all(0..20));
}

#[test]
fn a_stream_subscription_goes_on_from_its_lowest_unacknowledged_offset() {
    for is_cut in [false, true] {
        let world = &mut three_cores();
        world.create_stream("t", 1, &[]).unwrap();
        let device = Device(id_on(world, 1, "d"));
        let mut client = Mqtt::accepted(world, device.connect(), false);
        client.subscribe(world, "$stream/t", AtLeastOnce);
        publish(world, 2, "t", 0..6);
        for number in 0..6 {
            let message = client.message(world);
            if number != 2 && number != 4 {
                client.acknowledge(world, &message);
            }
        }
        if is_cut {
            world.run_for(SECOND);
            restart_after_power_cut(world);
        } else {
            client.vanish(world);
        }
        publish(world, 2, "t", 6..8);
        assert_eq!(device.drain(world), all(2..8));
        assert_eq!(device.drain(world), all(0..0));
    }
}

#[test]
fn kafka_and_amqp_messages_reach_an_offline_session_once_wherever_the_power_is_cut() {
    for operations in 0..8 {
        let world = &mut World::new(operations, world::settings(3));
        world.start().unwrap();
        world.create_stream("t", 1, &[]).unwrap();
        let devices = [0, 1, 2].map(|core| Device::asleep(world, core, "d", "t"));
        assert!(amqp::send(world, "/topics/t", numbered(0).as_bytes()));
        produce(world, 1).unwrap();
        produce(world, 2).unwrap();
        world.disk.last_operation = world.disk.operations + operations;
        world.run_for(2 * SECOND);
        world.cut_power();
        world.disk.last_operation = u64::MAX;
        world.settings.cores = 1 + operations as usize % 4;
        world.start().unwrap();
        for device in devices {
            assert_eq!(device.drain(world), all(0..3), "cut after {operations} operations");
        }
    }
}

#[test]
fn with_interval_syncs_a_publisher_does_not_wait_and_the_backlog_follows() {
    let world = &mut world_with(|settings| settings.sync = SyncMode::Interval);
    let device = Device::asleep(world, 1, "d", "t");
    world.disk.latency = 10 * SECOND;
    assert!(time_to_publish(world) < MOMENT);
    world.disk.latency = Duration::from_millis(1);
    world.run_for(100 * SECOND);
    restart_after_power_cut(world);
    publish(world, 2, "t", 60..70);
    world.stop();
    world.cut_power();
    world.start().unwrap();
    assert_eq!(device.drain(world), all(0..70));
}

#[test]
fn a_member_that_leaves_and_joins_again_gets_no_more_than_its_share() {
    let world = &mut three_cores();
    let mut members = ["a", "b", "c"].map(|stem| Mqtt::on(world, 1, stem));
    members.iter_mut().for_each(|member| member.subscribe(world, "$share/g/t", AtLeastOnce));
    members[2].unsubscribe(world, &["$share/g/t"]);
    members[2].subscribe(world, "$share/g/t", AtLeastOnce);
    publish(world, 2, "t", 0..30);
    assert_eq!(members.map(|mut member| member.take_all(world).len()), [10; 3]);
}

#[test]
fn a_repeat_that_follows_a_refused_publish_at_once_is_refused_too() {
    let world = &mut world_with(|_| {});
    let mut client = Mqtt::on(world, 0, "client");
    let (qos, packet_id) = (Qos::ExactlyOnce, Some(PacketId::FIRST));
    for dup in [false, true] {
        let publish = Publish { dup, qos, packet_id, topic: "$stream/none", ..Publish::default() };
        client.send(world, Packet::Publish(publish));
    }
    assert_eq!([client.outcome(world), client.outcome(world)], [ReasonCode::TopicNameInvalid; 2]);
}
