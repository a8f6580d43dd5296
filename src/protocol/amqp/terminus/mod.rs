//! What a link's target or source leads to, or why the link is refused.
//!
//! Whatever the broker would not honour refuses the link, since JMS clients do not check the answer.

mod filters;
mod source;
mod subscription;
mod target;

pub use source::{Feed, Part, Supply};
pub use target::{Destination, Route, Routed};

use super::address::{Address, AddressError, Kind, Written, is_mqtt_prefixed};
use super::fault::Fault;
use crate::codec::amqp::{Condition, Data, Descriptor, Map, Symbols};
use crate::engine::stream::check_name;
use crate::engine::{QueueError, QueueKind, QueueSpec};
use crate::message::topic::TopicError;
use crate::protocol::Context;

/// The capabilities by which JMS clients say what a terminus is.
pub mod capability {
    pub const QUEUE: &str = "queue";
    pub const TEMPORARY_QUEUE: &str = "temporary-queue";
    pub const TOPIC: &str = "topic";
    pub const TEMPORARY_TOPIC: &str = "temporary-topic";
    pub const SHARED: &str = "shared";
    pub const GLOBAL: &str = "global";

    pub const OF_QUEUES: &[&str] = &[QUEUE, TEMPORARY_QUEUE];
    pub const OF_TOPICS: &[&str] = &[TOPIC, TEMPORARY_TOPIC];
}

/// How the name of a temporary queue begins, and a temporary topic, which `#` does not match.
const TEMPORARY_QUEUES: &str = "temp.tercet-";
const TEMPORARY_TOPICS: &str = "$temp/";

/// A queue that the end of a link deletes.
#[derive(Debug)]
pub enum Owned {
    /// However the link ends.
    Temporary(String),
    /// Only if the client closes the link, which is how it unsubscribes.
    Subscription(String),
}

/// A node that the broker makes and names for a dynamic terminus (section 3.5.3).
enum Dynamic {
    Queue(String),
    Topic(String),
}

impl Dynamic {
    fn name(
        capabilities: Symbols<'_>,
        properties: Map<'_>,
        cx: &Context<'_>,
    ) -> Result<Self, Fault> {
        let is_delete_on_close = |policy| match policy {
            Data::Described(kind, _) => {
                Descriptor::from_data(kind.data()) == Some(Descriptor::DeleteOnClose)
            }
            other => other == Data::Null,
        };
        if !properties.get("lifetime-policy").is_none_or(|policy| is_delete_on_close(policy.data()))
        {
            return Err(Fault::unsupported(
                "a dynamic node's lifetime-policy can only be delete-on-close",
            ));
        }
        let name = cx.environment.unique_name();
        Ok(match kind_of(capabilities) {
            Some(Kind::Topic) => Self::Topic([TEMPORARY_TOPICS, &name].concat()),
            _ => Self::Queue(format!("temp.{name}")),
        })
    }

    fn address(&self) -> String {
        match self {
            Self::Queue(name) => Written::queue(name).as_str().into(),
            Self::Topic(topic) => Written::topic(topic).as_str().into(),
        }
    }
}

fn temporary_queue() -> QueueSpec {
    QueueSpec { kind: QueueKind::Temporary, ..QueueSpec::default() }
}

fn kind_of(capabilities: Symbols<'_>) -> Option<Kind> {
    capabilities.iter().find_map(|name| match name {
        capability::QUEUE => Some(Kind::Queue),
        capability::TEMPORARY_QUEUE => Some(Kind::TemporaryQueue),
        capability::TOPIC | capability::TEMPORARY_TOPIC => Some(Kind::Topic),
        _ => None,
    })
}

/// Reads an address. A bare name is what `kind` says, or else a queue if there is one of that name.
#[inline]
fn locate<'a>(text: &'a str, kind: Option<Kind>, cx: &Context<'_>) -> Result<Address<'a>, Fault> {
    let is_queue = |name: &str| match kind {
        Some(kind) => kind != Kind::Topic,
        None => cx.catalog.queues.addressed(name).is_some(),
    };
    Ok(Address::parse(text, is_queue)?)
}

/// Whether the queue has yet to be created, as JMS programs expect it to be. A late reply to a
/// temporary queue must not bring that back for good.
fn is_to_be_made(queue: &str, kind: Option<Kind>, cx: &Context<'_>) -> Result<bool, Fault> {
    if cx.catalog.queues.addressed(queue).is_some() {
        Ok(false)
    } else if kind == Some(Kind::Queue) && !queue.starts_with(TEMPORARY_QUEUES) {
        check_name(queue).map(|()| true).map_err(|_| QueueError::BadName.into())
    } else {
        Err(QueueError::NoSuchQueue.into())
    }
}

fn no_stream() -> Fault {
    Fault::new(Condition::NotFound, "there is no stream of that name")
}

fn check(topic: &str, rule: fn(&str) -> Result<(), TopicError>) -> Result<(), Fault> {
    if is_mqtt_prefixed(topic) {
        return Err(Fault::invalid(
            "$queue/, $stream/ and $share/ are MQTT's addresses, and not topics",
        ));
    }
    rule(topic).map_err(|error| Fault::invalid(format!("not a valid topic: {error}")))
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
