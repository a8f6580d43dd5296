//! Links that the client sends on.

use std::sync::Arc;

use super::*;
use crate::engine::stream::{Definition, Stream, StreamId};
use crate::engine::{Outcome, Refusal};
use crate::protocol::amqp::publisher::CREDIT;

fn attached(attach: Attach<'_>) -> Peer {
    let mut peer = Peer::begun();
    peer.attach_sender(attach);
    peer
}

impl Peer {
    fn decide(&mut self, index: usize, outcome: Outcome) {
        self.connection.published(self.published[index].ack.unwrap(), outcome);
    }

    #[track_caller]
    fn expect_rejection(&mut self, condition: Condition<'_>) {
        let Some(DeliveryState::Rejected(rejected)) = self.next_disposition().state else {
            panic!("not rejected")
        };
        assert_eq!(rejected.error.unwrap().condition, condition);
    }
}

#[test]
fn each_form_of_address_finds_its_target() {
    for (link, to, target) in [
        (Some("/topics/a%20b/c"), Some("/topics/ignored"), "a b/c"),
        (Some("a/b"), None, "a/b"),
        (Some("/topics"), None, "the/subject"),
        (Some("/streams/s"), None, "stream s"),
        (None, Some("/topics/a%25"), "a%"),
        (None, Some("/topics"), "the/subject"),
        (None, Some("/streams/s"), "stream s"),
    ] {
        let mut peer = Peer::begun();
        let (id, name, configs) = (StreamId(1), "s".into(), Default::default());
        let stream = Stream::new(Definition { id, uuid: 1, name, partitions: 1, configs });
        peer.catalog.insert(Arc::new(stream.unwrap()));
        peer.attach_sender(sender(link));
        let properties = Properties { to, subject: Some("the/subject"), ..Properties::default() };
        peer.send_on(0, transfer(0), &with_head(|out| properties.encode(out), b"x"));
        assert_eq!(peer.published[0].target, target);
    }
}

#[test]
fn outcomes_are_told_in_order_in_ranges_across_the_wrap_of_ids() {
    let mut peer = attached(sender(Some("a")));
    for id in [u32::MAX - 1, u32::MAX, 0, 1] {
        peer.send_on(0, transfer(id), &data(b"x"));
    }
    peer.decide(3, Outcome::Refused(Refusal::DiskUnavailable));
    peer.decide(2, Outcome::NoMatch);
    peer.decide(1, Outcome::Accepted);
    peer.flush();
    peer.expect_nothing();

    peer.decide(0, Outcome::Accepted);
    peer.flush();
    let range = peer.next_disposition();
    assert_eq!((range.first, range.last), (Serial(u32::MAX - 1), Some(Serial(0))));
    assert_eq!((range.settled, range.state), (true, Some(DeliveryState::ACCEPTED)));
    peer.expect_rejection(Condition::ResourceLimitExceeded);
}

#[test]
fn settle_modes_mixed_and_second_are_honoured() {
    let mut peer = Peer::begun();
    let second = Attach { rcv_settle_mode: ReceiverSettleMode::Second, ..sender(Some("a")) };
    assert_eq!(peer.attach_sender(second).0.rcv_settle_mode, ReceiverSettleMode::Second);
    peer.send_on(0, Transfer { settled: Some(true), ..transfer(0) }, &data(b"x"));
    peer.send_on(0, transfer(1), &data(b"y"));
    assert_eq!((peer.published[0].qos, peer.published[0].ack), (Qos::AtMostOnce, None));
    assert_eq!(peer.published[1].qos, Qos::AtLeastOnce);

    peer.decide(1, Outcome::Accepted);
    peer.flush();
    let outcome = peer.next_disposition();
    assert!(!outcome.settled);
    peer.send(Disposition { role: Role::Sender, settled: true, ..outcome });
    peer.expect_nothing();
}

#[test]
fn credit_counts_from_the_senders_own_start_and_is_renewed() {
    let start = Serial(u32::MAX - 5);
    let mut peer = Peer::begun();
    let attach = Attach { initial_delivery_count: Some(start), ..sender(Some("a")) };
    let (_, flow) = peer.attach_sender(attach);
    assert_eq!((flow.delivery_count, flow.link_credit), (Some(start), Some(CREDIT)));
    (0..CREDIT / 2).for_each(|id| peer.send_on(0, transfer(id), &data(b"x")));
    let flow = peer.next_flow();
    assert_eq!(flow.delivery_count, Some(start.plus(CREDIT / 2)));
    assert_eq!((flow.link_credit, flow.next_incoming_id), (Some(CREDIT), Some(Serial(CREDIT / 2))));
}

#[test]
fn credit_and_outcomes_wait_while_the_connection_is_slowed() {
    let mut peer = attached(sender(Some("a")));
    peer.slowed = true;
    for id in 0..CREDIT {
        peer.send_on(0, transfer(id), &data(b"x"));
        peer.decide(id as usize, Outcome::Accepted);
    }
    peer.flush();
    peer.expect_nothing();
    peer.slowed = false;
    peer.flush();
    assert_eq!(peer.next_disposition().last, Some(Serial(CREDIT - 1)));
    assert_eq!(peer.next_flow().link_credit, Some(CREDIT));
}

#[test]
fn a_message_without_credit_ends_its_link() {
    let mut peer = attached(sender(Some("a")));
    peer.slowed = true;
    (0..CREDIT + 2).for_each(|id| peer.send_on(0, transfer(id), &data(b"x")));
    assert_eq!(peer.published.len(), CREDIT as usize);
    peer.expect_detach(Condition::TransferLimitExceeded);
}

#[test]
fn transfers_are_joined_and_an_aborted_delivery_is_forgotten() {
    let mut peer = attached(sender(Some("a")));
    let retain = |out: &mut Vec<u8>| {
        encode_map_section(Descriptor::MessageAnnotations, out, |map| {
            map.entry(Symbol("x-opt-retain"), true);
        });
    };
    let message = with_head(retain, b"in three parts");
    peer.send_on(0, Transfer { more: true, ..transfer(0) }, &message[..9]);
    peer.send_on(0, Transfer { aborted: true, ..Transfer::default() }, b"junk");
    peer.send_on(0, Transfer { more: true, ..transfer(1) }, &message[..2]);
    peer.send_on(0, Transfer { more: true, ..Transfer::default() }, &message[2..30]);
    peer.send_on(0, Transfer { settled: Some(true), ..Transfer::default() }, &message[30..]);
    let [only] = &peer.published[..] else { panic!("{:?}", peer.published) };
    assert_eq!((&only.payload[..], only.ack, only.retain), (&b"in three parts"[..], None, true));
    assert!(only.native.len() < 64);
}

#[test]
fn a_message_over_the_limit_ends_its_link_before_it_is_whole() {
    let mut peer = Peer::begun();
    peer.environment.limits.message = 100;
    assert_eq!(peer.attach_sender(sender(Some("a"))).0.max_message_size, Some(100));
    (0..3).for_each(|_| peer.send_on(0, Transfer { more: true, ..transfer(0) }, &[0; 60]));
    peer.expect_detach(Condition::MessageSizeExceeded);
}

#[test]
fn unfinished_messages_are_bounded_over_all_links() {
    let mut peer = Peer::begun();
    peer.environment.limits.message = 100;
    let begin_message = |peer: &mut Peer, id| {
        peer.attach_sender(Attach { handle: Handle(id), ..sender(Some("a")) });
        peer.send_on(0, Transfer { handle: Handle(id), more: true, ..transfer(id) }, &[0; 100]);
    };
    (0..5).for_each(|id| begin_message(&mut peer, id));
    peer.expect_detach(Condition::ResourceLimitExceeded);
    peer.send(Detach::default());
    peer.next();
    begin_message(&mut peer, 5);
    peer.expect_nothing();
}

#[test]
fn a_bad_message_is_rejected_and_ends_its_link_only_if_it_was_settled() {
    let mut peer = attached(sender(None));
    let wildcard = Properties { to: Some("/topics/#"), ..Properties::default() };
    peer.send_on(0, transfer(0), b"not sections");
    peer.expect_rejection(Condition::DecodeError);
    peer.send_on(0, transfer(1), &data(b"no address"));
    peer.expect_rejection(Condition::InvalidField);
    peer.send_on(0, transfer(2), &with_head(|out| wildcard.encode(out), b"x"));
    peer.expect_rejection(Condition::InvalidField);
    peer.send_on(0, Transfer { message_format: Some(7), ..transfer(3) }, &data(b"x"));
    peer.expect_rejection(Condition::NotImplemented);
    peer.send_on(0, Transfer { settled: Some(true), ..transfer(4) }, b"not sections");
    peer.expect_detach(Condition::DecodeError);
    assert!(peer.published.is_empty());
}

#[test]
fn an_outcome_never_reaches_a_later_session_on_its_channel() {
    let mut peer = attached(sender(Some("a")));
    peer.send_on(0, transfer(0), &data(b"x"));
    peer.send(End::default());
    assert_eq!(peer.next(), End::default().into());
    peer.begin(0, WIDE_WINDOW);
    peer.decide(0, Outcome::Accepted);
    peer.flush();
    peer.expect_nothing();
}
