//! One log in memory: its segments, and its tail of batches that are in no segment yet.
//!
//! `head.start <= flushed() <= next`, and `durable <= next`. Offsets are given out once and never
//! taken back: a write that fails is repeated.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::segment::{Segment, Span};
use super::{Aborted, Change, Damage, Kind, LogId, Policy, Stored};
use crate::batch::{BatchHeader, Offset};
use crate::mesh::Slot;
use crate::time::Timestamp;

/// What the table says of a log beside its segments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogHead {
    /// Retention has removed every offset before this.
    pub start: Offset,
    /// Readers are shown no offset before this, though its segment may still be there.
    pub shown_from: Offset,
    /// Compaction has seen every key before this offset.
    pub compacted: Offset,
    /// Tombstones before each offset were first seen at that time. Both ascend.
    pub tombstones: Vec<(Offset, Timestamp)>,
}

impl Stored for LogHead {
    const KIND: Kind = Kind::LogHead;
    type Id = LogId;

    fn slot(id: &LogId) -> Slot {
        id.slot()
    }
}

#[derive(Debug)]
pub(super) struct TailBatch {
    pub base: Offset,
    pub end: Offset,
    /// A direct batch is as its producer sent it, and gets its offset as it is copied to an extent.
    pub bytes: Bytes,
    pub is_direct: bool,
    /// Staged in the same commit that makes the batch durable.
    pub changes: Vec<Change>,
    pub is_urgent: bool,
}

impl TailBatch {
    pub fn journaled(bytes: Bytes) -> Self {
        let header = header_of(&bytes);
        let (base, end) = (header.base_offset(), header.next_offset());
        Self { base, end, bytes, is_direct: false, changes: Vec::new(), is_urgent: false }
    }
}

pub(super) fn header_of(batch: &[u8]) -> BatchHeader<'_> {
    BatchHeader::parse(batch).expect("a log holds only checked batches")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Flushing {
    #[default]
    No,
    Queued,
    /// Queued ahead of the others, because an acknowledgement waits for it.
    QueuedUrgently,
    InFlight,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub head: LogHead,
    /// Their offsets follow on without a gap. Only the last can be open.
    pub segments: VecDeque<Segment>,
    pub tail: VecDeque<TailBatch>,
    pub tail_bytes: usize,
    /// When the tail last stopped being empty.
    pub tail_since: Timestamp,
    /// Every batch before this is in the journal or a segment, or staged to be. A direct batch
    /// holds it back, so that offsets become durable in order.
    pub staged: Offset,
    pub durable: Offset,
    pub next: Offset,
    pub flushing: Flushing,
    /// The tail must be flushed at least this far, for a checkpoint or to close a segment.
    pub flush_to: Offset,
    pub wants_closing: bool,
    /// Since its last flush.
    pub was_read: bool,
    /// `None` until its owner opens it. Nothing is removed from it till then.
    pub policy: Option<Policy>,
    /// Retention and compaction leave this offset and all later ones alone.
    pub held_from: Offset,
    pub damage: Option<Damage>,
    /// In the order of their markers.
    pub aborted: VecDeque<Aborted>,
}

impl Log {
    /// The offset at which the segments end and the tail begins.
    pub fn flushed(&self) -> Offset {
        self.segments.back().map_or(self.head.start, |segment| segment.offsets.end)
    }

    pub fn is_spool(&self) -> bool {
        self.policy.is_some_and(|policy| policy.is_spool)
    }

    pub fn open_segment(&self) -> Option<&Segment> {
        self.segments.back().filter(|segment| !segment.closed)
    }

    /// The segment that holds `offset`, which is from the start and before the tail.
    pub fn segment_at(&self, offset: Offset) -> &Segment {
        &self.segments[self.segments.partition_point(|segment| segment.offsets.end <= offset)]
    }

    pub fn span_at(&self, offset: Offset) -> Span {
        self.segment_at(offset).span_at(offset)
    }

    /// The index of the first batch of the tail that ends after `offset`.
    pub fn tail_index(&self, offset: Offset) -> usize {
        self.tail.partition_point(|batch| batch.end <= offset)
    }

    /// The closed segments that retention and compaction may touch.
    pub fn settled(&self) -> impl Iterator<Item = &Segment> {
        let limit = self.held_from.min(self.durable);
        self.segments
            .iter()
            .take_while(move |segment| segment.closed && segment.offsets.end <= limit)
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.len).sum::<u64>() + self.tail_bytes as u64
    }
}
