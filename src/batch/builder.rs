//! Builds a batch at the end of a buffer that the caller owns.

use super::edit::{put, seal};
use super::header::{MAGIC, NO_LEADER_EPOCH, at, attribute};
use super::record::encode_record_head;
use super::{Compression, HEADER_LEN, Header, NO_TIMESTAMP, Offset, Source, encode_record};

/// The idempotent producer of a batch, and the sequence number of the batch's first record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

impl Producer {
    const NONE: Producer = Producer { id: -1, epoch: -1, base_sequence: -1 };
}

/// A batch in the making. It does not borrow its buffer, so both can live in one struct; every call
/// must be given that buffer, with nothing else appended since [`begin`](Self::begin).
///
/// Only compression allocates, apart from the buffer's own growth.
#[derive(Debug)]
#[must_use = "the buffer holds no valid batch until `finish` is called"]
pub struct BatchBuilder {
    start: usize,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    producer: Producer,
    attributes: u16,
    compression: Compression,
}

impl BatchBuilder {
    /// Starts a batch at the end of `out`.
    pub fn begin(out: &mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_LEN]);
        BatchBuilder {
            start,
            count: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer: Producer::NONE,
            attributes: 0,
            compression: Compression::None,
        }
    }

    pub fn with_producer(self, producer: Producer) -> Self {
        BatchBuilder { producer, ..self }
    }

    pub fn with_compression(self, compression: Compression) -> Self {
        BatchBuilder { compression, ..self }
    }

    pub fn with_source(self, source: Source) -> Self {
        BatchBuilder { attributes: source.mark(self.attributes), ..self }
    }

    /// Marks the batch as part of its producer's open transaction.
    pub fn transactional(self) -> Self {
        BatchBuilder { attributes: self.attributes | attribute::TRANSACTIONAL, ..self }
    }

    /// Marks the batch as holding a transaction's marker.
    pub fn control(self) -> Self {
        BatchBuilder { attributes: self.attributes | attribute::CONTROL, ..self }
    }

    /// Appends a record at the next offset. `timestamp` is in ms since the epoch.
    pub fn push<'h>(
        &mut self,
        out: &mut Vec<u8>,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>, IntoIter: Clone>,
    ) {
        let (offset_delta, timestamp_delta) = self.place(timestamp);
        encode_record(out, offset_delta, timestamp_delta, key, value, headers);
    }

    /// Appends a record whose body [`encode_record_body`](super::encode_record_body) wrote.
    pub fn push_body(&mut self, out: &mut Vec<u8>, timestamp: i64, body: &[u8]) {
        let (offset_delta, timestamp_delta) = self.place(timestamp);
        let (attributes, contents) = body.split_first().expect("a body begins with its attributes");
        encode_record_head(out, *attributes, offset_delta, timestamp_delta, contents.len());
        out.extend_from_slice(contents);
    }

    /// Counts one more record, and returns its offset and timestamp deltas.
    fn place(&mut self, timestamp: i64) -> (i32, i64) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        (self.count - 1, timestamp.wrapping_sub(self.base_timestamp))
    }

    /// The number of records pushed.
    pub fn count(&self) -> i32 {
        self.count
    }

    /// Where in the buffer the batch begins.
    pub fn start(&self) -> usize {
        self.start
    }

    /// Writes the header. The batch then runs from [`start`](Self::start) to the end of `out`.
    pub fn finish(self, out: &mut Vec<u8>, base_offset: Offset) {
        let header = &mut out[self.start..];
        put(header, at::BASE_OFFSET, base_offset.0.to_be_bytes());
        put(header, at::LEADER_EPOCH, NO_LEADER_EPOCH.to_be_bytes());
        put(header, at::MAGIC, [MAGIC]);
        put(header, at::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        put(header, at::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        put(header, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(header, at::PRODUCER_ID, self.producer.id.to_be_bytes());
        put(header, at::PRODUCER_EPOCH, self.producer.epoch.to_be_bytes());
        put(header, at::BASE_SEQUENCE, self.producer.base_sequence.to_be_bytes());
        put(header, at::RECORD_COUNT, self.count.to_be_bytes());
        seal(out, self.start, self.attributes, self.compression);
    }
}
