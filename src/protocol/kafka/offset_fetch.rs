//! OffsetFetch. The answer is made in the form for several groups, and recast for older versions.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::cluster::{self, NO_LEADER_EPOCH};
use super::group::{self, text};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use crate::codec::kafka::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use crate::codec::kafka::messages::{OffsetFetchRequest, OffsetFetchResponse};
use crate::engine::group::{Fetched, GroupError, GroupReply, GroupRequest};
use crate::engine::stream::{Catalog, PartitionId};

const GROUP_ERROR_SINCE: i16 = 2;
const SEVERAL_GROUPS_SINCE: i16 = 8;
const NO_OFFSET: i64 = -1;

/// For each partition in a group's answer, in order, which it is if it exists. `None` asks for all.
type Places = Option<Vec<Option<PartitionId>>>;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let mut request: OffsetFetchRequest = exchange.decode(body)?;
    if exchange.version < SEVERAL_GROUPS_SINCE {
        let recast = |topic: OffsetFetchRequestTopic| {
            let named = OffsetFetchRequestTopics::default().with_name(topic.name);
            named.with_partition_indexes(topic.partition_indexes)
        };
        let topics = request.topics.map(|topics| topics.into_iter().map(recast).collect());
        let only = OffsetFetchRequestGroup::default().with_group_id(request.group_id);
        request.groups = vec![only.with_topics(topics)];
    }
    let (mut response, mut awaited) = (OffsetFetchResponse::default(), Awaited::default());
    let (mut all_places, mut seen) = (Vec::new(), HashSet::new());
    for asked in request.groups.into_iter().filter(|it| seen.insert(it.group_id.clone())) {
        let mut answer = OffsetFetchResponseGroup::default();
        let places = asked.topics.map(|topics| lay_out(topics, &mut answer, exchange.cx.catalog));
        let known = places.as_ref().map(|places| places.iter().flatten().copied().collect());
        let member = asked.member_id.unwrap_or_default();
        let fetch = GroupRequest::Fetch(group::claim(&member, &None, asked.member_epoch), known);
        exchange.ask(awaited.add(all_places.len(), 0), fetch.to(&asked.group_id));
        all_places.push(places);
        response.groups.push(answer.with_group_id(asked.group_id));
    }
    gather(response, awaited, move |response, (at, _), reply, exchange| {
        let answer = &mut response.groups[at];
        match reply.of_group() {
            Ok(GroupReply::Offsets(fetched)) => {
                fill(answer, &all_places[at], fetched, request.require_stable, exchange.cx.catalog);
            }
            Ok(_) | Err(GroupError::NotFound) => {}
            Err(error) => refuse(answer, group::code_of(&error), exchange.version),
        }
        if exchange.version < SEVERAL_GROUPS_SINCE {
            *response = for_one_group(response.groups.remove(0));
        }
    })
}

fn without_offset(index: i32) -> OffsetFetchResponsePartitions {
    let partition = OffsetFetchResponsePartitions::default().with_partition_index(index);
    partition.with_committed_offset(NO_OFFSET)
}

/// A partition that exists is answered once, or a small request could ask for a vast response.
fn lay_out(
    topics: Vec<OffsetFetchRequestTopics>,
    answer: &mut OffsetFetchResponseGroup,
    catalog: &Catalog,
) -> Vec<Option<PartitionId>> {
    let (mut places, mut seen) = (Vec::new(), HashSet::new());
    for topic in topics {
        let (stream, mut partitions) = (catalog.by_name(&topic.name), Vec::new());
        for index in topic.partition_indexes {
            let found = cluster::partition(stream, index).ok();
            if found.is_none_or(|id| seen.insert(id)) {
                places.push(found);
                partitions.push(without_offset(index));
            }
        }
        let named = OffsetFetchResponseTopics::default().with_name(topic.name);
        answer.topics.push(named.with_partitions(partitions));
    }
    places
}

fn fill(
    answer: &mut OffsetFetchResponseGroup,
    places: &Places,
    fetched: Vec<Fetched>,
    must_be_stable: bool,
    catalog: &Catalog,
) {
    let tell = |Fetched { partition, bookmark, is_pending }| {
        let blank = without_offset(partition.index.cast_signed());
        match bookmark {
            _ if is_pending && must_be_stable => {
                blank.with_error_code(ResponseError::UnstableOffsetCommit.code())
            }
            Some(bookmark) => blank
                .with_committed_offset(bookmark.offset.0)
                .with_committed_leader_epoch(bookmark.leader_epoch.unwrap_or(NO_LEADER_EPOCH))
                .with_metadata(Some(text(bookmark.metadata))),
            None => blank,
        }
    };
    if let Some(places) = places {
        let partitions = answer.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        let known = partitions.zip(places).filter(|(_, place)| place.is_some());
        return known.zip(fetched).for_each(|((partition, _), fetched)| *partition = tell(fetched));
    }
    let mut by_stream = BTreeMap::<_, Vec<_>>::new();
    fetched
        .into_iter()
        .for_each(|it| by_stream.entry(it.partition.stream).or_default().push(tell(it)));
    answer.topics.extend(by_stream.into_iter().filter_map(|(id, partitions)| {
        let topic = OffsetFetchResponseTopics::default().with_partitions(partitions);
        Some(topic.with_name(cluster::name_of(catalog.by_id(id)?)))
    }));
}

fn refuse(answer: &mut OffsetFetchResponseGroup, error: ResponseError, version: i16) {
    if version >= GROUP_ERROR_SINCE {
        (answer.error_code, answer.topics) = (error.code(), Vec::new());
    }
    let partitions = answer.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.for_each(|partition| partition.error_code = error.code());
}

fn for_one_group(answer: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let partition = |partition: OffsetFetchResponsePartitions| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    };
    let topics = answer.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(partition).collect();
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    });
    OffsetFetchResponse::default().with_error_code(answer.error_code).with_topics(topics.collect())
}
