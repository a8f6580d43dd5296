//! ListOffsets: a partition's start, its end, or the offset for a time.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::call::{Awaited, Call, Exchange, Started, once_each};
use super::output::Response;
use super::{cluster, error};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use crate::codec::kafka::messages::{ListOffsetsRequest, ListOffsetsResponse};
use crate::engine::{PartitionRequest, Position, Reply, Request};
use crate::log::LEADER_EPOCH;
use crate::protocol::Hangup;
use crate::time::Timestamp;

const LEADER_EPOCH_SINCE: i16 = 4;
const MAX_TIMESTAMP_SINCE: i16 = 7;

/// Timestamps that stand for a position.
mod special {
    pub const LATEST: i64 = -1;
    pub const EARLIEST: i64 = -2;
    pub const MAX_TIMESTAMP: i64 = -3;
}

#[derive(Default)]
struct ListOffsets {
    topics: Vec<ListOffsetsTopicResponse>,
    awaited: Awaited,
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: ListOffsetsRequest = exchange.decode(body)?;
    let (mut call, mut asked) = (ListOffsets::default(), BTreeSet::new());
    for topic in request.topics {
        let stream = exchange.cx.catalog.by_name(&topic.name);
        let mut answers = Vec::with_capacity(topic.partitions.len());
        for (wanted, is_single) in once_each(&topic.partitions, |wanted| wanted.partition_index) {
            let index = wanted.partition_index;
            let mut answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
            let id = cluster::led_partition(stream, index, wanted.current_leader_epoch);
            // A search by time reads records, so a request may not repeat one, or its topic.
            let id = id.and_then(|id| {
                let is_new = is_single.is_ok() && asked.insert(id);
                is_new.then_some(id).ok_or(ResponseError::InvalidRequest)
            });
            match (id, position(wanted.timestamp, exchange.version)) {
                (Ok(id), Ok(position)) => exchange.ask(
                    call.awaited.add(call.topics.len(), answers.len()),
                    Request::Partition(
                        id,
                        PartitionRequest::Locate(
                            position,
                            cluster::isolation(request.isolation_level),
                        ),
                    ),
                ),
                (Err(error), _) | (_, Err(error)) => answer.error_code = error.code(),
            }
            answers.push(answer);
        }
        let topic = ListOffsetsTopicResponse::default().with_name(topic.name);
        call.topics.push(topic.with_partitions(answers));
    }
    Ok(Box::new(call))
}

fn position(timestamp: i64, version: i16) -> Result<Position, ResponseError> {
    match timestamp {
        0.. => Ok(Position::Time(Timestamp(timestamp))),
        special::LATEST => Ok(Position::End),
        special::EARLIEST => Ok(Position::Start),
        special::MAX_TIMESTAMP if version >= MAX_TIMESTAMP_SINCE => Ok(Position::LatestTime),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

impl Call for ListOffsets {
    fn reply(&mut self, part: usize, reply: Reply, exchange: &mut Exchange<'_, '_>) {
        let (Reply::Located(located), Some((topic, at))) = (reply, self.awaited.take(part)) else {
            return;
        };
        // An answer starts with -1 for its offset, timestamp and epoch, which means none.
        let answer = &mut self.topics[topic].partitions[at];
        match located {
            Ok(None) => {}
            Ok(Some(located)) => {
                answer.offset = located.offset.0;
                if let Some(timestamp) = located.timestamp {
                    answer.timestamp = timestamp.0;
                }
                if exchange.version >= LEADER_EPOCH_SINCE {
                    answer.leader_epoch = LEADER_EPOCH;
                }
            }
            Err(error) => answer.error_code = error::code_of(&error).code(),
        }
    }

    fn is_ready(&self) -> bool {
        self.awaited.is_empty()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        response.send(&ListOffsetsResponse::default().with_topics(self.topics))
    }
}
