//! One record: read in place, and appended to a buffer.
//!
//! A record is checked in full, headers included, before it is handed out, so nothing that reads a
//! [`Record`] can fail.

use super::{BatchError, BatchHeader, Offset, TimestampType, varint};

/// Kafka defines no bit of a record's attributes.
const NO_ATTRIBUTES: u8 = 0;

/// A header's name, and its value unless that is null.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A well-formed record.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// In ms since the epoch: the broker's time if the batch has log-append time.
    pub timestamp: i64,
    pub attributes: u8,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: Headers<'a>,
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads what [`bytes`](Self::bytes) gave. Without its batch, the offset and the timestamp are
    /// only deltas.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (base_offset, append_time) = (Offset(0), None);
        Records { rest: bytes, left: 1, base_offset, base_timestamp: 0, append_time }.take_record()
    }

    /// The headers in their order, duplicates included.
    pub fn headers(&self) -> Headers<'a> {
        self.headers.clone()
    }

    /// The record as it is encoded, with its length prefix and uncompressed.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

/// A copy of a record, which outlives its batch.
#[derive(Debug)]
pub struct OwnedRecord {
    offset: Offset,
    timestamp: i64,
    bytes: Box<[u8]>,
}

impl OwnedRecord {
    pub fn of(record: &Record<'_>) -> Self {
        Self { offset: record.offset, timestamp: record.timestamp, bytes: record.bytes.into() }
    }

    pub fn record(&self) -> Record<'_> {
        let record = Record::parse(&self.bytes).expect("it was well-formed when it was copied");
        Record { offset: self.offset, timestamp: self.timestamp, ..record }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// The headers of one record.
#[derive(Clone, Debug)]
pub struct Headers<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.left = self.left.checked_sub(1)?;
        take_header(&mut self.rest)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Headers<'_> {}

#[inline]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    Some((varint::take_bytes(input)?, varint::take_nullable(input)?))
}

/// The records of one batch, whose offsets may have gaps. An error is the last item; bytes that
/// end before or after the declared count are [`BatchError::CountMismatch`].
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    left: u32,
    base_offset: Offset,
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl<'a> Records<'a> {
    pub(super) fn new(header: &BatchHeader<'_>, plain: &'a [u8]) -> Result<Self, BatchError> {
        let count = header.record_count().try_into().map_err(|_| BatchError::CountMismatch)?;
        Ok(Self::resume(header, plain, count))
    }

    /// Goes on from what [`remaining`](Self::remaining) gave.
    pub(super) fn resume(header: &BatchHeader<'_>, rest: &'a [u8], left: u32) -> Self {
        let stamped = header.timestamp_type() == TimestampType::LogAppendTime;
        Records {
            rest,
            left,
            base_offset: header.base_offset(),
            base_timestamp: header.base_timestamp(),
            append_time: stamped.then(|| header.max_timestamp()),
        }
    }

    /// The records not yet given, uncompressed, and their number.
    pub(super) fn remaining(&self) -> (&'a [u8], u32) {
        (self.rest, self.left)
    }

    #[inline]
    fn take_record(&mut self) -> Option<Record<'a>> {
        let start = self.rest;
        let body = &mut varint::take_bytes(&mut self.rest)?;
        let attributes = *body.split_off_first()?;
        let created = self.base_timestamp.wrapping_add(varint::take_i64(body)?);
        let offset = self.base_offset + i64::from(varint::take_i32(body)?);
        let key = varint::take_nullable(body)?;
        let value = varint::take_nullable(body)?;
        let header_count = usize::try_from(varint::take_i32(body)?).ok()?;
        let headers = Headers { rest: body, left: header_count };
        for _ in 0..header_count {
            take_header(body)?;
        }
        let bytes = &start[..start.len() - self.rest.len()];
        let timestamp = self.append_time.unwrap_or(created);
        body.is_empty().then_some(Record {
            offset,
            timestamp,
            attributes,
            key,
            value,
            headers,
            bytes,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let error = match (self.left, self.rest) {
            (0, []) => return None,
            (0, _) | (_, []) => BatchError::CountMismatch,
            _ => match self.take_record() {
                Some(record) => {
                    self.left -= 1;
                    return Some(Ok(record));
                }
                None => BatchError::MalformedRecord,
            },
        };
        (self.left, self.rest) = (0, &[]);
        Some(Err(error))
    }
}

/// Appends one record. `headers` is walked twice, since a record begins with its length.
pub fn encode_record<'h>(
    out: &mut Vec<u8>,
    offset_delta: i32,
    timestamp_delta: i64,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
) {
    let headers = headers.into_iter();
    let (header_count, headers_len) =
        headers.clone().fold((0, 0), |(count, len), (name, value)| {
            (count + 1, len + varint::nullable_len(Some(name)) + varint::nullable_len(value))
        });
    let body_len = varint::nullable_len(key)
        + varint::nullable_len(value)
        + varint::len(header_count)
        + headers_len;
    encode_record_head(out, NO_ATTRIBUTES, offset_delta, timestamp_delta, body_len);
    encode_contents(out, key, value, headers);
}

/// Appends the part of a record that does not depend on its place in a batch. Its first byte
/// is the record's attributes, which the caller may then set.
pub fn encode_record_body<'h>(
    out: &mut Vec<u8>,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
) {
    out.push(NO_ATTRIBUTES);
    encode_contents(out, key, value, headers);
}

fn encode_contents<'h>(
    out: &mut Vec<u8>,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
) {
    let headers = headers.into_iter();
    varint::put_nullable(out, key);
    varint::put_nullable(out, value);
    varint::put(out, headers.clone().count() as i64);
    for (name, value) in headers {
        varint::put_nullable(out, Some(name));
        varint::put_nullable(out, value);
    }
}

/// Appends what comes before a record's key, value and headers, which take `body_len` bytes.
pub(super) fn encode_record_head(
    out: &mut Vec<u8>,
    attributes: u8,
    offset_delta: i32,
    timestamp_delta: i64,
    body_len: usize,
) {
    let len = size_of_val(&attributes)
        + varint::len(timestamp_delta)
        + varint::len(offset_delta.into())
        + body_len;
    out.reserve(varint::len(len as i64) + len);
    varint::put(out, len as i64);
    out.push(attributes);
    varint::put(out, timestamp_delta);
    varint::put(out, offset_delta.into());
}
