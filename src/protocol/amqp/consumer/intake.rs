//! How a message comes to a link: from a topic, a queue or a stream.

use super::Consumer;
use super::backlog::Handling;
use super::claim::Claim;
use super::tap::Tap;
use crate::buffer::Writer;
use crate::codec::amqp::{Condition, SenderSettleMode};
use crate::engine::Loan;
use crate::message::{Delivery, Qos};
use crate::protocol::Context;
use crate::protocol::amqp::fault::Fault;
use crate::protocol::amqp::mapping::{self, Additions, Encoded};
use crate::protocol::amqp::shared::Shared;
use crate::protocol::amqp::window::Window;
use crate::protocol::reader::{self, Taken};
use crate::time::Timestamp;

/// The most records of a group that a link may have unsettled. A queue has such a limit of its own.
const MOST_UNSETTLED: usize = 65_536;

impl Consumer {
    /// Sends a topic's message, or keeps it. Returns `false` if it has expired or is too large.
    #[inline]
    pub fn deliver(
        &mut self,
        delivery: &mut Delivery<'_>,
        now: Timestamp,
        window: &mut Window,
        out: &mut Writer<'_>,
    ) -> bool {
        if !self.selects(delivery) {
            return true;
        }
        let handling = self.handling(delivery);
        if handling.has_expired(now) {
            return false;
        }
        let message = Encoded::of(delivery, self.grant.meta, now);
        if !self.fits(message) {
            return false;
        }
        if self.can_send(window) {
            self.send(message, handling, window, out);
        } else {
            self.backlog.push(message, handling);
        }
        true
    }

    /// Keeps a queue's message for the next flush. Returns `false` if it is too large.
    pub fn borrow(
        &mut self,
        loan: Loan,
        delivery: &mut Delivery<'_>,
        now: Timestamp,
        shared: &mut Shared,
    ) -> bool {
        self.make_due(shared);
        let (handling, meta) = (self.handling(delivery), self.grant.meta);
        let death = loan.history.death.filter(|_| meta);
        let message = if loan.history.deliveries == 0 && death.is_none() {
            Encoded::of(delivery, meta, now)
        } else {
            let failures = loan.history.deliveries;
            let additions = Additions { meta, failures, death, ..Additions::default() };
            Encoded::with(delivery, additions, now, &mut shared.head)
        };
        let fits = self.fits(message);
        let Tap::Queue(account) = &mut self.tap else { return false };
        if fits {
            account.keep(loan);
            self.backlog.push(message, handling);
        } else {
            account.pass(loan);
        }
        fits
    }

    /// Its queue has nothing more for the credit of so many `messages`.
    pub fn hear_drained(&mut self, messages: u64) {
        if let Tap::Queue(account) = &mut self.tap {
            account.hear_drained(messages);
        }
    }

    pub fn has_room_for_record(&self, window: &Window) -> bool {
        self.can_send(window) && !self.has_most_unsettled()
    }

    pub(super) fn has_most_unsettled(&self) -> bool {
        self.unsettled.len() >= MOST_UNSETTLED
    }

    pub fn wants_record(&self, delivery: &Delivery<'_>, client: &str) -> bool {
        !(self.grant.no_local && delivery.message.publisher == client) && self.selects(delivery)
    }

    /// Sends a stream's record, which it has room for. To pass over one that is too large would
    /// leave a gap, so that ends the link.
    pub fn send_record(
        &mut self,
        place: reader::Place,
        delivery: &Delivery<'_>,
        (window, head): (&mut Window, &mut Vec<u8>),
        cx: &mut Context<'_>,
    ) -> Result<Taken, Fault> {
        let position = Some((place.partition, place.offset));
        let additions = Additions { meta: self.grant.meta, position, ..Additions::default() };
        let message = Encoded::with(delivery, additions, cx.now.wall, head);
        if !self.fits(message) {
            let reason = format!(
                "the record at offset {} of partition {} is larger than the link's max-message-size",
                place.offset, place.partition
            );
            return Err(Fault::new(Condition::MessageSizeExceeded, reason));
        }
        let (handling, claim) = (self.handling(delivery), Claim::Record(place));
        let is_awaited = self.tap.holds_messages() && !handling.settled;
        if is_awaited {
            self.unsettled.insert(window.remember_next(self.place.handle), claim);
        }
        self.send(message, handling, window, &mut cx.out);
        cx.unsent += message.size();
        let is_unfinished = self.tap.holds_messages() && handling.settled && self.is_mid_message();
        self.unfinished = is_unfinished.then_some(claim);
        Ok(if is_awaited || is_unfinished { Taken::Unacknowledged } else { Taken::Settled })
    }

    #[inline]
    fn selects(&self, delivery: &Delivery<'_>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(delivery))
    }

    #[inline]
    fn handling(&self, delivery: &Delivery<'_>) -> Handling {
        let settled = match self.settle_mode {
            SenderSettleMode::Settled => true,
            SenderSettleMode::Unsettled => false,
            SenderSettleMode::Mixed => {
                delivery.message.qos == Qos::AtMostOnce && !self.tap.holds_messages()
            }
        };
        Handling { settled, expires_at: mapping::expires_at(delivery) }
    }

    #[inline]
    fn fits(&self, message: Encoded<'_>) -> bool {
        message.size() as u64 <= self.max_message_size
    }

    #[inline]
    fn can_send(&self, window: &Window) -> bool {
        self.backlog.is_empty() && self.credit.left > 0 && window.has_room()
    }

    /// Begins a delivery, and keeps the message if the window shuts before its end.
    #[inline]
    fn send(
        &mut self,
        message: Encoded<'_>,
        handling: Handling,
        window: &mut Window,
        out: &mut Writer<'_>,
    ) {
        self.credit.spend(1);
        let handle = self.place.handle;
        let sent = window.write_transfers(handle, handling.settled, message.parts(), 0, out);
        if sent < message.size() {
            self.sent = sent;
            self.backlog.push(message, handling);
        }
    }
}
