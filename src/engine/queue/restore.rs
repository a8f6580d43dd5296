//! Finds the stored queues at a start, and counts what their backlogs hold.

use std::collections::BTreeMap;

use super::backlog::anchors_of;
use super::chunk::StoredChunk;
use super::{Entry, Outlet, Queue};
use crate::engine::Engine;
use crate::engine::spool::Place;
use crate::log::{Kind, StorageError, Table};
use crate::mesh::Share;

/// The places that some entry points to, a bit for each.
#[derive(Default)]
struct Seen(BTreeMap<(Share, i64), u64>);

impl Seen {
    /// Returns whether it is new.
    fn insert(&mut self, Place { spool, offset }: Place) -> bool {
        let (word, bit) = (self.0.entry((spool, offset.0 >> 6)).or_default(), 1 << (offset.0 & 63));
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

/// For each spool, the last place that an entry points to.
pub(in crate::engine) fn last_places(table: &Table) -> Result<Vec<Place>, StorageError> {
    let mut last = BTreeMap::new();
    for chunk in table.ids::<StoredChunk>()? {
        let entries = table.get(&chunk).map(StoredChunk::entries).unwrap_or_default();
        for place in entries.iter().flatten().filter_map(Entry::place) {
            last.entry(place.spool).and_modify(|last| *last = place.max(*last)).or_insert(place);
        }
    }
    Ok(last.into_values().collect())
}

impl Engine {
    pub(in crate::engine) fn restore_queues(&mut self) -> Result<(), StorageError> {
        self.restore_shared()?;
        self.restore_named()?;
        self.restore_sessions()?;
        let mut chunks = self.store.table().ids::<StoredChunk>()?;
        chunks.sort_unstable();
        let mut seen = Seen::default();
        for chunk @ (id, number) in chunks {
            let stored = (self.store.table().get(&chunk))
                .ok_or(StorageError::Unreadable(Kind::Backlog as u8))?;
            // One without an owner was deleted, and not yet emptied.
            let queue =
                self.queues.by_id.entry(id).or_insert_with(|| Queue::new(id, Outlet::Closed));
            let entries = queue.backlog.restore(number, stored);
            self.spool.move_anchors(
                chunk,
                &[],
                &anchors_of(entries.iter().map(|(_, entry)| entry)),
            );
            self.queues.messages += entries.len();
            for (number, entry @ Entry { len, tag, .. }) in &entries {
                if let Some(place) = entry.place() {
                    self.spool.count_user(place, *len as usize, seen.insert(place));
                }
                match (tag, &mut queue.outlet) {
                    (None, _) => {}
                    (Some(tag), Outlet::Session(session)) if session.window.is_free(*tag) => {
                        session.window.restore(*tag, *number, entry);
                    }
                    (Some(_), _) => queue.backlog.put_back(*number, self.store.table()),
                }
            }
            self.queues.touch(id);
        }
        self.spool_restored();
        for id in self.queues.touched.clone() {
            self.queues.wake(id);
            self.refuse_if_full(id);
        }
        Ok(())
    }
}
