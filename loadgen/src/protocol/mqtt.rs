//! An MQTT 3.1.1 or 5 publisher and subscriber, with clean sessions.

use tercet::unstable::codec::mqtt::{
    AckKind, ConnAck, Connect, Packet, PacketId, Properties, Publish, Qos, ReasonCode, Subscribe,
    Subscription, Version,
};

use super::{Client, Port};
use crate::Result;
use crate::load::Load;

/// What both kinds of client begin with.
struct Session {
    version: Version,
    /// Taken when CONNECT is written.
    client_id: Option<String>,
    topic: String,
    qos: Qos,
    ready: bool,
}

impl Session {
    fn new(version: Version, client_id: String, topic: String, load: &Load) -> Self {
        let qos = if load.is_acknowledged() { Qos::AtLeastOnce } else { Qos::AtMostOnce };
        Self { version, client_id: Some(client_id), topic, qos, ready: false }
    }

    fn greet(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if let Some(id) = self.client_id.take() {
            // The longest keep-alive, since some brokers refuse a client that asks for none.
            Connect { clean_start: true, keep_alive: u16::MAX, ..Connect::new(self.version, &id) }
                .encode(out)?;
        }
        Ok(())
    }
}

fn accepted(ack: &ConnAck<'_>) -> bool {
    !ack.reason.is_error()
}

fn unwelcome<T>(packet: &Packet<'_>) -> Result<T> {
    Err(match packet {
        Packet::ConnAck(ack) => format!("the broker refused the connection: {}", ack.reason),
        Packet::PubAck(ack) if ack.reason.is_error() => {
            format!("the broker refused a message: {}", ack.reason)
        }
        Packet::SubAck(ack) => format!("the broker answered SUBSCRIBE with {:?}", ack.reasons),
        Packet::Disconnect(notice) => format!("the broker disconnected: {}", notice.reason),
        other => format!("the broker sent an unexpected {}", other.packet_type()),
    }
    .into())
}

pub struct Publisher {
    session: Session,
    /// How many more messages may go unacknowledged.
    quota: usize,
    next_id: PacketId,
    /// Acknowledgements come in the order of their messages (MQTT-4.6.0-2).
    next_ack: PacketId,
}

impl Publisher {
    pub fn new(version: Version, client_id: String, topic: String, load: &Load) -> Self {
        Self {
            session: Session::new(version, client_id, topic, load),
            quota: load.in_flight,
            next_id: PacketId::FIRST,
            next_ack: PacketId::FIRST,
        }
    }
}

impl Client for Publisher {
    fn read(&mut self, input: &[u8], port: &mut Port<'_>) -> Result<Option<usize>> {
        let Some((packet, len)) = Packet::parse(input, self.session.version)? else {
            return Ok(None);
        };
        match packet {
            Packet::ConnAck(ack) if accepted(&ack) => {
                let allowed = ack.properties.receive_maximum().unwrap_or(u16::MAX);
                self.quota = self.quota.min(allowed.into());
                self.session.ready = true;
            }
            Packet::PubAck(ack) if !ack.reason.is_error() && ack.packet_id == self.next_ack => {
                self.next_ack = self.next_ack.next();
                self.quota += 1;
                port.acknowledged(1);
            }
            other => return unwelcome(&other),
        }
        Ok(Some(len))
    }

    fn write(&mut self, port: &mut Port<'_>) -> Result<()> {
        self.session.greet(port.out)?;
        let Session { version, ref topic, qos, .. } = self.session;
        while port.may_send() && self.quota > 0 {
            let packet_id = (qos != Qos::AtMostOnce).then_some(self.next_id);
            if packet_id.is_some() {
                self.next_id = self.next_id.next();
                self.quota -= 1;
            }
            let (payload, out) = port.next_message(0);
            Publish { qos, topic, packet_id, payload, ..Publish::default() }
                .encode(version, out)?;
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.session.ready
    }
}

pub struct Subscriber(Session);

impl Subscriber {
    pub fn new(version: Version, client_id: String, topic: String, load: &Load) -> Self {
        Self(Session::new(version, client_id, topic, load))
    }
}

impl Client for Subscriber {
    fn read(&mut self, input: &[u8], port: &mut Port<'_>) -> Result<Option<usize>> {
        let Session { version, ref topic, qos, .. } = self.0;
        let Some((packet, len)) = Packet::parse(input, version)? else { return Ok(None) };
        match packet {
            Packet::Publish(publish) => {
                port.delivered(publish.payload);
                if let Some(id) = publish.packet_id {
                    AckKind::PubAck.encode(id, ReasonCode::Success, version, port.out);
                }
            }
            Packet::ConnAck(ack) if accepted(&ack) => {
                let filters = &[Subscription { filter: topic, options: qos.into() }];
                let (packet_id, properties) = (PacketId::FIRST, Properties::EMPTY);
                Subscribe { packet_id, properties, filters: filters.into() }
                    .encode(version, port.out)?;
            }
            Packet::SubAck(ack) if ack.reasons.iter().eq([ReasonCode::granted(qos)]) => {
                self.0.ready = true;
            }
            other => return unwelcome(&other),
        }
        Ok(Some(len))
    }

    fn write(&mut self, port: &mut Port<'_>) -> Result<()> {
        self.0.greet(port.out)
    }

    fn is_ready(&self) -> bool {
        self.0.ready
    }
}
