//! The SASL mechanisms, whichever protocol carries their messages.

use super::Context;
use crate::auth::scram::Exchange;
use crate::auth::{Hash, Identity, LoginError, Proof};
use crate::engine::Token;
use crate::message::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    /// The name in the client's certificate.
    External,
    Anonymous,
}

impl Mechanism {
    pub const SCRAM: [Self; 2] = [Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Self::External => "EXTERNAL",
            Self::Anonymous => "ANONYMOUS",
        }
    }

    pub fn among(offered: impl IntoIterator<Item = Self>, name: &str) -> Option<Self> {
        offered.into_iter().find(|mechanism| mechanism.name() == name)
    }
}

/// An exchange that waits for the client's next message.
#[derive(Debug)]
pub enum Sasl {
    Chosen(Mechanism),
    Challenged(Box<Exchange>),
}

#[derive(Debug)]
pub enum Progress {
    /// The client must answer this.
    Challenge(Sasl, String),
    /// `Reply::Checked` follows.
    Checking,
    /// With the server's last message, which may be empty.
    Done(Option<Identity>, String),
}

impl Sasl {
    pub fn step(
        self,
        message: &[u8],
        client: (&str, Origin),
        token: Token,
        cx: &mut Context<'_>,
    ) -> Result<Progress, LoginError> {
        let done = |identity| Progress::Done(identity, String::new());
        match self {
            Self::Chosen(Mechanism::Plain) => {
                cx.check_password(plain(message)?, client, token).map(|()| Progress::Checking)
            }
            Self::Chosen(Mechanism::Scram(hash)) => {
                let secrets =
                    (&cx.environment.nonce()[..], &cx.environment.secret.to_le_bytes()[..]);
                let (exchange, challenge) =
                    Exchange::begin(hash, message, &cx.catalog.policy, secrets)?;
                Ok(Progress::Challenge(Self::Challenged(exchange.into()), challenge))
            }
            Self::Challenged(exchange) => exchange
                .finish(message)
                .map(|(identity, proof)| Progress::Done(Some(identity), proof)),
            Self::Chosen(Mechanism::External) => match cx.certified {
                Some(name) if message.is_empty() || message == name.as_bytes() => {
                    Identity::named(name, Proof::Certificate).map(Some).map(done)
                }
                Some(_) => Err(LoginError::ActingForOther),
                None => Err(LoginError::Required),
            },
            Self::Chosen(Mechanism::Anonymous) => cx.identity_unasked().map(done),
        }
    }
}

/// RFC 4616.
fn plain(message: &[u8]) -> Result<(&str, &[u8]), LoginError> {
    const MALFORMED: LoginError = LoginError::Malformed("a PLAIN message is malformed");
    let mut parts = message.splitn(3, |byte| *byte == 0);
    match (parts.next(), parts.next(), parts.next()) {
        (Some(acting_for), Some(user), Some(password))
            if acting_for.is_empty() || acting_for == user =>
        {
            Ok((str::from_utf8(user).map_err(|_| MALFORMED)?, password))
        }
        (_, _, Some(_)) => Err(LoginError::ActingForOther),
        _ => Err(MALFORMED),
    }
}
