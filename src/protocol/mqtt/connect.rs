//! CONNECT: who the client is, where its session lives, and what it is told of this server.

use std::time::Duration;

use bytes::Bytes;

use super::inbound::{self, TOPIC_ALIASES};
use super::outbound::Outbound;
use super::reasons::Reasons;
use super::{Connection, Session, Violation};
use crate::codec::mqtt::{
    self as codec, ConnAck, Connect, FixedHeader, Properties, Property, ReasonCode, Version,
};
use crate::engine::{Publish, Request, Token};
use crate::mesh::Slot;
use crate::message::{Qos, topic};
use crate::protocol::{Context, Scratch, Step};

#[derive(Debug)]
pub(super) struct Will {
    topic: String,
    payload: Bytes,
    native: Vec<u8>,
    qos: Qos,
    retain: bool,
}

impl Will {
    fn new(will: &codec::Will<'_>) -> Result<Self, Violation> {
        topic::check_topic(will.topic).map_err(|error| {
            Violation(ReasonCode::TopicNameInvalid, format!("the will's topic: {error}"))
        })?;
        let travels =
            |(property, _): &(Property<'_>, _)| !matches!(property, Property::WillDelayInterval(_));
        Ok(Self {
            topic: will.topic.to_owned(),
            payload: Bytes::copy_from_slice(will.payload),
            native: will
                .properties
                .iter_raw()
                .filter(travels)
                .flat_map(|(_, raw)| raw)
                .copied()
                .collect(),
            qos: will.qos,
            retain: will.retain,
        })
    }

    pub fn into_publish(self, scratch: &mut Scratch) -> Publish<'_> {
        *scratch = Scratch { topic: self.topic, native: self.native, joined: self.payload };
        Publish {
            target: inbound::target_of(&scratch.topic),
            payload: (&scratch.joined).into(),
            qos: self.qos,
            retain: self.retain,
            native: &scratch.native,
            ack: None,
        }
    }
}

impl Connection {
    pub(super) fn connect<'a>(
        &mut self,
        header: FixedHeader,
        body: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Violation> {
        let connect = Connect::decode(header, body)?;
        let Connect { version, properties, .. } = connect;
        self.reasons = Reasons::asked_by(&connect);
        let keep_alive = keep_alive(&connect, cx)?;
        if properties.authentication_method().is_some() {
            return Err(Violation::new(
                ReasonCode::BadAuthenticationMethod,
                "no method of authentication is offered",
            ));
        }
        // A will under `$SYS` could never be published.
        let will = connect.will.filter(|will| !topic::is_reserved(will.topic));
        let will = will.map(|will| Will::new(&will).map(Box::new)).transpose()?;

        let placement = &cx.environment.placement;
        let assigned = match connect.client_id {
            // MQTT-3.1.3-8
            "" if version == Version::V31 || (version == Version::V311 && !connect.clean_start) => {
                return Err(Violation::new(
                    ReasonCode::ClientIdentifierNotValid,
                    "this session needs a client id",
                ));
            }
            // One whose slot is here saves the move.
            "" => std::iter::repeat_with(|| cx.environment.unique_name())
                .find(|name| placement.owns(Slot::of_name(name))),
            given if placement.owns(Slot::of_name(given)) => None,
            given => return Ok(Step::MoveTo(placement.owner(Slot::of_name(given)))),
        };
        acknowledge(&connect, assigned.as_deref(), keep_alive, cx);
        let client = assigned.unwrap_or_else(|| connect.client_id.to_owned());
        self.version = Some(version);
        self.session = Some(Session {
            version,
            reasons: self.reasons,
            client: client[..].into(),
            is_bridge: connect.bridge,
            asked_to_last: asks_to_last(&connect),
            patience: (keep_alive > 0).then(|| Duration::from_millis(u64::from(keep_alive) * 1500)),
            deadline: None,
            will,
            inbound: Default::default(),
            outbound: Outbound::new(&connect),
            awaited: None,
            streams: None,
        });
        cx.requests.push((Token::default(), Request::ClaimSession(client)));
        Ok(Step::Done)
    }
}

/// The keep-alive that will hold, in seconds.
fn keep_alive(connect: &Connect<'_>, cx: &Context<'_>) -> Result<u16, Violation> {
    let asked = connect.keep_alive;
    match cx.environment.limits.mqtt_keep_alive.map(u16::from) {
        Some(most) if !(1..=most).contains(&asked) && connect.version.is_v5() => Ok(most),
        // An older client cannot be told, and would be cut off again and again. Mosquitto gives
        // this code too, for want of a better one.
        Some(most) if !(1..=most).contains(&asked) => Err(Violation(
            ReasonCode::ClientIdentifierNotValid,
            format!("its keep-alive is {asked} s, and must be from 1 to {most} s"),
        )),
        _ => Ok(asked),
    }
}

fn asks_to_last(connect: &Connect<'_>) -> bool {
    connect.properties.session_expiry_interval().is_some_and(|seconds| seconds > 0)
}

fn acknowledge(
    connect: &Connect<'_>,
    assigned: Option<&str>,
    keep_alive: u16,
    cx: &mut Context<'_>,
) {
    let offered = [
        Some(Property::MaximumPacketSize(
            u32::try_from(cx.environment.limits.message).unwrap_or(u32::MAX),
        )),
        Some(Property::TopicAliasMaximum(TOPIC_ALIASES)),
        Some(Property::SharedSubscriptionAvailable(false)),
        asks_to_last(connect).then_some(Property::SessionExpiryInterval(0)),
        (keep_alive != connect.keep_alive).then_some(Property::ServerKeepAlive(keep_alive)),
        assigned.map(Property::AssignedClientIdentifier),
    ];
    let mut block = Vec::new();
    let written =
        offered.iter().flatten().try_for_each(|property| property.encode(&mut block)).and_then(
            |()| {
                let properties = Properties::from_encoded(&block);
                ConnAck { properties, ..ConnAck::new(ReasonCode::Success) }
                    .encode(connect.version, cx.out.bytes())
            },
        );
    written.expect("these properties are short");
}
