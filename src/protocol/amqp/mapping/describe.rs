//! The fields of a message that an AMQP client sent.

use std::collections::BTreeMap;
use std::time::Duration;

use super::native::{Content, Native};
use super::scalar::to_value;
use super::{ENCODED_BODY, annotation, carried, jms_kind};
use crate::codec::amqp::{self, Data, Header, Map, Properties};
use crate::message::{Fields, Kind, MAX_HEADERS, Message, Value};
use crate::protocol::amqp::address::{self, Address};
use crate::time::Timestamp;

pub fn describe<'a>(message: &Message<'a>) -> Fields<'a> {
    let native = Native::read(message.native);
    let sections = amqp::Message::decode(native.sections).unwrap_or_default();
    let annotations = sections.message_annotations.map_or(Map::EMPTY, |section| section.value);
    let application = sections.application_properties.map_or(Map::EMPTY, |section| section.value);

    let mut fields = Fields {
        durable: Some(sections.header.as_ref().is_some_and(|header| header.value.durable)),
        no_subject: sections.properties.as_ref().is_none_or(|p| p.value.subject.is_none()),
        // A translation always adds properties, and chooses its own encodings.
        is_inexact: true,
        ..Fields::default()
    };
    read_headers(&mut fields, application, annotations.get(annotation::HEADERS));
    if let Some(properties) = &sections.properties {
        read_properties(&mut fields, &properties.value, annotations, message.topic);
    }
    if let Some(header) = &sections.header {
        read_header(&mut fields, &header.value, message.received);
    }
    read_annotations(&mut fields, annotations);
    match native.content {
        Content::Bytes => {}
        Content::Text => fields.utf8 = true,
        Content::Null => fields.null = true,
        Content::Sections => {
            if let Some(own) = fields.content_type.replace(ENCODED_BODY.into()) {
                let own = Value::new(Kind::String, own.into_owned().into_bytes());
                fields.push(carried::CONTENT_TYPE, own);
            }
        }
    }
    fields.omitted += usize::from(!native.footer.is_empty());
    fields.finish(message);
    fields
}

fn read_headers<'a>(fields: &mut Fields<'a>, application: Map<'a>, list: Option<amqp::Value<'a>>) {
    let whole = list.and_then(|list| whole_list(list, application));
    fields.omitted += usize::from(list.is_some() && whole.is_none());
    let mut push = |(name, value): (&'a str, amqp::Value<'a>)| {
        fields.push(name, to_value(value.data()));
    };
    match whole {
        Some(whole) => whole.into_iter().for_each(&mut push),
        None => application.named().for_each(&mut push),
    }
}

/// The pairs of `x-opt-headers`, unless a client has since changed the application properties.
fn whole_list<'a>(
    list: amqp::Value<'a>,
    application: Map<'a>,
) -> Option<Vec<(&'a str, amqp::Value<'a>)>> {
    let items = |value: amqp::Value<'a>| match value.data() {
        Data::List(list) if list.len() <= MAX_HEADERS => Some(list.iter()),
        _ => None,
    };
    let pair = |value| {
        let mut pair = items(value)?;
        Some((pair.next()?.as_str()?, pair.next()?))
    };
    let pairs: Vec<_> = items(list)?.map(pair).collect::<Option<_>>()?;
    let last: BTreeMap<_, _> = pairs.iter().copied().collect();
    let agrees = last.len() == application.len()
        && application.named().all(|(name, value)| last.get(name) == Some(&value));
    agrees.then_some(pairs)
}

fn read_properties<'a>(
    fields: &mut Fields<'a>,
    properties: &Properties<'a>,
    annotations: Map<'_>,
    topic: &str,
) {
    // Some clients write a time that is not set as zero.
    let time = |time: Option<amqp::Timestamp>| time.filter(|t| t.0 != 0).map(|t| Timestamp(t.0));
    fields.id = properties.message_id.map(|id| to_value(id.into()));
    fields.correlation = properties.correlation_id.map(|id| to_value(id.into()));
    fields.content_type = properties.content_type.map(|name| name.0.into());
    fields.timestamp = time(properties.creation_time);
    fields.expires_at = time(properties.absolute_expiry_time);
    let is_queue = |_: &str| {
        jms_kind(annotations, annotation::JMS_REPLY_TO)
            .is_some_and(|kind| kind != address::Kind::Topic)
    };
    fields.reply_to =
        properties.reply_to.and_then(|to| Address::parse(to, is_queue).ok()?.into_reply_topic());

    let is_elsewhere = |to: &&str| match Address::parse(to, |_| false) {
        Ok(Address::Topic(to) | Address::Queue(to)) => to != topic,
        Ok(Address::Subject | Address::Stream(_)) => false,
        Err(_) => true,
    };
    let others = [
        (carried::USER_ID, properties.user_id.map(Value::untyped)),
        (carried::TO, properties.to.filter(is_elsewhere).map(Value::string)),
        (carried::SUBJECT, properties.subject.filter(|&s| s != topic).map(Value::string)),
        (
            carried::REPLY_TO,
            properties.reply_to.filter(|_| fields.reply_to.is_none()).map(Value::string),
        ),
        (carried::CONTENT_ENCODING, properties.content_encoding.map(|name| Value::string(name.0))),
        (carried::GROUP_ID, properties.group_id.map(Value::string)),
        (carried::GROUP_SEQUENCE, properties.group_sequence.map(|n| to_value(Data::Uint(n.0)))),
        (carried::REPLY_TO_GROUP_ID, properties.reply_to_group_id.map(Value::string)),
    ];
    for (name, value) in others {
        if let Some(value) = value {
            fields.push(name, value);
        }
    }
}

fn read_header(fields: &mut Fields<'_>, header: &Header, received: Timestamp) {
    if header.priority != Header::default().priority {
        fields.push(carried::PRIORITY, to_value(Data::Ubyte(header.priority)));
    }
    // To JMS, and to the clients that follow it, a time to live of zero is none.
    let ttl = header.ttl.filter(|&ttl| ttl != 0);
    let ends = ttl.map(|ttl| received + Duration::from_millis(ttl.into()));
    fields.expires_at = ends.into_iter().chain(fields.expires_at).min();
}

fn read_annotations<'a>(fields: &mut Fields<'a>, annotations: Map<'a>) {
    for (key, value) in annotations.iter() {
        match (key.as_str(), value.data()) {
            (Some(annotation::KEY), data) => {
                fields.key = to_value(data).non_null().map(|key| key.bytes);
            }
            (Some(annotation::CONTENT_TYPE), Data::String(name)) => {
                fields.content_type = Some(name.into());
            }
            (Some(annotation::UTF8), Data::Bool(utf8)) => fields.utf8 = utf8,
            (Some(annotation::RETAIN), Data::Bool(_)) | (Some(annotation::HEADERS), _) => {}
            (Some(name), data) if annotation::is_carried(name) => {
                fields.push([carried::PREFIX, name].concat(), to_value(data));
            }
            _ => fields.omitted += 1,
        }
    }
}
