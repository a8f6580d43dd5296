//! Each protocol's publisher and subscriber, as state machines behind [`Client`].

mod amqp;
mod dialer;
mod kafka;
mod mqtt;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub use dialer::{Dial, Dialer};

use crate::Result;
use crate::ledger::Ledger;
use crate::schedule::Schedule;

/// A publisher stops at about this many bytes in one turn. A usual window fits, since how much a
/// broker finds in one read decides what each message costs it.
const BURST: usize = 1 << 20;

/// One connection's end of a protocol. It does no I/O.
pub trait Client: Send {
    /// Handles the frame that `input` begins and returns its length, if all of it has come.
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>>;

    /// Handles every whole frame, and returns their length.
    fn read_all(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<usize> {
        let mut used = 0;
        while let Some(len) = self.read(&input[used..], port)? {
            used += len;
        }
        Ok(used)
    }

    /// Ends every turn: writes its greeting, its next request, or the messages that it may send.
    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()>;

    /// A publisher may send, or a subscriber will get all that is sent from now on.
    fn is_ready(&self) -> bool;

    /// Whether, once ready, it needs turns to keep its connection alive.
    fn has_heartbeat(&self) -> bool {
        false
    }

    /// Writes its farewell, and returns who is to close the connection.
    fn leave(&mut self, _leaving: Leaving, _out: &mut Vec<u8>) -> Closer {
        Closer::Client
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    /// A durable subscription is to stay.
    ForNow,
    ForGood,
}

/// The side that closes first cannot use its port again for a while, so where a protocol lets the
/// broker close, it is left to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closer {
    Client,
    Broker,
}

/// What a connection's messages are for.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// These two have their numbers in the ledger.
    Sender(usize),
    Reader(usize),
    /// The two halves of a responder, with the number of the [`Relay`] between them.
    Listener(usize),
    Replier(usize),
    Silent,
}

/// The requests that a responder has yet to answer. A reply is its request's payload, so the
/// requester's check covers both ways.
#[derive(Default)]
pub struct Relay {
    pub waiting: VecDeque<Vec<u8>>,
    current: Vec<u8>,
}

/// What a client may reach during its turn.
pub struct Port<'a, 'book> {
    pub out: &'a mut Vec<u8>,
    /// In nanoseconds since publishing began.
    pub now: u64,
    /// How many more messages it may send in this turn.
    pub allowance: u64,
    pub role: Role,
    pub ledger: &'a mut Ledger<'book>,
    pub schedule: &'a Schedule,
    pub relays: &'a mut [Relay],
}

impl Port<'_, '_> {
    #[inline]
    fn may_send(&self) -> bool {
        self.allowance > 0 && self.out.len() < BURST
    }

    /// Spends one of the allowance. Returns the payload that must now be sent, and `out`.
    #[inline]
    fn next_message(&mut self, lane: usize) -> (&[u8], &mut Vec<u8>) {
        self.allowance -= 1;
        match self.role {
            Role::Sender(sender) => {
                let due = self.schedule.due(sender, self.ledger.sent_by(sender));
                (self.ledger.send(sender, lane, due.unwrap_or(self.now)), self.out)
            }
            Role::Replier(relay) => {
                let Relay { waiting, current } = &mut self.relays[relay];
                *current = waiting.pop_front().expect("its allowance is what waits");
                (current, self.out)
            }
            _ => unreachable!("no other role has an allowance"),
        }
    }

    #[inline]
    fn acknowledged(&mut self, messages: u64) {
        if let Role::Sender(sender) = self.role {
            self.ledger.acknowledge(sender, messages, self.now);
        }
    }

    #[inline(always)]
    fn delivered(&mut self, payload: &[u8]) {
        match self.role {
            Role::Reader(reader) => self.ledger.deliver(reader, payload, self.now),
            Role::Listener(relay) => self.relays[relay].waiting.push_back(payload.into()),
            _ => self.ledger.faults.damaged += 1,
        }
    }
}

/// Says when a client must show that it is alive.
struct Heartbeat {
    interval: Duration,
    last: Instant,
}

impl Heartbeat {
    /// For a broker that gives up after `limit`. Zero is no limit.
    fn within(limit: Duration) -> Option<Self> {
        (!limit.is_zero()).then(|| Self { interval: limit / 3, last: Instant::now() })
    }

    fn take_if_due(&mut self) -> bool {
        let is_due = self.last.elapsed() >= self.interval;
        if is_due {
            self.last = Instant::now();
        }
        is_due
    }
}
