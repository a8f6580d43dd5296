//! The load generator against the broker that it starts for itself.

use crate::{assert_ends, reports, stdout_of};

#[test]
fn with_no_arguments_it_runs_from_each_protocol_to_each() {
    let table = stdout_of("");
    assert_eq!(table.lines().filter(|row| row.ends_with("  ok")).count(), 9, "{table}");
}

#[test]
fn every_subscriber_gets_every_message_in_every_shape() {
    for (line, delivered) in [
        ("--shape fan-out --subscribers 3 --partitions 3 --qos 0 --count 500", 1500),
        ("--shape fan-in --publishers 7 --partitions 3 --rate 5000 --count 500", 500),
        ("--publishers 2 --size 600KiB --count 9", 9),
    ] {
        for report in reports(line) {
            assert_eq!(report["delivered"], delivered, "{report}");
        }
    }
}

#[test]
fn with_no_subscriber_it_times_acknowledgements() {
    let line = "--from kafka --publishers 1 --subscribers 0 --partitions 4 --batch 1MiB";
    let report = &reports(&format!("{line} --size 1KiB --count 10000"))[0];
    assert_eq!(report["acknowledged"], 10_000);
    assert!(report["latency_us"]["p50"].is_number());
}

#[test]
fn with_no_url_it_runs_each_route_that_the_shape_has() {
    let routes = |line| reports(&format!("{line} --count 50")).len();
    assert_eq!(routes("--shape shared"), 6);
    assert_eq!(routes("--shape churn"), 3);
}

#[test]
fn what_makes_no_sense_is_refused_with_the_reason() {
    for (line, reason) in [
        ("--size 3", "from 16 bytes"),
        ("--from ftp://127.0.0.1", "expected mqtt"),
        ("--publishers 2 --subscribers 3", "as many subscribers as publishers"),
        ("--publishers 0", "there must be a publisher"),
        ("--shape request-reply --subscribers 0", "as many subscribers as publishers"),
        ("--shape request-reply --from kafka --partitions 2", "one partition"),
        ("--from kafka --qos 2", "only MQTT"),
        ("--from kafka --shape queue", "Kafka has no queues"),
        ("--from mqtt --shape queue", "cannot create a queue"),
        ("--from amqp --shape shared", "use --shape queue"),
        ("--from kafka --shape shared --partitions 2", "raise --partitions"),
        ("--from mqtt --durable --qos 0", "needs QoS 1 or 2"),
        ("--from mqtt --subscribe-after", "needs messages to be kept"),
        ("--from kafka --subscribe-after --subscribers 0", "needs publishers and subscribers"),
        ("--from kafka --subscribe-after --warm-up 1s", "cannot be used with"),
        ("--from mqtt --shape idle --rate 5", "send nothing"),
        ("--from mqtt --shape idle --publishers 5", "no publishers"),
        ("--from mqtt --shape churn --durable", "keep nothing"),
        ("--from mqtt --to amqp --shape churn", "one end"),
        ("--from mqtt --sweep-p99 1ms --qos 0 --subscribers 0", "needs a latency"),
        ("--from mqtt --ca ca.pem", "a URL with TLS"),
        ("--from mqtt --broker-pid 1", "by its address"),
    ] {
        assert_ends(line, 2, reason);
    }
}
