//! Fetch: stored batches as they are, within the request's limits, or a wait until there are some.
//!
//! Partitions are read in waves, each sized to the room that the response has left, so a fetch of
//! thousands never pulls much more than it returns. Those outside the first wave are only asked for
//! their bounds, and join a later one if they have records. Below `min_bytes` the fetch watches its
//! partitions and reads on from where it stopped, so nothing is polled or read twice.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::call::{Call, Exchange, Started};
use super::output::Response;
use super::{cluster, error};
use crate::batch::Offset;
use crate::codec::kafka::messages::FetchRequest;
use crate::codec::kafka::messages::fetch_request::FetchTopic;
use crate::codec::kafka::{
    AbortedTransaction, FetchReply, FetchedPartition, FetchedTopic, ResponseError,
};
use crate::engine::stream::PartitionId;
use crate::engine::{Isolation, PartitionRequest, Records, Reply, Request};
use crate::protocol::Hangup;
use crate::time::Instant;

/// The most partitions read at once. A read returns a whole batch however little it asks for, so
/// this bounds what a wave can pull beyond its room.
const WAVE: usize = 16;
const STORAGE_ERRORS_SINCE: i16 = 6;
const TOPIC_IDS_SINCE: i16 = 13;
/// The session epochs of a request that lists all of its partitions (KIP-227).
const FULL_FETCH_EPOCHS: [i32; 2] = [0, -1];

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Asked for its bounds alone.
    Probing,
    /// In the queue for a wave.
    Due,
    Reading,
    /// Read once. It is read again only if the fetch has to wait.
    Idle,
    Watched,
    /// It has failed, or has no room left.
    Closed,
}

struct Part {
    id: PartitionId,
    /// Its topic's position in the response, and its own within that.
    place: (usize, usize),
    next: Offset,
    /// What is left of `partition_max_bytes`.
    room: usize,
    state: State,
}

#[derive(Default)]
struct Fetch {
    reply: FetchReply,
    isolation: Isolation,
    parts: Vec<Part>,
    due: VecDeque<usize>,
    idle: Vec<usize>,
    reads: usize,
    /// Bytes of records in the response, and the most that it may have.
    len: usize,
    max_bytes: usize,
    /// The largest read so far, as a guess at the size of batches.
    largest: usize,
    /// Bytes still missing from `min_bytes`.
    wanted: usize,
    /// A batch did not fit in the response.
    full: bool,
    /// Until when it may wait. `None` once it has reason to answer with what it has.
    deadline: Option<Instant>,
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: FetchRequest = exchange.decode(body)?;
    let mut fetch = Fetch::default();
    if !FULL_FETCH_EPOCHS.contains(&request.session_epoch) {
        fetch.reply.error = Some(ResponseError::FetchSessionIdNotFound);
        return Ok(Box::new(fetch));
    }
    let wait = Duration::from_millis(size(request.max_wait_ms) as u64);
    fetch.deadline = (!wait.is_zero()).then(|| exchange.cx.now.instant + wait);
    fetch.max_bytes = size(request.max_bytes).min(exchange.cx.environment.limits.fetch);
    fetch.wanted = size(request.min_bytes).min(fetch.max_bytes.max(1));
    fetch.isolation = cluster::isolation(request.isolation_level);
    for topic in request.topics {
        fetch.add(topic, exchange);
    }
    fetch.begin(exchange);
    Ok(Box::new(fetch))
}

fn size(from_the_wire: i32) -> usize {
    from_the_wire.try_into().unwrap_or(0)
}

impl Fetch {
    fn add(&mut self, topic: FetchTopic, exchange: &Exchange<'_, '_>) {
        let (catalog, by_id) = (exchange.cx.catalog, exchange.version >= TOPIC_IDS_SINCE);
        let stream =
            if by_id { catalog.by_uuid(topic.topic_id) } else { catalog.by_name(&topic.topic) };
        let mut partitions = Vec::with_capacity(topic.partitions.len());
        for wanted in topic.partitions {
            let index = wanted.partition;
            let id = match stream {
                None if by_id => Err(ResponseError::UnknownTopicId),
                _ => cluster::led_partition(stream, index, wanted.current_leader_epoch),
            };
            partitions.push(match id {
                Ok(id) => {
                    self.parts.push(Part {
                        id,
                        place: (self.reply.topics.len(), partitions.len()),
                        next: Offset(wanted.fetch_offset),
                        room: size(wanted.partition_max_bytes),
                        state: State::Due,
                    });
                    let aborted_transactions =
                        (self.isolation == Isolation::Committed).then(Vec::new);
                    FetchedPartition { index, aborted_transactions, ..Default::default() }
                }
                Err(error) => {
                    self.deadline = None;
                    FetchedPartition::failed(index, error)
                }
            });
        }
        self.reply.topics.push(FetchedTopic { name: topic.topic, id: topic.topic_id, partitions });
    }

    /// Sends the first wave, from where the last fetch ran out of room, and probes the rest.
    fn begin(&mut self, exchange: &mut Exchange<'_, '_>) {
        let starved = exchange.memory.starved.take();
        let first = self.parts.iter().position(|part| Some(part.id) == starved);
        self.parts.rotate_left(first.unwrap_or(0));
        self.due.extend(0..self.parts.len());
        self.read_wave(exchange);
        while let Some(at) = self.due.pop_front() {
            self.read(at, 0, State::Probing, exchange);
        }
        if self.parts.is_empty() {
            self.deadline = None;
        }
    }

    fn read(&mut self, at: usize, max_bytes: usize, state: State, exchange: &mut Exchange<'_, '_>) {
        let part = &mut self.parts[at];
        part.state = state;
        self.reads += 1;
        let read = PartitionRequest::Read { from: part.next, max_bytes, isolation: self.isolation };
        exchange.ask(at, Request::Partition(part.id, read));
    }

    fn read_wave(&mut self, exchange: &mut Exchange<'_, '_>) {
        let mut room = self.max_bytes.saturating_sub(self.len);
        while let Some(at) = self.due.pop_front() {
            // Even a limit of zero gets the first batch (KIP-74), and a read of zero gets none.
            let max_bytes = self.parts[at].room.min(room).max(1);
            self.read(at, max_bytes, State::Reading, exchange);
            room = room.saturating_sub(max_bytes.max(self.largest));
            if room == 0 || self.reads == WAVE {
                break;
            }
        }
    }

    fn answer(&mut self, at: usize) -> &mut FetchedPartition {
        let (topic, partition) = self.parts[at].place;
        &mut self.reply.topics[topic].partitions[partition]
    }

    fn take(&mut self, at: usize, records: Records) {
        let visible_end =
            if self.isolation == Isolation::Committed { records.stable } else { records.end };
        let answer = self.answer(at);
        answer.high_watermark = records.end.0;
        answer.last_stable_offset = records.stable.0;
        answer.log_start_offset = records.start.0;
        let is_first = answer.records.is_empty();
        let len: usize = records.chunks.iter().map(Bytes::len).sum();
        self.largest = self.largest.max(len);

        let part = &mut self.parts[at];
        if part.state == State::Probing && part.next < visible_end {
            part.state = State::Due;
            self.due.push_back(at);
        } else if len > 0 && self.len > 0 && self.len + len > self.max_bytes {
            part.state = State::Due;
            self.full = true;
        } else if len > part.room && !is_first {
            // As in Kafka, a partition with more than it may return counts in full.
            self.wanted = self.wanted.saturating_sub(part.room);
            part.state = State::Closed;
        } else {
            part.next = part.next.max(records.next);
            part.room = part.room.saturating_sub(len);
            part.state = if len > 0 && part.room == 0 { State::Closed } else { State::Idle };
            self.idle.extend((part.state == State::Idle).then_some(at));
            self.len += len;
            self.wanted = self.wanted.saturating_sub(len);
            self.full |= len > 0 && self.len >= self.max_bytes;
            let answer = self.answer(at);
            answer.records.extend(records.chunks);
            if let Some(listed) = &mut answer.aborted_transactions {
                listed.extend(records.aborted.iter().map(|each| AbortedTransaction {
                    producer_id: each.producer,
                    first_offset: each.first.0,
                }));
                // A long transaction is in each of several reads.
                listed.sort_unstable_by_key(|each| each.first_offset);
                listed.dedup();
            }
        }
    }

    fn fail(&mut self, at: usize, mut code: ResponseError, version: i16) {
        if version < STORAGE_ERRORS_SINCE {
            code = error::before_storage_errors(code);
        }
        let answer = self.answer(at);
        // Records that were read before the failure still count. The next fetch meets the error.
        if answer.records.is_empty() {
            *answer = FetchedPartition::failed(answer.index, code);
        }
        self.parts[at].state = State::Closed;
        self.deadline = None;
    }

    /// Once a wave is in: reads another, waits, or ends.
    fn advance(&mut self, exchange: &mut Exchange<'_, '_>) {
        if self.reads > 0 {
            return;
        }
        if !self.full && !self.due.is_empty() {
            // Probes are answered in any order, and fairness needs the order of `parts`.
            self.due.make_contiguous().sort_unstable();
            self.read_wave(exchange);
        } else if !self.full && self.wanted > 0 && self.deadline.is_some() {
            for at in self.idle.drain(..) {
                let part = &mut self.parts[at];
                part.state = State::Watched;
                exchange.ask(
                    at,
                    Request::Partition(part.id, PartitionRequest::Watch(part.next, self.isolation)),
                );
            }
        } else {
            self.stop_waiting(exchange);
            let starved = self.parts.iter().find(|part| part.state == State::Due);
            exchange.memory.starved = starved.map(|part| part.id);
        }
    }

    fn stop_waiting(&mut self, exchange: &mut Exchange<'_, '_>) {
        self.deadline = None;
        for (at, part) in self.parts.iter_mut().enumerate() {
            if part.state == State::Watched {
                part.state = State::Idle;
                exchange.ask(at, Request::Partition(part.id, PartitionRequest::Unwatch));
            }
        }
    }
}

impl Call for Fetch {
    fn reply(&mut self, at: usize, reply: Reply, exchange: &mut Exchange<'_, '_>) {
        match (self.parts.get(at).map(|part| part.state), reply) {
            (Some(State::Probing | State::Reading), Reply::Read(read)) => {
                self.reads -= 1;
                match read {
                    Ok(records) => self.take(at, records),
                    Err(error) => self.fail(at, error::code_of(&error), exchange.version),
                }
            }
            (Some(State::Watched), Reply::Grown) => {
                self.parts[at].state = State::Due;
                self.due.push_back(at);
            }
            _ => return,
        }
        self.advance(exchange);
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn expire(&mut self, exchange: &mut Exchange<'_, '_>) {
        self.stop_waiting(exchange);
    }

    fn is_ready(&self) -> bool {
        self.reads == 0 && self.deadline.is_none()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        response.send_records(&self.reply)
    }
}
