//! Bytes that changed, and files that went, behind the broker's back.

use tercet::unstable::buffer::BLOCK;
use tercet::unstable::log::commit::HEADER_LEN;
use tercet::unstable::log::{
    Damage, Directory, FORMAT_VERSION, FileName, Manifest, StorageError, commits_in,
};

use super::*;
use crate::support::kafka::ResponseError::KafkaStorageError;

fn snapshot(world: &World) -> Vec<(FileName, Vec<u8>)> {
    world.disk.files().map(|(file, _)| (file, world.disk.read(file).to_vec())).collect()
}

/// The file and position of every commit of a one-core broker, in order.
fn commits(world: &World) -> Vec<(FileName, usize)> {
    let salt = Manifest::decode(world.disk.read(FileName::Manifest)).unwrap().salt;
    let in_file = |name| {
        let FileName::Journal(file) = name else { unreachable!() };
        let found = commits_in(&world.disk.read(name).to_vec().into(), file, salt);
        found.into_iter().map(move |(position, _)| (name, position))
    };
    files_in(world, Directory::Journal).into_iter().flat_map(in_file).collect()
}

/// A stopped broker whose records are all in a journal of two files.
fn with_journal() -> World {
    let mut world = serving(1, &[]);
    fill(&mut world, T0, 0..10, 50);
    world.stop();
    world
}

#[track_caller]
fn refusal(world: &mut World) -> StorageError {
    let before = snapshot(world);
    let error = world.start().unwrap_err();
    assert!(snapshot(world) == before, "a refused start changes no file");
    error
}

#[test]
fn a_torn_tail_is_cut_off_and_its_offsets_are_used_again() {
    for torn_at in [0, HEADER_LEN + 20] {
        let mut world = serving(1, &[]);
        fill(&mut world, T0, 0..3, SMALL);
        world.kill();
        let (file, position) = commits(&world).pop().unwrap();
        world.disk.edit(file, |bytes| bytes[position + torn_at..][..512].fill(0));
        world.start().unwrap();
        assert_eq!(world.records(T0).unwrap(), sized(0..2, SMALL));
        fill(&mut world, T0, 2..4, 50);
        restart_after_power_cut(&mut world);
        assert_eq!(world.records(T0).unwrap(), [sized(0..2, SMALL), sized(2..4, 50)].concat());
    }
}

#[test]
fn a_flipped_bit_in_any_commit_but_the_last_is_named_and_never_taken_for_the_end() {
    let mut world = with_journal();
    let mut commits = commits(&world);
    commits.pop();
    assert_ne!(commits[0].0, commits.last().unwrap().0, "they span two files");
    for (file, position) in commits {
        let has_body = world.disk.read(file)[position + HEADER_LEN..][..9] != [0; 9];
        for at in [0, 10, HEADER_LEN - 1].into_iter().chain(has_body.then_some(HEADER_LEN + 12)) {
            world.disk.edit(file, |bytes| bytes[position + at] ^= 4);
            let error = refusal(&mut world).to_string();
            assert!(
                error.starts_with(&format!("{file} is damaged at byte {position}:")),
                "{error}"
            );
            world.disk.edit(file, |bytes| bytes[position + at] ^= 4);
        }
    }
    world.start().unwrap();
    assert_eq!(world.records(T0).unwrap(), sized(0..10, 50));
}

#[test]
fn a_quiet_second_vouches_for_the_last_commit() {
    let mut world = serving(1, &[("mq.filters", "none")]);
    fill(&mut world, T0, 0..1, SMALL);
    let (file, position) = commits(&world).pop().unwrap();
    world.run_for(2 * SECOND);
    world.cut_power();
    world.disk.edit(file, |bytes| bytes[position + 200] ^= 1);
    assert!(matches!(refusal(&mut world), StorageError::Damaged(Damage::Corrupt { .. })));
}

#[test]
fn a_missing_journal_file_or_manifest_is_named() {
    let commits = commits(&with_journal());
    for file in [commits[0].0, commits.last().unwrap().0, FileName::Manifest] {
        let mut world = with_journal();
        world.disk.delete(file);
        assert_eq!(refusal(&mut world), Damage::Missing(file).into());
    }
}

#[test]
fn a_newer_format_is_refused_with_nothing_touched() {
    let (mut world, newer) = (with_journal(), FORMAT_VERSION + 1);
    world.disk.edit(FileName::Manifest, |bytes| {
        bytes[4..6].copy_from_slice(&newer.to_le_bytes());
        let sum = crc_fast::crc32_iscsi(&bytes[..44]);
        bytes[44..48].copy_from_slice(&sum.to_le_bytes());
    });
    assert_eq!(refusal(&mut world), StorageError::Newer(newer));
}

#[test]
fn a_flipped_bit_anywhere_in_the_manifest_is_damage_and_not_a_newer_format() {
    let mut world = with_journal();
    for at in 0..48 {
        world.disk.edit(FileName::Manifest, |bytes| bytes[at] ^= 2);
        let error = refusal(&mut world).to_string();
        assert!(error.starts_with("manifest is damaged at byte 0:"), "byte {at}: {error}");
        world.disk.edit(FileName::Manifest, |bytes| bytes[at] ^= 2);
    }
}

/// A stopped broker, and the closed and the open segment of `T0`. Its last records are a tail.
fn with_segments() -> (World, [FileName; 2]) {
    let mut world = serving(1, &[("segment.bytes", "12288"), ("segment.ms", "60000")]);
    fill(&mut world, T0, 0..5, LARGE);
    fill(&mut world, T0, 5..8, SMALL);
    let segments = files_in(&world, Directory::Segments).try_into().unwrap();
    fill(&mut world, T1, 0..5, LARGE);
    world.stop();
    (world, segments)
}

/// `T1` shares the core, and goes on through checkpoints and the closing of segments by age.
fn assert_only_the_first_partition_is_out_of_service(world: &mut World, readable: i64) {
    let kept = |world: &World, (file, bytes): &(FileName, Vec<u8>)| {
        file.directory() != Directory::Segments || world.disk.read(*file).starts_with(bytes)
    };
    let before = snapshot(world);
    world.start().unwrap();
    let mut served = Vec::new();
    assert_eq!(world.read_into(T0, &mut served), Err(KafkaStorageError));
    assert_eq!(served, sized(0..readable, LARGE)[..served.len()]);
    assert_eq!(world.append(T0, &sized(8..9, SMALL)), Err(KafkaStorageError));
    assert_eq!(world.status()[0].damaged_partitions, 1);

    fill(world, T1, 5..40, LARGE);
    world.run_for(70 * SECOND);
    fill(world, T1, 40..41, LARGE);
    assert_eq!(world.records(T1).unwrap(), sized(0..41, LARGE));
    assert!(before.iter().all(|file| kept(world, file)), "no segment is changed or deleted");
}

#[test]
fn a_flipped_bit_in_a_segment_takes_only_its_partition_out_of_service() {
    for at in [BLOCK + 8, BLOCK + 55, BLOCK + 2000] {
        let (mut world, [closed, _]) = with_segments();
        world.disk.edit(closed, |bytes| bytes[at] ^= 1);
        assert_only_the_first_partition_is_out_of_service(&mut world, 1);
    }
}

#[test]
fn a_missing_or_short_segment_takes_only_its_partition_out_of_service() {
    for (which, is_missing) in [(0, true), (0, false), (1, true), (1, false)] {
        let (mut world, segments) = with_segments();
        match is_missing {
            true => world.disk.delete(segments[which]),
            false => world.disk.edit(segments[which], |bytes| bytes.truncate(BLOCK)),
        }
        assert_only_the_first_partition_is_out_of_service(&mut world, 0);
    }
}

#[test]
fn a_segment_with_uncommitted_bytes_at_its_end_is_never_written_again() {
    let (mut world, [_, open]) = with_segments();
    world.disk.edit(open, |bytes| bytes.extend([7; BLOCK]));
    let before = world.disk.read(open).to_vec();
    world.start().unwrap();
    fill(&mut world, T0, 8..10, LARGE);
    restart_after_power_cut(&mut world);
    assert!(world.disk.read(open) == before);
    let expected = [sized(0..5, LARGE), sized(5..8, SMALL), sized(8..10, LARGE)].concat();
    assert_eq!(world.records(T0).unwrap(), expected);
}

#[test]
fn a_segment_deleted_under_a_running_broker_takes_only_its_partition_out_of_service() {
    let mut world = serving(1, &[]);
    fill(&mut world, T0, 0..1, LARGE);
    let [segment] = files_in(&world, Directory::Segments)[..] else { panic!("not one segment") };
    world.disk.delete(segment);
    // This one is taken before the loss is known, and is kept in a new segment.
    fill(&mut world, T0, 1..2, LARGE);
    assert_eq!(world.append(T0, &sized(2..3, LARGE)), Err(KafkaStorageError));
    fill(&mut world, T1, 0..40, LARGE);
    assert_eq!(world.records(T1).unwrap(), sized(0..40, LARGE));
    assert_eq!(world.status()[0].damaged_partitions, 1);
}
