//! What a queue gives up on.

use std::num::NonZeroU32;

use tercet::unstable::engine::QueueRequest;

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
