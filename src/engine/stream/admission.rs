//! Checks a request about a partition on the core that received it, which spreads the cost of
//! checking batches.

use bytes::Bytes;

use super::{PartitionId, Stream, StreamError, Streams, Timestamps, record};
use crate::batch::{self, Batch, BatchError, NO_TIMESTAMP, Source};
use crate::engine::routing::Matches;
use crate::engine::{Engine, PartitionRequest, Reply};
use crate::message::Qos;
use crate::time::Timestamp;

impl Engine {
    /// The error is the reply, if the request has one.
    pub(in crate::engine) fn admit(
        &mut self,
        id: PartitionId,
        request: PartitionRequest,
    ) -> Result<PartitionRequest, Option<Reply>> {
        let stream =
            self.catalog.by_id(id.stream).filter(|stream| stream.partition(id.index).is_some());
        match (request, stream) {
            (PartitionRequest::Produce { batch, qos }, Some(stream)) => {
                let Streams { scratch, inflated, .. } = &mut self.streams;
                let limit = self.limits.inflated_batch.saturating_sub(*inflated);
                scratch.clear();
                self.work += batch.len();
                let checked = check_batch(stream, batch, (qos, self.now.wall), scratch, limit);
                let spent = match checked {
                    Err(StreamError::BadBatch(BatchError::InflatesPastLimit { .. })) => limit / 2,
                    _ => scratch.len(),
                };
                (*inflated, self.work) = (*inflated + spent, self.work + spent);
                let stream = stream.clone();
                let batch = checked
                    .and_then(|batch| self.check_destinations(&stream, batch))
                    .map_err(|error| Reply::Produced(Err(error)))?;
                Ok(PartitionRequest::Produce { batch, qos })
            }
            (request, Some(_)) => Ok(request),
            (request, None) => Err(request.failure(StreamError::NoSuchPartition)),
        }
    }

    /// Refuses a batch if a queue that is full would have to take one of its records.
    fn check_destinations(&mut self, stream: &Stream, bytes: Bytes) -> Result<Bytes, StreamError> {
        if !self.routes.has_refusals() || stream.topics.filters.is_empty() {
            return Ok(bytes);
        }
        let batch = Batch::parse(&bytes)?;
        let records = batch.records(&mut self.streams.scratch, self.limits.inflated_batch)?;
        let mut matches = Matches::default();
        let is_refused = batch.source() == Source::Produced
            && records.flatten().any(|record| {
                let topic = stream.topics.of_record(record.key, record::claimed_topic(&record));
                topic.inspect(|topic| self.routes.find(topic, &mut matches)).is_ok()
                    && matches.is_refused
            });
        if is_refused { Err(StreamError::QueueFull) } else { Ok(bytes) }
    }
}

/// Returns the batch as it is to be stored: with its records untouched, and mostly uncopied.
fn check_batch(
    stream: &Stream,
    bytes: Bytes,
    (qos, now): (Qos, Timestamp),
    scratch: &mut Vec<u8>,
    inflate_limit: usize,
) -> Result<Bytes, StreamError> {
    let batch = Batch::parse(&bytes)?;
    if batch.total_len() < bytes.len() {
        return Err(StreamError::BadRecord("a request may hold only one batch for each partition"));
    } else if bytes.len() > stream.settings.max_message {
        return Err(StreamError::TooLarge { limit: stream.settings.max_message });
    }
    let summary = batch::validate(&batch, scratch, inflate_limit)?;
    if summary.has_null_key && stream.settings.policy.compaction.is_some() {
        return Err(StreamError::BadRecord("a compacted stream takes no record without a key"));
    }
    if stream.topics.needs_key() {
        for record in batch.records(scratch, inflate_limit)?.flatten() {
            let topic = stream.topics.of_record(record.key, record::claimed_topic(&record));
            topic.map_err(StreamError::BadRecord)?;
        }
    }
    let is_stamped = match stream.settings.timestamps {
        Timestamps::Created { before: i64::MAX, after: i64::MAX } => false,
        Timestamps::Created { before, after } => {
            let allowed = now.0.saturating_sub(before)..=now.0.saturating_add(after);
            let mut times =
                batch.records(scratch, inflate_limit)?.flatten().map(|record| record.timestamp);
            if times.any(|time| time != NO_TIMESTAMP && !allowed.contains(&time)) {
                return Err(StreamError::BadTimestamp);
            }
            false
        }
        Timestamps::Appended => true,
    };
    let source = if qos == Qos::AtMostOnce { Source::Unacknowledged } else { Source::Produced };
    if !is_stamped && (batch.source(), batch.max_timestamp()) == (source, summary.max_timestamp) {
        return Ok(bytes);
    }
    let mut edited = bytes.to_vec();
    match is_stamped {
        true => batch::set_log_append_time(&mut edited, now.0),
        false => batch::set_max_timestamp(&mut edited, summary.max_timestamp),
    }
    batch::set_source(&mut edited, source);
    Ok(edited.into())
}
