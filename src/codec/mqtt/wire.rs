//! The data representations of section 1.5: integers, strings and binary data.
//!
//! Every read is checked against the bytes that are there.

use super::{DecodeError, EncodeError, PacketId, topic};

/// The longest string or binary field, in bytes.
pub const MAX_STRING_LEN: usize = u16::MAX as usize;
/// The largest variable byte integer, and so the longest packet body.
pub const MAX_REMAINING_LEN: usize = (1 << 28) - 1;

pub(super) const MAX_VARINT_LEN: usize = 4;
const CONTINUES: u8 = 0x80;

/// The unread part of a packet body.
#[derive(Debug, Clone, Copy)]
pub struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn finish(self) -> Result<(), DecodeError> {
        if self.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..len).ok_or(DecodeError::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub(super) fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(super) fn u16(&mut self) -> Result<u16, DecodeError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    /// A variable byte integer in its shortest form (MQTT-1.5.5-1).
    #[inline]
    pub(super) fn varint(&mut self) -> Result<u32, DecodeError> {
        let (value, len) = parse_varint(self.0)?.ok_or(DecodeError::Truncated)?;
        if len != varint_len(value as usize) {
            return Err(DecodeError::OverlongInteger);
        }
        self.take(len)?;
        Ok(value)
    }

    #[inline]
    pub(super) fn packet_id(&mut self) -> Result<PacketId, DecodeError> {
        PacketId::new(self.u16()?).ok_or(DecodeError::ZeroPacketId)
    }

    #[inline]
    pub(super) fn binary(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = self.u16()?;
        self.take(usize::from(len))
    }

    /// UTF-8 with no null character (MQTT-1.5.4-1, MQTT-1.5.4-2).
    #[inline]
    pub(super) fn string(&mut self) -> Result<&'a str, DecodeError> {
        let bytes = self.binary()?;
        if topic::contains_any(bytes, [0]) {
            return Err(DecodeError::InvalidString);
        }
        utf8(bytes)
    }

    /// A string with no wildcard (MQTT-3.3.2-2). It may be empty.
    #[inline]
    pub(super) fn topic(&mut self) -> Result<&'a str, DecodeError> {
        let bytes = self.binary()?;
        let name = utf8(bytes)?;
        if !topic::contains_any(bytes, topic::NOT_IN_TOPIC) {
            Ok(name)
        } else if bytes.contains(&0) {
            Err(DecodeError::InvalidString)
        } else {
            Err(DecodeError::WildcardInTopic)
        }
    }
}

/// Both validators that this chooses between, by length, skip ASCII a word or a vector at a time.
#[inline]
fn utf8(bytes: &[u8]) -> Result<&str, DecodeError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| DecodeError::InvalidString)
}

/// A variable byte integer and its length, or `None` if `bytes` ends before it does.
#[inline]
pub(super) fn parse_varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, DecodeError> {
    let mut value = 0;
    for index in 0..MAX_VARINT_LEN {
        let Some(&byte) = bytes.get(index) else { return Ok(None) };
        value |= u32::from(byte & !CONTINUES) << (7 * index);
        if byte & CONTINUES == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    Err(DecodeError::OverlongInteger)
}

#[inline]
pub(super) const fn varint_len(value: usize) -> usize {
    match value {
        0..0x80 => 1,
        0x80..0x4000 => 2,
        0x4000..0x20_0000 => 3,
        _ => MAX_VARINT_LEN,
    }
}

#[inline]
pub(super) fn put_varint(out: &mut Vec<u8>, mut value: usize) -> Result<(), EncodeError> {
    if value > MAX_REMAINING_LEN {
        return Err(EncodeError::TooLarge);
    }
    while value >= usize::from(CONTINUES) {
        out.push(value as u8 | CONTINUES);
        value >>= 7;
    }
    out.push(value as u8);
    Ok(())
}

#[inline]
pub(super) fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), EncodeError> {
    let len = u16::try_from(bytes.len()).map_err(|_| EncodeError::FieldTooLong)?;
    out.extend_from_slice(&len.to_be_bytes());
    out.extend_from_slice(bytes);
    Ok(())
}

/// Runs `write`, and takes back what it appended if it fails.
#[inline]
pub(super) fn all_or_nothing<T>(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<T, EncodeError>,
) -> Result<T, EncodeError> {
    let start = out.len();
    write(out).inspect_err(|_| out.truncate(start))
}

/// Appends a packet whose length is known only once `body` has been written.
pub(super) fn put_packet(
    out: &mut Vec<u8>,
    first_byte: u8,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    all_or_nothing(out, |out| {
        out.push(first_byte);
        let start = out.len();
        body(out)?;
        let len = out.len() - start;
        put_varint(out, len)?;
        out[start..].rotate_right(varint_len(len));
        Ok(())
    })
}
