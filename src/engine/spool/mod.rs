//! The spool: the one log into which a core writes the messages of all its queues, once each.
//!
//! Queues hold only [`Place`]s in it. Its oldest segments go when nothing points into them, and the
//! few messages that would keep a mostly dead spool on disk are copied to its end.
//!
//! A spool belongs to a share of the slots. After a start with other shares, the old spools are
//! **retired**: any core reads them through their owner, and copies out what it still needs.

mod cleaning;
mod read;

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
pub use read::{Page, Reader};
use serde::{Deserialize, Serialize};

use super::queue::{ChunkId, QueueId};
use super::{Engine, Note};
use crate::batch::{BatchBuilder, Offset, Source};
use crate::log::{LogId, Policy, Store};
use crate::mesh::{SLOTS, Share};

/// The families from this one on are spools. It is a multiple of the number of slots.
const FIRST_FAMILY: u32 = 0xFFFC_0000;
/// Messages are found by walking their batch, so batches are short.
const BATCH_LEN: usize = 32 << 10;
/// What a message takes on disk beside its own bytes, if it has a batch to itself.
const RECORD_COST: u64 = 80;
/// A spool that has been drained gives its last segment back after this long.
const SEGMENT_AGE: Duration = Duration::from_secs(60);

/// Where a message is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub spool: Share,
    pub offset: Offset,
}

/// The earliest place in each spool that one chunk points to.
pub type Anchors = smallvec::SmallVec<[Place; 1]>;

impl Place {
    pub(super) fn log(self) -> LogId {
        log_of(self.spool)
    }
}

/// The log of a share's spool. It is in that share's first slot.
fn log_of(share: Share) -> LogId {
    LogId { family: FIRST_FAMILY + u32::from(share.last) * SLOTS as u32, index: share.index.into() }
}

pub fn is_spool(log: LogId) -> bool {
    log.family >= FIRST_FAMILY
}

#[derive(Debug)]
pub(super) struct Spool {
    own: Share,
    /// Retired spools in this core's slots.
    retired: Vec<LogId>,
    open: Option<BatchBuilder>,
    batch: Vec<u8>,
    next: Offset,
    /// The bytes of its messages that something points to.
    live: u64,
    /// For a message that several point to, how many beside the first.
    further_users: HashMap<Offset, u32, FixedState>,
    /// Those of every stored chunk.
    anchors: BTreeSet<(Place, ChunkId)>,
    reads: read::Reads,
    cleaner: cleaning::Cleaner,
}

impl Spool {
    pub fn open(store: &mut Store, own: Share) -> Self {
        let policy = Policy::for_spool(store.sizes().spool_segment, SEGMENT_AGE);
        let retired: Vec<_> =
            store.logs().filter(|log| is_spool(*log) && *log != log_of(own)).collect();
        retired.iter().chain([&log_of(own)]).for_each(|log| store.open(*log, policy));
        Self {
            own,
            retired,
            open: None,
            batch: Vec::new(),
            next: store.bounds(log_of(own)).next,
            live: 0,
            further_users: HashMap::default(),
            anchors: BTreeSet::new(),
            reads: Default::default(),
            cleaner: Default::default(),
        }
    }

    /// Writes a packed message, with the next commit. It has one user.
    pub fn append(&mut self, store: &mut Store, packed: &[u8]) -> Place {
        let place = self.write(store, packed);
        self.cleaner.earn(packed.len() as u64 + RECORD_COST, self.live);
        place
    }

    fn write(&mut self, store: &mut Store, packed: &[u8]) -> Place {
        let builder = (self.open).get_or_insert_with(|| {
            BatchBuilder::begin(&mut self.batch).with_source(Source::Collected)
        });
        builder.push(&mut self.batch, 0, None, Some(packed), []);
        let place = Place { spool: self.own, offset: self.next };
        self.next += 1;
        self.count_user(place, packed.len(), true);
        if self.batch.len() >= BATCH_LEN {
            self.seal(store);
        }
        place
    }

    fn seal(&mut self, store: &mut Store) {
        if let Some(builder) = self.open.take() {
            builder.finish(&mut self.batch, Offset(0));
            store.append_in_next_commit(log_of(self.own), self.batch[..].into());
            self.batch.clear();
            self.batch.shrink_to(2 * BATCH_LEN);
        }
    }

    pub fn has_open_batch(&self) -> bool {
        self.open.is_some()
    }

    /// One more thing points to the message of `len` bytes at `place`.
    pub fn count_user(&mut self, place: Place, len: usize, is_first: bool) {
        match is_first {
            _ if place.spool != self.own => {}
            true => self.live += len as u64 + RECORD_COST,
            false => *self.further_users.entry(place.offset).or_default() += 1,
        }
    }

    /// One thing fewer does.
    pub fn release(&mut self, place: Place, len: usize) {
        let size = len as u64 + RECORD_COST;
        if self.forget_user(place, len) {
            self.cleaner.earn(size, self.live);
        }
    }

    /// Returns whether it was the last.
    fn forget_user(&mut self, place: Place, len: usize) -> bool {
        if place.spool != self.own {
            return false;
        }
        match self.further_users.get_mut(&place.offset) {
            Some(1) => drop(self.further_users.remove(&place.offset)),
            Some(count) => *count -= 1,
            None => {
                self.live -= len as u64 + RECORD_COST;
                return true;
            }
        }
        false
    }

    pub fn move_anchors(&mut self, chunk: ChunkId, from: &[Place], to: &[Place]) {
        if from != to {
            for place in from {
                self.anchors.remove(&(*place, chunk));
            }
            self.anchors.extend(to.iter().map(|place| (*place, chunk)));
        }
    }

    fn first_own_anchor(&self) -> Option<(Place, ChunkId)> {
        let first = (Place { spool: self.own, offset: Offset(0) }, (QueueId::FIRST, 0));
        self.anchors.range(first..).next().filter(|(place, _)| place.spool == self.own).copied()
    }

    /// Stages the open batch, and lets go of what no chunk points to. Every chunk must be staged.
    pub fn flush(&mut self, store: &mut Store) {
        self.seal(store);
        let anchor = self.first_own_anchor().map(|(place, _)| place.offset);
        let needed = anchor.into_iter().chain(self.cleaner.first_copy()).min();
        store.trim(log_of(self.own), needed.unwrap_or(self.next));
    }
}

impl Engine {
    pub(super) fn is_spool_damaged(&self) -> bool {
        self.store.is_damaged(log_of(self.spool.own))
    }

    /// A long queue must wait on disk, and not in the spool's tail.
    pub(super) fn is_spool_behind(&self) -> bool {
        self.store.outruns_flushes(log_of(self.spool.own))
    }

    /// Has every core refuse what this one would have to keep, if its spool is out of service.
    pub(super) fn announce_spool_damage(&mut self) {
        let here = self.placement.here();
        if self.is_spool_damaged() && !self.damaged_spools.contains(here) {
            tracing::error!("the spool is damaged: queued messages wait, and new ones are refused");
            self.damaged_spools.set(here, true);
            self.tell_others(|| Note::SpoolDamaged);
        }
    }
}
