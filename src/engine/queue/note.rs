//! What the core of a queue and the cores of its consumers tell each other.
//!
//! A turn's notes for one core travel together and keep their order. Those for the core itself take
//! the same way, so that no code cares where the other end is.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::shared::Joining;
use super::{Borrower, Lent, LoanId, QueueId};
use crate::engine::relay::Handover;
use crate::engine::routing::Subscriber;
use crate::engine::spool::{Page, Place, Reader};
use crate::engine::{
    Caller, Channel, ConnectionId, ConsumerNews, Consumers, Credit, Engine, Event, Group, Note,
    QueueRequest, Reply, Token, Verdict,
};
use crate::mesh::Core;

#[derive(Debug)]
pub enum QueueNote {
    Join(Box<Joining>),
    /// The connection takes no more, and the session wants no more kept.
    Leave {
        group: Box<Group>,
        subscriber: Option<Subscriber>,
        session: Option<QueueId>,
    },
    /// What the connection had not finished with is for others.
    Gone(ConnectionId),
    Lend(Lent),
    Member(QueueId, Subscriber, Word),
    /// For the named queue of this name.
    Ask(ConnectionId, Token, Box<(String, QueueRequest)>),
    News(Subscriber, Token, ConsumerNews),
    Hand(Box<Handover>),
    Read(Place, Reader),
    Page(Reader, Arc<Page>),
    /// The page that the queue asked for will never come.
    Damaged(QueueId),
    /// Nothing that the sender has committed points into a retired spool.
    LeftRetiredSpools,
}

/// What a member says to its queue, which may have gone.
#[derive(Debug)]
pub enum Word {
    Settle(LoanId, Verdict),
    Credit(Credit),
    Cancel,
}

#[derive(Debug, Default)]
pub(super) struct Notes {
    own: VecDeque<QueueNote>,
    outgoing: BTreeMap<Core, Vec<QueueNote>>,
}

impl Notes {
    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }
}

impl Engine {
    pub(in crate::engine) fn tell_queues(&mut self, core: Core, note: QueueNote) {
        if core == self.placement.here() {
            self.queues.notes.own.push_back(note);
        } else {
            self.queues.notes.outgoing.entry(core).or_default().push(note);
        }
    }

    pub(in crate::engine) fn post_queue_notes(&mut self) {
        while let Some((core, notes)) = self.queues.notes.outgoing.pop_first() {
            self.post.send(core, Note::Queues(notes));
        }
    }

    pub(super) fn handle_own_queue_notes(&mut self, consumers: &mut impl Consumers) {
        while let Some(note) = self.queues.notes.own.pop_front() {
            self.handle_queue_note(self.placement.here(), note, consumers);
        }
    }

    pub(in crate::engine) fn handle_queue_note(
        &mut self,
        from: Core,
        note: QueueNote,
        consumers: &mut impl Consumers,
    ) {
        match note {
            QueueNote::Join(joining) => self.admit_member(from, *joining),
            QueueNote::Leave { group, subscriber, session } => {
                self.dismiss_member(
                    &group,
                    subscriber.map(|subscriber| (from, subscriber)),
                    session,
                );
            }
            QueueNote::Gone(connection) => self.reclaim_from(from, connection),
            QueueNote::Lend(lent) => self.deliver_lent(lent, consumers),
            QueueNote::Member(queue, member, word) => self.hear_member(queue, (from, member), word),
            QueueNote::Ask(connection, token, asked) => {
                self.serve_queue_request(
                    Caller { core: from, connection, token },
                    &asked.0,
                    asked.1,
                );
            }
            QueueNote::News(Subscriber { connection, channel }, token, news) => {
                let reply = Reply::Consumer(channel, news);
                self.events.push_back(Event::Reply { connection, token, reply });
            }
            QueueNote::Hand(handover) => self.take_handover(from, *handover),
            QueueNote::Read(place, reader) => self.read_for((place, from, reader)),
            QueueNote::Page(reader, page) => self.give_page(self.placement.here(), reader, page),
            QueueNote::Damaged(queue) => self.queue_meets_damage(queue),
            QueueNote::LeftRetiredSpools => self.core_left_retired_spools(),
        }
    }

    fn hear_member(&mut self, id: QueueId, borrower: Borrower, word: Word) {
        match word {
            Word::Settle(loan, verdict) if self.named(id).is_some() => {
                self.settle_named(id, loan, borrower, verdict);
            }
            Word::Settle(loan, _) => self.settle_shared(id, loan, borrower),
            Word::Credit(credit) => self.take_credit(id, borrower, credit),
            Word::Cancel => self.cancel_consumer(id, borrower),
        }
    }

    pub(super) fn forget_member(&mut self, member: Borrower, id: QueueId) {
        self.queues.by_member.remove(&(member, id));
    }

    fn reclaim_from(&mut self, core: Core, connection: ConnectionId) {
        let [first, last] =
            [0, u32::MAX].map(|at| (core, Subscriber { connection, channel: Channel(at) }));
        while let Some(&(member, id)) =
            self.queues.by_member.range((first, QueueId::FIRST)..).next()
            && member <= last
        {
            if self.named(id).is_some() {
                self.part_with(id, member);
            } else {
                self.recall_loans(id, member);
                self.review_shared(id);
            }
        }
        self.end_temporary_queues((core, connection));
    }
}
