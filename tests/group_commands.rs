//! `tercet group`, against the real binary.

mod support;

use serde_json::{Value, json};
use support::binary::{Process, serve};
use support::groups::{Classic, Groups, Managed, consumer_bytes, outsider};
use support::kafka::{Kafka, Record, batch, connect};
use tempfile::TempDir;

fn run(broker: &Process, arguments: &str) -> Result<String, String> {
    broker.run(&format!("group {arguments}"))
}

fn json_of(broker: &Process, arguments: &str) -> Value {
    serde_json::from_str(&run(broker, &format!("{arguments} --json")).unwrap()).unwrap()
}

/// Partition 0 of `t` has records at 1, 2 and 3 seconds, and partition 1 has none.
fn broker_with_records(directory: &TempDir) -> Process {
    let broker = Process::start(serve(directory.path(), &[])).unwrap();
    let client = &mut connect(broker.addresses["kafka"]);
    client.create("t", 2, &[("retention.ms", "-1")]).unwrap();
    for time in [1000, 2000, 3000] {
        client.produce(("t", 0), batch(&[Record::new(0, time)], time, None)).unwrap();
    }
    broker
}

#[test]
fn groups_of_both_protocols_are_shown_with_their_lag_and_members() {
    let directory = TempDir::new().unwrap();
    let broker = broker_with_records(&directory);
    let client = &mut connect(broker.addresses["kafka"]);
    let classic = Classic::new("old", "t").alone(client, &consumer_bytes("t", Some(&[0])));
    classic.me.commit(client, ("t", 0), 1).unwrap();
    let mut managed = Managed::new("new", "m", &["t"]);
    managed.heartbeat(client).unwrap();
    managed.me.commit(client, ("t", 0), 2).unwrap();

    let listed = "NAME  PROTOCOL  STATE   MEMBER_COUNT  LAG\n\
                  new   consumer  stable  1             1\n\
                  old   classic   stable  1             2\n";
    assert_eq!(run(&broker, "list").unwrap(), listed);
    let row = json!({ "stream": "t", "partition": 0, "offset": 1, "end": 3, "lag": 2, "member": classic.me.id });
    assert_eq!(json_of(&broker, "describe old")["offsets"], json!([row]));
    let described = "NAME  PROTOCOL  STATE   EPOCH  ASSIGNOR  LAG\n\
                     new   consumer  stable  1      uniform   1\n\n\
                     STREAM  PARTITION  OFFSET  END  LAG  MEMBER\n\
                     t       0          2       3    1    m\n\
                     t       1          -       0    -    m\n\n\
                     ID  CLIENT  HOST       INSTANCE  PARTITIONS\n\
                     m   -       127.0.0.1  -         2\n";
    assert_eq!(run(&broker, "describe new").unwrap(), described);

    for command in ["reset old --to earliest", "reset new --to 0 --dry-run", "delete new"] {
        assert!(run(&broker, command).unwrap_err().contains("the group has members"));
    }
    assert_eq!(client.offset("old", ("t", 0)), 1);
}

#[test]
fn an_empty_group_is_reset_and_deleted() {
    let directory = TempDir::new().unwrap();
    let broker = broker_with_records(&directory);
    let client = &mut connect(broker.addresses["kafka"]);
    client.create("other", 1, &[]).unwrap();
    assert!(run(&broker, "reset g --to latest").unwrap_err().contains("name a stream"));
    for (arguments, offsets) in [
        ("--to 1 --stream t --partition 0", [1, -1]),
        ("--to latest", [3, 0]),
        ("--to earliest --dry-run", [3, 0]),
        ("--to earliest", [0, 0]),
        ("--to 1970-01-01T00:00:02.5Z --stream t", [2, 0]),
        ("--to 99", [3, 0]),
    ] {
        run(&broker, &format!("reset g {arguments}")).unwrap();
        assert_eq!([0, 1].map(|index| client.offset("g", ("t", index))), offsets, "{arguments}");
    }
    assert_eq!(client.offset("g", ("other", 0)), -1);
    for (arguments, complaint) in [
        ("--to soon", "expected"),
        ("--to 0 --stream nope", "no stream"),
        ("--to 0 --stream t --partition 2", "no such stream or partition"),
    ] {
        assert!(run(&broker, &format!("reset g {arguments}")).unwrap_err().contains(complaint));
    }
    assert_eq!(run(&broker, "delete g").unwrap(), "deleted g\n");
    assert!(run(&broker, "describe g").unwrap_err().contains("there is no such group"));
}

#[test]
fn a_name_may_be_any_text_and_is_printed_escaped() {
    let directory = TempDir::new().unwrap();
    let (broker, name) = (broker_with_records(&directory), "a/b?%\u{1b}[2J\u{202e}");
    outsider(name).commit(&mut connect(broker.addresses["kafka"]), ("t", 0), 1).unwrap();
    assert_eq!(json_of(&broker, &format!("describe {name}"))["name"], name);
    for command in ["list".into(), "list --json".into(), format!("delete {name}")] {
        let printed = run(&broker, &command).unwrap();
        assert!(
            printed.contains("a/b?%") && !printed.contains(['\u{1b}', '\u{202e}']),
            "{printed:?}"
        );
    }
}
