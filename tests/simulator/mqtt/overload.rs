//! Subscribers that fall behind, and the publishers that feed them.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::mesh::Core;

use super::*;
use crate::script::mqtt::{Mqtt, id_on};

const PAYLOAD: [u8; 1000] = [0; 1000];

fn small_queues() -> World {
    let mut settings = world::settings(3);
    let limits = &mut settings.limits;
    (limits.subscriber_queue, limits.backlog, limits.read_ahead) = (20_000, 400_000, 5_000);
    (limits.mesh_credit, limits.subscriber_stall) = (20_000, Duration::from_secs(5));
    let mut world = World::started(settings);
    world.network.window = 5_000;
    world
}

fn dropped(world: &mut World) -> u64 {
    world.status().iter().map(|core| core.counters.dropped()).sum()
}

#[test]
fn a_subscriber_that_lags_briefly_slows_only_its_own_publishers_and_loses_nothing() {
    for publisher_core in [1, 2] {
        let world = &mut small_queues();
        let (mut slow, mut quick) = (Mqtt::on(world, 1, "slow"), Mqtt::on(world, 1, "quick"));
        slow.subscribe(world, "flood", AtMostOnce);
        quick.subscribe(world, "other", AtMostOnce);
        let connect = Connect {
            keep_alive: 1,
            ..Connect::new(Version::V5, id_on(world, publisher_core, "flood"))
        };
        let ((mut flooder, _), mut other) =
            (Mqtt::connect_with(world, connect), Mqtt::on(world, publisher_core, "other"));
        (0..1000).for_each(|_| flooder.publish(world, "flood", &PAYLOAD, AtMostOnce));

        world.run_for(Duration::from_secs(4));
        assert!(
            world.network.unread_by_broker(flooder.wire) > 500_000,
            "the publisher was not paused"
        );
        assert!(flooder.is_open(world), "a paused publisher was held to its keep-alive");
        other.publish(world, "other", b"", AtLeastOnce);
        world.run_for(Duration::from_millis(5));
        assert!(other.poll(world).is_some() && quick.poll(world).is_some(), "others were delayed");

        (0..1000).for_each(|_| assert_eq!(slow.message(world).payload, PAYLOAD));
        assert_eq!(dropped(world), 0);
    }
}

#[test]
fn a_subscriber_that_stays_behind_loses_qos_0_messages_but_not_its_answers() {
    let world = &mut small_queues();
    let (mut slow, mut publisher) = (Mqtt::on(world, 1, "slow"), Mqtt::on(world, 2, "p"));
    slow.subscribe(world, "t", AtMostOnce);
    (0..1000).for_each(|_| publisher.publish(world, "t", &PAYLOAD, AtMostOnce));
    world.run_for(Duration::from_secs(6));
    assert_eq!(world.network.unread_by_broker(publisher.wire), 0, "the stall did not end");

    slow.send(world, Packet::PingReq);
    let received = std::iter::repeat_with(|| slow.next(world))
        .take_while(|packet| *packet != Packet::PingResp)
        .count();
    assert!(received < 200);
    assert_eq!(received as u64 + dropped(world), 1000);
}

#[test]
fn a_client_with_a_full_queue_still_gets_its_acknowledgements() {
    let world = &mut small_queues();
    let (mut slow, mut publisher) = (Mqtt::on(world, 1, "slow"), Mqtt::on(world, 2, "p"));
    slow.subscribe(world, "t", AtMostOnce);
    publisher.subscribe(world, "up", AtMostOnce);
    (0..1000).for_each(|_| publisher.publish(world, "t", &PAYLOAD, AtMostOnce));
    world.run_for(Duration::from_secs(6));
    assert!(dropped(world) > 0, "the queue is not full");

    slow.publish(world, "up", b"", AtLeastOnce);
    assert_eq!(publisher.message(world).topic, "up");
    let answer = std::iter::repeat_with(|| slow.next(world))
        .find(|packet| !matches!(packet, Packet::Publish(_)));
    assert_eq!(
        answer,
        Some(Packet::PubAck(Ack::new(PacketId::new(2).unwrap(), ReasonCode::Success)))
    );
}

#[test]
fn a_subscriber_that_cannot_be_given_its_qos_1_messages_is_told_and_closed() {
    let world = &mut small_queues();
    let (mut slow, mut publisher) = (Mqtt::on(world, 1, "slow"), Mqtt::on(world, 2, "p"));
    slow.subscribe(world, "t", AtLeastOnce);
    (0..1000).for_each(|_| publisher.publish(world, "t", &PAYLOAD, AtLeastOnce));
    (0..1000).for_each(|_| assert!(!publisher.outcome(world).is_error()));

    let last = std::iter::repeat_with(|| slow.next(world))
        .find(|packet| !matches!(packet, Packet::Publish(_)));
    let Some(Packet::Disconnect(end)) = last else { panic!("no DISCONNECT, but {last:?}") };
    assert_eq!(end.reason, ReasonCode::QuotaExceeded);
}

#[test]
fn a_client_that_floods_its_own_subscription_does_not_deadlock() {
    let world = &mut small_queues();
    let mut client = Mqtt::on(world, 1, "loop");
    client.subscribe(world, "t", AtLeastOnce);
    (0..1000).for_each(|_| client.publish(world, "t", &PAYLOAD, AtLeastOnce));
    let (start, mut messages, mut acknowledgements) = (world.now().instant, 0, 0);
    while (messages, acknowledgements) != (1000, 1000) {
        match client.next(world) {
            Packet::Publish(publish) => {
                client.send(
                    world,
                    Packet::PubAck(Ack::new(publish.packet_id.unwrap(), ReasonCode::Success)),
                );
                messages += 1;
            }
            Packet::PubAck(_) => acknowledgements += 1,
            other => panic!("{other:?}"),
        }
    }
    assert!(
        world.now().instant - start < Duration::from_secs(1),
        "it waited for a stall to time out"
    );
}

#[test]
fn a_slow_disk_slows_a_publisher_without_dropping_or_growing() {
    let mut settings = world::settings(2);
    (settings.limits.unsynced, settings.limits.mesh_credit) = (50_000, 20_000);
    let world = &mut World::started(settings);
    world.create_stream("t", 1, &[]).unwrap();
    let mut publisher = Mqtt::on(world, 0, "p");
    world.disk.latency = Duration::from_secs(1);
    (0..2000).for_each(|_| publisher.publish(world, "t", &PAYLOAD, AtMostOnce));
    world.run_for(Duration::from_millis(100));
    assert!(
        world.network.unread_by_broker(publisher.wire) > 1_000_000,
        "the publisher was not paused"
    );

    world.disk.latency = Duration::from_millis(1);
    publisher.publish(world, "t", b"", AtLeastOnce);
    assert_eq!(publisher.outcome(world), ReasonCode::Success);
    assert!(world.status().iter().map(|core| core.stored_bytes).sum::<u64>() > 2_000_000);
}

#[test]
fn a_publisher_that_waits_for_a_disk_which_then_fails_is_answered() {
    let mut settings = world::settings(2);
    settings.limits.unsynced = 5_000;
    let world = &mut World::started(settings);
    world.create_stream("t", 1, &[]).unwrap();
    let mut publisher = Mqtt::on(world, 0, "p");
    (world.disk.failure_rate, world.disk.latency) = (1.0, Duration::from_secs(1));
    // The second half finds the publisher held, however soon its core read the first.
    for _ in 0..2 {
        (0..100).for_each(|_| publisher.publish(world, "t", &PAYLOAD, AtLeastOnce));
        world.run_for(Duration::from_millis(10));
    }
    let outcomes: Vec<_> = (0..200).map(|_| publisher.outcome(world)).collect();
    assert_eq!(
        (outcomes[0], outcomes[199]),
        (ReasonCode::UnspecifiedError, ReasonCode::QuotaExceeded)
    );
}

#[test]
fn fan_out_on_another_core_sends_before_it_has_copied_a_whole_burst() {
    let world = &mut World::started(world::settings(2));
    let mut subscribers: Vec<_> = (0..100).map(|n| Mqtt::on(world, 1, &format!("s{n}-"))).collect();
    subscribers.iter_mut().for_each(|subscriber| subscriber.subscribe(world, "+", AtMostOnce));
    let mut publisher = Mqtt::on(world, 0, "p");
    world.stick_ring(Core(0), Core(1), Duration::from_millis(100));
    // On one topic they would make runs, which are shared and not copied.
    (0..500).for_each(|n| publisher.publish(world, ["a", "b"][n % 2], &PAYLOAD, AtMostOnce));

    subscribers[0].message(world);
    let delivered = world.status()[1].counters.delivered;
    assert!(delivered < 40_000, "{delivered} of 50,000 were queued before the first was sent");
    (1..500).for_each(|_| assert_eq!(subscribers[0].message(world).payload, PAYLOAD));
}

#[test]
fn a_fan_out_too_wide_for_one_turn_reaches_everyone_in_order() {
    let world = &mut World::started(world::settings(1));
    let mut all: Vec<_> = (0..200).map(|n| Mqtt::on(world, 0, &format!("s{n}"))).collect();
    all.iter_mut().for_each(|client| client.subscribe(world, "t", AtMostOnce));
    let mut publisher = Mqtt::on(world, 0, "p");
    (0..40).for_each(|n| publisher.publish(world, "t", &[n; 1000], AtMostOnce));
    world.run_for(Duration::from_millis(100));
    for client in &mut all {
        (0..40).for_each(|n| {
            assert!(
                matches!(client.poll(world), Some(Packet::Publish(it)) if it.payload == [n; 1000])
            )
        });
    }
}
