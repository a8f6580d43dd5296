//! The Kafka codec on the path of a message: Produce in, Fetch in and out.
//!
//! Each is measured in a classic and a flexible version, since the two are guarded differently.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, criterion_group, criterion_main};
use tercet::unstable::codec::kafka::messages::fetch_request::{FetchPartition, FetchTopic};
use tercet::unstable::codec::kafka::messages::produce_request::{
    PartitionProduceData, TopicProduceData,
};
use tercet::unstable::codec::kafka::messages::{FetchRequest, ProduceRequest, TopicName};
use tercet::unstable::codec::kafka::{
    FetchReply, FetchedPartition, FetchedTopic, Request, decode_request, decode_request_header,
    encode_fetch_response, encode_request,
};

const PARTITIONS: usize = 16;

fn name() -> TopicName {
    TopicName("telemetry".into())
}

fn records() -> Bytes {
    vec![0; 1 << 20].into()
}

fn bench_decode<T: Request>(c: &mut Criterion, label: &str, request: &T, version: i16) {
    let mut frame = Vec::new();
    encode_request(&mut frame, 1, Some("bench".into()), version, request).unwrap();
    let frame = Bytes::from(frame);
    c.bench_function(&format!("kafka/decode_{label}/v{version}"), |b| {
        b.iter(|| {
            let (header, body) = decode_request_header(black_box(frame.clone())).unwrap();
            decode_request::<T>(body, header.version).unwrap()
        });
    });
}

fn produce_request(c: &mut Criterion) {
    let partition = PartitionProduceData::default().with_records(Some(records()));
    let topic = TopicProduceData::default().with_name(name()).with_partition_data(vec![partition]);
    let request = ProduceRequest::default().with_timeout_ms(30_000).with_topic_data(vec![topic]);
    for version in [7, 11] {
        bench_decode(c, "produce", &request, version);
    }
}

fn fetch_request(c: &mut Criterion) {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic =
        FetchTopic::default().with_topic(name()).with_partitions(vec![partition; PARTITIONS]);
    let request = FetchRequest::default().with_topics(vec![topic]);
    for version in [11, 16] {
        bench_decode(c, "fetch", &request, version);
    }
}

fn fetch_response(c: &mut Criterion) {
    let partition = FetchedPartition { records: vec![records()], ..Default::default() };
    let partitions = vec![partition; PARTITIONS];
    let topics = vec![FetchedTopic { name: name(), partitions, ..Default::default() }];
    let reply = FetchReply { topics, ..Default::default() };
    let (mut out, mut splices) = (Vec::new(), Vec::new());
    for version in [11, 16] {
        c.bench_function(&format!("kafka/encode_fetch/v{version}"), |b| {
            b.iter(|| {
                out.clear();
                splices.clear();
                encode_fetch_response(&mut out, &mut splices, 1, version, black_box(&reply))
            });
        });
    }
}

criterion_group!(benches, produce_request, fetch_request, fetch_response);
criterion_main!(benches);
