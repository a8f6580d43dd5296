//! What the streams' own state in the table proves about how far each partition had got.

use super::PartitionId;
use super::append::ForwardMark;
use super::producers::ProducerState;
use super::router::RoutingCursor;
use crate::batch::Offset;
use crate::engine::forwarding::Forwarder;
use crate::log::{StorageError, Table};

/// Every mention of a partition, each with an offset that its next one was not below.
pub(in crate::engine) fn offsets_reached(
    table: &Table,
) -> Result<Vec<(PartitionId, Offset)>, StorageError> {
    let mut reached = Vec::new();
    for ((partition, _), state) in table.all::<ProducerState>()? {
        reached.push((partition, state.end()));
    }
    for (partition, RoutingCursor(offset)) in table.all::<RoutingCursor>()? {
        reached.push((partition, offset));
    }
    reached.extend(table.ids::<ForwardMark>()?.into_iter().map(|(id, _)| (id, Offset(0))));
    Ok(reached)
}

/// The number in each partition's mark, with its forwarder.
pub(in crate::engine) fn partition_marks(
    table: &Table,
) -> Result<Vec<(Forwarder, Offset)>, StorageError> {
    let marks = table.all::<ForwardMark>()?.into_iter();
    Ok(marks.map(|((_, by), ForwardMark(number))| (by, number)).collect())
}
