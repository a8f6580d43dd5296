//! Reads from a partition: by offset, by time, and waiting for it to grow.

use bytes::Bytes;

use super::{PartitionId, StreamError};
use crate::batch::{self, Offset};
use crate::engine::{
    Caller, Engine, Isolation, Located, PartitionRequest, Position, Records, Reply,
};
use crate::log::Read;
use crate::time::Timestamp;

/// How much is read at a time in a search by timestamp.
const SEARCH_STEP: usize = 1 << 20;

/// A read must wait for the disk, having got this far.
struct Loading(Offset);

impl PartitionRequest {
    /// Its reply when it fails. A watch fires, so that the next read learns the reason.
    pub(in crate::engine) fn failure(&self, error: StreamError) -> Option<Reply> {
        match self {
            PartitionRequest::Produce { .. } => Some(Reply::Produced(Err(error))),
            PartitionRequest::Read { .. } => Some(Reply::Read(Err(error))),
            PartitionRequest::Locate(..) => Some(Reply::Located(Err(error))),
            PartitionRequest::DeleteBefore(_) => Some(Reply::Deleted(Err(error))),
            PartitionRequest::Describe => Some(Reply::Described(Err(error))),
            PartitionRequest::ListProducers => Some(Reply::Producers(Err(error))),
            PartitionRequest::Watch(..) => Some(Reply::Grown),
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
            PartitionRequest::Read { from, max_bytes, isolation } => self
                .read_records(id, (from, max_bytes), isolation)
                .map(|records| Some(Reply::Read(records))),
            PartitionRequest::Locate(position, isolation) => self
                .locate(id, (position, isolation), searched)
                .map(|located| Some(Reply::Located(Ok(located)))),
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
        (from, max_bytes): (Offset, usize),
        isolation: Isolation,
    ) -> Result<Result<Records, StreamError>, Loading> {
        let bounds = self.store.bounds(id.into());
        let (start, stable, end) = (bounds.start, self.stable(id), bounds.durable);
        if from < start {
            return Ok(Err(StreamError::OutOfRange { start, end }));
        }
        // A producer may know of offsets that are not yet synced, or even handed to the store.
        let is_early = from > end && from <= self.streams.get(id).next;
        let (read, aborted) = self.read_isolated(id, (from, max_bytes), isolation);
        Ok(match read {
            Read::Ready { chunks, next } => {
                Ok(Records { chunks, aborted, next, start, stable, end })
            }
            Read::Loading => return Err(Loading(from)),
            Read::OutOfRange if is_early => {
                Ok(Records { chunks: Vec::new(), aborted, next: from, start, stable, end })
            }
            Read::OutOfRange => Err(StreamError::OutOfRange { start, end }),
            Read::Damaged => Err(StreamError::Damaged),
        })
    }

    fn locate(
        &mut self,
        id: PartitionId,
        (position, isolation): (Position, Isolation),
        searched: Offset,
    ) -> Result<Option<Located>, Loading> {
        let (log, bounds) = (id.into(), self.store.bounds(id.into()));
        let end = self.visible_end(id, isolation).max(bounds.start);
        let time = match position {
            Position::Start => return Ok(Some(Located { offset: bounds.start, timestamp: None })),
            Position::End => return Ok(Some(Located { offset: end, timestamp: None })),
            Position::Time(time) => time.0,
            Position::LatestTime => self.store.max_timestamp(log),
        };
        let mut from = self.store.offset_near(log, time).max(searched).max(bounds.start);
        while from < end {
            let Read::Ready { chunks, next } = self.store.read_before(log, from..end, SEARCH_STEP)
            else {
                return Err(Loading(from));
            };
            if let Some(found) = self.first_at_or_after(&chunks, from, time) {
                return Ok(Some(found));
            }
            from = next;
        }
        Ok(None)
    }

    fn first_at_or_after(&mut self, chunks: &[Bytes], from: Offset, time: i64) -> Option<Located> {
        let batches = chunks.iter().flat_map(|chunk| batch::batches(chunk).flatten());
        batches.filter(|batch| batch.max_timestamp() >= time).find_map(|batch| {
            let records =
                batch.records(&mut self.streams.scratch, self.limits.inflated_batch).ok()?;
            let record = records
                .flatten()
                .find(|record| record.timestamp >= time && record.offset >= from)?;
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

    pub(super) fn watch(
        &mut self,
        id: PartitionId,
        caller: Caller,
        (beyond, isolation): (Offset, Isolation),
    ) {
        let has_grown = self.visible_end(id, isolation) > beyond;
        let watches = &mut self.streams.get(id).watches;
        if has_grown {
            watches.remove(&(caller.core, caller.connection));
            self.reply(caller, Reply::Grown);
        } else {
            watches.insert((caller.core, caller.connection), (caller.token, beyond, isolation));
        }
    }

    pub(super) fn fire_watches(&mut self, id: PartitionId) {
        let ends = (self.store.bounds(id.into()).durable, self.stable(id));
        self.fire_watches_before(id, ends);
    }

    /// Does nothing unless the partition is this core's.
    pub(super) fn fire_all_watches(&mut self, id: PartitionId) {
        if self.streams.partitions.contains_key(&id) {
            self.fire_watches_before(id, (Offset(i64::MAX), Offset(i64::MAX)));
        }
    }

    fn fire_watches_before(&mut self, id: PartitionId, (durable, stable): (Offset, Offset)) {
        let fired = self.streams.get(id).watches.extract_if(.., |_, (_, beyond, isolation)| {
            *beyond < if *isolation == Isolation::Uncommitted { durable } else { stable }
        });
        for ((core, connection), (token, ..)) in fired.collect::<Vec<_>>() {
            self.reply(Caller { core, connection, token }, Reply::Grown);
        }
    }
}
