//! Opening, keeping alive, refusing and closing.

use super::*;
use crate::protocol::Cause;

/// All that a client sends, with SASL, to publish one message.
fn pipelined() -> Vec<u8> {
    let mut bytes = ProtocolHeader::SASL.to_vec();
    SaslInit { mechanism: Symbol("ANONYMOUS"), ..SaslInit::default() }.encode_frame(0, &mut bytes);
    bytes.extend(ProtocolHeader::AMQP);
    Open { container_id: "client", ..Open::default() }.encode_frame(0, &mut bytes);
    Begin::default().encode_frame(0, &mut bytes);
    sender(Some("/topics/a")).encode_frame(0, &mut bytes);
    let message = data(b"hello");
    transfer(0).encode_head(0, message.len(), &mut bytes);
    bytes.extend(message);
    bytes
}

#[test]
fn a_client_may_pipeline_everything_or_send_a_byte_at_a_time() {
    let bytes = pipelined();
    let outputs = [bytes.len(), 1].map(|size| {
        let mut peer = Peer::new();
        bytes.chunks(size).for_each(|chunk| peer.feed(chunk));
        assert_eq!(peer.connection.client().map(|id| &**id), Some("client"));
        assert_eq!(peer.published[0].payload, "hello");
        peer.output()
    });
    assert_eq!(outputs[0], outputs[1]);
    assert!(outputs[0].starts_with(&ProtocolHeader::SASL));
}

#[test]
fn a_mechanism_that_was_not_offered_fails_sasl() {
    let mut peer = Peer::new();
    peer.feed(&ProtocolHeader::SASL);
    peer.output();
    peer.send(SaslInit { mechanism: Symbol("PLAIN"), ..SaslInit::default() });
    let refusal = SaslOutcome { code: SaslCode::Auth, additional_data: None };
    assert_eq!(peer.frames().pop_front(), Some(Frame::Sasl(refusal.into())));
    assert!(peer.hangup.is_some());
}

#[test]
fn another_protocol_gets_our_header_and_the_log_says_why() {
    for (header, why) in
        [(&b"AMQP\0\0\x09\x01"[..], "0-9-1"), (b"\x16", "TLS"), (b"GET", "not AMQP")]
    {
        let mut peer = Peer::new();
        peer.feed(header);
        assert_eq!(peer.output(), ProtocolHeader::AMQP);
        assert!(matches!(peer.hangup, Some(Hangup::Fault(reason)) if reason.contains(why)));
    }
}

#[test]
fn an_error_before_open_is_told_after_an_open() {
    let mut peer = Peer::new();
    peer.feed(&ProtocolHeader::AMQP);
    peer.output();
    peer.send(Begin::default());
    assert!(matches!(peer.next(), Performative::Open(_)));
    peer.expect_close(Condition::IllegalState);
}

#[test]
fn a_malformed_or_oversize_frame_closes_with_its_condition() {
    for (frame, condition) in [
        (&b"\x7f\xff\xff\xff\x02\0\0\0"[..], Condition::FramingError),
        (b"\0\0\0\x04\x02\0\0\0", Condition::FramingError),
        (b"\0\0\0\x08\x09\0\0\0", Condition::FramingError),
        (b"\0\0\0\x08\x02\x01\0\0", Condition::FramingError),
        (b"\0\0\0\x0e\x02\0\0\0\0\x53\x12\xc0\xff\xff", Condition::DecodeError),
        (b"\0\0\0\x0c\x02\0\0\0\0\x53\x12\x45", Condition::InvalidField),
        (b"\0\0\0\x0c\x02\0\0\x07\0\x53\x17\x45", Condition::IllegalState),
    ] {
        let mut peer = Peer::begun();
        peer.feed(frame);
        peer.expect_close(condition);
    }
}

#[test]
fn damaged_conversations_never_panic() {
    let mut whole = pipelined();
    Attach { handle: Handle(1), ..receiver("#") }.encode_frame(0, &mut whole);
    Flow { handle: Some(Handle(1)), drain: true, echo: true, ..credit(0, 5) }
        .encode_frame(0, &mut whole);
    Detach::default().encode_frame(0, &mut whole);
    End::default().encode_frame(0, &mut whole);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        let mut peer = Peer::new();
        peer.feed(&bytes);
        peer.subscribed(random.bool());
    }
}

#[test]
fn an_idle_timeout_of_two_seconds_gets_a_frame_every_second() {
    let mut peer = Peer::opened(Open { idle_time_out: Some(2000), ..Open::default() });
    for _ in 0..10 {
        let wait = peer.connection.deadline().unwrap() - peer.now.instant;
        assert!(wait <= Duration::from_secs(1));
        peer.pass(wait);
        peer.flush();
        assert_eq!(peer.output(), EMPTY_FRAME);
    }
}

#[test]
fn a_silent_client_is_closed_and_one_that_sends_empty_frames_is_not() {
    let mut peer = Peer::opened(Open::default());
    for _ in 0..10 {
        peer.pass(Duration::from_secs(60));
        peer.feed(&EMPTY_FRAME);
        peer.expect_nothing();
    }
    let last_heard = peer.now.instant;
    while let Some(deadline) = peer.connection.deadline() {
        peer.pass(deadline - peer.now.instant);
        peer.flush();
    }
    assert_eq!(peer.now.instant - last_heard, Duration::from_secs(120));
    peer.expect_close(Condition::ResourceLimitExceeded);
}

#[test]
fn close_is_answered_and_shutdown_is_announced() {
    let mut peer = Peer::begun();
    peer.send(Close::default());
    assert_eq!(peer.next(), Close::default().into());
    assert_eq!(peer.hangup, Some(Hangup::Goodbye));

    let mut peer = Peer::begun();
    peer.call(|connection, cx| _ = connection.close(Cause::Shutdown, &mut Scratch::default(), cx));
    let Performative::Close(close) = peer.next() else { panic!("no close") };
    assert_eq!(close.error.unwrap().condition, Condition::ConnectionForced);
}

#[test]
fn a_refused_link_gets_a_null_terminus_and_a_detach_and_its_session_lives() {
    let mut scratch = Vec::new();
    let filter = Map::build(&mut scratch, |map| {
        map.value(Symbol("s")).described(Symbol("apache.org:xquery-filter:string")).value("a");
    });
    let source = Source { address: Some("a"), ..Source::default() };
    let coordinator = Some(Coordinator::default().into());
    let unsupported = [
        Attach { target: coordinator, ..sender(None) },
        receiver_of(Source { filter, ..source }),
        receiver_of(Source { dynamic: true, durable: Durability::Configuration, ..source }),
        receiver_of(Source { distribution_mode: Some(DistributionMode::Other("x")), ..source }),
    ];
    let others = [
        (sender(Some("/queues/missing")), Condition::NotFound),
        (receiver("/queues/missing"), Condition::NotFound),
        (receiver("/streams/missing"), Condition::NotFound),
        (Attach { source: None, ..receiver("") }, Condition::NotFound),
        (sender(Some("/streams/missing")), Condition::NotFound),
        (sender(Some("/exchanges/x")), Condition::NotFound),
        (sender(Some("/topics/a/+")), Condition::InvalidField),
        (receiver("/topics/a#"), Condition::InvalidField),
        (receiver("$share/g/a"), Condition::InvalidField),
    ];
    let mut peer = Peer::begun();
    peer.attach_sender(Attach { handle: Handle(1), ..sender(Some("a")) });
    let unsupported = unsupported.map(|attach| (attach, Condition::NotImplemented));
    for (attach, condition) in unsupported.into_iter().chain(others) {
        peer.send(attach);
        let Performative::Attach(answer) = peer.next() else { panic!("no attach") };
        assert_eq!((answer.source, answer.target), (None, None));
        peer.expect_detach(condition);
        peer.send(credit(0, 1));
        (0..2).for_each(|_| peer.send(Detach { closed: true, ..Detach::default() }));
        peer.expect_nothing();
    }
    peer.send_on(0, Transfer { handle: Handle(1), ..transfer(0) }, &data(b"x"));
    assert_eq!(peer.published.len(), 1);
    assert!(peer.requests.is_empty());
}

#[test]
fn a_session_error_ends_only_that_session() {
    for (frame, condition) in [
        (Performative::from(receiver("b")), Condition::HandleInUse),
        (Flow { handle: Some(Handle(9)), ..credit(0, 1) }.into(), Condition::UnattachedHandle),
    ] {
        let mut peer = Peer::begun();
        peer.begin(1, WIDE_WINDOW);
        let (channel, _) = peer.attach_receiver(receiver("a"));
        peer.send(frame);
        let Performative::End(end) = peer.next() else { panic!("no end") };
        assert_eq!(end.error.unwrap().condition, condition);
        assert!(matches!(peer.requests[..], [(_, Request::Unsubscribe(c, _))] if c == channel));

        peer.send(credit(0, 1));
        peer.send(End::default());
        peer.expect_nothing();
        peer.send_on(1, Flow { echo: true, ..Flow::default() }, &[]);
        assert_eq!(peer.next_flow().handle, None);
        peer.begin(0, WIDE_WINDOW);
    }
}

#[test]
fn long_encodings_symbolic_descriptors_and_short_lists_are_accepted() {
    let mut body = Vec::new();
    Writer::new(&mut body).described(Symbol("amqp:attach:list")).list(|attach| {
        attach.value("n".repeat(300).as_str()).value(0u32).value(false);
        attach.value(Data::Null).value(Data::Null).value(Data::Null);
        attach.described(Symbol("amqp:target:list")).list(|target| {
            target.value("a");
            (0..5).for_each(|_| _ = target.value(Data::Null));
            target.value(Symbol("topic"));
        });
    });
    let mut peer = Peer::begun();
    let size = u32::try_from(FrameHeader::LEN + body.len()).unwrap().to_be_bytes();
    peer.feed(&[&size[..], &EMPTY_FRAME[size.len()..], &body].concat());
    let Performative::Attach(Attach { target: Some(TargetKind::Node(target)), .. }) = peer.next()
    else {
        panic!("not accepted")
    };
    assert!(target.capabilities.contains("topic"));
}
