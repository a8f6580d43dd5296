//! `tercet queue`, against the real binary.

mod support;

use rustix::process::Signal;
use serde_json::{Value, json};
use support::binary::{Process, serve, tercet};
use support::kafka::{Kafka, Record, batch, connect};
use tempfile::TempDir;

#[test]
fn a_queue_is_created_filled_peeked_at_purged_and_deleted() {
    let directory = TempDir::new().unwrap();
    let broker = Process::start(serve(directory.path(), &[])).unwrap();
    let created = broker.run(
        "queue create jobs --filter t --max-size 1MiB --when-full refuse --max-age 1h \
         --ack-timeout 30s --delivery-limit 5 --dead-letter failed",
    );
    assert_eq!(created, Ok("created jobs, which takes \"t\"\n".into()));
    broker.run("queue create failed").unwrap();
    broker.run("stream create t").unwrap();
    let mqtt = format!("--mqtt={}", broker.addresses["mqtt"]);
    let sent = tercet().args(["pub", "$queue/jobs", "a\u{1b}[2J", "--qos=1", &mqtt]).status();
    assert!(sent.unwrap().success());
    let records = [Record::keyed(0, "k", None)];
    connect(broker.addresses["kafka"]).produce(("t", 0), batch(&records, 1000, None)).unwrap();
    broker.end(Signal::KILL);

    let broker = Process::start(serve(directory.path(), &[("cores", "1")])).unwrap();
    // The record reaches the queue soon after its stream.
    assert!((0..1000).any(|_| broker.run("queue peek jobs").unwrap().lines().count() == 2));
    let described: Value =
        serde_json::from_str(&broker.run("queue describe jobs --json").unwrap()).unwrap();
    for (field, value) in [
        ("waiting", json!(2)),
        ("max_bytes", json!(1 << 20)),
        ("when_full", json!("refuse")),
        ("max_age_ms", json!(3_600_000)),
        ("ack_timeout_ms", json!(30_000)),
        ("delivery_limit", json!(5)),
        ("dead_letter", json!("failed")),
    ] {
        assert_eq!(described[field], value, "{field}");
    }
    assert!(broker.run("queue describe jobs").unwrap().contains("  ack timeout        30s\n"));
    assert_eq!(broker.run("queue peek jobs"), Ok("\"jobs\" \"a\\u{1b}[2J\"\n\"t\" null\n".into()));
    let peeked = broker.run("queue peek jobs --json").unwrap();
    let record: Value = serde_json::from_str(peeked.lines().last().unwrap()).unwrap();
    assert_eq!([&record["key"], &record["protocol"]], ["k", "kafka"]);
    assert_eq!(broker.run("queue peek jobs --count 1").unwrap().lines().count(), 1);

    let listed = broker.run("queue list").unwrap();
    let rows: Vec<Vec<_>> = listed.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!([rows[1][0], rows[1][5], rows[2][0], rows[2][5]], ["0", "failed", "2", "jobs"]);
    for (arguments, complaint) in [
        ("queue create jobs", "exists"),
        ("queue create a/b", "a queue's name is"),
        ("queue create q --filter a/#/b", "a filter is not valid"),
        ("queue create q --ack-timeout 0s", "from 1 ms"),
        ("queue peek a/b", "no queue named \"a/b\""),
    ] {
        assert!(broker.run(arguments).unwrap_err().contains(complaint), "{arguments}");
    }
    assert_eq!(broker.run("queue purge jobs"), Ok("purged jobs: 2 message(s) removed\n".into()));
    assert_eq!(broker.run("queue delete jobs"), Ok("deleted jobs: 0 message(s) removed\n".into()));
    assert_eq!(broker.run("queue list").unwrap().lines().count(), 2);
    broker.end(Signal::KILL);
    assert!(tercet::data::check(directory.path()).unwrap().is_sound());
}
