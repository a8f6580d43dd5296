//! The disk that backlogs take, and how it comes back.

use std::collections::BTreeSet;
use std::fs;

use tercet::unstable::codec::mqtt::{Qos, ReasonCode};
use tercet::unstable::engine::{QueueError, QueueRequest, QueueSpec};
use tercet::unstable::log::LogId;

use super::*;
use crate::script::device::{Device, all, numbered, publish};
use crate::script::mqtt::Mqtt;
use crate::support::kafka::ResponseError;
use crate::support::transactor::Transactor;

/// Longer than a spool's last segment stays open.
const A_WHILE: Duration = Duration::from_secs(65);

fn started(seed: u64, cores: usize) -> World {
    let mut world = small_world(seed, cores);
    world.start().unwrap();
    world
}

/// There is no stream in these tests, so all of it is the spools'.
fn stored(world: &mut World) -> u64 {
    world.status().iter().map(|core| core.stored_bytes).sum()
}

#[track_caller]
fn assert_all_space_returns(world: &mut World) {
    world.run_for(A_WHILE);
    assert_eq!((stored(world), files_in(world, Directory::Segments)), (0, vec![]));
}

#[test]
fn a_message_for_a_hundred_sessions_is_on_disk_once_and_stays_until_the_last_has_it() {
    let world = &mut started(0, 1);
    let devices: Vec<_> =
        (0..100).map(|n| Device::asleep(world, 0, &format!("d{n}-"), "t")).collect();
    publish(world, 0, "t", 0..5);
    assert!((5_000..10_000).contains(&stored(world)));
    // A new core count copies it, once for each core.
    world.cut_power();
    world.settings.cores = 2;
    world.start().unwrap();
    world.run_for(A_WHILE);
    assert!((10_000..30_000).contains(&stored(world)));

    devices[1..].iter().for_each(|device| assert_eq!(device.drain(world), all(0..5)));
    world.run_for(A_WHILE);
    assert_eq!(devices[0].drain(world), all(0..5));
    assert_all_space_returns(world);
}

#[test]
fn space_returns_after_a_drain_and_after_a_clean_start() {
    for (filter, is_drained) in
        [("t", true), ("t", false), ("$share/g/t", true), ("$share/g/t", false)]
    {
        let world = &mut started(0, 2);
        let device = Device::asleep(world, 1, "d", filter);
        publish(world, 0, "t", 0..150);
        assert!(stored(world) > 150_000);
        match is_drained {
            true => assert_eq!(device.drain(world), all(0..150)),
            false => device.reset(world),
        }
        assert_all_space_returns(world);
    }
}

#[test]
fn an_old_message_does_not_keep_all_that_came_after_it_on_disk() {
    let world = &mut started(0, 1);
    let [dead, also_dead] = ["a", "b"].map(|stem| Device::asleep(world, 0, stem, "rare"));
    let busy = Device::asleep(world, 0, "busy", "t");
    for round in 0..10 {
        publish(world, 0, "rare", round..round + 1);
        publish(world, 0, "t", 0..50);
        assert_eq!(busy.drain(world), all(0..50));
        world.run_for(SECOND);
        assert!(stored(world) < 120_000, "{} bytes in round {round}", stored(world));
        if round == 5 {
            restart_after_power_cut(world);
        }
    }
    assert_eq!([dead, also_dead].map(|device| device.drain(world)), [all(0..10), all(0..10)]);
    assert_all_space_returns(world);
}

#[test]
fn messages_that_are_taken_as_they_come_never_reach_a_segment() {
    let world = &mut small_world(0, 1);
    // A checkpoint would write out whatever is still needed.
    world.settings.sizes.checkpoint = 1 << 30;
    world.start().unwrap();
    let device = Device::asleep(world, 0, "d", "t");
    for first in (0..200).step_by(5) {
        publish(world, 0, "t", first..first + 5);
        if first % 50 == 25 {
            restart_after_power_cut(world);
        }
        assert_eq!(device.drain(world), all(first..first + 5));
        world.run_for(Duration::from_millis(200));
        assert_eq!((stored(world), spools(world)), (0, [].into()), "from {first}");
    }
}

fn spools(world: &World) -> BTreeSet<LogId> {
    let log = |file| if let FileName::Segment(id) = file { Some(id.log) } else { None };
    files_in(world, Directory::Segments).into_iter().filter_map(log).collect()
}

#[test]
fn other_core_counts_keep_backlogs_and_remove_retired_spools_wherever_the_power_is_cut() {
    for seed in 0..12 {
        let world = &mut started(seed, 2);
        let devices = [(0, "t"), (1, "t"), (1, "$share/g/t")].map(|(core, filter)| {
            Device::asleep(world, core, &format!("d{}-", filter.len()), filter)
        });
        publish(world, 0, "t", 0..40);
        world.run_for(SECOND);
        let old = spools(world);
        assert_eq!(old.len(), 2);
        for cores in [3, 2, 1] {
            world.cut_power();
            (world.disk.last_operation, world.settings.cores) = (u64::MAX, cores);
            world.start().unwrap();
            world.disk.last_operation = world.disk.operations + world.random.u64(..=4 * seed);
            world.run_for(Duration::from_millis(200));
        }
        world.cut_power();
        (world.disk.last_operation, world.settings.cores) = (u64::MAX, 4);
        world.start().unwrap();
        publish(world, 0, "t", 40..45);
        assert_eq!(devices[0].drain(world), all(0..45), "seed {seed}");
        world.run_for(A_WHILE);
        assert!(spools(world).is_disjoint(&old), "seed {seed}");
        devices[1..].iter().for_each(|device| assert_eq!(device.drain(world), all(0..45)));
        assert_all_space_returns(world);
    }
}

#[test]
fn a_backlog_that_is_partly_copied_keeps_its_messages_in_both_spools() {
    for (before, after) in [(1, 2), (2, 1), (2, 3), (3, 2)] {
        let world = &mut started(0, before);
        let device = Device::asleep(world, 0, "d", "t");
        publish(world, 0, "t", 0..130);
        world.stop();
        world.settings.cores = after;
        world.start().unwrap();
        world.run_for(A_WHILE);
        assert_eq!(device.drain(world), all(0..130), "from {before} cores to {after}");
    }
}

/// Takes the files to a real directory and back.
fn repair(world: &mut World) {
    let root = tempfile::tempdir().unwrap();
    for (file, _) in world.disk.files().collect::<Vec<_>>() {
        fs::create_dir_all(root.path().join(file.directory().path())).unwrap();
        fs::write(root.path().join(file.to_string()), world.disk.read(file)).unwrap();
        world.disk.delete(file);
    }
    assert!(!tercet::data::check(&root).unwrap().is_sound());
    tercet::data::repair(&root).unwrap();
    for directory in [Directory::Root, Directory::Journal, Directory::Segments] {
        for entry in fs::read_dir(root.path().join(directory.path())).unwrap().map(Result::unwrap) {
            if let Some(file) = FileName::parse(directory, entry.file_name().to_str().unwrap()) {
                world.disk.put(file, fs::read(entry.path()).unwrap());
            }
        }
    }
}

#[test]
fn a_damaged_spool_refuses_new_messages_until_a_repair_and_loses_only_what_was_hit() {
    for is_missing in [false, true] {
        let world = &mut started(0, 2);
        let device = Device::asleep(world, 1, "d", "t");
        (0..60).for_each(|number| publish(world, 0, "t", number..number + 1));
        world.stop();
        let segment = files_in(world, Directory::Segments)[0];
        match is_missing {
            true => world.disk.delete(segment),
            false => world.disk.edit(segment, |bytes| bytes[500] ^= 1),
        }
        world.start().unwrap();
        assert_eq!(device.drain(world), all(0..0));
        for core in 0..2 {
            let mut publisher = Mqtt::on(world, core, "p");
            publisher.publish(world, "t", b"", Qos::AtLeastOnce);
            assert_eq!(publisher.outcome(world), ReasonCode::ImplementationSpecificError);
        }

        world.stop();
        repair(world);
        world.start().unwrap();
        publish(world, 0, "t", 60..62);
        let kept = device.drain(world);
        let lost = world.status().iter().map(|core| core.counters.dropped()).sum::<u64>() as usize;
        assert!((1..20).contains(&lost), "{lost} are lost");
        assert_eq!(kept, all(lost..62));
        assert_all_space_returns(world);
    }
}

#[test]
fn a_damaged_spool_refuses_new_records_and_gets_those_it_was_promised_after_the_repair() {
    let world = &mut started(0, 2);
    let device = Device::asleep(world, 1, "d", "t");
    publish(world, 0, "t", 0..20);
    world.run_for(A_WHILE);
    world.stop();
    let spooled = files_in(world, Directory::Segments);
    world.start().unwrap();
    world.create("t", 1, &[]).unwrap();
    let mut producer = Transactor::init(world, "p", 600_000).unwrap();
    for number in 20..40 {
        producer.write(world, T0, &numbered(number)).unwrap();
    }
    world.stop();
    spooled.into_iter().for_each(|file| world.disk.delete(file));
    world.start().unwrap();
    assert_eq!(world.append(T0, &[Record::new(21, "x")]), Err(ResponseError::KafkaStorageError));
    producer.end(world, true).unwrap();
    world.run_for(SECOND);
    world.stop();
    repair(world);
    world.start().unwrap();
    assert_eq!(device.drain(world), all(20..40));
}

#[test]
fn a_peek_that_meets_damage_says_so_whichever_core_has_the_spool() {
    for cores in 1..=4 {
        let world = &mut started(0, 2);
        world.create_queue("jobs", QueueSpec::default());
        (0..60).for_each(|number| publish(world, 0, "$queue/jobs", number..number + 1));
        world.stop();
        let segment = files_in(world, Directory::Segments)[0];
        world.disk.edit(segment, |bytes| bytes[500] ^= 1);
        world.settings.cores = cores;
        world.start().unwrap();
        for _ in 0..2 {
            let peeked = world.ask_queue("jobs", QueueRequest::Peek(100));
            assert_eq!(peeked.err(), Some(QueueError::Damaged));
        }
    }
}

#[test]
fn an_empty_spool_does_not_wake_an_idle_core() {
    let world = &mut small_world(0, 2);
    world.settings.sys_interval = Duration::ZERO;
    world.start().unwrap();
    world.run_for(A_WHILE);
    let turns = world.trace;
    world.run_for(A_WHILE);
    assert_eq!(world.trace, turns);
}
