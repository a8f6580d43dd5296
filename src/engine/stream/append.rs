//! Writes to a partition: batches that clients produce, and messages that it collects.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::producers::Verdict;
use super::{PartitionId, Stream, StreamError, Streams, record};
use crate::batch::{self, Batch, BatchBuilder, BatchError, BatchHeader, Offset, Source};
use crate::engine::forwarding::{Forwarder, Numbered};
use crate::engine::pressure::{Bottleneck, Publisher};
use crate::engine::routing::Matches;
use crate::engine::ticket::TicketId;
use crate::engine::{Caller, Engine, PartitionRequest, Produced, Reply};
use crate::log::{Change, Kind, LogId, Stored, Urgency};
use crate::mesh::{Core, Slot};
use crate::message::{Origin, Qos};
use crate::time::Timestamp;

/// Collected records are gathered while a commit is in flight, up to this many bytes a batch.
const COLLECTED_BATCH: usize = 64 << 10;

/// A message that a partition collects, as its record.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Incoming<'a> {
    pub partition: PartitionId,
    pub timestamp: Timestamp,
    pub body: &'a [u8],
    pub ticket: Option<TicketId>,
    /// Set if it is forwarded. It may then come again after a crash.
    pub source: Option<Numbered>,
}

/// A partition's mark: the last number of a forwarder's that it has collected.
#[derive(Serialize, Deserialize)]
pub(super) struct ForwardMark(pub Offset);

impl Stored for ForwardMark {
    const KIND: Kind = Kind::ForwardMark;
    type Id = (PartitionId, Forwarder);

    fn slot((partition, _): &Self::Id) -> Slot {
        LogId::from(*partition).slot()
    }
}

#[derive(Debug)]
pub(super) struct OpenBatch {
    builder: BatchBuilder,
    bytes: Vec<u8>,
    sources: SmallVec<[Forwarder; 2]>,
}

#[derive(Debug)]
pub(super) enum Waiter {
    Publish(Core, TicketId),
    /// A source cannot be told that a write failed: it has acknowledged the record already.
    Forward(Core, TicketId),
    Produce(Caller, Offset),
}

impl Engine {
    /// Checks a request on the core that received it, which spreads the cost of checking batches.
    /// The error is the reply, if the request has one.
    pub(in crate::engine) fn admit(
        &mut self,
        id: PartitionId,
        request: PartitionRequest,
    ) -> Result<PartitionRequest, Option<Reply>> {
        let stream =
            self.catalog.by_id(id.stream).filter(|stream| stream.partition(id.index).is_some());
        match (request, stream) {
            (PartitionRequest::Produce { batch, qos }, Some(stream)) => {
                let Streams { scratch, inflated, .. } = &mut self.streams;
                let limit = self.limits.inflated_batch.saturating_sub(*inflated);
                scratch.clear();
                self.work += batch.len();
                let checked = check_batch(stream, batch, qos, scratch, limit);
                let spent = match checked {
                    Err(StreamError::BadBatch(BatchError::InflatesPastLimit { .. })) => limit / 2,
                    _ => scratch.len(),
                };
                (*inflated, self.work) = (*inflated + spent, self.work + spent);
                let stream = stream.clone();
                let batch = checked
                    .and_then(|batch| self.check_destinations(&stream, batch))
                    .map_err(|error| Reply::Produced(Err(error)))?;
                Ok(PartitionRequest::Produce { batch, qos })
            }
            (request, Some(_)) => Ok(request),
            (request, None) => Err(request.failure(StreamError::NoSuchPartition)),
        }
    }

    /// Refuses a batch if a queue that is full would have to take one of its records.
    fn check_destinations(&mut self, stream: &Stream, bytes: Bytes) -> Result<Bytes, StreamError> {
        if !self.routes.has_refusals() || stream.topics.filters.is_empty() {
            return Ok(bytes);
        }
        let batch = Batch::parse(&bytes)?;
        let records = batch.records(&mut self.streams.scratch, self.limits.inflated_batch)?;
        let mut matches = Matches::default();
        let is_refused = batch.source() == Source::Produced
            && records.flatten().any(|record| {
                let topic = stream.topics.of_record(record.key, record::claimed_topic(&record));
                topic.inspect(|topic| self.routes.find(topic, &mut matches)).is_ok()
                    && matches.is_refused
            });
        if is_refused { Err(StreamError::QueueFull) } else { Ok(bytes) }
    }

    pub(super) fn produce(&mut self, id: PartitionId, caller: Caller, batch: &Bytes) {
        let header = BatchHeader::parse(batch).expect("the batch was admitted");
        let verdict = if self.store.is_damaged(id.into()) {
            Err(StreamError::Damaged)
        } else if !self.store.is_available() {
            Err(StreamError::DiskUnavailable)
        } else {
            self.streams.get(id).producers.judge(&header)
        };
        let base = match verdict {
            Err(error) => {
                self.counters.refused += header.record_count() as u64;
                return self.reply(caller, Reply::Produced(Err(error)));
            }
            Ok(Verdict::Repeat(base)) => base,
            Ok(Verdict::New) => {
                self.seal_batch(id);
                let partition = self.streams.get(id);
                let base = partition.next;
                let changes =
                    partition.producers.record(id, &header, base, self.now, self.limits.producers);
                partition.next += header.record_count().into();
                partition.router.note_produced(partition.next);
                self.store.append(id.into(), batch.into(), changes, partition.urgency);
                self.counters.received[Origin::Kafka as usize] += header.record_count() as u64;
                base
            }
        };
        self.wait(
            id,
            Waiter::Produce(caller, base),
            (caller.core, Publisher::Connection(caller.connection)),
        );
    }

    /// Never refuses: the publisher's core has admitted the message on behalf of all its streams.
    pub(in crate::engine) fn collect(&mut self, incoming: &Incoming<'_>, from: (Core, Publisher)) {
        let (id, streams) = (incoming.partition, &mut self.streams);
        let partition = streams.partitions.get_mut(&id).expect("a partition in use is open");
        let is_repeat = (incoming.source)
            .is_some_and(|Numbered { by, number }| partition.marks.get(&by) >= Some(&number));
        if !is_repeat {
            let open = partition.open.get_or_insert_with(|| {
                streams.with_open_batch.push(id);
                let mut bytes = streams.pool.take();
                let builder = BatchBuilder::begin(&mut bytes).with_source(Source::Collected);
                streams.open_bytes += bytes.len();
                Box::new(OpenBatch { builder, bytes, sources: SmallVec::new() })
            });
            let before = open.bytes.len();
            open.builder.push_body(&mut open.bytes, incoming.timestamp.0, incoming.body);
            streams.open_bytes += open.bytes.len() - before;
            partition.next += 1;
            if let Some(Numbered { by: source, number: offset }) = incoming.source {
                partition.marks.insert(source, offset);
                if open.sources.last() != Some(&source) {
                    open.sources.push(source);
                }
            }
            if open.bytes.len() >= COLLECTED_BATCH {
                self.seal_batch(id);
            }
        }
        match (incoming.ticket, incoming.source) {
            (Some(ticket), Some(_)) => self.wait(id, Waiter::Forward(from.0, ticket), from),
            (Some(ticket), None) => self.wait(id, Waiter::Publish(from.0, ticket), from),
            (None, _) => self.slow_if_behind(from),
        }
    }

    pub(super) fn seal_batch(&mut self, id: PartitionId) {
        let partition = self.streams.get(id);
        let Some(open) = partition.open.take() else { return };
        let OpenBatch { builder, mut bytes, sources } = *open;
        builder.finish(&mut bytes, Offset(0));
        let mark =
            |source: &Forwarder| Change::put(&(id, *source), &ForwardMark(partition.marks[source]));
        self.store.append(
            id.into(),
            bytes[..].into(),
            sources.iter().map(mark).collect(),
            partition.urgency,
        );
        self.streams.open_bytes -= bytes.len();
        self.streams.pool.give(bytes);
    }

    pub(in crate::engine) fn is_disk_behind(&self) -> bool {
        let gathered = self.streams.open_bytes + self.queues.unflushed;
        gathered > self.limits.unsynced || self.store.is_behind(self.limits.unsynced - gathered)
    }

    pub(in crate::engine) fn slow_if_behind(&mut self, from: (Core, Publisher)) {
        if self.is_disk_behind() {
            let is_forward = matches!(from.1, Publisher::Partition(_));
            self.hold(
                if is_forward { Bottleneck::DiskForForwards } else { Bottleneck::Disk },
                from,
            );
        }
    }

    /// Answers `waiter` once all that the partition has taken so far is durable.
    fn wait(&mut self, id: PartitionId, waiter: Waiter, from: (Core, Publisher)) {
        self.slow_if_behind(from);
        let partition = self.streams.get(id);
        let is_forward = matches!(waiter, Waiter::Forward(..));
        let is_durable =
            partition.open.is_none() && self.store.bounds(id.into()).durable == partition.next;
        if is_durable || (partition.urgency == Urgency::Interval && !is_forward) {
            self.answer(id, [waiter], true);
        } else if self.store.is_stalled() && !is_forward {
            self.answer(id, [waiter], false);
        } else {
            partition.waiters.push_back((partition.next, waiter));
        }
    }

    pub(super) fn acknowledge(&mut self, id: PartitionId) {
        let durable = self.store.bounds(id.into()).durable;
        let mut waiters = std::mem::take(&mut self.streams.get(id).waiters);
        let count = waiters.partition_point(|(end, _)| *end <= durable);
        self.answer(id, waiters.drain(..count).map(|(_, waiter)| waiter), true);
        // A burst must not leave each of many partitions with a large queue for good.
        waiters.shrink_to(2 * (waiters.len() + count));
        self.streams.get(id).waiters = waiters;
    }

    /// Tells publishers that their outcome is unknown, since the disk may stay broken for long.
    pub(super) fn give_up_waiting(&mut self) {
        let waiting =
            self.streams.partitions.iter().filter(|(_, partition)| !partition.waiters.is_empty());
        for id in waiting.map(|(id, _)| *id).collect::<Vec<_>>() {
            let waiters = &mut self.streams.get(id).waiters;
            let told: std::collections::VecDeque<_>;
            (*waiters, told) =
                waiters.drain(..).partition(|(_, waiter)| matches!(waiter, Waiter::Forward(..)));
            self.answer(id, told.into_iter().map(|(_, waiter)| waiter), false);
        }
    }

    fn answer(
        &mut self,
        id: PartitionId,
        waiters: impl IntoIterator<Item = Waiter>,
        is_stored: bool,
    ) {
        let mut produces: SmallVec<[(Caller, Offset); 4]> = SmallVec::new();
        let tickets = waiters.into_iter().filter_map(|waiter| match waiter {
            Waiter::Publish(core, ticket) | Waiter::Forward(core, ticket) => Some((core, ticket)),
            Waiter::Produce(caller, base) => {
                produces.push((caller, base));
                None
            }
        });
        self.settle_tickets(tickets, is_stored);
        for (caller, base) in produces {
            let produced = Produced { base, start: self.store.bounds(id.into()).start };
            self.reply(
                caller,
                Reply::Produced(is_stored.then_some(produced).ok_or(StreamError::Unknown)),
            );
        }
    }
}

/// Returns the batch as it is to be stored: with its records untouched, and mostly uncopied.
fn check_batch(
    stream: &Stream,
    bytes: Bytes,
    qos: Qos,
    scratch: &mut Vec<u8>,
    inflate_limit: usize,
) -> Result<Bytes, StreamError> {
    let batch = Batch::parse(&bytes)?;
    if batch.total_len() < bytes.len() {
        return Err(StreamError::BadRecord("a request may hold only one batch for each partition"));
    } else if bytes.len() > stream.settings.max_message {
        return Err(StreamError::TooLarge { limit: stream.settings.max_message });
    }
    let summary = batch::validate(&batch, scratch, inflate_limit)?;
    if batch.is_transactional() {
        return Err(StreamError::Transactional);
    } else if summary.has_null_key && stream.settings.policy.compaction.is_some() {
        return Err(StreamError::BadRecord("a compacted stream takes no record without a key"));
    }
    if stream.topics.needs_key() {
        for record in batch.records(scratch, inflate_limit)?.flatten() {
            let topic = stream.topics.of_record(record.key, record::claimed_topic(&record));
            topic.map_err(StreamError::BadRecord)?;
        }
    }
    let source = if qos == Qos::AtMostOnce { Source::Unacknowledged } else { Source::Produced };
    if (batch.source(), batch.max_timestamp()) == (source, summary.max_timestamp) {
        return Ok(bytes);
    }
    let mut edited = bytes.to_vec();
    batch::set_max_timestamp(&mut edited, summary.max_timestamp);
    batch::set_source(&mut edited, source);
    Ok(edited.into())
}
