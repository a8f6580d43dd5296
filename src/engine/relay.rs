//! Publishes a message exactly once, in one step with a change to this core's own state.
//!
//! The message is committed with that change, forwarded under its number, and kept until every
//! destination has confirmed it. A stored session's QoS 2 publishes and its will go this way, and so
//! does a message that passes from a queue to a session, or to a dead-letter queue.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::forwarding::{Forwarder, Numbered, Use};
use super::pressure::Publisher;
use super::publish::Passage;
use super::queue::{Intake, Lent, QueueId, QueueNote, Terms};
use super::routing::Subscriber;
use super::stream::StreamId;
use super::ticket::{Holder, TicketId};
use super::{ConnectionId, Consumers, Death, Engine, Event, Loan, Outcome, Token};
use crate::batch::Offset;
use crate::log::{Change, Kind, Sequence, StorageError, Store, Stored, Table, Urgency};
use crate::mesh::{Core, Slot};
use crate::message::Message;

const TURN_BUDGET: usize = 2 << 20;
const MESSAGE_COST: usize = 256;

/// The order is on disk.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Address {
    /// Whatever matches its topic, and a stream that it was sent straight to.
    Routed(Option<StreamId>),
    Session(QueueId, Terms),
    /// A named queue, and why the message left another if it is a dead letter.
    Queue(String, Option<Death>),
}

#[derive(Serialize, Deserialize)]
struct Relayed {
    address: Address,
    #[serde(with = "serde_bytes")]
    packed: Vec<u8>,
}

impl Stored for Relayed {
    const KIND: Kind = Kind::Relayed;
    type Id = (Slot, Offset);

    fn slot((slot, _): &Self::Id) -> Slot {
        *slot
    }
}

/// The number that a slot's relay gives next. It never goes back, or marks would hide new messages.
#[derive(Serialize, Deserialize)]
struct RelayCount(Offset);

impl Stored for RelayCount {
    const KIND: Kind = Kind::RelayCount;
    type Id = Slot;

    fn slot(slot: &Slot) -> Slot {
        *slot
    }
}

/// Changes that put each slot's count past these numbers, and past those of its stored messages.
pub(super) fn counts_past(
    table: &Table,
    numbers: impl Iterator<Item = (Slot, Offset)>,
) -> Result<Vec<Change>, StorageError> {
    let mut counts: BTreeMap<_, _> = table
        .all::<RelayCount>()?
        .into_iter()
        .map(|(slot, RelayCount(next))| (slot, next))
        .collect();
    for (slot, number) in numbers.chain(table.ids::<Relayed>()?) {
        let next = counts.entry(slot).or_default();
        *next = (number + 1).max(*next);
    }
    Ok(counts.iter().map(|(slot, next)| Change::put(slot, &RelayCount(*next))).collect())
}

/// Who waits for a message of this run.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sender {
    Nobody,
    Publisher(ConnectionId, Option<(Token, Outcome)>),
    /// The member whose loan it is.
    Queue(Subscriber, Loan),
}

#[derive(Debug)]
struct Unsent {
    id: (Slot, Offset),
    after: Sequence,
    /// `None` for a message from before the last start.
    sender: Option<Sender>,
}

/// A message for one queue alone.
#[derive(Debug)]
pub struct Handover {
    address: Address,
    packed: Bytes,
    numbered: Numbered,
    ticket: TicketId,
    loan: Option<(Subscriber, Loan)>,
}

#[derive(Debug)]
pub(super) struct Relay {
    /// One slot has all of a core's messages, so that they are in one order after any start.
    slot: Slot,
    next: Offset,
    unsent: VecDeque<Unsent>,
    /// Messages that are not yet confirmed, sent or not.
    held: usize,
}

impl Relay {
    pub fn restore(store: &Store, slot: Slot) -> Result<Self, StorageError> {
        let mut ids = store.table().ids::<Relayed>()?;
        ids.sort_unstable();
        let unsent = |id| Unsent { id, after: Sequence::default(), sender: None };
        let next = store.table().get(&slot).map_or(Offset(0), |RelayCount(next)| next);
        Ok(Self { slot, next, held: ids.len(), unsent: ids.into_iter().map(unsent).collect() })
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// Whether a message from before the last start is still to be forwarded.
    pub fn is_replaying(&self) -> bool {
        self.unsent.front().is_some_and(|next| next.sender.is_none())
    }

    /// Whether a message that was committed with `sequence` or before is still to be forwarded.
    pub fn is_behind(&self, sequence: Sequence) -> bool {
        self.unsent.front().is_some_and(|next| next.after <= sequence)
    }
}

impl Engine {
    pub(super) fn relay(&mut self, address: Address, packed: Vec<u8>, sender: Sender) {
        let id @ (slot, number) = (self.relay.slot, self.relay.next);
        (self.relay.next, self.relay.held) = (number + 1, self.relay.held + 1);
        self.work += MESSAGE_COST + packed.len();
        self.store.change(Change::put(&slot, &RelayCount(self.relay.next)), Urgency::Now);
        let after = self.store.change(Change::put(&id, &Relayed { address, packed }), Urgency::Now);
        self.relay.unsent.push_back(Unsent { id, after, sender: Some(sender) });
        if let Sender::Publisher(connection, _) = sender {
            self.slow_if_behind((self.placement.here(), Publisher::Connection(connection)));
        }
    }

    pub(super) fn hand_over(&mut self, session: QueueId, lent: Lent) {
        let Lent { subscriber, grant, loan, packed } = lent;
        let address = Address::Session(session, Terms::new(&[grant], grant.qos));
        self.relay(address, packed.into(), Sender::Queue(subscriber, loan));
    }

    pub(super) fn can_run_relay(&self) -> bool {
        let is_open = self.is_serving && !self.is_forwarding_paused();
        let may_replay = self.startup.is_replaying() && self.relay.is_replaying();
        (is_open || may_replay) && self.relay.is_behind(self.store.committed())
    }

    pub(super) fn run_relay(&mut self, consumers: &mut impl Consumers) {
        let budget = self.work + TURN_BUDGET;
        while self.work < budget
            && self.can_run_relay()
            && let Some(Unsent { id, sender, .. }) = self.relay.unsent.pop_front()
        {
            self.work += MESSAGE_COST;
            let ticket = self.issue_ticket(Holder::Relay(id.0, id.1));
            if let Some(Relayed { address, packed }) = self.store.table().get(&id) {
                let numbered = Numbered { by: Forwarder::Relay(id.0), number: id.1 };
                self.send_relayed(address, packed.into(), (numbered, ticket), sender, consumers);
            }
            self.settle_ticket(ticket, true);
            if let Some(Sender::Publisher(connection, Some((token, outcome)))) = sender {
                self.events.push_back(Event::Published { connection, token, count: 1, outcome });
            }
        }
    }

    fn send_relayed(
        &mut self,
        address: Address,
        packed: Bytes,
        (numbered, ticket): (Numbered, TicketId),
        sender: Option<Sender>,
        consumers: &mut impl Consumers,
    ) {
        let slot = match address {
            Address::Session(session, _) => session.slot,
            Address::Queue(ref name, _) => Slot::of_name(name),
            Address::Routed(stream) => {
                let from = match sender {
                    Some(Sender::Publisher(connection, _)) => Publisher::Connection(connection),
                    _ => Publisher::Broker,
                };
                let is_live = sender.is_some();
                let passage = Passage { ticket: Some(ticket), numbered: Some(numbered), is_live };
                if let Some(message) = Message::unpack(&packed) {
                    self.forward(&message, stream, from, passage, consumers);
                }
                return;
            }
        };
        let loan = match sender {
            Some(Sender::Queue(subscriber, loan)) => Some((subscriber, loan)),
            _ => None,
        };
        self.await_copy(ticket);
        let handover = Handover { address, packed, numbered, ticket, loan };
        self.tell_queues(self.placement.owner(slot), QueueNote::Hand(Box::new(handover)));
    }

    pub(super) fn take_handover(&mut self, from: Core, handover: Handover) {
        let Handover { address, packed, numbered, ticket, loan } = handover;
        let mut intake =
            Intake::new((from, Publisher::Broker), Some((numbered, Use::Handover)), true);
        match (address, Message::unpack(&packed)) {
            // MQTT-4.8.2-5: if the session has ended, the message goes to no other.
            (Address::Session(session, terms), message) => {
                if let Some(found) = self.session(session) {
                    found.window.owed.extend(loan);
                    self.queues.wake(session);
                    message
                        .map(|message| self.store_message(session, terms, &message, &mut intake));
                }
            }
            (Address::Queue(name, death), Some(message)) => {
                self.take_relayed(&name, &message, death, &mut intake);
            }
            (Address::Queue(..) | Address::Routed(_), _) => {}
        }
        self.settle_once_synced((from, ticket), true);
    }

    pub(super) fn confirm_relayed(&mut self, id: (Slot, Offset)) {
        self.relay.held -= 1;
        self.store.change(Change::delete::<Relayed>(&id), Urgency::Interval);
    }
}
