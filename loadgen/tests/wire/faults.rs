//! The load generator against brokers that misbehave on purpose, most of them an MQTT relay.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tercet::unstable::codec::mqtt::{
    AckKind, ConnAck, Packet, Properties, Publish, ReasonCode, SubAck, Version,
};

use crate::{Embedded, assert_ends, report, verdict};

const VERSION: Version = Version::V311;
const COUNT: usize = 20;

/// Given every payload so far, returns those to deliver now.
type Fault = fn(&[Vec<u8>]) -> Vec<Vec<u8>>;

/// Each with its filter.
type Subscribers = Mutex<Vec<(String, TcpStream)>>;

/// It knows nothing of shared subscriptions, and gives each member every message.
fn relay(mut stream: TcpStream, subscribers: &Subscribers, fault: Fault) -> Option<()> {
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
                let filter = subscribe.filters.iter().next()?.filter.to_owned();
                subscribers.lock().unwrap().push((filter, stream.try_clone().unwrap()));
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
                for (filter, subscriber) in subscribers.lock().unwrap().iter_mut() {
                    if filter.ends_with(topic) {
                        subscriber.write_all(&out).ok()?;
                    }
                }
                out.clear();
                AckKind::PubAck.encode(packet_id?, ReasonCode::Success, VERSION, &mut out);
            }
            Packet::Disconnect(_) => return stream.shutdown(Shutdown::Both).ok(),
            other => panic!("unexpected {other:?}"),
        }
        stream.write_all(&out).ok()?;
        input.drain(..len);
    }
}

fn start_relay(fault: Fault) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let subscribers = Arc::new(Subscribers::default());
        for stream in listener.incoming() {
            let subscribers = subscribers.clone();
            thread::spawn(move || relay(stream.unwrap(), &subscribers, fault));
        }
    });
    format!("mqtt://{address}")
}

/// Returns the exit status and the report.
fn run_against(fault: Fault, options: &str) -> (Option<i32>, Value) {
    verdict(&format!("--from {} --publishers 1 --count {COUNT} {options}", start_relay(fault)))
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

#[test]
fn what_was_due_in_the_warm_up_is_checked_but_not_timed() {
    let flip: Fault = |seen| {
        let mut payloads = faithful(seen);
        payloads[0][99] ^= u8::from(seen.len() == 1);
        payloads
    };
    let (status, report) = run_against(flip, "--rate 200 --warm-up 100ms --patience 2s");
    assert_eq!((status, &report["faults"]["damaged"]), (Some(1), &1.into()));
    assert_eq!(report["sent"], 2 * COUNT);
}

#[test]
fn a_message_that_two_members_of_a_group_get_is_a_duplicate() {
    for threads in [1, 2] {
        // The relay acknowledges a message only after both copies are on their way.
        let options = format!("--shape shared --subscribers 2 --threads {threads}");
        let (status, report) = run_against(faithful, &options);
        assert_eq!((status, &report["delivered"]), (Some(1), &COUNT.into()));
        assert!(report["faults"]["duplicated"].as_u64() > Some(0), "{report}");
    }
}

#[test]
fn a_request_that_is_changed_on_its_way_fails_the_round_trip() {
    let fault: Fault = |seen| {
        let mut payloads = faithful(seen);
        if seen.len() == COUNT {
            payloads[0].pop();
        }
        payloads
    };
    let (status, report) = run_against(fault, "--shape request-reply --patience 2s");
    assert_eq!((status, &report["faults"]["damaged"]), (Some(1), &1.into()));
    assert_eq!(report["delivered"], COUNT - 1);
}

#[test]
fn messages_that_go_to_another_broker_are_lost_in_each_protocol() {
    let brokers = [Embedded::start(), Embedded::start()];
    thread::scope(|scope| {
        for scheme in ["mqtt5", "kafka", "amqp"] {
            let [from, to] = brokers.each_ref().map(|broker| broker.url(scheme));
            scope.spawn(move || {
                let line =
                    format!("--from {from} --to {to} --publishers 1 --count 5 --patience 4s");
                let (status, report) = verdict(&line);
                assert_eq!((status, &report["faults"]["lost"]), (Some(1), &5.into()), "{scheme}");
            });
        }
    });
}

#[test]
fn what_an_earlier_load_left_in_a_queue_is_not_taken_for_this_one() {
    let broker = Embedded::start();
    let line = format!("--from {} --shape queue --topic jobs --count 5", broker.url("amqp"));
    report(&format!("{line} --subscribers 0"));
    let (status, report) = verdict(&format!("{line} --patience 60s"));
    assert_eq!((status, &report["faults"]["damaged"]), (Some(1), &5.into()));
}

#[test]
fn a_broker_that_hangs_up_or_says_nothing_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    assert_ends(&format!("--from mqtt://{address} --patience 100ms"), 2, "in time");
    assert_ends(&format!("--from kafka://{address} --patience 100ms"), 2, "in time");
    thread::spawn(move || silent.incoming().for_each(drop));
    for shape in ["pairs", "idle", "churn"] {
        assert_ends(&format!("--from mqtt://{address} --shape {shape}"), 2, "cannot connect to");
    }
}

#[test]
fn a_sweep_ends_under_what_a_slow_broker_can_take() {
    let slow: Fault = |seen| {
        thread::sleep(Duration::from_millis(10));
        faithful(seen)
    };
    let url = start_relay(slow);
    let line = format!("--from {url} --publishers 1 --rate 40 --duration 250ms --sweep-p99 5s");
    let steps = crate::reports(&line);
    let rate = |step: &Value| step["load"]["rate"].as_u64().unwrap();
    let best = steps.iter().position(|step| step["sweep"]["is_best"] == true).unwrap();
    assert!(steps.is_sorted_by_key(rate) && rate(&steps[best]) <= 112, "{}", steps[best]);
    assert!(best + 1 < steps.len());
    for (at, step) in steps.iter().enumerate() {
        assert_eq!(step["sweep"]["is_within"], at <= best, "{step}");
    }
    let line = format!("--from {url} --publishers 1 --rate 40 --duration 50ms --sweep-p99 5ms");
    assert_ends(&line, 1, "no rate that was tried kept p99 within 5.00 ms");
}
