//! Writes to a partition: batches that clients produce, and messages that it collects.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::producers::Verdict;
use super::{PartitionId, StreamError, Timestamps};
use crate::batch::{self, BatchBuilder, BatchHeader, Offset, Source, TimestampType};
use crate::engine::forwarding::{Forwarder, Numbered};
use crate::engine::pressure::{Bottleneck, Publisher};
use crate::engine::ticket::TicketId;
use crate::engine::{Caller, Engine, Incarnation, Participant, Produced, Reply, TxnError};
use crate::log::{Change, Kind, LogId, Stored, Urgency};
use crate::mesh::{Core, Slot};
use crate::message::Origin;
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
    Produce(Caller, Produced),
}

impl Engine {
    pub(super) fn produce(&mut self, id: PartitionId, caller: Caller, batch: &Bytes) {
        let header = BatchHeader::parse(batch).expect("the batch was admitted");
        let verdict = if self.store.is_damaged(id.into()) {
            Err(StreamError::Damaged)
        } else if !self.store.is_available() {
            Err(StreamError::DiskUnavailable)
        } else {
            self.judge(id, &header)
        };
        // A commit must never be decided for records that a crash could still take.
        let urgency =
            if header.is_transactional() { Urgency::Now } else { self.streams.get(id).urgency };
        let base = match verdict {
            Err(error) => {
                self.counters.refused.add(error.refusal_name(), header.record_count() as u64);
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
                partition.router.note_produced(partition.next, header.retains());
                if partition.producers.open_from(header.producer_id()) == Some(base) {
                    partition.unstable.open(base);
                }
                self.store.append(id.into(), batch.into(), changes, urgency);
                self.counters.received[Origin::Kafka as usize] += header.record_count() as u64;
                base
            }
        };
        let is_stamped = header.timestamp_type() == TimestampType::LogAppendTime;
        let appended_at = is_stamped.then(|| Timestamp(header.max_timestamp()));
        let produced = Produced { base, start: self.store.bounds(id.into()).start, appended_at };
        let from = (caller.core, Publisher::Connection(caller.connection));
        self.wait(id, Waiter::Produce(caller, produced), urgency, from);
    }

    fn judge(&mut self, id: PartitionId, batch: &BatchHeader<'_>) -> Result<Verdict, StreamError> {
        let producers = &self.streams.get(id).producers;
        let verdict = producers.judge(batch)?;
        let by = Incarnation { producer: batch.producer_id(), epoch: batch.producer_epoch() };
        let allowed = match verdict {
            Verdict::New if batch.is_transactional() => {
                self.check_enlisted(Participant::Partition(id), by)
            }
            Verdict::New if producers.open_from(by.producer).is_some() => Err(TxnError::NotOpen),
            _ => Ok(()),
        };
        allowed.map(|()| verdict).map_err(|error| match error {
            TxnError::Fenced => StreamError::StaleEpoch,
            _ => StreamError::OutsideTransaction,
        })
    }

    /// Never refuses: the publisher's core has admitted the message on behalf of all its streams.
    pub(in crate::engine) fn collect(&mut self, incoming: &Incoming<'_>, from: (Core, Publisher)) {
        let (id, streams) = (incoming.partition, &mut self.streams);
        // Its stream was deleted while the record was on its way.
        let Some(partition) = streams.partitions.get_mut(&id) else {
            return self.settle_tickets(incoming.ticket.map(|ticket| (from.0, ticket)), true);
        };
        let urgency = partition.urgency;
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
            (Some(ticket), Some(_)) => {
                self.wait(id, Waiter::Forward(from.0, ticket), Urgency::Now, from)
            }
            (Some(ticket), None) => self.wait(id, Waiter::Publish(from.0, ticket), urgency, from),
            (None, _) => self.slow_if_behind(from),
        }
    }

    pub(super) fn seal_batch(&mut self, id: PartitionId) {
        let Some(partition) = self.streams.partitions.get_mut(&id) else { return };
        let Some(open) = partition.open.take() else { return };
        let OpenBatch { builder, mut bytes, sources } = *open;
        builder.finish(&mut bytes, Offset(0));
        if partition.stream.settings.timestamps == Timestamps::Appended {
            batch::set_log_append_time(&mut bytes, self.now.wall.0);
        }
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
        gathered > self.limits.unsynced
            || self.store.is_behind(self.limits.unsynced - gathered)
            || self.is_spool_behind()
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

    /// Answers `waiter` once all that the partition has taken so far is durable, if that is urgent.
    pub(super) fn wait(
        &mut self,
        id: PartitionId,
        waiter: Waiter,
        urgency: Urgency,
        from: (Core, Publisher),
    ) {
        self.slow_if_behind(from);
        let partition = self.streams.get(id);
        let is_forward = matches!(waiter, Waiter::Forward(..));
        let is_durable =
            partition.open.is_none() && self.store.bounds(id.into()).durable == partition.next;
        if is_durable || urgency == Urgency::Interval {
            self.answer([waiter], Ok(()));
        } else if self.store.is_stalled() && !is_forward {
            self.answer([waiter], Err(StreamError::Unknown));
        } else {
            partition.waiters.push_back((partition.next, waiter));
        }
    }

    pub(super) fn acknowledge(&mut self, id: PartitionId) {
        let durable = self.store.bounds(id.into()).durable;
        let mut waiters = std::mem::take(&mut self.streams.get(id).waiters);
        let count = waiters.partition_point(|(end, _)| *end <= durable);
        self.answer(waiters.drain(..count).map(|(_, waiter)| waiter), Ok(()));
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
            self.answer(told.into_iter().map(|(_, waiter)| waiter), Err(StreamError::Unknown));
        }
    }

    /// The partition is being deleted, and so has all that it needs.
    pub(super) fn dismiss_waiters(&mut self, id: PartitionId) {
        let waiters = std::mem::take(&mut self.streams.get(id).waiters);
        self.answer(
            waiters.into_iter().map(|(_, waiter)| waiter),
            Err(StreamError::NoSuchPartition),
        );
    }

    fn answer(
        &mut self,
        waiters: impl IntoIterator<Item = Waiter>,
        result: Result<(), StreamError>,
    ) {
        let mut produces: SmallVec<[(Caller, Produced); 4]> = SmallVec::new();
        let tickets = waiters.into_iter().filter_map(|waiter| match waiter {
            Waiter::Publish(core, ticket) | Waiter::Forward(core, ticket) => Some((core, ticket)),
            Waiter::Produce(caller, produced) => {
                produces.push((caller, produced));
                None
            }
        });
        self.settle_tickets(tickets, result != Err(StreamError::Unknown));
        for (caller, produced) in produces {
            self.reply(caller, Reply::Produced(result.clone().map(|()| produced)));
        }
    }
}
