//! What one group may reach while it handles a request or a timer.

use super::{Age, GroupError, GroupId, GroupReply, GroupResult};
use crate::config::Limits;
use crate::engine::Caller;
use crate::engine::stream::Catalog;
use crate::log::{Change, Sequence, Store, Stored, Urgency};
use crate::time::Instant;

pub struct Scope<'a> {
    pub id: GroupId,
    pub now: Instant,
    pub age: Age,
    pub catalog: &'a Catalog,
    pub limits: &'a Limits,
    /// How much more the groups of this core may weigh.
    pub room: usize,
    pub store: &'a mut Store,
    pub written: Sequence,
    pub is_head_changed: bool,
    /// They go out once the group's changes are synced.
    pub replies: Vec<(Caller, GroupResult)>,
    /// For tethered members, which a crash ends too. They go out at once, and so keep their order.
    pub directions: Vec<(Caller, GroupReply)>,
}

impl Scope<'_> {
    pub fn put<T: Stored>(&mut self, id: &T::Id, value: &T) {
        self.written = self.store.change(Change::put(id, value), Urgency::Interval);
    }

    pub fn delete<T: Stored>(&mut self, id: &T::Id) {
        self.written = self.store.change(Change::delete::<T>(id), Urgency::Interval);
    }

    pub fn reply(&mut self, caller: Caller, reply: GroupReply) {
        self.replies.push((caller, Ok(reply)));
    }

    pub fn refuse(&mut self, caller: Caller, error: GroupError) {
        self.replies.push((caller, Err(error)));
    }

    pub fn check_disk(&self) -> Result<(), GroupError> {
        if self.store.is_stalled() { Err(GroupError::Unavailable) } else { Ok(()) }
    }

    pub fn check_room(&self, growth: usize) -> Result<(), GroupError> {
        if growth > self.room {
            return Err(GroupError::Full("groups take as much memory as they may"));
        }
        Ok(())
    }

    /// Whether members that weigh `present` together may grow so.
    pub fn check_growth(&self, present: usize, growth: usize) -> Result<(), GroupError> {
        if growth > self.limits.group_metadata.saturating_sub(present) {
            return Err(GroupError::Full("the group's members have as much metadata as they may"));
        }
        self.check_room(growth)
    }

    pub fn check_vacancy(&self, members: usize) -> Result<(), GroupError> {
        if members >= self.limits.group_members {
            return Err(GroupError::Full("the group has as many members as it may"));
        }
        Ok(())
    }
}
