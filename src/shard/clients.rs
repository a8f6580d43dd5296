//! A core's clients, as an operator lists them and ends their connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Server;
use super::connections::Connection;
use crate::engine::ConnectionId;
use crate::message::Origin;
use crate::protocol::Cause;

/// Which connections are meant. One that has not said who it is never is.
#[derive(Clone, Debug, Default)]
pub struct ClientChoice {
    pub protocol: Option<Origin>,
    pub client: Option<String>,
    /// A part of the client's id.
    pub containing: Option<String>,
    pub connection: Option<ConnectionId>,
    /// The first place in the core's table to look at.
    pub from: u32,
    pub most: usize,
}

#[derive(Clone, Debug)]
pub struct ClientStatus {
    pub connection: ConnectionId,
    pub client: String,
    pub user: Option<Arc<str>>,
    pub protocol: Origin,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub connected_for: Duration,
    pub silent_for: Duration,
    pub unsent: usize,
    /// Something that it publishes to is behind.
    pub is_slowed: bool,
}

impl ClientChoice {
    fn includes(&self, id: ConnectionId, connection: &Connection) -> bool {
        let Some(client) = connection.protocol.client() else { return false };
        connection.is_open()
            && self.connection.is_none_or(|only| only == id)
            && self.protocol.is_none_or(|only| only == connection.socket.protocol)
            && self.client.as_ref().is_none_or(|whole| **whole == **client)
            && self.containing.as_ref().is_none_or(|part| client.contains(part))
    }
}

impl Server {
    pub(super) fn list_clients(&self, choice: &ClientChoice) -> Vec<ClientStatus> {
        let now = self.connections.now.instant;
        let chosen = self.connections.from(choice.from).filter(|(id, it)| choice.includes(*id, it));
        let status = |(id, connection): (_, &Connection)| ClientStatus {
            connection: id,
            client: connection.identity().2.into(),
            user: connection.pass.permit.user().cloned(),
            protocol: connection.socket.protocol,
            peer: connection.socket.ends.peer(),
            local: connection.socket.ends.local(),
            connected_for: now - connection.opened,
            silent_for: now - connection.last_heard,
            unsent: connection.unsent(),
            is_slowed: connection.holds > 0,
        };
        chosen.take(choice.most).map(status).collect()
    }

    pub(super) fn kick_clients(&mut self, choice: &ClientChoice) -> Vec<ClientStatus> {
        let kicked = self.list_clients(choice);
        kicked.iter().for_each(|client| self.close(client.connection, Cause::Kicked));
        kicked
    }
}
