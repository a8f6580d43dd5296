//! One Kafka connection: the order of its requests, and the bounds on what it holds.
//!
//! Kafka carries out a connection's requests one at a time. Here produces overlap, so that they
//! share a sync, and every other request runs alone once those before it are answered. A client
//! cannot tell the difference: appends and responses both keep the order of their requests.

use std::sync::Arc;

use bytes::Bytes;

use super::call::{Call, Exchange, Memory, addressee};
use super::output::{Output, Response};
use super::{api, api_versions, sasl};
use crate::buffer::{Slice, Writer};
use crate::codec::kafka::messages::ApiKey;
use crate::codec::kafka::{self, DecodeError, LENGTH_PREFIX_LEN, RequestHeader};
use crate::engine::{Channel, Grant, Outcome, Publish, Reply, Token};
use crate::message::Delivery;
use crate::protocol::{Cause, Context, Hangup, InOrder, Protocol, Scratch, Step};
use crate::time::{Instant, Now};

/// Unanswered requests at which a connection is no longer read.
const MAX_PENDING: usize = 1024;
/// The same, for the memory that they hold.
const MAX_PENDING_BYTES: usize = 16 << 20;
/// About what one question to the engine and its place in a response take.
const PART_COST: usize = 256;

struct Pending {
    key: ApiKey,
    version: i16,
    correlation_id: i32,
    cost: usize,
    call: Box<dyn Call>,
}

#[derive(Default)]
pub struct Connection {
    client: Option<Arc<str>>,
    pending: InOrder<Pending>,
    pending_bytes: usize,
    /// The token that `pending` gives its next call.
    next_call: Token,
    /// A request that must run alone, until those before it are answered.
    held: Option<(RequestHeader, Bytes)>,
    /// The pending call that runs alone.
    alone: Option<Token>,
    deadline: Option<Instant>,
    memory: Memory,
    output: Output,
}

impl Connection {
    pub fn new() -> Self {
        Self::default()
    }

    fn start(
        &mut self,
        header: RequestHeader,
        body: Bytes,
        cx: &mut Context<'_>,
    ) -> Result<(), Hangup> {
        let RequestHeader { api_key: key, version, correlation_id, .. } = header;
        let (len, asked) = (body.len(), cx.requests.len());
        header.client_id.as_deref().unwrap_or_default().clone_into(&mut self.memory.client);
        self.memory.login.precede(key, &self.memory.client, cx)?;
        let call = match api::find(key as i16) {
            Some(api) if api.versions.contains(&version) => {
                let memory = &mut self.memory;
                (api.start)(body, &mut Exchange { version, call: self.next_call, memory, cx })?
            }
            Some(_) if key == ApiKey::ApiVersions => api_versions::unsupported(),
            _ => {
                let api_key = key as i16;
                return Err(Hangup::fault(DecodeError::UnsupportedVersion { api_key, version }));
            }
        };
        let cost = len + (cx.requests.len() - asked) * PART_COST;
        self.push(Pending { key, version, correlation_id, cost, call });
        Ok(())
    }

    fn start_bare_sasl(&mut self, message: &[u8], cx: &mut Context<'_>) -> Result<(), Hangup> {
        let exchange =
            &mut Exchange { version: 0, call: self.next_call, memory: &mut self.memory, cx };
        let call = sasl::start_message(message, exchange)?;
        self.push(Pending {
            key: ApiKey::SaslAuthenticate,
            version: 0,
            correlation_id: 0,
            cost: 0,
            call,
        });
        Ok(())
    }

    fn push(&mut self, pending: Pending) {
        let is_alone = pending.key != ApiKey::Produce;
        self.pending_bytes += pending.cost;
        let token = self.pending.push(pending);
        self.next_call = Token(token.0 + 1);
        self.alone = is_alone.then_some(token);
    }

    fn with_call(
        &mut self,
        call: Token,
        cx: &mut Context<'_>,
        act: impl FnOnce(&mut dyn Call, &mut Exchange<'_, '_>),
    ) {
        // A watch may fire after its fetch has been answered.
        if let Some(pending) = self.pending.get_mut(call) {
            let (version, memory) = (pending.version, &mut self.memory);
            act(&mut *pending.call, &mut Exchange { version, call, memory, cx });
        }
    }

    /// Sends every response whose turn has come, and starts the held request when its own has.
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup> {
        self.output.resume(cx);
        while self.output.is_clear() {
            let may_leave = |next: &Pending| {
                next.call.is_ready() && !(cx.slowed && next.key == ApiKey::Produce)
            };
            if let Some(Pending { version, correlation_id, cost, call, .. }) =
                self.pending.pop_if(may_leave)
            {
                self.pending_bytes -= cost;
                self.alone = None;
                call.respond(Response { correlation_id, version, output: &mut self.output, cx })?;
            } else if let Some((header, body)) = self.held.take_if(|_| self.pending.is_empty()) {
                self.start(header, body, cx)?;
            } else {
                break;
            }
        }
        if self.client.is_none() && cx.pass.is_inside() {
            self.client = Some(self.memory.client[..].into());
        }
        self.deadline = self.alone.and_then(|call| self.pending.get_mut(call)?.call.deadline());
        Ok(())
    }
}

impl Protocol for Connection {
    fn frame_len(&mut self, input: &[u8], cx: &mut Context<'_>) -> Result<Option<usize>, Hangup> {
        let limits = &cx.environment.limits;
        if self.memory.login.is_bare() {
            return kafka::frame_len(input, limits.greeting).map_err(Hangup::fault);
        }
        let len = kafka::frame_len(input, limits.request).map_err(Hangup::fault)?;
        if self.client.is_some() {
            return Ok(len);
        }
        // Kafka has no greeting: any request may come first, so only its key shows it to be one.
        match input.get(LENGTH_PREFIX_LEN..).and_then(<[u8]>::first_chunk) {
            None => Ok(None),
            Some(&key)
                if api::find(i16::from_be_bytes(key)).is_some()
                    && cx.identity_unasked().is_ok() =>
            {
                Ok(len)
            }
            Some(_) => kafka::frame_len(input, limits.greeting).map_err(Hangup::fault),
        }
    }

    fn handle_frame<'a>(
        &mut self,
        frame: Slice<'a>,
        _: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Hangup> {
        if self.memory.login.is_bare() {
            self.start_bare_sasl(&frame[LENGTH_PREFIX_LEN..], cx)?;
            return self.advance(cx).map(|()| Step::Done);
        }
        let (header, body) =
            kafka::decode_request_header(frame.to_shared()).map_err(Hangup::fault)?;

        if header.api_key == ApiKey::Produce {
            self.start(header, body, cx)?;
        } else {
            self.held = Some((header, body));
        }
        self.advance(cx).map(|()| Step::Done)
    }

    fn wants_frames(&self) -> bool {
        self.held.is_none()
            && self.alone.is_none()
            && self.pending.len() < MAX_PENDING
            && self.pending_bytes < MAX_PENDING_BYTES
            && !self.output.is_congested()
    }

    fn client(&self) -> Option<&Arc<str>> {
        self.client.as_ref()
    }

    fn reply(&mut self, token: Token, reply: Reply, cx: &mut Context<'_>) -> Result<(), Hangup> {
        let (call, part) = addressee(token);
        self.with_call(call, cx, |call, exchange| call.reply(part, reply, exchange));
        self.advance(cx)
    }

    /// Records go to the engine as batches, never as publishes.
    fn published(&mut self, _: Token, _: Outcome) {}

    /// Kafka clients fetch, and have no subscriptions.
    fn deliver(
        &mut self,
        _: Channel,
        _: &[Grant],
        _: &mut Delivery<'_>,
        _: Now,
        _: &mut Writer<'_>,
    ) -> bool {
        false
    }

    fn kept(&self, _: Channel) -> usize {
        0
    }

    fn queued(&self) -> usize {
        self.output.waiting()
    }

    /// Fetched records are sent by reference, and are seldom another connection's too.
    fn memory(&self, unsent: usize) -> usize {
        self.pending_bytes
            + self.held.as_ref().map_or(0, |(_, body)| body.len())
            + self.queued()
            + unsent
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Hangup> {
        if let Some(call) = self.alone
            && self.deadline.is_some_and(|deadline| deadline <= cx.now.instant)
        {
            self.with_call(call, cx, |call, exchange| call.expire(exchange));
        }
        self.advance(cx)
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn close<'a>(
        &mut self,
        _: Cause,
        _: &'a mut Scratch,
        cx: &mut Context<'_>,
    ) -> Option<Publish<'a>> {
        // A waiting call has left watches with the engine, which would outlive the connection.
        if let Some(call) = self.alone {
            self.with_call(call, cx, |call, exchange| call.expire(exchange));
        }
        None
    }
}
