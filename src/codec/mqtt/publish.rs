//! PUBLISH (section 3.3), the one packet whose cost matters.
//!
//! Its head can be written without its payload, so that many sends share one copy of a large one.

use super::wire::{all_or_nothing, put_binary, put_varint, varint_len};
use super::{
    DecodeError, EncodeError, FixedHeader, PacketId, PacketType, Properties, PropertyId,
    PropertyScope, Qos, Version,
};

const RETAIN: u8 = 0b0001;
const QOS_SHIFT: u8 = 1;
const QOS_MASK: u8 = 0b11;
const DUP: u8 = 0b1000;

/// An application message on its way to or from the server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Publish<'a> {
    pub dup: bool,
    pub qos: Qos,
    pub retain: bool,
    /// Empty only if the properties hold a topic alias.
    pub topic: &'a str,
    /// Present exactly when the QoS is 1 or 2.
    pub packet_id: Option<PacketId>,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// Decodes the body that follows `header`.
    #[inline]
    pub fn decode(
        header: FixedHeader,
        body: &'a [u8],
        version: Version,
    ) -> Result<Self, DecodeError> {
        let mut reader = header.open(PacketType::Publish, body, version)?;
        let flags = header.first_byte();
        // MQTT-3.3.1-4
        let qos = Qos::from_u8(flags >> QOS_SHIFT & QOS_MASK).ok_or(DecodeError::InvalidQos)?;
        let acknowledged = qos != Qos::AtMostOnce;
        let dup = flags & DUP != 0;
        // MQTT-3.3.1-2, a rule that MQTT 3.1 does not have.
        if dup && !acknowledged && version != Version::V31 {
            return Err(DecodeError::InvalidFlags(PacketType::Publish));
        }
        let topic = reader.topic()?;
        let packet_id = if acknowledged { Some(reader.packet_id()?) } else { None };
        let properties = Properties::read(&mut reader, PropertyScope::Publish, version)?;
        if topic.is_empty() && properties.topic_alias().is_none() {
            return Err(DecodeError::EmptyTopic);
        }
        let (dup, retain) = (dup && acknowledged, flags & RETAIN != 0);
        Ok(Self { dup, qos, retain, topic, packet_id, properties, payload: reader.0 })
    }

    /// The rule that holds only on the way to a server (MQTT-3.3.4-6).
    #[inline]
    pub fn check_from_client(&self) -> Result<(), DecodeError> {
        match self.properties.subscription_identifiers().next() {
            Some(_) => Err(DecodeError::SubscriptionIdFromClient),
            None => Ok(()),
        }
    }

    /// Everything but the payload.
    #[inline]
    pub fn head(&self) -> PublishHead<'a> {
        PublishHead {
            dup: self.dup,
            qos: self.qos,
            retain: self.retain,
            topic: self.topic,
            packet_id: self.packet_id,
            properties: self.properties.as_bytes(),
            extra_properties: &[],
        }
    }

    /// How many bytes [`Self::encode`] appends.
    #[inline]
    pub fn encoded_len(&self, version: Version) -> usize {
        self.head().packet_len(version, self.payload.len())
    }

    /// Appends the whole packet.
    #[inline]
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        if self.qos != Qos::AtMostOnce && self.packet_id.is_none() {
            return Err(EncodeError::MissingPacketId);
        }
        self.head().encode(version, self.payload.len(), out)?;
        out.extend_from_slice(self.payload);
        Ok(())
    }
}

/// All of a PUBLISH that comes before its payload.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PublishHead<'a> {
    pub dup: bool,
    pub qos: Qos,
    pub retain: bool,
    pub topic: &'a str,
    /// At QoS 1 and 2, `None` leaves room for [`HeadLayout::set_packet_id`] to fill in each copy.
    pub packet_id: Option<PacketId>,
    /// Encoded properties, with no length before them. Left out before MQTT 5.
    pub properties: &'a [u8],
    /// More of them, so that one receiver's own need not be joined to the message's first.
    pub extra_properties: &'a [u8],
}

impl PublishHead<'_> {
    /// The length of the head alone, for a payload of `payload_len` bytes.
    #[inline]
    pub fn encoded_len(&self, version: Version, payload_len: usize) -> usize {
        let variable = self.variable_header_len(version);
        1 + varint_len(variable.saturating_add(payload_len)) + variable
    }

    /// The length of head and payload together, which is what Maximum Packet Size limits.
    #[inline]
    pub fn packet_len(&self, version: Version, payload_len: usize) -> usize {
        self.encoded_len(version, payload_len).saturating_add(payload_len)
    }

    /// Appends the head. Exactly `payload_len` bytes must follow it on the connection.
    #[inline]
    pub fn encode(
        &self,
        version: Version,
        payload_len: usize,
        out: &mut Vec<u8>,
    ) -> Result<HeadLayout, EncodeError> {
        let start = out.len();
        all_or_nothing(out, |out| {
            out.push(self.first_byte());
            put_varint(out, self.variable_header_len(version).saturating_add(payload_len))?;
            put_binary(out, self.topic.as_bytes())?;
            let mut packet_id_at = None;
            if self.qos != Qos::AtMostOnce {
                packet_id_at = Some(out.len() - start);
                out.extend_from_slice(&self.packet_id.map_or([0; 2], PacketId::to_be_bytes));
            }
            if version.is_v5() {
                put_varint(out, self.properties_len())?;
                if self.properties_len() != 0 {
                    out.extend_from_slice(self.properties);
                    out.extend_from_slice(self.extra_properties);
                }
            }
            Ok(HeadLayout { len: out.len() - start, packet_id_at })
        })
    }

    #[inline]
    fn first_byte(&self) -> u8 {
        let dup = if self.dup && self.qos != Qos::AtMostOnce { DUP } else { 0 };
        let retain = if self.retain { RETAIN } else { 0 };
        PacketType::Publish.first_byte() | dup | (self.qos as u8) << QOS_SHIFT | retain
    }

    #[inline]
    fn properties_len(&self) -> usize {
        self.properties.len() + self.extra_properties.len()
    }

    #[inline]
    fn variable_header_len(&self, version: Version) -> usize {
        let packet_id = if self.qos == Qos::AtMostOnce { 0 } else { 2 };
        let block = self.properties_len();
        let properties = if version.is_v5() { varint_len(block) + block } else { 0 };
        2 + self.topic.len() + packet_id + properties
    }
}

/// Where things are in an encoded head, counted from its first byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeadLayout {
    pub len: usize,
    /// `None` at QoS 0.
    pub packet_id_at: Option<usize>,
}

impl HeadLayout {
    /// Writes `id` into a copy of the head, which starts at `head[0]`. Does nothing at QoS 0.
    #[inline]
    pub fn set_packet_id(self, head: &mut [u8], id: PacketId) {
        if let Some(at) = self.packet_id_at {
            head[at..at + 2].copy_from_slice(&id.to_be_bytes());
        }
    }
}

/// A head that [`PublishHead::encode`] wrote, for filling in what differs from one copy to the next.
#[derive(Debug)]
pub struct EncodedHead<'a>(pub &'a mut [u8]);

impl EncodedHead<'_> {
    /// `qos` must have a packet identifier if, and only if, the encoded one had.
    #[inline]
    pub fn set_flags(&mut self, qos: Qos, retain: bool) {
        self.0[0] = PublishHead { qos, retain, ..Default::default() }.first_byte();
    }

    #[inline]
    pub fn set_packet_id(&mut self, id: PacketId) {
        let at = Self::after_topic(self.0);
        self.0[at..at + 2].copy_from_slice(&id.to_be_bytes());
    }

    pub fn set_dup(&mut self, is_repeat: bool) {
        self.0[0] = if is_repeat { self.0[0] | DUP } else { self.0[0] & !DUP };
    }

    /// Rewrites the message expiry interval of an MQTT 5 head, if it has one.
    pub fn set_expiry(&mut self, seconds: u32) {
        let block = Self::properties(self.0).unwrap_or_default();
        let mut end = self.0.len() - block.len();
        let found = Properties::from_encoded(block).iter_raw().any(|(property, raw)| {
            end += raw.len();
            property.id() == PropertyId::MessageExpiryInterval
        });
        if found {
            self.0[end - size_of::<u32>()..end].copy_from_slice(&seconds.to_be_bytes());
        }
    }

    /// An MQTT 5 head, to be encoded again with a change. Its packet identifier is left out.
    pub fn parse(head: &[u8]) -> PublishHead<'_> {
        let topic = &head[after_varint(head, 1) + 2..Self::after_topic(head)];
        PublishHead {
            dup: head[0] & DUP != 0,
            qos: Qos::from_u8(head[0] >> QOS_SHIFT & QOS_MASK).unwrap_or_default(),
            retain: head[0] & RETAIN != 0,
            topic: str::from_utf8(topic).expect("it was encoded from a string"),
            properties: Self::properties(head).unwrap_or_default(),
            ..Default::default()
        }
    }

    /// The property block of an MQTT 5 head, without its length. `None` if `head` is empty.
    pub fn properties(head: &[u8]) -> Option<&[u8]> {
        let packet_id = if head.first()? >> QOS_SHIFT & QOS_MASK == 0 { 0 } else { 2 };
        Some(&head[after_varint(head, Self::after_topic(head) + packet_id)..])
    }

    #[inline]
    fn after_topic(head: &[u8]) -> usize {
        let at = after_varint(head, 1);
        at + 2 + usize::from(u16::from_be_bytes([head[at], head[at + 1]]))
    }
}

#[inline]
fn after_varint(bytes: &[u8], start: usize) -> usize {
    start + 1 + bytes[start..].iter().take_while(|byte| **byte >= 0x80).count()
}
