//! Visits each log in turn: closes an old segment, drops expired ones, and offers it for compaction.

use std::time::Duration;

use super::Store;
use crate::batch::Offset;
use crate::log::LogId;
use crate::log::state::Flushing;
use crate::time::Instant;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Bounds what an idle broker spends on sweeping, however many logs it has.
const LOGS_IN_A_SWEEP: usize = 1000;

#[derive(Debug)]
pub(super) struct Sweep {
    next_log: LogId,
    due: Instant,
}

impl Default for Sweep {
    fn default() -> Self {
        Self { next_log: LogId::FIRST, due: Instant(0) }
    }
}

impl Store {
    pub(super) fn sweep_deadline(&self) -> Option<Instant> {
        // Every core has a spool, which must not keep it awake while that is all it has and is empty.
        let is_idle = self.logs.len() <= 1
            && self.logs.values().all(|log| log.segments.is_empty() && log.tail.is_empty());
        (!is_idle).then_some(self.sweep.due)
    }

    pub(super) fn step_sweep(&mut self) {
        if self.sweep_deadline().is_none_or(|due| due > self.now.instant) {
            return;
        }
        let mut ids = self.logs.range(self.sweep.next_log..).map(|(id, _)| *id);
        let visited: Vec<LogId> = ids.by_ref().take(LOGS_IN_A_SWEEP).collect();
        let next_log = ids.next().unwrap_or(LogId::FIRST);
        self.sweep = Sweep { next_log, due: self.now.instant + SWEEP_EVERY };
        for id in visited {
            self.close_if_old(id);
            self.apply_retention(id);
            self.consider_compaction(id);
        }
    }

    /// Closing at a quarter of the retention time keeps a record for at most a quarter longer.
    fn close_if_old(&mut self, id: LogId) {
        let now = self.now.wall;
        let log = self.log_mut(id);
        let Some(policy) = log.policy.filter(|_| !log.wants_closing) else { return };
        let age = policy.max_age.map_or(policy.segment_age, |age| policy.segment_age.min(age / 4));
        let tail_since = (!log.tail.is_empty()).then_some(log.tail_since);
        let opened = log.open_segment().map(|segment| segment.opened).or(tail_since);
        if opened.is_some_and(|opened| opened + age <= now) {
            (log.flush_to, log.wants_closing) = (log.next, true);
            self.consider_flush(id);
        }
    }

    /// Lets go of a spool's records before `offset`.
    pub fn trim(&mut self, id: LogId, offset: Offset) {
        let log = self.log_mut(id);
        log.held_from = offset;
        if log.settled().next().is_some() {
            self.apply_retention(id);
        }
        self.trim_tail(id);
    }

    /// What is finished with while it is still in the tail never has to be written to a segment.
    fn trim_tail(&mut self, id: LogId) {
        let log = self.log_mut(id);
        let count = log.tail_index(log.held_from.min(log.durable));
        if count == 0 || log.flushing == Flushing::InFlight || log.damage.is_some() {
            return;
        }
        let (start, segments) = (log.tail[count - 1].end, log.segments.len());
        let len: usize = log.tail.drain(..count).map(|batch| batch.bytes.len()).sum();
        (log.tail_bytes, log.flushing) = (log.tail_bytes - len, Flushing::No);
        self.tail_bytes -= len;
        self.log_mut(id).tail_since = self.now.wall;
        self.move_start(id, start, segments);
        self.consider_flush(id);
    }

    /// Shows no offset before this one from now on. Its segments go as soon as nothing holds them.
    pub fn hide_before(&mut self, id: LogId, offset: Offset) {
        let log = self.log_mut(id);
        if offset <= log.head.shown_from {
            return;
        }
        log.head.shown_from = offset;
        log.wants_closing |= offset >= log.flushed() && log.open_segment().is_some();
        self.put_head(id);
        self.consider_flush(id);
        self.apply_retention(id);
    }

    /// Where the log's oldest segment ends, if it is closed.
    pub fn first_closed_end(&self, id: LogId) -> Option<Offset> {
        let first = self.logs[&id].segments.front().filter(|segment| segment.closed)?;
        Some(first.offsets.end)
    }

    pub(super) fn apply_retention(&mut self, id: LogId) {
        let log = &self.logs[&id];
        let is_left_alone = log.damage.is_some() || self.compactions.is_working_on(id);
        let Some(policy) = log.policy.filter(|_| !is_left_alone) else { return };

        let mut excess = policy.max_bytes.map(|limit| log.bytes().saturating_sub(limit));
        let expired = log.settled().take_while(|segment| {
            excess = excess.and_then(|excess| excess.checked_sub(segment.len));
            policy.is_spool
                || segment.offsets.end <= log.head.shown_from
                || excess.is_some()
                || policy.max_age.is_some_and(|age| segment.expires_at(age) < self.now.wall)
        });
        if let Some((last, segment)) = expired.enumerate().last() {
            self.move_start(id, segment.offsets.end, last + 1);
        }
    }

    /// Drops the log's first `segments`, which are all that lie before `start`.
    fn move_start(&mut self, id: LogId, start: Offset, segments: usize) {
        let log = self.log_mut(id);
        let dropped: Vec<_> = log.segments.drain(..segments).collect();
        let removed = std::mem::replace(&mut log.head.start, start)..start;
        self.cache.forget(id, removed);
        self.put_head(id);
        self.forget_aborted_before(id, start);
        dropped.iter().for_each(|segment| self.drop_segment(segment.id));
    }
}
