//! SUBSCRIBE and UNSUBSCRIBE.

use super::*;

#[test]
fn one_suback_answers_for_each_filter_in_order_as_if_each_had_come_alone() {
    in_each_version(|world, version| {
        let mut client = Mqtt::speaking(world, version, 1, "s");
        let too_deep = "/".repeat(200);
        let filters =
            [("a", ExactlyOnce), (&too_deep, AtLeastOnce), ("b/+", AtMostOnce), ("a", AtLeastOnce)]
                .map(|(filter, qos)| Subscription { filter, options: options(qos) });
        let (packet_id, properties) = (id(4711), Properties::EMPTY);
        let subscribe = Subscribe { packet_id, properties, filters: filters[..].into() };
        client.send(world, Packet::Subscribe(subscribe));
        let Packet::SubAck(answer) = client.next(world) else { panic!("no SUBACK") };
        let codes: Vec<_> = answer.reasons.iter().map(|reason| reason as u8).collect();
        let failure = if version.is_v5() { 0x8f } else { 0x80 };
        assert_eq!((answer.packet_id, codes), (packet_id, vec![2, failure, 0, 1]));

        let mut publisher = Mqtt::on(world, 2, "p");
        for (topic, qos) in [("a", AtLeastOnce), ("b/c", AtMostOnce)] {
            publisher.hand_over(world, message(topic, "", ExactlyOnce));
            let [delivered] = client.take_all(world)[..] else { panic!("not one copy") };
            assert_eq!((delivered.topic, delivered.qos), (topic, qos));
        }
    });
}

#[test]
fn overlapping_subscriptions_deliver_at_the_highest_of_their_qos() {
    in_each_version(|world, version| {
        for levels in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
            let mut client = Mqtt::speaking(world, version, 1, "s");
            for (filter, level) in ["a/b", "a/+", "#"].into_iter().zip(levels) {
                client.subscribe(world, filter, LEVELS[level]);
            }
            Mqtt::on(world, 2, "p").hand_over(world, message("a/b", "", ExactlyOnce));
            let [delivered] = client.take_all(world)[..] else { panic!("not one copy") };
            assert_eq!(delivered.qos, ExactlyOnce);
        }
    });
}

#[test]
fn a_new_subscription_to_the_same_filter_replaces_every_option_and_the_identifier() {
    let world = &mut three_cores();
    let (mut client, mut publisher) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 2, "p"));
    for (identifier, qos, retain_as_published) in [
        (Some(268_435_455), ExactlyOnce, true),
        (Some(1), AtMostOnce, false),
        (None, AtLeastOnce, true),
    ] {
        let retain_handling = RetainHandling::Never;
        let options = SubscribeOptions { retain_as_published, retain_handling, ..options(qos) };
        let named = identifier.map(Property::SubscriptionIdentifier);
        client.send_subscribe(world, "t", options, properties(named.as_slice()));
        client.suback(world);
        publisher.hand_over(world, Publish { retain: true, ..message("t", "x", ExactlyOnce) });
        let [delivered] = client.take_all(world)[..] else { panic!("not one copy") };
        assert_eq!((delivered.qos, delivered.retain), (qos, retain_as_published));
        assert!(delivered.properties.subscription_identifiers().eq(identifier));
    }
}

#[test]
fn subscribing_again_amid_traffic_loses_and_doubles_nothing() {
    in_each_version(|world, version| {
        let mut client = Mqtt::speaking(world, version, 1, "s");
        let mut publisher = Mqtt::on(world, 2, "p");
        client.subscribe(world, "t/+", AtMostOnce);
        for number in 0..100 {
            let qos = LEVELS[usize::from(number % 3)];
            client.send_subscribe(world, "t/+", options(qos), Properties::EMPTY);
            publisher.publish(world, "t/x", &[number], AtMostOnce);
            world.run_for(Duration::from_micros(100));
        }
        world.run_for(MOMENT);
        let numbers = std::iter::from_fn(|| client.poll(world)).filter_map(|packet| match packet {
            Packet::Publish(publish) => Some(publish.payload[0]),
            _ => None,
        });
        assert!(numbers.eq(0..100));
    });
}

#[test]
fn no_local_keeps_back_only_the_clients_own_messages_on_that_subscription() {
    let world = &mut three_cores();
    let (mut client, mut other) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 1, "other"));
    let no_local = SubscribeOptions { no_local: true, ..options(AtMostOnce) };
    client.send_subscribe(world, "#", no_local, Properties::EMPTY);
    client.suback(world);
    client.subscribe(world, "echo", AtMostOnce);
    client.hand_over(world, message("t", "own", AtMostOnce));
    client.hand_over(world, message("echo", "asked for", AtMostOnce));
    other.hand_over(world, message("t", "foreign", AtMostOnce));
    assert_eq!(received(world, &mut client), ["asked for", "foreign"]);
}

#[test]
fn unsubscribe_removes_just_the_filters_that_are_spelled_the_same() {
    use ReasonCode::{NoSubscriptionExisted as Absent, Success};
    in_each_version(|world, version| {
        let mut client = Mqtt::speaking(world, version, 1, "s");
        for filter in ["a/+", "b/1", "c/#", "d"] {
            client.subscribe(world, filter, AtLeastOnce);
        }
        // Before MQTT 5 an UNSUBACK has no reasons.
        let told = |reasons: &[ReasonCode]| if version.is_v5() { reasons.to_vec() } else { vec![] };
        assert_eq!(client.unsubscribe(world, &["a/1", "b/+", "#", "D"]), told(&[Absent; 4]));
        let reasons = client.unsubscribe(world, &["c/#", "none", "d", "d"]);
        assert_eq!(reasons, told(&[Success, Absent, Success, Absent]));

        let mut publisher = Mqtt::on(world, 1, "p");
        for topic in ["a/1", "b/1", "c/1", "d"] {
            publisher.hand_over(world, message(topic, topic, AtLeastOnce));
        }
        assert_eq!(received(world, &mut client), ["a/1", "b/1"]);
    });
}

#[test]
fn a_delivery_that_has_begun_is_finished_after_unsubscribe() {
    in_each_version(|world, version| {
        let mut client = Mqtt::speaking(world, version, 1, "s");
        client.subscribe(world, "t", ExactlyOnce);
        Mqtt::on(world, 2, "p").hand_over(world, message("t", "x", ExactlyOnce));
        let begun = client.message(world);
        client.unsubscribe(world, &["t"]);
        client.acknowledge(world, &begun);
        assert_eq!(client.next(world), Packet::PubRel(success(begun.packet_id.unwrap())));
    });
}
