//! A stream's settings, read from Kafka's topic configs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::StreamError;
use crate::config::SyncMode;
use crate::log::{Compaction, Policy};

pub const FILTERS_CONFIG: &str = "mq.filters";
const NO_LIMIT: i64 = -1;
const LARGEST_SEGMENT: i64 = 1 << 30;

/// Each config that a stream takes, with its default where that is the same for every stream.
pub const CONFIGS: [(&str, Option<&str>); 10] = [
    ("cleanup.policy", Some("delete")),
    ("delete.retention.ms", Some("86400000")),
    ("max.message.bytes", Some("16777216")),
    ("min.cleanable.dirty.ratio", Some("0.5")),
    (FILTERS_CONFIG, None),
    ("mq.sync", None),
    ("retention.bytes", Some("-1")),
    ("retention.ms", Some("604800000")),
    ("segment.bytes", Some("268435456")),
    ("segment.ms", Some("604800000")),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    pub max_message: usize,
    /// `None` follows the broker.
    pub sync: Option<SyncMode>,
}

impl Settings {
    pub fn parse(configs: &BTreeMap<String, String>) -> Result<Self, StreamError> {
        if let Some(name) = configs.keys().find(|name| CONFIGS.iter().all(|(n, _)| n != name)) {
            let known = CONFIGS.map(|(name, _)| name).join(", ");
            return Err(StreamError::BadConfig(format!(
                "unknown config {name:?}; a stream takes {known}"
            )));
        }
        let configs = Configs(configs);
        let (delete, compact) = configs.read("cleanup.policy", |list| {
            let named = |word| list.split(',').any(|item| item.trim() == word);
            let known = list.split(',').all(|item| matches!(item.trim(), "delete" | "compact"));
            known.then(|| (named("delete"), named("compact"))).ok_or("delete, compact or both")
        })?;
        let compaction = Compaction {
            tombstone_delay: Duration::from_millis(configs.number("delete.retention.ms", 0)?),
            dirty_ratio: configs.read("min.cleanable.dirty.ratio", |text| {
                text.parse().ok().filter(|r| (0.0..=1.0).contains(r)).ok_or("a number from 0 to 1")
            })?,
        };
        let policy = Policy {
            is_spool: false,
            max_age: configs.limit("retention.ms")?.filter(|_| delete).map(Duration::from_millis),
            max_bytes: configs.limit("retention.bytes")?.filter(|_| delete),
            segment_bytes: configs.number("segment.bytes", 1)?.min(LARGEST_SEGMENT as u64),
            segment_age: Duration::from_millis(configs.number("segment.ms", 1)?),
            compaction: compact.then_some(compaction),
        };
        let sync = configs.0.contains_key("mq.sync").then(|| {
            configs.read("mq.sync", |text| text.parse().map_err(|_| "always or interval"))
        });
        let max_message = configs.number("max.message.bytes", 0)? as usize;
        Ok(Self { policy, max_message, sync: sync.transpose()? })
    }
}

struct Configs<'a>(&'a BTreeMap<String, String>);

impl Configs<'_> {
    /// Reads a config or its default. `parse` fails with what it expected.
    fn read<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, StreamError> {
        let default = CONFIGS.iter().find(|(known, _)| *known == name).and_then(|(_, d)| *d);
        let text = self.0.get(name).map(String::as_str).or(default).unwrap_or_default();
        parse(text.trim()).map_err(|expected| {
            StreamError::BadConfig(format!("{name} is {text:?}; expected {expected}"))
        })
    }

    fn within(&self, name: &str, range: RangeInclusive<i64>) -> Result<i64, StreamError> {
        self.read(name, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("a whole number from {} up", range.start()))
        })
    }

    fn number(&self, name: &str, least: i64) -> Result<u64, StreamError> {
        self.within(name, least..=i64::MAX).map(i64::unsigned_abs)
    }

    fn limit(&self, name: &str) -> Result<Option<u64>, StreamError> {
        self.within(name, NO_LIMIT..=i64::MAX).map(|limit| u64::try_from(limit).ok())
    }
}
