//! The SASL layer (section 5.3): PLAIN, EXTERNAL and ANONYMOUS, each where it could succeed.
//!
//! SCRAM is not offered. Clients take the best mechanism that they know, and with that one no token
//! or login service could check their password.

use smallvec::SmallVec;

use super::handshake::Phase;
use crate::auth::{Identity, LoginError};
use crate::codec::amqp::{
    Frame, FrameBody, SaslChallenge, SaslCode, SaslFrame, SaslMechanisms, SaslOutcome, Symbols,
};
use crate::engine::Token;
use crate::message::Origin;
use crate::protocol::sasl::{Mechanism, Progress, Sasl};
use crate::protocol::{Context, Hangup};

/// The best first.
fn offered(cx: &Context<'_>) -> SmallVec<[Mechanism; 3]> {
    let is_open = cx.identity_unasked().is_ok();
    let all = [
        (Mechanism::External, cx.certified.is_some()),
        (Mechanism::Plain, cx.catalog.policy.has_logins() || !is_open),
        (Mechanism::Anonymous, is_open),
    ];
    all.into_iter().filter_map(|(mechanism, is_offered)| is_offered.then_some(mechanism)).collect()
}

pub fn offer(cx: &mut Context<'_>) {
    let names: SmallVec<[_; 3]> = offered(cx).into_iter().map(Mechanism::name).collect();
    SaslMechanisms { mechanisms: Symbols::new(&names) }.encode_frame(0, cx.out.bytes());
}

/// Returns the next phase and, if that follows SASL, who the client is.
pub fn answer(
    phase: Phase,
    frame: &[u8],
    cx: &mut Context<'_>,
) -> Result<(Phase, Option<Identity>), Hangup> {
    let chosen = match (Frame::parse(frame), phase) {
        (Ok(Some((Frame::Sasl(SaslFrame::Init(init)), _))), Phase::SaslInit) => {
            let refusal =
                LoginError::Malformed("the client chose a SASL mechanism that was not offered");
            let mechanism = Mechanism::among(offered(cx), init.mechanism.0).ok_or(refusal);
            mechanism.map(|mechanism| (mechanism, init.initial_response))
        }
        (Ok(Some((Frame::Sasl(SaslFrame::Response(it)), _))), Phase::SaslResponse) => {
            Ok((Mechanism::Plain, Some(it.response)))
        }
        (Ok(_), _) => Err(LoginError::Malformed("a frame is not the next step of SASL")),
        (Err(error), _) => Err(LoginError::Wrong(error.to_string())),
    };
    let progress = match chosen {
        // RFC 4422, section 3.3: a client that has held its first message back is asked for it.
        Ok((Mechanism::Plain, None)) => {
            SaslChallenge { challenge: &[] }.encode_frame(0, cx.out.bytes());
            return Ok((Phase::SaslResponse, None));
        }
        Ok((mechanism, message)) => {
            let message = message.unwrap_or_default();
            Sasl::Chosen(mechanism).step(message, ("", Origin::Amqp), Token::default(), cx)
        }
        Err(error) => Err(error),
    };
    match progress {
        Ok(Progress::Checking) => Ok((Phase::Checking, None)),
        Ok(Progress::Done(identity, _)) => conclude(Ok(identity), cx),
        Ok(Progress::Challenge(..)) => unreachable!("each mechanism here has one message"),
        Err(error) => conclude(Err(error), cx),
    }
}

pub fn conclude(
    result: Result<Option<Identity>, LoginError>,
    cx: &mut Context<'_>,
) -> Result<(Phase, Option<Identity>), Hangup> {
    let code = match result {
        Ok(_) => SaslCode::Ok,
        Err(LoginError::Unavailable(_)) => SaslCode::SysTemporary,
        Err(_) => SaslCode::Auth,
    };
    SaslOutcome { code, additional_data: None }.encode_frame(0, cx.out.bytes());
    result.map(|identity| (Phase::HeaderAfterSasl, identity)).map_err(Hangup::fault)
}
