//! What a coordinator tells the cores of a transaction's participants.
//!
//! A participant takes a transaction's writes only while it is **enlisted**, from the coordinator's
//! word until the marker. A write that comes late can so never open a transaction that nobody ends.

use super::TxnKey;
use super::request::{Incarnation, Participant, TxnError};
use crate::engine::ticket::{Holder, TicketId};
use crate::engine::{Engine, Note};
use crate::mesh::{Core, Slot};

#[derive(Clone, Copy, Debug)]
pub struct Marker {
    pub producer: i64,
    pub epoch: i16,
    pub is_commit: bool,
}

#[derive(Debug)]
pub enum TxnNote {
    Enlist(Participant, Incarnation),
    Mark(Participant, Marker, TicketId),
}

impl Engine {
    fn tell_participant(&mut self, note: TxnNote) {
        let (TxnNote::Enlist(participant, _) | TxnNote::Mark(participant, ..)) = &note;
        let owner = match participant {
            Participant::Partition(id) => self.owner_of(*id),
            Participant::Group(name) => self.placement.owner(Slot::of_name(name)),
        };
        if owner == self.placement.here() {
            self.handle_txn_note(owner, note);
        } else {
            self.post.send(owner, Note::Transaction(Box::new(note)));
        }
    }

    pub(super) fn enlist(&mut self, by: Incarnation, participants: Vec<Participant>) {
        participants.into_iter().for_each(|each| self.tell_participant(TxnNote::Enlist(each, by)));
    }

    /// The transaction ends when the last of its markers is synced.
    pub(super) fn mark(&mut self, key: TxnKey, marker: Marker, participants: Vec<Participant>) {
        let ticket = self.issue_ticket(Holder::Transaction(key));
        for participant in participants {
            self.await_copy(ticket);
            self.tell_participant(TxnNote::Mark(participant, marker, ticket));
        }
        self.settle_ticket(ticket, true);
    }

    pub(in crate::engine) fn handle_txn_note(&mut self, from: Core, note: TxnNote) {
        match note {
            TxnNote::Enlist(participant, Incarnation { producer, epoch }) => {
                self.transactions.enlisted.insert((participant, producer), epoch);
            }
            TxnNote::Mark(participant, marker, ticket) => {
                let key = (participant, marker.producer);
                self.transactions.enlisted.remove(&key);
                match key.0 {
                    Participant::Partition(id) => self.write_marker(id, marker, (from, ticket)),
                    Participant::Group(name) => {
                        self.mark_group(&name, marker);
                        self.settle_once_synced((from, ticket), true);
                    }
                }
            }
        }
    }

    /// Whether one of this core's participants may take a transactional write.
    pub(in crate::engine) fn check_enlisted(
        &self,
        participant: Participant,
        by: Incarnation,
    ) -> Result<(), TxnError> {
        match self.transactions.enlisted.get(&(participant, by.producer)) {
            Some(epoch) if *epoch == by.epoch => Ok(()),
            Some(_) => Err(TxnError::Fenced),
            None => Err(TxnError::NotOpen),
        }
    }
}
