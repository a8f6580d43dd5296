//! A broker inside a program, and the clients that share its process.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use tempfile::TempDir;
use tercet::client::{Client, Error, Qos, Subscription};
use tercet::{Broker, Message};

use crate::support::fixture::copy_of;
use crate::support::kafka::Kafka;
use crate::wire::{PATIENCE, Wire, dial};

const DECLARED: &str = "[[streams]]\nname = 'events'\n[[queues]]\nname = 'jobs'\nmax_size = '1kB'";

fn start(directory: &Path) -> Broker {
    Broker::builder().data_dir(directory).cores(2).set("kafka", "0").toml(DECLARED).start().unwrap()
}

fn message(topic: &str, payload: &str) -> Message {
    Message::new(topic, payload.to_owned(), Qos::AtLeastOnce)
}

fn subscriber(broker: &Broker, filter: &str) -> Client {
    let client = broker.client().unwrap();
    client.subscribe(Subscription::new(filter, Qos::AtLeastOnce)).unwrap();
    client
}

fn next(client: &Client) -> Message {
    client.recv_timeout(PATIENCE).unwrap().unwrap()
}

#[test]
fn two_brokers_in_one_process_share_nothing() {
    let directories = [(); 2].map(|()| TempDir::new().unwrap());
    let [one, other] = directories.each_ref().map(|directory| start(directory.path()));
    let [first, second] = [&one, &other].map(|broker| subscriber(broker, "#"));
    first.publish(message("a", "one")).unwrap();
    second.publish(message("a", "other")).unwrap();
    assert_eq!((next(&first).payload, next(&second).payload), ("one".into(), "other".into()));
    one.shutdown().unwrap();
    second.publish(message("a", "still")).unwrap();
    assert_eq!(next(&second).payload, "still");
}

#[test]
fn it_opens_no_port_unasked_and_names_a_wrong_setting() {
    let directory = TempDir::new().unwrap();
    let builder = || Broker::builder().data_dir(directory.path()).cores(1);
    assert_eq!(builder().start().unwrap().listeners(), []);
    let error = builder().set("mqt", "0").set("mqtt", "0").start().unwrap_err();
    assert_eq!(error.to_string(), "there is no setting \"mqt\"; the nearest is mqtt");
}

/// This would not compile if the library had an allocator of its own.
#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

#[test]
fn it_installs_no_signal_handler_and_no_logger() {
    let directory = TempDir::new().unwrap();
    let broker =
        Broker::builder().data_dir(directory.path()).cores(2).set("http", "0").start().unwrap();
    assert!(dial(broker.addresses().http.unwrap()).gets_status());
    broker.client().unwrap().publish(message("a", "x")).unwrap();

    let status = fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    // Rust catches two for stack overflows, and the C library keeps three for its threads.
    let others = [libc::SIGBUS, libc::SIGSEGV, 32, 33, 34].map(|signal| 1 << (signal - 1));
    assert_eq!(u64::from_str_radix(caught.trim(), 16).unwrap() & !others.iter().sum::<u64>(), 0);
    assert!(!tracing::dispatcher::has_been_set());
}

#[test]
fn a_publish_returns_once_it_is_on_disk_or_with_the_refusal() {
    let directory = TempDir::new().unwrap();
    let broker = start(directory.path());
    let client = broker.client().unwrap();
    client.publish(message("events", "stored")).unwrap();
    // All that a crash would leave.
    let copy = copy_of(directory.path());
    let recovered = start(copy.path());
    let records = dial(recovered.addresses().kafka.unwrap()).records(("events", 0)).unwrap();
    assert_eq!(records[0].value.as_deref(), Some("stored"));

    let fill = |_| client.publish(message("$queue/jobs", &"x".repeat(300))).err();
    let Some(Error::Refused(reason)) = (0..100).find_map(fill) else { panic!("it never filled") };
    assert!(reason.text().unwrap().contains("is full"), "{reason}");
}

#[test]
fn a_job_that_is_not_acknowledged_comes_again() {
    let directory = TempDir::new().unwrap();
    let broker = start(directory.path());
    let mut options = broker.client_options();
    options.manual_acknowledgement = true;
    let worker = Client::connect(options).unwrap();
    worker.subscribe(Subscription::new("$queue/jobs", Qos::AtLeastOnce)).unwrap();
    worker.publish(message("$queue/jobs", "job")).unwrap();
    assert_eq!(next(&worker).payload, "job");
    drop(worker);
    assert_eq!(next(&subscriber(&broker, "$queue/jobs")).payload, "job");
}

#[test]
fn a_shutdown_ends_every_wait_and_frees_the_directory() {
    let directory = TempDir::new().unwrap();
    let broker = start(directory.path());
    let (client, options) = (subscriber(&broker, "#"), broker.client_options());
    thread::scope(|scope| {
        let waiting = scope.spawn(|| client.recv_timeout(PATIENCE));
        broker.shutdown().unwrap();
        assert!(matches!(waiting.join().unwrap(), Err(Error::Disconnected(_))));
    });
    assert!(client.publish(message("a", "x")).is_err());
    assert_eq!(Client::connect(options).unwrap_err().to_string(), "the broker has stopped");

    let broker = start(directory.path());
    broker.stop();
    broker.wait().unwrap();
    assert_eq!(broker.reload(broker.config()).unwrap_err().to_string(), "the broker has stopped");
}

#[tokio::test]
async fn it_starts_serves_and_stops_within_a_tokio_runtime() {
    let directory = TempDir::new().unwrap();
    let broker =
        Broker::builder().data_dir(directory.path()).cores(2).set("http", "0").start().unwrap();
    let mut options = broker.client_options();
    // Far less than is sent, so that each side has to wait for the other.
    options.buffer_bytes = 4096;
    let receiver = tercet::client::AsyncClient::connect(options).await.unwrap();
    let sender = broker.async_client().await.unwrap();
    receiver.subscribe(Subscription::new("n", Qos::AtLeastOnce)).await.unwrap();
    let payload = |number: usize| format!("{number:<1000}");
    let send = async {
        for number in 0..3000 {
            sender.enqueue(message("n", &payload(number))).await.unwrap();
        }
        sender.flush().await.unwrap();
    };
    let receive = async {
        for number in 0..3000 {
            assert_eq!(receiver.recv().await.unwrap().payload, payload(number));
        }
    };
    let both = async { tokio::join!(send, receive) };
    tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
    broker.shutdown().unwrap();
}
