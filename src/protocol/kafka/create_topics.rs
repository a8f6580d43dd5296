//! CreateTopics: streams with their partitions and configs.
//!
//! Any replication factor is accepted, so that applications written for a cluster start. The
//! response says that there is one copy.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather, once_each};
use super::describe_configs::entries_of;
use super::error::{self, Refusal};
use crate::codec::kafka::messages::create_topics_request::CreatableTopic;
use crate::codec::kafka::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use crate::codec::kafka::messages::{CreateTopicsRequest, CreateTopicsResponse};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::stream::{NewStream, Stream};
use crate::engine::{Reply, Request};

/// As a partition count or a replication factor: the broker chooses.
const DEFAULT: i32 = -1;
const COPIES: i16 = 1;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let CreateTopicsRequest { topics, validate_only, .. } = exchange.decode(body)?;
    let (mut response, mut awaited) = (CreateTopicsResponse::default(), Awaited::default());
    for (topic, is_single) in once_each(&topics, |topic| &topic.name) {
        let mut result =
            CreatableTopicResult::default().with_name(topic.name.clone()).with_error_message(None);
        match is_single.and_then(|()| new_stream(topic, validate_only)) {
            Ok(new) => exchange
                .ask(awaited.add(response.topics.len(), 0), Request::CreateStream(new.into())),
            Err(refusal) => (result.error_code, result.error_message) = error::refuse(refusal),
        }
        response.topics.push(result);
    }
    gather(response, awaited, move |response, (at, _), reply, _| {
        let result = &mut response.topics[at];
        match reply {
            Reply::Changed(Ok(stream)) => {
                if !validate_only {
                    result.topic_id = stream.uuid();
                }
                result.num_partitions = stream.definition.partitions.cast_signed();
                result.replication_factor = COPIES;
                result.configs = Some(configs_of(&stream));
            }
            Reply::Changed(Err(error)) => {
                (result.error_code, result.error_message) = error::explain(&error)
            }
            _ => {}
        }
    })
}

fn new_stream(topic: &CreatableTopic, validate_only: bool) -> Result<NewStream, Refusal> {
    let mut configs = BTreeMap::new();
    for config in &topic.configs {
        let value = config.value.as_ref();
        let value = value.ok_or((ResponseError::InvalidConfig, "a config's value is null"))?;
        configs.insert(config.name.to_string(), value.to_string());
    }
    let partitions = partition_count(topic)?;
    let copies = topic.replication_factor.try_into().unwrap_or(0);
    Ok(NewStream { name: topic.name.to_string(), partitions, configs, validate_only, copies })
}

fn partition_count(topic: &CreatableTopic) -> Result<Option<u32>, Refusal> {
    match (topic.num_partitions, i32::from(topic.replication_factor)) {
        (DEFAULT, DEFAULT) if !topic.assignments.is_empty() => assigned_count(topic).map(Some),
        _ if !topic.assignments.is_empty() => Err((
            ResponseError::InvalidRequest,
            "with assignments, the partition count and the replication factor must be -1",
        )),
        (_, factor @ ..=0) if factor != DEFAULT => Err((
            ResponseError::InvalidReplicationFactor,
            "the replication factor must be positive, or -1",
        )),
        (DEFAULT, _) => Ok(None),
        (count @ 1.., _) => Ok(Some(count.cast_unsigned())),
        _ => Err((ResponseError::InvalidPartitions, "the partition count must be positive, or -1")),
    }
}

/// Assignments give only the count: which brokers they name means as little as a factor does.
fn assigned_count(topic: &CreatableTopic) -> Result<u32, Refusal> {
    let placed = topic.assignments.iter().filter(|assigned| !assigned.broker_ids.is_empty());
    let mut indexes: Vec<_> = placed.map(|assigned| assigned.partition_index).collect();
    indexes.sort_unstable();
    let count = topic.assignments.len() as u32;
    indexes.into_iter().eq(0..count.cast_signed()).then_some(count).ok_or((
        ResponseError::InvalidReplicaAssignment,
        "assignments must give each partition from 0 up a broker, once",
    ))
}

fn configs_of(stream: &Stream) -> Vec<CreatableTopicConfigs> {
    let configs = entries_of(stream).map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(entry.name))
            .with_value(entry.value)
            .with_config_source(entry.source)
    });
    configs.collect()
}
