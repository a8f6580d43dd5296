//! An MQTT publisher, which never sends a message twice, and an MQTT subscriber.

use std::collections::VecDeque;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::message::Origin;

use super::{Behaviour, Reconnect, Scene};
use crate::history::{Fate, History, Id, Inbox, Route};

const IN_FLIGHT: usize = 20;

pub fn connect(name: &str, version: Version, properties: &[u8], scene: &mut Scene<'_>) {
    let connect = Connect {
        keep_alive: 0,
        properties: Properties::from_encoded(properties),
        ..Connect::new(version, name)
    };
    connect.encode(&mut scene.out).unwrap();
}

pub fn subscribe(filters: &[&str], scene: &mut Scene<'_>) {
    let options = SubscribeOptions { qos: Qos::AtLeastOnce, ..Default::default() };
    let filters: Vec<_> = filters.iter().map(|filter| Subscription { filter, options }).collect();
    let subscribe = Subscribe {
        packet_id: PacketId::FIRST,
        properties: Properties::EMPTY,
        filters: filters[..].into(),
    };
    subscribe.encode(Version::V5, &mut scene.out).unwrap();
}

pub struct Publisher {
    name: String,
    topic: String,
    route: Route,
    version: Version,
    qos: Qos,
    sender: u32,
    next_id: PacketId,
    in_flight: VecDeque<(PacketId, Id)>,
}

impl Publisher {
    pub fn new(name: String, topic: String, route: Route, version: Version, qos: Qos) -> Self {
        Self {
            name,
            topic,
            route,
            version,
            qos,
            sender: 0,
            next_id: PacketId::FIRST,
            in_flight: VecDeque::new(),
        }
    }
}

impl Behaviour for Publisher {
    fn protocol(&self) -> Origin {
        Origin::Mqtt
    }

    /// Order is promised within a connection, so each counts as a sender of its own.
    fn connected(&mut self, scene: &mut Scene<'_>) {
        self.sender = scene.history.new_sender(self.route);
        self.in_flight.clear();
        connect(&self.name, self.version, &[], scene);
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((packet, len)) = Packet::parse(input, self.version).unwrap() else {
            return Ok(None);
        };
        match packet {
            Packet::PubAck(ack) | Packet::PubRec(ack) => {
                let (packet_id, id) =
                    self.in_flight.pop_front().expect("an acknowledgement of nothing");
                assert_eq!(ack.packet_id, packet_id, "acknowledgements are out of order");
                let fate = match ack.reason {
                    ReasonCode::Success => Fate::Acknowledged,
                    ReasonCode::UnspecifiedError => Fate::Unknown,
                    ReasonCode::QuotaExceeded => Fate::Refused,
                    ReasonCode::ImplementationSpecificError if scene.history.has_rot => {
                        Fate::Refused
                    }
                    other => panic!("{id:?} was answered with {other:?}"),
                };
                scene.history.answer(id, fate);
                if self.qos == Qos::ExactlyOnce && fate == Fate::Acknowledged {
                    AckKind::PubRel.encode(
                        packet_id,
                        ReasonCode::Success,
                        self.version,
                        &mut scene.out,
                    );
                }
            }
            Packet::ConnAck(ConnAck { reason: ReasonCode::Success, .. })
            | Packet::PubComp(Ack { reason: ReasonCode::Success, .. })
            | Packet::Disconnect(_) => {}
            other => panic!("a publisher got {other:?}"),
        }
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        let count = if scene.is_sending { scene.random.usize(1..5) } else { 0 };
        for _ in 0..count.min(IN_FLIGHT - self.in_flight.len()) {
            let len = scene.payload_len();
            let (id, payload) = scene.history.send(self.sender, len);
            let packet_id = Some(self.next_id);
            let publish = Publish {
                qos: self.qos,
                topic: &self.topic,
                packet_id,
                payload: &payload,
                ..Default::default()
            };
            publish.encode(self.version, &mut scene.out).unwrap();
            self.in_flight.push_back((self.next_id, id));
            self.next_id = self.next_id.next();
        }
    }

    fn awaits(&self, _: &History) -> Option<String> {
        self.in_flight.front().map(|(_, id)| format!("the MQTT acknowledgement of {id:?}"))
    }
}

pub struct Subscriber {
    name: String,
    filters: &'static [&'static str],
    receive_maximum: u16,
    inbox: Option<Inbox>,
}

impl Subscriber {
    pub fn new(name: String, filters: &'static [&'static str], receive_maximum: u16) -> Self {
        Self { name, filters, receive_maximum, inbox: None }
    }
}

impl Behaviour for Subscriber {
    fn protocol(&self) -> Origin {
        Origin::Mqtt
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        self.inbox = None;
        let mut properties = Vec::new();
        Property::ReceiveMaximum(self.receive_maximum).encode(&mut properties).unwrap();
        connect(&self.name, Version::V5, &properties, scene);
        subscribe(self.filters, scene);
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((packet, len)) = Packet::parse(input, Version::V5).unwrap() else {
            return Ok(None);
        };
        match packet {
            Packet::SubAck(_) => self.inbox = Some(scene.history.new_inbox()),
            Packet::Publish(publish) => {
                scene.history.see_live(
                    self.inbox.as_mut().expect("a message came before SUBACK"),
                    publish.payload,
                );
                AckKind::PubAck.encode(
                    publish.packet_id.unwrap(),
                    ReasonCode::Success,
                    Version::V5,
                    &mut scene.out,
                );
            }
            Packet::ConnAck(_) | Packet::Disconnect(_) => {}
            other => panic!("a subscriber got {other:?}"),
        }
        Ok(Some(len))
    }

    fn act(&mut self, _: &mut Scene<'_>) {}

    fn awaits(&self, history: &History) -> Option<String> {
        let Some(inbox) = &self.inbox else { return Some("SUBACK".into()) };
        history
            .awaited_by(inbox)
            .filter(|_| !history.has_rot)
            .map(|id| format!("the MQTT delivery of {id:?}"))
    }
}
