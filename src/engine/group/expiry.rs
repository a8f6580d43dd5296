//! When offsets, and then their groups, are forgotten.
//!
//! The wall clock plays no part, since after a restart a jump cannot be told from time that has
//! passed. Each group counts the time for which the broker has run, and stores that now and then.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ConsumerGroup, Reading, Scope};
use crate::engine::stream::{Catalog, PartitionId};
use crate::time::Instant;

/// Also the most of a group's age that a restart loses.
pub const REVIEW_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// How long the broker has run since a group was founded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Age(Duration);

#[derive(Debug)]
pub struct Clock {
    age: Age,
    at: Instant,
}

impl Clock {
    pub fn new(age: Age, at: Instant) -> Self {
        Self { age, at }
    }

    pub fn read(&self, now: Instant) -> Age {
        Age(self.age.0 + (now - self.at))
    }
}

impl Reading<'_> {
    pub fn may_include(&self, partition: PartitionId, catalog: &Catalog) -> bool {
        let Self::Streams(names) = self else { return true };
        catalog.by_id(partition.stream).is_some_and(|stream| names.contains(stream.name()))
    }
}

impl ConsumerGroup {
    /// Removes the offsets that have expired. Returns whether nothing is left of the group.
    pub(super) fn review(&mut self, scope: &mut Scope<'_>) -> bool {
        self.review = scope.now + REVIEW_INTERVAL;
        if scope.check_disk().is_err() {
            return false;
        }
        // A crash removes these members, and leaves no other trace of when they were last there.
        if !self.tethered.is_empty() {
            (self.emptied, scope.is_head_changed) = (scope.age, true);
        }
        let is_empty = self.is_empty();
        let (reading, mut expired) = (self.membership.reading(&self.tethered, scope), Vec::new());
        let unread = |(id, _): &(PartitionId, _)| !reading.may_include(*id, scope.catalog);
        for (id, entry) in self.offsets.settled().filter(unread) {
            let (since, retention) = match entry.retention {
                Some(retention) => (entry.at, retention),
                None if is_empty => (entry.at.max(self.emptied), scope.limits.offset_retention),
                None => (entry.at, scope.limits.offset_retention),
            };
            expired.extend((scope.age.0.saturating_sub(since.0) >= retention).then_some(id));
            scope.is_head_changed = true;
        }
        expired.into_iter().for_each(|id| self.offsets.remove(id, scope));
        is_empty && self.offsets.is_empty() && self.membership.deadline().is_none()
    }
}
