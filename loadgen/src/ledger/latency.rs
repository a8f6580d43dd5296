//! Latencies in nanoseconds, with a histogram for each second of the measurement.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};

pub const INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL_NS: u64 = INTERVAL.as_nanos() as u64;
const AN_HOUR: u64 = 3_600_000_000_000;

pub fn empty_histogram() -> Histogram<u64> {
    Histogram::new_with_max(AN_HOUR, 3).expect("the bounds are valid")
}

/// The histograms of each interval, one from each thread. They are kept encoded, since a long run
/// has thousands.
#[derive(Default)]
pub struct Intervals(BTreeMap<u32, Vec<Vec<u8>>>);

impl Intervals {
    pub fn merge(&mut self, other: Self) {
        for (number, parts) in other.0 {
            self.0.entry(number).or_default().extend(parts);
        }
    }

    /// Each one's start, and its histogram.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, Histogram<u64>)> {
        self.0.iter().map(|(&number, parts)| (INTERVAL * number, sum(parts.iter())))
    }

    pub fn total(&self) -> Histogram<u64> {
        sum(self.0.values().flatten())
    }
}

fn sum<'a>(parts: impl Iterator<Item = &'a Vec<u8>>) -> Histogram<u64> {
    let (mut sum, mut deserializer) = (empty_histogram(), Deserializer::new());
    for part in parts {
        let part: Histogram<u64> = deserializer.deserialize(&mut &part[..]).expect("it is ours");
        sum.add(part).expect("the bounds are the same");
    }
    sum
}

/// One thread's latencies.
pub struct Recorder {
    /// The end of the warm-up. What was due before then is not recorded.
    from: u64,
    /// The last latency and how often it has come, since one read brings many of one write.
    run: (u64, u64),
    histogram: Histogram<u64>,
    interval: u32,
    interval_end: u64,
    serializer: V2Serializer,
    closed: Intervals,
}

impl Recorder {
    pub fn new(from: u64) -> Self {
        Self {
            from,
            run: (0, 0),
            histogram: empty_histogram(),
            interval: 0,
            interval_end: from.saturating_add(INTERVAL_NS),
            serializer: V2Serializer::new(),
            closed: Intervals::default(),
        }
    }

    #[inline]
    pub fn record(&mut self, due: u64, now: u64, count: u64) {
        if due < self.from {
            return;
        }
        if now >= self.interval_end {
            self.close_interval();
            self.interval = ((now - self.from) / INTERVAL_NS) as u32;
            self.interval_end = self.from + u64::from(self.interval + 1) * INTERVAL_NS;
        }
        let latency = now.saturating_sub(due);
        if latency != self.run.0 {
            self.end_run();
        }
        self.run = (latency, self.run.1 + count);
    }

    #[inline]
    fn end_run(&mut self) {
        let (latency, count) = std::mem::take(&mut self.run);
        if count > 0 {
            self.histogram.saturating_record_n(latency, count);
        }
    }

    #[cold]
    fn close_interval(&mut self) {
        self.end_run();
        if !self.histogram.is_empty() {
            let mut encoded = Vec::new();
            self.serializer.serialize(&self.histogram, &mut encoded).expect("a Vec takes it all");
            self.closed.0.entry(self.interval).or_default().push(encoded);
            self.histogram.reset();
        }
    }

    pub fn finish(mut self) -> Intervals {
        self.close_interval();
        self.closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_belongs_to_the_second_that_it_ended_in_and_the_warm_up_to_none() {
        let mut recorder = Recorder::new(500);
        recorder.record(499, 600, 7);
        recorder.record(500, 600, 2);
        recorder.record(500, 600, 1);
        recorder.record(2 * INTERVAL_NS + 500, 2 * INTERVAL_NS + 600, 4);
        let intervals = recorder.finish();
        let counts: Vec<_> = intervals.iter().map(|(at, h)| (at.as_secs(), h.len())).collect();
        assert_eq!(counts, [(0, 3), (2, 4)]);
        assert_eq!(intervals.total().count_at(100), 7);
    }
}
