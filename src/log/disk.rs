//! Runs tasks, each a short list of file operations, and repeats the writes that must succeed.
//!
//! A failed write is never followed by a bare sync: the same bytes are written again from memory.

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;

use super::file::{FileOp, FileOutput, FileResult, OpId, Priority, Submission};
use super::recovery::Step;
use super::{LogId, SegmentId, StorageError};
use crate::time::Instant;

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What a list of operations is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Recover(Step),
    AdoptGeneration,
    Commit,
    PrepareJournalFile,
    Flush(LogId),
    Load { segment: SegmentId, position: u64 },
    Compact,
    Discard,
    MeasureSpace,
}

impl Task {
    /// Giving up on one of these would leave a hole in the journal or in a log.
    /// A segment that has vanished will not come back, and its log goes on in another.
    fn must_repeat(self, op: &FileOp, error: &StorageError) -> bool {
        match self {
            Task::Commit | Task::PrepareJournalFile => true,
            Task::Flush(_) => !(matches!(op, FileOp::Write { .. }) && error.is_not_found()),
            _ => false,
        }
    }
}

pub(super) enum Progress {
    Running,
    /// With the output of its last operation.
    Finished(Task, Result<FileOutput, StorageError>),
    /// It failed for the first time, and will be tried until it works.
    Stalled(StorageError),
}

#[derive(Debug)]
struct Script {
    task: Task,
    priority: Priority,
    ops: VecDeque<FileOp>,
    stalled: bool,
}

#[derive(Debug, Default)]
pub struct Disk {
    scripts: Slab<Script>,
    ready: VecDeque<OpId>,
    retries: VecDeque<(Instant, OpId)>,
    stalled: usize,
}

impl Disk {
    pub(super) fn start(
        &mut self,
        task: Task,
        priority: Priority,
        ops: impl Into<VecDeque<FileOp>>,
    ) {
        let script = Script { task, priority, ops: ops.into(), stalled: false };
        self.ready.push_back(OpId(self.scripts.insert(script)));
    }

    /// The next operation for the driver.
    pub fn poll(&mut self, now: Instant) -> Option<Submission> {
        let retry = self.retries.pop_front_if(|(due, _)| *due <= now).map(|(_, id)| id);
        let id = retry.or_else(|| self.ready.pop_front())?;
        let script = &self.scripts[id.0];
        Some(Submission { id, op: script.ops[0].clone(), priority: script.priority })
    }

    pub(super) fn complete(&mut self, id: OpId, result: FileResult, now: Instant) -> Progress {
        let script = &mut self.scripts[id.0];
        let result = result.map_err(|source| StorageError::io(&script.ops[0], &source));
        match result {
            Ok(_) if script.ops.len() > 1 => {
                script.ops.pop_front();
                self.ready.push_back(id);
                Progress::Running
            }
            Err(error) if script.task.must_repeat(&script.ops[0], &error) => {
                self.retries.push_back((now + RETRY_AFTER, id));
                if std::mem::replace(&mut script.stalled, true) {
                    return Progress::Running;
                }
                self.stalled += 1;
                Progress::Stalled(error)
            }
            result => {
                let script = self.scripts.remove(id.0);
                self.stalled -= usize::from(script.stalled);
                Progress::Finished(script.task, result)
            }
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stalled > 0
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.retries.front().map(|(due, _)| *due)
    }
}
