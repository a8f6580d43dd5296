//! Why a Kafka frame could not be read or written.

use super::MAX_FIELDS;

/// Why a frame was refused. Kafka has no reply for any of these: the connection ends.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a frame length of {0} is too small for a header")]
    BadLength(i32),
    #[error("a frame of {len} bytes is over the limit of {limit}")]
    TooLarge { len: usize, limit: usize },
    #[error("the frame ends inside its header")]
    Truncated,
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    #[error("version {version} of API key {api_key} is not supported")]
    UnsupportedVersion { api_key: i16, version: i16 },
    #[error("a count or length is larger than the frame can hold")]
    CountTooLarge,
    #[error("the message has more than {MAX_FIELDS} fields")]
    TooManyFields,
    #[error("the message is malformed: {0}")]
    Malformed(String),
}

/// Why a message could not be written. The output is left as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("a frame or one of its fields is too large for its length prefix")]
    TooLarge,
    #[error("the message cannot be written in version {version}: {reason}")]
    Unrepresentable { version: i16, reason: String },
}
