//! rumqttc's client for MQTT 3.1.1.

use rumqttc::{Client, Event, LastWill, MqttOptions, Outgoing, Packet, SubscribeReasonCode};

use super::*;

fn qos(level: u8) -> rumqttc::QoS {
    rumqttc::qos(level).unwrap()
}

pub fn run(to: Connection) {
    let mut options = MqttOptions::new(to.id, to.host, to.port);
    options.set_clean_session(!to.durable);
    if let Some(will) = to.will {
        options.set_last_will(LastWill::new(will.topic, will.payload, qos(will.qos), will.retain));
    }
    let (client, mut connection) = Client::new(options, CAPACITY);
    let reporter = thread::spawn(move || {
        let events = connection.iter().map(Result::unwrap);
        let events = events.take_while(|event| *event != Event::Outgoing(Outgoing::Disconnect));
        events.filter_map(describe).for_each(|event| println!("{event}"));
    });
    for command in commands() {
        match command {
            Command::Publish(m) => client.publish(m.topic, qos(m.qos), m.retain, m.payload),
            Command::Subscribe { filter, qos: level, .. } => client.subscribe(filter, qos(level)),
            Command::Unsubscribe { filter } => client.unsubscribe(filter),
        }
        .unwrap();
    }
    client.disconnect().unwrap();
    reporter.join().unwrap();
}

fn describe(event: Event) -> Option<Value> {
    Some(match event {
        Event::Incoming(Packet::ConnAck(ack)) => {
            json!({"event": "connected", "session_present": ack.session_present})
        }
        Event::Incoming(Packet::SubAck(ack)) => match ack.return_codes[0] {
            SubscribeReasonCode::Success(qos) => json!({"event": "done", "granted": qos as u8}),
            SubscribeReasonCode::Failure => json!({"event": "refused"}),
        },
        Event::Incoming(Packet::PubAck(_) | Packet::PubComp(_) | Packet::UnsubAck(_))
        | Event::Outgoing(Outgoing::Publish(0)) => json!({"event": "done"}),
        Event::Incoming(Packet::Publish(publish)) => json!({
            "event": "message",
            "topic": publish.topic,
            "payload": text(&publish.payload),
            "qos": publish.qos as u8,
            "retain": publish.retain,
        }),
        _ => return None,
    })
}
