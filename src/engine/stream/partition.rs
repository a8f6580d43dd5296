//! The partitions that this core owns, and what the store's events mean for them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use super::append::{ForwardMark, OpenBatch, Waiter};
use super::creation::Creations;
use super::producers::{ProducerState, Producers};
use super::router::{Router, Routers, RoutingCursor};
use super::{PartitionId, Stream, StreamError};
use crate::batch::Offset;
use crate::buffer::Pool;
use crate::config::SyncMode;
use crate::engine::forwarding::Forwarder;
use crate::engine::spool::is_spool;
use crate::engine::{Caller, ConnectionId, Engine, Note, PartitionRequest, Token};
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
    pub watches: BTreeMap<(Core, ConnectionId), (Token, Offset)>,
    /// Reads that wait for the disk, with the offset that each has got to.
    pub loading: Vec<(Caller, PartitionRequest, Offset)>,
    pub producers: Producers,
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
    pub(super) creations: Creations,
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

    pub fn has_creations(&self) -> bool {
        self.creations.has_pending()
    }

    pub fn has_open_batches(&self) -> bool {
        self.open_bytes > 0
    }
}

impl Engine {
    pub(in crate::engine) fn open_stream(&mut self, stream: &Arc<Stream>) {
        let urgency = match stream.settings.sync.unwrap_or(self.sync) {
            SyncMode::Always => Urgency::Now,
            SyncMode::Interval => Urgency::Interval,
        };
        for id in stream.partitions() {
            if self.owner_of(id) != self.placement.here() {
                continue;
            }
            let Restored { producers, marks, cursor } =
                self.streams.restored.remove(&id).unwrap_or_default();
            self.store.open(id.into(), stream.settings.policy);
            let bounds = self.store.bounds(id.into());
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
                router: Router::new(cursor, bounds),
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
            PartitionRequest::Produce { batch, .. } => self.produce(id, caller, &batch),
            PartitionRequest::Watch(beyond) => self.watch(id, caller, beyond),
            PartitionRequest::Unwatch => {
                self.streams.get(id).watches.remove(&(caller.core, caller.connection));
            }
            PartitionRequest::Read { .. } | PartitionRequest::Locate(_) => {
                self.read(id, caller, request, Offset(0));
            }
        }
    }

    pub fn file_done(&mut self, op: OpId, result: FileResult) {
        self.store.complete(op, result);
        // Handled at once, since the next completion may push a loaded span out of the cache.
        while let Some(event) = self.store.poll_event() {
            match event {
                log::Event::Durable(log)
                | log::Event::Loaded(log)
                | log::Event::Unreadable(log)
                | log::Event::Damaged(log)
                    if is_spool(log) =>
                {
                    self.spool_event(&event)
                }
                log::Event::Durable(log) => {
                    self.acknowledge(log.into());
                    self.fire_watches(log.into());
                    self.wake_router(log.into());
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
        let creations = self.can_advance_creations().then_some(Instant(0));
        earliest(
            creations.or(routers.next_run().filter(|_| self.is_serving)),
            routers.cursors_due(),
        )
    }
}
