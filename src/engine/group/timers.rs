//! At most one deadline for each key.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::Instant;

#[derive(Debug, Default)]
pub struct Timers<K> {
    due: BTreeMap<K, Instant>,
    in_order: BTreeSet<(Instant, K)>,
}

impl<K: Ord + Clone> Timers<K> {
    pub fn set(&mut self, key: &K, due: Instant) {
        self.cancel(key);
        self.due.insert(key.clone(), due);
        self.in_order.insert((due, key.clone()));
    }

    pub fn cancel(&mut self, key: &K) -> bool {
        self.due.remove_entry(key).is_some_and(|(key, due)| self.in_order.remove(&(due, key)))
    }

    pub fn contains(&self, key: &K) -> bool {
        self.due.contains_key(key)
    }

    pub fn len(&self) -> usize {
        self.due.len()
    }

    pub fn next(&self) -> Option<Instant> {
        self.in_order.first().map(|(due, _)| *due)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        self.next().filter(|due| *due <= now)?;
        let (_, key) = self.in_order.pop_first()?;
        self.due.remove(&key);
        Some(key)
    }
}
