//! Queues as the core of a member sees them: what its connections have joined, and the messages that
//! come for them.

use std::collections::{BTreeMap, BTreeSet};

use super::shared::Joining;
use super::{Lent, QueueId, QueueNote, Word};
use crate::engine::deferred::Deferred;
use crate::engine::routing::{Quota, Subscriber};
use crate::engine::session::Feed;
use crate::engine::{
    Caller, Channel, ConnectionId, Consumers, Custody, Engine, Grant, Group, Loan, QueueRequest,
    Reply, Verdict,
};
use crate::mesh::{CoreSet, Slot};

#[derive(Debug, Default)]
struct Joined {
    /// Of a connection without a stored session, which would have them instead.
    groups: BTreeSet<(Channel, Group)>,
    quota: Quota,
    /// The cores that may have lent it something, or made a queue for it.
    lenders: CoreSet,
}

#[derive(Debug, Default)]
pub(super) struct Memberships(BTreeMap<ConnectionId, Joined>);

impl Engine {
    pub(in crate::engine) fn join(
        &mut self,
        caller: Caller,
        channel: Channel,
        group: Group,
        (grant, window): (Grant, u16),
    ) {
        let session = self.sessions.stored(caller.connection);
        let fits = match session {
            Some(id) => self.put_feed(id, Feed::Shared(group.clone()), grant, Vec::new()).is_ok(),
            None => {
                let joined = self.queues.memberships.0.entry(caller.connection).or_default();
                let entry = (channel, group.clone());
                joined.groups.contains(&entry)
                    || (joined.quota.take(&group.filter, &self.limits)
                        && joined.groups.insert(entry))
            }
        };
        if !fits {
            return self.reply(caller, Reply::Subscribed(vec![false]));
        }
        let member = Some((Subscriber { connection: caller.connection, channel }, window));
        let joining = Joining { group, grant, member, session, token: Some(caller.token) };
        match session {
            // The owner's answer then vouches for the session's own record too.
            Some(_) => self.after_commit(Deferred::Join(Box::new(joining))),
            None => self.send_join(joining),
        }
    }

    /// Joins for a session as it is restored or resumed. Nobody waits for an answer.
    pub(in crate::engine) fn rejoin(
        &mut self,
        session: QueueId,
        group: Group,
        grant: Grant,
        member: Option<(Subscriber, u16)>,
    ) {
        self.send_join(Joining { group, grant, member, session: Some(session), token: None });
    }

    /// Joins for a session whose record is synced, as far as it still wants to.
    pub(in crate::engine) fn join_synced(&mut self, mut joining: Joining) {
        let Some(session) = joining.session else { return };
        if self.has_feed(session, Feed::Shared(joining.group.clone())) {
            (joining.member)
                .take_if(|(member, _)| self.sessions.stored(member.connection) != Some(session));
            self.send_join(joining);
        }
    }

    fn send_join(&mut self, joining: Joining) {
        let owner = self.placement.owner(joining.group.slot());
        if let Some((Subscriber { connection, .. }, _)) = joining.member {
            self.queues.memberships.0.entry(connection).or_default().lenders.set(owner, true);
        }
        self.tell_queues(owner, QueueNote::Join(Box::new(joining)));
    }

    pub(in crate::engine) fn leave(&mut self, caller: Caller, channel: Channel, group: Group) {
        let session = self.sessions.stored(caller.connection);
        let was_member = match session {
            Some(id) => self.delete_feed(id, Feed::Shared(group.clone())).is_some(),
            None => self.queues.memberships.0.get_mut(&caller.connection).is_some_and(|joined| {
                let was_member = joined.groups.remove(&(channel, group.clone()));
                was_member.then(|| joined.quota.give_back(&group.filter)).is_some()
            }),
        };
        if was_member {
            self.send_leave(
                group,
                Some(Subscriber { connection: caller.connection, channel }),
                session,
            );
        }
        // The owner must have heard, or a later publish could still be dealt to this member.
        self.barrier_before_replies();
        self.reply_once_known(caller, Reply::Unsubscribed(vec![was_member]), session.is_some());
    }

    pub(in crate::engine) fn send_leave(
        &mut self,
        group: Group,
        subscriber: Option<Subscriber>,
        session: Option<QueueId>,
    ) {
        let owner = self.placement.owner(group.slot());
        self.tell_queues(owner, QueueNote::Leave { group: Box::new(group), subscriber, session });
    }

    /// The shared subscriptions of a connection that has no stored session.
    pub(in crate::engine) fn shares_of(
        &self,
        connection: ConnectionId,
    ) -> impl Iterator<Item = &Group> {
        let joined = self.queues.memberships.0.get(&connection);
        joined.into_iter().flat_map(|joined| &joined.groups).map(|(_, group)| group)
    }

    pub(in crate::engine) fn leave_all(&mut self, connection: ConnectionId) {
        let joined = self.queues.memberships.0.remove(&connection);
        let mut lenders = joined.map(|joined| joined.lenders).unwrap_or_default();
        while let Some(core) = lenders.pop() {
            self.tell_queues(core, QueueNote::Gone(connection));
        }
    }

    pub(super) fn deliver_lent(&mut self, lent: Lent, consumers: &mut impl Consumers) {
        let Lent { subscriber, grant, loan, packed } = lent;
        if !self.queues.memberships.0.contains_key(&subscriber.connection) {
            return;
        }
        if !self.deliver_packed(subscriber, &[grant], &packed, Custody::Loan(loan), consumers) {
            self.settle(subscriber.connection, loan, Verdict::UNFIT);
        }
    }

    pub(in crate::engine) fn settle(
        &mut self,
        connection: ConnectionId,
        loan: Loan,
        verdict: Verdict,
    ) {
        let Loan { queue, channel, id, .. } = loan;
        self.tell_as_member(queue, Subscriber { connection, channel }, Word::Settle(id, verdict));
    }

    pub(in crate::engine) fn tell_as_member(
        &mut self,
        queue: QueueId,
        member: Subscriber,
        word: Word,
    ) {
        self.tell_queues(self.placement.owner(queue.slot), QueueNote::Member(queue, member, word));
    }

    /// It goes the way of the connection's settlements, and so keeps its place among them.
    pub(in crate::engine) fn ask_queue(
        &mut self,
        caller: Caller,
        asked: Box<(String, QueueRequest)>,
    ) {
        let owner = self.placement.owner(Slot::of_name(&asked.0));
        self.queues.memberships.0.entry(caller.connection).or_default().lenders.set(owner, true);
        self.tell_queues(owner, QueueNote::Ask(caller.connection, caller.token, asked));
    }
}
