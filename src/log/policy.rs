//! What a log keeps, and for how long.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// A segment goes once its latest record is older than this.
    pub max_age: Option<Duration>,
    /// The oldest segment goes while the others hold at least this much.
    pub max_bytes: Option<u64>,
    /// A segment is closed at this size or this age. Only closed ones are deleted or compacted.
    pub segment_bytes: u64,
    pub segment_age: Duration,
    pub compaction: Option<Compaction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    /// How long a tombstone stays after the first pass that sees it.
    pub tombstone_delay: Duration,
    /// A pass starts when this share of the closed segments' bytes has never been compacted.
    pub dirty_ratio: f64,
}
