//! The client with no I/O: `handle_*` takes bytes and the time, `poll_*` gives what to do.
//!
//! This file owns the life of a connection. Its driver must make the changes of
//! [`Machine::poll_changes`] durable before it sends any bytes that it polled before them.

mod aliases;
mod inbound;
mod outbound;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use self::inbound::Inbound;
use self::outbound::Outbound;
pub use self::outbound::Request;
use self::timers::{Backoff, KeepAlive, after};
use super::session::{Change, Session};
use super::{Error, Event, Message, Options, Qos, Reason};
use crate::codec::mqtt::{
    self, AckKind, ConnAck, DecodeError, Disconnect, FixedHeader, PINGREQ, Packet, PacketId,
    ReasonCode,
};

/// Reading stops while this many bytes of acknowledgements wait for a broker that does not read.
const MAX_UNSENT: usize = 1 << 20;

/// Where the outcome of one request is left: the QoS that it was granted, or why it failed.
pub type Reply = Arc<OnceLock<Result<Qos, Error>>>;

/// What the machine wants of its driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// A new connection, answered with `handle_open` or `handle_lost`.
    Dial,
    /// No connection, until the deadline.
    Rest,
    /// The connection that it has.
    Talk,
    /// The last bytes sent, and then `handle_drained`.
    Drain,
    /// Nothing more.
    Stop,
}

enum Phase {
    Dialling,
    Resting {
        until: Instant,
    },
    Greeting {
        deadline: Instant,
    },
    Online(KeepAlive),
    /// DISCONNECT is on its way. Closing with bytes unread would reset the connection, and could
    /// lose the last that were sent, so the broker closes first.
    Leaving {
        deadline: Instant,
        cause: Error,
        drained: bool,
    },
    Ended(Error),
}

/// What waits for the driver.
struct Output {
    version: mqtt::Version,
    bytes: Vec<u8>,
    /// `None` when the session is kept only in memory.
    changes: Option<Vec<Change>>,
}

impl Output {
    fn record(&mut self, change: Change) {
        if let Some(changes) = &mut self.changes {
            changes.push(change);
        }
    }

    fn ack(&mut self, kind: AckKind, id: PacketId, reason: ReasonCode) {
        kind.encode(id, reason, self.version, &mut self.bytes);
    }
}

/// A rule that the broker broke, and the code that it is told.
struct Violation(ReasonCode, String);

impl Violation {
    fn new(what: impl Into<String>) -> Self {
        Self(ReasonCode::ProtocolError, what.into())
    }
}

impl From<DecodeError> for Violation {
    fn from(error: DecodeError) -> Self {
        Self(error.reason_code(), error.to_string())
    }
}

pub struct Machine {
    options: Options,
    connect: Vec<u8>,
    phase: Phase,
    /// `None` until the first connection is accepted.
    backoff: Option<Backoff>,
    /// Less than one packet.
    partial: Vec<u8>,
    output: Output,
    inbound: Inbound,
    outbound: Outbound,
    /// At most two for each connection, and the driver takes them between connections.
    events: VecDeque<Event>,
}

impl Machine {
    pub fn new(options: Options) -> Result<Self, Error> {
        let version = options.version.to_wire();
        Ok(Self {
            connect: options.connect_packet()?,
            phase: Phase::Dialling,
            backoff: None,
            partial: Vec::new(),
            output: Output { version, bytes: Vec::new(), changes: None },
            inbound: Inbound::new(&options),
            outbound: Outbound::new(&options),
            events: VecDeque::new(),
            options,
        })
    }

    /// Starts from a stored session, and reports each change to it from here on.
    pub fn resume(&mut self, session: &Session) {
        self.output.changes = Some(Vec::new());
        self.inbound.resume(session);
        self.outbound.resume(session);
    }

    pub fn want(&self) -> Want {
        match self.phase {
            Phase::Dialling => Want::Dial,
            Phase::Resting { .. } => Want::Rest,
            Phase::Leaving { drained: false, .. } if self.output.bytes.is_empty() => Want::Drain,
            Phase::Greeting { .. } | Phase::Online(_) | Phase::Leaving { .. } => Want::Talk,
            Phase::Ended(_) => Want::Stop,
        }
    }

    /// When false, the broker is slowed by leaving its bytes unread.
    pub fn wants_bytes(&self) -> bool {
        !matches!(self.phase, Phase::Online(_))
            || (self.output.bytes.len() < MAX_UNSENT
                && self.inbound.has_room(!self.outbound.is_idle()))
    }

    /// When `handle_timeout` is next due.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Resting { until } => Some(*until),
            Phase::Greeting { deadline } | Phase::Leaving { deadline, .. } => Some(*deadline),
            Phase::Online(keep_alive) => keep_alive.deadline(),
            Phase::Dialling | Phase::Ended(_) => None,
        }
    }

    pub fn handle_open(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Dialling) {
            self.output.bytes.clone_from(&self.connect);
            self.phase = Phase::Greeting { deadline: after(now, self.options.connect_timeout) };
        }
    }

    pub fn handle_bytes(&mut self, now: Instant, bytes: &[u8]) {
        self.handle_life(now);
        let mut partial = mem::take(&mut self.partial);
        partial.extend_from_slice(bytes);
        let mut used = 0;
        while matches!(self.want(), Want::Talk | Want::Drain) {
            match self.handle_next(now, &partial[used..]) {
                Ok(Some(len)) => used += len,
                Ok(None) => {
                    partial.drain(..used);
                    self.partial = partial;
                    return;
                }
                Err(Violation(code, what)) => return self.leave(now, code, Error::Protocol(what)),
            }
        }
    }

    /// The broker showed that it is there, by sending bytes or by taking some that had to wait.
    pub fn handle_life(&mut self, now: Instant) {
        if let Phase::Online(keep_alive) = &mut self.phase {
            keep_alive.heard(now);
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let listening = self.inbound.has_room(!self.outbound.is_idle());
        match &mut self.phase {
            Phase::Resting { .. } => self.phase = Phase::Dialling,
            // An answer that the client has chosen not to read is not late.
            Phase::Online(keep_alive) if !(keep_alive.is_awaiting_answer() && listening) => {
                keep_alive.pinged(now);
                self.output.bytes.extend(PINGREQ);
            }
            _ => self.handle_lost(now, Error::timed_out()),
        }
    }

    /// Every byte that was polled has been written.
    pub fn handle_drained(&mut self) {
        if let Phase::Leaving { drained, .. } = &mut self.phase {
            *drained = true;
        }
    }

    /// The connection ended, or could not be made.
    pub fn handle_lost(&mut self, now: Instant, error: Error) {
        self.partial = Vec::new();
        self.output.bytes.clear();
        self.inbound.connection_lost();
        match &self.phase {
            Phase::Ended(_) => return,
            Phase::Leaving { cause, drained, .. } => {
                // A goodbye failed if bytes were left over, or the broker objected to some.
                let failed = !drained || matches!(error, Error::Disconnected(_));
                let orderly = matches!(cause, Error::Closed);
                return self.end(if orderly && failed { error } else { cause.clone() });
            }
            _ => {}
        }
        let backoff = self.backoff.as_mut().filter(|_| error.is_transient());
        match backoff.and_then(|backoff| backoff.failed(now)) {
            Some(delay) => {
                self.phase = Phase::Resting { until: after(now, delay) };
                self.events.push_back(Event::Reconnecting { error, delay });
            }
            None => self.end(error),
        }
    }

    /// Ends at once, sending nothing more. The first cause is the one that is kept.
    pub fn end(&mut self, cause: Error) {
        if !matches!(self.phase, Phase::Ended(_)) {
            self.abort(cause);
        }
    }

    /// Like `end`, for a failure that overrules any earlier cause.
    pub fn abort(&mut self, cause: Error) {
        self.output.bytes.clear();
        self.phase = Phase::Ended(cause);
    }

    /// The next bytes to send: all acknowledgements, and a bounded batch of requests.
    pub fn poll_transmit(&mut self, now: Instant) -> Vec<u8> {
        if let Phase::Online(keep_alive) = &mut self.phase {
            self.outbound.transmit(&mut self.output);
            if !self.output.bytes.is_empty() {
                keep_alive.sent(now);
            }
        }
        mem::take(&mut self.output.bytes)
    }

    pub fn poll_changes(&mut self) -> Vec<Change> {
        self.output.changes.as_mut().map(mem::take).unwrap_or_default()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Gives the length of the packet that it handled, if a whole one had come.
    fn handle_next(&mut self, now: Instant, bytes: &[u8]) -> Result<Option<usize>, Violation> {
        let Some(header) = FixedHeader::parse(bytes)? else { return Ok(None) };
        if matches!(self.phase, Phase::Greeting { .. })
            && header.packet_type() != mqtt::PacketType::ConnAck
        {
            // MQTT-3.2.0-1
            return Err(Violation::new("its first packet is not CONNACK"));
        }
        let (len, limit) = (header.packet_len(), self.options.max_packet_size);
        if len > limit as usize {
            let what = format!("a packet of {len} bytes is above the client's limit of {limit}");
            return Err(Violation(ReasonCode::PacketTooLarge, what));
        }
        let Some(body) = header.body(bytes) else { return Ok(None) };
        self.handle_packet(now, Packet::decode(header, body, self.output.version)?)?;
        Ok(Some(len))
    }

    fn handle_packet(&mut self, now: Instant, packet: Packet<'_>) -> Result<(), Violation> {
        let output = &mut self.output;
        match (&self.phase, packet) {
            (Phase::Greeting { .. }, Packet::ConnAck(ack)) => self.handle_connack(now, ack)?,
            (Phase::Leaving { .. }, Packet::Disconnect(bye)) if !bye.reason.is_error() => {}
            (_, Packet::Disconnect(bye)) => {
                self.handle_lost(now, Error::Disconnected(Reason::new(bye.reason, bye.properties)));
            }
            (Phase::Leaving { .. }, _) | (_, Packet::PingResp) => {}
            (_, Packet::Publish(publish)) => {
                self.inbound.handle_publish(&publish, !self.outbound.is_idle(), output)?;
            }
            (_, Packet::PubRel(ack)) => self.inbound.handle_release(ack.packet_id, output),
            (_, Packet::PubAck(ack)) => self.outbound.handle_ack(AckKind::PubAck, ack, output)?,
            (_, Packet::PubRec(ack)) => self.outbound.handle_ack(AckKind::PubRec, ack, output)?,
            (_, Packet::PubComp(ack)) => self.outbound.handle_ack(AckKind::PubComp, ack, output)?,
            (_, Packet::SubAck(ack)) => self.outbound.handle_suback(ack)?,
            (_, Packet::UnsubAck(ack)) => self.outbound.handle_unsuback(ack)?,
            (_, other) => return Err(Violation::new(format!("it sent {}", other.packet_type()))),
        }
        if let Some(refusal) = self.outbound.take_lost_subscription() {
            self.leave(now, ReasonCode::Success, refusal);
        }
        Ok(())
    }

    fn handle_connack(&mut self, now: Instant, ack: ConnAck<'_>) -> Result<(), Violation> {
        let ConnAck { session_present, reason, properties } = ack;
        if reason.is_error() {
            self.handle_lost(now, Error::refused(reason, properties));
            return Ok(());
        }
        // MQTT-3.2.2-2
        if session_present && !self.options.is_lasting() {
            return Err(Violation::new("it resumed a session that was to start clean"));
        }
        // MQTT-3.2.2-21
        let seconds = properties.server_keep_alive().unwrap_or(self.options.keep_alive_seconds());
        self.phase = Phase::Online(KeepAlive::new(now, seconds));
        self.backoff.get_or_insert_with(|| Backoff::new(&self.options)).connected(now);
        if !session_present {
            self.inbound.session_lost(&mut self.output);
        }
        self.outbound.connected(&ack, &mut self.output);
        self.events.push_back(Event::Connected { session_present });
        Ok(())
    }

    fn leave(&mut self, now: Instant, code: ReasonCode, cause: Error) {
        match &self.phase {
            Phase::Online(_) => {}
            Phase::Leaving { .. } => return self.handle_lost(now, cause),
            _ => return self.end(cause),
        }
        // A 3.1.1 DISCONNECT can only mean that all is well, and would discard the will.
        if code == ReasonCode::Success || self.output.version.is_v5() {
            let goodbye = Disconnect::new(code).encode(self.output.version, &mut self.output.bytes);
            goodbye.expect("a packet with no properties fits");
        }
        let deadline = after(now, self.options.connect_timeout);
        self.phase = Phase::Leaving { deadline, cause, drained: false };
    }
}

/// The application's side. `None` means that the caller must wait, and ask again.
impl Machine {
    /// Why the client has ended, or is about to.
    pub fn cause(&self) -> Option<&Error> {
        match &self.phase {
            Phase::Leaving { cause, .. } | Phase::Ended(cause) => Some(cause),
            _ => None,
        }
    }

    fn failure<T>(&self) -> Option<Result<T, Error>> {
        self.cause().cloned().map(Err)
    }

    pub fn poll_connected(&self) -> Option<Result<(), Error>> {
        self.backoff.as_ref().map(|_| Ok(())).or_else(|| self.failure())
    }

    /// Takes the request once there is room. With no `reply`, a failure is kept for `poll_flushed`.
    pub fn poll_submit(
        &mut self,
        request: &mut Option<Request>,
        reply: Option<&Reply>,
    ) -> Option<Result<(), Error>> {
        self.failure().or_else(|| {
            let request = request.take_if(|_| self.outbound.has_room())?;
            self.outbound.submit(request, reply.cloned());
            Some(Ok(()))
        })
    }

    pub fn poll_reply(&self, reply: &Reply) -> Option<Result<Qos, Error>> {
        reply.get().cloned().or_else(|| self.failure())
    }

    pub fn poll_flushed(&mut self) -> Option<Result<(), Error>> {
        if self.outbound.is_idle() {
            return Some(self.outbound.take_unreported().map_or(Ok(()), Err));
        }
        self.failure()
    }

    pub fn poll_message(&mut self) -> Option<Result<Message, Error>> {
        // What can no longer be acknowledged in a lasting session will be delivered again.
        let withheld = self
            .cause()
            .is_some_and(|cause| matches!(cause, Error::Closed) || self.options.is_lasting());
        let message = if withheld { None } else { self.inbound.take() };
        if message.is_some() && !self.options.manual_acknowledgement {
            self.acknowledge();
        }
        message.map(Ok).or_else(|| self.failure())
    }

    pub fn acknowledge(&mut self) {
        if self.cause().is_none() {
            self.inbound.acknowledge(&mut self.output);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.inbound.dropped()
    }

    /// Says goodbye. What has not been sent by now never is.
    pub fn close(&mut self, now: Instant) {
        if self.cause().is_none() {
            self.leave(now, ReasonCode::Success, Error::Closed);
        }
    }
}
