//! CONNECT: who the client is, where its session lives, and what it is told of this server.

use super::inbound::TOPIC_ALIASES;
use super::login::Entrant;
use super::outbound::Outbound;
use super::reasons::Reasons;
use super::{BARE_ANSWER_LEN, Connection, Session, Violation};
use crate::auth::LoginError;
use crate::codec::mqtt::{
    self as codec, ConnAck, Connect, FixedHeader, Properties, Property, ReasonCode, Version,
};
use crate::engine::access::rights;
use crate::engine::{Life, Opened, Opening, Publish, Request, Target, Token, Will};
use crate::mesh::Slot;
use crate::message::{Origin, topic};
use crate::protocol::{Context, Scratch, Step};

/// What CONNACK will say, while the engine opens the session.
#[derive(Debug)]
pub(super) struct Greeting {
    properties: Vec<u8>,
}

fn will_of(will: &codec::Will<'_>) -> Result<Will, Violation> {
    topic::check_topic(will.topic).map_err(|error| {
        Violation(ReasonCode::TopicNameInvalid, format!("the will's topic: {error}"))
    })?;
    let travels =
        |(property, _): &(Property<'_>, _)| !matches!(property, Property::WillDelayInterval(_));
    let native = will.properties.iter_raw().filter(travels).flat_map(|(_, raw)| raw);
    let (target_kind, name) = Target::of(will.topic).split();
    Ok(Will {
        target: name.to_owned(),
        target_kind,
        qos: will.qos,
        retain: will.retain,
        delay: will.properties.will_delay_interval().unwrap_or(0),
        native: native.copied().collect(),
        payload: will.payload.to_vec(),
    })
}

pub(super) fn publish_will(will: Will, scratch: &mut Scratch) -> Publish<'_> {
    (scratch.topic, scratch.native, scratch.joined) =
        (will.target, will.native, will.payload.into());
    Publish {
        target: Target::new(will.target_kind, &scratch.topic),
        payload: (&scratch.joined).into(),
        qos: will.qos,
        retain: will.retain,
        native: &scratch.native,
        ack: None,
        once: None,
    }
}

/// How long a session lasts that asks for this Session Expiry Interval.
pub(super) fn life(asked: u32, cx: &Context<'_>) -> Life {
    match (asked, cx.environment.limits.session_life) {
        (u32::MAX, None) => Life::Unlimited,
        (_, most) => Life::Seconds(asked.min(most.unwrap_or(u32::MAX))),
    }
}

impl Connection {
    /// `entrant` is given once a login that took more than this packet has succeeded.
    pub(super) fn connect<'a>(
        &mut self,
        header: FixedHeader,
        body: &[u8],
        entrant: Option<Entrant>,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Violation> {
        let connect = Connect::decode(header, body)?;
        let Connect { version, properties, .. } = connect;
        self.reasons = Reasons::asked_by(&connect);
        let keep_alive = keep_alive(&connect, cx)?;

        // A will under `$SYS` could never be published.
        let will = connect.will.filter(|will| !topic::is_reserved(will.topic));
        let will = will.map(|will| will_of(&will).map(Box::new)).transpose()?;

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
        let entrant = match entrant {
            None => self.begin_login(&connect, (header, body), cx)?,
            known => known,
        };
        let Some(Entrant { identity, properties: proof }) = entrant else { return Ok(Step::Done) };
        cx.admit(identity, assigned.as_deref().unwrap_or(connect.client_id), Origin::Mqtt)?;
        if let Some(will) = &will {
            rights::publish(
                &cx.pass.permit,
                Target::new(will.target_kind, &will.target),
                cx.catalog,
            )
            .map_err(|denial| {
                Violation(ReasonCode::NotAuthorized, format!("its will: {denial}"))
            })?;
        }

        let life = life(asked_expiry(&connect), cx);
        let mut greeting = Greeting::new(&connect, assigned.as_deref(), keep_alive, life, cx);
        greeting.properties.extend(proof);
        self.reasons.check_room(BARE_ANSWER_LEN + greeting.properties.len())?;
        let client = assigned.as_deref().unwrap_or(connect.client_id).into();
        let opening = Opening {
            is_clean: connect.clean_start,
            life,
            // Only a session that is stored needs it.
            will: will
                .as_deref()
                .filter(|_| !connect.clean_start || life != Life::Seconds(0))
                .cloned(),
            window: properties.receive_maximum().unwrap_or(u16::MAX),
            client,
        };
        self.version = Some(version);
        self.session = Some(Session {
            version,
            reasons: self.reasons,
            client: opening.client.clone(),
            greeting: Some(Box::new(greeting)),
            is_stored: false,
            unsynced_answers: 0,
            window: opening.window,
            is_bridge: connect.bridge,
            asked_to_last: asked_expiry(&connect) > 0,
            keep_alive,
            heard: cx.now.instant,
            will,
            inbound: Default::default(),
            outbound: Outbound::new(&connect),
            awaited: None,
            streams: None,
            queues: None,
        });
        cx.requests.push((Token::default(), Request::Open(Box::new(opening))));
        Ok(Step::Done)
    }

    pub(super) fn opened(&mut self, opened: Opened, cx: &mut Context<'_>) -> Result<(), Violation> {
        let Some(session) = &mut self.session else { return Ok(()) };
        let resumed = match opened {
            Opened::Passing => None,
            Opened::Stored(resumed) => Some(resumed),
            Opened::Foreign => return Err(LoginError::ClientTaken.into()),
            Opened::DiskBehind => {
                let detail = "too many sessions wait for the broker's disk";
                return Err(Violation::new(ReasonCode::ServerUnavailable, detail));
            }
            Opened::TooMany => {
                let detail = "the broker stores as many sessions as it may";
                return Err(Violation::new(ReasonCode::QuotaExceeded, detail));
            }
        };
        let greeting = session.greeting.take().expect("a session is opened once");
        let is_present = resumed.as_ref().is_some_and(|resumed| resumed.is_present);
        let connack = ConnAck {
            // MQTT 3.1 has no such flag.
            session_present: is_present && session.version != Version::V31,
            properties: Properties::from_encoded(&greeting.properties),
            ..ConnAck::new(ReasonCode::Success)
        };
        connack.encode(session.version, cx.out.bytes()).expect("these properties are short");
        resumed.into_iter().for_each(|resumed| session.resume(*resumed, cx));
        Ok(())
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

fn asked_expiry(connect: &Connect<'_>) -> u32 {
    match connect.version {
        Version::V5 => connect.properties.session_expiry_interval().unwrap_or(0),
        _ if connect.clean_start => 0,
        _ => u32::MAX,
    }
}

impl Greeting {
    fn new(
        connect: &Connect<'_>,
        assigned: Option<&str>,
        keep_alive: u16,
        life: Life,
        cx: &Context<'_>,
    ) -> Self {
        let largest = u32::try_from(cx.environment.limits.message).unwrap_or(u32::MAX);
        let offered = [
            Some(Property::MaximumPacketSize(largest)),
            Some(Property::TopicAliasMaximum(TOPIC_ALIASES)),
            match life {
                Life::Seconds(seconds) if seconds != asked_expiry(connect) => {
                    Some(Property::SessionExpiryInterval(seconds))
                }
                _ => None,
            },
            (keep_alive != connect.keep_alive).then_some(Property::ServerKeepAlive(keep_alive)),
            assigned.map(Property::AssignedClientIdentifier),
        ];
        let mut properties = Vec::new();
        for property in offered.iter().flatten() {
            property.encode(&mut properties).expect("these properties are short");
        }
        Self { properties }
    }
}
