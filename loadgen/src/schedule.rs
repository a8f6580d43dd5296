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
    /// Flat out, the end of the warm-up: what is sent before then is no part of `count`.
    uncounted_until: u64,
    /// When a load that runs flat out stops.
    end: Option<u64>,
    senders: u64,
}

impl Schedule {
    pub fn new(load: &Load, senders: usize) -> Self {
        let warm_up = load.warm_up.as_secs_f64();
        let within = |seconds: f64, rate: u32| (seconds * f64::from(rate)).ceil() as u64;
        let (count, end) = match (load.extent, load.rate) {
            (Extent::Count(count), rate) => (within(warm_up, rate.unwrap_or(0)) + count, None),
            (Extent::Seconds(time), Some(rate)) => (within(warm_up + time, rate), None),
            (Extent::Seconds(time), None) => {
                (u64::MAX, Some(((warm_up + time) * SECOND as f64) as u64))
            }
        };
        let uncounted_until = if load.rate.is_none() { load.warm_up.as_nanos() as u64 } else { 0 };
        Self { rate: load.rate, count, uncounted_until, end, senders: senders as u64 }
    }

    pub fn is_counting(&self, now: u64) -> bool {
        now >= self.uncounted_until
    }

    /// How many messages may have been sent by `now`. It falls to zero when the time is up.
    pub fn released(&self, now: u64) -> u64 {
        match self.rate {
            Some(rate) => self.count.min((u128::from(now) * u128::from(rate) / SECOND) as u64 + 1),
            None if self.is_time_up(now) => 0,
            None if self.is_counting(now) => self.count,
            None => u64::MAX,
        }
    }

    /// How many of the first `released` messages are this sender's.
    pub fn share(&self, released: u64, sender: usize) -> u64 {
        released.saturating_sub(sender as u64).div_ceil(self.senders)
    }

    /// When a sender's message is due, if there is a rate.
    #[inline]
    pub fn due(&self, sender: usize, message: u64) -> Option<u64> {
        self.due_overall(message * self.senders + sender as u64)
    }

    #[inline]
    fn due_overall(&self, number: u64) -> Option<u64> {
        self.rate.map(|rate| (u128::from(number) * SECOND).div_ceil(rate.into()) as u64)
    }

    /// When there is next more to do for some senders, given in rising order, than at `now`.
    pub fn next_change(&self, now: u64, senders: &[usize]) -> Option<u64> {
        if self.rate.is_none() {
            return [Some(self.uncounted_until), self.end].into_iter().flatten().find(|&t| now < t);
        }
        let (released, first) = (self.released(now), *senders.first()? as u64);
        let turn = released % self.senders;
        let later = senders.get(senders.partition_point(|&sender| (sender as u64) < turn));
        let next = released - turn + later.map_or(self.senders + first, |&sender| sender as u64);
        self.due_overall(next).filter(|_| next < self.count)
    }

    pub fn is_time_up(&self, now: u64) -> bool {
        self.end.is_some_and(|end| now >= end)
    }

    /// Whether a sender that has sent so many of those that count will send no more.
    pub fn is_over(&self, now: u64, sender: usize, counted: u64) -> bool {
        self.is_time_up(now) || (self.is_counting(now) && counted >= self.share(self.count, sender))
    }

    /// Whether senders that have sent so many in all should have sent more by now.
    pub fn is_behind(&self, now: u64, sent: u64) -> bool {
        self.senders > 0 && (self.rate.is_none() || sent < self.released(now) || sent == self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEDULE: Schedule =
        Schedule { rate: Some(3000), count: 10, uncounted_until: 0, end: None, senders: 3 };

    #[test]
    fn senders_take_turns_at_even_intervals() {
        let mut now = 0;
        for number in 0..10 {
            let (sender, message) = (number as usize % 3, number / 3);
            assert_eq!(SCHEDULE.due(sender, message), Some(now));
            assert_eq!(SCHEDULE.released(now), number + 1);
            assert_eq!(SCHEDULE.share(number + 1, sender), message + 1);
            assert_eq!(SCHEDULE.share(number, sender), message);
            now = SCHEDULE.next_change(now, &[0, 1, 2]).unwrap_or(now);
        }
        assert_eq!(now, 3_000_000);
    }

    #[test]
    fn a_thread_wakes_for_its_own_senders_alone() {
        let wakes = std::iter::successors(Some(0), |&now| SCHEDULE.next_change(now, &[1]));
        assert_eq!(wakes.collect::<Vec<_>>(), [0, 333_334, 1_333_334, 2_333_334]);
    }
}
