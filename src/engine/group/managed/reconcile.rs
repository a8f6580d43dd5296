//! Divides the partitions, and moves each member from what it has to its target.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::assignor::{self, Candidate};
use super::{Managed, Member};
use crate::engine::group::{Assignment, GroupId, Scope, next_epoch};
use crate::engine::stream::{Catalog, PartitionId};
use crate::log::{Kind, Stored};
use crate::mesh::Slot;

/// A division that handles more members, partitions and streams than this is followed by a pause,
/// in which changes gather. Else members that join one by one would cost the square of their number.
const SMALL_DIVISION: usize = 1000;
const PAUSE_FOR_EACH: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A member's partitions. Those that it has are each with the epoch in which it got them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Holding {
    epoch: i32,
    /// The epoch that it gave when it was last moved on. It gives that again if the answer was lost.
    previous_epoch: Option<i32>,
    has_stepped_out: bool,
    assigned: BTreeMap<PartitionId, i32>,
    /// It has been told to give these up, and has not said that it has.
    revoking: BTreeMap<PartitionId, i32>,
    target: BTreeSet<PartitionId>,
}

impl Stored for Holding {
    const KIND: Kind = Kind::Holding;
    type Id = (GroupId, String);

    fn slot(id: &Self::Id) -> Slot {
        id.0.slot
    }
}

fn by_stream<'a>(ids: impl Iterator<Item = &'a PartitionId>, catalog: &Catalog) -> Assignment {
    let mut streams = Assignment::new();
    for id in ids {
        match streams.last_mut() {
            Some((stream, indexes)) if stream.id() == id.stream => indexes.push(id.index),
            _ => streams.extend(catalog.by_id(id.stream).map(|it| (it.clone(), vec![id.index]))),
        }
    }
    streams
}

impl Holding {
    pub(super) fn epoch(&self) -> Option<i32> {
        (!self.has_stepped_out).then_some(self.epoch)
    }

    pub(super) fn taken(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub(super) fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    /// Within an epoch a member has nothing beyond its target, so their sizes tell.
    pub(super) fn is_settled(&self, epoch: i32) -> bool {
        self.epoch == epoch && self.assigned.len() == self.target.len() && !self.is_revoking()
    }

    pub(super) fn assignment(&self, catalog: &Catalog) -> Assignment {
        by_stream(self.assigned.keys(), catalog)
    }

    /// With those that it has yet to give up, which it may still be reading.
    pub(super) fn holdings(&self, catalog: &Catalog) -> Assignment {
        by_stream(self.taken().collect::<BTreeSet<_>>().iter(), catalog)
    }

    pub(super) fn target(&self, catalog: &Catalog) -> Assignment {
        by_stream(self.target.iter(), catalog)
    }

    fn held_since(&self, id: &PartitionId) -> Option<i32> {
        self.assigned.get(id).or_else(|| self.revoking.get(id)).copied()
    }

    pub(super) fn recognises(&self, epoch: i32, owned: Option<&BTreeSet<PartitionId>>) -> bool {
        let has_missed_answer = self.previous_epoch == Some(epoch)
            && owned.is_some_and(|owned| owned.iter().all(|id| self.held_since(id).is_some()));
        !self.has_stepped_out && (epoch == self.epoch || has_missed_answer)
    }

    /// A commit may cross a heartbeat's answer, so an earlier epoch is good for the partitions that
    /// the member has had ever since.
    pub(super) fn may_commit(
        &self,
        epoch: i32,
        mut ids: impl Iterator<Item = PartitionId>,
    ) -> bool {
        let has_kept = |id| self.held_since(&id).is_some_and(|since| since <= epoch);
        !self.has_stepped_out && (epoch == self.epoch || (epoch < self.epoch && ids.all(has_kept)))
    }

    fn begin_revoking(&mut self) {
        self.revoking.extend(self.assigned.extract_if(.., |id, _| !self.target.contains(id)));
    }

    fn end_revoking(&mut self, taken: &mut BTreeSet<PartitionId>) {
        std::mem::take(&mut self.revoking).keys().for_each(|id| _ = taken.remove(id));
    }

    /// For a member that is known to be reading nothing.
    fn revoke_at_once(&mut self, taken: &mut BTreeSet<PartitionId>) {
        self.begin_revoking();
        self.end_revoking(taken);
    }

    /// Returns whether there were any. A client could not even name them.
    fn drop_deleted(&mut self, catalog: &Catalog, taken: &mut BTreeSet<PartitionId>) -> bool {
        let before = taken.len();
        for held in [&mut self.assigned, &mut self.revoking] {
            let gone = held.extract_if(.., |id, _| catalog.by_id(id.stream).is_none());
            gone.for_each(|(id, _)| _ = taken.remove(&id));
        }
        taken.len() < before
    }
}

impl Managed {
    /// The assignors leave a fair division as it is, so a restart or a stream that nobody reads
    /// brings no new epoch.
    pub(super) fn divide_if_due(&mut self, scope: &mut Scope<'_>) {
        let version = Some(scope.catalog.version());
        if (!self.has_changed && self.divided_for == version) || scope.now < self.next_division {
            return;
        }
        let mut effort = self.cohorts.resolve(scope.catalog) + self.len();
        let members: Vec<_> = (self.members.values())
            .map(|member| Candidate { cohort: member.cohort, had: &member.holding.target })
            .collect();
        let targets = assignor::divide(self.assignor(), self.cohorts.iter(), &members);
        let mut is_new = std::mem::take(&mut self.has_changed);
        for ((id, Member { holding, is_told, .. }), target) in self.members.iter_mut().zip(targets)
        {
            effort += target.len();
            let has_lost = holding.drop_deleted(scope.catalog, &mut self.taken);
            if has_lost || holding.target != target {
                (holding.target, is_new) = (target, true);
                *is_told &= !has_lost;
                if holding.has_stepped_out {
                    holding.revoke_at_once(&mut self.taken);
                }
                if !holding.is_revoking() {
                    self.revocations.cancel(id);
                }
                scope.put(&(scope.id, id.clone()), holding);
            }
        }
        if is_new {
            (self.epoch, scope.is_head_changed) = (next_epoch(self.epoch), true);
        }
        self.divided_for = version;
        if effort > SMALL_DIVISION {
            let pause = PAUSE_FOR_EACH.saturating_mul(effort.try_into().unwrap_or(u32::MAX));
            self.next_division = scope.now + pause.min(LONGEST_PAUSE);
        }
    }

    /// `given` is the epoch that the member gave, unless it is joining.
    pub(super) fn reconcile(
        &mut self,
        id: &String,
        given: Option<i32>,
        owned: Option<&BTreeSet<PartitionId>>,
        scope: &mut Scope<'_>,
    ) {
        let Member { details, holding, is_told, .. } =
            self.members.get_mut(id).expect("it was let in");
        *is_told &= given == Some(holding.epoch);
        let has_let_go =
            |owned: &BTreeSet<_>| holding.revoking.keys().all(|it| !owned.contains(it));
        if given.is_none() {
            holding.has_stepped_out = false;
            holding.revoke_at_once(&mut self.taken);
        } else if holding.is_settled(self.epoch)
            || (holding.is_revoking() && !owned.is_some_and(has_let_go))
        {
            return;
        }
        let before = (holding.epoch, holding.assigned.len());
        let must_store = given.is_none() || holding.is_revoking();
        holding.end_revoking(&mut self.taken);
        self.revocations.cancel(id);

        holding.begin_revoking();
        if holding.is_revoking() {
            self.revocations.set(id, scope.now + details.rebalance_timeout);
        } else {
            if holding.epoch != self.epoch || given.is_none() {
                (holding.epoch, holding.previous_epoch) = (self.epoch, given);
            }
            let free = holding.target.iter().filter(|partition| self.taken.insert(**partition));
            holding.assigned.extend(free.map(|partition| (*partition, self.epoch)));
        }
        *is_told &= holding.assigned.len() == before.1;
        if must_store || before != (holding.epoch, holding.assigned.len()) {
            scope.put(&(scope.id, id.clone()), holding);
        }
    }

    pub(super) fn step_out(&mut self, id: &String, scope: &mut Scope<'_>) {
        let holding = &mut self.members.get_mut(id).expect("it was found").holding;
        holding.has_stepped_out = true;
        holding.revoke_at_once(&mut self.taken);
        self.revocations.cancel(id);
        scope.put(&(scope.id, id.clone()), holding);
    }
}
