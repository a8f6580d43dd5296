//! Consumer groups: who is in each, and how far it has read.
//!
//! The core that owns a group's name **coordinates** it. Members either have one of their own
//! divide the work (`classic`), or leave that to the broker (`managed`). A group with neither
//! may have the broker's own stream readers as members (`tethered`). The offsets outlast them all.
//!
//! Every change is staged as it is made, and a reply waits until its group's changes are synced. So
//! no client is told anything that a crash could take back.

mod classic;
mod coordinator;
mod expiry;
mod managed;
mod offsets;
mod request;
mod restore;
mod scope;
mod serve;
mod tethered;
mod timers;

use std::collections::{BTreeMap, BTreeSet};

pub use request::*;
use serde::{Deserialize, Serialize};
use slab::Slab;

use self::classic::Classic;
use self::expiry::{Age, Clock};
use self::managed::Managed;
use self::offsets::Offsets;
use self::scope::Scope;
use self::tethered::Tethered;
use self::timers::Timers;
use crate::log::{Kind, Sequence, Stored};
use crate::mesh::Slot;
use crate::time::Instant;

/// About what a group or a member takes in memory, beside its text and its partitions.
const BASE_WEIGHT: usize = 1024;
/// The same for one name in a list.
const NAME_WEIGHT: usize = 64;

/// Stands for a group's name, which may be long, in the keys of what it stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupId {
    slot: Slot,
    generation: u32,
    serial: u64,
}

/// What is stored of a group beside its members and offsets.
#[derive(Debug, Serialize, Deserialize)]
struct Head {
    name: String,
    age: Age,
    emptied: Age,
    charter: Charter,
}

impl Stored for Head {
    const KIND: Kind = Kind::Group;
    type Id = GroupId;

    fn slot(id: &GroupId) -> Slot {
        id.slot
    }
}

/// The order is on disk.
#[derive(Debug, Serialize, Deserialize)]
enum Charter {
    Classic(classic::Charter),
    Managed { epoch: i32 },
}

#[derive(Debug)]
enum Membership {
    Classic(Classic),
    Managed(Managed),
}

/// The streams that a group's members read.
enum Reading<'a> {
    Streams(BTreeSet<&'a str>),
    /// They are consumers, and have not said which.
    Unknown,
    /// They are not consumers.
    Opaque,
}

impl Membership {
    fn len(&self) -> usize {
        match self {
            Self::Classic(classic) => classic.len(),
            Self::Managed(managed) => managed.len(),
        }
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn weight(&self) -> usize {
        match self {
            Self::Classic(classic) => classic.weight(),
            Self::Managed(managed) => managed.weight(),
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(classic) => classic.deadline(),
            Self::Managed(managed) => managed.deadline(),
        }
    }

    fn charter(&self) -> Charter {
        match self {
            Self::Classic(classic) => Charter::Classic(classic.charter.clone()),
            Self::Managed(managed) => Charter::Managed { epoch: managed.epoch },
        }
    }

    fn reading<'a>(&'a mut self, tethered: &Tethered, scope: &Scope<'a>) -> Reading<'a> {
        match self {
            _ if !tethered.is_empty() => tethered.reading(scope.catalog),
            Self::Classic(classic) => classic.reading(),
            Self::Managed(managed) => managed.reading(scope.catalog),
        }
    }

    fn summary(&self) -> Summary {
        match self {
            Self::Classic(classic) => classic.summary(),
            Self::Managed(managed) => managed.summary(),
        }
    }
}

#[derive(Debug)]
struct ConsumerGroup {
    id: GroupId,
    name: String,
    membership: Membership,
    /// At most one of the two has members.
    tethered: Tethered,
    offsets: Offsets,
    clock: Clock,
    /// When its last member left.
    emptied: Age,
    /// When it next looks for expired offsets.
    review: Instant,
    /// The commit that has its latest change.
    written: Sequence,
}

impl ConsumerGroup {
    fn weight(&self) -> usize {
        BASE_WEIGHT
            + self.name.len()
            + self.membership.weight()
            + self.tethered.weight()
            + self.offsets.weight()
    }

    fn is_empty(&self) -> bool {
        self.membership.is_empty() && self.tethered.is_empty()
    }

    fn summary(&self) -> Summary {
        if self.tethered.is_empty() { self.membership.summary() } else { self.tethered.summary() }
    }
}

/// A group's place on its coordinator.
type GroupKey = usize;

#[derive(Debug, Default)]
pub(super) struct Groups {
    all: Slab<ConsumerGroup>,
    by_name: BTreeMap<String, GroupKey>,
    timers: Timers<GroupKey>,
    founded: u64,
    weight: usize,
    /// The commit that has the latest removal of a group.
    removed: Sequence,
    unsynced_replies: usize,
}

impl Groups {
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    fn insert(&mut self, group: ConsumerGroup) -> GroupKey {
        self.weight += group.weight();
        self.by_name.insert(group.name.clone(), self.all.vacant_key());
        self.all.insert(group)
    }

    fn remove(&mut self, key: GroupKey) -> ConsumerGroup {
        let group = self.all.remove(key);
        self.weight -= group.weight();
        self.by_name.remove(&group.name);
        self.timers.cancel(&key);
        group
    }

    fn keys(&self) -> Vec<GroupKey> {
        self.all.iter().map(|(key, _)| key).collect()
    }
}

/// Generations and epochs stay positive, since clients give the other numbers meanings.
fn next_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}
