//! The record batch: our format on disk, and Kafka's on the wire (magic 2).
//!
//! A batch is a fixed header followed by its records, which are compressed as a whole or not at
//! all. Everything here borrows from the caller's bytes or appends to the caller's buffer. The base
//! offset and the leader epoch lie outside the checksum, so a produced batch is stored without its
//! records being touched.

mod builder;
mod compression;
mod cursor;
mod edit;
mod error;
mod header;
mod offset;
mod partitioner;
mod record;
mod retain;
mod transaction;
mod validate;
mod varint;
mod view;

pub use builder::{BatchBuilder, Producer};
pub use compression::Compression;
pub use cursor::{Cursor, take_first};
pub use edit::{
    set_base_offset, set_leader_epoch, set_log_append_time, set_max_timestamp, set_retains,
    set_source,
};
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_LEN, NO_TIMESTAMP, Source, TimestampType};
pub use offset::Offset;
pub use partitioner::{murmur2, partition_for_key};
pub use record::{
    Header, Headers, OwnedRecord, Record, Records, encode_record, encode_record_body,
};
pub use retain::retain;
pub use transaction::marker;
pub use validate::{Summary, validate, validate_each};
pub use view::{Batch, Batches, batches};

#[cfg(test)]
mod tests;
