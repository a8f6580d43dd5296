//! Frames and their headers: requests and responses, in both directions.

use std::fmt::Display;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{self, ApiKey, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use super::guard::{self, Encoding};
use super::{DecodeError, EncodeError};

/// The bytes that give a frame's length, and that the length does not count.
pub const LENGTH_PREFIX_LEN: usize = 4;
/// The smallest header is a response's: a correlation id.
const MIN_HEADER_LEN: i32 = 4;
/// The version of the request header that goes with every flexible version of a request.
const FLEXIBLE_REQUEST_HEADER: i16 = 2;

/// What precedes every request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: ApiKey,
    /// As the client sent it: it may be one that nobody supports.
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<StrBytes>,
}

/// The length of the frame that opens `input`, prefix included, as soon as the prefix has come.
/// The rest may not have. `limit` bounds the length without its prefix, as in Kafka.
pub fn frame_len(input: &[u8], limit: usize) -> Result<Option<usize>, DecodeError> {
    let Some(&prefix) = input.first_chunk() else { return Ok(None) };
    match i32::from_be_bytes(prefix) {
        len @ ..MIN_HEADER_LEN => Err(DecodeError::BadLength(len)),
        len if len as usize > limit => Err(DecodeError::TooLarge { len: len as usize, limit }),
        len => Ok(Some(LENGTH_PREFIX_LEN + len as usize)),
    }
}

/// Splits one whole frame into its header, and the body to give to [`decode_request`].
pub fn decode_request_header(frame: Bytes) -> Result<(RequestHeader, Bytes), DecodeError> {
    let mut rest = after_prefix(frame)?;
    let &[key @ .., v0, v1] = rest.first_chunk::<4>().ok_or(DecodeError::Truncated)?;
    let (key, version) = (i16::from_be_bytes(key), i16::from_be_bytes([v0, v1]));
    let api_key = ApiKey::try_from(key).map_err(|_| DecodeError::UnknownApi(key))?;

    // No header has an `int32` count, so a correlation id of any size needs no second look.
    let header_version = api_key.request_header_version(version);
    let (header, len) = guard::decode(&rest, header_version, Encoding::Flexible)?;
    let messages::RequestHeader { correlation_id, client_id, .. } = header;
    rest.advance(len);
    Ok((RequestHeader { api_key, version, correlation_id, client_id }, rest))
}

/// Decodes a request's body, in memory bounded by its length and by [`MAX_FIELDS`](super::MAX_FIELDS).
///
/// Bytes after the message are ignored, as Kafka ignores them: some clients leave padding there.
pub fn decode_request<T: Request>(body: Bytes, version: i16) -> Result<T, DecodeError> {
    Ok(guard::decode(&body, version, encoding::<T>(version)?)?.0)
}

/// Decodes the whole frame that answers a request `T`, into its correlation id and its message.
pub fn decode_response<T: Request>(
    frame: Bytes,
    version: i16,
) -> Result<(i32, T::Response), DecodeError> {
    let encoding = encoding::<T>(version)?;
    let mut rest = after_prefix(frame)?;
    let header_version = T::Response::header_version(version);
    let (header, len) = guard::decode::<ResponseHeader>(&rest, header_version, Encoding::Flexible)?;
    rest.advance(len);
    Ok((header.correlation_id, guard::decode(&rest, version, encoding)?.0))
}

/// Appends a whole request frame.
pub fn encode_request<T: Request>(
    out: &mut Vec<u8>,
    correlation_id: i32,
    client_id: Option<StrBytes>,
    version: i16,
    request: &T,
) -> Result<(), EncodeError> {
    let header = messages::RequestHeader::default()
        .with_request_api_key(T::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(client_id);
    encode_message(out, &header, version, request)
}

/// Appends a whole response frame.
///
/// Fails if `response` sets a field that `version` lacks and whose schema does not call it ignorable.
pub fn encode_response<T: Encodable + HeaderVersion>(
    out: &mut Vec<u8>,
    correlation_id: i32,
    version: i16,
    response: &T,
) -> Result<(), EncodeError> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    encode_message(out, &header, version, response)
}

fn encode_message<T: Encodable + HeaderVersion>(
    out: &mut Vec<u8>,
    header: &impl Encodable,
    version: i16,
    message: &T,
) -> Result<(), EncodeError> {
    write_frame(out, 0, |out| {
        header
            .encode(out, T::header_version(version))
            .and_then(|()| message.encode(out, version))
            .map_err(|reason| unrepresentable(version, reason))
    })
}

/// Appends what `write` appends, behind a length that also counts `spliced_len` bytes sent from
/// elsewhere.
pub(super) fn write_frame(
    out: &mut Vec<u8>,
    spliced_len: usize,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    let start = out.len();
    let body = start + LENGTH_PREFIX_LEN;
    out.resize(body, 0);
    let len = write(out)
        .and_then(|()| i32::try_from(out.len() - body + spliced_len).or(Err(EncodeError::TooLarge)))
        .inspect_err(|_| out.truncate(start))?;
    out[start..body].copy_from_slice(&len.to_be_bytes());
    Ok(())
}

pub(super) fn unrepresentable(version: i16, reason: impl Display) -> EncodeError {
    EncodeError::Unrepresentable { version, reason: reason.to_string() }
}

fn after_prefix(mut frame: Bytes) -> Result<Bytes, DecodeError> {
    frame.try_get_i32().or(Err(DecodeError::Truncated))?;
    Ok(frame)
}

/// A request and its response become flexible in the same version.
fn encoding<T: Request>(version: i16) -> Result<Encoding, DecodeError> {
    if !(T::VERSIONS.min..=T::VERSIONS.max).contains(&version) {
        Err(DecodeError::UnsupportedVersion { api_key: T::KEY, version })
    } else if T::header_version(version) >= FLEXIBLE_REQUEST_HEADER {
        Ok(Encoding::Flexible)
    } else {
        Ok(Encoding::Classic)
    }
}
