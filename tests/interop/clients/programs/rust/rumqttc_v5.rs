//! rumqttc's client for MQTT 5.

use rumqttc::Outgoing;
use rumqttc::v5::mqttbytes::v5::{
    LastWill, Packet, PublishProperties, SubscribeProperties, SubscribeReasonCode,
};
use rumqttc::v5::{Client, Event, MqttOptions, mqttbytes};

use super::*;

fn qos(level: u8) -> mqttbytes::QoS {
    mqttbytes::qos(level).unwrap()
}

pub fn run(to: Connection) {
    let mut options = MqttOptions::new(to.id, to.host, to.port);
    options.set_clean_start(!to.durable);
    options.set_session_expiry_interval(to.durable.then_some(3600));
    options.set_topic_alias_max((to.aliases > 0).then_some(to.aliases));
    if let Some(Message { topic, payload, qos: level, retain, .. }) = to.will {
        options.set_last_will(LastWill::new(topic, payload, qos(level), retain, None));
    }
    let (client, mut connection) = Client::new(options, CAPACITY);
    let reporter = thread::spawn(move || {
        let events = connection.iter().map(Result::unwrap);
        let events = events.take_while(|event| *event != Event::Outgoing(Outgoing::Disconnect));
        events.filter_map(describe).for_each(|event| println!("{event}"));
    });
    commands().for_each(|command| obey(&client, command));
    client.disconnect().unwrap();
    reporter.join().unwrap();
}

fn obey(client: &Client, command: Command) {
    match command {
        Command::Publish(m) => {
            let properties = PublishProperties {
                content_type: m.content_type,
                response_topic: m.response_topic,
                correlation_data: m.correlation_data.map(Into::into),
                message_expiry_interval: m.expiry,
                user_properties: m.user_properties,
                topic_alias: m.alias,
                ..Default::default()
            };
            client.publish_with_properties(m.topic, qos(m.qos), m.retain, m.payload, properties)
        }
        Command::Subscribe { filter, qos: level, identifier } => {
            let properties = SubscribeProperties { id: identifier, user_properties: Vec::new() };
            client.subscribe_with_properties(filter, qos(level), properties)
        }
        Command::Unsubscribe { filter } => client.unsubscribe(filter),
    }
    .unwrap();
}

fn describe(event: Event) -> Option<Value> {
    Some(match event {
        Event::Incoming(Packet::ConnAck(ack)) => {
            json!({"event": "connected", "session_present": ack.session_present})
        }
        Event::Incoming(Packet::SubAck(ack)) => match ack.return_codes[0] {
            SubscribeReasonCode::Success(qos) => json!({"event": "done", "granted": qos as u8}),
            _ => json!({"event": "refused"}),
        },
        Event::Incoming(Packet::PubAck(_) | Packet::PubComp(_) | Packet::UnsubAck(_))
        | Event::Outgoing(Outgoing::Publish(0)) => json!({"event": "done"}),
        Event::Incoming(Packet::Publish(publish)) => {
            let properties = publish.properties.unwrap_or_default();
            json!({
                "event": "message",
                "topic": text(&publish.topic),
                "payload": text(&publish.payload),
                "qos": publish.qos as u8,
                "retain": publish.retain,
                "content_type": properties.content_type,
                "response_topic": properties.response_topic,
                "correlation_data": properties.correlation_data.as_deref().map(text),
                "expiry": properties.message_expiry_interval,
                "user_properties": properties.user_properties,
                "identifiers": properties.subscription_identifiers,
                "alias": properties.topic_alias,
            })
        }
        _ => return None,
    })
}
