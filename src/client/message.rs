//! Messages and subscriptions as the application sees them, and their form on the wire.

use std::time::Duration;

use bytes::Bytes;

use super::{Error, Qos, Version};
use crate::codec::mqtt::{
    self, PacketId, Properties, Property, PropertyScope, Publish, RetainHandling, SharedFilter,
    SubscribeOptions,
};

/// A message to publish, or one that was received.
///
/// The fields from `headers` on need MQTT 5. With 3.1.1, setting one is an error.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Levels separated by `/`, with no wildcard.
    pub topic: String,
    /// Any bytes.
    pub payload: Bytes,
    /// The guarantee between this client and the broker.
    pub qos: Qos,
    /// Whether the broker keeps the message for later subscribers, or had kept it.
    pub retain: bool,
    /// User properties, in order and with their duplicates.
    pub headers: Vec<(String, String)>,
    /// The payload's media type.
    pub content_type: Option<String>,
    /// Whether the payload is declared to be UTF-8.
    pub utf8: bool,
    /// How long the broker may hold the message, rounded up to seconds.
    pub expiry: Option<Duration>,
    /// Where the answer to this request should be published.
    pub response_topic: Option<String>,
    /// What ties an answer to its request.
    pub correlation_data: Option<Bytes>,
    /// The identifiers of the subscriptions that a received message matched. They are not
    /// published, so a message can be passed on as it came.
    pub subscription_identifiers: Vec<u32>,
}

impl Message {
    /// A message that is not retained and has no properties.
    pub fn new(topic: impl Into<String>, payload: impl Into<Bytes>, qos: Qos) -> Self {
        Self { topic: topic.into(), payload: payload.into(), qos, ..Self::default() }
    }

    /// The value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// The answer to this message, with its QoS and correlation data, if it asks for one.
    pub fn reply(&self, payload: impl Into<Bytes>) -> Option<Self> {
        let reply = Self::new(self.response_topic.clone()?, payload, self.qos);
        Some(Self { correlation_data: self.correlation_data.clone(), ..reply })
    }

    pub(super) fn from_wire(publish: &Publish<'_>) -> Self {
        let mut message =
            Self::new(publish.topic, Bytes::copy_from_slice(publish.payload), publish.qos);
        message.retain = publish.retain;
        for property in publish.properties {
            match property {
                Property::UserProperty(name, value) => {
                    message.headers.push((name.into(), value.into()));
                }
                Property::ContentType(kind) => message.content_type = Some(kind.into()),
                Property::PayloadFormatIndicator(utf8) => message.utf8 = utf8,
                Property::MessageExpiryInterval(seconds) => {
                    message.expiry = Some(Duration::from_secs(seconds.into()));
                }
                Property::ResponseTopic(topic) => message.response_topic = Some(topic.into()),
                Property::CorrelationData(data) => {
                    message.correlation_data = Some(Bytes::copy_from_slice(data));
                }
                Property::SubscriptionIdentifier(id) => message.subscription_identifiers.push(id),
                _ => {}
            }
        }
        message
    }
}

/// A message that was checked against the protocol's rules, with its properties encoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Prepared {
    topic: String,
    properties: Vec<u8>,
    payload: Bytes,
    pub qos: Qos,
    retain: bool,
}

impl Prepared {
    pub fn new(message: Message, version: Version) -> Result<Self, Error> {
        if !mqtt::is_valid_topic(&message.topic) {
            return Err(Error::Invalid(format!(
                "{:?} is not a topic: give 1 to 65,535 bytes with no +, # or null",
                message.topic
            )));
        }
        let single = [
            message.content_type.as_deref().map(Property::ContentType),
            message.utf8.then_some(Property::PayloadFormatIndicator(true)),
            message.expiry.map(|expiry| Property::MessageExpiryInterval(seconds(expiry))),
            message.response_topic.as_deref().map(Property::ResponseTopic),
            message.correlation_data.as_deref().map(Property::CorrelationData),
        ];
        let all = single.into_iter().flatten().chain(user_properties(&message.headers));
        let properties = encode_properties(all, PropertyScope::Publish, version)?;
        let Message { topic, payload, qos, retain, .. } = message;
        let prepared = Self { topic, properties, payload, qos, retain };
        // In the longer layout, which the session file uses.
        if prepared.to_wire(None).encoded_len(mqtt::Version::V5) > mqtt::MAX_REMAINING_LEN {
            return Err(Error::Invalid("MQTT cannot carry a message of 256 MiB or more".into()));
        }
        Ok(prepared)
    }

    pub fn from_wire(publish: &Publish<'_>) -> Self {
        Self {
            topic: publish.topic.into(),
            properties: publish.properties.as_bytes().into(),
            payload: Bytes::copy_from_slice(publish.payload),
            qos: publish.qos,
            retain: publish.retain,
        }
    }

    pub fn to_wire(&self, packet_id: Option<PacketId>) -> Publish<'_> {
        Publish {
            dup: false,
            qos: self.qos,
            retain: self.retain,
            topic: &self.topic,
            packet_id,
            properties: Properties::from_encoded(&self.properties),
            payload: &self.payload,
        }
    }

    /// What it counts for against a bound in bytes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.topic.len() + self.properties.len() + self.payload.len()
    }
}

/// A request for the messages whose topics match a filter.
///
/// The fields from `no_local` on need MQTT 5. With 3.1.1, changing one is an error.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subscription {
    /// A topic in which `+` stands for one level, and a final `#` for any number.
    pub filter: String,
    /// The highest QoS at which to receive.
    pub qos: Qos,
    /// Leaves out what this client publishes.
    pub no_local: bool,
    /// Keeps the publisher's retain flag on live messages.
    pub retain_as_published: bool,
    /// Leaves out the retained messages that a new subscription is otherwise sent.
    pub skip_retained: bool,
    /// A number from 1 to 268,435,455 that comes with each message that matches.
    pub identifier: Option<u32>,
    /// User properties of the request, such as Tercet's `mq.meta`.
    pub headers: Vec<(String, String)>,
}

impl Subscription {
    /// A subscription with no options.
    pub fn new(filter: impl Into<String>, qos: Qos) -> Self {
        Self {
            filter: filter.into(),
            qos,
            no_local: false,
            retain_as_published: false,
            skip_retained: false,
            identifier: None,
            headers: Vec::new(),
        }
    }

    /// Checks the subscription, and gives its options and its encoded properties.
    pub(super) fn to_wire(&self, version: Version) -> Result<(SubscribeOptions, Vec<u8>), Error> {
        let shared = check_filter(&self.filter)?;
        let options = SubscribeOptions {
            qos: self.qos,
            no_local: self.no_local,
            retain_as_published: self.retain_as_published,
            retain_handling: match self.skip_retained {
                true => RetainHandling::Never,
                false => RetainHandling::Always,
            },
        };
        if version != Version::V5 && options != self.qos.into() {
            return Err(Error::Invalid("subscription options need MQTT 5".into()));
        }
        // MQTT-3.8.3-4
        if shared && self.no_local {
            return Err(Error::Invalid("a shared subscription cannot be no-local".into()));
        }
        let identifier = self.identifier.map(Property::SubscriptionIdentifier);
        let all = identifier.into_iter().chain(user_properties(&self.headers));
        Ok((options, encode_properties(all, PropertyScope::Subscribe, version)?))
    }
}

/// Gives whether the filter is a shared subscription's.
pub(super) fn check_filter(filter: &str) -> Result<bool, Error> {
    if !mqtt::is_valid_filter(filter) {
        return Err(Error::Invalid(format!(
            "{filter:?} is not a filter: + must fill a level, and # must fill the last"
        )));
    }
    let shared = SharedFilter::parse(filter).map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(shared.is_some())
}

/// Rounds up, so that a short interval does not become the zero that means none.
pub(super) fn seconds(interval: Duration) -> u32 {
    interval.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX)
}

fn user_properties(headers: &[(String, String)]) -> impl Iterator<Item = Property<'_>> {
    headers.iter().map(|(name, value)| Property::UserProperty(name, value))
}

/// Reads the block back as a broker would, since a bad one costs the whole connection.
fn encode_properties<'a>(
    properties: impl Iterator<Item = Property<'a>>,
    scope: PropertyScope,
    version: Version,
) -> Result<Vec<u8>, Error> {
    let mut block = Vec::new();
    for property in properties {
        property.encode(&mut block).map_err(Error::unencodable)?;
    }
    if version != Version::V5 && !block.is_empty() {
        return Err(Error::Invalid("headers and other properties need MQTT 5".into()));
    }
    Properties::parse(&block, scope).map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(block)
}
