//! The extents that were written or loaded last, up to a number of bytes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::batch::Offset;
use crate::log::LogId;
use crate::log::extent::Extent;

#[derive(Debug)]
pub(super) struct Cache {
    /// By the offset that each ends at.
    extents: BTreeMap<(LogId, Offset), Extent>,
    oldest_first: VecDeque<(LogId, Offset)>,
    bytes: usize,
    limit: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { extents: BTreeMap::new(), oldest_first: VecDeque::new(), bytes: 0, limit }
    }

    pub fn get(&self, log: LogId, offset: Offset) -> Option<&Extent> {
        let ((found, _), extent) = self.extents.range((log, offset + 1)..).next()?;
        (*found == log && extent.offsets.start <= offset).then_some(extent)
    }

    /// Adds extents that were written or read together. They stay at least until the next call, so
    /// that whoever waited for them finds them.
    pub fn insert(&mut self, log: LogId, extents: Vec<Extent>) {
        let incoming: usize = extents.iter().map(Extent::len_on_disk).sum();
        while self.bytes + incoming > self.limit
            && let Some(key) = self.oldest_first.pop_front()
        {
            self.remove(key);
        }
        for extent in extents {
            let key = (log, extent.offsets.end);
            self.remove(key);
            self.bytes += extent.len_on_disk();
            self.extents.insert(key, extent);
            self.oldest_first.push_back(key);
        }
        // Keys that were replaced or forgotten would otherwise pile up.
        if self.oldest_first.len() > 2 * self.extents.len() + 16 {
            self.oldest_first = self.extents.keys().copied().collect();
        }
    }

    pub fn forget(&mut self, log: LogId, offsets: Range<Offset>) {
        let keys = (log, offsets.start + 1)..(log, offsets.end + 1);
        for (_, extent) in self.extents.extract_if(keys, |_, _| true) {
            self.bytes -= extent.len_on_disk();
        }
    }

    fn remove(&mut self, key: (LogId, Offset)) {
        self.bytes -= self.extents.remove(&key).map_or(0, |extent| extent.len_on_disk());
    }
}
