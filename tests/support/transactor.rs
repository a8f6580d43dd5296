//! A transactional Kafka producer that a test drives step by step, and a reader of committed records.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tercet::unstable::batch::{Batch, BatchBuilder, Offset, Producer, batches};
use tercet::unstable::codec::kafka::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use tercet::unstable::codec::kafka::messages::fetch_request::{FetchPartition, FetchTopic};
use tercet::unstable::codec::kafka::messages::fetch_response::PartitionData;
use tercet::unstable::codec::kafka::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FetchRequest, InitProducerIdRequest, ProducerId,
};

use super::kafka::{Answer, Kafka, Partition, checked, text};

#[derive(Clone, Debug)]
pub struct Transactor {
    pub id: &'static str,
    pub producer: i64,
    pub epoch: i16,
    sequences: BTreeMap<(String, i32), i32>,
}

impl Transactor {
    pub fn new(id: &'static str, producer: i64, epoch: i16) -> Self {
        Self { id, producer, epoch, sequences: BTreeMap::new() }
    }

    pub fn init_request(id: &str, timeout_ms: i32) -> InitProducerIdRequest {
        let request = InitProducerIdRequest::default().with_transaction_timeout_ms(timeout_ms);
        request.with_transactional_id(Some(text(id).into()))
    }

    pub fn add_request(&self, partitions: &[Partition<'_>]) -> AddPartitionsToTxnRequest {
        let topic = |&(name, index): &Partition<'_>| {
            AddPartitionsToTxnTopic::default()
                .with_name(text(name).into())
                .with_partitions(vec![index])
        };
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(self.id).into())
            .with_v3_and_below_producer_id(ProducerId(self.producer))
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(partitions.iter().map(topic).collect())
    }

    pub fn end_request(&self, is_commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(text(self.id).into())
            .with_producer_id(ProducerId(self.producer))
            .with_producer_epoch(self.epoch)
            .with_committed(is_commit)
    }

    /// Begins a batch with the partition's next sequence number, which `count` records will use.
    pub fn begin_batch(
        &mut self,
        (name, index): Partition<'_>,
        count: i32,
        out: &mut Vec<u8>,
    ) -> BatchBuilder {
        let next = self.sequences.entry((name.into(), index)).or_default();
        let producer = Producer { id: self.producer, epoch: self.epoch, base_sequence: *next };
        *next += count;
        BatchBuilder::begin(out).with_producer(producer).transactional()
    }

    /// A batch of one record, whose key is all of `value` before any `=`.
    pub fn batch(&mut self, partition: Partition<'_>, value: &str) -> Bytes {
        let mut out = Vec::new();
        let mut builder = self.begin_batch(partition, 1, &mut out);
        builder.push(
            &mut out,
            -1,
            value.split('=').next().map(str::as_bytes),
            Some(value.as_bytes()),
            [],
        );
        builder.finish(&mut out, Offset(0));
        out.into()
    }

    pub fn init(broker: &mut impl Kafka, id: &'static str, timeout_ms: i32) -> Answer<Self> {
        let response = broker.call(4, &Self::init_request(id, timeout_ms))?;
        checked(response.error_code)
            .map(|()| Self::new(id, response.producer_id.0, response.producer_epoch))
    }

    pub fn add(&self, broker: &mut impl Kafka, partitions: &[Partition<'_>]) -> Answer<()> {
        let response = broker.call(3, &self.add_request(partitions))?;
        checked(
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code,
        )
    }

    /// Adds the partition to the transaction, and writes one record.
    pub fn write(
        &mut self,
        broker: &mut impl Kafka,
        partition: Partition<'_>,
        value: &str,
    ) -> Answer<i64> {
        self.add(broker, &[partition])?;
        broker.produce(partition, self.batch(partition, value))
    }

    pub fn end(&self, broker: &mut impl Kafka, is_commit: bool) -> Answer<()> {
        checked(broker.call(3, &self.end_request(is_commit))?.error_code)
    }
}

pub fn committed_fetch((name, index): Partition<'_>, from: i64, max_bytes: i32) -> FetchRequest {
    let wanted = FetchPartition::default().with_partition(index).with_fetch_offset(from);
    let topic = FetchTopic::default().with_topic(text(name).into());
    let topics = vec![topic.with_partitions(vec![wanted.with_partition_max_bytes(max_bytes)])];
    FetchRequest::default().with_isolation_level(1).with_topics(topics)
}

/// Each batch of a response, and whether a consumer shows its records. It decides as Kafka's does.
pub fn judged_batches(data: &PartitionData) -> Vec<(Batch<'_>, bool)> {
    const ABORT_KEY: &[u8] = &[0; 4];
    let (mut listed, mut aborted) = (data.aborted_transactions.clone().unwrap(), BTreeSet::new());
    let judge = |batch: Batch<'_>| {
        let begun = listed.extract_if(.., |each| each.first_offset <= batch.last_offset().0);
        aborted.extend(begun.map(|each| each.producer_id.0));
        let mut scratch = Vec::new();
        if batch.is_control() {
            let marker = batch.records(&mut scratch, 0).unwrap().next().unwrap().unwrap();
            if marker.key == Some(ABORT_KEY) {
                aborted.remove(&batch.producer_id());
            }
        }
        !(batch.is_control()
            || (batch.is_transactional() && aborted.contains(&batch.producer_id())))
    };
    let all: Vec<_> = batches(data.records.as_ref().unwrap()).map(Result::unwrap).collect();
    all.iter().copied().zip(all.iter().copied().map(judge)).collect()
}

/// The values that a `read_committed` consumer gets, in fetches of `max_bytes`, and where it stops.
pub fn committed(
    broker: &mut impl Kafka,
    partition: Partition<'_>,
    max_bytes: i32,
) -> (Vec<String>, i64) {
    let (mut values, mut next, mut scratch) =
        (Vec::new(), broker.bounds(partition).unwrap().0, Vec::new());
    loop {
        let response = broker.call(12, &committed_fetch(partition, next, max_bytes)).unwrap();
        let data = &response.responses[0].partitions[0];
        assert_eq!(data.error_code, 0);
        let judged = judged_batches(data);
        let Some((last, _)) = judged.last() else {
            assert_eq!(next, data.last_stable_offset);
            return (values, next);
        };
        next = last.next_offset().0;
        for (batch, _) in judged.iter().filter(|(_, is_shown)| *is_shown) {
            let records = batch.records(&mut scratch, 1 << 20).unwrap().map(Result::unwrap);
            values.extend(
                records.map(|record| String::from_utf8_lossy(record.value.unwrap()).into_owned()),
            );
        }
    }
}
