//! Sessions: which connection has each client id, and the sessions that outlast their connections.
//!
//! A client is moved to the core that owns its id first, so a takeover never crosses cores. A
//! **stored** session is a queue with one consumer. What it is told is synced before it is answered.

mod feeds;
mod lifetime;
mod opening;
mod owner;
pub(super) mod request;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

pub(super) use feeds::Feed;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::deferred::Deferred;
use super::queue::{Outlet, QueueId};
use super::routing::{Quota, Subscriber};
use super::{Caller, Channel, ConnectionId, Engine, Opening, Reply, SessionRequest};
use crate::log::{Change, Kind, Stored, Urgency};
use crate::mesh::Slot;
use crate::message::Origin;

use crate::time::Instant;

/// A QoS 2 message with this id was published, and its client has not yet let go of the id.
#[derive(Serialize, Deserialize)]
struct Unreleased;

impl Stored for Unreleased {
    const KIND: Kind = Kind::Unreleased;
    type Id = (QueueId, u16);

    fn slot((session, _): &Self::Id) -> Slot {
        session.slot
    }
}

/// The little of a stored session that is not left in the table.
#[derive(Debug)]
pub(super) struct Session {
    pub client: Rc<str>,
    owner: owner::Owner,
    /// Its connection, once that has been told so.
    attached: Option<ConnectionId>,
    quota: Quota,
    pub window: window::Window,
    timers: lifetime::Timers,
}

impl Session {
    fn new(client: Rc<str>, user: Option<Arc<str>>) -> Box<Self> {
        let owner = owner::Owner::new(user);
        let (quota, window, timers) = Default::default();
        Box::new(Self { client, owner, attached: None, quota, window, timers })
    }

    pub fn subscriber(&self) -> Option<Subscriber> {
        self.attached.map(|connection| Subscriber { connection, channel: Channel(0) })
    }
}

#[derive(Debug, Default)]
pub(super) struct Sessions {
    /// The connection that has each client id, and its user.
    holders: BTreeMap<Arc<str>, (ConnectionId, Option<Arc<str>>)>,
    by_client: BTreeMap<Rc<str>, QueueId>,
    by_connection: HashMap<ConnectionId, QueueId, FixedState>,
    /// Each waits until the connection that it takes over is closed.
    opening: VecDeque<(Caller, Opening)>,
    unsynced: opening::Unsynced,
    timers: BTreeSet<(Instant, QueueId)>,
    /// For each client, how many of its stored sessions have ended and are not yet gone from disk.
    ended: BTreeMap<Rc<str>, usize>,
}

impl Sessions {
    pub fn holder(&self, client: &str) -> Option<ConnectionId> {
        self.holders.get(client).map(|(connection, _)| *connection)
    }

    /// The stored session that a connection has.
    pub fn stored(&self, connection: ConnectionId) -> Option<QueueId> {
        self.by_connection.get(&connection).copied()
    }

    /// How many are stored, and how many of those have no connection.
    pub fn counts(&self) -> (usize, usize) {
        (self.by_client.len(), self.by_client.len() - self.by_connection.len())
    }

    pub fn end_is_synced(&mut self, client: &str) {
        match self.ended.get_mut(client) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.ended.remove(client)),
        }
    }

    pub fn has_opening(&self) -> bool {
        !self.opening.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }
}

impl Engine {
    pub(super) fn session(&mut self, id: QueueId) -> Option<&mut Session> {
        match self.queues.outlet(id)? {
            Outlet::Session(session) => Some(session),
            _ => None,
        }
    }

    pub(super) fn serve_session_request(&mut self, caller: Caller, request: SessionRequest) {
        let Some(id) = self.sessions.stored(caller.connection) else { return };
        match request {
            SessionRequest::Acknowledge(tag, acknowledgement) => {
                self.take_acknowledgement(id, caller, tag, acknowledgement);
            }
            SessionRequest::Release(packet) => {
                self.store.change(Change::delete::<Unreleased>(&(id, packet)), Urgency::Now);
                // After a crash, an id that was still stored would hide the next message to use it.
                self.after_commit(Deferred::Reply(caller, Reply::Forgotten(packet)));
            }
            SessionRequest::Keep { name, grant, state } => {
                let fits = self.put_feed(id, Feed::Kept(name), grant, state).is_ok();
                self.reply_once_known(caller, Reply::Subscribed(vec![fits]), true);
            }
            SessionRequest::Update { name, state } => self.update_feed(id, name, state),
            SessionRequest::Forget(name) => {
                let was_kept = self.delete_feed(id, Feed::Kept(name)).is_some();
                self.reply_once_known(caller, Reply::Unsubscribed(vec![was_kept]), true);
            }
            SessionRequest::Farewell { life, keeps_will } => {
                self.take_farewell(id, life, keeps_will)
            }
        }
    }

    /// Whether the publisher is the client of this stored session, on any of its connections.
    pub(super) fn is_by_session(&self, (origin, client): (Origin, &str), id: QueueId) -> bool {
        origin == Origin::Mqtt && self.sessions.by_client.get(client) == Some(&id)
    }

    pub(super) fn store_unreleased(&mut self, session: QueueId, packet: u16) {
        self.store.change(Change::put(&(session, packet), &Unreleased), Urgency::Now);
    }

    fn unreleased(&self, id: QueueId) -> Vec<u16> {
        let stored = self.store.table().under::<Unreleased, _>(id.slot, id);
        stored.map(|((_, packet), _)| packet).collect()
    }
}
