//! Members with the same subscription are a **cohort**, whose streams are looked up once for all.

use std::collections::BTreeMap;
use std::rc::Rc;

use slab::Slab;

use super::assignor::Extent;
use super::pattern::Pattern;
use crate::engine::group::{GroupError, Subscription};
use crate::engine::stream::Catalog;

pub type CohortKey = usize;

#[derive(Debug)]
struct Cohort {
    subscription: Rc<Subscription>,
    pattern: Option<Pattern>,
    members: usize,
    /// In order, as of that version of the catalogue.
    streams: Vec<Extent>,
    resolved_for: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Cohorts {
    all: Slab<Cohort>,
    by_subscription: BTreeMap<Rc<Subscription>, CohortKey>,
    weight: usize,
}

impl Cohorts {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn subscription(&self, key: CohortKey) -> &Subscription {
        &self.all[key].subscription
    }

    pub fn iter(&self) -> impl Iterator<Item = (CohortKey, &[Extent])> {
        self.by_subscription.values().map(|key| (*key, &self.all[*key].streams[..]))
    }

    /// The pattern that [`Self::enter`] needs, if the subscription is new and has one.
    pub fn prepare(&self, subscription: &Subscription) -> Result<Option<Pattern>, GroupError> {
        let is_new = !self.by_subscription.contains_key(subscription);
        let text = subscription.pattern.as_deref().filter(|_| is_new);
        text.map(Pattern::compile).transpose()
    }

    pub fn enter(&mut self, subscription: Subscription, pattern: Option<Pattern>) -> CohortKey {
        let key = *self.by_subscription.entry(Rc::new(subscription)).or_insert_with_key(|shared| {
            self.weight += pattern.as_ref().map_or(0, |pattern| pattern.weight);
            let (subscription, streams) = (shared.clone(), Vec::new());
            self.all.insert(Cohort {
                subscription,
                pattern,
                members: 0,
                streams,
                resolved_for: None,
            })
        });
        self.all[key].members += 1;
        key
    }

    pub fn leave(&mut self, key: CohortKey) {
        self.all[key].members -= 1;
        if self.all[key].members == 0 {
            let cohort = self.all.remove(key);
            self.weight -= cohort.pattern.map_or(0, |pattern| pattern.weight);
            self.by_subscription.remove(&cohort.subscription);
        }
    }

    /// Brings each cohort's streams up to date. Returns about how many streams that involves.
    pub fn resolve(&mut self, catalog: &Catalog) -> usize {
        let (version, mut effort) = (Some(catalog.version()), 0);
        for (_, Cohort { subscription, pattern, streams, resolved_for, .. }) in &mut self.all {
            if std::mem::replace(resolved_for, version) != version {
                let named = subscription.streams.iter().filter_map(|name| catalog.by_name(name));
                let candidates =
                    pattern.iter().flat_map(|it| catalog.streams().zip(std::iter::repeat(it)));
                let matched = candidates
                    .inspect(|_| effort += 1)
                    .filter_map(|(stream, it)| it.matches(stream.name()).then_some(stream));
                *streams =
                    named.chain(matched).map(|it| (it.id(), it.definition.partitions)).collect();
                streams.sort_unstable();
                streams.dedup();
            }
            effort += streams.len();
        }
        effort
    }
}
