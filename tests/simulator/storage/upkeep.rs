//! What goes in the background: old segments, superseded records, and the journal's past.

use tercet::unstable::batch::NO_TIMESTAMP;
use tercet::unstable::log::Directory;

use super::*;
use crate::support::kafka::batch;

const HOUR_MS: i64 = 3_600_000;
/// Each large record is a segment of its own, kept for an hour.
const HOURLY: [(&str, &str); 2] = [("retention.ms", "3600000"), ("segment.bytes", "4096")];
const COMPACTED: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "1000"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "3600000"),
];

fn produce_at(world: &mut World, timestamps: &[i64]) {
    for timestamp in timestamps {
        let offset = world.bounds(T0).unwrap().1;
        world.produce(T0, batch(&sized(offset..offset + 1, LARGE), *timestamp, None)).unwrap();
    }
}

/// Moves the wall clock, gives the broker time to act on that, and returns the bounds of `T0`.
fn bounds_after(world: &mut World, millis: i64) -> (i64, i64) {
    world.jump_wall_clock(millis);
    world.run_for(5 * SECOND);
    world.bounds(T0).unwrap()
}

#[test]
fn records_go_by_age_and_their_offsets_are_never_used_again() {
    let mut world = serving(2, &HOURLY);
    let now = world.now().wall.0;
    produce_at(&mut world, &[now - 2 * HOUR_MS, now - HOUR_MS / 2, now]);
    assert_eq!(bounds_after(&mut world, 0), (1, 3));
    assert_eq!(bounds_after(&mut world, HOUR_MS * 3 / 4), (2, 3));
    assert_eq!(world.records(T0).unwrap(), sized(2..3, LARGE));
    assert_eq!(bounds_after(&mut world, HOUR_MS / 2), (3, 3));
    assert_eq!(files_in(&world, Directory::Segments), []);
    restart_after_power_cut(&mut world);
    assert_eq!(world.bounds(T0), Ok((3, 3)));
    fill(&mut world, T0, 3..4, SMALL);
}

#[test]
fn an_old_timestamp_takes_no_younger_record_with_it() {
    let mut world = serving(1, &HOURLY);
    let now = world.now().wall.0;
    produce_at(&mut world, &[now - 3 * HOUR_MS, now, now - 3 * HOUR_MS]);
    assert_eq!(bounds_after(&mut world, 0), (1, 3));
    assert_eq!(bounds_after(&mut world, HOUR_MS), (3, 3));

    let now = world.now().wall.0;
    world.produce(T0, batch(&sized(3..4, SMALL), now, None)).unwrap();
    produce_at(&mut world, &[now - 3 * HOUR_MS]);
    assert_eq!(bounds_after(&mut world, 0), (3, 5), "one segment holds both");
}

#[test]
fn records_without_timestamps_age_from_when_they_were_stored() {
    let mut world = serving(1, &HOURLY);
    produce_at(&mut world, &[NO_TIMESTAMP]);
    assert_eq!(bounds_after(&mut world, HOUR_MS * 9 / 10), (0, 1));
    restart_after_power_cut(&mut world);
    assert_eq!(bounds_after(&mut world, HOUR_MS / 10), (1, 1));
}

#[test]
fn a_few_records_that_fill_no_segment_expire_too() {
    let mut world = serving(1, &[("retention.ms", "3600000")]);
    let now = world.now().wall.0;
    world.produce(T0, batch(&sized(0..2, 10), now, None)).unwrap();
    assert_eq!(bounds_after(&mut world, HOUR_MS * 9 / 10), (0, 2));
    assert_eq!(bounds_after(&mut world, HOUR_MS / 10), (2, 2));
}

#[test]
fn a_clock_that_jumps_back_removes_nothing_and_brings_nothing_back() {
    let mut world = serving(1, &HOURLY);
    let now = world.now().wall.0;
    produce_at(&mut world, &[now - 2 * HOUR_MS, now]);
    assert_eq!(bounds_after(&mut world, 0), (1, 2));
    assert_eq!(bounds_after(&mut world, -1000 * HOUR_MS), (1, 2));
    restart_after_power_cut(&mut world);
    assert_eq!(bounds_after(&mut world, 1000 * HOUR_MS), (1, 2));
    assert_eq!(bounds_after(&mut world, HOUR_MS), (2, 2));
}

#[test]
fn the_oldest_segments_go_while_the_rest_hold_the_size_limit() {
    let mut world = serving(1, &[("retention.bytes", "20000"), ("segment.bytes", "8192")]);
    fill(&mut world, T0, 0..20, LARGE);
    fill(&mut world, T1, 0..4, LARGE);
    assert_eq!(bounds_after(&mut world, 0), (14, 20));
    assert_eq!(files_in(&world, Directory::Segments).len(), 3 + 2);
    restart_after_power_cut(&mut world);
    assert_eq!(world.records(T0).unwrap(), sized(14..20, LARGE));
    assert_eq!(world.records(T1).unwrap(), sized(0..4, LARGE), "each partition has the limit");
}

#[test]
fn compaction_keeps_the_latest_record_of_each_key_at_its_offset() {
    let mut world = serving(2, &COMPACTED);
    let keys = ["a", "b", "a", "c", "b", "a"];
    let records: Vec<_> = (0..).zip(keys).map(|(at, k)| Record::keyed(at, k, Some("v"))).collect();
    records.chunks(2).for_each(|pair| world.append(T0, pair).unwrap());
    assert_eq!(bounds_after(&mut world, 0), (0, 6));
    assert_eq!(world.records(T0).unwrap(), records[3..]);

    let later = Record::keyed(6, "b", Some("w"));
    world.append(T0, std::slice::from_ref(&later)).unwrap();
    world.run_for(5 * SECOND);
    restart_after_power_cut(&mut world);
    assert_eq!(world.records(T0).unwrap(), [records[3].clone(), records[5].clone(), later]);
}

#[test]
fn a_tombstone_stays_for_its_delay_and_readers_still_reach_the_end() {
    let mut world = serving(1, &COMPACTED);
    let (kept, tombstone) = (Record::keyed(1, "b", Some("v")), Record::keyed(2, "a", None));
    for record in [Record::keyed(0, "a", Some("v")), kept.clone(), tombstone.clone()] {
        world.append(T0, &[record]).unwrap();
    }
    world.run_for(5 * SECOND);
    restart_after_power_cut(&mut world);
    bounds_after(&mut world, HOUR_MS * 9 / 10);
    assert_eq!(world.records(T0).unwrap(), [kept.clone(), tombstone]);
    assert_eq!(bounds_after(&mut world, HOUR_MS / 10), (0, 3));
    assert_eq!(world.records(T0).unwrap(), [kept]);
}

#[test]
fn compaction_finishes_with_more_keys_than_its_map_holds() {
    let mut world = serving(1, &COMPACTED);
    let keys = 5 * world.settings.sizes.compaction_keys as i64 + 3;
    let records: Vec<_> = (0..3 * keys).map(|at| Record::keyed(at, at % keys, Some("v"))).collect();
    records.chunks(20).for_each(|batch| world.append(T0, batch).unwrap());
    world.run_for(20 * SECOND);
    assert_eq!(world.records(T0).unwrap(), records[2 * keys as usize..]);
}

#[test]
fn the_journal_stays_bounded_however_much_passes_through_it() {
    let mut world = serving(1, &[]);
    let bound = 4 * world.settings.sizes.checkpoint;
    // This one is never written again, and must not hold the journal's first file back.
    fill(&mut world, T1, 0..1, 10);
    for offset in 0..600 {
        fill(&mut world, T0, offset..offset + 1, SMALL);
        let files = world.disk.files().filter(|(file, _)| file.directory() == Directory::Journal);
        let len: u64 = files.map(|(_, len)| len).sum();
        assert!(len <= bound, "the journal has {len} bytes after {offset} commits");
    }
    restart_after_power_cut(&mut world);
    assert_eq!(world.records(T0).unwrap(), sized(0..600, SMALL));
    assert_eq!(world.records(T1).unwrap(), sized(0..1, 10));
}
