//! OffsetCommit and TxnOffsetCommit.

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::fenced_commit::Explained;
use super::{cluster, group};
use crate::batch::Offset;
use crate::codec::kafka::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use crate::codec::kafka::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use crate::codec::kafka::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::group::{Bookmark, Commit, GroupError, GroupRequest};
use crate::engine::stream::PartitionId;
use crate::engine::{Incarnation, Reply};

const MEMBER_EPOCHS_SINCE: i16 = 9;

/// Adds a partition that exists to the commit. Returns its error code so far.
fn add(
    commit: &mut Commit,
    partition: Result<PartitionId, ResponseError>,
    (offset, leader_epoch, metadata): (i64, i32, &Option<StrBytes>),
) -> i16 {
    let bookmark = Bookmark {
        offset: Offset(offset),
        leader_epoch: (leader_epoch != cluster::NO_LEADER_EPOCH).then_some(leader_epoch),
        metadata: group::owned(metadata).unwrap_or_default(),
    };
    partition.map(|id| commit.offsets.push((id, bookmark))).err().map_or(0, |error| error.code())
}

fn ask(commit: Commit, group: &str, exchange: &mut Exchange<'_, '_>) -> Awaited {
    let mut awaited = Awaited::default();
    if !commit.offsets.is_empty() {
        exchange.ask(awaited.add(0, 0), GroupRequest::Commit(commit).to(group));
    }
    awaited
}

/// Gives the partitions that were in the commit their codes.
fn fill<'a>(places: impl Iterator<Item = &'a mut i16>, reply: Reply, has_newer_errors: bool) {
    let codes = group::codes(reply.of_group(), |error| match error {
        GroupError::NotFound | GroupError::StaleEpoch if !has_newer_errors => {
            ResponseError::IllegalGeneration
        }
        GroupError::Full(_) => ResponseError::InvalidCommitOffsetSize,
        other => group::code_of(other),
    });
    places.filter(|place| **place == 0).zip(codes).for_each(|(place, code)| *place = code);
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: OffsetCommitRequest = exchange.decode(body)?;
    let (epoch, knows_epochs) =
        (request.generation_id_or_member_epoch, exchange.version >= MEMBER_EPOCHS_SINCE);
    let mut commit = Commit {
        claim: group::claim(&request.member_id, &request.group_instance_id, epoch),
        knows_epochs,
        transaction: None,
        retention: group::duration(request.retention_time_ms),
        offsets: Vec::new(),
    };
    let mut response = OffsetCommitResponse::default();
    for topic in request.topics {
        let stream = exchange.cx.catalog.by_name(&topic.name);
        let partitions = topic.partitions.iter().map(|it| {
            let given = (it.committed_offset, it.committed_leader_epoch, &it.committed_metadata);
            let code = add(&mut commit, cluster::partition(stream, it.partition_index), given);
            let result = OffsetCommitResponsePartition::default().with_error_code(code);
            result.with_partition_index(it.partition_index)
        });
        let result = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.topics.push(result.with_name(topic.name));
    }
    gather(response, ask(commit, &request.group_id, exchange), move |response, _, reply, _| {
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        fill(partitions.map(|partition| &mut partition.error_code), reply, knows_epochs);
    })
}

pub fn start_in_transaction(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: TxnOffsetCommitRequest = exchange.decode(body)?;
    let by = Incarnation { producer: request.producer_id.0, epoch: request.producer_epoch };
    let mut commit = Commit {
        claim: group::claim(&request.member_id, &request.group_instance_id, request.generation_id),
        knows_epochs: true,
        transaction: Some(by),
        retention: None,
        offsets: Vec::new(),
    };
    let mut response = TxnOffsetCommitResponse::default();
    for topic in request.topics {
        let stream = exchange.cx.catalog.by_name(&topic.name);
        let partitions = topic.partitions.iter().map(|it| {
            let given = (it.committed_offset, it.committed_leader_epoch, &it.committed_metadata);
            let code = add(&mut commit, cluster::partition(stream, it.partition_index), given);
            let result = TxnOffsetCommitResponsePartition::default().with_error_code(code);
            result.with_partition_index(it.partition_index)
        });
        let result = TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.topics.push(result.with_name(topic.name));
    }
    let awaited = ask(commit, &request.group_id, exchange);
    let commit = gather(response, awaited, |response, _, reply, _| {
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        fill(partitions.map(|partition| &mut partition.error_code), reply, false);
    })?;
    Ok(Box::new(Explained { commit, transactional_id: request.transactional_id.to_string(), by }))
}
