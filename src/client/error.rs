//! Why a call failed, or a client ended.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use crate::codec::mqtt::{EncodeError, Properties, ReasonCode};

/// Why a call failed. Once a client has ended, every call gives the error that ended it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options, message or filter cannot be used as they are. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The connection could not be made, broke, or went silent.
    #[error("{0}")]
    Network(Arc<io::Error>),
    /// TLS could not be set up, or the handshake failed.
    #[error("TLS failed: {0}")]
    Tls(String),
    /// The broker refused the connection or request, or had announced a limit that rules it out.
    #[error("the broker refused: {0}")]
    Refused(Reason),
    /// The broker ended the connection, and said why.
    #[error("the broker ended the connection: {0}")]
    Disconnected(Reason),
    /// The broker broke the protocol.
    #[error("the broker broke the MQTT protocol: {0}")]
    Protocol(String),
    /// The broker lost the session with this QoS 2 message in flight. It may or may not have been
    /// delivered, so it was not sent again.
    #[error("the broker lost the session while a QoS 2 message was in flight")]
    SessionLost,
    /// The session file could not be opened or written.
    #[error("cannot use the session file {}: {cause}", path.display())]
    #[non_exhaustive]
    SessionFile {
        /// The file.
        path: PathBuf,
        /// What went wrong with it.
        cause: Arc<io::Error>,
    },
    /// The client was told to disconnect.
    #[error("the client is closed")]
    Closed,
}

impl Error {
    pub(super) fn network(error: io::Error) -> Self {
        Self::Network(Arc::new(error))
    }

    pub(super) fn timed_out() -> Self {
        Self::network(io::Error::new(io::ErrorKind::TimedOut, "no answer came in time"))
    }

    pub(super) fn unencodable(error: EncodeError) -> Self {
        Self::Invalid(error.to_string())
    }

    pub(super) fn refused(code: ReasonCode, properties: Properties<'_>) -> Self {
        Self::Refused(Reason::new(code, properties))
    }

    /// Whether the same connection, made again later, could succeed. Coming back after a takeover
    /// would have two clients evict each other for ever.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Network(_) => true,
            Self::Refused(reason) | Self::Disconnected(reason) => matches!(
                reason.code,
                ReasonCode::Success
                    | ReasonCode::UnspecifiedError
                    | ReasonCode::ImplementationSpecificError
                    | ReasonCode::ServerUnavailable
                    | ReasonCode::ServerBusy
                    | ReasonCode::ServerShuttingDown
                    | ReasonCode::KeepAliveTimeout
                    | ReasonCode::MessageRateTooHigh
                    | ReasonCode::QuotaExceeded
                    | ReasonCode::AdministrativeAction
                    | ReasonCode::ConnectionRateExceeded
                    | ReasonCode::MaximumConnectTime
            ),
            _ => false,
        }
    }
}

/// What a broker said.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reason {
    code: ReasonCode,
    text: Option<String>,
}

impl Reason {
    pub(super) fn new(code: ReasonCode, properties: Properties<'_>) -> Self {
        Self { code, text: properties.reason_string().map(Into::into) }
    }

    /// The MQTT 5 reason code. A 3.1.1 return code is given as its MQTT 5 equivalent.
    pub fn code(&self) -> u8 {
        self.code as u8
    }

    /// The broker's own words, if it sent any.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.text {
            // Quoted and escaped, since the peer's text ends up in logs and on terminals.
            Some(text) => write!(f, "{}: {text:?}", self.code),
            None => self.code.fmt(f),
        }
    }
}
