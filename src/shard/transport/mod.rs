//! What may stand between a socket's bytes and its connection's inbound buffer and outbox.
//!
//! A layer does no I/O and knows no protocol. It belongs to its socket, and moves with it from core
//! to core. A plain socket has none, and pays one branch for each receive and each send.

mod websocket;

use std::fmt::Debug;
use std::sync::Arc;

use self::websocket::WebSocket;
use crate::buffer::{Outbox, Pool};
use crate::config::WebOrigin;
use crate::protocol::Cause;

/// How a listener's sockets carry their protocol.
#[derive(Clone, Debug)]
pub enum Transport {
    Plain,
    /// With the pages that may use it, besides those on loopback.
    WebSocket(Arc<[WebOrigin]>),
}

impl Transport {
    /// For a socket that has just been accepted.
    pub fn layer(&self) -> Option<Box<dyn Layer>> {
        match self {
            Self::Plain => None,
            Self::WebSocket(origins) => Some(Box::new(WebSocket::new(origins.clone()))),
        }
    }
}

pub trait Layer: Debug + Send {
    /// Takes all of `wire`, and appends what it carries for the protocol to `plain`.
    fn unwrap(&mut self, wire: &[u8], plain: &mut Vec<u8>);

    /// The next send: what the protocol wrote, which may be nothing, and the layer's own answers.
    /// Called in each turn that touches the connection, unless a send is in flight.
    fn wrap(&mut self, plain: Outbox, pool: &mut Pool) -> Outbox;

    /// Nothing more will be unwrapped. The shard closes once it has handled what was.
    fn has_ended(&self) -> bool;

    /// For the log: what the client did wrong, if that ended it.
    fn fault(&self) -> Option<String>;

    /// The protocol has written its last bytes, and the next `wrap` says goodbye after them.
    fn close(&mut self, cause: Cause);
}
