//! A connection takes a client id, and with it a session: a new one, or the one that is stored.

use std::collections::VecDeque;
use std::rc::Rc;

use super::feeds::Feed;
use super::owner::Owner;
use super::{Session, Sessions};
use crate::auth::Permit;
use crate::engine::deferred::Deferred;
use crate::engine::queue::{Outlet, QueueId};
use crate::engine::{
    Caller, ConnectionId, Engine, Event, Life, Opened, Opening, Reply, Resumed, Will,
};
use crate::log::{Sequence, Urgency};
use crate::mesh::Slot;
use crate::message::Origin;

/// What an opening holds in memory until it is synced, beside its client id and its will.
const OPENING_COST: usize = 128;

/// The memory that openings hold, by the commit that they wait for. A client can be made to wait, but
/// can always connect again, so past a limit it must be refused.
#[derive(Debug, Default)]
pub(super) struct Unsynced(VecDeque<(Sequence, usize)>);

impl Unsynced {
    fn add(&mut self, sequence: Sequence, cost: usize) {
        match self.0.back_mut() {
            Some((last, bytes)) if *last == sequence => *bytes += cost,
            _ => self.0.push_back((sequence, cost)),
        }
    }

    fn bytes_after(&mut self, committed: Sequence) -> usize {
        self.0.retain(|(sequence, _)| *sequence > committed);
        self.0.iter().map(|(_, bytes)| bytes).sum()
    }
}

impl Engine {
    pub(in crate::engine) fn open_session(
        &mut self,
        caller: Caller,
        mut opening: Opening,
        permit: &Permit,
    ) {
        let user = permit.user().cloned();
        if self.owner_of_client(&opening.client).is_some_and(|owner| Some(owner) != user) {
            if !permit.may_evict() {
                return self.reply(caller, Reply::Opened(Opened::Foreign));
            }
            // The other user's backlog is not this one's to read.
            opening.is_clean = true;
        }
        let old = self.sessions.holders.insert(opening.client.clone(), (caller.connection, user));
        self.events.extend(old.map(|(connection, _)| Event::TakenOver(connection)));
        self.sessions.opening.push_back((caller, opening));
    }

    /// Goes on with the oldest opening. The events before it must have been dealt with.
    pub(in crate::engine) fn finish_opening(&mut self) {
        let Some((caller, opening)) = self.sessions.opening.pop_front() else { return };
        if self.sessions.holder(&opening.client) != Some(caller.connection) {
            return;
        } else if !self.admit_opening(&opening) {
            return self.reply(caller, Reply::Opened(Opened::DiskBehind));
        }
        let Opening { client, is_clean, life, will, window } = opening;
        let user = self.sessions.holders[&client[..]].1.clone();
        let mut stored = self.sessions.by_client.get(&client[..]).copied();
        // Its timer may not have been looked at yet.
        stored.into_iter().for_each(|id| self.run_session_timers(id));
        stored.take_if(|id| self.session(*id).is_none());
        // An opening that was to evict another user's session may itself have been taken over.
        let is_foreign =
            |session: &mut Session| session.owner.user.is_some() && session.owner.user != user;
        if let Some(id) = stored.take_if(|id| is_clean || self.session(*id).is_some_and(is_foreign))
        {
            self.end_session(id);
        }
        let id = match stored {
            Some(id) => id,
            None if life == Life::Seconds(0) => {
                let reply = Reply::Opened(Opened::Passing);
                // The end of the id's last session must be synced first, and its will be out.
                return match self.sessions.ended.contains_key(&client[..]) {
                    true => self.after_commit(Deferred::Reply(caller, reply)),
                    false => self.reply(caller, reply),
                };
            }
            None if self.sessions.by_client.len() * self.placement.cores()
                >= self.limits.sessions =>
            {
                return self.reply(caller, Reply::Opened(Opened::TooMany));
            }
            None => {
                let client = Rc::<str>::from(&*client);
                let outlet = Outlet::Session(Session::new(client.clone(), None));
                let id = self.create_queue(Slot::of_name(&client), outlet);
                self.sessions.by_client.insert(client, id);
                id
            }
        };
        self.sessions.by_connection.insert(caller.connection, id);
        let session = self.session(id).expect("it was found or made");
        (session.window.width, session.owner) = (window, Owner::new(user));
        self.begin_stay(id, life, will);
        self.after_commit(Deferred::Attach(id, caller, stored.is_some()));
    }

    /// Counts an opening that will wait for the disk, unless too many do.
    fn admit_opening(&mut self, Opening { client, life, will, .. }: &Opening) -> bool {
        let Sessions { by_client, ended, unsynced, .. } = &mut self.sessions;
        if *life == Life::Seconds(0)
            && !by_client.contains_key(&client[..])
            && !ended.contains_key(&client[..])
        {
            return true;
        } else if unsynced.bytes_after(self.store.committed()) > self.limits.unsynced {
            return false;
        }
        let will_len = |will: &Will| will.target.len() + will.native.len() + will.payload.len();
        let cost = OPENING_COST + client.len() + will.as_ref().map_or(0, will_len);
        unsynced.add(self.store.next_commit(Urgency::Now), cost);
        true
    }

    pub(in crate::engine) fn attach(&mut self, id: QueueId, caller: Caller, is_present: bool) {
        if self.sessions.stored(caller.connection) != Some(id) {
            return;
        }
        let session = self.session(id).expect("a session lasts while it has a connection");
        session.attached = Some(caller.connection);
        let member = session.subscriber().zip(Some(session.window.width));
        let received = session.window.resume();
        if self.catalog.policy.has_rules() {
            let session = self.session(id).expect("it was just seen");
            let (user, client) = (session.owner.user.clone(), session.client.clone());
            let permit = self.catalog.permit(user, &client, Origin::Mqtt);
            if let Err(denial) = self.drop_denied_shares(id, &permit) {
                tracing::info!(?client, "a shared subscription is ended: {denial}");
            }
        }
        let mut kept = Vec::new();
        for (feed, terms) in self.feeds(id).collect::<Vec<_>>() {
            match feed {
                Feed::Topic(_) => {}
                Feed::Shared(group) => self.rejoin(id, group, terms.grant, member),
                Feed::Kept(name) => kept.push((name, terms.grant, terms.state)),
            }
        }
        self.spare_publishers(id);
        self.queues.wake(id);
        let resumed = Resumed { is_present, unreleased: self.unreleased(id), received, kept };
        self.reply(caller, Reply::Opened(Opened::Stored(Box::new(resumed))));
    }

    pub(in crate::engine) fn release_session(&mut self, connection: ConnectionId, client: &str) {
        if self.sessions.holder(client) == Some(connection) {
            self.sessions.holders.remove(client);
        }
        if let Some(id) = self.sessions.by_connection.remove(&connection) {
            let session = self.session(id).expect("a session lasts while it has a connection");
            session.attached = None;
            session.window.pause();
            self.end_stay(id);
        }
    }
}
