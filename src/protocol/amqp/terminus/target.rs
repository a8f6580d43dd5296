//! Where the messages of a link that the client sends on go.

use std::borrow::Cow;

use super::{
    Dynamic, Owned, capability, check, is_to_be_made, kind_of, locate, no_stream, temporary_queue,
};
use crate::codec::amqp::{self, Attach, Durability, TargetKind};
use crate::engine::access::rights::{self, Ruling};
use crate::engine::{QueueSpec, Target};
use crate::message::topic::check_topic;
use crate::protocol::Context;
use crate::protocol::amqp::address::{Address, Kind};
use crate::protocol::amqp::fault::Fault;
use crate::protocol::amqp::mapping;

/// What a link's target asks for.
#[derive(Debug)]
pub struct Destination {
    pub route: Route,
    /// The queue that must be created before the link is accepted.
    pub missing: Option<(String, QueueSpec)>,
    /// The address of a node that is made for the link.
    pub made: Option<String>,
    pub owned: Option<Owned>,
}

impl Destination {
    pub fn resolve(attach: &Attach<'_>, cx: &Context<'_>) -> Result<Self, Fault> {
        let target = match attach.target {
            Some(TargetKind::Node(target)) => target,
            Some(TargetKind::Coordinator(_)) => return Err(Fault::no_transactions()),
            None => return Err(Fault::invalid("the link has no target")),
        };
        let destination = match target.address.filter(|address| !address.is_empty()) {
            _ if target.dynamic => Self::dynamic(Dynamic::name(
                target.capabilities,
                target.dynamic_node_properties,
                cx,
            )?),
            Some(address) => Self::addressed(address, kind_of(target.capabilities), cx)?,
            None => Self::by(Route::Relay),
        };
        let keeps = matches!(destination.route, Route::Queue(_) | Route::Stream(_));
        if target.durable != Durability::None && (target.dynamic || !keeps) {
            return Err(Fault::unsupported("only a queue or a stream can be a durable target"));
        }
        Ok(destination)
    }

    fn by(route: Route) -> Self {
        Self { route, missing: None, made: None, owned: None }
    }

    fn dynamic(node: Dynamic) -> Self {
        let made = Some(node.address());
        match node {
            Dynamic::Topic(topic) => Self { made, ..Self::by(Route::Topic(topic)) },
            Dynamic::Queue(name) => Self {
                made,
                missing: Some((name.clone(), temporary_queue())),
                owned: Some(Owned::Temporary(name.clone())),
                route: Route::Queue(name),
            },
        }
    }

    fn addressed(address: &str, kind: Option<Kind>, cx: &Context<'_>) -> Result<Self, Fault> {
        match locate(address, kind, cx)? {
            Address::Topic(topic) => {
                check(&topic, check_topic).map(|()| Self::by(Route::Topic(topic.into())))
            }
            Address::Subject => Ok(Self::by(Route::Subject)),
            Address::Stream(name) if cx.catalog.by_name(&name).is_none() => Err(no_stream()),
            Address::Stream(name) => Ok(Self::by(Route::Stream(name.into()))),
            Address::Queue(name) => {
                let missing = is_to_be_made(&name, kind, cx)?
                    .then(|| (name.to_string(), QueueSpec::default()));
                Ok(Self { missing, ..Self::by(Route::Queue(name.into())) })
            }
        }
    }

    /// Each message is checked too. JMS makes a temporary node with a sender that never sends.
    pub fn check(&self, cx: &Context<'_>) -> Ruling {
        let target = match &self.route {
            _ if self.made.is_some() => return Ok(()),
            Route::Topic(topic) => Target::Topic(topic),
            Route::Stream(name) => Target::Stream(name),
            Route::Queue(name) => Target::Queue(name),
            Route::Subject | Route::Relay => return Ok(()),
        };
        rights::publish(&cx.pass.permit, target, cx.catalog)
    }

    /// The capabilities that are true of it.
    pub fn capabilities(&self) -> &'static [&'static str] {
        match self.route {
            Route::Queue(_) => capability::OF_QUEUES,
            Route::Topic(_) | Route::Subject => capability::OF_TOPICS,
            Route::Stream(_) | Route::Relay => &[],
        }
    }
}

#[derive(Debug)]
pub enum Route {
    Topic(String),
    Stream(String),
    Queue(String),
    /// Each message goes to the topic in its `subject`.
    Subject,
    /// Each goes to the address in its `to`.
    Relay,
}

/// What becomes of one message.
#[derive(Debug)]
pub enum Routed<T> {
    To(T),
    /// It is for the queue of this name, which must be created first.
    Unmade(String),
}

impl Route {
    /// Where `message` goes. The name is kept in `room`.
    #[inline]
    pub fn target<'a>(
        &self,
        message: &amqp::Message<'_>,
        room: &'a mut String,
        cx: &Context<'_>,
    ) -> Result<Routed<Target<'a>>, Fault> {
        let properties = message.properties.as_ref().map(|section| &section.value);
        let (address, kind) = match self {
            Self::Topic(topic) => return Ok(Routed::To(Target::Topic(keep(room, topic)))),
            Self::Stream(name) => return Ok(Routed::To(Target::Stream(keep(room, name)))),
            Self::Queue(name) => return Ok(Routed::To(Target::Queue(keep(room, name)))),
            Self::Subject => (Address::Subject, None),
            Self::Relay => {
                let to = properties.and_then(|p| p.to).ok_or_else(|| {
                    Fault::invalid("a message on a link with no address needs an address in `to`")
                })?;
                let kind = mapping::kind_of_destination(message);
                (locate(to, kind, cx)?, kind)
            }
        };
        let topic = match address {
            Address::Topic(topic) => topic,
            Address::Subject => Cow::from(properties.and_then(|p| p.subject).ok_or_else(|| {
                Fault::invalid("a message sent to /topics needs its topic in `subject`")
            })?),
            Address::Stream(name) => return Ok(Routed::To(Target::Stream(keep(room, &name)))),
            Address::Queue(name) if is_to_be_made(&name, kind, cx)? => {
                return Ok(Routed::Unmade(name.into()));
            }
            Address::Queue(name) => return Ok(Routed::To(Target::Queue(keep(room, &name)))),
        };
        check(&topic, check_topic)?;
        Ok(Routed::To(Target::Topic(keep(room, &topic))))
    }
}

fn keep<'a>(room: &'a mut String, name: &str) -> &'a str {
    name.clone_into(room);
    room
}
