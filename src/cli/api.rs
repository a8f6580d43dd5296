//! Calls a broker's HTTP API.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use ureq::RequestBuilder;
use ureq::http::{Response, StatusCode};

use super::Failure;
use super::https::Endpoint;
use super::login::Login;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The largest record, with every byte escaped.
const LARGEST_ANSWER: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Api {
    #[command(flatten)]
    http: Endpoint,
    #[command(flatten)]
    login: Login,
    /// Print the broker's answer as JSON
    #[arg(long)]
    pub json: bool,
}

impl Api {
    pub fn get(&self, path: &str) -> Result<Value, Failure> {
        self.read(self.signed(self.agent()?.get(self.http.url(path))).call())
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        self.read(self.signed(self.agent()?.post(self.http.url(path))).send_json(body))
    }

    pub fn patch(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        self.read(self.signed(self.agent()?.patch(self.http.url(path))).send_json(body))
    }

    pub fn delete(&self, path: &str) -> Result<Value, Failure> {
        self.read(self.signed(self.agent()?.delete(self.http.url(path))).call())
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let Some(user) = self.login.user() else { return request };
        let pair = format!("{user}:{}", self.login.password().unwrap_or_default());
        request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    /// The address is the broker's own, so no proxy from the environment applies.
    fn agent(&self) -> Result<ureq::Agent, Failure> {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(TIMEOUT))
            .tls_config(self.http.tls()?);
        Ok(config.build().into())
    }

    fn read(&self, response: Result<Response<ureq::Body>, ureq::Error>) -> Result<Value, Failure> {
        let http = &self.http;
        let mut response = response.map_err(|error| http.explain(&error))?;
        let body: Value = (response.body_mut().with_config().limit(LARGEST_ANSWER).read_json())
            .map_err(|_| format!("what answers at {http} is not Tercet's HTTP API"))?;
        match body["error"].as_str() {
            _ if response.status().is_success() => Ok(body),
            Some(error)
                if response.status() == StatusCode::UNAUTHORIZED
                    && self.login.password().is_none() =>
            {
                Err(format!("{error}; give --user or TERCET_USER, and TERCET_PASSWORD").into())
            }
            Some(error) => Err(error.into()),
            None => Err(format!("the broker answered {}", response.status()).into()),
        }
    }
}

/// `text` as one part of a path or a query.
pub fn escaped(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
