//! Each shape, in each protocol that has it.

use std::time::Duration;

use tercet::client::{Qos, Subscription};

use crate::{Embedded, assert_ends, report};

const ALL: [&str; 4] = ["mqtt", "mqtt5", "kafka", "amqp"];

fn assert_delivers(broker: &Embedded, (from, to): (&str, &str), options: &str, delivered: u64) {
    let report = report(&format!("--from {} --to {} {options}", broker.url(from), broker.url(to)));
    assert_eq!(report["delivered"], delivered, "{report}");
    assert_eq!(report["measured_messages"], delivered, "{report}");
}

#[test]
fn threads_share_the_clients_of_every_shape() {
    let broker = Embedded::start();
    for (shape, delivered) in [
        ("pairs --publishers 5", 600),
        ("fan-out --subscribers 5 --window 16", 3000),
        ("fan-in --publishers 5 --subscribers 2 --window 40", 1200),
        ("fan-in --publishers 2 --rate 4000", 600),
        ("shared --publishers 2 --window 16", 600),
        ("request-reply --window 4 --spin", 600),
    ] {
        let options = format!("--shape {shape} --threads 3 --count 600");
        assert_delivers(&broker, ("mqtt5", "mqtt"), &options, delivered);
    }
}

#[test]
fn in_fan_in_each_publisher_has_a_topic() {
    let broker = Embedded::start();
    let client = broker.broker.client().unwrap();
    client.subscribe(Subscription::new("site/#", Qos::AtLeastOnce)).unwrap();
    let options = "--shape fan-in --publishers 3 --count 3 --topic site";
    assert_delivers(&broker, ("mqtt", "mqtt"), options, 3);
    let next = |_| client.recv_timeout(Duration::from_secs(60)).unwrap().unwrap().topic;
    let mut topics: Vec<_> = (0..3).map(next).collect();
    topics.sort();
    assert_eq!(topics, ["site/0/0", "site/0/1", "site/0/2"]);
}

#[test]
fn a_group_gets_each_message_once() {
    let broker = Embedded::start();
    for route in [("mqtt", "mqtt"), ("amqp", "mqtt5"), ("kafka", "kafka"), ("mqtt", "kafka")] {
        let options = "--shape shared --publishers 4 --subscribers 3 --batch 1KiB --count 400";
        assert_delivers(&broker, route, options, 400);
    }
}

#[test]
fn a_queue_is_left_empty_by_its_consumers() {
    let broker = Embedded::start();
    // Anything left over would fail the next round.
    for route in [("amqp", "amqp"), ("mqtt", "amqp"), ("amqp", "mqtt5"), ("mqtt", "mqtt")] {
        let options = "--shape queue --topic jobs --publishers 2 --subscribers 3 --count 300";
        assert_delivers(&broker, route, options, 300);
    }
    let missing = format!("--from {} --shape queue --topic missing", broker.url("mqtt5"));
    assert_ends(&missing, 2, "SUBSCRIBE");
}

#[test]
fn requests_are_answered_within_and_across_protocols() {
    let broker = Embedded::start();
    let across = [("mqtt", "kafka"), ("kafka", "amqp"), ("amqp", "mqtt5")];
    for route in ALL.map(|scheme| (scheme, scheme)).into_iter().chain(across) {
        assert_delivers(&broker, route, "--shape request-reply --publishers 2 --count 10", 10);
    }
}

#[test]
fn mqtt_runs_at_each_qos() {
    let broker = Embedded::start();
    for qos in 0..=2 {
        for route in [("mqtt", "mqtt5"), ("mqtt5", "mqtt"), ("mqtt", "kafka")] {
            assert_delivers(&broker, route, &format!("--qos {qos} --count 300"), 300);
        }
    }
}

#[test]
fn what_was_kept_is_read_back() {
    let broker = Embedded::start();
    for (route, options, delivered) in [
        (("kafka", "kafka"), "--shape fan-out --subscribers 2 --partitions 3", 400),
        (("mqtt", "kafka"), "--threads 2", 200),
        (("amqp", "amqp"), "--shape queue --subscribers 2", 200),
        (("mqtt", "mqtt"), "--durable --qos 2", 200),
        (("amqp", "mqtt5"), "--durable --shape fan-out --subscribers 2", 400),
        (("mqtt", "amqp"), "--durable", 200),
    ] {
        let options = format!("{options} --subscribe-after --count 200");
        assert_delivers(&broker, route, &options, delivered);
    }
}

#[test]
fn stored_sessions_and_durable_subscriptions_are_made_and_then_removed() {
    let broker = Embedded::with(|builder| builder.set("max_sessions", "2").set("max_queues", "2"));
    for scheme in ["mqtt", "mqtt5", "amqp", "amqp"] {
        assert_delivers(&broker, (scheme, scheme), "--durable --publishers 2 --count 20", 20);
    }
    for (scheme, words) in [("mqtt5", "refused the connection"), ("amqp", "ended the link")] {
        let line = format!("--from {} --durable --publishers 3 --count 20", broker.url(scheme));
        assert_ends(&line, 2, words);
    }
}

#[test]
fn idle_connections_are_all_open_at_once() {
    let pid = std::process::id();
    for scheme in ALL {
        let broker = Embedded::with(|builder| builder.set("max_connections", "40"));
        let line = format!("--from {} --shape idle --duration 50ms", broker.url(scheme));
        let report = report(&format!("{line} --subscribers 40 --threads 2 --broker-pid {pid}"));
        assert!(report["broker"]["bytes_per_connection"].is_number(), "{report}");
        assert!(report["seconds"].as_f64() >= Some(0.05), "{report}");
        assert_ends(&format!("{line} --subscribers 41"), 2, "connect");
    }
}

#[test]
fn an_idle_client_keeps_its_connection_alive() {
    let broker = Embedded::with(|builder| builder.set("mqtt_max_keep_alive", "2s"));
    let line = format!("--from {} --shape idle --subscribers 2 --duration 5s", broker.url("mqtt5"));
    assert_eq!(report(&line)["passed"], true);
}

#[test]
fn clients_that_churn_leave_before_the_next_come() {
    let broker = Embedded::with(|builder| builder.set("max_connections", "20"));
    for (scheme, pace) in ALL.into_iter().zip(["", "--rate 1000", "--threads 2", ""]) {
        let url = broker.url(scheme);
        let report =
            report(&format!("--from {url} --shape churn --subscribers 3 --count 60 {pace}"));
        assert_eq!(report["measured_messages"], 60, "{report}");
        assert!(report["latency_us"]["p50"].as_f64() > Some(0.0), "{report}");
    }
}
