//! A link that the client receives on: what waits for its credit, and what it has yet to settle.
//!
//! A topic's messages are pushed, and sent at once if they can be. A queue's are asked for as the
//! client gives credit, and a stream's are read only when they can be sent.

mod backlog;
mod claim;
mod credit;
mod intake;
mod queue;
mod tap;

use std::collections::BTreeMap;
use std::sync::Arc;

use backlog::Backlog;
use claim::Claim;
pub use credit::INITIAL_DELIVERY_COUNT;
use credit::LinkCredit;
use tap::{Applicant, Tap};

use super::channels::Place;
use super::fault::Fault;
use super::shared::{Shared, UNAWAITED};
use super::terminus::Supply;
use super::window::{DeliveryNumber, Window};
use crate::buffer::Writer;
use crate::codec::amqp::{Attach, Flow, SenderSettleMode};
use crate::engine::{Channel, Grant, QueueId, Request, Verdict};
use crate::message::Selector;
use crate::protocol::Context;
use crate::protocol::reader::ReaderId;

/// A connection's queue consumers may together be lent this many times what one may, ahead of
/// their socket.
const AHEAD_TOGETHER: usize = 4;

#[derive(Debug)]
pub struct Consumer {
    /// It is in its session's line for the window.
    pub in_line: bool,
    /// It is among its connection's `due`.
    is_due: bool,
    place: Place,
    channel: Channel,
    tap: Tap,
    selector: Option<Arc<Selector>>,
    grant: Grant,
    settle_mode: SenderSettleMode,
    max_message_size: u64,
    default_verdict: Verdict,
    credit: LinkCredit,
    backlog: Backlog,
    /// How many bytes of the backlog's first message have gone.
    sent: usize,
    /// That message's claim, if it is sent settled: it is accepted once all of it has gone.
    unfinished: Option<Claim>,
    unsettled: BTreeMap<DeliveryNumber, Claim>,
}

impl Consumer {
    /// Unless this fails, the attach must wait for the engine's answer.
    pub fn open(
        attach: &Attach<'_>,
        Supply { feed, selector, grant, default_verdict, .. }: Supply,
        (client, place): (&str, Place),
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<Self, Fault> {
        let channel =
            shared.channels.open(place, selector.as_ref().map_or(0, |s| s.text().len()))?;
        let applicant = Applicant { client, place, channel, grant, selector: selector.as_ref() };
        let tap = Tap::open(feed, applicant, shared, cx);
        Ok(Self {
            in_line: false,
            is_due: false,
            place,
            channel,
            tap: tap.inspect_err(|_| shared.channels.close(channel))?,
            selector,
            grant,
            settle_mode: attach.snd_settle_mode,
            max_message_size: attach.max_message_size.filter(|&size| size != 0).unwrap_or(u64::MAX),
            default_verdict,
            credit: LinkCredit::default(),
            backlog: Backlog::default(),
            sent: 0,
            unfinished: None,
            unsettled: BTreeMap::new(),
        })
    }

    /// Its queue has taken it as a consumer.
    pub fn admit(&mut self, queue: QueueId) {
        if let Tap::Queue(account) = &mut self.tap {
            account.queue = Some(queue);
        }
    }

    /// Lets go of its source. What the client never had goes back as it was. The rest gets the
    /// default outcome if the client `is_answerable` for the end, and otherwise goes back too.
    pub fn close(
        mut self,
        is_answerable: bool,
        window: &mut Window,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        // The queue must not lend again what is returned.
        self.credit = LinkCredit::default();
        self.ask_queue(shared, cx);
        let verdict = if is_answerable { self.default_verdict } else { Verdict::FAILED };
        for (number, claim) in std::mem::take(&mut self.unsettled) {
            window.forget(number);
            claim.settle(verdict, shared, cx);
        }
        if let Some(claim) = self.unfinished.take() {
            claim.settle(Verdict::RELEASED, shared, cx);
        }
        self.return_kept(shared, cx);

        shared.channels.close(self.channel);
        self.tap.close(self.channel, shared, cx);
    }

    pub fn queue(&self) -> Option<&str> {
        match &self.tap {
            Tap::Queue(account) => Some(&account.name),
            _ => None,
        }
    }

    pub fn group_reader(&self) -> Option<ReaderId> {
        match &self.tap {
            Tap::Stream(reading) if reading.is_for_group => Some(reading.reader),
            _ => None,
        }
    }

    /// Whether it sends only as fast as the socket takes. A topic's messages are bounded otherwise.
    pub fn is_paced(&self) -> bool {
        !matches!(self.tap, Tap::Topics(_))
    }

    pub fn kept(&self) -> usize {
        self.backlog.bytes()
    }

    pub fn memory(&self) -> usize {
        self.backlog.memory()
    }

    pub fn is_draining(&self) -> bool {
        self.credit.is_draining
    }

    pub fn is_mid_message(&self) -> bool {
        self.sent > 0
    }

    /// Whether only the session's window, or the socket, stands between it and its next frame.
    pub fn is_ready(&self) -> bool {
        self.is_mid_message() || (self.credit.left > 0 && !self.backlog.is_empty())
    }

    pub fn update(&mut self, flow: &Flow<'_>, shared: &mut Shared) {
        self.credit.update(flow);
        if let Tap::Stream(reading) = &self.tap
            && flow.drain
        {
            shared.readers.seek_end(reading.reader);
        }
    }

    pub fn flow(&self) -> Flow<'static> {
        let waiting = self.backlog.len() - usize::from(self.is_mid_message());
        // How much a queue or a stream has for the link is not known here.
        let available = (!self.is_paced()).then(|| waiting.try_into().unwrap_or(u32::MAX));
        Flow { handle: Some(self.place.handle), available, ..self.credit.flow() }
    }

    /// Has the next flush attend to it.
    #[inline]
    pub fn make_due(&mut self, shared: &mut Shared) {
        if !std::mem::replace(&mut self.is_due, true) {
            shared.due.push_back(self.place);
        }
    }

    /// It has been taken off its connection's `due`.
    pub fn take_turn(&mut self) {
        self.is_due = false;
    }

    /// Sends what it can of the first kept message. It must be ready, and the window have room.
    pub fn send_next(&mut self, window: &mut Window, shared: &mut Shared, cx: &mut Context<'_>) {
        let Some((message, handling)) = self.backlog.front() else { return };
        if self.sent == 0 {
            let claim = match &mut self.tap {
                Tap::Queue(account) => account.take().map(Claim::Loan),
                _ => None,
            };
            if handling.has_expired(cx.now.wall) {
                // Its queue will find the same.
                claim.into_iter().for_each(|claim| claim.settle(Verdict::RELEASED, shared, cx));
                return self.backlog.pop();
            }
            self.credit.spend(1);
            match claim {
                Some(claim) if !handling.settled => {
                    self.unsettled.insert(window.remember_next(self.place.handle), claim);
                }
                _ => self.unfinished = claim,
            }
        }
        let (handle, parts, before) = (self.place.handle, message.parts(), self.sent);
        self.sent = window.write_transfers(handle, handling.settled, parts, before, &mut cx.out);
        cx.unsent += self.sent - before;
        if self.sent == message.size() {
            self.sent = 0;
            self.backlog.pop();
            if let Some(claim) = self.unfinished.take() {
                claim.settle(Verdict::Accepted, shared, cx);
            }
        }
    }

    /// The client has settled a delivery, or given it an outcome.
    pub fn settle(
        &mut self,
        number: DeliveryNumber,
        verdict: Option<Verdict>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        if let Some(claim) = self.unsettled.remove(&number) {
            claim.settle(verdict.unwrap_or(self.default_verdict), shared, cx);
        }
    }

    /// Follows a change to its credit or its backlog: answers a drain that is over, and tells its
    /// source what it wants.
    pub fn review(&mut self, window: &mut Window, shared: &mut Shared, cx: &mut Context<'_>) {
        if let Tap::Queue(account) = &self.tap
            && account.has_surplus(&self.credit)
            && account.is_dry(&self.credit)
            && !self.is_mid_message()
        {
            self.return_kept(shared, cx);
        }
        if self.credit.is_draining && !self.is_ready() && self.has_run_dry(shared) {
            self.finish_drain(window, &mut cx.out);
        }
        self.ask_queue(shared, cx);
    }

    fn has_run_dry(&self, shared: &Shared) -> bool {
        match &self.tap {
            _ if self.credit.left == 0 => true,
            Tap::Topics(_) => true,
            Tap::Queue(account) => account.is_dry(&self.credit),
            Tap::Stream(reading) => {
                self.has_most_unsettled() || shared.readers.is_at_end(reading.reader)
            }
        }
    }

    fn finish_drain(&mut self, window: &mut Window, out: &mut Writer<'_>) {
        self.credit.spend(self.credit.left);
        window.write_flow(self.flow(), out);
        self.credit.is_draining = false;
        if let Tap::Queue(account) = &mut self.tap {
            account.end_drain();
        }
    }

    fn ask_queue(&mut self, shared: &Shared, cx: &mut Context<'_>) {
        let Tap::Queue(account) = &mut self.tap else { return };
        let most = cx.environment.limits.subscriber_queue;
        let ahead = (AHEAD_TOGETHER * most / shared.borrowers).clamp(1, most);
        if let Some(queue) = account.queue
            && let Some(credit) = account.renew(&self.credit, ahead as u64)
        {
            cx.requests.push((UNAWAITED, Request::Credit(self.channel, queue, credit)));
        }
    }

    fn return_kept(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        let Tap::Queue(account) = &mut self.tap else { return };
        while let Some(loan) = account.take() {
            Claim::Loan(loan).settle(Verdict::RELEASED, shared, cx);
        }
        self.backlog = Backlog::default();
    }
}
