//! The broker as Kafka clients see it: a cluster of one node, which leads every partition.

use std::cmp::Ordering;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::codec::kafka::messages::{BrokerId, TopicName};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::Isolation;
use crate::engine::stream::{PartitionId, Stream};
use crate::log::LEADER_EPOCH;
use crate::protocol::Context;

pub const NODE: BrokerId = BrokerId(0);
pub const NO_NODE: BrokerId = BrokerId(-1);
pub const NO_LEADER_EPOCH: i32 = -1;

/// The host and port that clients are told to connect to.
pub fn advertised(cx: &Context<'_>) -> (StrBytes, i32) {
    let reached = || cx.local.ip().to_canonical().to_string();
    let host = cx.advertised.map_or_else(reached, |given| given.host.clone());
    let port = cx.advertised.and_then(|given| given.port).unwrap_or(cx.local.port());
    (StrBytes::from_string(host), port.into())
}

/// The cluster id, spelled as Kafka spells a UUID.
pub fn id(cx: &Context<'_>) -> StrBytes {
    StrBytes::from_string(BASE64_URL_SAFE_NO_PAD.encode(cx.catalog.cluster))
}

/// The partition that a request names, if the leader that its client knows of is this one.
pub fn led_partition(
    stream: Option<&Arc<Stream>>,
    index: i32,
    leader_epoch: i32,
) -> Result<PartitionId, ResponseError> {
    let partition = stream
        .and_then(|stream| stream.partition(index.try_into().ok()?))
        .ok_or(ResponseError::UnknownTopicOrPartition)?;
    match leader_epoch.cmp(&LEADER_EPOCH) {
        Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
        Ordering::Less if leader_epoch != NO_LEADER_EPOCH => Err(ResponseError::FencedLeaderEpoch),
        _ => Ok(partition),
    }
}

pub fn partition(stream: Option<&Arc<Stream>>, index: i32) -> Result<PartitionId, ResponseError> {
    led_partition(stream, index, NO_LEADER_EPOCH)
}

pub fn name_of(stream: &Stream) -> TopicName {
    TopicName(StrBytes::from_string(stream.name().to_owned()))
}

pub fn isolation(level: i8) -> Isolation {
    const READ_COMMITTED: i8 = 1;
    if level == READ_COMMITTED { Isolation::Committed } else { Isolation::Uncommitted }
}
