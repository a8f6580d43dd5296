//! A link that the client sends on: its credit, and its transfers joined into messages.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use super::fault::Fault;
use super::mapping::{self, Payload};
use super::terminus::{Route, Routed};
use crate::buffer::Slice;
use crate::codec::amqp::{
    self, Attach, Condition, DeliveryState, Flow, Handle, ReceiverSettleMode, SenderSettleMode,
    Serial, Transfer,
};
use crate::engine::Publish;
use crate::message::Qos;
use crate::protocol::{Context, Scratch};

/// The credit of a link, which is renewed when half of it is used.
pub const CREDIT: u32 = 1024;
/// The unfinished messages of a connection may together be this many times the largest message.
const MOST_UNFINISHED: usize = 4;

/// The bytes of a connection's unfinished messages, over all of its links.
#[derive(Clone, Debug, Default)]
pub struct Unfinished(Rc<Cell<usize>>);

impl Unfinished {
    pub fn bytes(&self) -> usize {
        self.0.get()
    }
}

/// The start of a message, which counts as [`Unfinished`] for as long as it lives.
#[derive(Debug)]
struct Partial {
    bytes: Vec<u8>,
    total: Unfinished,
}

impl Partial {
    fn extend(&mut self, more: &[u8], limit: usize) -> Result<(), Fault> {
        let total = self.total.0.get() + more.len();
        if total > limit.saturating_mul(MOST_UNFINISHED) {
            let reason = "the connection has too many bytes in messages that it has not finished";
            return Err(Fault::new(Condition::ResourceLimitExceeded, reason));
        }
        self.total.0.set(total);
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    fn take(&mut self) -> Vec<u8> {
        self.total.0.update(|total| total - self.bytes.len());
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        self.take();
    }
}

/// What the transfers of one delivery say about it.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub id: Serial,
    pub settled: bool,
    pub settle_mode: ReceiverSettleMode,
    /// Why it will be rejected, whatever it holds.
    unsupported: Option<fn() -> Fault>,
}

/// The bytes of a whole message.
#[derive(Debug)]
pub enum Whole<'a> {
    InFrame(Slice<'a>),
    Joined(Bytes),
}

#[derive(Debug)]
pub struct Publisher {
    /// It is on its connection's list of links that are owed credit.
    pub owed: bool,
    handle: Handle,
    route: Route,
    always_settled: bool,
    settle_mode: ReceiverSettleMode,
    delivery_count: Serial,
    credit: u32,
    /// The delivery whose last transfer has not come.
    current: Option<Envelope>,
    partial: Partial,
}

impl Publisher {
    pub fn new(attach: &Attach<'_>, route: Route, unfinished: Unfinished) -> Self {
        Self {
            owed: false,
            handle: attach.handle,
            route,
            always_settled: attach.snd_settle_mode == SenderSettleMode::Settled,
            settle_mode: attach.rcv_settle_mode,
            delivery_count: attach.initial_delivery_count.unwrap_or_default(),
            credit: 0,
            current: None,
            partial: Partial { bytes: Vec::new(), total: unfinished },
        }
    }

    pub fn wants_credit(&self) -> bool {
        self.credit <= CREDIT / 2
    }

    /// Renews its credit, and gives the flow that says so.
    pub fn grant(&mut self) -> Flow<'static> {
        (self.credit, self.owed) = (CREDIT, false);
        self.flow()
    }

    pub fn flow(&self) -> Flow<'static> {
        Flow {
            handle: Some(self.handle),
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit),
            ..Flow::default()
        }
    }

    /// A sender gives credit back by advancing its count.
    pub fn update(&mut self, flow: &Flow<'_>) {
        let advance = flow.delivery_count.map_or(0, |count| count.since(self.delivery_count));
        if advance <= self.credit {
            self.credit -= advance;
            self.delivery_count = self.delivery_count.plus(advance);
        }
    }

    /// Takes one transfer, and gives the message if that completes one. A fault ends the link.
    #[inline]
    pub fn receive<'a>(
        &mut self,
        transfer: &Transfer<'_>,
        payload: Slice<'a>,
        limit: usize,
    ) -> Result<Option<(Envelope, Whole<'a>)>, Fault> {
        let mut envelope = match self.current.take() {
            None => self.begin(transfer)?,
            Some(current) if transfer.delivery_id.is_none_or(|id| id == current.id) => current,
            Some(_) => {
                let reason = "a delivery began before the last one on its link was finished";
                return Err(Fault::new(Condition::InvalidField, reason));
            }
        };
        if transfer.aborted {
            self.partial.take();
            return Ok(None);
        }
        envelope.settled |= transfer.settled == Some(true);
        if self.partial.bytes.len() + payload.len() > limit {
            let reason = format!("a message may be at most {limit} bytes");
            return Err(Fault::new(Condition::MessageSizeExceeded, reason));
        }
        if !transfer.more && self.partial.bytes.is_empty() {
            return Ok(Some((envelope, Whole::InFrame(payload))));
        }
        self.partial.extend(&payload, limit)?;
        if transfer.more {
            self.current = Some(envelope);
            return Ok(None);
        }
        // Spare capacity would live, uncounted, as long as the slowest subscriber's share.
        let joined = self.partial.take().into_boxed_slice();
        Ok(Some((envelope, Whole::Joined(joined.into()))))
    }

    #[inline]
    fn begin(&mut self, transfer: &Transfer<'_>) -> Result<Envelope, Fault> {
        let id = transfer.delivery_id.ok_or_else(|| {
            Fault::new(Condition::InvalidField, "a delivery's first transfer has no delivery-id")
        })?;
        self.credit = self.credit.checked_sub(1).ok_or_else(|| {
            Fault::new(Condition::TransferLimitExceeded, "a message was sent without credit")
        })?;
        self.delivery_count = self.delivery_count.next();
        let unsupported: Option<fn() -> Fault> = match transfer {
            Transfer { state: Some(DeliveryState::Transactional(_)), .. } => {
                Some(Fault::no_transactions)
            }
            Transfer { resume: true, .. } => {
                Some(|| Fault::unsupported("a delivery cannot be resumed: send it anew"))
            }
            Transfer { message_format: None | Some(Transfer::STANDARD_FORMAT), .. } => None,
            _ => Some(|| Fault::unsupported("only message-format 0 is supported")),
        };
        let settle_mode = transfer.rcv_settle_mode.unwrap_or(self.settle_mode);
        Ok(Envelope { id, settled: self.always_settled, settle_mode, unsupported })
    }

    /// Reads a whole message. A fault refuses only that message. The publish has no `ack` yet.
    #[inline]
    pub fn publish<'a>(
        &self,
        envelope: Envelope,
        whole: &Whole<'a>,
        scratch: &'a mut Scratch,
        cx: &Context<'_>,
    ) -> Result<Routed<Publish<'a>>, Fault> {
        if let Some(fault) = envelope.unsupported {
            return Err(fault());
        }
        let Scratch { topic, native, joined, .. } = scratch;
        let bytes = match whole {
            Whole::InFrame(bytes) => *bytes,
            Whole::Joined(bytes) => bytes.into(),
        };
        let message = amqp::Message::decode(bytes.bytes())?;
        let target = match self.route.target(&message, topic, cx)? {
            Routed::To(target) => target,
            Routed::Unmade(queue) => return Ok(Routed::Unmade(queue)),
        };
        let retain = mapping::is_retained(&message);
        let payload = match (mapping::split(&message, native), whole) {
            (Payload::Within(part), &Whole::InFrame(frame)) => frame.narrow(&frame.bytes()[part]),
            (Payload::Within(part), Whole::Joined(bytes)) => {
                *joined = bytes.slice(part);
                Slice::from(&*joined)
            }
            (Payload::Joined(bytes), _) => {
                *joined = bytes.into();
                Slice::from(&*joined)
            }
        };
        let qos = if envelope.settled { Qos::AtMostOnce } else { Qos::AtLeastOnce };
        Ok(Routed::To(Publish { target, payload, qos, retain, native, ack: None, once: None }))
    }
}
