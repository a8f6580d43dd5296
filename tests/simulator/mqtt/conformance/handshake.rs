//! CONNECT, CONNACK, client ids and the keep-alive.

use ReasonCode::{MalformedPacket, ProtocolError, TopicNameInvalid};

use super::malformed::BAD_TEXTS;
use super::*;

const CLIENT: &[u8] = b"\0\x01c";
const FIELD: &[u8] = b"\0\x01x";

/// `rest` begins with the properties.
fn connect(version: Version, flags: u8, rest: &[&[u8]]) -> Vec<u8> {
    let level = if version.is_v5() { 5 } else { 4 };
    framed(0x10, &[b"\0\x04MQTT", &[level, flags, 0, 0], &rest.concat()])
}

/// The broker closes, after a CONNACK with `reason` if there is one, and acts on nothing that
/// followed `packet`.
#[track_caller]
fn expect_refusal(world: &mut World, version: Version, packet: &[u8], reason: Option<ReasonCode>) {
    println!("{packet:02x?}");
    let mut bystander = watcher(world, "#");
    let mut client = Mqtt::open(world, version);
    world.network.write(client.wire, packet);
    client.publish(world, "t", b"after the refusal", AtMostOnce);
    if let Some(reason) = reason {
        let Packet::ConnAck(answer) = client.next(world) else { panic!("no CONNACK") };
        assert_eq!((answer.reason, answer.session_present), (reason, false));
    }
    world.run_for(MOMENT);
    assert!(!client.is_open(world));
    client.expect_close(world, None);
    bystander.expect_nothing(world);
}

/// MQTT 3.1.1 has no return code for a malformed packet, and so gets no CONNACK.
#[track_caller]
fn expect_malformed(world: &mut World, version: Version, packet: &[u8]) {
    expect_refusal(world, version, packet, version.is_v5().then_some(MalformedPacket));
}

#[test]
fn a_first_packet_that_is_not_connect_gets_a_bare_close() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        for packet in [
            framed(0x30, &[FIELD, none]),
            framed(0x82, &[b"\0\x01", none, FIELD, b"\0"]),
            framed(0xc0, &[]),
            framed(0xe0, &[]),
        ] {
            expect_refusal(world, version, &packet, None);
        }
    });
}

#[test]
fn another_protocol_name_or_level_is_refused() {
    let world = &mut three_cores();
    let protocols: [&[u8]; 7] = [
        b"\0\x04MQTX\x04",
        b"\0\x04mqtt\x05",
        b"\0\x06MQIsdp\x04",
        b"\0\x04MQTT\x00",
        b"\0\x04MQTT\x03",
        b"\0\x04MQTT\x06",
        b"\0\x04MQTT\x85",
    ];
    for protocol in protocols {
        let packet = framed(0x10, &[protocol, b"\x02\0\0", CLIENT]);
        expect_refusal(world, V311, &packet, Some(ReasonCode::UnsupportedProtocolVersion));
    }
}

#[test]
fn connect_flags_that_are_reserved_or_contradict_each_other_are_malformed() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        // The reserved flag, and then Will QoS 1, Will QoS 2 and Will Retain with no will.
        for flags in [0x03, 0x0a, 0x12, 0x22] {
            expect_malformed(world, version, &connect(version, flags, &[none, CLIENT]));
        }
        let will_qos_3 = connect(version, 0x1e, &[none, CLIENT, none, FIELD, FIELD]);
        expect_malformed(world, version, &will_qos_3);
        for first_byte in 0x11..0x20 {
            let packet = [&[first_byte], &connect(version, 0x02, &[none, CLIENT])[1..]].concat();
            expect_malformed(world, version, &packet);
        }
    });
    let lone_password = connect(V311, 0x42, &[CLIENT, FIELD]);
    expect_malformed(&mut three_cores(), V311, &lone_password);
}

#[test]
fn a_connect_must_have_just_the_fields_that_its_flags_announce() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        let cases: [(&str, u8, &[&[u8]]); 8] = [
            ("no client id", 0x02, &[none]),
            ("no will", 0x06, &[none, CLIENT]),
            ("no will payload", 0x06, &[none, CLIENT, none, FIELD]),
            ("no user name", 0x82, &[none, CLIENT]),
            ("no password", 0xc2, &[none, CLIENT, FIELD]),
            ("a stray will", 0x02, &[none, CLIENT, none, FIELD, FIELD]),
            ("a stray user name", 0x02, &[none, CLIENT, FIELD]),
            ("a stray password", 0x82, &[none, CLIENT, FIELD, FIELD]),
        ];
        for (what, flags, rest) in cases {
            println!("{what}");
            expect_malformed(world, version, &connect(version, flags, rest));
        }
    });
}

#[test]
fn the_fields_of_a_connect_are_read_in_their_order() {
    in_each_version(|world, version| {
        let (mut watcher, none) = (watcher(world, "#"), no_properties(version));
        let fields: [&[u8]; 7] =
            [none, CLIENT, none, b"\0\x05topic", b"\0\x02\xff\0", b"\0\x04user", b"\0\x02\xfe\0"];
        let mut first = Mqtt::open(world, version);
        world.network.write(first.wire, &connect(version, 0xc6, &fields));
        assert!(matches!(first.next(world), Packet::ConnAck(ack) if !ack.reason.is_error()));

        Mqtt::accepted(world, Connect::new(version, "c"), false);
        let will = watcher.message(world);
        assert_eq!((will.topic, will.payload), ("topic", &b"\xff\0"[..]));
    });
}

#[test]
fn a_client_id_will_topic_or_user_name_that_is_not_a_string_is_malformed() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        for text in BAD_TEXTS {
            let text = &[&[0, text.len() as u8], text].concat();
            for packet in [
                connect(version, 0x02, &[none, text]),
                connect(version, 0x06, &[none, CLIENT, none, text, FIELD]),
                connect(version, 0x82, &[none, CLIENT, text]),
            ] {
                expect_malformed(world, version, &packet);
            }
        }
    });
}

#[test]
fn a_will_needs_a_topic_that_can_be_published_on() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        for (topic, reason) in [(&b"\0\0"[..], ProtocolError), (b"\0\x03a/#", TopicNameInvalid)] {
            let packet = connect(version, 0x06, &[none, CLIENT, none, topic, FIELD]);
            expect_refusal(world, version, &packet, version.is_v5().then_some(reason));
        }
    });
}

#[test]
fn a_bad_property_of_a_connect_is_refused_with_its_reason() {
    let world = &mut three_cores();
    let cases: [(&str, &[u8], _); 9] = [
        ("Receive Maximum 0", b"\x03\x21\0\0", ProtocolError),
        ("Maximum Packet Size 0", b"\x05\x27\0\0\0\0", ProtocolError),
        ("Request Problem Information 2", b"\x02\x17\x02", ProtocolError),
        ("Request Response Information 2", b"\x02\x19\x02", ProtocolError),
        ("Topic Alias Maximum twice", b"\x06\x22\0\x01\x22\0\x01", ProtocolError),
        ("Authentication Data with no method", b"\x04\x16\0\x01x", ProtocolError),
        ("an unknown method", b"\x04\x15\0\x01x", ReasonCode::BadAuthenticationMethod),
        ("Server Keep Alive", b"\x03\x13\0\x01", MalformedPacket),
        ("Will Delay Interval", b"\x05\x18\0\0\0\x01", MalformedPacket),
    ];
    for (what, properties, reason) in cases {
        println!("{what}");
        expect_refusal(world, V5, &connect(V5, 0x02, &[properties, CLIENT]), Some(reason));
    }
}

#[test]
fn a_refused_connect_leaves_the_client_that_has_its_id_alone() {
    in_each_version(|world, version| {
        let mut holder = Mqtt::accepted(world, Connect::new(version, "c"), false);
        expect_malformed(
            world,
            version,
            &connect(version, 0x03, &[no_properties(version), CLIENT]),
        );
        holder.expect_nothing(world);
    });
}

#[test]
fn client_ids_of_any_letters_and_length_are_told_apart() {
    in_each_version(|world, version| {
        let longest = "x".repeat(65_535);
        let ids =
            ["a", "A", "0123456789abcdefghijklm", "nopqrstuvwxyzABCDEFGHIJ", "KLMNOPQRSTUVWXYZ"];
        let mut clients: Vec<_> = (ids.into_iter().chain(["\u{feff}a", "é/+/#", &longest]))
            .map(|id| Mqtt::accepted(world, Connect::new(version, id), false))
            .collect();
        clients.iter_mut().for_each(|client| client.expect_nothing(world));
    });
}

#[test]
fn a_second_connection_with_the_same_id_closes_the_first() {
    for (older, newer) in [(V311, V311), (V311, V5), (V5, V311), (V5, V5), (V31, V5)] {
        let world = &mut three_cores();
        for core in 0..3 {
            let id = id_on(world, core, "device");
            let mut first = Mqtt::accepted(world, Connect::new(older, id), false);
            let mut second = Mqtt::accepted(world, Connect::new(newer, id), false);
            first.expect_close(world, older.is_v5().then_some(ReasonCode::SessionTakenOver));
            second.expect_nothing(world);
        }
    }
}

#[test]
fn each_client_without_an_id_gets_a_session_of_its_own() {
    in_each_version(|world, version| {
        let mut clients: Vec<_> =
            (0..20).map(|_| Mqtt::accepted(world, Connect::new(version, ""), false)).collect();
        clients.iter_mut().for_each(|client| client.expect_nothing(world));
    });
}

#[test]
fn an_assigned_id_is_new_even_after_a_restart_and_works_as_if_the_client_had_sent_it() {
    let world = &mut three_cores();
    let mut seen = Vec::new();
    for _ in 0..3 {
        let (mut nameless, answer) = Mqtt::connect_with(world, Connect::new(V5, ""));
        let assigned = answer.properties.assigned_client_identifier().unwrap();
        assert!(!seen.contains(&assigned));
        seen.push(assigned);
        let (_, answer) = Mqtt::connect_with(world, Connect::new(V5, assigned));
        assert_eq!(answer.properties.assigned_client_identifier(), None);
        nameless.expect_close(world, Some(ReasonCode::SessionTakenOver));
        world.cut_power();
        world.start().unwrap();
    }
}

#[test]
fn an_older_client_that_wants_its_session_kept_needs_an_id() {
    let (world, reason) = (&mut three_cores(), ReasonCode::ClientIdentifierNotValid);
    expect_refusal(world, V311, &connect(V311, 0x00, &[b"\0\0"]), Some(reason));
}

#[test]
fn connack_withholds_no_feature_and_adds_nothing_unasked() {
    let (_, answer) = Mqtt::connect_with(&mut three_cores(), Connect::new(V5, "c"));
    let told = answer.properties;
    assert_eq!(told.maximum_qos(), None);
    assert_ne!(told.retain_available(), Some(false));
    assert_ne!(told.wildcard_subscription_available(), Some(false));
    assert_ne!(told.subscription_identifiers_available(), Some(false));
    assert_eq!((told.response_information(), told.authentication_method()), (None, None));
}

#[test]
fn any_packet_renews_the_keep_alive_and_silence_is_taken_for_a_failed_network() {
    in_each_version(|world, version| {
        let mut watcher = watcher(world, "wills");
        let connect =
            Connect { keep_alive: 10, will: Some(will("silent")), ..Connect::new(version, "c") };
        let (mut client, answer) = Mqtt::connect_with(world, connect);
        assert_eq!(answer.properties.server_keep_alive(), None);
        client.subscribe(world, "down", AtMostOnce);
        for _ in 0..3 {
            world.run_for(Duration::from_millis(14_900));
            client.publish(world, "up", b"", AtMostOnce);
        }
        // What the broker sends does not count.
        world.run_for(Duration::from_millis(14_900));
        watcher.publish(world, "down", b"", AtMostOnce);
        client.message(world);
        world.run_for(Duration::from_millis(200));
        assert!(!client.is_open(world));
        client.expect_close(world, version.is_v5().then_some(ReasonCode::KeepAliveTimeout));
        assert_eq!(received(world, &mut watcher), ["silent"]);
    });
}

#[test]
fn nothing_that_follows_a_disconnect_is_acted_on() {
    in_each_version(|world, version| {
        let mut watcher = watcher(world, "t");
        let mut client = Mqtt::speaking(world, version, 1, "c");
        client.publish(world, "t", b"before", AtMostOnce);
        client.send(world, Packet::Disconnect(Disconnect::new(ReasonCode::Success)));
        client.publish(world, "t", b"after", AtLeastOnce);
        client.expect_close(world, None);
        assert_eq!(received(world, &mut watcher), ["before"]);
    });
}
