//! What a consumer of each protocol would get: encoded as for that consumer, and decoded again.

use serde_json::{Value, json};

use crate::admin::records::shown;
use crate::batch::{Batch, BatchBuilder, Offset, Record};
use crate::codec::amqp::{self, Data, Map};
use crate::codec::mqtt::{Properties, Property};
use crate::engine::stream::Stream;
use crate::engine::stream::record::{self, Collected};
use crate::message::{Delivery, Kind, Message, flat};
use crate::protocol;
use crate::protocol::amqp::mapping::{Encoded, to_value};
use crate::protocol::mqtt::mapping::write_properties;
use crate::time::Timestamp;

/// The stream in which a Kafka consumer would find the message.
#[derive(Clone, Copy)]
pub enum Keeper<'a> {
    /// It is a record, and this is the stream that it is produced to.
    Source,
    /// With the filter that matches.
    Collector(&'a Stream, usize),
    /// The record is shown as a stream with a wildcard would have it.
    Nobody,
}

/// One thing that a consumer sees.
#[derive(Clone, PartialEq)]
struct Item {
    place: &'static str,
    /// In a place that has many.
    name: Option<String>,
    value: Value,
    /// In AMQP, if it is not a string.
    kind: Option<&'static str>,
}

#[derive(Default)]
struct View(Vec<Item>);

impl View {
    fn put(&mut self, place: &'static str, value: impl Into<Value>) {
        let value = Some(value.into()).filter(|value| !value.is_null());
        self.0.extend(value.map(|value| Item { place, name: None, value, kind: None }));
    }

    fn put_named(&mut self, place: &'static str, name: &str, value: Value) {
        self.0.push(Item { place, name: Some(name.into()), value, kind: None });
    }

    fn put_typed(&mut self, place: &'static str, name: Option<&str>, data: Data<'_>) {
        let kind = Some(to_value(data).kind).filter(|kind| *kind != Kind::String).map(Kind::name);
        self.0.push(Item { place, name: name.map(Into::into), value: json_of(data), kind });
    }

    fn put_map(&mut self, place: &'static str, map: Option<amqp::Section<Map<'_>>>) {
        for (name, value) in map.map_or(Map::EMPTY, |section| section.value).named() {
            self.put_typed(place, Some(name), value.data());
        }
    }
}

fn json_of(data: Data<'_>) -> Value {
    match data {
        Data::List(list) => list.iter().map(|item| json_of(item.data())).collect(),
        _ => shown(to_value(data).non_null().as_ref().map(|value| &*value.bytes)),
    }
}

fn to_json<'a>(items: impl Iterator<Item = &'a Item>) -> Value {
    items
        .map(|it| json!({ "place": it.place, "name": it.name, "value": it.value, "type": it.kind }))
        .collect()
}

pub struct Views([(&'static str, View); 4]);

impl Views {
    pub fn of(message: &Message<'_>, keeper: Keeper<'_>, now: Timestamp) -> Self {
        let encodings = &mut Default::default();
        let delivery = &mut Delivery::new(message, protocol::describe, encodings);
        Self([
            ("mqtt5", mqtt(delivery, Some(now))),
            ("mqtt3", mqtt(delivery, None)),
            ("kafka", kafka(delivery, keeper)),
            ("amqp", amqp(delivery, now)),
        ])
    }

    pub fn to_json(&self) -> Value {
        self.0.iter().map(|(protocol, view)| (*protocol, to_json(view.0.iter()))).collect()
    }

    /// What each protocol has here, and not in the views of the message without `field`.
    pub fn fate(&self, field: &str, without: &Self) -> Value {
        let mut fate = json!({ "field": field });
        for ((protocol, view), (_, other)) in self.0.iter().zip(&without.0) {
            let mut left = Vec::from_iter(&other.0);
            let is_new = |item: &&Item| {
                let found = left.iter().position(|other| other == item);
                found.map(|at| left.remove(at)).is_none()
            };
            // That header has everything in it, for readers of the publisher's protocol.
            let is_meant =
                |item: &&Item| item.place != "header" || item.name.as_deref() != Some(flat::NATIVE);
            let mut found = Vec::from_iter(view.0.iter().filter(is_meant).filter(is_new));
            // A key that the stream would have chosen anyway makes no difference, and is there.
            if found.is_empty() && field == "key" {
                found.extend(view.0.iter().find(|item| item.place == "key"));
            }
            fate[protocol] = to_json(found.into_iter());
        }
        fate
    }
}

/// Only MQTT 5 has properties, which are as at `now`.
fn mqtt(delivery: &Delivery<'_>, now: Option<Timestamp>) -> View {
    let (message, mut view, mut block) = (delivery.message, View::default(), Vec::new());
    view.put("topic", message.topic);
    view.put("qos", message.qos as u8);
    view.put("retain", message.retain.then_some(true));
    now.into_iter().for_each(|now| write_properties(delivery, false, now, &mut block));
    for property in Properties::from_encoded(&block) {
        match property {
            Property::UserProperty(name, value) => {
                view.put_named("user property", name, value.into())
            }
            Property::MessageExpiryInterval(seconds) => view.put("expiry interval", seconds),
            Property::PayloadFormatIndicator(is_utf8) => view.put("payload is UTF-8", is_utf8),
            Property::ContentType(name) => view.put("content type", name),
            Property::ResponseTopic(topic) => view.put("response topic", topic),
            Property::CorrelationData(data) => view.put("correlation data", shown(Some(data))),
            _ => {}
        }
    }
    view.put("payload", shown(Some(&message.payload)));
    view
}

fn kafka(delivery: &Delivery<'_>, keeper: Keeper<'_>) -> View {
    let message = delivery.message;
    let collected = match keeper {
        Keeper::Source => {
            return of_record(&Record::parse(message.native).expect("it is a record"));
        }
        Keeper::Collector(stream, filter) => record::place(delivery, stream, filter).0,
        Keeper::Nobody => {
            let key = delivery.fields().key.as_deref().or(Some(message.topic.as_bytes()));
            Collected { key, names_topic: true }
        }
    };
    let (mut body, mut bytes, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
    let timestamp = record::write_body(delivery, collected, &mut body);
    let mut builder = BatchBuilder::begin(&mut bytes);
    builder.push_body(&mut bytes, timestamp.0, &body);
    builder.finish(&mut bytes, Offset(0));
    let batch = Batch::parse(&bytes).expect("it was just built");
    let record = batch.records(&mut scratch, usize::MAX).ok().and_then(|mut all| all.next()?.ok());
    of_record(&record.expect("it has one record"))
}

fn of_record(record: &Record<'_>) -> View {
    let mut view = View::default();
    view.put("key", shown(record.key));
    view.put("timestamp", record.timestamp);
    for (name, value) in record.headers() {
        view.put_named("header", &String::from_utf8_lossy(name), shown(value));
    }
    view.put("value", shown(record.value));
    view
}

fn amqp(delivery: &mut Delivery<'_>, now: Timestamp) -> View {
    let mut view = View::default();
    let bytes = Encoded::of(delivery, false, now).parts().map(|part| part.bytes()).concat();
    let message = amqp::Message::decode(&bytes).expect("receivers can decode it");
    let header = message.header.map(|section| section.value).unwrap_or_default();
    view.put("durable", header.durable.then_some(true));
    view.put(
        "priority",
        Some(header.priority).filter(|it| *it != amqp::Header::default().priority),
    );
    view.put("ttl", header.ttl);
    view.put_map("annotation", message.message_annotations);
    let properties = message.properties.map(|section| section.value).unwrap_or_default();
    let ids =
        [("message-id", properties.message_id), ("correlation-id", properties.correlation_id)];
    for (place, id) in ids {
        id.into_iter().for_each(|id| view.put_typed(place, None, id.into()));
    }
    view.put("user-id", shown(properties.user_id));
    view.put("to", properties.to);
    view.put("subject", properties.subject);
    view.put("reply-to", properties.reply_to);
    view.put("content-type", properties.content_type.map(|name| name.0));
    view.put("content-encoding", properties.content_encoding.map(|name| name.0));
    view.put("absolute-expiry-time", properties.absolute_expiry_time.map(|time| time.0));
    view.put("creation-time", properties.creation_time.map(|time| time.0));
    view.put("group-id", properties.group_id);
    view.put("group-sequence", properties.group_sequence.map(|number| number.0));
    view.put("reply-to-group-id", properties.reply_to_group_id);
    view.put_map("application property", message.application_properties);
    match message.body.map(|section| section.value) {
        Some(amqp::Body::Data(data)) => {
            view.put("data", shown(Some(&data.collect::<Vec<_>>().concat())))
        }
        Some(amqp::Body::Value(value)) => view.put_typed("amqp-value", None, value.data()),
        Some(amqp::Body::Sequence(lists)) => {
            lists.for_each(|list| view.put_typed("amqp-sequence", None, Data::List(list)));
        }
        None => {}
    }
    view
}
