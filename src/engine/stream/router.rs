//! Publishes the records that clients produce to a partition, once they are synced and stable.
//!
//! A stored cursor follows what streams and queues have confirmed, and holds retention back. After a
//! crash the router goes on from it, and each destination skips what it has already.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{PartitionId, Stream, StreamId, record};
use crate::batch::{self, BatchHeader, Cursor, Offset, Record, Source};
use crate::buffer::{SHARE_FROM, Slice};
use crate::engine::forwarding::{Forwarder, Numbered};
use crate::engine::pressure::Publisher;
use crate::engine::publish::{Passage, Workspace};
use crate::engine::routing::Matches;
use crate::engine::ticket::{Holder, TicketId};
use crate::engine::{Consumers, Engine, Isolation};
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
    /// No batch after this has a record to retain.
    retaining_to: Offset,
    /// Records before this are from an earlier run.
    live_from: Offset,
    /// Where each unconfirmed step ends, and its ticket until that is settled.
    steps: VecDeque<(Offset, Option<TicketId>)>,
    confirmed: Offset,
    /// The cursor, as the table has it.
    stored: Offset,
    holds: u32,
    is_queued: bool,
}

impl Router {
    pub fn new(cursor: Offset, bounds: Bounds, stable: Offset) -> Self {
        let next = cursor.clamp(bounds.kept, bounds.durable);
        Self {
            next,
            read_to: next,
            chunks: VecDeque::new(),
            current: None,
            produced_to: bounds.durable,
            retaining_to: bounds.durable,
            live_from: stable,
            stored: next,
            steps: VecDeque::new(),
            confirmed: next,
            holds: 0,
            is_queued: false,
        }
    }

    pub fn note_produced(&mut self, end: Offset, retains: bool) {
        self.produced_to = end;
        if retains {
            self.retaining_to = end;
        }
    }

    fn skip_to(&mut self, offset: Offset) {
        (self.next, self.read_to, self.current) = (offset, offset, None);
        self.chunks.clear();
    }

    /// A read may have held nothing but markers and aborted records.
    fn has_input(&self) -> bool {
        self.current.is_some() || !self.chunks.is_empty() || self.next < self.read_to
    }

    /// The next batch that a client produced, inflated. If nothing wants records, it must retain.
    fn next_batch(&mut self, is_wanted: bool, inflate_limit: usize) -> Option<Cursor> {
        while let Some(batch) = batch::take_first(&mut self.chunks) {
            if (is_wanted || BatchHeader::parse(&batch).is_ok_and(|header| header.retains()))
                && let Ok(cursor) = Cursor::new(batch, inflate_limit)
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
    /// Those that wait for a pause in forwarding to end.
    parked: BTreeSet<PartitionId>,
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
    /// Holds the log back for the router and for open transactions, and has the router look at it.
    pub(super) fn open_router(&mut self, id: PartitionId) {
        self.hold_log(id);
        self.wake_router(id);
    }

    fn hold_log(&mut self, id: PartitionId) {
        let (stable, partition) = (self.stable(id), self.streams.get(id));
        let is_private = partition.stream.topics.filters.is_empty();
        self.store.hold_from(
            id.into(),
            if is_private { stable } else { partition.router.stored.min(stable) },
        );
    }

    pub(super) fn wake_router(&mut self, id: PartitionId) {
        let Some(partition) = self.streams.partitions.get_mut(&id) else { return };
        let may_run = !partition.stream.topics.filters.is_empty() && partition.router.holds == 0;
        if may_run && !std::mem::replace(&mut partition.router.is_queued, true) {
            self.streams.routers.ready.push_back(id);
        }
    }

    pub(super) fn wake_parked_routers(&mut self) {
        std::mem::take(&mut self.streams.routers.parked)
            .into_iter()
            .for_each(|id| self.wake_router(id));
    }

    /// Whether some router has yet to pass the records that were there at the start.
    pub(super) fn are_routers_replaying(&self) -> bool {
        self.streams.partitions.iter().any(|(id, partition)| {
            partition.router.next < partition.router.live_from
                && !partition.stream.topics.filters.is_empty()
                && !self.store.is_damaged((*id).into())
        })
    }

    /// If the stream publishes nothing, what it has now stays unpublished, whatever it becomes.
    pub(super) fn skip_unpublished(&mut self, stream: StreamId) {
        let stream = self.catalog.by_id(stream).filter(|stream| stream.topics.filters.is_empty());
        for id in stream.map(|stream| stream.partitions()).into_iter().flatten() {
            if self.streams.partitions.contains_key(&id) {
                let (end, router) =
                    (self.store.bounds(id.into()).durable, &mut self.streams.get(id).router);
                router.skip_to(end);
                router.confirmed = end;
                self.streams.routers.moved.insert(id);
            }
        }
    }

    pub(in crate::engine) fn hold_router(&mut self, id: PartitionId, is_held: bool) {
        let Some(partition) = self.streams.partitions.get_mut(&id) else { return };
        let holds = &mut partition.router.holds;
        *holds = if is_held { *holds + 1 } else { *holds - 1 };
        self.wake_router(id);
    }

    /// Takes the router's next batches from the store, while a load has them in the cache.
    pub(super) fn feed_router(&mut self, id: PartitionId) {
        let partition = self.streams.get(id);
        let (from, router) = (partition.router.next, &partition.router);
        if !router.has_input()
            && !partition.stream.topics.filters.is_empty()
            && from < router.produced_to
            && let (Read::Ready { chunks, next }, _) =
                self.read_isolated(id, (from, READ_LEN), Isolation::Filtered)
            && next > from
        {
            let router = &mut self.streams.get(id).router;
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
            let is_paused = self.is_forwarding_paused();
            let Some(partition) = self.streams.partitions.get_mut(&id) else { continue };
            partition.router.is_queued = false;
            if is_paused && partition.router.next >= partition.router.live_from {
                self.streams.routers.parked.insert(id);
            } else if !partition.stream.topics.filters.is_empty() {
                self.run_router(id, consumers);
            }
        }
    }

    fn run_router(&mut self, id: PartitionId, consumers: &mut impl Consumers) {
        let stable = self.stable(id);
        let partition = self.streams.get(id);
        let (stream, router) = (partition.stream.clone(), &partition.router);
        if router.holds > 0 || (router.next >= stable && !router.has_input()) {
            return;
        }
        let is_all_collected = router.next >= router.produced_to;
        let may_retain = router.next < router.retaining_to;
        let is_wanted = !is_all_collected && self.is_wanted(&stream);
        let ticket = self.issue_ticket(Holder::Partition(id));
        if !is_wanted && !may_retain {
            self.streams.get(id).router.skip_to(stable);
        } else {
            self.feed_router(id);
            self.publish_records(id, &stream, (ticket, is_wanted), consumers);
        }
        let router = &mut self.streams.get(id).router;
        router.steps.push_back((router.next, Some(ticket)));
        self.settle_ticket(ticket, true);
    }

    /// Whether anything but the stream itself may want its records. If not, only batches that retain
    /// are decoded.
    fn is_wanted(&mut self, stream: &Stream) -> bool {
        let is_subscribed = match stream.topics.published().any(has_wildcard) {
            true => self.routes.has_subscribers(),
            false => self.finds_for(stream, Matches::is_live),
        };
        is_subscribed || self.is_collected(stream) || stream.topics.has_addresses()
    }

    /// Whether another stream may collect its records.
    pub(super) fn is_collected(&mut self, stream: &Stream) -> bool {
        match stream.topics.published().any(has_wildcard) {
            true => self.streams.overlaps.contains(stream.id()),
            false => self.finds_for(stream, |matches| {
                matches.collectors.iter().any(|other| other.stream != stream.id())
            }),
        }
    }

    /// For a stream that has no wildcard.
    fn finds_for(&mut self, stream: &Stream, is_sought: impl Fn(&Matches) -> bool) -> bool {
        self.with_workspace(|engine, Workspace { matches, .. }| {
            stream.topics.published().any(|topic| {
                engine.routes.find(topic, matches);
                is_sought(matches)
            })
        })
    }

    fn publish_records(
        &mut self,
        id: PartitionId,
        stream: &Stream,
        (ticket, is_wanted): (TicketId, bool),
        consumers: &mut impl Consumers,
    ) {
        let (start, inflate_limit) = (self.work, self.limits.inflated_batch);
        if !self.streams.get(id).router.has_input() {
            return;
        }
        loop {
            let router = &mut self.streams.get(id).router;
            let Some(mut current) =
                router.current.take().or_else(|| router.next_batch(is_wanted, inflate_limit))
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
        self.forward_record(&message, Publisher::Partition(partition), passage, consumers);
    }

    pub(in crate::engine) fn confirm_routing(&mut self, id: PartitionId, ticket: TicketId) {
        let Some(partition) = self.streams.partitions.get_mut(&id) else { return };
        let router = &mut partition.router;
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
            let Some(partition) = self.streams.partitions.get_mut(&id) else { continue };
            let cursor = partition.router.confirmed;
            partition.router.stored = cursor;
            self.store.change(Change::put(&id, &RoutingCursor(cursor)), Urgency::Interval);
            self.hold_log(id);
        }
    }
}
