//! The load generator as its users run it: the program, against brokers on loopback.

mod compare;
mod faults;
mod own_broker;
mod results;
mod security;
mod shapes;

use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use tercet::{Broker, Builder};

fn loadgen(line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tercet-loadgen"));
    command.args(line.split_whitespace()).output().unwrap()
}

fn stdout_of(line: &str) -> String {
    let output = loadgen(line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// With patience for a busy machine.
fn reports(line: &str) -> Vec<Value> {
    serde_json::from_str(&stdout_of(&format!("{line} --json --patience 60s"))).unwrap()
}

fn report(line: &str) -> Value {
    reports(line).remove(0)
}

/// The exit status and the report of a load that may fail its check.
fn verdict(line: &str) -> (Option<i32>, Value) {
    let output = loadgen(&format!("{line} --json"));
    let reports: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{line}: {}", String::from_utf8_lossy(&output.stderr)));
    (output.status.code(), reports[0].clone())
}

fn assert_ends(line: &str, status: i32, words: &str) {
    let output = loadgen(line);
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{line}: {said}");
    assert!(said.contains(words), "{line}: {said}");
}

/// A broker in the test's own process.
struct Embedded {
    broker: Broker,
    _directory: TempDir,
}

impl Embedded {
    fn start() -> Self {
        Self::with(|builder| builder)
    }

    fn with(configure: impl FnOnce(Builder) -> Builder) -> Self {
        let directory = TempDir::new().unwrap();
        let builder = Broker::builder().data_dir(directory.path()).cores(1);
        let builder = builder.set("mqtt", "0").set("kafka", "0").set("amqp", "0");
        Self { broker: configure(builder).start().unwrap(), _directory: directory }
    }

    fn port(&self, scheme: &str) -> u16 {
        let mut listeners = self.broker.listeners().iter();
        listeners.find(|listener| scheme.starts_with(listener.name)).unwrap().address.port()
    }

    fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.port(scheme))
    }
}
