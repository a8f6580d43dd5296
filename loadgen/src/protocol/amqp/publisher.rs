//! The sending end of a link.

use tercet::unstable::codec::amqp::{
    DeliveryState, Disposition, Encode, Header, Performative, Role, Serial, Transfer,
    encode_data_head,
};

use super::{CHANNEL, LINK, Session, WINDOW};
use crate::Result;
use crate::endpoint::Listener;
use crate::load::Load;
use crate::protocol::{Client, Closer, Leaving, Port};

pub struct Publisher {
    session: Session,
    is_settled: bool,
    in_flight: u32,
    unsettled: u32,
    /// Deliveries begun, and the count at which credit runs out.
    deliveries: Serial,
    delivery_limit: Serial,
    /// Frames sent, and the count at which the broker's session window closes.
    transfers: Serial,
    transfer_limit: Serial,
    /// The last message, and how much of it has been sent.
    message: Vec<u8>,
    framed: usize,
}

impl Publisher {
    pub fn new(end: &Listener, id: String, address: String, load: &Load) -> Self {
        Self {
            session: Session::new(end, id, address, Role::Sender, load),
            is_settled: !load.is_acknowledged(),
            in_flight: load.in_flight as u32,
            unsettled: 0,
            deliveries: Serial(0),
            delivery_limit: Serial(0),
            transfers: Serial(0),
            transfer_limit: Serial(0),
            message: Vec::new(),
            framed: 0,
        }
    }

    /// Takes the next message if it may, and returns its delivery id.
    fn begin_delivery(&mut self, port: &mut Port<'_, '_>) -> Option<Serial> {
        let has_room =
            self.deliveries.is_before(self.delivery_limit) && self.unsettled < self.in_flight;
        if !has_room || !port.may_send() {
            return None;
        }
        self.message.clear();
        self.framed = 0;
        if !self.is_settled {
            self.unsettled += 1;
            Header { durable: true, ..Header::default() }.encode(&mut self.message);
        }
        let (payload, _) = port.next_message(0);
        encode_data_head(payload.len(), &mut self.message);
        self.message.extend_from_slice(payload);
        let next = self.deliveries.next();
        Some(std::mem::replace(&mut self.deliveries, next))
    }
}

impl Client for Publisher {
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let Some((len, frame)) = self.session.receive(input, port.out)? else { return Ok(None) };
        match frame.map(|(performative, _)| performative) {
            Some(Performative::Begin(begin)) => {
                self.transfer_limit = Serial(begin.incoming_window.min(WINDOW));
            }
            Some(Performative::Flow(flow)) => {
                let limit = |from: Option<Serial>, room: u32| {
                    from.unwrap_or_default().plus(room.min(WINDOW))
                };
                self.transfer_limit = limit(flow.next_incoming_id, flow.incoming_window);
                if let Some(credit) = flow.link_credit {
                    self.delivery_limit = limit(flow.delivery_count, credit);
                }
            }
            Some(Performative::Disposition(Disposition { first, last, state, .. })) => {
                if !matches!(state, Some(DeliveryState::Accepted(_))) {
                    return Err(format!("the broker did not accept a message: {state:?}").into());
                }
                let count = last.unwrap_or(first).since(first).saturating_add(1);
                let left = self.unsettled.checked_sub(count);
                self.unsettled = left.ok_or("the broker settled more messages than were sent")?;
                port.acknowledged(count.into());
            }
            _ => {}
        }
        Ok(Some(len))
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        self.session.write(port)?;
        while self.transfers.is_before(self.transfer_limit) {
            let mut transfer = Transfer { handle: LINK, ..Transfer::default() };
            let tag;
            if self.framed == self.message.len() {
                let Some(id) = self.begin_delivery(port) else { break };
                tag = id.0.to_be_bytes();
                transfer.delivery_id = Some(id);
                transfer.delivery_tag = Some(&tag);
                transfer.message_format = Some(Transfer::STANDARD_FORMAT);
                transfer.settled = Some(self.is_settled);
            }
            let rest = &self.message[self.framed..];
            let len =
                transfer.encode_part(CHANNEL, rest.len(), self.session.max_frame_size, port.out);
            port.out.extend_from_slice(&rest[..len]);
            self.framed += len;
            self.transfers = self.transfers.next();
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.session.is_ready()
    }

    fn has_heartbeat(&self) -> bool {
        self.session.has_heartbeat()
    }

    fn leave(&mut self, leaving: Leaving, out: &mut Vec<u8>) -> Closer {
        self.session.leave(leaving, out)
    }
}
