//! Finds the fields of the commonest packets without decoding them, for a broker that passes them on.
//!
//! Whatever is not found here is left to the decoders, which also say what is wrong with it.

use super::{PacketId, PacketType, Qos, Version};

const CONTINUES: u8 = 0x80;

/// Where the fields are in a PUBLISH at QoS 0 or 1 that has neither DUP nor RETAIN, a body under
/// 16 KiB, and each length in its shortest form. Its topic and properties are still to be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outline<'a> {
    pub qos: Qos,
    pub topic: &'a [u8],
    pub properties: &'a [u8],
    /// Counted from the first byte of the packet.
    pub after_topic: usize,
    pub payload: usize,
    pub end: usize,
}

impl<'a> Outline<'a> {
    /// `None` unless `bytes` begin with the whole of such a packet.
    #[inline(always)]
    pub fn of(bytes: &'a [u8], version: Version) -> Option<Self> {
        const AT_MOST_ONCE: u8 = PacketType::Publish.first_byte();
        const AT_LEAST_ONCE: u8 = AT_MOST_ONCE | (Qos::AtLeastOnce as u8) << 1;
        let (qos, rest) = match bytes {
            [AT_MOST_ONCE, rest @ ..] => (Qos::AtMostOnce, rest),
            [AT_LEAST_ONCE, rest @ ..] => (Qos::AtLeastOnce, rest),
            _ => return None,
        };
        let (body, after) = short_block(rest)?;
        let (topic_len, rest) = body.split_first_chunk()?;
        let (topic, mut rest) = rest.split_at_checked(u16::from_be_bytes(*topic_len).into())?;
        let end = bytes.len() - after.len();
        let after_topic = end - rest.len();
        if qos != Qos::AtMostOnce {
            (_, rest) = rest.split_first_chunk().filter(|(id, _)| **id != [0; 2])?;
        }
        let (properties, rest) = if version.is_v5() { short_block(rest)? } else { (&[][..], rest) };
        Some(Self { qos, topic, properties, after_topic, payload: end - rest.len(), end })
    }
}

/// The bytes that a length of one or two bytes counts, and those after them.
#[inline(always)]
fn short_block(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match *bytes {
        [len @ ..CONTINUES, ref rest @ ..] => rest.split_at_checked(len.into()),
        [low, high @ 1..CONTINUES, ref rest @ ..] => {
            rest.split_at_checked(usize::from(high) << 7 | usize::from(low & !CONTINUES))
        }
        _ => None,
    }
}

/// The id and the length of a PUBACK that says no more than that all is well.
#[inline]
pub fn bare_puback(bytes: &[u8], version: Version) -> Option<(PacketId, usize)> {
    const PUBACK: u8 = PacketType::PubAck.first_byte();
    let (id, len) = match *bytes {
        [PUBACK, 2, high, low, ..] => ([high, low], 4),
        [PUBACK, 3, high, low, 0, ..] if version.is_v5() => ([high, low], 5),
        [PUBACK, 4, high, low, 0, 0, ..] if version.is_v5() => ([high, low], 6),
        _ => return None,
    };
    Some((PacketId::new(u16::from_be_bytes(id))?, len))
}

#[cfg(test)]
mod tests {
    use super::super::{Ack, Packet, Properties, PropertyScope, Publish, ReasonCode, topic_name};
    use super::*;

    const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];

    /// What a broker makes of an outline, once it has checked the rest.
    fn outlined(bytes: &[u8], version: Version) -> Option<(Packet<'_>, usize)> {
        let Outline { qos, topic, properties, after_topic, payload, end } =
            Outline::of(bytes, version)?;
        let id = || PacketId::new(u16::from_be_bytes([bytes[after_topic], bytes[after_topic + 1]]));
        let publish = Publish {
            qos,
            topic: topic_name(topic)?,
            packet_id: (qos != Qos::AtMostOnce).then(|| id().unwrap()),
            properties: Properties::parse(properties, PropertyScope::Publish).ok()?,
            payload: &bytes[payload..end],
            ..Publish::default()
        };
        Some((Packet::Publish(publish), end))
    }

    #[test]
    fn an_outline_is_what_the_decoder_finds_and_the_encoder_writes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut found = 0;
        for _ in 0..20_000 {
            let version = random.choice(VERSIONS).unwrap();
            let qos = random.choice([Qos::AtMostOnce, Qos::AtLeastOnce]).unwrap();
            let (topic, payload) = ("é/a".repeat(random.usize(1..9)), vec![0; random.usize(..300)]);
            let user = [0x26, 0, 1, b'k', 0, 1, b'v'].repeat(random.usize(..3).pow(5));
            let publish = Publish {
                qos,
                topic: &topic,
                packet_id: PacketId::new(random.u16(1..3)).filter(|_| qos != Qos::AtMostOnce),
                properties: Properties::from_encoded(&user),
                payload: &payload,
                ..Publish::default()
            };
            let mut bytes = Vec::new();
            publish.encode(version, &mut bytes).unwrap();
            assert!(outlined(&bytes, version).is_some());

            let at = random.usize(..bytes.len().min(16));
            bytes[at] = random.choice([0, 1, b'#', 0x80, bytes[at] ^ 1, bytes[at] ^ 8]).unwrap();
            bytes.resize(bytes.len() + random.usize(..3) - 1, 0);
            if let Some((packet, len)) = outlined(&bytes, version) {
                assert_eq!(Packet::parse(&bytes, version), Ok(Some((packet, len))));
                let mut again = Vec::new();
                packet.encode(version, &mut again).unwrap();
                assert_eq!(again, bytes[..len]);
                found += 1;
            }
        }
        assert!((2_000..18_000).contains(&found), "{found}");
    }

    #[test]
    fn a_bare_puback_is_one_that_decodes_as_a_success() {
        for version in VERSIONS {
            for bits in 0..1 << 7 {
                let bit = |index: u8| bits >> index & 1;
                let bytes =
                    [0x40 | bit(0), 2 + bit(1) + 2 * bit(2), bit(3), bit(4), bit(5) << 7, bit(6)];
                let decoded = Packet::parse(&bytes, version).ok().flatten();
                match bare_puback(&bytes, version) {
                    Some((id, len)) => assert_eq!(
                        decoded,
                        Some((Packet::PubAck(Ack::new(id, ReasonCode::Success)), len))
                    ),
                    None => assert!(bytes[..2] != [0x40, 2] || decoded.is_none()),
                }
            }
        }
    }
}
