//! fe2o3-amqp as a party: see ../../party.py.

use std::collections::HashMap;
use std::{env, io};

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{
    ApplicationProperties, Data, Message, MessageId, Modified, Properties, Source,
};
use fe2o3_amqp::types::primitives::{Binary, SimpleValue, Value};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use serde::Deserialize;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_json::{Value as Json, json};

const START: &str = "mq:from";

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
enum Command {
    Attach { link: String, address: Option<String>, start: Option<String> },
    Send(Outgoing),
    Receive { link: String, outcome: String },
    Detach { link: String },
}

#[derive(Deserialize)]
struct Outgoing {
    address: String,
    body: String,
    number: i32,
    reply_to: Option<String>,
    correlation: Option<String>,
}

fn source(address: Option<String>, start: Option<String>) -> Source {
    let mut source = Source::builder().dynamic(address.is_none());
    if let Some(start) = start {
        let descriptor = Descriptor::Name(START.into());
        source = source.add_to_filter(START, Described { descriptor, value: Value::String(start) });
    }
    Source { address, ..source.build() }
}

async fn send(outgoing: Outgoing, session: &mut SessionHandle<()>) -> Json {
    let Outgoing { address, body, number, reply_to, correlation } = outgoing;
    let correlation_id = correlation.map(MessageId::String);
    let message = Message::builder()
        .properties(Properties { reply_to, correlation_id, ..Properties::default() })
        .application_properties(ApplicationProperties::builder().insert("number", number).build())
        .data(Binary::from(body.into_bytes()));
    let mut sender = Sender::attach(session, "sender", address).await.unwrap();
    let outcome = sender.send(message.build()).await.unwrap();
    sender.close().await.unwrap();
    json!({ "accepted": outcome.is_accepted() })
}

async fn receive(receiver: &mut Receiver, outcome: &str) -> Json {
    let delivery = receiver.recv::<Data>().await.unwrap();
    let failed = Modified {
        delivery_failed: Some(true),
        undeliverable_here: None,
        message_annotations: None,
    };
    match outcome {
        "accept" => receiver.accept(&delivery).await.unwrap(),
        "release" => receiver.release(&delivery).await.unwrap(),
        "fail" => receiver.modify(&delivery, failed).await.unwrap(),
        "reject" => receiver.reject(&delivery, None).await.unwrap(),
        _ => {}
    }
    let message = delivery.into_message();
    let properties = message.properties.unwrap_or_default();
    let application = message.application_properties.unwrap_or_default();
    let annotations = message.message_annotations.unwrap_or_default();
    let offset = annotations.iter().find(|(name, _)| **name == "x-opt-offset".into());
    json!({
        "body": str::from_utf8(&message.body.0).unwrap(),
        "number": match application.get("number") {
            Some(SimpleValue::Int(number)) => Some(number),
            _ => None,
        },
        "reply_to": properties.reply_to,
        "correlation": match properties.correlation_id {
            Some(MessageId::String(id)) => Some(id),
            _ => None,
        },
        "count": message.header.map(|header| header.delivery_count),
        "offset": match offset {
            Some((_, Value::Long(offset))) => Some(offset),
            _ => None,
        },
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let url = format!("amqp://{}", env::args().nth(1).unwrap());
    let mut connection = Connection::open("fe2o3", &url[..]).await.unwrap();
    let mut session = Session::begin(&mut connection).await.unwrap();
    let mut receivers = HashMap::new();
    let read_line = || io::stdin().lines().next().map(Result::unwrap);
    while let Some(line) = tokio::task::spawn_blocking(read_line).await.unwrap() {
        let answer = match serde_json::from_str(&line).unwrap() {
            Command::Attach { link, address, start } => {
                let builder = Receiver::builder().name(&link).source(source(address, start));
                let receiver = builder.auto_accept(false).attach(&mut session).await.unwrap();
                let answer = json!({ "address": receiver.source().as_ref().unwrap().address });
                receivers.insert(link, receiver);
                answer
            }
            Command::Send(outgoing) => send(outgoing, &mut session).await,
            Command::Receive { link, outcome } => {
                receive(receivers.get_mut(&link).unwrap(), &outcome).await
            }
            Command::Detach { link } => {
                receivers.remove(&link).unwrap().close().await.unwrap();
                json!({})
            }
        };
        println!("{answer}");
    }
    connection.close().await.unwrap();
}
