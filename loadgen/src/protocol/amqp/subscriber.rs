//! The receiving end of a link.

use tercet::unstable::codec::amqp::{
    Body, DeliveryState, Disposition, Flow, FrameBody, Message, Performative, Role, Serial,
    Transfer,
};

use super::{CHANNEL, LINK, Session, WINDOW};
use crate::Result;
use crate::endpoint::Listener;
use crate::load::Load;
use crate::protocol::{Client, Closer, Leaving, Port};

/// A subscriber's credit, renewed when half of it is spent.
const CREDIT: u32 = 10_000;

pub struct Subscriber {
    session: Session,
    next_transfer: Serial,
    deliveries: Serial,
    /// The delivery count when credit was last given.
    credited_at: Option<Serial>,
    /// The frames so far of a message that takes several, and its id if it needs an answer.
    partial: Vec<u8>,
    unsettled: Option<Serial>,
    /// The first and last of the deliveries to accept when the turn ends.
    to_accept: Option<(Serial, Serial)>,
}

impl Subscriber {
    pub fn new(end: &Listener, id: String, address: String, load: &Load) -> Self {
        Self {
            session: Session::new(end, id, address, Role::Receiver, load),
            next_transfer: Serial(0),
            deliveries: Serial(0),
            credited_at: None,
            partial: Vec::new(),
            unsettled: None,
            to_accept: None,
        }
    }

    fn take(
        &mut self,
        transfer: &Transfer<'_>,
        part: &[u8],
        port: &mut Port<'_, '_>,
    ) -> Result<()> {
        self.next_transfer = self.next_transfer.next();
        let is_settled = transfer.settled == Some(true) || transfer.aborted;
        self.unsettled = transfer.delivery_id.or(self.unsettled).filter(|_| !is_settled);
        if transfer.more || !self.partial.is_empty() {
            self.partial.extend_from_slice(part);
        }
        if !transfer.aborted {
            if transfer.more {
                return Ok(());
            }
            let message =
                Message::decode(if self.partial.is_empty() { part } else { &self.partial })?;
            port.delivered(match message.body.map(|body| body.value) {
                Some(Body::Data(sections)) => sections.single().unwrap_or_default(),
                _ => &[],
            });
        }
        self.partial.clear();
        self.deliveries = self.deliveries.next();
        if let Some(id) = self.unsettled.take() {
            self.to_accept = Some((self.to_accept.map_or(id, |(first, _)| first), id));
        }
        Ok(())
    }
}

impl Client for Subscriber {
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let Some((len, frame)) = self.session.receive(input, port.out)? else { return Ok(None) };
        match frame {
            Some((Performative::Begin(begin), _)) => self.next_transfer = begin.next_outgoing_id,
            Some((Performative::Attach(attach), _)) => {
                self.deliveries = attach.initial_delivery_count.unwrap_or_default();
            }
            Some((Performative::Transfer(transfer), part)) => self.take(&transfer, part, port)?,
            _ => {}
        }
        Ok(Some(len))
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        self.session.write(port)?;
        if let Some((first, last)) = self.to_accept.take() {
            let (role, last, state) = (Role::Receiver, Some(last), Some(DeliveryState::ACCEPTED));
            Disposition { role, first, last, settled: true, state, batchable: false }
                .encode_frame(CHANNEL, port.out);
        }
        let is_low = self.credited_at.is_none_or(|at| self.deliveries.since(at) >= CREDIT / 2);
        if self.session.is_ready() && is_low {
            self.credited_at = Some(self.deliveries);
            let flow = Flow {
                next_incoming_id: Some(self.next_transfer),
                incoming_window: WINDOW,
                outgoing_window: WINDOW,
                handle: Some(LINK),
                delivery_count: Some(self.deliveries),
                link_credit: Some(CREDIT),
                ..Flow::default()
            };
            flow.encode_frame(CHANNEL, port.out);
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.credited_at.is_some()
    }

    fn has_heartbeat(&self) -> bool {
        self.session.has_heartbeat()
    }

    fn leave(&mut self, leaving: Leaving, out: &mut Vec<u8>) -> Closer {
        self.session.leave(leaving, out)
    }
}
