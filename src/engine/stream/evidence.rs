//! What the streams' own state in the table proves about how far each partition had got.
//!
//! A repair must not give those offsets out again: a stream that has collected an offset of another
//! would take a new record there for a repeat, and drop it.

use super::PartitionId;
use super::append::ForwardMark;
use super::producers::ProducerState;
use super::router::RoutingCursor;
use crate::batch::Offset;
use crate::log::{StorageError, Table};

/// Every mention of a partition, each with an offset that its next one was not below.
pub fn offsets_reached(table: &Table) -> Result<Vec<(PartitionId, Offset)>, StorageError> {
    let mut reached = Vec::new();
    for ((partition, _), state) in table.all::<ProducerState>()? {
        reached.push((partition, state.end()));
    }
    for (partition, RoutingCursor(offset)) in table.all::<RoutingCursor>()? {
        reached.push((partition, offset));
    }
    for ((partition, source), ForwardMark(offset)) in table.all::<ForwardMark>()? {
        reached.extend([(partition, Offset(0)), (source, offset + 1)]);
    }
    Ok(reached)
}
