//! A disk that keeps only what was synced, and takes every liberty with the rest.
//!
//! Each file has the bytes that reads see and the bytes that are safe. A write that fails, or is
//! cut short by a crash, changes only the first; a power cut then picks between the two sector by
//! sector. Changes to a directory are kept or lost one by one, until the directory is synced.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::time::Duration;

use fastrand::Rng;
use tercet::unstable::buffer::BLOCK;
use tercet::unstable::log::{
    Directory, FileName, FileOp, FileOutput, FileResult, OpId, Priority, Submission,
};
use tercet::unstable::mesh::Core;
use tercet::unstable::time::Instant;

const SECTOR: usize = 512;

#[derive(Default)]
struct Inode {
    seen: Vec<u8>,
    safe: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Change {
    Link(FileName, usize),
    Unlink(FileName),
    Rename(FileName, FileName, usize),
    MakeDirectory(Directory),
}

impl Change {
    fn directory(self) -> Directory {
        match self {
            Change::Link(file, _) | Change::Unlink(file) | Change::Rename(file, ..) => {
                file.directory()
            }
            Change::MakeDirectory(_) => Directory::Root,
        }
    }
}

#[derive(Clone, Default)]
struct Names {
    files: BTreeMap<FileName, usize>,
    directories: BTreeSet<Directory>,
}

impl Names {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Link(file, inode) => drop(self.files.insert(file, inode)),
            Change::Unlink(file) => drop(self.files.remove(&file)),
            Change::Rename(from, to, inode) => {
                self.files.remove(&from);
                self.files.insert(to, inode);
            }
            Change::MakeDirectory(directory) => drop(self.directories.insert(directory)),
        }
    }

    fn has(&self, directory: Directory) -> bool {
        directory == Directory::Root || self.directories.contains(&directory)
    }
}

struct InFlight {
    core: Core,
    due: Instant,
    submission: Submission,
    /// A directory's sync covers only the changes made before it began.
    changes_before: u64,
}

pub struct Disk {
    random: Rng,
    inodes: Vec<Inode>,
    seen: Names,
    safe: Names,
    unsynced: Vec<(u64, Change)>,
    changes: u64,
    in_flight: Vec<InFlight>,
    pub capacity: u64,
    /// Another program has taken all the free space.
    pub is_filled: bool,
    /// The chance that an operation fails.
    pub failure_rate: f64,
    /// The longest that an ordinary operation takes.
    pub latency: Duration,
    /// Operations completed so far.
    pub operations: u64,
    /// No operation completes after this many, so that the power can be cut at an exact one.
    pub last_operation: u64,
    pub journals_reused: usize,
}

impl Disk {
    pub fn new(random: Rng) -> Self {
        Self {
            random,
            inodes: Vec::new(),
            seen: Names::default(),
            safe: Names::default(),
            unsynced: Vec::new(),
            changes: 0,
            in_flight: Vec::new(),
            capacity: 1 << 40,
            is_filled: false,
            failure_rate: 0.0,
            latency: Duration::from_micros(500),
            operations: 0,
            last_operation: u64::MAX,
            journals_reused: 0,
        }
    }

    pub(super) fn submit(&mut self, core: Core, submission: Submission, now: Instant) {
        if let FileOp::Write { position, bytes, .. } = &submission.op {
            let misalignment =
                [*position as usize, bytes.len(), bytes.as_ptr().addr()].map(|n| n % BLOCK);
            assert_eq!(misalignment, [0; 3], "direct I/O would refuse: {}", submission.op);
        }
        let is_slow = submission.priority == Priority::Background || self.random.u8(..50) == 0;
        let longest = self.latency.as_micros() as u64 * if is_slow { 10 } else { 1 };
        let due = Instant(now.0 + self.random.u64(1..=longest));
        self.in_flight.push(InFlight { core, due, submission, changes_before: self.changes });
    }

    /// Leaves out those that are due already, since a core that has stopped never takes them.
    pub fn has_halted(&self) -> bool {
        self.operations >= self.last_operation
    }

    pub(super) fn next_completion(&self, now: Instant) -> Option<Instant> {
        self.in_flight.iter().map(|op| op.due).filter(|due| *due > now).min()
    }

    pub(super) fn has_completion(&self, core: Core, now: Instant) -> bool {
        self.in_flight.iter().any(|op| op.core == core && op.due <= now)
    }

    pub(super) fn complete(&mut self, core: Core, now: Instant) -> Option<(OpId, FileResult)> {
        if self.has_halted() {
            return None;
        }
        let index = self.in_flight.iter().position(|op| op.core == core && op.due <= now)?;
        let InFlight { submission: Submission { id, op, .. }, changes_before, .. } =
            self.in_flight.swap_remove(index);
        self.operations += 1;
        if self.random.f64() < self.failure_rate {
            self.write_in_part(&op);
            return Some((id, Err(io::Error::other("a simulated fault"))));
        }
        Some((id, self.carry_out(&op, changes_before)))
    }

    fn carry_out(&mut self, op: &FileOp, changes_before: u64) -> FileResult {
        match *op {
            FileOp::MakeDirectory(directory) if self.seen.has(directory) => {}
            FileOp::MakeDirectory(directory) => self.change(Change::MakeDirectory(directory)),
            FileOp::SyncDirectory(directory) => {
                let covered = |(number, change): &mut (u64, Change)| {
                    *number < changes_before && change.directory() == directory
                };
                self.unsynced
                    .extract_if(.., covered)
                    .for_each(|(_, change)| self.safe.apply(change));
                self.free_unnamed();
            }
            FileOp::List(directory) => {
                let mut files: Vec<_> =
                    self.files().filter(|(file, _)| file.directory() == directory).collect();
                self.random.shuffle(&mut files);
                return Ok(FileOutput::Listing(files));
            }
            FileOp::Create { file, .. } if self.seen.files.contains_key(&file) => {}
            FileOp::Create { file, .. } if !self.seen.has(file.directory()) => {
                return Err(ErrorKind::NotFound.into());
            }
            FileOp::Create { file, reserve } => {
                let zeros = vec![0; if reserve <= self.free() { reserve as usize } else { 0 }];
                self.inodes.push(Inode { seen: zeros, safe: Vec::new() });
                self.change(Change::Link(file, self.inodes.len() - 1));
            }
            FileOp::Write { file, position, ref bytes } => {
                let (inode, range) =
                    (self.inode(file)?, position as usize..position as usize + bytes.len());
                if range.end.saturating_sub(self.inodes[inode].seen.len()) as u64 > self.free() {
                    return Err(ErrorKind::StorageFull.into());
                }
                let Inode { seen, safe } = &mut self.inodes[inode];
                for copy in [seen, safe] {
                    copy.resize(copy.len().max(range.end), 0);
                    copy[range.clone()].copy_from_slice(bytes);
                }
            }
            FileOp::Read { file, position, len } => {
                let rest = self.inodes[self.inode(file)?]
                    .seen
                    .get(position as usize..)
                    .unwrap_or_default();
                return Ok(FileOutput::Bytes(rest[..len.min(rest.len())].to_vec().into()));
            }
            FileOp::Rename { from, to } => {
                self.change(Change::Rename(from, to, self.inode(from)?));
                self.journals_reused += usize::from(to.directory() == Directory::Journal);
            }
            FileOp::Remove(file) => self.change(Change::Unlink(file)),
            FileOp::MeasureSpace => {
                return Ok(FileOutput::Space { free: self.free(), total: self.capacity });
            }
        }
        Ok(FileOutput::Done)
    }

    fn inode(&self, file: FileName) -> io::Result<usize> {
        self.seen.files.get(&file).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn change(&mut self, change: Change) {
        self.seen.apply(change);
        self.unsynced.push((self.changes, change));
        self.changes += 1;
    }

    fn free_unnamed(&mut self) {
        let mut named: BTreeSet<usize> =
            self.seen.files.values().chain(self.safe.files.values()).copied().collect();
        for (_, change) in &self.unsynced {
            if let Change::Link(_, inode) | Change::Rename(.., inode) = change {
                named.insert(*inode);
            }
        }
        let unnamed =
            self.inodes.iter_mut().enumerate().filter(|(number, _)| !named.contains(number));
        unnamed.for_each(|(_, inode)| *inode = Inode::default());
    }

    fn free(&self) -> u64 {
        if self.is_filled { 0 } else { self.capacity.saturating_sub(self.used()) }
    }

    pub fn used(&self) -> u64 {
        self.files().map(|(_, len)| len).sum()
    }

    /// All of a write, or some of its sectors, reach the file but are not made safe.
    fn write_in_part(&mut self, op: &FileOp) {
        let FileOp::Write { file, position, bytes } = op else { return };
        let Ok(inode) = self.inode(*file) else { return };
        let (seen, share) =
            (&mut self.inodes[inode].seen, *self.random.choice(&[0.0, 0.5, 0.9, 1.0]).unwrap());
        for (index, sector) in
            bytes.chunks(SECTOR).enumerate().filter(|_| self.random.f64() < share)
        {
            let at = *position as usize + index * SECTOR;
            seen.resize(seen.len().max(at + SECTOR), 0);
            seen[at..at + SECTOR].copy_from_slice(sector);
        }
    }

    /// The process is gone, and each operation that it began has got as far as chance has it.
    pub(super) fn abandon_operations(&mut self) {
        for InFlight { submission: Submission { op, .. }, changes_before, .. } in
            std::mem::take(&mut self.in_flight)
        {
            match op {
                FileOp::Write { .. } => self.write_in_part(&op),
                _ if self.random.bool() => drop(self.carry_out(&op, changes_before)),
                _ => {}
            }
        }
    }

    pub(super) fn lose_unsynced(&mut self) {
        for (_, change) in self.unsynced.drain(..).filter(|_| self.random.bool()) {
            self.safe.apply(change);
        }
        let directories = self.safe.clone();
        self.safe.files.retain(|file, _| directories.has(file.directory()));
        self.seen = self.safe.clone();
        self.free_unnamed();
        for Inode { seen, safe } in self.inodes.iter_mut().filter(|inode| inode.seen != inode.safe)
        {
            if self.random.bool() {
                safe.resize(seen.len(), 0);
            }
            let share = *self.random.choice(&[0.0, 0.5, 0.9, 1.0]).unwrap();
            for (old, new) in
                safe.chunks_mut(SECTOR).zip(seen.chunks(SECTOR)).filter(|(old, new)| old != new)
            {
                match self.random.f64() {
                    chance if chance < share => old.copy_from_slice(new),
                    chance if chance > 0.98 => self.random.fill(old),
                    _ => {}
                }
            }
            seen.clone_from(safe);
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (FileName, u64)> {
        self.seen.files.iter().map(|(file, inode)| (*file, self.inodes[*inode].seen.len() as u64))
    }

    pub fn read(&self, file: FileName) -> &[u8] {
        &self.inodes[self.seen.files[&file]].seen
    }

    /// Changes a file behind the broker's back, as rot or an operator would.
    pub fn edit(&mut self, file: FileName, edit: impl FnOnce(&mut Vec<u8>)) {
        let Inode { seen, safe } = &mut self.inodes[self.seen.files[&file]];
        edit(seen);
        safe.clone_from(seen);
    }

    pub fn put(&mut self, file: FileName, bytes: Vec<u8>) {
        self.inodes.push(Inode { seen: bytes.clone(), safe: bytes });
        for change in
            [Change::MakeDirectory(file.directory()), Change::Link(file, self.inodes.len() - 1)]
        {
            self.seen.apply(change);
            self.safe.apply(change);
        }
    }

    pub fn delete(&mut self, file: FileName) {
        self.seen.apply(Change::Unlink(file));
        self.safe.apply(Change::Unlink(file));
    }
}
