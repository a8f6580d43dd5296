//! CreateTopics: streams with their partitions and configs.
//!
//! Any replication factor is accepted, so that applications written for a cluster start. The
//! response says that there is one copy.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use super::call::{Awaited, Call, Exchange, Started};
use super::error;
use super::output::Response;
use crate::codec::kafka::messages::create_topics_request::CreatableTopic;
use crate::codec::kafka::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use crate::codec::kafka::messages::{CreateTopicsRequest, CreateTopicsResponse};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::stream::{CONFIGS, NewStream, Stream};
use crate::engine::{Reply, Request};
use crate::protocol::Hangup;

/// As a partition count or a replication factor: the broker chooses.
const DEFAULT: i32 = -1;
const COPIES: i16 = 1;

/// Where a config's value comes from.
mod source {
    pub const TOPIC: i8 = 1;
    pub const DEFAULT: i8 = 5;
}

type Refusal = (ResponseError, &'static str);

#[derive(Default)]
struct CreateTopics {
    results: Vec<CreatableTopicResult>,
    awaited: Awaited,
    validate_only: bool,
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let CreateTopicsRequest { topics, validate_only, .. } = exchange.decode(body)?;
    let mut mentions = HashMap::<_, usize>::new();
    for topic in &topics {
        *mentions.entry(&topic.name).or_default() += 1;
    }
    let mut call = CreateTopics { validate_only, ..CreateTopics::default() };
    for topic in &topics {
        let new = match mentions.remove(&topic.name) {
            None => continue,
            Some(1) => new_stream(topic, validate_only),
            Some(_) => Err((ResponseError::InvalidRequest, "the request names this topic twice")),
        };
        let mut result =
            CreatableTopicResult::default().with_name(topic.name.clone()).with_error_message(None);
        match new {
            Ok(new) => {
                let part = call.awaited.add(call.results.len(), 0);
                exchange.ask(part, Request::CreateStream(new.into()));
            }
            Err((code, reason)) => fail(&mut result, code, reason),
        }
        call.results.push(result);
    }
    Ok(Box::new(call))
}

fn new_stream(topic: &CreatableTopic, validate_only: bool) -> Result<NewStream, Refusal> {
    let mut configs = BTreeMap::new();
    for config in &topic.configs {
        let value = config.value.as_ref();
        let value = value.ok_or((ResponseError::InvalidConfig, "a config's value is null"))?;
        configs.insert(config.name.to_string(), value.to_string());
    }
    let partitions = partition_count(topic)?;
    Ok(NewStream { name: topic.name.to_string(), partitions, configs, validate_only })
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

impl Call for CreateTopics {
    fn reply(&mut self, part: usize, reply: Reply, _: &mut Exchange<'_, '_>) {
        let (Reply::Created(created), Some((at, _))) = (reply, self.awaited.take(part)) else {
            return;
        };
        let result = &mut self.results[at];
        match created {
            Ok(stream) => {
                if !self.validate_only {
                    result.topic_id = stream.uuid();
                }
                result.num_partitions = stream.definition.partitions.cast_signed();
                result.replication_factor = COPIES;
                result.configs = Some(configs_of(&stream));
            }
            Err(error) => fail(result, error::code_of(&error), error),
        }
    }

    fn is_ready(&self) -> bool {
        self.awaited.is_empty()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        response.send(&CreateTopicsResponse::default().with_topics(self.results))
    }
}

fn fail(result: &mut CreatableTopicResult, code: ResponseError, reason: impl ToString) {
    result.error_code = code.code();
    result.error_message = error::message(reason);
}

fn configs_of(stream: &Stream) -> Vec<CreatableTopicConfigs> {
    let describe = |&(name, default): &(&'static str, Option<&'static str>)| {
        let (value, source) = match stream.definition.configs.get(name) {
            Some(value) => (Some(StrBytes::from_string(value.clone())), source::TOPIC),
            None => (default.map(StrBytes::from_static_str), source::DEFAULT),
        };
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(name))
            .with_value(value)
            .with_config_source(source)
    };
    CONFIGS.iter().map(describe).collect()
}
