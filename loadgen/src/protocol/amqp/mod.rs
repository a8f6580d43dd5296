//! An AMQP 1.0 connection: SASL ANONYMOUS or PLAIN, then one session with at most one link.

mod publisher;
mod subscriber;

use std::time::Duration;

pub use publisher::Publisher;
pub use subscriber::Subscriber;
use tercet::unstable::codec::amqp::{
    Attach, Begin, Close, Detach, Durability, EMPTY_FRAME, End, ExpiryPolicy, Frame, FrameBody,
    Handle, MIN_MAX_FRAME_SIZE, Open, Performative, ProtocolHeader, Role, SaslCode, SaslFrame,
    SaslInit, SenderSettleMode, Serial, Source, Symbol, Symbols, Target, TargetKind,
};

use super::{Client, Closer, Heartbeat, Leaving, Port};
use crate::Result;
use crate::endpoint::{Listener, Login};
use crate::load::{Load, Shape};

const CHANNEL: u16 = 0;
const LINK: Handle = Handle(0);
/// Session windows as wide as serial numbers allow, so that only link credit limits anything.
const WINDOW: u32 = i32::MAX as u32;

struct Link {
    address: String,
    role: Role,
    is_settled: bool,
    is_queue: bool,
    is_durable: bool,
}

impl Link {
    fn attach(&self, name: &str, out: &mut Vec<u8>) {
        let sends = self.role == Role::Sender;
        let address = Some(self.address.as_str());
        // This asks for the queue to be created, of a broker that does so.
        let capabilities = Symbols::new(if self.is_queue { &["queue"] } else { &[] });
        let (mut source, mut target) = (Source::default(), Target::default());
        if sends {
            target = Target { address, capabilities, ..target };
        } else {
            source = Source { address, capabilities, ..source };
        }
        if self.is_durable {
            (source.durable, source.expiry_policy) =
                (Durability::UnsettledState, ExpiryPolicy::Never);
        }
        let snd_settle_mode =
            if self.is_settled { SenderSettleMode::Settled } else { SenderSettleMode::Unsettled };
        let attach = Attach {
            name,
            handle: LINK,
            role: self.role,
            snd_settle_mode,
            source: Some(source),
            target: Some(TargetKind::Node(target)),
            initial_delivery_count: sends.then_some(Serial(0)),
            ..Attach::default()
        };
        attach.encode_frame(CHANNEL, out);
    }
}

/// The connection and the session, which are the same for both ends of a link.
pub struct Session {
    id: String,
    login: Option<Login>,
    link: Option<Link>,
    has_greeted: bool,
    /// The protocol header that the broker is to send next.
    header: Option<ProtocolHeader>,
    max_frame_size: u32,
    heartbeat: Option<Heartbeat>,
    is_ready: bool,
}

/// A performative for the link, and its payload.
type ForLink<'a> = Option<(Performative<'a>, &'a [u8])>;

impl Session {
    pub fn without_link(end: &Listener, id: String) -> Self {
        Self {
            id,
            login: end.login.clone(),
            link: None,
            has_greeted: false,
            header: Some(ProtocolHeader::Sasl),
            max_frame_size: MIN_MAX_FRAME_SIZE,
            heartbeat: None,
            is_ready: false,
        }
    }

    fn new(end: &Listener, id: String, address: String, role: Role, load: &Load) -> Self {
        let is_queue = load.shape == Shape::Queue;
        let is_durable = load.durable && role == Role::Receiver && !is_queue;
        let link =
            Link { address, role, is_settled: !load.is_acknowledged(), is_queue, is_durable };
        Self { link: Some(link), ..Self::without_link(end, id) }
    }

    fn receive<'a>(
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
                let (mechanism, response) = match &self.login {
                    Some(login) => (Symbol("PLAIN"), login.sasl_plain()),
                    None => (Symbol("ANONYMOUS"), Vec::new()),
                };
                SaslInit { mechanism, initial_response: Some(&response), hostname: None }
                    .encode_frame(CHANNEL, out);
            }
            Frame::Sasl(SaslFrame::Outcome(outcome)) if outcome.code == SaslCode::Ok => {
                self.open(out);
            }
            Frame::Sasl(_) if self.login.is_some() => {
                return Err("the broker refused the login".into());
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
        if let Some(link) = &self.link {
            link.attach(&self.id, out);
        }
    }

    fn observe(&mut self, performative: &Performative<'_>) -> Result<()> {
        match performative {
            Performative::Open(open) => {
                self.max_frame_size = open.max_frame_size.max(MIN_MAX_FRAME_SIZE);
                let limit = open.idle_time_out.unwrap_or(0);
                self.heartbeat = Heartbeat::within(Duration::from_millis(limit.into()));
            }
            Performative::Begin(_) => self.is_ready = self.link.is_none(),
            // A refusal has no terminus, and the detach that follows it says why (section 2.6.3).
            Performative::Attach(attach) => {
                self.is_ready = match attach.role {
                    Role::Receiver => attach.target.is_some(),
                    Role::Sender => attach.source.is_some(),
                };
            }
            Performative::Detach(Detach { error, .. })
            | Performative::End(End { error })
            | Performative::Close(Close { error }) => {
                let reason = error.map_or("it gave no reason".into(), |error| error.to_string());
                let link = self.link.as_ref().map(|link| format!("the link to {}", link.address));
                let what = link.unwrap_or_else(|| "the session".into());
                return Err(format!("the broker ended {what}: {reason}").into());
            }
            _ => {}
        }
        Ok(())
    }
}

impl Client for Session {
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        Ok(self.receive(input, port.out)?.map(|(len, _)| len))
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        if !std::mem::replace(&mut self.has_greeted, true) {
            port.out.extend_from_slice(&ProtocolHeader::SASL);
        }
        if self.heartbeat.as_mut().is_some_and(Heartbeat::take_if_due) {
            port.out.extend_from_slice(&EMPTY_FRAME);
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn has_heartbeat(&self) -> bool {
        self.heartbeat.is_some()
    }

    fn leave(&mut self, leaving: Leaving, out: &mut Vec<u8>) -> Closer {
        if self.link.is_some() {
            Detach { handle: LINK, closed: leaving == Leaving::ForGood, error: None }
                .encode_frame(CHANNEL, out);
        }
        Close { error: None }.encode_frame(CHANNEL, out);
        Closer::Client
    }
}
