//! The real binary as a process: how it refuses to start, what it logs and prints, and how it ends.
//!
//! What needs another user, a seccomp filter or a mount is in `interop/test_startup.py`.

mod support;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use support::binary::{Process, refusal, serve, tercet};
use support::kafka::{Kafka, Record, connect};
use tempfile::TempDir;
use tercet::client::{Client, Options};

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

/// Runs a client that is kicked and one that speaks another protocol, and returns the log.
fn log_of_two_clients(client: &str, options: &[(&str, &str)]) -> String {
    let directory = TempDir::new().unwrap();
    let broker = Process::start(serve(directory.path(), options)).unwrap();
    let mut named = Options::new(broker.addresses["mqtt"].to_string());
    (named.client_id, named.reconnect_for) = (client.into(), Duration::ZERO);
    let kicked = Client::connect(named).unwrap();
    assert!(!broker.run("client list").unwrap().contains('\u{202e}'));
    assert_eq!(broker.run(&format!("client kick {client}")), Ok("closed 1 connection(s)\n".into()));
    assert!(kicked.recv().unwrap_err().to_string().contains("an operator has closed"));
    drop(TcpStream::connect(broker.addresses["mqtt"]).unwrap());
    let mut stray = TcpStream::connect(broker.addresses["mqtt"]).unwrap();
    stray.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    stray.read_to_end(&mut Vec::new()).unwrap();
    broker.end(Signal::TERM).1
}

#[test]
fn the_log_says_why_each_connection_ended_and_a_client_id_stays_in_its_field() {
    let client = "a\"b\\=\u{202e}";
    let log = log_of_two_clients(client, &[("log-format", "json")]);
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let ends: Vec<_> = lines.filter(|line| line["protocol"] == "mqtt").collect();
    let told = ends
        .iter()
        .map(|it| ["message", "client", "reason"].map(|field| it[field].as_str().unwrap()));
    let expected =
        [["a connection is closed", client, "kicked"], ["a connection is refused", "", "error"]];
    assert!(told.eq(expected) && !log.contains('\u{202e}'), "{log}");

    let log = log_of_two_clients(client, &[]);
    assert!(log.contains(r#" client="a\"b\\=\u202e" reason=kicked detail="an operator"#), "{log}");
    let log = log_of_two_clients(client, &[("log-level", "warn")]);
    assert!(!log.contains("connection"), "{log}");
}

#[test]
fn each_shell_gets_completions_with_the_commands_and_the_settings() {
    for shell in ["bash", "zsh", "fish"] {
        let script = tercet().args(["completions", shell]).output().unwrap().stdout;
        let script = String::from_utf8(script).unwrap();
        assert!(script.contains("kick") && script.contains("log-format"), "{shell}");
    }
}

#[test]
fn every_command_that_answers_can_do_so_in_json() {
    let help = |path: &[String]| tercet().args(path).arg("-h").output().unwrap().stdout;
    let mut left = vec![Vec::new()];
    while let Some(path) = left.pop() {
        let help = String::from_utf8(help(&path)).unwrap();
        let Some((_, listed)) = help.split_once("Commands:\n") else {
            assert!(help.contains("--json"), "{path:?}");
            continue;
        };
        let names = listed.lines().map_while(|line| line.split_whitespace().next());
        let names = names.filter(|name| !["help", "serve", "completions"].contains(name));
        left.extend(names.map(|name| [&path[..], &[name.into()]].concat()));
    }

    let directory = TempDir::new().unwrap();
    let broker = Process::start(serve(directory.path(), &[])).unwrap();
    let answer = |command: &mut Command| -> Value {
        serde_json::from_slice(&command.arg("--json").output().unwrap().stdout).unwrap()
    };
    let mqtt = format!("--mqtt={}", broker.addresses["mqtt"]);
    assert_eq!(answer(tercet().args(["pub", "t", "x", &mqtt]))["published"], 1);
    broker.end(Signal::TERM);
    let data = |verb| answer(tercet().args(["data", verb]).arg(directory.path()));
    assert_eq!(data("check")["outcome"], "sound");
    fs::write(directory.path().join("manifest"), "damaged").unwrap();
    assert_eq!(data("check")["findings"][0]["kind"], "damage");
    assert_eq!(data("repair")["outcome"], "repaired");
}
