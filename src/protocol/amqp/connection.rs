//! One connection: which frame may come when, the session that each is for, and how it all ends.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::fault::{Ends, Fault};
use super::handshake::{self, MAX_FRAME_SIZE, Phase, Terms};
use super::session::{Session, Shared};
use super::settlement::{SessionId, verdict};
use crate::buffer::{Slice, Writer};
use crate::codec::amqp::{
    Begin, Close, Condition, DecodeError, Descriptor, End, FrameBody, FrameHeader, FrameKind,
    Performative, Transfer,
};
use crate::engine::{Channel, Grant, Outcome, Publish, Reply, Token};
use crate::message::Delivery;
use crate::protocol::{Cause, Context, Hangup, Protocol, Scratch, Step};
use crate::time::{Instant, Now};

#[derive(Debug, Default)]
pub struct Connection {
    phase: Phase,
    /// The client's container id.
    client: Option<Rc<str>>,
    terms: Terms,
    /// By channel. `None` is a session that the broker has ended and the client has yet to.
    sessions: BTreeMap<u16, Option<Box<Session>>>,
    sessions_begun: u64,
    shared: Shared,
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
        let is_live = |id: SessionId| {
            let session = self.sessions.get(&id.channel).and_then(Option::as_ref);
            session.is_some_and(|session| session.id == id)
        };
        self.shared.settlements.tell(is_live, out);
    }

    #[inline]
    fn session(&mut self, channel: u16) -> Option<&mut Session> {
        self.sessions.get_mut(&channel)?.as_deref_mut()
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
                self.sessions.remove(&channel).ok_or_else(|| no_session(channel))?;
            }
            (_, performative) => {
                self.in_session(channel, cx, |session, shared, cx| match performative {
                    Performative::Attach(attach) => session.attach(attach, shared, cx),
                    Performative::Flow(flow) => session.flow(flow, shared, cx),
                    Performative::Detach(detach) => {
                        session.detach(detach, shared, cx);
                        Ok(())
                    }
                    Performative::Disposition(disposition) => {
                        session.disposition(disposition, &mut cx.out);
                        Ok(())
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
        if begin.remote_channel.is_some() || self.sessions.contains_key(&channel) {
            let reason = format!("the begin on channel {channel} does not start a new session");
            return Err(Fault::new(Condition::IllegalState, reason));
        }
        self.sessions_begun += 1;
        let id = SessionId { channel, number: self.sessions_begun };
        let session = Session::begin(id, begin, self.terms.max_frame_size, cx.out.bytes());
        self.sessions.insert(channel, Some(Box::new(session)));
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
        let Some(session) = self.sessions.get_mut(&channel).ok_or_else(|| no_session(channel))?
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
        if let Some(session) = self.sessions.get_mut(&channel).and_then(Option::take) {
            session.end(&mut self.shared, cx);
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
                self.phase = handshake::answer_header(&frame, cx.out.bytes());
                Step::Done
            }
            Phase::SaslInit => {
                self.phase = handshake::answer_sasl(&frame, cx.out.bytes())?;
                Step::Done
            }
            Phase::Open | Phase::Running => {
                self.handle_amqp(frame, scratch, cx).map_err(|fault| self.fail(&fault, cx))?
            }
            Phase::Closed => Step::Done,
        };
        if self.phase == Phase::Closed { Err(Hangup::Goodbye) } else { Ok(step) }
    }

    #[inline]
    fn wants_frames(&self) -> bool {
        self.shared.subscriptions.waiting.is_none() && !self.shared.settlements.is_full()
    }

    fn client(&self) -> Option<&Rc<str>> {
        self.client.as_ref()
    }

    fn reply(&mut self, _: Token, reply: Reply, cx: &mut Context<'_>) -> Result<(), Hangup> {
        let Reply::Subscribed(taken) = reply else { return Ok(()) };
        let Some(waiting) = self.shared.subscriptions.waiting.take() else { return Ok(()) };
        if taken == [true] {
            cx.out.bytes().extend_from_slice(&waiting.acceptance);
        } else if let Some(place) = self.shared.subscriptions.place(waiting.channel)
            && let Some(Some(session)) = self.sessions.get_mut(&place.session)
        {
            cx.out.bytes().extend_from_slice(&waiting.refusal);
            let reason = "the connection has too many subscriptions";
            let fault = Fault::new(Condition::ResourceLimitExceeded, reason);
            session.fail(place.handle, &fault, &mut self.shared, cx);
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
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        let place = self.shared.subscriptions.place(channel);
        let Some(place) = place.filter(|_| self.phase == Phase::Running) else { return true };
        let meta = grants.iter().any(|grant| grant.meta);
        self.session(place.session)
            .is_none_or(|session| session.deliver(place.handle, delivery, meta, now.wall, out))
    }

    #[inline]
    fn kept(&self, channel: Channel) -> usize {
        let Some(place) = self.shared.subscriptions.place(channel) else { return 0 };
        let session = self.sessions.get(&place.session).and_then(Option::as_ref);
        session.map_or(0, |session| session.kept(place.handle))
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup> {
        if self.phase != Phase::Running {
            return Ok(());
        }
        if !cx.slowed {
            self.tell_outcomes(&mut cx.out);
            for place in self.shared.owed.drain(..) {
                if let Some(Some(session)) = self.sessions.get_mut(&place.session) {
                    session.grant_credit(place.handle, &mut cx.out);
                }
            }
        }
        self.terms.keep_alive(cx).map_err(|fault| self.fail(&fault, cx))
    }

    fn deadline(&self) -> Option<Instant> {
        (self.phase == Phase::Running).then(|| self.terms.deadline())
    }

    fn close<'a>(
        &mut self,
        cause: Cause,
        _: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Option<Publish<'a>> {
        let (condition, reason) = match cause {
            Cause::Gone => return None,
            Cause::Silent => (Condition::ResourceLimitExceeded, "open did not come in time"),
            Cause::TakenOver => (Condition::ConnectionForced, "another connection took its place"),
            Cause::Overflow => {
                (Condition::ResourceLimitExceeded, "a receiver is too far behind its messages")
            }
            Cause::Shutdown => (Condition::ConnectionForced, "the broker is shutting down"),
        };
        self.fail(&Fault::new(condition, reason), cx);
        None
    }
}
