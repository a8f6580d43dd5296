//! What the sessions of one connection have in common.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::channels::{Channels, Place};
use super::fault::Fault;
use super::publisher::{Envelope, Unfinished};
use super::settlement::Settlements;
use crate::codec::amqp::Detach;
use crate::engine::{QueueRequest, Request, Token};
use crate::protocol::Context;
use crate::protocol::reader::{ReaderId, Readers};

/// The token of the one request that a connection is [`Waiting`] for, and of all others.
pub const AWAITED: Token = Token(0);
pub const UNAWAITED: Token = Token(1);

#[derive(Debug, Default)]
pub struct Shared {
    pub channels: Channels,
    pub settlements: Settlements,
    pub readers: Readers<Place>,
    /// The link of each reader.
    pub reading: BTreeMap<ReaderId, Place>,
    /// No frame is read while there is one, so all is answered in order.
    pub waiting: Option<Waiting>,
    /// A message whose queue had to be created. Its last frame comes a second time.
    pub parked: Option<Parked>,
    /// Publishers that are owed credit, each at most once.
    pub owed: Vec<Place>,
    /// Consumers that the next flush must attend to. Some may have gone since.
    pub due: VecDeque<Place>,
    pub unfinished: Unfinished,
    pub links: usize,
    /// How many of the links consume a queue.
    pub borrowers: usize,
    /// Room for the head of a message that differs for its consumer.
    pub head: Vec<u8>,
    has_asked_for_transactions: bool,
}

/// A frame whose answer depends on the engine's.
#[derive(Debug)]
pub enum Waiting {
    Attach {
        place: Place,
        acceptance: Vec<u8>,
        refusal: Vec<u8>,
    },
    /// It deletes a queue or, if it has a reader, leaves a group.
    Detach {
        session: u16,
        answer: Detach<'static>,
        reader: Option<ReaderId>,
    },
    /// The one that is parked.
    Transfer,
}

#[derive(Debug)]
pub struct Parked {
    pub envelope: Envelope,
    /// The message, or why its queue could not be created.
    pub message: Result<Bytes, Fault>,
}

impl Shared {
    pub fn is_attaching(&self, link: Place) -> bool {
        matches!(self.waiting, Some(Waiting::Attach { place, .. }) if place == link)
    }

    /// Logs a fault that an operator should know of, once for the connection.
    pub fn report(&mut self, fault: &Fault, cx: &Context<'_>) {
        if *fault == Fault::no_transactions()
            && !std::mem::replace(&mut self.has_asked_for_transactions, true)
        {
            let peer = cx.peer;
            tracing::info!(protocol = %"amqp", %peer, "a client is refused: {}", fault.info());
        }
    }
}

pub fn ask_queue(token: Token, name: String, request: QueueRequest, cx: &mut Context<'_>) {
    cx.requests.push((token, Request::Queue(Box::new((name, request)))));
}

/// Whether a queue or a stream may write more. It stays well below the level at which the
/// connection would slow live publishers.
pub fn socket_has_room(cx: &Context<'_>) -> bool {
    cx.unsent <= cx.environment.limits.subscriber_queue / 4
}
