//! Divides partitions among members, moving as few as fairness needs.
//!
//! Streams that the same members read form a **pool**, which is levelled in one go. So members with
//! one subscription cost about their number plus that of their partitions, however many streams.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::cohorts::CohortKey;
use crate::engine::group::Assignor;
use crate::engine::stream::{PartitionId, StreamId};

/// A stream, and how many partitions it has.
pub type Extent = (StreamId, u32);
/// A member's position among the candidates.
type Place = usize;

/// Levelling one pool can unsettle another with some of the same members. A few rounds settle them.
const MOST_ROUNDS: usize = 16;

pub struct Candidate<'a> {
    pub cohort: CohortKey,
    pub had: &'a BTreeSet<PartitionId>,
}

struct Pool {
    streams: Vec<Extent>,
    members: Vec<Place>,
}

/// Returns each member's partitions.
pub fn divide<'a>(
    assignor: Assignor,
    cohorts: impl Iterator<Item = (CohortKey, &'a [Extent])>,
    members: &[Candidate<'_>],
) -> Vec<BTreeSet<PartitionId>> {
    let had = members
        .iter()
        .enumerate()
        .flat_map(|(place, member)| member.had.iter().map(move |partition| (*partition, place)));
    let (pools, owners) = (pools(cohorts, members), had.collect());
    let mut shares = vec![BTreeSet::new(); members.len()];
    match assignor {
        Assignor::Uniform => uniform(&pools, &owners, &mut shares),
        Assignor::Range => pools.iter().for_each(|pool| range(pool, &owners, &mut shares)),
    }
    shares
}

/// Those with the fewest members are first, since they have the least choice.
fn pools<'a>(
    cohorts: impl Iterator<Item = (CohortKey, &'a [Extent])>,
    members: &[Candidate<'_>],
) -> Vec<Pool> {
    let mut places = BTreeMap::<CohortKey, Vec<Place>>::new();
    for (place, member) in members.iter().enumerate() {
        places.entry(member.cohort).or_default().push(place);
    }
    let mut readers = BTreeMap::<Extent, Vec<CohortKey>>::new();
    for (key, streams) in cohorts.filter(|(key, _)| places.contains_key(key)) {
        streams.iter().for_each(|stream| readers.entry(*stream).or_default().push(key));
    }
    let mut by_readers = BTreeMap::<Vec<CohortKey>, Vec<Extent>>::new();
    readers.into_iter().for_each(|(stream, keys)| by_readers.entry(keys).or_default().push(stream));
    let pool = |(keys, streams): (Vec<CohortKey>, _)| {
        let mut members: Vec<_> = keys.iter().flat_map(|key| &places[key]).copied().collect();
        members.sort_unstable();
        Pool { streams, members }
    };
    let mut pools: Vec<_> = by_readers.into_iter().map(pool).collect();
    pools.sort_by_key(|pool| (pool.members.len(), pool.streams[0]));
    pools
}

/// What each of a pool's members has of it, and what nobody has.
struct Deal<T> {
    hands: Vec<Vec<T>>,
    free: Vec<T>,
}

impl<T> Deal<T> {
    /// Each item stays with its owner, if that is still in the pool.
    fn new(pool: &Pool, items: impl Iterator<Item = (T, Option<Place>)>) -> Self {
        let hands = pool.members.iter().map(|_| Vec::new()).collect();
        let mut deal = Self { hands, free: Vec::new() };
        for (item, owner) in items {
            match owner.and_then(|owner| pool.members.binary_search(&owner).ok()) {
                Some(hand) => deal.hands[hand].push(item),
                None => deal.free.push(item),
            }
        }
        deal
    }

    /// Deals out what is free, and moves items until nobody who has one is two ahead of another.
    /// For each hand, `standing` gives its load from elsewhere, and then a rank that breaks ties.
    /// Returns whether anything changed hands.
    fn level(&mut self, standing: impl Fn(usize) -> (usize, usize)) -> bool {
        let mut quotas: Vec<_> = self.hands.iter().map(Vec::len).collect();
        let key = |hand: usize, quota: usize| (standing(hand).0 + quota, standing(hand).1, hand);
        let mut takers: BTreeSet<_> =
            quotas.iter().enumerate().map(|(at, n)| key(at, *n)).collect();
        let mut givers: BTreeSet<_> =
            takers.iter().filter(|it| quotas[it.2] > 0).copied().collect();
        let mut undealt = self.free.len();
        while let Some(&(least, _, taker)) = takers.first() {
            let giver = match givers.last() {
                _ if undealt > 0 => None,
                Some(&(most, _, giver)) if most >= least + 2 => Some(giver),
                _ => break,
            };
            undealt -= usize::from(giver.is_none());
            let given = giver.map(|giver| (giver, quotas[giver] - 1));
            for (hand, quota) in [(taker, quotas[taker] + 1)].into_iter().chain(given) {
                let old = key(hand, std::mem::replace(&mut quotas[hand], quota));
                takers.remove(&old);
                givers.remove(&old);
                takers.insert(key(hand, quota));
                givers.extend((quota > 0).then(|| key(hand, quota)));
            }
        }
        for (hand, &quota) in self.hands.iter_mut().zip(&quotas) {
            self.free.extend(hand.drain(quota.min(hand.len())..));
        }
        let has_moved = !self.free.is_empty();
        let mut free = self.free.drain(..);
        for (hand, quota) in self.hands.iter_mut().zip(quotas) {
            hand.extend(free.by_ref().take(quota - hand.len()));
        }
        has_moved
    }
}

/// Evens out the number of partitions that each member has, over all streams.
fn uniform(
    pools: &[Pool],
    owners: &BTreeMap<PartitionId, Place>,
    shares: &mut [BTreeSet<PartitionId>],
) {
    let mut loads = vec![0; shares.len()];
    let mut deal = |pool: &Pool| {
        let of_stream =
            |&(stream, count)| (0..count).map(move |index| PartitionId { stream, index });
        let mut partitions: Vec<_> = pool.streams.iter().flat_map(of_stream).collect();
        // In this order, any run of them is a mixture of the streams.
        partitions.sort_unstable_by_key(|id| (id.index, id.stream));
        let deal = Deal::new(pool, partitions.into_iter().map(|id| (id, owners.get(&id).copied())));
        pool.members.iter().zip(&deal.hands).for_each(|(place, hand)| loads[*place] += hand.len());
        deal
    };
    let mut deals: Vec<_> = pools.iter().map(&mut deal).collect();
    for _ in 0..MOST_ROUNDS {
        let mut has_moved = false;
        for (Pool { members, .. }, deal) in pools.iter().zip(&mut deals) {
            members.iter().zip(&deal.hands).for_each(|(place, hand)| loads[*place] -= hand.len());
            has_moved |= deal.level(|hand| (loads[members[hand]], 0));
            members.iter().zip(&deal.hands).for_each(|(place, hand)| loads[*place] += hand.len());
        }
        if !has_moved {
            break;
        }
    }
    for (pool, deal) in pools.iter().zip(deals) {
        pool.members.iter().zip(deal.hands).for_each(|(place, hand)| shares[*place].extend(hand));
    }
}

/// Evens out each stream by itself. Streams of one size are dealt together, by index, so that a
/// member has the same keys of each and can join them.
fn range(pool: &Pool, owners: &BTreeMap<PartitionId, Place>, shares: &mut [BTreeSet<PartitionId>]) {
    let mut by_size = BTreeMap::<u32, Vec<StreamId>>::new();
    pool.streams
        .iter()
        .for_each(|(stream, count)| by_size.entry(*count).or_default().push(*stream));
    for (count, streams) in by_size {
        let at = |index| streams.iter().map(move |&stream| PartitionId { stream, index });
        let owner = |index| at(index).find_map(|id| owners.get(&id).copied());
        let mut deal = Deal::new(pool, (0..count).map(|index| (index, owner(index))));
        deal.level(|hand| (0, shares[pool.members[hand]].len()));
        for (place, hand) in pool.members.iter().zip(deal.hands) {
            shares[*place].extend(hand.into_iter().flat_map(at));
        }
    }
}
