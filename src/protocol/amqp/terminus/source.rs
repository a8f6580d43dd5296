//! Where the messages of a link that the client receives on come from.

use std::sync::Arc;

use super::filters::Filters;
use super::{
    Dynamic, Owned, capability, check, is_to_be_made, kind_of, locate, no_stream, subscription,
    temporary_queue,
};
use crate::auth::{Action, Denial, Extent, Resource};
use crate::codec::amqp::{
    Attach, Condition, DistributionMode, Durability, SenderSettleMode, Source,
};
use crate::engine::access::rights::{self, Ruling};
use crate::engine::stream::Stream;
use crate::engine::{Grant, QueueSpec, Verdict};
use crate::message::topic::check_filter;
use crate::message::{Qos, Selector, flat};
use crate::protocol::Context;
use crate::protocol::amqp::address::{Address, Kind};
use crate::protocol::amqp::fault::Fault;
use crate::protocol::amqp::outcome;
use crate::protocol::reader::Start;

/// What a link's source asks for.
#[derive(Debug)]
pub struct Supply {
    pub feed: Feed,
    pub selector: Option<Arc<Selector>>,
    pub grant: Grant,
    /// For a delivery that is settled with no outcome, or that its link leaves unsettled.
    pub default_verdict: Verdict,
    /// The address of a node that is made for the link.
    pub made: Option<String>,
    pub owned: Option<Owned>,
}

#[derive(Debug)]
pub enum Feed {
    /// The topics that match this filter, while the link is attached.
    Topics(String),
    Queue {
        name: String,
        /// What to create if there is no such queue.
        ensure: Option<QueueSpec>,
        is_browser: bool,
    },
    /// The queue of a durable or shared subscription, which applies the filters itself.
    Subscription {
        name: String,
        spec: QueueSpec,
        /// The client gave only its name, so it must not be created.
        is_found: bool,
    },
    Stream(Arc<Stream>, Part, Start),
}

/// Which of a stream's partitions a link reads.
#[derive(Debug)]
pub enum Part {
    All,
    One(u32),
    /// Those that the consumer group of this name grants it.
    Group(String),
}

impl Supply {
    pub fn resolve(attach: &Attach<'_>, client: &str, cx: &Context<'_>) -> Result<Self, Fault> {
        let Some(source) = &attach.source else {
            let found =
                subscription::find(attach, client, &cx.catalog.queues).ok_or_else(|| {
                    let reason = "the link has no source, and no durable subscription has its name";
                    Fault::new(Condition::NotFound, reason)
                })?;
            let (name, spec) = (found.name.clone(), found.spec.clone());
            let feed = Feed::Subscription { name, spec, is_found: true };
            return Ok(Self::new(feed, Filters::default(), attach));
        };
        let filters = Filters::read(source, cx.now.wall)?;
        let dynamic = source
            .dynamic
            .then(|| Dynamic::name(source.capabilities, source.dynamic_node_properties, cx));
        let dynamic = dynamic.transpose()?;
        let made = dynamic.as_ref().map(Dynamic::address);
        let (feed, owned) = match dynamic {
            Some(Dynamic::Topic(topic)) => (Feed::Topics(topic), None),
            Some(Dynamic::Queue(name)) => {
                let owned = Some(Owned::Temporary(name.clone()));
                (Feed::queue(name, Some(temporary_queue()), source), owned)
            }
            None => (Feed::addressed((attach.name, client), source, &filters, cx)?, None),
        };
        feed.check(source, &filters, cx)?;
        let supply = Self::new(feed, filters, attach);
        Ok(Self { made, owned: owned.or(supply.owned), ..supply })
    }

    /// The engine checks queues and groups as it is asked for them.
    pub fn check(&self, cx: &Context<'_>) -> Ruling {
        match &self.feed {
            Feed::Topics(filter)
                if cx.pass.permit.extent(Action::Subscribe, filter) == Extent::None =>
            {
                Err(Denial::new(Action::Subscribe, Resource::Topic, filter))
            }
            Feed::Stream(stream, ..) => rights::read(&cx.pass.permit, stream),
            Feed::Topics(_) | Feed::Queue { .. } | Feed::Subscription { .. } => Ok(()),
        }
    }

    fn new(feed: Feed, filters: Filters, attach: &Attach<'_>) -> Self {
        let is_settled = attach.snd_settle_mode == SenderSettleMode::Settled;
        let meta = attach.properties.get(flat::META);
        let grant = Grant {
            qos: if is_settled { Qos::AtMostOnce } else { Qos::AtLeastOnce },
            no_local: filters.no_local,
            meta: meta.is_some_and(|is| is.as_bool() == Some(true) || is.as_str() == Some("true")),
            ..Grant::default()
        };
        let owned = match &feed {
            Feed::Subscription { name, spec, .. } if spec.is_durable() => {
                Some(Owned::Subscription(name.clone()))
            }
            _ => None,
        };
        let stated = attach.source.and_then(|source| outcome::verdict(source.default_outcome?));
        let default_verdict = stated.unwrap_or(Verdict::FAILED);
        Self { feed, selector: filters.selector, grant, default_verdict, made: None, owned }
    }
}

impl Feed {
    fn addressed(
        (link, client): (&str, &str),
        source: &Source<'_>,
        filters: &Filters,
        cx: &Context<'_>,
    ) -> Result<Self, Fault> {
        let kind = kind_of(source.capabilities);
        match source.address.map(|address| locate(address, kind, cx)).transpose()? {
            Some(Address::Topic(filter)) => {
                check(&filter, check_filter)?;
                let user = cx.pass.permit.user().map(|user| &**user);
                Ok(match subscription::define(link, source, (&filter, filters), (client, user)) {
                    Some((name, spec)) => Self::Subscription { name, spec, is_found: false },
                    None => Self::Topics(filter.into()),
                })
            }
            Some(Address::Queue(name)) => Self::named_queue(&name, kind, source, cx),
            Some(Address::Stream(path)) => Self::stream(&path, filters.start, cx),
            Some(Address::Subject) | None => {
                Err(Fault::invalid("a source needs an address such as /queues/q or /topics/a/+/c"))
            }
        }
    }

    fn named_queue(
        name: &str,
        kind: Option<Kind>,
        source: &Source<'_>,
        cx: &Context<'_>,
    ) -> Result<Self, Fault> {
        let ensure = is_to_be_made(name, kind, cx)?.then(QueueSpec::default);
        Ok(Self::queue(name.into(), ensure, source))
    }

    fn queue(name: String, ensure: Option<QueueSpec>, source: &Source<'_>) -> Self {
        let is_browser = source.distribution_mode == Some(DistributionMode::Copy);
        Self::Queue { name, ensure, is_browser }
    }

    fn stream(path: &str, start: Option<Start>, cx: &Context<'_>) -> Result<Self, Fault> {
        let mut levels = path.splitn(3, '/');
        let stream =
            levels.next().and_then(|name| cx.catalog.by_name(name)).ok_or_else(no_stream)?;
        let part = match (levels.next(), levels.next()) {
            (None, _) => Part::All,
            (Some("groups"), Some("")) => return Err(Fault::invalid("the group has no name")),
            (Some("groups"), Some(group)) => Part::Group(group.into()),
            (Some("partitions"), Some(index)) => {
                let count = stream.definition.partitions;
                Part::One(index.parse().ok().filter(|index| *index < count).ok_or_else(|| {
                    let reason = format!("the stream's partitions are 0 to {}", count - 1);
                    Fault::new(Condition::NotFound, reason)
                })?)
            }
            _ => {
                let reason = "after a stream's name can come /partitions/N or /groups/NAME";
                return Err(Fault::new(Condition::NotFound, reason));
            }
        };
        Ok(Self::Stream(stream.clone(), part, start.unwrap_or_default()))
    }

    /// Refuses what the source asks for that this kind of feed cannot give.
    fn check(&self, source: &Source<'_>, filters: &Filters, cx: &Context<'_>) -> Result<(), Fault> {
        let is_queue = matches!(self, Self::Queue { .. });
        let is_group = matches!(self, Self::Stream(_, Part::Group(_), _));
        let is_lasting = match self {
            Self::Queue { name, is_browser, .. } => {
                let listed = cx.catalog.queues.get(name);
                !source.dynamic && !is_browser && listed.is_none_or(|it| it.spec.is_durable())
            }
            Self::Subscription { .. } => true,
            Self::Topics(_) | Self::Stream(..) => is_group,
        };
        let is_shareable = is_queue || is_group || matches!(self, Self::Subscription { .. });
        let reason = if source.durable != Durability::None && !is_lasting {
            "a durable source must be a lasting queue, a topic, or a stream's consumer group"
        } else if source.capabilities.contains(capability::SHARED) && !is_shareable {
            "a shared source must be a queue, a topic, or a stream's consumer group"
        } else if filters.start.is_some() && !matches!(self, Self::Stream(..)) {
            "only a stream has a start point"
        } else if filters.no_local && (is_queue || is_group) {
            "no-local does not apply to a queue or a consumer group"
        } else if filters.selector.is_some() && is_group {
            "a member of a group cannot have a selector, since what it skipped no other would get"
        } else if matches!(source.distribution_mode, Some(DistributionMode::Other(_))) {
            "the distribution mode must be move or copy"
        } else {
            return Ok(());
        };
        Err(Fault::unsupported(reason))
    }
}
