//! Sockets as a shard sees them, and what it asks a driver to do with them.

use std::fmt::Debug;
use std::net::SocketAddr;

use super::Layer;
use crate::buffer::Outbox;
use crate::engine::ConnectionId;
use crate::message::Origin;

/// The driver's socket. Dropping it closes it.
pub trait Handle: Debug + Send {
    fn number(&self) -> i32;
}

#[derive(Debug)]
pub struct Socket {
    pub handle: Box<dyn Handle>,
    /// The protocol of the listener that accepted it.
    pub protocol: Origin,
    pub layer: Option<Box<dyn Layer>>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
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
