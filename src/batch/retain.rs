//! Rewrites a batch with some of its records, for compaction.

use super::edit::{put, seal};
use super::header::at;
use super::{Batch, BatchError, HEADER_LEN, Record};

/// Appends `batch` to `out` with only the records that `keep` accepts, and returns their number.
///
/// The batch keeps its range of offsets, its producer and its codec: a producer's last sequence
/// number is recovered from them. If every record is kept the bytes are copied untouched. If none
/// is, the header alone is written, for the caller to keep or drop. On an error `out` is unchanged.
pub fn retain(
    batch: &Batch<'_>,
    scratch: &mut Vec<u8>,
    inflate_limit: usize,
    out: &mut Vec<u8>,
    mut keep: impl FnMut(&Record<'_>) -> bool,
) -> Result<usize, BatchError> {
    // A new checksum over damaged records would hide the damage for good.
    batch.verify_checksum()?;
    let records = batch.records(scratch, inflate_limit)?;

    let start = out.len();
    out.extend_from_slice(&batch.bytes()[..HEADER_LEN]);
    let mut kept = 0i32;
    let mut max_timestamp = None;
    for record in records {
        let record = record.inspect_err(|_| out.truncate(start))?;
        if keep(&record) {
            // Its deltas stay right, because the base offset and base timestamp do not change.
            out.extend_from_slice(record.bytes());
            max_timestamp = max_timestamp.max(Some(record.timestamp));
            kept += 1;
        }
    }

    if kept == batch.record_count() {
        out.truncate(start);
        out.extend_from_slice(batch.bytes());
    } else {
        let max_timestamp = max_timestamp.unwrap_or(batch.max_timestamp());
        put(&mut out[start..], at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        put(&mut out[start..], at::RECORD_COUNT, kept.to_be_bytes());
        seal(out, start, batch.attributes(), batch.compression());
    }
    Ok(kept as usize)
}
