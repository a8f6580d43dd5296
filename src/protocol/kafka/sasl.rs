//! SaslHandshake and SaslAuthenticate: PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
//!
//! One listener takes clients with and without SASL. A broker that has no logins answers as Kafka
//! does on a plaintext listener.

use bytes::{BufMut, Bytes};

use super::call::{Call, Exchange, Started, answer};
use super::error;
use super::output::Response;
use crate::auth::{Identity, LoginError};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use crate::engine::Reply;
use crate::message::Origin;
use crate::protocol::sasl::{Mechanism, Progress, Sasl};
use crate::protocol::{Context, Hangup};

const MECHANISMS: [Mechanism; 3] = [Mechanism::Plain, Mechanism::SCRAM[0], Mechanism::SCRAM[1]];
/// Before it, SASL's messages follow the handshake with no request around them.
const WRAPPED_SINCE: i16 = 1;

#[derive(Debug, Default)]
pub enum Login {
    /// Only ApiVersions has come.
    #[default]
    Possible,
    /// `sasl` is gone while a password is checked, and once the exchange has failed.
    Exchanging {
        sasl: Option<Sasl>,
        is_bare: bool,
    },
    Over,
}

impl Login {
    /// Whether the next frame is a message of SASL's, and not a request.
    pub fn is_bare(&self) -> bool {
        matches!(self, Self::Exchanging { is_bare: true, .. })
    }

    /// Lets in a client that needs no SASL, and fails if a request may not come yet.
    #[inline]
    pub fn precede(
        &mut self,
        key: ApiKey,
        client: &str,
        cx: &mut Context<'_>,
    ) -> Result<(), Hangup> {
        let is_greeting =
            matches!(key, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate);
        match self {
            Self::Over => Ok(()),
            Self::Exchanging { .. } if is_greeting => Ok(()),
            Self::Exchanging { .. } => {
                Err(Hangup::fault(format!("{key:?} came in the midst of SASL")))
            }
            Self::Possible => {
                let entry = match cx.pass.is_inside() {
                    true => Ok(()),
                    false => {
                        cx.identity_unasked().and_then(|who| cx.admit(who, client, Origin::Kafka))
                    }
                };
                if !is_greeting {
                    entry.map_err(|error| {
                        Hangup::fault(format!("{key:?} came without SASL: {error}"))
                    })?;
                    *self = Self::Over;
                }
                Ok(())
            }
        }
    }
}

pub fn start_handshake(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: SaslHandshakeRequest = exchange.decode(body)?;
    let (response, login) = (SaslHandshakeResponse::default(), &mut exchange.memory.login);
    if !matches!(login, Login::Possible) || !exchange.cx.catalog.policy.has_logins() {
        return answer(response.with_error_code(ResponseError::IllegalSaslState.code()));
    }
    let response = response.with_mechanisms(MECHANISMS.map(|it| it.name().into()).into());
    let Some(mechanism) = Mechanism::among(MECHANISMS, &request.mechanism) else {
        return answer(response.with_error_code(ResponseError::UnsupportedSaslMechanism.code()));
    };
    let (sasl, is_bare) = (Some(Sasl::Chosen(mechanism)), exchange.version < WRAPPED_SINCE);
    *login = Login::Exchanging { sasl, is_bare };
    answer(response)
}

pub fn start_authenticate(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: SaslAuthenticateRequest = exchange.decode(body)?;
    start_message(&request.auth_bytes, exchange)
}

pub fn start_message(message: &[u8], exchange: &mut Exchange<'_, '_>) -> Started {
    let (sasl, is_bare) = match &mut exchange.memory.login {
        Login::Exchanging { sasl, is_bare } => (sasl.take(), *is_bare),
        Login::Possible | Login::Over => (None, false),
    };
    let Some(sasl) = sasl else {
        let (code, message) =
            error::refuse((ResponseError::IllegalSaslState, "no SASL exchange is under way"));
        return answer(
            SaslAuthenticateResponse::default().with_error_code(code).with_error_message(message),
        );
    };
    let (client, token) = ((&exchange.memory.client[..], Origin::Kafka), exchange.token(0));
    let result = match sasl.step(message, client, token, exchange.cx) {
        Ok(Progress::Challenge(next, challenge)) => {
            exchange.memory.login = Login::Exchanging { sasl: Some(next), is_bare };
            Some(Ok(challenge))
        }
        Ok(Progress::Checking) => None,
        Ok(Progress::Done(identity, proof)) => Some(enter(identity, exchange).map(|()| proof)),
        Err(error) => Some(Err(error)),
    };
    Ok(Box::new(Authenticate { result, is_bare }))
}

fn enter(identity: Option<Identity>, exchange: &mut Exchange<'_, '_>) -> Result<(), LoginError> {
    exchange.cx.admit(identity, &exchange.memory.client, Origin::Kafka)?;
    exchange.memory.login = Login::Over;
    Ok(())
}

struct Authenticate {
    result: Option<Result<String, LoginError>>,
    is_bare: bool,
}

impl Call for Authenticate {
    fn reply(&mut self, _: usize, reply: Reply, exchange: &mut Exchange<'_, '_>) {
        if let Reply::Checked(verified) = reply {
            let entry = verified.and_then(|identity| enter(Some(identity), exchange));
            self.result = Some(entry.map(|()| String::new()));
        }
    }

    fn is_ready(&self) -> bool {
        self.result.is_some()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        let message = SaslAuthenticateResponse::default();
        match self.result.expect("it is ready") {
            Ok(bytes) if self.is_bare => {
                let out = response.cx.out.bytes();
                out.put_u32(bytes.len() as u32);
                out.put_slice(bytes.as_bytes());
                Ok(())
            }
            Ok(bytes) => response.send(&message.with_auth_bytes(bytes.into())),
            // Clients give up for good on a refusal, and come back after a bare close.
            Err(error) if self.is_bare || matches!(error, LoginError::Unavailable(_)) => {
                Err(Hangup::fault(error))
            }
            Err(error) => {
                let message =
                    message.with_error_code(ResponseError::SaslAuthenticationFailed.code());
                response.send(&message.with_error_message(error::message(error.told())))?;
                Err(Hangup::fault(error))
            }
        }
    }
}
