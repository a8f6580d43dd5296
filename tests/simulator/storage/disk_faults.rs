//! A disk that is full, or fails.

use super::*;
use crate::support::kafka::ResponseError::{KafkaStorageError, RequestTimedOut};

#[test]
fn a_disk_counts_as_full_before_it_is_and_resumes_when_space_returns() {
    let mut world = serving(1, &[]);
    world.disk.capacity = 1 << 20;
    let is_refused = |at: &i64| world.append(T0, &sized(*at..at + 1, LARGE)).is_err();
    let stored = (0..1000).find(is_refused).unwrap();
    assert_eq!(world.append(T1, &sized(0..1, SMALL)), Err(KafkaStorageError));
    assert_eq!(world.create("u", 1, &[]), Err(KafkaStorageError));
    let free = world.disk.capacity - world.disk.used();
    assert!((50 << 10..103 << 10).contains(&free), "about a tenth is left, not {free}");

    restart_after_power_cut(&mut world);
    assert_eq!(world.records(T0).unwrap(), sized(0..stored, LARGE));
    world.disk.capacity *= 2;
    world.run_for(2 * SECOND);
    fill(&mut world, T0, stored..stored + 3, LARGE);
    assert_eq!(world.records(T0).unwrap(), sized(0..stored + 3, LARGE));
}

#[test]
fn a_disk_that_another_program_fills_refuses_publishers_and_serves_readers() {
    let mut world = serving(1, &[]);
    fill(&mut world, T0, 0..8, LARGE);
    world.run_for(3 * SECOND);
    world.disk.is_filled = true;
    assert_eq!(world.append(T0, &sized(8..9, LARGE)), Err(RequestTimedOut));
    assert_eq!(world.append(T0, &sized(9..10, LARGE)), Err(KafkaStorageError));
    world.run_for(5 * SECOND);
    assert_eq!(world.records(T0).unwrap(), sized(0..8, LARGE));
    assert!(!world.status()[0].is_disk_available);

    world.disk.is_filled = false;
    world.run_for(2 * SECOND);
    fill(&mut world, T0, 9..10, LARGE);
    restart_after_power_cut(&mut world);
    assert_eq!(world.records(T0).unwrap(), sized(0..10, LARGE));
}

#[test]
fn retention_frees_a_full_disk() {
    let mut world = serving(1, &[("retention.ms", "60000"), ("segment.bytes", "65536")]);
    world.disk.capacity = 1 << 20;
    let is_refused = |at: &i64| world.append(T0, &sized(*at..at + 1, LARGE)).is_err();
    let stored = (0..1000).find(is_refused).unwrap();
    world.run_for(80 * SECOND);
    fill(&mut world, T0, stored..stored + 1, LARGE);
    assert_eq!(world.bounds(T0), Ok((stored, stored + 1)));
}

#[test]
fn a_failed_sync_is_not_believed_until_its_bytes_are_written_again() {
    for len in [SMALL, LARGE] {
        let mut world = serving(1, &[]);
        fill(&mut world, T0, 0..2, len);
        world.disk.failure_rate = 1.0;
        assert_eq!(world.append(T0, &sized(2..3, len)), Err(RequestTimedOut));
        world.run_for(5 * SECOND);
        assert_eq!(world.append(T1, &sized(0..1, len)), Err(KafkaStorageError));
        assert_eq!(world.records(T0).unwrap(), sized(0..2, len), "only what is synced is read");

        world.disk.failure_rate = 0.0;
        world.run_for(SECOND);
        fill(&mut world, T0, 3..4, len);
        restart_after_power_cut(&mut world);
        assert_eq!(world.records(T0).unwrap(), sized(0..4, len));
    }
}

#[test]
fn a_failed_read_is_not_taken_for_damage() {
    let mut world = serving(1, &[]);
    fill(&mut world, T0, 0..3, LARGE);
    restart_after_power_cut(&mut world);
    world.disk.failure_rate = 1.0;
    assert_eq!(world.records(T0), Err(KafkaStorageError));
    world.disk.failure_rate = 0.0;
    assert_eq!(world.records(T0).unwrap(), sized(0..3, LARGE));
}
