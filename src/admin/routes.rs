//! Every route of the API, in one table that `openapi.json` is tested against.

use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Router};

use super::caller::Need::{
    self, Administrator, ChargeOf, Login, Nothing, Overview, RightTo, SightOf,
};
use super::{
    Problem, Shards, access, clients, dashboard, explain, groups, messages, metrics, queues,
    records, status, streams,
};
use crate::auth::Resource::{Group, Queue, Stream};

const OPENAPI: &str = include_str!("openapi.json");

/// They tell nothing but that the broker is well, and a prober has no name or password to give.
pub(super) const HEALTH_CHECKS: [&str; 2] = ["/healthz", "/readyz"];

type Route = (Method, &'static str, MethodRouter<Shards>);

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    need: Need,
    handler: impl Handler<T, Shards>,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("it is a standard method");
    (method, path, on(filter, handler.layer(Extension(need))))
}

fn table() -> Vec<Route> {
    const GET: Method = Method::GET;
    const POST: Method = Method::POST;
    const DELETE: Method = Method::DELETE;
    vec![
        route(GET, "/healthz", Nothing, status::health),
        route(GET, "/readyz", Nothing, status::readiness),
        route(GET, "/metrics", Overview, metrics::get),
        route(GET, "/openapi.json", Nothing, async || {
            ([(CONTENT_TYPE, "application/json")], OPENAPI)
        }),
        route(GET, "/v1/status", Overview, status::get),
        route(GET, "/v1/clients", Overview, clients::list),
        route(POST, "/v1/clients/kick", Administrator, clients::kick),
        route(GET, "/v1/streams", Overview, streams::list),
        route(POST, "/v1/streams", Login, streams::create),
        route(GET, "/v1/streams/{name}", SightOf(Stream), streams::get),
        route(DELETE, "/v1/streams/{name}", RightTo(Stream), streams::delete),
        route(GET, "/v1/streams/{name}/partitions/{index}/records", RightTo(Stream), records::read),
        route(GET, "/v1/queues", Overview, queues::list),
        route(POST, "/v1/queues", Login, queues::create),
        route(GET, "/v1/queues/{name}", SightOf(Queue), queues::get),
        route(DELETE, "/v1/queues/{name}", RightTo(Queue), queues::delete),
        route(GET, "/v1/queues/{name}/messages", RightTo(Queue), queues::peek),
        route(POST, "/v1/queues/{name}/purge", RightTo(Queue), queues::purge),
        route(GET, "/v1/groups", Overview, groups::list),
        route(GET, "/v1/groups/{name}", SightOf(Group), groups::get),
        route(DELETE, "/v1/groups/{name}", RightTo(Group), groups::delete),
        route(POST, "/v1/groups/{name}/reset", ChargeOf(Group), groups::reset),
        route(POST, "/v1/publish", Login, messages::publish),
        route(GET, "/v1/subscribe", Login, messages::subscribe),
        route(POST, "/v1/explain", Overview, explain::post),
        route(GET, "/v1/users", Administrator, access::list_users),
        route(POST, "/v1/users", Administrator, access::add_user),
        route(GET, "/v1/users/{name}", Administrator, access::get_user),
        route(Method::PATCH, "/v1/users/{name}", Administrator, access::change_user),
        route(DELETE, "/v1/users/{name}", Administrator, access::delete_user),
        route(POST, "/v1/passwords", Administrator, access::set_passwords),
        route(GET, "/v1/rules", Administrator, access::list_rules),
        route(POST, "/v1/rules", Administrator, access::add_rules),
        route(DELETE, "/v1/rules", Administrator, access::clear_rules),
        route(POST, "/v1/rules/remove", Administrator, access::remove_rules),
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
