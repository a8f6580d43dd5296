//! Every route of the API, in one table that `openapi.json` is tested against.

use axum::Router;
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, MethodRouter, on};

use super::{
    Problem, Shards, clients, dashboard, explain, groups, messages, metrics, queues, records,
    status, streams,
};

const OPENAPI: &str = include_str!("openapi.json");

/// They tell nothing but that the broker is well, and a prober has no name or password to give.
pub(super) const HEALTH_CHECKS: [&str; 2] = ["/healthz", "/readyz"];

type Route = (Method, &'static str, MethodRouter<Shards>);

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Shards>,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("it is a standard method");
    (method, path, on(filter, handler))
}

fn table() -> Vec<Route> {
    const GET: Method = Method::GET;
    const POST: Method = Method::POST;
    const DELETE: Method = Method::DELETE;
    vec![
        route(GET, "/healthz", status::health),
        route(GET, "/readyz", status::readiness),
        route(GET, "/metrics", metrics::get),
        route(GET, "/openapi.json", async || ([(CONTENT_TYPE, "application/json")], OPENAPI)),
        route(GET, "/v1/status", status::get),
        route(GET, "/v1/clients", clients::list),
        route(POST, "/v1/clients/kick", clients::kick),
        route(GET, "/v1/streams", streams::list),
        route(POST, "/v1/streams", streams::create),
        route(GET, "/v1/streams/{name}", streams::get),
        route(DELETE, "/v1/streams/{name}", streams::delete),
        route(GET, "/v1/streams/{name}/partitions/{index}/records", records::read),
        route(GET, "/v1/queues", queues::list),
        route(POST, "/v1/queues", queues::create),
        route(GET, "/v1/queues/{name}", queues::get),
        route(DELETE, "/v1/queues/{name}", queues::delete),
        route(GET, "/v1/queues/{name}/messages", queues::peek),
        route(POST, "/v1/queues/{name}/purge", queues::purge),
        route(GET, "/v1/groups", groups::list),
        route(GET, "/v1/groups/{name}", groups::get),
        route(DELETE, "/v1/groups/{name}", groups::delete),
        route(POST, "/v1/groups/{name}/reset", groups::reset),
        route(POST, "/v1/publish", messages::publish),
        route(GET, "/v1/subscribe", messages::subscribe),
        route(POST, "/v1/explain", explain::post),
    ]
}

pub(super) fn router() -> Router<Shards> {
    let refuse = |status, reason: &'static str| async move || Problem(status, reason.into());
    (table().into_iter())
        .fold(dashboard::router(), |router, (_, path, handler)| router.route(path, handler))
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json"))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "the route has no such method; see /openapi.json",
        ))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_openapi_document_has_every_route_and_no_other() {
        let document: Value = serde_json::from_str(OPENAPI).unwrap();
        let documented = document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
            methods.map(move |method| format!("{} {path}", method.to_uppercase()))
        });
        let served = table().into_iter().map(|(method, path, _)| format!("{method} {path}"));
        assert_eq!(BTreeSet::from_iter(documented), BTreeSet::from_iter(served));
        assert_eq!(document["info"]["version"], env!("CARGO_PKG_VERSION"));
    }
}
