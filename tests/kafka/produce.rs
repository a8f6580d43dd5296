//! Produce, InitProducerId and ListOffsets, and what survives a restart.

use std::io::Write;

use bytes::Bytes;
use tercet::unstable::batch::{Batch, BatchBuilder, Compression, Producer, set_max_timestamp};

use super::client::*;

fn failure(error: ResponseError) -> (i16, i64) {
    (error.code(), -1)
}

fn new_producer(client: &mut Client) -> i64 {
    client.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0
}

fn numbered(id: i64, epoch: i16, base_sequence: i32) -> Bytes {
    let producer = Producer { id, epoch, base_sequence };
    batch_with(|builder| builder.with_producer(producer), [(now(), "once")])
}

#[test]
fn acks_zero_gets_no_response_and_a_failure_closes_the_connection() {
    let (_server, mut client) = with_topic(1);
    client.send(PRODUCE, &produce([(0, batch(&["unanswered"]))]).with_acks(0));
    assert_eq!(client.produce(0, batch(&["answered"])), (0, 1));
    client.send(PRODUCE, &produce([(1, batch(&["nowhere"]))]).with_acks(0));
    assert!(client.is_closed());
}

#[test]
fn acks_other_than_none_one_and_all_are_refused() {
    let (_server, mut client) = with_topic(1);
    let response = client.call(PRODUCE, &produce([(0, batch(&["x"]))]).with_acks(2));
    assert_eq!(outcomes(&response), [failure(ResponseError::InvalidRequiredAcks)]);
}

#[test]
fn a_bad_batch_fails_for_its_own_partition_alone() {
    const MAGIC_AT: usize = 16;
    let server = Server::start();
    let mut client = server.client();
    client.create(topic("t", 2, &[("max.message.bytes", "1000")]));
    let edited = |edit: fn(&mut Vec<u8>)| {
        let mut bytes = batch(&["value"]).to_vec();
        edit(&mut bytes);
        Bytes::from(bytes)
    };
    let cases = [
        (1, edited(|bytes| *bytes.last_mut().unwrap() ^= 1), ResponseError::CorruptMessage),
        (1, edited(|bytes| bytes.truncate(65)), ResponseError::InvalidRecord),
        (1, edited(|bytes| bytes[MAGIC_AT] = 1), ResponseError::InvalidRecord),
        (1, Bytes::new(), ResponseError::InvalidRecord),
        (1, batch(&[]), ResponseError::InvalidRecord),
        (1, batch_with(BatchBuilder::control, [(now(), "x")]), ResponseError::InvalidRecord),
        (1, batch(&[&"x".repeat(1000)]), ResponseError::MessageTooLarge),
        (2, batch(&["x"]), ResponseError::UnknownTopicOrPartition),
        (-1, batch(&["x"]), ResponseError::UnknownTopicOrPartition),
    ];
    for (offset, (partition, bad, error)) in cases.into_iter().enumerate() {
        let response = client.call(PRODUCE, &produce([(partition, bad), (0, batch(&["good"]))]));
        assert_eq!(outcomes(&response), [failure(error), (0, offset as i64)], "case {offset}");
    }
    assert!(client.read(1).is_empty());
}

#[test]
fn a_batch_is_served_in_the_codec_that_it_came_in() {
    let codecs = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let (_server, mut client) = with_topic(4);
    let value = "again ".repeat(100);
    for (partition, codec) in (0..).zip(codecs) {
        client.produce(partition, batch_with(|b| b.with_compression(codec), [(now(), &*value)]));
        let fetched = client.fetch(&fetch([(partition, 0)])).remove(0);
        assert_eq!(values(&fetched), [&*value]);
        assert_eq!(Batch::parse(&fetched.records.unwrap()).unwrap().compression(), codec);
    }
}

#[test]
fn an_idempotent_batch_is_stored_once_across_a_restart() {
    let (mut server, mut client) = with_topic(1);
    let id = new_producer(&mut client);
    for sequence in 0..6 {
        assert_eq!(client.produce(0, numbered(id, 1, sequence)), (0, sequence.into()));
    }
    let mut client = server.restart(3);
    for sequence in 1..6 {
        assert_eq!(client.produce(0, numbered(id, 1, sequence)), (0, sequence.into()));
    }
    let (gap, stale) = (numbered(id, 1, 7), numbered(id, 0, 6));
    assert_eq!(client.produce(0, gap), failure(ResponseError::OutOfOrderSequenceNumber));
    assert_eq!(client.produce(0, stale), failure(ResponseError::InvalidProducerEpoch));
    assert_eq!(client.read(0).len(), 6);
    assert_ne!(new_producer(&mut client), id);
}

#[test]
fn an_empty_topic_begins_and_ends_at_zero() {
    let (_server, mut client) = with_topic(1);
    assert_eq!([EARLIEST, LATEST, 0].map(|time| client.locate(time)), [(0, -1), (0, -1), (-1, -1)]);
}

#[test]
fn lookup_by_time_gives_the_first_offset_at_or_after_it() {
    const MAX_TIMESTAMP: i64 = -3;
    let (_server, mut client) = with_topic(1);
    let start = now();
    for ages in [[100, 300, 200], [250, 500, 400]] {
        let mut batch = batch_with(|builder| builder, ages.map(|age| (start + age, "x"))).to_vec();
        set_max_timestamp(&mut batch, -1);
        assert_eq!(client.produce(0, batch.into()).0, 0);
    }
    for (age, offset, found) in [(0, 0, 100), (101, 1, 300), (300, 1, 300), (301, 4, 500)] {
        assert_eq!(client.locate(start + age), (offset, start + found));
    }
    assert_eq!(client.locate(start + 501), (-1, -1));
    assert_eq!(client.locate(MAX_TIMESTAMP), (4, start + 500));
}

#[test]
fn records_and_ids_survive_restarts_on_other_core_counts() {
    let (mut server, mut client) = with_topic(5);
    let ids = |client: &mut Client| {
        let response = client.call(12, &metadata(&["t"]));
        (response.cluster_id, response.topics[0].topic_id)
    };
    let before = ids(&mut client);
    let mut expected = vec![Vec::new(); 5];
    for cores in [3, 1, 2] {
        for (partition, expected) in (0..).zip(&mut expected) {
            for value in [format!("{cores}/{partition}"), partition.to_string().repeat(600_000)] {
                assert_eq!(client.produce(partition, batch(&[&value])), (0, expected.len() as i64));
                expected.push(value);
            }
        }
        client = server.restart(cores);
        assert_eq!(ids(&mut client), before);
        for (partition, expected) in (0..).zip(&expected) {
            assert!(client.read(partition) == *expected, "partition {partition} on {cores} cores");
        }
    }
}

#[test]
fn records_sent_with_acks_zero_just_before_a_close_are_all_stored() {
    const COUNT: i32 = 1500;
    let (server, mut reader) = with_topic(1);
    let request = produce([(0, batch(&["x"]))]).with_acks(0);
    let bytes: Vec<_> = (0..COUNT).flat_map(|id| frame(id, PRODUCE, &request)).collect();
    server.client().stream.write_all(&bytes).unwrap();
    let mut end = 0;
    while end < COUNT.into() {
        end = reader.fetch(&fetch([(0, end)]).with_max_wait_ms(FOREVER_MS))[0].high_watermark;
    }
}
