//! Each log's index of aborted transactions, which lasts as long as their records do.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Store, Urgency};
use crate::batch::Offset;
use crate::log::{Change, Kind, LogId, Stored};
use crate::mesh::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: i64,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that ends later began before this.
    pub stable_after: Offset,
}

impl Stored for Aborted {
    const KIND: Kind = Kind::Aborted;
    /// With the offset of its marker.
    type Id = (LogId, Offset);

    fn slot((log, _): &Self::Id) -> Slot {
        log.slot()
    }
}

impl Store {
    /// Returns the change that must be appended with its marker.
    pub fn note_aborted(&mut self, id: LogId, aborted: Aborted) -> Change {
        self.log_mut(id).aborted.push_back(aborted);
        Change::put(&(id, aborted.marker), &aborted)
    }

    /// Those that have records or a marker among `offsets`.
    pub fn aborted_within(&self, id: LogId, offsets: Range<Offset>) -> Vec<Aborted> {
        let (index, mut found) = (&self.logs[&id].aborted, Vec::new());
        for aborted in index.range(index.partition_point(|each| each.marker < offsets.start)..) {
            found.extend((aborted.first < offsets.end).then_some(*aborted));
            if aborted.stable_after >= offsets.end {
                break;
            }
        }
        found
    }

    pub(super) fn forget_aborted_before(&mut self, id: LogId, offset: Offset) {
        while let Some(gone) = self.log_mut(id).aborted.pop_front_if(|each| each.marker < offset) {
            self.change(Change::delete::<Aborted>(&(id, gone.marker)), Urgency::Interval);
        }
    }
}
