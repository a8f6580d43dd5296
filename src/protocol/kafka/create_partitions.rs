//! CreatePartitions: grows topics. Assignments must fit the count, and say nothing more.

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather, once_each};
use super::error::{self, Refusal};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::create_partitions_request::CreatePartitionsTopic;
use crate::codec::kafka::messages::create_partitions_response::CreatePartitionsTopicResult;
use crate::codec::kafka::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use crate::engine::stream::{Catalog, Edit};
use crate::engine::{Reply, Request};

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let CreatePartitionsRequest { topics, validate_only, .. } = exchange.decode(body)?;
    let (mut response, mut awaited) = (CreatePartitionsResponse::default(), Awaited::default());
    for (topic, is_single) in once_each(&topics, |topic| &topic.name) {
        let mut result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        match is_single.and_then(|()| growth(topic, validate_only, exchange.cx.catalog)) {
            Ok(request) => exchange.ask(awaited.add(response.results.len(), 0), request),
            Err(refusal) => (result.error_code, result.error_message) = error::refuse(refusal),
        }
        response.results.push(result);
    }
    gather(response, awaited, |response, (at, _), reply, _| {
        if let Reply::Changed(Err(error)) = reply {
            let result = &mut response.results[at];
            (result.error_code, result.error_message) = error::explain(&error);
        }
    })
}

fn growth(
    topic: &CreatePartitionsTopic,
    validate_only: bool,
    catalog: &Catalog,
) -> Result<Request, Refusal> {
    let stream = catalog.by_name(&topic.name).ok_or(error::NO_SUCH_TOPIC)?;
    let count = u32::try_from(topic.count).unwrap_or(0);
    let added = count.saturating_sub(stream.definition.partitions) as usize;
    match &topic.assignments {
        Some(assigned)
            if added > 0
                && (assigned.len() != added
                    || assigned.iter().any(|each| each.broker_ids.is_empty())) =>
        {
            Err((
                ResponseError::InvalidReplicaAssignment,
                "assignments must give each new partition a broker",
            ))
        }
        _ => Ok(stream.change(Edit::Grow(count), validate_only)),
    }
}
