//! Accepts HTTP connections, each through its listener's PROXY header and TLS, for the routes.

use std::error::Error;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::now;
use crate::codec::proxy;
use crate::runtime::LiveTransport;
use crate::shard::certified_name;

/// For each listener. They do not count toward `max_connections`, so that an operator gets in.
const MOST_CONNECTIONS: usize = 1024;
/// For each of a PROXY header, a TLS handshake, and the head of the next request.
const PATIENCE: Duration = Duration::from_secs(10);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(250);

type Failure = Box<dyn Error + Send + Sync>;

/// Who sent a request. A handler gets it as `ConnectInfo<Peer>`.
#[derive(Clone, Debug)]
pub struct Peer {
    /// As any PROXY header gave it.
    pub address: SocketAddr,
    /// The name in its verified certificate.
    pub certified: Option<Arc<str>>,
}

/// Only a descriptor below `descriptor_limit` is kept, so that storage can always open a file.
pub(super) async fn serve(
    listener: TcpListener,
    transport: LiveTransport,
    routes: Router,
    descriptor_limit: u64,
) {
    let (room, mut is_failing) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), false);
    loop {
        let accepted = listener.accept().await;
        if accepted.is_err() {
            sleep(ACCEPT_AGAIN_AFTER).await;
        }
        let accepted = accepted.map_err(Failure::from).and_then(|(stream, address)| {
            if stream.as_raw_fd() as u64 >= descriptor_limit {
                return Err("open files are running out; raise `ulimit -n`".into());
            }
            let place = room.clone().try_acquire_owned().map_err(|_| "there are too many")?;
            Ok((stream, address, place))
        });
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok((stream, address, place)) => {
                let (transport, routes) = (transport.clone(), routes.clone());
                tokio::spawn(async move {
                    let mut peer = Peer { address, certified: None };
                    if let Err(error) = open(stream, &mut peer, transport, routes).await {
                        let Peer { address: peer, certified } = peer;
                        let (client, detail) =
                            (certified.as_deref().unwrap_or_default(), &*error.to_string());
                        tracing::info!(protocol = "http", %peer, client, reason = "error", detail, "a connection is refused");
                    }
                    drop(place);
                });
            }
            Err(error) if !was_failing => {
                tracing::warn!("cannot accept http connections for now: {error}")
            }
            Err(_) => {}
        }
    }
}

async fn open(
    stream: TcpStream,
    peer: &mut Peer,
    live: LiveTransport,
    routes: Router,
) -> Result<(), Failure> {
    let transport = live.get();
    if transport.is_proxied {
        transport.check_proxy(peer.address.ip())?;
        let header = timeout(PATIENCE, read_header(&stream)).await;
        let Some(header) = header.map_err(|_| "no PROXY header came in time")?? else {
            return Ok(());
        };
        peer.address = header.ends.map_or(peer.address, |ends| ends.source);
    }
    let Some(tls) = transport.tls else {
        converse(stream, peer.clone(), routes, || false).await;
        return Ok(());
    };
    let handshake = timeout(PATIENCE, TlsAcceptor::from(tls.server.clone()).accept(stream)).await;
    let stream = match handshake.map_err(|_| "its TLS handshake did not end in time")? {
        // As a load balancer's check of the port does.
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(()),
        stream => stream.map_err(|error| format!("TLS failed: {error}"))?,
    };
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    peer.certified = certified_name(&chain);
    let is_revoked = move || {
        let latest = live.get().tls.filter(|latest| latest.edition > tls.edition);
        latest.is_some_and(|it| it.revocations.iter().any(|lists| lists.include(&chain, now())))
    };
    converse(stream, peer.clone(), routes, is_revoked).await;
    Ok(())
}

/// Takes not one byte past the header. Gives `None` if the socket closes first.
async fn read_header(stream: &TcpStream) -> Result<Option<proxy::Header>, Failure> {
    let (mut bytes, mut buffer) = (Vec::new(), [0; 256]);
    loop {
        let (before, Ok(len @ 1..)) = (bytes.len(), stream.peek(&mut buffer).await) else {
            return Ok(None);
        };
        bytes.extend_from_slice(&buffer[..len]);
        let header = proxy::parse(&bytes)?;
        let wanted = header.map_or(len, |header| header.len - before);
        bytes.truncate(before + stream.try_read(&mut buffer[..wanted])?);
        if header.is_some_and(|header| header.len == bytes.len()) {
            return Ok(header);
        }
    }
}

/// Hyper itself answers a request that is not HTTP, and an idle connection's end is no fault.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    routes: Router,
    is_revoked: impl Fn() -> bool,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer.clone()));
        let response = (!is_revoked()).then(|| routes.call(request));
        async move {
            let Some(response) = response else {
                return Err(std::io::Error::other("its certificate has been revoked"));
            };
            let Ok(response) = response.await;
            Ok(response)
        }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    http.serve_connection(TokioIo::new(stream), service).await.ok();
}
