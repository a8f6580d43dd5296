//! The frames of the SASL layer (section 5.3.3). What a mechanism's bytes mean is not known here.

use super::composite::{choice, composite, restricted};
use super::performative::decode_whole;
use super::{DecodeError, Symbol, Symbols};

choice! {
    /// The body of a SASL frame.
    SaslFrame {
        Mechanisms(SaslMechanisms<'a>),
        Init(SaslInit<'a>),
        Challenge(SaslChallenge<'a>),
        Response(SaslResponse<'a>),
        Outcome(SaslOutcome<'a>),
    }
}

impl<'a> SaslFrame<'a> {
    /// Decodes a frame's body.
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        if body.is_empty() { Err(DecodeError::EmptySaslFrame) } else { decode_whole(body) }
    }
}

composite! {
    /// The mechanisms that the server offers, best first.
    SaslMechanisms<'a> {
        mechanisms: Symbols<'a>,
    }
}

composite! {
    /// The client's choice of mechanism.
    SaslInit<'a> {
        mechanism: Symbol<'a>,
        initial_response: Option<&'a [u8]>,
        hostname: Option<&'a str>,
    }
}

composite! {
    /// A step of the mechanism, from the server.
    SaslChallenge<'a> {
        challenge: &'a [u8],
    }
}

composite! {
    /// A step of the mechanism, from the client.
    SaslResponse<'a> {
        response: &'a [u8],
    }
}

composite! {
    /// The end of the exchange.
    SaslOutcome<'a> {
        code: SaslCode,
        additional_data: Option<&'a [u8]>,
    }
}

restricted! {
    /// Whether the client is authenticated.
    SaslCode: u8 {
        Ok = 0,
        /// The credentials are wrong. As the default, it makes a forgotten code a refusal.
        #[default]
        Auth = 1,
        Sys = 2,
        SysPermanent = 3,
        SysTemporary = 4,
    }
}
