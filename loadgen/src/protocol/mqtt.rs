//! An MQTT 3.1.1 or 5 publisher and subscriber.

use std::time::Duration;

use tercet::unstable::codec::mqtt::{
    AckKind, ConnAck, Connect, Disconnect, Outline, PINGREQ, Packet, PacketId, Properties,
    Property, Publish, Qos, ReasonCode, Subscribe, Subscription, Version, bare_puback,
};

use super::{Client, Closer, Heartbeat, Leaving, Port};
use crate::Result;
use crate::endpoint::{Listener, Login, Protocol};
use crate::load::{Load, Shape};

/// How long an MQTT 5 broker keeps the session of a load that was cut short, in seconds.
const SESSION_EXPIRY: u32 = 24 * 60 * 60;

/// What both kinds of client begin with.
struct Session {
    version: Version,
    /// Taken when CONNECT is written.
    greeting: Option<(String, Option<Login>)>,
    is_stored: bool,
    heartbeat: Option<Heartbeat>,
    is_ready: bool,
}

impl Session {
    fn new(end: &Listener, client_id: String, is_stored: bool) -> Self {
        Self {
            version: if end.protocol == Protocol::Mqtt5 { Version::V5 } else { Version::V311 },
            greeting: Some((client_id, end.login.clone())),
            is_stored,
            heartbeat: None,
            is_ready: false,
        }
    }

    fn write(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if let Some((id, login)) = self.greeting.take() {
            let mut properties = Vec::new();
            if self.is_stored {
                Property::SessionExpiryInterval(SESSION_EXPIRY).encode(&mut properties)?;
            }
            let connect = Connect {
                clean_start: !self.is_stored,
                // The longest, since some brokers refuse a client that asks for none.
                keep_alive: u16::MAX,
                properties: Properties::from_encoded(&properties),
                username: login.as_ref().map(|login| login.user.as_str()),
                password: login.as_ref().map(|login| login.password.as_bytes()),
                ..Connect::new(self.version, &id)
            };
            connect.encode(out)?;
        }
        if self.heartbeat.as_mut().is_some_and(Heartbeat::take_if_due) {
            out.extend_from_slice(&PINGREQ);
        }
        Ok(())
    }

    fn welcome(&mut self, ack: &ConnAck<'_>) -> Result<()> {
        if ack.reason.is_error() {
            return Err(format!("the broker refused the connection: {}", ack.reason).into());
        }
        let limit = ack.properties.server_keep_alive().unwrap_or(0);
        self.heartbeat = Heartbeat::within(Duration::from_secs(limit.into()));
        Ok(())
    }

    fn leave(&self, out: &mut Vec<u8>) -> Closer {
        let farewell = Disconnect::new(ReasonCode::Success).encode(self.version, out);
        farewell.expect("it has no properties that could be too long");
        Closer::Broker
    }
}

fn qos(level: u8) -> Qos {
    Qos::from_u8(level).expect("the command line takes no other")
}

fn unwelcome<T>(packet: &Packet<'_>) -> Result<T> {
    Err(match packet {
        Packet::PubAck(ack) | Packet::PubRec(ack) | Packet::PubComp(ack) => match ack.reason {
            reason if reason.is_error() => format!("the broker refused a message: {reason}"),
            _ => format!("the broker sent a {} out of turn", packet.packet_type()),
        },
        Packet::SubAck(ack) => format!("the broker answered SUBSCRIBE with {:?}", ack.reasons),
        Packet::Disconnect(notice) => format!("the broker disconnected: {}", notice.reason),
        other => format!("the broker sent an unexpected {}", other.packet_type()),
    }
    .into())
}

pub struct Publisher {
    session: Session,
    topic: String,
    qos: Qos,
    in_flight: usize,
    unacknowledged: usize,
    next_id: PacketId,
    /// Each kind of answer comes in the order of the messages (MQTT-4.6.0-2, MQTT-4.6.0-3).
    next_receipt: PacketId,
    next_ack: PacketId,
}

impl Publisher {
    pub fn new(end: &Listener, client_id: String, topic: String, load: &Load) -> Self {
        Self {
            session: Session::new(end, client_id, false),
            topic,
            qos: qos(load.qos),
            in_flight: load.in_flight,
            unacknowledged: 0,
            next_id: PacketId::FIRST,
            next_receipt: PacketId::FIRST,
            next_ack: PacketId::FIRST,
        }
    }

    /// Returns whether that was the last step for the oldest message.
    #[inline]
    fn complete(&mut self, id: PacketId, qos: Qos, port: &mut Port<'_, '_>) -> bool {
        let is_next = id == self.next_ack && qos == self.qos && self.unacknowledged > 0;
        if is_next {
            self.next_ack = id.next();
            self.unacknowledged -= 1;
            port.acknowledged(1);
        }
        is_next
    }
}

impl Client for Publisher {
    #[inline]
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let version = self.session.version;
        if let Some((id, len)) = bare_puback(input, version)
            && self.complete(id, Qos::AtLeastOnce, port)
        {
            return Ok(Some(len));
        }
        let Some((packet, len)) = Packet::parse(input, version)? else { return Ok(None) };
        let is_in_turn = match &packet {
            Packet::ConnAck(ack) => {
                self.session.welcome(ack)?;
                let allowed = ack.properties.receive_maximum().unwrap_or(u16::MAX);
                self.in_flight = self.in_flight.min(allowed.into());
                !std::mem::replace(&mut self.session.is_ready, true)
            }
            Packet::PubAck(ack) if !ack.reason.is_error() => {
                self.complete(ack.packet_id, Qos::AtLeastOnce, port)
            }
            Packet::PubRec(ack) if !ack.reason.is_error() && ack.packet_id == self.next_receipt => {
                self.next_receipt = ack.packet_id.next();
                AckKind::PubRel.encode(ack.packet_id, ReasonCode::Success, version, port.out);
                self.qos == Qos::ExactlyOnce
            }
            Packet::PubComp(ack) if !ack.reason.is_error() => {
                self.complete(ack.packet_id, Qos::ExactlyOnce, port)
            }
            other => *other == Packet::PingResp,
        };
        if is_in_turn { Ok(Some(len)) } else { unwelcome(&packet) }
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        self.session.write(port.out)?;
        let (version, topic, qos) = (self.session.version, self.topic.as_str(), self.qos);
        while port.may_send() && self.unacknowledged < self.in_flight {
            let packet_id = (qos != Qos::AtMostOnce).then_some(self.next_id);
            if packet_id.is_some() {
                self.next_id = self.next_id.next();
                self.unacknowledged += 1;
            }
            let (payload, out) = port.next_message(0);
            Publish { qos, topic, packet_id, payload, ..Publish::default() }
                .encode(version, out)?;
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.session.is_ready
    }

    fn has_heartbeat(&self) -> bool {
        self.session.heartbeat.is_some()
    }

    fn leave(&mut self, _: Leaving, out: &mut Vec<u8>) -> Closer {
        self.session.leave(out)
    }
}

pub struct Subscriber {
    session: Session,
    filter: Option<String>,
    qos: Qos,
}

impl Subscriber {
    pub fn new(end: &Listener, client_id: String, filter: String, load: &Load) -> Self {
        // A queue delivers at least once, and grants no more.
        let qos = qos(if load.shape == Shape::Queue { load.qos.min(1) } else { load.qos });
        Self { session: Session::new(end, client_id, load.durable), filter: Some(filter), qos }
    }

    /// One that subscribes to nothing, and ends any session that its id has.
    pub fn clean(end: &Listener, client_id: String) -> Self {
        Self { session: Session::new(end, client_id, false), filter: None, qos: Qos::AtMostOnce }
    }

    fn subscribe(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let Some(filter) = &self.filter.take() else {
            self.session.is_ready = true;
            return Ok(());
        };
        let filters = &[Subscription { filter, options: self.qos.into() }];
        let (packet_id, properties) = (PacketId::FIRST, Properties::EMPTY);
        let subscribe = Subscribe { packet_id, properties, filters: filters.into() };
        Ok(subscribe.encode(self.session.version, out)?)
    }

    #[inline(never)]
    fn decode(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let version = self.session.version;
        let Some((packet, len)) = Packet::parse(input, version)? else { return Ok(None) };
        match packet {
            Packet::Publish(Publish { payload, packet_id, qos, .. }) => {
                port.delivered(payload);
                if let Some(id) = packet_id {
                    let kind =
                        if qos == Qos::AtLeastOnce { AckKind::PubAck } else { AckKind::PubRec };
                    kind.encode(id, ReasonCode::Success, version, port.out);
                }
            }
            Packet::PubRel(ack) => {
                AckKind::PubComp.encode(ack.packet_id, ReasonCode::Success, version, port.out);
            }
            Packet::ConnAck(ack) => {
                self.session.welcome(&ack)?;
                self.subscribe(port.out)?;
            }
            Packet::SubAck(ack) if ack.reasons.iter().eq([ReasonCode::granted(self.qos)]) => {
                self.session.is_ready = true;
            }
            Packet::PingResp => {}
            other => return unwelcome(&other),
        }
        Ok(Some(len))
    }
}

impl Client for Subscriber {
    #[inline]
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let version = self.session.version;
        let Some(Outline { qos, after_topic, payload, end, .. }) = Outline::of(input, version)
        else {
            return self.decode(input, port);
        };
        port.delivered(&input[payload..end]);
        if qos == Qos::AtLeastOnce {
            let id = u16::from_be_bytes([input[after_topic], input[after_topic + 1]]);
            let id = PacketId::new(id).expect("an outline has a valid id");
            AckKind::PubAck.encode(id, ReasonCode::Success, version, port.out);
            return Ok(Some(end));
        }
        let (frame, rest) = input.split_at(end);
        Ok(Some(end + port.ledger.deliver_repeats(frame, payload, rest)))
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        self.session.write(port.out)
    }

    fn is_ready(&self) -> bool {
        self.session.is_ready
    }

    fn has_heartbeat(&self) -> bool {
        self.session.heartbeat.is_some()
    }

    fn leave(&mut self, _: Leaving, out: &mut Vec<u8>) -> Closer {
        self.session.leave(out)
    }
}
