//! The broker as an outside AMQP 1.0 client meets it, over real sockets.

use std::num::NonZeroUsize;
use std::time::Duration;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::{ReceiverSettleMode, SenderSettleMode};
use fe2o3_amqp::types::messaging::{
    ApplicationProperties, Body, Message, Modified, Outcome, Properties, Source, Target,
    TerminusDurability,
};
use fe2o3_amqp::types::primitives::{Binary, Symbol, Value};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use tercet::{Broker, Config};

/// Only a test that fails waits this out.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `test` with the URL of a broker of its own, on two cores.
fn with_broker(test: impl AsyncFnOnce(&str)) {
    let directory = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.data_dir = directory.path().into();
    config.cores = NonZeroUsize::new(2);
    config.amqp = vec!["0".parse().unwrap()];
    (config.mqtt, config.kafka, config.http) = (vec![], vec![], vec![]);
    let broker = Broker::start(config).unwrap();
    let url = format!("amqp://{}", broker.addresses().amqp.unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, test(&url)).await }).unwrap();
}

struct Client {
    connection: ConnectionHandle<()>,
    session: SessionHandle<()>,
}

impl Client {
    async fn connect(url: &str) -> Self {
        let builder = Connection::builder().container_id("test");
        Self::begin(builder.sasl_profile(SaslProfile::Anonymous).open(url).await.unwrap()).await
    }

    async fn begin(mut connection: ConnectionHandle<()>) -> Self {
        Self { session: Session::begin(&mut connection).await.unwrap(), connection }
    }

    async fn sender(&mut self, address: &str) -> Sender {
        Sender::attach(&mut self.session, format!("to {address}"), address).await.unwrap()
    }

    async fn receiver(&mut self, address: &str) -> Receiver {
        Receiver::attach(&mut self.session, format!("from {address}"), address).await.unwrap()
    }
}

async fn receive(receiver: &mut Receiver) -> Message<Body<Value>> {
    let delivery = receiver.recv::<Body<Value>>().await.unwrap();
    receiver.accept(&delivery).await.unwrap();
    delivery.into_message()
}

async fn receive_number(receiver: &mut Receiver) -> u32 {
    let delivery = receiver.recv::<u32>().await.unwrap();
    receiver.accept(&delivery).await.unwrap();
    delivery.into_body()
}

#[test]
fn a_message_reaches_each_matching_link_unchanged_and_all_closes_cleanly() {
    with_broker(async |url| {
        let (mut reader, mut writer) = (Client::connect(url).await, Client::connect(url).await);
        let receivers = [reader.receiver("/topics/a/+").await, reader.receiver("#").await];
        let mut sender = writer.sender("/topics/a/b").await;
        let properties = Properties::builder().message_id(7u64).group_id("g".to_owned()).build();
        let application = ApplicationProperties::builder().insert("n", 42i32).build();
        let message = Message::builder()
            .properties(properties.clone())
            .application_properties(application.clone())
            .value("hello");
        assert!(sender.send(message.build()).await.unwrap().is_accepted());

        for mut receiver in receivers {
            let got = receive(&mut receiver).await;
            assert_eq!(got.properties.as_ref(), Some(&properties));
            assert_eq!(got.application_properties.as_ref(), Some(&application));
            assert_eq!(got.message_annotations, None);
            assert_eq!(got.body.try_into_value().unwrap(), Value::from("hello"));
            receiver.close().await.unwrap();
        }
        sender.close().await.unwrap();
        for mut client in [reader, writer] {
            client.session.end().await.unwrap();
            client.connection.close().await.unwrap();
        }
    });
}

#[test]
fn thousands_of_messages_keep_their_order_through_renewals_of_credit() {
    const COUNT: u32 = 5000;
    with_broker(async |url| {
        let (mut reader, mut writer) = (Client::connect(url).await, Client::connect(url).await);
        let mut receiver = reader.receiver("a").await;
        let mut sender = writer.sender("a").await;
        let send = async {
            let mut outcomes = Vec::new();
            for number in 0..COUNT {
                outcomes.push(sender.send_batchable(number).await.unwrap());
            }
            for outcome in outcomes {
                assert!(outcome.await.unwrap().is_accepted());
            }
        };
        let check = async {
            for number in 0..COUNT {
                assert_eq!(receive_number(&mut receiver).await, number);
            }
        };
        tokio::join!(send, check);
    });
}

#[test]
fn a_message_of_many_frames_is_whole_at_a_receiver_with_small_ones() {
    with_broker(async |url| {
        let small = Connection::builder().container_id("small").max_frame_size(4096);
        let mut reader = Client::begin(small.open(url).await.unwrap()).await;
        let mut writer = Client::connect(url).await;
        let mut receiver = reader.receiver("a").await;
        let mut sender = writer.sender("a").await;
        let payload = Binary::from(Vec::from_iter((0..3_000_000).map(|n| (n % 251) as u8)));
        let send = sender.send(Message::builder().data(payload.clone()).build());
        let (outcome, got) = tokio::join!(send, receive(&mut receiver));
        assert!(outcome.unwrap().is_accepted());
        assert!(got.body.try_into_data().unwrap().eq([payload]));
    });
}

#[test]
fn every_pair_of_settle_modes_carries_a_message() {
    with_broker(async |url| {
        let mut client = Client::connect(url).await;
        let senders =
            [SenderSettleMode::Settled, SenderSettleMode::Unsettled, SenderSettleMode::Mixed];
        for snd in senders {
            for rcv in [ReceiverSettleMode::First, ReceiverSettleMode::Second] {
                let receiver = Receiver::builder().name("in").source("a");
                let receiver =
                    receiver.sender_settle_mode(snd.clone()).receiver_settle_mode(rcv.clone());
                let mut receiver = receiver.attach(&mut client.session).await.unwrap();
                let sender = Sender::builder().name("out").target("a");
                let sender = sender.sender_settle_mode(snd.clone()).receiver_settle_mode(rcv);
                let mut sender = sender.attach(&mut client.session).await.unwrap();
                assert!(sender.send(1u32).await.unwrap().is_accepted());
                assert_eq!(receive_number(&mut receiver).await, 1);
                sender.close().await.unwrap();
                receiver.close().await.unwrap();
            }
        }
    });
}

#[test]
fn messages_wait_for_credit() {
    with_broker(async |url| {
        let mut client = Client::connect(url).await;
        let manual = Receiver::builder().name("in").source("a").credit_mode(CreditMode::Manual);
        let mut receiver = manual.attach(&mut client.session).await.unwrap();
        let mut sender = client.sender("a").await;
        for number in 0..3u32 {
            sender.send(number).await.unwrap();
        }
        for number in 0..3 {
            receiver.set_credit(1).await.unwrap();
            assert_eq!(receive_number(&mut receiver).await, number);
        }
    });
}

#[test]
fn the_anonymous_relay_routes_by_to_and_rejects_what_it_cannot() {
    with_broker(async |url| {
        let mut client = Client::connect(url).await;
        let mut receiver = client.receiver("/topics/a/%23").await;
        let relay = Sender::builder().name("relay").target(Target::default());
        let mut relay = relay.attach(&mut client.session).await.unwrap();
        let to = |to: &str, number: u32| {
            Message::builder()
                .properties(Properties::builder().to(to).build())
                .value(number)
                .build()
        };
        for address in ["/topics/a/+", "/streams/missing", "/queues/q"] {
            let outcome = relay.send(to(address, 0)).await.unwrap();
            assert!(matches!(outcome, Outcome::Rejected(_)), "{address}: {outcome:?}");
        }
        assert!(relay.send(to("/topics/unheard", 1)).await.unwrap().is_accepted());
        assert!(relay.send(to("/topics/a/b", 2)).await.unwrap().is_accepted());
        assert_eq!(receive_number(&mut receiver).await, 2);
    });
}

#[test]
fn a_refused_link_says_why_and_leaves_its_session_working() {
    with_broker(async |url| {
        let mut client = Client::connect(url).await;
        let mut sender = client.sender("a").await;
        let error = Receiver::attach(&mut client.session, "q", "/queues/q").await.unwrap_err();
        assert!(format!("{error:?}").contains("no queue of that name"), "{error:?}");
        assert!(sender.send(1u32).await.unwrap().is_accepted());

        // This client can confuse a new link with one that was just refused on the same handle.
        let mut session = Session::begin(&mut client.connection).await.unwrap();
        let error = Sender::attach(&mut session, "s", "/streams/s").await.unwrap_err();
        assert!(format!("{error:?}").contains("no stream of that name"), "{error:?}");
    });
}

#[test]
fn a_queue_redelivers_what_is_released_or_failed_and_counts_the_failures() {
    with_broker(async |url| {
        let mut client = Client::connect(url).await;
        let queue = Target::builder().address("jobs").capabilities(vec![Symbol::from("queue")]);
        let sender = Sender::builder().name("out").target(queue.build());
        let mut sender = sender.attach(&mut client.session).await.unwrap();
        assert!(sender.send(1u32).await.unwrap().is_accepted());

        let mut receiver = client.receiver("/queues/jobs").await;
        let first = receiver.recv::<u32>().await.unwrap();
        receiver.release(&first).await.unwrap();
        let second = receiver.recv::<u32>().await.unwrap();
        assert_eq!(second.message(), first.message());
        let failed = Modified {
            delivery_failed: Some(true),
            undeliverable_here: None,
            message_annotations: None,
        };
        receiver.modify(&second, failed).await.unwrap();
        assert_eq!(receive(&mut receiver).await.header.unwrap().delivery_count, 1);
        sender.send(2u32).await.unwrap();
        assert_eq!(receive_number(&mut receiver).await, 2);
    });
}

#[test]
fn a_reply_reaches_a_dynamic_source() {
    with_broker(async |url| {
        let (mut asker, mut responder) = (Client::connect(url).await, Client::connect(url).await);
        let replies =
            Receiver::builder().name("replies").source(Source::builder().dynamic(true).build());
        let mut replies = replies.attach(&mut asker.session).await.unwrap();
        let address = replies.source().as_ref().unwrap().address.clone().unwrap();
        assert!(responder.sender(&address).await.send(7u32).await.unwrap().is_accepted());
        assert_eq!(receive_number(&mut replies).await, 7);
        replies.close().await.unwrap();
    });
}

#[test]
fn a_durable_subscription_keeps_what_is_published_while_its_link_is_detached() {
    with_broker(async |url| {
        let subscribe = async |client: &mut Client| {
            let source = Source::builder().address("a").durable(TerminusDurability::UnsettledState);
            let receiver = Receiver::builder().name("mine").source(source.build());
            receiver.attach(&mut client.session).await.unwrap()
        };
        let mut client = Client::connect(url).await;
        subscribe(&mut client).await.detach().await.unwrap();
        assert!(client.sender("a").await.send(1u32).await.unwrap().is_accepted());
        let mut later = Client::connect(url).await;
        assert_eq!(receive_number(&mut subscribe(&mut later).await).await, 1);
    });
}

#[test]
fn heartbeats_keep_a_quiet_connection_open() {
    const IDLE_MS: u32 = 1000;
    with_broker(async |url| {
        let impatient = Connection::builder().container_id("impatient").idle_time_out(IDLE_MS);
        let mut client = Client::begin(impatient.open(url).await.unwrap()).await;
        let quiet = Duration::from_millis((2 * IDLE_MS).into());
        assert!(tokio::time::timeout(quiet, client.connection.on_close()).await.is_err());
        assert!(client.sender("a").await.send(1u32).await.unwrap().is_accepted());
    });
}

#[test]
fn sys_topics_tell_of_amqp_clients_and_take_no_message_from_them() {
    with_broker(async |url| {
        let mut monitor = Client::connect(url).await;
        let mut events = monitor.receiver("/topics/$SYS/clients/amqp/+").await;
        let mut client = Client::connect(url).await;
        let mut sender = client.sender("/topics/$SYS/clients/amqp/forged").await;
        assert!(sender.send("forged").await.unwrap().is_rejected());
        sender.close().await.unwrap();
        client.session.end().await.unwrap();
        client.connection.close().await.unwrap();
        for expected in [r#""event":"connected","client":"test""#, r#""reason":"goodbye""#] {
            let body = receive(&mut events).await.body.try_into_data().unwrap().next().unwrap();
            let text = String::from_utf8_lossy(&body);
            assert!(text.contains(expected), "{text}");
        }
    });
}
