//! A link that the client receives on: its credit (section 2.6.7), and what waits for it.
//!
//! A subscription does not deliver again, so nothing is remembered of a message once it is sent.

use super::backlog::{Backlog, Handling};
use super::mapping::{self, Encoded};
use super::terminus::Feed;
use super::window::Window;
use crate::buffer::Writer;
use crate::codec::amqp::{Attach, Flow, Handle, SenderSettleMode, Serial};
use crate::engine::Channel;
use crate::message::{Delivery, Qos};
use crate::time::Timestamp;

pub const INITIAL_DELIVERY_COUNT: Serial = Serial(0);

#[derive(Debug)]
pub struct Consumer {
    pub channel: Channel,
    pub feed: Feed,
    /// It is in its session's line for the window.
    pub in_line: bool,
    handle: Handle,
    settle_mode: SenderSettleMode,
    max_message_size: u64,
    delivery_count: Serial,
    credit: u32,
    /// The client has asked for a drain, and has not been answered.
    draining: bool,
    backlog: Backlog,
    /// How many bytes of the backlog's first message have gone.
    sent: usize,
}

impl Consumer {
    pub fn new(attach: &Attach<'_>, channel: Channel, feed: Feed) -> Self {
        Self {
            channel,
            feed,
            in_line: false,
            handle: attach.handle,
            settle_mode: attach.snd_settle_mode,
            max_message_size: attach.max_message_size.filter(|&size| size != 0).unwrap_or(u64::MAX),
            delivery_count: INITIAL_DELIVERY_COUNT,
            credit: 0,
            draining: false,
            backlog: Backlog::default(),
            sent: 0,
        }
    }

    pub fn kept(&self) -> usize {
        self.backlog.bytes()
    }

    pub fn is_mid_message(&self) -> bool {
        self.sent > 0
    }

    /// Whether only the session's window stands between it and its next frame.
    pub fn is_ready(&self) -> bool {
        self.is_mid_message() || (self.credit > 0 && !self.backlog.is_empty())
    }

    /// Deliveries that the client had not yet seen when it wrote `flow` count against its credit.
    pub fn update(&mut self, flow: &Flow<'_>) {
        if let Some(credit) = flow.link_credit {
            let seen = flow.delivery_count.unwrap_or(INITIAL_DELIVERY_COUNT);
            self.credit = credit.saturating_sub(self.delivery_count.since(seen));
        }
        self.draining = flow.drain;
    }

    /// Sends a message, or keeps it. Returns `false` if it has expired or is too large.
    #[inline]
    pub fn deliver(
        &mut self,
        delivery: &mut Delivery<'_>,
        meta: bool,
        now: Timestamp,
        window: &mut Window,
        out: &mut Writer<'_>,
    ) -> bool {
        let settled = match self.settle_mode {
            SenderSettleMode::Settled => true,
            SenderSettleMode::Unsettled => false,
            SenderSettleMode::Mixed => delivery.message.qos == Qos::AtMostOnce,
        };
        let handling = Handling { settled, expires_at: mapping::expires_at(delivery) };
        if handling.has_expired(now) {
            return false;
        }
        let message = Encoded::of(delivery, meta, now);
        if message.size() as u64 > self.max_message_size {
            return false;
        }
        if self.backlog.is_empty() && self.credit > 0 && window.has_room() {
            self.spend(1);
            let sent = window.write_transfers(self.handle, settled, message.parts(), 0, out);
            if sent == message.size() {
                return true;
            }
            self.sent = sent;
        }
        self.backlog.push(message, handling);
        true
    }

    /// Sends what it can of the first kept message. It must be ready, and the window have room.
    pub fn send_next(&mut self, now: Timestamp, window: &mut Window, out: &mut Writer<'_>) {
        let Some((message, handling)) = self.backlog.front() else { return };
        let is_new = !self.is_mid_message();
        if is_new && handling.has_expired(now) {
            return self.backlog.pop();
        }
        let parts = message.parts();
        self.sent = window.write_transfers(self.handle, handling.settled, parts, self.sent, out);
        if self.sent == message.size() {
            self.sent = 0;
            self.backlog.pop();
        }
        self.spend(is_new.into());
    }

    /// Once nothing more can be sent, uses up the credit of a drain and says so.
    pub fn finish_drain(&mut self, window: &mut Window, out: &mut Writer<'_>) {
        if self.draining && !self.is_ready() {
            self.spend(self.credit);
            window.write_flow(self.flow(), out);
            self.draining = false;
        }
    }

    pub fn flow(&self) -> Flow<'static> {
        let waiting = self.backlog.len() - usize::from(self.is_mid_message());
        Flow {
            handle: Some(self.handle),
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit),
            available: Some(waiting.try_into().unwrap_or(u32::MAX)),
            drain: self.draining,
            ..Flow::default()
        }
    }

    fn spend(&mut self, credit: u32) {
        self.credit -= credit;
        self.delivery_count = self.delivery_count.plus(credit);
    }
}
