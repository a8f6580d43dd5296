//! `tercet::client`.

use std::sync::Arc;
use std::time::Duration;

use tercet::client::{self, Client, Event, Options, Qos, Subscription, Version};

use super::*;

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

pub fn run(to: Connection) {
    let mut options = Options::new(format!("{}:{}", to.host, to.port));
    options.version = if to.version == 5 { Version::V5 } else { Version::V311 };
    options.client_id = to.id;
    options.session_expiry = seconds(if to.durable { 3600 } else { 0 });
    options.topic_alias_maximum = to.aliases;
    (options.will, options.will_delay) = (to.will.map(outgoing), seconds(to.will_delay));
    options.observer = Some(Arc::new(|event| {
        if let Event::Connected { session_present, .. } = event {
            println!("{}", json!({"event": "connected", "session_present": session_present}));
        }
    }));
    let client = Client::connect(options).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(message) = client.recv() {
                println!("{}", describe(&message));
            }
        });
        for command in commands() {
            let answer = obey(&client, command).unwrap_or_else(|e| json!({"event": e.to_string()}));
            println!("{answer}");
        }
        client.disconnect().unwrap();
    });
}

fn obey(client: &Client, command: Command) -> Result<Value, client::Error> {
    match command {
        Command::Publish(message) => client.publish(outgoing(message))?,
        Command::Unsubscribe { filter } => client.unsubscribe(&filter)?,
        Command::Subscribe { filter, qos, identifier } => {
            let mut subscription = Subscription::new(filter, Qos::from_u8(qos).unwrap());
            subscription.identifier = identifier.map(|identifier| identifier as u32);
            return Ok(json!({"event": "done", "granted": client.subscribe(subscription)? as u8}));
        }
    }
    Ok(json!({"event": "done"}))
}

fn outgoing(from: Message) -> client::Message {
    let mut message =
        client::Message::new(from.topic, from.payload, Qos::from_u8(from.qos).unwrap());
    message.retain = from.retain;
    message.content_type = from.content_type;
    message.response_topic = from.response_topic;
    message.correlation_data = from.correlation_data.map(Into::into);
    message.expiry = from.expiry.map(seconds);
    message.headers = from.user_properties;
    message
}

fn describe(message: &client::Message) -> Value {
    json!({
        "event": "message",
        "topic": message.topic,
        "payload": text(&message.payload),
        "qos": message.qos as u8,
        "retain": message.retain,
        "content_type": message.content_type,
        "response_topic": message.response_topic,
        "correlation_data": message.correlation_data.as_deref().map(text),
        "expiry": message.expiry.map(|expiry| expiry.as_secs()),
        "user_properties": message.headers,
        "identifiers": message.subscription_identifiers,
    })
}
