//! Durable state: a journal for each core, a table of keys and values, and logs of record batches.
//!
//! Nothing here does I/O. It asks for [`FileOp`]s, and a driver carries them out. `docs/storage.md`
//! gives the format.

pub mod commit;
mod disk;
mod error;
pub mod extent;
mod file;
mod header;
mod id;
mod image;
mod journal;
mod manifest;
mod policy;
mod recovery;
mod replay;
mod segment;
mod sizes;
mod space;
mod state;
mod store;
mod table;

pub use error::{Damage, StorageError};
pub use file::{
    Directory, FileName, FileOp, FileOutput, FileResult, JournalFile, OpId, Priority, Submission,
};
pub use header::FORMAT_VERSION;
pub use id::{LogId, SegmentId};
pub use image::Image;
pub use journal::Sequence;
pub use manifest::Manifest;
pub use policy::{Compaction, Policy};
pub use recovery::{Recovery, RecoveryNote};
pub use replay::{LaneReader, commits_in};
pub use segment::Segment;
pub use sizes::Sizes;
pub use state::LogHead;
pub use store::{Aborted, Bounds, Event, Read, Store, Urgency};
pub use table::{Change, Kind, Stored, Table};

/// The leader epoch in every stored batch. One node has one leader for good.
pub const LEADER_EPOCH: i32 = 0;
