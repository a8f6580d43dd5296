//! A queue's size limit, and expiry.

use tercet::WhenFull;

use super::*;
use crate::support::kafka::{Kafka, Record};

/// Room for ten numbered messages.
const TEN: Option<u64> = Some(11_500);

fn outcome(world: &mut World, core: u8, topic: &str, payload: &str) -> ReasonCode {
    let mut publisher = Mqtt::on(world, core, "p");
    publisher.publish(world, topic, payload.as_bytes(), AtLeastOnce);
    publisher.outcome(world)
}

#[test]
fn a_full_queue_refuses_on_every_core_until_it_has_room_and_after_a_restart_too() {
    let world = &mut with_queue(QueueSpec { max_bytes: TEN, ..QueueSpec::default() });
    let taken = (0..20)
        .take_while(|n| outcome(world, 1, JOBS, &numbered(*n)) == ReasonCode::Success)
        .count();
    assert_eq!(taken, 11, "the message that fills it is the last");
    for cores in [3, 2] {
        for core in 0..world.settings.cores as u8 {
            assert_eq!(outcome(world, core, JOBS, "x"), ReasonCode::QuotaExceeded);
        }
        restart(world, cores);
    }
    assert!(figures(world).is_refusing);
    assert_eq!(drain(world), all(0..11));
    assert_eq!(outcome(world, 0, JOBS, "x"), ReasonCode::Success);
}

#[test]
fn a_queue_with_a_filter_drops_its_oldest_and_counts_them() {
    let world = &mut with_queue(QueueSpec { max_bytes: TEN, ..filtered("a") });
    publish(world, 1, "a", 0..25);
    assert_eq!(figures(world).totals.dropped, 15);
    assert_eq!(drain(world), all(15..25));
}

#[test]
fn what_consumers_hold_counts_against_the_limit_of_a_queue_that_drops_its_oldest() {
    let world = &mut with_queue(QueueSpec { max_bytes: TEN, ..filtered("a") });
    let _hung = worker(world, 1, 100);
    (0..25).for_each(|number| publish(world, 1, "a", number..number + 1));
    assert_eq!((figures(world).unacknowledged, figures(world).totals.dropped), (10, 15));
}

#[test]
fn a_queue_that_drops_the_newest_keeps_the_first() {
    let world = &mut with_queue(QueueSpec {
        max_bytes: TEN,
        when_full: Some(WhenFull::DropNewest),
        ..filtered("a")
    });
    publish(world, 1, "a", 0..25);
    assert_eq!(drain(world), all(0..10));
}

#[test]
fn if_a_queue_refuses_a_topic_no_destination_takes_it_whatever_the_protocol() {
    let spec = QueueSpec { max_bytes: Some(1), when_full: Some(WhenFull::Refuse), ..filtered("a") };
    let world = &mut with_queue(spec);
    world.create("a", 1, &[]).unwrap();
    publish(world, 1, "a", 0..1);
    assert_eq!(outcome(world, 2, "a", "x"), ReasonCode::QuotaExceeded);
    assert!(world.append(("a", 0), &[Record::new(1, "x")]).is_err());
    assert_eq!(world.bounds(("a", 0)), Ok((0, 1)));
    assert_eq!(drain(world), [0]);
}

#[test]
fn a_message_larger_than_the_whole_queue_costs_it_no_other() {
    let world = &mut with_queue(QueueSpec { max_bytes: TEN, ..filtered("a") });
    fill(world, 0..2);
    let huge = "x".repeat(20_000);
    assert_eq!(outcome(world, 0, JOBS, &huge), ReasonCode::QuotaExceeded);
    assert_eq!(outcome(world, 0, "a", &huge), ReasonCode::Success);
    assert_eq!(figures(world).totals.dropped, 1);
    assert_eq!(drain(world), all(0..2));
}

#[test]
fn an_expired_message_is_never_delivered_and_leaves_without_a_consumer() {
    let world =
        &mut with_queue(QueueSpec { dead_letter: Some("dead".into()), ..QueueSpec::default() });
    let mut publisher = Mqtt::on(world, 1, "p");
    for (number, life) in [10, 1000, 10, 1000].into_iter().enumerate() {
        let (properties, payload) =
            (properties(&[Property::MessageExpiryInterval(life)]), numbered(number));
        let message = Publish {
            qos: AtLeastOnce,
            topic: JOBS,
            properties,
            payload: payload.as_bytes(),
            ..Publish::default()
        };
        publisher.hand_over(world, message);
    }
    world.run_for(seconds(9));
    assert_eq!(figures(world).waiting, 4);
    world.run_for(seconds(2));
    assert_eq!(figures(world).waiting, 3);
    let got = worker(world, 2, 10).take_all(world);
    assert_eq!(numbers(&got), [1, 3]);
    assert_eq!(got[0].properties.message_expiry_interval(), Some(989));
    assert_eq!((figures(world).totals.expired, figures(world).totals.dead_lettered), (2, 0));
}

#[test]
fn the_age_limit_counts_while_the_broker_is_down() {
    let world = &mut with_queue(QueueSpec { max_age: Some(seconds(60)), ..QueueSpec::default() });
    fill(world, 0..200);
    world.run_for(seconds(30));
    fill(world, 200..202);
    world.cut_power();
    world.jump_wall_clock(31_000);
    world.start().unwrap();
    world.run_for(seconds(1));
    assert_eq!((figures(world).waiting, figures(world).totals.expired), (2, 200));
    assert_eq!(drain(world), all(200..202));
}
