//! Members that are stream readers of the broker's own, serving MQTT and AMQP connections.
//!
//! Each is **tethered** to its connection and leaves with it, so it needs no session and nothing of
//! it is stored. The readers of each stream share its partitions evenly. A partition goes to its new
//! owner only once its holder has yielded it, together with the offset that it reached.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Description, Entrance, GroupError, GroupReply, Headway, Members, Offsets, Profile, Reading,
    Scope, State, Summary, TetheredMember,
};
use crate::engine::Caller;
use crate::engine::stream::{Catalog, PartitionId, StreamId};

/// About what a partition takes in memory.
const SEAT_WEIGHT: usize = 64;

#[derive(Debug)]
struct Member {
    id: String,
    profile: Profile,
    /// The partitions that it owns, and those that it reads now.
    share: BTreeSet<u32>,
    held: BTreeSet<u32>,
}

impl Member {
    fn weight(&self) -> usize {
        super::BASE_WEIGHT + self.id.len() + self.profile.weight()
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Seat {
    owner: Option<Caller>,
    holder: Option<Caller>,
    is_recalled: bool,
}

/// The readers of one stream.
#[derive(Debug, Default)]
struct Team {
    members: BTreeMap<Caller, Member>,
    by_share: BTreeSet<(usize, Caller)>,
    seats: Vec<Seat>,
    /// Seats whose owner or holder has changed since the members were last directed.
    changed: Vec<u32>,
    /// Seats that are recalled.
    moving: usize,
}

impl Team {
    fn change_share<T>(&mut self, of: Caller, change: impl FnOnce(&mut BTreeSet<u32>) -> T) -> T {
        let share = &mut self.members.get_mut(&of).expect("it is a member").share;
        self.by_share.remove(&(share.len(), of));
        let result = change(share);
        self.by_share.insert((share.len(), of));
        result
    }

    fn give_to_poorest(&mut self, index: u32) {
        let poorest = self.by_share.first().map(|(_, member)| *member);
        self.seats[index as usize].owner = poorest;
        if let Some(poorest) = poorest {
            self.change_share(poorest, |share| share.insert(index));
            self.changed.push(index);
        }
    }

    fn grow(&mut self, partitions: u32) {
        for index in self.seats.len() as u32..partitions {
            self.seats.push(Seat::default());
            self.give_to_poorest(index);
        }
    }

    fn add(&mut self, caller: Caller, member: Member) {
        self.members.insert(caller, member);
        self.by_share.insert((0, caller));
        while let (Some(&(least, _)), Some(&(most, richest))) =
            (self.by_share.first(), self.by_share.last())
            && most > least + 1
        {
            let index = self.change_share(richest, BTreeSet::pop_last);
            self.give_to_poorest(index.expect("it has at least two"));
        }
    }

    fn remove(&mut self, caller: Caller) -> Option<Member> {
        let member = self.members.remove(&caller)?;
        self.by_share.remove(&(member.share.len(), caller));
        member.held.iter().for_each(|index| self.vacate(*index));
        member.share.iter().for_each(|index| self.give_to_poorest(*index));
        Some(member)
    }

    fn vacate(&mut self, index: u32) {
        let seat = &mut self.seats[index as usize];
        self.moving -= usize::from(seat.is_recalled);
        (seat.holder, seat.is_recalled) = (None, false);
        self.changed.push(index);
    }

    /// Grants each free partition to its owner, and recalls those that another holds.
    fn direct(&mut self, stream: StreamId, offsets: &Offsets, scope: &mut Scope<'_>) {
        let mut grants = BTreeMap::<_, Vec<_>>::new();
        let mut recalls = BTreeMap::<_, Vec<_>>::new();
        for index in self.changed.drain(..) {
            let seat = &mut self.seats[index as usize];
            match (seat.owner, seat.holder) {
                (Some(owner), None) => {
                    seat.holder = Some(owner);
                    self.members.get_mut(&owner).expect("an owner is a member").held.insert(index);
                    // One without an offset is newer than the team, and is read from its start.
                    let offset = offsets.get(PartitionId { stream, index }).unwrap_or_default();
                    grants.entry(owner).or_default().push((index, offset));
                }
                (owner, Some(holder)) if owner != Some(holder) && !seat.is_recalled => {
                    (seat.is_recalled, self.moving) = (true, self.moving + 1);
                    recalls.entry(holder).or_default().push(index);
                }
                _ => {}
            }
        }
        scope.directions.extend(grants.into_iter().map(|(to, all)| (to, GroupReply::Granted(all))));
        scope
            .directions
            .extend(recalls.into_iter().map(|(to, all)| (to, GroupReply::Recalled(all))));
    }
}

#[derive(Debug, Default)]
pub struct Tethered {
    teams: BTreeMap<StreamId, Team>,
    len: usize,
    weight: usize,
}

impl Tethered {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn enter(
        &mut self,
        caller: Caller,
        Entrance { member: id, profile, stream, starts }: Entrance,
        offsets: &mut Offsets,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        scope.catalog.by_id(stream).ok_or(GroupError::NoSuchPartition)?;
        let team = self.teams.get(&stream);
        if team.is_some_and(|team| team.members.contains_key(&caller)) {
            return Ok(());
        }
        let member = Member { id, profile, share: BTreeSet::new(), held: BTreeSet::new() };
        let seats = team.map_or(0, |team| team.seats.len());
        let growth = member.weight() + SEAT_WEIGHT * starts.len().saturating_sub(seats);
        scope.check_vacancy(self.len)?;
        scope.check_growth(self.weight, growth)?;
        // The first reader's start is the group's, so that no later reader begins anywhere else.
        if team.is_none() {
            let starts = (0..).zip(&starts).map(|(index, at)| (PartitionId { stream, index }, *at));
            offsets.begin_at(starts, scope)?;
        }
        (self.len, self.weight) = (self.len + 1, self.weight + growth);
        let team = self.teams.entry(stream).or_default();
        team.add(caller, member);
        team.grow(starts.len() as u32);
        team.direct(stream, offsets, scope);
        Ok(())
    }

    /// Does nothing unless `caller` is a member.
    pub fn take_headway(
        &mut self,
        caller: Caller,
        Headway { stream, partitions, reached, yielded, is_leaving }: Headway,
        offsets: &mut Offsets,
        scope: &mut Scope<'_>,
    ) {
        let Some(team) = self.teams.get_mut(&stream) else { return };
        let Some(member) = team.members.get_mut(&caller) else { return };
        for (index, offset) in reached.into_iter().filter(|(at, _)| member.held.contains(at)) {
            offsets.advance(PartitionId { stream, index }, offset, scope);
        }
        let yielded: Vec<_> = yielded.into_iter().filter(|at| member.held.remove(at)).collect();
        yielded.into_iter().for_each(|index| team.vacate(index));
        self.weight += SEAT_WEIGHT * (partitions as usize).saturating_sub(team.seats.len());
        team.grow(partitions);
        if let Some(member) = is_leaving.then(|| team.remove(caller)).flatten() {
            (self.len, self.weight) = (self.len - 1, self.weight - member.weight());
        }
        team.direct(stream, offsets, scope);
        if team.members.is_empty() {
            self.weight -= SEAT_WEIGHT * team.seats.len();
            self.teams.remove(&stream);
        }
    }

    pub fn reading<'a>(&self, catalog: &'a Catalog) -> Reading<'a> {
        let streams = self.teams.keys().filter_map(|id| catalog.by_id(*id));
        Reading::Streams(streams.map(|stream| stream.name()).collect())
    }

    pub fn summary(&self) -> Summary {
        let is_moving = self.teams.values().any(|team| team.moving > 0);
        Summary {
            state: if is_moving { State::Joining } else { State::Stable },
            members: self.len,
            protocol_type: Some("consumer".into()),
            is_tethered: true,
        }
    }

    pub fn describe(&self, catalog: &Catalog) -> Description {
        let teams = self.teams.iter().filter_map(|(id, team)| Some((catalog.by_id(*id)?, team)));
        let members = teams.flat_map(|(stream, team)| {
            team.members.values().map(|member| TetheredMember {
                id: member.id.clone(),
                profile: member.profile.clone(),
                stream: stream.clone(),
                partitions: member.held.iter().copied().collect(),
            })
        });
        Description {
            summary: self.summary(),
            epoch: 0,
            strategy: super::Assignor::Uniform.name().into(),
            members: Members::Tethered(members.collect()),
        }
    }
}
