//! The dashboard's files, which are part of the binary. The page uses only the public API.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::Shards;

macro_rules! assets {
    ($($name:literal),*) => { [$((concat!("/dashboard/", $name), include_str!($name))),*] };
}

pub(super) fn router() -> Router<Shards> {
    let assets = assets![
        "icon.svg",
        "style.css",
        "main.js",
        "api.js",
        "elements.js",
        "format.js",
        "chart.js",
        "overview.js",
        "clients.js",
        "streams.js",
        "queues.js",
        "messages.js",
        "explain.js"
    ];
    let files = assets.into_iter().chain([("/", include_str!("index.html"))]);
    files.fold(Router::new(), |router, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
