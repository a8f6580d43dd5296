//! Why bytes are not AMQP, and the condition that tells the peer so.

use super::{Condition, Descriptor, MAX_DEPTH};

/// Bytes that break the specification. The text suits an error's description.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a frame of {0} bytes is shorter than its own header")]
    FrameTooShort(u32),
    #[error("data offset {0} is outside its frame's body")]
    InvalidDataOffset(u8),
    #[error("frame type {0} is neither AMQP nor SASL")]
    UnknownFrameType(u8),
    #[error("a SASL frame is empty")]
    EmptySaslFrame,
    #[error("a size or count is larger than the bytes that are there")]
    Truncated,
    #[error("bytes follow the last value")]
    TrailingBytes,
    #[error("{0:#04x} is not a format code")]
    UnknownFormat(u8),
    #[error("format code {0:#04x} is not of the type that belongs there")]
    WrongType(u8),
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("an array claims far more elements than it has bytes")]
    TooManyElements,
    #[error("a map has a key with no value")]
    OddMap,
    #[error("a string or symbol is not UTF-8")]
    InvalidText,
    #[error("a value is outside the range of its type")]
    OutOfRange,
    #[error("a descriptor is unknown, or is not a simple value")]
    UnknownDescriptor,
    #[error("{0} does not belong there")]
    Unexpected(Descriptor),
    #[error("{0} lacks its mandatory field {1}")]
    MissingField(Descriptor, &'static str),
    #[error("{0} has a key of the wrong type")]
    InvalidKey(Descriptor),
    #[error("message section {0} is repeated or out of order")]
    MisplacedSection(Descriptor),
}

impl DecodeError {
    /// The condition to close, or reject, with.
    pub const fn condition(self) -> Condition<'static> {
        match self {
            Self::FrameTooShort(_)
            | Self::InvalidDataOffset(_)
            | Self::UnknownFrameType(_)
            | Self::EmptySaslFrame => Condition::FramingError,
            Self::MissingField(..) | Self::OutOfRange => Condition::InvalidField,
            _ => Condition::DecodeError,
        }
    }
}
