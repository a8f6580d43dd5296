//! The header fields that the broker writes in place.
//!
//! Each function edits the batch at the start of its slice, which the caller has already parsed: a
//! slice that holds no batch is a broken invariant, and panics. The first two need only the header.

use super::header::{at, attribute};
use super::view::checksum;
use super::{BatchHeader, Compression, HEADER_LEN, Offset, Source};

pub fn set_base_offset(batch: &mut [u8], offset: Offset) {
    put(batch, at::BASE_OFFSET, offset.0.to_be_bytes());
}

pub fn set_leader_epoch(batch: &mut [u8], epoch: i32) {
    put(batch, at::LEADER_EPOCH, epoch.to_be_bytes());
}

/// Sets the max timestamp and the checksum. Costs nothing if the timestamp is already right.
pub fn set_max_timestamp(batch: &mut [u8], timestamp: i64) {
    if header(batch).max_timestamp() != timestamp {
        put(batch, at::MAX_TIMESTAMP, timestamp.to_be_bytes());
        update_checksum(batch);
    }
}

/// Sets the source and the checksum.
pub fn set_source(batch: &mut [u8], source: Source) {
    put(batch, at::ATTRIBUTES, source.mark(header(batch).attributes()).to_be_bytes());
    update_checksum(batch);
}

/// Sets whether the batch [retains](BatchHeader::retains), and the checksum. Costs nothing if that is right.
pub fn set_retains(batch: &mut [u8], retains: bool) {
    if header(batch).retains() != retains {
        put(batch, at::ATTRIBUTES, (header(batch).attributes() ^ attribute::RETAINS).to_be_bytes());
        update_checksum(batch);
    }
}

/// Gives every record the broker's time `now`, and sets the checksum.
pub fn set_log_append_time(batch: &mut [u8], now: i64) {
    let attributes = header(batch).attributes() | attribute::LOG_APPEND_TIME;
    put(batch, at::ATTRIBUTES, attributes.to_be_bytes());
    put(batch, at::MAX_TIMESTAMP, now.to_be_bytes());
    update_checksum(batch);
}

/// Completes the batch that runs from `start` to the end of `out`, whose records are still plain:
/// compresses them, and sets the attributes, the length and the checksum.
pub(super) fn seal(out: &mut Vec<u8>, start: usize, attributes: u16, codec: Compression) {
    // Consumers do not inflate a batch that has no records.
    let codec = if out.len() == start + HEADER_LEN { Compression::None } else { codec };
    codec.deflate_tail(out, start + HEADER_LEN);

    let batch = &mut out[start..];
    let attributes = attributes & !attribute::CODEC | codec as u16;
    let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
    put(batch, at::ATTRIBUTES, attributes.to_be_bytes());
    put(batch, at::LENGTH, length.to_be_bytes());
    put(batch, at::CRC, checksum(batch).to_be_bytes());
}

pub(super) fn put<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}

pub(super) fn update_checksum(batch: &mut [u8]) {
    let crc = checksum(&batch[..header(batch).total_len()]);
    put(batch, at::CRC, crc.to_be_bytes());
}

fn header(batch: &[u8]) -> BatchHeader<'_> {
    BatchHeader::parse(batch).expect("only a parsed batch is edited")
}
