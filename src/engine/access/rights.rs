//! What a permit means for the things that carry topics: streams, queues and shared subscriptions.
//!
//! A rule that allows a stream or a queue gives what is in it, but never a topic that another denies.

use crate::auth::Action::{Administer, Publish, Subscribe};
use crate::auth::{Action, Denial, Permit, Resource};
use crate::engine::stream::{Catalog, Stream, Topics};
use crate::engine::{Group, Listing, QueueKind, QueueSpec, Target};
use crate::message::topic::is_address;

pub type Ruling = Result<(), Denial>;

#[inline]
pub fn publish(permit: &Permit, target: Target<'_>, catalog: &Catalog) -> Ruling {
    match target {
        _ if !permit.is_restricted() => Ok(()),
        Target::Topic(topic) => permit.check(Publish, Resource::Topic, topic),
        Target::Queue(name) => permit.check(Publish, Resource::Queue, name),
        Target::Stream(name) => {
            permit.check(Publish, Resource::Stream, name)?;
            catalog.by_name(name).map_or(Ok(()), |stream| publish_at_home(permit, stream))
        }
    }
}

/// Whoever made the stream chose this topic, and had the right to.
fn publish_at_home(permit: &Permit, stream: &Stream) -> Ruling {
    let (resource, name) = match Target::of(&stream.topics.home) {
        _ if stream.topics.filters.is_empty() => return Ok(()),
        Target::Topic(topic) => (Resource::Topic, topic),
        Target::Stream(name) => (Resource::Stream, name),
        Target::Queue(name) => (Resource::Queue, name),
    };
    permit.tolerate(Publish, resource, name)
}

/// For a record whose key or header has given it `topic`.
pub fn produce_on(permit: &Permit, stream: &Stream, topic: &str, catalog: &Catalog) -> Ruling {
    match topic == stream.topics.home {
        true => publish_at_home(permit, stream),
        false => publish(permit, Target::of(topic), catalog),
    }
}

/// Whether no record could fail [`produce_on`], so that none need be looked at.
pub fn produces_freely(permit: &Permit, stream: &Stream) -> bool {
    let is_free = |filter: &str| match filter == stream.topics.home {
        true => publish_at_home(permit, stream).is_ok(),
        false => !is_address(filter) && permit.allows(Publish, Resource::Topic, filter),
    };
    !permit.is_restricted()
        || (!stream.topics.has_leading_key() && stream.topics.published().all(is_free))
}

fn tolerate_all<'a>(permit: &Permit, mut filters: impl Iterator<Item = &'a str>) -> Ruling {
    filters.try_for_each(|filter| permit.tolerate(Subscribe, Resource::Topic, filter))
}

/// Batches are sent whole, so one denied topic closes the stream.
pub fn read(permit: &Permit, stream: &Stream) -> Ruling {
    if !permit.is_restricted() {
        return Ok(());
    }
    permit.check(Subscribe, Resource::Stream, stream.name())?;
    tolerate_all(permit, stream.topics.published())
}

pub fn know(permit: &Permit, resource: Resource, name: &str) -> Ruling {
    permit
        .knows(resource, name)
        .then_some(())
        .ok_or_else(|| Denial::new(resource.actions()[0], resource, name))
}

/// A member that could not have a message would take it from the others, so it needs them all.
pub fn share(permit: &Permit, Group { name, filter }: &Group) -> Ruling {
    permit.tolerate(Subscribe, Resource::Group, name)?;
    permit.check(Subscribe, Resource::Topic, filter)
}

fn collect<'a>(permit: &Permit, mut filters: impl Iterator<Item = &'a str>) -> Ruling {
    filters.try_for_each(|filter| permit.check(Subscribe, Resource::Topic, filter))
}

/// For giving a stream these topics: it will collect them for its readers, and publish for its producers.
pub fn tie(permit: &Permit, topics: &Topics, catalog: &Catalog) -> Ruling {
    if topics.filters.is_empty() {
        return Ok(());
    }
    let filters = topics.filters.iter().map(|filter| &filter.pattern[..]);
    collect(permit, filters.filter(|filter| !is_address(filter)))?;
    publish(permit, Target::of(&topics.home), catalog)
}

/// For taking its topics from a stream, whose old records would then be open to it.
pub fn untie(permit: &Permit, stream: &Stream) -> Ruling {
    tolerate_all(permit, stream.topics.published())
}

fn filters_of(spec: &QueueSpec) -> impl Iterator<Item = &str> {
    spec.filters.iter().map(String::as_str)
}

pub fn create_queue(permit: &Permit, name: &str, spec: &QueueSpec) -> Ruling {
    match spec.kind {
        QueueKind::Plain => permit.check(Administer, Resource::Queue, name)?,
        QueueKind::Temporary => permit.check(Subscribe, Resource::Queue, name)?,
        QueueKind::Subscription(_) => {}
    }
    collect(permit, filters_of(spec))?;
    spec.dead_letter.iter().try_for_each(|other| permit.check(Publish, Resource::Queue, other))
}

/// `action` is `Subscribe` or `Administer`. A subscription or a temporary queue is its owner's, who
/// manages it by the right to read it.
pub fn use_queue(permit: &Permit, Listing { name, spec, .. }: &Listing, action: Action) -> Ruling {
    if !permit.acts_for(spec.owner.as_deref()) {
        return Err(Denial::new(action, Resource::Queue, name));
    }
    match spec.kind {
        QueueKind::Subscription(_) => collect(permit, filters_of(spec)),
        QueueKind::Plain if action == Administer => permit.check(action, Resource::Queue, name),
        QueueKind::Plain | QueueKind::Temporary => {
            permit.check(Subscribe, Resource::Queue, name)?;
            tolerate_all(permit, filters_of(spec))
        }
    }
}

/// For a consumer of the queue of this name, which may not be listed yet, or no longer.
pub fn consume(permit: &Permit, name: &str, catalog: &Catalog) -> Ruling {
    catalog.queues.get(name).map_or(Ok(()), |listing| use_queue(permit, listing, Subscribe))
}
