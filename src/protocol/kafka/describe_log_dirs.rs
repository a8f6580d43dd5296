//! DescribeLogDirs: the size of each partition, all in the one data directory.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::cluster;
use crate::auth::Resource;
use crate::codec::kafka::StrBytes;
use crate::codec::kafka::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use crate::codec::kafka::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use crate::engine::stream::{PartitionId, StreamId};
use crate::engine::{PartitionRequest, Reply, Request};

/// A client is not told where on the host the directory is.
const DIRECTORY: &str = "data";

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DescribeLogDirsRequest = exchange.decode(body)?;
    let catalog = exchange.cx.catalog;
    // Partitions that do not exist are left out, as by Kafka.
    let wanted: Vec<PartitionId> = match request.topics {
        None => catalog.streams().flat_map(|stream| stream.partitions()).collect(),
        Some(topics) => (topics.iter())
            .flat_map(|topic| {
                topic.partitions.iter().map(|index| (catalog.by_name(&topic.topic), *index))
            })
            .filter_map(|(stream, index)| cluster::partition(stream, index).ok())
            .collect(),
    };
    let mut by_stream = BTreeMap::<StreamId, BTreeSet<PartitionId>>::new();
    for id in wanted {
        by_stream.entry(id.stream).or_default().insert(id);
    }

    let mut directory =
        DescribeLogDirsResult::default().with_log_dir(StrBytes::from_static_str(DIRECTORY));
    let mut awaited = Awaited::default();
    for (stream, partitions) in by_stream {
        let stream = catalog.by_id(stream).expect("it was just found");
        if !exchange.cx.pass.permit.knows(Resource::Stream, stream.name()) {
            continue;
        }
        let mut topic = DescribeLogDirsTopic::default().with_name(cluster::name_of(stream));
        for id in partitions {
            let part = awaited.add(directory.topics.len(), topic.partitions.len());
            exchange.ask(part, Request::Partition(id, PartitionRequest::Describe));
            topic.partitions.push(
                DescribeLogDirsPartition::default().with_partition_index(id.index.cast_signed()),
            );
        }
        directory.topics.push(topic);
    }
    let response = DescribeLogDirsResponse::default().with_results(vec![directory]);
    gather(response, awaited, |response, (topic, at), reply, _| {
        if let Reply::Described(Ok(described)) = reply {
            response.results[0].topics[topic].partitions[at].partition_size =
                described.bytes.cast_signed();
        }
    })
}
