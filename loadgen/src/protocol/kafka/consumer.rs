//! A consumer that always has one fetch open, from where its partitions ended before the load.

use std::collections::BTreeMap;

use tercet::unstable::batch::{BatchError, batches};
use tercet::unstable::codec::kafka::messages::fetch_request::{FetchPartition, FetchTopic};
use tercet::unstable::codec::kafka::messages::{FetchRequest, TopicName};

use super::{Correlation, Leader, check, version};
use crate::Result;
use crate::net::MAX_FRAME;
use crate::protocol::{Client, Port};

/// The defaults of Kafka's own consumer.
const MAX_WAIT_MS: i32 = 500;
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

pub struct Consumer {
    correlation: Correlation,
    topic: TopicName,
    /// The next offset of each partition.
    positions: BTreeMap<i32, i64>,
    fetching: bool,
    inflated: Vec<u8>,
}

impl Consumer {
    pub fn new(leader: &Leader) -> Self {
        Self {
            correlation: Correlation::default(),
            topic: leader.topic.clone(),
            positions: leader.partitions.clone(),
            fetching: false,
            inflated: Vec::new(),
        }
    }

    fn take(&mut self, partition: i32, records: &[u8], port: &mut Port<'_, '_>) -> Result<()> {
        let position = self.positions.get_mut(&partition);
        let position = position.ok_or("the broker sent a partition that was not asked for")?;
        for (index, batch) in batches(records).enumerate() {
            let batch = match batch {
                // A response may end in the middle of a batch.
                Err(BatchError::Truncated) => break,
                batch => batch?,
            };
            batch.verify_checksum()?;
            if !batch.is_control() {
                for record in batch.records(&mut self.inflated, MAX_FRAME)? {
                    let record = record?;
                    // Only the first batch may begin before the offset that was asked for.
                    if index > 0 || record.offset.0 >= *position {
                        port.delivered(record.value.unwrap_or_default());
                    }
                }
            }
            *position = batch.next_offset().0;
        }
        Ok(())
    }
}

impl Client for Consumer {
    fn read(&mut self, input: &[u8], port: &mut Port<'_, '_>) -> Result<Option<usize>> {
        let response = self.correlation.read::<FetchRequest>(input, version::FETCH)?;
        let Some((response, len)) = response else { return Ok(None) };
        self.fetching = false;
        check("Fetch", response.error_code)?;
        for partition in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            check("Fetch", partition.error_code)?;
            self.take(partition.partition_index, &partition.records.unwrap_or_default(), port)?;
        }
        Ok(Some(len))
    }

    fn write(&mut self, port: &mut Port<'_, '_>) -> Result<()> {
        if std::mem::replace(&mut self.fetching, true) {
            return Ok(());
        }
        let mut partitions: Vec<_> = (self.positions.iter())
            .map(|(&partition, &offset)| {
                FetchPartition::default()
                    .with_partition(partition)
                    .with_fetch_offset(offset)
                    .with_partition_max_bytes(PARTITION_MAX_BYTES)
            })
            .collect();
        // Kafka fills a response in the order asked, so a fixed order would starve the last.
        let first = fastrand::usize(..partitions.len());
        partitions.rotate_left(first);
        let topic =
            FetchTopic::default().with_topic(self.topic.clone()).with_partitions(partitions);
        let request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(MAX_BYTES)
            .with_topics(vec![topic]);
        self.correlation.write(port.out, version::FETCH, &request)
    }

    fn is_ready(&self) -> bool {
        true
    }
}
