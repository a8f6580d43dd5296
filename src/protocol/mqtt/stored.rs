//! A connection's part in a stored session: the acknowledgements that the engine must sync.

use super::Session;
use super::subscribe::Source;
use super::window::id_of;
use crate::codec::mqtt::{Ack, AckKind, PacketId, ReasonCode};
use crate::engine::{Acknowledgement, Request, Resumed, SessionRequest, Tag, Token};
use crate::protocol::Context;

/// For a request whose answer nothing waits for.
pub(super) const UNAWAITED: Token = Token(u32::MAX as u64);
/// With this many answers waiting for the disk, the client is not read.
const MOST_UNSYNCED_ANSWERS: u16 = 4096;

pub(super) fn tell(request: SessionRequest, cx: &mut Context<'_>) {
    cx.requests.push((UNAWAITED, Request::Session(request)));
}

impl Session {
    /// Whether the client goes unread until something is synced.
    #[inline]
    pub(super) fn waits_for_disk(&self) -> bool {
        self.greeting.is_some()
            || (self.is_stored && self.awaited.is_some())
            || self.unsynced_answers >= MOST_UNSYNCED_ANSWERS
    }

    /// Follows CONNACK.
    pub(super) fn resume(&mut self, resumed: Resumed, cx: &mut Context<'_>) {
        (self.is_stored, self.will) = (true, None);
        self.outbound.reserve_tags();
        self.inbound.resume(resumed.unreleased.into_iter().filter_map(PacketId::new));
        // MQTT-4.4.0-1
        resumed.received.into_iter().for_each(|tag| self.released(tag, true, cx));
        for (filter, grant, state) in resumed.kept {
            match Source::parse(&filter) {
                Ok(Source::Queue { name }) => self.resume_queue((&filter, name), grant, cx),
                _ => self.resume_stream(filter, grant, &state, cx),
            }
        }
    }

    /// A PUBACK, PUBREC or PUBCOMP.
    #[inline]
    pub(super) fn take_ack(&mut self, kind: AckKind, ack: &Ack<'_>, cx: &mut Context<'_>) {
        let Some(tag) = self.outbound.tag_of(ack.packet_id) else {
            return match kind {
                AckKind::PubRec => self.outbound.received(ack, &mut cx.out),
                AckKind::PubComp => self.outbound.completed(ack),
                _ => self.outbound.acknowledged(ack.packet_id, ack.reason.is_error()),
            };
        };
        let acknowledgement = match kind {
            AckKind::PubRec if ack.reason.is_error() => Acknowledgement::Refused,
            AckKind::PubRec => Acknowledgement::Received,
            AckKind::PubComp => Acknowledgement::Completed,
            _ => Acknowledgement::Taken,
        };
        self.outbound.tag_answered(tag, acknowledgement != Acknowledgement::Received);
        self.unsynced_answers += u16::from(acknowledgement == Acknowledgement::Received);
        tell(SessionRequest::Acknowledge(tag, acknowledgement), cx);
    }

    pub(super) fn released(&self, tag: Tag, is_known: bool, cx: &mut Context<'_>) {
        AckKind::PubRel.encode(id_of(tag), reason(is_known), self.version, cx.out.bytes());
    }

    pub(super) fn take_pubrel(&mut self, id: PacketId, cx: &mut Context<'_>) {
        let is_known = self.inbound.release(id);
        // A repeat must not overtake the first, whose id may still be on disk.
        if self.is_stored && (is_known || self.unsynced_answers > 0) {
            self.unsynced_answers += 1;
            tell(SessionRequest::Release(id.get()), cx);
        } else {
            AckKind::PubComp.encode(id, reason(is_known), self.version, cx.out.bytes());
        }
    }

    pub(super) fn forgotten(&self, id: u16, cx: &mut Context<'_>) {
        if let Some(id) = PacketId::new(id) {
            AckKind::PubComp.encode(id, ReasonCode::Success, self.version, cx.out.bytes());
        }
    }
}

pub(super) fn reason(is_known: bool) -> ReasonCode {
    if is_known { ReasonCode::Success } else { ReasonCode::PacketIdentifierNotFound }
}
