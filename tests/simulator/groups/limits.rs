//! Each limit on groups refuses what passes it, and nothing else.

use bytes::Bytes;
use tercet::unstable::config::Limits;

use super::*;
use crate::support::transactor::Transactor;

fn limited(limits: Limits) -> World {
    let mut world = World::new(0, settings(1));
    world.settings.limits = limits;
    world.start().unwrap();
    world.create("t", 4, &[]).unwrap();
    world
}

#[test]
fn there_are_only_so_many_groups() {
    let world = &mut limited(Limits { groups: 1, ..Limits::default() });
    outsider("g").commit(world, T0, 1).unwrap();
    assert_eq!(outsider("h").commit(world, T0, 1), Err(InvalidCommitOffsetSize));
    assert_eq!(Classic::new("h", "t").try_join(world), Err(GroupMaxSizeReached));
    world.delete_group("g").unwrap();
    assert_eq!(outsider("h").commit(world, T0, 1), Ok(()));
}

#[test]
fn a_full_group_takes_back_only_its_own_members() {
    let world = &mut limited(Limits { group_members: 1, ..Limits::default() });
    assert_eq!(Classic::new("g", "t").try_join(world), Err(MemberIdRequired));
    assert_eq!(Classic::new("g", "t").try_join(world), Err(GroupMaxSizeReached));
    world.run_for(11 * SECOND);
    for _ in 0..2 {
        Classic::new("g", "t").with_instance("i").alone(world, b"");
        Managed::new("h", "a", &["t"]).heartbeat(world).unwrap();
        assert_eq!(Managed::new("h", "b", &["t"]).heartbeat(world), Err(GroupMaxSizeReached));
    }
}

#[test]
fn members_have_only_so_much_metadata() {
    let world = &mut limited(Limits { group_metadata: 10_000, ..Limits::default() });
    let mut member = Classic::new("g", "t").with_instance("i");
    let large = vec![("range", Bytes::from(vec![0; 10_000]))];
    assert_eq!(
        Classic { offers: large, ..member.clone() }.try_join(world),
        Err(GroupMaxSizeReached)
    );
    member.try_join(world).unwrap();
    assert_eq!(member.sync(world, &[(&member.me.id, &[0; 10_000])]), Err(GroupMaxSizeReached));
    member.sync(world, &[(&member.me.id, &[0; 5000])]).unwrap();
    let mut patterned = Managed { pattern: Some("t"), ..Managed::new("h", "a", &[]) };
    assert_eq!(patterned.heartbeat(world), Err(GroupMaxSizeReached));
}

#[test]
fn when_memory_is_used_up_offsets_still_move_and_all_of_it_comes_back() {
    let world = &mut limited(Limits { group_memory: 8000, ..Limits::default() });
    world.create("wide", 100, &[]).unwrap();
    let fill = |world: &mut World| {
        (0..).take_while(|index| outsider("g").commit(world, ("wide", *index), 1).is_ok()).count()
    };
    let room = fill(world);
    assert!((20..30).contains(&room));
    assert_eq!(outsider("g").commit(world, T0, 1), Err(InvalidCommitOffsetSize));
    outsider("g").commit(world, ("wide", 0), 2).unwrap();
    let producer = Transactor::init(world, "p", 60_000).unwrap();
    outsider("g").commit_in(world, &producer, ("wide", 0), 3).unwrap();
    producer.end(world, true).unwrap();
    world.delete_group("g").unwrap();

    Classic::new("g", "t").alone(world, b"share").leave(world).unwrap();
    let mut member = Managed::new("g", "a", &["t"]);
    member.heartbeat(world).unwrap();
    member.leave(world, -1).unwrap();
    assert_eq!(fill(world), room);
}

#[test]
fn a_name_that_older_clients_could_not_be_told_is_refused() {
    let (world, long) = (&mut world(), "n".repeat(32_768).leak());
    assert_eq!(outsider(long).commit(world, T0, 1), Err(InvalidGroupId));
    assert_eq!(Classic::new("g", "t").with_instance(long).try_join(world), Err(InvalidRequest));
    assert_eq!(Managed::new("g", long, &["t"]).heartbeat(world), Err(InvalidRequest));
    assert_eq!(outsider(&long[1..]).commit(world, T0, 1), Ok(()));
}
