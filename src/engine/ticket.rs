//! Counts the copies of a message that are on their way to disk, and answers when the last is there.

use super::stream::PartitionId;
use super::{ConnectionId, Engine, Event, Outcome, Token};

/// Means something only on the core that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TicketId(usize);

#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Connection(ConnectionId, Token),
    /// One step of a partition's router.
    Partition(PartitionId),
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

    pub(super) fn await_copy(&mut self, ticket: TicketId) {
        self.tickets[ticket.0].awaited += 1;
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
            Holder::Connection(connection, token) => {
                let outcome = if is_stored { Outcome::Accepted } else { Outcome::Unknown };
                self.events.push_back(Event::Published { connection, token, outcome });
            }
            Holder::Partition(partition) => self.confirm_routing(partition, id),
        }
    }
}
