//! Frame headers, masking, and the body of a close frame (RFC 6455, section 5).

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const OPCODE: u8 = 0x0f;
const MASKED: u8 = 0x80;
/// The longest length that the second byte holds itself, and so the longest control frame.
const LONGEST_SHORT: u8 = 125;
const LEN_IN_2_BYTES: u8 = 126;
const LEN_IN_8_BYTES: u8 = 127;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    const ALL: [Self; 6] =
        [Self::Continuation, Self::Text, Self::Binary, Self::Close, Self::Ping, Self::Pong];

    pub fn is_control(self) -> bool {
        matches!(self, Self::Close | Self::Ping | Self::Pong)
    }
}

/// Why a WebSocket closes (section 7.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(u16);

impl Status {
    pub const NORMAL: Self = Self(1000);
    pub const GOING_AWAY: Self = Self(1001);
    pub const PROTOCOL_ERROR: Self = Self(1002);
    pub const UNSUPPORTED_DATA: Self = Self(1003);
    pub const INVALID_DATA: Self = Self(1007);
    pub const POLICY_VIOLATION: Self = Self(1008);

    /// From the payload of a close frame, which may be empty (section 5.5.1).
    pub fn decode(payload: &[u8]) -> Result<Option<Self>, FrameError> {
        let Some((code, reason)) = payload.split_first_chunk() else {
            return if payload.is_empty() { Ok(None) } else { Err(FrameError::BadStatus) };
        };
        match u16::from_be_bytes(*code) {
            code @ (1000..=1003 | 1007..=1014 | 3000..=4999) => {
                str::from_utf8(reason).map(|_| Some(Self(code))).map_err(|_| FrameError::BadReason)
            }
            _ => Err(FrameError::BadStatus),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a WebSocket frame has a reserved bit set")]
    ReservedBit,
    #[error("a WebSocket frame has an unknown opcode")]
    UnknownOpcode,
    #[error("a WebSocket frame is not masked")]
    Unmasked,
    #[error("a WebSocket frame's length has its top bit set")]
    BadLength,
    #[error("a WebSocket control frame is fragmented, or longer than 125 bytes")]
    BadControl,
    #[error("a WebSocket fragment is out of sequence")]
    OutOfSequence,
    #[error("a WebSocket frame is text, and only binary ones are allowed")]
    Text,
    #[error("a WebSocket close frame has an invalid status")]
    BadStatus,
    #[error("a WebSocket close frame's reason is not UTF-8")]
    BadReason,
}

impl FrameError {
    pub fn status(self) -> Status {
        match self {
            Self::Text => Status::UNSUPPORTED_DATA,
            Self::BadReason => Status::INVALID_DATA,
            _ => Status::PROTOCOL_ERROR,
        }
    }
}

/// A masking key, turned so that its first byte belongs to the payload's next one (section 5.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mask([u8; 4]);

impl Mask {
    /// Appends the next part of a payload to `out`, unmasked.
    pub fn unmask(&mut self, masked: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(masked);
        // Whole words, so that the loop is vectorised.
        let (words, tail) = out[start..].as_chunks_mut();
        let key = u32::from_ne_bytes(self.0);
        words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ key).to_ne_bytes());
        tail.iter_mut().zip(self.0).for_each(|(byte, key)| *byte ^= key);
        self.0.rotate_left(tail.len());
    }
}

/// The header of a client's frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    pub is_final: bool,
    pub payload_len: u64,
    pub mask: Mask,
}

impl Header {
    pub const LONGEST: usize = 14;

    /// The header that `input` begins, and its length, once all of it has come.
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, FrameError> {
        let [first, second, rest @ ..] = input else { return Ok(None) };
        let opcode = Opcode::ALL.into_iter().find(|opcode| *opcode as u8 == first & OPCODE);
        let opcode = opcode.ok_or(FrameError::UnknownOpcode)?;
        let (is_final, short_len) = (first & FINAL != 0, second & !MASKED);
        if first & RESERVED != 0 {
            return Err(FrameError::ReservedBit);
        } else if second & MASKED == 0 {
            return Err(FrameError::Unmasked);
        } else if opcode.is_control() && (!is_final || short_len > LONGEST_SHORT) {
            return Err(FrameError::BadControl);
        }
        let measured = match short_len {
            LEN_IN_2_BYTES => {
                rest.split_first_chunk().map(|(len, rest)| (u16::from_be_bytes(*len).into(), rest))
            }
            LEN_IN_8_BYTES => {
                rest.split_first_chunk().map(|(len, rest)| (u64::from_be_bytes(*len), rest))
            }
            len => Some((len.into(), rest)),
        };
        let Some((payload_len, rest)) = measured else { return Ok(None) };
        if payload_len.leading_zeros() == 0 {
            return Err(FrameError::BadLength);
        }
        Ok(rest.split_first_chunk().map(|(key, rest)| {
            (Self { opcode, is_final, payload_len, mask: Mask(*key) }, input.len() - rest.len())
        }))
    }
}

/// The header of a server's frame that is a whole message.
pub fn encode_header(opcode: Opcode, payload_len: usize, out: &mut Vec<u8>) {
    out.push(FINAL | opcode as u8);
    if payload_len <= LONGEST_SHORT.into() {
        out.push(payload_len as u8);
    } else if let Ok(len) = u16::try_from(payload_len) {
        out.push(LEN_IN_2_BYTES);
        out.extend(len.to_be_bytes());
    } else {
        out.push(LEN_IN_8_BYTES);
        out.extend((payload_len as u64).to_be_bytes());
    }
}

pub fn encode_close(status: Option<Status>, out: &mut Vec<u8>) {
    let code = status.map(|Status(code)| code.to_be_bytes());
    let payload = code.as_slice().as_flattened();
    encode_header(Opcode::Close, payload.len(), out);
    out.extend_from_slice(payload);
}
