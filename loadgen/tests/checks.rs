//! The load generator against an MQTT relay that misbehaves on purpose.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tercet::unstable::codec::mqtt::{
    AckKind, ConnAck, Packet, Properties, Publish, ReasonCode, SubAck, Version,
};

const VERSION: Version = Version::V311;
const COUNT: usize = 20;

/// Given every payload so far, returns those to deliver now.
type Fault = fn(&[Vec<u8>]) -> Vec<Vec<u8>>;

fn relay(mut stream: TcpStream, subscriber: &OnceLock<TcpStream>, fault: Fault) -> Option<()> {
    let (mut input, mut chunk, mut seen) = (Vec::new(), [0; 4096], Vec::new());
    stream.set_nodelay(true).unwrap();
    loop {
        let Some((packet, len)) = Packet::parse(&input, VERSION).unwrap() else {
            let len = stream.read(&mut chunk).ok().filter(|&len| len > 0)?;
            input.extend_from_slice(&chunk[..len]);
            continue;
        };
        let mut out = Vec::new();
        match packet {
            Packet::Connect(_) => {
                ConnAck::new(ReasonCode::Success).encode(VERSION, &mut out).unwrap();
            }
            Packet::Subscribe(subscribe) => {
                subscriber.set(stream.try_clone().unwrap()).unwrap();
                let granted = [ReasonCode::granted(subscribe.filters.iter().next()?.options.qos)];
                let (packet_id, properties) = (subscribe.packet_id, Properties::EMPTY);
                let ack = SubAck { packet_id, properties, reasons: (&granted).into() };
                ack.encode(VERSION, &mut out).unwrap();
            }
            Packet::Publish(Publish { topic, payload, packet_id, .. }) => {
                seen.push(payload.to_vec());
                for payload in &fault(&seen) {
                    let delivery = Publish { topic, payload, ..Publish::default() };
                    delivery.encode(VERSION, &mut out).unwrap();
                }
                subscriber.get()?.write_all(&std::mem::take(&mut out)).ok()?;
                AckKind::PubAck.encode(packet_id?, ReasonCode::Success, VERSION, &mut out);
            }
            other => panic!("unexpected {other:?}"),
        }
        stream.write_all(&out).ok()?;
        input.drain(..len);
    }
}

/// Returns the exit status and the report.
fn run_against(fault: Fault, options: &str) -> (Option<i32>, Value) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let subscriber = Arc::new(OnceLock::new());
        for stream in listener.incoming().take(2) {
            let subscriber = subscriber.clone();
            thread::spawn(move || relay(stream.unwrap(), &subscriber, fault));
        }
    });
    let line = format!("--from mqtt://{address} --publishers 1 --count {COUNT} --json {options}");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tercet-loadgen"));
    let output = command.args(line.split_whitespace()).output().unwrap();
    let reports: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    (output.status.code(), reports[0].clone())
}

fn assert_fails(fault: Fault, kinds: &[&str]) {
    let (status, report) = run_against(fault, "--patience 2s");
    assert_eq!((status, &report["passed"]), (Some(1), &false.into()));
    for (kind, count) in report["faults"].as_object().unwrap() {
        assert_eq!(*count, u64::from(kinds.contains(&kind.as_str())), "{kind}");
    }
}

fn faithful(seen: &[Vec<u8>]) -> Vec<Vec<u8>> {
    seen[seen.len() - 1..].to_vec()
}

#[test]
fn a_faithful_broker_passes() {
    let (status, report) = run_against(faithful, "");
    assert_eq!((status, &report["delivered"]), (Some(0), &COUNT.into()));
}

#[test]
fn a_loss_fails_the_run() {
    assert_fails(|seen| if seen.len() == 5 { vec![] } else { faithful(seen) }, &["lost"]);
}

#[test]
fn losing_the_last_message_fails_the_run() {
    assert_fails(|seen| if seen.len() == COUNT { vec![] } else { faithful(seen) }, &["lost"]);
}

#[test]
fn a_duplicate_after_the_last_message_fails_the_run() {
    let fault: Fault = |seen| match seen.len() {
        COUNT => vec![seen[COUNT - 1].clone(), seen[0].clone()],
        _ => faithful(seen),
    };
    assert_fails(fault, &["duplicated"]);
}

#[test]
fn disorder_fails_the_run() {
    let fault: Fault = |seen| match seen.len() {
        5 => vec![],
        6 => vec![seen[5].clone(), seen[4].clone()],
        _ => faithful(seen),
    };
    assert_fails(fault, &["reordered"]);
}

#[test]
fn a_flipped_bit_fails_the_run() {
    let fault: Fault = |seen| {
        let mut payloads = faithful(seen);
        payloads[0][99] ^= u8::from(seen.len() == 5);
        payloads
    };
    assert_fails(fault, &["damaged", "lost"]);
}

#[test]
fn at_a_fixed_rate_a_stall_counts_against_the_messages_that_it_held_back() {
    let stall: Fault = |seen| {
        if seen.len() == 1 {
            thread::sleep(Duration::from_millis(300));
        }
        faithful(seen)
    };
    let (status, report) = run_against(stall, "--rate 1000 --in-flight 1");
    assert_eq!(status, Some(0));
    assert!(report["latency_us"]["p50"].as_f64().unwrap() > 250_000.0, "{report}");
}
