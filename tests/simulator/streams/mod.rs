//! Transactions and the administration of streams, through Kafka's protocol.

mod administration;
mod produced;
mod transactions;

use crate::world::{World, settings, small_sizes};

fn three_cores() -> World {
    let mut settings = settings(3);
    settings.sizes = small_sizes();
    World::started(settings)
}

fn cut_power(world: &mut World, cores: usize) {
    world.cut_power();
    world.settings.cores = cores;
    world.start().unwrap();
}
