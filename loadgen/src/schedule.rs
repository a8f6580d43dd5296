//! When each message is due. Times are in nanoseconds since publishing began.
//!
//! Messages are numbered across all senders, which take them in turn. At a fixed rate a message is
//! timed from when it was due and not from when it left, so a broker that stalls its publishers
//! cannot hide the stall.

use crate::load::{Extent, Load};

const SECOND: u128 = 1_000_000_000;

#[derive(Debug)]
pub struct Schedule {
    rate: Option<u32>,
    count: u64,
    /// When a load that runs flat out stops.
    end: Option<u64>,
    senders: u64,
}

impl Schedule {
    pub fn new(load: &Load, senders: usize) -> Self {
        let (count, end) = match (load.extent, load.rate) {
            (Extent::Count(count), _) => (count, None),
            (Extent::Seconds(time), Some(rate)) => ((time * f64::from(rate)).ceil() as u64, None),
            (Extent::Seconds(time), None) => (u64::MAX, Some((time * SECOND as f64) as u64)),
        };
        Self { rate: load.rate, count, end, senders: senders as u64 }
    }

    /// How many messages may have been sent by `now`. It falls to zero when the time is up.
    pub fn released(&self, now: u64) -> u64 {
        match self.rate {
            Some(rate) => self.count.min((u128::from(now) * u128::from(rate) / SECOND) as u64 + 1),
            None if self.end.is_some_and(|end| now >= end) => 0,
            None => self.count,
        }
    }

    /// How many of the first `released` messages are this sender's.
    pub fn share(&self, released: u64, sender: usize) -> u64 {
        released.saturating_sub(sender as u64).div_ceil(self.senders)
    }

    /// When a sender's message is due, if there is a rate.
    pub fn due(&self, sender: usize, message: u64) -> Option<u64> {
        self.due_overall(message * self.senders + sender as u64)
    }

    fn due_overall(&self, number: u64) -> Option<u64> {
        self.rate.map(|rate| (u128::from(number) * SECOND).div_ceil(rate.into()) as u64)
    }

    /// When `released` next changes.
    pub fn next_change(&self, now: u64) -> Option<u64> {
        let next = Some(self.released(now)).filter(|&next| next < self.count);
        next.and_then(|next| self.due_overall(next)).or(self.end.filter(|&end| now < end))
    }

    pub fn is_over(&self, now: u64, sent: u64) -> bool {
        sent >= self.count || self.end.is_some_and(|end| now >= end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn senders_take_turns_at_even_intervals() {
        let schedule = Schedule { rate: Some(3000), count: 10, end: None, senders: 3 };
        let mut now = 0;
        for number in 0..10 {
            let (sender, message) = (number as usize % 3, number / 3);
            assert_eq!(schedule.due(sender, message), Some(now));
            assert_eq!(schedule.released(now), number + 1);
            assert_eq!(schedule.share(number + 1, sender), message + 1);
            assert_eq!(schedule.share(number, sender), message);
            now = schedule.next_change(now).unwrap_or(now);
        }
        assert_eq!(now, 3_000_000);
    }
}
