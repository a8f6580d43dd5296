//! What a broker checks of a produced batch before it stores the bytes as they are.

use super::{Batch, BatchError, BatchHeader, HEADER_LEN, Record, TimestampType};

/// What [`validate`] learnt from the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The latest timestamp of any record, whatever the header declares.
    pub max_timestamp: i64,
    /// Whether some record has no key, which a compacted stream refuses.
    pub has_null_key: bool,
}

/// Checks a batch that a client produced: its checksum, that it claims nothing which is the
/// broker's to write, and that it holds exactly the declared records, well formed and consecutive.
///
/// A stored batch may rightly fail this, once it is compacted or stamped with log-append time.
pub fn validate(
    batch: &Batch<'_>,
    scratch: &mut Vec<u8>,
    inflate_limit: usize,
) -> Result<Summary, BatchError> {
    validate_each(batch, scratch, inflate_limit, |_| {})
}

/// The same, and shows each record to `inspect` on the way.
#[inline]
pub fn validate_each(
    batch: &Batch<'_>,
    scratch: &mut Vec<u8>,
    inflate_limit: usize,
    mut inspect: impl FnMut(&Record<'_>),
) -> Result<Summary, BatchError> {
    batch.verify_checksum()?;
    check_header(batch)?;

    let mut summary = Summary { max_timestamp: i64::MIN, has_null_key: false };
    let mut expected = batch.base_offset();
    for record in batch.records(scratch, inflate_limit)? {
        let record = record?;
        if record.offset != expected {
            return Err(BatchError::BadOffsetDeltas);
        }
        expected += 1;
        inspect(&record);
        summary.max_timestamp = summary.max_timestamp.max(record.timestamp);
        summary.has_null_key |= record.key.is_none();
    }
    if expected == batch.next_offset() { Ok(summary) } else { Err(BatchError::BadOffsetDeltas) }
}

fn check_header(header: &BatchHeader<'_>) -> Result<(), BatchError> {
    if header.is_control() {
        return Err(BatchError::ControlFromClient);
    }
    if header.timestamp_type() == TimestampType::LogAppendTime {
        return Err(BatchError::LogAppendTimeFromClient);
    }
    if header.record_count() == 0 && header.total_len() == HEADER_LEN {
        return Err(BatchError::Empty);
    }
    if header.record_count() <= 0 {
        return Err(BatchError::CountMismatch);
    }
    let coherent = match header.producer() {
        Some(producer) => producer.epoch >= 0 && producer.base_sequence >= 0,
        None => !header.is_transactional(),
    };
    if coherent { Ok(()) } else { Err(BatchError::BadProducer) }
}
