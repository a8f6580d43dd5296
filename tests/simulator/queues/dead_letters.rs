//! What a queue gives up on.

use std::num::NonZeroU32;

use tercet::WhenFull;
use tercet::unstable::engine::{QueueReply, QueueRequest};

use super::*;
use crate::script::mqtt::options;

fn with_dead_letters(spec: QueueSpec) -> World {
    with_queue(QueueSpec { dead_letter: Some("dead".into()), ..spec })
}

fn dead(world: &mut World) -> Vec<(usize, Death)> {
    world.run_for(MOMENT);
    let number = |payload: &[u8]| number_of(&Publish { payload, ..Publish::default() });
    let letter =
        |(payload, history): &(Vec<u8>, History)| (number(payload), history.death.unwrap());
    world.peek("dead").iter().map(letter).collect()
}

#[test]
fn a_rejected_message_moves_to_a_queue_that_is_made_for_it_and_tells_why_if_asked() {
    let world = &mut with_dead_letters(QueueSpec::default());
    fill(world, 0..2);
    let mut worker = worker(world, 1, 1);
    let first = worker.message(world);
    reject(world, &mut worker, &first);
    assert_eq!(numbers(&worker.take_all(world)), [1]);
    assert_eq!(dead(world), [(0, Death::Rejected)]);
    let meta = properties(&[Property::UserProperty("mq.meta", "true")]);
    worker.send_subscribe(world, "$queue/dead", options(AtLeastOnce), meta);
    worker.suback(world);
    let letter = worker.message(world);
    let told = ["mq.topic", "mq.dead-letter", "mq.delivery-count"]
        .map(|name| user_property(&letter, name));
    assert_eq!(told, [Some("jobs"), Some("rejected"), None]);
}

#[test]
fn without_a_dead_letter_queue_it_is_dropped_and_counted() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..1);
    let mut worker = worker(world, 1, 1);
    let message = worker.message(world);
    reject(world, &mut worker, &message);
    worker.vanish(world);
    assert_eq!((drain(world), figures(world).totals.dropped), (vec![], 1));
}

#[test]
fn a_message_is_given_up_after_as_many_deliveries_as_the_limit_allows() {
    let world = &mut with_dead_letters(QueueSpec {
        delivery_limit: NonZeroU32::new(3),
        ..QueueSpec::default()
    });
    fill(world, 0..2);
    for attempt in 0..3 {
        let mut doomed = worker(world, attempt, 1);
        assert_eq!(number_of(&doomed.message(world)), 0);
        world.run_for(seconds(1));
        if attempt == 0 { doomed.vanish(world) } else { restart(world, 3) }
    }
    assert_eq!(drain(world), [1]);
    assert_eq!(dead(world), [(0, Death::DeliveryLimit)]);
}

#[test]
fn a_message_that_has_waited_too_long_moves_and_can_be_sent_back_the_same_way() {
    let world = &mut with_dead_letters(QueueSpec::default());
    let pause = QueueSpec {
        max_age: Some(seconds(30)),
        dead_letter: Some("jobs".into()),
        ..QueueSpec::default()
    };
    world.create_queue("dead", pause);
    fill(world, 0..1);
    let mut worker = worker(world, 1, 1);
    let message = worker.message(world);
    world.run_for(seconds(100));
    reject(world, &mut worker, &message);
    world.run_for(seconds(29));
    worker.expect_nothing(world);
    world.run_for(seconds(2));
    assert_eq!(numbers(&worker.take_all(world)), [0]);
}

#[test]
fn dead_letters_wait_in_their_queue_while_the_other_is_full() {
    let world = &mut with_dead_letters(QueueSpec::default());
    world.create_queue("dead", QueueSpec { max_bytes: Some(1070), ..QueueSpec::default() });
    fill(world, 0..3);
    let mut worker = worker(world, 1, 1);
    for _ in 0..2 {
        let message = worker.message(world);
        reject(world, &mut worker, &message);
        world.run_for(MOMENT);
    }
    assert_eq!(numbers(&worker.take_all(world)), [2]);
    assert_eq!((dead(world), figures(world).dying), (vec![(0, Death::Rejected)], 1));
    world.ask_queue("dead", QueueRequest::Purge).unwrap();
    world.run_for(seconds(1));
    assert_eq!((dead(world), figures(world).dying), (vec![(1, Death::Rejected)], 0));
}

/// `jobs` has room for ten, and its dead-letter queue is full.
fn with_held_dead_letters(spec: QueueSpec) -> World {
    let (max_bytes, max_age) = (Some(11_500), Some(seconds(1)));
    let mut world = with_dead_letters(QueueSpec { max_bytes, max_age, ..spec });
    world.create_queue("dead", QueueSpec { max_bytes: Some(1070), ..QueueSpec::default() });
    publish(&mut world, 0, "$queue/dead", 0..1);
    fill(&mut world, 0..10);
    world.run_for(seconds(2));
    assert_eq!(figures(&mut world).dying, 10);
    world
}

#[test]
fn dead_letters_that_cannot_move_make_room_in_a_queue_that_drops_its_oldest() {
    let world = &mut with_held_dead_letters(filtered("a"));
    for round in 1..4 {
        fill(world, round * 5 + 5..round * 5 + 10);
        world.run_for(seconds(2));
        assert_eq!((figures(world).dying, figures(world).totals.dropped), (10, round as u64 * 5));
    }
    world.ask_queue("dead", QueueRequest::Delete { if_unused: false }).unwrap();
    world.run_for(seconds(1));
    assert!(dead(world).into_iter().map(|(number, _)| number).eq(15..25));
}

#[test]
fn a_purge_removes_the_dead_letters_that_cannot_move() {
    let world = &mut with_held_dead_letters(QueueSpec::default());
    assert!(matches!(world.ask_queue("jobs", QueueRequest::Purge), Ok(QueueReply::Removed(10))));
    assert_eq!((figures(world).dying, figures(world).bytes), (0, 0));
}

#[test]
fn full_queues_that_are_each_others_dead_letter_queue_go_on_and_take_nothing_new() {
    let small = |other: &str, filters: [&str; 2]| QueueSpec {
        filters: filters.map(String::from).into(),
        max_bytes: Some(1070),
        when_full: Some(WhenFull::Refuse),
        dead_letter: Some(other.into()),
        ..QueueSpec::default()
    };
    let world = &mut with_queue(small("pause", ["both", "a"]));
    let pause = QueueSpec { max_age: Some(seconds(5)), ..small("jobs", ["both", "b"]) };
    world.create_queue("pause", pause);
    publish(world, 0, "both", 1..2);
    let mut worker = worker(world, 1, 1);
    let message = worker.message(world);
    reject(world, &mut worker, &message);
    world.run_for(seconds(1));
    assert_eq!((world.peek("pause").len(), figures(world).bytes), (2, 0));
    let mut publisher = Mqtt::on(world, 1, "p");
    for topic in ["a", "b", JOBS, "$queue/pause"] {
        publisher.publish(world, topic, b"", AtLeastOnce);
        assert_eq!(publisher.outcome(world), ReasonCode::QuotaExceeded, "{topic}");
    }
    publisher.publish(world, "a", b"", AtMostOnce);
    world.run_for(seconds(6));
    assert_eq!(numbers(&worker.take_all(world)), [1, 1]);

    publish(world, 0, "b", 2..3);
    world.ask_queue("pause", QueueRequest::Delete { if_unused: false }).unwrap();
    publish(world, 2, "a", 3..4);
}

#[test]
fn a_power_cut_at_any_moment_of_the_move_leaves_the_message_in_exactly_one_queue() {
    let mut places = std::collections::BTreeSet::new();
    for micros in (0..2400).step_by(100) {
        let world = &mut with_dead_letters(QueueSpec::default());
        world.create_queue("dead", QueueSpec::default());
        fill(world, 0..1);
        let mut worker = worker(world, 1, 1);
        let message = worker.message(world);
        reject(world, &mut worker, &message);
        world.run_for(Duration::from_micros(micros));
        restart(world, 2);
        let counts = (dead(world).len(), world.peek("jobs").len());
        assert_eq!(counts.0 + counts.1, 1, "after {micros} µs");
        places.insert(counts);
    }
    assert_eq!(places.len(), 2, "the cuts come both before and after the move");
}
