//! A connection's one watch on each partition, shared by all of its readers that wait there.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{ReaderId, token};
use crate::batch::Offset;
use crate::engine::stream::{PartitionId, StreamId};
use crate::engine::{Isolation, PartitionRequest, Request};
use crate::protocol::Context;

type Waiting = SmallVec<[ReaderId; 4]>;

/// Each watch is at the lowest offset waited for. A reader that it wakes in vain waits again.
#[derive(Debug, Default)]
pub(super) struct Watches(BTreeMap<PartitionId, (Offset, Waiting)>);

fn ask(id: PartitionId, request: PartitionRequest, cx: &mut Context<'_>) {
    cx.requests.push((token(id.stream.0, id.index), Request::Partition(id, request)));
}

impl Watches {
    pub fn add(&mut self, id: PartitionId, reader: ReaderId, next: Offset, cx: &mut Context<'_>) {
        let (beyond, waiting) = self.0.entry(id).or_default();
        if waiting.is_empty() || next < *beyond {
            *beyond = next;
            ask(id, PartitionRequest::Watch(next, Isolation::Filtered), cx);
        }
        if !waiting.contains(&reader) {
            waiting.push(reader);
        }
    }

    /// The readers that waited for a partition which has grown.
    pub fn fire(&mut self, id: PartitionId) -> Waiting {
        self.0.remove(&id).unwrap_or_default().1
    }

    pub fn forget(&mut self, stream: StreamId, reader: ReaderId, cx: &mut Context<'_>) {
        let [first, last] = [0, u32::MAX].map(|index| PartitionId { stream, index });
        let unwanted = self.0.extract_if(first..=last, |_, (_, waiting)| {
            waiting.retain(|other| *other != reader);
            waiting.is_empty()
        });
        unwanted.for_each(|(id, _)| ask(id, PartitionRequest::Unwatch, cx));
    }
}
