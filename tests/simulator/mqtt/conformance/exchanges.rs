//! The exchange of each QoS, in both directions, and what travels with a message.

use std::collections::BTreeSet;

use super::*;

fn pair(world: &mut World, version: Version, qos: Qos) -> (Mqtt, Mqtt) {
    let mut subscriber = Mqtt::speaking(world, version, 1, "s");
    subscriber.subscribe(world, "t", qos);
    (Mqtt::speaking(world, version, 2, "p"), subscriber)
}

fn numbered(number: u16, payload: &str, qos: Qos, dup: bool) -> Packet<'_> {
    Packet::Publish(Publish { packet_id: Some(id(number)), dup, ..message("t", payload, qos) })
}

#[test]
fn a_message_comes_once_at_the_lower_of_its_own_qos_and_the_subscriptions() {
    in_each_version(|world, version| {
        for granted in LEVELS {
            let (mut publisher, mut subscriber) = pair(world, version, granted);
            for sent in LEVELS {
                publisher.hand_over(world, message("t", "x", sent));
                let [delivered] = subscriber.take_all(world)[..] else { panic!("not one copy") };
                assert_eq!((delivered.qos, delivered.dup), (sent.min(granted), false));
            }
            publisher.expect_nothing(world);
        }
    });
}

#[test]
fn after_puback_the_same_id_is_a_new_message_and_its_dup_flag_is_not_passed_on() {
    in_each_version(|world, version| {
        for granted in [AtMostOnce, AtLeastOnce] {
            let (mut publisher, mut subscriber) = pair(world, version, granted);
            for (payload, dup) in [("a", false), ("b", true), ("c", false)] {
                publisher.send(world, numbered(7, payload, AtLeastOnce, dup));
                assert_eq!(publisher.next(world), Packet::PubAck(success(id(7))));
            }
            let messages = subscriber.take_all(world);
            assert_eq!(payloads(&messages), ["a", "b", "c"]);
            assert!(messages.iter().all(|message| !message.dup));
        }
    });
}

#[test]
fn a_qos_2_id_means_one_message_until_pubcomp_and_a_new_one_after() {
    in_each_version(|world, version| {
        let (mut publisher, mut subscriber) = pair(world, version, ExactlyOnce);
        for payload in ["a", "b"] {
            for dup in [true, false, true] {
                publisher.send(world, numbered(7, payload, ExactlyOnce, dup));
                assert_eq!(publisher.next(world), Packet::PubRec(success(id(7))));
            }
            publisher.send(world, Packet::PubRel(success(id(7))));
            assert_eq!(publisher.next(world), Packet::PubComp(success(id(7))));
        }
        assert_eq!(received(world, &mut subscriber), ["a", "b"]);
    });
}

#[test]
fn a_qos_2_id_that_was_refused_is_free_for_a_new_message() {
    let world = &mut three_cores();
    let (mut publisher, mut subscriber) = pair(world, V5, ExactlyOnce);
    let refused = Publish { packet_id: Some(id(7)), ..message("$stream/none", "", ExactlyOnce) };
    publisher.send(world, Packet::Publish(refused));
    assert_eq!(publisher.outcome(world), ReasonCode::TopicNameInvalid);
    publisher.send(world, numbered(7, "new", ExactlyOnce, false));
    assert_eq!(publisher.outcome(world), ReasonCode::Success);
    assert_eq!(received(world, &mut subscriber), ["new"]);
}

#[test]
fn an_older_client_whose_message_cannot_be_taken_is_closed_with_no_acknowledgement() {
    for qos in [AtLeastOnce, ExactlyOnce] {
        let world = &mut three_cores();
        world.create_stream("t", 1, &[]).unwrap();
        let mut publisher = Mqtt::speaking(world, V311, 1, "p");
        world.disk.failure_rate = 1.0;
        publisher.publish(world, "t", b"x", qos);
        publisher.expect_close(world, None);
    }
}

#[test]
fn a_qos_2_exchange_is_finished_even_if_its_message_has_expired() {
    let world = &mut three_cores();
    let (mut publisher, mut subscriber) = pair(world, V5, ExactlyOnce);
    let properties = properties(&[Property::MessageExpiryInterval(1)]);
    let brief = Publish { packet_id: Some(id(7)), properties, ..message("t", "x", ExactlyOnce) };
    publisher.send(world, Packet::Publish(brief));
    assert_eq!(publisher.outcome(world), ReasonCode::Success);
    let delivered = success(subscriber.message(world).packet_id.unwrap());
    world.run_for(seconds(5));
    publisher.send(world, Packet::PubRel(success(id(7))));
    assert_eq!(publisher.next(world), Packet::PubComp(success(id(7))));
    subscriber.send(world, Packet::PubRec(delivered));
    assert_eq!(subscriber.next(world), Packet::PubRel(delivered));
}

#[test]
fn nothing_is_sent_again_while_the_connection_lasts() {
    in_each_version(|world, version| {
        let (mut publisher, mut subscriber) = pair(world, version, ExactlyOnce);
        for qos in [AtLeastOnce, ExactlyOnce, ExactlyOnce] {
            publisher.hand_over(world, message("t", "x", qos));
        }
        let [.., last] = [(); 3].map(|()| subscriber.message(world));
        subscriber.acknowledge(world, &last);
        assert_eq!(subscriber.next(world), Packet::PubRel(success(last.packet_id.unwrap())));
        world.run_for(seconds(3600));
        subscriber.expect_nothing(world);
    });
}

/// Three exchanges are left open, one at each step, while more messages than there are ids follow.
#[test]
fn a_packet_id_is_not_used_again_while_its_exchange_is_open() {
    for version in [V311, V5] {
        let world = &mut three_cores();
        let (mut publisher, mut subscriber) = pair(world, version, ExactlyOnce);
        let open = [AtLeastOnce, ExactlyOnce, ExactlyOnce].map(|qos| {
            publisher.hand_over(world, message("t", "open", qos));
            subscriber.message(world)
        });
        subscriber.acknowledge(world, &open[2]);
        let Packet::PubRel(released) = subscriber.next(world) else { panic!("no PUBREL") };
        let in_use: BTreeSet<_> = open.iter().map(|message| message.packet_id).collect();
        assert_eq!(in_use.len(), 3);

        let mut count = 0;
        for _ in 0..66 {
            (0..1000).for_each(|_| publisher.publish(world, "t", b"", AtLeastOnce));
            (0..1000).for_each(|_| assert_eq!(publisher.outcome(world), ReasonCode::Success));
            let messages = subscriber.take_all(world);
            assert!(messages.iter().all(|message| !in_use.contains(&message.packet_id)));
            count += messages.len();
        }
        open[..2].iter().for_each(|message| subscriber.acknowledge(world, message));
        subscriber.send(world, Packet::PubComp(released));
        assert_eq!(count + subscriber.take_all(world).len(), 66_000);
    }
}

#[test]
fn each_publishers_messages_and_acknowledgements_keep_their_order() {
    for qos in LEVELS {
        in_each_version(|world, version| {
            world.network.largest_part = 50;
            let mut subscriber = Mqtt::speaking(world, version, 1, "s");
            subscriber.subscribe(world, "t", qos);
            let mut publishers = [0, 1, 2].map(|core| Mqtt::speaking(world, version, core, "p"));
            for number in 0..200 {
                for (sender, publisher) in (0..).zip(&mut publishers) {
                    publisher.publish(world, "t", &[sender, number], qos);
                }
            }
            let messages = subscriber.take_all(world);
            for (sender, publisher) in (0..).zip(&mut publishers) {
                let own = messages.iter().filter(|message| message.payload[0] == sender);
                assert!(own.map(|message| message.payload[1]).eq(0..200));
                let acks = std::iter::from_fn(|| publisher.poll(world));
                let expected = (1..=200).map(id).map(success).filter_map(|ack| match qos {
                    AtMostOnce => None,
                    AtLeastOnce => Some(Packet::PubAck(ack)),
                    ExactlyOnce => Some(Packet::PubRec(ack)),
                });
                assert!(acks.eq(expected));
            }
        });
    }
}

#[test]
fn pubrel_follows_the_order_of_pubrec() {
    in_each_version(|world, version| {
        let (mut publisher, mut subscriber) = pair(world, version, ExactlyOnce);
        let messages = [(); 5].map(|()| {
            publisher.hand_over(world, message("t", "x", ExactlyOnce));
            subscriber.message(world)
        });
        let order = [3, 0, 4, 1, 2].map(|index| messages[index]);
        order.iter().for_each(|message| subscriber.acknowledge(world, message));
        for message in order {
            assert_eq!(subscriber.next(world), Packet::PubRel(success(message.packet_id.unwrap())));
        }
    });
}

#[test]
fn an_unknown_packet_id_is_answered_with_its_reason() {
    in_each_version(|world, version| {
        let mut client = Mqtt::speaking(world, version, 1, "c");
        let reason = match version {
            V5 => ReasonCode::PacketIdentifierNotFound,
            _ => ReasonCode::Success,
        };
        client.send(world, Packet::PubRel(success(id(9))));
        let Packet::PubComp(ack) = client.next(world) else { panic!("no PUBCOMP") };
        assert_eq!((ack.packet_id, ack.reason), (id(9), reason));
        client.send(world, Packet::PubRec(success(id(9))));
        let Packet::PubRel(ack) = client.next(world) else { panic!("no PUBREL") };
        assert_eq!((ack.packet_id, ack.reason), (id(9), reason));
    });
}

pub const TRAVELLING: [Property<'static>; 8] = [
    Property::UserProperty("z", "1"),
    Property::PayloadFormatIndicator(true),
    Property::UserProperty("a", "\u{feff}2"),
    Property::ContentType("Text/Plain; é"),
    Property::ResponseTopic("replies//É"),
    Property::CorrelationData(b"\0\xff\x01"),
    Property::UserProperty("z", "1"),
    Property::UserProperty("", ""),
];

#[test]
fn properties_reach_every_mqtt_5_subscriber_unaltered_and_no_older_one() {
    let world = &mut three_cores();
    let mut publisher = Mqtt::on(world, 2, "p");
    let mut subscribers = [(V5, 1), (V311, 1), (V5, 2), (V31, 2)].map(|(version, core)| {
        let mut subscriber = Mqtt::speaking(world, version, core, &format!("{version:?}"));
        subscriber.subscribe(world, "t", ExactlyOnce);
        subscriber
    });
    for qos in LEVELS {
        let sent = Publish { properties: properties(&TRAVELLING), ..message("t", "x", qos) };
        publisher.hand_over(world, sent);
        for subscriber in &mut subscribers {
            let [delivered] = subscriber.take_all(world)[..] else { panic!("not one copy") };
            let expected = if subscriber.version.is_v5() { &TRAVELLING[..] } else { &[] };
            assert_eq!(delivered.properties.iter().collect::<Vec<_>>(), expected);
            assert_eq!(delivered.payload, b"x");
        }
    }
}
