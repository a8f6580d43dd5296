//! The topic aliases that the broker sets for a client that offers some (section 3.3.2.3.4).
//!
//! Topics get aliases as they come. Once all are taken, a hand goes slowly round and gives away
//! those that were not used since it last passed, so busy topics end up with them.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::codec::mqtt::{EncodedHead, PropertyId, PublishHead, Version};

const MOST_ALIASES: u16 = 128;
/// A shorter topic is no longer than its alias.
const TOPIC_LENS: RangeInclusive<usize> = 4..=512;
const MISSES_FOR_A_STEP: u8 = 8;
/// The most that an alias adds to a packet: itself, and a byte in each of two lengths.
pub(super) const GROWTH: usize = 5;

#[derive(Debug, Default)]
struct Aliased {
    topic: String,
    is_used: bool,
}

#[derive(Debug, Default)]
pub(super) struct Aliases {
    limit: u16,
    /// An alias is one more than its index here.
    topics: Vec<Aliased>,
    by_topic: HashTable<u16>,
    hand: u16,
    misses: u8,
}

fn hash(topic: &str) -> u64 {
    FixedState::default().hash_one(topic)
}

impl Aliases {
    pub fn new(offered: u16) -> Option<Box<Self>> {
        (offered > 0)
            .then(|| Box::new(Self { limit: offered.min(MOST_ALIASES), ..Self::default() }))
    }

    /// Rewrites the head that runs from `start` to the end of `out`, which must then be sent.
    pub fn apply(
        &mut self,
        out: &mut Vec<u8>,
        start: usize,
        payload_len: usize,
        copy: &mut Vec<u8>,
    ) {
        let Some((index, is_new)) = self.index_for(EncodedHead::parse(&out[start..]).topic) else {
            return;
        };
        copy.clear();
        copy.extend_from_slice(&out[start..]);
        out.truncate(start);
        let (head, [high, low]) = (EncodedHead::parse(copy), (index + 1).to_be_bytes());
        let topic = if is_new { head.topic } else { "" };
        let extra_properties = &[PropertyId::TopicAlias as u8, high, low];
        let written =
            PublishHead { topic, extra_properties, ..head }.encode(Version::V5, payload_len, out);
        written.expect("the packet has room to grow");
    }

    /// Also says whether the client has yet to learn it.
    fn index_for(&mut self, topic: &str) -> Option<(u16, bool)> {
        if !TOPIC_LENS.contains(&topic.len()) {
            return None;
        }
        let is_same = |index: &u16| self.topics[usize::from(*index)].topic == topic;
        if let Some(&index) = self.by_topic.find(hash(topic), is_same) {
            self.topics[usize::from(index)].is_used = true;
            return Some((index, false));
        }
        let index = self.vacate()?;
        topic.clone_into(&mut self.topics[usize::from(index)].topic);
        let rehash = |index: &u16| hash(&self.topics[usize::from(*index)].topic);
        self.by_topic.insert_unique(hash(topic), index, rehash);
        Some((index, true))
    }

    fn vacate(&mut self) -> Option<u16> {
        let taken = self.topics.len() as u16;
        if taken < self.limit {
            self.topics.push(Aliased::default());
            return Some(taken);
        }
        self.misses = (self.misses + 1) % MISSES_FOR_A_STEP;
        if self.misses > 0 {
            return None;
        }
        self.hand = (self.hand + 1) % self.limit;
        let old = &mut self.topics[usize::from(self.hand)];
        if std::mem::take(&mut old.is_used) {
            return None;
        }
        let entry = self.by_topic.find_entry(hash(&old.topic), |index| *index == self.hand);
        Some(entry.expect("every alias is in the table").remove().0)
    }
}
