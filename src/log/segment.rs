//! What the table says of a segment: its offsets, its synced length, and its sparse index.
//!
//! Only the table makes an extent part of a log. Bytes past the recorded length are no one's, so
//! recovery never opens a segment.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::extent::Extent;
use super::file::{Directory, FileName, FileOp};
use super::{Damage, Kind, SegmentId, Stored};
use crate::batch::{NO_TIMESTAMP, Offset};
use crate::mesh::Slot;
use crate::time::Timestamp;

/// An entry of the index, by offset and by time: consecutive extents that are read together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct IndexEntry {
    from: Offset,
    position: u64,
    max_timestamp: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    pub offsets: Range<Offset>,
    pub len: u64,
    /// When its first and its last records were stored.
    pub opened: Timestamp,
    pub written: Timestamp,
    /// A closed segment never changes.
    pub closed: bool,
    index: Vec<IndexEntry>,
}

impl Stored for Segment {
    const KIND: Kind = Kind::Segment;
    type Id = SegmentId;

    fn slot(id: &SegmentId) -> Slot {
        id.log.slot()
    }
}

impl Segment {
    pub fn new(id: SegmentId, from: Offset, opened: Timestamp) -> Self {
        let (offsets, index) = (from..from, Vec::new());
        Self { id, offsets, len: 0, opened, written: opened, closed: false, index }
    }

    pub fn file(&self) -> FileName {
        FileName::Segment(self.id)
    }

    /// The operations that put `bytes` at its end, for good.
    pub(super) fn append_ops(&self, bytes: Bytes) -> Vec<FileOp> {
        let file = self.file();
        let write = FileOp::Write { file, position: self.len, bytes };
        match self.len {
            0 => vec![
                FileOp::Create { file, reserve: 0 },
                write,
                FileOp::SyncDirectory(Directory::Segments),
            ],
            _ => vec![write],
        }
    }

    /// Records an extent that lies at its end. Index entries are at least `spacing` bytes apart.
    pub fn add(&mut self, extent: &Extent, spacing: usize) {
        let max_timestamp = extent.max_timestamp();
        match self.index.last_mut() {
            Some(last) if self.len - last.position < spacing as u64 => {
                last.max_timestamp = last.max_timestamp.max(max_timestamp);
            }
            _ => {
                let from = extent.offsets.start;
                self.index.push(IndexEntry { from, position: self.len, max_timestamp });
            }
        }
        self.offsets.end = extent.offsets.end;
        self.len += extent.len_on_disk() as u64;
    }

    /// The span that holds `offset`, which is one of this segment's.
    pub fn span_at(&self, offset: Offset) -> Span {
        self.spans_from(offset, 0)
    }

    /// That span and, as one with it, those that begin within `len` bytes of it.
    pub(super) fn spans_from(&self, offset: Offset, len: u64) -> Span {
        let after = self.index.partition_point(|entry| entry.from <= offset);
        let entry = self.index[after - 1];
        let beyond = self.index[after..].iter().find(|next| next.position >= entry.position + len);
        let (end, end_position) =
            beyond.map_or((self.offsets.end, self.len), |e| (e.from, e.position));
        Span { segment: self.id, offsets: entry.from..end, bytes: entry.position..end_position }
    }

    /// The start of the first span that has a timestamp of `time` or later.
    pub(super) fn first_offset_from(&self, time: i64) -> Option<Offset> {
        self.index.iter().find(|entry| entry.max_timestamp >= time).map(|entry| entry.from)
    }

    pub(super) fn max_timestamp(&self) -> i64 {
        self.index.iter().map(|entry| entry.max_timestamp).max().unwrap_or(NO_TIMESTAMP)
    }

    /// Its age counts from its latest record, or from its last write if records have no timestamps.
    /// One wild timestamp must not keep it, and so all after it, for ever: at most it doubles `age`.
    pub(super) fn expires_at(&self, age: Duration) -> Timestamp {
        let latest =
            Some(self.max_timestamp()).filter(|time| *time >= 0).map_or(self.written, Timestamp);
        latest.min(self.written + age) + age
    }
}

/// The unit of reading: the extents from one index entry to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub segment: SegmentId,
    pub offsets: Range<Offset>,
    pub bytes: Range<u64>,
}

impl Span {
    pub(super) fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub(super) fn read_op(&self) -> FileOp {
        let len = self.len() as usize;
        FileOp::Read { file: FileName::Segment(self.segment), position: self.bytes.start, len }
    }

    /// Checks what was read, and splits it.
    pub fn decode(&self, bytes: &Bytes) -> Result<Vec<Extent>, Damage> {
        let (mut extents, mut at, mut next) = (Vec::new(), 0, self.offsets.start);
        while next < self.offsets.end {
            let position = self.bytes.start + at as u64;
            let extent =
                Extent::decode(&bytes.slice(at.min(bytes.len())..), self.segment, position)?;
            if extent.offsets.start != next || extent.offsets.end > self.offsets.end {
                let (file, reason) = (FileName::Segment(self.segment), "an extent is out of place");
                return Err(Damage::Corrupt { file, position, reason });
            }
            (at, next) = (at + extent.len_on_disk(), extent.offsets.end);
            extents.push(extent);
        }
        Ok(extents)
    }
}
