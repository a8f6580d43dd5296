//! Runs the real `tercet` command.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn tercet() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tercet"))
}

/// `tercet serve` on two cores and free loopback ports, but for what `options` say.
pub fn serve(directory: &Path, options: &[(&str, &str)]) -> Command {
    let listeners = ["mqtt", "kafka", "amqp", "http"].map(|name| (name, "127.0.0.1:0"));
    let options: BTreeMap<_, _> =
        listeners.iter().chain(&[("cores", "2")]).chain(options).copied().collect();
    let mut command = tercet();
    command.args(["serve", "--data-dir"]).arg(directory);
    command.args(options.iter().map(|(name, value)| format!("--{name}={value}")));
    command
}

/// A broker that is killed if its test fails.
pub struct Process {
    child: Child,
    log: Receiver<String>,
    pub addresses: BTreeMap<String, SocketAddr>,
}

impl Process {
    /// Waits until the broker is ready. If it ends instead, returns its status and its log.
    pub fn start(mut command: Command) -> Result<Self, (Option<i32>, String)> {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let received = lines_of(child.stdout.take().unwrap());
        let log = lines_of(child.stderr.take().unwrap());
        let mut process = Self { child, log, addresses: BTreeMap::new() };
        loop {
            let line = match received.recv_timeout(PATIENCE) {
                Ok(line) => line,
                Err(RecvTimeoutError::Disconnected) => return Err(process.wait()),
                Err(RecvTimeoutError::Timeout) => panic!("the broker never got ready"),
            };
            let Some((name, address)) = line.split_once(' ') else {
                assert_eq!(line, "ready");
                return Ok(process);
            };
            process.addresses.insert(name.into(), address.trim().parse().unwrap());
        }
    }

    /// A `tercet` command that calls this broker's HTTP API.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = tercet();
        command.args(arguments.split(' ')).arg(format!("--http={}", self.addresses["http"]));
        command
    }

    /// What such a command prints, or else its complaint.
    pub fn run(&self, arguments: &str) -> Result<String, String> {
        let output = self.command(arguments).output().unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        if output.status.success() { Ok(out) } else { Err(error) }
    }

    /// Sends SIGHUP, and returns the log up to the line that says how that went.
    pub fn reload(&self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::HUP).unwrap();
        self.log_until(|line| line.contains("is reloaded") || line.contains("reload failed"))
    }

    /// The lines that no call has returned yet, up to the first that `is_last`.
    pub fn log_until(&self, is_last: impl Fn(&str) -> bool) -> String {
        let mut log = String::new();
        loop {
            let line = self.log.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("only:\n{log}"));
            log = log + &line + "\n";
            if is_last(&line) {
                return log;
            }
        }
    }

    /// Returns the status and the rest of the log.
    pub fn end(mut self, signal: Signal) -> (Option<i32>, String) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait()
    }

    fn wait(&mut self) -> (Option<i32>, String) {
        let log = self.log.iter().map(|line| line + "\n").collect();
        (self.child.wait().unwrap().code(), log)
    }
}

fn lines_of(output: impl Read + Send + 'static) -> Receiver<String> {
    let ((sender, received), lines) = (mpsc::channel(), BufReader::new(output).lines());
    thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    received
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The one line with which a broker refuses to start.
#[track_caller]
pub fn refusal(command: Command) -> String {
    let (status, log) = Process::start(command).err().expect("the broker must not start");
    // A machine with one CPU warns of the second core.
    let lines: Vec<_> = log.lines().filter(|line| !line.contains("will share CPUs")).collect();
    assert!(status == Some(1) && lines.len() == 1 && lines[0].starts_with("tercet: "), "{log}");
    lines[0].into()
}
