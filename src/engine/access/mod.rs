//! Who may do what. Every request of a connection passes [`gate`], whatever its protocol, so no
//! protocol can forget a rule.
//!
//! The core that owns the catalogue stores users and rules. Every core has the same [`Policy`].

mod gate;
mod register;
pub mod rights;
mod shadows;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

pub use register::AccessRequest;
pub(super) use shadows::Shadows;

use super::{ConnectionId, Engine, Event, Token};
use crate::auth::{Check, Denial, Policy};

/// A new policy, on its way to every core.
#[derive(Clone, Debug)]
pub struct PolicyChange {
    policy: Arc<Policy>,
    scope: Scope,
    /// Their stored sessions end.
    removed_users: Arc<BTreeSet<Arc<str>>>,
}

/// The connections whose logins and permits must be looked at again.
#[derive(Clone, Debug)]
pub enum Scope {
    All,
    /// Those of these users, and those that have one of these as their client id.
    Named(Arc<BTreeSet<Arc<str>>>),
    /// Those whose permits depend on which streams and queues there are.
    Shadowed,
}

#[derive(Debug, Default)]
pub(super) struct Access {
    /// It changes whenever any permit may have.
    pub epoch: u64,
    /// The first of the call in hand.
    pub denial: Option<Denial>,
    checks: VecDeque<(ConnectionId, Token, Box<Check>)>,
}

impl Engine {
    pub(super) fn adopt_policy(
        &mut self,
        PolicyChange { policy, scope, removed_users }: PolicyChange,
    ) {
        self.catalog.policy = policy;
        self.catalog.shadows.forget();
        self.access.epoch += 1;
        if !removed_users.is_empty() {
            self.end_sessions_of(&removed_users);
        }
        self.events.push_back(Event::Review(scope));
    }

    /// A stream or a queue that has filters has come, changed or gone.
    pub(super) fn recast_shadows(&mut self) {
        if self.catalog.policy.has_shadows() {
            self.catalog.shadows.forget();
            self.access.epoch += 1;
            if !matches!(self.events.back(), Some(Event::Review(Scope::Shadowed))) {
                self.events.push_back(Event::Review(Scope::Shadowed));
            }
        }
    }

    pub(super) fn queue_check(
        &mut self,
        connection: ConnectionId,
        token: Token,
        check: Box<Check>,
    ) {
        self.access.checks.push_back((connection, token, check));
    }

    /// A password for the driver to have checked.
    pub fn poll_check(&mut self) -> Option<(ConnectionId, Token, Box<Check>)> {
        self.access.checks.pop_front()
    }
}
