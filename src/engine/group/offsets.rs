//! A group's offsets: those that are committed, and those that open transactions hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeInclusive};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Age, Bookmark, Commit, Fetched, GroupError, GroupId, Scope};
use crate::batch::Offset;
use crate::engine::stream::{Catalog, PartitionId, StreamId};
use crate::engine::txn::Marker;
use crate::log::{Kind, Stored};
use crate::mesh::Slot;

const LONGEST_METADATA: usize = 4096;
/// About what an offset takes in memory, beside its metadata.
const ENTRY_WEIGHT: usize = 256;

type ProducerId = i64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    bookmark: Bookmark,
    /// Its place among the group's commits. A transaction's offset replaces only an earlier one.
    order: u64,
    pub at: Age,
    pub retention: Option<Duration>,
}

impl Stored for Entry {
    const KIND: Kind = Kind::CommittedOffset;
    type Id = (GroupId, PartitionId);

    fn slot(id: &Self::Id) -> Slot {
        id.0.slot
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pending(pub Entry);

impl Stored for Pending {
    const KIND: Kind = Kind::PendingOffset;
    type Id = (GroupId, PartitionId, ProducerId);

    fn slot(id: &Self::Id) -> Slot {
        id.0.slot
    }
}

fn weigh(bookmark: &Bookmark) -> usize {
    ENTRY_WEIGHT + bookmark.metadata.len()
}

fn of_any_producer(id: PartitionId) -> RangeInclusive<(PartitionId, ProducerId)> {
    (id, ProducerId::MIN)..=(id, ProducerId::MAX)
}

#[derive(Debug, Default)]
pub struct Offsets {
    committed: BTreeMap<PartitionId, Entry>,
    pending: BTreeMap<(PartitionId, ProducerId), Entry>,
    by_producer: BTreeSet<(ProducerId, PartitionId)>,
    next_order: u64,
    weight: usize,
}

impl Offsets {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    pub fn latest(&self) -> Option<Age> {
        self.committed.values().chain(self.pending.values()).map(|entry| entry.at).max()
    }

    /// Those that no transaction may move.
    pub fn settled(&self) -> impl Iterator<Item = (PartitionId, &Entry)> {
        self.committed
            .iter()
            .map(|(id, entry)| (*id, entry))
            .filter(|(id, _)| !self.is_pending(*id))
    }

    fn is_pending(&self, id: PartitionId) -> bool {
        self.pending.range(of_any_producer(id)).next().is_some()
    }

    /// Takes in an entry that is stored.
    pub fn hold(&mut self, id: PartitionId, producer: Option<ProducerId>, entry: Entry) {
        self.next_order = self.next_order.max(entry.order + 1);
        self.weight += weigh(&entry.bookmark);
        self.by_producer.extend(producer.map(|producer| (producer, id)));
        let old = match producer {
            Some(producer) => self.pending.insert((id, producer), entry),
            None => self.committed.insert(id, entry),
        };
        self.weight -= old.map_or(0, |old| weigh(&old.bookmark));
    }

    fn put(
        &mut self,
        id: PartitionId,
        producer: Option<ProducerId>,
        entry: Entry,
        scope: &mut Scope<'_>,
    ) {
        let (group, record) = (scope.id, Pending(entry));
        match producer {
            Some(producer) => scope.put(&(group, id, producer), &record),
            None => scope.put(&(group, id), &record.0),
        }
        self.hold(id, producer, record.0);
    }

    /// If there is no room for all of the offsets, none is taken.
    pub fn commit(
        &mut self,
        Commit { transaction, retention, offsets, .. }: Commit,
        scope: &mut Scope<'_>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let producer = transaction.map(|by| by.producer);
        let check = |(id, bookmark): &(PartitionId, Bookmark)| {
            let stream = scope.catalog.by_id(id.stream);
            stream.and_then(|it| it.partition(id.index)).ok_or(GroupError::NoSuchPartition)?;
            let fits = bookmark.metadata.len() <= LONGEST_METADATA;
            if fits { Ok(()) } else { Err(GroupError::MetadataTooLong) }
        };
        let results: Vec<_> = offsets.iter().map(check).collect();
        let valid = offsets.into_iter().zip(&results).filter(|(_, result)| result.is_ok());
        let valid: BTreeMap<_, _> = valid.map(|(offset, _)| offset).collect();
        let growth = valid.iter().map(|(id, bookmark)| {
            // A transaction that only moves offsets goes on at the limit, as a plain commit does.
            let old =
                self.committed.get(id).filter(|_| producer.is_none() || !self.is_pending(*id));
            weigh(bookmark).saturating_sub(old.map_or(0, |old| weigh(&old.bookmark)))
        });
        scope.check_room(growth.sum())?;
        for (id, bookmark) in valid {
            let entry = Entry { bookmark, order: self.next_order, at: scope.age, retention };
            self.put(id, producer, entry, scope);
        }
        Ok(results)
    }

    /// A negative offset is a Kafka client's way to have none.
    pub fn get(&self, id: PartitionId) -> Option<Offset> {
        self.committed.get(&id).map(|entry| entry.bookmark.offset).filter(|offset| offset.0 >= 0)
    }

    /// Commits those of `starts` whose partitions have no offset: all of them, or none.
    pub fn begin_at(
        &mut self,
        starts: impl Iterator<Item = (PartitionId, Offset)>,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        let missing: Vec<_> = starts.filter(|(id, _)| self.get(*id).is_none()).collect();
        scope.check_room(missing.len() * ENTRY_WEIGHT)?;
        missing.into_iter().for_each(|(id, offset)| self.advance(id, offset, scope));
        Ok(())
    }

    /// Commits a tethered member's offset, unless its stream is gone or there is no room for it.
    pub fn advance(&mut self, id: PartitionId, offset: Offset, scope: &mut Scope<'_>) {
        let has_room = self.committed.contains_key(&id) || scope.check_room(ENTRY_WEIGHT).is_ok();
        if has_room && self.get(id) != Some(offset) && scope.catalog.by_id(id.stream).is_some() {
            let entry = Entry {
                bookmark: offset.into(),
                order: self.next_order,
                at: scope.age,
                retention: None,
            };
            self.put(id, None, entry, scope);
        }
    }

    pub fn end_transaction(&mut self, marker: Marker, scope: &mut Scope<'_>) {
        let first = (marker.producer, PartitionId { stream: StreamId(0), index: 0 });
        while let Some(&(producer, id)) = self.by_producer.range(first..).next()
            && producer == marker.producer
        {
            let entry = self.take_pending(id, producer, scope);
            let is_later = self.committed.get(&id).is_none_or(|old| old.order < entry.order);
            if marker.is_commit && is_later {
                self.put(id, None, entry, scope);
            }
        }
    }

    fn take_pending(&mut self, id: PartitionId, by: ProducerId, scope: &mut Scope<'_>) -> Entry {
        let entry = self.pending.remove(&(id, by)).expect("it was just seen");
        self.by_producer.remove(&(by, id));
        self.weight -= weigh(&entry.bookmark);
        scope.delete::<Pending>(&(scope.id, id, by));
        entry
    }

    pub fn fetch(&self, partitions: Option<Vec<PartitionId>>) -> Vec<Fetched> {
        let partitions = partitions.unwrap_or_else(|| self.committed.keys().copied().collect());
        let fetch = |partition| Fetched {
            partition,
            bookmark: self.committed.get(&partition).map(|entry| entry.bookmark.clone()),
            is_pending: self.is_pending(partition),
        };
        partitions.into_iter().map(fetch).collect()
    }

    /// Removes what transactions hold for the partition, too.
    pub fn remove(&mut self, id: PartitionId, scope: &mut Scope<'_>) {
        if let Some(entry) = self.committed.remove(&id) {
            self.weight -= weigh(&entry.bookmark);
            scope.delete::<Entry>(&(scope.id, id));
        }
        while let Some((&(_, producer), _)) = self.pending.range(of_any_producer(id)).next() {
            self.take_pending(id, producer, scope);
        }
    }

    pub fn remove_if(&mut self, goes: impl Fn(&PartitionId) -> bool, scope: &mut Scope<'_>) {
        let all = self.committed.keys().chain(self.pending.keys().map(|(id, _)| id));
        for id in all.copied().filter(goes).collect::<Vec<_>>() {
            self.remove(id, scope);
        }
    }

    /// Whether any is of a stream that is gone. It looks at one committed offset of each stream.
    pub fn outlasts_a_stream(&self, catalog: &Catalog) -> bool {
        let streams = std::iter::successors(self.committed.keys().next(), |id| {
            let last = PartitionId { stream: id.stream, index: u32::MAX };
            self.committed.range((Bound::Excluded(last), Bound::Unbounded)).next().map(|(id, _)| id)
        });
        let pending = self.pending.keys().map(|(id, _)| id);
        streams.chain(pending).any(|id| catalog.by_id(id.stream).is_none())
    }
}
