//! What protocols and the admin API ask of a named queue, and what they are told.
//!
//! A connection's requests about one queue are carried out in the order made.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use thiserror::Error;

use super::{Listing, QueueSpec};
use crate::engine::{Channel, Grant};
use crate::message::Selector;
use crate::message::topic::TopicError;
use crate::time::Timestamp;

/// For the owner of the queue. Each is answered with one [`Reply::Queue`](crate::engine::Reply).
#[derive(Debug)]
pub enum QueueRequest {
    /// Replies with `Listed` once that is synced, and every core knows the queue.
    Create(QueueSpec),
    /// The same, but a queue of that name will do, whatever it is like.
    Ensure(QueueSpec),
    /// Replies with `Listed`, possibly after the first message if the pace is a window. The channel
    /// must be new. It consumes until it cancels or its connection ends.
    Consume(Consumption),
    /// Replies with `Removed` once that is synced, and every core has forgotten the queue.
    Delete { if_unused: bool },
    /// Removes the messages that no consumer has, and replies with `Removed` once that is synced.
    Purge,
    /// Replies with `Described`.
    Describe,
    /// Replies with `Peeked`: up to so many of the messages that wait, oldest first.
    Peek(usize),
}

#[derive(Debug)]
pub struct Consumption {
    pub channel: Channel,
    /// Creates the queue if there is none. A subscription that differs from this is replaced, unless
    /// it has a consumer.
    pub ensure: Option<QueueSpec>,
    /// Comes back with each delivery.
    pub grant: Grant,
    pub pace: Pace,
    /// It is shown each waiting message once, in order, and nothing is lent: it need not settle.
    pub is_browser: bool,
    /// Messages that do not match stay for other consumers.
    pub selector: Option<Arc<Selector>>,
}

/// What decides how much a consumer is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It may have this many unsettled messages, within a limit of the broker's.
    Window(u16),
    /// It gets nothing but what it has given [`Credit`] for.
    Credit,
}

/// Both count from the consumer's start, so what is on its way needs no account. Either may go down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Credit {
    /// It is given a message only while it has had fewer than this.
    pub messages: u64,
    /// And only while the [`Loan::cost`](crate::engine::Loan)s of those add up to less than this.
    pub bytes: u64,
    /// Asks for [`ConsumerNews::Drained`] once `messages` is reached or nothing more waits for it.
    /// `messages` then becomes what it has had. A later credit replaces this one, and its drain.
    pub drain: bool,
}

/// What a consumer makes of a message that it was lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The message is removed. A consumer that takes messages settled says so as it sends each.
    Accepted,
    /// It goes to the dead-letter queue.
    Rejected,
    /// It waits again, in its old place. The delivery counts only if it `has_failed`.
    Returned { has_failed: bool, is_for_others: bool },
}

impl Verdict {
    pub const RELEASED: Self = Self::Returned { has_failed: false, is_for_others: false };
    /// What becomes of the loans of a consumer whose connection ends.
    pub const FAILED: Self = Self::Returned { has_failed: true, is_for_others: false };
    /// What becomes of a delivery that its connection says it can never take.
    pub const UNFIT: Self = Self::Returned { has_failed: false, is_for_others: true };
}

/// Why a message is in a dead-letter queue. The order is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Death {
    Rejected,
    DeliveryLimit,
    MaxAge,
}

impl Death {
    pub fn name(self) -> &'static str {
        match self {
            Death::Rejected => "rejected",
            Death::DeliveryLimit => "delivery-limit",
            Death::MaxAge => "max-age",
        }
    }
}

/// What a message has been through before a delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// How many deliveries from this queue have failed, or were cut short by a crash.
    pub deliveries: u32,
    pub death: Option<Death>,
}

/// Comes unasked, under the token of the `Consume`, after its answer and behind the messages that were
/// lent before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsumerNews {
    /// It answers the credit with this many `messages`.
    Drained(u64),
    /// The consumer has ended with its queue. Its loans need not be settled.
    QueueDeleted,
}

#[derive(Debug)]
pub enum QueueReply {
    Listed(Arc<Listing>),
    /// So many messages.
    Removed(usize),
    /// With the time at which the oldest message that waits came in.
    Described(Arc<Listing>, QueueFigures, Option<Timestamp>),
    /// Each is [packed](crate::message::Message::unpack).
    Peeked(Vec<(Bytes, History)>),
}

pub type QueueResult = Result<QueueReply, QueueError>;

#[derive(Clone, Copy, Debug, Default)]
pub struct QueueFigures {
    pub waiting: usize,
    pub unacknowledged: usize,
    /// Dead letters that have not moved yet, as when their queue is full.
    pub dying: usize,
    pub bytes: usize,

    pub consumers: usize,
    pub is_refusing: bool,

    pub totals: QueueTotals,
}

/// Counts of a queue's messages since the broker's start.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct QueueTotals {
    pub received: u64,
    pub accepted: u64,
    pub redelivered: u64,
    pub dead_lettered: u64,
    pub expired: u64,
    /// For want of room, or of a dead-letter queue.
    pub dropped: u64,
}

/// No message quotes a client.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum QueueError {
    #[error("a queue's name is 1 to 249 of A-Z, a-z, 0-9, '.', '_' and '-', and is not . or ..")]
    BadName,
    #[error("a filter is not valid: {0}")]
    BadFilter(TopicError),
    #[error("{0}")]
    BadSetting(&'static str),
    #[error("a queue of that name exists")]
    Exists,
    #[error("there is no queue of that name")]
    NoSuchQueue,
    #[error("the queue has a consumer")]
    InUse,
    #[error("the broker has as many queues as it may")]
    TooManyQueues,
    #[error("the queue is busy with other such requests")]
    Busy,
    #[error("the access list does not allow it")]
    Denied,
    #[error("the broker's disk is full or failing")]
    DiskUnavailable,
    #[error(
        "the queue's messages are in a damaged file: stop the broker and run `tercet data repair`"
    )]
    Damaged,
}
