//! Produce: one batch for each partition, which the engine checks and stores.

use bytes::Bytes;

use super::call::{Awaited, Call, Exchange, Started};
use super::output::Response;
use super::{cluster, error};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::produce_response::{
    PartitionProduceResponse, TopicProduceResponse,
};
use crate::codec::kafka::messages::{ProduceRequest, ProduceResponse};
use crate::engine::{PartitionRequest, Reply, Request};
use crate::message::Qos;
use crate::protocol::Hangup;

const NO_OFFSET: i64 = -1;
const STORAGE_ERRORS_SINCE: i16 = 4;
const ABORTABLE_SINCE: i16 = 11;

mod acks {
    pub const NONE: i16 = 0;
    pub const LEADER: i16 = 1;
    pub const ALL: i16 = -1;
}

struct Produce {
    topics: Vec<TopicProduceResponse>,
    awaited: Awaited,
    wants_response: bool,
    /// The producer can be told that aborting its transaction is enough (KIP-890).
    can_abort: bool,
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: ProduceRequest = exchange.decode(body)?;
    let qos = match request.acks {
        acks::NONE => Ok(Qos::AtMostOnce),
        acks::LEADER | acks::ALL => Ok(Qos::AtLeastOnce),
        _ => Err(ResponseError::InvalidRequiredAcks),
    };
    let mut awaited = Awaited::default();
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data {
        let stream = exchange.cx.catalog.by_name(&topic.name);
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        for data in topic.partition_data {
            let mut answer = PartitionProduceResponse::default()
                .with_index(data.index)
                .with_base_offset(NO_OFFSET);
            let request = qos.and_then(|qos| {
                let id = cluster::partition(stream, data.index)?;
                let batch = data.records.filter(|records| !records.is_empty());
                let batch = batch.ok_or(ResponseError::InvalidRecord)?;
                Ok(Request::Partition(id, PartitionRequest::Produce { batch, qos }))
            });
            match request {
                Ok(request) => exchange.ask(awaited.add(topics.len(), answers.len()), request),
                Err(error) => answer.error_code = error.code(),
            }
            answers.push(answer);
        }
        let topic = TopicProduceResponse::default().with_name(topic.name);
        topics.push(topic.with_partition_responses(answers));
    }
    let can_abort = request.transactional_id.is_some() && exchange.version >= ABORTABLE_SINCE;
    Ok(Box::new(Produce { topics, awaited, wants_response: request.acks != acks::NONE, can_abort }))
}

impl Call for Produce {
    fn reply(&mut self, part: usize, reply: Reply, exchange: &mut Exchange<'_, '_>) {
        let (Reply::Produced(produced), Some((topic, at))) = (reply, self.awaited.take(part))
        else {
            return;
        };
        let answer = &mut self.topics[topic].partition_responses[at];
        match produced {
            Ok(produced) => {
                answer.base_offset = produced.base.0;
                answer.log_start_offset = produced.start.0;
                answer.log_append_time_ms =
                    produced.appended_at.map_or(answer.log_append_time_ms, |at| at.0);
            }
            Err(error) => {
                let mut code = error::code_of(&error);
                if exchange.version < STORAGE_ERRORS_SINCE {
                    code = error::before_storage_errors(code);
                }
                if self.can_abort && code == ResponseError::InvalidTxnState {
                    code = ResponseError::TransactionAbortable;
                }
                answer.error_code = code.code();
                answer.error_message = error::message(error);
            }
        }
    }

    fn is_ready(&self) -> bool {
        self.awaited.is_empty()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        if self.wants_response {
            return response.send(&ProduceResponse::default().with_responses(self.topics));
        }
        // Closing is the only way to tell a client that expects no response of a failure.
        let mut answers = self.topics.iter().flat_map(|topic| &topic.partition_responses);
        match answers.find_map(|answer| ResponseError::try_from_code(answer.error_code)) {
            Some(error) => Err(Hangup::fault(format!("a produce with acks=0 failed: {error}"))),
            None => Ok(()),
        }
    }
}
