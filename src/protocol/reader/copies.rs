//! Copies of records that a group's member has yet to finish with.
//!
//! A record that is given back is offered again from here. Without a copy its batch must be read,
//! inflated and walked again, and a client may give back every record of a batch in turn. Most never
//! give back any, so nothing is copied before the first.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use crate::batch::{Offset, OwnedRecord, Record, Source};

const MOST_BYTES: usize = 4 << 20;
/// What a copy counts for beside its bytes.
const COPY_COST: usize = 64;

/// A partition's index, and an offset in it.
type Key = (u32, Offset);

#[derive(Debug, Default)]
pub(super) struct Copies {
    pub are_wanted: bool,
    all: BTreeMap<Key, (OwnedRecord, Source)>,
    bytes: usize,
}

impl Copies {
    pub fn has(&self, key: Key) -> bool {
        self.all.contains_key(&key)
    }

    /// Does nothing if there is no room.
    pub fn keep(&mut self, index: u32, record: &Record<'_>, source: Source) {
        let (key, cost) = ((index, record.offset), COPY_COST + record.bytes().len());
        if self.bytes + cost <= MOST_BYTES && !self.has(key) {
            self.bytes += cost;
            self.all.insert(key, (OwnedRecord::of(record), source));
        }
    }

    pub fn take(&mut self, key: Key) -> Option<(OwnedRecord, Source)> {
        self.all.remove(&key).inspect(|(copy, _)| self.bytes -= COPY_COST + copy.size())
    }

    pub fn forget(&mut self, keys: impl RangeBounds<Key>) {
        let gone = self.all.extract_if(keys, |_, _| true);
        self.bytes -= gone.map(|(_, (copy, _))| COPY_COST + copy.size()).sum::<usize>();
    }
}
