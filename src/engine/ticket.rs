//! Counts the copies of a message that are on their way to disk, and answers when the last is there.

use smallvec::SmallVec;

use super::stream::PartitionId;
use super::txn::TxnKey;
use super::{ConnectionId, Engine, Event, Note, Outcome, Token};
use crate::batch::Offset;
use crate::mesh::{Core, Slot};

/// Means something only on the core that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TicketId(usize);

#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    /// So many publishes, whose tokens count from this one.
    Connection(ConnectionId, Token, u32),
    /// One step of a partition's router.
    Partition(PartitionId),
    Relay(Slot, Offset),
    /// A transaction's markers.
    Transaction(TxnKey),
}

#[derive(Debug)]
pub(super) struct Ticket {
    holder: Holder,
    awaited: usize,
    is_stored: bool,
}

impl Engine {
    /// The ticket starts out waiting for its issuer, who settles it once all copies are sent.
    pub(super) fn issue_ticket(&mut self, holder: Holder) -> TicketId {
        TicketId(self.tickets.insert(Ticket { holder, awaited: 1, is_stored: true }))
    }

    pub(super) fn hand_over_ticket(&mut self, ticket: TicketId, holder: Holder) {
        self.tickets[ticket.0].holder = holder;
    }

    pub(super) fn has_unconfirmed_forwards(&self) -> bool {
        let mut holders = self.tickets.iter().map(|(_, ticket)| ticket.holder);
        holders.any(|holder| matches!(holder, Holder::Partition(_) | Holder::Relay(..)))
    }

    pub(super) fn await_copy(&mut self, ticket: TicketId) {
        self.tickets[ticket.0].awaited += 1;
    }

    /// Settles tickets on the cores that issued them, with one note for each core.
    pub(super) fn settle_tickets(
        &mut self,
        tickets: impl IntoIterator<Item = (Core, TicketId)>,
        is_stored: bool,
    ) {
        let mut remote: SmallVec<[(Core, Vec<TicketId>); 2]> = SmallVec::new();
        for (core, ticket) in tickets {
            if core == self.placement.here() {
                self.settle_ticket(ticket, is_stored);
            } else if let Some((_, tickets)) = remote.iter_mut().find(|(to, _)| *to == core) {
                tickets.push(ticket);
            } else {
                remote.push((core, vec![ticket]));
            }
        }
        for (core, tickets) in remote {
            self.post.send(core, Note::Settled { tickets, is_stored });
        }
    }

    pub(super) fn settle_ticket(&mut self, id: TicketId, is_stored: bool) {
        let ticket = &mut self.tickets[id.0];
        ticket.is_stored &= is_stored;
        ticket.awaited -= 1;
        if ticket.awaited > 0 {
            return;
        }
        let Ticket { holder, is_stored, .. } = self.tickets.remove(id.0);
        match holder {
            Holder::Connection(connection, token, count) => {
                let outcome = if is_stored { Outcome::Accepted } else { Outcome::Unknown };
                self.events.push_back(Event::Published { connection, token, count, outcome });
            }
            Holder::Transaction(key) => self.finish_transaction(key),
            Holder::Relay(slot, number) => self.confirm_relayed((slot, number)),
            Holder::Partition(partition) => self.confirm_routing(partition, id),
        }
    }
}
