//! `tercet explain`, against the real binary.

mod support;

use std::time::Duration;

use serde_json::{Value, json};
use support::binary::{Process, serve};
use support::kafka::{Kafka, connect};
use tempfile::TempDir;
use tercet::client::{Client, Message, Options, Qos, Subscription};

fn start(commands: &[&str]) -> (Process, TempDir) {
    let directory = TempDir::new().unwrap();
    let broker = Process::start(serve(directory.path(), &[])).unwrap();
    commands.iter().for_each(|command| drop(broker.run(command).unwrap()));
    (broker, directory)
}

fn explain(broker: &Process, arguments: &str) -> Value {
    serde_json::from_str(&broker.run(&format!("explain {arguments} --json")).unwrap()).unwrap()
}

fn subscriber(broker: &Process, id: &str, is_stored: bool, filters: &[&str]) -> Client {
    let mut options = Options::new(broker.addresses["mqtt"].to_string());
    options.client_id = id.into();
    options.session_expiry = Duration::from_secs(if is_stored { 600 } else { 0 });
    let client = Client::connect(options).unwrap();
    for filter in filters {
        client.subscribe(Subscription::new(*filter, Qos::AtLeastOnce)).unwrap();
    }
    client
}

/// Each place in which a protocol has the field, as `PLACE NAME=VALUE`.
fn fate(answer: &Value, field: &str, protocol: &str) -> Vec<String> {
    let fate = answer["fields"].as_array().unwrap().iter().find(|it| it["field"] == field).unwrap();
    let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
    let show = |it: &Value| {
        let name = it["name"].as_str().map(|name| format!(" {name}")).unwrap_or_default();
        format!("{}{name}={}", text(&it["place"]), text(&it["value"]))
    };
    fate[protocol].as_array().unwrap().iter().map(show).collect()
}

#[test]
fn every_kind_of_destination_is_named_with_its_filter_and_nothing_is_sent() {
    let (broker, _directory) = start(&[
        "stream create commands --filter fleet/{key}/cmd --partitions 8",
        "queue create audit --filter other --filter fleet/#",
    ]);
    let live = subscriber(&broker, "live\u{202e}", false, &["fleet/+/cmd", "x", "fleet/7/#"]);
    let _member = subscriber(&broker, "member", false, &["$share/team/+/7/cmd"]);
    subscriber(&broker, "asleep", true, &["fleet/7/cmd"]).disconnect().unwrap();

    let answer = explain(&broker, "fleet/7/cmd go --retain");
    let named = answer["destinations"].as_array().unwrap().iter();
    let named = named.map(|it| json!([it["kind"], it["name"], it["filters"], it["fate"]]));
    let expected = json!([
        ["queue", "audit", ["fleet/#"], "queued"],
        ["shared", "team", ["+/7/cmd"], "sent"],
        ["session", "asleep", ["fleet/7/cmd"], "queued"],
        ["live", "live\u{202e}", ["fleet/+/cmd", "fleet/7/#"], "sent"],
    ]);
    assert_eq!(named.collect::<Value>(), expected);
    assert_eq!([&answer["retained"], &answer["refusal"]], [&json!(true), &Value::Null]);
    let text = broker.run("explain fleet/7/cmd --qos 0").unwrap();
    assert!(text.contains("missed, since nobody is connected"), "{text}");
    assert!(text.contains(r#"live subscriber "live\u{202e}" (mqtt, core "#), "{text}");

    // The real message is the first that anything gets, and lands where it was said to.
    live.publish(Message::new("fleet/7/cmd", "real", Qos::AtLeastOnce)).unwrap();
    assert_eq!(&live.recv().unwrap().payload[..], b"real");
    let stream = &answer["streams"][0];
    assert_eq!([&stream["filter"], &stream["key"]], ["fleet/{key}/cmd", "7"]);
    let partition = ("commands", stream["partition"].as_i64().unwrap() as i32);
    assert_eq!(connect(broker.addresses["kafka"]).records(partition).unwrap().len(), 1);
    assert_eq!(broker.run("queue peek audit").unwrap().lines().count(), 1);
}

#[test]
fn a_crowd_is_counted_on_every_core_and_only_some_are_named() {
    let (broker, _directory) = start(&[]);
    let _crowd =
        Vec::from_iter((0..50).map(|n| subscriber(&broker, &format!("c{n}"), false, &["t"])));
    let answer = explain(&broker, "t");
    assert_eq!(answer["counts"]["live"], 50);
    assert_eq!(answer["destinations"].as_array().unwrap().len(), 20);
    assert!(broker.run("explain t").unwrap().contains("and 30 more live subscribers"));
    assert!(broker.run("explain u").unwrap().contains("goes nowhere"));
}

#[test]
fn each_fields_fate_is_shown_from_each_protocol() {
    let (broker, _directory) = start(&["stream create telemetry --filter sensors/#"]);
    for (from, reply_to) in [("mqtt", "$queue/q"), ("kafka", "$queue/q"), ("amqp", "/queues/q")] {
        let fields = "--key k --content-type text/plain --header unit=C --header mq.client=forged";
        let answer =
            explain(&broker, &format!("sensors/a --from {from} --reply-to {reply_to} {fields}"));
        for (field, protocol, place) in [
            ("key", "mqtt5", "user property mq.key=k"),
            ("key", "kafka", "key=k"),
            ("key", "amqp", "annotation x-opt-key=k"),
            ("content type", "kafka", "header content-type=text/plain"),
            ("reply to", "mqtt5", "response topic=$queue/q"),
            ("reply to", "amqp", "reply-to=/queues/q"),
            ("header unit", "amqp", "application property unit=C"),
        ] {
            assert_eq!(fate(&answer, field, protocol), [place], "from {from}");
            assert!(fate(&answer, field, "mqtt3").is_empty());
        }
        for protocol in ["mqtt5", "kafka", "amqp"] {
            let passes = !fate(&answer, "header mq.client", protocol).is_empty();
            assert_eq!(passes, protocol.starts_with(from), "from {from} to {protocol}");
        }
    }
    let text = broker.run("explain sensors/a --header a\u{1b}[2J=b\u{7}").unwrap();
    assert!(!text.contains(['\u{1b}', '\u{7}']) && text.contains("MQTT 3.1.1  left out"), "{text}");
}

#[test]
fn a_refusal_is_foretold_with_its_reason() {
    let (broker, _directory) = start(&[
        "stream create small --config max.message.bytes=200",
        "stream create commands --filter fleet/{key}/cmd",
    ]);
    let large = "x".repeat(200);
    for (arguments, reason) in [
        (&format!("small {large}")[..], "larger than"),
        (&format!("small {large} --from kafka"), "limit of 200 bytes"),
        ("commands --from kafka", "the key is a topic level"),
        ("$queue/none", "no queue"),
        ("$stream/none --from amqp", "no stream"),
        ("$SYS/x", "broker's own"),
    ] {
        let refusal = &explain(&broker, arguments)["refusal"];
        assert!(refusal.as_str().is_some_and(|it| it.contains(reason)), "{arguments}: {refusal}");
    }
    assert_eq!(explain(&broker, "commands --from kafka --key 7")["topic"], "fleet/7/cmd");
    assert_eq!(explain(&broker, "fleet/8/cmd --from kafka")["streams"][0]["key"], "8");
    for (arguments, complaint) in [
        ("a/#", "the topic:"),
        ("a --from kafka", "no stream publishes"),
        ("a --stream small", "only Kafka"),
        ("a --from amqp --qos 2", "no QoS 2"),
        ("a --from amqp --header x=1 --header x=2", "given twice"),
        ("a --reply-to b/+", "response topic"),
    ] {
        let error = broker.run(&format!("explain {arguments}")).unwrap_err();
        assert!(error.contains(complaint), "{arguments}: {error}");
    }
}
