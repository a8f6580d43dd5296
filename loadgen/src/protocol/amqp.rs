//! An AMQP 1.0 publisher and subscriber: SASL ANONYMOUS, then one session with one link.

use std::time::{Duration, Instant};

use tercet::unstable::codec::amqp::{
    Attach, Begin, Body, Close, DeliveryState, Detach, Disposition, EMPTY_FRAME, Encode, End, Flow,
    Frame, FrameBody, Handle, Header, MIN_MAX_FRAME_SIZE, Message, Open, Performative,
    ProtocolHeader, Role, SaslCode, SaslFrame, SaslInit, SenderSettleMode, Serial, Source, Symbol,
    Target, TargetKind, Transfer, encode_data_head,
};

use super::{Client, Port};
use crate::Result;
use crate::load::Load;

const CHANNEL: u16 = 0;
const LINK: Handle = Handle(0);
/// Session windows as wide as serial numbers allow, so that only link credit limits anything.
const WINDOW: u32 = i32::MAX as u32;
/// A subscriber's credit, renewed when half of it is spent.
const CREDIT: u32 = 10_000;

/// The connection and the session, which are the same for both ends of a link.
struct Session {
    id: String,
    address: String,
    role: Role,
    settled: bool,
    greeted: bool,
    /// The protocol header that the broker is to send next.
    header: Option<ProtocolHeader>,
    max_frame_size: u32,
    /// How often the broker must hear something, and when it last had a heartbeat.
    heartbeat: Option<(Duration, Instant)>,
    attached: bool,
}

/// A performative for the link, and its payload.
type ForLink<'a> = Option<(Performative<'a>, &'a [u8])>;

impl Session {
    fn new(id: String, topic: &str, role: Role, load: &Load) -> Self {
        Self {
            id,
            address: format!("{}{topic}", load.amqp_prefix),
            role,
            settled: !load.is_acknowledged(),
            greeted: false,
            header: Some(ProtocolHeader::Sasl),
            max_frame_size: MIN_MAX_FRAME_SIZE,
            heartbeat: None,
            attached: false,
        }
    }

    fn write(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.greeted, true) {
            out.extend_from_slice(&ProtocolHeader::SASL);
        }
        if let Some((interval, last)) = &mut self.heartbeat
            && last.elapsed() >= *interval
        {
            *last = Instant::now();
            out.extend_from_slice(&EMPTY_FRAME);
        }
    }

    fn read<'a>(
        &mut self,
        input: &'a [u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<(usize, ForLink<'a>)>> {
        if let Some(expected) = self.header {
            return match ProtocolHeader::parse(input) {
                None => Ok(None),
                Some(header) if header == expected => {
                    self.header = None;
                    Ok(Some((ProtocolHeader::LEN, None)))
                }
                Some(_) => Err("the broker does not speak AMQP 1.0 with SASL".into()),
            };
        }
        let Some((frame, len)) = Frame::parse(input)? else { return Ok(None) };
        match frame {
            Frame::Empty => {}
            Frame::Sasl(SaslFrame::Mechanisms(_)) => {
                let mechanism = Symbol("ANONYMOUS");
                SaslInit { mechanism, initial_response: Some(&[]), hostname: None }
                    .encode_frame(CHANNEL, out);
            }
            Frame::Sasl(SaslFrame::Outcome(outcome)) if outcome.code == SaslCode::Ok => {
                self.open(out);
            }
            Frame::Sasl(_) => return Err("the broker refused an anonymous login".into()),
            Frame::Amqp { performative, payload, .. } => {
                self.observe(&performative)?;
                return Ok(Some((len, Some((performative, payload)))));
            }
        }
        Ok(Some((len, None)))
    }

    fn open(&mut self, out: &mut Vec<u8>) {
        self.header = Some(ProtocolHeader::Amqp);
        out.extend_from_slice(&ProtocolHeader::AMQP);
        Open { container_id: &self.id, ..Open::default() }.encode_frame(CHANNEL, out);
        Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() }
            .encode_frame(CHANNEL, out);
        let sends = self.role == Role::Sender;
        let address = |is_remote: bool| is_remote.then_some(self.address.as_str());
        let snd_settle_mode =
            if self.settled { SenderSettleMode::Settled } else { SenderSettleMode::Unsettled };
        let attach = Attach {
            name: &self.id,
            handle: LINK,
            role: self.role,
            snd_settle_mode,
            source: Some(Source { address: address(!sends), ..Source::default() }),
            target: Some(TargetKind::Node(Target { address: address(sends), ..Target::default() })),
            initial_delivery_count: sends.then_some(Serial(0)),
            ..Attach::default()
        };
        attach.encode_frame(CHANNEL, out);
    }

    fn observe(&mut self, performative: &Performative<'_>) -> Result<()> {
        match performative {
            Performative::Open(open) => {
                self.max_frame_size = open.max_frame_size.max(MIN_MAX_FRAME_SIZE);
                let idle = open.idle_time_out.filter(|&ms| ms > 0);
                self.heartbeat =
                    idle.map(|ms| (Duration::from_millis(ms.into()) / 3, Instant::now()));
            }
            // A refusal has no terminus, and the detach that follows it says why (section 2.6.3).
            Performative::Attach(attach) => {
                self.attached = match self.role {
                    Role::Sender => attach.target.is_some(),
                    Role::Receiver => attach.source.is_some(),
                };
            }
            Performative::Detach(Detach { error, .. })
            | Performative::End(End { error })
            | Performative::Close(Close { error }) => {
                let reason = error.map_or("it gave no reason".into(), |error| error.to_string());
                return Err(
                    format!("the broker ended the link to {}: {reason}", self.address).into()
                );
            }
            _ => {}
        }
        Ok(())
    }
}

pub struct Publisher {
    session: Session,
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
    pub fn new(id: String, topic: &str, load: &Load) -> Self {
        Self {
            session: Session::new(id, topic, Role::Sender, load),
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
    fn begin_delivery(&mut self, port: &mut Port<'_>) -> Option<Serial> {
        let has_room =
            self.deliveries.is_before(self.delivery_limit) && self.unsettled < self.in_flight;
        if !has_room || !port.may_send() {
            return None;
        }
        self.message.clear();
        self.framed = 0;
        if !self.session.settled {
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
    fn read(&mut self, input: &[u8], port: &mut Port<'_>) -> Result<Option<usize>> {
        let Some((len, frame)) = self.session.read(input, port.out)? else { return Ok(None) };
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

    fn write(&mut self, port: &mut Port<'_>) -> Result<()> {
        self.session.write(port.out);
        while self.transfers.is_before(self.transfer_limit) {
            let mut transfer = Transfer { handle: LINK, ..Transfer::default() };
            let tag;
            if self.framed == self.message.len() {
                let Some(id) = self.begin_delivery(port) else { break };
                tag = id.0.to_be_bytes();
                transfer.delivery_id = Some(id);
                transfer.delivery_tag = Some(&tag);
                transfer.message_format = Some(Transfer::STANDARD_FORMAT);
                transfer.settled = Some(self.session.settled);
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
        self.session.attached
    }
}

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
    pub fn new(id: String, topic: &str, load: &Load) -> Self {
        Self {
            session: Session::new(id, topic, Role::Receiver, load),
            next_transfer: Serial(0),
            deliveries: Serial(0),
            credited_at: None,
            partial: Vec::new(),
            unsettled: None,
            to_accept: None,
        }
    }

    fn take(&mut self, transfer: &Transfer<'_>, part: &[u8], port: &mut Port<'_>) -> Result<()> {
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
    fn read(&mut self, input: &[u8], port: &mut Port<'_>) -> Result<Option<usize>> {
        let Some((len, frame)) = self.session.read(input, port.out)? else { return Ok(None) };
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

    fn write(&mut self, port: &mut Port<'_>) -> Result<()> {
        self.session.write(port.out);
        if let Some((first, last)) = self.to_accept.take() {
            let (role, last, state) = (Role::Receiver, Some(last), Some(DeliveryState::ACCEPTED));
            Disposition { role, first, last, settled: true, state, batchable: false }
                .encode_frame(CHANNEL, port.out);
        }
        let is_low = self.credited_at.is_none_or(|at| self.deliveries.since(at) >= CREDIT / 2);
        if self.session.attached && is_low {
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
}
