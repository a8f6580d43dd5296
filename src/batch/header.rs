//! The fixed header of a batch: where each field lies, and a view that reads them in place.

use std::fmt;

use super::{BatchError, Compression, Offset, Producer};

/// The bytes before a batch's first record.
pub const HEADER_LEN: usize = 61;
/// The timestamp of a record or batch that has none.
pub const NO_TIMESTAMP: i64 = -1;

pub(super) const MAGIC: u8 = 2;
pub(super) const NO_LEADER_EPOCH: i32 = -1;

/// The position of each field. All are big-endian.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    /// Counts the bytes from `LEADER_EPOCH` to the end of the batch.
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    /// Covers the bytes from `ATTRIBUTES` to the end of the batch.
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the attributes field.
pub(super) mod attribute {
    pub const CODEC: u16 = 0b111;
    pub const LOG_APPEND_TIME: u16 = 1 << 3;
    pub const TRANSACTIONAL: u16 = 1 << 4;
    pub const CONTROL: u16 = 1 << 5;
    pub const DELETE_HORIZON: u16 = 1 << 6;
    // Ours, at the far end of the bits that Kafka leaves unused and its clients ignore.
    pub const RETAINS: u16 = 1 << 12;
    pub const UNACKNOWLEDGED: u16 = 1 << 13;
    pub const COLLECTED: u16 = 1 << 14;
}

/// How a batch came into its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A client produced it, and waited for the answer.
    Produced,
    /// A client produced it, and asked for no answer.
    Unacknowledged,
    /// The broker made it of messages that matched a filter. They are not published again.
    Collected,
}

impl Source {
    pub(super) fn mark(self, attributes: u16) -> u16 {
        let bit = match self {
            Source::Produced => 0,
            Source::Unacknowledged => attribute::UNACKNOWLEDGED,
            Source::Collected => attribute::COLLECTED,
        };
        attributes & !(attribute::UNACKNOWLEDGED | attribute::COLLECTED) | bit
    }
}

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's: each record has its own.
    CreateTime,
    /// The broker's: every record has the batch's max timestamp.
    LogAppendTime,
}

/// A batch's header, with a known format and codec and a length that covers the header.
#[derive(Clone, Copy)]
pub struct BatchHeader<'a> {
    bytes: &'a [u8; HEADER_LEN],
    compression: Compression,
}

impl<'a> BatchHeader<'a> {
    /// Reads the header at the start of `bytes`. The records need not follow.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        // Every format keeps its magic here, and an old message can be shorter than our header.
        match bytes.get(at::MAGIC) {
            None | Some(&MAGIC) => {}
            Some(&old @ ..MAGIC) => return Err(BatchError::OldMagic(old)),
            Some(&unknown) => return Err(BatchError::UnknownMagic(unknown)),
        }
        let bytes = bytes.first_chunk().ok_or(BatchError::Truncated)?;
        let header = BatchHeader { bytes, compression: Compression::None };
        let length = i32::from_be_bytes(header.field(at::LENGTH));
        if length < (HEADER_LEN - at::LEADER_EPOCH) as i32 {
            return Err(BatchError::BadLength(length));
        }
        let compression = Compression::from_id((header.attributes() & attribute::CODEC) as u8)?;
        Ok(BatchHeader { bytes, compression })
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.bytes[at..at + N]);
        field
    }

    pub(super) fn attributes(&self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(at::BASE_OFFSET)))
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    /// The last offset that the batch covers. Compaction may have removed its record.
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    /// The offset at which the batch after this one begins.
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// The size of the whole batch, header included, as the header declares it.
    pub fn total_len(&self) -> usize {
        at::LEADER_EPOCH + u32::from_be_bytes(self.field(at::LENGTH)) as usize
    }

    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    /// The stored CRC-32C.
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(at::CRC))
    }

    pub fn compression(&self) -> Compression {
        self.compression
    }

    pub fn timestamp_type(&self) -> TimestampType {
        if self.attributes() & attribute::LOG_APPEND_TIME == 0 {
            TimestampType::CreateTime
        } else {
            TimestampType::LogAppendTime
        }
    }

    /// The time from which the records' timestamp deltas count, in ms since the epoch.
    pub fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_TIMESTAMP))
    }

    /// The latest timestamp, as declared. [`validate`](super::validate) finds the true one.
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// When compaction may drop the batch's tombstones, if it has set such a time (KIP-534).
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes() & attribute::DELETE_HORIZON != 0).then(|| self.base_timestamp())
    }

    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.field(at::PRODUCER_ID))
    }

    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    /// The sequence number at the last offset. Sequence numbers wrap from `i32::MAX` to 0.
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            none @ ..0 => none,
            base => base.wrapping_add(self.last_offset_delta()) & i32::MAX,
        }
    }

    /// The idempotent producer that wrote the batch, if one did.
    pub fn producer(&self) -> Option<Producer> {
        (self.producer_id() >= 0).then(|| Producer {
            id: self.producer_id(),
            epoch: self.producer_epoch(),
            base_sequence: self.base_sequence(),
        })
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & attribute::TRANSACTIONAL != 0
    }

    /// Whether the batch holds a transaction's marker instead of a client's records.
    pub fn is_control(&self) -> bool {
        self.attributes() & attribute::CONTROL != 0
    }

    pub fn source(&self) -> Source {
        match self.attributes() {
            bits if bits & attribute::COLLECTED != 0 => Source::Collected,
            bits if bits & attribute::UNACKNOWLEDGED != 0 => Source::Unacknowledged,
            _ => Source::Produced,
        }
    }

    /// Whether some record asks to be its topic's retained message.
    pub fn retains(&self) -> bool {
        self.attributes() & attribute::RETAINS != 0
    }

    /// The number of records, as declared.
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }
}

impl fmt::Debug for BatchHeader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("offsets", &(self.base_offset().0..=self.last_offset().0))
            .field("record_count", &self.record_count())
            .field("total_len", &self.total_len())
            .field("compression", &self.compression)
            .field("producer", &self.producer())
            .finish_non_exhaustive()
    }
}
