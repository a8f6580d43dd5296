//! What the table proves about numbers that were given out, for a repair.
//!
//! A repair must not give them out again: a destination that has a forwarder's number would take a
//! new message under it for a repeat, and a queue would take a new message for the one it points to.

use super::forwarding::{Forwarder, slot_marks};
use super::{queue, relay, stream};
use crate::batch::Offset;
use crate::log::{Change, LogId, StorageError, Table};

/// Every mention of a log, each with an offset that its next one was not below.
pub fn offsets_reached(table: &Table) -> Result<Vec<(LogId, Offset)>, StorageError> {
    let forwarded = marks(table)?.into_iter().filter_map(|(by, offset)| match by {
        Forwarder::Partition(source) => Some((source, offset + 1)),
        Forwarder::Relay(_) => None,
    });
    let partitions = stream::offsets_reached(table)?.into_iter().chain(forwarded);
    let spools =
        queue::last_places(table)?.into_iter().map(|place| (place.log(), place.offset + 1));
    Ok(partitions.map(|(partition, offset)| (partition.into(), offset)).chain(spools).collect())
}

/// Changes that put each relay's count past every number that a destination has from it.
pub fn relay_counts(table: &Table) -> Result<Vec<Change>, StorageError> {
    let relayed = marks(table)?.into_iter().filter_map(|(by, number)| match by {
        Forwarder::Relay(slot) => Some((slot, number)),
        Forwarder::Partition(_) => None,
    });
    relay::counts_past(table, relayed)
}

fn marks(table: &Table) -> Result<Vec<(Forwarder, Offset)>, StorageError> {
    Ok([slot_marks(table)?, stream::partition_marks(table)?].concat())
}
