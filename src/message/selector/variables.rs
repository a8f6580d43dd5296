//! The names in a selector, and their values in one message.
//!
//! A name is a header, or one of JMS's fields. Those have the value that a program would read from
//! the message with Qpid JMS, whichever protocol published it.

use std::collections::BTreeMap;
use std::fmt::Write;

use smallvec::{SmallVec, smallvec};

use super::Problem;
use super::operand::Operand;
use crate::message::{Delivery, Kind, Origin, Qos, Value};

const DEFAULT_PRIORITY: i128 = 4;
const MAX_PRIORITY: i128 = 9;

/// Each has its own place, from zero, however often the selector names it.
#[derive(Debug, Default)]
pub struct Variables {
    places: BTreeMap<String, usize>,
    jms: Vec<(Jms, usize)>,
}

impl Variables {
    /// The place of `name`.
    pub fn declare(&mut self, name: String) -> Result<usize, Problem> {
        let next = self.places.len();
        let field = Jms::named(&name)?;
        let place = *self.places.entry(name).or_insert(next);
        self.jms.extend(field.filter(|_| place == next).map(|field| (field, place)));
        Ok(place)
    }

    /// Their values, by place. Of several headers with one name, the last counts.
    pub fn read<'d>(&self, delivery: &'d Delivery<'_>) -> SmallVec<[Operand<'d>; 8]> {
        let mut values = smallvec![Operand::Null; self.places.len()];
        for header in &delivery.fields().headers {
            if let Some(&place) = self.places.get(&*header.name) {
                values[place] = Operand::of(&header.value);
            }
        }
        for &(field, place) in &self.jms {
            values[place] = field.read(delivery).unwrap_or_default();
        }
        values
    }
}

#[derive(Clone, Copy, Debug)]
enum Jms {
    CorrelationId,
    DeliveryMode,
    DeliveryTime,
    Expiration,
    MessageId,
    Priority,
    Timestamp,
    Type,
    /// One that is just what this header carries.
    Carried(&'static str),
}

impl Jms {
    fn named(name: &str) -> Result<Option<Self>, Problem> {
        Ok(Some(match name {
            "JMSCorrelationID" => Self::CorrelationId,
            "JMSDeliveryMode" => Self::DeliveryMode,
            "JMSDeliveryTime" => Self::DeliveryTime,
            "JMSExpiration" => Self::Expiration,
            "JMSMessageID" => Self::MessageId,
            "JMSPriority" => Self::Priority,
            "JMSTimestamp" => Self::Timestamp,
            "JMSType" => Self::Type,
            "JMSXGroupID" => Self::Carried("mq.amqp.group-id"),
            "JMSXGroupSeq" => Self::Carried("mq.amqp.group-sequence"),
            "JMSXUserID" => Self::Carried("mq.amqp.user-id"),
            "JMS_AMQP_REPLY_TO_GROUP_ID" => Self::Carried("mq.amqp.reply-to-group-id"),
            "JMSDestination" | "JMSReplyTo" | "JMSRedelivered" | "JMSXDeliveryCount" => {
                return Err(Problem::Unselectable);
            }
            _ => return Ok(None),
        }))
    }

    fn read<'d>(self, delivery: &'d Delivery<'_>) -> Option<Operand<'d>> {
        let (message, fields) = (delivery.message, delivery.fields());
        let header = |name| Some(&fields.headers.iter().rfind(|h| h.name == name)?.value);
        let number = |name| header(name).and_then(Value::parse::<i128>);
        // The broker supplies an id and a time only when it translates.
        let translated = Some(message).filter(|message| message.origin != Origin::Amqp);
        let created = fields.timestamp.or(translated.map(|message| message.received));
        let created = created.map_or(0, |time| time.0.into());
        Some(match self {
            Self::CorrelationId => id_text(fields.correlation.as_ref()?, ""),
            Self::MessageId => match &fields.id {
                Some(id) => id_text(id, NO_PREFIX),
                None => Operand::text(format!("{NO_PREFIX}{}", translated?.id)),
            },
            Self::DeliveryMode => {
                let durable = fields.durable.unwrap_or(message.qos != Qos::AtMostOnce);
                Operand::text(if durable { "PERSISTENT" } else { "NON_PERSISTENT" })
            }
            Self::DeliveryTime => {
                Operand::exact(number("mq.amqp.x-opt-delivery-time").unwrap_or(created))
            }
            Self::Expiration => Operand::exact(fields.expires_at.map_or(0, |at| at.0.into())),
            Self::Priority => {
                let priority = number("mq.amqp.priority").unwrap_or(DEFAULT_PRIORITY);
                Operand::exact(priority.min(MAX_PRIORITY))
            }
            Self::Timestamp => Operand::exact(created),
            Self::Type => match header("mq.amqp.subject") {
                Some(subject) => Operand::text(subject.text()?),
                None if fields.no_subject => return None,
                None => Operand::text(message.topic),
            },
            Self::Carried(name) => Operand::of(header(name)?),
        })
    }
}

/// What marks a message id that did not begin with `ID:`, as JMS requires of one.
const NO_PREFIX: &str = "ID:AMQP_NO_PREFIX:";

/// An id as a JMS string. `mark` goes before a string that does not begin with `ID:`.
fn id_text<'d>(id: &'d Value<'_>, mark: &str) -> Operand<'d> {
    let Some(text) = id.text().filter(|_| id.kind != Kind::Binary) else {
        let mut text = String::from("ID:AMQP_BINARY:");
        id.bytes.iter().for_each(|byte| _ = write!(text, "{byte:02X}"));
        return Operand::text(text);
    };
    let looks_typed =
        text.strip_prefix("ID:AMQP_").and_then(|rest| rest.split_once(':')).is_some_and(
            |(kind, _)| matches!(kind, "STRING" | "UUID" | "ULONG" | "BINARY" | "NO_PREFIX"),
        );
    let prefix = match id.kind {
        Kind::Uuid => "ID:AMQP_UUID:",
        Kind::Ulong => "ID:AMQP_ULONG:",
        _ if looks_typed => "ID:AMQP_STRING:",
        _ if text.starts_with("ID:") => "",
        _ => mark,
    };
    if prefix.is_empty() { Operand::text(text) } else { Operand::text([prefix, text].concat()) }
}
