//! Writes one lane of the journal: group commit, and the chain of files.
//!
//! One commit is in flight at a time, and whatever is staged meanwhile shares the next one. No
//! block is written twice, except to repeat a write that failed.

use std::collections::VecDeque;
use std::time::Duration;

use super::commit::{CommitBuilder, CommitHeader, Entry};
use super::disk::{Disk, Task};
use super::file::{Directory, FileName, FileOp, JournalFile, Priority};
use super::{Manifest, Sizes};
use crate::time::{Instant, earliest};

/// A bad last commit looks like a torn one, so after this much quiet an empty commit vouches for it.
const VOUCH_AFTER: Duration = Duration::from_secs(1);

/// A commit's place in its lane, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NextFile {
    Absent,
    Preparing,
    Ready,
}

#[derive(Debug)]
struct InFlight {
    len: usize,
    oldest: u32,
    since: Instant,
}

#[derive(Debug)]
pub(super) struct Journal {
    manifest: Manifest,
    file_size: u64,
    step: usize,
    file: JournalFile,
    position: u64,
    next_file: NextFile,
    /// The lengths of the files from `oldest` up to the current one, without it.
    lengths: VecDeque<u64>,
    oldest: u32,
    /// Files that no synced commit needs.
    dead: std::ops::Range<u32>,
    staged: CommitBuilder,
    due: Option<Instant>,
    vouch_at: Option<Instant>,
    in_flight: Option<InFlight>,
    committed: Sequence,
}

impl Journal {
    pub fn new(manifest: Manifest, lane: u16, sizes: &Sizes) -> Self {
        Self {
            manifest,
            file_size: sizes.journal_file,
            step: sizes.extent,
            file: JournalFile { generation: manifest.generation, lane, number: 0 },
            position: 0,
            next_file: NextFile::Absent,
            lengths: VecDeque::new(),
            oldest: 0,
            dead: 0..0,
            staged: CommitBuilder::default(),
            due: None,
            vouch_at: None,
            in_flight: None,
            committed: Sequence(0),
        }
    }

    /// Adds `entry` to the next commit, which starts by `due` if the one before has finished.
    pub fn stage(&mut self, entry: Entry<'_>, due: Instant) -> Sequence {
        self.staged.push(entry);
        self.commit_by(if self.staged.len() >= self.step { Instant(0) } else { due })
    }

    pub fn commit_by(&mut self, due: Instant) -> Sequence {
        self.due = earliest(self.due, Some(due));
        Sequence(self.committed.0 + 1 + u64::from(self.in_flight.is_some()))
    }

    /// Declares, with the next commit, that recovery needs no file before `number`.
    pub fn release_before(&mut self, number: u32) -> Sequence {
        self.lengths.drain(..(number - self.oldest) as usize);
        self.oldest = number;
        self.commit_by(Instant(0))
    }

    /// Vouches for the last commit without the usual wait.
    pub fn vouch_now(&mut self) {
        self.vouch_at = self.vouch_at.map(|_| Instant(0));
    }

    pub fn work(&mut self, disk: &mut Disk, now: Instant) {
        if self.next_file == NextFile::Absent && self.position >= self.file_size / 4 {
            self.prepare_next_file(disk);
        }
        if self.deadline().is_some_and(|due| due <= now) {
            self.start_commit(disk, now);
        }
    }

    fn start_commit(&mut self, disk: &mut Disk, now: Instant) {
        // The next is likely to be about as long, and growing to that would copy it over and over.
        let next = CommitBuilder::with_capacity((2 * self.staged.len()).min(2 * self.step));
        let staged = std::mem::replace(&mut self.staged, next);
        self.due = None;
        self.vouch_at = (!staged.is_empty()).then(|| now + VOUCH_AFTER);
        // Without a next file, the current one simply grows.
        let is_full = self.position + 2 * staged.len() as u64 >= self.file_size;
        let continues = is_full && self.next_file == NextFile::Ready;
        let bytes = staged.finish(&CommitHeader {
            salt: self.manifest.salt,
            file: self.file,
            lanes: self.manifest.lanes,
            sequence: self.committed.0 + 1,
            oldest: self.oldest,
            continues,
        });
        let (file, len) = (FileName::Journal(self.file), bytes.len());
        let mut ops = VecDeque::with_capacity(1);
        if self.committed == Sequence(0) {
            ops.push_back(FileOp::Create { file, reserve: self.file_size });
            ops.push_back(FileOp::SyncDirectory(Directory::Journal));
        }
        ops.push_back(FileOp::Write { file, position: self.position, bytes });
        disk.start(Task::Commit, Priority::Urgent, ops);

        self.in_flight = Some(InFlight { len, oldest: self.oldest, since: now });
        self.position += len as u64;
        if continues {
            self.lengths.push_back(std::mem::take(&mut self.position));
            self.file.number += 1;
            self.next_file = NextFile::Absent;
        }
    }

    /// Returns how long the commit took.
    pub fn commit_finished(&mut self, now: Instant) -> Duration {
        let commit = self.in_flight.take().expect("a commit was in flight");
        self.committed.0 += 1;
        self.dead.end = commit.oldest;
        now - commit.since
    }

    /// Reuses a dead file if there is one: writing over allocated blocks needs no metadata sync.
    fn prepare_next_file(&mut self, disk: &mut Disk) {
        let named = |number| FileName::Journal(JournalFile { number, ..self.file });
        let file = named(self.file.number + 1);
        let make = match self.dead.next() {
            Some(number) => FileOp::Rename { from: named(number), to: file },
            None => FileOp::Create { file, reserve: self.file_size },
        };
        let ops = [make, FileOp::SyncDirectory(Directory::Journal)];
        disk.start(Task::PrepareJournalFile, Priority::Urgent, ops);
        self.next_file = NextFile::Preparing;
    }

    pub fn next_file_prepared(&mut self) {
        self.next_file = NextFile::Ready;
    }

    /// A dead file, while there are more of them than will be reused soon.
    pub fn surplus_file(&mut self, keep_bytes: u64) -> Option<FileName> {
        let kept = (self.dead.len() as u64).saturating_sub(1) * self.file_size;
        let number = (kept > keep_bytes).then(|| self.dead.next())??;
        Some(FileName::Journal(JournalFile { number, ..self.file }))
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.due, self.vouch_at).filter(|_| self.in_flight.is_none())
    }

    pub fn committed(&self) -> Sequence {
        self.committed
    }

    pub fn current_file(&self) -> u32 {
        self.file.number
    }

    /// The bytes that a checkpoint begun now would release.
    pub fn releasable(&self) -> u64 {
        self.lengths.iter().sum()
    }

    pub fn staged_len(&self) -> usize {
        self.staged.len()
    }

    pub fn unsynced(&self) -> usize {
        self.staged.len() + self.in_flight.as_ref().map_or(0, |commit| commit.len)
    }

    pub fn is_committing(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn is_at_rest(&self) -> bool {
        self.in_flight.is_none() && self.deadline().is_none()
    }
}
