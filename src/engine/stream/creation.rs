//! Creates streams. The core that owns the catalogue syncs a definition, has every core open its
//! partitions, and then has every core use it. Only then is the creator answered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Definition, NewStream, Stream, StreamError, StreamId};
use crate::engine::barrier::Barrier;
use crate::engine::routing::Collector;
use crate::engine::{Caller, Engine, Note, Reply};
use crate::log::{Change, Kind, Sequence, StorageError, Stored, Urgency};
use crate::mesh::Slot;
use crate::message::topic::{has_wildcard, overlap};

/// With this many wildcard streams, all are taken to overlap, since comparing is quadratic.
const STREAMS_COMPARED: usize = 256;

impl Stored for Definition {
    const KIND: Kind = Kind::Stream;
    type Id = StreamId;

    fn slot(_: &StreamId) -> Slot {
        Slot::FIRST
    }
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Syncing(Sequence),
    Opening(Barrier),
    Announcing(Barrier),
}

#[derive(Debug)]
struct Creation {
    stream: Arc<Stream>,
    stage: Stage,
    /// Who asked, and whether it was the first to.
    callers: Vec<(Caller, bool)>,
}

#[derive(Debug, Default)]
pub(super) struct Creations {
    pending: BTreeMap<String, Creation>,
    last_id: u32,
    partitions: u32,
    /// Streams with a wildcard filter, and those of them whose records another stream may collect.
    with_wildcard: Vec<Arc<Stream>>,
    overlapped: BTreeSet<StreamId>,
}

impl Creations {
    fn add(&mut self, stream: Stream, stage: Stage, callers: Vec<(Caller, bool)>) {
        self.last_id = self.last_id.max(stream.id().0);
        self.partitions += stream.definition.partitions;
        let creation = Creation { stream: Arc::new(stream), stage, callers };
        self.pending.insert(creation.stream.name().to_owned(), creation);
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_overlapped(&self, stream: StreamId) -> bool {
        self.with_wildcard.len() >= STREAMS_COMPARED || self.overlapped.contains(&stream)
    }
}

/// Whether `collector` may want a record that is produced to `source`.
fn may_collect(collector: &Stream, source: &Stream) -> bool {
    let wanted = |topic: &str| collector.topics.filters.iter().any(|f| overlap(&f.pattern, topic));
    source.topics.published().any(wanted)
}

impl Engine {
    pub(in crate::engine) fn announce_stored_streams(&mut self) -> Result<(), StorageError> {
        for (_, definition) in self.store.table().all::<Definition>()? {
            let stream = Stream::new(definition)
                .map_err(|_| StorageError::Unreadable(Kind::Stream as u8))?;
            self.streams.creations.add(stream, Stage::Syncing(self.store.committed()), Vec::new());
        }
        Ok(())
    }

    pub(in crate::engine) fn create_stream(&mut self, caller: Caller, new: NewStream) {
        if let Some(creation) = self.streams.creations.pending.get_mut(&new.name) {
            return creation.callers.push((caller, false));
        }
        let validate_only = new.validate_only;
        match self.define_stream(new) {
            Ok(stream) if !validate_only => {
                let sequence =
                    self.store.change(Change::put(&stream.id(), &stream.definition), Urgency::Now);
                self.streams.creations.add(stream, Stage::Syncing(sequence), vec![(caller, true)]);
            }
            result => self.reply(caller, Reply::Created(result.map(Arc::new))),
        }
    }

    fn define_stream(
        &self,
        NewStream { name, partitions, configs, .. }: NewStream,
    ) -> Result<Stream, StreamError> {
        let (creations, limit) = (&self.streams.creations, self.limits.partitions);
        let (id, partitions) = (StreamId(creations.last_id + 1), partitions.unwrap_or(1));
        if self.catalog.by_name(&name).is_some() {
            return Err(StreamError::Exists);
        } else if !(1..=limit.saturating_sub(creations.partitions)).contains(&partitions) {
            return Err(StreamError::BadPartitionCount { limit });
        }
        let manifest = self.store.manifest();
        let hasher = siphasher::sip128::SipHasher13::new_with_keys(manifest.salt, id.0.into());
        let uuid =
            uuid::Builder::from_random_bytes(hasher.hash(name.as_bytes()).as_bytes()).into_uuid();
        let stream =
            Stream::new(Definition { id, uuid: uuid.as_u128(), name, partitions, configs })?;
        if self.store.is_available() { Ok(stream) } else { Err(StreamError::DiskUnavailable) }
    }

    fn has_passed(&self, stage: Stage) -> bool {
        match stage {
            Stage::Syncing(sequence) => self.store.committed() >= sequence,
            Stage::Opening(barrier) | Stage::Announcing(barrier) => {
                self.barriers.has_passed(barrier)
            }
        }
    }

    pub(super) fn can_advance_creations(&self) -> bool {
        let creations = &self.streams.creations;
        creations.pending.values().any(|creation| self.has_passed(creation.stage))
    }

    pub(in crate::engine) fn advance_creations(&mut self) {
        if !self.can_advance_creations() {
            return;
        }
        let mut pending = std::mem::take(&mut self.streams.creations.pending);
        pending.retain(|_, creation| !self.has_passed(creation.stage) || self.advance(creation));
        self.streams.creations.pending = pending;
    }

    /// Returns `false` once the stream is created.
    fn advance(&mut self, Creation { stream, stage, callers }: &mut Creation) -> bool {
        *stage = match stage {
            Stage::Syncing(_) => {
                self.tell_others(|| Note::OpenStream(stream.clone()));
                self.open_stream(stream);
                Stage::Opening(self.barriers.next())
            }
            Stage::Opening(_) => {
                self.tell_others(|| Note::UseStream(stream.clone()));
                self.use_stream(stream.clone());
                Stage::Announcing(self.barriers.next())
            }
            Stage::Announcing(_) => {
                for (caller, is_first) in callers.drain(..) {
                    let result = is_first.then(|| stream.clone()).ok_or(StreamError::Exists);
                    self.reply(caller, Reply::Created(result));
                }
                return false;
            }
        };
        true
    }

    pub(in crate::engine) fn use_stream(&mut self, stream: Arc<Stream>) {
        for (index, filter) in stream.topics.filters.iter().enumerate() {
            self.routes.collect(&filter.pattern, Collector { stream: stream.id(), filter: index });
        }
        if self.streams.creations.with_wildcard.len() < STREAMS_COMPARED {
            self.find_overlaps(&stream);
        }
        self.catalog.insert(stream);
    }

    fn find_overlaps(&mut self, stream: &Arc<Stream>) {
        let Creations { with_wildcard, overlapped, .. } = &mut self.streams.creations;
        overlapped.extend(
            with_wildcard.iter().filter(|old| may_collect(stream, old)).map(|old| old.id()),
        );
        if stream.topics.published().any(has_wildcard) {
            if self.catalog.streams().any(|old| may_collect(old, stream)) {
                overlapped.insert(stream.id());
            }
            with_wildcard.push(stream.clone());
        }
    }
}
