//! The extents that were written or loaded last, up to a number of bytes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::batch::Offset;
use crate::log::LogId;
use crate::log::extent::Extent;

/// A spool's extent is seldom read twice, so a long queue that drains fills only a part of the cache.
const SPOOL_WEIGHT: usize = 4;

#[derive(Debug)]
pub(super) struct Cache {
    /// By the offset that each ends at, with the bytes that it counts for.
    extents: BTreeMap<(LogId, Offset), (Extent, usize)>,
    oldest_first: VecDeque<(LogId, Offset)>,
    bytes: usize,
    limit: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { extents: BTreeMap::new(), oldest_first: VecDeque::new(), bytes: 0, limit }
    }

    pub fn get(&self, log: LogId, offset: Offset) -> Option<&Extent> {
        let ((found, _), (extent, _)) = self.extents.range((log, offset + 1)..).next()?;
        (*found == log && extent.offsets.start <= offset).then_some(extent)
    }

    /// Adds extents that were written or read together. They stay at least until the next call, so
    /// that whoever waited for them finds them.
    pub fn insert(&mut self, log: LogId, extents: Vec<Extent>, is_spool: bool) {
        let weigh =
            |extent: &Extent| extent.len_on_disk() * if is_spool { SPOOL_WEIGHT } else { 1 };
        let incoming: usize = extents.iter().map(weigh).sum();
        while self.bytes + incoming > self.limit
            && let Some(key) = self.oldest_first.pop_front()
        {
            self.remove(key);
        }
        for extent in extents {
            let key = (log, extent.offsets.end);
            self.remove(key);
            let weight = weigh(&extent);
            self.bytes += weight;
            self.extents.insert(key, (extent, weight));
            self.oldest_first.push_back(key);
        }
        // Keys that were replaced or forgotten would otherwise pile up.
        if self.oldest_first.len() > 2 * self.extents.len() + 16 {
            self.oldest_first = self.extents.keys().copied().collect();
        }
    }

    pub fn forget(&mut self, log: LogId, offsets: Range<Offset>) {
        let keys = (log, offsets.start + 1)..(log, offsets.end + 1);
        for (_, (_, weight)) in self.extents.extract_if(keys, |_, _| true) {
            self.bytes -= weight;
        }
    }

    fn remove(&mut self, key: (LogId, Offset)) {
        self.bytes -= self.extents.remove(&key).map_or(0, |(_, weight)| weight);
    }
}
