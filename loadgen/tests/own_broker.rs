//! The load generator against the broker that it starts for itself.

use std::process::{Command, Output};

use serde_json::Value;

fn loadgen(line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tercet-loadgen"));
    command.args(line.split_whitespace()).output().unwrap()
}

fn stdout_of(line: &str) -> String {
    let output = loadgen(line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn reports(line: &str) -> Vec<Value> {
    serde_json::from_str(&stdout_of(&format!("{line} --json"))).unwrap()
}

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
fn a_load_that_cannot_run_is_told_from_one_that_fails() {
    for line in ["--size 3", "--from ftp://host", "--publishers 2 --subscribers 3"] {
        assert_eq!(loadgen(line).status.code(), Some(2), "{line}");
    }
}
