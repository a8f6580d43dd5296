//! Removes a whole log, once nothing is under way on it.

use super::{Store, Urgency};
use crate::batch::Offset;
use crate::log::state::Flushing;
use crate::log::{Change, LogHead, LogId};

impl Store {
    /// Nothing more may be asked of the log, though events may still name it. Batches of its that
    /// are in the journal bring it back at the next start, to be removed again.
    pub fn remove(&mut self, id: LogId) {
        if let Some(log) = self.logs.get_mut(&id) {
            log.policy = None;
            self.removals.insert(id);
        }
    }

    fn is_at_rest(&self, id: LogId) -> bool {
        let log = &self.logs[&id];
        log.flushing == Flushing::No
            && log.durable == log.next
            && !self.compactions.is_working_on(id)
            && !self.loads.is_reading(id)
    }

    pub(super) fn step_removals(&mut self) {
        for id in
            self.removals.iter().copied().filter(|id| self.is_at_rest(*id)).collect::<Vec<_>>()
        {
            self.removals.remove(&id);
            self.forget_aborted_before(id, Offset(i64::MAX));
            let log = self.logs.remove(&id).expect("it is removed only here");
            self.tail_bytes -= log.tail_bytes;
            self.cache.forget(id, Offset(0)..log.next);
            self.change(Change::delete::<LogHead>(&id), Urgency::Interval);
            log.segments.iter().for_each(|segment| self.drop_segment(segment.id));
        }
    }
}
