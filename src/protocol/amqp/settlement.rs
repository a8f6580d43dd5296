//! The outcomes that a connection owes its senders, told in order and in ranges.

use super::fault::Fault;
use super::publisher::Envelope;
use crate::buffer::Writer;
use crate::codec::amqp::{
    Condition, DeliveryState, Disposition, FrameBody, ReceiverSettleMode, Role, Serial,
};
use crate::engine::{Outcome, Refusal, Token};
use crate::protocol::InOrder;

/// With this many outcomes owed, the connection is not read.
const MOST_OWED: usize = 16_384;

/// A session, told apart from earlier ones on its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId {
    pub channel: u16,
    pub number: u64,
}

#[derive(Debug)]
struct Owed {
    session: SessionId,
    first: Serial,
    last: Serial,
    settle_mode: ReceiverSettleMode,
    verdict: Option<Result<(), Box<Fault>>>,
}

impl Owed {
    fn continues(&self, earlier: &Self) -> bool {
        self.first == earlier.last.next()
            && (self.session, self.settle_mode) == (earlier.session, earlier.settle_mode)
            && self.verdict == earlier.verdict
    }

    fn write(&self, out: &mut Writer<'_>) {
        let state = match &self.verdict {
            Some(Err(fault)) => DeliveryState::rejected(fault.info()),
            _ => DeliveryState::ACCEPTED,
        };
        let disposition = Disposition {
            role: Role::Receiver,
            first: self.first,
            last: Some(self.last).filter(|&last| last != self.first),
            // In mode `second` the sender settles, and the broker has nothing left to forget.
            settled: self.settle_mode == ReceiverSettleMode::First,
            state: Some(state),
            batchable: false,
        };
        disposition.encode_frame(self.session.channel, out.bytes());
    }
}

#[derive(Debug, Default)]
pub struct Settlements(InOrder<Owed>);

impl Settlements {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_OWED
    }

    #[inline]
    pub fn expect(&mut self, session: SessionId, envelope: Envelope) -> Token {
        let Envelope { id, settle_mode, .. } = envelope;
        self.0.push(Owed { session, first: id, last: id, settle_mode, verdict: None })
    }

    #[inline]
    pub fn decide(&mut self, token: Token, verdict: Result<(), Fault>) {
        if let Some(owed) = self.0.get_mut(token) {
            owed.verdict = Some(verdict.map_err(Box::new));
        }
    }

    /// Tells every outcome that no undecided one comes before, if its session is still there.
    pub fn tell(&mut self, is_live: impl Fn(SessionId) -> bool, out: &mut Writer<'_>) {
        while let Some(mut range) = self.0.pop_if(|owed| owed.verdict.is_some()) {
            while let Some(next) = self.0.pop_if(|owed| owed.continues(&range)) {
                range.last = next.last;
            }
            if is_live(range.session) {
                range.write(out);
            }
        }
    }
}

/// No match is `accepted` too, since JMS clients throw on `released`.
pub fn verdict(outcome: Outcome) -> Result<(), Fault> {
    let refusal = match outcome {
        Outcome::Accepted | Outcome::NoMatch => return Ok(()),
        Outcome::Refused(refusal) => refusal,
        Outcome::Unknown => {
            let reason = "a write to disk failed, and the message may or may not be stored";
            return Err(Fault::new(Condition::InternalError, reason));
        }
    };
    let condition = match refusal {
        Refusal::NoSuchStream | Refusal::NoSuchQueue => Condition::NotFound,
        Refusal::TooLarge => Condition::MessageSizeExceeded,
        Refusal::DiskUnavailable | Refusal::RetainedFull | Refusal::QueueFull => {
            Condition::ResourceLimitExceeded
        }
        Refusal::Reserved | Refusal::Denied => Condition::UnauthorizedAccess,
        Refusal::Damaged => Condition::InternalError,
    };
    Err(Fault::new(condition, refusal.to_string()))
}
