//! The real binary as a process: how it refuses to start, and how it ends.
//!
//! What needs another user, a seccomp filter or a mount is in `interop/test_startup.py`.

mod support;

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;
use support::binary::{Process, refusal, serve};
use support::kafka::{Kafka, Record, connect};
use tempfile::TempDir;

const LISTENERS: [&str; 4] = ["amqp", "http", "kafka", "mqtt"];

#[test]
fn a_port_in_use_is_named_with_the_option_that_moves_it() {
    let (directory, taken) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    for name in LISTENERS {
        let line = refusal(serve(directory.path(), &[(name, &address)]));
        assert!(line.contains(&format!("cannot listen for {name} on {address}")), "{line}");
        assert!(line.contains("in use") && line.contains(&format!("--{name}=ADDR")), "{line}");
    }
}

#[test]
fn a_directory_that_cannot_be_made_is_named() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("file");
    fs::write(&file, "").unwrap();
    for path in [file.join("data"), file] {
        let line = refusal(serve(&path, &[]));
        assert!(line.contains(&format!("cannot write to the data directory {path:?}")), "{line}");
        assert!(line.contains("--data-dir"), "{line}");
    }
}

#[test]
fn a_second_broker_on_one_directory_is_refused_and_the_first_goes_on() {
    let directory = TempDir::new().unwrap();
    let first = Process::start(serve(directory.path(), &[])).unwrap();
    let manifest = || fs::read(directory.path().join("manifest")).unwrap();
    let before = manifest();
    let line = refusal(serve(directory.path(), &[]));
    assert!(line.contains("another process is using the data directory"), "{line}");
    assert_eq!(manifest(), before);
    assert_eq!(connect(first.addresses["kafka"]).create("t", 1, &[]), Ok(()));
}

#[test]
fn too_many_cores_are_refused_with_the_limit() {
    let directory = TempDir::new().unwrap();
    let line = refusal(serve(directory.path(), &[("cores", "257")]));
    assert!(line.contains("limit of 256"), "{line}");
}

#[test]
fn a_listener_that_is_off_is_not_opened() {
    let directory = TempDir::new().unwrap();
    for off in [&LISTENERS[..1], &LISTENERS[1..], &LISTENERS] {
        let options: Vec<_> = off.iter().map(|name| (*name, "off")).collect();
        let broker = Process::start(serve(directory.path(), &options)).unwrap();
        let on = LISTENERS.iter().filter(|name| !off.contains(name));
        assert!(broker.addresses.keys().eq(on), "{:?}", broker.addresses);
        assert_eq!(broker.end(Signal::TERM).0, Some(0));
    }
}

#[test]
fn every_start_gets_ready_when_shards_compete_for_the_cpus() {
    let directory = TempDir::new().unwrap();
    for _ in 0..30 {
        let broker = Process::start(serve(directory.path(), &[("cores", "8")])).unwrap();
        assert_eq!(broker.end(Signal::TERM).0, Some(0));
    }
}

#[test]
fn sigint_and_sigterm_sync_what_was_accepted_and_exit_with_zero() {
    for signal in [Signal::INT, Signal::TERM] {
        let directory = TempDir::new().unwrap();
        // Nothing but the stop syncs the record.
        let options = [("sync", "interval"), ("sync-interval", "1h")];
        let broker = Process::start(serve(directory.path(), &options)).unwrap();
        let (mut client, records) = (connect(broker.addresses["kafka"]), [Record::new(0, "last")]);
        client.create("t", 1, &[]).unwrap();
        client.append(("t", 0), &records).unwrap();
        let (status, log) = broker.end(signal);
        assert!(status == Some(0) && !log.contains("ERROR"), "{status:?}: {log}");

        let broker = Process::start(serve(directory.path(), &[])).unwrap();
        assert_eq!(connect(broker.addresses["kafka"]).records(("t", 0)).unwrap(), records);
    }
}
