//! All that the journal says, gathered in memory: what recovery builds and a checkpoint writes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::commit::Entry;
use super::segment::Segment;
use super::state::{Log, LogHead, TailBatch};
use super::table::slot_of;
use super::{Aborted, Change, LogId, StorageError, Table};
use crate::batch::{Batch, Offset};
use crate::mesh::Slot;

#[derive(Debug, Default)]
pub struct Image {
    pub table: Table,
    /// By base offset, since a checkpoint copies old batches to after newer ones.
    pub appends: BTreeMap<(LogId, Offset), Bytes>,
}

impl Image {
    pub fn slot_of(entry: Entry<'_>) -> Slot {
        match entry {
            Entry::Put { key, .. } | Entry::Delete { key } => slot_of(key),
            Entry::Append { log, .. } => log.slot(),
        }
    }

    /// Entries must come in the order that they were written. `source` holds the entry's bytes.
    pub fn apply(&mut self, entry: Entry<'_>, source: &Bytes) {
        match entry {
            Entry::Put { key, value } => self.table.apply(Change::raw(key, Some(value))),
            Entry::Delete { key } => self.table.apply(Change::raw(key, None)),
            Entry::Append { log, batch } => {
                if let Ok(parsed) = Batch::parse(batch) {
                    self.appends.insert((log, parsed.base_offset()), source.slice_ref(batch));
                }
            }
        }
    }

    /// Takes in the image of other slots.
    pub fn absorb(&mut self, mut other: Image) {
        self.table.absorb(other.table);
        self.appends.append(&mut other.appends);
    }

    pub(super) fn into_logs(self) -> Result<(Table, BTreeMap<LogId, Log>), StorageError> {
        let mut logs = BTreeMap::<LogId, Log>::new();
        for (id, head) in self.table.all::<LogHead>()? {
            logs.entry(id).or_default().head = head;
        }
        let mut segments = self.table.all::<Segment>()?;
        segments.sort_by_key(|(_, segment)| segment.offsets.start);
        for (id, segment) in segments {
            logs.entry(id.log).or_default().segments.push_back(segment);
        }
        let mut aborted = self.table.all::<Aborted>()?;
        aborted.sort_by_key(|(_, aborted)| aborted.marker);
        for ((id, _), aborted) in aborted {
            logs.entry(id).or_default().aborted.push_back(aborted);
        }
        for ((id, base), bytes) in self.appends {
            let log = logs.entry(id).or_default();
            if base >= log.flushed() {
                log.tail_bytes += bytes.len();
                // A copy lets go of the journal file that it was read with.
                log.tail.push_back(TailBatch::journaled(Bytes::copy_from_slice(&bytes)));
            }
        }
        for log in logs.values_mut() {
            let end = log.tail.back().map_or(log.flushed(), |batch| batch.end);
            (log.staged, log.durable, log.next) = (end, end, end);
        }
        Ok((self.table, logs))
    }
}
