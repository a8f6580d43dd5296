//! Every filter that this core must know of, and who is behind each.
//!
//! A lookup is one hash for the exact filters and one walk for the others. It allocates nothing and
//! has no cache to go cold when subscriptions churn.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use super::recipients::{Recipient, Recipients};
use super::trie::Trie;
use crate::engine::Grant;
use crate::engine::stream::StreamId;
use crate::mesh::{Core, CoreSet};
use crate::message::Qos;
use crate::message::topic::has_wildcard;

/// Bounds what other cores' exact filters cost this one. A false match only wastes a crossing.
const BUCKETS: u64 = 1 << 20;

/// One filter of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Collector {
    pub stream: StreamId,
    pub filter: usize,
}

/// What a core tells the others that it wants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interest {
    topics: Topics,
    /// It writes them to disk, if they are above QoS 0. A core that does also has the plain interest.
    is_kept: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Topics {
    Bucket(u32),
    Filter(Box<str>),
}

#[derive(Debug, Default)]
struct Wanted {
    recipients: Recipients,
    /// How many of them keep messages on disk, and how many full queues anywhere refuse the filter.
    keepers: u32,
    refusals: u32,
    /// Most filters have none of these.
    elsewhere: Option<Box<Elsewhere>>,
}

#[derive(Debug, Default, PartialEq)]
struct Elsewhere {
    collectors: Vec<Collector>,
    cores: CoreSet,
    keeping_cores: CoreSet,
}

impl Wanted {
    fn is_empty(&self) -> bool {
        self.recipients.is_empty()
            && self.refusals == 0
            && self.elsewhere.as_ref().is_none_or(|others| **others == Elsewhere::default())
    }
}

/// The result of a lookup, reused from one to the next.
#[derive(Debug, Default)]
pub struct Matches {
    /// One recipient's entries are next to each other.
    pub subscriptions: Vec<(Recipient, Grant)>,
    /// For each stream, the first of its filters that matched.
    pub collectors: Vec<Collector>,
    pub cores: CoreSet,
    /// Those of the other cores that may write the message to disk, and whether this one does.
    pub keeping_cores: CoreSet,
    pub is_kept_here: bool,
    /// A queue that is full would have to take it.
    pub is_refused: bool,
}

impl Matches {
    /// Whether a queue would write a message at `qos` to disk, or refuse it.
    #[inline]
    pub fn is_queued(&self, qos: Qos) -> bool {
        qos > Qos::AtMostOnce
            && (self.is_kept_here || self.is_refused || !self.keeping_cores.is_empty())
    }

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
    remote_kept: HashMap<u32, CoreSet, FixedState>,
    refusals: usize,
    subscriptions: usize,
    remote_interests: usize,
    version: u64,
}

impl Routes {
    /// All cores must have the same `seed`.
    pub fn new(seed: u64) -> Self {
        let hasher = FixedState::with_seed(seed);
        Self {
            exact: HashMap::with_hasher(hasher.clone()),
            wildcards: Trie::new(hasher.clone()),
            remote_exact: HashMap::with_hasher(hasher.clone()),
            remote_kept: HashMap::with_hasher(hasher.clone()),
            refusals: 0,
            hasher,
            subscriptions: 0,
            remote_interests: 0,
            version: 0,
        }
    }

    #[inline]
    pub fn find(&self, topic: &str, found: &mut Matches) {
        found.subscriptions.clear();
        found.collectors.clear();
        (found.cores, found.keeping_cores) = Default::default();
        (found.is_kept_here, found.is_refused) = (false, false);
        let mut lists = 0;
        let mut add = |wanted: &Wanted| {
            lists += usize::from(!wanted.recipients.is_empty());
            wanted.recipients.copy_to(&mut found.subscriptions);
            found.is_kept_here |= wanted.keepers > 0;
            found.is_refused |= wanted.refusals > 0;
            if let Some(elsewhere) = &wanted.elsewhere {
                found.collectors.extend(elsewhere.collectors.iter().copied());
                found.cores.add_all(&elsewhere.cores);
                found.keeping_cores.add_all(&elsewhere.keeping_cores);
            }
        };
        if let Some(wanted) = self.exact.get(topic) {
            add(wanted);
        }
        self.wildcards.visit(topic, &mut add);
        if !self.remote_exact.is_empty()
            && let bucket = self.bucket(topic)
            && let Some(cores) = self.remote_exact.get(&bucket)
        {
            found.cores.add_all(cores);
            self.remote_kept.get(&bucket).inspect(|cores| found.keeping_cores.add_all(cores));
        }
        if lists > 1 {
            found.subscriptions.sort_unstable_by_key(|(recipient, _)| *recipient);
        }
        if found.collectors.len() > 1 {
            found.collectors.sort_unstable();
            found.collectors.dedup_by_key(|collector| collector.stream);
        }
    }

    /// While this stays the same, so does the result of every lookup.
    pub fn version(&self) -> u64 {
        self.version
    }

    fn edit<R>(&mut self, filter: &Rc<str>, edit: impl FnOnce(&mut Wanted) -> R) -> R {
        self.version += 1;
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

    /// Sets the grant of a recipient's subscription, or with `None` removes it.
    pub fn set(&mut self, filter: &Rc<str>, recipient: Recipient, grant: Option<Grant>) {
        let keeps = |grant: Option<Grant>| u32::from(grant.is_some_and(|g| recipient.keeps(g)));
        let old = self.edit(filter, |wanted| {
            let old = wanted.recipients.set(recipient, grant);
            wanted.keepers = wanted.keepers + keeps(grant) - keeps(old);
            old
        });
        self.subscriptions += usize::from(grant.is_some());
        self.subscriptions -= usize::from(old.is_some());
    }

    pub fn collect(&mut self, filter: &str, collector: Collector) {
        self.edit(&filter.into(), |wanted| {
            wanted.elsewhere.get_or_insert_default().collectors.push(collector);
        });
    }

    pub fn uncollect(&mut self, filter: &str, stream: StreamId) {
        self.edit(&filter.into(), |wanted| {
            wanted
                .elsewhere
                .get_or_insert_default()
                .collectors
                .retain(|each| each.stream != stream);
        });
    }

    pub fn count_refusal(&mut self, filter: &str, is_refused: bool) {
        self.refusals = if is_refused { self.refusals + 1 } else { self.refusals - 1 };
        self.edit(&filter.into(), |wanted| {
            wanted.refusals = if is_refused { wanted.refusals + 1 } else { wanted.refusals - 1 };
        });
    }

    pub fn has_refusals(&self) -> bool {
        self.refusals > 0
    }

    pub fn interest_in(&self, filter: &str, is_kept: bool) -> Interest {
        let topics = match has_wildcard(filter) {
            true => Topics::Filter(filter.into()),
            false => Topics::Bucket(self.bucket(filter)),
        };
        Interest { topics, is_kept }
    }

    /// Each core says that it wants something, and that it no longer does, in turn.
    pub fn set_interest(&mut self, core: Core, interest: Interest, is_wanted: bool) {
        self.version += 1;
        self.remote_interests =
            if is_wanted { self.remote_interests + 1 } else { self.remote_interests - 1 };
        match interest.topics {
            Topics::Filter(filter) => self.edit(&filter.into(), |wanted| {
                let Elsewhere { cores, keeping_cores, .. } =
                    &mut **wanted.elsewhere.get_or_insert_default();
                if interest.is_kept { keeping_cores } else { cores }.set(core, is_wanted);
            }),
            Topics::Bucket(bucket) => {
                let buckets =
                    if interest.is_kept { &mut self.remote_kept } else { &mut self.remote_exact };
                let cores = buckets.entry(bucket).or_default();
                cores.set(core, is_wanted);
                if cores.is_empty() {
                    buckets.remove(&bucket);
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

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.wildcards.is_empty() && self.remote_exact.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::ConnectionId;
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
        let filters: Vec<Rc<str>> = filters
            .filter(|f| check_filter(f).is_ok())
            .take(300)
            .map(Rc::from)
            .chain(std::iter::repeat_n(Rc::from("a/+"), 1100))
            .collect();
        let subscriber = |index: usize| {
            *Recipient::all_of(ConnectionId { index: index as u32, generation: 0 }).start()
        };
        for (index, filter) in filters.iter().enumerate() {
            routes.set(filter, subscriber(index), Some(Grant::default()));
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
            routes.set(filter, subscriber(index), None);
        }
        assert!(routes.is_empty() && !routes.has_subscribers());
    }
}
