//! Opens a data directory, with any number of cores, by beginning a new generation.
//!
//! 1. The first core reads the manifest, and tells the others.
//! 2. Each core reads its share of the old lanes, and sends every core the state of its slots.
//! 3. Each core writes what it was sent to a lane of its own, and so syncs it.
//! 4. The first core renames a new manifest into place, which retires the old lanes.
//!
//! Until step 4 nothing old is changed, so a crash at any point recovers the same state again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::disk::{Disk, Progress, Task};
use super::file::{Directory, FileName, FileOp, FileOutput, FileResult, OpId, Priority};
use super::{Damage, Event, Image, LaneReader, Manifest, Sizes, StorageError, Store};
use crate::buffer::BLOCK;
use crate::mesh::{Core, Placement, Slot};
use crate::time::{Instant, Now};

/// What recovering cores tell each other.
#[derive(Debug)]
pub enum RecoveryNote {
    Begin(Box<Generations>),
    /// What the sender found of the receiver's slots.
    Found(Box<Image>),
    Written,
    Adopted,
}

#[derive(Clone, Copy, Debug)]
pub struct Generations {
    old: Manifest,
    new: Manifest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    ReadManifest,
    CheckEmpty(Directory),
    Prepare,
    List(Directory),
    ReadJournal,
}

#[derive(Debug)]
enum Phase {
    Reading(Disk),
    Writing { store: Box<Store>, has_reported: bool },
}

#[derive(Debug)]
pub struct Recovery {
    placement: Placement,
    settings: (Sizes, Duration),
    random: fastrand::Rng,
    now: Now,
    phase: Phase,
    generations: Option<Generations>,
    files: BTreeMap<FileName, u64>,
    lanes_left: Vec<u16>,
    lane: Option<LaneReader>,
    /// What this core has read, by the core that owns it.
    outgoing: Vec<Image>,
    image: Image,
    images_awaited: usize,
    writers_awaited: usize,
    is_adopted: bool,
    notes: Vec<(Core, RecoveryNote)>,
}

impl Recovery {
    /// `seed` must be random, and secret from clients.
    pub fn new(placement: Placement, sizes: Sizes, sync_interval: Duration, seed: u64) -> Self {
        let mut recovery = Self {
            settings: (sizes, sync_interval),
            random: fastrand::Rng::with_seed(seed),
            now: Now::default(),
            phase: Phase::Reading(Disk::default()),
            generations: None,
            files: BTreeMap::new(),
            lanes_left: Vec::new(),
            lane: None,
            outgoing: placement.all().map(|_| Image::default()).collect(),
            image: Image::default(),
            images_awaited: placement.cores(),
            writers_awaited: placement.cores(),
            is_adopted: false,
            notes: Vec::new(),
            placement,
        };
        if recovery.placement.owns(Slot::FIRST) {
            let read = FileOp::Read { file: FileName::Manifest, position: 0, len: BLOCK };
            recovery.start(Step::ReadManifest, vec![read]);
        }
        recovery
    }

    pub fn disk(&mut self) -> &mut Disk {
        match &mut self.phase {
            Phase::Reading(disk) => disk,
            Phase::Writing { store, .. } => store.disk(),
        }
    }

    fn start(&mut self, step: Step, ops: Vec<FileOp>) {
        self.disk().start(Task::Recover(step), Priority::Urgent, ops);
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.now = now;
        if let Phase::Writing { store, .. } = &mut self.phase {
            store.begin_turn(now);
        }
    }

    pub fn complete(&mut self, id: OpId, result: FileResult) -> Result<(), StorageError> {
        match &mut self.phase {
            Phase::Reading(disk) => match disk.complete(id, result, self.now.instant) {
                Progress::Finished(Task::Recover(step), result) => self.finished(step, result),
                _ => Ok(()),
            },
            Phase::Writing { store, .. } => {
                store.complete(id, result);
                match store.poll_event() {
                    Some(Event::WriteFailed(error) | Event::Adopted(Err(error))) => {
                        return Err(error);
                    }
                    Some(Event::Adopted(Ok(()))) => self.broadcast(|| RecoveryNote::Adopted),
                    _ => {}
                }
                Ok(())
            }
        }
    }

    fn finished(
        &mut self,
        step: Step,
        result: Result<FileOutput, StorageError>,
    ) -> Result<(), StorageError> {
        let list = |directory| vec![FileOp::List(directory)];
        if step == Step::ReadManifest && result.as_ref().is_err_and(StorageError::is_not_found) {
            self.start(Step::CheckEmpty(Directory::Journal), list(Directory::Journal));
            return Ok(());
        }
        match (step, result?) {
            (Step::ReadManifest, FileOutput::Bytes(bytes)) => {
                self.prepare(Manifest::decode(&bytes)?, false)
            }
            (Step::CheckEmpty(_), FileOutput::Listing(files)) if !files.is_empty() => {
                return Err(Damage::Missing(FileName::Manifest).into());
            }
            (Step::CheckEmpty(Directory::Journal), _) => {
                self.start(Step::CheckEmpty(Directory::Segments), list(Directory::Segments));
            }
            (Step::CheckEmpty(_), _) => {
                let cluster = self.random.u128(..);
                self.prepare(Manifest { cluster, run: 0, salt: 0, generation: 0, lanes: 0 }, true);
            }
            (Step::Prepare, _) => {
                let generations = self.generations.expect("they are chosen before this step");
                self.broadcast(|| RecoveryNote::Begin(Box::new(generations)));
            }
            (Step::List(directory), FileOutput::Listing(files)) => {
                self.files.extend(files);
                match directory {
                    Directory::Journal => {
                        self.start(Step::List(Directory::Segments), list(Directory::Segments))
                    }
                    _ => self.read_on()?,
                }
            }
            (Step::ReadJournal, FileOutput::Bytes(bytes)) => {
                self.lane.as_mut().expect("a lane is being read").read(&bytes)?;
                self.read_on()?;
            }
            (step, output) => unreachable!("{step:?} cannot give {output:?}"),
        }
        Ok(())
    }

    /// A broker that was killed may have left names that are seen but not yet on disk, so the
    /// directories are synced before anything is built on them.
    fn prepare(&mut self, old: Manifest, is_new: bool) {
        let new = Manifest {
            cluster: old.cluster,
            run: (old.run + 1).max(self.now.wall.0.try_into().unwrap_or(0)),
            salt: self.random.u64(..),
            generation: old.generation + 1,
            lanes: self.placement.cores() as u16,
        };
        self.generations = Some(Generations { old, new });
        let mut ops = if is_new { old.install() } else { Vec::new() };
        ops.extend([Directory::Journal, Directory::Segments].map(FileOp::MakeDirectory));
        ops.extend(
            [Directory::Root, Directory::Journal, Directory::Segments].map(FileOp::SyncDirectory),
        );
        self.start(Step::Prepare, ops);
    }

    /// Reads the next file of this core's lanes, or sends out what they held.
    fn read_on(&mut self) -> Result<(), StorageError> {
        let old = self.generations.expect("reading follows the beginning").old;
        loop {
            if let Some(lane) = &self.lane {
                if let Some(file) = lane.wanted()? {
                    let read = FileOp::Read { file, position: 0, len: self.files[&file] as usize };
                    self.start(Step::ReadJournal, vec![read]);
                    return Ok(());
                }
                if let Some((file, position)) = lane.torn() {
                    tracing::warn!("cut off an unfinished commit in {file} at byte {position}");
                }
                for commit in lane.commits() {
                    for entry in commit.entries() {
                        let owner = self.placement.owner(Image::slot_of(entry));
                        self.outgoing[owner.index()].apply(entry, &commit.body);
                    }
                }
            }
            let lane = self.lanes_left.pop();
            self.lane = lane.map(|lane| LaneReader::new(&old, lane, self.files.keys().copied()));
            if self.lane.is_none() {
                let images =
                    self.outgoing.drain(..).map(|image| RecoveryNote::Found(Box::new(image)));
                self.notes.extend(self.placement.all().zip(images));
                return Ok(());
            }
        }
    }

    pub fn receive(&mut self, note: RecoveryNote) -> Result<(), StorageError> {
        match note {
            RecoveryNote::Begin(generations) => {
                let (here, cores) = (self.placement.here().0.into(), self.placement.cores());
                self.lanes_left = (here..generations.old.lanes).step_by(cores).collect();
                self.generations = Some(*generations);
                self.start(Step::List(Directory::Journal), vec![FileOp::List(Directory::Journal)]);
            }
            RecoveryNote::Found(image) => {
                self.image.absorb(*image);
                self.images_awaited -= 1;
                if self.images_awaited == 0 {
                    self.begin_writing()?;
                }
            }
            RecoveryNote::Written => {
                self.writers_awaited -= 1;
                if let (0, Phase::Writing { store, .. }) = (self.writers_awaited, &mut self.phase) {
                    store.adopt_generation();
                }
            }
            RecoveryNote::Adopted => self.is_adopted = true,
        }
        Ok(())
    }

    fn begin_writing(&mut self) -> Result<(), StorageError> {
        let new = self.generations.expect("this core's own image follows the beginning").new;
        let mut files = std::mem::take(&mut self.files);
        files.retain(|file, _| match file {
            FileName::Segment(segment) => self.placement.owns(segment.log.slot()),
            FileName::Journal(file) => {
                file.generation != new.generation && self.placement.owns(Slot::FIRST)
            }
            FileName::Manifest | FileName::NextManifest => false,
        });
        let (image, disk) = (std::mem::take(&mut self.image), std::mem::take(self.disk()));
        let lane = self.placement.here().0.into();
        let store = Store::new(new, lane, image, files, disk, self.settings.clone(), self.now)?;
        self.phase = Phase::Writing { store: Box::new(store), has_reported: false };
        Ok(())
    }

    pub fn end_turn(&mut self) {
        if let Phase::Writing { store, has_reported } = &mut self.phase {
            store.end_turn();
            if store.has_written_image() && !std::mem::replace(has_reported, true) {
                self.notes.push((self.placement.owner(Slot::FIRST), RecoveryNote::Written));
            }
        }
    }

    fn broadcast(&mut self, note: impl Fn() -> RecoveryNote) {
        self.notes.extend(self.placement.all().map(|core| (core, note())));
    }

    /// Notes for other cores, and for this one.
    pub fn take_notes(&mut self) -> Vec<(Core, RecoveryNote)> {
        std::mem::take(&mut self.notes)
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Reading(_) => None,
            Phase::Writing { store, .. } => store.deadline(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_adopted
    }

    pub fn into_store(self) -> Store {
        match self.phase {
            Phase::Writing { mut store, .. } if self.is_adopted => {
                store.serve();
                *store
            }
            _ => panic!("recovery has not finished"),
        }
    }
}
