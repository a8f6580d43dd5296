//! What the core of a queue and the cores of its consumers tell each other.
//!
//! A turn's notes for one core travel together and keep their order. Those for the core itself take
//! the same way, so that no code cares where the other end is.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::shared::Joining;
use super::{Borrower, Lent, Number, QueueId};
use crate::engine::relay::Handover;
use crate::engine::routing::Subscriber;
use crate::engine::spool::{Page, Place, Reader};
use crate::engine::{ConnectionId, Consumers, Engine, Group, Note};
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
    Settle {
        queue: QueueId,
        number: Number,
        borrower: Borrower,
    },
    Hand(Box<Handover>),
    Read(Place, Reader),
    Page(Reader, Arc<Page>),
    /// Nothing that the sender has committed points into a retired spool.
    LeftRetiredSpools,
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
            QueueNote::Settle { queue, number, borrower } => {
                self.settle_loan(queue, number, borrower)
            }
            QueueNote::Hand(handover) => self.take_handover(from, *handover),
            QueueNote::Read(place, reader) => self.read_for((place, from, reader)),
            QueueNote::Page(reader, page) => self.give_page(self.placement.here(), reader, page),
            QueueNote::LeftRetiredSpools => self.core_left_retired_spools(),
        }
    }
}
