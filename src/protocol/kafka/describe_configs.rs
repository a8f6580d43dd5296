//! DescribeConfigs: every config of a topic, and the broker's defaults and limits under Kafka's names.

use bytes::Bytes;

use super::call::{Exchange, Started, answer};
use super::cluster;
use super::error::{self, Refusal};
use crate::auth::Resource;
use crate::codec::kafka::messages::describe_configs_request::DescribeConfigsResource;
use crate::codec::kafka::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use crate::codec::kafka::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::stream::{CONFIGS, Config, Stream, ValueKind, check_name};
use crate::protocol::Context;

pub mod resource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
}

/// Where a config's value comes from.
pub mod source {
    pub const TOPIC: i8 = 1;
    pub const DEFAULT: i8 = 5;
}

const TYPES_SINCE: i16 = 3;
/// So that a request which names one topic again and again cannot make a huge response.
const MOST_BYTES: usize = 128 << 20;
/// What an entry takes besides its value, which it may give twice.
const ENTRY_BYTES: usize = 128;

/// Those that are no topic config's default.
const BROKER_CONFIGS: [(&str, &str, ValueKind); 14] = [
    ("auto.create.topics.enable", "true", ValueKind::Flag),
    ("broker.id", "0", ValueKind::Int(0)),
    ("default.replication.factor", "1", ValueKind::Int(0)),
    ("delete.topic.enable", "true", ValueKind::Flag),
    ("fetch.max.bytes", "52428800", ValueKind::Int(0)),
    ("log.cleaner.enable", "true", ValueKind::Flag),
    ("log.retention.hours", "168", ValueKind::Int(0)),
    ("node.id", "0", ValueKind::Int(0)),
    ("num.partitions", "1", ValueKind::Int(0)),
    ("offsets.retention.minutes", "10080", ValueKind::Int(0)),
    ("producer.id.expiration.ms", "86400000", ValueKind::Int(0)),
    ("socket.request.max.bytes", "104857600", ValueKind::Int(0)),
    ("transaction.max.timeout.ms", "900000", ValueKind::Int(0)),
    ("transactional.id.expiration.ms", "604800000", ValueKind::Int(0)),
];

pub struct Entry {
    pub name: &'static str,
    pub value: Option<StrBytes>,
    pub source: i8,
    kind: ValueKind,
    /// The broker's config that it would follow, and that one's value.
    fallback: Option<(&'static str, &'static str)>,
}

pub fn entries_of(stream: &Stream) -> impl Iterator<Item = Entry> {
    CONFIGS.iter().map(|&Config { name, default, kind, broker_name }| {
        let (value, source) = match stream.definition.configs.get(name) {
            Some(value) => (Some(StrBytes::from_string(value.clone())), source::TOPIC),
            None => (default.map(StrBytes::from_static_str), source::DEFAULT),
        };
        Entry { name, value, source, kind, fallback: broker_name.zip(default) }
    })
}

fn broker_entries() -> impl Iterator<Item = Entry> {
    let defaults =
        CONFIGS.iter().filter_map(|each| Some((each.broker_name?, each.default?, each.kind)));
    defaults.chain(BROKER_CONFIGS).map(|(name, value, kind)| Entry {
        name,
        value: Some(StrBytes::from_static_str(value)),
        source: source::DEFAULT,
        kind,
        fallback: Some((name, value)),
    })
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DescribeConfigsRequest = exchange.decode(body)?;
    let mut room = MOST_BYTES;
    let describe = |wanted: DescribeConfigsResource| {
        let mut result = DescribeConfigsResult::default().with_error_message(None);
        let found = match room {
            0 => Err((ResponseError::InvalidRequest, "the request asks for too many configs")),
            _ => find(&wanted, exchange.cx),
        };
        match found {
            Ok(entries) => {
                let values = entries.iter().flat_map(|entry| &entry.value).map(|value| value.len());
                room = room.saturating_sub(entries.len() * ENTRY_BYTES + 2 * values.sum::<usize>());
                let keys = wanted.configuration_keys.filter(|keys| !keys.is_empty());
                let is_wanted = |entry: &Entry| {
                    keys.as_ref().is_none_or(|keys| keys.iter().any(|key| **key == *entry.name))
                };
                let is_read_only = wanted.resource_type == resource::BROKER;
                let describe = |entry| {
                    described(entry, request.include_synonyms, exchange.version)
                        .with_read_only(is_read_only)
                };
                result.configs.extend(entries.into_iter().filter(is_wanted).map(describe));
            }
            Err(refusal) => (result.error_code, result.error_message) = error::refuse(refusal),
        }
        result.with_resource_type(wanted.resource_type).with_resource_name(wanted.resource_name)
    };
    answer(
        DescribeConfigsResponse::default()
            .with_results(request.resources.into_iter().map(describe).collect()),
    )
}

fn find(wanted: &DescribeConfigsResource, cx: &Context<'_>) -> Result<Vec<Entry>, Refusal> {
    let name = &*wanted.resource_name;
    match wanted.resource_type {
        resource::TOPIC if check_name(name).is_err() => {
            Err((ResponseError::InvalidTopicException, "no topic can have that name"))
        }
        resource::TOPIC if !cx.pass.permit.knows(Resource::Stream, name) => {
            Err(error::TOPIC_DENIED)
        }
        resource::TOPIC => {
            Ok(entries_of(cx.catalog.by_name(name).ok_or(error::NO_SUCH_TOPIC)?).collect())
        }
        // The cluster's dynamic defaults, of which there are none.
        resource::BROKER if name.is_empty() => Ok(Vec::new()),
        resource::BROKER if name.parse() == Ok(cluster::NODE.0) => Ok(broker_entries().collect()),
        resource::BROKER => Err((ResponseError::InvalidRequest, "the only broker has id 0")),
        _ => Err((ResponseError::InvalidRequest, "only topics and the broker have configs")),
    }
}

fn described(entry: Entry, with_synonyms: bool, version: i16) -> DescribeConfigsResourceResult {
    let synonym = |name, value, source| {
        let name = StrBytes::from_static_str(name);
        DescribeConfigsSynonym::default().with_name(name).with_value(value).with_source(source)
    };
    let own = (entry.source == source::TOPIC)
        .then(|| synonym(entry.name, entry.value.clone(), entry.source));
    let fallback = (entry.fallback).map(|(name, value)| {
        synonym(name, Some(StrBytes::from_static_str(value)), source::DEFAULT)
    });
    let config_type = match entry.kind {
        _ if version < TYPES_SINCE => 0,
        ValueKind::Flag => 1,
        ValueKind::Text | ValueKind::OneOf(_) => 2,
        ValueKind::Int(_) => 3,
        ValueKind::Long(_) => 5,
        ValueKind::Ratio => 6,
        ValueKind::List => 7,
    };
    DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(entry.name))
        .with_value(entry.value)
        .with_config_source(entry.source)
        .with_synonyms(own.into_iter().chain(fallback).filter(|_| with_synonyms).collect())
        .with_config_type(config_type)
        .with_documentation(None)
}
