//! What a protocol tells the engine of a session, and what it is told.

use serde::{Deserialize, Serialize};

use crate::engine::{Grant, TargetKind};
use crate::message::Qos;
use std::sync::Arc;

/// How long a session lasts after its connection has ended. The order is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    Seconds(u32),
    Unlimited,
}

/// A message to publish in a client's name if it leaves without a farewell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Will {
    /// A valid topic, or else the name of a stream or a queue.
    pub target: String,
    pub target_kind: TargetKind,
    pub qos: Qos,
    pub retain: bool,
    /// Seconds for which the client may come back and so cancel it.
    pub delay: u32,
    #[serde(with = "serde_bytes")]
    pub native: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

#[derive(Debug)]
pub struct Opening {
    pub client: Arc<str>,
    /// A stored session of this client is ended, and not resumed.
    pub is_clean: bool,
    pub life: Life,
    /// The engine publishes it if the session is stored. Otherwise it is the connection's to publish.
    pub will: Option<Will>,
    /// How many unacknowledged messages the client takes.
    pub window: u16,
}

#[derive(Debug)]
pub enum Opened {
    /// The session ends with the connection, and the engine keeps nothing of it.
    Passing,
    Stored(Box<Resumed>),
    /// Stored sessions are at their limit.
    TooMany,
    /// As many openings wait for the disk as may.
    DiskBehind,
    /// Another user has the client id.
    Foreign,
}

#[derive(Debug)]
pub struct Resumed {
    /// It was there before this connection.
    pub is_present: bool,
    /// The ids of QoS 2 publishes that were taken, and that the client has not released.
    pub unreleased: Vec<u16>,
    /// QoS 2 deliveries that the client has received and not completed, oldest first.
    pub received: Vec<Tag>,
    /// What [`SessionRequest::Keep`] stored.
    pub kept: Vec<(String, Grant, Vec<u8>)>,
}

/// What a stored session's client knows a delivery by, on every connection. It is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag(pub u16);

impl Tag {
    /// Higher numbers are left to the connection, for deliveries that its session does not keep.
    pub const LAST: Tag = Tag(0x7FFF);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    /// Of a QoS 1 delivery.
    Taken,
    /// The two steps of a QoS 2 delivery. The first is answered with `Released`.
    Received,
    Completed,
    /// The client will not have it.
    Refused,
}

/// For a connection that has a stored session.
#[derive(Debug)]
pub enum SessionRequest {
    Acknowledge(Tag, Acknowledgement),
    /// The client has let go of the id of a QoS 2 publish. Replies with `Forgotten`.
    Release(u16),
    /// Stores a subscription that the protocol serves itself. Replies with `Subscribed`.
    Keep {
        name: String,
        grant: Grant,
        state: Vec<u8>,
    },
    /// Replaces the state of such a subscription. No reply.
    Update {
        name: String,
        state: Vec<u8>,
    },
    /// Removes one. Replies with `Unsubscribed`.
    Forget(String),
    /// The client's last word, which may change how long the session lasts. No reply.
    Farewell {
        life: Option<Life>,
        keeps_will: bool,
    },
}
