//! What a client publishes, and its acknowledgements, which leave in order (MQTT-4.6.0-2).

use std::collections::{BTreeMap, BTreeSet};

use super::Violation;
use super::reasons::Reasons;
use crate::buffer::{Slice, Writer};
use crate::codec::mqtt::{self as codec, Ack, AckKind, PacketId, Property, ReasonCode, Version};
use crate::engine::{Outcome, Publish, Refusal, Target, Token};
pub(super) use crate::message::topic::{QUEUE_PREFIX, STREAM_PREFIX};
use crate::message::{Qos, Run, topic};
use crate::protocol::{Hangup, InOrder, Scratch, Step};

pub(super) const TOPIC_ALIASES: u16 = 64;
/// As many as there are packet ids. A client that reuses ids is not read past this.
const UNACKNOWLEDGED: usize = u16::MAX as usize;
const WRITE_FAILED: &str = "a write to disk failed, and the message may or may not be stored";

#[derive(Debug)]
struct Unacknowledged {
    id: PacketId,
    kind: AckKind,
    outcome: Option<Outcome>,
}

#[derive(Debug, Default)]
pub(super) struct Inbound {
    /// From its first publish above QoS 0.
    unacknowledged: Option<Box<InOrder<Unacknowledged>>>,
    rare: Option<Box<Rare>>,
}

/// What most clients never need.
#[derive(Debug, Default)]
struct Rare {
    /// QoS 2 messages that were published, until their PUBREL.
    unreleased: BTreeSet<PacketId>,
    /// The session has those on disk.
    is_stored: bool,
    aliases: BTreeMap<u16, Box<str>>,
}

impl Inbound {
    #[inline]
    pub fn accept<'a>(
        &mut self,
        publish: &codec::Publish<'a>,
        frame: Slice<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<Step<'a>, Violation> {
        topic::check_depth(publish.topic).map_err(|error| {
            Violation(ReasonCode::TopicNameInvalid, format!("a topic: {error}"))
        })?;
        let (mut topic, mut native) = (publish.topic, publish.properties.as_bytes());
        if !native.is_empty() {
            publish.check_from_client()?;
            if let Some(alias) = publish.properties.topic_alias() {
                self.resolve_alias(alias, publish, scratch)?;
                (topic, native) = (&scratch.topic, &scratch.native);
            }
        }
        let mut ack = None;
        if let Some(id) = publish.packet_id {
            let kind =
                if publish.qos == Qos::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck };
            // MQTT-4.3.3-10: until its PUBREL, the same id is the same message.
            let is_repeat = kind == AckKind::PubRec && !self.rare().unreleased.insert(id);
            let outcome = is_repeat.then_some(Outcome::Accepted);
            ack = Some(self.unacknowledged.get_or_insert_default().push(Unacknowledged {
                id,
                kind,
                outcome,
            }));
            if is_repeat {
                return Ok(Step::Done);
            }
        }
        let (payload, qos, retain) = (frame.narrow(publish.payload), publish.qos, publish.retain);
        let once = publish
            .packet_id
            .filter(|_| qos == Qos::ExactlyOnce && self.rare().is_stored)
            .map(PacketId::get);
        Ok(Step::Publish(Publish {
            target: Target::of(topic),
            payload,
            qos,
            retain,
            native,
            ack,
            once,
        }))
    }

    #[inline]
    pub fn accept_run(&mut self, run: &Run<'_>, outcome: Option<Outcome>) {
        self.unacknowledged.get_or_insert_default().extend(run.parts.iter().map(|part| {
            Unacknowledged {
                id: PacketId::new(run.number(part)).expect("its outline had an id"),
                kind: AckKind::PubAck,
                outcome,
            }
        }));
    }

    pub fn next_token(&self) -> Token {
        self.unacknowledged.as_ref().map_or(Token(0), |it| it.next_token())
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub fn alias(&self, alias: u16) -> Option<&str> {
        self.rare.as_ref()?.aliases.get(&alias).map(|topic| &**topic)
    }

    /// Leaves the topic in `scratch`, and the properties without the alias.
    fn resolve_alias(
        &mut self,
        alias: u16,
        publish: &codec::Publish<'_>,
        scratch: &mut Scratch,
    ) -> Result<(), Violation> {
        if alias > TOPIC_ALIASES {
            return Err(Violation(
                ReasonCode::TopicAliasInvalid,
                format!("topic alias {alias} is over {TOPIC_ALIASES}"),
            ));
        }
        if !publish.topic.is_empty() && self.alias(alias) != Some(publish.topic) {
            self.rare().aliases.insert(alias, publish.topic.into());
        }
        let topic = self.alias(alias).ok_or_else(|| {
            Violation(ReasonCode::ProtocolError, format!("topic alias {alias} was never set"))
        })?;
        scratch.topic.clear();
        scratch.topic.push_str(topic);
        scratch.native.clear();
        for (property, raw) in publish.properties.iter_raw() {
            if !matches!(property, Property::TopicAlias(_)) {
                scratch.native.extend_from_slice(raw);
            }
        }
        Ok(())
    }

    /// How many more publishes may wait for their acknowledgements.
    pub fn room(&self) -> usize {
        UNACKNOWLEDGED - self.unacknowledged.as_ref().map_or(0, |it| it.len())
    }

    pub fn published(&mut self, token: Token, outcome: Outcome) {
        if let Some(waiting) = self.unacknowledged.as_mut().and_then(|it| it.get_mut(token)) {
            waiting.outcome = Some(outcome);
            // MQTT-4.3.3-9: the id is free, so a repeat that is on its way is a new message.
            if waiting.kind == AckKind::PubRec
                && !matches!(outcome, Outcome::Accepted | Outcome::NoMatch)
            {
                let id = waiting.id;
                self.release(id);
            }
        }
    }

    pub fn acknowledge(
        &mut self,
        version: Version,
        reasons: Reasons,
        out: &mut Writer<'_>,
    ) -> Result<(), Hangup> {
        while let Some(Unacknowledged { id, kind, outcome: Some(outcome) }) = self
            .unacknowledged
            .as_mut()
            .and_then(|it| it.pop_if(|waiting| waiting.outcome.is_some()))
        {
            if outcome == Outcome::Accepted {
                kind.encode(id, ReasonCode::Success, version, out.bytes());
                continue;
            }
            let outcome = match outcome {
                // An older client would only send it again, for ever. Mosquitto drops it too.
                Outcome::Refused(Refusal::Reserved) if !version.is_v5() => Outcome::Accepted,
                outcome => outcome,
            };
            let reason = match outcome {
                Outcome::Accepted => ReasonCode::Success,
                Outcome::NoMatch => ReasonCode::NoMatchingSubscribers,
                Outcome::Refused(Refusal::Reserved) => ReasonCode::NotAuthorized,
                // An older client can be told of a failure only by getting no acknowledgement.
                Outcome::Refused(refusal) if !version.is_v5() => {
                    return Err(Hangup::fault(refusal));
                }
                Outcome::Unknown if !version.is_v5() => {
                    return Err(Hangup::fault(WRITE_FAILED));
                }
                Outcome::Refused(Refusal::Denied) => ReasonCode::NotAuthorized,
                Outcome::Refused(Refusal::NoSuchStream | Refusal::NoSuchQueue) => {
                    ReasonCode::TopicNameInvalid
                }
                Outcome::Refused(
                    Refusal::TooLarge
                    | Refusal::DiskUnavailable
                    | Refusal::RetainedFull
                    | Refusal::QueueFull,
                ) => ReasonCode::QuotaExceeded,
                Outcome::Refused(Refusal::Damaged) => ReasonCode::ImplementationSpecificError,
                Outcome::Unknown => ReasonCode::UnspecifiedError,
            };
            let problem = match outcome {
                Outcome::Accepted | Outcome::NoMatch => {
                    kind.encode(id, reason, version, out.bytes());
                    continue;
                }
                Outcome::Refused(refusal) => &refusal.to_string(),
                Outcome::Unknown => WRITE_FAILED,
            };
            reasons.in_acks().write(problem, out.bytes(), |properties, out| {
                Ack { packet_id: id, reason, properties }.encode(kind, version, out)
            });
        }
        Ok(())
    }

    pub fn resume(&mut self, unreleased: impl Iterator<Item = PacketId>) {
        let rare = self.rare();
        (rare.is_stored, rare.unreleased) = (true, unreleased.collect());
    }

    /// Returns whether the id was in use.
    pub fn release(&mut self, id: PacketId) -> bool {
        self.rare.as_mut().is_some_and(|rare| rare.unreleased.remove(&id))
    }
}
