//! How long a stored session lasts without a connection, and its will.
//!
//! Both count from the moment that the connection ended, by the wall clock while the broker is down.
//! A connection that ended in a crash is taken to have lasted until the next start.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Session, Unreleased};
use crate::engine::deferred::Deferred;
use crate::engine::queue::{Outlet, QueueId};
use crate::engine::{Engine, Life, Will};
use crate::log::{Change, Kind, StorageError, Stored, Urgency};
use crate::mesh::Slot;
use crate::time::{Instant, Timestamp, earliest};

const TURN_BUDGET: usize = 1 << 20;
const SESSION_COST: usize = 1 << 10;

#[derive(Serialize, Deserialize)]
struct StoredSession {
    client: String,
    user: Option<String>,
    life: Life,
    /// `None` while it has a connection.
    left_at: Option<Timestamp>,
    will: Option<Will>,
}

impl Stored for StoredSession {
    const KIND: Kind = Kind::Session;
    type Id = QueueId;

    fn slot(id: &QueueId) -> Slot {
        id.slot
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Timers {
    will: Option<Instant>,
    end: Option<Instant>,
}

impl Timers {
    fn next(self) -> Option<Instant> {
        earliest(self.will, self.end)
    }
}

impl Engine {
    pub(in crate::engine) fn restore_sessions(&mut self) -> Result<(), StorageError> {
        let (mut sessions, mut replaced) = (self.store.table().all::<StoredSession>()?, Vec::new());
        sessions.sort_unstable_by_key(|(id, _)| *id);
        for (id, stored) in sessions {
            let client = Rc::<str>::from(&stored.client[..]);
            self.queues.insert(
                id,
                Outlet::Session(Session::new(
                    client.clone(),
                    stored.user.as_deref().map(Into::into),
                )),
            );
            replaced.extend(self.sessions.by_client.insert(client, id));
            self.start_timers(id, stored);
        }
        self.restore_feeds()?;
        // A repair may have lost the end of a client's earlier session.
        replaced.into_iter().for_each(|id| self.end_session(id));
        Ok(())
    }

    fn record(&self, id: QueueId) -> StoredSession {
        self.store.table().get(&id).expect("a session's record was read or written in this run")
    }

    fn put_record(&mut self, id: QueueId, stored: &StoredSession) {
        self.store.change(Change::put(&id, stored), Urgency::Interval);
    }

    /// A connection has the session. A will that was waiting is not published (MQTT-3.1.3-9).
    pub(super) fn begin_stay(&mut self, id: QueueId, life: Life, will: Option<Will>) {
        let Session { client, owner, .. } = self.session(id).expect("it is being opened");
        let (client, user) = (client.to_string(), owner.user.as_deref().map(Into::into));
        self.put_record(id, &StoredSession { client, user, life, left_at: None, will });
        self.set_timers(id, Timers::default());
    }

    pub(super) fn take_farewell(&mut self, id: QueueId, life: Option<Life>, keeps_will: bool) {
        let mut stored = self.record(id);
        stored.life = life.unwrap_or(stored.life);
        stored.will.take_if(|_| !keeps_will);
        self.put_record(id, &stored);
    }

    pub(super) fn end_stay(&mut self, id: QueueId) {
        self.start_timers(id, self.record(id));
        self.run_session_timers(id);
    }

    fn start_timers(&mut self, id: QueueId, mut stored: StoredSession) {
        let now = self.now;
        if stored.left_at.is_none() {
            stored.left_at = Some(now.wall);
            self.put_record(id, &stored);
        }
        let away = stored.left_at.map_or(0, |left| now.wall.0.saturating_sub(left.0).max(0));
        let after = |seconds: u32| {
            let span = Duration::from_secs(seconds.into());
            now.instant + span.saturating_sub(Duration::from_millis(away as u64))
        };
        let life = match stored.life {
            Life::Seconds(seconds) => Some(seconds),
            Life::Unlimited => None,
        };
        // The limit may have been lowered since the session was stored.
        let end = life.into_iter().chain(self.limits.session_life).min().map(after);
        self.set_timers(id, Timers { will: stored.will.map(|will| after(will.delay)), end });
    }

    fn set_timers(&mut self, id: QueueId, timers: Timers) {
        let Some(session) = self.session(id) else { return };
        if let Some(due) = std::mem::replace(&mut session.timers, timers).next() {
            self.sessions.timers.remove(&(due, id));
        }
        self.sessions.timers.extend(timers.next().map(|due| (due, id)));
    }

    pub(in crate::engine) fn expire_sessions(&mut self) {
        let budget = self.work + TURN_BUDGET;
        while self.is_serving
            && self.work < budget
            && let Some(&(due, id)) = self.sessions.timers.first()
            && due <= self.now.instant
        {
            self.work += SESSION_COST;
            self.run_session_timers(id);
        }
    }

    pub(super) fn run_session_timers(&mut self, id: QueueId) {
        let now = self.now.instant;
        let Some(timers) = self.session(id).map(|session| session.timers) else { return };
        if timers.end.is_some_and(|due| due <= now) {
            self.end_session(id);
        } else if timers.will.is_some_and(|due| due <= now) {
            let mut stored = self.record(id);
            stored.will.take().into_iter().for_each(|will| {
                self.publish_will_for(&will, &stored.client, stored.user.as_deref())
            });
            self.put_record(id, &stored);
            self.set_timers(id, Timers { will: None, ..timers });
        }
    }

    /// Removes all that the session has, and publishes a will that was waiting (MQTT-3.1.2-8).
    pub(super) fn end_session(&mut self, id: QueueId) {
        let stored = self.record(id);
        self.set_timers(id, Timers::default());
        self.delete_feeds(id);
        for packet in self.unreleased(id) {
            self.store.change(Change::delete::<Unreleased>(&(id, packet)), Urgency::Interval);
        }
        self.store.change(Change::delete::<StoredSession>(&id), Urgency::Interval);
        self.empty_window(id);
        self.close_queue(id);
        stored
            .will
            .iter()
            .for_each(|will| self.publish_will_for(will, &stored.client, stored.user.as_deref()));
        if self.sessions.by_client.get(&stored.client[..]) == Some(&id)
            && let Some((client, _)) = self.sessions.by_client.remove_entry(&stored.client[..])
        {
            *self.sessions.ended.entry(client.clone()).or_default() += 1;
            self.after_commit(Deferred::Ended(client));
        }
    }
}
