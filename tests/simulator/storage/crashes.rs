//! Power cuts and restarts.

use std::collections::BTreeMap;
use std::time::Duration;

use tercet::SyncMode;
use tercet::unstable::log::Directory;

use super::*;
use crate::support::kafka::{Answer, ResponseError};

const KEYED: Partition = ("keyed", 0);

/// What was sent to one partition, in order, and how much of that was acknowledged.
#[derive(Default)]
struct Sent {
    records: Vec<Record>,
    acknowledged: usize,
}

type Ledger = BTreeMap<Partition<'static>, Sent>;

/// Runs until `is_done`, and fails if the disk halts first.
fn wait(world: &mut World, is_done: impl Fn(&World) -> bool) -> Answer<()> {
    world.run_until("the script's next step", |world| world.disk.has_halted() || is_done(world));
    if world.disk.has_halted() { Err(ResponseError::NetworkException) } else { Ok(()) }
}

fn boot(world: &mut World, cores: usize) -> Answer<()> {
    world.settings.cores = cores;
    world.boot();
    wait(world, World::is_serving)
}

/// Makes a directory, rolls segments, checkpoints, compacts, and recovers on another core count.
fn script(world: &mut World, ledger: &mut Ledger) -> Answer<()> {
    boot(world, 1)?;
    world.create("t", 2, &[("segment.bytes", "8192")])?;
    ledger.extend([(T0, Sent::default()), (T1, Sent::default())]);
    world.create("keyed", 1, &[("cleanup.policy", "compact"), ("segment.bytes", "4096")])?;
    ledger.insert(KEYED, Sent::default());
    for step in 0..54 {
        let partition = [T0, T1, KEYED][step % 3];
        let sent = ledger.get_mut(&partition).unwrap();
        let len = if step % 7 == 0 { LARGE } else { SMALL };
        let mut record = Record::sized(sent.records.len() as i64, len);
        record.key = (partition == KEYED).then(|| (step % 4).to_string());
        sent.records.push(record.clone());
        world.append(partition, &[record])?;
        sent.acknowledged += 1;
        if step == 44 {
            let until = world.now().instant + 2 * SECOND;
            wait(world, |world| world.now().instant >= until)?;
            world.kill();
            boot(world, 2)?;
        }
    }
    Ok(())
}

/// Returns where each partition ends.
fn assert_nothing_acknowledged_is_lost(world: &mut World, ledger: &Ledger) -> Vec<usize> {
    let check = |(partition, sent): (&Partition<'_>, &Sent)| {
        let found = world.records(*partition).unwrap();
        let end = world.bounds(*partition).unwrap().1 as usize;
        assert!(end >= sent.acknowledged, "{partition:?} ends at {end}");
        let stored = &sent.records[..end];
        let is_superseded = |old: &Record| {
            old.key.is_some() && stored.iter().any(|r| r.key == old.key && r.offset > old.offset)
        };
        let expected = stored.iter().filter(|old| found.contains(old) || !is_superseded(old));
        assert!(found.iter().eq(expected), "{partition:?} has the wrong records");
        end
    };
    ledger.iter().map(check).collect()
}

#[test]
fn a_power_cut_after_any_disk_operation_loses_nothing_acknowledged() {
    let (mut whole, mut ledger) = (small_world(0, 1), Ledger::new());
    script(&mut whole, &mut ledger).unwrap();
    let operations = whole.disk.operations;
    assert!(whole.disk.journals_reused > 0, "the script reaches a checkpoint");
    assert!(files_in(&whole, Directory::Segments).len() > 3, "the script rolls segments");
    assert!(whole.records(KEYED).unwrap().len() < ledger[&KEYED].acknowledged, "and compacts");

    for last in 1..operations {
        println!("the power is cut after operation {last}");
        let (mut world, mut ledger) = (small_world(0, 1), Ledger::new());
        world.disk.last_operation = last;
        assert_eq!(script(&mut world, &mut ledger), Err(ResponseError::NetworkException));
        world.cut_power();

        // The recovery from it is cut short too, at a point that moves through all of it.
        world.disk.last_operation = last + 1 + last % 29;
        boot(&mut world, 1 + last as usize % 3).ok();
        world.disk.last_operation = u64::MAX;
        restart_after_power_cut(&mut world);
        let ends = assert_nothing_acknowledged_is_lost(&mut world, &ledger);
        restart_after_power_cut(&mut world);
        assert_eq!(assert_nothing_acknowledged_is_lost(&mut world, &ledger), ends);
    }
}

#[test]
fn a_directory_opens_with_any_number_of_cores() {
    let mut world = serving(1, &[]);
    world.create("wide", 9, &[]).unwrap();
    let len = |offset| if offset % 3 == 0 { LARGE } else { SMALL };
    for (round, cores) in (0..).zip([8, 3, 7, 2, 5, 4, 6, 1]) {
        (0..9).for_each(|index| fill(&mut world, ("wide", index), round..round + 1, len(round)));
        world.settings.cores = cores;
        restart_after_power_cut(&mut world);
        let expected: Vec<_> = (0..=round).map(|at| Record::sized(at, len(at))).collect();
        (0..9).for_each(|index| assert_eq!(world.records(("wide", index)).unwrap(), expected));
    }
}

#[test]
fn an_offset_that_was_read_keeps_its_record_through_a_power_cut() {
    let mut world = serving(2, &[("mq.sync", "interval")]);
    world.disk.latency = Duration::from_millis(20);
    let (mut taken_back, mut seen) = (0, Vec::new());
    for round in 0..60 {
        let offset = world.bounds(T0).unwrap().1;
        let mut record = Record::sized(offset, if round % 4 == 0 { LARGE } else { SMALL });
        record.key = Some(format!("round {round}"));
        world.append(T0, &[record]).unwrap();
        world.run_for(Duration::from_millis(3 * round));
        seen = world.records(T0).unwrap();
        restart_after_power_cut(&mut world);
        let after = world.records(T0).unwrap();
        assert!(after.starts_with(&seen), "round {round}");
        taken_back += usize::from(after.len() as i64 == offset);
    }
    assert!(taken_back > 0 && !seen.is_empty(), "some offsets were given twice, and some read");
}

/// Whether a record survives a power cut that comes this long after its acknowledgement.
fn survives(broker: SyncMode, configs: &[(&str, &str)], after: Duration) -> bool {
    let mut world = small_world(0, 1);
    world.settings.sync = broker;
    world.start().unwrap();
    world.create("t", 1, configs).unwrap();
    fill(&mut world, T0, 0..1, SMALL);
    world.run_for(after);
    restart_after_power_cut(&mut world);
    world.records(T0).unwrap() == sized(0..1, SMALL)
}

#[test]
fn interval_sync_can_lose_only_the_last_interval() {
    let (within, past) = (Duration::from_millis(90), Duration::from_millis(110));
    for (broker, configs) in
        [(SyncMode::Interval, &[][..]), (SyncMode::Always, &[("mq.sync", "interval")])]
    {
        assert!(!survives(broker, configs, within));
        assert!(survives(broker, configs, past));
    }
    assert!(survives(SyncMode::Always, &[], Duration::ZERO));
    assert!(survives(SyncMode::Interval, &[("mq.sync", "always")], Duration::ZERO));
}

#[test]
fn a_stream_on_interval_sync_weakens_no_other() {
    let mut world = serving(1, &[]);
    world.create("lax", 1, &[("mq.sync", "interval")]).unwrap();
    fill(&mut world, T0, 0..3, SMALL);
    fill(&mut world, ("lax", 0), 0..3, SMALL);
    restart_after_power_cut(&mut world);
    assert_eq!(world.records(T0).unwrap(), sized(0..3, SMALL));
    assert_eq!(world.records(("lax", 0)).unwrap(), []);
}

#[test]
fn a_clean_stop_loses_nothing_under_interval_sync() {
    let mut world = serving(2, &[("mq.sync", "interval")]);
    fill(&mut world, T0, 0..3, SMALL);
    fill(&mut world, T1, 0..3, LARGE);
    world.stop();
    restart_after_power_cut(&mut world);
    assert_eq!(world.records(T0).unwrap(), sized(0..3, SMALL));
    assert_eq!(world.records(T1).unwrap(), sized(0..3, LARGE));
}
