//! What the engines of two cores tell each other, as plain data, and which part each note is for.

use super::access::PolicyChange;
use super::barrier::Barrier;
use super::parcel::Parcel;
use super::pressure::{Bottleneck, Publisher};
use super::queue::QueueNote;
use super::retained::Page;
use super::routing::{Interest, Recipient};
use super::stream::{PartitionId, StreamNote};
use super::ticket::TicketId;
use super::txn::TxnNote;
use super::{Caller, ConnectionId, Consumers, Engine, Event, ListingChange, Reply, Request, Token};
use crate::mesh::Core;

#[derive(Debug)]
pub enum Note {
    /// Messages. They spend the sender's credit.
    Parcel(Box<Parcel>),
    /// An emptied parcel, with the credit that it took.
    Returned {
        parcel: Box<Parcel>,
        is_urgent: bool,
    },
    /// Records that were sent under these tickets are synced, or else their write failed.
    Settled {
        tickets: Vec<TicketId>,
        is_stored: bool,
    },
    /// One more, or one fewer, of the things that this publisher feeds is behind.
    Hold {
        publisher: Publisher,
        is_held: bool,
    },
    Interest {
        interest: Interest,
        is_wanted: bool,
    },
    /// One more, or one fewer, full queue refuses what matches this filter.
    Refusing {
        filter: Box<str>,
        is_refused: bool,
    },
    Queues(Vec<QueueNote>),
    Listing(ListingChange),
    Policy(Box<PolicyChange>),
    Ping(Barrier),
    Pong(Barrier),
    /// For the owner of the state.
    Request {
        connection: ConnectionId,
        token: Token,
        request: Request,
    },
    Reply {
        connection: ConnectionId,
        token: Token,
        reply: Reply,
    },
    Stream(StreamNote),
    Transaction(Box<TxnNote>),
    /// Whether the sender's disk takes messages.
    Available(bool),
    /// The sender's spool is damaged, so its queues take no more.
    SpoolDamaged,
    Damaged(PartitionId),
    /// Whether the sender has used up its share of the limit on retained messages.
    RetainedFull(bool),
    /// Confirmed once the retained messages that the receiver has published are with their owners.
    SettleRetained(Barrier),
    RetainedSettled(Barrier),
    /// `serial` tells one scan of a subscriber from the next.
    ReadRetained {
        recipient: Recipient,
        serial: u64,
        filter: Box<str>,
        from: String,
    },
    Retained {
        recipient: Recipient,
        serial: u64,
        page: Page,
    },
    /// For the first core: the sender has finished a round of the start.
    Ready,
    /// Every core has.
    NextRound,
}

impl Note {
    /// Whether a core that sleeps must be woken for it.
    pub fn is_urgent(&self) -> bool {
        !matches!(self, Note::Returned { is_urgent: false, .. })
    }
}

impl Engine {
    /// The note is handled in [`handle_note`](Self::handle_note).
    pub fn receive(&mut self, from: Core, note: Note) {
        self.inbox.push_back((from, note));
    }

    /// Handles the oldest note, unless there is none or `work` has reached `budget`. The rest keep
    /// their order, and their senders' credit bounds them.
    pub fn handle_note(&mut self, budget: usize, consumers: &mut impl Consumers) -> bool {
        let Some((from, note)) = self.inbox.pop_front_if(|_| self.work < budget) else {
            return false;
        };
        let here = self.placement.here();
        match note {
            Note::Parcel(mut parcel) => {
                if self.unpack(from, &mut parcel, budget, consumers) {
                    self.post.give_back(from, parcel);
                } else {
                    self.inbox.push_front((from, Note::Parcel(parcel)));
                }
            }
            Note::Returned { parcel, .. } => {
                if self.post.take_back(from, parcel) {
                    self.release(Bottleneck::Mesh(from));
                }
            }
            Note::Settled { tickets, is_stored } => {
                tickets.into_iter().for_each(|ticket| self.settle_ticket(ticket, is_stored));
            }
            Note::Hold { publisher, is_held } => self.tell_hold(here, publisher, is_held),
            Note::Interest { interest, is_wanted } => {
                self.routes.set_interest(from, interest, is_wanted)
            }
            Note::Refusing { filter, is_refused } => self.routes.count_refusal(&filter, is_refused),
            Note::Queues(notes) => {
                notes.into_iter().for_each(|note| self.handle_queue_note(from, note, consumers));
            }
            Note::Listing(change) => self.apply_listing_change(change),
            Note::Policy(change) => self.adopt_policy(*change),
            Note::Ping(barrier) => self.post.send(from, Note::Pong(barrier)),
            Note::Pong(barrier) => self.barriers.answered(barrier),
            Note::Request { connection, token, request } => {
                self.ask(here, Caller { core: from, connection, token }, request);
            }
            Note::Reply { connection, token, reply } => {
                self.events.push_back(Event::Reply { connection, token, reply });
            }
            Note::Stream(note) => self.handle_stream_note(note),
            Note::Transaction(note) => self.handle_txn_note(from, *note),
            Note::Available(is_available) => self.unavailable.set(from, !is_available),
            Note::SpoolDamaged => self.damaged_spools.set(from, true),
            Note::Damaged(partition) => drop(self.damaged.insert(partition)),
            Note::RetainedFull(is_full) => self.shelf.full.set(from, is_full),
            Note::SettleRetained(settlement) => self.settle_for(from, settlement),
            Note::RetainedSettled(settlement) => self.catch_ups.settlements.answered(settlement),
            Note::ReadRetained { recipient, serial, filter, from: first } => {
                let page = self.retained_page(&filter, first);
                self.post.send(from, Note::Retained { recipient, serial, page });
            }
            Note::Retained { recipient, serial, page } => {
                self.catch_ups.take_page(recipient, serial, page)
            }
            Note::Ready => self.count_ready_core(),
            Note::NextRound => self.begin_next_round(),
        }
        true
    }
}
