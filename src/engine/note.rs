//! What the engines of two cores tell each other. All of it is plain data.

use super::access::PolicyChange;
use super::barrier::Barrier;
use super::parcel::Parcel;
use super::pressure::Publisher;
use super::queue::QueueNote;
use super::retained::Page;
use super::routing::{Interest, Recipient};
use super::stream::{PartitionId, StreamNote};
use super::ticket::TicketId;
use super::txn::TxnNote;
use super::{ConnectionId, ListingChange, Reply, Request, Token};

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
