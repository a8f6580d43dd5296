//! OffsetForLeaderEpoch: every record is of the one epoch, so that ends where the partition does.

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::{cluster, error};
use crate::codec::kafka::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use crate::codec::kafka::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use crate::engine::{PartitionRequest, Reply, Request};
use crate::log::LEADER_EPOCH;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: OffsetForLeaderEpochRequest = exchange.decode(body)?;
    let (mut response, mut awaited) = (OffsetForLeaderEpochResponse::default(), Awaited::default());
    for topic in request.topics {
        let (stream, mut results) = (exchange.cx.catalog.by_name(&topic.topic), Vec::new());
        for wanted in topic.partitions {
            // It starts with -1 for its epoch and offset, which is the answer for any other epoch.
            let mut result = EpochEndOffset::default().with_partition(wanted.partition);
            match cluster::led_partition(stream, wanted.partition, wanted.current_leader_epoch) {
                Ok(id) if wanted.leader_epoch == LEADER_EPOCH => exchange.ask(
                    awaited.add(response.topics.len(), results.len()),
                    Request::Partition(id, PartitionRequest::Describe),
                ),
                Ok(_) => {}
                Err(error) => result.error_code = error.code(),
            }
            results.push(result);
        }
        let topic = OffsetForLeaderTopicResult::default().with_topic(topic.topic);
        response.topics.push(topic.with_partitions(results));
    }
    gather(response, awaited, |response, (topic, at), reply, _| {
        let result = &mut response.topics[topic].partitions[at];
        match reply {
            Reply::Described(Ok(described)) => {
                (result.leader_epoch, result.end_offset) = (LEADER_EPOCH, described.end.0)
            }
            Reply::Described(Err(error)) => result.error_code = error::code_of(&error).code(),
            _ => {}
        }
    })
}
