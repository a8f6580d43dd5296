//! Messages from the broker: the inbox, and the receiver's side of QoS 1 and 2.
//!
//! A message is acknowledged only once the application has it, so a process that dies with a full
//! inbox loses nothing from a lasting session. Acknowledgements keep the order of arrival
//! (MQTT-4.6.0-2, MQTT-4.6.0-3).

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;

use super::aliases::Aliases;
use super::{Output, Violation};
use crate::client::session::{Change, Session};
use crate::client::{Message, Options, Qos};
use crate::codec::mqtt::{AckKind, PacketId, Publish, ReasonCode};

struct Arrival {
    message: Message,
    /// `None` at QoS 0, and once the session that it came in is lost.
    id: Option<PacketId>,
    weight: usize,
}

pub struct Inbound {
    /// Reading stops at `limit` bytes. While the application may be waiting for an answer that is
    /// behind other messages, it goes on: those at QoS 0 are dropped, and the others are bounded by
    /// `receive_maximum`.
    inbox: VecDeque<Arrival>,
    weight: usize,
    limit: usize,
    /// How many of `inbox` are at QoS 1 or 2.
    assured: usize,
    receive_maximum: usize,
    dropped: u64,
    /// Taken by the application and not yet acknowledged. This and the two below hold each packet
    /// id at most once.
    taken: Vec<(PacketId, Qos)>,
    /// The ids in `inbox` and `taken`, and whether the broker has sent each on this connection. An
    /// acknowledgement that crossed a resend could be taken for that of the id's next message.
    held: HashMap<PacketId, bool>,
    /// QoS 2 messages that were acknowledged and not yet released.
    received: BTreeSet<PacketId>,
    aliases: Aliases,
}

impl Inbound {
    pub fn new(options: &Options) -> Self {
        Self {
            inbox: VecDeque::new(),
            weight: 0,
            limit: options.buffer_bytes,
            assured: 0,
            receive_maximum: options.receive_maximum.into(),
            dropped: 0,
            taken: Vec::new(),
            held: HashMap::new(),
            received: BTreeSet::new(),
            aliases: Aliases::new(options.topic_alias_maximum),
        }
    }

    pub fn resume(&mut self, session: &Session) {
        self.received.clone_from(&session.received);
    }

    pub fn has_room(&self, answer_awaited: bool) -> bool {
        self.weight < self.limit || (answer_awaited && self.assured <= self.receive_maximum)
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn handle_publish(
        &mut self,
        publish: &Publish<'_>,
        answer_awaited: bool,
        output: &mut Output,
    ) -> Result<(), Violation> {
        // First, since a message that is dropped or repeated may still set an alias.
        let topic = self.aliases.resolve(publish)?;
        match publish.packet_id {
            None if answer_awaited && !self.has_room(false) => {
                self.dropped += 1;
                return Ok(());
            }
            None => {}
            // MQTT-4.3.3-10
            Some(id) if publish.qos == Qos::ExactlyOnce && self.received.contains(&id) => {
                output.ack(AckKind::PubRec, id, ReasonCode::Success);
                return Ok(());
            }
            Some(id) if self.held.insert(id, true).is_some() => return Ok(()),
            Some(_) => {}
        }
        let publish = &Publish { topic: &topic, ..*publish };
        let message = Message::from_wire(publish);
        let weight = size_of::<Arrival>()
            + message.headers.len() * size_of::<(String, String)>()
            + publish.encoded_len(output.version);
        self.weight += weight;
        self.assured += usize::from(message.qos != Qos::AtMostOnce);
        self.inbox.push_back(Arrival { message, id: publish.packet_id, weight });
        Ok(())
    }

    pub fn handle_release(&mut self, id: PacketId, output: &mut Output) {
        if self.received.remove(&id) {
            output.record(Change::Forgotten(id));
            output.ack(AckKind::PubComp, id, ReasonCode::Success);
        } else {
            output.ack(AckKind::PubComp, id, ReasonCode::PacketIdentifierNotFound);
        }
    }

    pub fn take(&mut self) -> Option<Message> {
        let Arrival { message, id, weight } = self.inbox.pop_front()?;
        self.weight -= weight;
        self.assured -= usize::from(message.qos != Qos::AtMostOnce);
        self.taken.extend(id.map(|id| (id, message.qos)));
        Some(message)
    }

    pub fn acknowledge(&mut self, output: &mut Output) {
        for (id, qos) in self.taken.drain(..) {
            let mut kind = AckKind::PubAck;
            if qos == Qos::ExactlyOnce {
                kind = AckKind::PubRec;
                self.received.insert(id);
                output.record(Change::Received(id));
            }
            if self.held.remove(&id) == Some(true) {
                output.ack(kind, id, ReasonCode::Success);
            }
        }
    }

    pub fn connection_lost(&mut self) {
        self.aliases.clear();
        self.held.values_mut().for_each(|on_this_connection| *on_this_connection = false);
    }

    /// MQTT-3.2.2-5. What is in the inbox is still delivered, since nobody else has it now.
    pub fn session_lost(&mut self, output: &mut Output) {
        self.inbox.iter_mut().for_each(|arrival| arrival.id = None);
        self.taken.clear();
        self.held.clear();
        for id in mem::take(&mut self.received) {
            output.record(Change::Forgotten(id));
        }
    }
}
