//! The ways into a queue.

use super::*;
use crate::support::kafka::{Kafka, Record};

#[test]
fn a_message_sent_to_a_queue_has_its_name_as_topic_and_goes_nowhere_else() {
    let world = &mut with_queue(QueueSpec::default());
    world.create_queue("all", filtered("#"));
    let mut listener = Mqtt::on(world, 1, "l");
    listener.subscribe(world, "#", AtLeastOnce);
    let message = Publish {
        qos: AtLeastOnce,
        retain: true,
        topic: JOBS,
        payload: b"x",
        ..Publish::default()
    };
    Mqtt::on(world, 2, "p").hand_over(world, message);
    listener.subscribe(world, "jobs", AtLeastOnce);
    listener.expect_nothing(world);
    assert_eq!(world.peek("all"), []);
    assert_eq!(user_property(&worker(world, 0, 1).message(world), "mq.topic"), Some("jobs"));
}

#[test]
fn a_queue_takes_each_match_once_at_any_qos_from_any_core() {
    let world = &mut with_queue(QueueSpec {
        filters: vec!["a/#".into(), "a/+".into()],
        ..QueueSpec::default()
    });
    for (number, qos) in
        [AtMostOnce, AtLeastOnce, ExactlyOnce].into_iter().cycle().take(9).enumerate()
    {
        let mut publisher = Mqtt::on(world, number as u8 / 3, "p");
        let payload = numbered(number);
        publisher.hand_over(
            world,
            Publish { qos, topic: "a/b", payload: payload.as_bytes(), ..Publish::default() },
        );
    }
    Mqtt::on(world, 0, "p").hand_over(world, Publish { topic: "b", ..Publish::default() });
    restart(world, 3);
    assert_eq!(drain(world), all(0..9));
}

#[test]
fn a_kafka_producer_fills_a_queue_once_even_if_the_power_goes_right_after_its_answer() {
    let world = &mut with_queue(filtered("orders/eu"));
    world.create("orders.eu", 1, &[]).unwrap();
    for number in 0..6 {
        world.append(("orders.eu", 0), &[Record::new(number as i64, numbered(number))]).unwrap();
        world.run_for(Duration::from_micros(300 * number as u64));
        restart(world, 1 + number % 3);
    }
    assert_eq!(drain(world), all(0..6));
}

#[test]
fn a_qos_2_publish_that_is_repeated_after_a_power_cut_is_queued_once() {
    let world = &mut with_queue(QueueSpec::default());
    let payload = numbered(0);
    for is_present in [false, true] {
        let mut device = Mqtt::accepted(world, lasting(V5, "device", 600), is_present);
        device.publish(world, JOBS, payload.as_bytes(), ExactlyOnce);
        assert_eq!(device.outcome(world), ReasonCode::Success);
        restart(world, 2);
    }
    assert_eq!(drain(world), [0]);
}

#[test]
fn a_will_may_be_for_a_queue() {
    let world = &mut with_queue(QueueSpec::default());
    for life in [0, 600] {
        let payload = numbered(life);
        let (qos, properties) = (AtLeastOnce, Properties::EMPTY);
        let will =
            Some(Will { qos, retain: false, properties, topic: JOBS, payload: payload.as_bytes() });
        Mqtt::accepted(world, Connect { will, ..lasting(V5, "d", life as u32) }, false)
            .vanish(world);
    }
    assert_eq!(drain(world), [0, 600]);
}

#[test]
fn a_full_disk_refuses_what_is_sent_to_a_queue_and_its_consumers_go_on() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..2);
    world.disk.is_filled = true;
    world.run_for(seconds(2));
    let mut publisher = Mqtt::on(world, 1, "p");
    publisher.publish(world, JOBS, b"", AtLeastOnce);
    assert_eq!(publisher.outcome(world), ReasonCode::QuotaExceeded);
    assert_eq!(drain(world), all(0..2));
}
