//! What a stream's configs mean for it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use super::StreamError;
use super::configs::{Config, items};
use crate::config::SyncMode;
use crate::log::{Compaction, Policy};

const LARGEST_SEGMENT: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timestamps {
    /// The producer's, if they are no more than so many ms before and after the broker's time.
    Created {
        before: i64,
        after: i64,
    },
    Appended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    /// Its cleanup policy lets records be deleted from the start.
    pub deletes: bool,
    pub max_message: usize,
    pub timestamps: Timestamps,
    /// `None` follows the broker.
    pub sync: Option<SyncMode>,
}

impl Settings {
    pub fn parse(configs: &BTreeMap<String, String>) -> Result<Self, StreamError> {
        configs.iter().try_for_each(|(name, value)| Config::named(name)?.check(value))?;
        let configs = Checked(configs);
        let cleanup = items(configs.text("cleanup.policy"));
        if cleanup.clone().any(|item| !matches!(item, "delete" | "compact")) {
            let given = configs.text("cleanup.policy");
            return Err(Config::named("cleanup.policy")?.refusal(given, "delete, compact or both"));
        }
        let [deletes, compacts] =
            ["delete", "compact"].map(|word| cleanup.clone().any(|item| item == word));
        let compaction = Compaction {
            tombstone_delay: configs.span("delete.retention.ms"),
            dirty_ratio: configs.value("min.cleanable.dirty.ratio"),
            least_lag: configs.span("min.compaction.lag.ms"),
            most_lag: configs.span("max.compaction.lag.ms"),
        };
        if compaction.least_lag > compaction.most_lag {
            let given = configs.text("max.compaction.lag.ms");
            return Err(Config::named("max.compaction.lag.ms")?
                .refusal(given, "min.compaction.lag.ms or more"));
        }
        let limit = |name| u64::try_from(configs.value::<i64>(name)).ok().filter(|_| deletes);
        let policy = Policy {
            is_spool: false,
            max_age: limit("retention.ms").map(Duration::from_millis),
            max_bytes: limit("retention.bytes"),
            segment_bytes: LARGEST_SEGMENT.min(configs.value("segment.bytes")),
            segment_age: configs.span("segment.ms").min(if compacts {
                compaction.most_lag
            } else {
                Duration::MAX
            }),
            compaction: compacts.then_some(compaction),
        };
        Ok(Self {
            policy,
            deletes: deletes || !compacts,
            max_message: configs.value("max.message.bytes"),
            timestamps: configs.timestamps(),
            sync: configs.text("mq.sync").parse().ok(),
        })
    }
}

struct Checked<'a>(&'a BTreeMap<String, String>);

impl Checked<'_> {
    fn text(&self, name: &str) -> &str {
        let default = || Config::named(name).ok()?.default;
        self.0.get(name).map(|text| text.trim()).or_else(default).unwrap_or_default()
    }

    /// The check lets `-0` through, which no unsigned type reads.
    fn value<T: FromStr + Default>(&self, name: &str) -> T {
        self.text(name).parse().unwrap_or_default()
    }

    fn span(&self, name: &str) -> Duration {
        Duration::from_millis(self.value(name))
    }

    fn timestamps(&self) -> Timestamps {
        let either: i64 = self.value("message.timestamp.difference.max.ms");
        match self.text("message.timestamp.type") {
            "LogAppendTime" => Timestamps::Appended,
            _ => Timestamps::Created {
                before: either.min(self.value("message.timestamp.before.max.ms")),
                after: either.min(self.value("message.timestamp.after.max.ms")),
            },
        }
    }
}
