//! The ways in which bytes fail to be a record batch.

use super::Compression;

/// Why a batch was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("message format {0} is older than the record batch, format 2")]
    OldMagic(u8),
    #[error("message format {0} is unknown")]
    UnknownMagic(u8),
    #[error("a batch length of {0} is less than its header")]
    BadLength(i32),
    #[error("the batch's checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    BadChecksum { stored: u32, computed: u32 },
    #[error("the batch does not hold the number of records that it declares")]
    CountMismatch,
    #[error("the offsets of the batch's records are not consecutive")]
    BadOffsetDeltas,
    #[error("compression codec {0} is unknown")]
    UnknownCodec(u8),
    #[error("the records are not valid {0} data")]
    BadCompression(Compression),
    #[error("the records inflate past the limit of {limit} bytes")]
    InflatesPastLimit { limit: usize },
    #[error("a record is malformed")]
    MalformedRecord,
    #[error("a produced batch holds no records")]
    Empty,
    #[error("only the broker may write a control batch")]
    ControlFromClient,
    #[error("only the broker may stamp a batch with log-append time")]
    LogAppendTimeFromClient,
    #[error("the batch's producer id, epoch, sequence and transaction flag contradict each other")]
    BadProducer,
}
