//! The addresses of nodes, and the same places as MQTT and Kafka clients write them.

use std::borrow::Cow;

use thiserror::Error;

use crate::message::topic::check_topic;

const TOPICS: &str = "/topics/";
const STREAMS: &str = "/streams/";
const QUEUES: &str = "/queues/";
const STREAM_TOPIC: &str = "$stream/";
const QUEUE_TOPIC: &str = "$queue/";
const SHARE_TOPIC: &str = "$share/";

/// What an address names, percent-decoded and not yet checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address<'a> {
    /// A topic or, in a source, a filter.
    Topic(Cow<'a, str>),
    /// Whichever topic each message has as its subject.
    Subject,
    Stream(Cow<'a, str>),
    Queue(Cow<'a, str>),
}

/// What a JMS client says that a name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Topic,
    Queue,
    TemporaryQueue,
}

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum AddressError {
    #[error("an address that begins with / must begin with /topics/, /queues/ or /streams/")]
    UnknownKind,
    #[error("a % in an address must begin an escape of UTF-8; write % itself as %25")]
    BadEscape,
}

impl<'a> Address<'a> {
    /// A name with no `/` before it is a topic, unless it `is_queue`.
    pub fn parse(text: &'a str, is_queue: impl FnOnce(&str) -> bool) -> Result<Self, AddressError> {
        if let Some(topic) = text.strip_prefix(TOPICS) {
            decode(topic).map(Self::Topic)
        } else if let Some(name) = text.strip_prefix(STREAMS) {
            decode(name).map(Self::Stream)
        } else if let Some(name) = text.strip_prefix(QUEUES) {
            decode(name).map(Self::Queue)
        } else if Some(text) == TOPICS.strip_suffix('/') {
            Ok(Self::Subject)
        } else if text.starts_with('/') {
            Err(AddressError::UnknownKind)
        } else {
            decode(text)
                .map(|name| if is_queue(&name) { Self::Queue(name) } else { Self::Topic(name) })
        }
    }

    /// The topic that an MQTT client would publish on to reach this address, if there is one.
    pub fn into_reply_topic(self) -> Option<Cow<'a, str>> {
        let topic = match self {
            Self::Topic(topic) => topic,
            Self::Stream(name) => format!("{STREAM_TOPIC}{name}").into(),
            Self::Queue(name) => format!("{QUEUE_TOPIC}{name}").into(),
            Self::Subject => return None,
        };
        check_topic(&topic).is_ok().then_some(topic)
    }
}

/// Whether MQTT clients use `topic` for something that is not a topic.
pub fn is_mqtt_prefixed(topic: &str) -> bool {
    [STREAM_TOPIC, QUEUE_TOPIC, SHARE_TOPIC].iter().any(|prefix| topic.starts_with(prefix))
}

/// An address that is built on the stack unless it is long.
pub struct Written(smallvec::SmallVec<[u8; 256]>);

impl Written {
    pub fn topic(topic: &str) -> Self {
        Self::new(TOPICS, topic)
    }

    pub fn queue(name: &str) -> Self {
        Self::new(QUEUES, name)
    }

    /// The inverse of [`Address::into_reply_topic`].
    pub fn reply(topic: &str) -> Self {
        match (topic.strip_prefix(STREAM_TOPIC), topic.strip_prefix(QUEUE_TOPIC)) {
            (Some(name), _) => Self::new(STREAMS, name),
            (_, Some(name)) => Self::queue(name),
            _ => Self::topic(topic),
        }
    }

    /// Only `%` is escaped, so that an address reads as its topic does.
    fn new(prefix: &str, name: &str) -> Self {
        let mut bytes = smallvec::SmallVec::from_slice(prefix.as_bytes());
        for part in name.split_inclusive('%') {
            bytes.extend_from_slice(part.as_bytes());
            if part.ends_with('%') {
                bytes.extend_from_slice(b"25");
            }
        }
        Self(bytes)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

fn decode(text: &str) -> Result<Cow<'_, str>, AddressError> {
    let Some((plain, escaped)) = text.split_once('%') else { return Ok(text.into()) };
    let digit = |byte: u8| char::from(byte).to_digit(16).ok_or(AddressError::BadEscape);
    let mut bytes = plain.as_bytes().to_vec();
    for part in escaped.split('%') {
        let [high, low, rest @ ..] = part.as_bytes() else { return Err(AddressError::BadEscape) };
        bytes.push((digit(*high)? << 4 | digit(*low)?) as u8);
        bytes.extend_from_slice(rest);
    }
    String::from_utf8(bytes).map(Cow::Owned).map_err(|_| AddressError::BadEscape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_percent_decoded() {
        for (text, topic) in [("/topics/a%2Fb/%23", "a/b/#"), ("%c3%a9", "é"), ("/topics//a", "/a")]
        {
            assert_eq!(Address::parse(text, |_| false), Ok(Address::Topic(topic.into())));
        }
        for text in ["100%", "%zz", "%ff", "%+1", "%é"] {
            assert_eq!(Address::parse(text, |_| false), Err(AddressError::BadEscape), "{text}");
        }
        assert_eq!(Address::parse("/exchanges/a", |_| false), Err(AddressError::UnknownKind));
    }

    #[test]
    fn a_reply_address_is_given_in_the_readers_own_form() {
        for (amqp, mqtt) in [
            ("/topics/a/b", "a/b"),
            ("/topics/100%25/é", "100%/é"),
            ("/queues/q", "$queue/q"),
            ("/streams/s", "$stream/s"),
        ] {
            assert_eq!(Address::parse(amqp, |_| false).unwrap().into_reply_topic().unwrap(), mqtt);
            assert_eq!(Written::reply(mqtt).as_str(), amqp);
        }
        assert_eq!(Address::parse("/topics/a/#", |_| false).unwrap().into_reply_topic(), None);
    }
}
