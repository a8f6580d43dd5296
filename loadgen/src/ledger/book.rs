//! The part of the account that all threads see: who sends what, and how far each reader has got.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use super::track::Seen;
use super::{MAX_LANES, STAMP_LEN, Totals};

/// What the broker owes for each message.
#[derive(Clone, Copy)]
pub struct Terms {
    pub size: usize,
    pub copies: usize,
    /// A topic's subscribers share its one copy.
    pub is_group: bool,
    pub is_acknowledged: bool,
}

impl Terms {
    pub fn undelivered(&self, totals: Totals) -> u64 {
        (totals.sent * self.copies as u64).saturating_sub(totals.delivered)
    }

    pub fn unacknowledged(&self, totals: Totals) -> u64 {
        if self.is_acknowledged { totals.sent.saturating_sub(totals.acknowledged) } else { 0 }
    }
}

pub(super) struct Sender {
    pub topic: usize,
    /// Among its topic's senders.
    pub place: usize,
    pub first_lane: usize,
}

/// Each has a cache line to itself, since different threads write them.
#[repr(align(64))]
pub(super) struct Lane {
    pub sent: AtomicU64,
    pub topic: u32,
    /// Among its topic's lanes.
    pub place: u32,
    pub sender: u32,
    pub sender_place: u32,
    pub seen_by_group: Box<Mutex<Seen>>,
}

#[derive(Default)]
pub(super) struct Topic {
    senders: usize,
    pub lanes: usize,
    /// For each copy and each sender, how many messages its reader has got or been passed by.
    pub reached: Vec<Vec<AtomicU64>>,
}

pub struct Book {
    pub terms: Terms,
    /// A stamp's room, and then the noise that every payload has.
    pub(super) payload: Vec<u8>,
    pub(super) senders: Vec<Sender>,
    pub(super) lanes: Vec<Lane>,
    pub(super) topics: Vec<Topic>,
}

impl Book {
    pub fn new(terms: Terms, topics: usize) -> Self {
        let mut payload = vec![0; terms.size.max(STAMP_LEN)];
        fastrand::fill(&mut payload);
        let topic = |_| Topic {
            reached: (0..terms.copies).map(|_| Vec::new()).collect(),
            ..Topic::default()
        };
        let topics = (0..topics).map(topic).collect();
        Self { terms, payload, senders: Vec::new(), lanes: Vec::new(), topics }
    }

    pub fn senders(&self) -> usize {
        self.senders.len()
    }

    /// Returns the sender's number, or `None` if a stamp could not tell its lanes apart.
    pub fn add_sender(&mut self, topic: usize, lanes: usize) -> Option<usize> {
        let (sender, first_lane) = (self.senders.len(), self.lanes.len());
        if first_lane + lanes > MAX_LANES {
            return None;
        }
        let entry = &mut self.topics[topic];
        self.senders.push(Sender { topic, place: entry.senders, first_lane });
        self.lanes.extend((0..lanes).map(|lane| Lane {
            sent: AtomicU64::new(0),
            topic: topic as u32,
            place: (entry.lanes + lane) as u32,
            sender: sender as u32,
            sender_place: entry.senders as u32,
            seen_by_group: Box::default(),
        }));
        entry.senders += 1;
        entry.lanes += lanes;
        entry.reached.iter_mut().for_each(|reached| reached.push(AtomicU64::new(0)));
        Some(sender)
    }
}
