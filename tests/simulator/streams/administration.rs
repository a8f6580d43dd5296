use std::collections::BTreeMap;
use std::time::Duration;

use tercet::unstable::codec::kafka::messages::create_partitions_request::CreatePartitionsTopic;
use tercet::unstable::codec::kafka::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use tercet::unstable::codec::kafka::messages::delete_topics_request::DeleteTopicState;
use tercet::unstable::codec::kafka::messages::describe_configs_request::DescribeConfigsResource;
use tercet::unstable::codec::kafka::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use tercet::unstable::codec::kafka::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use tercet::unstable::codec::kafka::messages::*;
use tercet::unstable::codec::mqtt::{Qos, ReasonCode};
use tercet::unstable::log::FileName;

use super::{cut_power, three_cores};
use crate::script::mqtt::Mqtt;
use crate::support::kafka::ResponseError::*;
use crate::support::kafka::{
    Answer, Kafka, Partition, Record, batch, checked, produce_request, text,
};
use crate::support::transactor::{Transactor, committed_fetch};
use crate::world::{World, settings};

const FIRST: Partition = ("t", 0);
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const RESET: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn topic_id(world: &mut World) -> Option<u128> {
    let response = world.call(12, &MetadataRequest::default().with_topics(None)).unwrap();
    response.topics.first().map(|topic| topic.topic_id.as_u128())
}

fn segments(world: &World) -> usize {
    world.disk.files().filter(|(file, _)| matches!(file, FileName::Segment(_))).count()
}

fn fill(world: &mut World, count: i64) {
    (0..count).for_each(|offset| world.append(FIRST, &[Record::sized(offset, 4000)]).unwrap());
}

fn grow(world: &mut World, count: i32, validate_only: bool) -> Answer<()> {
    let topic = CreatePartitionsTopic::default().with_name(text("t").into()).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_validate_only(validate_only);
    checked(
        world.call(3, &request.with_topics(vec![topic.with_count(count)]))?.results[0].error_code,
    )
}

fn alter(world: &mut World, edits: &[(&str, i8, &str)]) -> Result<(), (i16, String)> {
    let config = |&(name, operation, value): &(&str, i8, &str)| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(operation)
            .with_value(Some(text(value)))
    };
    let resource =
        AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text("t"));
    let resources = vec![resource.with_configs(edits.iter().map(config).collect())];
    let response = world
        .call(1, &IncrementalAlterConfigsRequest::default().with_resources(resources))
        .unwrap();
    match &response.responses[0] {
        answer if answer.error_code == 0 => Ok(()),
        answer => Err((answer.error_code, answer.error_message.as_deref().unwrap().into())),
    }
}

/// Each config's value, and whether it was set.
fn configs(world: &mut World, kind: i8, name: &str) -> Answer<BTreeMap<String, (String, bool)>> {
    let resource =
        DescribeConfigsResource::default().with_resource_type(kind).with_configuration_keys(None);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource.with_resource_name(text(name))]);
    let result = world.call(4, &request)?.results.remove(0);
    let configs = result.configs.iter().map(|config| {
        (
            config.name.to_string(),
            (config.value.as_deref().unwrap_or_default().into(), config.config_source == 1),
        )
    });
    checked(result.error_code).map(|()| configs.collect())
}

fn delete_before(world: &mut World, offset: i64) -> Answer<i64> {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let topic =
        DeleteRecordsTopic::default().with_name(text("t").into()).with_partitions(vec![partition]);
    let response = world.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]))?;
    let answer = &response.topics[0].partitions[0];
    checked(answer.error_code).map(|()| answer.low_watermark)
}

#[test]
fn a_topic_that_is_deleted_and_created_again_has_a_new_id_and_nothing_old() {
    for cuts_at_once in [false, true] {
        let world = &mut three_cores();
        world.create("t", 2, &[("segment.bytes", "8000")]).unwrap();
        fill(world, 8);
        world.append(FIRST, &[Record::new(8, "in the journal")]).unwrap();
        let old = topic_id(world);
        assert!(segments(world) > 2);
        world.delete("t").unwrap();
        if cuts_at_once {
            cut_power(world, 2);
        }
        assert_eq!((topic_id(world), world.delete("t")), (None, Err(UnknownTopicOrPartition)));
        world.create("t", 1, &[]).unwrap();
        world.append(FIRST, &[Record::new(0, "new")]).unwrap();
        let new = topic_id(world);
        world.run_for(Duration::from_secs(1));
        assert_eq!(segments(world), 0);
        cut_power(world, 1);
        assert!(new != old && topic_id(world) == new);
        assert_eq!(world.records(FIRST), Ok(vec![Record::new(0, "new")]));
    }
}

#[test]
fn deleting_a_topic_by_its_id_ends_its_readers_and_its_collecting() {
    let world = &mut three_cores();
    world.create("t", 3, &[]).unwrap();
    let (mut reader, mut device) = (Mqtt::on(world, 1, "reader"), Mqtt::on(world, 2, "device"));
    reader.subscribe(world, "$stream/t", Qos::AtLeastOnce);
    let id =
        world.call(12, &MetadataRequest::default().with_topics(None)).unwrap().topics[0].topic_id;
    let request = DeleteTopicsRequest::default()
        .with_topics(vec![DeleteTopicState::default().with_topic_id(id)]);
    for code in [0, UnknownTopicId.code()] {
        assert_eq!(world.call(6, &request).unwrap().responses[0].error_code, code);
    }
    reader.expect_close(world, Some(ReasonCode::ImplementationSpecificError));
    device.publish(world, "t", b"x", Qos::AtLeastOnce);
    assert_eq!(device.outcome(world), ReasonCode::NoMatchingSubscribers);
}

#[test]
fn a_topic_grows_for_good_and_a_waiting_reader_gets_the_new_partitions() {
    let world = &mut three_cores();
    world.create("t", 1, &[]).unwrap();
    let mut reader = Mqtt::on(world, 1, "reader");
    reader.subscribe(world, "$stream/t", Qos::AtLeastOnce);
    assert_eq!(grow(world, 1, false), Err(InvalidPartitions));
    assert_eq!(grow(world, 200_000, false), Err(InvalidPartitions));
    assert_eq!(
        (grow(world, 4, true), world.bounds(("t", 1))),
        (Ok(()), Err(UnknownTopicOrPartition))
    );
    grow(world, 4, false).unwrap();
    world.append(("t", 3), &[Record::new(0, "new")]).unwrap();
    assert_eq!(reader.message(world).payload, b"new");
    cut_power(world, 2);
    assert_eq!(world.bounds(("t", 3)), Ok((0, 1)));
}

#[test]
fn configs_are_described_with_every_default_and_edits_take_effect() {
    let world = &mut three_cores();
    world
        .create("t", -1, &[("cleanup.policy", "compact,delete"), ("min.insync.replicas", "2")])
        .unwrap();
    let described = configs(world, TOPIC, "t").unwrap();
    assert_eq!(described["cleanup.policy"], ("compact,delete".into(), true));
    assert_eq!(described["retention.ms"], ("604800000".into(), false));
    assert_eq!(configs(world, BROKER, "0").unwrap()["log.retention.ms"], described["retention.ms"]);
    assert_eq!(configs(world, BROKER, "1"), Err(InvalidRequest));
    assert_eq!(configs(world, TOPIC, "missing"), Err(UnknownTopicOrPartition));

    let edits = [
        ("cleanup.policy", SUBTRACT, "compact"),
        ("min.insync.replicas", RESET, ""),
        ("max.message.bytes", SET, "500"),
    ];
    alter(world, &edits).unwrap();
    assert_eq!(world.append(FIRST, &[Record::sized(0, 500)]), Err(MessageTooLarge));
    world.append(FIRST, &[Record::new(0, "no key")]).unwrap();
    alter(world, &[("cleanup.policy", APPEND, "compact, delete")]).unwrap();
    cut_power(world, 2);
    let described = configs(world, TOPIC, "t").unwrap();
    assert_eq!(described["cleanup.policy"], ("delete,compact".into(), true));
    assert_eq!(described["min.insync.replicas"], ("1".into(), false));

    for (name, operation, value) in
        [("retention.mss", SET, "1"), ("retention.ms", SET, "soon"), ("retention.ms", APPEND, "1")]
    {
        let (code, message) =
            alter(world, &[("segment.ms", SET, "5"), (name, operation, value)]).unwrap_err();
        assert!(code == InvalidConfig.code() && message.contains(name), "{message}");
    }
    assert_eq!(configs(world, TOPIC, "t"), Ok(described));

    let resource = alter_configs_request::AlterConfigsResource::default().with_resource_type(TOPIC);
    let request =
        AlterConfigsRequest::default().with_resources(vec![resource.with_resource_name(text("t"))]);
    assert_eq!(world.call(2, &request).unwrap().responses[0].error_code, 0);
    assert_eq!(
        configs(world, TOPIC, "t").unwrap()["max.message.bytes"],
        ("16777216".into(), false)
    );
}

#[test]
fn a_private_stream_is_published_only_when_told_to_and_never_what_it_had() {
    let world = &mut three_cores();
    world.create("t", 1, &[("cleanup.policy", "compact")]).unwrap();
    world.create("audit", 1, &[("mq.filters", "#")]).unwrap();
    world.append(FIRST, &[Record::keyed(0, "k", Some("secret"))]).unwrap();
    alter(world, &[("cleanup.policy", SET, "delete")]).unwrap();
    world.append(FIRST, &[Record::new(1, "still secret")]).unwrap();
    alter(world, &[("mq.filters", SET, "news")]).unwrap();
    cut_power(world, 2);
    world.append(FIRST, &[Record::new(2, "public")]).unwrap();
    world.run_for(Duration::from_millis(100));
    let collected: Vec<_> = world
        .records(("audit", 0))
        .unwrap()
        .into_iter()
        .filter_map(|record| record.value)
        .collect();
    assert_eq!(collected, ["public"]);
}

#[test]
fn what_waits_behind_an_open_transaction_stays_private_too() {
    let world = &mut three_cores();
    world.create("t", 1, &[("mq.filters", "none")]).unwrap();
    world.create("audit", 1, &[("mq.filters", "#")]).unwrap();
    let mut producer = Transactor::init(world, "p", 60_000).unwrap();
    producer.write(world, FIRST, "secret").unwrap();
    world.append(FIRST, &[Record::new(1, "also secret")]).unwrap();
    alter(world, &[("mq.filters", SET, "news")]).unwrap();
    producer.write(world, FIRST, "public").unwrap();
    producer.end(world, true).unwrap();
    world.run_for(Duration::from_millis(100));
    let collected = world.records(("audit", 0)).unwrap().into_iter();
    assert_eq!(collected.filter_map(|record| record.value).collect::<Vec<_>>(), ["public"]);
}

#[test]
fn the_configs_of_all_streams_share_one_limit() {
    let mut settings = settings(2);
    settings.limits.stream_configs = 1000;
    let world = &mut World::started(settings);
    let (name, value) = ("message.format.version", &*"x".repeat(600));
    world.create("t", 1, &[(name, value)]).unwrap();
    cut_power(world, 3);
    assert_eq!(world.create("u", 1, &[(name, value)]), Err(InvalidConfig));
    let (_, message) = alter(world, &[(name, SET, &value.repeat(2))]).unwrap_err();
    assert!(message.contains("1000 bytes"), "{message}");
    alter(world, &[(name, SET, "short")]).unwrap();
    world.create("u", 1, &[(name, value)]).unwrap();
}

#[test]
fn naming_a_topic_again_and_again_does_not_describe_it_without_end() {
    let world = &mut three_cores();
    world.create("t", 1, &[("message.format.version", &"x".repeat(32_000))]).unwrap();
    let resource =
        DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text("t"));
    let resources = vec![resource.with_configuration_keys(Some(vec![text("retention.ms")])); 3000];
    let results = world
        .call(4, &DescribeConfigsRequest::default().with_resources(resources))
        .unwrap()
        .results;
    assert_eq!((results[0].error_code, results[2999].error_code), (0, InvalidRequest.code()));
}

#[test]
fn a_stream_with_too_many_filters_to_compare_is_still_collected_from() {
    let world = &mut three_cores();
    for name in ["a", "t"] {
        let filters: Vec<_> = (0..600).map(|n| format!("{name}/{n}/+")).collect();
        world.create(name, 1, &[("mq.filters", &format!("{name},{}", filters.join(",")))]).unwrap();
    }
    world.create("audit", 1, &[("mq.filters", "t")]).unwrap();
    world.append(FIRST, &[Record::new(0, "value")]).unwrap();
    world.run_for(Duration::from_millis(100));
    assert_eq!(world.bounds(("audit", 0)), Ok((0, 1)));
}

#[test]
fn deleted_records_are_gone_at_once_and_their_segments_follow() {
    let world = &mut three_cores();
    world.create("t", 1, &[("segment.bytes", "8000")]).unwrap();
    fill(world, 8);
    world.append(FIRST, &[Record::new(8, "a"), Record::new(9, "b")]).unwrap();
    let before = segments(world);
    assert_eq!(delete_before(world, 11), Err(OffsetOutOfRange));
    assert_eq!((delete_before(world, 5), delete_before(world, 2)), (Ok(5), Ok(5)));
    cut_power(world, 2);
    assert_eq!(world.bounds(FIRST), Ok((5, 10)));
    let response = world.call(12, &committed_fetch(FIRST, 4, 1)).unwrap();
    assert_eq!(response.responses[0].partitions[0].error_code, OffsetOutOfRange.code());
    world.run_for(Duration::from_secs(3));
    assert!((1..before).contains(&segments(world)));
    assert_eq!((delete_before(world, -1), world.bounds(FIRST)), (Ok(10), Ok((10, 10))));
    world.append(FIRST, &[Record::new(10, "c")]).unwrap();
    assert_eq!(world.records(FIRST), Ok(vec![Record::new(10, "c")]));
    alter(world, &[("cleanup.policy", SET, "compact")]).unwrap();
    assert_eq!(delete_before(world, -1), Err(PolicyViolation));
}

#[test]
fn a_stream_stamps_records_or_bounds_their_timestamps_as_it_is_told() {
    let world = &mut three_cores();
    world.create("t", 1, &[("message.timestamp.after.max.ms", "1000")]).unwrap();
    let (now, record) = (world.now().wall.0, [Record::new(0, "x")]);
    assert_eq!(world.produce(FIRST, batch(&record, now + 5000, None)), Err(InvalidTimestamp));
    assert_eq!(world.produce(FIRST, batch(&record, 1, None)), Ok(0));
    alter(world, &[("message.timestamp.type", SET, "LogAppendTime")]).unwrap();
    let response = world.call(11, &produce_request(FIRST, batch(&record, 1, None))).unwrap();
    let stamped = response.responses[0].partition_responses[0].log_append_time_ms;
    assert!((now..=world.now().wall.0).contains(&stamped));
    let response = world.call(12, &committed_fetch(FIRST, 1, 1)).unwrap();
    let stored = response.responses[0].partitions[0].records.clone().unwrap();
    let stored = tercet::unstable::batch::Batch::parse(&stored).unwrap();
    stored.verify_checksum().unwrap();
    assert_eq!(
        stored.records(&mut Vec::new(), 0).unwrap().next().unwrap().unwrap().timestamp,
        stamped
    );
}

#[test]
fn the_cluster_its_directory_and_the_leader_epoch_are_described() {
    let world = &mut three_cores();
    world.create("t", 2, &[]).unwrap();
    fill(world, 2);
    let cluster = world.call(1, &DescribeClusterRequest::default()).unwrap();
    cut_power(world, 2);
    let metadata = world.call(12, &MetadataRequest::default()).unwrap();
    assert_eq!((Some(cluster.cluster_id), cluster.brokers.len()), (metadata.cluster_id, 1));

    let directories = world.call(4, &DescribeLogDirsRequest::default().with_topics(None)).unwrap();
    let sizes: Vec<_> = directories.results[0].topics[0]
        .partitions
        .iter()
        .map(|each| each.partition_size)
        .collect();
    assert!(sizes[0] >= 8000 && sizes[1] == 0, "{sizes:?}");

    let asked = [0, 1].map(|epoch| OffsetForLeaderPartition::default().with_leader_epoch(epoch));
    let topic =
        OffsetForLeaderTopic::default().with_topic(text("t").into()).with_partitions(asked.into());
    let response =
        world.call(4, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).unwrap();
    let ends: Vec<_> = response.topics[0]
        .partitions
        .iter()
        .map(|each| (each.leader_epoch, each.end_offset))
        .collect();
    assert_eq!(ends, [(0, 2), (-1, -1)]);
}
