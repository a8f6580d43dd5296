//! The client's half of a session (section 4.1), and the changes that it goes through.
//!
//! The machine emits each [`Change`] ahead of the packet that depends on it. Applying them in order
//! gives the [`Session`] that a new machine resumes from.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::message::Prepared;
use crate::codec::mqtt::PacketId;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// A QoS 1 or 2 message is about to be sent.
    Sent(PacketId, Arc<Prepared>),
    /// The broker has a QoS 2 message, which must never be sent again (MQTT-4.3.3-6).
    Released(PacketId),
    /// A sent message's exchange is over.
    Settled(PacketId),
    /// The application has a QoS 2 message, so a repeat of it is not delivered.
    Received(PacketId),
    /// The broker will not repeat that message, and may use its id again.
    Forgotten(PacketId),
}

#[derive(Debug, Clone, Default)]
pub struct Session {
    /// Each with its place in the order of resending. `None` once released.
    sent: HashMap<PacketId, (u64, Option<Arc<Prepared>>)>,
    next_place: u64,
    pub received: BTreeSet<PacketId>,
}

impl Session {
    pub fn apply(&mut self, change: Change) {
        self.next_place += 1;
        match change {
            Change::Sent(id, message) => _ = self.sent.insert(id, (self.next_place, Some(message))),
            Change::Released(id) => _ = self.sent.insert(id, (self.next_place, None)),
            Change::Settled(id) => _ = self.sent.remove(&id),
            Change::Received(id) => _ = self.received.insert(id),
            Change::Forgotten(id) => _ = self.received.remove(&id),
        }
    }

    /// What is in flight, in the order of resending (MQTT-4.6.0-1, MQTT-4.6.0-4).
    pub fn in_flight(&self) -> impl Iterator<Item = (PacketId, Option<Arc<Prepared>>)> {
        let mut sent: Vec<_> = self.sent.iter().collect();
        sent.sort_unstable_by_key(|(_, (place, _))| *place);
        sent.into_iter().map(|(id, (_, message))| (*id, message.clone()))
    }

    /// The fewest changes that build this session.
    pub fn snapshot(&self) -> Vec<Change> {
        let sent = self.in_flight().map(|(id, message)| match message {
            Some(message) => Change::Sent(id, message),
            None => Change::Released(id),
        });
        sent.chain(self.received.iter().copied().map(Change::Received)).collect()
    }
}
