//! Competing consumers, order, and what brings a message back.

use super::*;
use crate::script::mqtt::options;

#[test]
fn a_single_consumer_gets_every_message_in_order_through_a_power_cut_and_other_cores() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..300);
    restart(world, 2);
    fill(world, 300..400);
    assert_eq!(drain(world), all(0..400));
    world.run_for(seconds(1));
    restart(world, 3);
    assert_eq!(drain(world), all(0..0));
}

#[test]
fn consumers_on_any_core_take_turns_and_each_message_goes_to_one() {
    let world = &mut with_queue(QueueSpec::default());
    let mut workers = [0, 1, 2].map(|core| worker(world, core, 100));
    fill(world, 0..30);
    let shares = workers.each_mut().map(|worker| numbers(&worker.take_all(world)));
    assert_eq!(shares.each_ref().map(Vec::len), [10; 3]);
    let mut taken = shares.concat();
    taken.sort();
    assert_eq!(taken, all(0..30));
    assert_eq!(figures(world).totals.accepted, 30);
}

#[test]
fn what_a_lost_consumer_had_comes_back_first_and_says_how_often() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..3);
    for count in [None, Some("1"), Some("2")] {
        let mut doomed = worker(world, 1, 1);
        let message = doomed.message(world);
        assert_eq!((number_of(&message), message.dup), (0, false));
        assert_eq!(user_property(&message, "mq.delivery-count"), count);
        doomed.vanish(world);
    }
    assert_eq!(drain(world), all(0..3));
}

#[test]
fn a_delivery_that_a_power_cut_ends_is_counted() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..2);
    worker(world, 1, 1).message(world);
    world.run_for(seconds(1));
    restart(world, 3);
    let counts: Vec<_> = world.peek("jobs").iter().map(|(_, history)| history.deliveries).collect();
    assert_eq!(counts, [1, 0]);
}

#[test]
fn a_message_that_is_not_acknowledged_in_time_goes_to_another_consumer() {
    let world =
        &mut with_queue(QueueSpec { ack_timeout: Some(seconds(30)), ..QueueSpec::default() });
    let mut hung = worker(world, 1, 1);
    fill(world, 0..1);
    hung.message(world);
    let mut other = worker(world, 2, 1);
    world.run_for(seconds(29));
    other.expect_nothing(world);
    world.run_for(seconds(1));
    let [again] = other.take_all(world)[..] else { panic!("not one message") };
    assert_eq!(user_property(&again, "mq.delivery-count"), Some("1"));
    hung.vanish(world);
    assert_eq!(drain(world), all(0..0));
}

#[test]
fn an_acknowledgement_that_comes_late_still_ends_the_message() {
    for window in [1, 2] {
        let spec = QueueSpec { ack_timeout: Some(seconds(30)), ..QueueSpec::default() };
        let world = &mut with_queue(spec);
        let mut slow = worker(world, 1, window);
        fill(world, 0..1);
        let first = slow.message(world);
        world.run_for(seconds(31));
        assert_eq!(
            slow.poll(world).is_some(),
            window == 2,
            "it is lent again only if there is room"
        );
        slow.acknowledge(world, &first);
        world.run_for(seconds(100));
        slow.expect_nothing(world);
        let QueueFigures { waiting, unacknowledged, totals, .. } = figures(world);
        assert_eq!((waiting, unacknowledged, totals.accepted), (0, 0, 1));
    }
}

#[test]
fn a_message_too_large_for_one_consumer_waits_for_another_and_holds_up_nothing() {
    let world = &mut with_queue(QueueSpec::default());
    let properties = properties(&[Property::MaximumPacketSize(500)]);
    let mut small = Mqtt::accepted(world, Connect { properties, ..Connect::new(V5, "s") }, false);
    small.subscribe(world, JOBS, AtLeastOnce);
    fill(world, 0..2);
    let short = Publish { qos: AtLeastOnce, topic: JOBS, payload: b"short", ..Publish::default() };
    Mqtt::on(world, 0, "p").hand_over(world, short);
    assert_eq!(small.take_all(world).iter().map(|m| m.payload).collect::<Vec<_>>(), [b"short"]);
    assert!(world.peek("jobs").iter().all(|(_, history)| history.deliveries == 0));
    assert_eq!(drain(world), all(0..2));
}

#[test]
fn the_topic_is_behind_the_prefix_or_in_a_property_and_qos_is_at_most_1() {
    let world = &mut with_queue(filtered("a/#"));
    let own = properties(&[Property::UserProperty("n", "v"), Property::ContentType("text/plain")]);
    for (filter, topic, named) in
        [(JOBS, JOBS, Some("a/b.c")), ("$queue/jobs/#", "$queue/jobs/a/b.c", None)]
    {
        let mut client = Mqtt::on(world, 1, "c");
        client.send_subscribe(world, filter, options(ExactlyOnce), Properties::EMPTY);
        assert_eq!(client.suback(world), ReasonCode::granted(AtLeastOnce));
        let sent =
            Publish { qos: ExactlyOnce, topic: "a/b.c", properties: own, ..Publish::default() };
        Mqtt::on(world, 2, "p").hand_over(world, sent);
        let [got] = client.take_all(world)[..] else { panic!("not one message") };
        assert_eq!(
            (got.topic, got.qos, user_property(&got, "mq.topic")),
            (topic, AtLeastOnce, named)
        );
        assert_eq!(got.properties.as_bytes() == own.as_bytes(), named.is_none());
        assert!(got.properties.as_bytes().starts_with(own.as_bytes()));
        client.disconnect(world);
    }
}

#[test]
fn a_queue_that_is_missing_or_has_another_filter_is_refused() {
    let world = &mut with_queue(QueueSpec::default());
    let mut client = Mqtt::on(world, 1, "c");
    for filter in ["$queue/none", "$queue/jobs/a", "$queue/jobs/", "$queue/#", "$queue/+/#"] {
        client.send_subscribe(world, filter, options(AtLeastOnce), Properties::EMPTY);
        assert_eq!(client.suback(world), ReasonCode::TopicFilterInvalid, "{filter}");
    }
    client.publish(world, "$queue/none", b"", AtLeastOnce);
    assert_eq!(client.outcome(world), ReasonCode::TopicNameInvalid);
}

#[test]
fn a_consumer_at_qos_0_takes_each_message_for_good() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..400);
    let mut client = Mqtt::on(world, 1, "c");
    client.subscribe(world, JOBS, AtMostOnce);
    assert_eq!(numbers(&client.take_all(world)), all(0..400));
    client.vanish(world);
    assert_eq!(drain(world), all(0..0));
}

#[test]
fn a_consumer_that_has_unsubscribed_gets_no_more_and_may_still_acknowledge() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..3);
    let mut leaving = worker(world, 1, 2);
    let [first, _] = [(); 2].map(|()| leaving.message(world));
    assert_eq!(leaving.unsubscribe(world, &[JOBS]), [ReasonCode::Success]);
    leaving.acknowledge(world, &first);
    leaving.expect_nothing(world);
    assert_eq!(leaving.unsubscribe(world, &[JOBS]), [ReasonCode::NoSubscriptionExisted]);
    assert_eq!(drain(world), [2]);
    leaving.vanish(world);
    assert_eq!(drain(world), [1]);
}

#[test]
fn a_stored_session_consumes_again_when_it_returns_and_holds_nothing_meanwhile() {
    let world = &mut with_queue(QueueSpec::default());
    let mut device = Mqtt::accepted(world, lasting(V5, "device", 600), false);
    device.subscribe(world, JOBS, AtLeastOnce);
    fill(world, 0..2);
    device.message(world);
    device.vanish(world);
    assert_eq!(drain(world), all(0..2));
    fill(world, 2..4);
    restart(world, 2);
    let mut device = Mqtt::accepted(world, lasting(V5, "device", 600), true);
    assert_eq!(numbers(&device.take_all(world)), all(2..4));
    device.unsubscribe(world, &[JOBS]);
    device.disconnect(world);
    fill(world, 4..5);
    Mqtt::accepted(world, lasting(V5, "device", 600), true).expect_nothing(world);
}

#[test]
fn one_message_left_unacknowledged_does_not_keep_the_disk_space_of_those_behind_it() {
    let mut settings = world::settings(2);
    settings.sizes = world::small_sizes();
    let world = &mut World::started(settings);
    world.create_queue("jobs", QueueSpec::default());
    fill(world, 0..1);
    let mut hung = worker(world, 0, 1);
    hung.message(world);
    for round in 0..10 {
        fill(world, round * 100 + 1..round * 100 + 101);
        assert_eq!(drain(world).len(), 100);
    }
    world.run_for(seconds(5));
    let stored: u64 = world.status().iter().map(|core| core.stored_bytes).sum();
    assert!(stored < 100_000, "{stored} bytes are kept of the 1,000,000 that passed through");
    restart(world, 2);
    fill(world, 2000..2001);
    assert_eq!(drain(world), [0, 2000]);
}
