//! What protocols and the admin API ask of the engine, and what it answers.
//!
//! A request is made on the core of its connection, and the engine takes it to the core that owns
//! the state. Requests from one connection to one partition are carried out in the order made.

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use thiserror::Error;

use super::access::AccessRequest;
use super::group::{GroupRequest, GroupResult};
use super::queue::LoanId;
pub use super::queue::QueueId;
pub use super::queue::named::{
    ConsumerNews, Consumption, Credit, Death, History, Listing, ListingChange, Listings, Pace,
    QueueError, QueueFigures, QueueKind, QueueReply, QueueRequest, QueueResult, QueueSpec,
    TopicSubscription, Verdict,
};
pub use super::session::request::*;
use super::stream::{KnownProducer, NewStream, PartitionId, Stream, StreamChange, StreamError};
pub use super::txn::request::*;
use crate::auth::{AccessError, Check, Policy, Verified};
use crate::batch::Offset;
use crate::buffer::Slice;
use crate::log::Aborted;
use crate::mesh::{Core, Slot};
use crate::message::Qos;
use crate::message::topic::{QUEUE_PREFIX, STREAM_PREFIX};
use crate::time::Timestamp;

/// A connection on one core. The generation tells it from earlier users of its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub index: u32,
    pub generation: u32,
}

/// Chosen by whoever asks, and handed back with the answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

/// One consumer within a connection, such as an AMQP link. However many of a channel's filters
/// match a message, it gets one copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Channel(pub u32);

/// What a subscription asked for. A stored session has it on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The highest QoS that it receives at. Only QoS 0 deliveries are ever dropped.
    pub qos: Qos,
    /// It does not want what its own connection publishes.
    pub no_local: bool,
    pub retain_as_published: bool,
    /// It wants the fields that the broker supplies.
    pub meta: bool,
    pub identifier: Option<NonZeroU32>,
    pub retained: SendRetained,
}

/// When subscribing brings the retained messages that match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SendRetained {
    #[default]
    Never,
    /// Unless it replaces a subscription.
    IfNew,
    Always,
}

/// A shared subscription: each message that matches its filter goes to one of its members.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    /// It is valid.
    pub filter: String,
}

impl Group {
    /// Stored data depends on this function: it can never change.
    pub(super) fn slot(&self) -> Slot {
        Slot::of_name(&format!("{}/{}", self.name, self.filter))
    }
}

/// A queue's message that a consumer has, until it [settles](Request::Settle) it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loan {
    pub(super) queue: QueueId,
    pub(super) channel: Channel,
    pub(super) id: LoanId,
    /// What it counts for against the bytes of a [`Credit`].
    pub cost: u32,
    pub history: History,
}

/// Who keeps a delivery until its consumer has finished with it.
#[derive(Clone, Copy, Debug)]
pub enum Custody {
    /// The connection's stored session. A repeat may have been sent before.
    Session {
        tag: Tag,
        is_repeat: bool,
    },
    Loan(Loan),
}

#[derive(Debug)]
pub enum Request {
    /// Takes a client id from whichever connection has it. Replies with `Opened`.
    Open(Box<Opening>),
    Session(SessionRequest),
    /// Makes the channel a member, which takes up to `window` unacknowledged messages. Replies with
    /// `Subscribed`, possibly after the first of them.
    Join {
        channel: Channel,
        group: Box<Group>,
        grant: Grant,
        window: u16,
    },
    /// Replies with `Unsubscribed`. What the channel has on loan stays its own to settle.
    Leave(Channel, Box<Group>),
    /// The client has finished with the message or, at QoS 0, has room for more. No reply. A shared
    /// subscription takes every verdict for an acknowledgement.
    Settle(Loan, Verdict),
    /// For the named queue of this name. Replies with `Queue`.
    Queue(Box<(String, QueueRequest)>),
    /// For a queue that the channel consumes. No reply, unless it asks for a drain.
    Credit(Channel, QueueId, Credit),
    /// The channel consumes no more. No reply. If it has a window it keeps its loans, to settle them.
    /// Otherwise it must first settle all that reached it, and the rest is released.
    Cancel(Channel, QueueId),
    /// Adds or replaces subscriptions; the filters are valid. The reply comes once every core knows
    /// of them and, unless the session is stored, before their first message. Until then the
    /// connection must not unsubscribe.
    Subscribe(Channel, Vec<(String, Grant)>),
    /// Takes effect before the connection's next frame.
    Unsubscribe(Channel, Vec<String>),
    /// Both reply with `Changed`.
    CreateStream(Box<NewStream>),
    ChangeStream(Box<StreamChange>),
    /// For the coordinator of this transactional id.
    Transaction(Box<(String, TxnRequest)>),
    ListTransactions(Core),
    /// For the coordinator of the consumer group of this name.
    Group(Box<(String, GroupRequest)>),
    ListGroups(Core),
    /// An id for an idempotent producer, never given before.
    NewProducer,
    Partition(PartitionId, PartitionRequest),
    /// Has a password checked, away from the shard. Replies with `Checked`.
    Check(Box<Check>),
    /// Only for the control thread.
    Access(AccessRequest),
}

#[derive(Debug)]
pub enum PartitionRequest {
    /// Checks and stores what a client sent as one record batch. Replies with `Produced`.
    Produce { batch: Bytes, qos: Qos },
    /// Whole batches from the one that holds `from`, up to `max_bytes` but at least one unless
    /// `max_bytes` is 0. It waits for the disk, and never for new records. Replies with `Read`.
    Read { from: Offset, max_bytes: usize, isolation: Isolation },
    /// Replies with `Located`.
    Locate(Position, Isolation),
    /// Replies with `Grown` once the partition's end is past this offset, at once if it is already.
    /// A connection has one watch on a partition: a new one replaces it. It may fire in vain.
    Watch(Offset, Isolation),
    /// Ends a watch that has not fired. No reply.
    Unwatch,
    /// Moves its start forward to this offset, or else to its end. Replies with `Deleted`.
    DeleteBefore(Option<Offset>),
    /// Replies with `Described`.
    Describe,
    /// Replies with `Producers`.
    ListProducers,
}

/// What a reader sees of transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    Uncommitted,
    /// Stored batches up to the stable offset, and a list of the aborted ones for the reader to skip.
    Committed,
    /// The same with those batches, and all markers, left out.
    Filtered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    /// The first record with this timestamp or a later one.
    Time(Timestamp),
    /// The first record with the latest timestamp.
    LatestTime,
}

#[derive(Debug)]
pub enum Reply {
    Opened(Opened),
    /// The client may be told to let go of this tag. `false` if no such delivery is in flight.
    Released(Tag, bool),
    /// The client may use this id for a new message.
    Forgotten(u16),
    /// For each filter, `false` if the connection has too many subscriptions to take it.
    Subscribed(Vec<bool>),
    /// For each filter, whether there was such a subscription.
    Unsubscribed(Vec<bool>),
    /// On success, and on `Exists`, every core's catalogue is as asked.
    Changed(Result<Arc<Stream>, StreamError>),
    Producer(i64),
    Produced(Result<Produced, StreamError>),
    Read(Result<Records, StreamError>),
    /// `None` if no record has such a time.
    Located(Result<Option<Located>, StreamError>),
    Grown,
    /// The partition's new start.
    Deleted(Result<Offset, StreamError>),
    Described(Result<Described, StreamError>),
    Producers(Result<Vec<KnownProducer>, StreamError>),
    Transaction(TxnReply),
    Group(Box<GroupResult>),
    Queue(Box<QueueResult>),
    Consumer(Channel, ConsumerNews),
    Checked(Verified),
    Access(Result<Arc<Policy>, AccessError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Described {
    pub start: Offset,
    pub stable: Offset,
    pub end: Offset,
    pub bytes: u64,
    pub is_damaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Produced {
    pub base: Offset,
    pub start: Offset,
    /// The time that its records were given, if the stream sets that.
    pub appended_at: Option<Timestamp>,
}

#[derive(Debug)]
pub struct Records {
    /// Each chunk is one or more whole batches.
    pub chunks: Vec<Bytes>,
    pub aborted: Vec<Aborted>,
    /// Where to read next. If that is before the end that it may see, more can be read at once.
    pub next: Offset,
    pub start: Offset,
    /// Every transaction before this offset is settled.
    pub stable: Offset,
    /// The offset after the last synced record.
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    pub offset: Offset,
    /// The record's timestamp, if it was looked up by time.
    pub timestamp: Option<Timestamp>,
}

/// A message as its protocol hands it over, before the broker gives it an id and a time.
#[derive(Clone, Copy, Debug)]
pub struct Publish<'a> {
    pub target: Target<'a>,
    pub payload: Slice<'a>,
    pub qos: Qos,
    pub retain: bool,
    pub native: &'a [u8],
    /// Set if the publisher is to be told the [`Outcome`].
    pub ack: Option<Token>,
    /// The id of a stored session's QoS 2 publish. It is committed with the message, which then
    /// reaches each durable destination exactly once.
    pub once: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<'a> {
    /// A valid topic.
    Topic(&'a str),
    /// The name of a stream. The message has that stream's home topic.
    Stream(&'a str),
    /// The name of a queue. The message has that as its topic, and goes nowhere else.
    Queue(&'a str),
}

/// The order is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TargetKind {
    Topic,
    Stream,
    Queue,
}

impl<'a> Target<'a> {
    /// What a valid topic, or an address in its place, names.
    #[inline]
    pub fn of(topic: &'a str) -> Self {
        match topic.as_bytes() {
            [b'$', ..] => (topic.strip_prefix(STREAM_PREFIX).map(Self::Stream))
                .or(topic.strip_prefix(QUEUE_PREFIX).map(Self::Queue))
                .unwrap_or(Self::Topic(topic)),
            _ => Self::Topic(topic),
        }
    }

    pub fn new(kind: TargetKind, name: &'a str) -> Self {
        match kind {
            TargetKind::Topic => Self::Topic(name),
            TargetKind::Stream => Self::Stream(name),
            TargetKind::Queue => Self::Queue(name),
        }
    }

    #[inline]
    pub fn split(self) -> (TargetKind, &'a str) {
        match self {
            Self::Topic(topic) => (TargetKind::Topic, topic),
            Self::Stream(name) => (TargetKind::Stream, name),
            Self::Queue(name) => (TargetKind::Queue, name),
        }
    }
}

/// What became of a publish. Outcomes may come in another order than their publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every durable destination has it.
    Accepted,
    /// Nothing wanted it.
    NoMatch,
    /// No destination has it.
    Refused(Refusal),
    /// A write failed. It may still be stored, and live subscribers have seen it.
    Unknown,
}

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum Refusal {
    #[error("there is no stream of that name")]
    NoSuchStream,
    #[error("there is no queue of that name")]
    NoSuchQueue,
    #[error("the message is larger than a stream or queue that would take it allows")]
    TooLarge,
    #[error("the broker's disk is full or failing")]
    DiskUnavailable,
    #[error("retained messages are at their limit")]
    RetainedFull,
    #[error("a queue, a session or a shared subscription that would take the message is full")]
    QueueFull,
    #[error("topics under $SYS are the broker's own")]
    Reserved,
    #[error("the access list does not allow it")]
    Denied,
    #[error("a file that would take the message is damaged")]
    Damaged,
}

impl Refusal {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoSuchStream => "no_such_stream",
            Self::NoSuchQueue => "no_such_queue",
            Self::TooLarge => "too_large",
            Self::DiskUnavailable => "disk_unavailable",
            Self::RetainedFull => "retained_full",
            Self::QueueFull => "queue_full",
            Self::Reserved => "reserved_topic",
            Self::Denied => "denied",
            Self::Damaged => "damaged",
        }
    }
}
