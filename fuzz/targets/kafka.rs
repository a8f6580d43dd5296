//! Record batches with each compression, the headers that the mapping reads, and consumers' metadata.
//! Requests are the `broker` target's.
#![no_main]

use tercet::unstable::batch::{self, Batch, Source};
use tercet::unstable::engine::stream::record;
use tercet::unstable::message::{Delivery, Encodings, MessageId, Qos};
use tercet::unstable::protocol::kafka::consumer_protocol;
use tercet::unstable::protocol::{amqp, describe, mqtt};
use tercet::unstable::time::Timestamp;

const INFLATED: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    consumer_protocol::subscribed_topics(bytes, 100);
    consumer_protocol::assigned_partitions(bytes);

    // With a length and a checksum that hold, so that what lies behind them is reached.
    let mut sealed = bytes.to_vec();
    if let Some(length) = sealed.get_mut(8..12) {
        length.copy_from_slice(&(bytes.len() as u32 - 12).to_be_bytes());
    }
    batch::batches(bytes).take(100).for_each(drop);
    if Batch::parse(&sealed).is_err() {
        return;
    }
    batch::set_source(&mut sealed, Source::Produced);
    let (batch, mut scratch) = (Batch::parse(&sealed).unwrap(), Vec::new());
    let is_valid = batch::validate(&batch, &mut scratch, INFLATED).is_ok();
    let Ok(records) = batch.records(&mut scratch, INFLATED) else { return assert!(!is_valid) };
    let (mut count, mut encodings) = (0, Encodings::default());
    for found in records.map_while(Result::ok) {
        count += 1;
        let message = record::message(&found, "a/b", MessageId::default(), Qos::AtLeastOnce);
        let mut delivery = Delivery::new(&message, describe, &mut encodings);
        mqtt::mapping::write_properties(&delivery, true, Timestamp(0), &mut Vec::new());
        amqp::mapping::Encoded::of(&mut delivery, true, Timestamp(0));
    }
    assert!(!is_valid || count == batch.record_count());
});
