//! The quick way through the packets that a busy client sends most: small publishes, and PUBACKs.

use super::Session;
use super::outbound::layout;
use crate::buffer::SHARE_FROM;
use crate::codec::mqtt::{
    Outline, Properties, Property, PropertyId, PropertyScope, bare_puback, topic_name,
};
use crate::message::{Origin, Part, Qos, Run, topic};
use crate::protocol::{Environment, Scratch, Skimmed};

const TOPIC_ALIAS: u8 = PropertyId::TopicAlias as u8;

impl Session {
    #[inline]
    pub(super) fn skim<'a>(
        &mut self,
        input: &'a [u8],
        scratch: &'a mut Scratch,
        environment: &Environment,
    ) -> Skimmed<'a> {
        match Outline::of(input, self.version) {
            Some(first) => self.skim_run(first, input, scratch, environment.limits.message),
            None => self.skim_pubacks(input, environment),
        }
    }

    /// Those of a stored session's deliveries are for the engine, and end the skim.
    fn skim_pubacks<'a>(&mut self, input: &[u8], environment: &Environment) -> Skimmed<'a> {
        let (mut used, mut count) = (0, 0);
        while let Some((id, len)) = bare_puback(&input[used..], self.version)
            && self.outbound.tag_of(id).is_none()
        {
            self.outbound.acknowledged(id, false);
            (used, count) = (used + len, count + 1);
        }
        environment.tally.control(count, 0);
        if used == 0 { Skimmed::Nothing } else { Skimmed::Acknowledgements(used) }
    }

    #[inline]
    fn skim_run<'a>(
        &self,
        first: Outline<'a>,
        input: &'a [u8],
        Scratch { topic: resolved, parts, .. }: &'a mut Scratch,
        largest: usize,
    ) -> Skimmed<'a> {
        let is_aliased = first.topic.is_empty();
        let topic = match *first.properties {
            [TOPIC_ALIAS, high, low] if is_aliased => {
                self.inbound.alias(u16::from_be_bytes([high, low])).map(|topic| {
                    topic.clone_into(resolved);
                    &resolved[..]
                })
            }
            _ => topic_name(first.topic).filter(|_| pass_on(first.properties)),
        };
        // An address or a reserved topic begins with `$`.
        let Some(topic) = topic.filter(|it| !it.starts_with('$') && topic::check_depth(it).is_ok())
        else {
            return Skimmed::Nothing;
        };

        let is_acknowledged = first.qos != Qos::AtMostOnce;
        let most = if is_acknowledged { self.inbound.room() } else { usize::MAX };
        let (mut next, mut start, mut has_native) = (first, 0, false);
        parts.clear();
        while next.end <= largest.min(SHARE_FROM - 1) && parts.len() < most {
            let at = |offset: usize| (start + offset) as u16;
            let native = if is_aliased { 0 } else { next.properties.len() };
            has_native |= native > 0;
            parts.push(Part {
                start: at(0),
                number: at(next.after_topic),
                native: at(next.payload - native),
                payload: at(next.payload),
                end: at(next.end),
            });
            start += next.end;
            let last = next.properties;
            match Outline::of(&input[start..], self.version) {
                Some(found) if found.qos == first.qos && found.topic == first.topic => next = found,
                _ => break,
            }
            let is_checked = (next.properties.is_empty() && !is_aliased) || next.properties == last;
            if !is_checked && (is_aliased || !pass_on(next.properties)) {
                break;
            }
        }
        if parts.is_empty() {
            return Skimmed::Nothing;
        }
        let run = Run {
            topic,
            qos: first.qos,
            id: Default::default(),
            received: Default::default(),
            publisher: "",
            origin: Origin::Mqtt,
            layout: (!is_aliased).then(|| layout(self.version, is_acknowledged, false)),
            has_native,
            wire: input.into(),
            parts,
        };
        Skimmed::Run(run, self.inbound.next_token())
    }
}

/// Whether the properties are valid, and all for the subscribers.
#[inline]
fn pass_on(properties: &[u8]) -> bool {
    let stays = |it| matches!(it, Property::TopicAlias(_) | Property::SubscriptionIdentifier(_));
    properties.is_empty()
        || Properties::parse(properties, PropertyScope::Publish)
            .is_ok_and(|it| !it.iter().any(stays))
}
