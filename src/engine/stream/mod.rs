//! Streams: partitioned logs that collect messages by filter, and publish what is produced to them.

mod append;
mod catalog;
mod creation;
mod error;
mod evidence;
mod partition;
mod producers;
mod provenance;
mod read;
pub mod record;
mod router;
mod settings;
mod topics;

pub(super) use append::Incoming;
pub use catalog::{Catalog, Definition, NewStream, PartitionId, Stream, StreamId, check_name};
pub use error::StreamError;
pub(super) use evidence::{offsets_reached, partition_marks};
pub(super) use partition::Streams;
pub use settings::{CONFIGS, FILTERS_CONFIG, Settings};
pub use topics::Topics;
