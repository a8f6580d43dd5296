//! The codec against the specification's rules, against fe2o3-amqp, and against arbitrary bytes.

use fe2o3_amqp_types as peer;
use peer::messaging::message::__private::{Deserializable, Serializable};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::Value as PeerValue;

use super::*;

pub(super) fn bytes_of(value: impl Encode) -> Vec<u8> {
    let mut out = Vec::new();
    value.encode(&mut out);
    out
}

pub(super) fn parse(bytes: &[u8]) -> Result<Value<'_>, DecodeError> {
    let (value, rest) = Value::parse(bytes)?;
    assert!(rest.is_empty());
    Ok(value)
}

/// Calls `visit` with frames that between them set every field to something other than its default.
fn each_frame(mut visit: impl FnMut(Frame<'_>)) {
    let (mut a, mut b, mut c) = (Vec::new(), Vec::new(), Vec::new());
    let properties = Map::build(&mut a, |map| {
        map.entry(Symbol("product"), "tercet");
    });
    let filter = Map::build(&mut b, |map| {
        map.value(Symbol("from")).described(Symbol("mq:from")).value("first");
    });
    let unsettled = Map::build(&mut c, |map| {
        map.entry(&b"tag"[..], DeliveryState::ACCEPTED);
    });
    let (offered_capabilities, desired_capabilities) =
        (Symbols::new(&["a", "b"]), Symbols::new(&["c"]));
    let long = "x".repeat(300);
    let error = Some(ErrorInfo { info: properties, ..ErrorInfo::new(Condition::NotFound, &long) });
    let (handle, id) = (Handle(7), Serial(u32::MAX));
    let source = Some(Source {
        address: Some("/queues/q"),
        durable: Durability::UnsettledState,
        expiry_policy: ExpiryPolicy::Never,
        timeout: 9,
        dynamic: true,
        dynamic_node_properties: properties,
        filter,
        distribution_mode: Some(DistributionMode::Copy),
        default_outcome: Some(DeliveryState::RELEASED),
        outcomes: Symbols::new(&["amqp:accepted:list"]),
        capabilities: Symbols::new(&["queue"]),
    });
    let target = Some(TargetKind::Node(Target {
        address: Some("/topics/t"),
        durable: Durability::Configuration,
        expiry_policy: ExpiryPolicy::LinkDetach,
        timeout: 8,
        dynamic: true,
        dynamic_node_properties: properties,
        capabilities: Symbols::new(&["topic"]),
    }));
    let disposition = |state: DeliveryState<'static>| Disposition {
        state: Some(state),
        ..Disposition::default()
    };
    let performatives: [Performative<'_>; 14] = [
        Open {
            container_id: "c",
            hostname: Some("h"),
            max_frame_size: 512,
            channel_max: 3,
            idle_time_out: Some(2000),
            outgoing_locales: Symbols::new(&["en"]),
            incoming_locales: Symbols::new(&["de"]),
            offered_capabilities,
            desired_capabilities,
            properties,
        }
        .into(),
        Begin {
            remote_channel: Some(1),
            next_outgoing_id: id,
            incoming_window: 2,
            outgoing_window: 300,
            handle_max: handle,
            offered_capabilities,
            desired_capabilities,
            properties,
        }
        .into(),
        Attach {
            name: "link",
            handle,
            role: Role::Receiver,
            snd_settle_mode: SenderSettleMode::Settled,
            rcv_settle_mode: ReceiverSettleMode::Second,
            source,
            target,
            unsettled: Some(unsettled),
            incomplete_unsettled: true,
            initial_delivery_count: Some(id),
            max_message_size: Some(1 << 40),
            offered_capabilities,
            desired_capabilities,
            properties,
        }
        .into(),
        Flow {
            next_incoming_id: Some(id),
            incoming_window: 1,
            next_outgoing_id: Serial(2),
            outgoing_window: 3,
            handle: Some(handle),
            delivery_count: Some(Serial(4)),
            link_credit: Some(5),
            available: Some(0),
            drain: true,
            echo: true,
            properties,
        }
        .into(),
        Transfer {
            handle,
            delivery_id: Some(id),
            delivery_tag: Some(b"tag"),
            message_format: Some(0),
            settled: Some(false),
            more: true,
            rcv_settle_mode: Some(ReceiverSettleMode::First),
            resume: true,
            aborted: true,
            batchable: true,
            state: Some(Received { section_number: 1, section_offset: 2 }.into()),
        }
        .into(),
        Disposition {
            role: Role::Receiver,
            first: id,
            last: Some(Serial(1)),
            settled: true,
            batchable: true,
            state: Some(
                Modified {
                    delivery_failed: true,
                    undeliverable_here: true,
                    message_annotations: properties,
                }
                .into(),
            ),
        }
        .into(),
        disposition(DeliveryState::ACCEPTED).into(),
        disposition(DeliveryState::rejected(ErrorInfo::new(Condition::Other("x:y"), "no"))).into(),
        Transfer::default().into(),
        Attach::default().into(),
        Detach { handle, closed: true, error }.into(),
        End { error }.into(),
        Close { error }.into(),
        Close::default().into(),
    ];
    for performative in performatives {
        let payload =
            if performative.descriptor() == Descriptor::Transfer { &b"payload"[..] } else { &[] };
        visit(Frame::Amqp { channel: 258, performative, payload });
    }
    let sasl: [SaslFrame<'_>; 5] = [
        SaslMechanisms { mechanisms: Symbols::new(&["PLAIN", "ANONYMOUS"]) }.into(),
        SaslInit {
            mechanism: Symbol("PLAIN"),
            initial_response: Some(b"\0u\0p"),
            hostname: Some("h"),
        }
        .into(),
        SaslChallenge { challenge: b"?" }.into(),
        SaslResponse { response: b"!" }.into(),
        SaslOutcome { code: SaslCode::SysTemporary, additional_data: Some(b".") }.into(),
    ];
    sasl.into_iter().map(Frame::Sasl).chain([Frame::Empty]).for_each(visit);
}

fn encode_frame(frame: &Frame<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    frame.encode(&mut out);
    out
}

fn message_with_every_section() -> Vec<u8> {
    let mut out = bytes_of(Header { durable: true, ttl: Some(5000), ..Header::default() });
    let section = |kind, out: &mut Vec<u8>, key: &str| {
        encode_map_section(kind, out, |map| {
            map.entry(Symbol(key), 1_i64).entry(Symbol("x-opt-offset"), 2_i64);
        });
    };
    section(Descriptor::DeliveryAnnotations, &mut out, "x-opt-hop");
    section(Descriptor::MessageAnnotations, &mut out, "x-opt-key");
    Properties {
        message_id: Some(MessageId::Uuid(Uuid([9; 16]))),
        user_id: Some(b"user"),
        to: Some("to"),
        subject: Some("subject"),
        reply_to: Some("reply"),
        correlation_id: Some(MessageId::Ulong(3)),
        content_type: Some(Symbol("text/plain")),
        content_encoding: Some(Symbol("gzip")),
        absolute_expiry_time: Some(Timestamp(2)),
        creation_time: Some(Timestamp(1)),
        group_id: Some("group"),
        group_sequence: Some(Serial(4)),
        reply_to_group_id: Some("replies"),
    }
    .encode(&mut out);
    encode_map_section(Descriptor::ApplicationProperties, &mut out, |map| {
        map.entry("unit", "C").entry("reading", -42_i32);
    });
    encode_data_head(300, &mut out);
    out.extend_from_slice(&[7; 300]);
    section(Descriptor::Footer, &mut out, "x-opt-digest");
    out
}

#[test]
fn every_frame_survives_a_round_trip_and_waits_for_its_last_byte() {
    each_frame(|frame| {
        let bytes = encode_frame(&frame);
        assert_eq!(Frame::parse(&bytes), Ok(Some((frame, bytes.len()))));
        assert!((0..bytes.len()).all(|len| Frame::parse(&bytes[..len]) == Ok(None)));
    });
}

#[test]
fn fe2o3_reads_and_rewrites_every_field_of_every_frame() {
    macro_rules! via {
        ($type:ty, $ours:expr) => {
            serde_amqp::to_vec(&serde_amqp::from_slice::<$type>(&bytes_of($ours)).unwrap()).unwrap()
        };
    }
    each_frame(|frame| match frame {
        Frame::Amqp { performative, .. } => {
            let theirs = via!(peer::performatives::Performative, performative);
            assert_eq!(Performative::decode(&theirs), Ok((performative, &[][..])));
        }
        Frame::Sasl(sasl) => {
            let theirs = match sasl {
                SaslFrame::Mechanisms(_) => via!(peer::sasl::SaslMechanisms, sasl),
                SaslFrame::Init(_) => via!(peer::sasl::SaslInit, sasl),
                SaslFrame::Challenge(_) => via!(peer::sasl::SaslChallenge, sasl),
                SaslFrame::Response(_) => via!(peer::sasl::SaslResponse, sasl),
                SaslFrame::Outcome(_) => via!(peer::sasl::SaslOutcome, sasl),
            };
            assert_eq!(SaslFrame::decode(&theirs), Ok(sasl));
        }
        Frame::Empty => {}
    });
}

#[test]
fn fe2o3_reads_and_rewrites_every_section() {
    type PeerMessage = peer::messaging::Message<peer::messaging::Body<PeerValue>>;
    let bytes = message_with_every_section();
    let Deserializable::<PeerMessage>(read) = serde_amqp::from_slice(&bytes).unwrap();
    assert_eq!(read.properties.as_ref().unwrap().subject.as_deref(), Some("subject"));
    let theirs = serde_amqp::to_vec(&Serializable(read)).unwrap();
    let (ours, theirs) = (Message::decode(&bytes).unwrap(), Message::decode(&theirs).unwrap());
    macro_rules! same {
        ($($name:ident),*) => {$(assert_eq!(ours.$name.unwrap().value, theirs.$name.unwrap().value);)*};
    }
    same!(header, delivery_annotations, message_annotations, properties);
    same!(application_properties, body, footer);
}

#[test]
fn a_message_is_passed_on_with_new_annotations_and_the_same_bare_bytes() {
    let bytes = message_with_every_section();
    let message = Message::decode(&bytes).unwrap();
    let header = Header { delivery_count: 1, ..Header::default() };
    let mut out = Vec::new();
    message.encode_head(Some(&header), &[("x-opt-offset", Data::Long(99))], &mut out);
    out.extend_from_slice(message.tail());

    let passed = Message::decode(&out).unwrap();
    assert_eq!(out[passed.bare_range()], bytes[message.bare_range()]);
    assert_eq!((passed.header.unwrap().value, passed.delivery_annotations), (header, None));
    let annotations = passed.message_annotations.unwrap().value.named();
    let annotations = annotations.map(|(key, value)| (key, value.as_i64().unwrap()));
    assert!(annotations.eq([("x-opt-key", 1), ("x-opt-offset", 99)]));
    assert!(passed.footer.is_some());
}

#[test]
fn a_body_is_one_value_or_a_run_of_one_kind() {
    let (data, sequence, value) = (&b"\0Su\xa0\x01a"[..], &b"\0Sv\x45"[..], &b"\0Sw\x40"[..]);
    let body = |bytes| Message::decode(bytes).unwrap().body.unwrap().value;
    let (two_data, two_lists) = (data.repeat(2), sequence.repeat(2));
    assert!(matches!(body(data), Body::Data(run) if run.single() == Some(b"a")));
    assert!(matches!(body(&two_data), Body::Data(run) if run.clone().eq([b"a"; 2])));
    assert!(matches!(body(&two_lists), Body::Sequence(run) if run.clone().count() == 2));
    assert!(matches!(body(&two_data), Body::Data(run) if run.single().is_none()));
    assert_eq!(body(value), Body::Value(Value::NULL));
    for pair in [[value, value], [data, sequence], [sequence, value], [data, b"\0Sp\x45"]] {
        assert!(matches!(Message::decode(&pair.concat()), Err(DecodeError::MisplacedSection(_))));
    }
    let numbered = DecodeError::InvalidKey(Descriptor::ApplicationProperties);
    assert_eq!(Message::decode(b"\0St\xc1\x03\x02\x44\x40"), Err(numbered));
}

#[test]
fn every_legal_encoding_of_a_performative_means_the_same() {
    let detach = Performative::Detach(Detach { handle: Handle(0), ..Detach::default() });
    for bytes in [
        &b"\0\x53\x16\xc0\x02\x01\x43"[..],
        b"\0\xa3\x10amqp:detach:list\xc0\x05\x03\x52\0\x42\x40",
        b"\0\x80\0\0\0\0\0\0\0\x16\xd0\0\0\0\x0b\0\0\0\x02\x70\0\0\0\0\x56\0",
        b"\0\x53\x16\xc0\x07\x04\x43\x40\x40\xa1\x01x",
    ] {
        assert_eq!(Performative::decode(bytes), Ok((detach, &[][..])));
    }
    let missing = DecodeError::MissingField(Descriptor::Detach, "handle");
    assert_eq!(Performative::decode(b"\0\x53\x16\x45"), Err(missing));
}

#[test]
fn a_multiple_field_is_one_symbol_or_an_array() {
    let offer = SaslFrame::Mechanisms(SaslMechanisms { mechanisms: Symbols::new(&["A"]) });
    assert_eq!(SaslFrame::decode(b"\0\x53\x40\xc0\x04\x01\xa3\x01A"), Ok(offer));
    assert_eq!(SaslFrame::decode(b"\0\x53\x40\xc0\x07\x01\xe0\x04\x01\xa3\x01A"), Ok(offer));
    assert!(SaslFrame::decode(b"\0\x53\x40\xc0\x05\x01\xe0\x02\x09\x40").is_err());
}

#[test]
fn a_coordinator_and_a_selector_are_recognised() {
    let mut scratch = Vec::new();
    let filter = Map::build(&mut scratch, |map| {
        map.value(Symbol("jms-selector")).described(0x468C_0000_0004_u64).value("a > 1");
    });
    let source = Some(Source { filter, ..Source::default() });
    let attach =
        Attach { source, target: Some(Coordinator::default().into()), ..Attach::default() };
    let bytes = bytes_of(attach);
    let Ok((Performative::Attach(read), _)) = Performative::decode(&bytes) else { panic!() };
    assert_eq!(read, attach);
    let selector = read.source.unwrap().filters().find(Filter::is_selector).unwrap();
    assert_eq!(selector.value.as_str(), Some("a > 1"));
}

#[test]
fn protocol_headers_are_named_as_early_as_they_can_be() {
    use ProtocolHeader::*;
    for (bytes, expected) in [
        (&ProtocolHeader::AMQP[..], Some(Amqp)),
        (&ProtocolHeader::SASL, Some(Sasl)),
        (&ProtocolHeader::TLS, Some(Tls)),
        (b"AMQP\0\0\x09\x01", Some(Legacy)),
        (b"AMQP\0\x02\0\0", Some(UnknownVersion)),
        (b"\x16\x03\x01", Some(TlsHandshake)),
        (b"GET", Some(Foreign)),
        (b"AMQP\0", None),
    ] {
        assert_eq!(ProtocolHeader::parse(bytes), expected);
    }
}

#[test]
fn a_frame_header_must_agree_with_itself() {
    for bad in [
        b"\0\0\0\x07\x02\0\0\0",
        b"\0\0\0\x08\x01\0\0\0",
        b"\0\0\0\x08\x03\0\0\0",
        b"\0\0\0\x08\x02\x02\0\0",
    ] {
        assert_eq!(FrameHeader::parse(bad).unwrap_err().condition(), Condition::FramingError);
    }
    assert_eq!(Frame::parse(b"\0\0\0\x0c\x03\0\0\0more"), Ok(Some((Frame::Empty, 12))));
}

#[test]
fn a_transfer_is_cut_to_the_frame_size() {
    for len in 480..520 {
        let mut out = Vec::new();
        let carried = Transfer::default().encode_part(0, len, MIN_MAX_FRAME_SIZE, &mut out);
        out.resize(out.len() + carried, 7);
        let header = FrameHeader::parse(&out).unwrap().unwrap();
        let (transfer, payload) = Transfer::decode(header.body(&out).unwrap()).unwrap();
        assert_eq!((transfer.more, payload.len()), (carried < len, carried));
        assert!(if transfer.more { out.len() == 512 } else { out.len() <= 512 });
    }
}

#[test]
fn serial_numbers_wrap() {
    let range =
        Disposition { first: Serial(u32::MAX), last: Some(Serial(1)), ..Default::default() };
    assert!(range.covers(Serial(0)) && !range.covers(Serial(2)));
    assert!(Serial(u32::MAX).is_before(Serial(u32::MAX).next()));
}

/// Writes a value again from its meaning alone, so that every decoder and encoder takes part.
pub(super) fn rewrite(value: Value<'_>, writer: &mut Writer<'_>) {
    match value.data() {
        Data::List(list) => writer.list(|inner| list.iter().for_each(|item| rewrite(item, inner))),
        Data::Map(map) => writer.map(|inner| {
            map.iter().flat_map(<[_; 2]>::from).for_each(|item| rewrite(item, inner));
        }),
        Data::Described(descriptor, value) => {
            rewrite(value, writer.described(descriptor.data()));
            writer
        }
        Data::Array(array) => {
            assert_eq!(array.iter().count(), array.len());
            writer.value(array)
        }
        data => writer.value(data),
    };
}

/// Whatever decodes must mean the same once it has been encoded again.
fn decodes_stably(bytes: &[u8]) {
    if let Ok(Some((frame, _))) = Frame::parse(bytes) {
        assert_eq!(Frame::parse(&encode_frame(&frame)).unwrap().unwrap().0, frame);
    }
    if let Ok((value, _)) = Value::parse(bytes) {
        let mut out = Vec::new();
        rewrite(value, &mut Writer::new(&mut out));
        assert_eq!(parse(&out), Ok(value));
    }
    if let Ok(message) = Message::decode(bytes) {
        let mut out = Vec::new();
        message.encode_head(None, &[("x-opt-id", Data::Null)], &mut out);
        out.extend_from_slice(message.tail());
        assert_eq!(Message::decode(&out).unwrap().tail(), message.tail());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5672),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_bytes_never_panic(
        bytes in vec(prop_oneof![0..6u8, 0x40..0x57u8, any::<u8>()], 0..24),
    ) {
        (0..=u8::MAX).for_each(|code| decodes_stably(&[&[code], &bytes[..]].concat()));
    }

    #[test]
    fn damaged_frames_and_messages_never_panic(damage in vec(any::<(usize, u8)>(), 1..4)) {
        let check = |mut bytes: Vec<u8>| {
            let len = bytes.len();
            damage.iter().for_each(|&(at, byte)| bytes[at % len] = byte);
            decodes_stably(&bytes);
            decodes_stably(&bytes[FrameHeader::LEN..]);
        };
        check(message_with_every_section());
        each_frame(|frame| check(encode_frame(&frame)));
    }
}
