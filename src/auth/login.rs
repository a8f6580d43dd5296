//! Who a client has shown itself to be, and the check of a password, which is too slow for a shard.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use thiserror::Error;

use super::password::LONGEST_PASSWORD;
use super::user::{LONGEST_NAME, check_name, quoted};
use super::{IN_PROCESS, PasswordHash, Policy};
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: Arc<str>,
    pub proof: Proof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// With the stamp of the hash that it matched.
    Password(u64),
    Certificate,
    /// With its expiry.
    Token(Timestamp),
    /// The word of the hook, or of the login service.
    Vouched,
}

impl Identity {
    /// That of the broker itself, and of the program that embeds it.
    pub fn in_process() -> Self {
        Self { user: IN_PROCESS.into(), proof: Proof::Vouched }
    }

    /// For a name that comes from outside the broker's own users.
    pub fn named(user: &str, proof: Proof) -> Verified {
        check_name(user).map_err(|error| LoginError::Wrong(error.to_string()))?;
        Ok(Self { user: user.into(), proof })
    }
}

pub type Verified = Result<Identity, LoginError>;

/// It displays for the log. The client is [`told`](Self::told) less.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum LoginError {
    #[error("{0}")]
    Wrong(String),
    #[error("a login is required")]
    Required,
    #[error("a user cannot act for another")]
    ActingForOther,
    #[error("the client id belongs to another user")]
    ClientTaken,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("{0}")]
    Unavailable(String),
}

impl LoginError {
    pub fn told(&self) -> String {
        match self {
            Self::Wrong(_) => "the user name or password is wrong".into(),
            Self::Unavailable(_) => "the login cannot be checked now; try again".into(),
            other => other.to_string(),
        }
    }

    pub fn busy() -> Self {
        Self::Unavailable("too many logins wait to be checked".into())
    }
}

/// What a client has sent to log in.
#[derive(Clone)]
#[non_exhaustive]
pub struct Login {
    /// It may be empty.
    pub user: String,
    pub password: Vec<u8>,
    /// The client id. It is empty for AMQP, which gives one only later, and for HTTP.
    pub client: String,
    /// `mqtt`, `kafka`, `amqp` or `http`.
    pub protocol: &'static str,
    pub address: SocketAddr,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, client, protocol, address, .. } = self;
        (f.debug_struct("Login").field("user", user).field("client", client))
            .field("protocol", protocol)
            .field("address", address)
            .finish_non_exhaustive()
    }
}

/// A login on its way to the threads that check them.
#[derive(Debug)]
pub struct Check {
    pub login: Login,
    /// That of the user whom it names.
    hash: Option<PasswordHash>,
    waiter: Weak<()>,
}

impl Check {
    /// It is wanted for as long as `waiter` lives.
    pub fn new(mut login: Login, policy: &Policy, waiter: &Arc<()>) -> Result<Self, LoginError> {
        if login.password.len() > LONGEST_PASSWORD || login.user.len() > LONGEST_NAME {
            return Err(LoginError::Wrong("the user name or password is too long".into()));
        }
        login.client.truncate(login.client.floor_char_boundary(LONGEST_NAME));
        login.client.shrink_to_fit();
        let hash = policy.password_of(&login.user).cloned();
        Ok(Self { login, hash, waiter: Arc::downgrade(waiter) })
    }

    /// Clients that give up and come back must not keep the queue full.
    pub fn is_wanted(&self) -> bool {
        self.waiter.strong_count() > 0
    }

    pub fn has_hash(&self) -> bool {
        self.hash.is_some()
    }

    /// Checks it against the broker's own users.
    pub fn by_hash(&self) -> Verified {
        let Login { user, password, .. } = &self.login;
        let why = match &self.hash {
            Some(hash) if hash.matches(password) => {
                return Ok(Identity {
                    user: user[..].into(),
                    proof: Proof::Password(hash.stamp()),
                });
            }
            Some(_) => "gave a wrong password",
            None => {
                std::hint::black_box(PasswordHash::decoy(user, &[]).matches(password));
                "does not exist, or has no password"
            }
        };
        Err(self.refusal(why))
    }

    pub fn refusal(&self, why: &str) -> LoginError {
        LoginError::Wrong(format!("the user {} {why}", quoted(&self.login.user)))
    }
}
