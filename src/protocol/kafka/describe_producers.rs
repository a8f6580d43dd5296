//! DescribeProducers: the idempotent producers that each partition remembers.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::{cluster, error};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use crate::codec::kafka::messages::{
    DescribeProducersRequest, DescribeProducersResponse, ProducerId,
};
use crate::engine::stream::KnownProducer;
use crate::engine::{PartitionRequest, Reply, Request};

const NONE: i32 = -1;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DescribeProducersRequest = exchange.decode(body)?;
    let (mut response, mut awaited, mut seen) =
        (DescribeProducersResponse::default(), Awaited::default(), BTreeSet::new());
    for topic in request.topics {
        let (stream, mut results) = (exchange.cx.catalog.by_name(&topic.name), Vec::new());
        for index in topic.partition_indexes {
            let mut result = PartitionResponse::default().with_partition_index(index);
            match cluster::partition(stream, index) {
                Ok(id) if seen.insert(id) => exchange.ask(
                    awaited.add(response.topics.len(), results.len()),
                    Request::Partition(id, PartitionRequest::ListProducers),
                ),
                Ok(_) => result.error_code = ResponseError::InvalidRequest.code(),
                Err(error) => result.error_code = error.code(),
            }
            results.push(result);
        }
        response
            .topics
            .push(TopicResponse::default().with_name(topic.name).with_partitions(results));
    }
    gather(response, awaited, |response, (topic, at), reply, _| {
        let result = &mut response.topics[topic].partitions[at];
        match reply {
            Reply::Producers(Ok(known)) => result.active_producers.extend(known.iter().map(state)),
            Reply::Producers(Err(error)) => {
                (result.error_code, result.error_message) = error::explain(&error)
            }
            _ => {}
        }
    })
}

fn state(known: &KnownProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(ProducerId(known.id))
        .with_producer_epoch(known.epoch.into())
        .with_last_sequence(known.last_sequence.unwrap_or(NONE))
        .with_last_timestamp(known.last_seen.0)
        .with_coordinator_epoch(NONE)
        .with_current_txn_start_offset(known.open_from.map_or(NONE.into(), |first| first.0))
}
