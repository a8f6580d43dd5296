//! What a link's target or source leads to, or why the link is refused.
//!
//! Whatever the broker would not honour refuses the link, since JMS clients do not check the answer.

use super::address::{Address, AddressError, is_mqtt_prefixed};
use super::fault::Fault;
use crate::codec::amqp::{
    self, Attach, Condition, Durability, SenderSettleMode, Symbols, TargetKind,
};
use crate::engine::stream::Catalog;
use crate::engine::{Grant, Target};
use crate::message::Qos;
use crate::message::topic::{TopicError, check_filter, check_topic};

/// The link property by which a receiver asks for the fields that the broker supplies.
const META: &str = "mq.meta";
const NO_QUEUES: &str = "queues are not supported: use /topics/TOPIC";

/// Where the messages of a link that the client sends on go.
#[derive(Debug)]
pub enum Route {
    Topic(String),
    Stream(String),
    /// Each goes to the topic in its `subject`.
    Subject,
    /// Each goes to the address in its `to`.
    Relay,
}

impl Route {
    pub fn resolve(attach: &Attach<'_>, catalog: &Catalog) -> Result<Self, Fault> {
        let target = match attach.target {
            Some(TargetKind::Node(target)) => target,
            Some(TargetKind::Coordinator(_)) => {
                return Err(Fault::unsupported("transactions are not supported"));
            }
            None => return Err(Fault::new(Condition::InvalidField, "the link has no target")),
        };
        check_node(target.dynamic, target.durable, target.capabilities)?;
        let Some(address) = target.address.filter(|address| !address.is_empty()) else {
            return Ok(Self::Relay);
        };
        match Address::parse(address)? {
            Address::Topic(topic) => check(&topic, check_topic).map(|()| Self::Topic(topic.into())),
            Address::Subject => Ok(Self::Subject),
            Address::Stream(name) if catalog.by_name(&name).is_some() => {
                Ok(Self::Stream(name.into()))
            }
            Address::Stream(_) => {
                Err(Fault::new(Condition::NotFound, "there is no stream of that name"))
            }
            Address::Queue(_) => Err(Fault::unsupported(NO_QUEUES)),
        }
    }

    /// Where `message` goes. The name is kept in `room`.
    #[inline]
    pub fn target<'a>(
        &self,
        message: &amqp::Message<'_>,
        room: &'a mut String,
    ) -> Result<Target<'a>, Fault> {
        let properties = message.properties.as_ref().map(|section| &section.value);
        let missing = |reason| Fault::new(Condition::InvalidField, reason);
        room.clear();
        let address = match self {
            Self::Topic(topic) => return Ok(Target::Topic(keep(room, topic))),
            Self::Stream(name) => return Ok(Target::Stream(keep(room, name))),
            Self::Subject => Address::Subject,
            Self::Relay => Address::parse(properties.and_then(|p| p.to).ok_or_else(|| {
                missing("a message on a link with no address needs an address in `to`")
            })?)?,
        };
        let topic = match address {
            Address::Topic(topic) => topic,
            Address::Subject => properties
                .and_then(|p| p.subject)
                .ok_or_else(|| missing("a message sent to /topics needs its topic in `subject`"))?
                .into(),
            Address::Stream(name) => return Ok(Target::Stream(keep(room, &name))),
            Address::Queue(_) => return Err(Fault::unsupported(NO_QUEUES)),
        };
        check(&topic, check_topic)?;
        Ok(Target::Topic(keep(room, &topic)))
    }
}

fn keep<'a>(room: &'a mut String, name: &str) -> &'a str {
    room.push_str(name);
    room
}

/// Where the messages of a link that the client receives on come from.
#[derive(Debug)]
pub enum Feed {
    Subscription { filter: String, grant: Grant },
}

impl Feed {
    pub fn resolve(attach: &Attach<'_>) -> Result<Self, Fault> {
        // With no source, a JMS client is looking for a durable subscription by the link's name.
        let source = attach.source.ok_or_else(|| {
            Fault::new(Condition::NotFound, "the link has no source, and none is kept by its name")
        })?;
        check_node(source.dynamic, source.durable, source.capabilities)?;
        if source.filters().any(|filter| !filter.is_no_local()) {
            return Err(Fault::unsupported("selectors and other source filters are not supported"));
        }
        let filter = match source.address.map(Address::parse).transpose()? {
            Some(Address::Topic(filter)) => filter,
            Some(Address::Queue(_)) => return Err(Fault::unsupported(NO_QUEUES)),
            Some(Address::Stream(_)) => {
                return Err(Fault::unsupported("a stream can be read only by Kafka clients"));
            }
            Some(Address::Subject) | None => {
                let reason = "a source needs an address such as /topics/a/+/c or /topics/#";
                return Err(Fault::new(Condition::InvalidField, reason));
            }
        };
        check(&filter, check_filter)?;
        let is_settled = attach.snd_settle_mode == SenderSettleMode::Settled;
        let meta = attach.properties.get(META);
        let grant = Grant {
            qos: if is_settled { Qos::AtMostOnce } else { Qos::AtLeastOnce },
            no_local: source.filters().next().is_some(),
            meta: meta.is_some_and(|is| is.as_bool() == Some(true) || is.as_str() == Some("true")),
            ..Grant::default()
        };
        Ok(Self::Subscription { filter: filter.into(), grant })
    }
}

fn check_node(dynamic: bool, durable: Durability, capabilities: Symbols<'_>) -> Result<(), Fault> {
    let reason = if dynamic {
        "dynamic nodes are not supported: choose a topic"
    } else if durable != Durability::None {
        "durable termini are not supported"
    } else if capabilities.contains("queue") || capabilities.contains("temporary-queue") {
        NO_QUEUES
    } else if capabilities.contains("shared") {
        "shared subscriptions are not supported"
    } else {
        return Ok(());
    };
    Err(Fault::unsupported(reason))
}

fn check(topic: &str, rule: fn(&str) -> Result<(), TopicError>) -> Result<(), Fault> {
    if is_mqtt_prefixed(topic) {
        let reason = "$queue/, $stream/ and $share/ are MQTT's addresses, and not topics";
        return Err(Fault::new(Condition::InvalidField, reason));
    }
    rule(topic)
        .map_err(|error| Fault::new(Condition::InvalidField, format!("not a valid topic: {error}")))
}

impl From<AddressError> for Fault {
    fn from(error: AddressError) -> Self {
        let condition = match error {
            AddressError::UnknownKind => Condition::NotFound,
            AddressError::BadEscape => Condition::InvalidField,
        };
        Self::new(condition, error.to_string())
    }
}
