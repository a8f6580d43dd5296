//! Why a request about a stream failed.

use thiserror::Error;

use crate::batch::{BatchError, Offset};
use crate::engine::Refusal;

#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum StreamError {
    #[error("a stream's name is 1 to 249 of A-Z, a-z, 0-9, '.', '_' and '-', and is not . or ..")]
    BadName,
    #[error("a stream of that name exists")]
    Exists,
    #[error("a stream has at least 1 partition, and all streams together at most {limit}")]
    BadPartitionCount { limit: u32 },
    #[error("{0}")]
    BadConfig(String),
    #[error("there is no such stream or partition")]
    NoSuchPartition,
    #[error("the partition holds offsets from {start} up to {end}")]
    OutOfRange { start: Offset, end: Offset },
    #[error(transparent)]
    BadBatch(#[from] BatchError),
    #[error("{0}")]
    BadRecord(&'static str),
    #[error("the batch is larger than the stream's limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("a record's timestamp is further from the broker's time than the stream allows")]
    BadTimestamp,
    #[error("the batch is not part of a transaction that has added this partition")]
    OutsideTransaction,
    #[error("the stream has {present} partition(s), and can only be given more")]
    NotMorePartitions { present: u32 },
    #[error("records cannot be deleted from a stream that is only compacted")]
    OnlyCompacted,
    #[error("the batch's sequence number is not the producer's next")]
    OutOfOrderSequence,
    #[error("the producer has a newer epoch")]
    StaleEpoch,
    #[error("the broker's disk is full or failing")]
    DiskUnavailable,
    /// By a destination of one of its records.
    #[error(transparent)]
    Refused(Refusal),
    #[error("a write failed, and the batch may or may not be stored")]
    Unknown,
    #[error("the partition is damaged; the broker's log names the file")]
    Damaged,
    #[error("the access list does not allow it")]
    Denied,
}

impl StreamError {
    /// The reason under which a batch that fails so is counted.
    pub fn refusal_name(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.name(),
            Self::TooLarge { .. } => Refusal::TooLarge.name(),
            Self::DiskUnavailable => Refusal::DiskUnavailable.name(),
            Self::Damaged => Refusal::Damaged.name(),
            _ => "bad_batch",
        }
    }
}
