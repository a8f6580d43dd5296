//! AddPartitionsToTxn, AddOffsetsToTxn and EndTxn: a producer's word to its coordinator.

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, answer, ask_once, gather};
use super::{cluster, error};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use crate::codec::kafka::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse,
};
use crate::engine::{Incarnation, Participant, Reply, Request, TxnReply, TxnRequest};

const FENCING_SINCE: i16 = 2;

fn ask(id: &str, request: TxnRequest) -> Result<Request, ResponseError> {
    let request =
        (!id.is_empty()).then(|| Request::Transaction(Box::new((id.to_owned(), request))));
    request.ok_or(ResponseError::InvalidRequest)
}

fn code(reply: Reply, exchange: &Exchange<'_, '_>) -> i16 {
    match reply {
        Reply::Transaction(TxnReply::Done(Err(error))) => {
            error::of_transaction(error, exchange.version >= FENCING_SINCE).code()
        }
        _ => 0,
    }
}

fn each_result(
    response: &mut AddPartitionsToTxnResponse,
) -> impl Iterator<Item = &mut AddPartitionsToTxnPartitionResult> {
    response
        .results_by_topic_v3_and_below
        .iter_mut()
        .flat_map(|topic| &mut topic.results_by_partition)
}

/// The partitions are added all together, or not at all.
pub fn start_add_partitions(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: AddPartitionsToTxnRequest = exchange.decode(body)?;
    let (mut response, mut participants, mut are_all_known) =
        (AddPartitionsToTxnResponse::default(), Vec::new(), true);
    for topic in request.v3_and_below_topics {
        let stream = exchange.cx.catalog.by_name(&topic.name);
        let results = topic.partitions.into_iter().map(|index| {
            let found = cluster::partition(stream, index);
            participants.extend(found.map(Participant::Partition));
            are_all_known &= found.is_ok();
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(
                    found.err().unwrap_or(ResponseError::OperationNotAttempted).code(),
                )
        });
        let result =
            AddPartitionsToTxnTopicResult::default().with_results_by_partition(results.collect());
        response.results_by_topic_v3_and_below.push(result.with_name(topic.name));
    }
    let by = Incarnation {
        producer: request.v3_and_below_producer_id.0,
        epoch: request.v3_and_below_producer_epoch,
    };
    let mut awaited = Awaited::default();
    match ask(&request.v3_and_below_transactional_id, TxnRequest::Add(by, participants)) {
        _ if !are_all_known => {}
        Ok(request) => exchange.ask(awaited.add(0, 0), request),
        Err(error) => {
            each_result(&mut response).for_each(|result| result.partition_error_code = error.code())
        }
    }
    gather(response, awaited, |response, _, reply, exchange| {
        let code = code(reply, exchange);
        each_result(response).for_each(|result| result.partition_error_code = code);
    })
}

pub fn start_add_offsets(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: AddOffsetsToTxnRequest = exchange.decode(body)?;
    let by = Incarnation { producer: request.producer_id.0, epoch: request.producer_epoch };
    let group = Participant::Group(request.group_id.to_string());
    let asked = match request.group_id.len() {
        ..=error::LONGEST_ID => ask(&request.transactional_id, TxnRequest::Add(by, vec![group])),
        _ => Err(ResponseError::InvalidGroupId),
    };
    match asked {
        Ok(request) => ask_once(
            exchange,
            request,
            |response: &mut AddOffsetsToTxnResponse, reply, exchange| {
                response.error_code = code(reply, exchange);
            },
        ),
        Err(error) => answer(AddOffsetsToTxnResponse::default().with_error_code(error.code())),
    }
}

pub fn start_end(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: EndTxnRequest = exchange.decode(body)?;
    let by = Incarnation { producer: request.producer_id.0, epoch: request.producer_epoch };
    match ask(&request.transactional_id, TxnRequest::End { by, is_commit: request.committed }) {
        Ok(request) => {
            ask_once(exchange, request, |response: &mut EndTxnResponse, reply, exchange| {
                response.error_code = code(reply, exchange);
            })
        }
        Err(error) => answer(EndTxnResponse::default().with_error_code(error.code())),
    }
}
