//! Creates, alters and deletes streams, on the core that owns the catalogue.
//!
//! A definition is synced, then the owners open its partitions, then every core uses it, and only
//! then is the caller answered. Deletion goes the other way round. One name has one change at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Definition, Edit, NewStream, Stream, StreamChange, StreamError, StreamId, StreamNote};
use crate::engine::barrier::Barrier;
use crate::engine::{Caller, Engine, Reply};
use crate::log::{Change, Kind, Sequence, StorageError, Stored, Table, Urgency};
use crate::mesh::Slot;

impl Stored for Definition {
    const KIND: Kind = Kind::Stream;
    type Id = StreamId;

    fn slot(_: &StreamId) -> Slot {
        Slot::FIRST
    }
}

/// The highest number of any stream that has been deleted, so that none is used again.
#[derive(Serialize, Deserialize)]
pub struct LastDeleted(pub StreamId);

impl Stored for LastDeleted {
    const KIND: Kind = Kind::LastDeleted;
    type Id = ();

    fn slot((): &()) -> Slot {
        Slot::FIRST
    }
}

impl LastDeleted {
    pub fn of(table: &Table) -> StreamId {
        table.get(&()).map_or(StreamId(0), |Self(last)| last)
    }
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// So many cores have yet to stop forwarding.
    Pausing(usize),
    Syncing(Sequence),
    Opening(Barrier),
    Announcing(Barrier),
    Closing(Barrier),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Create,
    Alter { has_paused: bool },
    Delete,
}

#[derive(Debug)]
enum Asked {
    Create(NewStream),
    Change(StreamChange),
}

#[derive(Debug)]
struct Pending {
    stream: Arc<Stream>,
    purpose: Purpose,
    stage: Stage,
    caller: Option<Caller>,
    /// For the same name. Each connection has one request at a time.
    later: VecDeque<(Caller, Asked)>,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    pending: BTreeMap<String, Pending>,
    last_id: u32,
    /// Of all streams, as they will be.
    partitions: u32,
    config_bytes: usize,
    has_spoken_of_copies: bool,
}

impl Changes {
    fn add(&mut self, stream: Arc<Stream>, purpose: Purpose, stage: Stage, caller: Option<Caller>) {
        self.last_id = self.last_id.max(stream.id().0);
        let later = VecDeque::new();
        self.pending
            .insert(stream.name().to_owned(), Pending { stream, purpose, stage, caller, later });
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }
}

impl Engine {
    pub(in crate::engine) fn announce_stored_streams(&mut self) -> Result<(), StorageError> {
        let changes = &mut self.streams.changes;
        changes.last_id = LastDeleted::of(self.store.table()).0;
        for (_, definition) in self.store.table().all::<Definition>()? {
            changes.partitions += definition.partitions;
            changes.config_bytes += definition.config_bytes();
            let stream = Stream::new(definition)
                .map_err(|_| StorageError::Unreadable(Kind::Stream as u8))?;
            changes.add(
                stream.into(),
                Purpose::Create,
                Stage::Syncing(self.store.committed()),
                None,
            );
        }
        Ok(())
    }

    pub(in crate::engine) fn create_stream(&mut self, caller: Caller, new: NewStream) {
        if let Some(pending) = self.streams.changes.pending.get_mut(&new.name) {
            return pending.later.push_back((caller, Asked::Create(new)));
        }
        let (validate_only, copies) = (new.validate_only, new.copies);
        match self.define_stream(new) {
            Ok(stream) if !validate_only => {
                let stage = self.sync_definition(&stream);
                let changes = &mut self.streams.changes;
                if copies > 1 && !std::mem::replace(&mut changes.has_spoken_of_copies, true) {
                    tracing::warn!(
                        stream = stream.name(),
                        "a replication factor of {copies} is accepted, but one node keeps one copy of every stream"
                    );
                }
                changes.partitions += stream.definition.partitions;
                changes.config_bytes += stream.definition.config_bytes();
                changes.add(stream.into(), Purpose::Create, stage, Some(caller));
            }
            result => self.reply(caller, Reply::Changed(result.map(Arc::new))),
        }
    }

    fn define_stream(
        &self,
        NewStream { name, partitions, configs, .. }: NewStream,
    ) -> Result<Stream, StreamError> {
        let (id, partitions) =
            (StreamId(self.streams.changes.last_id + 1), partitions.unwrap_or(1));
        if self.catalog.by_name(&name).is_some() {
            return Err(StreamError::Exists);
        }
        self.check_room(partitions)?;
        let manifest = self.store.manifest();
        let hasher = siphasher::sip128::SipHasher13::new_with_keys(manifest.salt, id.0.into());
        let uuid =
            uuid::Builder::from_random_bytes(hasher.hash(name.as_bytes()).as_bytes()).into_uuid();
        let stream =
            Stream::new(Definition { id, uuid: uuid.as_u128(), name, partitions, configs })?;
        self.check_config_room(stream.definition.config_bytes())?;
        if self.store.is_available() { Ok(stream) } else { Err(StreamError::DiskUnavailable) }
    }

    fn check_room(&self, more: u32) -> Result<(), StreamError> {
        let limit = self.limits.partitions;
        let fits = (1..=limit.saturating_sub(self.streams.changes.partitions)).contains(&more);
        fits.then_some(()).ok_or(StreamError::BadPartitionCount { limit })
    }

    fn check_config_room(&self, more: usize) -> Result<(), StreamError> {
        let limit = self.limits.stream_configs;
        (more <= limit.saturating_sub(self.streams.changes.config_bytes)).then_some(()).ok_or_else(
            || StreamError::BadConfig(format!("the configs of all streams may take {limit} bytes")),
        )
    }

    fn sync_definition(&mut self, stream: &Stream) -> Stage {
        Stage::Syncing(
            self.store.change(Change::put(&stream.id(), &stream.definition), Urgency::Now),
        )
    }

    /// A full disk refuses none of this, since it is how room is made.
    pub(in crate::engine) fn change_stream(&mut self, caller: Caller, change: StreamChange) {
        let Some(old) = self.catalog.by_id(change.stream).cloned() else {
            return self.reply(caller, Reply::Changed(Err(StreamError::NoSuchPartition)));
        };
        if let Some(pending) = self.streams.changes.pending.get_mut(old.name()) {
            return pending.later.push_back((caller, Asked::Change(change)));
        }
        let new = match change.edit {
            _ if self.store.is_stalled() => Err(StreamError::DiskUnavailable),
            Edit::Delete => Ok(None),
            Edit::Grow(count) if count <= old.definition.partitions => {
                Err(StreamError::NotMorePartitions { present: old.definition.partitions })
            }
            Edit::Grow(partitions) => (self.check_room(partitions - old.definition.partitions))
                .and_then(|()| Stream::new(Definition { partitions, ..old.definition.clone() }))
                .map(Some),
            Edit::Configure { from_defaults, edits } => {
                old.configured(from_defaults, edits).and_then(|new| {
                    let more =
                        new.definition.config_bytes().saturating_sub(old.definition.config_bytes());
                    self.check_config_room(more).map(|()| Some(new))
                })
            }
        };
        match new.map(|new| new.map(Arc::new)) {
            Ok(None) if !change.validate_only => self.begin_deletion(old, caller),
            Ok(Some(new)) if !change.validate_only => self.begin_alteration(&old, new, caller),
            result => self.reply(caller, Reply::Changed(result.map(|new| new.unwrap_or(old)))),
        }
    }

    fn begin_deletion(&mut self, stream: Arc<Stream>, caller: Caller) {
        let last = LastDeleted::of(self.store.table()).max(stream.id());
        self.store.change(Change::put(&(), &LastDeleted(last)), Urgency::Now);
        let sequence = self.store.change(Change::delete::<Definition>(&stream.id()), Urgency::Now);
        self.streams.changes.partitions -= stream.definition.partitions;
        self.streams.changes.config_bytes -= stream.definition.config_bytes();
        self.streams.changes.add(stream, Purpose::Delete, Stage::Syncing(sequence), Some(caller));
    }

    fn begin_alteration(&mut self, old: &Stream, new: Arc<Stream>, caller: Caller) {
        // A message that is forwarded again after a crash must go where it went before, or the marks
        // would double it or lose it. So none may be unconfirmed when its way changes.
        let has_paused = !old.places_like(&new);
        let stage = match has_paused {
            true => Stage::Pausing(self.placement.cores()),
            false => self.sync_definition(&new),
        };
        let (id, changes) = (new.id(), &mut self.streams.changes);
        changes.partitions += new.definition.partitions - old.definition.partitions;
        changes.config_bytes += new.definition.config_bytes();
        changes.config_bytes -= old.definition.config_bytes();
        changes.add(new, Purpose::Alter { has_paused }, stage, Some(caller));
        if has_paused {
            self.tell_streams(|| StreamNote::Pause(id));
        }
    }

    pub(super) fn count_paused_core(&mut self, id: StreamId) {
        if let Some(stream) = self.catalog.by_id(id)
            && let Some(Pending { stage: Stage::Pausing(awaited), .. }) =
                self.streams.changes.pending.get_mut(stream.name())
        {
            *awaited -= 1;
        }
    }

    fn has_passed(&self, stage: Stage) -> bool {
        match stage {
            Stage::Pausing(awaited) => awaited == 0,
            Stage::Syncing(sequence) => self.store.committed() >= sequence,
            Stage::Opening(barrier) | Stage::Announcing(barrier) | Stage::Closing(barrier) => {
                self.barriers.has_passed(barrier)
            }
        }
    }

    pub(super) fn can_advance_changes(&self) -> bool {
        self.streams.changes.pending.values().any(|change| self.has_passed(change.stage))
    }

    pub(in crate::engine) fn advance_changes(&mut self) {
        if !self.can_advance_changes() {
            return;
        }
        let (mut pending, mut later) =
            (std::mem::take(&mut self.streams.changes.pending), VecDeque::new());
        pending.retain(|_, change| {
            let goes_on = !self.has_passed(change.stage) || self.advance(change);
            later.extend(change.later.drain(..if goes_on { 0 } else { change.later.len() }));
            goes_on
        });
        self.streams.changes.pending = pending;
        for (caller, asked) in later {
            match asked {
                Asked::Create(new) => self.create_stream(caller, new),
                Asked::Change(change) => self.change_stream(caller, change),
            }
        }
    }

    /// Returns `false` once the change is complete.
    fn advance(&mut self, Pending { stream, purpose, stage, caller, .. }: &mut Pending) -> bool {
        *stage = match (*stage, *purpose) {
            (Stage::Pausing(_), _) => self.sync_definition(stream),
            (Stage::Syncing(_), Purpose::Delete) => {
                self.tell_streams(|| StreamNote::Withdraw(stream.id()));
                Stage::Announcing(self.barriers.next())
            }
            (Stage::Syncing(_), _) => {
                self.tell_streams(|| StreamNote::Open(stream.clone()));
                Stage::Opening(self.barriers.next())
            }
            (Stage::Opening(_), _) => {
                self.tell_streams(|| StreamNote::Use(stream.clone()));
                Stage::Announcing(self.barriers.next())
            }
            (Stage::Announcing(_), Purpose::Delete) => {
                self.tell_streams(|| StreamNote::Close(stream.clone()));
                Stage::Closing(self.barriers.next())
            }
            (Stage::Announcing(_) | Stage::Closing(_), _) => {
                if *purpose == (Purpose::Alter { has_paused: true }) {
                    self.tell_streams(|| StreamNote::Resume(stream.clone()));
                }
                let reply = || Reply::Changed(Ok(stream.clone()));
                caller.iter().for_each(|caller| self.reply(*caller, reply()));
                return false;
            }
        };
        true
    }
}
