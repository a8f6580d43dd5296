//! What CONNECT settles: topic aliases toward the client, the keep-alive, and reason strings.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::Duration;

use tercet::unstable::codec::mqtt::*;

use super::*;
use crate::script::mqtt::{Mqtt, options, properties};

fn client(world: &mut World, id: &str, asked: &[Property<'_>]) -> Mqtt {
    let connect =
        Connect { keep_alive: 0, properties: properties(asked), ..Connect::new(Version::V5, id) };
    Mqtt::connect_with(world, connect).0
}

fn addressing(message: Publish<'_>) -> (&str, Option<u16>) {
    (message.topic, message.properties.topic_alias())
}

#[test]
fn only_a_client_that_offers_aliases_is_sent_any() {
    let world = &mut three_cores();
    let mut offering = client(world, "a", &[Property::TopicAliasMaximum(1)]);
    let (mut plain, mut publisher) = (client(world, "b", &[]), client(world, "p", &[]));
    offering.subscribe(world, "#", AtLeastOnce);
    plain.subscribe(world, "#", AtLeastOnce);
    for (topic, expected) in
        [("first", ("first", Some(1))), ("second", ("second", None)), ("first", ("", Some(1)))]
    {
        publisher.publish(world, topic, b"x", AtLeastOnce);
        assert_eq!(addressing(offering.message(world)), expected);
        assert_eq!(addressing(plain.message(world)), (topic, None));
    }
}

#[test]
fn aliases_move_to_busy_topics_and_always_resolve() {
    let world = &mut three_cores();
    let mut subscriber = client(world, "s", &[Property::TopicAliasMaximum(4)]);
    let (mut publisher, mut known, mut shortened) = (client(world, "p", &[]), BTreeMap::new(), 0);
    subscriber.subscribe(world, "#", AtMostOnce);
    for n in 0..500 {
        let topic = if n < 20 || n % 3 == 0 { format!("quiet/{n}") } else { "busy".into() };
        publisher.publish(world, &topic, b"x", AtMostOnce);
        let resolved = match addressing(subscriber.message(world)) {
            ("", alias) => {
                shortened += 1;
                known[&alias.unwrap()]
            }
            (topic, alias) => {
                known.extend(alias.map(|alias| (alias, topic)));
                topic
            }
        };
        assert_eq!(resolved, topic);
    }
    assert!(shortened > 250 && known.keys().eq(&[1, 2, 3, 4]), "{shortened} {known:?}");
}

#[test]
fn an_alias_is_set_by_the_first_packet_that_is_really_sent() {
    let world = &mut three_cores();
    let asked = [
        Property::TopicAliasMaximum(9),
        Property::ReceiveMaximum(1),
        Property::MaximumPacketSize(40),
    ];
    let (mut subscriber, mut publisher) = (client(world, "s", &asked), client(world, "p", &[]));
    subscriber.subscribe(world, "#", AtLeastOnce);
    publisher.publish(world, "fills", b"", AtLeastOnce);
    publisher.publish(world, "topic", b"waits", AtLeastOnce);
    publisher.publish(world, "topic", &[0; 31], AtMostOnce);
    publisher.publish(world, "topic", &[0; 30], AtMostOnce);
    publisher.publish(world, "topic", b"passes", AtMostOnce);
    let id = subscriber.message(world).packet_id.unwrap();
    assert_eq!(addressing(subscriber.message(world)), ("topic", None), "it has no room for one");
    assert_eq!(addressing(subscriber.message(world)), ("topic", Some(2)));
    subscriber.send(world, Packet::PubAck(Ack::new(id, ReasonCode::Success)));
    let waited = subscriber.message(world);
    assert_eq!((addressing(waited), waited.payload), (("", Some(2)), &b"waits"[..]));
}

#[test]
fn a_keep_alive_past_the_limit_is_replaced_or_refused() {
    let mut settings = world::settings(2);
    settings.limits.mqtt_keep_alive = NonZeroU16::new(10);
    let world = &mut World::started(settings);
    for (keep_alive, told) in [(10, None), (11, Some(10)), (0, Some(10))] {
        let connect = |version| Connect { keep_alive, ..Connect::new(version, "c") };
        let (_, answer) = Mqtt::connect_with(world, connect(Version::V311));
        assert_eq!(answer.reason == ReasonCode::ClientIdentifierNotValid, told.is_some());
        let (mut client, answer) = Mqtt::connect_with(world, connect(Version::V5));
        assert_eq!(answer.properties.server_keep_alive(), told);
        world.run_for(Duration::from_millis(14_900));
        assert!(client.is_open(world));
        world.run_for(Duration::from_millis(200));
        assert!(!client.is_open(world));
        client.expect_close(world, Some(ReasonCode::KeepAliveTimeout));
    }
}

#[test]
fn reasons_are_given_in_words_as_far_as_the_client_allows() {
    let world = &mut three_cores();
    for (asked, in_acks, at_the_ends) in [
        (Property::RequestProblemInformation(true), true, true),
        (Property::RequestProblemInformation(false), false, true),
        (Property::MaximumPacketSize(20), false, false),
    ] {
        let says = |properties: Properties<'_>, words| {
            properties
                .reason_string()
                .inspect(|text| assert!(text.contains(words), "{text}"))
                .is_some()
        };
        let mut first = client(world, "c", &[asked]);
        for qos in [AtLeastOnce, ExactlyOnce] {
            first.publish(world, "$stream/missing", b"", qos);
            let (Packet::PubAck(ack) | Packet::PubRec(ack)) = first.next(world) else { panic!() };
            assert_eq!(says(ack.properties, "no stream"), in_acks);
        }
        first.send_subscribe(world, "$stream/missing", options(AtMostOnce), Properties::EMPTY);
        let Packet::SubAck(answer) = first.next(world) else { panic!("no SUBACK") };
        assert_eq!(says(answer.properties, "no stream"), in_acks);

        client(world, "c", &[]);
        let Packet::Disconnect(end) = first.next(world) else { panic!("no DISCONNECT") };
        assert_eq!(says(end.properties, "taken its client id"), at_the_ends);
        let properties = properties(&[asked, Property::AuthenticationMethod("m")]);
        let (_, answer) =
            Mqtt::connect_with(world, Connect { properties, ..Connect::new(Version::V5, "c") });
        assert_eq!(says(answer.properties, "authentication"), at_the_ends);
    }
}
