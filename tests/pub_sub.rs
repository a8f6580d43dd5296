//! `tercet pub` and `tercet sub`, run as a user runs them.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::process::{Child, Command, Output, Stdio};

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;
use tercet::{Broker, Config};

struct Bench {
    broker: Broker,
    directory: TempDir,
}

fn spawn(address: SocketAddr, arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tercet"));
    command.args(arguments).arg(format!("--mqtt={address}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A subscriber would outlive a test that failed, reconnecting for ever.
struct Subscriber(Option<Child>);

impl Subscriber {
    fn output(mut self) -> Vec<u8> {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = (child.kill(), child.wait());
        }
    }
}

impl Bench {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.data_dir = directory.path().join("data");
        config.cores = NonZeroUsize::new(1);
        config.mqtt = vec!["0".parse().unwrap()];
        (config.kafka, config.amqp, config.http) = (vec![], vec![], vec![]);
        Self { broker: Broker::start(config).unwrap(), directory }
    }

    fn spawn(&self, command: &str, arguments: &[&str]) -> Child {
        spawn(self.broker.addresses().mqtt.unwrap(), &[&[command], arguments].concat())
    }

    fn subscribe(&self, arguments: &[&str]) -> Subscriber {
        let mut child = self.spawn("sub", arguments);
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("tercet: subscribed"), "{line}");
        Subscriber(Some(child))
    }

    fn publish(&self, arguments: &[&str], input: &[u8]) {
        let mut child = self.spawn("pub", arguments);
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

/// The one line that a failed command printed.
fn complaint(child: Child) -> String {
    let Output { status, stderr, .. } = child.wait_with_output().unwrap();
    let text = String::from_utf8(stderr).unwrap();
    assert_eq!((status.code(), text.lines().count()), (Some(1), 1), "{text}");
    text
}

#[test]
fn each_message_is_one_line_of_inert_text() {
    let bench = Bench::start();
    let subscriber = bench.subscribe(&["a/#", "b", "--count=2"]);
    bench.publish(&["a/1", "-21.5"], b"");
    bench.publish(&["b"], b"\x1b[2J\n\\\xff\xc2\x9b\xc3\xa9");
    assert_eq!(subscriber.output(), "a/1 -21.5\nb \\x1b[2J\\n\\\\\\xff\\u{9b}é\n".as_bytes());
}

#[test]
fn json_carries_headers_meta_and_binary_payloads() {
    let bench = Bench::start();
    let subscriber = bench.subscribe(&["t", "--json", "--meta", "--count=1"]);
    bench.publish(&["t", "--header=k=a=b", "--header=k=\u{9b}", "--client-id=me"], b"\xff\x00");
    let line = subscriber.output();
    assert!(line.is_ascii());
    let message: Value = serde_json::from_slice(&line).unwrap();
    assert_eq!((&message["payload_base64"], message.get("payload")), (&json!("/wA="), None));
    let headers = message["headers"].as_array().unwrap();
    assert_eq!(headers[..2], [json!(["k", "a=b"]), json!(["k", "\u{9b}"])]);
    assert!(headers.contains(&json!(["mq.client", "me"])));
}

#[test]
fn a_file_comes_out_raw_as_it_went_in() {
    let bench = Bench::start();
    let (path, bytes) = (bench.directory.path().join("file"), Vec::from_iter(0..=u8::MAX));
    std::fs::write(&path, &bytes).unwrap();
    let subscriber = bench.subscribe(&["t", "--raw", "--count=1", "--protocol=3.1.1"]);
    bench.publish(&["t", "--qos=0", "--file", path.to_str().unwrap()], b"");
    assert_eq!(subscriber.output(), bytes);
}

#[test]
fn each_line_of_the_input_is_a_message() {
    let bench = Bench::start();
    let subscriber = bench.subscribe(&["t", "--qos=2", "--count=3"]);
    bench.publish(&["t", "--lines", "--qos=2"], b"a\r\n\nb");
    assert_eq!(subscriber.output(), b"t a\nt \nt b\n");
}

#[test]
fn a_closed_pipe_ends_sub_cleanly() {
    let bench = Bench::start();
    let mut subscriber = bench.subscribe(&["t"]);
    drop(subscriber.0.as_mut().unwrap().stdout.take());
    // Another test's child can hold a copy of the pipe for a moment, between fork and exec.
    while subscriber.0.as_mut().unwrap().try_wait().unwrap().is_none() {
        bench.publish(&["t", "unread"], b"");
    }
    subscriber.output();
}

#[test]
fn a_failure_is_one_line_that_says_why() {
    let bench = Bench::start();
    let large = bench.directory.path().join("large");
    std::fs::File::create(&large).unwrap().set_len(32 << 20).unwrap();
    for (command, arguments, why) in [
        ("pub", ["t", "--file", large.to_str().unwrap()], "refused: packet too large"),
        ("pub", ["a/#", "x", "--qos=1"], "not a topic"),
        ("sub", ["a/#/b", "--count", "1"], "not a filter"),
        ("sub", ["t", "--meta", "--protocol=3.1.1"], "need MQTT 5"),
    ] {
        let line = complaint(bench.spawn(command, &arguments));
        assert!(line.contains(why), "{line}");
    }
}

#[test]
fn with_no_broker_each_command_names_the_address_and_the_fix() {
    // Bound but not listening, so that the port refuses and nobody else can take it.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    for arguments in [&["pub", "t", "x"][..], &["sub", "t"]] {
        let line = complaint(spawn(address, arguments));
        assert!(line.contains(&address.to_string()) && line.contains("tercet serve"), "{line}");
    }
}
