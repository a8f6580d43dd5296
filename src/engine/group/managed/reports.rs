//! A managed member's heartbeat, by which it joins, changes its subscription, and leaves.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use super::{Details, Enrolment, Holding, Managed, Member, SESSION_TIMEOUT, weigh};
use crate::engine::group::{
    Direction, GroupError, GroupReply, GroupResult, Intent, Report, Scope, Subscription,
    check_names,
};
use crate::engine::stream::{Catalog, PartitionId};

/// A member learns of a new division only at a heartbeat, so this is most of a rebalance's time.
const INTERVAL: Duration = Duration::from_secs(1);
/// For a member that does not yet have its share.
const RECONCILING_INTERVAL: Duration = Duration::from_millis(100);

/// Those of streams that are gone are left out.
fn resolve(owned: Vec<(Uuid, Vec<u32>)>, catalog: &Catalog) -> BTreeSet<PartitionId> {
    let known = owned.into_iter().filter_map(|(id, indexes)| Some((catalog.by_uuid(id)?, indexes)));
    let each = known.flat_map(|(stream, indexes)| {
        indexes.into_iter().map(|index| PartitionId { stream: stream.id(), index })
    });
    each.collect()
}

impl Managed {
    pub fn report(&mut self, mut report: Report, scope: &mut Scope<'_>) -> GroupResult {
        let texts = [&report.profile.instance, &report.rack, &report.pattern].into_iter().flatten();
        check_names(texts.chain([&report.member]).chain(report.streams.iter().flatten()))?;
        let (id, intent) = (report.member.clone(), report.intent);
        let owned = report.owned.take().map(|owned| resolve(owned, scope.catalog));
        // A client that has had an error says everything again, and may have missed an answer.
        let is_full = report.rebalance_timeout.is_some() && owned.is_some();
        let epoch = match intent {
            Intent::Join => self.admit(report, scope).map(|()| None)?,
            Intent::Stay(epoch) => {
                self.keep(report, epoch, owned.as_ref(), scope).map(|()| Some(epoch))?
            }
            Intent::Leave | Intent::StepOut => return self.leave(&report, scope),
        };
        self.divide_if_due(scope);
        self.reconcile(&id, epoch, owned.as_ref(), scope);

        let Member { holding, is_told, .. } = self.members.get_mut(&id).expect("it was let in");
        let knows = std::mem::replace(is_told, true) && !is_full && epoch.is_some();
        let is_settled = holding.is_settled(self.epoch) && !self.has_changed;
        Ok(GroupReply::Directed(Direction {
            epoch: holding.epoch().expect("it is here"),
            interval: if is_settled { INTERVAL } else { RECONCILING_INTERVAL },
            assignment: (!knows).then(|| holding.assignment(scope.catalog)),
        }))
    }

    fn admit(&mut self, report: Report, scope: &mut Scope<'_>) -> Result<(), GroupError> {
        let id = report.member.clone();
        let instance = report.profile.instance.as_ref();
        let holder = instance.and_then(|instance| self.by_instance.get(instance));
        if holder.is_some_and(|it| *it != id && self.members[it].holding.epoch().is_some()) {
            return Err(GroupError::InstanceInUse);
        }
        let old = holder.or(self.members.contains_key(&id).then_some(&id)).cloned();
        if old.is_none() {
            scope.check_vacancy(self.len())?;
        }
        let Report { profile, rack, rebalance_timeout, streams, pattern, assignor, .. } = report;
        let rebalance_timeout = rebalance_timeout.unwrap_or(SESSION_TIMEOUT);
        let enrolment = Enrolment {
            details: Details { profile, rack, rebalance_timeout, assignor },
            subscription: Subscription {
                streams: streams.unwrap_or_default(),
                pattern: pattern.filter(|pattern| !pattern.is_empty()),
            },
        };
        self.enrol(&id, old.as_ref(), enrolment, scope)?;
        self.sessions.set(&id, scope.now + SESSION_TIMEOUT);
        Ok(())
    }

    fn find(&self, report: &Report) -> Result<&Member, GroupError> {
        match report.profile.instance.as_ref().map(|instance| self.by_instance.get(instance)) {
            Some(Some(holder)) if *holder != report.member => Err(GroupError::FencedInstance),
            Some(None) => Err(GroupError::UnknownMember),
            _ => self.members.get(&report.member).ok_or(GroupError::UnknownMember),
        }
    }

    fn keep(
        &mut self,
        report: Report,
        epoch: i32,
        owned: Option<&BTreeSet<PartitionId>>,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        if !self.find(&report)?.holding.recognises(epoch, owned) {
            return Err(GroupError::FencedEpoch);
        }
        let Report { member: id, rack, rebalance_timeout, streams, pattern, assignor, .. } = report;
        self.sessions.set(&id, scope.now + SESSION_TIMEOUT);
        let member = &self.members[&id];
        let (old, subscription) = (&member.details, self.cohorts.subscription(member.cohort));
        let details = Details {
            profile: old.profile.clone(),
            rack: rack.or_else(|| old.rack.clone()),
            rebalance_timeout: rebalance_timeout.unwrap_or(old.rebalance_timeout),
            assignor: assignor.or(old.assignor),
        };
        let pattern = pattern.map(|pattern| Some(pattern).filter(|pattern| !pattern.is_empty()));
        if details == *old
            && streams.as_ref().is_none_or(|streams| *streams == subscription.streams)
            && pattern.as_ref().is_none_or(|pattern| *pattern == subscription.pattern)
        {
            return Ok(());
        }
        let subscription = Subscription {
            streams: streams.unwrap_or_else(|| subscription.streams.clone()),
            pattern: pattern.unwrap_or_else(|| subscription.pattern.clone()),
        };
        self.enrol(&id, Some(&id), Enrolment { details, subscription }, scope)
    }

    /// Makes `id` a member, in the place and with the partitions of `old` if that is given.
    fn enrol(
        &mut self,
        id: &String,
        old: Option<&String>,
        enrolment: Enrolment,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        scope.check_disk()?;
        let pattern = self.cohorts.prepare(&enrolment.subscription)?;
        let weight = weigh(id, &enrolment.details, &enrolment.subscription)
            + pattern.as_ref().map_or(0, |pattern| pattern.weight);
        let replaced = old.map_or(0, |old| self.weight_of(old, &self.members[old]));
        scope.check_growth(self.weight(), weight.saturating_sub(replaced))?;

        let cohort = self.cohorts.enter(enrolment.subscription.clone(), pattern);
        if let Some(old) = old.filter(|old| *old != id) {
            self.expel(id, scope);
            self.erase(old, scope);
        }
        scope.put(&(scope.id, id.clone()), &enrolment);
        let (details, before) = (enrolment.details, old.and_then(|old| self.take_out(old)));
        self.has_changed |= before.as_ref().is_none_or(|before| {
            before.cohort != cohort || before.details.assignor != details.assignor
        });
        let holding = before.map_or_else(Holding::default, |before| {
            self.cohorts.leave(before.cohort);
            before.holding
        });
        self.enter(id, Member { details, cohort, holding, is_told: false });
        Ok(())
    }

    fn leave(&mut self, report: &Report, scope: &mut Scope<'_>) -> GroupResult {
        let is_static = self.find(report)?.details.profile.instance.is_some();
        scope.check_disk()?;
        if is_static && report.intent == Intent::StepOut {
            self.step_out(&report.member, scope);
            self.sessions.set(&report.member, scope.now + SESSION_TIMEOUT);
        } else {
            self.expel(&report.member, scope);
        }
        Ok(GroupReply::Done)
    }
}
