//! InitProducerId: an id for an idempotent producer, or the next incarnation of a transactional one.
//!
//! An idempotent producer that already has an id gets a new one, at epoch 0, as it does from Kafka.

use bytes::Bytes;

use super::call::{Exchange, Started, answer, ask_once};
use super::error;
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use crate::engine::{Incarnation, Reply, Request, TxnReply, TxnRequest};

const NONE: Incarnation = Incarnation { producer: -1, epoch: -1 };
const FENCING_SINCE: i16 = 4;

fn response(result: Result<Incarnation, ResponseError>) -> InitProducerIdResponse {
    let Incarnation { producer, epoch } = result.unwrap_or(NONE);
    InitProducerIdResponse::default()
        .with_error_code(result.err().map_or(0, |error| error.code()))
        .with_producer_id(ProducerId(producer))
        .with_producer_epoch(epoch)
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: InitProducerIdRequest = exchange.decode(body)?;
    let held = Incarnation { producer: request.producer_id.0, epoch: request.producer_epoch };
    let is_half_given = (held.producer == NONE.producer) != (held.epoch == NONE.epoch);
    let asked = match request.transactional_id {
        _ if is_half_given => return answer(response(Err(ResponseError::InvalidRequest))),
        Some(id) if !(1..=error::LONGEST_ID).contains(&id.len()) => {
            return answer(response(Err(ResponseError::InvalidRequest)));
        }
        Some(id) => {
            let (timeout_ms, held) =
                (request.transaction_timeout_ms, (held != NONE).then_some(held));
            Request::Transaction(Box::new((id.to_string(), TxnRequest::Begin { timeout_ms, held })))
        }
        None => Request::NewProducer,
    };
    ask_once(exchange, asked, |answer: &mut InitProducerIdResponse, reply, exchange| match reply {
        Reply::Producer(producer) => *answer = response(Ok(Incarnation { producer, epoch: 0 })),
        Reply::Transaction(TxnReply::Incarnation(result)) => {
            *answer =
                response(result.map_err(|error| {
                    error::of_transaction(error, exchange.version >= FENCING_SINCE)
                }));
        }
        _ => {}
    })
}
