//! The packets that end in a reason code and properties, both of which may be left out: the four
//! acknowledgements of a publish (sections 3.4 to 3.7), DISCONNECT (3.14) and AUTH (3.15).

use super::wire::{Reader, put_packet};
use super::{
    DecodeError, EncodeError, PacketId, PacketType, Properties, PropertyScope, ReasonCode, Version,
};

/// A step of the QoS 1 or QoS 2 exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(clippy::enum_variant_names, reason = "these are the specification's names")]
pub enum AckKind {
    PubAck,
    PubRec,
    PubRel,
    PubComp,
}

impl AckKind {
    #[inline]
    pub const fn packet_type(self) -> PacketType {
        match self {
            Self::PubAck => PacketType::PubAck,
            Self::PubRec => PacketType::PubRec,
            Self::PubRel => PacketType::PubRel,
            Self::PubComp => PacketType::PubComp,
        }
    }

    /// Appends an acknowledgement with no properties, which cannot fail.
    #[inline]
    pub fn encode(self, id: PacketId, reason: ReasonCode, version: Version, out: &mut Vec<u8>) {
        let first_byte = self.packet_type().first_byte();
        let [high, low] = id.to_be_bytes();
        if reason == ReasonCode::Success || !version.is_v5() {
            out.extend_from_slice(&[first_byte, 2, high, low]);
        } else {
            out.extend_from_slice(&[first_byte, 3, high, low, reason as u8]);
        }
    }
}

/// The body of PUBACK, PUBREC, PUBREL or PUBCOMP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ack<'a> {
    pub packet_id: PacketId,
    /// Before MQTT 5 it does not travel, and every acknowledgement reads as a success.
    pub reason: ReasonCode,
    pub properties: Properties<'a>,
}

impl<'a> Ack<'a> {
    pub const fn new(packet_id: PacketId, reason: ReasonCode) -> Self {
        Self { packet_id, reason, properties: Properties::EMPTY }
    }

    #[inline]
    pub(super) fn read(
        reader: &mut Reader<'a>,
        packet: PacketType,
        version: Version,
    ) -> Result<Self, DecodeError> {
        let packet_id = reader.packet_id()?;
        let (reason, properties) = read_tail(reader, packet, PropertyScope::Ack, version)?;
        Ok(Self { packet_id, reason, properties })
    }

    /// Appends the packet.
    pub fn encode(
        &self,
        kind: AckKind,
        version: Version,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        put_packet(out, kind.packet_type().first_byte(), |out| {
            out.extend_from_slice(&self.packet_id.to_be_bytes());
            put_tail(self.reason, self.properties, version, out)
        })
    }
}

/// The last packet of a connection. Before MQTT 5 it is empty, and only a client may send it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Disconnect<'a> {
    pub reason: ReasonCode,
    pub properties: Properties<'a>,
}

impl<'a> Disconnect<'a> {
    pub const fn new(reason: ReasonCode) -> Self {
        Self { reason, properties: Properties::EMPTY }
    }

    pub(super) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let (reason, properties) =
            read_tail(reader, PacketType::Disconnect, PropertyScope::Disconnect, version)?;
        Ok(Self { reason, properties })
    }

    /// Appends the packet.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        put_packet(out, PacketType::Disconnect.first_byte(), |out| {
            put_tail(self.reason, self.properties, version, out)
        })
    }
}

/// A step of MQTT 5's enhanced authentication.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Auth<'a> {
    pub reason: ReasonCode,
    /// They name the authentication method, unless the packet is a bare success.
    pub properties: Properties<'a>,
}

impl<'a> Auth<'a> {
    pub(super) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        if !version.is_v5() {
            return Err(DecodeError::ReservedPacketType(PacketType::Auth as u8));
        }
        if reader.is_empty() {
            return Ok(Self { reason: ReasonCode::Success, properties: Properties::EMPTY });
        }
        Ok(Self {
            reason: ReasonCode::decode(reader.u8()?, PacketType::Auth)?,
            properties: Properties::read(reader, PropertyScope::Auth, version)?,
        })
    }

    /// Appends the packet.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        if !version.is_v5() {
            return Err(EncodeError::AuthBeforeV5);
        }
        put_packet(out, PacketType::Auth.first_byte(), |out| {
            put_tail(self.reason, self.properties, version, out)
        })
    }
}

#[inline]
fn read_tail<'a>(
    reader: &mut Reader<'a>,
    packet: PacketType,
    scope: PropertyScope,
    version: Version,
) -> Result<(ReasonCode, Properties<'a>), DecodeError> {
    if reader.is_empty() || !version.is_v5() {
        return Ok((ReasonCode::Success, Properties::EMPTY));
    }
    let reason = ReasonCode::decode(reader.u8()?, packet)?;
    if reader.is_empty() {
        return Ok((reason, Properties::EMPTY));
    }
    Ok((reason, Properties::read(reader, scope, version)?))
}

fn put_tail(
    reason: ReasonCode,
    properties: Properties<'_>,
    version: Version,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    if !version.is_v5() || (reason == ReasonCode::Success && properties.is_empty()) {
        return Ok(());
    }
    out.push(reason as u8);
    // Sections 3.4.2.2.1 and 3.14.2.2.1 let an empty block's length go, but rumqttc, for one,
    // cannot read a DISCONNECT without it.
    properties.write(version, out)
}
