//! One core's durable state while it serves: the table, its logs, and the work on them.
//!
//! Every change is staged in the journal in the order that it is made in memory, so whatever prefix
//! of commits survives a crash is a state that the store has been in. A file is removed only after
//! the commit that stops naming it.

mod aborted;
mod append;
mod cache;
mod checkpoint;
mod compaction;
mod flush;
mod read;
mod removal;
mod retention;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use aborted::Aborted;
pub use append::Urgency;
use hdrhistogram::Histogram;
pub use read::Read;

use super::disk::{Disk, Progress, Task};
use super::file::{FileName, FileOp, FileOutput, FileResult, OpId, Priority};
use super::journal::{Journal, Sequence};
use super::space::Space;
use super::state::Log;
use super::{
    Change, Damage, Image, LogId, Manifest, Policy, SegmentId, Sizes, StorageError, Table,
};
use crate::batch::Offset;
use crate::time::{Instant, Now, earliest};

/// Files that are being removed at one time.
const DISCARDS_IN_FLIGHT: usize = 2;
const SLOWEST_SYNC_RECORDED: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// More of the log is synced, and can be read.
    Durable(LogId),
    /// A read that was loading is worth making again.
    Loaded(LogId),
    /// A read that was loading failed, for a reason that may pass.
    Unreadable(LogId),
    Damaged(LogId),
    /// A write failed. All that was appended is still written in the end, unless the broker stops.
    WriteFailed(StorageError),
    /// The new generation is the directory's own, or could not be made so.
    Adopted(Result<(), StorageError>),
}

impl Event {
    pub fn log(&self) -> Option<LogId> {
        match *self {
            Self::Durable(log) | Self::Loaded(log) | Self::Unreadable(log) | Self::Damaged(log) => {
                Some(log)
            }
            Self::WriteFailed(_) | Self::Adopted(_) => None,
        }
    }
}

/// What follows from a commit.
#[derive(Debug)]
enum Effect {
    Durable(LogId, Offset),
    Discard(FileName),
}

/// Where a log stands. Readers see offsets from `start` up to `durable`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The first offset that can still be read, which may be before the first that is shown.
    pub kept: Offset,
    pub start: Offset,
    pub durable: Offset,
    pub next: Offset,
}

#[derive(Debug)]
pub struct Store {
    manifest: Manifest,
    sizes: Sizes,
    sync_interval: Duration,
    now: Now,
    disk: Disk,
    journal: Journal,
    table: Table,
    logs: BTreeMap<LogId, Log>,
    events: VecDeque<Event>,
    effects: VecDeque<(Sequence, Effect)>,
    /// Until the generation is adopted, nothing but the new journal is written.
    is_serving: bool,
    is_stopping: bool,
    segments_made: u32,
    /// Bytes in all tails, and those of them that are not yet staged.
    tail_bytes: usize,
    unstaged_bytes: usize,
    discards: VecDeque<FileName>,
    discarding: usize,
    removals: BTreeSet<LogId>,
    space: Space,
    flushes: flush::Flushes,
    loads: read::Loads,
    cache: cache::Cache,
    checkpoint: Option<checkpoint::Checkpoint>,
    sweep: retention::Sweep,
    compactions: compaction::Compactions,
    sync_micros: Histogram<u64>,
}

impl Store {
    /// Starts writing `image` to lane `lane` of a new generation. `files` are those found on disk
    /// that are this core's to keep or remove.
    pub(super) fn new(
        manifest: Manifest,
        lane: u16,
        image: Image,
        mut files: BTreeMap<FileName, u64>,
        disk: Disk,
        (sizes, sync_interval): (Sizes, Duration),
        now: Now,
    ) -> Result<Self, StorageError> {
        let (mut table, mut logs) = image.into_logs()?;
        for log in logs.values_mut() {
            log.tail_since = now.wall;
            for segment in &mut log.segments {
                let file = segment.file();
                let len = files.remove(&file);
                // A write to a missing file would stall every log of this core, and one to a file of
                // another length would mix its bytes with damaged or uncommitted ones.
                if len != Some(segment.len) && !std::mem::replace(&mut segment.closed, true) {
                    table.apply(Change::put(&segment.id, segment));
                }
                let damage = match len {
                    None => Damage::Missing(file),
                    Some(len) if len >= segment.len => continue,
                    Some(position) => Damage::Corrupt { file, position, reason: "it ends early" },
                };
                report(&damage);
                log.damage = Some(damage);
            }
        }
        let slowest = SLOWEST_SYNC_RECORDED.as_micros() as u64;
        Ok(Self {
            manifest,
            sync_interval,
            now,
            disk,
            journal: Journal::new(manifest, lane, &sizes),
            table,
            events: VecDeque::new(),
            effects: VecDeque::new(),
            is_serving: false,
            is_stopping: false,
            segments_made: 0,
            tail_bytes: logs.values().map(|log| log.tail_bytes).sum(),
            unstaged_bytes: 0,
            logs,
            discards: files.into_keys().collect(),
            discarding: 0,
            removals: BTreeSet::new(),
            space: Space::new(sizes.reserve),
            flushes: Default::default(),
            loads: Default::default(),
            cache: cache::Cache::new(sizes.cache),
            checkpoint: Some(checkpoint::Checkpoint::first()),
            sweep: Default::default(),
            compactions: Default::default(),
            sync_micros: Histogram::new_with_max(slowest, 2).expect("the bounds are valid"),
            sizes,
        })
    }

    /// Whether the new journal holds all that was recovered.
    pub(super) fn has_written_image(&self) -> bool {
        self.checkpoint.is_none()
            && self.journal.unsynced() == 0
            && self.committed() > Sequence::default()
    }

    pub(super) fn adopt_generation(&mut self) {
        self.disk.start(Task::AdoptGeneration, Priority::Urgent, self.manifest.install());
    }

    pub(super) fn serve(&mut self) {
        self.is_serving = true;
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        self.logs.keys().copied()
    }

    pub fn bytes(&self, log: LogId) -> u64 {
        self.logs[&log].bytes()
    }

    pub fn disk(&mut self) -> &mut Disk {
        &mut self.disk
    }

    /// Sets what a log keeps, and creates it if it is new. Nothing is removed from it past
    /// [`hold_from`](Self::hold_from).
    pub fn open(&mut self, log: LogId, policy: Policy) {
        self.logs.entry(log).or_default().policy = Some(policy);
    }

    pub fn hold_from(&mut self, log: LogId, offset: Offset) {
        self.log_mut(log).held_from = offset;
    }

    pub fn bounds(&self, log: LogId) -> Bounds {
        let log = &self.logs[&log];
        Bounds {
            kept: log.head.start,
            start: log.head.start.max(log.head.shown_from),
            durable: log.durable,
            next: log.next,
        }
    }

    pub fn is_damaged(&self, log: LogId) -> bool {
        self.logs[&log].damage.is_some()
    }

    /// The change is durable once [`committed`](Self::committed) reaches what this returns.
    pub fn change(&mut self, change: Change, urgency: Urgency) -> Sequence {
        self.replace(change, urgency);
        self.next_commit(urgency)
    }

    /// Makes a change, and returns the length of the value that was there.
    pub fn replace(&mut self, change: Change, urgency: Urgency) -> Option<usize> {
        self.journal.stage(change.entry(), self.due(urgency));
        self.space.count(change.len());
        self.table.replace(change)
    }

    /// The commit that will hold all that is changed until it starts.
    pub fn next_commit(&mut self, urgency: Urgency) -> Sequence {
        self.journal.commit_by(self.due(urgency))
    }

    pub fn committed(&self) -> Sequence {
        self.journal.committed()
    }

    /// While this holds, whatever is appended waits for the commit in flight, so a caller that
    /// gathers records into batches loses nothing by gathering on.
    pub fn is_committing(&self) -> bool {
        self.journal.is_committing()
    }

    /// Whether new messages should be accepted.
    pub fn is_available(&self) -> bool {
        !self.disk.is_stalled() && !self.space.is_full()
    }

    /// Whether a write has failed and not yet succeeded.
    pub fn is_stalled(&self) -> bool {
        self.disk.is_stalled()
    }

    /// The bytes that wait for a sync.
    pub fn unsynced(&self) -> usize {
        self.journal.unsynced() + self.unstaged_bytes
    }

    /// Whether appenders should be slowed, if they may have `limit` bytes waiting for a sync.
    pub fn is_behind(&self, limit: usize) -> bool {
        self.unsynced() > limit || self.tail_bytes as u64 > 2 * self.sizes.checkpoint
    }

    pub fn stored_bytes(&self) -> u64 {
        self.logs.values().map(Log::bytes).sum()
    }

    pub fn damaged_logs(&self) -> usize {
        self.logs.values().filter(|log| log.damage.is_some()).count()
    }

    pub fn sync_micros(&self) -> &Histogram<u64> {
        &self.sync_micros
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.now = now;
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front().or_else(|| self.wake_waiting_reader())
    }

    pub fn complete(&mut self, id: OpId, result: FileResult) {
        match self.disk.complete(id, result, self.now.instant) {
            Progress::Running => {}
            Progress::Finished(task, result) => self.finished(task, result),
            Progress::Stalled(error) => self.events.push_back(Event::WriteFailed(error)),
        }
    }

    fn finished(&mut self, task: Task, result: Result<FileOutput, StorageError>) {
        match task {
            Task::Commit => self.commit_finished(),
            Task::PrepareJournalFile => self.journal.next_file_prepared(),
            Task::Flush(log) if result.is_err() => self.flush_lost_its_file(log),
            Task::Flush(log) => self.flush_finished(log),
            Task::Load { segment, position } => self.load_finished(segment, position, result),
            Task::Compact => self.compaction_io_finished(result),
            Task::AdoptGeneration => self.events.push_back(Event::Adopted(result.map(drop))),
            Task::MeasureSpace => self.space.measured(match result {
                Ok(FileOutput::Space { free, total }) => Some((free, total)),
                _ => None,
            }),
            Task::Discard => {
                self.discarding -= 1;
                if let Err(error) = result {
                    tracing::warn!("{error}; the next start tries again");
                }
            }
            Task::Recover(_) => unreachable!("recovery has read everything before a store is made"),
        }
    }

    fn commit_finished(&mut self) {
        let took = self.journal.commit_finished(self.now.instant);
        self.sync_micros.saturating_record(took.as_micros() as u64);
        let committed = self.committed();
        while let Some((_, effect)) = self.effects.pop_front_if(|(after, _)| *after <= committed) {
            match effect {
                Effect::Discard(file) => self.discards.push_back(file),
                Effect::Durable(log, end) => {
                    self.log_mut(log).durable = end;
                    if self.events.back() != Some(&Event::Durable(log)) {
                        self.events.push_back(Event::Durable(log));
                    }
                }
            }
        }
        self.discards.extend(self.journal.surplus_file(self.sizes.checkpoint));
    }

    /// Takes one bounded step of each background job, and starts the turn's commit.
    pub fn end_turn(&mut self) {
        if self.is_stopping {
            self.journal.vouch_now();
        } else {
            self.step_checkpoint();
        }
        if self.is_serving && !self.is_stopping {
            self.step_sweep();
            self.step_compaction();
            self.step_removals();
            self.space.work(&mut self.disk, self.now.instant);
            while self.discarding < DISCARDS_IN_FLIGHT
                && let Some(file) = self.discards.pop_front()
            {
                self.discarding += 1;
                self.disk.start(Task::Discard, Priority::Background, [FileOp::Remove(file)]);
            }
        }
        self.start_flushes();
        self.journal.work(&mut self.disk, self.now.instant);
    }

    /// When a turn is next needed, if no operation completes first.
    pub fn deadline(&self) -> Option<Instant> {
        let writes = earliest(self.disk.deadline(), self.journal.deadline());
        if self.is_stopping {
            return writes;
        }
        let checkpoint = self.checkpoint_can_step().then_some(Instant(0));
        let upkeep = [self.sweep_deadline(), self.compactions.deadline(), self.space.deadline()];
        let upkeep = upkeep.into_iter().flatten().filter(|_| self.is_serving);
        upkeep.chain(writes).chain(checkpoint).min()
    }

    /// Ends background work, and syncs all that is accepted without further delay.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.journal.commit_by(Instant(0));
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn has_stopped(&self) -> bool {
        self.is_stopping && self.unstaged_bytes == 0 && self.journal.is_at_rest()
    }

    fn due(&self, urgency: Urgency) -> Instant {
        match urgency {
            Urgency::Interval if !self.is_stopping => self.now.instant + self.sync_interval,
            _ => Instant(0),
        }
    }

    fn log_mut(&mut self, log: LogId) -> &mut Log {
        self.logs.get_mut(&log).expect("a log is opened before it is used")
    }

    fn new_segment_id(&mut self, log: LogId) -> SegmentId {
        self.segments_made += 1;
        SegmentId { log, generation: self.manifest.generation, serial: self.segments_made }
    }

    fn put_head(&mut self, log: LogId) {
        self.change(Change::put(&log, &self.logs[&log].head), Urgency::Interval);
    }

    /// Takes a segment out of the table, and its file off the disk once that is durable.
    fn drop_segment(&mut self, id: SegmentId) {
        let sequence = self.change(Change::delete::<super::Segment>(&id), Urgency::Interval);
        self.effects.push_back((sequence, Effect::Discard(FileName::Segment(id))));
    }

    fn mark_damaged(&mut self, log: LogId, damage: Damage) {
        report(&damage);
        self.log_mut(log).damage = Some(damage);
        self.events.push_back(Event::Damaged(log));
    }
}

fn report(damage: &Damage) {
    tracing::error!("a partition is out of service: {}", StorageError::from(damage.clone()));
}
