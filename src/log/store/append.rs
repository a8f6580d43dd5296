//! Gives a batch its offsets, and stages batches in the journal in the order of those offsets.

use bytes::Bytes;

use super::{Effect, Store};
use crate::batch::Offset;
use crate::buffer::Slice;
use crate::log::commit::Entry;
use crate::log::state::{TailBatch, header_of};
use crate::log::{Change, LogId, extent};

/// How soon the commit that holds something must start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Someone waits for it.
    Now,
    /// Within the sync interval.
    Interval,
}

impl Store {
    /// Appends one checked batch at the log's next offset. `changes` become durable with it or not
    /// at all.
    pub fn append(&mut self, id: LogId, batch: Slice<'_>, changes: Vec<Change>, urgency: Urgency) {
        self.push_tail(id, batch, changes, urgency, batch.len() >= self.sizes.direct_batch);
    }

    /// Appends a batch through the journal, whatever its size, so that it is committed together with
    /// the other changes of the turn. All of a log's batches must come this way, or none.
    pub fn append_in_next_commit(&mut self, id: LogId, batch: Slice<'_>) {
        self.push_tail(id, batch, Vec::new(), Urgency::Now, false);
    }

    fn push_tail(
        &mut self,
        id: LogId,
        batch: Slice<'_>,
        changes: Vec<Change>,
        urgency: Urgency,
        is_direct: bool,
    ) {
        let wall = self.now.wall;
        let log = self.log_mut(id);
        let base = log.next;
        let end = base + i64::from(header_of(&batch).last_offset_delta()) + 1;
        let bytes = if is_direct {
            batch.to_shared()
        } else {
            let mut copy = batch.to_vec();
            extent::place(&mut copy, base);
            Bytes::from(copy)
        };
        if log.tail.is_empty() {
            log.tail_since = wall;
        }
        let is_urgent = urgency == Urgency::Now;
        log.tail.push_back(TailBatch { base, end, bytes, is_direct, changes, is_urgent });
        log.tail_bytes += batch.len();
        log.next = end;
        self.tail_bytes += batch.len();
        self.unstaged_bytes += batch.len();
        self.space.count(batch.len());
        self.stage_tail(id, Offset(0));
        self.consider_flush(id);
    }

    /// Stages a log's waiting batches, up to the first direct one that is in no segment yet. Those
    /// before `flushed` need only their changes staged.
    pub(super) fn stage_tail(&mut self, id: LogId, flushed: Offset) {
        let dues = [Urgency::Interval, Urgency::Now].map(|urgency| self.due(urgency));
        let log = self.logs.get_mut(&id).expect("the log has a tail");
        let (first, mut sequence) = (log.tail_index(log.staged), None);
        for batch in log.tail.range_mut(first..) {
            let due = dues[usize::from(batch.is_urgent)];
            if batch.end > flushed {
                if batch.is_direct {
                    break;
                }
                self.journal.stage(Entry::Append { log: id, batch: &batch.bytes }, due);
            }
            for change in std::mem::take(&mut batch.changes) {
                self.journal.stage(change.entry(), due);
                self.table.apply(change);
            }
            sequence = Some(self.journal.commit_by(due));
            self.unstaged_bytes -= batch.bytes.len();
            log.staged = batch.end;
        }
        self.effects.extend(sequence.map(|sequence| (sequence, Effect::Durable(id, log.staged))));
    }
}
