//! Streams: partitioned logs that collect messages by filter, and publish what is produced to them.

mod catalog;
mod error;
pub mod record;
mod settings;
mod topics;

pub use catalog::{Catalog, Definition, NewStream, PartitionId, Stream, StreamId, check_name};
pub use error::StreamError;
pub use settings::{CONFIGS, FILTERS_CONFIG, Settings};
pub use topics::Topics;
