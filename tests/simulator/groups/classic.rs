//! Groups whose members divide the work.

use bytes::Bytes;

use super::*;

fn member_ids(world: &mut World) -> Vec<String> {
    world.describe_classic("g").members.iter().map(|it| it.member_id.to_string()).collect()
}

#[test]
fn members_that_start_together_join_one_generation() {
    let world = &mut world();
    let [mut a, mut b] = [(); 2].map(|()| Classic::new("g", "t"));
    let (first, second) = (begin_join(world, &mut a), begin_join(world, &mut b));
    assert_eq!(world.describe_classic("g").group_state.as_str(), "PreparingRebalance");
    let leader = a.take_join(first.answer(world)).unwrap();
    let follower = b.take_join(second.answer(world)).unwrap();
    assert_eq!((a.me.epoch, b.me.epoch, follower.leader.as_str()), (1, 1, &a.me.id[..]));
    assert_eq!((leader.members.len(), follower.members.len()), (2, 0));

    let mut sync = Sent::new(world, 5, &b.sync_request(&[]));
    assert!(!sync.is_answered(world));
    assert_eq!(world.describe_classic("g").group_state.as_str(), "CompletingRebalance");
    assert_eq!(b.me.commit(world, T0, 1), Err(RebalanceInProgress));
    assert_eq!(a.sync(world, &[(&b.me.id, b"all"), ("stranger", b"x")]).unwrap(), "");
    assert_eq!(sync.answer(world).assignment, "all");

    let group = world.describe_classic("g");
    assert_eq!((group.group_state.as_str(), group.protocol_data.as_str()), ("Stable", "range"));
    assert_eq!(group.members[0].client_id.as_str(), "app");
    assert_eq!(group.members[0].client_host.as_str(), "/127.0.0.1");
}

#[test]
fn a_newcomer_or_a_leaver_brings_a_rebalance_in_which_members_can_still_commit() {
    let world = &mut world();
    let mut a = Classic::new("g", "t").alone(world, b"");
    let (old, mut b) = (a.clone(), Classic::new("g", "t"));
    let mut join = begin_join(world, &mut b);
    assert_eq!(a.heartbeat(world), Err(RebalanceInProgress));
    assert_eq!(a.sync(world, &[]), Err(RebalanceInProgress));
    a.me.commit(world, T0, 5).unwrap();
    assert!(!join.is_answered(world));
    a.try_join(world).unwrap();
    b.take_join(join.answer(world)).unwrap();
    a.sync(world, &[]).unwrap();
    assert_eq!(old.heartbeat(world), Err(IllegalGeneration));
    assert_eq!(old.me.commit(world, T0, 1), Err(IllegalGeneration));

    a.leave(world).unwrap();
    assert_eq!((a.leave(world), a.heartbeat(world)), (Err(UnknownMemberId), Err(UnknownMemberId)));
    assert_eq!(b.heartbeat(world), Err(RebalanceInProgress));
    assert_eq!(b.try_join(world).unwrap().leader.as_str(), b.me.id);
    b.leave(world).unwrap();
    assert_eq!(world.describe_classic("g").group_state.as_str(), "Empty");
    assert_eq!(world.offset("g", T0), 5);
}

#[test]
fn a_follower_that_joins_again_brings_a_rebalance_only_with_new_metadata() {
    let world = &mut world();
    let [a, mut b] = stable_pair(world, [None; 2]);
    assert_eq!(b.try_join(world).unwrap().generation_id, 1);
    assert_eq!(a.heartbeat(world), Ok(()));
    // So a cooperative member begins the second round, having given partitions up.
    b.offers[0].1 = Bytes::from_static(b"fewer");
    let _join = begin_join(world, &mut b);
    assert_eq!(a.heartbeat(world), Err(RebalanceInProgress));
}

#[test]
fn a_silent_member_is_removed_after_its_session_timeout() {
    let world = &mut world();
    let [a, b] = stable_pair(world, [None; 2]);
    world.run_for(9 * SECOND);
    assert_eq!(a.heartbeat(world), Ok(()));
    world.run_for(2 * SECOND);
    assert_eq!(
        (a.heartbeat(world), b.heartbeat(world)),
        (Err(RebalanceInProgress), Err(UnknownMemberId))
    );
}

#[test]
fn a_member_that_only_heartbeats_is_removed_after_the_rebalance_timeout() {
    let world = &mut world();
    let [mut a, b] = stable_pair(world, [None; 2]);
    let mut join = begin_join(world, &mut a);
    for _ in 0..4 {
        assert!(!join.is_answered(world));
        assert_eq!(b.heartbeat(world), Err(RebalanceInProgress));
        world.run_for(8 * SECOND);
    }
    assert_eq!(a.take_join(join.answer(world)).unwrap().members.len(), 1);
    // The same holds for a leader that never syncs.
    for _ in 0..4 {
        assert_eq!(a.heartbeat(world), Ok(()));
        world.run_for(8 * SECOND);
    }
    assert_eq!(a.heartbeat(world), Err(UnknownMemberId));
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_offer() {
    let world = &mut world();
    let offering = |names: &[&'static str]| Classic {
        offers: names.iter().map(|name| (*name, Bytes::from_static(name.as_bytes()))).collect(),
        ..Classic::new("g", "t")
    };
    let offers = [&["z", "y", "x"][..], &["z", "x", "y", "x"], &["x", "y"]];
    rebalance(world, &mut offers.map(offering));
    let group = world.describe_classic("g");
    assert_eq!(group.protocol_data.as_str(), "x");
    assert!(group.members.iter().all(|member| member.member_metadata == "x"));
    for mut stranger in
        [offering(&["z"]), offering(&[]), Classic { protocol_type: "connect", ..offering(&["x"]) }]
    {
        assert_eq!(stranger.try_join(world), Err(InconsistentGroupProtocol));
    }
    assert_eq!(world.describe_classic("g").group_state.as_str(), "Stable");
}

#[test]
fn a_bad_join_is_refused_and_makes_no_group() {
    let world = &mut world();
    for session_ms in [-1, 5999, 1_800_001] {
        let mut member = Classic { session_ms, ..Classic::new("g", "t") };
        assert_eq!(member.try_join(world), Err(InvalidSessionTimeout));
    }
    assert_eq!(Classic::new("", "t").try_join(world), Err(InvalidGroupId));
    let mut stranger = Classic::new("g", "t");
    stranger.me.id = "made-up".into();
    assert_eq!(stranger.try_join(world), Err(UnknownMemberId));
    assert_eq!(stranger.sync(world, &[]), Err(UnknownMemberId));
    assert!(world.list_groups(&[], &[]).is_empty());
    assert_eq!(world.describe_classic("g").group_state.as_str(), "Dead");
}

#[test]
fn a_connect_group_has_opaque_metadata_and_assignments() {
    let world = &mut world();
    let (metadata, assignment) = (Bytes::from_static(b"\xff\0not a subscription"), b"\x80");
    let offers = vec![("sessioned", metadata.clone())];
    Classic { protocol_type: "connect", offers, ..Classic::new("g", "t") }.alone(world, assignment);
    crash(world);
    let group = world.describe_classic("g");
    assert_eq!(group.protocol_type.as_str(), "connect");
    assert_eq!(group.members[0].member_metadata, metadata);
    assert_eq!(group.members[0].member_assignment, &assignment[..]);
    assert_eq!(world.delete_offset("g", T0), Err(NonEmptyGroup));
}

#[test]
fn consumer_group_describe_does_not_find_a_classic_group() {
    let world = &mut world();
    Classic::new("g", "t").alone(world, b"");
    assert_eq!(world.describe_managed("g"), Err(GroupIdNotFound));
}

#[test]
fn a_static_member_that_restarts_in_its_session_timeout_causes_no_rebalance() {
    let world = &mut world();
    let [leader, old] = stable_pair(world, [Some("a"), Some("b")]);
    world.run_for(8 * SECOND);
    let mut new = Classic::new("g", "t").with_instance("b");
    assert_eq!(new.try_join(world).unwrap().generation_id, 1);
    crash(world);
    assert_eq!(new.sync(world, &[]).unwrap(), old.me.id);
    assert_eq!(leader.heartbeat(world), Ok(()));
    assert_eq!(old.heartbeat(world), Err(FencedInstanceId));
    assert_eq!(old.me.commit(world, T0, 1), Err(FencedInstanceId));
    assert_eq!(old.leave(world), Err(FencedInstanceId));

    Classic::new("g", "t").with_instance("b").leave(world).unwrap();
    assert_eq!(leader.heartbeat(world), Err(RebalanceInProgress));
}

#[test]
fn a_static_leader_that_restarts_makes_no_new_assignments() {
    let world = &mut world();
    let [old, follower] = stable_pair(world, [Some("a"), None]);
    let mut new = Classic::new("g", "t").with_instance("a");
    let joined = new.try_join(world).unwrap();
    assert!(joined.skip_assignment && joined.leader == joined.member_id);
    assert_eq!(joined.members.len(), 2);

    let mut newer = Classic::new("g", "t").with_instance("a");
    let joined = newer.take_join(world.call(8, &newer.join_request()).unwrap()).unwrap();
    assert!(joined.leader != joined.member_id && joined.members.is_empty());
    assert_eq!(newer.sync(world, &[]).unwrap(), old.me.id);
    assert_eq!(follower.heartbeat(world), Ok(()));
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place() {
    let world = &mut world();
    let mut absent = Classic { session_ms: 100_000, ..Classic::new("g", "t").with_instance("a") };
    absent = absent.alone(world, b"");
    let mut b = Classic::new("g", "t");
    let joined = begin_join(world, &mut b).answer(world);
    assert_eq!((joined.leader.as_str(), joined.members.len()), (&b.me.id[..], 2));
    assert!(member_ids(world).contains(&absent.me.id));
}

#[test]
fn a_stable_group_outlasts_a_power_cut_with_no_rebalance() {
    let world = &mut world();
    let [a, b] = stable_pair(world, [None; 2]);
    world.run_for(9 * SECOND);
    crash(world);
    world.run_for(9 * SECOND);
    assert_eq!(a.heartbeat(world), Ok(()));
    assert_eq!(a.sync(world, &[]).unwrap(), a.me.id);
    a.me.commit(world, T0, 1).unwrap();
    world.run_for(2 * SECOND);
    assert_eq!(b.heartbeat(world), Err(UnknownMemberId));
}

#[test]
fn a_rebalance_that_a_power_cut_interrupts_begins_again_in_a_new_generation() {
    let world = &mut world();
    let [mut a, b] = stable_pair(world, [None; 2]);
    b.leave(world).unwrap();
    assert_eq!(a.try_join(world).unwrap().generation_id, 2);
    crash(world);
    assert_eq!(a.sync(world, &[]), Err(RebalanceInProgress));
    let joined = a.try_join(world).unwrap();
    assert_eq!((joined.generation_id, joined.members.len()), (3, 1));
}

#[test]
fn a_join_or_a_sync_whose_connection_closes_leaves_nothing_behind() {
    let world = &mut world();
    let [mut a, mut b] = stable_pair(world, [None; 2]);
    for _ in 0..3 {
        let join = Sent::new(world, 3, &Classic::new("g", "t").join_request());
        world.network.cut(join.wire);
    }
    world.run_for(6 * SECOND);
    assert_eq!(member_ids(world).len(), 2);

    let join = begin_join(world, &mut b);
    let retry = begin_join(world, &mut b);
    assert_eq!(checked(join.answer(world).error_code), Err(RebalanceInProgress));
    a.try_join(world).unwrap();
    b.take_join(retry.answer(world)).unwrap();
    let sync = Sent::new(world, 5, &b.sync_request(&[]));
    world.network.close(sync.wire);
    world.run_for(25 * SECOND);
    assert!(member_ids(world).is_empty());
    assert!(world.status().iter().all(|core| core.connections == [0; 3]));
}
