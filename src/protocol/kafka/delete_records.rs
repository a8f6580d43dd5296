//! DeleteRecords: moves the start of partitions forward.

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::{cluster, error};
use crate::batch::Offset;
use crate::codec::kafka::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use crate::codec::kafka::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use crate::engine::{PartitionRequest, Reply, Request};

const HIGH_WATERMARK: i64 = -1;
const NO_OFFSET: i64 = -1;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DeleteRecordsRequest = exchange.decode(body)?;
    let (mut response, mut awaited) = (DeleteRecordsResponse::default(), Awaited::default());
    for topic in request.topics {
        let (stream, mut results) = (exchange.cx.catalog.by_name(&topic.name), Vec::new());
        for wanted in topic.partitions {
            let mut result = DeleteRecordsPartitionResult::default()
                .with_partition_index(wanted.partition_index)
                .with_low_watermark(NO_OFFSET);
            let before = (wanted.offset != HIGH_WATERMARK).then_some(Offset(wanted.offset));
            match cluster::partition(stream, wanted.partition_index) {
                Ok(id) => exchange.ask(
                    awaited.add(response.topics.len(), results.len()),
                    Request::Partition(id, PartitionRequest::DeleteBefore(before)),
                ),
                Err(error) => result.error_code = error.code(),
            }
            results.push(result);
        }
        let topic = DeleteRecordsTopicResult::default().with_name(topic.name);
        response.topics.push(topic.with_partitions(results));
    }
    gather(response, awaited, |response, (topic, at), reply, _| {
        let result = &mut response.topics[topic].partitions[at];
        match reply {
            Reply::Deleted(Ok(start)) => result.low_watermark = start.0,
            Reply::Deleted(Err(error)) => result.error_code = error::code_of(&error).code(),
            _ => {}
        }
    })
}
