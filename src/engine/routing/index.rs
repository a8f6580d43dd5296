//! Every filter that this core must know of, and who is behind each.
//!
//! A lookup is one hash for the exact filters and one walk for the others. It allocates nothing and
//! has no cache to go cold when subscriptions churn.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::trie::Trie;
use crate::engine::stream::StreamId;
use crate::engine::{Channel, ConnectionId, Grant};
use crate::mesh::{Core, CoreSet};
use crate::message::topic::has_wildcard;

/// Bounds what other cores' exact filters cost this one. A false match only wastes a crossing.
const BUCKETS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subscriber {
    pub connection: ConnectionId,
    pub channel: Channel,
}

/// One filter of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Collector {
    pub stream: StreamId,
    pub filter: usize,
}

/// What a core tells the others that it wants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Interest {
    Bucket(u32),
    Filter(Box<str>),
}

#[derive(Debug, Default)]
struct Wanted {
    /// In order of subscriber.
    subscriptions: SmallVec<[(Subscriber, Grant); 1]>,
    collectors: Vec<Collector>,
    cores: CoreSet,
}

impl Wanted {
    fn is_empty(&self) -> bool {
        self.subscriptions.is_empty() && self.collectors.is_empty() && self.cores.is_empty()
    }

    fn position(&self, subscriber: Subscriber) -> Result<usize, usize> {
        self.subscriptions.binary_search_by_key(&subscriber, |(subscriber, _)| *subscriber)
    }
}

/// The result of a lookup, reused from one to the next.
#[derive(Debug, Default)]
pub struct Matches {
    /// One subscriber's entries are next to each other.
    pub subscriptions: Vec<(Subscriber, Grant)>,
    /// For each stream, the first of its filters that matched.
    pub collectors: Vec<Collector>,
    pub cores: CoreSet,
}

impl Matches {
    pub fn is_live(&self) -> bool {
        !self.subscriptions.is_empty() || !self.cores.is_empty()
    }
}

#[derive(Debug)]
pub struct Routes {
    hasher: FixedState,
    exact: HashMap<Rc<str>, Wanted, FixedState>,
    wildcards: Trie<Wanted>,
    remote_exact: HashMap<u32, CoreSet, FixedState>,
    subscriptions: usize,
    remote_interests: usize,
}

impl Routes {
    /// All cores must have the same `seed`.
    pub fn new(seed: u64) -> Self {
        let hasher = FixedState::with_seed(seed);
        Self {
            exact: HashMap::with_hasher(hasher.clone()),
            wildcards: Trie::new(hasher.clone()),
            remote_exact: HashMap::with_hasher(hasher.clone()),
            hasher,
            subscriptions: 0,
            remote_interests: 0,
        }
    }

    #[inline]
    pub fn find(&self, topic: &str, found: &mut Matches) {
        found.subscriptions.clear();
        found.collectors.clear();
        found.cores = CoreSet::default();
        let mut lists = 0;
        let mut add = |wanted: &Wanted| {
            lists += usize::from(!wanted.subscriptions.is_empty());
            found.subscriptions.extend_from_slice(&wanted.subscriptions);
            found.collectors.extend_from_slice(&wanted.collectors);
            found.cores.add_all(&wanted.cores);
        };
        if let Some(wanted) = self.exact.get(topic) {
            add(wanted);
        }
        self.wildcards.visit(topic, &mut add);
        if !self.remote_exact.is_empty()
            && let Some(cores) = self.remote_exact.get(&self.bucket(topic))
        {
            found.cores.add_all(cores);
        }
        if lists > 1 {
            found.subscriptions.sort_unstable_by_key(|(subscriber, _)| *subscriber);
        }
        if found.collectors.len() > 1 {
            found.collectors.sort_unstable();
            found.collectors.dedup_by_key(|collector| collector.stream);
        }
    }

    fn edit<R>(&mut self, filter: &Rc<str>, edit: impl FnOnce(&mut Wanted) -> R) -> R {
        if has_wildcard(filter) {
            return self.wildcards.edit(filter, edit, Wanted::is_empty);
        }
        let wanted = self.exact.entry(filter.clone()).or_default();
        let result = edit(wanted);
        if wanted.is_empty() {
            self.exact.remove(filter);
        }
        result
    }

    /// Replaces the subscriber's grant if it has this filter already.
    pub fn subscribe(&mut self, filter: &Rc<str>, subscriber: Subscriber, grant: Grant) {
        self.subscriptions += self.edit(filter, |wanted| {
            let position = wanted.position(subscriber);
            match position {
                Ok(index) => wanted.subscriptions[index].1 = grant,
                Err(index) => wanted.subscriptions.insert(index, (subscriber, grant)),
            }
            usize::from(position.is_err())
        });
    }

    pub fn unsubscribe(&mut self, filter: &Rc<str>, subscriber: Subscriber) {
        self.subscriptions -= self.edit(filter, |wanted| {
            let index = wanted.position(subscriber);
            usize::from(index.map(|index| wanted.subscriptions.remove(index)).is_ok())
        });
    }

    pub fn collect(&mut self, filter: &str, collector: Collector) {
        self.edit(&filter.into(), |wanted| wanted.collectors.push(collector));
    }

    pub fn interest_in(&self, filter: &str) -> Interest {
        if has_wildcard(filter) {
            Interest::Filter(filter.into())
        } else {
            Interest::Bucket(self.bucket(filter))
        }
    }

    /// Each core says that it wants something, and that it no longer does, in turn.
    pub fn set_interest(&mut self, core: Core, interest: Interest, is_wanted: bool) {
        self.remote_interests =
            if is_wanted { self.remote_interests + 1 } else { self.remote_interests - 1 };
        match interest {
            Interest::Filter(filter) => self.edit(&filter.into(), |w| w.cores.set(core, is_wanted)),
            Interest::Bucket(bucket) => {
                let cores = self.remote_exact.entry(bucket).or_default();
                cores.set(core, is_wanted);
                if cores.is_empty() {
                    self.remote_exact.remove(&bucket);
                }
            }
        }
    }

    #[inline]
    fn bucket(&self, topic: &str) -> u32 {
        (self.hasher.hash_one(topic) % BUCKETS) as u32
    }

    /// On this core.
    pub fn subscriptions(&self) -> usize {
        self.subscriptions
    }

    /// On any core.
    pub fn has_subscribers(&self) -> bool {
        self.subscriptions + self.remote_interests > 0
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.wildcards.is_empty() && self.remote_exact.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::topic::{check_filter, overlap};

    fn random_path(random: &mut fastrand::Rng, levels: &[&str]) -> String {
        let path: Vec<_> =
            (0..random.usize(1..5)).map(|_| *random.choice(levels).unwrap()).collect();
        path.join("/")
    }

    #[test]
    fn a_lookup_finds_exactly_the_filters_that_match_and_removal_leaves_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut routes = Routes::new(7);
        let filters =
            std::iter::repeat_with(|| random_path(&mut random, &["a", "b", "", "$s", "+", "#"]));
        let filters: Vec<Rc<str>> =
            filters.filter(|f| check_filter(f).is_ok()).take(300).map(Rc::from).collect();
        let subscriber = |index: usize| Subscriber {
            connection: ConnectionId { index: index as u32, generation: 0 },
            channel: Channel(0),
        };
        for (index, filter) in filters.iter().enumerate() {
            routes.subscribe(filter, subscriber(index), Grant::default());
        }

        let mut found = Matches::default();
        for _ in 0..500 {
            let topic = random_path(&mut random, &["a", "b", "c", "", "$s"]);
            routes.find(&topic, &mut found);
            let found: Vec<_> =
                found.subscriptions.iter().map(|(subscriber, _)| *subscriber).collect();
            let matching = (0..filters.len()).filter(|index| overlap(&filters[*index], &topic));
            assert_eq!(found, matching.map(subscriber).collect::<Vec<_>>(), "{topic}");
        }

        for (index, filter) in filters.iter().enumerate() {
            routes.unsubscribe(filter, subscriber(index));
        }
        assert!(routes.is_empty() && !routes.has_subscribers());
    }
}
