//! The PROXY protocol, and the limits on connections.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Instant;

use tempfile::TempDir;
use tercet::client::Qos;
use tercet::{Broker, Message};

use crate::support::binary::{Process, serve};
use crate::support::kafka::{Kafka, Record};
use crate::wire::{PATIENCE, Wire, connect_packet, dial};

fn from(source: &str, proxy: SocketAddr) -> TcpStream {
    let (family, destination) = if source.contains(':') { (6, "::1") } else { (4, "192.0.2.99") };
    let mut stream = dial(proxy);
    let header = format!("PROXY TCP{family} {source} {destination} 4000 1883\r\n");
    stream.write_all(header.as_bytes()).unwrap();
    stream
}

/// The broker hears of a close a moment after the client makes it.
fn eventually(mut attempt: impl FnMut() -> bool) {
    let began = Instant::now();
    while !attempt() {
        assert!(began.elapsed() < PATIENCE);
    }
}

#[test]
fn a_proxied_connection_is_known_by_its_header_and_refused_without_one() {
    let directory = TempDir::new().unwrap();
    let options = [
        ("mqtt", "0?proxy"),
        ("http", "0?proxy"),
        ("connect-timeout", "2s"),
        ("allow-anonymous", "true"),
    ];
    let broker = Process::start(serve(directory.path(), &options)).unwrap();
    let [mqtt, http] = ["mqtt-proxy", "http-proxy"].map(|name| broker.addresses[name]);
    let binary = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x63\x0f\xa0\x07\x5b";
    // Enough ids for some to move to the other core.
    for id in ["a", "b", "c", "d"] {
        let mut stream = dial(mqtt);
        assert!(stream.is_answered(&[&binary[..], &connect_packet(id)].concat(), &[0x20, 2, 0, 0]));
        assert!(stream.pings() && !stream.is_answered(&[0, 0], &[0]));
        broker.log_until(|line| line.contains("192.0.2.7:4000"));
    }
    assert!(from("192.0.2.1", http).gets_status());
    assert!(!dial(mqtt).connects("direct") && !dial(http).gets_status());
    (0..2).for_each(|_| drop(broker.log_until(|line| line.contains("did not begin with a PROXY"))));

    let mut unfinished = dial(mqtt);
    unfinished.write_all(b"PROXY TCP4").unwrap();
    unfinished.await_end();
}

#[test]
fn a_header_is_not_taken_from_one_who_is_not_listed() {
    let directory = TempDir::new().unwrap();
    let listeners = "0?proxy_from=192.0.2.0/24, 0?proxy_from=127.0.0.0/8";
    let broker = Broker::builder().data_dir(directory.path()).cores(1);
    let broker = broker.set("allow_anonymous", "true");
    let broker = broker.set("mqtt", listeners).set("http", listeners).start().unwrap();
    let connect = |index: usize| {
        let mut stream = dial(broker.listeners()[index].address);
        stream.write_all(b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n").ok();
        stream
    };
    assert!(!connect(0).connects("a") && connect(1).connects("a"));
    assert!(!connect(2).gets_status() && connect(3).gets_status());
}

#[test]
fn a_proxy_on_loopback_does_not_make_its_clients_local() {
    let directory = TempDir::new().unwrap();
    let broker = Broker::builder().data_dir(directory.path()).cores(1).set("mqtt", "0?proxy");
    let broker = broker.start().unwrap();
    let mut client = from("192.0.2.1", broker.addresses().mqtt.unwrap());
    let not_authorised = [0x20, 2, 0, 5];
    assert!(client.is_answered(&connect_packet("far"), &not_authorised));
}

#[test]
fn an_address_has_only_so_many_connections_on_all_listeners_and_cores() {
    let directory = TempDir::new().unwrap();
    let broker = Broker::builder().data_dir(directory.path()).cores(2).set("mqtt", "0, 0?proxy");
    let broker = broker.set("allow_anonymous", "true");
    let broker = broker.set("max_connections_per_address", "2").start().unwrap();
    let [direct, proxy] = [0, 1].map(|index| broker.listeners()[index].address);
    let mut open = Vec::new();
    for (source, is_let_in) in [
        ("192.0.2.1", true),
        ("::ffff:192.0.2.1", true),
        ("192.0.2.1", false),
        ("192.0.2.2", true),
        ("2001:db8::1", true),
        ("2001:db8::2", true),
        ("2001:db8::3", false),
        ("2001:db8:0:1::1", true),
        ("127.0.0.1", true),
    ] {
        let mut stream = from(source, proxy);
        assert_eq!(stream.connects(&open.len().to_string()), is_let_in, "{source}");
        open.push(stream);
    }
    let mut second = dial(direct);
    assert!(second.connects("second") && !dial(direct).connects("third"));
    open.remove(0);
    eventually(|| from("192.0.2.1", proxy).connects("next"));
}

#[test]
fn past_the_most_connections_those_inside_and_the_operator_are_still_served() {
    let directory = TempDir::new().unwrap();
    let broker = Broker::builder().data_dir(directory.path()).cores(2).set("max_connections", "2");
    let broker = broker.set("mqtt", "0").set("kafka", "0").set("http", "0").start().unwrap();
    let [mqtt, kafka, http] = [0, 1, 2].map(|index| broker.listeners()[index].address);
    let (mut first, mut second) = (dial(mqtt), dial(kafka));
    assert!(first.connects("first") && second.create("t", 1, &[]).is_ok());
    assert!(!dial(mqtt).connects("third"));
    assert!(first.pings() && dial(http).gets_status());
    broker.client().unwrap().publish(Message::new("t", "x", Qos::AtLeastOnce)).unwrap();

    let mut config = broker.config();
    config.max_connections = Some(3);
    broker.reload(config).unwrap();
    let mut third = dial(mqtt);
    assert!(third.connects("third") && !dial(mqtt).connects("fourth"));
    drop(second);
    eventually(|| dial(mqtt).connects("fourth"));
}

#[test]
fn out_of_descriptors_it_serves_those_that_it_has_and_then_recovers() {
    let directory = TempDir::new().unwrap();
    let (serve, mut limited) = (serve(directory.path(), &[]), Command::new("sh"));
    limited.args(["-c", "ulimit -n 200 && exec \"$@\"", "sh"]);
    limited.arg(serve.get_program()).args(serve.get_args());
    let broker = Process::start(limited).unwrap();
    let [mqtt, kafka, http] = ["mqtt", "kafka", "http"].map(|name| broker.addresses[name]);
    let mut producer = dial(kafka);
    producer.create("t", 1, &[]).unwrap();
    let admitted = |number: usize| {
        Some(dial(mqtt)).and_then(|mut it| it.connects(&number.to_string()).then_some(it))
    };
    let mut inside: Vec<_> = (0..200).map_while(admitted).collect();
    assert!((50..200).contains(&inside.len()), "{}", inside.len());
    broker.log_until(|line| line.contains("raise `ulimit -n`"));
    assert!(dial(http).gets_status());

    // Nor can HTTP take what storage needs. This batch goes to a new file.
    let operators: Vec<_> = (0..100).map(|_| dial(http)).collect();
    broker.log_until(|line| line.contains("cannot accept http"));
    producer
        .append(("t", 0), &[Record::sized(0, 60_000), Record::new(1, "x".repeat(300_000))])
        .unwrap();
    assert!(inside.iter_mut().all(Wire::pings));

    drop((inside, operators));
    eventually(|| dial(mqtt).connects("later"));
    eventually(|| dial(http).gets_status());
}
