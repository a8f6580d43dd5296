//! The fixed header (section 2.1): a packet's type, flags and length.

use std::fmt;

use super::wire::{Reader, parse_varint, varint_len};
use super::{DecodeError, Version};

const FLAGS: u8 = 0x0F;
/// PUBREL, SUBSCRIBE and UNSUBSCRIBE carry the bits that MQTT 3.1 read as QoS 1.
const ACKNOWLEDGED: u8 = 0b0010;
const QOS_BITS: u8 = 0b0110;

/// The kind of a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum PacketType {
    Connect = 1,
    ConnAck = 2,
    Publish = 3,
    PubAck = 4,
    PubRec = 5,
    PubRel = 6,
    PubComp = 7,
    Subscribe = 8,
    SubAck = 9,
    Unsubscribe = 10,
    UnsubAck = 11,
    PingReq = 12,
    PingResp = 13,
    Disconnect = 14,
    Auth = 15,
}

impl PacketType {
    #[inline]
    const fn from_first_byte(byte: u8) -> Option<Self> {
        Some(match byte >> 4 {
            1 => Self::Connect,
            2 => Self::ConnAck,
            3 => Self::Publish,
            4 => Self::PubAck,
            5 => Self::PubRec,
            6 => Self::PubRel,
            7 => Self::PubComp,
            8 => Self::Subscribe,
            9 => Self::SubAck,
            10 => Self::Unsubscribe,
            11 => Self::UnsubAck,
            12 => Self::PingReq,
            13 => Self::PingResp,
            14 => Self::Disconnect,
            15 => Self::Auth,
            _ => return None,
        })
    }

    /// The type with the flags that it must have.
    #[inline]
    pub(super) const fn first_byte(self) -> u8 {
        let flags = match self {
            Self::PubRel | Self::Subscribe | Self::Unsubscribe => ACKNOWLEDGED,
            _ => 0,
        };
        (self as u8) << 4 | flags
    }
}

impl fmt::Display for PacketType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_uppercase())
    }
}

/// The first two to five bytes of a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FixedHeader {
    packet_type: PacketType,
    first_byte: u8,
    header_len: u8,
    remaining_len: u32,
}

impl FixedHeader {
    /// Reads the header at the start of `bytes`, or gives `None` if not all of it has come.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        let Some((&first_byte, rest)) = bytes.split_first() else { return Ok(None) };
        let packet_type = PacketType::from_first_byte(first_byte)
            .ok_or(DecodeError::ReservedPacketType(first_byte >> 4))?;
        Ok(parse_varint(rest)?.map(|(remaining_len, len)| Self {
            packet_type,
            first_byte,
            header_len: 1 + len as u8,
            remaining_len,
        }))
    }

    #[inline]
    pub const fn packet_type(self) -> PacketType {
        self.packet_type
    }

    /// The type and the flags, as they came.
    #[inline]
    pub const fn first_byte(self) -> u8 {
        self.first_byte
    }

    /// The length of this header.
    #[inline]
    pub const fn header_len(self) -> usize {
        self.header_len as usize
    }

    /// The length that the peer claims for the body.
    #[inline]
    pub const fn remaining_len(self) -> usize {
        self.remaining_len as usize
    }

    /// Header and body together, which is what Maximum Packet Size limits.
    #[inline]
    pub const fn packet_len(self) -> usize {
        self.header_len() + self.remaining_len()
    }

    /// The body within the bytes that this header was parsed from, once all of it has come.
    #[inline]
    pub fn body(self, bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(self.header_len()..self.packet_len())
    }

    /// Checks what depends on the version, and starts reading `body` as an `expected` packet.
    #[inline]
    pub(super) fn open(
        self,
        expected: PacketType,
        body: &[u8],
        version: Version,
    ) -> Result<Reader<'_>, DecodeError> {
        if self.packet_type != expected {
            return Err(DecodeError::UnexpectedPacket { expected, found: self.packet_type });
        }
        // MQTT-1.5.5-1 is new in MQTT 5; older devices pad the length to a fixed width.
        if version.is_v5() && self.header_len() != 1 + varint_len(self.remaining_len()) {
            return Err(DecodeError::OverlongInteger);
        }
        // MQTT-2.1.3-1. MQTT 3.1 ignores unused flags, and sets DUP on any packet that it resends.
        let fixed = match version {
            _ if expected == PacketType::Publish => 0,
            Version::V31 if expected.first_byte() & FLAGS == ACKNOWLEDGED => QOS_BITS,
            Version::V31 => 0,
            Version::V311 | Version::V5 => FLAGS,
        };
        if (self.first_byte ^ expected.first_byte()) & fixed != 0 {
            return Err(DecodeError::InvalidFlags(expected));
        }
        let mut rest = Reader(body);
        let body = rest.take(self.remaining_len())?;
        rest.finish()?;
        Ok(Reader(body))
    }
}
