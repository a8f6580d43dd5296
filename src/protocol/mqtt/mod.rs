//! An MQTT 3.1, 3.1.1 or 5 connection.
//!
//! A session that ends with its socket is kept here alone. One that is stored is the engine's.

mod aliases;
mod connect;
mod control;
mod goodbye;
mod inbound;
mod login;
pub mod mapping;
mod outbound;
mod queues;
mod reasons;
mod receipts;
mod skim;
mod stored;
mod streams;
mod subscribe;
mod window;

use std::sync::Arc;
use std::time::Duration;

use self::connect::Greeting;
use self::control::count;
use self::inbound::Inbound;
use self::outbound::Outbound;
use self::queues::Queues;
use self::reasons::Reasons;
use self::receipts::{Fate, Receipt};
use self::streams::Streams;
use self::subscribe::Awaited;
use super::{Cause, Context, Environment, Hangup, Protocol, Scratch, Skimmed, Step, Tally, reader};
use crate::auth::Denial;
use crate::buffer::{Slice, Writer};
use crate::codec::mqtt::{
    self as codec, DecodeError, FixedHeader, Packet, PacketType, ReasonCode, Version,
};
use crate::engine::{
    Acknowledgement, Channel, ConsumerNews, Custody, Grant, Outcome, Publish, Reply, Request,
    SessionRequest, Token, Verdict, Will,
};
use crate::message::{Delivery, Manner, Run};
use crate::time::{Instant, Now, earliest};

/// The body of CONNACK, SUBACK or UNSUBACK begins with two bytes and the length of its properties.
const BARE_ANSWER_LEN: usize = 3;

/// Why a connection must end or a filter is refused: the code for an MQTT 5 client, and the words
/// for that client and the log.
#[derive(Debug)]
struct Violation(ReasonCode, String);

impl Violation {
    fn new(reason: ReasonCode, detail: impl ToString) -> Self {
        Self(reason, detail.to_string())
    }
}

impl From<Denial> for Violation {
    fn from(denial: Denial) -> Self {
        Self::new(ReasonCode::NotAuthorized, denial)
    }
}

impl From<DecodeError> for Violation {
    fn from(error: DecodeError) -> Self {
        Self::new(error.reason_code(), error)
    }
}

#[derive(Debug, Default)]
pub struct Connection {
    /// Known as soon as CONNECT names it, so that a refusal can be in the client's terms.
    version: Option<Version>,
    /// Known once CONNECT is decoded.
    reasons: Reasons,
    login: Option<Box<login::Login>>,
    session: Option<Session>,
}

#[derive(Debug)]
struct Session {
    version: Version,
    reasons: Reasons,
    client: Arc<str>,
    /// Until CONNACK is sent.
    greeting: Option<Box<Greeting>>,
    is_stored: bool,
    /// PUBRELs and PUBCOMPs that wait for the stored session's disk.
    unsynced_answers: u16,
    /// The client's Receive Maximum.
    window: u16,
    /// A Mosquitto bridge, whose subscriptions must not echo what it publishes.
    is_bridge: bool,
    /// CONNECT had a session expiry interval.
    asked_to_last: bool,
    /// In seconds. Zero is none.
    keep_alive: u16,
    /// When the keep-alive counts from.
    heard: Instant,
    /// Unless the session is stored, and has it.
    will: Option<Box<Will>>,
    inbound: Inbound,
    outbound: Outbound,
    awaited: Option<Box<Awaited>>,
    streams: Option<Box<Streams>>,
    queues: Option<Box<Queues>>,
}

impl Connection {
    pub fn new() -> Self {
        Self::default()
    }

    fn check_header(
        &mut self,
        header: FixedHeader,
        input: &[u8],
        cx: &Context<'_>,
    ) -> Result<(), Violation> {
        let limits = &cx.environment.limits;
        let limit = match (&self.session, header.packet_type()) {
            (Some(_), _) => limits.message,
            (None, _) if self.login.is_some() => limits.greeting,
            (None, PacketType::Connect) => {
                self.version = codec::Connect::peek_version(&input[header.header_len()..]).ok();
                limits.greeting
            }
            // MQTT-3.1.0-1
            (None, found) => {
                return Err(
                    DecodeError::UnexpectedPacket { expected: PacketType::Connect, found }.into()
                );
            }
        };
        if header.packet_len() > limit {
            let detail =
                format!("a packet of {} bytes is over the limit of {limit}", header.packet_len());
            return Err(Violation(ReasonCode::PacketTooLarge, detail));
        }
        Ok(())
    }
}

impl Session {
    /// The keep-alive counts from `since`, unless it counts from later already.
    #[inline]
    fn extend_deadline(&mut self, since: Instant) {
        self.heard = self.heard.max(since);
    }

    /// One and a half times the keep-alive (MQTT-3.1.2-22).
    #[inline]
    fn deadline(&self) -> Option<Instant> {
        let patience = Duration::from_millis(u64::from(self.keep_alive) * 1500);
        (self.keep_alive > 0).then(|| self.heard + patience)
    }

    /// Tells the source of each delivery that the client has finished with.
    #[inline]
    fn return_receipts(&mut self, is_closing: bool, cx: &mut Context<'_>) {
        let settle = |loan, verdict| (stored::UNAWAITED, Request::Settle(loan, verdict));
        while let Some((receipt, fate)) = self.outbound.poll_receipt() {
            match receipt {
                Receipt::Stream(place) => self.finish_record(place, cx),
                Receipt::Queue(Custody::Loan(loan)) if fate == Fate::Written => {
                    self.outbound.await_drain(loan);
                }
                Receipt::Queue(Custody::Loan(loan)) => {
                    cx.requests.push(settle(loan, fate.verdict()))
                }
                // It expired while it waited. The session hears of all else from the client.
                Receipt::Queue(Custody::Session { tag, .. }) => {
                    stored::tell(SessionRequest::Acknowledge(tag, Acknowledgement::Refused), cx);
                }
            }
        }
        while (is_closing || cx.unsent <= cx.environment.limits.subscriber_queue / 2)
            && let Some(loan) = self.outbound.poll_drained()
        {
            cx.requests.push(settle(loan, Verdict::Accepted));
        }
    }
}

impl Protocol for Connection {
    #[inline]
    fn frame_len(&mut self, input: &[u8], cx: &mut Context<'_>) -> Result<Option<usize>, Hangup> {
        match FixedHeader::parse(input) {
            Ok(None) => Ok(None),
            Ok(Some(header)) => match self.check_header(header, input, cx) {
                Ok(()) => Ok(Some(header.packet_len())),
                Err(violation) => Err(self.refuse(violation, cx)),
            },
            Err(error) => Err(self.refuse(error.into(), cx)),
        }
    }

    fn handle_frame<'a>(
        &mut self,
        frame: Slice<'a>,
        scratch: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Hangup> {
        let header = FixedHeader::parse(&frame).ok().flatten().expect("the frame was measured");
        let body = &frame.bytes()[header.header_len()..];
        let is_auth = header.packet_type() == PacketType::Auth;
        let result = match (self.is_logging_in() || is_auth, &mut self.session) {
            (true, _) if header.packet_type() == PacketType::Disconnect => {
                return Err(Hangup::Goodbye);
            }
            (true, _) => self.authenticate(header, body, cx).map(|()| Step::Done),
            (_, None) => self.connect(header, body, None, cx),
            (_, Some(session)) if header.packet_type() == PacketType::Publish => {
                codec::Publish::decode(header, body, session.version)
                    .map_err(Violation::from)
                    .and_then(|publish| session.inbound.accept(&publish, frame, scratch))
            }
            (_, Some(session)) => {
                let packet = Packet::decode(header, body, session.version).map_err(Violation::from);
                match packet.and_then(|packet| session.handle_control(packet, cx)) {
                    Ok(None) => {
                        count(header, &Step::Done, &cx.environment.tally);
                        return Err(Hangup::Goodbye);
                    }
                    result => result.map(|_| Step::Done),
                }
            }
        };
        if let Ok(step) = &result {
            count(header, step, &cx.environment.tally);
        }
        result.map_err(|violation| self.refuse(violation, cx))
    }

    fn skim<'a>(
        &mut self,
        input: &'a [u8],
        scratch: &'a mut Scratch,
        environment: &Environment,
    ) -> Skimmed<'a> {
        match &mut self.session {
            Some(session) => session.skim(input, scratch, environment),
            None => Skimmed::Nothing,
        }
    }

    fn run_published(&mut self, run: &Run<'_>, outcome: Option<Outcome>, tally: &Tally) {
        if let Some(session) = &mut self.session {
            session.inbound.accept_run(run, outcome);
            tally.control(0, run.count() as u64);
        }
    }

    fn wants_frames(&self) -> bool {
        self.session.as_ref().map_or_else(
            || !self.is_being_checked(),
            |session| {
                !session.waits_for_disk() && session.awaited.is_none() && session.inbound.room() > 0
            },
        )
    }

    fn client(&self) -> Option<&Arc<str>> {
        self.session.as_ref().map(|session| &session.client)
    }

    fn is_welcome(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.greeting.is_none())
    }

    /// MQTT has no other way to tell a client that a subscription has ended than to disconnect it.
    fn review(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup> {
        let Some(session) = &self.session else { return Ok(()) };
        let ruling = session.review_queues(cx).and_then(|()| session.review_streams(cx));
        ruling.map_err(|denial| self.refuse(denial.into(), cx))
    }

    fn reply(&mut self, token: Token, reply: Reply, cx: &mut Context<'_>) -> Result<(), Hangup> {
        if let Reply::Checked(verified) = reply {
            return self.checked(verified, cx);
        }
        let Some(session) = &mut self.session else { return Ok(()) };
        if session.waits_for_disk() {
            session.extend_deadline(cx.now.instant);
        }
        match reply {
            Reply::Opened(opened) => {
                self.opened(opened, cx).map_err(|violation| self.refuse(violation, cx))
            }
            Reply::Released(tag, is_known) => {
                session.unsynced_answers -= 1;
                session.released(tag, is_known, cx);
                Ok(())
            }
            Reply::Forgotten(id) => {
                session.unsynced_answers -= 1;
                session.forgotten(id, cx);
                Ok(())
            }
            Reply::Queue(result) => {
                session.queue_answered(token, *result, cx);
                Ok(())
            }
            Reply::Consumer(channel, ConsumerNews::QueueDeleted) => {
                session.queue_deleted(channel, cx).map_err(|violation| self.refuse(violation, cx))
            }
            Reply::Subscribed(results) | Reply::Unsubscribed(results) => {
                session.queue_kept(token, results == [true], cx);
                session.request_answered(token, &results, cx);
                Ok(())
            }
            reply if reader::owns(token) => session
                .stream_reply(token, reply, cx)
                .map_err(|violation| self.refuse(violation, cx)),
            _ => Ok(()),
        }
    }

    fn published(&mut self, token: Token, outcome: Outcome) {
        if let Some(session) = &mut self.session {
            session.inbound.published(token, outcome);
        }
    }

    fn deliver(
        &mut self,
        _: Channel,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        (self.session.as_mut())
            .is_some_and(|session| session.outbound.deliver(grants, delivery, None, now, out))
    }

    fn manner(&self, grant: Grant, run: &Run<'_>, now: Now) -> Manner {
        (self.session.as_ref()).map_or(Manner::Singly, |it| it.outbound.manner(grant, run, now))
    }

    fn deliver_run(
        &mut self,
        grant: Grant,
        run: &Run<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> Manner {
        (self.session.as_mut())
            .map_or(Manner::Singly, |session| session.outbound.deliver_run(grant, run, now, out))
    }

    fn deliver_held(
        &mut self,
        (channel, custody): (Channel, Custody),
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        (self.session.as_mut()).is_some_and(|session| match custody {
            Custody::Loan(loan) if channel != Channel(0) => {
                session.deliver_from_queue((channel, loan), delivery, now, out)
            }
            _ => session.outbound.deliver(grants, delivery, Some(custody), now, out),
        })
    }

    fn kept(&self, _: Channel) -> usize {
        self.session.as_ref().map_or(0, |session| session.outbound.kept_bytes())
    }

    fn queued(&self) -> usize {
        self.kept(Channel(0))
    }

    fn memory(&self, _: usize) -> usize {
        self.session.as_ref().map_or(0, |session| session.outbound.memory())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup> {
        let Some(session) = &mut self.session else { return Ok(()) };
        if !cx.slowed {
            session.inbound.acknowledge(session.version, session.reasons, &mut cx.out)?;
        }
        session.outbound.send_kept(cx.now, &mut cx.out);
        if let Err(violation) = session.read_streams(cx) {
            return Err(self.refuse(violation, cx));
        }
        session.return_receipts(false, cx);
        session.save_progress_if_due(cx);
        // A client that waits for the broker's disk is not the one that is silent.
        session.extend_deadline(if session.waits_for_disk() {
            cx.now.instant
        } else {
            cx.last_heard
        });
        if session.deadline().is_some_and(|deadline| deadline <= cx.now.instant) {
            let violation =
                Violation::new(ReasonCode::KeepAliveTimeout, "nothing came within the keep-alive");
            return Err(self.refuse(violation, cx));
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        let session = self.session.as_ref()?;
        earliest(
            session.deadline(),
            session.streams.as_ref().and_then(|streams| streams.deadline()),
        )
    }

    fn close<'a>(
        &mut self,
        cause: Cause,
        scratch: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Option<Publish<'a>> {
        let session = self.session.as_mut()?;
        session.return_receipts(true, cx);
        session.close_streams(cx);
        if cause == Cause::Revoked {
            session.will = None;
            stored::tell(SessionRequest::Farewell { life: None, keeps_will: false }, cx);
        }
        let reason = match cause {
            Cause::Gone | Cause::Silent => None,
            Cause::TakenOver => Some(ReasonCode::SessionTakenOver),
            Cause::Overflow | Cause::OutOfMemory => Some(ReasonCode::QuotaExceeded),
            Cause::Kicked => Some(ReasonCode::AdministrativeAction),
            Cause::Shutdown => Some(ReasonCode::ServerShuttingDown),
            Cause::Revoked | Cause::Forbidden => Some(ReasonCode::NotAuthorized),
            Cause::Expired => Some(ReasonCode::MaximumConnectTime),
        };
        reason.into_iter().for_each(|reason| self.say_goodbye(reason, cause.describe(), cx));
        // The session ends here, so a will's delay is over too (MQTT-3.1.2-8). A client that was
        // never let in has none, or else the engine has it.
        let session = self.session.as_mut().filter(|session| session.greeting.is_none())?;
        Some(connect::publish_will(*session.will.take()?, scratch))
    }
}
