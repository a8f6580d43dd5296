//! What a run measures, shows and saves.

use std::fs;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Embedded, assert_ends, loadgen, report, stdout_of};

#[test]
fn a_saved_log_holds_each_timed_delivery_and_none_of_the_warm_up() {
    let (broker, directory) = (Embedded::start(), TempDir::new().unwrap());
    let path = directory.path().join("new/v1.2").display().to_string();
    let load = "--shape fan-out --subscribers 2 --threads 2 --rate 100 --warm-up 250ms --count 120";
    let printed =
        report(&format!("--from {} {load} --label first --save {path}", broker.url("mqtt")));
    let saved: Value = serde_json::from_slice(&fs::read(format!("{path}.json")).unwrap()).unwrap();
    assert_eq!(saved[0], printed);
    assert_eq!((&printed["label"], &printed["delivered"]), (&"first".into(), &290.into()));
    assert!(printed["machine"]["cpus"].as_u64() > Some(0));
    assert!(printed["machine"]["memory_bytes"].as_u64() > Some(0));

    let (log, mut intervals) = (fs::read(format!("{path}.hlog")).unwrap(), 0);
    let mut sum = Histogram::<u64>::new(3).unwrap();
    for entry in IntervalLogIterator::new(&log) {
        if let LogEntry::Interval(interval) = entry.unwrap() {
            let bytes = STANDARD.decode(interval.encoded_histogram()).unwrap();
            sum += Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap();
            intervals += 1;
        }
    }
    assert_eq!(sum.len(), 240);
    assert!(intervals >= 2 || printed["latency_us"]["max"].as_f64() > Some(1e6));
    assert_eq!(printed["latency_us"]["p99"], sum.value_at_quantile(0.99) as f64 / 1e3);
}

#[test]
fn flat_out_a_count_begins_after_the_warm_up() {
    let broker = Embedded::start();
    let line = format!("--from {} --window 8 --warm-up 1s --count 100", broker.url("mqtt"));
    let report = report(&line);
    assert!(report["sent"].as_u64() > Some(100), "{report}");
    assert!(report["measured_messages"].as_u64() < report["delivered"].as_u64(), "{report}");
}

#[test]
fn the_cost_is_that_of_the_process_that_is_named() {
    let broker = Embedded::start();
    let line = format!("--from {} --count 2000 --broker-pid", broker.url("mqtt"));
    let busy = report(&format!("{line} {}", std::process::id()));
    let figure = |name: &str| busy["broker"][name].as_f64().unwrap();
    assert!(figure("cpu_seconds") > 0.0);
    assert!(
        (figure("cpu_ns_per_message") * 2000.0 / 1e9 / figure("cpu_seconds") - 1.0).abs() < 1e-6
    );
    assert!(figure("peak_resident_bytes") >= figure("resident_bytes"));
    assert!(stdout_of(&format!("{line} {}", std::process::id())).contains("of CPU a message"));

    let mut bystander = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let line = format!("{line} {}", bystander.id());
    let idle = report(&line);
    bystander.wait().unwrap();
    assert!(idle["broker"]["cpu_seconds"].as_f64() < Some(figure("cpu_seconds")), "{idle}");
    assert!(idle["broker"]["resident_bytes"].as_f64() < Some(figure("resident_bytes")));
    assert_ends(&line, 2, "no process with the pid");
}

#[test]
fn it_shows_progress_unless_told_not_to() {
    let broker = Embedded::start();
    let line = format!("--from {} --rate 5 --duration 2s", broker.url("mqtt"));
    let (shown, quiet) = std::thread::scope(|scope| {
        let quiet = scope.spawn(|| loadgen(&format!("{line} --quiet")));
        (loadgen(&line), quiet.join().unwrap())
    });
    assert!(String::from_utf8_lossy(&shown.stderr).contains("delivered/s"), "{shown:?}");
    assert!(quiet.status.success() && quiet.stderr.is_empty(), "{quiet:?}");
    assert!(!String::from_utf8_lossy(&shown.stdout).contains("was the limit"), "{shown:?}");
}

#[test]
fn it_says_so_when_it_never_had_to_wait() {
    let broker = Embedded::start();
    // All of it fits the socket's buffer and none is answered, so nothing holds the sender back.
    let load = "--publishers 1 --subscribers 0 --qos 0 --size 16 --count 1000";
    let line = format!("--from {} {load}", broker.url("mqtt"));
    let was_limit = |_| stdout_of(&line).contains("the load generator was the limit");
    assert!((0..20).any(was_limit));
}
