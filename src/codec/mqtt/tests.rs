//! The codec against the specification's rules, against rumqttc, and against arbitrary bytes.

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::v5;

use super::Version::{V5, V31, V311};
use super::*;

const ID: PacketId = PacketId::new(0x1234).unwrap();
const USER: Property<'_> = Property::UserProperty("name", "välue");
const METHOD: Property<'_> = Property::AuthenticationMethod("SCRAM-SHA-256");

/// Every property, in the order in which rumqttc writes those of CONNECT, PUBLISH and a will.
const PROPERTIES: [Property<'_>; 27] = [
    Property::WillDelayInterval(5),
    Property::PayloadFormatIndicator(true),
    Property::MessageExpiryInterval(60),
    Property::TopicAlias(3),
    Property::ResponseTopic("reply/to"),
    Property::CorrelationData(b"\0\xff"),
    Property::SessionExpiryInterval(3600),
    Property::ReceiveMaximum(10),
    Property::MaximumQos(Qos::AtLeastOnce),
    Property::RetainAvailable(false),
    Property::MaximumPacketSize(1 << 20),
    Property::AssignedClientIdentifier("assigned"),
    Property::TopicAliasMaximum(8),
    Property::RequestResponseInformation(true),
    Property::RequestProblemInformation(false),
    Property::ReasonString("because"),
    USER,
    Property::SubscriptionIdentifier(100),
    Property::ContentType("text/plain"),
    Property::WildcardSubscriptionAvailable(true),
    Property::SubscriptionIdentifiersAvailable(true),
    Property::SharedSubscriptionAvailable(false),
    Property::ServerKeepAlive(30),
    Property::ResponseInformation("replies/"),
    Property::ServerReference("elsewhere"),
    METHOD,
    Property::AuthenticationData(b"token"),
];

fn block<'a>(properties: impl IntoIterator<Item = Property<'a>>) -> Vec<u8> {
    let mut out = Vec::new();
    properties.into_iter().for_each(|property| property.encode(&mut out).unwrap());
    out
}

fn encode(packet: &Packet<'_>, version: Version) -> Vec<u8> {
    let mut out = Vec::new();
    packet.encode(version, &mut out).unwrap();
    out
}

fn decode(bytes: &[u8], version: Version) -> Result<Packet<'_>, DecodeError> {
    let (packet, len) = Packet::parse(bytes, version)?.expect("a whole packet");
    assert_eq!(len, bytes.len());
    Ok(packet)
}

fn frame(first_byte: u8, body: &[u8]) -> Vec<u8> {
    [&[first_byte, u8::try_from(body.len()).unwrap()], body].concat()
}

/// Calls `visit` with a packet of each type, holding all that `version` lets it hold.
fn each_packet(version: Version, mut visit: impl FnMut(Packet<'_>)) {
    use PropertyScope as Scope;
    let all = |scope| {
        let valid = |property: &Property<'_>| version.is_v5() && property.id().is_valid_in(scope);
        block(PROPERTIES.into_iter().filter(valid))
    };
    let [connect, will, connack, publish, ack, subscribe, unsubscribe, disconnect, auth] = &[
        Scope::Connect,
        Scope::Will,
        Scope::ConnAck,
        Scope::Publish,
        Scope::Ack,
        Scope::Subscribe,
        Scope::Unsubscribe,
        Scope::Disconnect,
        Scope::Auth,
    ]
    .map(all);
    let of = Properties::from_encoded;
    let reason = |reason| if version.is_v5() { reason } else { ReasonCode::Success };
    let (qos, topic, payload, packet_id) = (Qos::ExactlyOnce, "a/é/c", &[0xAB; 200], ID);
    let acked = |code| Ack { packet_id, reason: reason(code), properties: of(ack) };
    let options = SubscribeOptions::from_byte(if version.is_v5() { 0x2D } else { 1 }).unwrap();
    let filters = [("a/+/#", options), ("$share/g/t", qos.into())]
        .map(|(filter, options)| Subscription { filter, options });
    let granted = [ReasonCode::GrantedQos1, ReasonCode::UnspecifiedError];
    let removed = [ReasonCode::Success, ReasonCode::NoSubscriptionExisted];
    let packets = [
        Packet::Connect(Connect {
            keep_alive: 60,
            properties: of(connect),
            will: Some(Will { qos, retain: true, properties: of(will), topic, payload }),
            username: Some("user"),
            password: Some(b"secret"),
            ..Connect::new(version, "client")
        }),
        Packet::ConnAck(ConnAck {
            session_present: version != V31,
            reason: ReasonCode::Success,
            properties: of(connack),
        }),
        Packet::ConnAck(ConnAck::new(ReasonCode::BadUserNameOrPassword)),
        Packet::Publish(Publish { topic, ..Publish::default() }),
        Packet::Publish(Publish {
            dup: true,
            qos,
            retain: true,
            topic,
            packet_id: Some(ID),
            properties: of(publish),
            payload,
        }),
        Packet::PubAck(Ack::new(ID, ReasonCode::Success)),
        Packet::PubAck(acked(ReasonCode::NoMatchingSubscribers)),
        Packet::PubRec(acked(ReasonCode::QuotaExceeded)),
        Packet::PubRel(acked(ReasonCode::PacketIdentifierNotFound)),
        Packet::PubComp(acked(ReasonCode::Success)),
        Packet::Subscribe(Subscribe {
            packet_id,
            properties: of(subscribe),
            filters: (&filters).into(),
        }),
        Packet::SubAck(SubAck { packet_id, properties: of(ack), reasons: (&granted).into() }),
        Packet::Unsubscribe(Unsubscribe {
            packet_id,
            properties: of(unsubscribe),
            filters: (&["a/#", "+"]).into(),
        }),
        Packet::UnsubAck(UnsubAck {
            packet_id,
            properties: of(ack),
            reasons: if version.is_v5() { (&removed).into() } else { List::EMPTY },
        }),
        Packet::PingReq,
        Packet::PingResp,
        Packet::Disconnect(Disconnect {
            reason: reason(ReasonCode::SessionTakenOver),
            properties: of(disconnect),
        }),
    ];
    packets.into_iter().for_each(&mut visit);
    if version.is_v5() {
        visit(Packet::Auth(Auth { reason: ReasonCode::ReAuthenticate, properties: of(auth) }));
    }
}

#[test]
fn every_packet_survives_a_round_trip_and_waits_for_its_last_byte() {
    for version in [V31, V311, V5] {
        each_packet(version, |packet| {
            let bytes = encode(&packet, version);
            assert_eq!(decode(&bytes, version), Ok(packet));
            for len in 0..bytes.len() {
                assert_eq!(Packet::parse(&bytes[..len], version), Ok(None));
            }
        });
    }
}

#[test]
fn rumqttc_rewrites_every_v311_packet_byte_for_byte() {
    each_packet(V311, |packet| {
        let ours = encode(&packet, V311);
        let read = v4::Packet::read(&mut BytesMut::from(&ours[..]), usize::MAX).unwrap();
        let mut theirs = BytesMut::new();
        read.write(&mut theirs, usize::MAX).unwrap();
        assert_eq!(ours, theirs, "{packet:?}");
    });
}

#[test]
fn rumqttc_rewrites_every_v5_packet_with_the_same_content() {
    each_packet(V5, |packet| {
        // rumqttc cannot read AUTH.
        if packet.packet_type() == PacketType::Auth {
            return;
        }
        let mut ours = encode(&packet, V5);
        let read = v5::Packet::read(&mut BytesMut::from(&ours[..]), None).unwrap();
        let mut theirs = BytesMut::new();
        read.write(&mut theirs, None).unwrap();
        // Properties may come back in another order, so compare the bytes as a multiset.
        let mut theirs = encode(&decode(&theirs, V5).unwrap(), V5);
        ours.sort_unstable();
        theirs.sort_unstable();
        assert_eq!(ours, theirs, "{packet:?}");
    });
}

#[test]
fn bad_packets_get_the_reason_code_that_the_specification_gives() {
    use ReasonCode::*;
    let cases: &[(&str, u8, &[u8], ReasonCode)] = &[
        ("type 0", 0x00, b"", MalformedPacket),
        ("QoS 3", 0x36, b"\0\x01a\0\x01\0", MalformedPacket),
        ("DUP at QoS 0", 0x38, b"\0\x01a\0", MalformedPacket),
        ("packet id 0", 0x32, b"\0\x01a\0\0\0", ProtocolError),
        ("wildcard", 0x30, b"\0\x01#\0", TopicNameInvalid),
        ("null character", 0x30, b"\0\x01\0\0", MalformedPacket),
        ("surrogate", 0x30, b"\0\x03\xed\xa0\x80\0", MalformedPacket),
        ("no topic and no alias", 0x30, b"\0\0\0", ProtocolError),
        ("alias 0", 0x30, b"\0\x01a\x03\x23\0\0", TopicAliasInvalid),
        ("format 2", 0x30, b"\0\x01a\x02\x01\x02", ProtocolError),
        ("wildcard response topic", 0x30, b"\0\x01a\x04\x08\0\x01+", ProtocolError),
        ("property twice", 0x30, b"\0\x01a\x04\x01\0\x01\0", ProtocolError),
        ("foreign property", 0x30, b"\0\x01a\x02\x24\0", MalformedPacket),
        ("unknown property", 0x30, b"\0\x01a\x02\x7f\0", MalformedPacket),
        ("properties past the end", 0x30, b"\0\x01a\x09\x01\0", MalformedPacket),
        ("padded property length", 0x30, b"\0\x01a\x80\0", MalformedPacket),
        ("PUBREL flags", 0x60, b"\0\x01", MalformedPacket),
        ("foreign reason", 0x40, b"\0\x01\x8e", ProtocolError),
        ("no filter", 0x82, b"\0\x01\0", ProtocolError),
        ("bad filter", 0x82, b"\0\x01\0\0\x02a#\0", MalformedPacket),
        ("reserved option", 0x82, b"\0\x01\0\0\x01a\x40", MalformedPacket),
        ("retain handling 3", 0x82, b"\0\x01\0\0\x01a\x30", ProtocolError),
        ("shared no-local", 0x82, b"\0\x01\0\0\x0a$share/g/t\x04", ProtocolError),
        ("share with no filter", 0x82, b"\0\x01\0\0\x08$share/g\0", MalformedPacket),
        ("two identifiers", 0x82, b"\0\x01\x04\x0b\x01\x0b\x02\0\x01a\0", ProtocolError),
        ("PINGREQ with a body", 0xC0, b"\0", MalformedPacket),
        ("AUTH with no method", 0xF0, b"\x18\0", ProtocolError),
        ("level 6", 0x10, b"\0\x04MQTT\x06\x02\0\0\0\0\0", UnsupportedProtocolVersion),
        ("reserved flag", 0x10, b"\0\x04MQTT\x05\x03\0\0\0\0\0", MalformedPacket),
        ("will QoS with no will", 0x10, b"\0\x04MQTT\x05\x08\0\0\0\0\0", MalformedPacket),
        ("receive maximum 0", 0x10, b"\0\x04MQTT\x05\x02\0\0\x03\x21\0\0\0\0", ProtocolError),
        ("data with no method", 0x10, b"\0\x04MQTT\x05\x02\0\0\x03\x16\0\0\0\0", ProtocolError),
        ("session with a refusal", 0x20, b"\x01\x87\0", MalformedPacket),
    ];
    for &(name, first_byte, body, expected) in cases {
        let error = decode(&frame(first_byte, body), V5).expect_err(name);
        assert_eq!(error.reason_code(), expected, "{name}: {error}");
    }
}

#[test]
fn a_length_is_known_before_the_body_and_has_four_bytes_at_most() {
    let header = FixedHeader::parse(b"\x30\xff\xff\xff\x7f").unwrap().unwrap();
    assert_eq!((header.header_len(), header.remaining_len()), (5, MAX_REMAINING_LEN));
    assert_eq!(FixedHeader::parse(b"\x30\xff\xff\xff\xff"), Err(DecodeError::OverlongInteger));
}

#[test]
fn older_versions_keep_their_own_rules() {
    let padded_ping = b"\xc0\x80\0";
    assert_eq!(decode(padded_ping, V311), Ok(Packet::PingReq));
    assert!(decode(padded_ping, V5).is_err());
    let resent_pubrel = b"\x6a\x02\0\x01";
    assert!(decode(resent_pubrel, V31).is_ok());
    assert!(decode(resent_pubrel, V311).is_err());
    assert!(decode(&frame(0x10, b"\0\x06MQIsdp\x03\xc2\0\0\0\x01c"), V31).is_ok());
    assert!(decode(&frame(0x10, b"\0\x04MQTT\x04\x42\0\0\0\0\0\0"), V311).is_err());
    assert!(decode(&frame(0x82, b"\0\x01\0\x01a\x04"), V311).is_err());
    assert!(decode(b"\xf0\0", V311).is_err());
}

#[test]
fn bridge_levels_are_recognised() {
    for (version, level) in [(V31, 0x83), (V311, 0x84)] {
        let connect = Packet::Connect(Connect { bridge: true, ..Connect::new(version, "b") });
        let bytes = encode(&connect, version);
        assert_eq!(bytes[4 + version.protocol_name().len()], level);
        assert_eq!(decode(&bytes, V5), Ok(connect));
    }
}

#[test]
fn refusals_reach_older_peers_in_their_own_codes() {
    assert_eq!(encode(&Packet::ConnAck(ConnAck::new(ReasonCode::Banned)), V311), b"\x20\x02\0\x05");
    let reasons = (&[ReasonCode::QuotaExceeded]).into();
    let suback = SubAck { packet_id: ID, properties: Properties::EMPTY, reasons };
    assert_eq!(encode(&Packet::SubAck(suback), V311), b"\x90\x03\x12\x34\x80");
    let too_new = Packet::ConnAck(ConnAck::new(ReasonCode::UnsupportedProtocolVersion));
    assert_eq!(decode(&encode(&too_new, V311), V5), Ok(too_new));
}

#[test]
fn a_plain_acknowledgement_carries_its_reason_only_in_v5() {
    let mut out = Vec::new();
    AckKind::PubAck.encode(ID, ReasonCode::NoMatchingSubscribers, V5, &mut out);
    AckKind::PubRel.encode(ID, ReasonCode::PacketIdentifierNotFound, V311, &mut out);
    assert_eq!(out, b"\x40\x03\x12\x34\x10\x62\x02\x12\x34");
}

#[test]
fn an_alias_stands_in_for_a_topic_and_only_a_server_sends_identifiers() {
    let bytes = frame(0x30, b"\0\0\x07\x23\0\x07\x0b\x01\x0b\x02");
    let Ok(Packet::Publish(publish)) = decode(&bytes, V5) else { panic!("not a PUBLISH") };
    assert_eq!(publish.properties.topic_alias(), Some(7));
    assert!(publish.properties.subscription_identifiers().eq([1, 2]));
    assert_eq!(publish.check_from_client(), Err(DecodeError::SubscriptionIdFromClient));
}

#[test]
fn each_property_knows_its_length_and_its_bytes() {
    let bytes = block(PROPERTIES);
    assert!(Properties::from_encoded(&bytes).iter().eq(PROPERTIES));
    for (property, raw) in Properties::from_encoded(&bytes).iter_raw() {
        assert_eq!((block([property]).as_slice(), property.encoded_len()), (raw, raw.len()));
    }
}

#[test]
fn what_does_not_fit_leaves_the_buffer_as_it_was() {
    let long = "x".repeat(MAX_STRING_LEN + 1);
    let mut out = vec![1];
    assert_eq!(Property::UserProperty("a", &long).encode(&mut out), Err(EncodeError::FieldTooLong));
    assert_eq!(Connect::new(V5, &long).encode(&mut out), Err(EncodeError::FieldTooLong));
    assert_eq!(PublishHead::default().encode(V5, usize::MAX, &mut out), Err(EncodeError::TooLarge));
    assert_eq!(out, [1]);
}

#[test]
fn wildcards_must_fill_a_level_of_a_filter() {
    for filter in ["#", "+", "/", "/#", "a/+/b", "+/+/#", "a//b"] {
        assert!(is_valid_filter(filter), "{filter}");
    }
    for filter in ["", "a#", "#/a", "#/#", "a/#/", "a+", "+a/b", "a\0"] {
        assert!(!is_valid_filter(filter), "{filter}");
    }
}

#[test]
fn a_forbidden_character_is_found_anywhere_in_a_topic() {
    for len in 1..50 {
        assert!(is_valid_topic(&"a".repeat(len)));
        for (at, forbidden) in (0..len).flat_map(|at| ["+", "#", "\0"].map(|text| (at, text))) {
            assert!(!is_valid_topic(&("a".repeat(at) + forbidden + &"a".repeat(len - at - 1))));
        }
    }
}

fn versions() -> impl Strategy<Value = Version> {
    prop::sample::select(&[V31, V311, V5][..])
}

/// Whatever decodes must mean the same once it has been encoded again.
fn decodes_stably(bytes: &[u8], version: Version) {
    if let Ok(Some((packet, _))) = Packet::parse(bytes, version) {
        assert_eq!(decode(&encode(&packet, version), version), Ok(packet));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1883),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_head_with_its_id_filled_in_and_its_payload_is_a_publish(
        version in versions(),
        topic in "[a-z/$é]{1,80}",
        qos in 0..3u8,
        value in "[ -~]{0,200}",
        payload_len in prop_oneof![0..200usize, 16_100..16_400usize],
    ) {
        let qos = Qos::from_u8(qos).unwrap();
        let own = block([Property::UserProperty("k", &value)]);
        let extra = block([Property::SubscriptionIdentifier(70_000)]);
        let payload = vec![7; payload_len];
        let head = PublishHead {
            qos,
            topic: &topic,
            properties: &own,
            extra_properties: &extra,
            ..PublishHead::default()
        };
        let mut out = vec![0];
        let layout = head.encode(version, payload_len, &mut out).unwrap();
        layout.set_packet_id(&mut out[1..], ID);
        out.extend_from_slice(&payload);
        prop_assert_eq!(layout.len, head.encoded_len(version, payload_len));

        let joined = if version.is_v5() { [own, extra].concat() } else { Vec::new() };
        let publish = Publish {
            qos,
            topic: &topic,
            packet_id: (qos != Qos::AtMostOnce).then_some(ID),
            properties: Properties::from_encoded(&joined),
            payload: &payload,
            ..Publish::default()
        };
        prop_assert_eq!(publish.encoded_len(version), out.len() - 1);
        prop_assert_eq!(decode(&out[1..], version), Ok(Packet::Publish(publish)));
    }

    #[test]
    fn arbitrary_bytes_never_panic(
        version in versions(),
        body in vec(prop_oneof![0..4u8, any::<u8>()], 0..24),
    ) {
        decodes_stably(&body, version);
        (0..=u8::MAX).for_each(|first_byte| decodes_stably(&frame(first_byte, &body), version));
    }

    #[test]
    fn damaged_packets_never_panic(
        version in versions(),
        damage in vec(any::<(usize, u8)>(), 1..4),
    ) {
        each_packet(version, |packet| {
            let mut bytes = encode(&packet, version);
            let len = bytes.len();
            damage.iter().for_each(|&(at, byte)| bytes[at % len] = byte);
            decodes_stably(&bytes, version);
        });
    }
}
