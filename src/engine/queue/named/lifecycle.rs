//! Creates, restores and deletes named queues, and keeps every core's list of them in step.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    ConsumerNews, Listing, ListingChange, Named, QueueError, QueueKind, QueueReply, QueueSpec,
    Verdict,
};
use crate::engine::queue::{Outlet, QueueId};
use crate::engine::routing::Recipient;
use crate::engine::{Caller, ConnectionId, Engine, Grant, Note, Reply};
use crate::log::{Change, Kind, StorageError, Stored, Urgency};
use crate::mesh::{Core, Slot};
use crate::message::Qos;

#[derive(Serialize, Deserialize)]
struct StoredQueue {
    name: String,
    spec: QueueSpec,
}

impl Stored for StoredQueue {
    const KIND: Kind = Kind::Queue;
    type Id = QueueId;

    fn slot(id: &QueueId) -> Slot {
        id.slot
    }
}

impl Engine {
    /// What any broker would find wrong with such a queue, whatever it holds.
    pub fn check_queue(name: &str, spec: &QueueSpec) -> Result<(), QueueError> {
        spec.check(name)
    }

    pub(in crate::engine::queue) fn restore_named(&mut self) -> Result<(), StorageError> {
        let mut stored = self.store.table().all::<StoredQueue>()?;
        stored.sort_unstable_by_key(|(id, _)| *id);
        for (id, StoredQueue { mut name, mut spec }) in stored {
            // A repair may have lost the end of an earlier one, and neither's messages may be dropped.
            if self.catalog.queues.get(&name).is_some() {
                (name, spec) = (format!("recovered-{id}"), QueueSpec::default());
            }
            let named = Named::new(Arc::new(Listing { id, name, spec }));
            self.open_named(named.ok_or(StorageError::Unreadable(Kind::Queue as u8))?);
        }
        Ok(())
    }

    pub(super) fn check_new_queue(&self, name: &str, spec: &QueueSpec) -> Result<(), QueueError> {
        spec.check(name)?;
        if !self.catalog.queues.has_room_for(name, spec, &self.limits) {
            Err(QueueError::TooManyQueues)
        } else if spec.is_durable() && !self.store.is_available() {
            Err(QueueError::DiskUnavailable)
        } else {
            Ok(())
        }
    }

    pub(super) fn create_for(
        &mut self,
        caller: Caller,
        name: &str,
        spec: QueueSpec,
    ) -> Result<QueueId, QueueError> {
        self.check_new_queue(name, &spec)?;
        let is_temporary = spec.kind == QueueKind::Temporary;
        let (id, creator) = (self.create_named(name, spec), (caller.core, caller.connection));
        if is_temporary {
            self.the(id).creator = Some(creator);
            self.queues.register.temporary.insert((creator, id));
        }
        Ok(id)
    }

    /// The name is free, and both it and `spec` are valid.
    pub(super) fn create_named(&mut self, name: &str, spec: QueueSpec) -> QueueId {
        let id = self.new_queue_id(Slot::of_name(name));
        let listing = Arc::new(Listing { id, name: name.into(), spec: spec.clone() });
        let mut named = Named::new(listing).expect("the selector was checked");
        if spec.is_durable() {
            let change = Change::put(&id, &StoredQueue { name: name.into(), spec });
            named.defined_by = self.store.change(change, Urgency::Now);
        }
        self.open_named(named);
        self.barrier_before_replies();
        id
    }

    fn open_named(&mut self, named: Box<Named>) {
        let listing = named.listing.clone();
        self.queues.insert(listing.id, Outlet::Named(named));
        self.route_named(&listing, true);
        self.change_listings(ListingChange::Added(listing));
    }

    fn route_named(&mut self, Listing { id, spec, .. }: &Listing, is_wanted: bool) {
        let qos = if spec.is_durable() { Qos::ExactlyOnce } else { Qos::AtMostOnce };
        let grant = Some(Grant { qos, ..Grant::default() });
        let (old, new) = if is_wanted { (None, grant) } else { (grant, None) };
        for filter in &spec.filters {
            self.reroute(&filter[..].into(), Recipient::Queue(*id), old, new);
        }
    }

    pub(in crate::engine::queue) fn change_listings(&mut self, change: ListingChange) {
        self.tell_others(|| Note::Listing(change.clone()));
        self.apply_listing_change(change);
    }

    /// Tells `caller` that the queue exists, once a later publish on any core would find it.
    pub(super) fn confirm_listing(&mut self, id: QueueId, caller: Caller) {
        let committed = self.store.committed();
        let Named { listing, defined_by, .. } = self.the(id);
        let is_unsynced = *defined_by > committed;
        let reply = Reply::Queue(Box::new(Ok(QueueReply::Listed(listing.clone()))));
        self.reply_once_known(caller, reply, is_unsynced);
    }

    pub(super) fn delete_named(
        &mut self,
        id: QueueId,
        if_unused: bool,
        caller: Caller,
    ) -> Result<(), QueueError> {
        if if_unused && self.the(id).members.staying() > 0 {
            return Err(QueueError::InUse);
        }
        let (is_durable, messages) =
            (self.the(id).listing.spec.is_durable(), self.queues.backlog(id).all.messages);
        self.end_named(id);
        let reply = Reply::Queue(Box::new(Ok(QueueReply::Removed(messages))));
        self.reply_once_known(caller, reply, is_durable);
        Ok(())
    }

    pub(super) fn end_named(&mut self, id: QueueId) {
        let listing = self.the(id).listing.clone();
        let is_durable = listing.spec.is_durable();
        self.route_named(&listing, false);
        self.stop_refusing(id);
        self.change_listings(ListingChange::Removed(listing));
        self.barrier_before_replies();
        if is_durable {
            self.store.change(Change::delete::<StoredQueue>(&id), Urgency::Now);
        }
        for borrower @ (core, subscriber) in self.the(id).members.all() {
            let token =
                self.remove_consumer(id, borrower, Verdict::FAILED).expect("it was just seen");
            let caller = Caller { core, connection: subscriber.connection, token };
            let news = Reply::Consumer(subscriber.channel, ConsumerNews::QueueDeleted);
            self.reply_once_known(caller, news, is_durable);
        }
        self.abandon_inspections(id);
        self.cancel_timer(id);
        while let Some((number, _)) = self.the(id).dying.pop_front() {
            self.queues.backlog(id).put_back(number, self.store.table());
        }
        if let Some(creator) = self.the(id).creator {
            self.queues.register.temporary.remove(&(creator, id));
        }
        self.close_queue(id);
    }

    pub(in crate::engine::queue) fn end_temporary_queues(&mut self, creator: (Core, ConnectionId)) {
        while let Some(&(found, id)) =
            self.queues.register.temporary.range((creator, QueueId::FIRST)..).next()
            && found == creator
        {
            self.end_named(id);
        }
    }
}
