//! One reader's way through the partitions of its stream.
//!
//! Each partition is in one place at a time: due for a step, asked, fetched, or watched. It goes
//! to the back of the queue after each read, so none can starve another.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::watches::Watches;
use super::{Place, Progress, ReadError, ReaderId, Sink, Start, Taken, token};
use crate::batch::{self, Cursor, Offset};
use crate::engine::stream::{Catalog, PartitionId, Stream, StreamError, record};
use crate::engine::{Isolation, Located, PartitionRequest, Position, Records, Request};
use crate::message::{Delivery, Encodings};
use crate::protocol::Context;
use crate::time::Instant;

/// What one read asks for. It gets a whole batch even if that is more.
const READ_LEN: usize = 64 << 10;
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// What things count for in a turn's budget, beside the bytes that they copy.
const RECORD_COST: usize = 128;
const REQUEST_COST: usize = 1 << 10;
const SEARCH_COST: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Locate(Position),
    Read,
    Watch,
}

#[derive(Debug)]
struct Fetched {
    index: u32,
    current: Option<Cursor>,
    chunks: VecDeque<Bytes>,
    next: Offset,
    end: Offset,
}

#[derive(Debug)]
pub(super) struct Reader<T> {
    pub id: ReaderId,
    pub consumer: T,
    pub stream: Arc<Stream>,
    start: Start,
    /// For each partition, the first offset that has not been offered.
    next: Vec<Offset>,
    unacknowledged: BTreeSet<(u32, Offset)>,
    /// Partitions whose start is not yet known. None is read before all are.
    unplaced: usize,
    due: VecDeque<(u32, Step)>,
    asked: Vec<(u32, Step)>,
    fetched: VecDeque<Fetched>,
    /// A read failed, and nothing is asked before then.
    pub retry_at: Option<Instant>,
}

impl<T> Reader<T> {
    pub fn new(id: ReaderId, stream: Arc<Stream>, start: Start, consumer: T) -> Self {
        let count = stream.definition.partitions;
        // A search by time falls back on the end. That is found first, so nothing slips between.
        let position = if start == Start::First { Position::Start } else { Position::End };
        Self {
            id,
            consumer,
            stream,
            start,
            next: vec![Offset(0); count as usize],
            unacknowledged: BTreeSet::new(),
            unplaced: count as usize,
            due: (0..count).map(|index| (index, Step::Locate(position))).collect(),
            asked: Vec::new(),
            fetched: VecDeque::new(),
            retry_at: None,
        }
    }

    /// Stands for finding the start.
    pub fn resume(&mut self, Progress(offsets): &Progress) {
        self.next.iter_mut().zip(offsets).for_each(|(next, offset)| *next = *offset);
        self.begin(Step::Read);
    }

    fn begin(&mut self, step: Step) {
        self.unplaced = 0;
        self.due.clear();
        self.due.extend((0..self.stream.definition.partitions).map(|index| (index, step)));
    }

    pub fn progress(&self) -> Option<Progress> {
        let lowest = |(index, next): (u32, &Offset)| {
            let mut open = self.unacknowledged.range((index, Offset(0))..(index, *next));
            open.next().map_or(*next, |(_, offset)| *offset)
        };
        (self.unplaced == 0).then(|| Progress((0..).zip(&self.next).map(lowest).collect()))
    }

    pub fn finish(&mut self, place: Place) {
        self.unacknowledged.remove(&(place.partition, place.offset));
    }

    /// Requests that are unanswered, and reads that are not used up.
    pub fn ahead(&self) -> usize {
        self.asked.len() + self.fetched.len()
    }

    pub fn has_records(&self) -> bool {
        !self.fetched.is_empty()
    }

    /// Follows a change to its stream. New partitions are read from their start.
    pub fn follow(&mut self, catalog: &Catalog) {
        let Some(stream) = catalog.by_id(self.stream.id()).filter(|_| self.unplaced == 0) else {
            return;
        };
        if !Arc::ptr_eq(stream, &self.stream) {
            let added = self.stream.definition.partitions..stream.definition.partitions;
            self.next.resize(added.end as usize, Offset(0));
            self.due.extend(added.map(|index| (index, Step::Read)));
            self.stream = stream.clone();
        }
    }

    /// Takes the next step that is due, and returns its cost.
    pub fn ask(&mut self, watches: &mut Watches, cx: &mut Context<'_>) -> Option<usize> {
        let (index, step) = self.due.pop_front_if(|_| self.retry_at.is_none())?;
        let id = PartitionId { stream: self.stream.id(), index };
        let from = self.next[index as usize];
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
        self.asked.push((index, step));
        cx.requests.push((token(self.id.0, index), Request::Partition(id, request)));
        Some(if matches!(step, Step::Locate(Position::Time(_))) {
            SEARCH_COST
        } else {
            REQUEST_COST
        })
    }

    fn answered(&mut self, index: u32) -> Option<Step> {
        let at = self.asked.iter().position(|(asked, _)| *asked == index)?;
        Some(self.asked.swap_remove(at).1)
    }

    /// Returns whether this was the last start to be found.
    pub fn located(&mut self, index: u32, found: Option<Located>) -> Result<bool, ReadError> {
        let step = self.answered(index);
        let next = &mut self.next[index as usize];
        *next = found.map_or(*next, |found| found.offset);
        match self.start {
            Start::Time(time) if step == Some(Step::Locate(Position::End)) && next.0 > 0 => {
                self.due.push_back((index, Step::Locate(Position::Time(time))));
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
        Ok(self.unplaced == 0)
    }

    pub fn read(
        &mut self,
        index: u32,
        result: Result<Records, StreamError>,
        now: Instant,
    ) -> Result<(), ReadError> {
        self.answered(index);
        match result {
            Ok(Records { chunks, next, stable: end, .. }) if chunks.is_empty() => {
                self.go_on(index, next, end)
            }
            Ok(Records { chunks, next, stable: end, .. }) => {
                let chunks = chunks.into();
                self.fetched.push_back(Fetched { index, current: None, chunks, next, end });
            }
            // Retention has overtaken the reader, or a repair has shortened the partition.
            Err(StreamError::OutOfRange { start, end }) => {
                self.go_on(index, self.next[index as usize].min(end).max(start), end);
            }
            Err(StreamError::DiskUnavailable) => {
                self.retry_at = Some(now + RETRY_AFTER);
                self.wake(index);
            }
            Err(error) => return Err(ReadError::Partition(index, error)),
        }
        Ok(())
    }

    fn go_on(&mut self, index: u32, next: Offset, end: Offset) {
        self.next[index as usize] = next;
        self.due.push_back((index, if next < end { Step::Read } else { Step::Watch }));
    }

    pub fn wake(&mut self, index: u32) {
        self.due.push_back((index, Step::Read));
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
        let Some(fetched) = self.fetched.front_mut() else { return Ok(true) };
        let (reader, partition, environment) = (self.id, fetched.index, cx.environment);
        let damaged = |_| ReadError::Partition(partition, StreamError::Damaged);
        let mut cursor = match fetched.current.take() {
            Some(cursor) => cursor,
            None => {
                let batch = batch::take_first(&mut fetched.chunks).expect("a read has a batch");
                Cursor::new(batch, environment.limits.inflated_batch).map_err(damaged)?
            }
        };
        *budget = budget.saturating_sub(RECORD_COST);
        let (next, source) = (&mut self.next[partition as usize], cursor.batch().source());
        let visited = cursor.visit(|record| {
            *budget = budget.saturating_sub(RECORD_COST + record.bytes().len());
            if record.offset >= *next {
                *next = record.offset + 1;
                let topic = record::topic_of(record, &self.stream, source);
                let (message, describe) =
                    record::stored(record, &topic, (&self.stream, partition), source);
                let delivery = Delivery::new(&message, describe, encodings);
                if sink.wants(&self.consumer, &message)
                    && delivery.expires_at().is_none_or(|expiry| expiry >= cx.now.wall)
                {
                    let place = Place { reader, partition, offset: record.offset };
                    let taken = sink.take(&self.consumer, place, &delivery, cx);
                    if taken == Taken::Unacknowledged {
                        self.unacknowledged.insert((partition, record.offset));
                    }
                    environment.tally.delivery(taken != Taken::Dropped, delivery.omitted());
                }
            }
            let may_go_on = *budget > 0 && sink.has_room(&self.consumer, cx);
            if may_go_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        visited.map_err(damaged)?;
        if !cursor.is_finished() {
            fetched.current = Some(cursor);
            return Ok(false);
        }
        if let Some(used) = self.fetched.pop_front_if(|fetched| fetched.chunks.is_empty()) {
            self.go_on(partition, used.next, used.end);
        }
        Ok(true)
    }
}
