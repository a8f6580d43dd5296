//! Keeps the latest record of each key: maps the keys that are new since the last pass, then
//! rewrites the closed segments up to where the map ends. Offsets never change.
//!
//! A core runs one pass at a time, in short steps with a pause after each. Segments are replaced
//! from the oldest on, so a crash never leaves an old value without the tombstone that follows it.
//!
//! Aborted records and commit markers go in the first pass that meets them. An abort marker goes in
//! the next, once no reader can be told of its transaction.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use bytes::Bytes;
use hashbrown::HashMap;
use siphasher::sip128::SipHasher13;

use super::read::decode_span;
use super::{Store, Urgency};
use crate::batch::{self, BatchError, Cursor, Offset, Record};
use crate::log::disk::Task;
use crate::log::extent::{Extent, ExtentWriter};
use crate::log::segment::Span;
use crate::log::{Change, FileOutput, LogHead, LogId, Priority, Segment, StorageError};
use crate::time::{Instant, Timestamp};

/// The pause after looking at a step's records, and after copying a batch, for each MiB of it.
const PAUSE: Duration = Duration::from_micros(100);
const PAUSE_FOR_A_MIB: Duration = Duration::from_micros(500);
/// A log remembers when this many passes first saw tombstones.
const TOMBSTONE_TIMES: usize = 32;
/// A stored batch was checked against the real limit when it came in.
const INFLATE_LIMIT: usize = i32::MAX as usize;

#[derive(Debug, Default)]
pub(super) struct Compactions {
    due: BTreeSet<LogId>,
    last: Option<LogId>,
    pass: Option<Box<Pass>>,
    not_before: Instant,
}

impl Compactions {
    pub fn is_working_on(&self, log: LogId) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.log == log)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let can_step = self.pass.as_ref().map_or(!self.due.is_empty(), |pass| pass.io.is_none());
        can_step.then_some(self.not_before)
    }
}

#[derive(Debug)]
enum Io {
    Read(Span),
    Write(Vec<Extent>),
}

/// The segment being written, which will stand for all offsets of those that it replaces.
#[derive(Debug)]
struct Output {
    segment: Segment,
    kept: Vec<u8>,
}

#[derive(Debug)]
struct Pass {
    log: LogId,
    keys: KeyMap,
    /// The marker of each aborted transaction, by its producer and first offset.
    aborted: BTreeMap<(i64, Offset), Offset>,
    is_mapping: bool,
    /// The segments that it works on end here.
    end: Offset,
    /// Where the next span is read.
    next: Offset,
    input: VecDeque<Bytes>,
    /// The batch being looked at, and whether each of its records so far stays.
    current: Option<Cursor>,
    verdicts: Vec<bool>,
    output: Option<Output>,
    io: Option<Io>,
    scratch: Vec<u8>,
}

/// Decides which records stay.
#[derive(Debug)]
struct KeyMap {
    /// Keyed with a secret, so that no producer can make two keys collide.
    hasher: SipHasher13,
    latest: HashMap<u128, Offset>,
    capacity: usize,
    /// The offsets whose keys are in the map.
    mapped: std::ops::Range<Offset>,
    tombstones_expired_before: Offset,
    saw_tombstone: bool,
}

impl KeyMap {
    /// Returns `false`, and ends the mapped range, if the map is full.
    fn add(&mut self, record: &Record<'_>) -> bool {
        let Some(key) = record.key.filter(|_| record.offset >= self.mapped.start) else {
            return true;
        };
        let hash = self.hasher.hash(key).as_u128();
        if self.latest.len() >= self.capacity && !self.latest.contains_key(&hash) {
            self.mapped.end = record.offset;
            return false;
        }
        self.latest.insert(hash, record.offset);
        self.saw_tombstone |= record.value.is_none();
        true
    }

    fn keeps(&self, record: &Record<'_>) -> bool {
        let Some(key) = record.key else { return true };
        let latest = self.latest.get(&self.hasher.hash(key).as_u128());
        let has_expired = record.value.is_none() && record.offset < self.tombstones_expired_before;
        latest.is_none_or(|latest| record.offset >= *latest) && !has_expired
    }
}

impl Pass {
    fn has_input(&self) -> bool {
        self.current.is_some() || !self.input.is_empty()
    }

    /// Maps or judges up to `budget` records, and copies each batch that is then judged whole.
    /// Returns the bytes of those batches.
    fn digest(&mut self, mut budget: usize) -> Result<usize, BatchError> {
        let mut copied = 0;
        while budget > 0 {
            let mut cursor = match self.current.take() {
                Some(cursor) => cursor,
                None if let Some(batch) = batch::take_first(&mut self.input) => {
                    Cursor::new(batch, INFLATE_LIMIT)?
                }
                None => break,
            };
            let (mut has_room, batch) = (true, cursor.batch());
            // What transactions leave behind is not judged by its keys.
            let verdict = match (batch.is_control(), batch.is_among(&self.aborted)) {
                (true, is_listed) => Some(is_listed || batch.next_offset() >= self.end),
                (false, is_aborted) => is_aborted.then_some(false),
            };
            cursor.visit(|record| {
                if self.is_mapping {
                    has_room = verdict.is_some() || self.keys.add(record);
                } else {
                    self.verdicts.push(verdict.unwrap_or_else(|| self.keys.keeps(record)));
                }
                budget -= 1;
                if budget > 0 && has_room {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            if !has_room {
                self.input.clear();
                self.next = self.end;
            } else if !cursor.is_finished() {
                self.current = Some(cursor);
            } else if let Some(Output { kept, .. }) = &mut self.output {
                // The last batch stays even if empty: from it a reader learns that it is at the end.
                let batch = cursor.batch();
                if self.verdicts.contains(&true) || batch.next_offset() >= self.end {
                    let mut verdicts = self.verdicts.iter();
                    batch::retain(&batch, &mut self.scratch, INFLATE_LIMIT, kept, |_| {
                        verdicts.next() != Some(&false)
                    })?;
                }
                self.verdicts.clear();
                copied += batch.total_len();
            }
        }
        Ok(copied)
    }
}

fn expired_before(head: &LogHead, delay: Duration, now: Timestamp) -> Option<Offset> {
    let expired = head.tombstones.iter().take_while(|(_, seen)| *seen + delay <= now);
    expired.last().map(|(offset, _)| *offset)
}

impl Store {
    pub(super) fn consider_compaction(&mut self, id: LogId) {
        if !self.compactions.is_working_on(id) && self.plan_pass(id).is_some() {
            self.compactions.due.insert(id);
        }
    }

    /// The offsets that a pass would map, and where its expired tombstones end, if one is due.
    fn plan_pass(&self, id: LogId) -> Option<(std::ops::Range<Offset>, Offset)> {
        let log = self.logs.get(&id)?;
        let rule =
            log.policy?.compaction.filter(|_| log.damage.is_none() && self.is_available())?;
        let now = self.now.wall;
        let aged = || {
            log.settled().take_while(|segment| {
                rule.least_lag.is_zero() || segment.written + rule.least_lag <= now
            })
        };
        let end = aged().last()?.offsets.end;
        let new = || aged().filter(|segment| segment.offsets.end > log.head.compacted);
        let dirty: u64 = new().map(|segment| segment.len).sum();
        let total: u64 = aged().map(|segment| segment.len).sum();
        let is_overdue = new().next().is_some_and(|oldest| oldest.opened + rule.most_lag <= now);
        let expired = expired_before(&log.head, rule.tombstone_delay, self.now.wall)
            .filter(|expired| *expired <= end);
        let is_due = is_overdue
            || expired.is_some()
            || (dirty > 0 && dirty as f64 >= rule.dirty_ratio * total as f64);
        is_due.then(|| {
            (log.head.compacted.clamp(log.head.start, end)..end, expired.unwrap_or_default())
        })
    }

    fn start_pass(&mut self) -> Option<Box<Pass>> {
        let Compactions { due, last, .. } = &mut self.compactions;
        let log = *due.iter().find(|log| Some(**log) > *last).or(due.first())?;
        due.remove(&log);
        *last = Some(log);
        let (mapped, tombstones_expired_before) = self.plan_pass(log)?;
        let capacity = self.sizes.compaction_keys;
        let bytes: u64 = self.logs[&log].settled().map(|segment| segment.len).sum();
        tracing::info!(%log, bytes, "compaction begins");
        Some(Box::new(Pass {
            log,
            aborted: (self.logs[&log].aborted.iter().filter(|each| each.first < mapped.end))
                .map(|each| ((each.producer, each.first), each.marker))
                .collect(),
            is_mapping: true,
            end: mapped.end,
            next: mapped.start,
            keys: KeyMap {
                hasher: SipHasher13::new_with_keys(self.manifest.salt, self.manifest.run),
                // Sized once, since growing a large table would stall the shard.
                latest: HashMap::with_capacity(capacity.min((mapped.end - mapped.start) as usize)),
                capacity,
                mapped,
                tombstones_expired_before,
                saw_tombstone: false,
            },
            input: VecDeque::new(),
            current: None,
            verdicts: Vec::new(),
            output: None,
            io: None,
            scratch: Vec::new(),
        }))
    }

    pub(super) fn step_compaction(&mut self) {
        if self.compactions.deadline().is_none_or(|due| due > self.now.instant) {
            return;
        }
        let Some(mut pass) = self.compactions.pass.take().or_else(|| self.start_pass()) else {
            return;
        };
        if self.removals.contains(&pass.log) {
            return self.abandon_pass(&pass, &"the log is removed");
        } else if pass.has_input() {
            let copied = match pass.digest(self.sizes.compaction_step) {
                Ok(copied) => copied,
                Err(error) => return self.abandon_pass(&pass, &error),
            };
            let pause = PAUSE + PAUSE_FOR_A_MIB.mul_f64(copied as f64 / f64::from(1 << 20));
            self.compactions.not_before = self.now.instant + pause;
        } else if !self.advance_pass(&mut pass) {
            return;
        }
        self.compactions.pass = Some(pass);
    }

    /// With its input used up, starts the pass's next read or write. Returns `false` at its end.
    fn advance_pass(&mut self, pass: &mut Pass) -> bool {
        let log = &self.logs[&pass.log];
        if pass.is_mapping && pass.next >= pass.end {
            pass.is_mapping = false;
            pass.next = log.head.start;
            pass.end = log.segment_at(pass.keys.mapped.end + -1).offsets.end;
        }
        if let Some(output) = &mut pass.output {
            let limit = log.policy.map_or(0, |policy| policy.segment_bytes);
            let is_complete = pass.next >= pass.end || {
                let following = log.segment_at(pass.next);
                let len = output.segment.len + output.kept.len() as u64;
                following.offsets.start == pass.next && len >= limit / 2
            };
            let is_written = output.segment.offsets.end == pass.next;
            if !is_written && (is_complete || output.kept.len() >= self.sizes.extent) {
                pass.io = Some(self.write_output(output, pass.next));
                return true;
            } else if is_complete && let Some(output) = pass.output.take() {
                self.replace_segments(output.segment);
            }
        }
        if pass.next >= pass.end {
            self.finish_pass(pass);
            return false;
        }
        if !pass.is_mapping && pass.output.is_none() {
            let segment = Segment::new(self.new_segment_id(pass.log), pass.next, self.now.wall);
            pass.output = Some(Output { segment, kept: Vec::new() });
        }
        let span = self.logs[&pass.log].span_at(pass.next);
        self.disk.start(Task::Compact, Priority::Background, [span.read_op()]);
        pass.io = Some(Io::Read(span));
        true
    }

    fn write_output(&mut self, Output { segment, kept }: &mut Output, end: Offset) -> Io {
        let mut writer = ExtentWriter::new(segment.id, segment.offsets.end, kept.len());
        for batch in batch::batches(kept).flatten() {
            writer.push(batch.bytes(), batch.base_offset());
        }
        writer.close(end);
        kept.clear();
        let (bytes, extents) = writer.finish();
        self.space.count(bytes.len());
        self.disk.start(Task::Compact, Priority::Background, segment.append_ops(bytes));
        Io::Write(extents)
    }

    pub(super) fn compaction_io_finished(&mut self, result: Result<FileOutput, StorageError>) {
        let mut pass = self.compactions.pass.take().expect("a pass outlives its I/O");
        let outcome = match pass.io.take().expect("the pass had I/O in flight") {
            Io::Read(span) => decode_span(&span, result).map(|extents| {
                let bodies = extents.into_iter().map(|extent| extent.batches);
                pass.input.extend(bodies.filter(|batches| !batches.is_empty()));
                pass.next = span.offsets.end;
            }),
            Io::Write(extents) => result.map(|_| {
                let output = pass.output.as_mut().expect("a write has an output");
                extents.iter().for_each(|extent| output.segment.add(extent, self.sizes.extent));
            }),
        };
        match outcome {
            Ok(()) if self.is_damaged(pass.log) => self.abandon_pass(&pass, &"it is damaged"),
            Ok(()) => self.compactions.pass = Some(pass),
            Err(error) => {
                self.abandon_pass(&pass, &error);
                if let StorageError::Damaged(damage) = error {
                    self.mark_damaged(pass.log, damage);
                }
            }
        }
    }

    fn replace_segments(&mut self, mut new: Segment) {
        let (id, offsets) = (new.id.log, new.offsets.clone());
        let segments = &mut self.log_mut(id).segments;
        let first = segments.partition_point(|segment| segment.offsets.start < offsets.start);
        let last = segments.partition_point(|segment| segment.offsets.end <= offsets.end);
        (new.opened, new.written) = (segments[first].opened, segments[last - 1].written);
        new.closed = true;
        let change = Change::put(&new.id, &new);
        let replaced: Vec<_> = segments.drain(first..last).collect();
        segments.insert(first, new);
        self.cache.forget(id, offsets);
        self.change(change, Urgency::Interval);
        replaced.iter().for_each(|segment| self.drop_segment(segment.id));
    }

    fn finish_pass(&mut self, Pass { log, keys, end, .. }: &Pass) {
        let now = self.now.wall;
        let head = &mut self.log_mut(*log).head;
        head.compacted = head.compacted.max(keys.mapped.end);
        head.tombstones.retain(|(offset, _)| *offset > keys.tombstones_expired_before);
        if keys.saw_tombstone {
            // Dropping an entry makes its tombstones wait for the next one's time, which is safe.
            if head.tombstones.len() >= TOMBSTONE_TIMES {
                head.tombstones.pop();
            }
            head.tombstones.push((keys.mapped.end, now));
        }
        self.put_head(*log);
        self.forget_aborted_before(*log, *end);
        let bytes: u64 = self.logs[log].settled().map(|segment| segment.len).sum();
        tracing::info!(%log, bytes, "compaction ends");
        self.apply_retention(*log);
        self.consider_compaction(*log);
    }

    fn abandon_pass(&mut self, pass: &Pass, reason: &dyn std::fmt::Display) {
        tracing::warn!(log = %pass.log, "compaction gave up for now: {reason}");
        self.discards.extend(pass.output.as_ref().map(|output| output.segment.file()));
    }
}
