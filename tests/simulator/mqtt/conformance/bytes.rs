//! Conversations written out byte by byte, so that no fault of the codec can cancel itself.

use super::*;

/// Sends each packet, and expects just those answers, in any order.
#[track_caller]
fn converse(world: &mut World, client: &mut Mqtt, steps: &[(Vec<u8>, &[Vec<u8>])]) {
    for (sent, expected) in steps {
        world.network.write(client.wire, sent);
        world.run_for(MOMENT);
        let mut answers: Vec<_> = std::iter::from_fn(|| client.poll_bytes(world)).collect();
        answers.sort();
        assert_eq!(answers, *expected, "in answer to {sent:02x?}");
    }
}

#[test]
fn every_packet_that_the_broker_sends_has_the_specified_bytes() {
    in_each_version(|world, version| {
        let (none, topic): (_, &[u8]) = (no_properties(version), b"\0\x01t");
        let mut client = Mqtt::speaking(world, version, 1, "c");
        let publish = |first_byte, id: &[u8]| framed(first_byte, &[topic, id, none, b"body"]);
        let ack = |first_byte, id: &[u8]| framed(first_byte, &[id]);
        let (first, second) = (b"\0\x01", b"\0\x02");
        let steps: [(_, &[_]); 10] = [
            (framed(0xc0, &[]), &[framed(0xd0, &[])]),
            (
                framed(0x82, &[b"\xab\xcd", none, topic, b"\x02"]),
                &[framed(0x90, &[b"\xab\xcd", none, b"\x02"])],
            ),
            (publish(0x30, b""), &[publish(0x30, b"")]),
            (publish(0x32, b"\x12\x34"), &[publish(0x32, first), ack(0x40, b"\x12\x34")]),
            (ack(0x40, first), &[]),
            (publish(0x34, b"\xff\xff"), &[publish(0x34, second), ack(0x50, b"\xff\xff")]),
            (ack(0x62, b"\xff\xff"), &[ack(0x70, b"\xff\xff")]),
            (ack(0x50, second), &[ack(0x62, second)]),
            (ack(0x70, second), &[]),
            // MQTT 5 adds a reason code of zero to the empty properties.
            (
                framed(0xa2, &[b"\x56\x78", none, topic]),
                &[framed(0xb0, &[b"\x56\x78", none, none])],
            ),
        ];
        converse(world, &mut client, &steps);
    });
}

#[test]
fn one_connack_with_no_flags_comes_before_the_answers_to_what_followed_connect() {
    let greetings: [(_, &[u8]); 3] = [
        (V31, b"\0\x06MQIsdp\x03\x02\0\0"),
        (V311, b"\0\x04MQTT\x04\x02\0\0"),
        (V5, b"\0\x04MQTT\x05\x02\0\0\0"),
    ];
    for (version, greeting) in greetings {
        let world = &mut three_cores();
        let mut client = Mqtt::open(world, version);
        world.network.write(client.wire, &framed(0x10, &[greeting, b"\0\x01c"]));
        world.network.write(client.wire, b"\xc0\0");
        world.run_for(MOMENT);
        let connack = client.poll_bytes(world).unwrap();
        assert_eq!((connack[0], &connack[2..4]), (0x20, &[0, 0][..]));
        assert_eq!(connack.len() == 4, !version.is_v5());
        assert_eq!(client.poll_bytes(world).unwrap(), b"\xd0\0");
        client.expect_nothing(world);
    }
}

#[test]
fn a_bridges_protocol_level_brings_no_local_and_retain_as_published() {
    let greetings: [(_, &[u8]); 2] = [(V31, b"\0\x06MQIsdp\x83"), (V311, b"\0\x04MQTT\x84")];
    for (version, greeting) in greetings {
        let world = &mut three_cores();
        let mut bridge = Mqtt::open(world, version);
        let steps: [(_, &[_]); 3] = [
            (framed(0x10, &[greeting, b"\x02\0\0\0\x01b"]), &[framed(0x20, &[b"\0\0"])]),
            (framed(0x82, &[b"\0\x01\0\x01#\0"]), &[framed(0x90, &[b"\0\x01\0"])]),
            (framed(0x30, &[b"\0\x01town"]), &[]),
        ];
        converse(world, &mut bridge, &steps);
        let kept = Publish { retain: true, ..message("t", "x", AtLeastOnce) };
        Mqtt::on(world, 1, "other").hand_over(world, kept);
        assert!(bridge.message(world).retain);
    }
}
