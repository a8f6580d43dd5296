//! The file, the variables and the flags of the real binary, and SIGHUP.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tercet::client::{Qos, Subscription};
use tercet::{Broker, Message};

use crate::support::binary::{Process, refusal, tercet};
use crate::support::kafka::{Kafka, Record, ResponseError};
use crate::wire::{PATIENCE, Wire, dial};

struct Site(TempDir);

impl Site {
    fn with(text: &str) -> Self {
        let site = Self(TempDir::new().unwrap());
        site.write(text);
        site
    }

    /// From line 6 on.
    fn write(&self, text: &str) {
        let head = "data_dir = 'data'\nmqtt = 0\nkafka = 0\namqp = 'off'\nhttp = 0\n";
        fs::write(self.0.path().join("tercet.toml"), format!("{head}{text}")).unwrap();
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = tercet();
        command.args(words).arg("--config").arg(self.0.path().join("tercet.toml"));
        command
    }

    fn serve(&self) -> Process {
        Process::start(self.command(&["serve"])).unwrap()
    }
}

fn answer(broker: &Process, command: &str) -> Value {
    serde_json::from_str(&broker.run(&format!("{command} --json")).unwrap()).unwrap()
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let site = Site::with("cores = 1");
    for (variable, flags, cores) in [("", &[][..], 1), ("2", &[], 2), ("2", &["--cores=3"], 3)] {
        let mut command = site.command(flags);
        command.env("TERCET_CORES", variable).env("TERCET_PASSWORD", "x");
        assert_eq!(answer(&Process::start(command).unwrap(), "status")["cores"], cores);
    }
    assert!(site.0.path().join("data/manifest").exists());
}

#[test]
fn a_check_finds_what_a_start_does_and_neither_makes_a_directory() {
    let site = Site::with("");
    let valid = site.command(&["config", "check"]).output().unwrap();
    assert!(valid.status.success() && valid.stdout == b"the configuration is valid\n");
    for (text, flag, error) in [
        (
            "coers = 1",
            "--cores=1",
            "tercet.toml, line 6: there is no setting \"coers\"; the nearest is cores",
        ),
        ("", "--backlog-size=big", "--backlog-size is \"big\": expected a size"),
        ("mqtt_ws = 1", "--amqp=1", "mqtt-ws and amqp both listen on port 1"),
        ("[[streams]]\nname = 's'\nfilters = 'a/#/b'", "--cores=1", "stream \"s\" is not valid"),
        ("[[queues]]\nname = 'q'\ndead_letter = 'q'", "--cores=1", "its own dead-letter queue"),
    ] {
        site.write(text);
        let line = refusal(site.command(&["config", "check", flag]));
        assert!(line.contains(error), "{line}");
        assert_eq!(refusal(site.command(&["serve", flag])), line);
    }
    assert!(!site.0.path().join("data").exists());
}

#[test]
fn sighup_takes_up_a_good_file_whole_and_nothing_of_a_bad_one() {
    let site = Site::with("cores = 2");
    let broker = site.serve();
    let mut client = dial(broker.addresses["mqtt"]);
    assert!(client.connects("stays"));
    for bad in ["[[streams]]\nname = 5 5", "[[queues]]\nname = 'no spaces'"] {
        site.write(&format!("max_partitions = 1\n[[streams]]\nname = 'new'\n{bad}"));
        assert!(broker.reload().contains("reload failed"));
        assert_eq!(answer(&broker, "stream list")["streams"], json!([]));
    }
    broker.run("stream create wide --partitions 2").unwrap();

    site.write("cores = 1\nsync = 'interval'\nmax_partitions = 3\n[[streams]]\nname = 'new'");
    let log = broker.reload();
    assert!(
        log.contains("only a restart changes cores, sync\n") && log.contains("is reloaded"),
        "{log}"
    );
    assert_eq!(answer(&broker, "stream describe new")["partitions"], 1);
    assert!(broker.run("stream create more").unwrap_err().contains("at most 3"));
    assert!(client.pings());
    assert_eq!(broker.end(Signal::TERM).0, Some(0));
}

#[test]
fn a_declaration_changes_what_exists_only_where_that_removes_nothing() {
    let declare = |stream: &str, queue: &str| {
        format!(
            "cores = 2\n[[streams]]\nname = 's'\n{stream}\n[[queues]]\nname = 'q'\nfilters = 'a/#'\n{queue}"
        )
    };
    let site = Site::with(&declare(
        "partitions = 2\nfilters = ['a/#']\nmax_age = '1d'",
        "max_size = '1MB'",
    ));
    let broker = site.serve();
    let mqtt = format!("--mqtt={}", broker.addresses["mqtt"]);
    assert!(tercet().args(["pub", "a/1", "kept", &mqtt]).status().unwrap().success());
    broker.log_until(|line| line.contains("a declared stream is created"));
    assert!(!broker.reload().contains("stream="), "the same declarations change nothing");
    broker.end(Signal::TERM);

    let less = "partitions = 1\nmax_age = '1ms'\nmax_size = 1\nconfigs.cleanup.policy = 'compact'";
    site.write(&declare(less, "max_size = 1"));
    let broker = site.serve();
    let log = broker.log_until(|line| line.contains("differs from its declaration in max_size;"));
    for warning in
        ["retention.ms stays", "retention.bytes stays", "cleanup.policy stays", "keeps its 2"]
    {
        assert!(log.contains(warning), "{log}");
    }
    site.write(&declare("partitions = 3\nfilters = ['b/#']\nmax_age = 'none'", ""));
    broker.reload();
    let (stream, queue) =
        (answer(&broker, "stream describe s"), answer(&broker, "queue describe q"));
    assert_eq!(stream["configs"], json!({ "mq.filters": "b/#", "retention.ms": "-1" }));
    assert_eq!(stream["partitions"], 3);
    assert!(broker.run("stream read s").unwrap().contains("kept"));
    assert_eq!((&queue["waiting"], &queue["max_bytes"]), (&json!(1), &json!(1_000_000)));
}

#[test]
fn the_largest_message_can_be_lowered_for_every_protocol() {
    let directory = TempDir::new().unwrap();
    let broker = Broker::builder().data_dir(directory.path()).cores(1).set("kafka", "0");
    let broker = broker.set("max_message_size", "2kB").start().unwrap();
    let (client, mut producer) =
        (broker.client().unwrap(), dial(broker.addresses().kafka.unwrap()));
    producer.create("t", 1, &[]).unwrap();
    producer.append(("t", 0), &[Record::sized(0, 1900)]).unwrap();
    let refused = producer.append(("t", 0), &[Record::sized(1, 2000)]);
    assert_eq!(refused, Err(ResponseError::MessageTooLarge));
    let publish = |len| client.publish(Message::new("t", vec![0; len], Qos::AtLeastOnce)).is_ok();
    assert!(publish(1900) && !publish(2000));
}

#[test]
fn a_message_as_large_as_can_be_allowed_survives_a_restart() {
    let directory = TempDir::new().unwrap();
    let file = "max_message_size = '64MiB'\n[[queues]]\nname = 'q'\nfilters = 'big'\n\
        [[streams]]\nname = 'big'\nconfigs.max.message.bytes = 70_000_000";
    let start =
        || Broker::builder().data_dir(directory.path()).cores(2).toml(file).start().unwrap();
    let (broker, message) =
        (start(), Message::new("big", vec![7; (64 << 20) - 100], Qos::AtLeastOnce));
    broker.client().unwrap().publish(message.clone()).unwrap();
    broker.shutdown().unwrap();
    let broker = start();
    for address in ["$queue/q", "$stream/big"] {
        let (client, mut subscription) =
            (broker.client().unwrap(), Subscription::new(address, Qos::AtLeastOnce));
        subscription
            .headers
            .extend((address != "$queue/q").then(|| ("mq.from".into(), "first".into())));
        client.subscribe(subscription).unwrap();
        assert!(client.recv_timeout(PATIENCE).unwrap().unwrap().payload == message.payload);
    }
}

#[test]
fn a_service_manager_is_told_when_it_is_ready_and_when_it_stops() {
    let site = Site::with("cores = 1");
    let (path, mut command) = (site.0.path().join("notify"), site.command(&["serve"]));
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    command.env("NOTIFY_SOCKET", path);
    let (broker, mut state) = (Process::start(command).unwrap(), [0; 64]);
    let mut told = || manager.recv(&mut state).map(|len| state[..len].to_vec()).unwrap();
    assert_eq!(told(), b"READY=1");
    broker.end(Signal::TERM);
    assert_eq!(told(), b"STOPPING=1");
}
