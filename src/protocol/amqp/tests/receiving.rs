//! Links that the client receives on.

use super::*;
use crate::buffer::SHARE_FROM;

fn attached(attach: Attach<'_>) -> (Peer, (Channel, Grant)) {
    let mut peer = Peer::begun();
    let link = peer.attach_receiver(attach);
    (peer, link)
}

impl Peer {
    fn deliver_numbered(&mut self, link: (Channel, Grant), numbers: std::ops::Range<u8>) {
        numbers.for_each(|n| assert!(self.deliver(link, &data(&[n]), Qos::AtLeastOnce)));
    }

    fn numbers(&mut self) -> Vec<u8> {
        self.transfers().iter().map(|(_, message)| *message.last().unwrap()).collect()
    }

    fn joined(&mut self) -> Vec<u8> {
        self.transfers().into_iter().flat_map(|(_, part)| part).copied().collect()
    }
}

#[test]
fn an_attach_is_answered_only_once_the_engine_has_subscribed() {
    let mut peer = Peer::begun();
    peer.send(receiver("/topics/a/%2B/%23"));
    peer.send(Flow { echo: true, ..credit(0, 7) });
    peer.expect_nothing();
    assert!(matches!(&peer.requests[..], [(_, Request::Subscribe(_, to))] if to[0].0 == "a/+/#"));
    peer.subscribed(true);
    assert!(matches!(peer.next(), Performative::Attach(_)));
    assert_eq!(peer.next_flow().link_credit, Some(7));

    peer.send(Attach { handle: Handle(1), ..receiver("b") });
    peer.subscribed(false);
    assert!(matches!(peer.next(), Performative::Attach(Attach { source: None, .. })));
    peer.expect_detach(Condition::ResourceLimitExceeded);
}

#[test]
fn credit_granted_while_transfers_are_in_flight_is_not_counted_twice() {
    let (mut peer, link) = attached(receiver("a"));
    peer.send(credit(0, 3));
    peer.deliver_numbered(link, 0..10);
    assert_eq!(peer.numbers(), [0, 1, 2]);
    peer.send(credit(1, 3));
    assert_eq!(peer.numbers(), [3]);
    peer.send(credit(1, 1));
    peer.expect_nothing();
    assert!(peer.connection.kept(link.0) > 0);
    peer.send(credit(4, 100));
    assert_eq!(peer.numbers(), [4, 5, 6, 7, 8, 9]);
    assert_eq!(peer.connection.kept(link.0), 0);
}

#[test]
fn a_drain_sends_what_there_is_and_uses_up_the_rest_across_the_wrap() {
    let (mut peer, link) = attached(receiver("a"));
    peer.send(Flow { drain: true, ..credit(0, u32::MAX - 1) });
    assert_eq!(peer.next_flow().delivery_count, Some(Serial(u32::MAX - 1)));
    peer.deliver_numbered(link, 0..4);
    peer.send(credit(u32::MAX - 1, 3));
    assert_eq!(peer.numbers(), [0, 1, 2]);
    peer.send(Flow { drain: true, ..credit(u32::MAX, 10) });
    assert_eq!(peer.numbers(), [3]);
    let flow = peer.next_flow();
    assert_eq!(
        (flow.delivery_count, flow.link_credit, flow.drain),
        (Some(Serial(9)), Some(0), true)
    );
    peer.deliver_numbered(link, 4..5);
    peer.expect_nothing();
}

#[test]
fn the_sender_settle_mode_decides_what_is_settled() {
    for (snd_settle_mode, granted, settled) in [
        (SenderSettleMode::Settled, Qos::AtMostOnce, [true, true]),
        (SenderSettleMode::Unsettled, Qos::AtLeastOnce, [false, false]),
        (SenderSettleMode::Mixed, Qos::AtLeastOnce, [true, false]),
    ] {
        let (mut peer, link) = attached(Attach { snd_settle_mode, ..receiver("a") });
        assert_eq!(link.1.qos, granted);
        peer.send(credit(0, 2));
        peer.deliver(link, &data(b"x"), Qos::AtMostOnce);
        peer.deliver(link, &data(b"y"), Qos::AtLeastOnce);
        assert!(
            peer.transfers().iter().map(|(transfer, _)| transfer.settled).eq(settled.map(Some))
        );
    }
}

#[test]
fn an_unsettled_outcome_is_settled_for_its_whole_range() {
    let second = Attach { rcv_settle_mode: ReceiverSettleMode::Second, ..receiver("a") };
    let (mut peer, link) = attached(second);
    peer.send(credit(0, 4));
    peer.deliver_numbered(link, 0..4);
    peer.transfers();
    for (first, last) in [(Serial(0), Some(Serial(2))), (Serial(3), None)] {
        let (role, state) = (Role::Receiver, Some(DeliveryState::ACCEPTED));
        let outcome = Disposition { role, first, last, state, ..Disposition::default() };
        peer.send(outcome);
        let settled = Disposition { role: Role::Sender, settled: true, ..outcome };
        assert_eq!(peer.next_disposition(), settled);
        peer.send(Disposition { settled: true, ..outcome });
        peer.expect_nothing();
    }
}

#[test]
fn a_message_is_cut_to_the_frame_size_and_stops_at_the_session_window() {
    let mut peer = Peer::opened(Open { max_frame_size: MIN_MAX_FRAME_SIZE, ..Open::default() });
    peer.begin(0, 2);
    let first = peer.attach_receiver(receiver("a"));
    let second = peer.attach_receiver(Attach { handle: Handle(1), ..receiver("a") });
    peer.send(Flow { incoming_window: 2, ..credit(0, 1) });
    peer.send(Flow { incoming_window: 2, handle: Some(Handle(1)), ..credit(0, 1) });
    let message = data(&Vec::from_iter((0..SHARE_FROM).map(|n| n as u8)));
    peer.deliver(first, &message, Qos::AtMostOnce);
    peer.deliver(second, &message, Qos::AtMostOnce);

    let (mut seen, mut bytes, mut ids) = (0, Vec::new(), Vec::new());
    while bytes.len() < 2 * message.len() {
        assert!(peer.outbox.len() <= 2 * MIN_MAX_FRAME_SIZE as usize);
        let transfers = peer.transfers();
        assert!((1..=2).contains(&transfers.len()));
        for (transfer, part) in transfers {
            bytes.extend_from_slice(part);
            assert_eq!(transfer.more, bytes.len() % message.len() != 0);
            ids.extend(transfer.delivery_id);
            seen += 1;
        }
        let next_incoming_id = Some(Serial(seen));
        peer.send(Flow { next_incoming_id, incoming_window: 2, ..Flow::default() });
    }
    assert_eq!(bytes, message.repeat(2));
    assert_eq!(ids, [Serial(0), Serial(1)]);
}

#[test]
fn a_large_payload_is_shared_even_after_it_has_waited() {
    let (mut peer, link) = attached(receiver("a"));
    let message = data(&[7; SHARE_FROM]);
    peer.deliver(link, &message, Qos::AtMostOnce);
    peer.send(credit(0, 2));
    peer.deliver(link, &message, Qos::AtMostOnce);
    let payload = message[message.len() - SHARE_FROM..].as_ptr();
    assert_eq!(peer.outbox.parts(0).filter(|part| part.as_ptr() == payload).count(), 2);
}

#[test]
fn a_senders_sections_arrive_byte_for_byte_but_for_delivery_annotations() {
    let (header, annotations) = (b"\0\x53\x70\xc0\x02\x01\x41", b"\0\x53\x71\xc1\x01\0");
    let (properties, footer) = (b"\0\x53\x73\xd0\0\0\0\x05\0\0\0\x01\x40", b"\0\x53\x78\xc1\x01\0");
    for body in [
        &b""[..],
        b"\0\x53\x75\xa0\0",
        b"\0\xa3\x10amqp:data:binary\xb0\0\0\0\x01a",
        b"\0\x53\x75\xa0\x01a\0\x53\x75\xa0\0\0\x53\x75\xb0\0\0\0\x02bc",
        b"\0\x53\x76\x45\0\x53\x76\x45",
        b"\0\x53\x77\xa1\x02hi",
        b"\0\x53\x77\x40",
        b"\0\x53\x77\x54\x07",
    ] {
        let (mut peer, link) = attached(receiver("a"));
        let sent = [header, &annotations[..], properties, body, footer].concat().into();
        peer.deliver(link, &sent, Qos::AtMostOnce);
        peer.send(credit(0, 2));
        peer.deliver(link, &sent, Qos::AtMostOnce);
        assert_eq!(peer.joined(), [&header[..], properties, body, footer].concat().repeat(2));
    }
}

#[test]
fn a_message_with_no_sections_still_arrives() {
    let (mut peer, link) = attached(receiver("a"));
    peer.send(credit(0, 1));
    peer.deliver(link, &Bytes::new(), Qos::AtMostOnce);
    assert_eq!(peer.transfers().len(), 1);
}

#[test]
fn meta_adds_the_brokers_annotations_in_place_of_the_senders() {
    let mut scratch = Vec::new();
    let properties = Map::build(&mut scratch, |map| _ = map.entry(Symbol("mq.meta"), true));
    let (mut peer, link) = attached(Attach { properties, ..receiver("a") });
    peer.send(credit(0, 1));
    let forged = |out: &mut Vec<u8>| {
        encode_map_section(Descriptor::MessageAnnotations, out, |map| {
            map.entry(Symbol("x-opt-client"), "someone else");
        });
    };
    peer.deliver(link, &with_head(forged, b"x"), Qos::AtMostOnce);
    let bytes = peer.joined();
    let message = Message::decode(&bytes).unwrap();
    assert_eq!(message.tail(), data(b"x"));
    let annotations = message.message_annotations.unwrap().value;
    let found = annotations.named().map(|(name, value)| (name, value.data()));
    assert!(found.eq([
        ("x-opt-id", Data::String("0-0-0")),
        ("x-opt-ts", Data::Timestamp(Timestamp(0))),
        ("x-opt-client", Data::String("sender")),
        ("x-opt-topic", Data::String("a")),
    ]));
}

#[test]
fn a_message_over_the_receivers_limit_is_left_out() {
    let (mut peer, link) = attached(Attach { max_message_size: Some(20), ..receiver("a") });
    peer.send(credit(0, 1));
    assert!(!peer.deliver(link, &data(&[0; 20]), Qos::AtLeastOnce));
    peer.deliver_numbered(link, 1..2);
    assert_eq!(peer.numbers(), [1]);
}

#[test]
fn a_message_that_expires_while_it_waits_is_not_sent() {
    let (mut peer, link) = attached(receiver("a"));
    for (ttl, number) in [(1000, 0), (9000, 1)] {
        let header = Header { ttl: Some(ttl), ..Header::default() };
        peer.deliver(link, &with_head(|out| header.encode(out), &[number]), Qos::AtLeastOnce);
    }
    peer.pass(Duration::from_secs(2));
    peer.send(credit(0, 1));
    assert_eq!(peer.numbers(), [1]);
}

#[test]
fn a_closing_detach_is_answered_and_its_channel_is_never_used_again() {
    let (mut peer, old) = attached(receiver("a"));
    peer.deliver_numbered(old, 0..1);
    let detach = Detach { closed: true, ..Detach::default() };
    peer.send(detach);
    assert_eq!(peer.next(), detach.into());
    assert!(matches!(&peer.requests[..], [(_, Request::Unsubscribe(c, _))] if *c == old.0));

    let new = peer.attach_receiver(receiver("a"));
    peer.send(credit(0, 5));
    peer.deliver_numbered(old, 1..2);
    peer.deliver_numbered(new, 2..3);
    assert_eq!(peer.numbers(), [2]);
}
