//! Which connection has each client id. A client is moved to the core that owns its id first, so a
//! takeover never crosses cores.

use std::collections::BTreeMap;

use super::ConnectionId;

#[derive(Debug, Default)]
pub(super) struct Sessions(BTreeMap<Box<str>, ConnectionId>);

impl Sessions {
    /// Returns the connection that had the id.
    pub fn claim(&mut self, client: String, connection: ConnectionId) -> Option<ConnectionId> {
        self.0.insert(client.into(), connection)
    }

    pub fn holder(&self, client: &str) -> Option<ConnectionId> {
        self.0.get(client).copied()
    }

    pub fn release(&mut self, client: &str, connection: ConnectionId) {
        if self.holder(client) == Some(connection) {
            self.0.remove(client);
        }
    }
}
