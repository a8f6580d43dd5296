//! The user whom a session belongs to, and what that user may have kept or published for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Session;
use super::feeds::Feed;
use crate::auth::{Action, Permit, Resource};
use crate::engine::access::rights::{self, Ruling};
use crate::engine::queue::{Outlet, QueueId};
use crate::engine::{ConnectionId, Engine, Life, Target, Will};
use crate::message::Origin;

#[derive(Debug, Default)]
pub(super) struct Owner {
    /// A session with none is anyone's, and becomes the first user's who takes it.
    pub user: Option<Arc<str>>,
    /// With the epoch that it was made in.
    permit: Option<Box<(u64, Permit)>>,
}

impl Owner {
    pub fn new(user: Option<Arc<str>>) -> Self {
        Self { user, permit: None }
    }
}

impl Engine {
    /// The user who has the client id, on a connection or in a stored session.
    pub(super) fn owner_of_client(&mut self, client: &str) -> Option<Arc<str>> {
        let live = self.sessions.holders.get(client).and_then(|(_, user)| user.clone());
        live.or_else(|| self.session(*self.sessions.by_client.get(client)?)?.owner.user.clone())
    }

    /// Whether a message on `topic` may enter the session's backlog.
    #[inline]
    pub(in crate::engine) fn session_may_receive(&mut self, id: QueueId, topic: &str) -> bool {
        if !self.catalog.policy.has_rules() {
            return true;
        }
        let Some(Outlet::Session(session)) = self.queues.outlet(id) else {
            return true;
        };
        let (Session { client, owner, .. }, epoch) = (&mut **session, self.access.epoch);
        owner.permit.take_if(|made| made.0 != epoch);
        let make =
            || Box::new((epoch, self.catalog.permit(owner.user.clone(), client, Origin::Mqtt)));
        owner.permit.get_or_insert_with(make).1.allows(Action::Subscribe, Resource::Topic, topic)
    }

    /// By the rules of today, and not those under which it was left.
    pub(super) fn publish_will_for(&mut self, will: &Will, client: &str, user: Option<&str>) {
        let permit = self.catalog.permit(user.map(Arc::from), client, Origin::Mqtt);
        match rights::publish(&permit, Target::new(will.target_kind, &will.target), &self.catalog) {
            Ok(()) => self.publish_will(will, client),
            Err(denial) => tracing::info!(?client, ?user, "a will is not published: {denial}"),
        }
    }

    /// Ends the connection's shared subscriptions that its permit no longer allows, if they are
    /// stored, and says whether it had any. It must then be closed.
    pub fn review_shares(&mut self, connection: ConnectionId, permit: &Permit) -> Ruling {
        match self.sessions.stored(connection) {
            Some(id) => self.drop_denied_shares(id, permit),
            None => self.shares_of(connection).try_for_each(|group| rights::share(permit, group)),
        }
    }

    pub(super) fn drop_denied_shares(&mut self, id: QueueId, permit: &Permit) -> Ruling {
        let mut ruling = Ok(());
        for (feed, _) in self.feeds(id).collect::<Vec<_>>() {
            if let Feed::Shared(group) = &feed
                && let Err(denial) = rights::share(permit, group)
            {
                self.send_leave(group.clone(), None, Some(id));
                self.delete_feed(id, feed);
                ruling = Err(denial);
            }
        }
        ruling
    }

    /// Without their wills. One that has a connection ends with it.
    pub(in crate::engine) fn end_sessions_of(&mut self, users: &BTreeSet<Arc<str>>) {
        let connected: BTreeSet<_> = self.sessions.by_connection.values().copied().collect();
        for id in Vec::from_iter(self.sessions.by_client.values().copied()) {
            let user = self.session(id).and_then(|session| session.owner.user.as_ref());
            if user.is_some_and(|user| users.contains(user)) {
                self.take_farewell(id, Some(Life::Seconds(0)), false);
                if !connected.contains(&id) {
                    self.end_session(id);
                }
            }
        }
    }
}
