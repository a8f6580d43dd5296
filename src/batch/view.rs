//! A whole batch borrowed from a slice, and the batches that lie end to end in one.

use std::ops::Deref;
use std::{fmt, mem};

use super::header::at;
use super::{BatchError, BatchHeader, Compression, HEADER_LEN, Records};

/// A batch whose bytes are all present. Its checksum and records are not checked by parsing.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    header: BatchHeader<'a>,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Borrows the first batch in `bytes`, and ignores whatever follows it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let bytes = bytes.get(..header.total_len()).ok_or(BatchError::Truncated)?;
        Ok(Batch { header, bytes })
    }

    /// The header and the records, as stored.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        let (stored, computed) = (self.crc(), checksum(self.bytes));
        if stored == computed { Ok(()) } else { Err(BatchError::BadChecksum { stored, computed }) }
    }

    /// The batch's records. Those of a compressed batch replace the contents of `scratch`, and may
    /// take at most `inflate_limit` bytes there; the others are read in place.
    pub fn records<'s>(
        &self,
        scratch: &'s mut Vec<u8>,
        inflate_limit: usize,
    ) -> Result<Records<'s>, BatchError>
    where
        'a: 's,
    {
        let stored = &self.bytes[HEADER_LEN..];
        let plain = match self.compression() {
            Compression::None => stored,
            codec => {
                codec.inflate(stored, scratch, inflate_limit)?;
                scratch
            }
        };
        Records::new(&self.header, plain)
    }
}

impl<'a> Deref for Batch<'a> {
    type Target = BatchHeader<'a>;

    fn deref(&self) -> &BatchHeader<'a> {
        &self.header
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.header).finish()
    }
}

/// The CRC-32C that belongs in `batch`, which is exactly one batch.
pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..])
}

/// The batches in `bytes`. An error is the last item: a partial batch at the end is
/// [`BatchError::Truncated`].
pub fn batches(bytes: &[u8]) -> Batches<'_> {
    Batches { rest: bytes }
}

/// The iterator that [`batches`] returns.
#[derive(Clone, Debug)]
pub struct Batches<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = mem::take(&mut self.rest);
        if bytes.is_empty() {
            return None;
        }
        Some(Batch::parse(bytes).inspect(|batch| self.rest = &bytes[batch.total_len()..]))
    }
}
