//! What a connection's bytes are cut into: protocol headers (section 2.2) and frames (2.3).

use super::writer::wide;
use super::{
    Attach, Begin, Close, DecodeError, Detach, Disposition, Encode, End, Flow, Open, Performative,
    SaslChallenge, SaslFrame, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse, Transfer,
};

/// The frame size that every peer accepts, and the limit until open has been exchanged.
pub const MIN_MAX_FRAME_SIZE: u32 = 512;

/// A frame with no body, which keeps an idle connection alive.
pub const EMPTY_FRAME: [u8; FrameHeader::LEN] =
    [0, 0, 0, FrameHeader::LEN as u8, PLAIN_DATA_OFFSET, FrameKind::Amqp as u8, 0, 0];

/// A data offset counts in words of this many bytes.
const WORD: usize = 4;
/// The data offset of a frame with no extended header.
const PLAIN_DATA_OFFSET: u8 = 2;

/// The first bytes that a peer sends, and sends again after each security layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProtocolHeader {
    Amqp,
    /// A request to start TLS within AMQP (section 5.2).
    Tls,
    Sasl,
    /// AMQP 0-8, 0-9, 0-9-1 or 0-10, which share only a name with this protocol.
    Legacy,
    /// `AMQP`, and then a protocol id or version that is not known.
    UnknownVersion,
    /// A TLS handshake record: the client took this for a TLS port.
    TlsHandshake,
    /// Some other protocol.
    Foreign,
}

impl ProtocolHeader {
    pub const LEN: usize = 8;
    pub const AMQP: [u8; Self::LEN] = *b"AMQP\x00\x01\x00\x00";
    pub const TLS: [u8; Self::LEN] = *b"AMQP\x02\x01\x00\x00";
    pub const SASL: [u8; Self::LEN] = *b"AMQP\x03\x01\x00\x00";

    /// Names the protocol that `bytes` begins, or gives `None` if more must come first.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        const TLS_HANDSHAKE_RECORD: u8 = 0x16;
        if bytes.first() == Some(&TLS_HANDSHAKE_RECORD) {
            return Some(Self::TlsHandshake);
        }
        if bytes.iter().zip(b"AMQP").any(|(found, expected)| found != expected) {
            return Some(Self::Foreign);
        }
        Some(match *bytes.first_chunk()? {
            Self::AMQP => Self::Amqp,
            Self::TLS => Self::Tls,
            Self::SASL => Self::Sasl,
            [.., 0, 0, 9, 1] | [.., 1, 1, _, _] => Self::Legacy,
            _ => Self::UnknownVersion,
        })
    }
}

/// The layer that a frame belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Amqp = 0,
    Sasl = 1,
}

/// The first eight bytes of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameHeader {
    size: u32,
    data_offset: u8,
    pub kind: FrameKind,
    /// Means nothing in a SASL frame.
    pub channel: u16,
}

impl FrameHeader {
    pub const LEN: usize = 8;

    /// Reads the header at the start of `bytes`, or gives `None` if not all of it has come.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        let Some(&[a, b, c, d, data_offset, kind, high, low]) = bytes.first_chunk() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes([a, b, c, d]);
        if (size as usize) < Self::LEN {
            return Err(DecodeError::FrameTooShort(size));
        }
        if !(Self::LEN..=size as usize).contains(&(usize::from(data_offset) * WORD)) {
            return Err(DecodeError::InvalidDataOffset(data_offset));
        }
        let known = [FrameKind::Amqp, FrameKind::Sasl].into_iter().find(|&k| k as u8 == kind);
        let kind = known.ok_or(DecodeError::UnknownFrameType(kind))?;
        Ok(Some(Self { size, data_offset, kind, channel: u16::from_be_bytes([high, low]) }))
    }

    /// The length that the peer claims for the whole frame, which is what `max-frame-size` limits.
    #[inline]
    pub const fn frame_len(self) -> usize {
        self.size as usize
    }

    /// The body within the bytes that this header was parsed from, once all of it has come.
    #[inline]
    pub fn body(self, bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(usize::from(self.data_offset) * WORD..self.frame_len())
    }
}

/// A decoded frame.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a box would be an allocation")]
pub enum Frame<'a> {
    /// A sign of life.
    Empty,
    Amqp {
        channel: u16,
        performative: Performative<'a>,
        payload: &'a [u8],
    },
    Sasl(SaslFrame<'a>),
}

impl<'a> Frame<'a> {
    /// Decodes the body that belongs to `header`.
    #[inline]
    pub fn decode(header: FrameHeader, body: &'a [u8]) -> Result<Self, DecodeError> {
        match header.kind {
            FrameKind::Amqp if body.is_empty() => Ok(Self::Empty),
            FrameKind::Amqp => {
                let (performative, payload) = Performative::decode(body)?;
                Ok(Self::Amqp { channel: header.channel, performative, payload })
            }
            FrameKind::Sasl => SaslFrame::decode(body).map(Self::Sasl),
        }
    }

    /// Decodes the frame at the start of `bytes` and gives its length, once all of it has come.
    /// This sets no limit on size; a reader that needs one starts with [`FrameHeader::parse`].
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Option<(Self, usize)>, DecodeError> {
        let Some(header) = FrameHeader::parse(bytes)? else { return Ok(None) };
        let Some(body) = header.body(bytes) else { return Ok(None) };
        Ok(Some((Self::decode(header, body)?, header.frame_len())))
    }

    /// Appends the frame.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Empty => out.extend_from_slice(&EMPTY_FRAME),
            Self::Amqp { channel, performative, payload } => {
                performative.encode_head(*channel, payload.len(), out);
                out.extend_from_slice(payload);
            }
            Self::Sasl(body) => body.encode_frame(0, out),
        }
    }
}

/// A performative or a SASL frame's body.
pub trait FrameBody: Encode {
    const KIND: FrameKind;

    /// Appends a whole frame with no payload. A SASL frame's channel is zero.
    #[inline]
    fn encode_frame(&self, channel: u16, out: &mut Vec<u8>) {
        self.encode_head(channel, 0, out);
    }

    /// Appends a frame up to its payload. Exactly `payload_len` bytes must follow it.
    #[inline]
    fn encode_head(&self, channel: u16, payload_len: usize, out: &mut Vec<u8>) {
        let start = out.len();
        let [high, low] = channel.to_be_bytes();
        out.extend_from_slice(&[0, 0, 0, 0, PLAIN_DATA_OFFSET, Self::KIND as u8, high, low]);
        self.encode(out);
        set_size(&mut out[start..], payload_len);
    }
}

#[inline]
fn set_size(head: &mut [u8], payload_len: usize) {
    let size = wide(head.len() + payload_len);
    head[..size.len()].copy_from_slice(&size);
}

macro_rules! frame_bodies {
    ($kind:ident: $($body:ident),*) => {
        $(impl FrameBody for $body<'_> {
            const KIND: FrameKind = FrameKind::$kind;
        })*
    };
}

frame_bodies!(Amqp: Performative, Open, Begin, Attach, Detach, End, Close);
frame_bodies!(Amqp: Flow, Transfer, Disposition);
frame_bodies!(Sasl: SaslFrame, SaslMechanisms, SaslInit, SaslChallenge, SaslResponse, SaslOutcome);

impl Transfer<'_> {
    /// Appends the head of a frame that carries as many of a message's `remaining` bytes as
    /// `max_frame_size` allows, with `more` set if that is not all of them. Gives how many it
    /// carries; exactly those must follow it.
    ///
    /// With no `state`, a head is far shorter than [`MIN_MAX_FRAME_SIZE`], so some always fit.
    #[inline]
    pub fn encode_part(
        &self,
        channel: u16,
        remaining: usize,
        max_frame_size: u32,
        out: &mut Vec<u8>,
    ) -> usize {
        let start = out.len();
        let room = |out: &[u8]| (max_frame_size as usize).saturating_sub(out.len() - start);
        self.encode_head(channel, 0, out);
        if remaining > room(out) {
            out.truncate(start);
            Self { more: true, ..*self }.encode_head(channel, 0, out);
        }
        let carried = remaining.min(room(out));
        set_size(&mut out[start..], carried);
        carried
    }
}
