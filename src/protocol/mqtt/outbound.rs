//! Deliveries to a client: a head that is encoded once for all subscribers, and the window of
//! unacknowledged packets.

use std::collections::VecDeque;

use bytes::Bytes;

use super::mapping;
use crate::buffer::Writer;
use crate::codec::mqtt::{
    Ack, AckKind, EncodedHead, MAX_REMAINING_LEN, PacketId, Property, PublishHead, ReasonCode,
    Version,
};
use crate::engine::Grant;
use crate::message::{Delivery, Layout, Qos};
use crate::time::{Now, Timestamp};

const PACKET_IDS: usize = u16::MAX as usize;

/// What a packet id in the window waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Nothing,
    PubAck,
    PubRec,
    PubComp,
}

/// A delivery that waits for room in the window.
#[derive(Debug)]
struct Kept {
    head: Box<[u8]>,
    payload: Bytes,
    qos: Qos,
    expires_at: Option<Timestamp>,
}

impl Kept {
    fn len(&self) -> usize {
        size_of::<Self>() + self.head.len() + self.payload.len()
    }
}

#[derive(Debug)]
pub(super) struct Outbound {
    /// Ids are used in turn, so the window is the ids before `next_id`, oldest first.
    window: VecDeque<Awaiting>,
    next_id: PacketId,
    /// How many more packets the client's Receive Maximum allows.
    quota: u16,
    largest_packet: usize,
    kept: VecDeque<Kept>,
    kept_bytes: usize,
    /// For subscription identifiers, which differ from one subscriber to the next.
    own_properties: Vec<u8>,
}

impl Outbound {
    pub fn new(receive_maximum: Option<u16>, largest_packet: Option<u32>) -> Self {
        Self {
            window: VecDeque::new(),
            next_id: PacketId::FIRST,
            quota: receive_maximum.unwrap_or(u16::MAX),
            largest_packet: largest_packet.map_or(MAX_REMAINING_LEN, |limit| limit as usize),
            kept: VecDeque::new(),
            kept_bytes: 0,
            own_properties: Vec::new(),
        }
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    #[inline]
    pub fn deliver(
        &mut self,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        version: Version,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        let message = delivery.message;
        let expires_at = mapping::expires_at(delivery);
        if expires_at.is_some_and(|expiry| expiry < now.wall) {
            return false;
        }
        // MQTT-3.3.4-2 and MQTT-3.3.4-4: one copy, at the highest QoS, with every identifier.
        let (mut qos, mut retain, mut meta) = (Qos::AtMostOnce, false, false);
        self.own_properties.clear();
        for grant in grants {
            qos = qos.max(grant.qos.min(message.qos));
            retain |= grant.retain_as_published && message.retain;
            meta |= grant.meta;
            if let Some(identifier) = grant.identifier {
                let written = Property::SubscriptionIdentifier(identifier.get())
                    .encode(&mut self.own_properties);
                written.expect("the identifier came in this form");
            }
        }
        let is_acknowledged = qos != Qos::AtMostOnce;
        let shared = delivery.encoded(layout(version, is_acknowledged, meta), |delivery, out| {
            encode_head(delivery, version, qos, meta, now, out);
        });

        let must_wait = is_acknowledged && !(self.kept.is_empty() && self.has_room());
        let mut waiting = Vec::new();
        let buffer = if must_wait { &mut waiting } else { out.bytes() };
        let start = buffer.len();
        if self.own_properties.is_empty() {
            buffer.extend_from_slice(shared);
        } else if let Some(properties) = EncodedHead::properties(shared) {
            let extra_properties = &self.own_properties[..];
            let head = PublishHead {
                qos,
                topic: message.topic,
                properties,
                extra_properties,
                ..Default::default()
            };
            // A head that does not fit is left unwritten, which the next check sees.
            head.encode(version, message.payload.len(), buffer).ok();
        }
        let len = buffer.len() - start;
        // MQTT-3.1.2-25: a packet that is too large for the client is left out.
        if len == 0 || len + message.payload.len() > self.largest_packet {
            buffer.truncate(start);
            return false;
        }
        let mut head = EncodedHead(&mut buffer[start..]);
        head.set_flags(qos, retain);
        // MQTT-3.3.2-6: a retained message has aged since it came.
        if let Some(expiry) = expires_at.filter(|_| version.is_v5()) {
            head.set_expiry(mapping::seconds_left(expiry, now.wall));
        }
        if must_wait {
            let kept = Kept {
                head: waiting.into(),
                payload: message.payload.to_shared(),
                qos,
                expires_at,
            };
            self.kept_bytes += kept.len();
            self.kept.push_back(kept);
        } else {
            if is_acknowledged {
                head.set_packet_id(self.take_id(qos));
            }
            out.payload(message.payload);
        }
        true
    }

    pub fn send_kept(&mut self, version: Version, now: Now, out: &mut Writer<'_>) {
        while self.has_room()
            && let Some(mut kept) = self.kept.pop_front()
        {
            self.kept_bytes -= kept.len();
            let mut head = EncodedHead(&mut kept.head);
            match kept.expires_at {
                // MQTT-3.3.2-5 and MQTT-3.3.2-6
                Some(expiry) if expiry < now.wall => continue,
                Some(expiry) if version.is_v5() => {
                    head.set_expiry(mapping::seconds_left(expiry, now.wall))
                }
                _ => {}
            }
            head.set_packet_id(self.take_id(kept.qos));
            out.bytes().extend_from_slice(&kept.head);
            out.payload((&kept.payload).into());
        }
        if self.kept.is_empty() {
            self.kept.shrink_to_fit();
        }
    }

    fn has_room(&self) -> bool {
        self.quota > 0 && self.window.len() < PACKET_IDS
    }

    fn take_id(&mut self, qos: Qos) -> PacketId {
        self.window.push_back(if qos == Qos::ExactlyOnce {
            Awaiting::PubRec
        } else {
            Awaiting::PubAck
        });
        self.quota -= 1;
        let id = self.next_id;
        self.next_id = id.next();
        id
    }

    /// Moves `id` on if it awaits `expected`. An acknowledgement of anything else is ignored.
    fn advance(&mut self, id: PacketId, expected: Awaiting, next: Awaiting) -> bool {
        let newer =
            (usize::from(self.next_id.get()) + PACKET_IDS - 1 - usize::from(id.get())) % PACKET_IDS;
        let index = self.window.len().checked_sub(newer + 1);
        let Some(state) =
            index.map(|index| &mut self.window[index]).filter(|state| **state == expected)
        else {
            return false;
        };
        *state = next;
        self.quota += u16::from(next == Awaiting::Nothing);
        while self.window.pop_front_if(|state| *state == Awaiting::Nothing).is_some() {}
        true
    }

    pub fn acknowledged(&mut self, id: PacketId) {
        self.advance(id, Awaiting::PubAck, Awaiting::Nothing);
    }

    pub fn received(&mut self, ack: &Ack<'_>, version: Version, out: &mut Writer<'_>) {
        let id = ack.packet_id;
        if ack.reason.is_error() {
            self.advance(id, Awaiting::PubRec, Awaiting::Nothing);
            return;
        }
        let is_known = [Awaiting::PubRec, Awaiting::PubComp]
            .into_iter()
            .any(|state| self.advance(id, state, Awaiting::PubComp));
        let reason =
            if is_known { ReasonCode::Success } else { ReasonCode::PacketIdentifierNotFound };
        AckKind::PubRel.encode(id, reason, version, out.bytes());
    }

    pub fn completed(&mut self, id: PacketId) {
        self.advance(id, Awaiting::PubComp, Awaiting::Nothing);
    }
}

fn layout(version: Version, is_acknowledged: bool, meta: bool) -> Layout {
    match (version.is_v5(), meta, is_acknowledged) {
        (false, _, false) => Layout::Mqtt3,
        (false, _, true) => Layout::Mqtt3Acknowledged,
        (true, false, false) => Layout::Mqtt5,
        (true, false, true) => Layout::Mqtt5Acknowledged,
        (true, true, false) => Layout::Mqtt5Meta,
        (true, true, true) => Layout::Mqtt5MetaAcknowledged,
    }
}

/// Leaves `out` empty if MQTT has no room for the message.
fn encode_head(
    delivery: &Delivery<'_>,
    version: Version,
    qos: Qos,
    meta: bool,
    now: Now,
    out: &mut Vec<u8>,
) {
    let message = delivery.message;
    delivery.with_scratch(|properties| {
        if version.is_v5() {
            mapping::write_properties(delivery, meta, now.wall, properties);
        } else {
            mapping::note_unsent_fields(delivery);
        }
        let head = PublishHead { qos, topic: message.topic, properties, ..Default::default() };
        head.encode(version, message.payload.len(), out).ok();
    });
}
