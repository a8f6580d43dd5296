//! The names of logs and segments.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::mesh::Slot;

/// One log of a family, such as one partition of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    pub family: u32,
    pub index: u32,
}

impl LogId {
    pub const FIRST: LogId = LogId { family: 0, index: 0 };

    /// A family's logs take consecutive slots, so they spread evenly over any number of cores.
    /// Stored data depends on this function: it can never change.
    pub fn slot(self) -> Slot {
        Slot::nth(u64::from(self.family) + u64::from(self.index))
    }
}

/// As in the names of its segments' files.
impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}-{:05}", self.family, self.index)
    }
}

/// Names a segment for good. It holds the generation that made it, so none is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId {
    pub log: LogId,
    pub generation: u32,
    pub serial: u32,
}
