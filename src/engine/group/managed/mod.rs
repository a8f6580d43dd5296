//! A group whose partitions the broker divides.
//!
//! Each division has an **epoch**, and gives each member a **target**. A member moves toward its
//! target at its own heartbeats: it first gives up what is no longer its own, then enters the epoch,
//! and takes each new partition once nobody has it. So a partition never has two owners, and the
//! partitions that stay where they are never stop.

mod assignor;
mod cohorts;
mod pattern;
mod reconcile;
mod reports;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use reconcile::Holding;
use serde::{Deserialize, Serialize};

use self::cohorts::{CohortKey, Cohorts};
use super::*;
use crate::engine::stream::{Catalog, PartitionId};
use crate::time::earliest;

const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// About what a partition takes in memory, in a target and with its owner.
const PARTITION_WEIGHT: usize = 128;

/// What a member has said of itself, beside its subscription. It is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    profile: Profile,
    rack: Option<String>,
    rebalance_timeout: Duration,
    assignor: Option<Assignor>,
}

/// Stored apart from the member's [`Holding`], which changes far more often.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    details: Details,
    subscription: Subscription,
}

impl Stored for Enrolment {
    const KIND: Kind = Kind::ManagedMember;
    type Id = (GroupId, String);

    fn slot(id: &Self::Id) -> Slot {
        id.0.slot
    }
}

fn weigh(id: &str, details: &Details, subscription: &Subscription) -> usize {
    let texts = subscription.streams.iter().chain(&subscription.pattern).chain(&details.rack);
    let texts: usize = texts.map(|text| NAME_WEIGHT + text.len()).sum();
    BASE_WEIGHT + id.len() + details.profile.weight() + texts
}

#[derive(Debug)]
struct Member {
    details: Details,
    cohort: CohortKey,
    holding: Holding,
    /// Whether it has been sent its assignment since that last changed.
    is_told: bool,
}

#[derive(Debug, Default)]
pub struct Managed {
    pub epoch: i32,
    members: BTreeMap<String, Member>,
    by_instance: BTreeMap<String, String>,
    cohorts: Cohorts,
    /// The partitions that some member has, or has yet to give up.
    taken: BTreeSet<PartitionId>,
    sessions: Timers<String>,
    revocations: Timers<String>,
    /// Members have come, gone or changed their minds since the latest division.
    has_changed: bool,
    /// The version of the catalogue that the latest division saw, if it was in this run.
    divided_for: Option<u64>,
    next_division: Instant,
    weight: usize,
}

impl Managed {
    pub fn after(epoch: i32) -> Self {
        Self { epoch, ..Self::default() }
    }

    pub fn restore_member(&mut self, id: &str, enrolment: Enrolment) -> Option<()> {
        let Enrolment { details, subscription } = enrolment;
        let instance = details.profile.instance.as_ref();
        instance.is_none_or(|it| !self.by_instance.contains_key(it)).then_some(())?;
        let pattern = self.cohorts.prepare(&subscription).ok()?;
        let cohort = self.cohorts.enter(subscription, pattern);
        self.enter(id, Member { details, cohort, holding: Holding::default(), is_told: false });
        Some(())
    }

    pub fn restore_holding(&mut self, id: &str, holding: Holding) -> Option<()> {
        let member = self.members.get_mut(id)?;
        self.taken.extend(holding.taken());
        member.holding = holding;
        Some(())
    }

    pub fn resume(&mut self, scope: &Scope<'_>) {
        for (id, member) in &self.members {
            self.sessions.set(id, scope.now + SESSION_TIMEOUT);
            if member.holding.is_revoking() {
                self.revocations.set(id, scope.now + member.details.rebalance_timeout);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn weight(&self) -> usize {
        self.weight + self.cohorts.weight() + self.taken.len() * PARTITION_WEIGHT
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.sessions.next(), self.revocations.next())
    }

    pub fn run_timers(&mut self, scope: &mut Scope<'_>) {
        let now = scope.now;
        while let Some(id) = self.sessions.pop_due(now).or_else(|| self.revocations.pop_due(now)) {
            tracing::info!(member = &id[..], "a member of a group has timed out");
            self.expel(&id, scope);
        }
    }

    fn weight_of(&self, id: &str, member: &Member) -> usize {
        weigh(id, &member.details, self.cohorts.subscription(member.cohort))
    }

    fn enter(&mut self, id: &str, member: Member) {
        self.weight += self.weight_of(id, &member);
        self.by_instance.extend(member.details.profile.instance.clone().zip(Some(id.into())));
        self.members.insert(id.into(), member);
    }

    /// The member is still in its cohort, and still has its partitions.
    fn take_out(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.weight -= self.weight_of(id, &member);
        if let Some(instance) = &member.details.profile.instance {
            self.by_instance.remove(instance);
        }
        Some(member)
    }

    fn erase(&mut self, id: &String, scope: &mut Scope<'_>) {
        self.sessions.cancel(id);
        self.revocations.cancel(id);
        scope.delete::<Enrolment>(&(scope.id, id.clone()));
        scope.delete::<Holding>(&(scope.id, id.clone()));
    }

    fn expel(&mut self, id: &String, scope: &mut Scope<'_>) {
        let Some(member) = self.take_out(id) else { return };
        self.erase(id, scope);
        self.cohorts.leave(member.cohort);
        member.holding.taken().for_each(|partition| _ = self.taken.remove(&partition));
        self.has_changed = true;
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let votes = |assignor: &Assignor| {
            let members = self.members.values();
            members.filter(|member| member.details.assignor == Some(*assignor)).count()
        };
        Assignor::ALL.into_iter().rev().max_by_key(votes).unwrap_or_default()
    }

    fn holding_of(&self, claim: &Claim) -> Result<&Holding, GroupError> {
        let member = self.members.get(&claim.member).ok_or(GroupError::UnknownMember)?;
        Ok(&member.holding)
    }

    pub fn check_commit(&self, commit: &Commit) -> Result<(), GroupError> {
        let holding = self.holding_of(&commit.claim)?;
        if !commit.knows_epochs {
            return Err(GroupError::EpochsUnknown);
        }
        let partitions = commit.offsets.iter().map(|(partition, _)| *partition);
        let may = commit.claim.epoch.is_some_and(|epoch| holding.may_commit(epoch, partitions));
        if may { Ok(()) } else { Err(GroupError::StaleEpoch) }
    }

    pub fn check_fetch(&self, claim: &Claim) -> Result<(), GroupError> {
        let may = claim.is_outsider() || self.holding_of(claim)?.epoch() == claim.epoch;
        if may { Ok(()) } else { Err(GroupError::StaleEpoch) }
    }

    pub fn reading<'a>(&'a mut self, catalog: &'a Catalog) -> Reading<'a> {
        self.cohorts.resolve(catalog);
        let streams = self.cohorts.iter().flat_map(|(_, streams)| streams);
        Reading::Streams(streams.filter_map(|(id, _)| Some(catalog.by_id(*id)?.name())).collect())
    }

    pub fn summary(&self) -> Summary {
        let state = if self.members.is_empty() {
            State::Empty
        } else if self.has_changed {
            State::Assigning
        } else if self.members.values().all(|member| member.holding.is_settled(self.epoch)) {
            State::Stable
        } else {
            State::Reconciling
        };
        Summary { state, members: self.len(), protocol_type: None, is_tethered: false }
    }

    pub fn describe(&self, catalog: &Catalog) -> Description {
        let members = self.members.iter().map(|(id, member)| ManagedMember {
            id: id.clone(),
            profile: member.details.profile.clone(),
            rack: member.details.rack.clone(),
            epoch: member.holding.epoch(),
            subscription: self.cohorts.subscription(member.cohort).clone(),
            assigned: member.holding.holdings(catalog),
            target: member.holding.target(catalog),
        });
        Description {
            summary: self.summary(),
            epoch: self.epoch,
            strategy: self.assignor().name().into(),
            members: Members::Managed(members.collect()),
        }
    }
}
