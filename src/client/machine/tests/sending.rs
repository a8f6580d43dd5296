//! Publishing: limits, refusals, and what is sent again.

use super::*;

#[test]
fn receive_maximum_holds_back_later_messages_in_order() {
    let mut script = Script::online(clean(), &[Property::ReceiveMaximum(1)]);
    let first = script.publish(Qos::ExactlyOnce, "a");
    script.publish(Qos::AtLeastOnce, "b");
    script.publish(Qos::AtMostOnce, "c");
    script.expect(&["PUBLISH 1 a"]);
    script.hear(Packet::PubRec(ack(1)));
    script.expect(&["PUBREL 1"]);
    assert!(first.get().is_none());
    script.hear(Packet::PubComp(ack(1)));
    assert!(matches!(first.get(), Some(Ok(_))));
    script.expect(&["PUBLISH 2 b", "PUBLISH 0 c"]);
}

#[test]
fn what_the_broker_has_ruled_out_is_never_sent() {
    let limits = [
        Property::MaximumQos(Qos::AtLeastOnce),
        Property::MaximumPacketSize(20),
        Property::RetainAvailable(false),
    ];
    let mut script = Script::online(clean(), &limits);
    let retained = Message { retain: true, ..Message::new("t", "", Qos::AtMostOnce) };
    let replies = [
        script.publish(Qos::ExactlyOnce, ""),
        script.publish(Qos::AtMostOnce, "fifteen bytes.."),
        script.ask(Request::publish(retained, Version::V5)),
    ];
    script.publish(Qos::AtMostOnce, "fourteen bytes");
    script.expect(&["PUBLISH 0 fourteen bytes"]);
    assert_eq!(replies.each_ref().map(refusal), [0x9B, 0x95, 0x9A]);
}

#[test]
fn a_message_that_breaks_the_protocol_is_invalid() {
    let plain = Message::new("t", "", Qos::AtMostOnce);
    let with_header =
        |value: &str| Message { headers: vec![("n".into(), value.into())], ..plain.clone() };
    for (message, version) in [
        (Message { topic: "a/+".into(), ..plain.clone() }, Version::V5),
        (Message { response_topic: Some("#".into()), ..plain.clone() }, Version::V5),
        (with_header("\0"), Version::V5),
        (with_header(&"v".repeat(65_536)), Version::V5),
        (with_header("v"), Version::V311),
    ] {
        assert!(matches!(Request::publish(message, version), Err(Error::Invalid(_))));
    }
}

#[test]
fn a_full_queue_takes_more_once_the_broker_answers_and_a_flush_reports_the_refusal() {
    let mut script = Script::online(Options { buffer_bytes: 1, ..clean() }, &[]);
    let request = || Request::publish(Message::new("t", "a", Qos::AtLeastOnce), Version::V5).ok();
    assert!(script.machine.poll_submit(&mut request(), None).is_some());
    script.sent();
    assert!(script.machine.poll_submit(&mut request(), None).is_none());
    assert!(script.machine.poll_flushed().is_none());
    script.hear(Packet::PubAck(Ack::new(id(1), ReasonCode::QuotaExceeded)));
    assert!(matches!(script.machine.poll_flushed(), Some(Err(Error::Refused(_)))));
    assert!(script.machine.poll_submit(&mut request(), None).is_some());
}

/// A QoS 2 message that the broker has, one that it may have, and one at QoS 1.
fn three_in_flight() -> (Script, [Reply; 3]) {
    let mut script = Script::online(lasting(), &[]);
    let replies = [(Qos::ExactlyOnce, "a"), (Qos::ExactlyOnce, "b"), (Qos::AtLeastOnce, "c")]
        .map(|(qos, payload)| script.publish(qos, payload));
    script.sent();
    script.hear(Packet::PubRec(ack(1)));
    script.sent();
    (script, replies)
}

#[test]
fn a_reconnect_and_a_restart_both_resume_each_exchange_where_it_was() {
    let (mut script, _) = three_in_flight();
    let resent = ["PUBLISH 2 b dup", "PUBLISH 3 c dup", "PUBREL 1"];
    script.reconnect(true);
    script.expect(&resent);
    script.restart();
    script.expect(&resent);
    script.publish(Qos::AtLeastOnce, "d");
    script.expect(&["PUBLISH 4 d"]);
}

#[test]
fn a_lost_session_repeats_qos_1_and_never_qos_2() {
    let (mut script, [released, doubtful, _]) = three_in_flight();
    script.reconnect(false);
    script.expect(&["PUBLISH 3 c"]);
    assert!(matches!(released.get(), Some(Ok(_))));
    assert!(matches!(doubtful.get(), Some(Err(Error::SessionLost))));
    assert_eq!(script.stored.in_flight().count(), 1);
}

#[test]
fn resending_keeps_to_the_new_connections_receive_maximum() {
    let mut script = Script::online(lasting(), &[]);
    script.publish(Qos::AtLeastOnce, "a");
    script.publish(Qos::AtLeastOnce, "b");
    script.sent();
    script.cut();
    script.accept(true, &[Property::ReceiveMaximum(1)]);
    script.expect(&["PUBLISH 1 a dup"]);
    script.hear(Packet::PubAck(ack(1)));
    script.expect(&["PUBLISH 2 b dup"]);
}
