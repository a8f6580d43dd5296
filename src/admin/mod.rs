//! The HTTP API, on a control thread of its own. It reaches the shards through their channels.

mod access;
mod browsers;
mod caller;
mod clients;
mod dashboard;
mod explain;
mod groups;
mod messages;
mod metrics;
mod problem;
mod queues;
mod records;
mod routes;
mod server;
mod status;
mod streams;
mod survey;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use axum::http::StatusCode;
use axum::middleware;
use tokio::sync::{Semaphore, oneshot};

use self::caller::Caller;
use self::problem::Problem;
use crate::config::HostName;
use crate::engine::{Reply, Request};
use crate::mesh::Core;
use crate::runtime::{Checker, Control, LiveTransport};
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
        hosts: Vec<HostName>,
        (control, checker): (Control, Checker),
        descriptor_limit: u64,
    ) -> io::Result<Self> {
        let watchers = Arc::new(Semaphore::new(messages::MOST_WATCHERS));
        let routes = routes::router()
            .layer(middleware::from_fn_with_state(hosts.into(), browsers::guard))
            .with_state(Shards {
                control,
                checker,
                started: Instant::now(),
                watchers,
                caller: Caller::broker(),
            });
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

/// The broker, as one request's caller reaches it.
#[derive(Clone)]
struct Shards {
    control: Control,
    checker: Checker,
    caller: Caller,
    started: Instant,
    watchers: Arc<Semaphore>,
}

impl Shards {
    fn cores(&self) -> impl Iterator<Item = Core> + use<> {
        Core::all(self.control.cores())
    }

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

    /// Passes the same gate as a request of any protocol.
    async fn request(&self, request: Request) -> Result<Reply, Problem> {
        let Some(user) = self.limited_user() else {
            return self.ask(Core(0), |answer| Command::Ask(request, answer)).await;
        };
        Ok(self.ask(Core(0), |answer| Command::AskAs(user, request, answer)).await??)
    }

    fn limited_user(&self) -> Option<Arc<str>> {
        self.caller.is_limited.then(|| self.caller.identity.user.clone())
    }
}

fn now() -> Timestamp {
    Timestamp(std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64))
}
