//! Committed offsets: their durability, their expiry, and their place in transactions.

use tercet::unstable::codec::kafka::messages::OffsetFetchRequest;
use tercet::unstable::codec::kafka::messages::offset_fetch_request::OffsetFetchRequestGroup;

use super::*;
use crate::support::groups::fetch_request;
use crate::support::transactor::{Transactor, committed};

const HOUR: Duration = Duration::from_secs(60 * 60);

#[test]
fn each_partition_of_a_commit_has_its_own_result() {
    let world = &mut world();
    let offsets = [(("nope", 0), 1), (T0, 2), (("t", 4), 3), (T1, 4)];
    let mut request = outsider("g").commit_request(&offsets);
    request.topics[1].partitions[0].committed_metadata = Some(text(&"m".repeat(4096)));
    request.topics[1].partitions[0].committed_leader_epoch = 7;
    request.topics[3].partitions[0].committed_metadata = Some(text(&"m".repeat(4097)));
    let topics = world.call(9, &request).unwrap().topics;
    let results: Vec<_> = topics.iter().map(|it| checked(it.partitions[0].error_code)).collect();
    let unknown = Err(UnknownTopicOrPartition);
    assert_eq!(results, [unknown, Ok(()), unknown, Err(OffsetMetadataTooLarge)]);

    crash(world);
    let topics = world.call(7, &fetch_request("g", &offsets.map(|(at, _)| at))).unwrap().topics;
    let found = topics.iter().map(|topic| &topic.partitions[0]).map(|it| {
        (
            it.error_code,
            it.committed_offset,
            it.committed_leader_epoch,
            it.metadata.as_ref().unwrap().len(),
        )
    });
    let none = (0, NO_OFFSET, -1, 0);
    assert_eq!(found.collect::<Vec<_>>(), [none, (0, 2, 7, 4096), none, none]);
}

#[test]
fn one_fetch_has_all_offsets_of_several_groups_and_checks_each_member() {
    let world = &mut world();
    world.call(9, &outsider("a").commit_request(&[(T0, 1), (T1, 2)])).unwrap();
    Managed::new("b", "m", &["t"]).heartbeat(world).unwrap();
    let all = |name| {
        OffsetFetchRequestGroup::default().with_group_id(text(name).into()).with_topics(None)
    };
    let stale = all("b").with_member_id(Some(text("m"))).with_member_epoch(9);
    let request = OffsetFetchRequest::default().with_groups(vec![all("a"), stale, all("none")]);
    let groups = world.call(9, &request).unwrap().groups;
    let offsets: Vec<_> =
        groups[0].topics[0].partitions.iter().map(|it| it.committed_offset).collect();
    assert_eq!(offsets, [1, 2]);
    assert_eq!(checked(groups[1].error_code), Err(StaleMemberEpoch));
    assert_eq!((groups[2].error_code, groups[2].topics.len()), (0, 0));
}

#[test]
fn an_offset_is_neither_acknowledged_nor_shown_before_it_is_synced() {
    let world = &mut world();
    outsider("g").commit(world, T0, 1).unwrap();
    world.disk.last_operation = world.disk.operations;
    let mut commit = Sent::new(world, 9, &outsider("g").commit_request(&[(T0, 2)]));
    let mut fetch = Sent::new(world, 7, &fetch_request("g", &[T0]));
    assert!(!commit.is_answered(world) && !fetch.is_answered(world));
    world.disk.last_operation = u64::MAX;
    assert_eq!(fetch.answer(world).topics[0].partitions[0].committed_offset, 2);
    crash(world);
    assert_eq!(world.offset("g", T0), 2);
}

#[test]
fn while_the_disk_fails_commits_are_refused_and_sessions_go_on() {
    let world = &mut world();
    let member = Classic::new("g", "t").alone(world, b"");
    world.disk.failure_rate = 1.0;
    let doubtful = Sent::new(world, 9, &member.me.commit_request(&[(T0, 1)]));
    for _ in 0..3 {
        world.run_for(8 * SECOND);
        assert_eq!(member.me.commit(world, T0, 2), Err(CoordinatorNotAvailable));
        assert_eq!(member.heartbeat(world), Ok(()));
    }
    world.disk.failure_rate = 0.0;
    assert_eq!(doubtful.answer(world).topics[0].partitions[0].error_code, 0);
    assert_eq!(world.offset("g", T0), 1);
}

#[test]
fn a_stream_that_is_deleted_and_created_again_has_no_offsets() {
    let world = &mut world();
    world.create("kept", 1, &[]).unwrap();
    world.call(9, &outsider("g").commit_request(&[(T0, 1), (("kept", 0), 2)])).unwrap();
    let producer = Transactor::init(world, "p", 60_000).unwrap();
    outsider("pending").commit_in(world, &producer, T0, 3).unwrap();
    world.delete("t").unwrap();
    world.create("t", 4, &[]).unwrap();
    producer.end(world, true).unwrap();
    for _ in 0..2 {
        assert_eq!([world.offset("g", T0), world.offset("pending", T0)], [NO_OFFSET; 2]);
        assert_eq!(world.offset("g", ("kept", 0)), 2);
        crash(world);
    }
    // A group is forgotten only once it has no offsets.
    world.run_for(HOUR + SECOND);
    assert_eq!(world.list_groups(&[], &[]).into_keys().collect::<Vec<_>>(), ["g"]);
}

#[test]
fn offsets_and_groups_are_deleted_only_where_no_member_uses_them() {
    let world = &mut world();
    world.create("unread", 1, &[]).unwrap();
    let (member, unread) = (Classic::new("g", "t").alone(world, b""), ("unread", 0));
    world.call(9, &member.me.commit_request(&[(T0, 1), (unread, 2)])).unwrap();
    assert_eq!(outsider("g").commit(world, T0, 0), Err(UnknownMemberId));
    assert_eq!(world.delete_offset("g", T0), Err(GroupSubscribedToTopic));
    assert_eq!(world.delete_offset("g", ("nope", 0)), Err(UnknownTopicOrPartition));
    assert_eq!(world.delete_offset("g", unread), Ok(()));
    assert_eq!(world.delete_group("g"), Err(NonEmptyGroup));
    crash(world);
    assert_eq!([world.offset("g", T0), world.offset("g", unread)], [1, NO_OFFSET]);

    member.leave(world).unwrap();
    world.delete_group("g").unwrap();
    crash(world);
    assert_eq!(world.offset("g", T0), NO_OFFSET);
    assert_eq!(
        (world.delete_group("g"), world.delete_offset("g", T0)),
        (Err(GroupIdNotFound), Err(GroupIdNotFound))
    );
    assert_eq!(member.me.commit(world, T0, 1), Err(GroupIdNotFound));
}

#[test]
fn offsets_expire_once_they_have_gone_unused_for_long_enough() {
    let mut world = World::new(0, settings(1));
    world.settings.sys_interval = Duration::ZERO;
    world.settings.limits.offset_retention = 4 * HOUR;
    world.start().unwrap();
    let (world, unread) = (&mut world, ("unread", 0));
    ["t", "unread"].into_iter().for_each(|name| world.create(name, 1, &[]).unwrap());
    let member = Classic { session_ms: 1_800_000, ..Classic::new("g", "t") }.alone(world, b"");
    world.call(9, &member.me.commit_request(&[(T0, 1), (unread, 2)])).unwrap();
    outsider("simple").commit(world, T0, 3).unwrap();
    let brief = outsider("brief").commit_request(&[(T0, 4)]).with_retention_time_ms(1000);
    world.call(2, &brief).unwrap();
    let offsets = |world: &mut World| {
        [("g", T0), ("g", unread), ("simple", T0), ("brief", T0)].map(|(g, at)| world.offset(g, at))
    };
    let stay = |world: &mut World, hours: u32| {
        for _ in 0..3 * hours {
            world.run_for(HOUR / 3);
            member.heartbeat(world).unwrap();
        }
    };
    stay(world, 3);
    assert_eq!(offsets(world), [1, 2, 3, NO_OFFSET]);
    crash(world);
    stay(world, 3);
    assert_eq!(offsets(world), [1, NO_OFFSET, NO_OFFSET, NO_OFFSET]);

    member.leave(world).unwrap();
    world.run_for(4 * HOUR - SECOND);
    assert_eq!(world.offset("g", T0), 1);
    world.run_for(HOUR + 2 * SECOND);
    assert!(world.list_groups(&[], &[]).is_empty());
}

#[test]
fn a_jump_of_the_wall_clock_expires_nothing() {
    let world = &mut world();
    outsider("g").commit(world, T0, 1).unwrap();
    for _ in 0..2 {
        world.jump_wall_clock(365 * 24 * HOUR.as_millis() as i64);
        world.run_for(HOUR + SECOND);
        assert_eq!(world.offset("g", T0), 1);
        crash(world);
    }
}

#[test]
fn offsets_in_a_transaction_are_unstable_until_it_ends() {
    let world = &mut world();
    let (me, producer) = (outsider("g"), Transactor::init(world, "p", 60_000).unwrap());
    me.commit(world, T0, 1).unwrap();
    for (is_commit, offset) in [(false, 1), (true, 2)] {
        me.commit_in(world, &producer, T0, 2).unwrap();
        crash(world);
        assert_eq!(world.fetch_offset("g", T0, true), Err(UnstableOffsetCommit));
        assert_eq!((world.fetch_offset("g", T0, false), world.offset("g", T1)), (Ok(1), NO_OFFSET));
        producer.end(world, is_commit).unwrap();
        assert_eq!(world.offset("g", T0), offset);
    }
    me.commit_in(world, &producer, T0, 3).unwrap();
    world.run_for(61 * SECOND);
    assert_eq!(world.offset("g", T0), 2);
}

#[test]
fn the_later_of_two_commits_stands_whichever_ends_last() {
    let world = &mut world();
    let [first, second] = ["p", "q"].map(|id| Transactor::init(world, id, 60_000).unwrap());
    let me = outsider("g");
    [T0, T1].into_iter().for_each(|at| me.commit_in(world, &first, at, 9).unwrap());
    crash(world);
    me.commit(world, T0, 2).unwrap();
    me.commit_in(world, &second, T1, 3).unwrap();
    second.end(world, true).unwrap();
    first.end(world, true).unwrap();
    assert_eq!([world.offset("g", T0), world.offset("g", T1)], [2, 3]);
}

#[test]
fn a_transaction_takes_offsets_only_from_its_producer_and_a_current_member() {
    let world = &mut world();
    let me = Classic::new("g", "t").with_instance("i").alone(world, b"").me;
    let producer = Transactor::init(world, "p", 60_000).unwrap();
    let send = |world: &mut World, producer| {
        let response = world.call(3, &me.txn_commit_request(producer, T0, 1)).unwrap();
        checked(response.topics[0].partitions[0].error_code)
    };
    assert_eq!(send(world, &producer), Err(InvalidTxnState));
    let [mut stale, mut fenced, mut stranger] = [me.clone(), me.clone(), me.clone()];
    (stale.epoch, fenced.id) = (0, "old".into());
    (stranger.id, stranger.instance) = ("who".into(), None);
    for (claim, error) in
        [(stale, IllegalGeneration), (fenced, FencedInstanceId), (stranger, UnknownMemberId)]
    {
        assert_eq!(claim.commit_in(world, &producer, T0, 1), Err(error));
    }
    assert_eq!(outsider("g").commit_in(world, &producer, T0, 1), Ok(()));
    assert_eq!(send(world, &producer), Ok(()));

    let successor = Transactor::init(world, "p", 60_000).unwrap();
    me.enlist(world, &successor).unwrap();
    assert_eq!(send(world, &producer), Err(InvalidProducerEpoch));
    assert_eq!(world.offset("g", T0), NO_OFFSET);
}

#[test]
fn records_and_offsets_commit_together_wherever_the_power_is_cut() {
    for operations in 0.. {
        let world = &mut world();
        let mut producer = Transactor::init(world, "p", 60_000).unwrap();
        producer.write(world, T1, "result").unwrap();
        outsider("g").commit_in(world, &producer, T0, 1).unwrap();
        world.disk.last_operation = world.disk.operations + operations;
        let is_acknowledged = producer.end(world, true).is_ok();
        world.disk.last_operation = u64::MAX;
        crash(world);
        Transactor::init(world, "p", 60_000).unwrap();
        let outcome = (committed(world, T1, 1000).0.len(), world.offset("g", T0));
        assert!(
            outcome == (1, 1) || (outcome == (0, NO_OFFSET) && !is_acknowledged),
            "{outcome:?}"
        );
        if is_acknowledged {
            return assert!(operations > 1);
        }
    }
}
