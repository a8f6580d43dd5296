//! Removes what is left of a deleted stream, and records from the start of a partition.
//!
//! A deletion is complete once the definition is gone. All else follows without a wait, and whatever
//! a crash leaves behind is removed at the next start.

use std::collections::BTreeSet;

use super::append::ForwardMark;
use super::producers::ProducerState;
use super::router::RoutingCursor;
use super::{PartitionId, StreamError, StreamId};
use crate::batch::Offset;
use crate::engine::deferred::Deferred;
use crate::engine::forwarding::Forwarder;
use crate::engine::spool::is_spool;
use crate::engine::{Caller, Engine, Reply};
use crate::log::{Change, LogId, Stored, Urgency};

impl Engine {
    pub(super) fn close_partition(&mut self, id: PartitionId) {
        self.damaged.remove(&id);
        if !self.streams.partitions.contains_key(&id) {
            return;
        }
        self.seal_batch(id);
        self.fire_all_watches(id);
        self.dismiss_waiters(id);
        let partition = self.streams.partitions.remove(&id).expect("it was just seen");
        for (caller, request, _) in partition.loading {
            let reply = request.failure(StreamError::NoSuchPartition);
            reply.into_iter().for_each(|reply| self.reply(caller, reply));
        }
        self.remove_stored(id);
    }

    fn remove_stored(&mut self, id: PartitionId) {
        self.delete_under::<ProducerState>(id);
        self.delete_under::<ForwardMark>(id);
        self.store.change(Change::delete::<RoutingCursor>(&id), Urgency::Interval);
        self.store.remove(id.into());
    }

    fn delete_under<T: Stored>(&mut self, id: PartitionId) {
        let stored = self.store.table().under::<T, _>(LogId::from(id).slot(), id);
        for change in stored.map(|(id, _)| Change::delete::<T>(&id)).collect::<Vec<_>>() {
            self.store.change(change, Urgency::Interval);
        }
    }

    /// Every stream that exists must be open.
    pub(in crate::engine) fn remove_orphans(&mut self) {
        let logs = self.store.logs().filter(|log| !is_spool(*log)).map(PartitionId::from);
        let mut orphans = self.streams.take_unopened();
        orphans.extend(logs.filter(|id| !self.streams.partitions.contains_key(id)));
        orphans.into_iter().for_each(|id| self.remove_stored(id));
        self.forget_deleted_streams(None);
    }

    /// It looks at every partition and group, so it runs once for all the streams closed in a turn.
    pub(in crate::engine) fn forget_closed_streams(&mut self) {
        let closed = std::mem::take(&mut self.streams.closed);
        if !closed.is_empty() {
            self.forget_deleted_streams(Some(&closed));
        }
    }

    /// Removes what this core keeps, for its own state, about some deleted streams or all of them. While
    /// clients are served it must be told which, since a new stream forwards before every core has it.
    fn forget_deleted_streams(&mut self, only: Option<&BTreeSet<StreamId>>) {
        self.forget_offsets_of_deleted_streams();
        let (catalog, store) = (&self.catalog, &mut self.store);
        let is_deleted =
            |stream| only.map_or(catalog.by_id(stream).is_none(), |only| only.contains(&stream));
        let is_gone =
            |by: &Forwarder| matches!(by, Forwarder::Partition(id) if is_deleted(id.stream));
        self.marks.forget(is_gone, store);
        for (id, partition) in &mut self.streams.partitions {
            for (by, _) in partition.marks.extract_if(.., |by, _| is_gone(by)) {
                store.change(Change::delete::<ForwardMark>(&(*id, by)), Urgency::Interval);
            }
        }
    }

    /// `None` is the end.
    pub(super) fn delete_before(
        &mut self,
        id: PartitionId,
        caller: Caller,
        offset: Option<Offset>,
    ) {
        let bounds = self.store.bounds(id.into());
        let offset = offset.unwrap_or(bounds.durable);
        let result = if self.store.is_damaged(id.into()) {
            Err(StreamError::Damaged)
        } else if !self.streams.get(id).stream.settings.deletes {
            Err(StreamError::OnlyCompacted)
        } else if !(Offset(0)..=bounds.durable).contains(&offset) {
            Err(StreamError::OutOfRange { start: bounds.start, end: bounds.durable })
        } else {
            self.store.hide_before(id.into(), offset);
            Ok(offset.max(bounds.start))
        };
        match result {
            Ok(_) => self.after_commit(Deferred::Reply(caller, Reply::Deleted(result))),
            Err(_) => self.reply(caller, Reply::Deleted(result)),
        }
    }
}
