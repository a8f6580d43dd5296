//! A publisher that keeps overwriting a few retained topics, and a subscriber that must end up with
//! the latest of each, however late it comes and whatever has crashed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::message::Origin;

use super::mqtt::{connect, subscribe};
use super::{Behaviour, Reconnect, Scene};
use crate::history::{Fate, History, Id, Route};

const TOPICS: u32 = 6;
const IN_FLIGHT: usize = 10;
pub const ROUTE: Route = Route { streams: &[], queue: None, is_live: false, is_forwarded: false };

fn topic_of(id: Id) -> String {
    format!("state/{}", id.number % TOPICS)
}

pub struct Publisher {
    sender: u32,
    /// It waits for CONNACK, so that nothing from an earlier connection can come after its messages.
    is_connected: bool,
    in_flight: VecDeque<Id>,
}

impl Publisher {
    pub fn new(sender: u32) -> Self {
        Self { sender, is_connected: false, in_flight: VecDeque::new() }
    }
}

impl Behaviour for Publisher {
    fn protocol(&self) -> Origin {
        Origin::Mqtt
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        *self = Self::new(self.sender);
        connect("keeper", Version::V5, &[], scene);
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((packet, len)) = Packet::parse(input, Version::V5).unwrap() else {
            return Ok(None);
        };
        match packet {
            Packet::ConnAck(_) => self.is_connected = true,
            Packet::PubAck(ack) => {
                let fate = match ack.reason {
                    ReasonCode::Success => Fate::Acknowledged,
                    ReasonCode::QuotaExceeded => Fate::Refused,
                    _ => Fate::Unknown,
                };
                scene.history.answer(self.in_flight.pop_front().unwrap(), fate);
            }
            _ => {}
        }
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        if self.is_connected && scene.is_sending && self.in_flight.len() < IN_FLIGHT {
            let len = scene.payload_len();
            let (id, payload) = scene.history.send(self.sender, len);
            let (topic, packet_id) = (&topic_of(id), PacketId::new(id.number as u16 + 1));
            let publish = Publish {
                qos: Qos::AtLeastOnce,
                retain: true,
                topic,
                packet_id,
                payload: &payload,
                ..Default::default()
            };
            publish.encode(Version::V5, &mut scene.out).unwrap();
            self.in_flight.push_back(id);
        }
    }

    fn awaits(&self, _: &History) -> Option<String> {
        self.in_flight.front().map(|id| format!("the acknowledgement of the retained {id:?}"))
    }
}

pub struct Subscriber {
    sender: u32,
    last: BTreeMap<String, Id>,
    came_live: BTreeSet<String>,
}

impl Subscriber {
    pub fn new(sender: u32) -> Self {
        Self { sender, last: BTreeMap::new(), came_live: BTreeSet::new() }
    }
}

impl Behaviour for Subscriber {
    fn protocol(&self) -> Origin {
        Origin::Mqtt
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        *self = Self::new(self.sender);
        connect("follower", Version::V5, &[], scene);
        subscribe(&["state/+"], scene);
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((packet, len)) = Packet::parse(input, Version::V5).unwrap() else {
            return Ok(None);
        };
        if let Packet::Publish(publish) = packet {
            let (id, topic) = (scene.history.see(publish.payload), publish.topic.to_owned());
            assert_eq!(topic, topic_of(id));
            assert!(
                !(publish.retain && self.came_live.contains(&topic)),
                "the retained {id:?} followed a live one"
            );
            self.came_live.extend((!publish.retain).then(|| topic.clone()));
            self.last.insert(topic, id);
            AckKind::PubAck.encode(
                publish.packet_id.unwrap(),
                ReasonCode::Success,
                Version::V5,
                &mut scene.out,
            );
        }
        Ok(Some(len))
    }

    fn act(&mut self, _: &mut Scene<'_>) {}

    fn awaits(&self, history: &History) -> Option<String> {
        let lacking = history
            .acknowledged_of(self.sender)
            .find(|id| self.last.get(&topic_of(*id)) < Some(id));
        lacking.map(|id| format!("the retained {id:?}, or a later one"))
    }
}
