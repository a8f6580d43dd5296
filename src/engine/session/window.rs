//! The messages that a stored session has in flight.
//!
//! An entry gets its tag, and that is synced, before it is sent: so it is sent again under the same
//! tag after any crash. Only a QoS 1 message for a client that has caught up goes out at once, since
//! that client keeps nothing of it.

use std::collections::{BTreeMap, VecDeque};

use crate::engine::deferred::Deferred;
use crate::engine::queue::{Body, Entry, Fetched, Number, Outlet, QueueId};
use crate::engine::routing::Subscriber;
use crate::engine::{
    Acknowledgement, Caller, Consumers, Custody, Engine, Loan, Reply, Tag, Verdict,
};
use crate::log::{Sequence, Urgency};
use crate::message::{Delivery, Qos};

/// The most messages in flight, whatever the client allows.
const WIDEST: u16 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Unsent,
    /// As far as is known: after a start, all are taken to be.
    Sent,
    Received,
}

#[derive(Clone, Copy, Debug)]
struct Flight {
    number: Number,
    cost: usize,
    qos: Qos,
    stage: Stage,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Window {
    /// As the client asked for it.
    pub(super) width: u16,
    flights: BTreeMap<Tag, Flight>,
    bytes: usize,
    last_tag: u16,
    /// To be sent, or sent again, in this order, each once its commit is synced.
    outgoing: VecDeque<(Tag, Number, Sequence)>,
    awaited: Sequence,
    /// Loans of messages that queues have handed over. They end once nothing waits here.
    pub owed: Vec<(Subscriber, Loan)>,
}

impl Window {
    /// Entries must come in order.
    pub fn restore(&mut self, tag: Tag, number: Number, entry: &Entry) {
        let stage = if entry.body == Body::Received { Stage::Received } else { Stage::Sent };
        self.insert(tag, number, entry, stage);
    }

    pub fn is_free(&self, tag: Tag) -> bool {
        !self.flights.contains_key(&tag)
    }

    fn insert(&mut self, tag: Tag, number: Number, entry: &Entry, stage: Stage) {
        let (cost, qos) = (entry.cost(), entry.terms.qos);
        self.flights.insert(tag, Flight { number, cost, qos, stage });
        (self.bytes, self.last_tag) = (self.bytes + cost, tag.0);
    }

    /// Lines up what must be sent again (MQTT-4.4.0-1), and returns what the client has received.
    pub(super) fn resume(&mut self) -> Vec<Tag> {
        let mut flights: Vec<_> = self.flights.iter().collect();
        flights.sort_unstable_by_key(|(_, flight)| flight.number);
        let (received, others): (Vec<_>, Vec<_>) =
            flights.into_iter().partition(|(_, flight)| flight.stage == Stage::Received);
        self.outgoing = others
            .iter()
            .map(|(tag, flight)| (**tag, flight.number, Sequence::default()))
            .collect();
        received.into_iter().map(|(tag, _)| *tag).collect()
    }

    pub(super) fn pause(&mut self) {
        (self.outgoing, self.owed) = Default::default();
        if self.flights.is_empty() {
            self.flights = BTreeMap::new();
        }
    }

    fn has_room(&self, most_bytes: usize) -> bool {
        self.flights.len() < self.width.min(WIDEST).into() && self.bytes < most_bytes
    }

    fn free_tag(&self) -> Tag {
        let mut tags = (self.last_tag + 1..=Tag::LAST.0).chain(1..).map(Tag);
        tags.find(|tag| self.is_free(*tag)).expect("the window is narrower")
    }
}

impl Engine {
    /// Takes the session's oldest waiting entry into its window, if that has room.
    fn widen(&mut self, id: QueueId, stage: Stage) -> Option<(Tag, Number)> {
        let (queue, table) = (self.queues.touch(id), self.store.table());
        let Outlet::Session(session) = &mut queue.outlet else { return None };
        if !session.window.has_room(self.limits.subscriber_queue / 2) {
            return None;
        }
        let (number, tag) = (queue.backlog.take(table)?, session.window.free_tag());
        let entry = queue.backlog.edit(number, table);
        entry.tag = Some(tag);
        session.window.insert(tag, number, entry, stage);
        Some((tag, number))
    }

    /// `delivery` is the entry that the session has just taken in.
    pub(in crate::engine) fn send_or_wake(
        &mut self,
        id: QueueId,
        delivery: &mut Delivery<'_>,
        consumers: &mut impl Consumers,
    ) {
        let (queue, table) = (self.queues.touch(id), self.store.table());
        let Outlet::Session(session) = &queue.outlet else { return };
        let Some(subscriber) = session.subscriber() else { return };
        let is_next = queue.backlog.waiting.messages == 1 && session.window.outgoing.is_empty();
        let first = is_next.then(|| queue.backlog.first(table)).flatten();
        let terms = first.map(|number| &queue.backlog.get(number, table).terms);
        let grants =
            terms.filter(|terms| terms.qos == Qos::AtLeastOnce).map(|terms| terms.grants());
        let Some((grants, (tag, _))) =
            grants.and_then(|all| Some((all, self.widen(id, Stage::Sent)?)))
        else {
            return self.queues.wake(id);
        };
        let custody = Custody::Session { tag, is_repeat: false };
        if !self.deliver_held(subscriber, &grants, delivery, custody, consumers) {
            self.land(id, tag);
        }
    }

    pub(in crate::engine) fn serve_session(
        &mut self,
        id: QueueId,
        budget: usize,
        consumers: &mut impl Consumers,
    ) {
        let Some(subscriber) = self.session(id).and_then(|session| session.subscriber()) else {
            return;
        };
        while let Some((tag, number)) = self.widen(id, Stage::Unsent) {
            let sequence = self.store.next_commit(Urgency::Now);
            self.window(id).outgoing.push_back((tag, number, sequence));
        }
        if self.queues.backlog(id).waiting.messages == 0 {
            let owed = std::mem::take(&mut self.window(id).owed);
            owed.into_iter().for_each(|(subscriber, loan)| {
                self.settle(subscriber.connection, loan, Verdict::Accepted)
            });
        }
        while self.work < budget
            && let Some(&(tag, number, sequence)) = self.window(id).outgoing.front()
        {
            if sequence > self.store.committed() {
                if std::mem::replace(&mut self.window(id).awaited, sequence) != sequence {
                    self.wake_after(sequence, id);
                }
                return;
            }
            if !self.send(id, subscriber, (tag, number), consumers) {
                return;
            }
            self.window(id).outgoing.pop_front();
        }
    }

    /// Returns `false` if the message must be waited for.
    fn send(
        &mut self,
        id: QueueId,
        subscriber: Subscriber,
        (tag, number): (Tag, Number),
        consumers: &mut impl Consumers,
    ) -> bool {
        // The client may have answered what it got on its last connection.
        let flight = self.window(id).flights.get(&tag).copied();
        let Some(flight) = flight.filter(|f| f.number == number && f.stage != Stage::Received)
        else {
            return true;
        };
        let is_sent = match self.fetch_message(id, number) {
            Fetched::Later => return false,
            Fetched::Lost => {
                self.count_lost_message();
                false
            }
            Fetched::Packed(packed) => {
                let grants = self.queues.backlog(id).get(number, self.store.table()).terms.grants();
                let custody = Custody::Session { tag, is_repeat: flight.stage == Stage::Sent };
                self.deliver_packed(subscriber, &grants, &packed, custody, consumers)
            }
        };
        if is_sent {
            self.window(id).flights.insert(tag, Flight { stage: Stage::Sent, ..flight });
        } else {
            self.land(id, tag);
        }
        true
    }

    fn window(&mut self, id: QueueId) -> &mut Window {
        &mut self.session(id).expect("only a session that exists is served").window
    }

    /// Ends a flight, and removes its entry.
    fn land(&mut self, id: QueueId, tag: Tag) {
        let window = self.window(id);
        if let Some(flight) = window.flights.remove(&tag) {
            window.bytes -= flight.cost;
            self.remove_entry(id, flight.number);
            if self.queues.backlog(id).waiting.messages > 0 {
                self.queues.wake(id);
            }
        }
    }

    pub(super) fn empty_window(&mut self, id: QueueId) {
        while let Some(tag) = self.window(id).flights.keys().next().copied() {
            self.land(id, tag);
        }
    }

    /// One that does not fit the message's QoS and stage is ignored.
    pub(super) fn take_acknowledgement(
        &mut self,
        id: QueueId,
        caller: Caller,
        tag: Tag,
        acknowledgement: Acknowledgement,
    ) {
        use {Acknowledgement as Ack, Qos::*};
        let flight = self.window(id).flights.get(&tag).copied();
        match (acknowledgement, flight.map(|flight| (flight, flight.qos, flight.stage))) {
            (Ack::Taken, Some((_, AtLeastOnce, Stage::Sent)))
            | (Ack::Refused, Some((_, _, Stage::Sent)))
            | (Ack::Completed, Some((_, _, Stage::Received))) => self.land(id, tag),
            (Ack::Received, Some((flight, ExactlyOnce, Stage::Sent | Stage::Received))) => {
                let backlog = self.queues.backlog(id);
                backlog.drop_body(flight.number, self.store.table(), &mut self.spool);
                self.window(id).flights.insert(tag, Flight { stage: Stage::Received, ..flight });
                // MQTT-4.3.3-6: once it is released it must never be sent again, even after a crash.
                self.after_commit(Deferred::Reply(caller, Reply::Released(tag, true)));
            }
            (Ack::Received, _) => self.reply(caller, Reply::Released(tag, false)),
            _ => {}
        }
    }
}
