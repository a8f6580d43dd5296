//! Checks a request about a partition on the core that received it, which spreads the cost of
//! checking batches.

use bytes::Bytes;

use super::{PartitionId, Stream, StreamError, Streams, Timestamps, record};
use crate::auth::Permit;
use crate::batch::{self, Batch, BatchError, NO_TIMESTAMP, Source};
use crate::engine::access::rights;
use crate::engine::{Engine, PartitionRequest, Reply};
use crate::message::{Message, MessageId, Qos};
use crate::time::Timestamp;

const ROUTING_COST: usize = 128;

impl Engine {
    /// The error is the reply, if the request has one.
    pub(in crate::engine) fn admit(
        &mut self,
        id: PartitionId,
        request: PartitionRequest,
        permit: &Permit,
    ) -> Result<PartitionRequest, Option<Reply>> {
        let stream =
            self.catalog.by_id(id.stream).filter(|stream| stream.partition(id.index).is_some());
        match (request, stream) {
            (PartitionRequest::Produce { batch, .. }, Some(stream))
                if batch.len() > self.limits.message =>
            {
                let limit = self.limits.message.min(stream.settings.max_message);
                Err(Some(Reply::Produced(Err(StreamError::TooLarge { limit }))))
            }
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
                    .and_then(|checked| {
                        self.check_topics(&stream, &checked.0, permit).map(|()| checked)
                    })
                    .and_then(|(batch, largest)| self.check_destinations(&stream, batch, largest))
                    .map_err(|error| Reply::Produced(Err(error)))?;
                Ok(PartitionRequest::Produce { batch, qos })
            }
            (request, Some(_)) => Ok(request),
            (request, None) => Err(request.failure(StreamError::NoSuchPartition)),
        }
    }

    /// Refuses a batch if a record's key or header gives it a topic that its producer may not use.
    fn check_topics(
        &mut self,
        stream: &Stream,
        bytes: &Bytes,
        permit: &Permit,
    ) -> Result<(), StreamError> {
        if rights::produces_freely(permit, stream) {
            return Ok(());
        }
        let batch = Batch::parse(bytes)?;
        for record in
            batch.records(&mut self.streams.scratch, self.limits.inflated_batch)?.flatten()
        {
            self.work += ROUTING_COST + record.bytes().len();
            let topic = record::topic_of(&record, stream, Source::Produced);
            if let Err(denial) = rights::produce_on(permit, stream, &topic, &self.catalog) {
                self.access.denial.get_or_insert(denial);
                return Err(StreamError::Denied);
            }
        }
        Ok(())
    }

    /// Whether anything could refuse a record of a batch, as far as can be told without looking.
    fn may_refuse(&mut self, stream: &Stream, batch: &Batch<'_>, largest: usize) -> bool {
        // A copy may gain the topic, and a key, and have its own key and topic again as headers.
        let copied = 4 * largest + 2 * usize::from(u16::MAX);
        self.routes.has_refusals()
            || !(self.damaged.is_empty()
                && self.damaged_spools.is_empty()
                && self.unavailable.is_empty())
            || (batch.retains() && !self.shelf.full.is_empty())
            || stream.topics.has_addresses()
            || (self.streams.overlaps.strictest.is_some_and(|limit| copied > limit)
                && self.is_collected(stream))
    }

    /// Refuses a batch if another destination would refuse one of its records.
    fn check_destinations(
        &mut self,
        stream: &Stream,
        bytes: Bytes,
        largest: usize,
    ) -> Result<Bytes, StreamError> {
        let batch = Batch::parse(&bytes)?;
        let is_promised = batch.source() == Source::Produced && !stream.topics.filters.is_empty();
        if !is_promised || !self.may_refuse(stream, &batch, largest) {
            return Ok(bytes);
        }
        let mut scratch = std::mem::take(&mut self.streams.scratch);
        let records = batch.records(&mut scratch, self.limits.inflated_batch)?;
        let refusal = self.with_workspace(|engine, workspace| {
            records.flatten().find_map(|record| {
                engine.work += ROUTING_COST + record.bytes().len();
                let topic = record::topic_of(&record, stream, Source::Produced);
                // Its producer is answered whatever its header says.
                let qos = Qos::AtLeastOnce;
                let message =
                    Message { qos, ..record::message(&record, &topic, MessageId::default(), qos) };
                engine.refusal_of_record(&message, stream.id(), workspace)
            })
        });
        self.streams.scratch = scratch;
        refusal.map_or(Ok(bytes), |refusal| Err(StreamError::Refused(refusal)))
    }
}

/// Returns the batch as it is to be stored: with its records untouched, and mostly uncopied. With
/// it comes the length of its largest record.
fn check_batch(
    stream: &Stream,
    bytes: Bytes,
    (qos, now): (Qos, Timestamp),
    scratch: &mut Vec<u8>,
    inflate_limit: usize,
) -> Result<(Bytes, usize), StreamError> {
    let batch = Batch::parse(&bytes)?;
    if batch.total_len() < bytes.len() {
        return Err(StreamError::BadRecord("a request may hold only one batch for each partition"));
    } else if bytes.len() > stream.settings.max_message {
        return Err(StreamError::TooLarge { limit: stream.settings.max_message });
    }
    let (mut retains, mut largest) = (false, 0);
    let summary = batch::validate_each(&batch, scratch, inflate_limit, |record| {
        retains |= record::is_retained(record);
        largest = largest.max(record.bytes().len());
    })?;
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
    let is_as_stored = (batch.source(), batch.retains()) == (source, retains);
    if !is_stamped && is_as_stored && batch.max_timestamp() == summary.max_timestamp {
        return Ok((bytes, largest));
    }
    let mut edited = bytes.to_vec();
    match is_stamped {
        true => batch::set_log_append_time(&mut edited, now.0),
        false => batch::set_max_timestamp(&mut edited, summary.max_timestamp),
    }
    batch::set_source(&mut edited, source);
    batch::set_retains(&mut edited, retains);
    Ok((edited.into(), largest))
}
