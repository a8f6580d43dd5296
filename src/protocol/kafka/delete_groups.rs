//! DeleteGroups and OffsetDelete.

use std::collections::HashSet;

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, answer, gather};
use super::{cluster, group};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::delete_groups_response::DeletableGroupResult;
use crate::codec::kafka::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use crate::codec::kafka::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use crate::engine::group::GroupRequest;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DeleteGroupsRequest = exchange.decode(body)?;
    let (mut response, mut awaited, mut seen) =
        (DeleteGroupsResponse::default(), Awaited::default(), HashSet::new());
    for id in request.groups_names.into_iter().filter(|id| seen.insert(id.clone())) {
        exchange.ask(awaited.add(response.results.len(), 0), GroupRequest::Delete.to(&id));
        response.results.push(DeletableGroupResult::default().with_group_id(id));
    }
    gather(response, awaited, |response, (at, _), reply, _| {
        if let Err(error) = reply.of_group() {
            response.results[at].error_code = group::code_of(&error).code();
        }
    })
}

pub fn start_offsets(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: OffsetDeleteRequest = exchange.decode(body)?;
    let (mut response, mut known) = (OffsetDeleteResponse::default(), Vec::new());
    if request.group_id.is_empty() {
        return answer(response.with_error_code(ResponseError::InvalidGroupId.code()));
    }
    for topic in request.topics {
        let stream = exchange.cx.catalog.by_name(&topic.name);
        let partitions = topic.partitions.iter().map(|partition| {
            let found = cluster::partition(stream, partition.partition_index);
            known.extend(found);
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(found.err().map_or(0, |error| error.code()))
        });
        let result = OffsetDeleteResponseTopic::default().with_partitions(partitions.collect());
        response.topics.push(result.with_name(topic.name));
    }
    let mut awaited = Awaited::default();
    exchange.ask(awaited.add(0, 0), GroupRequest::DeleteOffsets(known).to(&request.group_id));
    gather(response, awaited, |response, _, reply, _| match reply.of_group() {
        Err(error) => {
            (response.error_code, response.topics) = (group::code_of(&error).code(), Vec::new());
        }
        result => {
            let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            let asked = partitions.filter(|partition| partition.error_code == 0);
            asked
                .zip(group::codes(result, group::code_of))
                .for_each(|(it, code)| it.error_code = code);
        }
    })
}
