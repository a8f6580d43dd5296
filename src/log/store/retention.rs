//! Visits each log in turn: closes an old segment, drops expired ones, and offers it for compaction.

use std::time::Duration;

use super::Store;
use crate::batch::Offset;
use crate::log::LogId;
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
        let count = expired.count();
        let log = self.log_mut(id);
        let dropped: Vec<_> = log.segments.drain(..count).collect();
        let Some(last) = dropped.last() else { return };
        let removed = log.head.start..last.offsets.end;
        log.head.start = removed.end;
        self.cache.forget(id, removed);
        self.put_head(id);
        self.forget_aborted_before(id, last.offsets.end);
        dropped.iter().for_each(|segment| self.drop_segment(segment.id));
    }
}
