//! The `mq.*` headers, by which a field travels in a protocol that has no place for it.
//!
//! The broker writes them after the publisher's own headers, so the last of each name counts.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::topic::is_address;
use super::{Fields, Kind, Message, Origin, Value};

pub const ID: &str = "mq.id";
pub const KEY: &str = "mq.key";
pub const TIMESTAMP: &str = "mq.ts";
pub const CONTENT_TYPE: &str = "content-type";
pub const UTF8: &str = "mq.utf8";
pub const NULL: &str = "mq.null";
pub const CORRELATION: &str = "mq.correlation-id";
pub const REPLY_TO: &str = "mq.reply-to";
pub const EXPIRES_AT: &str = "mq.expires-at";
pub const QOS: &str = "mq.qos";
pub const RETAIN: &str = "mq.retain";
pub const CLIENT: &str = "mq.client";
pub const TOPIC: &str = "mq.topic";
pub const TYPES: &str = "mq.types";
/// On a record: what its publisher sent beside the payload, for readers of the same protocol.
pub const NATIVE: &str = "mq.native";
/// Where in its stream a reader found the message.
pub const PARTITION: &str = "mq.partition";
pub const OFFSET: &str = "mq.offset";
/// What a message from a queue has been through.
pub const DELIVERY_COUNT: &str = "mq.delivery-count";
pub const DEAD_LETTER: &str = "mq.dead-letter";
/// What a consumer may ask for when it subscribes.
pub const FROM: &str = "mq.from";
pub const META: &str = "mq.meta";

/// The value of a flag that is set.
pub const TRUE: &str = "true";

/// The longest `mq.types` that is read, since parsed JSON is many times the size of its text.
const MAX_TYPES_LEN: usize = 1 << 20;

impl Fields<'_> {
    /// The last step of every protocol's `describe`. Reads `mq.null`, and leaves out the headers
    /// that a consumer would take for the broker's word.
    pub fn finish(&mut self, message: &Message<'_>) {
        if message.payload.is_empty() {
            self.null |= self.take(NULL, Value::parse).unwrap_or(false);
        }
        let mut omitted = 0;
        self.headers.retain(|header| {
            let is_reserved = matches!(&*header.name, TOPIC | CLIENT | TYPES | NATIVE);
            let is_known = match &*header.name {
                TOPIC => header.value.text().is_some_and(|topic| {
                    topic == message.topic || (message.origin == Origin::Kafka && is_address(topic))
                }),
                // A stream processor has copied it from its input.
                name => name == NATIVE && message.origin == Origin::Kafka,
            };
            omitted += usize::from(is_reserved && !is_known);
            !is_reserved
        });
        self.omitted += omitted;
    }
}

/// One value, as `mq.types` sees it.
#[derive(Clone, Copy, Debug)]
pub struct Typed<'a> {
    pub name: &'a str,
    pub kind: Kind,
    /// A reader that is told nothing gets the type right.
    pub implied: bool,
}

impl<'a> Typed<'a> {
    /// An id, whose type goes without saying whenever it can be inferred from its raw bytes.
    pub fn id(name: &'a str, value: &Value<'_>) -> Self {
        Self { name, kind: value.kind, implied: value.kind == Kind::infer(&value.bytes) }
    }
}

/// `mq.types`: a JSON object from a name to its type or, if the values of a repeated name differ in
/// type, to an array with the type of each.
#[derive(Debug, Default)]
pub struct Types(BTreeMap<String, Stated>);

#[derive(Debug)]
enum Stated {
    All(Kind),
    Each(std::vec::IntoIter<Option<Kind>>),
}

impl Types {
    /// The text for these values, unless every type goes without saying.
    pub fn state<'a>(values: impl Iterator<Item = Typed<'a>> + Clone) -> Option<String> {
        if values.clone().all(|value| value.implied) {
            return None;
        }
        let mut names: BTreeMap<_, _> =
            values.clone().filter(|value| !value.implied).map(|v| (v.name, Vec::new())).collect();
        for value in values {
            if let Some(kinds) = names.get_mut(value.name) {
                kinds.push(value.kind.name());
            }
        }
        let entries = names.into_iter().map(|(name, kinds)| match kinds[..] {
            [first, ..] if kinds.iter().all(|&kind| kind == first) => (name, Json::from(first)),
            _ => (name, Json::from(kinds)),
        });
        Some(Json::from_iter(entries).to_string())
    }

    /// Removes `mq.types` from the headers, and reads it. Unknown types are passed over.
    pub fn take(fields: &mut Fields<'_>) -> Self {
        fields.take(TYPES, |value| Self::parse(&value.bytes)).unwrap_or_default()
    }

    fn parse(json: &[u8]) -> Option<Self> {
        if json.len() > MAX_TYPES_LEN {
            return None;
        }
        let kind = |json: &Json| Kind::from_name(json.as_str()?);
        let object: BTreeMap<String, Json> = serde_json::from_slice(json).ok()?;
        let entries = object.into_iter().filter_map(|(name, json)| match &json {
            Json::Array(each) => {
                Some((name, Stated::Each(Vec::from_iter(each.iter().map(kind)).into_iter())))
            }
            _ => Some((name, Stated::All(kind(&json)?))),
        });
        Some(Self(entries.collect()))
    }

    /// The stated type of the next value called `name`.
    pub fn next(&mut self, name: &str) -> Option<Kind> {
        match self.0.get_mut(name)? {
            Stated::All(kind) => Some(*kind),
            Stated::Each(kinds) => kinds.next()?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(name: &str, kind: Kind) -> Typed<'_> {
        Typed { name, kind, implied: kind == Kind::String }
    }

    #[test]
    fn types_are_stated_only_for_names_that_need_them() {
        assert_eq!(Types::state([typed("a", Kind::String)].into_iter()), None);
        let values = [typed("a", Kind::String), typed("n", Kind::Int), typed("n", Kind::Int)];
        assert_eq!(Types::state(values.into_iter()).unwrap(), r#"{"n":"int"}"#);
    }

    #[test]
    fn a_repeated_name_keeps_the_type_of_each_value() {
        let values = [typed("a", Kind::String), typed("a", Kind::Null)];
        let json = Types::state(values.into_iter()).unwrap();
        assert_eq!(json, r#"{"a":["string","null"]}"#);
        let mut types = Types::parse(json.as_bytes()).unwrap();
        let read = [(); 3].map(|()| types.next("a"));
        assert_eq!(read, [Some(Kind::String), Some(Kind::Null), None]);
    }
}
