//! Transactions as a partition sees them: its markers, and how far it is stable.
//!
//! A transaction holds the **stable** offset at its first record until its marker is synced. Readers
//! of committed records, the router, retention and compaction all stop there.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::PartitionId;
use super::append::Waiter;
use crate::batch::{self, Offset};
use crate::engine::pressure::Publisher;
use crate::engine::ticket::TicketId;
use crate::engine::txn::Marker;
use crate::engine::{Engine, Isolation};
use crate::log::{Aborted, Read, Urgency};
use crate::mesh::Core;

/// The first offset of each transaction that is not settled, and the end of its marker if it has one.
#[derive(Debug, Default)]
pub(super) struct Unstable(BTreeMap<Offset, Option<Offset>>);

impl Unstable {
    pub fn open(&mut self, first: Offset) {
        self.0.insert(first, None);
    }

    pub fn stable(&mut self, durable: Offset) -> Offset {
        while let Some(first) = self.0.first_entry() {
            if first.get().is_none_or(|end| end > durable) {
                return durable.min(*first.key());
            }
            first.remove();
        }
        durable
    }
}

impl Engine {
    pub(super) fn stable(&mut self, id: PartitionId) -> Offset {
        let durable = self.store.bounds(id.into()).durable;
        self.streams.get(id).unstable.stable(durable)
    }

    /// Where the records end that a reader may see.
    pub(super) fn visible_end(&mut self, id: PartitionId, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.store.bounds(id.into()).durable,
            Isolation::Committed | Isolation::Filtered => self.stable(id),
        }
    }

    /// Reads as the store does, and also returns the aborted transactions that the reader must skip.
    pub(super) fn read_isolated(
        &mut self,
        id: PartitionId,
        (from, max_bytes): (Offset, usize),
        isolation: Isolation,
    ) -> (Read, Vec<Aborted>) {
        let end = self.visible_end(id, isolation);
        let mut read = self.store.read_before(id.into(), from..end, max_bytes);
        let mut aborted = Vec::new();
        if let Read::Ready { chunks, next } = &mut read
            && isolation != Isolation::Uncommitted
            && !chunks.is_empty()
        {
            aborted = self.store.aborted_within(id.into(), from..*next);
            if isolation == Isolation::Filtered {
                *chunks = committed(std::mem::take(chunks), std::mem::take(&mut aborted));
            }
        }
        (read, aborted)
    }

    /// Ends the producer's transaction here, whether or not it wrote anything.
    pub(in crate::engine) fn write_marker(
        &mut self,
        id: PartitionId,
        marker: Marker,
        (core, ticket): (Core, TicketId),
    ) {
        if !self.streams.partitions.contains_key(&id) {
            return self.settle_tickets([(core, ticket)], true);
        }
        self.seal_batch(id);
        let partition = self.streams.partitions.get_mut(&id).expect("it was just seen");
        let at = partition.next;
        partition.next += 1;
        let (first, mut changes) =
            partition.producers.end_transaction(id, marker, self.now, self.limits.producers);
        if let Some(first) = first {
            partition.unstable.0.insert(first, Some(partition.next));
            if !marker.is_commit {
                let stable_after = partition.unstable.0.iter().find(|(_, end)| end.is_none());
                let stable_after = stable_after.map_or(partition.next, |(first, _)| *first);
                let aborted =
                    Aborted { producer: marker.producer, first, marker: at, stable_after };
                changes.push(self.store.note_aborted(id.into(), aborted));
            }
        }
        let batch = batch::marker(marker.producer, marker.epoch, marker.is_commit, self.now.wall.0);
        self.store.append(id.into(), batch[..].into(), changes, Urgency::Now);
        self.wait(id, Waiter::Forward(core, ticket), Urgency::Now, (core, Publisher::Broker));
    }
}

/// Leaves out markers, and the batches of these transactions.
fn committed(chunks: Vec<Bytes>, aborted: Vec<Aborted>) -> Vec<Bytes> {
    let aborted: BTreeMap<_, _> =
        aborted.into_iter().map(|each| ((each.producer, each.first), each.marker)).collect();
    let mut kept = Vec::with_capacity(chunks.len());
    for chunk in chunks {
        let (mut start, mut end) = (0, 0);
        for batch in batch::batches(&chunk).flatten() {
            if batch.is_control() || batch.is_among(&aborted) {
                kept.extend((start < end).then(|| chunk.slice(start..end)));
                start = end + batch.total_len();
            }
            end += batch.total_len();
        }
        kept.extend((start < end).then(|| chunk.slice(start..end)));
    }
    kept
}
