//! The partitions that this core owns, and what the store's events mean for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use super::append::{ForwardMark, OpenBatch, Waiter};
use super::changes::Changes;
use super::isolation::Unstable;
use super::lifecycle::{Overlaps, Pauses};
use super::producers::{ProducerState, Producers};
use super::router::{Router, Routers, RoutingCursor};
use super::{PartitionId, Stream, StreamError, StreamId};
use crate::batch::Offset;
use crate::buffer::Pool;
use crate::config::SyncMode;
use crate::engine::forwarding::Forwarder;
use crate::engine::spool::is_spool;
use crate::engine::{
    Caller, ConnectionId, Described, Engine, Isolation, Note, PartitionRequest, Reply, Token,
};
use crate::log::{self, FileResult, OpId, StorageError, Store, Urgency};
use crate::mesh::Core;
use crate::time::{Instant, earliest};

/// What the table holds for a partition.
#[derive(Debug, Default)]
struct Restored {
    producers: Producers,
    marks: BTreeMap<Forwarder, Offset>,
    cursor: Offset,
}

#[derive(Debug)]
pub(super) struct Partition {
    pub stream: Arc<Stream>,
    pub urgency: Urgency,
    /// The offset of the next record, counting those of the open batch.
    pub next: Offset,
    pub open: Option<Box<OpenBatch>>,
    /// Each waits for the log to be durable up to its offset. The offsets ascend.
    pub waiters: VecDeque<(Offset, Waiter)>,
    pub watches: BTreeMap<(Core, ConnectionId), (Token, Offset, Isolation)>,
    /// Reads that wait for the disk, with the offset that each has got to.
    pub loading: Vec<(Caller, PartitionRequest, Offset)>,
    pub producers: Producers,
    pub unstable: Unstable,
    /// For each forwarder, the last of its numbers that is here.
    pub marks: BTreeMap<Forwarder, Offset>,
    pub router: Router,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Streams {
    pub(super) partitions: HashMap<PartitionId, Partition, FixedState>,
    restored: BTreeMap<PartitionId, Restored>,
    pub(super) with_open_batch: Vec<PartitionId>,
    pub(super) open_bytes: usize,
    pub(super) pool: Pool,
    /// For inflating batches.
    pub(super) scratch: Vec<u8>,
    /// What the batches of one frame have inflated to. They share one limit, or a small frame could
    /// hold the shard for minutes. One that is too large costs half of what is left, so that the
    /// frame's other partitions are still served.
    pub(in crate::engine) inflated: usize,
    pub(super) changes: Changes,
    pub(super) overlaps: Overlaps,
    pub(super) pauses: Pauses,
    /// Deleted in this turn, and not yet forgotten by the other partitions and the groups.
    pub(super) closed: BTreeSet<StreamId>,
    pub(super) routers: Routers,
}

impl Streams {
    pub fn restore(store: &Store) -> Result<Self, StorageError> {
        let mut restored = BTreeMap::<PartitionId, Restored>::new();
        for ((partition, producer), state) in store.table().all::<ProducerState>()? {
            restored.entry(partition).or_default().producers.insert(producer, state);
        }
        for ((partition, source), ForwardMark(offset)) in store.table().all::<ForwardMark>()? {
            restored.entry(partition).or_default().marks.insert(source, offset);
        }
        for (partition, RoutingCursor(offset)) in store.table().all::<RoutingCursor>()? {
            restored.entry(partition).or_default().cursor = offset;
        }
        Ok(Self { restored, ..Self::default() })
    }

    pub(super) fn get(&mut self, id: PartitionId) -> &mut Partition {
        self.partitions.get_mut(&id).expect("a partition is opened before any core uses it")
    }

    pub fn has_changes(&self) -> bool {
        self.changes.has_pending()
    }

    /// The partitions that the table has something for, and that no stream has opened.
    pub(super) fn take_unopened(&mut self) -> BTreeSet<PartitionId> {
        std::mem::take(&mut self.restored).into_keys().collect()
    }

    pub fn has_open_batches(&self) -> bool {
        self.open_bytes > 0
    }
}

impl Engine {
    /// Opens this core's partitions of a stream, or gives those that are open its new definition.
    pub(super) fn open_stream(&mut self, stream: &Arc<Stream>) {
        let urgency = match stream.settings.sync.unwrap_or(self.sync) {
            SyncMode::Always => Urgency::Now,
            SyncMode::Interval => Urgency::Interval,
        };
        for id in stream.partitions() {
            if self.owner_of(id) != self.placement.here() {
                continue;
            }
            self.store.open(id.into(), stream.settings.policy);
            if let Some(partition) = self.streams.partitions.get_mut(&id) {
                (partition.stream, partition.urgency) = (stream.clone(), urgency);
                self.open_router(id);
                continue;
            }
            let Restored { producers, marks, cursor } =
                self.streams.restored.remove(&id).unwrap_or_default();
            let (bounds, mut unstable) = (self.store.bounds(id.into()), Unstable::default());
            producers
                .known()
                .filter_map(|known| known.open_from)
                .for_each(|first| unstable.open(first));
            let router = Router::new(cursor, bounds, unstable.stable(bounds.durable));
            let partition = Partition {
                stream: stream.clone(),
                urgency,
                next: bounds.next,
                open: None,
                waiters: VecDeque::new(),
                watches: BTreeMap::new(),
                loading: Vec::new(),
                producers,
                marks,
                unstable,
                router,
            };
            self.streams.partitions.insert(id, partition);
            self.open_router(id);
            if self.store.is_damaged(id.into()) {
                self.announce_damage(id);
            }
        }
    }

    fn announce_damage(&mut self, id: PartitionId) {
        let stream = self.streams.get(id).stream.name();
        tracing::error!(
            stream,
            partition = id.index,
            "the partition is damaged, and refuses all use"
        );
        self.damaged.insert(id);
        self.tell_others(|| Note::Damaged(id));
    }

    pub(in crate::engine) fn serve_partition(
        &mut self,
        id: PartitionId,
        caller: Caller,
        request: PartitionRequest,
    ) {
        match request {
            // Its stream was deleted while the request was on its way.
            _ if !self.streams.partitions.contains_key(&id) => {
                let reply = request.failure(StreamError::NoSuchPartition);
                reply.into_iter().for_each(|reply| self.reply(caller, reply));
            }
            PartitionRequest::Produce { batch, .. } => self.produce(id, caller, &batch),
            PartitionRequest::DeleteBefore(offset) => self.delete_before(id, caller, offset),
            PartitionRequest::Describe => {
                let described = self.describe_partition(id);
                self.reply(caller, Reply::Described(Ok(described)));
            }
            PartitionRequest::ListProducers => {
                let known = self.streams.get(id).producers.known().collect();
                self.reply(caller, Reply::Producers(Ok(known)));
            }
            PartitionRequest::Watch(beyond, isolation) => {
                self.watch(id, caller, (beyond, isolation))
            }
            PartitionRequest::Unwatch => {
                self.streams.get(id).watches.remove(&(caller.core, caller.connection));
            }
            PartitionRequest::Read { .. } | PartitionRequest::Locate(..) => {
                self.read(id, caller, request, Offset(0));
            }
        }
    }

    pub fn file_done(&mut self, op: OpId, result: FileResult) {
        self.store.complete(op, result);
        // Handled at once, since the next completion may push a loaded span out of the cache.
        while let Some(event) = self.store.poll_event() {
            match event {
                _ if event.log().is_some_and(is_spool) => self.spool_event(&event),
                _ if event.log().is_some_and(|log| {
                    !self.streams.partitions.contains_key(&PartitionId::from(log))
                }) => {}
                log::Event::Durable(log) => {
                    self.acknowledge(log.into());
                    self.fire_watches(log.into());
                    self.open_router(log.into());
                }
                log::Event::Loaded(log) => self.resume_reads(log.into(), None),
                log::Event::Unreadable(log) => {
                    self.resume_reads(log.into(), Some(StreamError::DiskUnavailable))
                }
                log::Event::Damaged(log) => {
                    self.announce_damage(log.into());
                    self.resume_reads(log.into(), None);
                }
                log::Event::WriteFailed(error) => {
                    tracing::error!(
                        "{error}; stored messages are refused until the write succeeds"
                    );
                    self.give_up_waiting();
                }
                log::Event::Adopted(_) => unreachable!("the generation was adopted in recovery"),
            }
        }
    }

    pub(in crate::engine) fn end_streams_turn(&mut self) {
        if !self.store.is_committing() {
            while let Some(id) = self.streams.with_open_batch.pop() {
                self.seal_batch(id);
            }
        }
        if self.streams.routers.cursors_due().is_some_and(|due| due <= self.now.instant) {
            self.store_cursors();
        }
        const LARGEST_SCRATCH_KEPT: usize = 4 << 20;
        if self.streams.scratch.capacity() > LARGEST_SCRATCH_KEPT {
            self.streams.scratch = Vec::new();
        }
    }

    pub(in crate::engine) fn streams_deadline(&self) -> Option<Instant> {
        let routers = &self.streams.routers;
        let changes =
            (self.can_advance_changes() || self.can_confirm_pauses()).then_some(Instant(0));
        earliest(changes.or(routers.next_run().filter(|_| self.is_serving)), routers.cursors_due())
    }
}

impl Engine {
    /// Those that this core owns, in no order.
    pub fn describe_partitions(&mut self) -> Vec<(PartitionId, Described)> {
        let ids: Vec<_> = self.streams.partitions.keys().copied().collect();
        ids.into_iter().map(|id| (id, self.describe_partition(id))).collect()
    }

    fn describe_partition(&mut self, id: PartitionId) -> Described {
        let (bounds, bytes) = (self.store.bounds(id.into()), self.store.bytes(id.into()));
        let (start, stable, end) = (bounds.start, self.stable(id), bounds.durable);
        Described { start, stable, end, bytes, is_damaged: self.store.is_damaged(id.into()) }
    }
}
