//! An AMQP sender, which never sends a message twice, and an AMQP receiver.

use std::collections::BTreeMap;

use tercet::unstable::codec::amqp::*;
use tercet::unstable::message::Origin;

use super::{Behaviour, Reconnect, Scene};
use crate::history::{Fate, History, Id, Inbox, Route};
use crate::script::amqp::settlement;

const LINK: Handle = Handle(0);
const WINDOW: u32 = 1 << 20;
const IN_FLIGHT: usize = 20;
const CREDIT: u32 = 16;

fn open(attach: Attach<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(&ProtocolHeader::AMQP);
    Open::default().encode_frame(0, out);
    Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() }
        .encode_frame(0, out);
    attach.encode_frame(0, out);
}

type Parsed<'a> = (Option<(Performative<'a>, &'a [u8])>, usize);

fn parse(input: &[u8]) -> Option<Parsed<'_>> {
    if input.starts_with(b"A") {
        return (input.len() >= ProtocolHeader::LEN).then_some((None, ProtocolHeader::LEN));
    }
    Frame::parse(input).unwrap().map(|(frame, len)| match frame {
        Frame::Amqp { performative, payload, .. } => (Some((performative, payload)), len),
        _ => (None, len),
    })
}

pub struct Sender {
    address: String,
    route: Route,
    sender: u32,
    sent: u32,
    /// The delivery count that credit runs out at.
    limit: u32,
    in_flight: BTreeMap<u32, Id>,
}

impl Sender {
    pub fn new(address: String, route: Route) -> Self {
        Self { address, route, sender: 0, sent: 0, limit: 0, in_flight: BTreeMap::new() }
    }
}

impl Behaviour for Sender {
    fn protocol(&self) -> Origin {
        Origin::Amqp
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        (self.sender, self.sent, self.limit) = (scene.history.new_sender(self.route), 0, 0);
        self.in_flight.clear();
        let target =
            Some(TargetKind::Node(Target { address: Some(&self.address), ..Default::default() }));
        let attach = Attach {
            name: "s",
            role: Role::Sender,
            target,
            initial_delivery_count: Some(Serial(0)),
            ..Default::default()
        };
        open(attach, &mut scene.out);
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((frame, len)) = parse(input) else { return Ok(None) };
        match frame {
            Some((
                Performative::Flow(Flow {
                    delivery_count: Some(count),
                    link_credit: Some(credit),
                    ..
                }),
                _,
            )) => {
                self.limit = count.0 + credit;
            }
            Some((Performative::Disposition(disposition), _)) => {
                // A rejection may be a write whose outcome is unknown, so it promises nothing.
                let fate = if disposition.state == Some(DeliveryState::ACCEPTED) {
                    Fate::Acknowledged
                } else {
                    Fate::Unknown
                };
                for (_, id) in self
                    .in_flight
                    .extract_if(.., |delivery, _| disposition.covers(Serial(*delivery)))
                {
                    scene.history.answer(id, fate);
                }
            }
            Some((Performative::Detach(_) | Performative::End(_), _)) => {
                panic!("a sender got {frame:?}")
            }
            _ => {}
        }
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        let count = if scene.is_sending { scene.random.usize(1..5) } else { 0 };
        for _ in
            0..count.min(IN_FLIGHT - self.in_flight.len()).min((self.limit - self.sent) as usize)
        {
            let len = scene.payload_len();
            let (id, payload) = scene.history.send(self.sender, len);
            let mut message = Vec::new();
            encode_data_head(len, &mut message);
            message.extend(payload);
            let tag = self.sent.to_be_bytes();
            let transfer = Transfer {
                handle: LINK,
                delivery_id: Some(Serial(self.sent)),
                delivery_tag: Some(&tag),
                message_format: Some(0),
                ..Default::default()
            };
            transfer.encode_head(0, message.len(), &mut scene.out);
            scene.out.extend(message);
            self.in_flight.insert(self.sent, id);
            self.sent += 1;
        }
    }

    fn awaits(&self, _: &History) -> Option<String> {
        self.in_flight.values().next().map(|id| format!("the AMQP disposition of {id:?}"))
    }
}

/// What a receiving link has been told.
pub enum Heard {
    Attached,
    Message(Serial, Vec<u8>),
    Echo,
    Detached,
}

/// The client's end of a link that takes messages unsettled.
#[derive(Default)]
pub struct Inlet {
    is_attached: bool,
    /// The broker's delivery count and next transfer id, as this end knows them.
    count: Serial,
    next_transfer: Serial,
    granted_at: Option<Serial>,
    delivery: Serial,
    message: Vec<u8>,
}

impl Inlet {
    pub fn attach(address: &str, out: &mut Vec<u8>) -> Self {
        let source = Some(Source { address: Some(address), ..Default::default() });
        let (role, snd_settle_mode) = (Role::Receiver, SenderSettleMode::Unsettled);
        open(Attach { name: "r", role, source, snd_settle_mode, ..Default::default() }, out);
        Self::default()
    }

    /// Takes the frame at the start of `input`, if it is whole, and gives its length too.
    pub fn hear(&mut self, input: &[u8]) -> Option<(Option<Heard>, usize)> {
        let (frame, len) = parse(input)?;
        let heard = match frame {
            Some((Performative::Begin(begin), _)) => {
                self.next_transfer = begin.next_outgoing_id;
                None
            }
            Some((Performative::Attach(attach), _)) if attach.source.is_some() => {
                (self.is_attached, self.count) = (true, attach.initial_delivery_count.unwrap());
                Some(Heard::Attached)
            }
            Some((Performative::Transfer(transfer), payload)) => {
                self.transferred(transfer, payload)
            }
            Some((Performative::Flow(Flow { handle: None, .. }), _)) => Some(Heard::Echo),
            Some((Performative::Detach(_), _)) => Some(Heard::Detached),
            _ => None,
        };
        Some((heard, len))
    }

    fn transferred(&mut self, transfer: Transfer<'_>, payload: &[u8]) -> Option<Heard> {
        self.next_transfer = self.next_transfer.next();
        self.delivery = transfer.delivery_id.unwrap_or(self.delivery);
        self.message.extend(payload);
        if transfer.more {
            return None;
        }
        self.count = self.count.next();
        let used = self.count.since(self.granted_at.unwrap());
        assert!(used <= CREDIT, "a transfer came without credit");
        Some(Heard::Message(self.delivery, std::mem::take(&mut self.message)))
    }

    fn flow(&self) -> Flow<'static> {
        let next_incoming_id = Some(self.next_transfer);
        Flow {
            next_incoming_id,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            ..Flow::default()
        }
    }

    pub fn renew_credit(&mut self, out: &mut Vec<u8>) {
        if self.is_attached && self.granted_at.replace(self.count) != Some(self.count) {
            let (handle, delivery_count) = (Some(LINK), Some(self.count));
            Flow { handle, delivery_count, link_credit: Some(CREDIT), ..self.flow() }
                .encode_frame(0, out);
        }
    }

    pub fn ask_for_echo(&self, out: &mut Vec<u8>) {
        Flow { echo: true, ..self.flow() }.encode_frame(0, out);
    }
}

pub fn payload_of<'a>(message: &Message<'a>) -> &'a [u8] {
    let Body::Data(data) = &message.body.as_ref().unwrap().value else { panic!("no data") };
    data.single().unwrap()
}

/// Receives every live topic.
#[derive(Default)]
pub struct Receiver {
    inbox: Option<Inbox>,
    inlet: Inlet,
}

impl Behaviour for Receiver {
    fn protocol(&self) -> Origin {
        Origin::Amqp
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        *self = Self { inbox: None, inlet: Inlet::attach("/topics/live/%23", &mut scene.out) };
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((heard, len)) = self.inlet.hear(input) else { return Ok(None) };
        match heard {
            Some(Heard::Attached) => self.inbox = Some(scene.history.new_inbox()),
            Some(Heard::Message(delivery, bytes)) => {
                let payload = payload_of(&Message::decode(&bytes).unwrap());
                scene.history.see_live(self.inbox.as_mut().unwrap(), payload);
                settlement(delivery, None, Some(DeliveryState::ACCEPTED))
                    .encode_frame(0, &mut scene.out);
            }
            _ => {}
        }
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        self.inlet.renew_credit(&mut scene.out);
    }

    fn awaits(&self, history: &History) -> Option<String> {
        let Some(inbox) = &self.inbox else { return Some("an attach".into()) };
        history
            .awaited_by(inbox)
            .filter(|_| !history.has_rot)
            .map(|id| format!("the AMQP delivery of {id:?}"))
    }
}
