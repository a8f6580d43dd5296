//! The retained messages of the topics that this core owns. Values live in the store's table, and
//! only the topics are kept here, in order, for filters to walk. Values under `$SYS` are true only
//! of a running broker, so they are kept here and never stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::engine::pressure::Publisher;
use crate::engine::{Engine, Note, Refusal};
use crate::log::{Change, Kind, StorageError, Store, Stored, Urgency};
use crate::mesh::{Core, CoreSet, Slot};
use crate::message::topic::{is_reserved, is_system, overlap};
use crate::message::{Message, MessageId, Origin, Qos};
use crate::time::Timestamp;

/// What a topic takes in memory beside its own bytes, twice, and its value's.
const ENTRY_COST: usize = 128;
/// A page ends after this many bytes, or this many topics looked at.
const PAGE_BYTES: usize = 128 << 10;
const PAGE_STEPS: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Retained {
    qos: u8,
    origin: Origin,
    id: MessageId,
    received: Timestamp,
    publisher: String,
    #[serde(with = "serde_bytes")]
    native: Vec<u8>,
    #[serde(with = "serde_bytes")]
    payload: Vec<u8>,
}

impl Stored for Retained {
    const KIND: Kind = Kind::Retained;
    /// Topics often begin alike, and the table is quickest with keys that do not.
    type Id = (u32, String);

    fn slot((_, topic): &Self::Id) -> Slot {
        Slot::of_name(topic)
    }
}

fn id_of(topic: &str) -> (u32, String) {
    (crc_fast::crc32_iscsi(topic.as_bytes()).rotate_right(10), topic.to_owned())
}

impl Retained {
    fn of(message: &Message<'_>) -> Self {
        let Message { origin, id, received, .. } = *message;
        let (publisher, native) = (message.publisher.into(), message.native.into());
        Self {
            qos: message.qos as u8,
            origin,
            id,
            received,
            publisher,
            native,
            payload: message.payload.to_vec(),
        }
    }

    pub fn message<'a>(&'a self, topic: &'a str) -> Message<'a> {
        let Self { origin, id, received, .. } = *self;
        Message {
            topic,
            payload: self.payload[..].into(),
            qos: Qos::from_u8(self.qos).unwrap_or_default(),
            retain: true,
            id,
            received,
            publisher: &self.publisher,
            origin,
            native: &self.native,
        }
    }
}

/// Some of one core's retained messages that match a filter.
#[derive(Debug, Default)]
pub struct Page {
    pub(super) messages: VecDeque<(String, Retained)>,
    /// The topic that the next page starts at, if there may be more.
    pub(super) next: Option<String>,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Shelf {
    topics: BTreeSet<String>,
    unstored: BTreeMap<String, Retained>,
    bytes: usize,
    /// Cores whose share of the limit is used up.
    pub full: CoreSet,
}

fn cost(topic: &str, value_len: Option<usize>) -> usize {
    value_len.map_or(0, |len| ENTRY_COST + 2 * topic.len() + len)
}

impl Shelf {
    pub fn restore(store: &Store) -> Result<Self, StorageError> {
        let ids = store.table().ids::<Retained>()?;
        let bytes = ids.iter().map(|id| cost(&id.1, store.table().len_of::<Retained>(id))).sum();
        Ok(Self {
            bytes,
            topics: ids.into_iter().map(|(_, topic)| topic).collect(),
            ..Self::default()
        })
    }

    /// Topics under `$SYS` do not count.
    pub fn len(&self) -> usize {
        self.topics.len() - self.unstored.len()
    }

    fn keep_unstored(&mut self, message: &Message<'_>) {
        let topic = message.topic;
        // The broker's own figures are few and small, and take none of its clients' room.
        let cost = |value: &Retained| match is_reserved(topic) {
            true => 0,
            false => {
                ENTRY_COST
                    + 2 * topic.len()
                    + value.publisher.len()
                    + value.native.len()
                    + value.payload.len()
            }
        };
        self.bytes -= self.unstored.remove(topic).as_ref().map_or(0, cost);
        if message.payload.is_empty() {
            self.topics.remove(topic);
        } else {
            let value = Retained::of(message);
            self.bytes += cost(&value);
            self.topics.insert(topic.into());
            self.unstored.insert(topic.into(), value);
        }
    }
}

/// The least topic after `topic` that may match `filter`, or `None` if no later one can. It skips
/// whole branches, so that `+/x` costs one step for each first level, however much lies under it.
fn next_candidate(filter: &str, topic: &str) -> Option<String> {
    let following = || Some(format!("{topic}\0"));
    let (mut wanted, mut start) = (filter.split('/'), 0);
    for level in topic.split('/') {
        let parent = &topic[..start];
        // '0' is the character after '/'.
        let past_parent = || parent.strip_suffix('/').map(|parent| format!("{parent}0"));
        match wanted.next() {
            Some("#") => break,
            Some(wanted) if wanted == "+" || wanted == level => {}
            None => return past_parent(),
            Some(wanted) => {
                let (itself, children) =
                    (format!("{parent}{wanted}"), format!("{parent}{wanted}/"));
                return [itself, children]
                    .into_iter()
                    .find(|next| **next > *topic)
                    .or_else(past_parent);
            }
        }
        start += level.len() + 1;
    }
    following()
}

impl Engine {
    /// Why the owner of a message's topic would not retain it. Clearing a topic needs no room.
    pub(in crate::engine) fn refusal_to_retain(
        &self,
        message: &Message<'_>,
        owner: Core,
    ) -> Option<Refusal> {
        if is_reserved(message.topic) {
            return None;
        } else if self.unavailable.contains(owner) && !is_system(message.topic) {
            return Some(Refusal::DiskUnavailable);
        }
        (self.shelf.full.contains(owner) && !message.payload.is_empty())
            .then_some(Refusal::RetainedFull)
    }

    /// Never refuses: the publisher's core has admitted the message.
    pub(in crate::engine) fn retain(&mut self, message: &Message<'_>, from: (Core, Publisher)) {
        self.work += ENTRY_COST + message.payload.len();
        if is_system(message.topic) {
            self.shelf.keep_unstored(message);
            return self.announce_shelf();
        }
        let (id, topic) = (id_of(message.topic), message.topic);
        // MQTT-3.3.1-6: an empty payload clears the topic.
        let change = match message.payload.is_empty() {
            true => Change::delete::<Retained>(&id),
            false => Change::put(&id, &Retained::of(message)),
        };
        let (new, old) = (change.value_len(), self.store.replace(change, Urgency::Interval));
        self.shelf.bytes = self.shelf.bytes + cost(topic, new) - cost(topic, old);
        match (old, new) {
            (None, Some(_)) => self.shelf.topics.insert(id.1),
            (Some(_), None) => self.shelf.topics.remove(topic),
            _ => false,
        };
        self.slow_if_behind(from);
        self.announce_shelf();
    }

    pub(in crate::engine) fn announce_shelf(&mut self) {
        let here = self.placement.here();
        let is_full = self.shelf.bytes >= self.limits.retained / self.placement.cores();
        if is_full != self.shelf.full.contains(here) {
            self.shelf.full.set(here, is_full);
            self.tell_others(|| Note::RetainedFull(is_full));
        }
    }

    pub(in crate::engine) fn retained_page(&mut self, filter: &str, from: String) -> Page {
        let (mut page, mut bytes) = (Page { next: Some(from), ..Page::default() }, 0);
        for _ in 0..PAGE_STEPS {
            let Some(from) = page.next.take_if(|_| bytes < PAGE_BYTES) else { break };
            let later = (Bound::Included(&from), Bound::Unbounded);
            let Some(topic) = self.shelf.topics.range::<String, _>(later).next() else { break };
            if overlap(filter, topic) {
                let unstored = self.shelf.unstored.get(topic).cloned();
                let value = unstored.or_else(|| self.store.table().get::<Retained>(&id_of(topic)));
                bytes += cost(
                    topic,
                    value.as_ref().map(|value| {
                        value.publisher.len() + value.native.len() + value.payload.len()
                    }),
                );
                page.messages.extend(value.map(|value| (topic.clone(), value)));
            }
            page.next = next_candidate(filter, topic);
            self.work += ENTRY_COST;
        }
        self.work += bytes;
        page
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::topic::check_filter;

    /// The topics that a walk finds, and the steps that it takes.
    fn walk(filter: &str, topics: &BTreeSet<String>) -> (Vec<String>, usize) {
        let (mut found, mut steps, mut next) = (Vec::new(), 0, Some(String::new()));
        while let Some(topic) = next.and_then(|from| topics.range(from..).next()) {
            found.extend(overlap(filter, topic).then(|| topic.clone()));
            (steps, next) = (steps + 1, next_candidate(filter, topic));
        }
        (found, steps)
    }

    #[test]
    fn skipping_never_passes_a_match() {
        let mut random = fastrand::Rng::with_seed(3);
        // These sort on both sides of '/'.
        let names = ["a", "a-", "a0", "ab", "b", "", "$s", "+", "#"];
        let mut path = |names: &[&str]| {
            let levels: Vec<_> =
                (0..random.usize(1..5)).map(|_| *random.choice(names).unwrap()).collect();
            levels.join("/")
        };
        let topics: BTreeSet<_> = (0..600).map(|_| path(&names[..7])).collect();
        for filter in (0..1000).map(|_| path(&names)).filter(|filter| check_filter(filter).is_ok())
        {
            let matching: Vec<_> =
                topics.iter().filter(|topic| overlap(&filter, topic)).cloned().collect();
            assert_eq!(walk(&filter, &topics).0, matching, "{filter}");
        }
    }

    #[test]
    fn a_narrow_filter_takes_few_steps_among_many_topics() {
        let topics = (0..10_000).map(|n| format!("site{}/device{n}/state", n % 3)).collect();
        for filter in ["+/device77/#", "site2/device77/state", "site2/device77/+"] {
            let (found, steps) = walk(filter, &topics);
            assert_eq!(found, ["site2/device77/state"]);
            assert!(steps < 20, "{filter} took {steps} steps");
        }
    }
}
