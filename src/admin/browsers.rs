//! Keeps web pages of other origins away from the API.
//!
//! A browser sends any page's requests to any address, loopback too, with whatever password it has
//! for that address. It does say whose they are. A page can also have its own name resolve to the
//! broker's address, which only the `Host` header gives away.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Problem;
use super::routes::HEALTH_CHECKS;
use crate::config::HostName;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ON_EVERY_ANSWER: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// `hosts` are the names that the broker is known by, beside `localhost` and its addresses.
pub(super) async fn guard(
    State(hosts): State<Arc<[HostName]>>,
    request: Request,
    next: Next,
) -> Response {
    let (method, path) = (request.method(), request.uri().path());
    let mut response = match check(method, path, request.headers(), &hosts) {
        Ok(()) => next.run(request).await,
        Err(problem) => {
            tracing::info!(%method, path, detail = &*problem.1, "an HTTP request is refused");
            problem.into_response()
        }
    };
    for (name, value) in ON_EVERY_ANSWER {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(
    method: &Method,
    path: &str,
    headers: &HeaderMap,
    hosts: &[HostName],
) -> Result<(), Problem> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let forbidden = |reason: &str| Err(Problem(StatusCode::FORBIDDEN, reason.into()));
    let is_reading = matches!(*method, Method::GET | Method::HEAD);
    if is_reading && HEALTH_CHECKS.contains(&path) {
        return Ok(());
    }
    if text("host").is_some_and(|host| !is_own(host, hosts)) {
        return forbidden(
            "the broker is not known by that name; use its address, or add the name to http_hosts",
        );
    }
    let is_foreign = match text("sec-fetch-site") {
        Some("same-origin" | "none") => false,
        // A link may lead to the dashboard, which does nothing until it is used.
        Some(_) => !(is_reading && path == "/" && text("sec-fetch-dest") == Some("document")),
        // Browsers say no more than this to plain HTTP beyond loopback.
        None => text("origin").is_some_and(|origin| {
            origin.split_once("://").is_none_or(|(_, authority)| Some(authority) != text("host"))
        }),
    };
    if is_foreign {
        return forbidden("a web page of another origin may not use the API");
    }
    // No form can send this type, and a script must ask first.
    let media_type = text("content-type").and_then(|value| value.split(';').next());
    let is_json = media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"));
    if *method == Method::POST && !is_json {
        let reason = "a POST needs the header Content-Type: application/json";
        return Err(Problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason.into()));
    }
    Ok(())
}

/// Whether no stranger can decide what the name in this `Host` header resolves to.
fn is_own(header: &str, hosts: &[HostName]) -> bool {
    let Ok(authority) = header.parse::<Authority>() else { return false };
    let host = authority.host().trim_end_matches('.');
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
        || hosts.iter().any(|name| name.matches(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status of a refusal, for a request line and headers as `name=value`.
    fn refusal(request: &str) -> Option<u16> {
        let mut words = request.split(' ');
        let (method, path) = (words.next()?.parse().unwrap(), words.next()?);
        let pairs = words.map(|word| word.split_once('=').unwrap());
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let refused =
            check(&method, path, &headers.collect(), &["mq.example".parse().unwrap()]).err();
        refused.map(|problem| problem.0.as_u16())
    }

    #[test]
    fn programs_and_the_brokers_own_page_are_let_in() {
        for request in [
            "GET /v1/status",
            "GET /metrics host=10.0.0.7:8383",
            "GET /metrics host=[::1]:8383",
            "GET /metrics host=MQ.example.",
            "GET /healthz host=any.example",
            "GET / host=localhost:8383 sec-fetch-site=cross-site sec-fetch-dest=document",
            "DELETE /v1/queues/q host=mq.example:81 origin=http://mq.example:81",
            "DELETE /v1/queues/q host=127.0.0.1 origin=https://proxy sec-fetch-site=same-origin",
            "POST /v1/explain content-type=Application/JSON;charset=utf-8",
        ] {
            assert_eq!(refusal(request), None, "{request}");
        }
    }

    #[test]
    fn other_pages_and_other_names_are_refused() {
        for (request, status) in [
            ("GET /v1/status host=other.example:8383 sec-fetch-site=same-origin", 403),
            ("GET / host=localhost.other.example", 403),
            ("GET /metrics host=127.0.0.1.other.example", 403),
            ("GET /metrics host=", 403),
            ("GET /v1/status sec-fetch-site=same-site", 403),
            ("GET /v1/status sec-fetch-site=cross-site sec-fetch-dest=document", 403),
            ("GET / sec-fetch-site=cross-site sec-fetch-dest=iframe", 403),
            ("GET /v1/status host=localhost:8383 origin=http://localhost:3000", 403),
            ("DELETE /v1/queues/q host=localhost origin=null", 403),
            ("POST /v1/queues/q/purge", 415),
            ("POST /v1/queues/q/purge content-type=text/plain;application/json", 415),
        ] {
            assert_eq!(refusal(request), Some(status), "{request}");
        }
    }
}
