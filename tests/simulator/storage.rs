//! Scripted tests of storage: what survives, what is refused, and what is removed.

mod crashes;
mod damage;
mod disk_faults;
mod spool;
mod upkeep;

use std::ops::Range;
use std::time::Duration;

use tercet::unstable::log::{Directory, FileName};

use crate::support::kafka::{Kafka, Partition, Record};
use crate::world::{World, settings, small_sizes};

const T0: Partition = ("t", 0);
const T1: Partition = ("t", 1);
/// Under the small sizes, a batch of this goes through the journal.
const SMALL: usize = 700;
/// A batch of this goes straight to its segment, where it is an extent of one block.
const LARGE: usize = 3500;
const SECOND: Duration = Duration::from_secs(1);

fn small_world(seed: u64, cores: usize) -> World {
    let mut world = World::new(seed, settings(cores));
    world.settings.sizes = small_sizes();
    world
}

/// A broker that serves the stream `t`, with two partitions.
fn serving(cores: usize, configs: &[(&str, &str)]) -> World {
    let mut world = small_world(0, cores);
    world.start().unwrap();
    world.create("t", 2, configs).unwrap();
    world
}

fn sized(offsets: Range<i64>, len: usize) -> Vec<Record> {
    offsets.map(|offset| Record::sized(offset, len)).collect()
}

/// Appends a batch for each offset.
#[track_caller]
fn fill(world: &mut World, partition: Partition<'_>, offsets: Range<i64>, len: usize) {
    for record in sized(offsets, len) {
        world.append(partition, &[record]).unwrap();
    }
}

fn files_in(world: &World, directory: Directory) -> Vec<FileName> {
    world.disk.files().map(|(file, _)| file).filter(|file| file.directory() == directory).collect()
}

fn restart_after_power_cut(world: &mut World) {
    world.cut_power();
    world.start().unwrap();
}
