//! What may stand between a socket's bytes and its connection's inbound buffer and outbox.
//!
//! A layer does no I/O and knows no protocol. It belongs to its socket, and moves with it from core
//! to core. A plain socket has none, and pays one branch for each receive and each send.

mod certificate;
mod tls;
mod websocket;

use std::fmt::Debug;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use self::certificate::{Revocations, UnspokenNames, certified_name};
pub use self::tls::{Tls, TlsConfig};
use self::websocket::WebSocket;
use crate::buffer::{Outbox, Pool};
use crate::config::{Advertised, WebOrigin};
use crate::protocol::Cause;

/// How a listener's sockets carry their protocol, from the wire up. The default is plain TCP.
#[derive(Clone, Debug, Default)]
pub struct Transport {
    /// Each begins with a PROXY header.
    pub is_proxied: bool,
    /// Whose header is believed. If no one is listed, that is loopback and the private networks.
    pub proxies: Arc<[RangeInclusive<IpAddr>]>,
    pub tls: Option<Arc<TlsConfig>>,
    /// With the pages that may use it, besides those on loopback.
    pub websocket: Option<Arc<[WebOrigin]>>,
    /// What Kafka clients are told to connect to, if not what they reached.
    pub advertised: Option<Arc<Advertised>>,
}

impl Transport {
    /// A header can claim any address, so not everyone may send one.
    pub fn check_proxy(&self, peer: IpAddr) -> Result<(), &'static str> {
        let is_trusted = match peer.to_canonical() {
            peer if !self.proxies.is_empty() => self.proxies.iter().any(|it| it.contains(&peer)),
            IpAddr::V4(peer) => peer.is_loopback() || peer.is_private(),
            IpAddr::V6(peer) => peer.is_loopback() || peer.is_unique_local(),
        };
        is_trusted
            .then_some(())
            .ok_or("this listener is for proxies, and its proxy_from does not list this one")
    }

    /// For a socket that has just been accepted.
    pub fn layer(&self) -> Option<Box<dyn Layer>> {
        let upper = self.websocket.clone().map(|origins| Box::new(WebSocket::new(origins)) as _);
        match &self.tls {
            Some(config) => Some(Box::new(Tls::new(config, upper))),
            None => upper,
        }
    }
}

pub trait Layer: Debug + Send {
    /// Takes all of `wire`, and appends what it carries for the protocol to `plain`.
    fn unwrap(&mut self, wire: &[u8], plain: &mut Vec<u8>, pool: &mut Pool);

    /// The next send: what the protocol wrote, which may be nothing, and the layer's own answers.
    /// Called in each turn that touches the connection, unless a send is in flight.
    fn wrap(&mut self, plain: Outbox, pool: &mut Pool) -> Outbox;

    /// Bytes that `wrap` has taken and left for later sends. It gives a send whenever there are any.
    fn held(&self) -> usize {
        0
    }

    /// Nothing more will be unwrapped. The shard closes once it has handled what was.
    fn has_ended(&self) -> bool;

    /// For the log: what the client did wrong, if that ended it.
    fn fault(&self) -> Option<String>;

    /// The protocol has written its last bytes, and the next `wrap` says goodbye after them.
    fn close(&mut self, cause: Cause);

    fn tls(&mut self) -> Option<&mut Tls> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Listener;

    #[test]
    fn a_proxy_is_private_unless_others_are_listed() {
        for (options, trusted, others) in [
            ("proxy", "127.0.0.1 ::1 10.1.2.3 ::ffff:172.16.0.1 fd00::1", "192.0.2.1 2001:db8::1"),
            ("proxy_from=192.0.2.9/24", "192.0.2.0 ::ffff:192.0.2.255", "192.0.3.0 127.0.0.1"),
            ("proxy_from=0.0.0.0/0", "0.0.0.1 255.255.255.255", "::1"),
            ("proxy_from=2001:db8::/32&proxy_from=10.0.0.1", "2001:db8:1::1 10.0.0.1", "10.0.0.2"),
        ] {
            let listener: Listener = format!("1?{options}").parse().unwrap();
            assert!(listener.proxy);
            let transport =
                Transport { proxies: listener.proxy_from.into(), ..Transport::default() };
            let is_trusted = |peer: &str| transport.check_proxy(peer.parse().unwrap()).is_ok();
            assert!(
                trusted.split(' ').all(is_trusted) && !others.split(' ').any(is_trusted),
                "{options}"
            );
        }
        assert!("1?proxy_from=10.0.0.0/33".parse::<Listener>().is_err());
    }
}
