//! `tercet::client` against an embedded broker, over real sockets.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use tercet::client::{
    AsyncClient, Client, Error, Event, Message, Options, Qos, Subscription, Version,
};
use tercet::{Broker, Config};

/// Only a test that fails waits this out.
const TIMEOUT: Duration = Duration::from_secs(60);
const LEVELS: [Qos; 3] = [Qos::AtMostOnce, Qos::AtLeastOnce, Qos::ExactlyOnce];

fn start_at(address: SocketAddr) -> (Broker, TempDir, Options) {
    let directory = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.data_dir = directory.path().into();
    config.cores = NonZeroUsize::new(2);
    (config.mqtt, config.kafka, config.amqp, config.http) =
        (vec![address.into()], vec![], vec![], vec![]);
    let broker = Broker::start(config).unwrap();
    let options = Options::new(broker.addresses().mqtt.unwrap().to_string());
    (broker, directory, options)
}

fn start() -> (Broker, TempDir, Options) {
    start_at(([127, 0, 0, 1], 0).into())
}

fn subscribed(options: &Options, filter: &str) -> Client {
    let client = Client::connect(options.clone()).unwrap();
    let granted = client.subscribe(Subscription::new(filter, Qos::ExactlyOnce)).unwrap();
    assert_eq!(granted, Qos::ExactlyOnce);
    client
}

fn next(client: &Client) -> Message {
    client.recv_timeout(TIMEOUT).unwrap().expect("a message")
}

#[test]
fn a_run_of_messages_arrives_in_order_at_each_qos_in_each_version() {
    let (_broker, _directory, mut options) = start();
    for version in [Version::V311, Version::V5] {
        options.version = version;
        let subscriber = subscribed(&options, "run/#");
        for qos in LEVELS {
            let messages = || (0..500).map(move |n| Message::new("run/a", n.to_string(), qos));
            let publisher = Client::connect(options.clone()).unwrap();
            messages().for_each(|message| publisher.enqueue(message).unwrap());
            publisher.disconnect().unwrap();
            messages().for_each(|message| assert_eq!(next(&subscriber), message));
        }
    }
}

#[test]
fn a_request_keeps_its_properties_and_gets_its_reply() {
    let (_broker, _directory, options) = start();
    let (server, caller) = (subscribed(&options, "ask"), subscribed(&options, "answer"));
    let mut request = Message::new("ask", vec![0xff; 8 << 20], Qos::AtLeastOnce);
    request.headers = vec![("k".into(), "1".into()), ("k".into(), "2".into())];
    request.content_type = Some("image/png".into());
    request.response_topic = Some("answer".into());
    request.correlation_data = Some("17".into());
    caller.publish(request.clone()).unwrap();
    let received = next(&server);
    assert!(received == request);
    server.publish(received.reply("done").unwrap()).unwrap();
    assert_eq!(next(&caller).correlation_data, request.correlation_data);
}

#[test]
fn an_ended_subscription_delivers_nothing_more() {
    let (_broker, _directory, options) = start();
    let client = subscribed(&options, "ended");
    client.subscribe(Subscription::new("kept", Qos::AtLeastOnce)).unwrap();
    client.unsubscribe("ended").unwrap();
    for topic in ["ended", "kept"] {
        client.publish(Message::new(topic, "", Qos::AtLeastOnce)).unwrap();
    }
    assert_eq!(next(&client).topic, "kept");
    assert_eq!(client.recv_timeout(Duration::ZERO).unwrap(), None);
}

#[test]
fn a_client_outlasts_a_restart_of_the_broker_with_its_subscriptions() {
    let (broker, _directory, mut options) = start();
    let (events, heard) = mpsc::channel();
    options.observer = Some(Arc::new(move |event| _ = events.send(event.clone())));
    let client = subscribed(&options, "t");
    let address = broker.addresses().mqtt.unwrap();
    broker.shutdown().unwrap();
    while !matches!(heard.recv_timeout(TIMEOUT).unwrap(), Event::Reconnecting { .. }) {}
    client.enqueue(Message::new("t", "while away", Qos::ExactlyOnce)).unwrap();
    let _restarted = start_at(address);
    assert_eq!(next(&client).payload, "while away");
}

#[test]
fn disconnecting_wakes_a_thread_that_waits_and_frees_the_session_file() {
    let (_broker, directory, mut options) = start();
    options.client_id = "device".into();
    options.session_expiry = TIMEOUT;
    options.session_file = Some(directory.path().join("session"));
    let client = Client::connect(options.clone()).unwrap();
    assert!(matches!(Client::connect(options.clone()), Err(Error::SessionFile { .. })));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| client.recv());
        client.disconnect().unwrap();
        assert!(matches!(waiting.join().unwrap(), Err(Error::Closed)));
    });
    Client::connect(options).unwrap();
}

#[tokio::test]
async fn the_async_client_carries_each_qos_through_a_session_file() {
    let (_broker, directory, mut options) = start();
    options.client_id = "device".into();
    options.session_expiry = TIMEOUT;
    options.session_file = Some(directory.path().join("session"));
    // Spawning shows that the futures can move between threads.
    let test = tokio::spawn(async move {
        let client = AsyncClient::connect(options).await.unwrap();
        client.subscribe(Subscription::new("t", Qos::ExactlyOnce)).await.unwrap();
        assert!(tokio::time::timeout(Duration::ZERO, client.recv()).await.is_err());
        for qos in LEVELS {
            let message = Message::new("t", vec![qos as u8; 6 << 20], qos);
            client.publish(message.clone()).await.unwrap();
            assert!(client.recv().await.unwrap() == message);
        }
        client.disconnect().await.unwrap();
        assert!(matches!(client.recv().await, Err(Error::Closed)));
    });
    tokio::time::timeout(TIMEOUT, test).await.unwrap().unwrap();
}
