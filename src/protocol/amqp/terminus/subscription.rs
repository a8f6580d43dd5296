//! JMS's durable and shared subscriptions: which queue keeps the messages for a link's name.
//!
//! The links of a shared one must differ in name, so each adds a `|` and a suffix to the
//! subscription's. It belongs to the client's container id, unless it is `global`.

use std::sync::Arc;

use super::capability::{GLOBAL, SHARED};
use super::filters::Filters;
use crate::codec::amqp::{Attach, Durability, Source};
use crate::engine::{Listing, Listings, QueueKind, QueueSpec, TopicSubscription};

/// The queue for a source on the topics of `filter`, if it is durable or shared.
pub fn define(
    link: &str,
    source: &Source<'_>,
    (filter, filters): (&str, &Filters),
    (client, user): (&str, Option<&str>),
) -> Option<(String, QueueSpec)> {
    let is_durable = source.durable != Durability::None;
    let is_shared = source.capabilities.contains(SHARED);
    if !is_durable && !is_shared {
        return None;
    }
    let owner = Some(client).filter(|_| !(is_shared && source.capabilities.contains(GLOBAL)));
    let name = queue_name(is_durable, owner, if is_shared { stem(link) } else { link });
    let kind = QueueKind::Subscription(TopicSubscription {
        is_durable,
        is_shared,
        selector: filters.selector.as_ref().map(|selector| selector.text().into()),
        not_from: filters.no_local.then(|| client.into()),
    });
    // Any client can claim a container id, so the subscription is its user's too.
    let owner = owner.and(user).map(Into::into);
    Some((name, QueueSpec { kind, owner, filters: vec![filter.into()], ..QueueSpec::default() }))
}

/// The durable one that an attach with no source asks for by the link's name.
pub fn find<'q>(
    attach: &Attach<'_>,
    client: &str,
    queues: &'q Listings,
) -> Option<&'q Arc<Listing>> {
    let owner = Some(client).filter(|_| !attach.desired_capabilities.contains(GLOBAL));
    let named = |name| queues.get(&queue_name(true, owner, name));
    let is_shared =
        |found: &&Arc<Listing>| found.spec.subscription().is_some_and(|it| it.is_shared);
    named(attach.name).or_else(|| named(stem(attach.name)).filter(is_shared))
}

fn stem(link: &str) -> &str {
    link.split_once('|').map_or(link, |(stem, _)| stem)
}

/// `durable/CLIENT/NAME` or `shared/CLIENT/NAME`, and with no client if it is global.
fn queue_name(is_durable: bool, owner: Option<&str>, name: &str) -> String {
    let mut queue = String::from(if is_durable { "durable" } else { "shared" });
    for part in owner.into_iter().chain([name]) {
        queue.extend(["/", &part.replace('%', "%25").replace('/', "%2F")]);
    }
    queue
}
