//! The streams and queues that a file declares.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use super::file::{Declared, Row};
use super::form::{CENTURY, Count, List, Or, Parsed, Size, Time};
use super::{ConfigError, WhenFull};

const BYTES: Size = Size(1, 1 << 60);
const SPAN: Time = Time(1, CENTURY);
const FILTERS: List<Parsed> = List(Parsed("FILTER"), "none");

/// What it leaves out is left as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredStream {
    pub name: String,
    pub partitions: Option<u32>,
    pub filters: Option<Vec<String>>,
    /// Under Kafka's names.
    pub configs: BTreeMap<String, String>,
}

impl Declared for DeclaredStream {
    const KEYS: &[&str] = &["name", "partitions", "filters", "max_age", "max_size", "configs"];

    fn read(row: &Row<'_>) -> Result<Self, ConfigError> {
        let mut configs = row.pairs("configs")?;
        let age = row.get("max_age", Or(SPAN, "none"))?;
        let age = age.map(|age| age.map(|age: Duration| age.as_millis() as i64));
        let size = row.get("max_size", Or(BYTES, "none"))?;
        for (key, config, limit) in
            [("max_age", "retention.ms", age), ("max_size", "retention.bytes", size)]
        {
            if let Some(limit) = limit
                && configs.insert(config.into(), limit.unwrap_or(-1).to_string()).is_some()
            {
                return Err(row.error(format!("give {key} or {config}, not both")));
            }
        }
        Ok(Self {
            name: row.need("name", Parsed("NAME"))?,
            partitions: row.get("partitions", Count(1, i32::MAX as u64))?,
            filters: row.get("filters", FILTERS)?,
            configs,
        })
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredQueue {
    pub name: String,
    pub filters: Vec<String>,
    pub max_size: Option<u64>,
    pub when_full: Option<WhenFull>,
    pub max_age: Option<Duration>,
    pub ack_timeout: Option<Duration>,
    pub delivery_limit: Option<NonZeroU32>,
    pub dead_letter: Option<String>,
}

impl Declared for DeclaredQueue {
    const KEYS: &[&str] = &[
        "name",
        "filters",
        "max_size",
        "when_full",
        "max_age",
        "ack_timeout",
        "delivery_limit",
        "dead_letter",
    ];

    fn read(row: &Row<'_>) -> Result<Self, ConfigError> {
        Ok(Self {
            name: row.need("name", Parsed("NAME"))?,
            filters: row.get("filters", FILTERS)?.unwrap_or_default(),
            max_size: row.get("max_size", BYTES)?,
            when_full: row.get("when_full", Parsed("POLICY"))?,
            max_age: row.get("max_age", SPAN)?,
            ack_timeout: row.get("ack_timeout", SPAN)?,
            delivery_limit: row.get("delivery_limit", Count(1, u32::MAX.into()))?,
            dead_letter: row.get("dead_letter", Parsed("QUEUE"))?,
        })
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }
}
