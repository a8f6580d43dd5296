//! A line in the log for each client that comes or goes, and an event on `$SYS/clients/PROTOCOL/ID`.
//!
//! Both kinds have the one topic, so a stream keeps each client's in order in one partition.

use std::fmt::Write;
use std::net::SocketAddr;

use serde::Serialize;

use crate::engine::ConnectionId;
use crate::message::Qos;
use crate::protocol::{Cause, Hangup};
use crate::shard::Server;
use crate::shard::connections::Connection;
use crate::time::Timestamp;

const PREFIX: &str = "$SYS/clients/";
/// The topic ends with the character that reaches this length. The event has the whole id.
const TOPIC_LEN: usize = 1024;

/// Reused, so an event that nobody wants costs a little text and one lookup.
#[derive(Debug, Default)]
pub(super) struct Buffers {
    topic: String,
    json: Vec<u8>,
}

#[derive(Serialize)]
struct Event<'a> {
    event: &'static str,
    client: &'a str,
    protocol: &'static str,
    peer: SocketAddr,
    time: Timestamp,
    #[serde(flatten)]
    end: Option<End<'a>>,
}

#[derive(Serialize)]
struct End<'a> {
    reason: &'static str,
    detail: &'a str,
}

impl<'a> End<'a> {
    fn new(cause: Cause, hangup: Option<&'a Hangup>) -> Self {
        let (reason, detail) = match (hangup, cause) {
            (Some(Hangup::Goodbye), _) => ("goodbye", "the client asked to disconnect"),
            (Some(Hangup::Fault(detail)), _) => ("error", &**detail),
            (None, Cause::Silent) => ("error", cause.describe()),
            (None, Cause::Gone) => ("closed", cause.describe()),
            (None, Cause::TakenOver) => ("taken_over", cause.describe()),
            (None, Cause::Overflow | Cause::OutOfMemory) => ("too_slow", cause.describe()),
            (None, Cause::Kicked) => ("kicked", cause.describe()),
            (None, Cause::Shutdown) => ("shutdown", cause.describe()),
            (None, Cause::Revoked | Cause::Expired | Cause::Forbidden) => {
                ("not_authorized", cause.describe())
            }
        };
        Self { reason, detail }
    }
}

/// Appends `id` as one level, with percent escapes for all that could mean more or upset a client.
fn push_level(topic: &mut String, id: &str) {
    for c in id.chars() {
        if topic.len() >= TOPIC_LEN {
            return;
        } else if c.is_alphanumeric() || (c.is_ascii_graphic() && !"%/+#".contains(c)) {
            topic.push(c);
        } else {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                write!(topic, "%{byte:02X}").expect("a string takes any text");
            }
        }
    }
}

impl Connection {
    /// Its protocol, its address, and who it says it is.
    pub(in crate::shard) fn identity(&self) -> (&'static str, SocketAddr, &str) {
        let client = self.protocol.client().map_or("", |client| client);
        (self.socket.protocol.name(), self.socket.ends.peer(), client)
    }

    pub(in crate::shard) fn user(&self) -> Option<&str> {
        self.pass.permit.user().map(|user| &**user)
    }
}

impl Server {
    /// Does nothing unless the client has just said who it is.
    #[cold]
    pub(in crate::shard) fn announce_arrival(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get(id)
            && connection.is_open()
            && connection.protocol.is_welcome()
            && !std::mem::replace(&mut connection.is_announced, true)
        {
            let (protocol, peer, client) = connection.identity();
            tracing::debug!(protocol, %peer, client, user = connection.user(), "a client has connected");
            self.system.counts.connected += 1;
            self.system.counts.connections += 1;
            self.publish_event(id, None);
        }
    }

    /// The connection must have no subscriptions left, or it could be sent its own end.
    pub(in crate::shard) fn announce_end(
        &mut self,
        id: ConnectionId,
        cause: Cause,
        hangup: Option<&Hangup>,
    ) {
        let Some(connection) = self.connections.get(id) else { return };
        let end @ End { reason, detail } = End::new(cause, hangup);
        let (protocol, peer, client) = connection.identity();
        let user = connection.user();
        let is_fault = cause != Cause::Gone || matches!(hangup, Some(Hangup::Fault(_)));
        // A load balancer's probe opens a socket and says nothing.
        let is_client =
            connection.is_announced && connection.socket.particulars().in_process.is_none();
        if cause == Cause::Shutdown || !(is_fault || is_client) {
            tracing::debug!(protocol, %peer, client, user, reason, detail, "a connection is closed");
        } else if connection.is_announced {
            tracing::info!(protocol, %peer, client, user, reason, detail, "a connection is closed");
        } else {
            tracing::info!(protocol, %peer, client, user, reason, detail, "a connection is refused");
        }
        self.system.ends.add(reason, 1);
        if connection.is_announced {
            self.system.counts.connected -= 1;
            self.publish_event(id, Some(end));
        }
    }

    fn publish_event(&mut self, id: ConnectionId, end: Option<End<'_>>) {
        let time = self.connections.now.wall;
        let Some(connection) = self.connections.get(id) else { return };
        let (protocol, peer, client) = connection.identity();
        let event = if end.is_some() { "disconnected" } else { "connected" };

        let Buffers { mut topic, mut json } = std::mem::take(&mut self.system.event);
        topic.clear();
        topic.extend([PREFIX, protocol, "/"]);
        push_level(&mut topic, client);
        json.clear();
        let event = Event { event, client, protocol, peer, time, end };
        serde_json::to_writer(&mut json, &event).expect("an event is plain data");
        self.publish_own(&topic, &json, Qos::AtLeastOnce, false);
        self.system.event = Buffers { topic, json };
    }
}
