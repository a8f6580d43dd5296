//! The first half of a rebalance: members join, until a generation is complete.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::roster::{Member, Seat, Wait, weigh};
use super::{Classic, Phase};
use crate::engine::Caller;
use crate::engine::group::{
    BASE_WEIGHT, GroupError, GroupReply, Join, Joined, Scope, Standing, Terms, check_names,
    next_epoch,
};
use crate::time::Instant;

const SESSION_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_secs(6)..=Duration::from_secs(30 * 60);
/// A group that was empty waits this long after each new member, so that members which start
/// together are in one generation.
const GATHERING_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_GATHERING: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct Gathering {
    pub until: Instant,
    latest: Instant,
}

impl Classic {
    pub fn join(
        &mut self,
        caller: Caller,
        mut join: Join,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        let mut seen = BTreeSet::new();
        join.terms.offers.retain(|offer| seen.insert(offer.protocol.clone()));
        self.check_terms(&join)?;
        let instance = join.terms.profile.instance.as_ref();
        let is_invited = instance.is_none() && self.roster.is_invited(&join.member);
        match (join.standing, instance.and_then(|it| self.roster.holder(it)).cloned()) {
            (Standing::Known, _) if is_invited => self.admit(caller, join, scope),
            (Standing::Known, _) => self.rejoin(caller, join, scope),
            (_, Some(holder)) => self.succeed(&holder, caller, join, scope),
            (Standing::ToBeInvited, None) if instance.is_none() => {
                scope.check_vacancy(self.roster.places_taken())?;
                scope.check_growth(self.weight(), BASE_WEIGHT)?;
                self.roster.invite(&join.member, scope.now + join.terms.session_timeout);
                scope.reply(caller, GroupReply::Invited);
                Ok(())
            }
            (_, None) => {
                scope.check_vacancy(self.roster.places_taken())?;
                self.admit(caller, join, scope)
            }
        }
    }

    fn check_terms(&self, Join { protocol_type, terms, .. }: &Join) -> Result<(), GroupError> {
        let mut protocols = terms.offers.iter().map(|offer| &offer.protocol);
        check_names(protocols.clone().chain([protocol_type]).chain(&terms.profile.instance))?;
        if !SESSION_TIMEOUTS.contains(&terms.session_timeout) {
            return Err(GroupError::BadSessionTimeout);
        }
        let is_of_type = match self.len() {
            0 => !protocol_type.is_empty(),
            _ => *protocol_type == self.charter.protocol_type,
        };
        let fits = is_of_type && protocols.any(|name| self.roster.is_offered_by_all(name));
        if fits { Ok(()) } else { Err(GroupError::NoCommonProtocol) }
    }

    fn admit(
        &mut self,
        caller: Caller,
        Join { member: id, protocol_type, terms, .. }: Join,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        scope.check_growth(self.weight(), weigh(&terms))?;
        if self.charter.phase == Phase::Empty {
            (self.charter.protocol_type, self.charter.leader) = (protocol_type, id.clone());
            let latest = scope.now + LONGEST_GATHERING;
            self.gathering = Some(Gathering { until: latest, latest });
        }
        if let Some(Gathering { until, latest }) = &mut self.gathering {
            *until = (scope.now + GATHERING_PAUSE).min(*latest);
        }
        let seat = Seat { terms, assignment: Vec::new() };
        self.roster.add(&id, Member { seat, wait: None, is_new: true, owes_sync: false }, scope);
        self.await_generation(&id, caller, scope);
        Ok(())
    }

    fn rejoin(
        &mut self,
        caller: Caller,
        Join { member: id, mut terms, .. }: Join,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        self.roster.check(&id, terms.profile.instance.as_ref())?;
        let old = &self.roster.member(&id).seat.terms;
        terms.profile.instance.clone_from(&old.profile.instance);
        let (is_same, has_same_offers) = (*old == terms, old.offers == terms.offers);
        if !is_same {
            self.reseat((&id, &id), terms, GroupError::Rebalancing, scope)?;
        }
        // A member that brings nothing new has missed its answer. But the leader of a stable group
        // joins to have the work divided afresh, as when a stream has grown.
        let has_missed_answer = match self.charter.phase {
            Phase::Syncing => has_same_offers,
            Phase::Stable => has_same_offers && id != self.charter.leader,
            Phase::Empty | Phase::Joining => false,
        };
        if has_missed_answer {
            self.roster.renew(&id, scope);
            scope.reply(caller, GroupReply::Joined(self.joined(&id)));
        } else {
            self.await_generation(&id, caller, scope);
        }
        Ok(())
    }

    /// A static member has restarted, and takes its own place under a new id.
    fn succeed(
        &mut self,
        old: &String,
        caller: Caller,
        Join { member: id, terms, can_skip_assignment, .. }: Join,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        self.reseat((old, &id), terms, GroupError::FencedInstance, scope)?;
        let is_leader = self.charter.leader == *old;
        if is_leader {
            (self.charter.leader, scope.is_head_changed) = (id.clone(), true);
        }
        if self.charter.phase != Phase::Stable
            || self.roster.elect_protocol() != self.charter.protocol
        {
            self.await_generation(&id, caller, scope);
            return Ok(());
        }
        let mut joined = self.joined(&id);
        joined.skips_assignment = is_leader && can_skip_assignment;
        if is_leader && !can_skip_assignment {
            // It would make assignments that nobody is given, so it is not told that it leads.
            (joined.leader, joined.members) = (old.clone(), Vec::new());
        }
        scope.reply(caller, GroupReply::Joined(joined));
        Ok(())
    }

    /// Gives a member new terms, and perhaps a new id. A request of its that waits gets `error`.
    fn reseat(
        &mut self,
        (old, new): (&String, &String),
        terms: Terms,
        error: GroupError,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        let growth = weigh(&terms).saturating_sub(weigh(&self.roster.member(old).seat.terms));
        scope.check_growth(self.weight(), growth)?;
        self.roster.dismiss(old, error, scope);
        let mut member = self.roster.remove(old, scope).expect("its id was checked");
        member.seat.terms = terms;
        self.roster.add(new, member, scope);
        Ok(())
    }

    /// A member that has never had an answer is of no use without its connection. Any other stays
    /// in the rebalance, and has its session's time after that to come back.
    pub fn abandon(&mut self, id: &String, by: Caller, scope: &mut Scope<'_>) {
        if let Some(Member { is_new: true, wait: Some(Wait::Join(caller)), .. }) =
            self.roster.get(id)
            && (caller.core, caller.connection) == (by.core, by.connection)
        {
            self.roster.remove(id, scope);
            self.advance_rebalance(scope);
        }
    }

    fn await_generation(&mut self, id: &String, caller: Caller, scope: &mut Scope<'_>) {
        self.roster.park(id, Wait::Join(caller), scope);
        self.rebalance(scope);
    }

    pub(super) fn rebalance(&mut self, scope: &mut Scope<'_>) {
        if self.charter.phase != Phase::Joining || self.timeout.is_none() {
            self.begin_rebalance(scope);
        }
        self.advance_rebalance(scope);
    }

    pub(super) fn begin_rebalance(&mut self, scope: &mut Scope<'_>) {
        for id in self.waiting(|wait| matches!(wait, Wait::Sync(_))) {
            self.roster.dismiss(&id, GroupError::Rebalancing, scope);
        }
        self.enter(Phase::Joining, scope);
        self.timeout = Some(scope.now + self.roster.rebalance_timeout());
    }

    pub(super) fn advance_rebalance(&mut self, scope: &mut Scope<'_>) {
        if self.len() == 0 || (self.roster.have_all_joined() && self.gathering.is_none()) {
            self.complete_generation(scope);
        }
    }

    pub(super) fn complete_generation(&mut self, scope: &mut Scope<'_>) {
        let joined = self.waiting(|wait| matches!(wait, Wait::Join(_)));
        (self.gathering, self.timeout) = (None, None);
        if joined.is_empty() && self.len() > 0 {
            // Only static members are left, and none can lead. The next to join starts the clock.
            return;
        }
        self.charter.generation = next_epoch(self.charter.generation);
        self.charter.protocol = self.roster.elect_protocol();
        if !joined.contains(&self.charter.leader) {
            self.charter.leader = joined.first().cloned().unwrap_or_default();
        }
        if joined.is_empty() {
            return self.enter(Phase::Empty, scope);
        }
        self.enter(Phase::Syncing, scope);
        self.timeout = Some(scope.now + self.roster.rebalance_timeout());
        for id in self.roster.ids(|_| true) {
            let caller = self.roster.unpark(&id, scope);
            let member = self.roster.member(&id);
            (member.is_new, member.owes_sync) = (false, true);
            if let Some(caller) = caller {
                scope.reply(caller, GroupReply::Joined(self.joined(&id)));
            }
        }
    }

    fn joined(&self, id: &str) -> Joined {
        let charter = self.charter.clone();
        Joined {
            members: if charter.leader == id { self.members(true, false) } else { Vec::new() },
            generation: charter.generation,
            protocol_type: charter.protocol_type,
            protocol: charter.protocol,
            leader: charter.leader,
            skips_assignment: false,
        }
    }
}
