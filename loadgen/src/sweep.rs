//! Finds the highest rate that a broker keeps within a limit on p99.

use std::time::Duration;

use crate::report::{Report, Step};

/// The search ends when the highest rate within the limit is this near to the lowest beyond it.
const PRECISION: f64 = 0.05;
/// It gives up at this fraction of the first rate.
const FLOOR: u32 = 32;
/// A step that takes this much longer than its schedule has not kept its rate, whatever its p99.
const KEPT_RATE: f64 = 0.9;

/// Doubles or halves the rate until one is within the limit and one is not, and then bisects.
pub struct Search {
    first: u32,
    within: Option<u32>,
    beyond: Option<u32>,
}

impl Search {
    pub fn from(first: u32) -> Self {
        Self { first: first.max(1), within: None, beyond: None }
    }

    /// Begins well under what the broker takes flat out, so that the steps trace its whole curve.
    pub fn below(flat_out: &Report) -> Self {
        Self::from((publishes_per_second(flat_out) / 8.0) as u32)
    }

    pub fn next_rate(&self) -> Option<u32> {
        match (self.within, self.beyond) {
            (None, None) => Some(self.first),
            (Some(within), None) => within.checked_mul(2),
            (None, Some(beyond)) => {
                Some(beyond / 2).filter(|&rate| rate >= (self.first / FLOOR).max(1))
            }
            (Some(within), Some(beyond)) => {
                let is_near = f64::from(beyond - within) <= f64::from(within) * PRECISION;
                Some(within.midpoint(beyond)).filter(|&rate| rate > within && !is_near)
            }
        }
    }

    pub fn record(&mut self, rate: u32, is_within: bool) {
        *(if is_within { &mut self.within } else { &mut self.beyond }) = Some(rate);
    }

    pub fn best(&self) -> Option<u32> {
        self.within
    }
}

fn publishes_per_second(report: &Report) -> f64 {
    report.messages_per_second / report.load.copies().max(1) as f64
}

pub fn judge(report: &Report, rate: u32, limit: Duration) -> Step {
    let p99_limit_us = limit.as_nanos() as f64 / 1e3;
    let is_within = report.passed
        && report.latency_us.is_some_and(|latency| latency.p99 <= p99_limit_us)
        && publishes_per_second(report) >= f64::from(rate) * KEPT_RATE;
    Step { p99_limit_us, is_within, is_best: false }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(first: u32, capacity: u32) -> (Option<u32>, usize) {
        let (mut search, mut steps) = (Search::from(first), 0);
        while let Some(rate) = search.next_rate() {
            search.record(rate, rate <= capacity);
            steps += 1;
        }
        (search.best(), steps)
    }

    #[test]
    fn it_ends_just_under_the_capacity_from_either_side() {
        for capacity in [40, 999, 1000, 1001, 7777, 100_000] {
            let (best, steps) = search(1000, capacity);
            let share = f64::from(best.unwrap()) / f64::from(capacity);
            assert!((0.95..=1.0).contains(&share) && steps <= 13, "{capacity}: {best:?}, {steps}");
        }
    }

    #[test]
    fn it_ends_if_every_rate_is_within_the_limit_or_none_is() {
        assert_eq!(search(1024, 0), (None, 6));
        assert_eq!(search(1, 0), (None, 1));
        assert_eq!(search(1, u32::MAX).0, Some(1 << 31));
    }
}
