//! The packets of a connected client that carry no message.

use super::{BARE_ANSWER_LEN, Session, Violation, connect, stored};
use crate::codec::mqtt::{AckKind, FixedHeader, PINGRESP, Packet, PacketType, ReasonCode};
use crate::engine::{Publish, SessionRequest};
use crate::protocol::{Context, Step, Tally};

impl Session {
    /// `None` if the client has disconnected.
    pub(super) fn handle_control(
        &mut self,
        packet: Packet<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Option<()>, Violation> {
        match packet {
            Packet::PubAck(ack) => self.take_ack(AckKind::PubAck, &ack, cx),
            Packet::PubRec(ack) => self.take_ack(AckKind::PubRec, &ack, cx),
            Packet::PubComp(ack) => self.take_ack(AckKind::PubComp, &ack, cx),
            Packet::PubRel(ack) => self.take_pubrel(ack.packet_id, cx),
            Packet::Subscribe(subscribe) => {
                self.reasons.check_room(BARE_ANSWER_LEN + subscribe.filters.len())?;
                self.subscribe(&subscribe, cx);
            }
            Packet::Unsubscribe(unsubscribe) => {
                self.reasons.check_room(BARE_ANSWER_LEN + unsubscribe.filters.len())?;
                self.unsubscribe(&unsubscribe, cx);
            }
            Packet::PingReq => cx.out.bytes().extend_from_slice(&PINGRESP),
            Packet::Disconnect(disconnect) => {
                // Section 3.14.2.2.2: a session that was to end cannot be kept after all.
                let expiry = disconnect.properties.session_expiry_interval();
                if !self.asked_to_last && expiry.is_some_and(|seconds| seconds > 0) {
                    return Err(Violation::new(
                        ReasonCode::ProtocolError,
                        "DISCONNECT asks to keep a session that has no expiry",
                    ));
                }
                // MQTT-3.14.4-3: only a normal disconnection discards the will.
                let keeps_will = disconnect.reason != ReasonCode::Success;
                self.will.take_if(|_| !keeps_will);
                if self.is_stored {
                    let life = expiry.map(|seconds| connect::life(seconds, cx));
                    stored::tell(SessionRequest::Farewell { life, keeps_will }, cx);
                }
                return Ok(None);
            }
            _ => {
                return Err(Violation::new(
                    ReasonCode::ProtocolError,
                    "a packet that a connected client may not send",
                ));
            }
        }
        Ok(Some(()))
    }
}

/// Counts a packet that is not a message, and the answer that a packet calls for.
#[inline]
pub(super) fn count(header: FixedHeader, step: &Step<'_>, tally: &Tally) {
    match (header.packet_type(), step) {
        (_, Step::MoveTo(_) | Step::Publish(Publish { ack: None, .. })) => {}
        (PacketType::Publish, _) => tally.control(0, 1),
        (PacketType::PubAck | PacketType::PubComp | PacketType::Disconnect, _) => {
            tally.control(1, 0)
        }
        _ => tally.control(1, 1),
    }
}
