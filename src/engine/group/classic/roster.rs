//! The members of a classic group, with their sessions and all that is counted about them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::Caller;
use crate::engine::group::{
    BASE_WEIGHT, GroupError, GroupId, NAME_WEIGHT, Offer, Reads, Scope, Terms, Timers,
};
use crate::log::{Kind, Stored};
use crate::mesh::Slot;
use crate::time::{Instant, earliest};

/// What is stored of a member.
#[derive(Debug, Serialize, Deserialize)]
pub struct Seat {
    /// No two of its offers are of one protocol.
    pub(super) terms: Terms,
    #[serde(with = "serde_bytes")]
    pub(super) assignment: Vec<u8>,
}

impl Stored for Seat {
    const KIND: Kind = Kind::ClassicMember;
    type Id = (GroupId, String);

    fn slot(id: &Self::Id) -> Slot {
        id.0.slot
    }
}

pub fn weigh(terms: &Terms) -> usize {
    let offer = |offer: &Offer| NAME_WEIGHT + offer.protocol.len() + offer.metadata.len();
    let streams = match &terms.reads {
        Reads::Streams(names) => names.iter().map(|name| NAME_WEIGHT + name.len()).sum(),
        Reads::Unknown | Reads::Opaque => 0,
    };
    BASE_WEIGHT + terms.profile.weight() + terms.offers.iter().map(offer).sum::<usize>() + streams
}

/// A request that is not yet answered.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Join(Caller),
    Sync(Caller),
}

#[derive(Debug)]
pub struct Member {
    pub seat: Seat,
    pub wait: Option<Wait>,
    /// It has been in no generation.
    pub is_new: bool,
    pub owes_sync: bool,
}

#[derive(Debug, Default)]
pub struct Roster {
    members: BTreeMap<String, Member>,
    by_instance: BTreeMap<String, String>,
    /// How many members offer each protocol.
    offered: BTreeMap<String, usize>,
    sessions: Timers<String>,
    /// Ids that were given out, and under which nobody has joined yet.
    invited: Timers<String>,
    joining: usize,
    weight: usize,
}

impl Roster {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn places_taken(&self) -> usize {
        self.members.len() + self.invited.len()
    }

    pub fn weight(&self) -> usize {
        self.weight + self.invited.len() * BASE_WEIGHT
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.sessions.next(), self.invited.next())
    }

    pub fn have_all_joined(&self) -> bool {
        self.joining == self.members.len()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("its id was checked")
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    pub fn ids(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<String> {
        self.iter().filter(|(_, member)| is_wanted(member)).map(|(id, _)| id.clone()).collect()
    }

    pub fn holder(&self, instance: &str) -> Option<&String> {
        self.by_instance.get(instance)
    }

    pub fn check(&self, id: &str, instance: Option<&String>) -> Result<(), GroupError> {
        match instance.map(|instance| self.holder(instance)) {
            Some(Some(holder)) if holder != id => Err(GroupError::FencedInstance),
            Some(None) => Err(GroupError::UnknownMember),
            _ => self.get(id).map(drop).ok_or(GroupError::UnknownMember),
        }
    }

    pub fn is_offered_by_all(&self, protocol: &str) -> bool {
        self.offered.get(protocol).copied().unwrap_or(0) == self.members.len()
    }

    /// Each member votes for its favourite among those that all offer.
    pub fn elect_protocol(&self) -> String {
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.members.values() {
            let mut offered = member.seat.terms.offers.iter().map(|offer| &offer.protocol);
            if let Some(favourite) = offered.find(|name| self.is_offered_by_all(name)) {
                *votes.entry(favourite).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(_, votes)| *votes).unwrap_or_default().0.into()
    }

    pub fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.values().map(|member| member.seat.terms.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    pub fn invite(&mut self, id: &String, until: Instant) {
        self.invited.set(id, until);
    }

    pub fn is_invited(&self, id: &String) -> bool {
        self.invited.contains(id)
    }

    pub fn uninvite(&mut self, id: &String) -> bool {
        self.invited.cancel(id)
    }

    /// Ends the invitations that have run out, and returns the members whose sessions have.
    pub fn take_expired(&mut self, now: Instant) -> Vec<String> {
        while self.invited.pop_due(now).is_some() {}
        std::iter::from_fn(|| self.sessions.pop_due(now)).collect()
    }

    pub fn renew(&mut self, id: &String, scope: &Scope<'_>) {
        let Member { seat, wait, .. } = &self.members[id];
        if wait.is_none() {
            self.sessions.set(id, scope.now + seat.terms.session_timeout);
        }
    }

    /// An earlier request of the member that still waits is told to try again.
    pub fn park(&mut self, id: &String, wait: Wait, scope: &mut Scope<'_>) {
        self.dismiss(id, GroupError::Rebalancing, scope);
        self.joining += usize::from(matches!(wait, Wait::Join(_)));
        self.member(id).wait = Some(wait);
        self.sessions.cancel(id);
    }

    pub fn unpark(&mut self, id: &String, scope: &Scope<'_>) -> Option<Caller> {
        let wait = self.members.get_mut(id)?.wait.take()?;
        self.joining -= usize::from(matches!(wait, Wait::Join(_)));
        self.renew(id, scope);
        let (Wait::Join(caller) | Wait::Sync(caller)) = wait;
        Some(caller)
    }

    pub fn dismiss(&mut self, id: &String, error: GroupError, scope: &mut Scope<'_>) {
        if let Some(caller) = self.unpark(id, scope) {
            scope.refuse(caller, error);
        }
    }

    pub fn restore(&mut self, id: &str, seat: Seat) -> Option<()> {
        let instance = seat.terms.profile.instance.as_ref();
        let is_free = instance.is_none_or(|instance| self.holder(instance).is_none());
        is_free
            .then(|| self.enter(id, Member { seat, wait: None, is_new: false, owes_sync: false }))
    }

    fn enter(&mut self, id: &str, member: Member) {
        let Seat { terms, assignment } = &member.seat;
        self.weight += weigh(terms) + assignment.len();
        self.by_instance.extend(terms.profile.instance.clone().zip(Some(id.into())));
        for offer in &terms.offers {
            *self.offered.entry(offer.protocol.clone()).or_default() += 1;
        }
        self.members.insert(id.into(), member);
    }

    /// The member must have no request waiting.
    pub fn add(&mut self, id: &String, member: Member, scope: &mut Scope<'_>) {
        scope.put(&(scope.id, id.clone()), &member.seat);
        self.invited.cancel(id);
        self.enter(id, member);
        self.renew(id, scope);
    }

    pub fn remove(&mut self, id: &String, scope: &mut Scope<'_>) -> Option<Member> {
        self.dismiss(id, GroupError::UnknownMember, scope);
        let member = self.members.remove(id)?;
        let Seat { terms, assignment } = &member.seat;
        self.weight -= weigh(terms) + assignment.len();
        self.sessions.cancel(id);
        if let Some(instance) = &terms.profile.instance {
            self.by_instance.remove(instance);
        }
        for Offer { protocol, .. } in &terms.offers {
            match self.offered.get_mut(protocol) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.offered.remove(protocol)),
            }
        }
        scope.delete::<Seat>(&(scope.id, id.clone()));
        Some(member)
    }

    pub fn assign(&mut self, id: &str, assignment: Vec<u8>, scope: &mut Scope<'_>) {
        let seat = &mut self.members.get_mut(id).expect("its id was checked").seat;
        if seat.assignment != assignment {
            self.weight = self.weight + assignment.len() - seat.assignment.len();
            seat.assignment = assignment;
            scope.put(&(scope.id, id.into()), seat);
        }
    }
}
