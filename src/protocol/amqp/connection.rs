//! One connection: which frame may come when, the session that each is for, and how it all ends.

use std::sync::Arc;

use super::consumer::Consumer;
use super::fault::{Ends, Fault};
use super::handshake::{self, MAX_FRAME_SIZE, Phase, Terms};
use super::sasl;
use super::session::Session;
use super::sessions::Sessions;
use super::settlement::{SessionId, verdict};
use super::shared::{AWAITED, Shared, socket_has_room};
use crate::auth::Identity;
use crate::buffer::{Slice, Writer};
use crate::codec::amqp::{
    Begin, Close, Condition, DecodeError, Descriptor, End, FrameBody, FrameHeader, FrameKind,
    Performative, Transfer,
};
use crate::engine::{Channel, Custody, Grant, Outcome, Publish, Reply, Token};
use crate::message::{Delivery, Origin};
use crate::protocol::{Cause, Context, Hangup, Protocol, Scratch, Step, reader};
use crate::time::{Instant, Now, earliest};

#[derive(Debug, Default)]
pub struct Connection {
    phase: Phase,
    /// Who SASL has shown the client to be, until it opens.
    identity: Option<Box<Identity>>,
    /// The client's container id.
    client: Option<Arc<str>>,
    terms: Terms,
    sessions: Sessions,
    sessions_begun: u64,
    shared: Shared,
    streams_go_first: bool,
}

impl Connection {
    pub fn new() -> Self {
        Self::default()
    }

    /// Tells the client why the connection ends, if it has come far enough to be told.
    fn fail(&mut self, fault: &Fault, cx: &mut Context<'_>) -> Hangup {
        if self.phase == Phase::Open {
            handshake::write_open(cx.out.bytes());
        }
        if matches!(self.phase, Phase::Open | Phase::Running) {
            self.tell_outcomes(&mut cx.out);
            Close { error: Some(fault.info()) }.encode_frame(0, cx.out.bytes());
        }
        self.phase = Phase::Closed;
        Hangup::fault(fault.info())
    }

    fn tell_outcomes(&mut self, out: &mut Writer<'_>) {
        let is_live = |id: SessionId| self.sessions.get(id.channel).is_some_and(|it| it.id == id);
        self.shared.settlements.tell(is_live, out);
    }

    /// Handles a frame of the AMQP layer. A fault ends the connection.
    #[inline]
    fn handle_amqp<'a>(
        &mut self,
        frame: Slice<'a>,
        scratch: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Fault> {
        let header = FrameHeader::parse(&frame)?.ok_or(DecodeError::Truncated)?;
        let body = header.body(frame.bytes()).ok_or(DecodeError::Truncated)?;
        if header.kind != FrameKind::Amqp {
            return Err(Fault::new(Condition::FramingError, "a SASL frame came outside SASL"));
        }
        if body.is_empty() {
            return Ok(Step::Done);
        }
        let channel = header.channel;
        if self.phase == Phase::Running && Performative::peek(body)? == Descriptor::Transfer {
            let (transfer, payload) = Transfer::decode(body)?;
            let step = self.in_session(channel, cx, |session, shared, cx| {
                session.transfer(&transfer, frame.narrow(payload), scratch, shared, cx)
            })?;
            return Ok(step.unwrap_or(Step::Done));
        }
        self.perform(channel, &Performative::decode(body)?.0, cx).map(|()| Step::Done)
    }

    fn perform(
        &mut self,
        channel: u16,
        performative: &Performative<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let illegal = |reason| Err(Fault::new(Condition::IllegalState, reason));
        match (self.phase, performative) {
            (Phase::Open, Performative::Open(open)) => {
                self.terms = Terms::agree(open, cx.now.instant)?;
                let identity =
                    self.identity.take().map_or_else(|| cx.identity_unasked(), |it| Ok(Some(*it)));
                (identity.and_then(|identity| cx.admit(identity, open.container_id, Origin::Amqp)))
                    .map_err(|error| Fault::new(Condition::UnauthorizedAccess, error.told()))?;
                self.client = Some(open.container_id.into());
                self.phase = Phase::Running;
                handshake::write_open(cx.out.bytes());
            }
            (Phase::Open, _) => return illegal("the first frame must be open"),
            (_, Performative::Open(_)) => return illegal("the connection is open already"),
            (_, Performative::Close(_)) => {
                self.tell_outcomes(&mut cx.out);
                Close::default().encode_frame(0, cx.out.bytes());
                self.phase = Phase::Closed;
            }
            (_, Performative::Begin(begin)) => self.begin(channel, begin, cx)?,
            (_, Performative::End(_)) => {
                self.end_session(channel, None, cx);
                self.sessions.all.remove(&channel).ok_or_else(|| no_session(channel))?;
            }
            (_, Performative::Attach(attach)) => {
                let client = self.client.clone().unwrap_or_default();
                self.in_session(channel, cx, |session, shared, cx| {
                    session.attach(attach, &client, shared, cx)
                })?;
            }
            (_, performative) => {
                self.in_session(channel, cx, |session, shared, cx| match performative {
                    Performative::Flow(flow) => session.flow(flow, shared, cx),
                    Performative::Detach(detach) => {
                        session.detach(detach, shared, cx);
                        Ok(())
                    }
                    Performative::Disposition(disposition) => {
                        session.disposition(disposition, shared, cx)
                    }
                    _ => Ok(()),
                })?;
            }
        }
        Ok(())
    }

    fn begin(
        &mut self,
        channel: u16,
        begin: &Begin<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        if channel > self.terms.channel_max {
            let reason = format!("channel {channel} is above channel-max");
            return Err(Fault::new(Condition::FramingError, reason));
        }
        if begin.remote_channel.is_some() || self.sessions.all.contains_key(&channel) {
            let reason = format!("the begin on channel {channel} does not start a new session");
            return Err(Fault::new(Condition::IllegalState, reason));
        }
        self.sessions_begun += 1;
        let id = SessionId { channel, number: self.sessions_begun };
        let session = Session::begin(id, begin, self.terms.max_frame_size, cx.out.bytes());
        self.sessions.all.insert(channel, Some(Box::new(session)));
        Ok(())
    }

    /// Lets the session on `channel` handle a frame. Gives `None` if that session has been ended.
    #[inline]
    fn in_session<T>(
        &mut self,
        channel: u16,
        cx: &mut Context<'_>,
        handle: impl FnOnce(&mut Session, &mut Shared, &mut Context<'_>) -> Result<T, Ends>,
    ) -> Result<Option<T>, Fault> {
        let Some(session) =
            self.sessions.all.get_mut(&channel).ok_or_else(|| no_session(channel))?
        else {
            return Ok(None);
        };
        match handle(session, &mut self.shared, cx) {
            Ok(result) => Ok(Some(result)),
            Err(Ends::Connection(fault)) => Err(fault),
            Err(Ends::Session(fault)) => {
                self.end_session(channel, Some(&fault), cx);
                Ok(None)
            }
        }
    }

    fn end_session(&mut self, channel: u16, fault: Option<&Fault>, cx: &mut Context<'_>) {
        self.tell_outcomes(&mut cx.out);
        if let Some(session) = self.sessions.all.get_mut(&channel).and_then(Option::take) {
            session.end(fault.is_none(), &mut self.shared, cx);
            End { error: fault.map(Fault::info) }.encode_frame(channel, cx.out.bytes());
        }
    }
}

fn no_session(channel: u16) -> Fault {
    Fault::new(Condition::IllegalState, format!("channel {channel} has no session"))
}

impl Protocol for Connection {
    #[inline]
    fn frame_len(&mut self, input: &[u8], cx: &mut Context<'_>) -> Result<Option<usize>, Hangup> {
        let limit = match self.phase {
            Phase::Header | Phase::HeaderAfterSasl => {
                return handshake::header_len(self.phase, input, cx);
            }
            Phase::Running => MAX_FRAME_SIZE as usize,
            _ => cx.environment.limits.greeting,
        };
        let fault = match FrameHeader::parse(input).map(|header| header.map(FrameHeader::frame_len))
        {
            Ok(Some(len)) if len > limit => {
                let reason = format!("a frame of {len} bytes is larger than the limit, {limit}");
                Fault::new(Condition::FramingError, reason)
            }
            Ok(len) => return Ok(len),
            Err(error) => error.into(),
        };
        Err(self.fail(&fault, cx))
    }

    #[inline]
    fn handle_frame<'a>(
        &mut self,
        frame: Slice<'a>,
        scratch: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Hangup> {
        let step = match self.phase {
            Phase::Header | Phase::HeaderAfterSasl => {
                self.phase = handshake::answer_header(&frame, cx);
                Step::Done
            }
            Phase::SaslInit | Phase::SaslResponse => {
                let (phase, identity) = sasl::answer(self.phase, &frame, cx)?;
                (self.phase, self.identity) = (phase, identity.map(Box::new));
                Step::Done
            }
            Phase::Open | Phase::Running => {
                self.handle_amqp(frame, scratch, cx).map_err(|fault| self.fail(&fault, cx))?
            }
            Phase::Checking => Step::Again,
            Phase::Closed => Step::Done,
        };
        if self.phase == Phase::Closed { Err(Hangup::Goodbye) } else { Ok(step) }
    }

    #[inline]
    fn wants_frames(&self) -> bool {
        self.shared.waiting.is_none()
            && !self.shared.settlements.is_full()
            && self.phase != Phase::Checking
    }

    fn client(&self) -> Option<&Arc<str>> {
        self.client.as_ref()
    }

    fn review(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup> {
        self.sessions.end_denied_links(&mut self.shared, cx).map_err(|fault| self.fail(&fault, cx))
    }

    fn reply(&mut self, token: Token, reply: Reply, cx: &mut Context<'_>) -> Result<(), Hangup> {
        let Self { sessions, shared, .. } = self;
        match reply {
            Reply::Checked(verified) => {
                let (phase, identity) = sasl::conclude(verified.map(Some), cx)?;
                (self.phase, self.identity) = (phase, identity.map(Box::new));
            }
            _ if reader::owns(token) => sessions.hear_reader(token, reply, shared, cx),
            Reply::Consumer(channel, news) => sessions.hear_queue(channel, news, shared, cx),
            Reply::Subscribed(taken) => sessions.subscribed(taken == [true], shared, cx),
            Reply::Queue(result) if token == AWAITED => {
                sessions.queue_answered(*result, shared, cx)
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn published(&mut self, token: Token, outcome: Outcome) {
        self.shared.settlements.decide(token, verdict(outcome));
    }

    #[inline]
    fn deliver(
        &mut self,
        channel: Channel,
        _: &[Grant],
        delivery: &mut Delivery<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        let place = self.shared.channels.place(channel);
        let Some(place) = place.filter(|_| self.phase == Phase::Running) else { return true };
        self.sessions.of(place).deliver(place.handle, delivery, now.wall, out)
    }

    fn deliver_held(
        &mut self,
        (channel, custody): (Channel, Custody),
        _: &[Grant],
        delivery: &mut Delivery<'_>,
        now: Now,
        _: &mut Writer<'_>,
    ) -> bool {
        let (Some(place), Custody::Loan(loan)) = (self.shared.channels.place(channel), custody)
        else {
            return false;
        };
        let consumer = self.sessions.of(place).consumer_mut(place.handle);
        consumer.is_some_and(|it| it.borrow(loan, delivery, now.wall, &mut self.shared))
    }

    #[inline]
    fn kept(&self, channel: Channel) -> usize {
        let Some(place) = self.shared.channels.place(channel) else { return 0 };
        let consumer = self.sessions.get(place.session).and_then(|it| it.consumer(place.handle));
        consumer.map_or(0, |consumer| consumer.kept())
    }

    fn queued(&self) -> usize {
        self.sessions.consumers().map(Consumer::kept).sum()
    }

    fn memory(&self, _: usize) -> usize {
        self.shared.unfinished.bytes()
            + self.sessions.consumers().map(Consumer::memory).sum::<usize>()
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup> {
        if self.phase != Phase::Running {
            return Ok(());
        }
        if !cx.slowed {
            self.tell_outcomes(&mut cx.out);
            for place in self.shared.owed.drain(..) {
                self.sessions.of(place).grant_credit(place.handle, &mut cx.out);
            }
        }
        let Self { sessions, shared, client, .. } = self;
        // Queues and streams go first by turns, so that neither keeps the socket from the other.
        let client = client.as_deref().unwrap_or_default();
        self.streams_go_first ^= socket_has_room(cx);
        if !self.streams_go_first {
            sessions.serve_due(shared, cx);
        }
        sessions.read_streams(client, shared, cx);
        sessions.serve_due(shared, cx);
        self.terms.keep_alive(cx).map_err(|fault| self.fail(&fault, cx))
    }

    fn deadline(&self) -> Option<Instant> {
        earliest(Some(self.terms.deadline()), self.shared.readers.deadline())
            .filter(|_| self.phase == Phase::Running)
    }

    fn close<'a>(
        &mut self,
        cause: Cause,
        _: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Option<Publish<'a>> {
        if let Some(fault) = fault_of(cause) {
            self.fail(&fault, cx);
        }
        for session in self.sessions.all.values_mut().filter_map(Option::take) {
            session.end(cause == Cause::Gone, &mut self.shared, cx);
        }
        None
    }
}

fn fault_of(cause: Cause) -> Option<Fault> {
    let (condition, reason) = match cause {
        Cause::Gone => return None,
        Cause::Silent => (Condition::ResourceLimitExceeded, "open did not come in time"),
        Cause::TakenOver => (Condition::ConnectionForced, "another connection took its place"),
        Cause::Overflow | Cause::OutOfMemory => {
            (Condition::ResourceLimitExceeded, "a receiver is too far behind its messages")
        }
        Cause::Kicked => (Condition::ConnectionForced, cause.describe()),
        Cause::Shutdown => (Condition::ConnectionForced, "the broker is shutting down"),
        Cause::Revoked | Cause::Expired | Cause::Forbidden => {
            (Condition::UnauthorizedAccess, cause.describe())
        }
    };
    Some(Fault::new(condition, reason))
}
