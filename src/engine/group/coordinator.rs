//! Finds, founds and removes this core's groups, runs their timers, and holds their replies back
//! until the disk has what they tell.

use super::expiry::REVIEW_INTERVAL;
use super::*;
use crate::engine::deferred::Deferred;
use crate::engine::txn::Marker;
use crate::engine::{Caller, Engine, Participant, Reply};
use crate::log::{Change, Urgency};

const TIMERS_IN_A_TURN: usize = 256;
/// Past this many, a request is told to try again.
const MOST_UNSYNCED_REPLIES: usize = 1 << 16;

impl Engine {
    pub(in crate::engine) fn serve_group(
        &mut self,
        name: String,
        caller: Caller,
        request: GroupRequest,
    ) {
        let known = self.groups.by_name.get(&name).copied();
        if let GroupRequest::Abandon(member) = &request {
            if let Some(key) = known {
                self.with_group(key, |group, scope| group.abandon(member, caller, scope));
            }
            return;
        }
        if let GroupRequest::Headway(headway) = request {
            return self.take_headway(known, caller, headway);
        }
        let found = self.admit_to_group(&name, &request).and_then(|()| match known {
            Some(key) => Ok(key),
            None if request.founds_group() => self.found_group(name),
            None => Err(GroupError::NotFound),
        });
        let key = match found {
            Ok(key) => key,
            Err(error @ GroupError::NotFound) => {
                return self.reply_after(self.groups.removed, caller, Err(error));
            }
            Err(error) => return self.reply_of_group(caller, Err(error)),
        };
        let (is_deletion, is_heartbeat) = (
            matches!(request, GroupRequest::Delete),
            matches!(request, GroupRequest::Heartbeat(_)),
        );
        let result = self.with_group(key, |group, scope| {
            let result = group.serve(caller, request, scope);
            scope.is_head_changed |= known.is_none() && result.is_ok();
            result
        });
        let mut written = self.groups.all[key].written;
        if is_deletion && result.is_ok() {
            written = self.remove_group(key);
        } else if known.is_none() && result.is_err() {
            self.groups.remove(key);
        }
        match result.transpose() {
            // It tells of nothing that is stored, and a session must outlast a slow disk.
            Some(result) if is_heartbeat => self.reply_of_group(caller, result),
            Some(result) => self.reply_after(written, caller, result),
            None => {}
        }
    }

    /// It is never refused, since a member that has left would otherwise keep its partitions.
    fn take_headway(&mut self, key: Option<GroupKey>, caller: Caller, headway: Headway) {
        let is_leaving = headway.is_leaving;
        let written = key.map_or(Sequence::default(), |key| {
            self.with_group(key, |group, scope| {
                group.tethered.take_headway(caller, headway, &mut group.offsets, scope);
            });
            self.groups.all[key].written
        });
        if is_leaving {
            self.reply_after(written, caller, Ok(GroupReply::Done));
        } else if written > self.store.committed() {
            self.store.next_commit(Urgency::Now);
        }
    }

    fn admit_to_group(&self, name: &str, request: &GroupRequest) -> Result<(), GroupError> {
        // Kafka's clients may keep offsets under the empty name, but no group has members under it.
        let is_entrance = matches!(request, GroupRequest::Enter(_));
        if name.len() > LONGEST_NAME || (is_entrance && name.is_empty()) {
            return Err(GroupError::BadName);
        }
        if !self.startup.is_over() || self.groups.unsynced_replies >= MOST_UNSYNCED_REPLIES {
            return Err(GroupError::Unavailable);
        }
        if let GroupRequest::Commit(Commit { transaction: Some(by), .. }) = request {
            self.check_enlisted(Participant::Group(name.into()), *by)?;
        }
        Ok(())
    }

    /// It is stored once its first request has succeeded.
    fn found_group(&mut self, name: String) -> Result<GroupKey, GroupError> {
        if self.groups.all.len() * self.placement.cores() >= self.limits.groups {
            return Err(GroupError::Full("the broker has as many groups as it may"));
        }
        self.groups.founded += 1;
        let id = GroupId {
            slot: Slot::of_name(&name),
            generation: self.store.manifest().generation,
            serial: self.groups.founded,
        };
        Ok(self.groups.insert(ConsumerGroup {
            id,
            name,
            membership: Membership::Classic(Classic::default()),
            tethered: Tethered::default(),
            offsets: Offsets::default(),
            clock: Clock::new(Age::default(), self.now.instant),
            emptied: Age::default(),
            review: self.now.instant + REVIEW_INTERVAL,
            written: self.groups.removed,
        }))
    }

    /// It must have neither members nor offsets. Returns the commit that has the removal.
    fn remove_group(&mut self, key: GroupKey) -> Sequence {
        let group = self.groups.remove(key);
        let removal = Change::delete::<Head>(&group.id);
        self.groups.removed = self.store.change(removal, Urgency::Interval);
        self.groups.removed
    }

    /// Every change to a group is made through this.
    pub(super) fn with_group<T>(
        &mut self,
        key: GroupKey,
        act: impl FnOnce(&mut ConsumerGroup, &mut Scope<'_>) -> T,
    ) -> T {
        let Groups { all, timers, weight, .. } = &mut self.groups;
        let (group, now) = (&mut all[key], self.now.instant);
        let mut scope = Scope {
            id: group.id,
            now,
            age: group.clock.read(now),
            catalog: &self.catalog,
            limits: &self.limits,
            room: (self.limits.group_memory / self.placement.cores()).saturating_sub(*weight),
            store: &mut self.store,
            written: group.written,
            is_head_changed: false,
            replies: Vec::new(),
            directions: Vec::new(),
        };
        let had_members = !group.is_empty();
        *weight -= group.weight();
        let result = act(group, &mut scope);
        *weight += group.weight();
        if had_members && group.is_empty() {
            (group.emptied, scope.is_head_changed) = (scope.age, true);
        }
        if scope.is_head_changed {
            let (name, charter) = (group.name.clone(), group.membership.charter());
            scope.put(&group.id, &Head { name, age: scope.age, emptied: group.emptied, charter });
        }
        let Scope { written, replies, directions, .. } = scope;
        group.written = written;
        timers.set(&key, group.membership.deadline().unwrap_or(group.review).min(group.review));
        directions.into_iter().for_each(|(caller, reply)| self.reply_of_group(caller, Ok(reply)));
        replies.into_iter().for_each(|(caller, result)| self.reply_after(written, caller, result));
        result
    }

    fn reply_after(&mut self, written: Sequence, caller: Caller, result: GroupResult) {
        if written <= self.store.committed() {
            self.reply_of_group(caller, result);
        } else if self.store.is_stalled() {
            self.reply_of_group(caller, Err(GroupError::Unavailable));
        } else {
            self.groups.unsynced_replies += 1;
            self.after_commit(Deferred::GroupReply(caller, Box::new(result)));
        }
    }

    pub(in crate::engine) fn release_group_reply(&mut self, caller: Caller, result: GroupResult) {
        self.groups.unsynced_replies -= 1;
        self.reply_of_group(caller, result);
    }

    fn reply_of_group(&mut self, caller: Caller, result: GroupResult) {
        self.reply(caller, Reply::Group(Box::new(result)));
    }

    /// It does not wait for the disk, so that one slow group hides no others.
    pub(in crate::engine) fn list_groups(&mut self, caller: Caller) {
        let all = self.groups.all.iter();
        let listed = all.map(|(_, group)| (group.name.clone(), group.summary()));
        self.reply_of_group(caller, Ok(GroupReply::Listed(listed.collect())));
    }

    pub(in crate::engine) fn run_group_timers(&mut self) {
        for _ in 0..TIMERS_IN_A_TURN {
            let due = self.is_serving.then(|| self.groups.timers.pop_due(self.now.instant));
            let Some(key) = due.flatten() else { return };
            let is_spent = self.with_group(key, |group, scope| {
                match &mut group.membership {
                    Membership::Classic(classic) => classic.run_timers(scope),
                    Membership::Managed(managed) => managed.run_timers(scope),
                }
                group.review <= scope.now && group.review(scope)
            });
            if is_spent {
                self.remove_group(key);
            }
        }
    }

    /// Applies or drops the offsets of a transaction that has ended. A repeat does nothing.
    pub(in crate::engine) fn mark_group(&mut self, name: &str, marker: Marker) {
        if let Some(&key) = self.groups.by_name.get(name) {
            self.with_group(key, |group, scope| group.offsets.end_transaction(marker, scope));
        }
    }

    pub(in crate::engine) fn forget_offsets_of_deleted_streams(&mut self) {
        for key in self.groups.keys() {
            if self.groups.all[key].offsets.outlasts_a_stream(&self.catalog) {
                self.with_group(key, |group, scope| {
                    let catalog = scope.catalog;
                    group.offsets.remove_if(|id| catalog.by_id(id.stream).is_none(), scope);
                });
            }
        }
    }
}
