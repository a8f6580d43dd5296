//! Any packet: the choice of decoder or encoder by packet type.

use super::{
    Ack, AckKind, Auth, ConnAck, Connect, DecodeError, Disconnect, EncodeError, FixedHeader,
    PacketType, Publish, SubAck, Subscribe, UnsubAck, Unsubscribe, Version,
};

/// A whole PINGREQ, in any version.
pub const PINGREQ: [u8; 2] = [PacketType::PingReq.first_byte(), 0];
/// A whole PINGRESP, in any version.
pub const PINGRESP: [u8; 2] = [PacketType::PingResp.first_byte(), 0];

/// A packet, borrowed from the bytes that it came in or from the values that it is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packet<'a> {
    Connect(Connect<'a>),
    ConnAck(ConnAck<'a>),
    Publish(Publish<'a>),
    PubAck(Ack<'a>),
    PubRec(Ack<'a>),
    PubRel(Ack<'a>),
    PubComp(Ack<'a>),
    Subscribe(Subscribe<'a>),
    SubAck(SubAck<'a>),
    Unsubscribe(Unsubscribe<'a>),
    UnsubAck(UnsubAck<'a>),
    PingReq,
    PingResp,
    Disconnect(Disconnect<'a>),
    Auth(Auth<'a>),
}

impl<'a> Packet<'a> {
    /// Decodes the body that follows `header`. A CONNECT is read in the version that it states.
    #[inline]
    pub fn decode(
        header: FixedHeader,
        body: &'a [u8],
        version: Version,
    ) -> Result<Self, DecodeError> {
        let kind = header.packet_type();
        let mut rest = match kind {
            PacketType::Connect => return Connect::decode(header, body).map(Self::Connect),
            PacketType::Publish => {
                return Publish::decode(header, body, version).map(Self::Publish);
            }
            _ => header.open(kind, body, version)?,
        };
        let reader = &mut rest;
        let packet = match kind {
            PacketType::ConnAck => Self::ConnAck(ConnAck::read(reader, version)?),
            PacketType::PubAck => Self::PubAck(Ack::read(reader, kind, version)?),
            PacketType::PubRec => Self::PubRec(Ack::read(reader, kind, version)?),
            PacketType::PubRel => Self::PubRel(Ack::read(reader, kind, version)?),
            PacketType::PubComp => Self::PubComp(Ack::read(reader, kind, version)?),
            PacketType::Subscribe => Self::Subscribe(Subscribe::read(reader, version)?),
            PacketType::SubAck => Self::SubAck(SubAck::read(reader, version)?),
            PacketType::Unsubscribe => Self::Unsubscribe(Unsubscribe::read(reader, version)?),
            PacketType::UnsubAck => Self::UnsubAck(UnsubAck::read(reader, version)?),
            PacketType::PingReq => Self::PingReq,
            PacketType::PingResp => Self::PingResp,
            PacketType::Disconnect => Self::Disconnect(Disconnect::read(reader, version)?),
            PacketType::Auth => Self::Auth(Auth::read(reader, version)?),
            PacketType::Connect | PacketType::Publish => unreachable!("decoded above"),
        };
        rest.finish()?;
        Ok(packet)
    }

    /// Decodes the packet at the start of `bytes` and gives its length, once all of it has come.
    /// This sets no limit on size; a reader that needs one starts with [`FixedHeader::parse`].
    #[inline]
    pub fn parse(bytes: &'a [u8], version: Version) -> Result<Option<(Self, usize)>, DecodeError> {
        let Some(header) = FixedHeader::parse(bytes)? else { return Ok(None) };
        let Some(body) = header.body(bytes) else { return Ok(None) };
        Ok(Some((Self::decode(header, body, version)?, header.packet_len())))
    }

    /// Appends the packet. A CONNECT is written in the version that it states.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match self {
            Self::Connect(connect) => connect.encode(out),
            Self::ConnAck(ack) => ack.encode(version, out),
            Self::Publish(publish) => publish.encode(version, out),
            Self::PubAck(ack) => ack.encode(AckKind::PubAck, version, out),
            Self::PubRec(ack) => ack.encode(AckKind::PubRec, version, out),
            Self::PubRel(ack) => ack.encode(AckKind::PubRel, version, out),
            Self::PubComp(ack) => ack.encode(AckKind::PubComp, version, out),
            Self::Subscribe(subscribe) => subscribe.encode(version, out),
            Self::SubAck(ack) => ack.encode(version, out),
            Self::Unsubscribe(unsubscribe) => unsubscribe.encode(version, out),
            Self::UnsubAck(ack) => ack.encode(version, out),
            Self::PingReq | Self::PingResp => {
                out.extend_from_slice(if *self == Self::PingReq { &PINGREQ } else { &PINGRESP });
                Ok(())
            }
            Self::Disconnect(disconnect) => disconnect.encode(version, out),
            Self::Auth(auth) => auth.encode(version, out),
        }
    }

    pub const fn packet_type(&self) -> PacketType {
        match self {
            Self::Connect(_) => PacketType::Connect,
            Self::ConnAck(_) => PacketType::ConnAck,
            Self::Publish(_) => PacketType::Publish,
            Self::PubAck(_) => PacketType::PubAck,
            Self::PubRec(_) => PacketType::PubRec,
            Self::PubRel(_) => PacketType::PubRel,
            Self::PubComp(_) => PacketType::PubComp,
            Self::Subscribe(_) => PacketType::Subscribe,
            Self::SubAck(_) => PacketType::SubAck,
            Self::Unsubscribe(_) => PacketType::Unsubscribe,
            Self::UnsubAck(_) => PacketType::UnsubAck,
            Self::PingReq => PacketType::PingReq,
            Self::PingResp => PacketType::PingResp,
            Self::Disconnect(_) => PacketType::Disconnect,
            Self::Auth(_) => PacketType::Auth,
        }
    }
}
