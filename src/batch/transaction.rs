//! What batches say of transactions.

use std::collections::BTreeMap;

use super::{BatchBuilder, BatchHeader, Offset, Producer};

/// The batch that ends a transaction in one partition: Kafka's control record, version 0.
pub fn marker(producer: i64, epoch: i16, is_commit: bool, timestamp: i64) -> Vec<u8> {
    let (key, value_with_coordinator_epoch) = ([0, 0, 0, u8::from(is_commit)], [0; 6]);
    let (mut bytes, producer) = (Vec::new(), Producer { id: producer, epoch, base_sequence: -1 });
    let mut builder =
        BatchBuilder::begin(&mut bytes).with_producer(producer).transactional().control();
    builder.push(&mut bytes, timestamp, Some(&key), Some(&value_with_coordinator_epoch), []);
    builder.finish(&mut bytes, Offset(0));
    bytes
}

impl BatchHeader<'_> {
    /// Whether the batch is part, or the marker, of one of these transactions. Each is a producer
    /// and a first offset, with the offset of its marker.
    pub fn is_among(&self, transactions: &BTreeMap<(i64, Offset), Offset>) -> bool {
        let (producer, base) = (self.producer_id(), self.base_offset());
        let latest = || transactions.range((producer, Offset(0))..=(producer, base)).next_back();
        self.is_transactional() && latest().is_some_and(|(_, marker)| base <= *marker)
    }
}
