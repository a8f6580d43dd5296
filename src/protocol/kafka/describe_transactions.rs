//! DescribeTransactions and ListTransactions.

use std::collections::HashSet;

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::cluster;
use crate::auth::Resource;
use crate::codec::kafka::messages::describe_transactions_response::{TopicData, TransactionState};
use crate::codec::kafka::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse, ProducerId, TransactionalId, list_transactions_response,
};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::stream::Catalog;
use crate::engine::{Participant, Reply, Request, Transaction, TxnReply, TxnRequest, TxnState};

/// Kafka's names. No transaction here is ever in one of the last two states.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareAbort",
    "PrepareCommit",
    "CompleteAbort",
    "CompleteCommit",
    "Dead",
    "PrepareEpochFence",
];
const NO_TIME: i64 = -1;

fn name_of(state: TxnState) -> StrBytes {
    StrBytes::from_static_str(
        STATES[match state {
            TxnState::Empty => 0,
            TxnState::Ongoing => 1,
            TxnState::Ending { is_commit } => 2 + usize::from(is_commit),
            TxnState::Ended { is_commit } => 4 + usize::from(is_commit),
        }],
    )
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DescribeTransactionsRequest = exchange.decode(body)?;
    let (mut response, mut awaited, mut seen) =
        (DescribeTransactionsResponse::default(), Awaited::default(), HashSet::new());
    for id in request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())) {
        let mut error = ResponseError::InvalidRequest;
        if !exchange.cx.pass.permit.knows(Resource::Transaction, &id) {
            error = ResponseError::TransactionalIdAuthorizationFailed;
        } else if !id.is_empty() {
            let request = Request::Transaction(Box::new((id.to_string(), TxnRequest::Describe)));
            exchange.ask(awaited.add(response.transaction_states.len(), 0), request);
            error = ResponseError::TransactionalIdNotFound;
        }
        let state = TransactionState::default().with_transactional_id(id);
        response.transaction_states.push(state.with_error_code(error.code()));
    }
    gather(response, awaited, |response, (at, _), reply, exchange| {
        if let Reply::Transaction(TxnReply::Described(Some(found))) = reply {
            describe(&found, &mut response.transaction_states[at], exchange.cx.catalog);
        }
    })
}

fn describe(found: &Transaction, state: &mut TransactionState, catalog: &Catalog) {
    (state.error_code, state.transaction_state) = (0, name_of(found.state));
    state.transaction_timeout_ms = found.timeout_ms.cast_signed();
    state.transaction_start_time_ms = found.started.map_or(NO_TIME, |started| started.0);
    (state.producer_id, state.producer_epoch) =
        (ProducerId(found.current.producer), found.current.epoch);
    for participant in &found.participants {
        let Participant::Partition(id) = participant else { continue };
        let Some(stream) = catalog.by_id(id.stream) else { continue };
        if state.topics.last().is_none_or(|topic| **topic.topic != *stream.name()) {
            state.topics.push(TopicData::default().with_topic(cluster::name_of(stream)));
        }
        state.topics.last_mut().expect("there is one").partitions.push(id.index.cast_signed());
    }
}

pub fn start_list(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: ListTransactionsRequest = exchange.decode(body)?;
    let unknown = request.state_filters.iter().filter(|name| !STATES.contains(&name.as_str()));
    let response =
        ListTransactionsResponse::default().with_unknown_state_filters(unknown.cloned().collect());
    let states: HashSet<_> = request.state_filters.into_iter().collect();
    let producers: HashSet<_> = request.producer_id_filters.into_iter().map(|id| id.0).collect();
    let mut awaited = Awaited::default();
    for core in exchange.cx.environment.placement.all() {
        exchange.ask(awaited.add(0, 0), Request::ListTransactions(core));
    }
    gather(response, awaited, move |response, _, reply, exchange| {
        let Reply::Transaction(TxnReply::Listed(listed)) = reply else { return };
        for (id, current, state) in listed {
            if (states.is_empty() || states.contains(&name_of(state)))
                && (producers.is_empty() || producers.contains(&current.producer))
                && exchange.cx.pass.permit.knows(Resource::Transaction, &id)
            {
                response.transaction_states.push(
                    list_transactions_response::TransactionState::default()
                        .with_transactional_id(TransactionalId(StrBytes::from_string(id)))
                        .with_producer_id(ProducerId(current.producer))
                        .with_transaction_state(name_of(state)),
                );
            }
        }
    })
}
