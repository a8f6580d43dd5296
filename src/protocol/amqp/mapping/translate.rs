//! A message of another protocol as AMQP sections.

use smallvec::SmallVec;

use super::scalar::{to_data, to_id, untyped};
use super::{Additions, ENCODED_BODY, annotation, carried};
use crate::codec::amqp::{
    self, Data, Descriptor, Encode, MessageId, Properties, Serial, Symbol, encode_data_head,
    encode_map_section,
};
use crate::message::{Delivery, Fields, Header, Message, Numeral, Qos, flat};
use crate::protocol::amqp::address::Written;
use crate::time::Timestamp;

type Entries<'a> = SmallVec<[(&'a str, Data<'a>); 8]>;

/// Appends all that comes before the message's payload.
pub fn write_head(
    delivery: &Delivery<'_>,
    additions: Additions,
    now: Timestamp,
    out: &mut Vec<u8>,
) {
    let (message, fields) = (delivery.message, delivery.fields());
    delivery.note_omitted(fields.omitted);
    let assigned = Numeral::from(message.id);
    let to = Written::topic(message.topic);
    let reply_to = fields.reply_to.as_deref().map(Written::reply);
    let is_sections =
        fields.content_type.as_deref() == Some(ENCODED_BODY) && is_body(&message.payload);

    let mut sections = Sections { is_sections, ..Sections::default() };
    sections.header.durable = message.qos != Qos::AtMostOnce;
    sections.header.delivery_count = additions.failures;
    sections.header.ttl =
        fields.expires_at.and_then(|at| at.0.saturating_sub(now.0).max(1).try_into().ok());
    sections.properties = Properties {
        message_id: Some(fields.id.as_ref().map_or(MessageId::String(assigned.as_str()), to_id)),
        to: Some(to.as_str()),
        subject: Some(message.topic),
        reply_to: reply_to.as_ref().map(Written::as_str),
        correlation_id: fields.correlation.as_ref().map(to_id),
        absolute_expiry_time: fields.expires_at.map(|at| amqp::Timestamp(at.0)),
        creation_time: Some(amqp::Timestamp(fields.timestamp.unwrap_or(message.received).0)),
        ..Properties::default()
    };
    for header in &fields.headers {
        if sections.restore(header).is_none() {
            sections.application.push((&header.name, to_data(&header.value)));
        }
    }
    sections.annotate(message, fields);
    additions.annotations().for_each(|entry| sections.annotations.push(entry));
    sections.write(out);
    if !is_sections {
        encode_data_head(message.payload.len(), out);
    }
}

/// Whether `payload` is the sections of a body and no others, and so can stand as one.
fn is_body(payload: &[u8]) -> bool {
    let body = amqp::Message::decode(payload).ok().and_then(|message| message.body);
    body.is_some_and(|body| body.range == (0..payload.len()))
}

#[derive(Default)]
struct Sections<'a> {
    header: amqp::Header,
    annotations: Entries<'a>,
    properties: Properties<'a>,
    /// With duplicates.
    application: Entries<'a>,
    /// The payload is the sections of a body.
    is_sections: bool,
}

impl<'a> Sections<'a> {
    /// Puts an `mq.amqp.*` header back where it came from, if it fits there. `mq.amqp.to` never
    /// does, since `to` is how a receiver learns the topic.
    fn restore(&mut self, header: &'a Header<'_>) -> Option<()> {
        let (name, value) = (header.name.strip_prefix(carried::PREFIX)?, &header.value);
        let symbol = || value.text().filter(|text| text.is_ascii()).map(Symbol);
        let properties = &mut self.properties;
        match &*header.name {
            carried::PRIORITY => self.header.priority = value.parse()?,
            carried::USER_ID => properties.user_id = Some(&value.bytes),
            carried::SUBJECT => properties.subject = Some(value.text()?),
            carried::REPLY_TO if properties.reply_to.is_none() => {
                properties.reply_to = Some(value.text()?);
            }
            carried::CONTENT_TYPE if self.is_sections => properties.content_type = Some(symbol()?),
            carried::CONTENT_ENCODING => properties.content_encoding = Some(symbol()?),
            carried::GROUP_ID => properties.group_id = Some(value.text()?),
            carried::GROUP_SEQUENCE => properties.group_sequence = Some(Serial(value.parse()?)),
            carried::REPLY_TO_GROUP_ID => properties.reply_to_group_id = Some(value.text()?),
            _ if name.is_ascii() && annotation::is_carried(name) => {
                self.annotations.push((name, to_data(value)));
            }
            _ => return None,
        }
        Some(())
    }

    /// Adds the fields that AMQP has no property for.
    fn annotate(&mut self, message: &'a Message<'_>, fields: &'a Fields<'_>) {
        let content_type = fields.content_type.as_deref().filter(|_| !self.is_sections);
        if let Some(name) = content_type.filter(|name| name.is_ascii()) {
            self.properties.content_type = Some(Symbol(name));
        }
        let client = Some(message.publisher).filter(|client| !client.is_empty());
        let added = [
            (annotation::KEY, fields.key.as_deref().map(untyped)),
            (annotation::CONTENT_TYPE, content_type.filter(|n| !n.is_ascii()).map(Data::String)),
            (annotation::UTF8, fields.utf8.then_some(Data::Bool(true))),
            (annotation::RETAIN, message.retain.then_some(Data::Bool(true))),
            (annotation::CLIENT, client.map(Data::String)),
        ];
        self.annotations.extend(added.into_iter().filter_map(|(name, data)| Some((name, data?))));
        if fields.null {
            self.application.push((flat::NULL, Data::Bool(true)));
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.header != amqp::Header::default() {
            self.header.encode(out);
        }
        let distinct = last_of_each(&self.application);
        let has_repeats = distinct.len() < self.application.len();
        if has_repeats || !self.annotations.is_empty() {
            encode_map_section(Descriptor::MessageAnnotations, out, |map| {
                for index in last_of_each(&self.annotations) {
                    let (name, data) = &self.annotations[index];
                    map.entry(Symbol(name), data);
                }
                if has_repeats {
                    map.value(Symbol(annotation::HEADERS)).list(|pairs| {
                        for (name, data) in &self.application {
                            pairs.list(|pair| _ = pair.value(name).value(data));
                        }
                    });
                }
            });
        }
        self.properties.encode(out);
        if !distinct.is_empty() {
            encode_map_section(Descriptor::ApplicationProperties, out, |map| {
                for (name, data) in distinct.iter().map(|&index| &self.application[index]) {
                    map.entry(name, data);
                }
            });
        }
    }
}

/// Where the last entry of each name is, in order. A map may not repeat a key (section 1.6.23).
fn last_of_each(entries: &[(&str, Data<'_>)]) -> SmallVec<[usize; 8]> {
    let mut indexes: SmallVec<[usize; 8]> = (0..entries.len()).collect();
    indexes.sort_unstable_by_key(|&index| (entries[index].0, std::cmp::Reverse(index)));
    indexes.dedup_by_key(|index| entries[*index].0);
    indexes.sort_unstable();
    indexes
}
