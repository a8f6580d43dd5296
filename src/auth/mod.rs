//! Users, passwords and the access list, as plain values and pure functions.
//!
//! A [`Policy`] is an immutable snapshot of all of them, which the cores share. A client's
//! [`Identity`] and that policy give its [`Permit`], which is all that the path of a message asks.

mod directory;
mod login;
pub mod mosquitto;
mod password;
mod pattern;
mod permit;
mod policy;
mod registry;
mod rule;
pub mod scram;
mod user;

pub use login::{Check, Identity, Login, LoginError, Proof, Verified};
pub use password::{Hash, PasswordHash};
pub use permit::{Denial, Extent, Permit, Shadow};
pub use policy::{Anonymous, Declared, Policy};
pub use registry::{AccessEdit, Registry};
pub use rule::{Action, Effect, Resource, Rule, RuleText, Who};
pub use user::{IN_PROCESS, User, UserText};

/// Why a user, a rule, or a change to them is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AccessError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is a user named {0:?} already")]
    UserExists(String),
    #[error("there is no user named {0:?}")]
    NoSuchUser(String),
    #[error("there is no rule `{0}`")]
    NoSuchRule(String),
    #[error("{0} is declared in the configuration, and can be changed only there")]
    Declared(String),
    #[error("the client id {client:?} belongs to the user {user:?}")]
    ClientTaken { client: String, user: String },
    #[error("with no rule left every user could do everything; `tercet acl clear` does that")]
    LastRule,
    #[error("{0}")]
    TooMany(&'static str),
    #[error("the broker's disk is failing")]
    DiskUnavailable,
}

impl AccessError {
    fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid(reason.into())
    }
}
