//! How many cores a broker takes, and how much memory.

use std::num::NonZeroUsize;

use super::Error;
use crate::config::{Config, ConfigError, LEAST_MEMORY};
use crate::mesh::MAX_CORES;
use crate::runtime::{self, StartError};

pub(super) fn check(config: &Config) -> Result<(), Error> {
    match (config.cores.map_or(1, NonZeroUsize::get), config.memory) {
        (cores, _) if cores > MAX_CORES => Err(StartError::TooManyCores(cores).into()),
        (cores, Some(memory)) if memory / cores < LEAST_MEMORY => {
            let least = (cores * LEAST_MEMORY) >> 20;
            Err(ConfigError::new(format!(
                "{cores} core(s) need a memory of at least {least}MiB; raise it, or use fewer"
            ))
            .into())
        }
        _ => Ok(()),
    }
}

/// The cores and the memory budget. Whichever is not set gives way to the other.
pub(super) fn allot(config: &Config) -> Result<(usize, usize), Error> {
    check(config)?;
    let memory = config.memory.unwrap_or_else(|| runtime::usable_memory() / 2);
    let cpus = runtime::allowed_cpus().len().max(1);
    // This one heeds a container's CPU quota too.
    let usable = std::thread::available_parallelism().map_or(cpus, NonZeroUsize::get);
    let cores = config
        .cores
        .map_or(usable.min(memory / LEAST_MEMORY).clamp(1, MAX_CORES), NonZeroUsize::get);
    if cores > cpus {
        tracing::warn!(
            "{cores} cores is more than the {cpus} CPUs allowed, so shards will share CPUs"
        );
    }
    Ok((cores, memory.max(cores * LEAST_MEMORY)))
}
