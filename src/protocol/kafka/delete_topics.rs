//! DeleteTopics: by name or, from version 6, by id.

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather, once_each};
use super::cluster;
use super::error::{self, Refusal};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::delete_topics_request::DeleteTopicState;
use crate::codec::kafka::messages::delete_topics_response::DeletableTopicResult;
use crate::codec::kafka::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use crate::engine::Reply;
use crate::engine::stream::{Catalog, Edit, Stream};

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let DeleteTopicsRequest { topics, topic_names, .. } = exchange.decode(body)?;
    let named =
        topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<_> = named.chain(topics).collect();
    let (mut response, mut awaited) = (DeleteTopicsResponse::default(), Awaited::default());
    for (topic, is_single) in once_each(&topics, |topic| (&topic.name, topic.topic_id)) {
        let mut result = DeletableTopicResult::default().with_topic_id(topic.topic_id);
        result.name = topic.name.clone();
        match is_single.and_then(|()| find(topic, exchange.cx.catalog)) {
            Ok(stream) => {
                (result.name, result.topic_id) = (Some(cluster::name_of(stream)), stream.uuid());
                let part = awaited.add(response.responses.len(), 0);
                exchange.ask(part, stream.change(Edit::Delete, false));
            }
            Err(refusal) => (result.error_code, result.error_message) = error::refuse(refusal),
        }
        response.responses.push(result);
    }
    gather(response, awaited, |response, (at, _), reply, _| {
        if let Reply::Changed(Err(error)) = reply {
            let result = &mut response.responses[at];
            (result.error_code, result.error_message) = error::explain(&error);
        }
    })
}

fn find<'a>(topic: &DeleteTopicState, catalog: &'a Catalog) -> Result<&'a Stream, Refusal> {
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => catalog.by_name(name).ok_or(error::NO_SUCH_TOPIC),
        (None, false) => (catalog.by_uuid(topic.topic_id))
            .ok_or((ResponseError::UnknownTopicId, "there is no topic with that id")),
        _ => Err((ResponseError::InvalidRequest, "give a topic's name or its id, and not both")),
    }
    .map(|stream| &**stream)
}
