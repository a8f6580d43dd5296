//! Reads batches from the tail or the cache, and loads the spans that are in neither.
//!
//! Only synced offsets are shown, and no byte from a segment before its checksum has held.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::{Event, Store};
use crate::batch::{self, NO_TIMESTAMP, Offset};
use crate::log::disk::Task;
use crate::log::extent::Extent;
use crate::log::segment::Span;
use crate::log::state::header_of;
use crate::log::{Damage, FileName, FileOutput, LogId, Priority, SegmentId, StorageError};

const LOADS_IN_FLIGHT: usize = 4;
/// How far a log is read ahead, in loads of the size of an extent. One load is left for others.
const LOADS_AHEAD: usize = LOADS_IN_FLIGHT - 1;

#[derive(Debug)]
pub enum Read {
    /// Each chunk is one or more whole batches. `next` is where to read on.
    Ready {
        chunks: Vec<Bytes>,
        next: Offset,
    },
    /// Ask again after the log's next event.
    Loading,
    OutOfRange,
    Damaged,
}

#[derive(Debug, Default)]
pub(super) struct Loads {
    in_flight: Vec<Span>,
    /// Logs whose readers found too many loads in flight.
    waiting: VecDeque<LogId>,
}

impl Store {
    /// Whole batches from the one that holds `from`: up to `max_bytes`, but at least one unless
    /// that is zero.
    pub fn read(&mut self, id: LogId, from: Offset, max_bytes: usize) -> Read {
        self.read_before(id, from..Offset(i64::MAX), max_bytes)
    }

    /// The same, stopping at the end of `offsets`, which is where a batch begins.
    pub fn read_before(&mut self, id: LogId, offsets: Range<Offset>, max_bytes: usize) -> Read {
        self.log_mut(id).was_read = true;
        let log = &self.logs[&id];
        let (from, limit) = (offsets.start, offsets.end.min(log.durable));
        if log.damage.is_some() {
            return Read::Damaged;
        } else if from < log.head.start || from > log.next {
            return Read::OutOfRange;
        }
        let (mut chunks, mut next, mut len) = (Vec::new(), from, 0);
        while next < limit && len < max_bytes {
            let (source, end) = if next >= log.flushed() {
                let batch = &log.tail[log.tail_index(next)];
                (&batch.bytes, batch.end)
            } else if let Some(extent) = self.cache.get(id, next) {
                (&extent.batches, extent.offsets.end)
            } else {
                // With something to give, this reads ahead for the reader's next call.
                self.load(log.span_at(next), chunks.is_empty());
                return if chunks.is_empty() {
                    Read::Loading
                } else {
                    Read::Ready { chunks, next }
                };
            };
            let (mut taken, mut is_last) = (0..0, false);
            for batch in batch::batches(source).flatten() {
                let size = batch.total_len();
                if batch.next_offset() <= next {
                    taken = taken.end + size..taken.end + size;
                } else if batch.next_offset() > limit || (len > 0 && len + size > max_bytes) {
                    is_last = true;
                    break;
                } else {
                    (taken.end, len, next) = (taken.end + size, len + size, batch.next_offset());
                }
            }
            chunks.extend((!taken.is_empty()).then(|| source.slice(taken)));
            if is_last {
                break;
            }
            next = end;
        }
        Read::Ready { chunks, next }
    }

    /// Loads what follows `from`, for a reader that will want all of it. A spool's extents are short,
    /// so several are read at once.
    pub fn read_ahead(&mut self, id: LogId, mut from: Offset) {
        let most = self.sizes.extent as u64;
        let mut left = (LOADS_AHEAD as u64 * most).min(self.sizes.cache as u64 / 4);
        while let log = &self.logs[&id]
            && (log.head.start..log.flushed()).contains(&from)
            && log.damage.is_none()
            && self.loads.in_flight.len() < LOADS_AHEAD
        {
            let (len, end) = match (self.cache.get(id, from), self.loads.covering(id, from)) {
                (Some(extent), _) => (extent.len_on_disk() as u64, extent.offsets.end),
                (None, Some(span)) => (span.len(), span.offsets.end),
                (None, None) if left < most => return,
                (None, None) => {
                    let span = log.segment_at(from).spans_from(from, most);
                    let (len, end) = (span.len(), span.offsets.end);
                    self.load(span, false);
                    (len, end)
                }
            };
            let Some(rest) = left.checked_sub(len) else { return };
            (left, from) = (rest, end);
        }
    }

    /// An offset at or before the first record with a timestamp of `time` or later.
    pub fn offset_near(&self, id: LogId, time: i64) -> Offset {
        let log = &self.logs[&id];
        let found = log.segments.iter().find_map(|segment| segment.first_offset_from(time));
        found.unwrap_or(log.flushed()).min(log.durable)
    }

    pub fn max_timestamp(&self, id: LogId) -> i64 {
        let log = &self.logs[&id];
        let tail = log.tail.iter().take(log.tail_index(log.durable));
        (log.segments.iter().map(|segment| segment.max_timestamp()))
            .chain(tail.map(|batch| header_of(&batch.bytes).max_timestamp()))
            .fold(NO_TIMESTAMP, i64::max)
    }

    fn load(&mut self, span: Span, is_awaited: bool) {
        let (segment, position) = (span.segment, span.bytes.start);
        let holds_it = |other: &Span| other.segment == segment && other.bytes.contains(&position);
        if self.loads.in_flight.iter().any(holds_it) {
            return;
        }
        if self.loads.in_flight.len() < LOADS_IN_FLIGHT {
            let task = Task::Load { segment, position };
            self.disk.start(task, Priority::Background, [span.read_op()]);
            self.loads.in_flight.push(span);
        } else if is_awaited && !self.loads.waiting.contains(&segment.log) {
            self.loads.waiting.push_back(segment.log);
        }
    }

    pub(super) fn load_finished(
        &mut self,
        segment: SegmentId,
        position: u64,
        result: Result<FileOutput, StorageError>,
    ) {
        let index = self.loads.position(segment, position).expect("the load was in flight");
        let span = self.loads.in_flight.swap_remove(index);
        let id = segment.log;
        // Retention or compaction may have taken the segment meanwhile.
        let log = &self.logs[&id];
        let offset = span.offsets.start;
        let is_current = offset >= log.head.start && log.segment_at(offset).id == segment;
        // Readers that have waited longer get the free place before this log's own can read ahead.
        self.events.extend(self.loads.waiting.pop_front().map(Event::Loaded));
        match is_current.then(|| decode_span(&span, result)) {
            None => self.events.push_back(Event::Loaded(id)),
            Some(Ok(extents)) => {
                self.cache.insert(id, extents, log.is_spool());
                self.events.push_back(Event::Loaded(id));
            }
            Some(Err(StorageError::Damaged(damage))) => self.mark_damaged(id, damage),
            Some(Err(error)) => {
                tracing::error!("{error}");
                self.events.push_back(Event::Unreadable(id));
            }
        }
    }

    /// Calls on the next waiting log while there is room for its load.
    pub(super) fn wake_waiting_reader(&mut self) -> Option<Event> {
        let has_room = self.loads.in_flight.len() < LOADS_IN_FLIGHT;
        self.loads.waiting.pop_front_if(|_| has_room).map(Event::Loaded)
    }
}

impl Loads {
    pub fn is_reading(&self, log: LogId) -> bool {
        self.in_flight.iter().any(|span| span.segment.log == log)
    }

    fn covering(&self, log: LogId, offset: Offset) -> Option<&Span> {
        self.in_flight.iter().find(|span| span.segment.log == log && span.offsets.contains(&offset))
    }

    fn position(&self, segment: SegmentId, position: u64) -> Option<usize> {
        self.in_flight
            .iter()
            .position(|span| (span.segment, span.bytes.start) == (segment, position))
    }
}

pub(super) fn decode_span(
    span: &Span,
    result: Result<FileOutput, StorageError>,
) -> Result<Vec<Extent>, StorageError> {
    match result {
        Ok(FileOutput::Bytes(bytes)) => Ok(span.decode(&bytes)?),
        Ok(other) => unreachable!("a read gives bytes, not {other:?}"),
        Err(error) if error.is_not_found() => {
            Err(Damage::Missing(FileName::Segment(span.segment)).into())
        }
        Err(error) => Err(error),
    }
}
