//! `tercet stream`, against the real binary.

mod support;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};
use support::binary::{Process, serve};
use support::kafka::{Kafka, Record, batch, connect};
use support::transactor::Transactor;
use tempfile::TempDir;

fn run(broker: &Process, arguments: &str) -> Result<String, String> {
    broker.run(&format!("stream {arguments}"))
}

#[test]
fn a_stream_is_described_read_and_deleted() {
    let directory = TempDir::new().unwrap();
    let broker = Process::start(serve(directory.path(), &[])).unwrap();
    run(&broker, "create t --partitions 2 --config retention.ms=-1").unwrap();
    let client = &mut connect(broker.addresses["kafka"]);
    let records = [Record::keyed(0, "k", Some("a\u{1b}[2J")), Record::keyed(1, "k", None)];
    client.produce(("t", 0), batch(&records, 1000, None)).unwrap();
    client.produce(("t", 1), batch(&[Record::new(0, "b")], 2000, None)).unwrap();
    let mut producer = Transactor::init(client, "p", 60_000).unwrap();
    producer.write(client, ("t", 1), "aborted").unwrap();
    producer.end(client, false).unwrap();
    producer.write(client, ("t", 1), "open").unwrap();

    let lines =
        ["0@0 \"t\" \"k\" \"a\\u{1b}[2J\"\n", "0@1 \"t\" \"k\" null\n", "1@0 \"t\" null \"b\"\n"];
    assert_eq!(run(&broker, "read t"), Ok(lines.concat()));
    assert_eq!(run(&broker, "read t --count 1"), Ok(lines[0].into()));
    assert_eq!(run(&broker, "read t --partition 0 --from last"), Ok(lines[1].into()));
    assert_eq!(run(&broker, "read t --from 1970-01-01T00:00:01.5+00:00"), Ok(lines[2].into()));
    let record: Value =
        serde_json::from_str(&run(&broker, "read t --partition 1 --json").unwrap()).unwrap();
    assert_eq!((&record["value"], &record["timestamp"]), (&json!("b"), &json!(2000)));
    for (arguments, complaint) in [
        ("read t --from soon", "from: expected"),
        ("read t --partition 2", "no such"),
        ("describe a/b", "no stream named"),
    ] {
        assert!(run(&broker, arguments).unwrap_err().contains(complaint), "{arguments}");
    }

    let described: Value =
        serde_json::from_str(&run(&broker, "describe t --json").unwrap()).unwrap();
    assert_eq!([&described["offsets"][1]["stable"], &described["offsets"][1]["end"]], [3, 4]);
    assert!(run(&broker, "describe t").unwrap().contains("retention.ms = \"-1\""));

    let mut follower = broker
        .command("stream read t --partition 1 --follow --count 2")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut followed = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(followed.next().unwrap(), lines[2].trim_end());
    producer.end(client, true).unwrap();
    assert_eq!(followed.collect::<Vec<_>>(), ["1@3 \"t\" \"open\" \"open\""]);
    assert!(follower.wait().unwrap().success());

    assert_eq!(run(&broker, "delete t"), Ok("deleted t\n".into()));
    assert_eq!(run(&broker, "list"), Ok(String::new()));
    broker.end(Signal::KILL);
    assert!(tercet::data::check(directory.path()).unwrap().is_sound());
}
