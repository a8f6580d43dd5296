use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

type Shares = Vec<BTreeSet<PartitionId>>;

const STREAMS: usize = 5;

/// Each stream's size, and for each member a bit for each stream that it reads.
#[derive(Clone, Debug)]
struct Group {
    sizes: Vec<u32>,
    members: Vec<usize>,
}

impl Group {
    fn streams(&self, cohort: usize) -> Vec<Extent> {
        let all = (0..).map(StreamId).zip(self.sizes.iter().copied());
        all.filter(|(id, size)| *size > 0 && cohort >> id.0 & 1 == 1).collect()
    }

    fn reads(&self, member: usize, stream: StreamId) -> bool {
        self.members[member] >> stream.0 & 1 == 1
    }

    fn divide(&self, assignor: Assignor, had: &[BTreeSet<PartitionId>]) -> Shares {
        let none = BTreeSet::new();
        let cohorts: BTreeMap<_, _> =
            self.members.iter().map(|it| (*it, self.streams(*it))).collect();
        let members: Vec<_> = (self.members.iter().enumerate())
            .map(|(place, &cohort)| Candidate { cohort, had: had.get(place).unwrap_or(&none) })
            .collect();
        divide(assignor, cohorts.iter().map(|(key, streams)| (*key, &streams[..])), &members)
    }
}

fn groups() -> impl Strategy<Value = Group> {
    let size = prop_oneof![0..20u32, Just(6)];
    let cohort = prop_oneof![0..1usize << STREAMS, Just((1 << STREAMS) - 1)];
    (vec(size, STREAMS), vec(cohort, 1..10)).prop_map(|(sizes, members)| Group { sizes, members })
}

fn assignors() -> impl Strategy<Value = Assignor> {
    proptest::sample::select(&Assignor::ALL[..])
}

fn indexes(share: &BTreeSet<PartitionId>, stream: StreamId) -> Vec<u32> {
    share.iter().filter(|id| id.stream == stream).map(|id| id.index).collect()
}

proptest! {
    #[test]
    fn each_partition_goes_to_one_member_that_reads_it(
        before in groups(), group in groups(), first in assignors(), assignor in assignors(),
    ) {
        let shares = group.divide(assignor, &before.divide(first, &[]));
        let read = group.streams(group.members.iter().fold(0, |all, cohort| all | cohort));
        let wanted: Vec<_> = (read.into_iter())
            .flat_map(|(stream, size)| (0..size).map(move |index| PartitionId { stream, index }))
            .collect();
        let mut given: Vec<_> = shares.iter().flatten().copied().collect();
        given.sort();
        prop_assert_eq!(given, wanted);
        for (member, share) in shares.iter().enumerate() {
            prop_assert!(share.iter().all(|id| group.reads(member, id.stream)));
        }
    }

    #[test]
    fn a_second_division_moves_nothing(before in groups(), group in groups(), by in assignors()) {
        let shares = group.divide(by, &before.divide(by, &[]));
        prop_assert_eq!(group.divide(by, &shares), shares);
    }

    #[test]
    fn uniform_leaves_no_partition_that_a_member_with_two_fewer_could_take(
        before in groups(), group in groups(),
    ) {
        let shares = group.divide(Assignor::Uniform, &before.divide(Assignor::Range, &[]));
        for share in &shares {
            for (other, fewer) in shares.iter().enumerate() {
                let could_take = share.iter().any(|id| group.reads(other, id.stream));
                prop_assert!(!could_take || share.len() <= fewer.len() + 1);
            }
        }
    }

    #[test]
    fn range_evens_out_each_stream_and_keeps_equal_streams_together(
        before in groups(), group in groups(),
    ) {
        let shares = group.divide(Assignor::Range, &before.divide(Assignor::Uniform, &[]));
        let readers = |stream| (0..shares.len()).filter(|it| group.reads(*it, stream)).collect();
        let all = group.streams(usize::MAX);
        for &(stream, size) in &all {
            let members: Vec<_> = readers(stream);
            let counts = members.iter().map(|it| indexes(&shares[*it], stream).len());
            prop_assert!(counts.clone().max() <= counts.min().map(|least| least + 1));
            for &(twin, _) in all.iter().filter(|it| it.1 == size && readers(it.0) == members) {
                prop_assert!(shares.iter().all(|it| indexes(it, stream) == indexes(it, twin)));
            }
        }
    }

    #[test]
    fn among_equals_only_the_share_of_the_one_that_comes_or_goes_moves(
        sizes in vec(0..40u32, STREAMS), count in 1..12usize, by in assignors(),
    ) {
        let of = |count| Group { sizes: sizes.clone(), members: vec![usize::MAX; count] };
        let few = of(count).divide(by, &[]);
        let more = of(count + 1).divide(by, &few);
        prop_assert!(few.iter().zip(&more).all(|(old, new)| new.is_subset(old)));
        let again = of(count).divide(by, &more[1..]);
        prop_assert!(more[1..].iter().zip(&again).all(|(old, new)| old.is_subset(new)));
    }
}

#[test]
fn range_first_deals_runs_of_partitions() {
    let shares = Group { sizes: vec![7], members: vec![1; 3] }.divide(Assignor::Range, &[]);
    let runs: Vec<_> = shares.iter().map(|share| indexes(share, StreamId(0))).collect();
    assert_eq!(runs, [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
}

/// At a cost of members times streams, this would take minutes.
#[test]
fn the_largest_group_is_divided_evenly() {
    let streams: Vec<_> = (0..25_000).map(|id| (StreamId(id), 4)).collect();
    let had = BTreeSet::new();
    let members: Vec<_> = (0..10_000).map(|_| Candidate { cohort: 0, had: &had }).collect();
    let divided = |by| divide(by, [(0, &streams[..])].into_iter(), &members);
    assert!(divided(Assignor::Uniform).iter().all(|share| share.len() == 10));
    assert!(divided(Assignor::Range)[..4].iter().all(|share| share.len() == 25_000));
}
