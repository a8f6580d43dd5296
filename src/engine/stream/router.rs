//! Publishes the records that clients produce to a partition, once they are synced.
//!
//! A stored cursor follows what streams and queues have confirmed, and holds retention back. After a
//! crash the router goes on from it, and each destination skips what it has already.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::partition::Partition;
use super::{PartitionId, Stream, record};
use crate::batch::{self, Cursor, Offset, Record, Source};
use crate::buffer::{SHARE_FROM, Slice};
use crate::engine::forwarding::{Forwarder, Numbered};
use crate::engine::pressure::Publisher;
use crate::engine::publish::Passage;
use crate::engine::ticket::{Holder, TicketId};
use crate::engine::{Consumers, Engine};
use crate::log::{Bounds, Change, Kind, LogId, Read, Stored, Urgency};
use crate::mesh::Slot;
use crate::message::topic::has_wildcard;
use crate::message::{MessageId, Qos};
use crate::time::Instant;

/// The work that all routers of a core may do in one turn, and that one may do before the next.
const TURN_BUDGET: usize = 1 << 20;
const STEP_BUDGET: usize = 256 << 10;
const RECORD_COST: usize = 128;
const READ_LEN: usize = 256 << 10;
const RETRY_AFTER: Duration = Duration::from_millis(250);
const STORE_CURSORS_EVERY: Duration = Duration::from_secs(1);

/// Every produced record before this offset has reached every durable destination.
#[derive(Serialize, Deserialize)]
pub(super) struct RoutingCursor(pub Offset);

impl Stored for RoutingCursor {
    const KIND: Kind = Kind::RoutingCursor;
    type Id = PartitionId;

    fn slot(partition: &PartitionId) -> Slot {
        LogId::from(*partition).slot()
    }
}

#[derive(Debug)]
pub(super) struct Router {
    /// Where the batches in `chunks` begin and end.
    next: Offset,
    read_to: Offset,
    chunks: VecDeque<Bytes>,
    /// A batch that is partly published.
    current: Option<Cursor>,
    /// All after this offset was collected, and is not to be published.
    produced_to: Offset,
    /// Records before this are from an earlier run.
    live_from: Offset,
    /// Where each unconfirmed step ends, and its ticket until that is settled.
    steps: VecDeque<(Offset, Option<TicketId>)>,
    confirmed: Offset,
    holds: u32,
    is_queued: bool,
}

impl Router {
    pub fn new(cursor: Offset, bounds: Bounds) -> Self {
        let next = cursor.clamp(bounds.start, bounds.durable);
        Self {
            next,
            read_to: next,
            chunks: VecDeque::new(),
            current: None,
            produced_to: bounds.durable,
            live_from: bounds.durable,
            steps: VecDeque::new(),
            confirmed: next,
            holds: 0,
            is_queued: false,
        }
    }

    pub fn note_produced(&mut self, end: Offset) {
        self.produced_to = end;
    }

    fn has_input(&self) -> bool {
        self.current.is_some() || !self.chunks.is_empty()
    }

    /// The next batch that a client produced, inflated.
    fn next_batch(&mut self, inflate_limit: usize) -> Option<Cursor> {
        while let Some(batch) = batch::take_first(&mut self.chunks) {
            if let Ok(cursor) = Cursor::new(batch, inflate_limit)
                && cursor.batch().source() != Source::Collected
            {
                return Some(cursor);
            }
        }
        self.next = self.read_to;
        None
    }
}

#[derive(Debug, Default)]
pub(super) struct Routers {
    ready: VecDeque<PartitionId>,
    moved: BTreeSet<PartitionId>,
    store_at: Option<Instant>,
    /// Those whose read failed, and when they try again.
    retries: VecDeque<(Instant, PartitionId)>,
}

impl Routers {
    pub fn next_run(&self) -> Option<Instant> {
        if self.ready.is_empty() {
            self.retries.front().map(|(due, _)| *due)
        } else {
            Some(Instant(0))
        }
    }

    pub fn cursors_due(&self) -> Option<Instant> {
        self.store_at
    }
}

impl Engine {
    pub(super) fn open_router(&mut self, id: PartitionId) {
        let partition = self.streams.get(id);
        let is_private = partition.stream.topics.filters.is_empty();
        self.store.hold_from(
            id.into(),
            if is_private { Offset(i64::MAX) } else { partition.router.confirmed },
        );
        self.wake_router(id);
    }

    pub(super) fn wake_router(&mut self, id: PartitionId) {
        let partition = self.streams.get(id);
        let may_run = !partition.stream.topics.filters.is_empty() && partition.router.holds == 0;
        if may_run && !std::mem::replace(&mut partition.router.is_queued, true) {
            self.streams.routers.ready.push_back(id);
        }
    }

    pub(in crate::engine) fn hold_router(&mut self, id: PartitionId, is_held: bool) {
        let holds = &mut self.streams.get(id).router.holds;
        *holds = if is_held { *holds + 1 } else { *holds - 1 };
        self.wake_router(id);
    }

    /// Takes the router's next batches from the store, while a load has them in the cache.
    pub(super) fn feed_router(&mut self, id: PartitionId) {
        let Partition { router, stream, .. } = self.streams.get(id);
        if !router.has_input()
            && !stream.topics.filters.is_empty()
            && router.next < router.produced_to
            && let Read::Ready { chunks, next } = self.store.read(id.into(), router.next, READ_LEN)
            && next > router.next
        {
            (router.chunks, router.read_to) = (chunks.into(), next);
            self.wake_router(id);
        }
    }

    pub(super) fn retry_router(&mut self, id: PartitionId) {
        let retries = &mut self.streams.routers.retries;
        if retries.iter().all(|(_, waiting)| *waiting != id) {
            retries.push_back((self.now.instant + RETRY_AFTER, id));
        }
    }

    pub(in crate::engine) fn run_routers(&mut self, consumers: &mut impl Consumers) {
        let (start, now) = (self.work, self.now.instant);
        while let Some((_, id)) = self.streams.routers.retries.pop_front_if(|(due, _)| *due <= now)
        {
            self.wake_router(id);
        }
        while self.is_serving
            && self.work - start < TURN_BUDGET
            && let Some(id) = self.streams.routers.ready.pop_front()
        {
            self.work += RECORD_COST;
            self.streams.get(id).router.is_queued = false;
            self.run_router(id, consumers);
        }
    }

    fn run_router(&mut self, id: PartitionId, consumers: &mut impl Consumers) {
        let durable = self.store.bounds(id.into()).durable;
        let partition = self.streams.get(id);
        let (stream, router) = (partition.stream.clone(), &partition.router);
        if router.holds > 0 || (router.next == durable && !router.has_input()) {
            return;
        }
        let is_all_collected = router.next >= router.produced_to;
        let ticket = self.issue_ticket(Holder::Partition(id));
        if is_all_collected || !self.is_wanted(&stream) {
            let router = &mut self.streams.get(id).router;
            (router.next, router.read_to, router.current) = (durable, durable, None);
            router.chunks.clear();
        } else {
            self.feed_router(id);
            self.publish_records(id, &stream, ticket, consumers);
        }
        let router = &mut self.streams.get(id).router;
        router.steps.push_back((router.next, Some(ticket)));
        self.settle_ticket(ticket, true);
    }

    /// Whether anything but the stream itself may want its records. If not, they are never decoded.
    fn is_wanted(&mut self, stream: &Stream) -> bool {
        if stream.topics.published().any(has_wildcard) {
            return self.routes.has_subscribers()
                || self.streams.creations.is_overlapped(stream.id());
        }
        self.with_workspace(|engine, workspace| {
            stream.topics.published().any(|topic| {
                let matches = &mut workspace.matches;
                engine.routes.find(topic, matches);
                matches.is_live()
                    || matches.collectors.iter().any(|other| other.stream != stream.id())
            })
        })
    }

    fn publish_records(
        &mut self,
        id: PartitionId,
        stream: &Stream,
        ticket: TicketId,
        consumers: &mut impl Consumers,
    ) {
        let (start, inflate_limit) = (self.work, self.limits.inflated_batch);
        if !self.streams.get(id).router.has_input() {
            return;
        }
        loop {
            let router = &mut self.streams.get(id).router;
            let Some(mut current) =
                router.current.take().or_else(|| router.next_batch(inflate_limit))
            else {
                return self.wake_router(id);
            };
            let (mut next, live_from) = (router.next, router.live_from);
            let is_acknowledged = current.batch().source() == Source::Produced;
            let qos = if is_acknowledged { Qos::AtLeastOnce } else { Qos::AtMostOnce };
            let mut must_pause = false;
            let visited = current.visit(|record| {
                let (offset, is_live) = (record.offset, record.offset >= live_from);
                if offset >= next {
                    let numbered = Some(Numbered { by: Forwarder::Partition(id), number: offset });
                    let passage = Passage { ticket: Some(ticket), numbered, is_live };
                    self.publish_record((stream, id), record, qos, passage, consumers);
                    next = offset + 1;
                }
                self.work += RECORD_COST + record.bytes().len();
                must_pause =
                    self.work - start >= STEP_BUDGET || self.streams.get(id).router.holds > 0;
                if must_pause { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let router = &mut self.streams.get(id).router;
            router.next = next;
            router.current = (visited.is_ok() && !current.is_finished()).then_some(current);
            if must_pause {
                return self.wake_router(id);
            }
        }
    }

    fn publish_record(
        &mut self,
        (stream, partition): (&Stream, PartitionId),
        record: &Record<'_>,
        qos: Qos,
        passage: Passage,
        consumers: &mut impl Consumers,
    ) {
        let Ok(topic) = stream.topics.of_record(record.key, record::claimed_topic(record)) else {
            return;
        };
        let (source, part) = (stream.uuid().as_u64_pair().0, partition.index);
        let id = MessageId { source, part, sequence: record.offset.0 as u64 };
        let mut message = record::message(record, &topic, id, qos);
        // A copy, since a delivery that waits would otherwise keep its whole batch.
        let large = (message.payload.len() >= SHARE_FROM).then(|| message.payload.to_shared());
        message.payload = large.as_ref().map_or(message.payload, Slice::from);
        self.forward(&message, None, Publisher::Partition(partition), passage, consumers);
    }

    pub(in crate::engine) fn confirm_routing(&mut self, id: PartitionId, ticket: TicketId) {
        let router = &mut self.streams.get(id).router;
        let step = router.steps.iter_mut().find(|(_, awaited)| *awaited == Some(ticket));
        step.expect("the ticket is a step's").1 = None;
        let before = router.confirmed;
        while let Some((end, _)) = router.steps.pop_front_if(|(_, awaited)| awaited.is_none()) {
            router.confirmed = end;
        }
        if router.confirmed > before {
            let routers = &mut self.streams.routers;
            routers.moved.insert(id);
            routers.store_at.get_or_insert(self.now.instant + STORE_CURSORS_EVERY);
        }
    }

    pub(in crate::engine) fn store_cursors(&mut self) {
        self.streams.routers.store_at = None;
        for id in std::mem::take(&mut self.streams.routers.moved) {
            let cursor = self.streams.get(id).router.confirmed;
            self.store.change(Change::put(&id, &RoutingCursor(cursor)), Urgency::Interval);
            self.store.hold_from(id.into(), cursor);
        }
    }
}
