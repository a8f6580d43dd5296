//! The Fetch response, written around its records instead of copying them.
//!
//! The framing goes into a buffer, and each chunk of records is reported with the place in that
//! buffer where it belongs, so that one vectored send puts them together.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use super::EncodeError;
use super::frame::{unrepresentable, write_frame};

/// The versions that [`encode_fetch_response`] writes.
pub const FETCH_VERSIONS: RangeInclusive<i16> = 4..=16;

/// The first version with each feature.
mod since {
    pub const LOG_START_OFFSET: i16 = 5;
    pub const SESSIONS: i16 = 7;
    pub const READ_REPLICA: i16 = 11;
    pub const FLEXIBLE: i16 = 12;
    pub const TOPIC_IDS: i16 = 13;
}

const NO_ERROR: i16 = 0;
const NO_READ_REPLICA: i32 = -1;
const NO_TAGGED_FIELDS: u8 = 0;
const UNKNOWN_OFFSET: i64 = -1;
const VARINT_MORE: u8 = 0x80;

/// A Fetch response. Fields that the version lacks are left out.
#[derive(Clone, Debug, Default)]
pub struct FetchReply {
    pub throttle_time_ms: i32,
    pub error: Option<ResponseError>,
    /// Zero tells the client that the broker keeps no fetch session.
    pub session_id: i32,
    pub topics: Vec<FetchedTopic>,
}

/// One topic of a [`FetchReply`], known by its name up to version 12 and by its id after.
#[derive(Clone, Debug, Default)]
pub struct FetchedTopic {
    pub name: TopicName,
    pub id: Uuid,
    pub partitions: Vec<FetchedPartition>,
}

/// One partition of a [`FetchedTopic`].
#[derive(Clone, Debug, Default)]
pub struct FetchedPartition {
    pub index: i32,
    pub error: Option<ResponseError>,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// Kafka sends null to a `read_uncommitted` consumer.
    pub aborted_transactions: Option<Vec<AbortedTransaction>>,
    /// Record batches end to end, cut anywhere. No chunks is sent as empty, never as null.
    pub records: Vec<Bytes>,
}

impl FetchedPartition {
    /// A partition that could not be read.
    pub fn failed(index: i32, error: ResponseError) -> Self {
        FetchedPartition {
            index,
            error: Some(error),
            high_watermark: UNKNOWN_OFFSET,
            last_stable_offset: UNKNOWN_OFFSET,
            log_start_offset: UNKNOWN_OFFSET,
            ..Self::default()
        }
    }

    pub fn records_len(&self) -> usize {
        self.records.iter().map(Bytes::len).sum()
    }
}

/// A transaction whose records a `read_committed` consumer must skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// A chunk of records, never empty, that is sent just before byte `at` of the framing buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Splice {
    pub at: usize,
    pub chunk: Bytes,
}

/// Appends a response frame to `out` without its records, and those to `splices` in sending order.
/// On an error both are left as they were.
pub fn encode_fetch_response(
    out: &mut Vec<u8>,
    splices: &mut Vec<Splice>,
    correlation_id: i32,
    version: i16,
    reply: &FetchReply,
) -> Result<(), EncodeError> {
    if !FETCH_VERSIONS.contains(&version) {
        return Err(unrepresentable(version, "Fetch is not served in that version"));
    }
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    let records_len = partitions.map(FetchedPartition::records_len).sum();
    let earlier = splices.len();
    write_frame(out, records_len, |out| {
        Writer { out, splices, version }.reply(correlation_id, reply)
    })
    .inspect_err(|_| splices.truncate(earlier))
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    splices: &'a mut Vec<Splice>,
    version: i16,
}

impl Writer<'_> {
    fn reply(&mut self, correlation_id: i32, reply: &FetchReply) -> Result<(), EncodeError> {
        self.out.put_i32(correlation_id);
        self.end_struct();
        self.out.put_i32(reply.throttle_time_ms);
        if self.version >= since::SESSIONS {
            self.error(reply.error);
            self.out.put_i32(reply.session_id);
        }
        self.len(Some(reply.topics.len()));
        for topic in &reply.topics {
            self.topic(topic)?;
        }
        self.end_struct();
        Ok(())
    }

    fn topic(&mut self, topic: &FetchedTopic) -> Result<(), EncodeError> {
        if self.version >= since::TOPIC_IDS {
            self.out.put_slice(topic.id.as_bytes());
        } else {
            self.string(&topic.name)?;
        }
        self.len(Some(topic.partitions.len()));
        for partition in &topic.partitions {
            self.partition(partition);
        }
        self.end_struct();
        Ok(())
    }

    fn partition(&mut self, partition: &FetchedPartition) {
        self.out.put_i32(partition.index);
        self.error(partition.error);
        self.out.put_i64(partition.high_watermark);
        self.out.put_i64(partition.last_stable_offset);
        if self.version >= since::LOG_START_OFFSET {
            self.out.put_i64(partition.log_start_offset);
        }
        self.len(partition.aborted_transactions.as_ref().map(Vec::len));
        for aborted in partition.aborted_transactions.iter().flatten() {
            self.out.put_i64(aborted.producer_id);
            self.out.put_i64(aborted.first_offset);
            self.end_struct();
        }
        if self.version >= since::READ_REPLICA {
            self.out.put_i32(NO_READ_REPLICA);
        }
        self.len(Some(partition.records_len()));
        let at = self.out.len();
        let chunks = partition.records.iter().filter(|chunk| !chunk.is_empty());
        self.splices.extend(chunks.map(|chunk| Splice { at, chunk: chunk.clone() }));
        self.end_struct();
    }

    fn error(&mut self, error: Option<ResponseError>) {
        self.out.put_i16(error.map_or(NO_ERROR, |error| error.code()));
    }

    fn string(&mut self, text: &str) -> Result<(), EncodeError> {
        if self.version >= since::FLEXIBLE {
            self.len(Some(text.len()));
        } else {
            self.out.put_i16(text.len().try_into().or(Err(EncodeError::TooLarge))?);
        }
        self.out.put_slice(text.as_bytes());
        Ok(())
    }

    /// The length of an array or of bytes, or null. One too large for its field makes the frame too
    /// large as well, and is refused there.
    fn len(&mut self, len: Option<usize>) {
        if self.version < since::FLEXIBLE {
            return self.out.put_i32(len.map_or(-1, |len| len as i32));
        }
        let mut rest = len.map_or(0, |len| len + 1);
        while rest >= usize::from(VARINT_MORE) {
            self.out.push(rest as u8 | VARINT_MORE);
            rest >>= 7;
        }
        self.out.push(rest as u8);
    }

    fn end_struct(&mut self) {
        if self.version >= since::FLEXIBLE {
            self.out.push(NO_TAGGED_FIELDS);
        }
    }
}
