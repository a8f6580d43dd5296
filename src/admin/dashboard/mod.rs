//! The dashboard's files, which are part of the binary. The page uses only the public API.

use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;
use axum::{Extension, Router};

use super::Shards;
use super::caller::Need;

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
    // A browser then asks for the password once, before the page makes any call that could time out.
    let page =
        get(async |_: Shards| Html(include_str!("index.html"))).layer(Extension(Need::Login));
    assets.into_iter().fold(Router::new().route("/", page), |router, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        };
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
