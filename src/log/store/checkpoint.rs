//! Makes the journal's older files needless, so that recovery stays short and they can be reused.
//!
//! A checkpoint has no file of its own. It flushes each tail or copies it forward, copies the table
//! forward, and then names the file that was current when it began as the oldest one needed. Other
//! changes go on meanwhile: all pass through the one journal, so the latest always comes last.

use super::{Store, Urgency};
use crate::log::LogId;
use crate::log::commit::Entry;
use crate::time::Instant;

/// What visiting a log counts for in a step's budget of bytes.
const LOG_COST: usize = 256;

#[derive(Debug)]
enum Phase {
    /// The next log to visit.
    Tails(LogId),
    /// The next key to copy.
    Table(Vec<u8>),
    Flushes,
}

#[derive(Debug)]
pub(super) struct Checkpoint {
    from_file: u32,
    phase: Phase,
    /// Bytes of tails that may yet be copied forward.
    carry_budget: usize,
    /// Logs that must reach their `flush_to`.
    flushing: Vec<LogId>,
}

impl Checkpoint {
    /// The one that fills a new generation's journal. It may write to no segment.
    pub fn first() -> Self {
        Self::new(0, usize::MAX)
    }

    fn new(from_file: u32, carry_budget: usize) -> Self {
        Self { from_file, phase: Phase::Tails(LogId::FIRST), carry_budget, flushing: Vec::new() }
    }
}

impl Store {
    pub(super) fn checkpoint_can_step(&self) -> bool {
        match &self.checkpoint {
            // Waiting for twice the table keeps the cost of copying it in step with the traffic.
            None => {
                let worthwhile = self.sizes.checkpoint.max(2 * self.table.bytes() as u64);
                self.is_serving
                    && (self.journal.releasable() >= worthwhile
                        || self.tail_bytes as u64
                            >= self.sizes.checkpoint + self.unstaged_bytes as u64)
            }
            Some(Checkpoint { phase: Phase::Flushes, flushing, .. }) => {
                flushing.last().is_none_or(|log| self.is_flushed(*log))
            }
            Some(_) => self.journal.staged_len() < self.step_len(),
        }
    }

    /// As far as a checkpoint needs. The log may have been removed.
    fn is_flushed(&self, id: LogId) -> bool {
        self.logs.get(&id).is_none_or(|log| log.flushed() >= log.flush_to)
    }

    /// Small while serving, since acknowledgements share the commit.
    fn step_len(&self) -> usize {
        if self.is_serving { self.sizes.extent / 4 } else { self.sizes.flush * 4 }
    }

    pub(super) fn step_checkpoint(&mut self) {
        if !self.checkpoint_can_step() {
            return;
        }
        let mut checkpoint = self.checkpoint.take().unwrap_or_else(|| {
            Checkpoint::new(self.journal.current_file(), self.sizes.checkpoint as usize / 4)
        });
        checkpoint.phase = match std::mem::replace(&mut checkpoint.phase, Phase::Flushes) {
            Phase::Tails(first) => self.secure_tails(first, &mut checkpoint),
            Phase::Table(first) => self.copy_table(&first),
            Phase::Flushes => {
                while checkpoint.flushing.pop_if(|id| self.is_flushed(*id)).is_some() {}
                if checkpoint.flushing.is_empty() {
                    self.journal.release_before(checkpoint.from_file);
                    return;
                }
                Phase::Flushes
            }
        };
        self.checkpoint = Some(checkpoint);
        if self.journal.staged_len() >= self.step_len() {
            self.journal.commit_by(Instant(0));
        }
    }

    fn secure_tails(&mut self, first: LogId, checkpoint: &mut Checkpoint) -> Phase {
        let (due, mut budget) = (self.due(Urgency::Interval), self.step_len());
        let (mut next, already_flushing) = (Phase::Table(Vec::new()), checkpoint.flushing.len());
        for (&id, log) in self.logs.range_mut(first..) {
            if budget == 0 {
                next = Phase::Tails(id);
                break;
            }
            budget = budget.saturating_sub(LOG_COST);
            let is_small = log.tail_bytes < self.sizes.carried_tail || !self.is_serving;
            if is_small && log.tail_bytes <= checkpoint.carry_budget {
                checkpoint.carry_budget -= log.tail_bytes;
                budget = budget.saturating_sub(log.tail_bytes);
                for batch in log.tail.iter().take(log.tail_index(log.staged)) {
                    self.journal.stage(Entry::Append { log: id, batch: &batch.bytes }, due);
                }
            } else {
                log.flush_to = log.flush_to.max(log.staged);
                checkpoint.flushing.push(id);
            }
        }
        checkpoint.flushing[already_flushing..].iter().for_each(|id| self.consider_flush(*id));
        next
    }

    fn copy_table(&mut self, first: &[u8]) -> Phase {
        let (due, limit) = (self.due(Urgency::Interval), self.step_len());
        for (key, value) in self.table.from(first) {
            if self.journal.staged_len() >= limit {
                return Phase::Table(key.to_vec());
            }
            self.journal.stage(Entry::Put { key, value }, due);
        }
        Phase::Flushes
    }
}
