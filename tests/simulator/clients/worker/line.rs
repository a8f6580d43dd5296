//! A worker's connection, in either protocol.

use tercet::unstable::codec::amqp::{self, Data, DeliveryState, FrameBody, Modified, Rejected};
use tercet::unstable::codec::mqtt::*;

use super::ledger::{Outcome, Source};
use crate::clients::amqp::{Heard, Inlet, payload_of};
use crate::clients::{Scene, mqtt};
use crate::script::amqp::settlement;

pub enum News {
    Consuming,
    Refused,
    /// With what the protocol calls it, its count, and its partition and offset if it is a record.
    Message {
        tag: u32,
        payload: Vec<u8>,
        count: u32,
        place: Option<(i32, i64)>,
    },
    /// The broker has read all that was sent before [`Line::probe`].
    Echo,
}

pub enum Line {
    Mqtt,
    Amqp(Inlet),
}

impl Line {
    pub fn open(&mut self, name: &str, source: Source, scene: &mut Scene<'_>) {
        let (filter, address) = match source {
            Source::Queue { name, .. } => (format!("$queue/{name}"), format!("/queues/{name}")),
            Source::Group { name, stream } => (
                format!("$share/{name}/$stream/{stream}/#"),
                format!("/streams/{stream}/groups/{name}"),
            ),
        };
        match self {
            Self::Amqp(inlet) => *inlet = Inlet::attach(&address, &mut scene.out),
            Self::Mqtt => {
                let mut properties = Vec::new();
                let window = 1 << scene.random.u32(2..8);
                Property::ReceiveMaximum(window).encode(&mut properties).unwrap();
                mqtt::connect(name, Version::V5, &properties, scene);
                mqtt::subscribe(&[&filter], scene);
            }
        }
    }

    /// Takes the frame at the start of `input`, if it is whole, and gives its length too.
    pub fn hear(&mut self, input: &[u8]) -> Option<(Option<News>, usize)> {
        match self {
            Self::Amqp(inlet) => inlet.hear(input).map(|(heard, len)| (heard.map(of_amqp), len)),
            Self::Mqtt => {
                Packet::parse(input, Version::V5).unwrap().map(|(it, len)| (of_mqtt(it), len))
            }
        }
    }

    /// MQTT can only accept and reject.
    pub fn settle(&self, tag: u32, outcome: Outcome, out: &mut Vec<u8>) {
        if let Self::Mqtt = self {
            let reason = match outcome {
                Outcome::Accepted => ReasonCode::Success,
                _ => ReasonCode::UnspecifiedError,
            };
            let id = PacketId::new(tag as u16).unwrap();
            return AckKind::PubAck.encode(id, reason, Version::V5, out);
        }
        let state = match outcome {
            Outcome::Accepted => DeliveryState::ACCEPTED,
            Outcome::Rejected => Rejected::default().into(),
            Outcome::Released => DeliveryState::RELEASED,
            Outcome::Failed => Modified { delivery_failed: true, ..Modified::default() }.into(),
        };
        settlement(amqp::Serial(tag), None, Some(state)).encode_frame(0, out);
    }

    pub fn probe(&self, out: &mut Vec<u8>) {
        match self {
            Self::Amqp(inlet) => inlet.ask_for_echo(out),
            Self::Mqtt => Packet::PingReq.encode(Version::V5, out).unwrap(),
        }
    }
}

fn of_mqtt(packet: Packet<'_>) -> Option<News> {
    Some(match packet {
        Packet::SubAck(answer) if answer.reasons.iter().any(ReasonCode::is_error) => News::Refused,
        Packet::SubAck(_) => News::Consuming,
        Packet::PingResp => News::Echo,
        Packet::Publish(publish) => {
            let number = |name| {
                let (_, text) = publish.properties.user_properties().find(|it| it.0 == name)?;
                text.parse::<i64>().ok()
            };
            News::Message {
                tag: publish.packet_id.unwrap().get().into(),
                payload: publish.payload.into(),
                count: number("mq.delivery-count").unwrap_or(0) as u32,
                place: number("mq.partition").map(|index| index as i32).zip(number("mq.offset")),
            }
        }
        Packet::ConnAck(_) | Packet::Disconnect(_) => return None,
        other => panic!("a worker got {other:?}"),
    })
}

fn of_amqp(heard: Heard) -> News {
    let (delivery, bytes) = match heard {
        Heard::Attached => return News::Consuming,
        Heard::Detached => return News::Refused,
        Heard::Echo => return News::Echo,
        Heard::Message(delivery, bytes) => (delivery, bytes),
    };
    let message = amqp::Message::decode(&bytes).unwrap();
    let noted = |name| Some(message.message_annotations.as_ref()?.value.get(name)?.data());
    News::Message {
        tag: delivery.0,
        payload: payload_of(&message).into(),
        count: message.header.as_ref().map_or(0, |header| header.value.delivery_count),
        place: match (noted("x-opt-partition"), noted("x-opt-offset")) {
            (Some(Data::Int(index)), Some(Data::Long(offset))) => Some((index, offset)),
            _ => None,
        },
    }
}
