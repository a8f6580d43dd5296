//! Metadata: the one broker and its streams. Asking for a stream may create it.

use std::collections::HashSet;

use bytes::Bytes;
use uuid::Uuid;

use super::call::{Awaited, Call, Exchange, Started};
use super::cluster::{self, name_of};
use super::error;
use super::output::Response;
use crate::auth::{Action, Resource};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::metadata_request::MetadataRequestTopic;
use crate::codec::kafka::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use crate::codec::kafka::messages::{MetadataRequest, MetadataResponse, TopicName};
use crate::engine::access::rights;
use crate::engine::stream::{Catalog, NewStream, Stream, StreamError, check_name};
use crate::engine::{Reply, Request};
use crate::log::LEADER_EPOCH;
use crate::protocol::Hangup;

/// Before this version an empty list of topics means all of them.
const NULL_MEANS_ALL_SINCE: i16 = 1;
/// Before this version a topic in a response must have a name.
const NULL_NAMES_SINCE: i16 = 12;

#[derive(Default)]
struct Metadata {
    topics: Vec<MetadataResponseTopic>,
    awaited: Awaited,
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: MetadataRequest = exchange.decode(body)?;
    let (catalog, version) = (exchange.cx.catalog, exchange.version);
    let mut call = Metadata::default();
    let Some(wanted) =
        request.topics.filter(|topics| !topics.is_empty() || version >= NULL_MEANS_ALL_SINCE)
    else {
        let known = catalog
            .streams()
            .filter(|it| exchange.cx.pass.permit.knows(Resource::Stream, it.name()));
        call.topics.extend(known.map(|stream| describe(stream)));
        return Ok(Box::new(call));
    };
    // A stream is described once however often it is named, so that the catalogue bounds the work.
    let mut seen = HashSet::new();
    for topic in wanted {
        let key = Key::of(topic, catalog);
        if !seen.insert(key.clone()) {
            continue;
        }
        let answer = match key {
            Key::Name(name) => call.look_up(name, request.allow_auto_topic_creation, exchange),
            Key::UnknownId(id) => {
                let name = (version < NULL_NAMES_SINCE).then(TopicName::default);
                failed(name, ResponseError::UnknownTopicId).with_topic_id(id)
            }
        };
        call.topics.push(answer);
    }
    Ok(Box::new(call))
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Name(TopicName),
    UnknownId(Uuid),
}

impl Key {
    fn of(topic: MetadataRequestTopic, catalog: &Catalog) -> Self {
        match topic.name {
            // Java's admin client sends an empty name with an id.
            Some(name) if !name.is_empty() || topic.topic_id.is_nil() => Self::Name(name),
            _ => catalog
                .by_uuid(topic.topic_id)
                .map_or(Self::UnknownId(topic.topic_id), |stream| Self::Name(name_of(stream))),
        }
    }
}

impl Metadata {
    /// The next topic's answer. If the stream is to be created, its reply replaces that.
    fn look_up(
        &mut self,
        name: TopicName,
        may_create: bool,
        exchange: &mut Exchange<'_, '_>,
    ) -> MetadataResponseTopic {
        if exchange
            .cx
            .logged(rights::know(&exchange.cx.pass.permit, Resource::Stream, &name))
            .is_err()
        {
            return failed(Some(name), ResponseError::TopicAuthorizationFailed);
        }
        if let Some(stream) = exchange.cx.catalog.by_name(&name) {
            return describe(stream);
        }
        if let Err(error) = check_name(&name) {
            return failed(Some(name), error::code_of(&error));
        }
        if may_create && exchange.cx.pass.permit.allows(Action::Administer, Resource::Stream, &name)
        {
            let new = NewStream { name: name.to_string(), ..NewStream::default() };
            exchange.ask(self.awaited.add(self.topics.len(), 0), Request::CreateStream(new.into()));
        }
        failed(Some(name), ResponseError::UnknownTopicOrPartition)
    }
}

impl Call for Metadata {
    fn reply(&mut self, part: usize, reply: Reply, exchange: &mut Exchange<'_, '_>) {
        let (Reply::Changed(created), Some((at, _))) = (reply, self.awaited.take(part)) else {
            return;
        };
        let topic = &mut self.topics[at];
        match created {
            Ok(stream) => *topic = describe(&stream),
            Err(StreamError::Exists) => {
                let catalog = exchange.cx.catalog;
                if let Some(stream) = topic.name.as_ref().and_then(|name| catalog.by_name(name)) {
                    *topic = describe(stream);
                }
            }
            Err(error) => topic.error_code = error::code_of(&error).code(),
        }
    }

    fn is_ready(&self) -> bool {
        self.awaited.is_empty()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        let (host, port) = cluster::advertised(response.cx);
        let broker = MetadataResponseBroker::default().with_node_id(cluster::NODE);
        let message = MetadataResponse::default()
            .with_brokers(vec![broker.with_host(host).with_port(port)])
            .with_cluster_id(Some(cluster::id(response.cx)))
            .with_controller_id(cluster::NODE)
            .with_topics(self.topics);
        response.send(&message)
    }
}

fn describe(stream: &Stream) -> MetadataResponseTopic {
    let partitions = stream.partitions().map(|partition| {
        MetadataResponsePartition::default()
            .with_partition_index(partition.index.cast_signed())
            .with_leader_id(cluster::NODE)
            .with_leader_epoch(LEADER_EPOCH)
            .with_replica_nodes(vec![cluster::NODE])
            .with_isr_nodes(vec![cluster::NODE])
    });
    MetadataResponseTopic::default()
        .with_name(Some(name_of(stream)))
        .with_topic_id(stream.uuid())
        .with_partitions(partitions.collect())
}

fn failed(name: Option<TopicName>, error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_name(name).with_error_code(error.code())
}
