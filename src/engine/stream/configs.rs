//! Every config that a stream takes: Kafka's topic configs, and two of Tercet's own.

use super::StreamError;

pub const FILTERS_CONFIG: &str = "mq.filters";
const NO_LIMIT: &str = "9223372036854775807";
/// The longest value that every version of Kafka's protocol can give back.
const LONGEST_VALUE: usize = i16::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Flag,
    Text,
    OneOf(&'static [&'static str]),
    /// Each with its least value.
    Int(i32),
    Long(i64),
    Ratio,
    /// Items between commas.
    List,
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub name: &'static str,
    /// `None` if it is not the same for every stream.
    pub default: Option<&'static str>,
    pub kind: ValueKind,
    /// What a Kafka broker calls that default.
    pub broker_name: Option<&'static str>,
}

const fn config(
    name: &'static str,
    default: &'static str,
    kind: ValueKind,
    broker_name: &'static str,
) -> Config {
    let broker_name = if broker_name.is_empty() { None } else { Some(broker_name) };
    Config { name, default: Some(default), kind, broker_name }
}

const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

/// `docs/kafka.md` says which of them have an effect.
#[rustfmt::skip]
pub static CONFIGS: [Config; 42] = {
    use ValueKind::*;
    [
        config("cleanup.policy", "delete", List, "log.cleanup.policy"),
        config("compression.gzip.level", "-1", Int(-1), "compression.gzip.level"),
        config("compression.lz4.level", "9", Int(1), "compression.lz4.level"),
        config("compression.type", "producer", OneOf(CODECS), "compression.type"),
        config("compression.zstd.level", "3", Int(-131_072), "compression.zstd.level"),
        config("delete.retention.ms", "86400000", Long(0), "log.cleaner.delete.retention.ms"),
        config("errors.deadletterqueue.group.enable", "false", Flag, ""),
        config("file.delete.delay.ms", "60000", Long(0), "log.segment.delete.delay.ms"),
        config("flush.messages", NO_LIMIT, Long(1), "log.flush.interval.messages"),
        config("flush.ms", NO_LIMIT, Long(0), ""),
        config("follower.replication.throttled.replicas", "", List, ""),
        config("index.interval.bytes", "4096", Int(0), "log.index.interval.bytes"),
        config("leader.replication.throttled.replicas", "", List, ""),
        config("local.retention.bytes", "-2", Long(-2), "log.local.retention.bytes"),
        config("local.retention.ms", "-2", Long(-2), "log.local.retention.ms"),
        config("max.compaction.lag.ms", NO_LIMIT, Long(1), "log.cleaner.max.compaction.lag.ms"),
        config("max.decompressed.message.bytes", "2147483639", Int(1), "max.decompressed.message.bytes"),
        config("max.message.bytes", "16777216", Int(0), "message.max.bytes"),
        config("message.downconversion.enable", "true", Flag, ""),
        config("message.format.version", "3.0-IV1", Text, ""),
        config("message.timestamp.after.max.ms", NO_LIMIT, Long(0), "log.message.timestamp.after.max.ms"),
        config("message.timestamp.before.max.ms", NO_LIMIT, Long(0), "log.message.timestamp.before.max.ms"),
        config("message.timestamp.difference.max.ms", NO_LIMIT, Long(0), ""),
        config("message.timestamp.type", "CreateTime", OneOf(&["CreateTime", "LogAppendTime"]), "log.message.timestamp.type"),
        config("min.cleanable.dirty.ratio", "0.5", Ratio, "log.cleaner.min.cleanable.ratio"),
        config("min.compaction.lag.ms", "0", Long(0), "log.cleaner.min.compaction.lag.ms"),
        config("min.insync.replicas", "1", Int(1), "min.insync.replicas"),
        Config { name: FILTERS_CONFIG, default: None, kind: Text, broker_name: None },
        Config { name: "mq.sync", default: None, kind: OneOf(&["always", "interval"]), broker_name: None },
        config("preallocate", "false", Flag, "log.preallocate"),
        config("remote.copy.lag.bytes", "-1", Long(-1), "log.remote.copy.lag.bytes"),
        config("remote.copy.lag.ms", "0", Long(-1), "log.remote.copy.lag.ms"),
        config("remote.log.copy.disable", "false", Flag, ""),
        config("remote.log.delete.on.disable", "false", Flag, ""),
        config("remote.storage.enable", "false", Flag, ""),
        config("retention.bytes", "-1", Long(i64::MIN), "log.retention.bytes"),
        config("retention.ms", "604800000", Long(-1), "log.retention.ms"),
        config("segment.bytes", "268435456", Int(1), "log.segment.bytes"),
        config("segment.index.bytes", "10485760", Int(4), "log.index.size.max.bytes"),
        config("segment.jitter.ms", "0", Long(0), ""),
        config("segment.ms", "604800000", Long(1), "log.roll.ms"),
        config("unclean.leader.election.enable", "false", Flag, "unclean.leader.election.enable"),
    ]
};

impl Config {
    pub fn named(name: &str) -> Result<&'static Self, StreamError> {
        CONFIGS.iter().find(|config| config.name == name).ok_or_else(|| {
            StreamError::BadConfig(format!(
                "unknown config {name:?}; a stream takes Kafka's topic configs, {FILTERS_CONFIG} and mq.sync"
            ))
        })
    }

    pub fn check(&self, value: &str) -> Result<(), StreamError> {
        let text = value.trim();
        let expected = match self.kind {
            _ if value.len() > LONGEST_VALUE => format!("at most {LONGEST_VALUE} bytes"),
            ValueKind::Flag if !["true", "false"].contains(&&*text.to_ascii_lowercase()) => {
                "true or false".into()
            }
            ValueKind::OneOf(words) if !words.contains(&text) => {
                format!("one of {}", words.join(", "))
            }
            ValueKind::Int(least) if !text.parse().is_ok_and(|number: i32| number >= least) => {
                format!("a whole number from {least} to {}", i32::MAX)
            }
            ValueKind::Long(least) if !text.parse().is_ok_and(|number: i64| number >= least) => {
                format!("a whole number from {} up", least.max(-2))
            }
            ValueKind::Ratio
                if !text.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)) =>
            {
                "a number from 0 to 1".into()
            }
            _ => return Ok(()),
        };
        Err(self.refusal(&value[..value.floor_char_boundary(100)], &expected))
    }

    pub fn refusal(&self, value: &str, expected: &str) -> StreamError {
        StreamError::BadConfig(format!("{} is {value:?}; expected {expected}", self.name))
    }
}

#[derive(Clone, Debug)]
pub enum ConfigEdit {
    Set(String),
    Reset,
    /// Items to add to a list, or to take from it.
    Append(String),
    Subtract(String),
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> + Clone {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl ConfigEdit {
    /// The value that a config is set to after this, given the one that it is set to now.
    pub(super) fn apply(
        self,
        config: &Config,
        old: Option<&str>,
    ) -> Result<Option<String>, StreamError> {
        let present = items(old.or(config.default).unwrap_or_default());
        let list: Vec<_> = match &self {
            Self::Set(value) => return Ok(Some(value.clone())),
            Self::Reset => return Ok(None),
            _ if config.kind != ValueKind::List => {
                return Err(StreamError::BadConfig(format!("{} is not a list", config.name)));
            }
            Self::Append(more) => {
                let mut seen = std::collections::BTreeSet::new();
                present.chain(items(more)).filter(|item| seen.insert(*item)).collect()
            }
            Self::Subtract(fewer) => {
                let fewer: std::collections::BTreeSet<_> = items(fewer).collect();
                present.filter(|item| !fewer.contains(item)).collect()
            }
        };
        Ok(Some(list.join(",")))
    }
}
