//! Turns the listeners of a configuration into bound sockets, each with the way that it is served.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use super::certificates::Certificates;
use crate::config::{Config, ConfigError, Listener};
use crate::message::Origin;
use crate::runtime::{self, LiveTransport, Service, StartError};
use crate::shard::Transport;

/// Where a broker listens: the first listener of each protocol. A port that was configured as 0 is
/// the real one here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    pub mqtt: Option<SocketAddr>,
    pub mqtt_ws: Option<SocketAddr>,
    pub kafka: Option<SocketAddr>,
    pub amqp: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
}

/// One listener of a running broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listening {
    /// `mqtt`, `mqtt-ws`, `kafka`, `amqp` or `http`.
    pub name: &'static str,
    pub address: SocketAddr,
    pub tls: bool,
    pub proxy: bool,
}

/// A listener that is not bound yet.
pub(super) struct Planned<'a> {
    pub name: &'static str,
    /// HTTP has none.
    protocol: Option<Origin>,
    listener: &'a Listener,
    pub transport: Transport,
}

/// Every listener, in an order that only a restart changes.
pub(super) fn plan<'a>(
    config: &'a Config,
    certificates: &Certificates,
) -> Result<Vec<Planned<'a>>, ConfigError> {
    let mut planned: Vec<Planned<'_>> = Vec::new();
    for (name, protocol, listeners) in [
        ("mqtt", Some(Origin::Mqtt), &config.mqtt),
        ("mqtt-ws", Some(Origin::Mqtt), &config.mqtt_ws),
        ("kafka", Some(Origin::Kafka), &config.kafka),
        ("amqp", Some(Origin::Amqp), &config.amqp),
        ("http", None, &config.http),
    ] {
        for listener @ Listener { host, port, .. } in listeners {
            let is_same = |other: &&Planned<'_>| {
                *port != 0 && (&other.listener.host, &other.listener.port) == (host, port)
            };
            if let Some(Planned { name: other, .. }) = planned.iter().find(is_same) {
                let clash = format!("{other} and {name} both listen on port {port} of {host}");
                return Err(ConfigError::new(clash));
            } else if listener.advertised.is_some() && protocol != Some(Origin::Kafka) {
                return Err(ConfigError::new(format!(
                    "{name}: only kafka has an advertised address"
                )));
            }
            let tls = listener.tls.then(|| certificates.serve(name, listener, config));
            let advertised = listener.advertised.as_ref().or(config.kafka_advertised.as_ref());
            let transport = Transport {
                is_proxied: listener.proxy,
                proxies: listener.proxy_from[..].into(),
                tls: tls.transpose()?.map(Arc::new),
                websocket: (name == "mqtt-ws").then(|| config.mqtt_ws_origins[..].into()),
                advertised: advertised.filter(|_| name == "kafka").cloned().map(Arc::new),
            };
            planned.push(Planned { name, protocol, listener, transport });
        }
    }
    Ok(planned)
}

impl Planned<'_> {
    pub fn resolve(&self) -> Result<SocketAddr, ConfigError> {
        let (name, Listener { host, port, .. }) = (self.name, self.listener);
        // The defaults are IPv4, so `localhost` must mean the same to a broker and its clients.
        let found = (&host[..], *port).to_socket_addrs().and_then(|found| {
            found.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into())
        });
        found.map_err(|error| ConfigError::new(format!("{name} cannot listen on {host}: {error}")))
    }
}

#[derive(Default)]
pub(super) struct Bound {
    /// These two are in the order of the plan.
    pub listening: Vec<Listening>,
    pub transports: Vec<LiveTransport>,
    pub services: Vec<Service>,
    pub http: Vec<(TcpListener, LiveTransport)>,
}

pub(super) fn bind(planned: Vec<Planned<'_>>) -> Result<Bound, super::Error> {
    let mut bound = Bound::default();
    for planned in planned {
        let socket = runtime::listen(planned.name, planned.resolve()?)?;
        let address = socket.local_addr().map_err(StartError::kernel("name a listener"))?;
        let Planned { name, protocol, listener, transport } = planned;
        let transport = LiveTransport::new(transport);
        bound.listening.push(Listening { name, address, tls: listener.tls, proxy: listener.proxy });
        bound.transports.push(transport.clone());
        match protocol {
            Some(protocol) => bound.services.push(Service { protocol, transport, socket }),
            None => bound.http.push((socket, transport)),
        }
    }
    Ok(bound)
}

impl Addresses {
    pub(super) fn first_of(all: &[Listening]) -> Self {
        let [mqtt, mqtt_ws, kafka, amqp, http] = ["mqtt", "mqtt-ws", "kafka", "amqp", "http"]
            .map(|name| all.iter().find(|it| it.name == name).map(|it| it.address));
        Self { mqtt, mqtt_ws, kafka, amqp, http }
    }
}
