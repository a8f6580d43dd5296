//! Durable state other than records: one table of keys and values.
//!
//! A feature declares a [`Stored`] type and puts and deletes values of it. Logging, checkpoints,
//! recovery and moving to another core count then need nothing more from it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StorageError;
use super::commit::Entry;
use crate::mesh::Slot;

/// Every kind of stored value. The numbers are on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    LogHead = 1,
    Segment = 2,
    Stream = 3,
    Producer = 4,
    RoutingCursor = 5,
    ForwardMark = 6,
    Retained = 7,
    Backlog = 8,
    Session = 9,
    Subscription = 10,
    Unreleased = 11,
    SharedSubscription = 12,
    Relayed = 13,
    RelayCount = 14,
    SlotMark = 15,
    LastDeleted = 16,
    Aborted = 17,
    Transaction = 18,
    Queue = 19,
    Group = 20,
    CommittedOffset = 21,
    PendingOffset = 22,
    ClassicMember = 23,
    ManagedMember = 24,
    Holding = 25,
    User = 26,
    Rule = 27,
}

/// A value in the table. Its encoding is postcard's, so a change to its fields changes the format.
pub trait Stored: Serialize + DeserializeOwned {
    const KIND: Kind;
    type Id: Serialize + DeserializeOwned;

    /// Only the core that owns this slot may change the value, and it is recovered there.
    fn slot(id: &Self::Id) -> Slot;
}

/// A key is its kind, its slot and its id.
fn key<T: Stored>(id: &T::Id) -> Box<[u8]> {
    encode(&(T::KIND as u8, T::slot(id), id))
}

fn encode(value: &impl Serialize) -> Box<[u8]> {
    postcard::to_stdvec(value).expect("stored types are plain data").into()
}

pub(super) fn slot_of(key: &[u8]) -> Slot {
    postcard::from_bytes::<(u8, Slot)>(key).map_or(Slot::FIRST, |(_, slot)| slot)
}

#[derive(Clone, Debug)]
pub struct Change {
    key: Box<[u8]>,
    value: Option<Box<[u8]>>,
}

impl Change {
    pub fn put<T: Stored>(id: &T::Id, value: &T) -> Self {
        Self { key: key::<T>(id), value: Some(encode(value)) }
    }

    pub fn delete<T: Stored>(id: &T::Id) -> Self {
        Self { key: key::<T>(id), value: None }
    }

    pub(super) fn raw(key: &[u8], value: Option<&[u8]>) -> Self {
        Self { key: key.into(), value: value.map(Box::from) }
    }

    /// Of the value that it puts, as that is encoded.
    pub fn value_len(&self) -> Option<usize> {
        self.value.as_ref().map(|value| value.len())
    }

    pub(super) fn len(&self) -> usize {
        self.key.len() + self.value_len().unwrap_or(0)
    }

    pub(super) fn entry(&self) -> Entry<'_> {
        match &self.value {
            Some(value) => Entry::Put { key: &self.key, value },
            None => Entry::Delete { key: &self.key },
        }
    }
}

/// In the order of its bytes. The first of them are here too, since following the pointer of each
/// key that a search passes would be most of its cost in a large table.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    head: u64,
    bytes: Box<[u8]>,
}

impl From<Box<[u8]>> for Key {
    fn from(bytes: Box<[u8]>) -> Self {
        let mut head = [0; size_of::<u64>()];
        head.iter_mut().zip(&bytes).for_each(|(to, from)| *to = *from);
        Self { head: u64::from_be_bytes(head), bytes }
    }
}

/// The latest value of each key, as staged in the journal.
#[derive(Debug, Default)]
pub struct Table {
    values: BTreeMap<Key, Box<[u8]>>,
    bytes: usize,
}

impl Table {
    pub fn apply(&mut self, change: Change) {
        self.replace(change);
    }

    /// Returns the length of the value that was there.
    pub(super) fn replace(&mut self, Change { key, value }: Change) -> Option<usize> {
        let (key_len, key) = (key.len(), Key::from(key));
        let old = match value {
            Some(value) => {
                self.bytes += key_len + value.len();
                self.values.insert(key, value)
            }
            None => self.values.remove(&key),
        };
        old.map(|old| old.len()).inspect(|len| self.bytes -= key_len + len)
    }

    /// Takes in a table that has none of this one's keys.
    pub(super) fn absorb(&mut self, mut other: Table) {
        self.bytes += other.bytes;
        self.values.append(&mut other.values);
    }

    /// `None` if there is no such value, or it cannot be read.
    pub fn get<T: Stored>(&self, id: &T::Id) -> Option<T> {
        postcard::from_bytes(self.values.get(&key::<T>(id).into())?).ok()
    }

    /// The length of a value as it is encoded.
    pub fn len_of<T: Stored>(&self, id: &T::Id) -> Option<usize> {
        self.values.get(&key::<T>(id).into()).map(|value| value.len())
    }

    pub fn all<T: Stored>(&self) -> Result<Vec<(T::Id, T)>, StorageError> {
        self.decode_each::<T, _>(|id, value| Ok((id, postcard::from_bytes(value)?)))
    }

    pub fn ids<T: Stored>(&self) -> Result<Vec<T::Id>, StorageError> {
        self.decode_each::<T, _>(|id, _| Ok(id))
    }

    /// The values in `slot` whose ids begin with the field `first`, but for any that cannot be read.
    pub fn under<T: Stored, F: Serialize>(
        &self,
        slot: Slot,
        first: F,
    ) -> impl Iterator<Item = (T::Id, T)> {
        let prefix = encode(&(T::KIND as u8, slot, first));
        self.from(&prefix).take_while(move |(key, _)| key.starts_with(&prefix)).filter_map(
            |(key, value)| {
                let (.., id) = postcard::from_bytes::<(u8, Slot, T::Id)>(key).ok()?;
                Some((id, postcard::from_bytes(value).ok()?))
            },
        )
    }

    fn decode_each<T: Stored, R>(
        &self,
        decode: impl Fn(T::Id, &[u8]) -> postcard::Result<R>,
    ) -> Result<Vec<R>, StorageError> {
        let kind = T::KIND as u8;
        let entries = self.from(&[kind]).take_while(|(key, _)| key[0] == kind);
        let decoded = entries
            .map(|(key, value)| decode(postcard::from_bytes::<(u8, Slot, T::Id)>(key)?.2, value));
        decoded.collect::<Result<_, _>>().map_err(|_| StorageError::Unreadable(kind))
    }

    /// Keys and values in order, from `first`.
    pub fn from(&self, first: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> + use<'_> {
        let range = self.values.range(Key::from(Box::from(first))..);
        range.map(|(key, value)| (&key.bytes[..], &value[..]))
    }

    /// Roughly the memory that it takes.
    pub fn memory(&self) -> usize {
        const ENTRY_COST: usize = 96;
        self.bytes + self.values.len() * ENTRY_COST
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
