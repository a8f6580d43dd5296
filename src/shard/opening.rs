//! What comes before a socket's first frame: a PROXY header, and then a TLS handshake.
//!
//! A step of a handshake costs as much as a thousand messages, so steps wait in line and a turn takes
//! only a few. A socket in line is not read, which bounds what it holds to one receive.

use std::collections::VecDeque;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::server::Acceptor;

use super::socket::Ends;
use super::transport::{Revocations, TlsConfig, certified_name};
use super::{Server, Socket, Transport};
use crate::codec::proxy::{self, Header};
use crate::config::Advertised;
use crate::engine::ConnectionId;
use crate::message::Origin;
use crate::protocol::Hangup;

/// Of each line.
const STEPS_IN_A_TURN: usize = 4;

pub(super) struct Opening {
    awaits_header: bool,
    /// What was received, and is not yet the layer's.
    wire: Vec<u8>,
    pub is_in_line: bool,
    has_begun: bool,
    /// Reads the name that a Kafka client asks for, to tell it that same name to come back to.
    hello: Option<Box<(Acceptor, Arc<TlsConfig>)>>,
}

impl Opening {
    pub fn of(transport: &Transport, protocol: Origin) -> Option<Box<Self>> {
        let is_tls = transport.tls.is_some();
        let wants_name = protocol == Origin::Kafka && transport.advertised.is_none();
        (transport.is_proxied || is_tls).then(|| {
            Box::new(Self {
                awaits_header: transport.is_proxied,
                wire: Vec::new(),
                is_in_line: false,
                has_begun: false,
                hello: transport
                    .tls
                    .clone()
                    .filter(|_| wants_name)
                    .map(|tls| Box::new((Acceptor::default(), tls))),
            })
        })
    }

    fn read_name(&mut self, mut wire: &[u8], reached: IpAddr) -> Option<Advertised> {
        let mut hello = self.hello.take()?;
        while !wire.is_empty() && hello.0.read_tls(&mut wire).ok()? > 0 {
            if let Some(accepted) = hello.0.accept().ok()? {
                let said = accepted.client_hello();
                return said.server_name().or(hello.1.names.name_for(reached))?.parse().ok();
            }
        }
        self.hello = Some(hello);
        None
    }
}

impl fmt::Debug for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opening").field("is_in_line", &self.is_in_line).finish_non_exhaustive()
    }
}

/// Each connection is in at most one line for its handshake.
#[derive(Debug, Default)]
pub(super) struct Handshakes {
    new: VecDeque<ConnectionId>,
    /// These have their own line, so that no work is wasted on one that then waits too long.
    begun: VecDeque<ConnectionId>,
    /// Those whose certificates may be older than the revocation lists.
    doubted: VecDeque<ConnectionId>,
    revocations: Option<Revocations>,
}

impl Handshakes {
    pub fn are_waiting(&self) -> bool {
        !(self.new.is_empty() && self.begun.is_empty() && self.doubted.is_empty())
    }

    pub fn doubt(&mut self, id: ConnectionId, socket: &mut Socket) {
        if let (Some(lists), Some(tls)) = (&self.revocations, socket.tls())
            && tls.edition < lists.edition
            && !tls.certificates().is_empty()
        {
            self.doubted.push_back(id);
        }
    }
}

impl Socket {
    /// Takes the header from `wire` once it is whole, and says whether it was.
    fn take_header(&mut self, wire: &mut Vec<u8>) -> Result<bool, Hangup> {
        let Some(Header { len, ends }) = proxy::parse(wire).map_err(Hangup::fault)? else {
            return Ok(false);
        };
        wire.drain(..len);
        if let Some(ends) = ends {
            self.ends = Ends::new(ends.destination, ends.source);
        }
        self.handle.count_for(self.ends.peer().ip()).map(|()| true).map_err(Hangup::fault)
    }
}

impl Server {
    pub(super) fn received_while_opening(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some(connection) = self.connections.get(id).filter(|found| found.is_open()) else {
            return;
        };
        let socket = &mut connection.socket;
        let Some(mut opening) = socket.opening.take() else { return };
        opening.wire.extend_from_slice(bytes);
        if opening.awaits_header {
            match socket.take_header(&mut opening.wire) {
                Ok(is_taken) => opening.awaits_header = !is_taken,
                Err(fault) => {
                    socket.opening = Some(opening);
                    return self.hang_up(id, fault);
                }
            }
        }
        if !opening.awaits_header && socket.tls().is_none() {
            return self.take_wire(id, &opening.wire);
        }
        if !opening.awaits_header && !opening.wire.is_empty() {
            let Handshakes { new, begun, .. } = &mut self.handshakes;
            if opening.has_begun { begun } else { new }.push_back(id);
            opening.is_in_line = true;
        }
        socket.opening = Some(opening);
    }

    pub(super) fn run_handshakes(&mut self) {
        if self.handshakes.are_waiting() {
            self.run_line(|lines| &mut lines.begun, Self::step_handshake);
            self.run_line(|lines| &mut lines.new, Self::step_handshake);
            self.run_line(|lines| &mut lines.doubted, Self::check_certificate);
        }
    }

    /// A step that gives `None` found its connection gone, and cost nothing.
    fn run_line(
        &mut self,
        line: fn(&mut Handshakes) -> &mut VecDeque<ConnectionId>,
        step: fn(&mut Self, ConnectionId) -> Option<()>,
    ) {
        let mut steps = 0;
        while steps < STEPS_IN_A_TURN
            && let Some(id) = line(&mut self.handshakes).pop_front()
        {
            steps += usize::from(step(self, id).is_some());
        }
    }

    fn step_handshake(&mut self, id: ConnectionId) -> Option<()> {
        let now = self.connections.now.instant;
        self.connections.touch(id).filter(|connection| connection.is_open())?;
        let (connection, pool) = self.connections.with_pool(id)?;
        let socket = &mut connection.socket;
        let opening = socket.opening.as_mut()?;
        opening.is_in_line = false;
        // Or else a long line would have every handshake begin just before its time is up.
        if !std::mem::replace(&mut opening.has_begun, true) {
            connection.opened = now;
        }
        let (wire, mut plain) = (std::mem::take(&mut opening.wire), pool.take());
        if let Some(name) = opening.read_name(&wire, socket.ends.local().ip()) {
            socket.particulars_mut().advertised = Some(Arc::new(name));
        }
        socket.layer.as_mut()?.unwrap(&wire, &mut plain, pool);
        if let Some(tls) = socket.tls().filter(|tls| !tls.is_handshaking()) {
            if let Some(name) = certified_name(tls.certificates()) {
                socket.particulars_mut().certified = Some(name);
            }
            socket.opening = None;
            self.handshakes.doubt(id, socket);
        }
        connection.last_heard = now;
        self.handle_bytes(id, &plain);
        self.connections.pool.give(plain);
        Some(())
    }

    pub(super) fn set_revocations(&mut self, revocations: Option<Revocations>) {
        self.handshakes.revocations = revocations;
        self.handshakes.doubted.clear();
        for id in self.connections.ids() {
            if let Some(connection) = self.connections.get(id) {
                self.handshakes.doubt(id, &mut connection.socket);
            }
        }
    }

    fn check_certificate(&mut self, id: ConnectionId) -> Option<()> {
        let (lists, now) = (self.handshakes.revocations.as_ref()?, self.connections.now.wall);
        let tls = self.connections.get(id)?.socket.tls()?;
        tls.edition = lists.edition;
        if lists.include(tls.certificates(), now) {
            self.hang_up(id, Hangup::fault("its certificate has been revoked"));
        }
        Some(())
    }
}
