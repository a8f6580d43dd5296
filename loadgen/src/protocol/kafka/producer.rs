//! A producer that sends one batch in each request, to its leader's partitions in turn.
//!
//! A batch holds whatever is due, so it never waits to fill. Nothing is retried.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use tercet::unstable::batch::{BatchBuilder, Offset};
use tercet::unstable::codec::kafka::messages::produce_request::{
    PartitionProduceData, TopicProduceData,
};
use tercet::unstable::codec::kafka::messages::{ProduceRequest, TopicName};

use super::{Correlation, Leader, check, version};
use crate::Result;
use crate::load::Load;
use crate::protocol::{Client, Port};

const ACKS_NONE: i16 = 0;
const ACKS_ALL: i16 = -1;

pub struct Producer {
    correlation: Correlation,
    topic: TopicName,
    /// The partition of each lane.
    partitions: Vec<i32>,
    lane: usize,
    acks: i16,
    timeout_ms: i32,
    records_per_batch: u64,
    in_flight: usize,
    /// The number of records in each unanswered request.
    unanswered: VecDeque<u64>,
    /// The last batch's buffer, for the next.
    spare: Vec<u8>,
}

impl Producer {
    pub fn new(leader: &Leader, publisher: usize, load: &Load) -> Self {
        Self {
            correlation: Correlation::default(),
            topic: leader.topic.clone(),
            partitions: leader.partitions.keys().copied().collect(),
            lane: publisher % leader.partitions.len(),
            acks: if load.is_acknowledged() { ACKS_ALL } else { ACKS_NONE },
            timeout_ms: load.patience.as_millis() as i32,
            records_per_batch: load.records_per_batch() as u64,
            in_flight: load.in_flight,
            unanswered: VecDeque::new(),
            spare: Vec::new(),
        }
    }

    fn batch(&mut self, records: u64, port: &mut Port<'_, '_>) -> Result<Bytes> {
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
        let mut bytes = std::mem::take(&mut self.spare);
        bytes.clear();
        let mut builder = BatchBuilder::begin(&mut bytes);
        for _ in 0..records {
            builder.push(&mut bytes, timestamp, None, Some(port.next_message(self.lane).0), []);
        }
        builder.finish(&mut bytes, Offset(0));
        Ok(bytes.into())
    }

    fn request(&self, batch: Bytes) -> ProduceRequest {
        let partition = PartitionProduceData::default()
            .with_index(self.partitions[self.lane])
            .with_records(Some(batch));
        let topic = TopicProduceData::default()
            .with_name(self.topic.clone())
            .with_partition_data(vec![partition]);
        ProduceRequest::default()
            .with_acks(self.acks)
            .with_timeout_ms(self.timeout_ms)
            .with_topic_data(vec![topic])
    }
}

impl Client for Producer {
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let response = self.correlation.read::<ProduceRequest>(input, version::PRODUCE)?;
        let Some((response, len)) = response else { return Ok(None) };
        let records = self.unanswered.pop_front().ok_or("the broker answered no request")?;
        let answer = response.responses.first().and_then(|topic| topic.partition_responses.first());
        check("Produce", answer.ok_or("a Produce response names no partition")?.error_code)?;
        port.acknowledged(records);
        Ok(Some(len))
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        while port.may_send() && self.unanswered.len() < self.in_flight {
            let records = port.allowance.min(self.records_per_batch);
            let batch = self.batch(records, port)?;
            let request = self.request(batch.clone());
            self.correlation.write(port.out, version::PRODUCE, &request)?;
            // With the request gone the batch has one owner, and gives its buffer back uncopied.
            drop(request);
            self.spare = batch.into();
            self.lane = (self.lane + 1) % self.partitions.len();
            if self.acks != ACKS_NONE {
                self.unanswered.push_back(records);
            }
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        true
    }
}
