//! A segment's format: extents of whole blocks, each a header and a run of record batches.
//!
//! An extent is padded so that the next one starts a block: a synced block is never written again.
//! Its checksum covers what a batch's own does not, the base offset and the length.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::file::FileName;
use super::header::{self, Magic, checksum};
use super::{Damage, LogId, SegmentId};
use crate::batch::{self, Offset};
use crate::buffer::{AlignedBuffer, round_to_block};

const MAGIC: Magic = *b"TCSG";
pub const HEADER_LEN: usize = header::OVERHEAD + 16 + 8 + 8 + 4 + 4;

#[derive(Clone, Debug)]
pub struct Extent {
    /// The offsets that it stands for. Compaction may have removed any of their records.
    pub offsets: Range<Offset>,
    pub batches: Bytes,
}

impl Extent {
    /// Reads the extent at the start of `bytes`, which is at `position` in `segment`.
    pub fn decode(bytes: &Bytes, segment: SegmentId, position: u64) -> Result<Self, Damage> {
        let corrupt =
            |reason| Damage::Corrupt { file: FileName::Segment(segment), position, reason };
        let mut fields = header::read(bytes, MAGIC, HEADER_LEN)
            .ok_or_else(|| corrupt("an extent's header is bad or cut off"))?;
        let log = LogId { family: fields.get_u32_le(), index: fields.get_u32_le() };
        let (generation, serial) = (fields.get_u32_le(), fields.get_u32_le());
        if segment != (SegmentId { log, generation, serial }) {
            return Err(corrupt("an extent belongs to another segment"));
        }
        let offsets = Offset(fields.get_i64_le())..Offset(fields.get_i64_le());
        let body = bytes.get(HEADER_LEN..HEADER_LEN + fields.get_u32_le() as usize);
        match body {
            Some(body) if checksum(body) == fields.get_u32_le() => {
                Ok(Self { offsets, batches: bytes.slice_ref(body) })
            }
            Some(_) => Err(corrupt("an extent's checksum is wrong")),
            None => Err(corrupt("an extent is cut off")),
        }
    }

    /// The length on disk of the extent that `bytes` begin, if its header is sound.
    pub fn declared_len(bytes: &[u8]) -> Option<usize> {
        let mut fields = header::read(bytes, MAGIC, HEADER_LEN)?;
        fields.advance(16 + 8 + 8);
        Some(round_to_block(HEADER_LEN + fields.get_u32_le() as usize))
    }

    /// Its header, batches and padding.
    pub fn len_on_disk(&self) -> usize {
        round_to_block(HEADER_LEN + self.batches.len())
    }

    pub fn max_timestamp(&self) -> i64 {
        let batches = batch::batches(&self.batches).flatten();
        batches.map(|batch| batch.max_timestamp()).max().unwrap_or(batch::NO_TIMESTAMP)
    }
}

/// Lays extents out, one after another, for one write.
#[derive(Debug)]
pub struct ExtentWriter {
    segment: SegmentId,
    buffer: AlignedBuffer,
    /// Where the open extent's header is.
    start: usize,
    from: Offset,
    closed: Vec<(Range<Offset>, Range<usize>)>,
}

impl ExtentWriter {
    pub fn new(segment: SegmentId, from: Offset, capacity: usize) -> Self {
        let buffer = AlignedBuffer::with_capacity(capacity + HEADER_LEN);
        Self { segment, buffer, start: 0, from, closed: Vec::new() }
    }

    /// Adds a batch to the open extent, and gives it its place in the log.
    pub fn push(&mut self, bytes: &[u8], base: Offset) {
        self.leave_room_for_header();
        let at = self.buffer.len();
        self.buffer.extend(bytes);
        place(&mut self.buffer.as_mut_slice()[at..], base);
    }

    fn leave_room_for_header(&mut self) {
        if self.open_len() == 0 {
            self.buffer.extend(&[0; HEADER_LEN]);
        }
    }

    pub fn open_len(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Ends the open extent, which stands for all offsets before `end`.
    pub fn close(&mut self, end: Offset) {
        self.leave_room_for_header();
        let (head, body) = self.buffer.as_mut_slice()[self.start..].split_at_mut(HEADER_LEN);
        let SegmentId { log, generation, serial } = self.segment;
        header::write(head, MAGIC, |out| {
            [log.family, log.index, generation, serial].into_iter().for_each(|n| out.put_u32_le(n));
            out.put_i64_le(self.from.0);
            out.put_i64_le(end.0);
            out.put_u32_le(u32::try_from(body.len()).expect("an extent is under 4 GiB"));
            out.put_u32_le(checksum(body));
        });
        self.closed.push((self.from..end, self.start + HEADER_LEN..self.buffer.len()));
        self.buffer.pad();
        (self.start, self.from) = (self.buffer.len(), end);
    }

    /// The bytes to write, and the extents within them.
    pub fn finish(self) -> (Bytes, Vec<Extent>) {
        assert_eq!(self.open_len(), 0, "the last extent is closed");
        let bytes = self.buffer.freeze();
        let extent = |(offsets, body)| Extent { offsets, batches: bytes.slice(body) };
        let extents = self.closed.into_iter().map(extent).collect();
        (bytes, extents)
    }
}

/// Writes the two fields of a batch that are the broker's and lie outside its checksum.
pub(super) fn place(bytes: &mut [u8], base: Offset) {
    batch::set_base_offset(bytes, base);
    batch::set_leader_epoch(bytes, super::LEADER_EPOCH);
}
