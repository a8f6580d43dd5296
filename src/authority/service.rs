//! Asks the operator's own HTTP service whether a login is right.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use ureq::http::Uri;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};

use super::Decision;
use crate::auth::{Login, LoginError};
use crate::config::{Config, ConfigError};

const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: u64 = 64 << 10;

pub struct Service {
    url: Uri,
    agent: ureq::Agent,
}

impl Service {
    pub fn read(config: &Config) -> Result<Option<Self>, ConfigError> {
        let Some(url) = &config.login_url else { return Ok(None) };
        // The error does not repeat it, since it may hold a secret.
        let url = (url.parse::<Uri>().ok())
            .filter(|url| {
                matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some()
            })
            .ok_or_else(|| {
                ConfigError::new("login_url must be a URL that begins with http:// or https://")
            })?;
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(
                rustls::crypto::aws_lc_rs::default_provider(),
            ))
            .root_certs(RootCerts::new_with_certs(&authorities(config, &url)?));
        // A password goes to this address and to no other.
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .max_idle_connections(super::ASKING_THREADS)
            .max_idle_connections_per_host(super::ASKING_THREADS)
            .timeout_global(Some(TIMEOUT))
            .tls_config(tls.build());
        Ok(Some(Self { url, agent: agent.build().into() }))
    }

    pub fn ask(&self, login: &Login) -> Result<Decision, LoginError> {
        let Ok(password) = str::from_utf8(&login.password) else { return Ok(Decision::Deny) };
        let Login { user, client, protocol, address, .. } = login;
        let question = json!({
            "user": user,
            "password": password,
            "client": client,
            "protocol": protocol,
            "address": address.ip().to_canonical(),
        });
        let failed = |why: String| LoginError::Unavailable(format!("the login service {why}"));
        let (status, body) = (self.agent.post(&self.url).send_json(question))
            .and_then(|mut answer| {
                let body = answer.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec()?;
                Ok((answer.status().as_u16(), body))
            })
            .map_err(|error| failed(format!("did not answer: {error}")))?;
        match status {
            200 | 204 => decision(body.trim_ascii())
                .ok_or_else(|| failed("gave an answer that is not understood".into())),
            401 | 403 => Ok(Decision::Deny),
            other => Err(failed(format!("answered with status {other}"))),
        }
    }
}

/// A service that was written for another broker may say no with a 200, and a wrong address may
/// lead to any page. So a body lets a client in only if it says so.
fn decision(body: &[u8]) -> Option<Decision> {
    let answer = match body {
        b"" | b"allow" => return Some(Decision::Allow),
        b"deny" => return Some(Decision::Deny),
        _ => serde_json::from_slice::<Value>(body).ok()?,
    };
    match (answer["result"].as_str()?, &answer["user"]) {
        ("allow", Value::Null) => Some(Decision::Allow),
        ("allow", user) => Some(Decision::AllowAs(user.as_str()?.into())),
        _ => Some(Decision::Deny),
    }
}

fn authorities(config: &Config, url: &Uri) -> Result<Vec<Certificate<'static>>, ConfigError> {
    let Some(file) = &config.login_ca else {
        let system =
            (url.scheme_str() == Some("https")).then(rustls_native_certs::load_native_certs);
        let found = system.into_iter().flat_map(|loaded| loaded.certs);
        return Ok(found.map(|der| Certificate::from_der(&der).to_owned()).collect());
    };
    let unusable = |why: &dyn std::fmt::Display| {
        ConfigError::new(format!("cannot use {file:?} as login_ca: {why}"))
    };
    let bytes = std::fs::read(file).map_err(|error| unusable(&error))?;
    let certificates = parse_pem(&bytes).map_while(Result::ok).filter_map(|item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    });
    Some(certificates.collect::<Vec<_>>())
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(&"it holds no PEM certificate"))
}
