//! A connection's standing with the broker: whether it is let in, as whom, and what it may do.

use std::sync::Arc;
use std::time::Duration;

use super::{Cause, Context};
use crate::auth::{Check, Denial, Identity, Login, LoginError, Permit, Proof};
use crate::engine::{Request, Token};
use crate::message::Origin;
use crate::time::{Instant, Now};

/// A client that keeps trying is logged once in this time.
const QUIET_TIME: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Pass {
    pub permit: Permit,
    standing: Standing,
    /// While a password is being checked. Dropping it withdraws the check.
    waiter: Option<Arc<()>>,
    denials: Option<Box<Denials>>,
}

#[derive(Debug, Default)]
struct Denials {
    unlogged: Option<Denial>,
    quiet_until: Instant,
}

#[derive(Clone, Copy, Debug)]
enum Standing {
    Outside,
    Anonymous,
    User(Proof),
}

impl Default for Pass {
    fn default() -> Self {
        let (permit, standing) = (Permit::nothing(), Standing::Outside);
        Self { permit, standing, waiter: None, denials: None }
    }
}

impl Pass {
    /// For a connection that is driven without a shard.
    #[cfg(feature = "unstable")]
    pub fn open() -> Self {
        Self { permit: Permit::admin(None), ..Self::default() }
    }

    pub fn is_inside(&self) -> bool {
        !matches!(self.standing, Standing::Outside)
    }

    pub fn is_being_checked(&self) -> bool {
        self.waiter.is_some()
    }

    pub fn end_check(&mut self) {
        self.waiter = None;
    }

    pub fn identity(&self) -> Option<Identity> {
        let Standing::User(proof) = self.standing else { return None };
        Some(Identity { user: self.permit.user()?.clone(), proof })
    }

    /// When its token expires, by the wall clock as it is now.
    #[inline]
    pub fn expiry(&self, now: Now) -> Option<Instant> {
        let Standing::User(Proof::Token(expiry)) = self.standing else { return None };
        Some(now.instant + Duration::from_millis(expiry.0.saturating_sub(now.wall.0).max(0) as u64))
    }

    /// Has the shard log it, unless one was logged just now.
    #[cold]
    pub fn note(&mut self, denial: Denial, now: Instant) {
        let denials = self.denials.get_or_insert_default();
        if denials.quiet_until <= now {
            **denials = Denials { unlogged: Some(denial), quiet_until: now + QUIET_TIME };
        }
    }

    #[inline]
    pub fn take_denial(&mut self) -> Option<Denial> {
        self.denials.as_mut()?.unlogged.take()
    }
}

impl Context<'_> {
    /// Who a client is that gives no password: the name in its certificate, or else nobody.
    pub fn identity_unasked(&self) -> Result<Option<Identity>, LoginError> {
        match self.certified {
            Some(name) => Identity::named(name, Proof::Certificate).map(Some),
            None if self.in_process.is_some() => Ok(self.in_process.cloned()),
            None if self.admits_anonymous() => Ok(None),
            None => Err(LoginError::Required),
        }
    }

    pub fn admits_anonymous(&self) -> bool {
        self.catalog.policy.admits_anonymous(self.local, self.peer)
    }

    /// `Reply::Checked` follows under `token`.
    pub fn check_password(
        &mut self,
        (user, password): (&str, &[u8]),
        (client, origin): (&str, Origin),
        token: Token,
    ) -> Result<(), LoginError> {
        let (user, password, client) = (user.into(), password.into(), client.into());
        let login = Login { user, password, client, protocol: origin.name(), address: self.peer };
        let waiter = Arc::default();
        let check = Check::new(login, &self.catalog.policy, &waiter)?;
        self.pass.waiter = Some(waiter);
        self.requests.push((token, Request::Check(check.into())));
        Ok(())
    }

    /// Lets the client in, unless the policy has turned against it since it showed who it is.
    pub fn admit(
        &mut self,
        identity: Option<Identity>,
        client: &str,
        origin: Origin,
    ) -> Result<(), LoginError> {
        let policy = &self.catalog.policy;
        match &identity {
            Some(identity) if !policy.honours(identity) => {
                return Err(LoginError::Wrong("the user's password has just changed".into()));
            }
            None if !self.admits_anonymous() => return Err(LoginError::Required),
            _ => policy.check_client(identity.as_ref().map(|it| &*it.user), client)?,
        }
        self.pass.standing =
            identity.as_ref().map_or(Standing::Anonymous, |it| Standing::User(it.proof));
        self.pass.permit = self.catalog.permit(identity.map(|it| it.user), client, origin);
        Ok(())
    }

    /// Holds a client that is inside against a new policy.
    pub fn readmit(&mut self, client: &str, origin: Origin) -> Result<(), Cause> {
        self.admit(self.pass.identity(), client, origin).map_err(|_| Cause::Revoked)
    }

    /// Logs a denial that the protocol itself has found, and hands it back.
    pub fn logged(&mut self, ruling: Result<(), Denial>) -> Result<(), Denial> {
        ruling.inspect_err(|denial| self.pass.note(denial.clone(), self.now.instant))
    }
}
