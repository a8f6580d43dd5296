//! Streams: partitioned logs that collect messages by filter, and publish what is produced to them.

mod admission;
mod append;
mod catalog;
mod changes;
mod configs;
mod error;
mod evidence;
mod isolation;
mod lifecycle;
mod partition;
mod producers;
mod provenance;
mod read;
pub mod record;
mod removal;
mod router;
mod settings;
mod topics;

pub(super) use append::Incoming;
pub use catalog::{
    Catalog, Definition, Edit, NewStream, PartitionId, Stream, StreamChange, StreamId, check_name,
};
pub use changes::LastDeleted;
pub use configs::{CONFIGS, Config, ConfigEdit, FILTERS_CONFIG, ValueKind};
pub use error::StreamError;
pub(super) use evidence::{offsets_reached, partition_marks};
pub use lifecycle::StreamNote;
pub(super) use partition::Streams;
pub use producers::KnownProducer;
pub use settings::{Settings, Timestamps};
pub use topics::{NO_FILTER, Topics};
