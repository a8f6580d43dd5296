//! Reads from a partition: by offset, by time, and waiting for it to grow.

use bytes::Bytes;

use super::{PartitionId, StreamError};
use crate::batch::{self, Offset};
use crate::engine::{Caller, Engine, Located, PartitionRequest, Position, Records, Reply};
use crate::log::Read;
use crate::time::Timestamp;

/// How much is read at a time in a search by timestamp.
const SEARCH_STEP: usize = 1 << 20;

/// A read must wait for the disk, having got this far.
struct Loading(Offset);

impl PartitionRequest {
    /// Its reply when it fails. A watch fires, so that the next read learns the reason.
    pub(super) fn failure(&self, error: StreamError) -> Option<Reply> {
        match self {
            PartitionRequest::Produce { .. } => Some(Reply::Produced(Err(error))),
            PartitionRequest::Read { .. } => Some(Reply::Read(Err(error))),
            PartitionRequest::Locate(_) => Some(Reply::Located(Err(error))),
            PartitionRequest::Watch(_) => Some(Reply::Grown),
            PartitionRequest::Unwatch => None,
        }
    }
}

impl Engine {
    /// A search by time goes on from `searched`.
    pub(super) fn read(
        &mut self,
        id: PartitionId,
        caller: Caller,
        request: PartitionRequest,
        searched: Offset,
    ) {
        let reply = match request {
            _ if self.store.is_damaged(id.into()) => Ok(request.failure(StreamError::Damaged)),
            PartitionRequest::Read { from, max_bytes } => {
                self.read_records(id, from, max_bytes).map(|records| Some(Reply::Read(records)))
            }
            PartitionRequest::Locate(position) => {
                self.locate(id, position, searched).map(|located| Some(Reply::Located(Ok(located))))
            }
            _ => unreachable!("only reads and lookups come here"),
        };
        match reply {
            Ok(reply) => reply.into_iter().for_each(|reply| self.reply(caller, reply)),
            Err(Loading(searched)) => {
                self.streams.get(id).loading.push((caller, request, searched))
            }
        }
    }

    fn read_records(
        &mut self,
        id: PartitionId,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Result<Records, StreamError>, Loading> {
        let bounds = self.store.bounds(id.into());
        let (start, end) = (bounds.start, bounds.durable);
        // A producer may know of offsets that are not yet synced, or even handed to the store.
        let is_early = from > end && from <= self.streams.get(id).next;
        Ok(match self.store.read(id.into(), from, max_bytes) {
            Read::Ready { chunks, next } => Ok(Records { chunks, next, start, end }),
            Read::Loading => return Err(Loading(from)),
            Read::OutOfRange if is_early => {
                Ok(Records { chunks: Vec::new(), next: from, start, end })
            }
            Read::OutOfRange => Err(StreamError::OutOfRange { start, end }),
            Read::Damaged => Err(StreamError::Damaged),
        })
    }

    fn locate(
        &mut self,
        id: PartitionId,
        position: Position,
        searched: Offset,
    ) -> Result<Option<Located>, Loading> {
        let (log, bounds) = (id.into(), self.store.bounds(id.into()));
        let time = match position {
            Position::Start => return Ok(Some(Located { offset: bounds.start, timestamp: None })),
            Position::End => return Ok(Some(Located { offset: bounds.durable, timestamp: None })),
            Position::Time(time) => time.0,
            Position::LatestTime => self.store.max_timestamp(log),
        };
        let mut from = self.store.offset_near(log, time).max(searched);
        while from < bounds.durable {
            let Read::Ready { chunks, next } = self.store.read(log, from, SEARCH_STEP) else {
                return Err(Loading(from));
            };
            if let Some(found) = self.first_at_or_after(&chunks, time) {
                return Ok(Some(found));
            }
            from = next;
        }
        Ok(None)
    }

    fn first_at_or_after(&mut self, chunks: &[Bytes], time: i64) -> Option<Located> {
        let batches = chunks.iter().flat_map(|chunk| batch::batches(chunk).flatten());
        batches.filter(|batch| batch.max_timestamp() >= time).find_map(|batch| {
            let records =
                batch.records(&mut self.streams.scratch, self.limits.inflated_batch).ok()?;
            let record = records.flatten().find(|record| record.timestamp >= time)?;
            Some(Located { offset: record.offset, timestamp: Some(Timestamp(record.timestamp)) })
        })
    }

    /// Makes the reads that waited for the disk again, or ends them with `error`.
    pub(super) fn resume_reads(&mut self, id: PartitionId, error: Option<StreamError>) {
        for (caller, request, searched) in std::mem::take(&mut self.streams.get(id).loading) {
            match error.clone().and_then(|error| request.failure(error)) {
                Some(reply) => self.reply(caller, reply),
                None => self.read(id, caller, request, searched),
            }
        }
        if error.is_some() { self.retry_router(id) } else { self.feed_router(id) }
    }

    pub(super) fn watch(&mut self, id: PartitionId, caller: Caller, beyond: Offset) {
        let watches = &mut self.streams.get(id).watches;
        if self.store.bounds(id.into()).durable > beyond {
            watches.remove(&(caller.core, caller.connection));
            self.reply(caller, Reply::Grown);
        } else {
            watches.insert((caller.core, caller.connection), (caller.token, beyond));
        }
    }

    pub(super) fn fire_watches(&mut self, id: PartitionId) {
        let durable = self.store.bounds(id.into()).durable;
        let fired = self.streams.get(id).watches.extract_if(.., |_, (_, beyond)| durable > *beyond);
        for ((core, connection), (token, _)) in fired.collect::<Vec<_>>() {
            self.reply(Caller { core, connection, token }, Reply::Grown);
        }
    }
}
