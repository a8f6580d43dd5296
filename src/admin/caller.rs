//! Who an HTTP request is from, and whether the route is open to them.
//!
//! A handler can reach the broker only by extracting [`Shards`], which is where this is decided.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::RequestPartsExt;
use axum::extract::{ConnectInfo, FromRequestParts, RawPathParams};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::sync::oneshot;

use super::server::Peer;
use super::{Problem, Shards};
use crate::auth::{
    Action, Check, Denial, Extent, Identity, Login, LoginError, Permit, Policy, Proof, Resource,
    Verified,
};
use crate::engine::access::rights;

const SYSTEM_TOPICS: &str = "$SYS/#";

/// What a route asks of its caller. An administrator always has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    /// Each thing that the handler then asks for passes the access list.
    Login,
    /// The same, and some right to what the path names, so that nobody else learns whether it exists.
    RightTo(Resource),
    /// That, or else an overview.
    SightOf(Resource),
    /// The right to administer it.
    ChargeOf(Resource),
    /// The right to subscribe to all of `$SYS/#`, which tells as much.
    Overview,
    #[default]
    Administrator,
}

#[derive(Clone, Debug)]
pub(super) struct Caller {
    pub identity: Identity,
    /// Whether the handler's requests pass the access list. Otherwise the route's need covers them.
    pub is_limited: bool,
    /// The address of one who has not had to log in, and so is an administrator only for now.
    pub unproven: Option<SocketAddr>,
}

impl Caller {
    pub fn broker() -> Self {
        Self { identity: Identity::in_process(), is_limited: false, unproven: None }
    }
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        Problem(StatusCode::FORBIDDEN, denial.to_string())
    }
}

impl FromRequestParts<Shards> for Shards {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, shards: &Shards) -> Result<Self, Problem> {
        let caller = match request.extensions.get().copied().unwrap_or_default() {
            Need::Nothing => Caller::broker(),
            need => shards.admit(request, need).await?,
        };
        Ok(Self { caller, ..shards.clone() })
    }
}

impl Shards {
    async fn admit(&self, request: &mut Parts, need: Need) -> Result<Caller, Problem> {
        let ConnectInfo::<Peer>(peer) =
            request.extensions.get().cloned().expect("the server adds it");
        let parameters = request.extract::<RawPathParams>().await.map_err(Problem::bad)?;
        let name = parameters.iter().find(|(key, _)| *key == "name").map_or("", |(_, name)| name);
        let log = |user: &str, detail: &str| {
            let (peer, method, path) = (peer.address, &request.method, request.uri.path());
            tracing::info!(%peer, user, %method, path, detail, "an HTTP request is refused");
        };
        let refuse = |error: LoginError| {
            // A browser's first request never has a password.
            if error != LoginError::Required {
                log("", &error.to_string());
            }
            match error {
                LoginError::Unavailable(_) => {
                    Problem(StatusCode::SERVICE_UNAVAILABLE, error.told())
                }
                _ => Problem(StatusCode::UNAUTHORIZED, error.told()),
            }
        };

        let mut policy = self.policy().await?;
        let identity = match request.headers.get(AUTHORIZATION).filter(|_| policy.has_logins()) {
            Some(header) => {
                let identity = self.check(header, &peer, &policy).await.map_err(refuse)?;
                // It may have changed while the check waited.
                policy = self.policy().await?;
                let is_old = || LoginError::Wrong("the user's password has just changed".into());
                Some(identity).filter(|it| policy.honours(it)).ok_or_else(is_old).map(Some)
            }
            None => peer
                .certified
                .as_deref()
                .map(|name| Identity::named(name, Proof::Certificate))
                .transpose(),
        };
        if policy.has_anonymous_admin(peer.address) {
            return Ok(Caller { unproven: Some(peer.address), ..Caller::broker() });
        }
        let identity = identity.and_then(|it| it.ok_or(LoginError::Required)).map_err(refuse)?;
        let permit = policy.permit(Some(identity.user.clone()), "", false);
        let is_limited = need.limits(&permit, name).inspect_err(|it| log(&identity.user, &it.1))?;
        Ok(Caller { identity, is_limited, unproven: None })
    }

    /// For an answer that goes on and on. A user's client is reviewed by its shard, as any other is.
    pub(super) async fn readmit(&self) -> Result<(), Problem> {
        match self.caller.unproven {
            Some(peer) if !self.policy().await?.has_anonymous_admin(peer) => {
                Err(Problem(StatusCode::UNAUTHORIZED, LoginError::Required.told()))
            }
            _ => Ok(()),
        }
    }

    async fn check(&self, header: &HeaderValue, peer: &Peer, policy: &Policy) -> Verified {
        let (user, password) = credentials(header).ok_or(LoginError::Malformed(
            "the Authorization header is neither Basic with a name and a password, nor Bearer",
        ))?;
        let login = Login {
            user,
            password,
            client: String::new(),
            protocol: "http",
            address: peer.address,
        };
        let (waiter, (answer, answered)) = (Arc::default(), oneshot::channel());
        let check = Check::new(login, policy, &waiter)?;
        (self.checker)(check.into(), Box::new(|verified| drop(answer.send(verified))));
        answered.await.unwrap_or_else(|_| Err(LoginError::busy()))
    }
}

impl Need {
    /// Whether a caller who is let through is still held to the access list.
    fn limits(self, permit: &Permit, name: &str) -> Result<bool, Problem> {
        let has_overview = permit.extent(Action::Subscribe, SYSTEM_TOPICS) == Extent::All;
        match self {
            _ if permit.is_admin() => Ok(false),
            Self::Overview | Self::SightOf(_) if has_overview => Ok(false),
            Self::Nothing | Self::Login => Ok(true),
            Self::RightTo(resource) | Self::SightOf(resource) => {
                Ok(rights::know(permit, resource, name).map(|()| true)?)
            }
            Self::ChargeOf(resource) => {
                Ok(permit.check(Action::Administer, resource, name).map(|()| true)?)
            }
            Self::Overview => {
                Err(Denial::new(Action::Subscribe, Resource::Topic, SYSTEM_TOPICS).into())
            }
            Self::Administrator => {
                Err(Problem(StatusCode::FORBIDDEN, "only an administrator may do that".into()))
            }
        }
    }
}

/// A user's name, which is empty beside a token, and the password or token.
fn credentials(header: &HeaderValue) -> Option<(String, Vec<u8>)> {
    let (scheme, value) = header.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some((String::new(), value.trim().into())),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            let (user, password) = pair.split_at(pair.iter().position(|byte| *byte == b':')?);
            Some((str::from_utf8(user).ok()?.into(), password[1..].into()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_a_colon_and_a_scheme_may_be_in_any_case() {
        let read = |text| credentials(&HeaderValue::from_static(text));
        assert_eq!(read("basic YW5uOmE6Yg=="), Some(("ann".into(), b"a:b".into())));
        assert_eq!(read("BEARER  a.b.c"), Some((String::new(), b"a.b.c".into())));
        for bad in ["", "Basic", "Basic YW5u", "Basic !", "Basic /zp4", "Digest x"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
