//! Kafka's framing, for a broker and for a client, over the messages of the kafka-protocol crate.
//!
//! A frame is a 32-bit length, a header and a message; here "frame" always includes the length.
//! Bytes from a peer must be decoded through this module and never by the crate directly, which
//! believes the counts on the wire. Decoded strings and records are slices of the frame.

mod error;
mod fetch;
mod frame;
mod guard;

pub use error::{DecodeError, EncodeError};
pub use fetch::{
    AbortedTransaction, FETCH_VERSIONS, FetchReply, FetchedPartition, FetchedTopic, Splice,
    encode_fetch_response,
};
pub use frame::{
    LENGTH_PREFIX_LEN, RequestHeader, decode_request, decode_request_header, decode_response,
    encode_request, encode_response, frame_len,
};
pub use guard::MAX_FIELDS;
pub use kafka_protocol::protocol::{Encodable, HeaderVersion, Message, Request, StrBytes};
pub use kafka_protocol::{ResponseError, messages};

#[cfg(test)]
mod tests;
