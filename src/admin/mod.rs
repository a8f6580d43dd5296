//! The HTTP API, on a control thread of its own. It reaches the shards through their channels.

mod explain;
mod groups;
mod queues;
mod records;
mod server;
mod status;
mod streams;

use std::io;
use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::sync::oneshot;

use crate::mesh::Core;
use crate::runtime::{Control, LiveTransport};
use crate::shard::{Answer, Command};
use crate::time::Timestamp;

/// Dropping it stops the server.
pub struct Admin {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Admin {
    pub fn start(
        listeners: Vec<(TcpListener, LiveTransport)>,
        control: Control,
        descriptor_limit: u64,
    ) -> io::Result<Self> {
        let routes = Router::new()
            .route("/v1/status", get(status::get))
            .route("/v1/streams", get(streams::list).post(streams::create))
            .route("/v1/streams/{name}", get(streams::get).delete(streams::delete))
            .route("/v1/streams/{name}/partitions/{index}/records", get(records::read))
            .route("/v1/queues", get(queues::list).post(queues::create))
            .route("/v1/queues/{name}", get(queues::get).delete(queues::delete))
            .route("/v1/queues/{name}/messages", get(queues::peek))
            .route("/v1/queues/{name}/purge", post(queues::purge))
            .route("/v1/explain", post(explain::post))
            .route("/v1/groups", get(groups::list))
            .route("/v1/groups/{name}", get(groups::get).delete(groups::delete))
            .route("/v1/groups/{name}/reset", post(groups::reset))
            .fallback(async || Problem(StatusCode::NOT_FOUND, "there is no such route".into()))
            .with_state(Shards { control, started: Instant::now() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for (listener, transport) in listeners {
            listener.set_nonblocking(true)?;
            let _entered = runtime.enter();
            let listener = tokio::net::TcpListener::from_std(listener)?;
            runtime.spawn(server::serve(listener, transport, routes.clone(), descriptor_limit));
        }
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("tercet-http".into()).spawn(move || {
            runtime.block_on(stopped).ok();
        })?;
        Ok(Self { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        drop(self.stop.take());
        self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Clone)]
struct Shards {
    control: Control,
    started: Instant,
}

impl Shards {
    async fn ask<T: Send + 'static>(
        &self,
        core: Core,
        command: impl FnOnce(Answer<T>) -> Command,
    ) -> Result<T, Problem> {
        let (answer, answered) = oneshot::channel();
        self.control.send(core, command(Box::new(|value| drop(answer.send(value)))));
        answered.await.map_err(|_| {
            Problem(StatusCode::SERVICE_UNAVAILABLE, "the broker is busy or stopping".into())
        })
    }
}

fn now() -> Timestamp {
    Timestamp(std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64))
}

/// Every failure is answered as `{"error": "..."}`.
struct Problem(StatusCode, String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}
