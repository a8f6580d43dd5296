use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::protocol::Encodable;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use uuid::Uuid;

use super::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use super::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use super::messages::fetch_response::{self, FetchableTopicResponse, PartitionData};
use super::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use super::messages::metadata_request::MetadataRequestTopic;
use super::messages::produce_request::{PartitionProduceData, TopicProduceData};
use super::messages::{
    ApiKey, ApiVersionsRequest, CreateTopicsRequest, FetchRequest, FetchResponse,
    FindCoordinatorRequest, InitProducerIdRequest, ListOffsetsRequest, MetadataRequest,
    ProduceRequest, TopicName,
};
use super::*;

/// Counts that no machine has the memory for: as an `int32`, and as varints plain and overlong.
const HUGE_COUNTS: [&[u8]; 3] =
    [&[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x0f], &[0xff, 0xff, 0xff, 0xff, 0xff]];

fn name() -> TopicName {
    TopicName("orders".into())
}

/// The name, in the versions before `ids_since`.
fn name_before(ids_since: i16, version: i16) -> TopicName {
    if version < ids_since { name() } else { TopicName::default() }
}

fn api_versions(version: i16) -> ApiVersionsRequest {
    let software = if version >= 3 { "client" } else { "" };
    ApiVersionsRequest::default().with_client_software_name(software.into())
}

fn metadata(_version: i16) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(name()));
    MetadataRequest::default().with_topics(Some(vec![topic; 2]))
}

fn find_coordinator(version: i16) -> FindCoordinatorRequest {
    match version {
        ..4 => FindCoordinatorRequest::default().with_key("group".into()),
        _ => FindCoordinatorRequest::default().with_coordinator_keys(vec!["group".into(); 2]),
    }
}

fn create_topics(_version: i16) -> CreateTopicsRequest {
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(vec![1001.into()]);
    let topic = CreatableTopic::default()
        .with_name(name())
        .with_num_partitions(10_000)
        .with_assignments(vec![assignment])
        .with_configs(vec![CreatableTopicConfig::default().with_name("mq.filters".into())]);
    CreateTopicsRequest::default().with_topics(vec![topic]).with_validate_only(true)
}

fn init_producer_id(_version: i16) -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transaction_timeout_ms(i32::MAX)
}

fn produce_of(records: Bytes, version: i16) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_index(999).with_records(Some(records));
    let topic = TopicProduceData::default()
        .with_name(name_before(13, version))
        .with_partition_data(vec![partition; 2]);
    ProduceRequest::default().with_timeout_ms(30_000).with_topic_data(vec![topic])
}

fn produce(version: i16) -> ProduceRequest {
    produce_of(Bytes::from_static(b"records"), version)
}

fn fetch(version: i16) -> FetchRequest {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let name = name_before(13, version);
    let topic = FetchTopic::default().with_topic(name.clone()).with_partitions(vec![partition; 2]);
    let forgotten = ForgottenTopic::default().with_topic(name).with_partitions(vec![1, 500]);
    FetchRequest::default().with_topics(vec![topic]).with_forgotten_topics_data(if version >= 7 {
        vec![forgotten]
    } else {
        vec![]
    })
}

fn list_offsets(_version: i16) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_timestamp(-2);
    let topic = ListOffsetsTopic::default().with_name(name()).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_topics(vec![topic])
}

/// Calls `$check(request, version)` for a sample of each request in each of its versions.
macro_rules! for_each_sample {
    ($check:ident) => {
        for_each_sample!($check: api_versions, metadata, find_coordinator, create_topics,
            init_producer_id, produce, fetch, list_offsets)
    };
    ($check:ident: $($sample:ident),*) => {{
        $(for version in versions($sample) {
            $check($sample(version), version);
        })*
    }};
}

fn versions<T: Request>(_sample: fn(i16) -> T) -> impl Iterator<Item = i16> {
    T::VERSIONS.min..=T::VERSIONS.max
}

fn body(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut body = Vec::new();
    message.encode(&mut body, version).unwrap();
    body
}

/// Decodes damaged bytes. Whatever the guard lets through is safe to decode without it, and must
/// then be the same, unless the guard has renumbered an unknown tag.
fn decode_damaged<T: Request + PartialEq + Debug>(bytes: Vec<u8>, version: i16) {
    let bytes = Bytes::from(bytes);
    if let Ok(guarded) = decode_request::<T>(bytes.clone(), version) {
        let plain = T::decode(&mut bytes.clone(), version).unwrap();
        if !format!("{guarded:?}").contains("127: b") {
            assert_eq!(guarded, plain, "version {version}: {bytes:?}");
        }
    }
}

#[test]
fn requests_cross_the_wire_in_every_version() {
    fn check<T: Request + PartialEq + Debug>(request: T, version: i16) {
        let mut frame = Vec::new();
        encode_request(&mut frame, i32::MAX, Some("me".into()), version, &request).unwrap();
        assert_eq!(frame_len(&frame, 1000), Ok(Some(frame.len())));

        let (header, body) = decode_request_header(frame.into()).unwrap();
        let api_key = ApiKey::try_from(T::KEY).unwrap();
        let client_id = Some("me".into());
        assert_eq!(header, RequestHeader { api_key, version, correlation_id: i32::MAX, client_id });
        assert_eq!(decode_request(body, version), Ok(request));
    }
    for_each_sample!(check);
}

#[test]
fn a_request_that_is_cut_short_is_refused() {
    fn check<T: Request>(request: T, version: i16) {
        let mut frame = Vec::new();
        encode_request(&mut frame, 1, None, version, &request).unwrap();
        for cut in 0..frame.len() {
            let decoded = decode_request_header(Bytes::copy_from_slice(&frame[..cut]))
                .and_then(|(_, body)| decode_request::<T>(body, version));
            assert!(decoded.is_err(), "key {} version {version} cut at {cut}", T::KEY);
        }
    }
    for_each_sample!(check);
}

#[test]
fn a_huge_count_at_any_position_is_not_believed() {
    fn check<T: Request + PartialEq + Debug>(request: T, version: i16) {
        let body = body(&request, version);
        for at in 0..body.len() {
            for count in HUGE_COUNTS {
                let replaced = if count.len() == 4 { 4 } else { 1 };
                let after = body.get(at + replaced..).unwrap_or_default();
                decode_damaged::<T>([&body[..at], count, after].concat(), version);
            }
        }
    }
    for_each_sample!(check);
}

#[test]
fn no_mutation_of_a_request_panics_or_is_misread() {
    fn check<T: Request + PartialEq + Debug>(request: T, version: i16) {
        let config = ProptestConfig {
            cases: 100,
            rng_seed: RngSeed::Fixed(version as u64),
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        let patch =
            prop_oneof![vec(any::<u8>(), 0..4), select(&HUGE_COUNTS[..]).prop_map(Vec::from)];
        let edits = vec((any::<Index>(), 0..5usize, patch), 1..4);
        let outcome = TestRunner::new(config).run(&edits, |edits| {
            let mut bytes = body(&request, version);
            for (at, removed, patch) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + removed), patch);
            }
            decode_damaged::<T>(bytes, version);
            Ok(())
        });
        outcome.unwrap();
    }
    for_each_sample!(check);
}

#[test]
fn a_count_that_the_bytes_could_hold_is_still_bounded() {
    let count = MAX_FIELDS + 1;
    let classic = [&(count as i32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
    let decoded = decode_request::<MetadataRequest>(classic.into(), 1);
    assert_eq!(decoded, Err(DecodeError::CountTooLarge));

    let flexible = [&[0x82, 0x80, 0x20][..], &[1, 0].repeat(count + 2)].concat();
    let decoded = decode_request::<MetadataRequest>(flexible.into(), 9);
    assert_eq!(decoded, Err(DecodeError::CountTooLarge));
}

#[test]
fn the_fields_of_all_arrays_together_are_bounded() {
    let count = MAX_FIELDS / 2 + 1;
    let bytes = [&(count as i32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
    assert_eq!(decode_request::<MetadataRequest>(bytes.into(), 1), Err(DecodeError::TooManyFields));
}

#[test]
fn unknown_tagged_fields_are_accepted_whatever_their_tag_or_size() {
    for (tag, len) in [(5, 3), (10_000, 0), (10_000, 300), (5, MAX_FIELDS + 1)] {
        let field = Bytes::from(vec![7; len]);
        let request = metadata(12).with_unknown_tagged_field(tag, field.clone());
        let decoded: MetadataRequest = decode_request(body(&request, 12).into(), 12).unwrap();
        assert_eq!(decoded.topics, request.topics);
        assert!(decoded.unknown_tagged_fields.into_values().eq([field]));
    }
}

#[test]
fn produced_records_are_slices_of_the_request() {
    for version in versions(produce) {
        for len in [10, 1000, 2 * MAX_FIELDS] {
            let request = produce_of(vec![0xff; len].into(), version);
            let body = Bytes::from(body(&request, version));
            let decoded: ProduceRequest = decode_request(body.clone(), version).unwrap();
            assert!(decoded == request, "version {version}, {len} bytes");
            for partition in &decoded.topic_data[0].partition_data {
                assert!(
                    body.as_ptr_range().contains(&partition.records.as_ref().unwrap().as_ptr())
                );
            }
        }
    }
}

#[test]
fn a_frame_length_is_judged_before_the_frame_has_come() {
    assert_eq!(frame_len(&[0, 0, 0], 100), Ok(None));
    assert_eq!(frame_len(&[0, 0, 0, 100], 100), Ok(Some(104)));
    assert_eq!(
        frame_len(&[0, 0, 0, 101], 100),
        Err(DecodeError::TooLarge { len: 101, limit: 100 })
    );
    assert_eq!(frame_len(&[0xff; 4], 100), Err(DecodeError::BadLength(-1)));
    assert_eq!(frame_len(&[0; 4], 100), Err(DecodeError::BadLength(0)));
}

#[test]
fn the_header_of_an_unsupported_version_is_still_read() {
    let frame = Bytes::from_static(&[0, 0, 0, 11, 0, 18, 0, 99, 0, 0, 0, 7, 0xff, 0xff, 0]);
    let (header, body) = decode_request_header(frame).unwrap();
    assert_eq!(
        (header.api_key, header.version, header.correlation_id),
        (ApiKey::ApiVersions, 99, 7)
    );
    let error = DecodeError::UnsupportedVersion { api_key: 18, version: 99 };
    assert_eq!(decode_request::<ApiVersionsRequest>(body, 99), Err(error));

    let unknown = Bytes::from_static(&[0, 0, 0, 4, 0x7f, 0, 0, 0]);
    assert_eq!(decode_request_header(unknown), Err(DecodeError::UnknownApi(0x7f00)));
}

#[test]
fn a_response_that_cannot_be_written_leaves_the_buffer_as_it_was() {
    let (mut out, mut splices) = (b"earlier".to_vec(), Vec::new());
    assert!(encode_response(&mut out, 1, 4, &FetchResponse::default().with_session_id(1)).is_err());

    let mut reply = fetch_reply();
    reply.topics[1].name = TopicName("x".repeat(40_000).into());
    assert_eq!(
        encode_fetch_response(&mut out, &mut splices, 1, 4, &reply),
        Err(EncodeError::TooLarge)
    );
    assert_eq!((out, splices), (b"earlier".to_vec(), vec![]));
}

fn fetch_reply() -> FetchReply {
    let read = FetchedPartition {
        index: 1,
        error: None,
        high_watermark: 90,
        last_stable_offset: 80,
        log_start_offset: 10,
        aborted_transactions: Some(vec![AbortedTransaction { producer_id: 7, first_offset: 20 }]),
        records: vec![vec![1; 20_000].into(), Bytes::new(), vec![2; 5].into()],
    };
    let failed = FetchedPartition::failed(2, ResponseError::OffsetOutOfRange);
    let topic = |partitions| FetchedTopic { name: name(), id: Uuid::from_u128(5), partitions };
    let first = topic(vec![read.clone(), failed, FetchedPartition::default()]);
    FetchReply { throttle_time_ms: 3, topics: vec![first, topic(vec![read])], ..Default::default() }
}

fn to_reference(reply: &FetchReply) -> FetchResponse {
    let aborted = |aborted: &AbortedTransaction| {
        fetch_response::AbortedTransaction::default()
            .with_producer_id(aborted.producer_id.into())
            .with_first_offset(aborted.first_offset)
    };
    let partition = |partition: &FetchedPartition| {
        let all_aborted = partition.aborted_transactions.as_ref();
        PartitionData::default()
            .with_partition_index(partition.index)
            .with_error_code(partition.error.map_or(0, |error| error.code()))
            .with_high_watermark(partition.high_watermark)
            .with_last_stable_offset(partition.last_stable_offset)
            .with_log_start_offset(partition.log_start_offset)
            .with_aborted_transactions(all_aborted.map(|all| all.iter().map(aborted).collect()))
            .with_records(Some(partition.records.concat().into()))
    };
    let topic = |topic: &FetchedTopic| {
        FetchableTopicResponse::default()
            .with_topic(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(topic.partitions.iter().map(partition).collect())
    };
    FetchResponse::default()
        .with_throttle_time_ms(reply.throttle_time_ms)
        .with_responses(reply.topics.iter().map(topic).collect())
}

#[test]
fn a_spliced_fetch_response_equals_the_copied_one() {
    let reply = fetch_reply();
    for version in FETCH_VERSIONS {
        let (mut spliced, mut splices) = (b"earlier".to_vec(), Vec::new());
        encode_fetch_response(&mut spliced, &mut splices, 42, version, &reply).unwrap();
        assert_eq!(splices.len(), 4);
        assert_eq!(splices[0].chunk.as_ptr(), reply.topics[0].partitions[0].records[0].as_ptr());
        for Splice { at, chunk } in splices.into_iter().rev() {
            spliced.splice(at..at, chunk);
        }

        let mut copied = b"earlier".to_vec();
        encode_response(&mut copied, 42, version, &to_reference(&reply)).unwrap();
        assert!(spliced == copied, "version {version}");

        let frame = Bytes::from(spliced).split_off(b"earlier".len());
        let (correlation_id, decoded) = decode_response::<FetchRequest>(frame, version).unwrap();
        let records = decoded.responses[1].partitions[0].records.as_ref().unwrap();
        assert_eq!((correlation_id, records.len()), (42, 20_005));
    }
}
