//! Malformed packets and protocol errors from a connected client. Each must end the connection,
//! in MQTT 5 after a DISCONNECT with the reason, and have no other effect.

use ReasonCode::{MalformedPacket, ProtocolError, TopicAliasInvalid, TopicNameInvalid};

use super::*;

const ID: &[u8] = b"\0\x01";
const TOPIC: &[u8] = b"\0\x01t";

#[track_caller]
fn expect_refusal(world: &mut World, version: Version, packet: &[u8], reason: ReasonCode) {
    println!("{packet:02x?}");
    let mut bystander = watcher(world, "#");
    let mut client = Mqtt::speaking(world, version, 1, "bad");
    world.network.write(client.wire, packet);
    client.publish(world, "t", b"after the fault", AtMostOnce);
    client.expect_close(world, version.is_v5().then_some(reason));
    bystander.expect_nothing(world);
}

fn string(text: &[u8]) -> Vec<u8> {
    [&[0, text.len() as u8], text].concat()
}

fn block(properties: &[&[u8]]) -> Vec<u8> {
    let properties = properties.concat();
    [&[properties.len() as u8], &properties[..]].concat()
}

fn publish(version: Version, topic: &[u8]) -> Vec<u8> {
    framed(0x30, &[&string(topic), no_properties(version)])
}

fn subscribe(version: Version, filter: &[u8], options: u8) -> Vec<u8> {
    framed(0x82, &[ID, no_properties(version), &string(filter), &[options]])
}

fn unsubscribe(version: Version, filter: &[u8]) -> Vec<u8> {
    framed(0xa2, &[ID, no_properties(version), &string(filter)])
}

/// A stray byte, a sequence cut short, an overlong `/`, a surrogate, a code point past U+10FFFF,
/// and U+0000 both plain and overlong.
pub const BAD_TEXTS: [&[u8]; 7] = [
    b"a\xff",
    b"a\xe2\x82",
    b"a\xc0\xaf",
    b"a\xed\xa0\x80",
    b"a\xf4\x90\x80\x80",
    b"a\0b",
    b"a\xc0\x80",
];

#[test]
fn a_string_that_is_not_utf_8_or_holds_a_null_is_malformed() {
    in_each_version(|world, version| {
        for text in BAD_TEXTS {
            for packet in
                [publish(version, text), subscribe(version, text, 0), unsubscribe(version, text)]
            {
                expect_refusal(world, version, &packet, MalformedPacket);
            }
        }
    });
    let world = &mut three_cores();
    for text in BAD_TEXTS.map(string) {
        // Content Type, Response Topic, and each half of a User Property.
        let cases: [&[&[u8]]; 4] = [
            &[b"\x03", &text],
            &[b"\x08", &text],
            &[b"\x26", &text, TOPIC],
            &[b"\x26", TOPIC, &text],
        ];
        for property in cases {
            expect_refusal(world, V5, &framed(0x30, &[TOPIC, &block(property)]), MalformedPacket);
        }
    }
}

#[test]
fn every_wrong_value_of_a_packets_reserved_flags_is_malformed() {
    in_each_version(|world, version| {
        let mut packets = vec![subscribe(version, b"t", 0), unsubscribe(version, b"t")];
        packets.extend([0x40, 0x50, 0x62, 0x70].map(|first_byte| framed(first_byte, &[ID])));
        packets.extend([0xc0, 0xe0, 0xf0].map(|first_byte| framed(first_byte, &[])));
        for packet in packets {
            for flipped in 1..16 {
                let packet = [&[packet[0] ^ flipped], &packet[1..]].concat();
                expect_refusal(world, version, &packet, MalformedPacket);
            }
        }
    });
}

#[test]
fn a_publish_with_qos_3_or_with_dup_at_qos_0_is_malformed() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        for packet in [framed(0x36, &[TOPIC, ID, none]), framed(0x38, &[TOPIC, none])] {
            expect_refusal(world, version, &packet, MalformedPacket);
        }
    });
}

#[test]
fn a_packet_of_the_wrong_length_is_malformed() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        for packet in [
            b"\x30\xff\xff\xff\xff\x01".to_vec(),
            framed(0x00, &[]),
            framed(0x30, &[]),
            framed(0x30, &[b"\0\x09t"]),
            framed(0x32, &[TOPIC, b"\x01"]),
            framed(0x40, &[b"\x01"]),
            framed(0x40, &[ID, b"\0\0\0"]),
            framed(0x82, &[ID, none, TOPIC]),
            framed(0xa2, &[ID, none, TOPIC, b"\0"]),
            framed(0xc0, &[b"\0"]),
            framed(0xe0, &[b"\0\0\0"]),
        ] {
            expect_refusal(world, version, &packet, MalformedPacket);
        }
    });
}

#[test]
fn a_number_in_more_bytes_than_it_needs_is_malformed() {
    let world = &mut three_cores();
    for packet in [
        b"\xc0\x80\0".to_vec(),
        framed(0x30, &[TOPIC, b"\x80\0"]),
        framed(0x82, &[ID, &block(&[b"\x0b\x81\0"]), TOPIC, b"\0"]),
    ] {
        expect_refusal(world, V5, &packet, MalformedPacket);
    }
}

#[test]
fn a_packet_id_of_zero_is_a_protocol_error() {
    in_each_version(|world, version| {
        let (zero, none) = (b"\0\0", no_properties(version));
        for packet in [
            framed(0x32, &[TOPIC, zero, none]),
            framed(0x34, &[TOPIC, zero, none]),
            framed(0x82, &[zero, none, TOPIC, b"\0"]),
            framed(0xa2, &[zero, none, TOPIC]),
        ] {
            expect_refusal(world, version, &packet, ProtocolError);
        }
    });
}

#[test]
fn a_second_connect_or_a_servers_packet_is_a_protocol_error() {
    in_each_version(|world, version| {
        let none = no_properties(version);
        let mut connect = Vec::new();
        Connect::new(version, "again").encode(&mut connect).unwrap();
        for packet in [
            connect,
            framed(0x20, &[b"\0\0", none]),
            framed(0x90, &[ID, none, b"\0"]),
            framed(0xb0, &[ID, none, none]),
            framed(0xd0, &[]),
            // AUTH, from a client whose CONNECT named no method.
            framed(0xf0, &[b"\x19", &block(&[b"\x15", TOPIC])]),
        ] {
            expect_refusal(world, version, &packet, ProtocolError);
        }
    });
}

#[test]
fn a_topic_that_is_empty_or_holds_a_wildcard_is_refused() {
    in_each_version(|world, version| {
        expect_refusal(world, version, &publish(version, b""), ProtocolError);
        for topic in ["#", "+", "a/#", "a/+/b", "a+", "a#b"] {
            expect_refusal(world, version, &publish(version, topic.as_bytes()), TopicNameInvalid);
        }
    });
}

#[test]
fn a_filter_that_is_empty_or_misplaces_a_wildcard_is_malformed() {
    in_each_version(|world, version| {
        for filter in ["", "a#", "#a", "#/a", "a/#/b", "##", "a+", "+a", "a/+b/c", "++"] {
            let filter = filter.as_bytes();
            expect_refusal(world, version, &subscribe(version, filter, 0), MalformedPacket);
            expect_refusal(world, version, &unsubscribe(version, filter), MalformedPacket);
        }
    });
}

#[test]
fn a_shared_filter_needs_a_plain_name_and_a_filter_and_cannot_be_no_local() {
    let world = &mut three_cores();
    for filter in ["$share//t", "$share/g", "$share/g/", "$share/+/t", "$share/g#/t", "$share/#"] {
        expect_refusal(world, V5, &subscribe(V5, filter.as_bytes(), 0), MalformedPacket);
    }
    expect_refusal(world, V5, &subscribe(V5, b"$share/g/t", 0x04), ProtocolError);
}

#[test]
fn a_subscribe_or_unsubscribe_with_no_filter_is_a_protocol_error() {
    in_each_version(|world, version| {
        for first_byte in [0x82, 0xa2] {
            let packet = framed(first_byte, &[ID, no_properties(version)]);
            expect_refusal(world, version, &packet, ProtocolError);
        }
    });
}

#[test]
fn subscription_options_that_do_not_exist_are_refused() {
    let world = &mut three_cores();
    for options in [0x03, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80] {
        expect_refusal(world, V311, &subscribe(V311, b"t", options), MalformedPacket);
    }
    for (options, reason) in [
        (0x40, MalformedPacket),
        (0x80, MalformedPacket),
        (0x03, ProtocolError),
        (0x30, ProtocolError),
    ] {
        expect_refusal(world, V5, &subscribe(V5, b"t", options), reason);
    }
}

#[test]
fn a_bad_property_of_a_publish_is_refused_with_its_reason() {
    let world = &mut three_cores();
    let cases: [(&str, &[u8], _); 14] = [
        ("no length", b"", MalformedPacket),
        ("a length past the packet", b"\x09\x01\0", MalformedPacket),
        ("a value past the length", b"\x02\x02\0\0\0\x01", MalformedPacket),
        ("no such property", b"\x02\x7f\0", MalformedPacket),
        ("Session Expiry Interval", b"\x05\x11\0\0\0\x01", MalformedPacket),
        ("Will Delay Interval", b"\x05\x18\0\0\0\x01", MalformedPacket),
        ("Payload Format Indicator 2", b"\x02\x01\x02", ProtocolError),
        ("Content Type twice", b"\x08\x03\0\x01a\x03\0\x01a", ProtocolError),
        ("a wildcard in Response Topic", b"\x04\x08\0\x01#", ProtocolError),
        ("Subscription Identifier", b"\x02\x0b\x01", ProtocolError),
        ("Topic Alias twice", b"\x06\x23\0\x01\x23\0\x01", ProtocolError),
        ("Topic Alias 0", b"\x03\x23\0\0", TopicAliasInvalid),
        ("a Topic Alias just over the maximum", b"\x03\x23\0\x41", TopicAliasInvalid),
        ("the largest Topic Alias", b"\x03\x23\xff\xff", TopicAliasInvalid),
    ];
    for (what, properties, reason) in cases {
        println!("{what}");
        expect_refusal(world, V5, &framed(0x30, &[TOPIC, properties]), reason);
    }
}

#[test]
fn a_bad_property_or_reason_code_of_another_packet_is_refused_with_its_reason() {
    let world = &mut three_cores();
    let subscribe = |properties| framed(0x82, &[ID, &block(&[properties]), TOPIC, b"\0"]);
    for (what, packet, reason) in [
        ("Subscription Identifier 0", subscribe(b"\x0b\0"), ProtocolError),
        ("Subscription Identifier twice", subscribe(b"\x0b\x01\x0b\x02"), ProtocolError),
        ("Topic Alias in SUBSCRIBE", subscribe(b"\x23\0\x01"), MalformedPacket),
        (
            "an identifier in UNSUBSCRIBE",
            framed(0xa2, &[ID, b"\x02\x0b\x01", TOPIC]),
            MalformedPacket,
        ),
        ("an expiry that CONNECT lacked", framed(0xe0, &[b"\0\x05\x11\0\0\0\x01"]), ProtocolError),
        ("a reason of SUBACK in PUBACK", framed(0x40, &[ID, b"\x01"]), ProtocolError),
        ("a reason of PUBREL in PUBREC", framed(0x50, &[ID, b"\x92"]), ProtocolError),
        ("a reason of PUBACK in PUBREL", framed(0x62, &[ID, b"\x10"]), ProtocolError),
        ("a reason of PUBACK in PUBCOMP", framed(0x70, &[ID, b"\x80"]), ProtocolError),
        ("no such reason in DISCONNECT", framed(0xe0, &[b"\x03"]), ProtocolError),
    ] {
        println!("{what}");
        expect_refusal(world, V5, &packet, reason);
    }
}
