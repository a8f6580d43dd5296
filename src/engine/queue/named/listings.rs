//! The list of named queues that every core has, and which of them refuse publishers.
//!
//! Refusing queues whose dead letters lead from each to the next, and back to the first, are a
//! **ring**. If each waited for room in the next, none would ever have any. So dead letters always
//! go round, and the whole ring refuses all else while any part is full, which bounds what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::QueueSpec;
use crate::config::{Limits, WhenFull};
use crate::engine::Engine;
use crate::engine::queue::QueueId;

const LONGEST_RING: usize = 100;

#[derive(Debug)]
pub struct Listing {
    pub id: QueueId,
    pub name: String,
    pub spec: QueueSpec,
}

#[derive(Clone, Debug)]
pub enum ListingChange {
    Added(Arc<Listing>),
    Removed(Arc<Listing>),
    /// Whether a queue that is set to refuse is full.
    Full(Arc<Listing>, bool),
}

/// The queues that exist. Each one's owner decides, and tells every core.
#[derive(Debug, Default)]
pub struct Listings {
    by_name: BTreeMap<String, Arc<Listing>>,
    full: BTreeSet<QueueId>,
    /// Each with whether it is part of a ring.
    refusing: BTreeMap<QueueId, bool>,
    weight: usize,
}

impl Listings {
    pub fn get(&self, name: &str) -> Option<&Arc<Listing>> {
        self.by_name.get(name)
    }

    /// The queue that an address with this name leads to, which is never a subscription.
    pub fn addressed(&self, name: &str) -> Option<&Arc<Listing>> {
        self.get(name).filter(|listing| listing.spec.subscription().is_none())
    }

    /// In order of name.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Listing>> {
        self.by_name.values()
    }

    /// In order of name, from `first` on.
    pub fn from(&self, first: &str) -> impl Iterator<Item = &Arc<Listing>> {
        self.by_name.range::<str, _>((Bound::Included(first), Bound::Unbounded)).map(|(_, it)| it)
    }

    pub fn is_refusing(&self, id: QueueId) -> bool {
        self.refusing.contains_key(&id)
    }

    /// Whether the dead letters of a queue must wait for room in `target`.
    pub(super) fn refuses_dead_letters(&self, target: &str, from: QueueId) -> bool {
        self.refusing.get(&from) != Some(&true)
            && self.get(target).is_some_and(|listing| self.is_refusing(listing.id))
    }

    pub(super) fn has_room_for(&self, name: &str, spec: &QueueSpec, limits: &Limits) -> bool {
        self.by_name.len() < limits.queues
            && self.weight + spec.weight(name) <= limits.queue_definitions
    }

    /// Returns the queues that begin or cease to refuse.
    pub fn apply(&mut self, change: ListingChange) -> Vec<Arc<Listing>> {
        match change {
            ListingChange::Added(listing) => {
                self.weight += listing.spec.weight(&listing.name);
                self.by_name.insert(listing.name.clone(), listing.clone());
                self.review(self.ring_of(listing))
            }
            ListingChange::Removed(listing) => {
                let broken = self.ring_of(listing.clone());
                self.weight -= listing.spec.weight(&listing.name);
                self.by_name.remove(&listing.name);
                self.full.remove(&listing.id);
                broken.into_iter().flat_map(|part| self.review(vec![part])).collect()
            }
            ListingChange::Full(listing, is_full) => {
                match is_full {
                    true => self.full.insert(listing.id),
                    false => self.full.remove(&listing.id),
                };
                self.review(self.ring_of(listing))
            }
        }
    }

    /// The queue alone, if it is part of none.
    fn ring_of(&self, first: Arc<Listing>) -> Vec<Arc<Listing>> {
        let mut ring = vec![first];
        while ring.len() <= LONGEST_RING
            && let Some(name) = &ring[ring.len() - 1].spec.dead_letter
            && let Some(next) = self.get(name).filter(|it| it.spec.when_full() == WhenFull::Refuse)
        {
            if next.id == ring[0].id {
                return ring;
            }
            ring.push(next.clone());
        }
        ring.truncate(1);
        ring
    }

    fn review(&mut self, mut parts: Vec<Arc<Listing>>) -> Vec<Arc<Listing>> {
        let is_full = parts.iter().any(|part| self.full.contains(&part.id));
        let is_ring = parts.len() > 1;
        parts.retain(|part| match is_full {
            true => self.refusing.insert(part.id, is_ring).is_none(),
            false => self.refusing.remove(&part.id).is_some(),
        });
        parts
    }
}

impl Engine {
    pub(in crate::engine) fn apply_listing_change(&mut self, change: ListingChange) {
        if matches!(&change, ListingChange::Added(it) | ListingChange::Removed(it) if !it.spec.filters.is_empty())
        {
            self.recast_shadows();
        }
        for listing in self.catalog.queues.apply(change) {
            let is_refused = self.catalog.queues.is_refusing(listing.id);
            for filter in &listing.spec.filters {
                self.routes.count_refusal(filter, is_refused);
            }
        }
    }
}
