//! Reads the groups back at a start.

use super::expiry::REVIEW_INTERVAL;
use super::offsets::{Entry, Pending};
use super::*;
use crate::engine::Engine;
use crate::log::{Change, StorageError, Store, Urgency};

type Restored = BTreeMap<GroupId, ConsumerGroup>;

/// Hands each stored `T` to its group. One that is not taken is removed: a repair has lost its group.
fn restore_each<T: Stored>(
    store: &mut Store,
    mut take: impl FnMut(&T::Id, T) -> Option<()>,
) -> Result<(), StorageError> {
    for (id, value) in store.table().all::<T>()? {
        if take(&id, value).is_none() {
            store.change(Change::delete::<T>(&id), Urgency::Interval);
        }
    }
    Ok(())
}

fn managed_in<'a>(groups: &'a mut Restored, id: &GroupId) -> Option<&'a mut Managed> {
    match &mut groups.get_mut(id)?.membership {
        Membership::Managed(managed) => Some(managed),
        Membership::Classic(_) => None,
    }
}

impl Engine {
    pub(in crate::engine) fn restore_groups(&mut self) -> Result<(), StorageError> {
        let (store, now) = (&mut self.store, self.now.instant);
        let (mut groups, mut latest) = (Restored::new(), BTreeMap::new());
        // A repair may also have lost the removal of an earlier group of the same name.
        for (id, head) in store.table().all::<Head>()? {
            latest.entry(head.name).and_modify(|other| *other = id.max(*other)).or_insert(id);
        }
        restore_each::<Head>(store, |&id, Head { name, age, emptied, charter }| {
            (latest[&name] == id).then_some(())?;
            let membership = match charter {
                Charter::Classic(charter) => Membership::Classic(Classic::restored(charter)),
                Charter::Managed { epoch } => Membership::Managed(Managed::after(epoch)),
            };
            let group = ConsumerGroup {
                id,
                name,
                membership,
                tethered: Tethered::default(),
                offsets: Offsets::default(),
                clock: Clock::new(age, now),
                emptied,
                review: now + REVIEW_INTERVAL,
                written: Sequence::default(),
            };
            groups.insert(id, group);
            Some(())
        })?;
        restore_each::<Entry>(store, |(id, partition), entry| {
            groups.get_mut(id).map(|group| group.offsets.hold(*partition, None, entry))
        })?;
        restore_each::<Pending>(store, |(id, partition, producer), Pending(entry)| {
            groups.get_mut(id).map(|group| group.offsets.hold(*partition, Some(*producer), entry))
        })?;
        restore_each::<classic::Seat>(store, |(id, member), seat| {
            match &mut groups.get_mut(id)?.membership {
                Membership::Classic(classic) => classic.restore_member(member, seat),
                Membership::Managed(_) => None,
            }
        })?;
        restore_each::<managed::Enrolment>(store, |(id, member), enrolment| {
            managed_in(&mut groups, id)?.restore_member(member, enrolment)
        })?;
        restore_each::<managed::Holding>(store, |(id, member), holding| {
            managed_in(&mut groups, id)?.restore_holding(member, holding)
        })?;
        for mut group in groups.into_values() {
            let age = group.offsets.latest().unwrap_or_default().max(group.clock.read(now));
            group.clock = Clock::new(age, now);
            self.groups.insert(group);
        }
        Ok(())
    }

    /// Each member has its whole timeout from when clients are let in.
    pub(in crate::engine) fn resume_groups(&mut self) {
        for key in self.groups.keys() {
            self.with_group(key, |group, scope| match &mut group.membership {
                Membership::Classic(classic) => classic.resume(scope),
                Membership::Managed(managed) => managed.resume(scope),
            });
        }
    }
}
