//! One request in each version of the APIs for administration and transactions. Topic `t` exists.

use tercet::unstable::codec::kafka::ResponseError::IllegalSaslState;
use tercet::unstable::codec::kafka::messages::*;

use super::client::{Client, text, topic};

const TOPIC: i8 = 2;

/// `None` for any other API.
pub fn administration_works(client: &mut Client, key: ApiKey, version: i16) -> Option<bool> {
    let name = || TopicName(text("t"));
    let mut own_topic = || {
        let created = client.create(topic(&format!("{key:?}{version}"), 1, &[]));
        (created.name, created.topic_id)
    };
    Some(match key {
        ApiKey::DeleteTopics => {
            let (name, id) = own_topic();
            let request = match version {
                ..6 => DeleteTopicsRequest::default().with_topic_names(vec![name.clone()]),
                _ => DeleteTopicsRequest::default().with_topics(vec![
                    delete_topics_request::DeleteTopicState::default().with_topic_id(id),
                ]),
            };
            let answer = client.call(version, &request).responses.remove(0);
            answer.error_code == 0 && answer.name == Some(name)
        }
        ApiKey::CreatePartitions => {
            let topic = create_partitions_request::CreatePartitionsTopic::default()
                .with_name(own_topic().0);
            let topics = vec![topic.with_count(2).with_assignments(None)];
            client.call(version, &CreatePartitionsRequest::default().with_topics(topics)).results[0]
                .error_code
                == 0
        }
        ApiKey::DeleteRecords => {
            let topic = delete_records_request::DeleteRecordsTopic::default().with_name(name());
            let request = DeleteRecordsRequest::default()
                .with_topics(vec![topic.with_partitions(vec![Default::default()])]);
            client.call(version, &request).topics[0].partitions[0].low_watermark == 0
        }
        ApiKey::DescribeConfigs => {
            let resource = describe_configs_request::DescribeConfigsResource::default()
                .with_resource_type(TOPIC)
                .with_resource_name(text("t"))
                .with_configuration_keys(Some(vec![text("cleanup.policy")]));
            let request = DescribeConfigsRequest::default().with_include_synonyms(true);
            let configs = client
                .call(version, &request.with_resources(vec![resource]))
                .results
                .remove(0)
                .configs;
            configs.len() == 1 && configs[0].synonyms[0].name == text("log.cleanup.policy")
        }
        ApiKey::AlterConfigs => {
            let resource =
                alter_configs_request::AlterConfigsResource::default().with_resource_type(TOPIC);
            let request = AlterConfigsRequest::default()
                .with_resources(vec![resource.with_resource_name(text("t"))]);
            client.call(version, &request).responses[0].error_code == 0
        }
        ApiKey::IncrementalAlterConfigs => {
            let resource = incremental_alter_configs_request::AlterConfigsResource::default()
                .with_resource_type(TOPIC);
            let resources = vec![resource.with_resource_name(text("t"))];
            let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
            client.call(version, &request).responses[0].error_code == 0
        }
        ApiKey::DescribeCluster => {
            client.call(version, &DescribeClusterRequest::default()).brokers.len() == 1
        }
        ApiKey::DescribeLogDirs => {
            let response =
                client.call(version, &DescribeLogDirsRequest::default().with_topics(None));
            response.results[0].topics[0].partitions[0].partition_size > 0
        }
        ApiKey::OffsetForLeaderEpoch => {
            let topic =
                offset_for_leader_epoch_request::OffsetForLeaderTopic::default().with_topic(name());
            let topics = vec![topic.with_partitions(vec![Default::default()])];
            let response =
                client.call(version, &OffsetForLeaderEpochRequest::default().with_topics(topics));
            response.topics[0].partitions[0].end_offset > 0
        }
        ApiKey::DescribeProducers => {
            let topic = describe_producers_request::TopicRequest::default().with_name(name());
            let request = DescribeProducersRequest::default()
                .with_topics(vec![topic.with_partition_indexes(vec![0])]);
            client.call(version, &request).topics[0].partitions[0].error_code == 0
        }
        // As on a Kafka listener without SASL.
        ApiKey::SaslHandshake => {
            client.call(version, &SaslHandshakeRequest::default()).error_code
                == IllegalSaslState.code()
        }
        ApiKey::SaslAuthenticate => {
            client.call(version, &SaslAuthenticateRequest::default()).error_code
                == IllegalSaslState.code()
        }
        _ => return None,
    })
}

/// Runs a whole transaction, with this version of this API. `None` if it is not one of those.
pub fn transactions_work(client: &mut Client, key: ApiKey, version: i16) -> Option<bool> {
    use ApiKey::*;
    let version_of = |api| if api == key { version } else { 0 };
    let all = [
        InitProducerId,
        AddPartitionsToTxn,
        AddOffsetsToTxn,
        EndTxn,
        DescribeTransactions,
        ListTransactions,
    ];
    let id = all.contains(&key).then(|| TransactionalId(text("versions")))?;
    let request = InitProducerIdRequest::default().with_transactional_id(Some(id.clone()));
    let InitProducerIdResponse { producer_id, producer_epoch, .. } =
        client.call(version_of(InitProducerId), &request.with_transaction_timeout_ms(60_000));
    let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default()
        .with_name(text("t").into());
    let partitions = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(id.clone())
        .with_v3_and_below_producer_id(producer_id)
        .with_v3_and_below_producer_epoch(producer_epoch)
        .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])]);
    let added =
        client.call(version_of(AddPartitionsToTxn), &partitions).results_by_topic_v3_and_below;
    let offsets = AddOffsetsToTxnRequest::default()
        .with_transactional_id(id.clone())
        .with_producer_id(producer_id)
        .with_producer_epoch(producer_epoch)
        .with_group_id(text("g").into());
    let end = EndTxnRequest::default()
        .with_transactional_id(id.clone())
        .with_producer_id(producer_id)
        .with_producer_epoch(producer_epoch)
        .with_committed(true);
    let codes = [
        added[0].results_by_partition[0].partition_error_code,
        client.call(version_of(AddOffsetsToTxn), &offsets).error_code,
        client.call(version_of(EndTxn), &end).error_code,
    ];
    let described =
        client.call(0, &DescribeTransactionsRequest::default().with_transactional_ids(vec![id]));
    let listed = client.call(0, &ListTransactionsRequest::default());
    let states = [
        &described.transaction_states[0].transaction_state,
        &listed.transaction_states[0].transaction_state,
    ];
    Some(codes == [0; 3] && states == [&text("CompleteCommit"); 2])
}
