//! Moves a log's tail into its open segment: one synced write, then an entry in the table.
//!
//! A log has one flush in flight. A direct batch is durable only through its flush, so that one is
//! urgent; the others run behind the journal, in the background.

use std::collections::{BTreeMap, VecDeque};

use super::{Store, Urgency};
use crate::buffer::BLOCK;
use crate::log::disk::Task;
use crate::log::extent::{Extent, ExtentWriter};
use crate::log::state::{Flushing, Log};
use crate::log::{Change, Damage, LogId, Priority, Segment};

const URGENT_IN_FLIGHT: usize = 16;
const BACKGROUND_IN_FLIGHT: usize = 8;
/// One write holds at most this many times the size that starts a flush, or else a single batch.
const LARGEST_WRITE: usize = 4;

#[derive(Debug)]
struct InFlight {
    priority: Priority,
    /// A new segment, if the log had no open one.
    opens: Option<Segment>,
    extents: Vec<Extent>,
}

#[derive(Debug, Default)]
pub(super) struct Flushes {
    urgent: VecDeque<LogId>,
    background: VecDeque<LogId>,
    in_flight: BTreeMap<LogId, InFlight>,
}

impl Flushes {
    fn next(&mut self, priority: Priority) -> Option<LogId> {
        let (queue, limit) = match priority {
            Priority::Urgent => (&mut self.urgent, URGENT_IN_FLIGHT),
            Priority::Background => (&mut self.background, BACKGROUND_IN_FLIGHT),
        };
        let running = self.in_flight.values().filter(|flush| flush.priority == priority);
        queue.pop_front_if(|_| running.count() < limit)
    }
}

impl Store {
    /// Whether the log takes records faster than its flushes write them. It has one in flight, so a
    /// longer tail would not make them faster.
    pub fn outruns_flushes(&self, id: LogId) -> bool {
        self.logs.get(&id).is_some_and(|log| log.tail_bytes > 2 * LARGEST_WRITE * self.sizes.flush)
    }

    /// Queues a flush of the log if it needs one, or else closes its segment if that is wanted.
    pub(super) fn consider_flush(&mut self, id: LogId) {
        let log = self.logs.get_mut(&id).expect("only an open log is flushed");
        // A spool waits longer, since consumers that keep up leave it nothing to write.
        let enough = self.sizes.flush * if log.is_spool() { LARGEST_WRITE } else { 1 };
        let is_wanted = log.tail_bytes >= enough.min(segment_limit(log) as usize)
            || log.flushed() < log.flush_to;
        match log.flushing {
            Flushing::No | Flushing::Queued if log.staged < log.next => {
                log.flushing = Flushing::QueuedUrgently;
                self.flushes.urgent.push_back(id);
            }
            Flushing::No if is_wanted => {
                log.flushing = Flushing::Queued;
                self.flushes.background.push_back(id);
            }
            _ => {}
        }
        let is_free = log.flushing != Flushing::InFlight && log.flushed() >= log.flush_to;
        if is_free && std::mem::take(&mut log.wants_closing) {
            self.close_segment(id);
        }
    }

    fn close_segment(&mut self, id: LogId) {
        if let Some(segment) =
            self.log_mut(id).segments.back_mut().filter(|segment| !segment.closed)
        {
            segment.closed = true;
            let change = Change::put(&segment.id, segment);
            self.change(change, Urgency::Interval);
        }
    }

    pub(super) fn start_flushes(&mut self) {
        for (priority, queued) in
            [(Priority::Urgent, Flushing::QueuedUrgently), (Priority::Background, Flushing::Queued)]
        {
            while let Some(id) = self.flushes.next(priority) {
                // A log that became urgent left its entry in the other queue.
                if self.logs.get(&id).is_some_and(|log| log.flushing == queued) {
                    self.start_flush(id, priority);
                }
            }
        }
    }

    fn start_flush(&mut self, id: LogId, priority: Priority) {
        // A damaged log's tail must still leave the journal, but never into a file in doubt.
        if self.logs[&id].damage.is_some() {
            self.close_segment(id);
        }
        let opens = self.logs[&id].open_segment().is_none().then(|| {
            let segment = self.new_segment_id(id);
            Segment::new(segment, self.logs[&id].flushed(), self.logs[&id].tail_since)
        });
        let log = &self.logs[&id];
        let segment = opens.as_ref().or(log.open_segment()).expect("one is open or being opened");

        let mut room = segment_limit(log).saturating_sub(segment.len) as usize;
        // With tiny segments, one file for each would never catch up with a long tail.
        if log.tail_bytes > LARGEST_WRITE * self.sizes.flush {
            room = room.max(self.sizes.flush);
        }
        let (mut count, mut len) = (0, 0);
        for batch in &log.tail {
            if count > 0 && len >= room.min(LARGEST_WRITE * self.sizes.flush) {
                break;
            }
            (count, len) = (count + 1, len + batch.bytes.len());
        }
        let extent_len = self.extent_len(log);
        let padding = (len / extent_len + 1).min(count) * 2 * BLOCK;
        let mut writer = ExtentWriter::new(segment.id, log.flushed(), len + padding);
        for (index, batch) in log.tail.iter().take(count).enumerate() {
            writer.push(&batch.bytes, batch.base);
            if writer.open_len() >= extent_len || index + 1 == count {
                writer.close(batch.end);
            }
        }
        let (bytes, extents) = writer.finish();
        self.disk.start(Task::Flush(id), priority, segment.append_ops(bytes));
        self.flushes.in_flight.insert(id, InFlight { priority, opens, extents });
        self.log_mut(id).flushing = Flushing::InFlight;
    }

    fn extent_len(&self, log: &Log) -> usize {
        const SPOOL_EXTENT: usize = 64 << 10;
        if log.is_spool() { self.sizes.extent.min(SPOOL_EXTENT) } else { self.sizes.extent }
    }

    pub(super) fn flush_lost_its_file(&mut self, id: LogId) {
        let flush = self.flushes.in_flight.remove(&id).expect("the flush was in flight");
        let log = self.log_mut(id);
        log.flushing = Flushing::No;
        // A new segment held nothing yet, so nothing is lost with it.
        if let (None, Some(segment)) = (flush.opens, log.open_segment()) {
            let file = segment.file();
            self.mark_damaged(id, Damage::Missing(file));
        }
        self.consider_flush(id);
    }

    pub(super) fn flush_finished(&mut self, id: LogId) {
        let flush = self.flushes.in_flight.remove(&id).expect("the flush was in flight");
        let extent_len = self.extent_len(&self.logs[&id]);
        let log = self.logs.get_mut(&id).expect("a log outlives its flush");
        let (limit, is_spool) = (segment_limit(log), log.is_spool());
        log.flushing = Flushing::No;
        log.segments.extend(flush.opens);
        let segment = log.segments.back_mut().expect("the flush had a segment");
        flush.extents.iter().for_each(|extent| segment.add(extent, extent_len));
        // Most of a spool is either delivered as it comes, or not for a long time.
        if std::mem::take(&mut log.was_read) || !is_spool {
            self.cache.insert(id, flush.extents, is_spool);
        }
        (segment.written, segment.closed) = (self.now.wall, segment.len >= limit);
        let (flushed, closed) = (segment.offsets.end, segment.closed);
        let change = Change::put(&segment.id, segment);
        self.change(change, Urgency::Interval);
        self.stage_tail(id, flushed);

        let log = self.logs.get_mut(&id).expect("a log outlives its flush");
        let len: usize = log.tail.drain(..log.tail_index(flushed)).map(|b| b.bytes.len()).sum();
        log.tail.shrink_to(2 * log.tail.len());
        log.tail_since = self.now.wall;
        log.tail_bytes -= len;
        self.tail_bytes -= len;
        self.consider_flush(id);
        if closed {
            self.apply_retention(id);
        }
    }
}

/// A limit on the log's size is kept to within a quarter, however large its segments may be.
fn segment_limit(log: &Log) -> u64 {
    const SMALLEST_QUARTER: u64 = 1 << 20;
    log.policy.map_or(u64::MAX, |policy| {
        let quarter = policy.max_bytes.map_or(u64::MAX, |bytes| (bytes / 4).max(SMALLEST_QUARTER));
        policy.segment_bytes.min(quarter)
    })
}
