//! Counts of messages since the start, and the reasons that some went nowhere.

use std::collections::BTreeMap;

/// Why a message that the broker had taken did not reach a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// At QoS 0, for a subscriber that was behind.
    TooSlow,
    /// The subscriber could not take it: it was too large, or expired on its way.
    Undeliverable,
    QueueFull,
    Expired,
    /// It was given up on, by a queue that has no dead-letter queue.
    DeadLetter,
    /// At QoS 0, for a queue whose disk was out of service.
    DiskUnavailable,
    Damaged,
}

impl Loss {
    pub const ALL: [Self; 7] = [
        Self::TooSlow,
        Self::Undeliverable,
        Self::QueueFull,
        Self::Expired,
        Self::DeadLetter,
        Self::DiskUnavailable,
        Self::Damaged,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::TooSlow => "too_slow",
            Self::Undeliverable => "undeliverable",
            Self::QueueFull => "queue_full",
            Self::Expired => "expired",
            Self::DeadLetter => "dead_letter",
            Self::DiskUnavailable => "disk_unavailable",
            Self::Damaged => "damaged",
        }
    }
}

/// Counts by the name of a reason. One that has never come up is absent.
#[derive(Clone, Debug, Default)]
pub struct Reasons(BTreeMap<&'static str, u64>);

impl Reasons {
    pub fn add(&mut self, reason: &'static str, count: u64) {
        *self.0.entry(reason).or_default() += count;
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(reason, count)| self.add(reason, count));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(reason, count)| (*reason, *count))
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// By origin.
    pub received: [u64; 3],
    pub delivered: u64,
    /// Its publisher was told, so it is no loss.
    pub refused: Reasons,
    /// Fields that a subscriber's protocol could not carry.
    pub omitted: u64,
    lost: [u64; Loss::ALL.len()],
}

impl Counters {
    #[inline]
    pub fn lose(&mut self, why: Loss, count: u64) {
        self.lost[why as usize] += count;
    }

    pub fn lost(&self, why: Loss) -> u64 {
        self.lost[why as usize]
    }

    /// For any reason.
    pub fn dropped(&self) -> u64 {
        self.lost.iter().sum()
    }

    pub fn merge(&mut self, other: &Self) {
        self.received.iter_mut().zip(other.received).for_each(|(sum, count)| *sum += count);
        Loss::ALL.into_iter().for_each(|why| self.lose(why, other.lost(why)));
        self.refused.merge(&other.refused);
        self.delivered += other.delivered;
        self.omitted += other.omitted;
    }
}
