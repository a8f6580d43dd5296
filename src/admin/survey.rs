//! Every core's counts and load at one moment, for the status, the metrics and the health checks.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::{Problem, Shards};
use crate::engine::{Counters, Reasons};
use crate::runtime::thread_cpu_time;
use crate::shard::{Answer, Command, CoreStatus};

/// The upper bounds of the buckets that sync times are reported in, in microseconds.
const SYNC_BOUNDS: [u64; 16] = [
    100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];

pub(super) struct Load {
    /// Since the start.
    pub cpu: Duration,
    /// How long this survey's question waited for the core, as a client's next packet would have.
    pub delay: Duration,
}

pub(super) struct Survey {
    pub cores: Vec<(CoreStatus, Load)>,
    pub counters: Counters,
    pub ends: Reasons,
    pub syncs: Histogram<u64>,
}

impl Survey {
    pub async fn take(shards: &Shards) -> Result<Self, Problem> {
        let (mut cores, mut counters, mut ends) =
            (Vec::new(), Counters::default(), Reasons::default());
        for core in shards.cores() {
            let asked = Instant::now();
            // An answer is given on the core's own thread, so a turn pays nothing for these clocks.
            let ask = |answer: Answer<(CoreStatus, Load)>| {
                let load = move || Load { cpu: thread_cpu_time(), delay: asked.elapsed() };
                Command::Status(Box::new(move |status| answer((status, load()))))
            };
            let (status, load) = shards.ask(core, ask).await?;
            counters.merge(&status.counters);
            ends.merge(&status.ends);
            cores.push((status, load));
        }
        let syncs = cores.iter().map(|(core, _)| core.sync_micros.clone()).sum();
        Ok(Self { cores, counters, ends, syncs })
    }

    pub fn sum(&self, count: impl Fn(&CoreStatus) -> usize) -> u64 {
        self.cores.iter().map(|(core, _)| count(core) as u64).sum()
    }

    pub fn is_disk_available(&self) -> bool {
        self.cores.iter().all(|(core, _)| core.is_disk_available)
    }

    /// The syncs in each bucket, with its bound in microseconds. The last has none.
    pub fn sync_buckets(&self) -> Vec<(Option<u64>, u64)> {
        let mut below = 0;
        let bucket = |bound: Option<u64>| {
            let up_to = bound.map_or(self.syncs.len(), |bound| self.syncs.count_between(0, bound));
            (bound, up_to - std::mem::replace(&mut below, up_to))
        };
        SYNC_BOUNDS.into_iter().map(Some).chain([None]).map(bucket).collect()
    }
}
