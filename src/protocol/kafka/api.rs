//! The APIs that are served. ApiVersions and dispatch read this one table, so they cannot disagree.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::call::{Exchange, Started};
use super::*;
use crate::codec::kafka::FETCH_VERSIONS;
use crate::codec::kafka::messages::ApiKey;

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    /// Decodes a request's body, and asks the engine for what its answer needs.
    pub start: fn(Bytes, &mut Exchange<'_, '_>) -> Started,
}

const fn api(
    key: ApiKey,
    versions: RangeInclusive<i16>,
    start: fn(Bytes, &mut Exchange<'_, '_>) -> Started,
) -> Api {
    Api { key, versions, start }
}

pub static APIS: &[Api] = &[
    api(ApiKey::Produce, 3..=11, produce::start),
    api(ApiKey::Fetch, FETCH_VERSIONS, fetch::start),
    api(ApiKey::ListOffsets, 1..=7, list_offsets::start),
    api(ApiKey::Metadata, 0..=12, metadata::start),
    api(ApiKey::OffsetCommit, 2..=9, offset_commit::start),
    api(ApiKey::OffsetFetch, 1..=9, offset_fetch::start),
    api(ApiKey::FindCoordinator, 0..=4, find_coordinator::start),
    api(ApiKey::JoinGroup, 0..=9, join_group::start),
    api(ApiKey::Heartbeat, 0..=4, classic_member::start_heartbeat),
    api(ApiKey::LeaveGroup, 0..=5, classic_member::start_leave),
    api(ApiKey::SyncGroup, 0..=5, classic_member::start_sync),
    api(ApiKey::DescribeGroups, 0..=5, describe_groups::start),
    api(ApiKey::ListGroups, 0..=5, list_groups::start),
    api(ApiKey::SaslHandshake, 0..=1, sasl::start_handshake),
    api(ApiKey::ApiVersions, 0..=4, api_versions::start),
    api(ApiKey::CreateTopics, 2..=7, create_topics::start),
    api(ApiKey::DeleteTopics, 1..=6, delete_topics::start),
    api(ApiKey::DeleteRecords, 0..=2, delete_records::start),
    api(ApiKey::InitProducerId, 0..=4, init_producer_id::start),
    api(ApiKey::OffsetForLeaderEpoch, 2..=4, offset_for_leader_epoch::start),
    api(ApiKey::AddPartitionsToTxn, 0..=3, transact::start_add_partitions),
    api(ApiKey::AddOffsetsToTxn, 0..=3, transact::start_add_offsets),
    api(ApiKey::EndTxn, 0..=3, transact::start_end),
    api(ApiKey::TxnOffsetCommit, 0..=3, offset_commit::start_in_transaction),
    api(ApiKey::DescribeConfigs, 1..=4, describe_configs::start),
    api(ApiKey::AlterConfigs, 0..=2, alter_configs::start),
    api(ApiKey::DescribeLogDirs, 1..=4, describe_log_dirs::start),
    api(ApiKey::SaslAuthenticate, 0..=2, sasl::start_authenticate),
    api(ApiKey::CreatePartitions, 0..=3, create_partitions::start),
    api(ApiKey::DeleteGroups, 0..=2, delete_groups::start),
    api(ApiKey::IncrementalAlterConfigs, 0..=1, alter_configs::start_incremental),
    api(ApiKey::OffsetDelete, 0..=0, delete_groups::start_offsets),
    api(ApiKey::DescribeCluster, 0..=1, describe_cluster::start),
    api(ApiKey::DescribeProducers, 0..=0, describe_producers::start),
    api(ApiKey::DescribeTransactions, 0..=0, describe_transactions::start),
    api(ApiKey::ListTransactions, 0..=0, describe_transactions::start_list),
    api(ApiKey::ConsumerGroupHeartbeat, 0..=1, consumer_group_heartbeat::start),
    api(ApiKey::ConsumerGroupDescribe, 0..=1, describe_groups::start_managed),
];

pub fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key as i16 == key)
}
