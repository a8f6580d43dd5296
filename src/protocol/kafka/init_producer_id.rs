//! InitProducerId: an id for an idempotent producer.
//!
//! One that already has an id gets a new one, at epoch 0, as it does from Kafka.

use bytes::Bytes;

use super::call::{Call, Exchange, Started};
use super::error::NO_TRANSACTIONS;
use super::output::Response;
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use crate::engine::{Reply, Request};
use crate::protocol::Hangup;

const NO_PRODUCER: ProducerId = ProducerId(-1);
const NO_EPOCH: i16 = -1;
const FIRST_EPOCH: i16 = 0;

enum InitProducerId {
    Asked,
    Granted(ProducerId),
    Refused(ResponseError),
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: InitProducerIdRequest = exchange.decode(body)?;
    Ok(Box::new(match request.transactional_id {
        Some(id) if id.is_empty() => InitProducerId::Refused(ResponseError::InvalidRequest),
        Some(_) => InitProducerId::Refused(NO_TRANSACTIONS),
        None => {
            exchange.ask(0, Request::NewProducer);
            InitProducerId::Asked
        }
    }))
}

impl Call for InitProducerId {
    fn reply(&mut self, _: usize, reply: Reply, _: &mut Exchange<'_, '_>) {
        if let Reply::Producer(id) = reply {
            *self = Self::Granted(ProducerId(id));
        }
    }

    fn is_ready(&self) -> bool {
        !matches!(self, Self::Asked)
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        let message = InitProducerIdResponse::default();
        response.send(&match *self {
            Self::Granted(id) => message.with_producer_id(id).with_producer_epoch(FIRST_EPOCH),
            Self::Refused(error) => message
                .with_error_code(error.code())
                .with_producer_id(NO_PRODUCER)
                .with_producer_epoch(NO_EPOCH),
            Self::Asked => unreachable!("a call responds only once it is ready"),
        })
    }
}
