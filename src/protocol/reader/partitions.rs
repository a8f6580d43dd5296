//! One reader's way through the partitions of its stream: what it asks of them, and what it makes
//! of their answers.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::lanes::{Fetched, Lanes, Step};
use super::member::Member;
use super::watches::Watches;
use super::{Place, Progress, ReadError, ReaderId, Sink, Start, Taken, token};
use crate::batch::{self, Cursor, Offset, Record, Source};
use crate::engine::group::GroupResult;
use crate::engine::stream::{Catalog, PartitionId, Stream, StreamError, record};
use crate::engine::{Isolation, Located, PartitionRequest, Position, Records, Request};
use crate::message::{Delivery, Encodings};
use crate::protocol::{self, Context};
use crate::time::{Instant, earliest};

/// What one read asks for. It gets a whole batch even if that is more.
const READ_LEN: usize = 64 << 10;
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// What things count for in a turn's budget, beside the bytes that they copy.
const RECORD_COST: usize = 128;
const REQUEST_COST: usize = 1 << 10;
const SEARCH_COST: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Reader<T> {
    pub id: ReaderId,
    pub consumer: T,
    pub stream: Arc<Stream>,
    /// The one partition that it reads, unless it reads all.
    only: Option<u32>,
    start: Start,
    lanes: Lanes,
    /// Partitions whose start is not yet known. None is read before all are.
    unplaced: usize,
    /// If it reads for a group.
    pub member: Option<Box<Member>>,
    /// A read failed, and nothing is asked before then.
    retry_at: Option<Instant>,
    /// However often that is asked for, it costs one pass over the partitions.
    is_to_seek_end: bool,
}

impl<T> Reader<T> {
    pub fn new(
        id: ReaderId,
        stream: Arc<Stream>,
        only: Option<u32>,
        start: Start,
        consumer: T,
    ) -> Self {
        let indexes = only.map_or(0..stream.definition.partitions, |index| index..index + 1);
        // A search by time falls back on the end. That is found first, so nothing slips between.
        let position = if start == Start::First { Position::Start } else { Position::End };
        let (unplaced, mut lanes) = (indexes.len(), Lanes::default());
        lanes.grow(indexes.end);
        indexes.for_each(|index| lanes.schedule(index, Step::Locate(position)));
        Self {
            id,
            consumer,
            stream,
            only,
            start,
            lanes,
            unplaced,
            member: None,
            retry_at: None,
            is_to_seek_end: false,
        }
    }

    /// How many it may read.
    pub fn partitions(&self) -> u32 {
        self.only.map_or(self.stream.definition.partitions, |_| 1)
    }

    /// Stands for finding the start.
    pub fn resume(&mut self, Progress(offsets): &Progress) {
        self.lanes = Lanes::default();
        self.lanes.grow(self.stream.definition.partitions);
        (0..self.lanes.len()).zip(offsets).for_each(|(index, at)| *self.lanes.next(index) = *at);
        self.begin(Step::Read);
    }

    fn begin(&mut self, step: Step) {
        self.unplaced = 0;
        let starts = (0..self.lanes.len()).map(|index| self.lanes.read_from(index)).collect();
        if let Some(member) = &mut self.member {
            member.starts = Some(Progress(starts));
            return;
        }
        for (index, start) in (0..).zip(starts).skip(self.only.unwrap_or(0) as usize) {
            self.lanes.open(index, start);
            self.lanes.schedule(index, step);
        }
    }

    fn is_placed(&self) -> bool {
        self.unplaced == 0 && self.member.as_ref().is_none_or(|member| member.is_inside())
    }

    pub fn progress(&self) -> Option<Progress> {
        self.is_placed().then(|| match self.member.as_ref().and_then(|it| it.starts.as_ref()) {
            Some(starts) => starts.clone(),
            None => Progress((0..self.lanes.len()).map(|at| self.lanes.progress(at)).collect()),
        })
    }

    pub fn finish(&mut self, place: Place) {
        self.lanes.finish(place.partition, place.offset);
        self.member.iter_mut().for_each(|it| it.check_drained(place.partition, &self.lanes));
    }

    pub fn release(&mut self, place: Place) {
        self.lanes.release(place.partition, place.offset);
        self.member.iter_mut().for_each(|it| it.check_drained(place.partition, &self.lanes));
    }

    pub fn ahead(&self) -> usize {
        self.lanes.ahead()
    }

    pub fn seek_end(&mut self) {
        self.is_to_seek_end = true;
    }

    pub fn is_at_end(&self) -> bool {
        self.is_placed() && !self.is_to_seek_end && self.lanes.is_at_end()
    }

    pub fn has_records(&self) -> bool {
        self.lanes.has_records()
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.retry_at, self.member.as_ref().and_then(|it| it.deadline(&self.lanes)))
    }

    /// Does what is due, short of asking the partitions.
    pub fn tend(&mut self, cx: &mut Context<'_>) {
        self.follow(cx.catalog);
        if std::mem::take(&mut self.is_to_seek_end) {
            self.lanes.seek_end();
        }
        self.retry_at.take_if(|due| *due <= cx.now.instant);
        self.member.iter_mut().for_each(|member| member.speak(&mut self.lanes, cx));
    }

    /// Returns whether this has placed it.
    pub fn hear_group(&mut self, result: GroupResult, now: Instant) -> Result<bool, ReadError> {
        self.member.as_mut().map_or(Ok(false), |member| member.hear(result, &mut self.lanes, now))
    }

    pub fn close(mut self, watches: &mut Watches, cx: &mut Context<'_>) {
        watches.forget(self.stream.id(), self.id, cx);
        self.member.iter_mut().for_each(|member| member.leave(&mut self.lanes, cx));
    }

    /// Follows a change to its stream. New partitions are read from their start.
    fn follow(&mut self, catalog: &Catalog) {
        let Some(stream) = catalog.by_id(self.stream.id()).filter(|_| self.unplaced == 0) else {
            return;
        };
        if !Arc::ptr_eq(stream, &self.stream) {
            let count = self.only.map_or(stream.definition.partitions, |index| index + 1);
            let added = self.lanes.len()..count;
            self.lanes.grow(added.end);
            if self.member.is_none() {
                added.for_each(|index| self.lanes.open(index, Offset(0)));
            }
            self.stream = stream.clone();
        }
    }

    /// Takes the next step that is due, and returns its cost.
    pub fn ask(&mut self, watches: &mut Watches, cx: &mut Context<'_>) -> Option<usize> {
        if self.retry_at.is_some() || (self.unplaced == 0 && !self.is_placed()) {
            return None;
        }
        let (index, step) = self.lanes.pop_due()?;
        let id = PartitionId { stream: self.stream.id(), index };
        let from = self.lanes.read_from(index);
        let request = match step {
            Step::Locate(position) => PartitionRequest::Locate(position, Isolation::Filtered),
            Step::Read => {
                PartitionRequest::Read { from, max_bytes: READ_LEN, isolation: Isolation::Filtered }
            }
            Step::Watch => {
                watches.add(id, self.id, from, cx);
                return Some(REQUEST_COST);
            }
        };
        cx.requests.push((token(self.id.0, index), Request::Partition(id, request)));
        Some(if matches!(step, Step::Locate(Position::Time(_))) {
            SEARCH_COST
        } else {
            REQUEST_COST
        })
    }

    /// Returns whether this has placed it.
    pub fn located(&mut self, index: u32, found: Option<Located>) -> Result<bool, ReadError> {
        let step = self.lanes.answered(index);
        let next = self.lanes.next(index);
        *next = found.map_or(*next, |found| found.offset);
        match self.start {
            Start::Time(time) if step == Some(Step::Locate(Position::End)) && next.0 > 0 => {
                self.lanes.schedule(index, Step::Locate(Position::Time(time)));
                return Ok(false);
            }
            Start::Offset(offset) if offset > *next => return Err(ReadError::PastEnd(*next)),
            Start::Offset(offset) => *next = offset,
            Start::Last => *next = Offset(0.max(next.0 - 1)),
            Start::First | Start::Next | Start::Time(_) => {}
        }
        self.unplaced -= 1;
        if self.unplaced == 0 {
            self.begin(if self.start == Start::Next { Step::Watch } else { Step::Read });
        }
        Ok(self.is_placed())
    }

    pub fn read(
        &mut self,
        index: u32,
        result: Result<Records, StreamError>,
        now: Instant,
    ) -> Result<(), ReadError> {
        if self.lanes.answered(index).is_none() {
            return Ok(());
        }
        match result {
            Ok(Records { chunks, next, stable: end, .. }) if chunks.is_empty() => {
                self.lanes.go_on(index, next, end)
            }
            Ok(Records { chunks, next, stable: end, .. }) => {
                let chunks = chunks.into();
                self.lanes.keep(Fetched { index, current: None, chunks, next, end });
            }
            // A repair has shortened the partition, or a group's offset is past its end.
            Err(StreamError::OutOfRange { end, .. }) if self.lanes.read_from(index) > end => {
                self.lanes.forget(index);
                *self.lanes.next(index) = end;
                self.lanes.go_on(index, end, end);
            }
            // Retention has overtaken the reader.
            Err(StreamError::OutOfRange { start, end }) => self.lanes.go_on(index, start, end),
            // A group may grant a new partition before this core has heard of it.
            Err(error)
                if error == StreamError::DiskUnavailable
                    || (error == StreamError::NoSuchPartition
                        && index >= self.stream.definition.partitions) =>
            {
                self.retry_at = Some(now + RETRY_AFTER);
                self.lanes.schedule(index, Step::Read);
            }
            Err(error) => return Err(ReadError::Partition(index, error)),
        }
        Ok(())
    }

    pub fn wake(&mut self, index: u32) {
        self.lanes.wake(index);
    }

    /// Offers the records of one batch while there is room and budget. Returns whether it
    /// reached the batch's end.
    pub fn offer(
        &mut self,
        sink: &mut impl Sink<T>,
        budget: &mut usize,
        encodings: &mut Encodings,
        cx: &mut Context<'_>,
    ) -> Result<bool, ReadError> {
        let mut native = Vec::new();
        if let Some((partition, copy, source)) = self.lanes.claim_copy() {
            *budget = budget.saturating_sub(RECORD_COST + copy.size());
            let record = copy.record();
            self.present((partition, &record, source), sink, (encodings, &mut native), cx);
            self.lanes.copy_if_wanted(partition, &record, source);
            self.lanes.mark_moved(partition);
            return Ok(self.lanes.fetched.front().is_none_or(|it| it.current.is_none()));
        }
        let Some(fetched) = self.lanes.fetched.front_mut() else { return Ok(true) };
        let (partition, environment) = (fetched.index, cx.environment);
        let damaged = |_| ReadError::Partition(partition, StreamError::Damaged);
        let mut cursor = match fetched.current.take() {
            Some(cursor) => cursor,
            None => {
                let batch = batch::take_first(&mut fetched.chunks).expect("a read has a batch");
                Cursor::new(batch, environment.limits.inflated_batch).map_err(damaged)?
            }
        };
        *budget = budget.saturating_sub(RECORD_COST);
        let source = cursor.batch().source();
        self.lanes.mark_moved(partition);
        let visited = cursor.visit(|record| {
            *budget = budget.saturating_sub(RECORD_COST + record.bytes().len());
            if self.lanes.claim(partition, record.offset) {
                self.present((partition, record, source), sink, (encodings, &mut native), cx);
            }
            self.lanes.copy_if_wanted(partition, record, source);
            let may_go_on = *budget > 0 && sink.has_room(&self.consumer, cx);
            if may_go_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        visited.map_err(damaged)?;
        if !cursor.is_finished() {
            self.lanes.fetched[0].current = Some(cursor);
            return Ok(false);
        }
        if let Some(used) = self.lanes.fetched.pop_front_if(|fetched| fetched.chunks.is_empty()) {
            self.lanes.go_on(partition, used.next, used.end);
        }
        Ok(true)
    }

    #[inline]
    fn present(
        &mut self,
        (partition, record, source): (u32, &Record<'_>, Source),
        sink: &mut impl Sink<T>,
        (encodings, native): (&mut Encodings, &mut Vec<u8>),
        cx: &mut Context<'_>,
    ) {
        let topic = record::topic_of(record, &self.stream, source);
        let (message, describe) =
            record::stored(record, &topic, (&self.stream, partition), source, native);
        let delivery = Delivery::new(&message, describe.unwrap_or(protocol::describe), encodings);
        if sink.wants(&self.consumer, &delivery)
            && delivery.expires_at().is_none_or(|expiry| expiry >= cx.now.wall)
        {
            let place = Place { reader: self.id, partition, offset: record.offset };
            let taken = sink.take(&self.consumer, place, &delivery, cx);
            if taken == Taken::Unacknowledged {
                self.lanes.await_client(partition, record.offset);
            }
            cx.environment.tally.delivery(taken != Taken::Dropped, delivery.omitted());
        }
    }
}
