//! Each protocol's connection, as a state machine, and its mapping to the one message.
//!
//! A connection does no I/O and calls no engine. The shard hands it whole frames, replies and
//! deliveries; it writes bytes and requests into its [`Context`]. No protocol imports another.

pub mod amqp;
mod in_order;
pub mod kafka;
pub mod mqtt;
mod pass;
pub mod reader;
mod sasl;
mod tally;

use std::borrow::Cow;
use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
pub use in_order::InOrder;
pub use pass::Pass;
pub use tally::Tally;

use crate::auth::Hash;
use crate::buffer::{Slice, Writer};
use crate::config::{Advertised, Limits};
use crate::engine::stream::{Catalog, record};
use crate::engine::{Channel, Custody, Grant, Outcome, Publish, Reply, Request, Token};
use crate::mesh::{Core, Placement};
use crate::message::{Delivery, Fields, Manner, Message, Origin, Part, Run};
use crate::time::{Instant, Now, Timestamp};

/// The fields of a message, whichever protocol it came by.
pub fn describe<'a>(message: &Message<'a>) -> Fields<'a> {
    match message.origin {
        Origin::Mqtt => mqtt::mapping::describe(message),
        Origin::Kafka => record::describe(message),
        Origin::Amqp => amqp::mapping::describe(message),
    }
}

/// When a message stops being worth delivering, by the quickest way that its protocol has.
pub fn expiry(delivery: &Delivery<'_>) -> Option<Timestamp> {
    match delivery.message.origin {
        Origin::Mqtt => mqtt::mapping::expires_at(delivery),
        Origin::Kafka => delivery.expires_at(),
        Origin::Amqp => amqp::mapping::expires_at(delivery),
    }
}

/// What is the same for every connection of a shard.
#[derive(Debug)]
pub struct Environment {
    pub limits: Limits,
    pub placement: Placement,
    pub tally: Tally,
    run: u64,
    names_made: Cell<u64>,
    /// Lasts as long as the data directory, and no client learns it.
    pub secret: u64,
    /// New at each start, and as secret.
    pub seed: u64,
}

impl Environment {
    /// `run` tells this start of the broker from every other.
    pub fn new(limits: Limits, placement: Placement, run: u64) -> Self {
        Self {
            limits,
            placement,
            tally: Tally::default(),
            run,
            names_made: Cell::new(0),
            secret: 0,
            seed: 0,
        }
    }

    /// Bytes that no client can foresee.
    fn nonce(&self) -> Vec<u8> {
        let key = [self.secret, self.seed].map(u64::to_le_bytes);
        Hash::Sha256.sign(key.as_flattened(), self.unique_name().as_bytes())[..18].into()
    }

    /// A name for a client that gave none. It is never made twice.
    pub fn unique_name(&self) -> String {
        self.names_made.update(|count| count + 1);
        format!("tercet-{:x}-{}-{}", self.run, self.placement.here().0, self.names_made.get())
    }
}

/// What a connection may read and write while it is called.
pub struct Context<'a> {
    pub now: Now,
    pub environment: &'a Environment,
    pub catalog: &'a Catalog,
    /// The address that the client connected to.
    pub local: SocketAddr,
    /// What a Kafka client is told to connect to in its place.
    pub advertised: Option<&'a Advertised>,
    pub peer: SocketAddr,
    /// The name in the client's certificate, which has been verified.
    pub certified: Option<&'a str>,
    /// The client is part of the program that runs the broker.
    pub in_process: Option<&'a crate::auth::Identity>,
    pub pass: &'a mut Pass,
    pub out: Writer<'a>,
    /// Bytes written earlier that the socket has not taken yet.
    pub unsent: usize,
    /// Carried out in order when the call returns, even if it ends the connection.
    pub requests: &'a mut Vec<(Token, Request)>,
    /// When bytes last came. It is `now` while the broker itself has stopped reading.
    pub last_heard: Instant,
    /// Something that it publishes to is behind, so its acknowledgements and credit must wait.
    pub slowed: bool,
}

/// Room for the parts of a [`Publish`] that are not in its frame, such as an aliased topic.
#[derive(Debug, Default)]
pub struct Scratch {
    pub topic: String,
    pub native: Vec<u8>,
    /// A message that came in several frames. The shard lets go of it after the publish.
    pub joined: Bytes,
    pub parts: Vec<Part>,
}

/// What the shard must do about a frame.
#[derive(Debug)]
pub enum Step<'a> {
    Done,
    Publish(Publish<'a>),
    /// The connection wants no frames for now, and gets this same one when it next does.
    Again,
    /// The connection belongs on that core, which starts it afresh from this same frame. Only a
    /// first frame may say so, and only if nothing was written.
    MoveTo(Core),
}

/// What a connection finds at a glance at the start of its input.
#[derive(Debug)]
pub enum Skimmed<'a> {
    Nothing,
    /// So many bytes were acknowledgements, and it has dealt with them.
    Acknowledgements(usize),
    /// It has dealt with none of these yet. The tokens of their outcomes count from this one.
    Run(Run<'a>, Token),
}

/// A connection ends itself. It has written whatever its protocol says at such an end.
#[derive(Debug, PartialEq, Eq)]
pub enum Hangup {
    /// The client asked for it.
    Goodbye,
    /// For the log: what the client did wrong, or what the broker could not do for it.
    Fault(Cow<'static, str>),
}

impl Hangup {
    pub fn fault(reason: impl ToString) -> Self {
        Self::Fault(reason.to_string().into())
    }
}

/// Why the shard ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The socket is closed, or the connection hung up. There is nothing more to say.
    Gone,
    /// It did not say who it is in time.
    Silent,
    TakenOver,
    /// It is too far behind to keep what it was promised.
    Overflow,
    Kicked,
    Shutdown,
    /// Its login no longer holds, and it may leave no will.
    Revoked,
    /// Its token has run out.
    Expired,
    /// It shares a subscription that it no longer may.
    Forbidden,
    /// It holds the most, and the broker is at its memory budget.
    OutOfMemory,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Cause::Gone => "the socket was closed",
            Cause::Silent => "it did not say who it is in time",
            Cause::TakenOver => "another connection has taken its client id",
            Cause::Overflow => "too much is waiting to be sent to it",
            Cause::Kicked => "an operator has closed the connection",
            Cause::Shutdown => "the broker is stopping",
            Cause::OutOfMemory => "the broker is short of memory, and holds the most for it",
            Cause::Revoked => "its login no longer holds",
            Cause::Expired => "its token has expired",
            Cause::Forbidden => "the access list no longer allows one of its shared subscriptions",
        }
    }
}

pub trait Protocol {
    /// The length of the frame that `input` begins, once its first bytes tell. Refuses an oversize
    /// frame here, before its body is waited for.
    fn frame_len(&mut self, input: &[u8], cx: &mut Context<'_>) -> Result<Option<usize>, Hangup>;

    /// Handles exactly one whole frame.
    fn handle_frame<'a>(
        &mut self,
        frame: Slice<'a>,
        scratch: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Hangup>;

    /// Looks for several frames that can be handled at once, which is much cheaper. It finds no
    /// fault: what it passes over goes to `handle_frame`. `input` is within [`Run::LONGEST`].
    fn skim<'a>(&mut self, _input: &'a [u8], _: &'a mut Scratch, _: &Environment) -> Skimmed<'a> {
        Skimmed::Nothing
    }

    /// This much of an acknowledged run that it found is published. Without an outcome, each message
    /// gets its own through `published`.
    fn run_published(&mut self, _: &Run<'_>, _: Option<Outcome>, _: &Tally) {}

    /// While this is `false` the connection gets no frames. It is asked again after every call.
    fn wants_frames(&self) -> bool;

    /// Who the client says it is, possibly empty. `None` until it has said: till then it may move
    /// to another core, and is closed after [`Limits::greeting_time`].
    fn client(&self) -> Option<&Arc<str>>;

    /// Whether it has been told that it is connected.
    fn is_welcome(&self) -> bool {
        self.client().is_some()
    }

    /// Its permit has changed. It lets go of the queues and streams that it may no longer read.
    fn review(&mut self, _: &mut Context<'_>) -> Result<(), Hangup> {
        Ok(())
    }

    fn reply(&mut self, token: Token, reply: Reply, cx: &mut Context<'_>) -> Result<(), Hangup>;

    /// The outcome of a [`Publish`] that had an `ack`.
    fn published(&mut self, token: Token, outcome: Outcome);

    /// Writes a message for `channel`, or keeps it until the client has room. `grants` are those
    /// of each subscription that matched. Returns `false` if the client can never take it.
    fn deliver(
        &mut self,
        channel: Channel,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool;

    /// How it would take the run for one subscription.
    fn manner(&self, _: Grant, _: &Run<'_>, _: Now) -> Manner {
        Manner::Singly
    }

    /// Writes the whole run, or else nothing if that is its manner.
    fn deliver_run(&mut self, _: Grant, _: &Run<'_>, _: Now, _: &mut Writer<'_>) -> Manner {
        Manner::Singly
    }

    /// As `deliver`, for a message that a queue keeps until it hears that the client has finished with it.
    /// Only a protocol that joins queues, or stores sessions, is given any.
    fn deliver_held(
        &mut self,
        _: (Channel, Custody),
        _: &[Grant],
        _: &mut Delivery<'_>,
        _: Now,
        _: &mut Writer<'_>,
    ) -> bool {
        false
    }

    /// Bytes of deliveries kept for `channel`. The engine bounds them.
    fn kept(&self, channel: Channel) -> usize;

    /// The same for all its channels.
    fn queued(&self) -> usize;

    /// The memory that it holds for frames and deliveries, but for large payloads, which it shares.
    /// `unsent` is what it has written and the socket has not taken.
    fn memory(&self, unsent: usize) -> usize;

    /// Called once at the end of each turn in which anything happened to the connection: it was
    /// called, its bytes were sent, it stopped being slowed, or its deadline came. Acknowledgements,
    /// credit and timeouts belong here.
    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup>;

    /// When `flush` must next be called if nothing else happens. Asked after each `flush`.
    fn deadline(&self) -> Option<Instant>;

    /// The last call, however the connection ends. Its subscriptions are removed for it. What it
    /// returns is published in its name.
    fn close<'a>(
        &mut self,
        cause: Cause,
        scratch: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Option<Publish<'a>>;
}
