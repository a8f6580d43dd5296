//! Groups whose partitions the broker divides.

use tercet::unstable::codec::kafka::messages::CreatePartitionsRequest;
use tercet::unstable::codec::kafka::messages::create_partitions_request::CreatePartitionsTopic;

use super::*;

const NOTHING: Vec<Vec<i32>> = Vec::new();

fn member(id: &str) -> Managed {
    Managed::new("g", id, &["t"])
}

fn with_instance(id: &str, instance: &'static str) -> Managed {
    let mut member = member(id);
    member.me.instance = Some(instance);
    member
}

fn state(world: &mut World) -> String {
    world.describe_managed("g").unwrap().group_state.to_string()
}

fn settle<const N: usize>(world: &mut World, mut members: [Managed; N]) -> [Managed; N] {
    for _ in 0..4 {
        members.iter_mut().for_each(|member| drop(member.heartbeat(world).unwrap()));
    }
    assert_eq!(state(world), "Stable");
    members
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let world = &mut world();
    let ([mut a], mut b) = (settle(world, [member("a")]), member("b"));
    assert_eq!(b.heartbeat(world), Ok(NOTHING));
    let slow = a.clone();
    assert_eq!((a.heartbeat(world), a.me.epoch), (Ok(vec![vec![0, 1]]), 1));
    for _ in 0..2 {
        let still = world.call(1, &slow.request()).unwrap();
        assert_eq!((still.member_epoch, still.heartbeat_interval_ms), (1, 100));
        assert_eq!(b.heartbeat(world), Ok(NOTHING));
        assert_eq!(state(world), "Reconciling");
        crash(world);
    }
    a.me.commit(world, ("t", 3), 7).unwrap();
    assert_eq!((a.heartbeat(world), a.me.epoch), (Ok(vec![vec![0, 1]]), 2));
    assert_eq!(b.heartbeat(world), Ok(vec![vec![2, 3]]));

    let quiet = world.call(1, &b.bare_request(2)).unwrap();
    assert_eq!((quiet.error_code, quiet.assignment, quiet.heartbeat_interval_ms), (0, None, 1000));
    a.leave(world, -1).unwrap();
    b.take(world.call(1, &b.bare_request(2)).unwrap()).unwrap();
    assert_eq!(b.partitions(), [[0, 1, 2, 3]]);
}

#[test]
fn members_go_on_after_a_power_cut_in_the_same_epoch() {
    let world = &mut world();
    let patterned = Managed { pattern: Some("t.*"), ..Managed::new("g", "c", &[]) };
    let members = settle(world, [member("a"), member("b"), patterned]);
    let before = world.describe_managed("g");
    world.run_for(40 * SECOND);
    crash(world);
    world.run_for(40 * SECOND);
    settle(world, members);
    assert_eq!(world.describe_managed("g"), before);
}

#[test]
fn a_member_that_is_silent_or_does_not_give_partitions_up_is_removed() {
    let world = &mut world();
    let ([stubborn], mut b) = (settle(world, [member("a")]), member("b"));
    for _ in 0..4 {
        assert_eq!(b.heartbeat(world), Ok(NOTHING));
        stubborn.clone().heartbeat(world).unwrap();
        world.run_for(8 * SECOND);
    }
    assert_eq!(stubborn.clone().heartbeat(world), Err(UnknownMemberId));
    assert_eq!(b.heartbeat(world), Ok(vec![vec![0, 1, 2, 3]]));
    world.run_for(44 * SECOND);
    assert_eq!(state(world), "Stable");
    world.run_for(2 * SECOND);
    assert_eq!(state(world), "Empty");
}

#[test]
fn a_lost_answer_is_given_again_and_any_other_epoch_is_fenced() {
    let world = &mut world();
    let [mut a, b] = settle(world, [member("a"), member("b")]);
    b.leave(world, -1).unwrap();
    a.clone().heartbeat(world).unwrap();
    assert_eq!((a.heartbeat(world), a.me.epoch), (Ok(vec![vec![0, 1, 2, 3]]), 3));
    for epoch in [1, 4] {
        a.me.epoch = epoch;
        assert_eq!(a.heartbeat(world), Err(FencedMemberEpoch));
    }
    assert_eq!(member("a").heartbeat(world), Ok(vec![vec![0, 1, 2, 3]]));
}

#[test]
fn an_earlier_epoch_commits_only_what_the_member_has_had_since() {
    let world = &mut world();
    let [a] = settle(world, [member("a")]);
    let early = a.me.clone();
    let [a, b] = settle(world, [a, member("b")]);
    assert_eq!(early.commit(world, T0, 1), Ok(()));
    assert_eq!(early.commit(world, ("t", 3), 1), Err(StaleMemberEpoch));
    b.leave(world, -1).unwrap();
    let [a] = settle(world, [a]);
    assert_eq!(early.commit(world, ("t", 3), 1), Err(StaleMemberEpoch));
    assert_eq!(b.me.commit(world, ("t", 3), 1), Err(UnknownMemberId));
    assert_eq!(outsider("g").commit(world, T0, 1), Err(UnknownMemberId));
    let old = world.call(8, &a.me.commit_request(&[(T0, 2)])).unwrap();
    assert_eq!(checked(old.topics[0].partitions[0].error_code), Err(UnsupportedVersion));
    assert_eq!(world.delete_offset("g", T0), Err(GroupSubscribedToTopic));
}

#[test]
fn a_group_follows_streams_as_they_are_created_grown_and_deleted() {
    let world = &mut world();
    let mut a = Managed { pattern: Some(r"log-\d+"), ..Managed::new("g", "a", &["named"]) };
    assert_eq!(a.heartbeat(world), Ok(NOTHING));
    for name in ["named", "log-1", "log-1x"] {
        world.create(name, 1, &[]).unwrap();
    }
    assert_eq!(a.heartbeat(world), Ok(vec![vec![0], vec![0]]));
    let topic = CreatePartitionsTopic::default().with_name(text("log-1").into()).with_count(2);
    let grow = CreatePartitionsRequest::default().with_topics(vec![topic.with_assignments(None)]);
    world.call(3, &grow).unwrap();
    assert_eq!(a.heartbeat(world), Ok(vec![vec![0], vec![0, 1]]));
    world.delete("named").unwrap();
    a.take(world.call(1, &a.bare_request(a.me.epoch)).unwrap()).unwrap();
    assert_eq!(a.partitions(), [[0, 1]]);

    let epoch = a.me.epoch;
    world.create("unread", 1, &[]).unwrap();
    assert_eq!((a.heartbeat(world), a.me.epoch), (Ok(vec![vec![0, 1]]), epoch));
    (a.pattern, a.topics) = (Some(""), vec!["t"]);
    assert_eq!(a.heartbeat(world), Ok(NOTHING));
    assert_eq!(a.heartbeat(world), Ok(vec![vec![0, 1, 2, 3]]));
}

#[test]
fn the_range_assignor_gives_a_member_the_same_partitions_of_each_stream() {
    let world = &mut world();
    world.create("u", 4, &[]).unwrap();
    let ranged = |id| Managed { assignor: Some("range"), ..Managed::new("g", id, &["t", "u"]) };
    for member in settle(world, ["a", "b", "c"].map(ranged)) {
        assert_eq!(member.partitions()[0], member.partitions()[1]);
    }
    assert_eq!(world.describe_managed("g").unwrap().assignor_name.as_str(), "range");
}

#[test]
fn a_static_member_that_restarts_gets_its_partitions_back_in_the_same_epoch() {
    let world = &mut world();
    let [mut old, mut b] = settle(world, [with_instance("a", "i"), member("b")]);
    let mut new = with_instance("a2", "i");
    assert_eq!(new.heartbeat(world), Err(UnreleasedInstanceId));
    old.leave(world, -2).unwrap();
    assert_eq!(b.heartbeat(world), Ok(vec![vec![2, 3]]));
    crash(world);
    assert_eq!((new.heartbeat(world), new.me.epoch), (Ok(old.partitions()), old.me.epoch));
    crash(world);
    assert_eq!(old.heartbeat(world), Err(FencedInstanceId));
    assert_eq!((b.heartbeat(world), b.me.epoch), (Ok(vec![vec![2, 3]]), old.me.epoch));

    new.leave(world, -2).unwrap();
    for partitions in [2, 4] {
        world.run_for(30 * SECOND);
        assert_eq!(b.heartbeat(world).unwrap()[0].len(), partitions);
    }
}

#[test]
fn a_bad_heartbeat_is_refused_and_makes_no_group() {
    let world = &mut world();
    let good = member("a").request();
    for (request, error) in [
        (good.clone().with_member_id(text("")), InvalidRequest),
        (good.clone().with_group_id(text("").into()), InvalidRequest),
        (good.clone().with_rebalance_timeout_ms(-1), InvalidRequest),
        (good.clone().with_topic_partitions(None), InvalidRequest),
        (good.clone().with_subscribed_topic_names(None), InvalidRequest),
        (good.clone().with_member_epoch(-2), InvalidRequest),
        (good.clone().with_member_epoch(5), GroupIdNotFound),
        (good.clone().with_server_assignor(Some(text("sticky"))), UnsupportedAssignor),
        (good.clone().with_subscribed_topic_regex(Some(text("("))), InvalidRegularExpression),
    ] {
        let response = world.call(1, &request).unwrap();
        assert_eq!(checked(response.error_code), Err(error));
        assert!(response.error_message.is_some());
    }
    assert!(world.list_groups(&[], &[]).is_empty());
}

#[test]
fn only_an_empty_group_changes_its_protocol_and_its_offsets_stay() {
    let world = &mut world();
    let classic = Classic::new("g", "t").alone(world, b"");
    classic.me.commit(world, T0, 3).unwrap();
    assert_eq!(member("a").heartbeat(world), Err(GroupIdNotFound));
    classic.leave(world).unwrap();

    let [a] = settle(world, [member("a")]);
    crash(world);
    assert_eq!(Classic::new("g", "t").try_join(world), Err(InconsistentGroupProtocol));
    assert_eq!(world.describe_classic("g").group_state.as_str(), "Dead");
    assert_eq!(world.list_groups(&["STABLE"], &["Consumer"]).len(), 1);
    assert!(
        world.list_groups(&[], &["classic"]).is_empty()
            && world.list_groups(&["Empty"], &[]).is_empty()
    );
    a.leave(world, -1).unwrap();

    Classic::new("g", "t").alone(world, b"");
    crash(world);
    assert_eq!((world.list_groups(&[], &["classic"]).len(), world.offset("g", T0)), (1, 3));
}

#[test]
fn a_large_group_takes_in_many_members_with_one_division() {
    let world = &mut world();
    world.create("wide", 2000, &[]).unwrap();
    let mut members = ["a", "b", "c", "d"].map(|id| Managed::new("g", id, &["wide"]));
    members.iter_mut().for_each(|member| drop(member.heartbeat(world).unwrap()));
    assert_eq!(state(world), "Assigning");
    world.run_for(SECOND);
    for member in settle(world, members) {
        assert_eq!((member.me.epoch, member.partitions()[0].len()), (2, 500));
    }
}
