//! Receiving: when messages are acknowledged, repeats, and a full inbox.

use super::*;

#[test]
fn a_message_is_acknowledged_only_once_the_application_has_it() {
    let mut script = Script::online(clean(), &[]);
    script.deliver(Qos::AtLeastOnce, 7, "a");
    script.deliver(Qos::ExactlyOnce, 8, "b");
    script.expect(&[]);
    assert_eq!(script.received(), ["a", "b"]);
    script.expect(&["PUBACK 7", "PUBREC 8"]);
}

#[test]
fn manual_acknowledgement_covers_only_what_was_taken() {
    let mut script = Script::online(Options { manual_acknowledgement: true, ..clean() }, &[]);
    script.deliver(Qos::AtLeastOnce, 1, "a");
    script.received();
    script.deliver(Qos::AtLeastOnce, 2, "b");
    script.expect(&[]);
    script.machine.acknowledge();
    script.expect(&["PUBACK 1"]);
}

#[test]
fn qos_2_is_delivered_once_across_a_reconnect_and_a_restart() {
    let mut script = Script::online(lasting(), &[]);
    script.deliver(Qos::ExactlyOnce, 1, "a");
    script.reconnect(true);
    script.deliver(Qos::ExactlyOnce, 1, "a");
    assert_eq!(script.received(), ["a"]);
    script.expect(&["PUBREC 1"]);
    script.restart();
    script.deliver(Qos::ExactlyOnce, 1, "a");
    script.hear(Packet::PubRel(ack(1)));
    script.expect(&["PUBREC 1", "PUBCOMP 1"]);
    script.restart();
    script.deliver(Qos::ExactlyOnce, 1, "b");
    assert_eq!(script.received(), ["b"]);
}

#[test]
fn an_old_sessions_message_is_delivered_but_not_acknowledged_in_a_new_one() {
    let mut script = Script::online(clean(), &[]);
    script.deliver(Qos::AtLeastOnce, 1, "old");
    script.reconnect(false);
    script.deliver(Qos::AtLeastOnce, 1, "new");
    assert_eq!(script.received(), ["old", "new"]);
    script.expect(&["PUBACK 1"]);
}

#[test]
fn a_full_inbox_stops_reading_and_keeps_the_connection_alive() {
    let mut script = Script::online(Options { buffer_bytes: 1, ..clean() }, &[]);
    script.deliver(Qos::AtMostOnce, 0, "a");
    assert!(!script.machine.wants_bytes());
    for _ in 0..3 {
        script.wait();
        script.expect(&["PINGREQ"]);
    }
    script.received();
    assert!(script.machine.wants_bytes());
}

#[test]
fn a_full_inbox_does_not_hide_the_answer_to_a_request() {
    let mut script =
        Script::online(Options { buffer_bytes: 1, receive_maximum: 1, ..clean() }, &[]);
    script.deliver(Qos::AtMostOnce, 0, "a");
    script.publish(Qos::AtLeastOnce, "request");
    script.deliver(Qos::AtMostOnce, 0, "dropped");
    script.deliver(Qos::AtLeastOnce, 1, "b");
    assert!(script.machine.wants_bytes());
    script.deliver(Qos::AtLeastOnce, 2, "c");
    assert!(!script.machine.wants_bytes());
    assert_eq!(script.received(), ["a", "b", "c"]);
    assert_eq!(script.machine.dropped(), 1);
}

fn deliver_aliased(script: &mut Script, topic: &str, alias: u16, number: u16) {
    let mut block = Vec::new();
    Property::TopicAlias(alias).encode(&mut block).unwrap();
    let (properties, packet_id) = (Properties::from_encoded(&block), Some(id(number)));
    let qos = Qos::AtLeastOnce;
    script.hear(Packet::Publish(Publish {
        qos,
        topic,
        packet_id,
        properties,
        ..Default::default()
    }));
}

#[test]
fn an_alias_names_its_latest_topic_even_if_a_repeated_message_set_it() {
    let mut script = Script::online(Options { topic_alias_maximum: 2, ..lasting() }, &[]);
    for (number, (topic, alias)) in (1..).zip([("a", 1), ("b", 2), ("", 1), ("c", 1), ("", 1)]) {
        deliver_aliased(&mut script, topic, alias, number);
    }
    script.reconnect(true);
    deliver_aliased(&mut script, "a", 2, 1);
    deliver_aliased(&mut script, "", 2, 6);
    let messages = std::iter::from_fn(|| script.machine.poll_message()?.ok());
    assert!(messages.map(|message| message.topic).eq(["a", "b", "a", "c", "c", "a"]));
}

#[test]
fn an_alias_past_the_maximum_or_from_an_earlier_connection_ends_the_client() {
    for (topic, alias, goodbye) in
        [("b", 3, "DISCONNECT TopicAliasInvalid"), ("", 1, "DISCONNECT ProtocolError")]
    {
        let mut script = Script::online(Options { topic_alias_maximum: 2, ..lasting() }, &[]);
        deliver_aliased(&mut script, "a", 1, 1);
        script.reconnect(true);
        deliver_aliased(&mut script, topic, alias, 2);
        script.expect(&[goodbye]);
    }
}
