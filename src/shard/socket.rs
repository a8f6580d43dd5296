//! Sockets as a shard sees them, and what it asks a driver to do with them.

use std::fmt::Debug;
use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use super::opening::Opening;
use super::transport::Tls;
use super::{Layer, Transport};
use crate::auth::Identity;
use crate::buffer::Outbox;
use crate::config::Advertised;
use crate::engine::ConnectionId;
use crate::message::Origin;

/// The driver's socket. Dropping it closes it.
pub trait Handle: Debug + Send {
    fn number(&self) -> i32;

    /// Counts it, once, among those of its peer, or else says why that peer may have no more.
    fn count_for(&mut self, _peer: IpAddr) -> Result<(), &'static str> {
        Ok(())
    }
}

#[derive(Debug)]
pub struct Socket {
    pub handle: Box<dyn Handle>,
    /// The protocol of the listener that accepted it.
    pub protocol: Origin,
    pub layer: Option<Box<dyn Layer>>,
    /// Until any PROXY header and TLS handshake are over. The fields below are final by then, which
    /// is before the first frame.
    pub(super) opening: Option<Box<Opening>>,
    /// The client's connection, as any PROXY header gives it.
    pub(super) ends: Ends,
    particulars: Option<Box<Particulars>>,
}

/// The two addresses of a connection, in a quarter of their usual room if they are IPv4.
#[derive(Debug)]
pub(super) enum Ends {
    V4([SocketAddrV4; 2]),
    Other(Box<[SocketAddr; 2]>),
}

impl Ends {
    pub fn new(local: SocketAddr, peer: SocketAddr) -> Self {
        match (local, peer) {
            (SocketAddr::V4(local), SocketAddr::V4(peer)) => Self::V4([local, peer]),
            _ => Self::Other(Box::new([local, peer])),
        }
    }

    #[inline]
    fn get(&self, end: usize) -> SocketAddr {
        match self {
            Self::V4(ends) => ends[end].into(),
            Self::Other(ends) => ends[end],
        }
    }

    #[inline]
    pub fn local(&self) -> SocketAddr {
        self.get(0)
    }

    #[inline]
    pub fn peer(&self) -> SocketAddr {
        self.get(1)
    }
}

/// What only some sockets have.
#[derive(Debug, Default)]
pub struct Particulars {
    /// The name in the client's verified certificate.
    pub certified: Option<Arc<str>>,
    pub advertised: Option<Arc<Advertised>>,
    /// Whom it acts for, if its client is in this process and no listener accepted it.
    pub in_process: Option<Identity>,
}

impl Socket {
    pub fn new(
        handle: Box<dyn Handle>,
        protocol: Origin,
        transport: &Transport,
        [local, peer]: [SocketAddr; 2],
    ) -> Self {
        Self {
            handle,
            protocol,
            layer: transport.layer(),
            opening: Opening::of(transport, protocol),
            ends: Ends::new(local, peer),
            particulars: (transport.advertised.clone())
                .map(|name| Box::new(Particulars { advertised: Some(name), ..Default::default() })),
        }
    }

    #[inline]
    pub(super) fn particulars(&self) -> &Particulars {
        static NONE: Particulars =
            Particulars { certified: None, advertised: None, in_process: None };
        self.particulars.as_deref().unwrap_or(&NONE)
    }

    pub fn particulars_mut(&mut self) -> &mut Particulars {
        self.particulars.get_or_insert_default()
    }

    pub(super) fn tls(&mut self) -> Option<&mut Tls> {
        self.layer.as_mut()?.tls()
    }
}

/// A socket has at most one receive and one send in flight. Its [`Layer`], if it has one, stands
/// between these operations and the connection's inbound buffer and outbox.
#[derive(Debug)]
pub enum NetOp {
    /// A continuous receive goes on until it is stopped or fails, and a socket cannot move to
    /// another core meanwhile. Either kind ends with `receive_ended`.
    Receive {
        connection: ConnectionId,
        socket: i32,
        is_continuous: bool,
    },
    StopReceiving(ConnectionId),
    /// Each part that the socket takes is reported with `sent`, and the end with `send_ended`.
    Send {
        connection: ConnectionId,
        socket: i32,
        outbox: Outbox,
    },
    /// Tells the peer that nothing more will be sent.
    EndSending(i32),
    /// Closes, and first cancels what is in flight if the socket is busy.
    Close {
        handle: Box<dyn Handle>,
        is_busy: bool,
    },
}
