//! Refuses a listener beyond loopback that would have nobody to let in, unless it is meant for anybody.

use super::listeners::Listening;
use crate::auth::{Anonymous, Policy};
use crate::config::{Config, ConfigError};

pub(super) fn check(
    listening: &[Listening],
    config: &Config,
    policy: &Policy,
) -> Result<(), ConfigError> {
    for Listening { name, address, tls, .. } in listening {
        let is_exposed = !address.ip().to_canonical().is_loopback();
        let has_logins = policy.has_logins() || (*tls && config.tls_client_ca.is_some());
        if is_exposed && config.allow_anonymous == Anonymous::Always {
            tracing::warn!(
                "{name} listens on {address}, and allow_anonymous lets in anyone who can reach it"
            );
        } else if is_exposed && !has_logins {
            return Err(ConfigError::new(format!(
                "{name} would listen on {address}, beyond loopback, and there is no user; declare one in \
                 the configuration, add one with `tercet user add` while the broker listens on loopback, \
                 or let anyone in with --allow-anonymous"
            )));
        } else if is_exposed && !tls && policy.has_logins() {
            tracing::warn!(
                "{name} listens on {address} without TLS, so passwords cross the network readable"
            );
        }
    }
    Ok(())
}
