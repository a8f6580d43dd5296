//! What the members of one group own and have committed, and the rules that judge it.

use std::collections::{BTreeMap, BTreeSet};

use tercet::unstable::time::Instant;

use crate::support::groups::NO_OFFSET;

/// A topic id, and an index.
pub type Place = (String, i32);

#[derive(Default)]
pub struct Ledger {
    /// By member: its partitions, and until when the broker surely counts it as a member.
    holdings: BTreeMap<usize, (BTreeSet<Place>, Instant)>,
    /// Each commit has a higher offset than all before it. These were not refused.
    commits: BTreeSet<(i32, i64)>,
    last_offset: i64,
    /// By partition, the highest offset that was acknowledged or shown.
    floors: BTreeMap<i32, i64>,
    pub acknowledged: usize,
    pub handovers: usize,
    last_owners: BTreeMap<Place, usize>,
}

impl Ledger {
    pub fn hold(&mut self, member: usize, held: &BTreeSet<Place>, until: Instant, now: Instant) {
        let live = self.holdings.iter().filter(|(_, (_, lease))| now < until.min(*lease));
        for (other, (theirs, _)) in live.filter(|(other, _)| **other != member) {
            let both = held.intersection(theirs).next();
            assert_eq!(both, None, "members {member} and {other} own one partition");
        }
        for place in held {
            let last = self.last_owners.insert(place.clone(), member);
            self.handovers += usize::from(last.is_some_and(|last| last != member));
        }
        self.holdings.insert(member, (held.clone(), until));
    }

    pub fn is_owned(&self, place: &Place) -> bool {
        self.holdings.values().any(|(held, _)| held.contains(place))
    }

    pub fn next_commit(&mut self, index: i32) -> i64 {
        self.last_offset += 1;
        self.commits.insert((index, self.last_offset));
        self.last_offset
    }

    pub fn refuse(&mut self, index: i32, offset: i64) {
        self.commits.remove(&(index, offset));
    }

    pub fn acknowledge(&mut self, index: i32, offset: i64) {
        self.acknowledged += 1;
        self.floors.insert(index, self.floor(index).max(offset));
    }

    pub fn floor(&self, index: i32) -> i64 {
        self.floors.get(&index).copied().unwrap_or(NO_OFFSET)
    }

    /// `floor` is as it was when the fetch was sent.
    pub fn show(&mut self, index: i32, offset: i64, floor: i64) {
        assert!(offset >= floor, "the offset of partition {index} went from {floor} to {offset}");
        let is_known = offset == NO_OFFSET || self.commits.contains(&(index, offset));
        assert!(is_known, "partition {index} has offset {offset}, which was refused or never sent");
        self.floors.insert(index, self.floor(index).max(offset));
    }
}
