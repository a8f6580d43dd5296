//! Exactly once across cores.
//!
//! A **forwarder** syncs a message, and only then sends it on, numbered. A destination commits, with
//! each copy, the highest number that it has from that forwarder: its **mark**. After a crash the
//! forwarder sends again all that was not confirmed, and the marks tell what is new.

use std::collections::BTreeSet;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::stream::PartitionId;
use crate::batch::Offset;
use crate::log::{Change, Kind, StorageError, Store, Stored, Table, Urgency};
use crate::mesh::Slot;

/// The order is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Forwarder {
    /// Its numbers are its offsets.
    Partition(PartitionId),
    Relay(Slot),
}

#[derive(Clone, Copy, Debug)]
pub struct Numbered {
    pub by: Forwarder,
    pub number: Offset,
}

/// What a slot takes a message for. One message may come for several, each in an order of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Use {
    Queues,
    Retained,
    Handover,
}

type MarkId = (Slot, Use, Forwarder);

#[derive(Serialize, Deserialize)]
struct SlotMark(Offset);

impl Stored for SlotMark {
    const KIND: Kind = Kind::SlotMark;
    type Id = MarkId;

    fn slot((slot, ..): &MarkId) -> Slot {
        *slot
    }
}

/// The number in each slot's mark, with its forwarder.
pub(super) fn slot_marks(table: &Table) -> Result<Vec<(Forwarder, Offset)>, StorageError> {
    Ok(table
        .all::<SlotMark>()?
        .into_iter()
        .map(|((.., by), SlotMark(number))| (by, number))
        .collect())
}

/// The marks of this core's slots. A partition keeps its own, since it commits on its own.
#[derive(Debug, Default)]
pub(super) struct Marks {
    /// Each with the message that raised it, which the slot's other queues must still take.
    highest: HashMap<MarkId, (Offset, u64), FixedState>,
    changed: BTreeSet<MarkId>,
    message: u64,
}

impl Marks {
    pub fn restore(store: &Store) -> Result<Self, StorageError> {
        let stored = store.table().all::<SlotMark>()?.into_iter();
        let highest = stored.map(|(id, SlotMark(number))| (id, (number, 0))).collect();
        Ok(Self { highest, ..Self::default() })
    }

    pub fn begin_message(&mut self) {
        self.message += 1;
    }

    /// Whether the slot lacks the current message. It is taken to have it from now on.
    pub fn admit(&mut self, slot: Slot, using: Use, Numbered { by, number }: Numbered) -> bool {
        let id = (slot, using, by);
        let mark = self.highest.entry(id).or_insert((Offset(-1), 0));
        if number > mark.0 {
            *mark = (number, self.message);
            self.changed.insert(id);
        }
        *mark == (number, self.message)
    }

    pub fn forget(&mut self, is_gone: impl Fn(&Forwarder) -> bool, store: &mut Store) {
        for (id, _) in self.highest.extract_if(|(.., by), _| is_gone(by)) {
            self.changed.remove(&id);
            store.change(Change::delete::<SlotMark>(&id), Urgency::Interval);
        }
    }

    pub fn flush(&mut self, store: &mut Store) {
        while let Some(id) = self.changed.pop_first() {
            store.change(Change::put(&id, &SlotMark(self.highest[&id].0)), Urgency::Interval);
        }
    }
}
