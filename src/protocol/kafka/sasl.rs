//! SaslHandshake and SaslAuthenticate. No listener asks for a login, so both are answered as Kafka
//! answers them on a plaintext one.

use bytes::Bytes;

use super::call::{Exchange, Started, answer};
use super::error;
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

pub fn start_handshake(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    exchange.decode::<SaslHandshakeRequest>(body)?;
    answer(SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code()))
}

pub fn start_authenticate(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    exchange.decode::<SaslAuthenticateRequest>(body)?;
    let (code, message) =
        error::refuse((ResponseError::IllegalSaslState, "this listener takes no login"));
    answer(SaslAuthenticateResponse::default().with_error_code(code).with_error_message(message))
}
