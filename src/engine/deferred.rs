//! What must wait until a commit is synced, or until the other cores have heard.

use std::collections::VecDeque;
use std::rc::Rc;

use super::barrier::Barrier;
use super::group::GroupResult;
use super::queue::{Joining, Lent, QueueId, QueueNote};
use super::ticket::TicketId;
use super::txn::Step;
use super::{Caller, Engine, Reply};
use crate::config::SyncMode;
use crate::log::{Sequence, Urgency};
use crate::mesh::Core;

#[derive(Debug)]
pub(super) enum Deferred {
    Reply(Caller, Reply),
    /// Tells a connection that it has its stored session, and whether that was there before.
    Attach(QueueId, Caller, bool),
    /// The end of this client's stored session is synced.
    Ended(Rc<str>),
    Wake(QueueId),
    Join(Box<Joining>),
    Lend(Core, Box<Lent>),
    LeftRetiredSpools,
    Transaction(Step),
    GroupReply(Caller, Box<GroupResult>),
}

#[derive(Debug, Default)]
pub(super) struct Deferrals {
    /// Apart, so that what needs no disk never waits for one.
    after_commit: VecDeque<(Sequence, Barrier, Deferred)>,
    after_barrier: VecDeque<(Barrier, Deferred)>,
    /// Tickets, by the core that issued them. A publisher's is given up if a write fails, and a
    /// forwarder's never: it has acknowledged the message already.
    published: VecDeque<(Sequence, (Core, TicketId))>,
    forwarded: VecDeque<(Sequence, (Core, TicketId))>,
}

impl Engine {
    /// Carries `deferred` out once all that has been done so far is synced.
    pub(super) fn after_commit(&mut self, deferred: Deferred) {
        let sequence = self.store.next_commit(Urgency::Now);
        self.deferrals.after_commit.push_back((sequence, Barrier::default(), deferred));
    }

    /// Wakes a queue once `sequence` is synced, or soon after.
    pub(super) fn wake_after(&mut self, sequence: Sequence, id: QueueId) {
        self.deferrals.after_commit.push_back((sequence, Barrier::default(), Deferred::Wake(id)));
    }

    /// Replies once every core knows of this one's interests, and if `is_stored` once the change is synced.
    pub(super) fn reply_once_known(&mut self, caller: Caller, reply: Reply, is_stored: bool) {
        let (barrier, deferred) = (self.subscriptions.announced, Deferred::Reply(caller, reply));
        if is_stored {
            let sequence = self.store.next_commit(Urgency::Now);
            self.deferrals.after_commit.push_back((sequence, barrier, deferred));
        } else {
            self.deferrals.after_barrier.push_back((barrier, deferred));
        }
    }

    /// Makes such replies wait, too, for all that this turn sends.
    pub(super) fn barrier_before_replies(&mut self) {
        self.subscriptions.announced = self.barriers.next();
    }

    /// Settles a ticket once all that has been done so far is synced, or as soon as is promised.
    pub(super) fn settle_once_synced(&mut self, ticket: (Core, TicketId), is_forward: bool) {
        if self.sync == SyncMode::Interval && !is_forward {
            return self.settle_tickets([ticket], true);
        }
        let Deferrals { published, forwarded, .. } = &mut self.deferrals;
        let waiters = if is_forward { forwarded } else { published };
        waiters.push_back((self.store.next_commit(Urgency::Now), ticket));
    }

    pub(super) fn settle_synced(&mut self) {
        let committed = self.store.committed();
        for is_forward in [false, true] {
            let Deferrals { published, forwarded, .. } = &mut self.deferrals;
            let waiters = if is_forward { forwarded } else { published };
            let synced = waiters.partition_point(|(sequence, _)| *sequence <= committed);
            let tickets: Vec<_> = waiters.drain(..synced).map(|(_, ticket)| ticket).collect();
            self.settle_tickets(tickets, true);
        }
        if self.store.is_stalled() {
            let doubtful = std::mem::take(&mut self.deferrals.published);
            self.settle_tickets(doubtful.into_iter().map(|(_, ticket)| ticket), false);
        }
    }

    fn is_commit_due(&self) -> bool {
        self.deferrals.after_commit.front().is_some_and(|(sequence, barrier, _)| {
            // A session's will must be out before its successor is let in.
            *sequence <= self.store.committed()
                && self.barriers.has_passed(*barrier)
                && !self.relay.is_behind(*sequence)
        })
    }

    fn is_barrier_due(&self) -> bool {
        let next = self.deferrals.after_barrier.front();
        next.is_some_and(|(barrier, _)| self.barriers.has_passed(*barrier))
    }

    #[inline]
    pub(super) fn has_deferred_work(&self) -> bool {
        self.is_commit_due() || self.is_barrier_due()
    }

    /// Carries out the next thing that is due. Returns `false` if there is none.
    pub(super) fn run_deferred(&mut self) -> bool {
        // A reply that needs no disk is never overtaken by a later one that does.
        let next = if self.is_barrier_due() {
            self.deferrals.after_barrier.pop_front().map(|(_, deferred)| deferred)
        } else if self.is_commit_due() {
            self.deferrals.after_commit.pop_front().map(|(.., deferred)| deferred)
        } else {
            None
        };
        match next {
            Some(Deferred::Reply(caller, reply)) => self.reply(caller, reply),
            Some(Deferred::Attach(id, caller, is_resumed)) => self.attach(id, caller, is_resumed),
            Some(Deferred::Ended(client)) => self.sessions.end_is_synced(&client),
            Some(Deferred::Wake(id)) => self.queues.wake(id),
            Some(Deferred::Join(joining)) => self.join_synced(*joining),
            Some(Deferred::Lend(core, lent)) => self.tell_queues(core, QueueNote::Lend(*lent)),
            Some(Deferred::LeftRetiredSpools) => self.announce_leaving_retired_spools(),
            Some(Deferred::Transaction(step)) => self.take_step(step),
            Some(Deferred::GroupReply(caller, result)) => self.release_group_reply(caller, *result),
            None => return false,
        }
        true
    }
}
