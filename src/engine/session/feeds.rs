//! The subscriptions of stored sessions. They live in the table, and are in force from the moment
//! that they are made; their connection holds deliveries back until it has answered its client.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::engine::queue::QueueId;
use crate::engine::routing::Recipient;
use crate::engine::{Caller, Engine, Grant, Group, Reply};
use crate::log::{Change, Kind, StorageError, Stored, Urgency};
use crate::mesh::Slot;
use crate::message::Qos;

/// The order is on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::engine) enum Feed {
    Topic(String),
    Shared(Group),
    /// One that the protocol serves itself, under this name.
    Kept(String),
}

impl Feed {
    fn filter(&self) -> &str {
        match self {
            Feed::Topic(filter) | Feed::Kept(filter) | Feed::Shared(Group { filter, .. }) => filter,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct Subscription {
    pub grant: Grant,
    /// The protocol's own, for one that it serves.
    #[serde(with = "serde_bytes")]
    pub state: Vec<u8>,
}

impl Stored for Subscription {
    const KIND: Kind = Kind::Subscription;
    type Id = (QueueId, Feed);

    fn slot((session, _): &Self::Id) -> Slot {
        session.slot
    }
}

pub(in crate::engine) struct OverQuota;

impl Engine {
    pub(super) fn restore_feeds(&mut self) -> Result<(), StorageError> {
        for ((id, feed), Subscription { grant, .. }) in self.store.table().all::<Subscription>()? {
            let Some(session) = self.session(id) else { continue };
            session.quota.add(feed.filter());
            match feed {
                Feed::Topic(filter) => {
                    self.reroute(&filter.into(), Recipient::Queue(id), None, Some(grant));
                }
                Feed::Shared(group) => self.rejoin(id, group, grant, None),
                Feed::Kept(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn feeds(&self, id: QueueId) -> impl Iterator<Item = (Feed, Subscription)> {
        let stored = self.store.table().under::<Subscription, _>(id.slot, id);
        stored.map(|((_, feed), subscription)| (feed, subscription))
    }

    /// The filters through which messages enter the session's backlog.
    pub(in crate::engine) fn stored_filters(&self, id: QueueId) -> impl Iterator<Item = Box<str>> {
        self.feeds(id).filter_map(|(feed, subscription)| match feed {
            Feed::Topic(filter) if subscription.grant.qos > Qos::AtMostOnce => Some(filter.into()),
            _ => None,
        })
    }

    pub(in crate::engine) fn topic_filters(&self, id: QueueId) -> impl Iterator<Item = String> {
        self.feeds(id).filter_map(|(feed, _)| match feed {
            Feed::Topic(filter) => Some(filter),
            _ => None,
        })
    }

    pub(in crate::engine) fn has_feed(&self, id: QueueId, feed: Feed) -> bool {
        self.store.table().len_of::<Subscription>(&(id, feed)).is_some()
    }

    /// Returns the grant that it replaces.
    pub(in crate::engine) fn put_feed(
        &mut self,
        id: QueueId,
        feed: Feed,
        grant: Grant,
        state: Vec<u8>,
    ) -> Result<Option<Grant>, OverQuota> {
        let (key, limits) = ((id, feed), self.limits.clone());
        let old = self.store.table().get::<Subscription>(&key).map(|old| old.grant);
        let session = self.session(id).ok_or(OverQuota)?;
        if old.is_none() && !session.quota.take(key.1.filter(), &limits) {
            return Err(OverQuota);
        }
        self.store.change(Change::put(&key, &Subscription { grant, state }), Urgency::Interval);
        Ok(old)
    }

    pub(super) fn update_feed(&mut self, id: QueueId, name: String, state: Vec<u8>) {
        let key = (id, Feed::Kept(name));
        if let Some(Subscription { grant, .. }) = self.store.table().get(&key) {
            self.store.change(Change::put(&key, &Subscription { grant, state }), Urgency::Interval);
        }
    }

    pub(in crate::engine) fn delete_feed(&mut self, id: QueueId, feed: Feed) -> Option<Grant> {
        let key = (id, feed);
        let Subscription { grant, .. } = self.store.table().get(&key)?;
        self.session(id)?.quota.give_back(key.1.filter());
        self.store.change(Change::delete::<Subscription>(&key), Urgency::Interval);
        if let Feed::Topic(filter) = key.1 {
            self.catch_ups.cancel(Recipient::Queue(id), &filter);
            self.reroute(&filter.into(), Recipient::Queue(id), Some(grant), None);
        }
        Some(grant)
    }

    pub(super) fn delete_feeds(&mut self, id: QueueId) {
        for (feed, _) in self.feeds(id).collect::<Vec<_>>() {
            if let Feed::Shared(group) = &feed {
                self.send_leave(group.clone(), None, Some(id));
            }
            self.delete_feed(id, feed);
        }
    }

    pub(in crate::engine) fn subscribe_session(
        &mut self,
        id: QueueId,
        caller: Caller,
        filters: Vec<(String, Grant)>,
    ) {
        let subscribe = |(filter, grant): (String, Grant)| {
            let routed = Rc::from(&filter[..]);
            let old = self.put_feed(id, Feed::Topic(filter), grant, Vec::new());
            old.map(|old| {
                self.reroute(&routed, Recipient::Queue(id), old, Some(grant));
                self.send_retained_if_asked(Recipient::Queue(id), routed, grant, old.is_none());
            })
            .is_ok()
        };
        let results = filters.into_iter().map(subscribe).collect();
        self.answer_for_filters(id, caller, Reply::Subscribed(results));
    }

    pub(in crate::engine) fn unsubscribe_session(
        &mut self,
        id: QueueId,
        caller: Caller,
        filters: Vec<String>,
    ) {
        let found = |filter| self.delete_feed(id, Feed::Topic(filter)).is_some();
        let results = filters.into_iter().map(found).collect();
        self.answer_for_filters(id, caller, Reply::Unsubscribed(results));
    }

    fn answer_for_filters(&mut self, id: QueueId, caller: Caller, reply: Reply) {
        // What a full session refuses follows its filters.
        self.stop_refusing(id);
        self.refuse_if_full(id);
        self.reply_once_known(caller, reply, true);
    }
}
