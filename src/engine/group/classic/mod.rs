//! A group whose members divide the work themselves.
//!
//! In each **generation** all members join, one of them leads and makes the assignments, and each
//! syncs to get its own. Metadata and assignments are opaque here. A member whose request is waiting
//! cannot send heartbeats, so its session runs only between requests.

mod joining;
mod roster;
mod syncing;

use std::collections::BTreeSet;

pub use roster::Seat;
use serde::{Deserialize, Serialize};

use self::roster::{Roster, Wait};
use super::{
    Claim, ClassicMember, Commit, Description, GroupError, GroupReply, GroupResult, Members,
    Reading, Reads, Scope, State, Summary,
};
use crate::time::{Instant, earliest};

/// The order is on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Empty,
    Joining,
    Syncing,
    Stable,
}

/// It is on disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Charter {
    pub generation: i32,
    phase: Phase,
    protocol_type: String,
    protocol: String,
    leader: String,
}

#[derive(Debug, Default)]
pub struct Classic {
    pub charter: Charter,
    roster: Roster,
    /// When those who have not joined, or synced, are removed.
    timeout: Option<Instant>,
    gathering: Option<joining::Gathering>,
}

impl Classic {
    pub fn after(generation: i32) -> Self {
        Self::restored(Charter { generation, ..Charter::default() })
    }

    pub fn restored(charter: Charter) -> Self {
        Self { charter, ..Self::default() }
    }

    pub fn restore_member(&mut self, id: &str, seat: Seat) -> Option<()> {
        self.roster.restore(id, seat)
    }

    /// A rebalance that was under way begins again, since the requests that waited in it are gone.
    pub fn resume(&mut self, scope: &mut Scope<'_>) {
        self.roster.ids(|_| true).iter().for_each(|id| self.roster.renew(id, scope));
        let settled = if self.len() == 0 { Phase::Empty } else { Phase::Stable };
        if self.charter.phase != settled {
            self.begin_rebalance(scope);
            self.advance_rebalance(scope);
        }
    }

    pub fn len(&self) -> usize {
        self.roster.len()
    }

    pub fn weight(&self) -> usize {
        self.roster.weight()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let gathered = self.gathering.map(|gathering| gathering.until);
        earliest(self.roster.deadline(), earliest(self.timeout, gathered))
    }

    fn enter(&mut self, phase: Phase, scope: &mut Scope<'_>) {
        (self.charter.phase, scope.is_head_changed) = (phase, true);
    }

    pub fn run_timers(&mut self, scope: &mut Scope<'_>) {
        let mut late = self.roster.take_expired(scope.now);
        self.gathering.take_if(|gathering| gathering.until <= scope.now);
        let has_timed_out = self.timeout.take_if(|due| *due <= scope.now).is_some();
        let is_joining = self.charter.phase == Phase::Joining;
        if has_timed_out {
            // A static member that does not join keeps its place for as long as its session lasts.
            late.extend(self.roster.ids(|member| match is_joining {
                true => member.wait.is_none() && member.seat.terms.profile.instance.is_none(),
                false => member.owes_sync,
            }));
        }
        for id in &late {
            if self.roster.remove(id, scope).is_some() {
                tracing::info!(member = &id[..], "a member of a group has timed out");
            }
        }
        if has_timed_out && is_joining {
            self.complete_generation(scope);
        } else if is_joining {
            self.advance_rebalance(scope);
        } else if !late.is_empty() {
            self.rebalance(scope);
        }
    }

    fn check_generation(&self, claim: &Claim) -> Result<(), GroupError> {
        self.roster.check(&claim.member, claim.instance.as_ref())?;
        let is_current = claim.epoch == Some(self.charter.generation);
        if is_current { Ok(()) } else { Err(GroupError::WrongGeneration) }
    }

    pub fn heartbeat(&mut self, claim: &Claim, scope: &Scope<'_>) -> GroupResult {
        self.check_generation(claim)?;
        self.roster.renew(&claim.member, scope);
        match self.charter.phase {
            Phase::Joining => Err(GroupError::Rebalancing),
            _ => Ok(GroupReply::Done),
        }
    }

    pub fn leave(&mut self, claims: &[Claim], scope: &mut Scope<'_>) -> GroupReply {
        let before = self.len();
        let leave = |Claim { member, instance, .. }: &Claim| {
            // An operator names a static member by its instance alone.
            let holder = instance.as_ref().and_then(|instance| self.roster.holder(instance));
            let id = holder.filter(|_| member.is_empty()).unwrap_or(member).clone();
            if !self.roster.uninvite(&id) {
                self.roster.check(&id, instance.as_ref())?;
                self.roster.remove(&id, scope);
            }
            Ok(())
        };
        let results = claims.iter().map(leave).collect();
        if self.len() < before {
            self.rebalance(scope);
        }
        GroupReply::Each(results)
    }

    /// Members may commit while others join, since they still have their partitions.
    pub fn check_commit(&mut self, commit: &Commit, scope: &Scope<'_>) -> Result<(), GroupError> {
        self.check_generation(&commit.claim)?;
        if commit.transaction.is_none() {
            if self.charter.phase == Phase::Syncing {
                return Err(GroupError::Rebalancing);
            }
            self.roster.renew(&commit.claim.member, scope);
        }
        Ok(())
    }

    pub fn reading(&self) -> Reading<'_> {
        let mut all = BTreeSet::new();
        for (_, member) in self.roster.iter() {
            match &member.seat.terms.reads {
                Reads::Streams(names) => all.extend(names.iter().map(String::as_str)),
                Reads::Unknown => return Reading::Unknown,
                Reads::Opaque => return Reading::Opaque,
            }
        }
        Reading::Streams(all)
    }

    pub fn summary(&self) -> Summary {
        let state = match self.charter.phase {
            Phase::Empty => State::Empty,
            Phase::Joining => State::Joining,
            Phase::Syncing => State::Syncing,
            Phase::Stable => State::Stable,
        };
        let protocol_type = Some(self.charter.protocol_type.clone());
        Summary { state, members: self.len(), protocol_type, is_tethered: false }
    }

    pub fn describe(&self) -> Description {
        let is_stable = self.charter.phase == Phase::Stable;
        Description {
            summary: self.summary(),
            epoch: self.charter.generation,
            strategy: if is_stable { self.charter.protocol.clone() } else { String::new() },
            members: Members::Classic(self.members(is_stable, is_stable)),
        }
    }

    fn members(&self, with_metadata: bool, with_assignment: bool) -> Vec<ClassicMember> {
        let members = self.roster.iter().map(|(id, member)| {
            let Seat { terms, assignment } = &member.seat;
            let offer = terms.offers.iter().find(|offer| offer.protocol == self.charter.protocol);
            let metadata = offer.filter(|_| with_metadata).map(|offer| offer.metadata.clone());
            ClassicMember {
                id: id.clone(),
                profile: terms.profile.clone(),
                metadata: metadata.unwrap_or_default(),
                assignment: if with_assignment { assignment.clone() } else { Vec::new() },
            }
        });
        members.collect()
    }

    fn waiting(&self, is_wanted: impl Fn(Wait) -> bool) -> Vec<String> {
        self.roster.ids(|member| member.wait.is_some_and(&is_wanted))
    }
}
