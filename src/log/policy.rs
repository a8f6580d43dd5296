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
    /// Its records are read singly and once: its extents are short, and a segment goes as soon as
    /// nothing holds it.
    pub is_spool: bool,
}

impl Policy {
    pub fn for_spool(segment_bytes: u64, segment_age: Duration) -> Self {
        let (max_age, max_bytes, compaction) = (None, None, None);
        Self { max_age, max_bytes, segment_bytes, segment_age, compaction, is_spool: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    /// How long a tombstone stays after the first pass that sees it.
    pub tombstone_delay: Duration,
    /// A pass starts when this share of the closed segments' bytes has never been compacted.
    pub dirty_ratio: f64,
    /// A segment is left alone for the first after its last write, and is due the second after its first.
    pub least_lag: Duration,
    pub most_lag: Duration,
}
