//! Which core owns which state. Stored state names a slot, never a core.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

pub const SLOTS: usize = 1024;
pub const MAX_CORES: usize = 256;

/// One shard and its thread, numbered from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Core(pub u8);

impl Core {
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The first `count` cores.
    pub fn all(count: usize) -> impl Iterator<Item = Core> + Clone {
        (0..=u8::MAX).take(count).map(Core)
    }
}

/// One of the fixed shares into which all owned state falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(u16);

impl From<Slot> for u16 {
    fn from(slot: Slot) -> Self {
        slot.0
    }
}

impl Slot {
    /// Holds what there is one of: the manifest and the catalogue.
    pub const FIRST: Slot = Slot(0);

    /// Consecutive numbers give consecutive slots, and so different cores.
    pub fn nth(number: u64) -> Self {
        Self((number % SLOTS as u64) as u16)
    }

    /// Stored data depends on this function: it can never change.
    pub fn of_name(name: &str) -> Self {
        Self::nth(crc_fast::crc32_iscsi(name.as_bytes()).into())
    }
}

/// A set of slots that have one owner: every slot whose number leaves `index` when it is divided by
/// `last + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Share {
    pub last: u8,
    pub index: u8,
}

impl Share {
    pub fn first_slot(self) -> Slot {
        Slot(self.index.into())
    }
}

/// The table from slots to cores, as one core sees it.
#[derive(Clone, Debug)]
pub struct Placement {
    here: Core,
    cores: usize,
    owners: Rc<[Core]>,
}

impl Placement {
    /// Deals the slots out in turn.
    pub fn even(here: Core, cores: usize) -> Self {
        assert!((1..=MAX_CORES).contains(&cores) && here.index() < cores);
        Self { here, cores, owners: Core::all(cores).cycle().take(SLOTS).collect() }
    }

    pub fn here(&self) -> Core {
        self.here
    }

    /// The slots that this core owns.
    pub fn share(&self) -> Share {
        Share { last: (self.cores - 1) as u8, index: self.here.0 }
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    pub fn all(&self) -> impl Iterator<Item = Core> + use<> {
        Core::all(self.cores)
    }

    pub fn others(&self) -> impl Iterator<Item = Core> + use<> {
        let here = self.here;
        self.all().filter(move |core| *core != here)
    }

    pub fn owner(&self, slot: Slot) -> Core {
        self.owners[usize::from(slot.0) % SLOTS]
    }

    pub fn owns(&self, slot: Slot) -> bool {
        self.owner(slot) == self.here
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CoreSet([u64; MAX_CORES / 64]);

impl CoreSet {
    pub fn set(&mut self, core: Core, member: bool) {
        let (word, bit) = (&mut self.0[core.index() / 64], 1 << (core.0 % 64));
        *word = if member { *word | bit } else { *word & !bit };
    }

    pub fn contains(&self, core: Core) -> bool {
        self.0[core.index() / 64] >> (core.0 % 64) & 1 == 1
    }

    #[inline]
    pub fn add_all(&mut self, other: &CoreSet) {
        self.0.iter_mut().zip(other.0).for_each(|(word, more)| *word |= more);
    }

    pub fn meets(&self, other: &CoreSet) -> bool {
        self.0.iter().zip(other.0).any(|(word, more)| word & more != 0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = Core> {
        std::iter::from_fn(move || self.pop())
    }

    /// Removes and returns the lowest member.
    #[inline]
    pub fn pop(&mut self) -> Option<Core> {
        let (index, word) = self.0.iter_mut().enumerate().find(|(_, word)| **word != 0)?;
        let bit = word.trailing_zeros() as usize;
        *word &= *word - 1;
        Some(Core((index * 64 + bit) as u8))
    }
}
