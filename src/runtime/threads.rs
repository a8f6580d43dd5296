//! Starts a thread for each shard, and stops them all when one is told to or fails.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam::channel::{self, Sender};

use super::clock::Clock;
use super::doorbell::Doorbell;
use super::driver::{self, Own, Shared};
use super::kernel::{Allowance, allowed_cpus, release_free_memory};
use super::{DataDirectory, Service, StartError};
use crate::mesh::{self, Core};
use crate::shard::{Command, Settings};

const COMMANDS_QUEUED: usize = 1024;
/// Envelopes that all the rings into one core hold together. One carries a turn's messages.
const ENVELOPES: usize = 4096;
const SMALLEST_RING: usize = 32;

/// Reaches the shards from any thread.
#[derive(Clone)]
pub struct Control {
    commands: Arc<[Sender<Command>]>,
    doorbells: Arc<[Doorbell]>,
}

impl Control {
    pub fn cores(&self) -> usize {
        self.commands.len()
    }

    /// A command for a shard that has stopped, or has too many waiting, is dropped with its answer.
    pub fn send(&self, core: Core, command: Command) {
        self.commands[core.index()].try_send(command).ok();
        self.doorbells[core.index()].ring();
    }

    pub fn stop(&self) {
        for (commands, doorbell) in self.commands.iter().zip(&*self.doorbells) {
            commands.send(Command::Stop).ok();
            doorbell.ring();
        }
    }
}

/// Dropping it stops the shards, and waits for them.
pub struct Shards {
    control: Control,
    threads: Vec<JoinHandle<Result<(), StartError>>>,
}

impl Shards {
    /// Returns once every shard has recovered and serves.
    pub fn start(
        settings: Settings,
        directory: DataDirectory,
        mut listeners: Vec<Service>,
    ) -> Result<Self, StartError> {
        let cores = settings.cores;
        let doorbells: Result<Arc<[_]>, _> = (0..cores).map(|_| Doorbell::new()).collect();
        let doorbells = doorbells.map_err(StartError::kernel("make an eventfd"))?;
        let shared = Arc::new(Shared {
            allowance: Allowance::for_cores(cores)?,
            settings,
            directory: Arc::new(directory),
            cpus: allowed_cpus(),
            doorbells: doorbells.clone(),
            clock: Clock::start(),
        });
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..cores).map(|_| channel::bounded(COMMANDS_QUEUED)).unzip();
        let mut shards =
            Self { control: Control { commands: senders.into(), doorbells }, threads: Vec::new() };

        let (ready, readiness) = channel::bounded(cores);
        let ports = mesh::connect(cores, (ENVELOPES / cores).max(SMALLEST_RING));
        for ((core, port), commands) in Core::all(cores).zip(ports).zip(receivers) {
            let own = Own { core, port, commands, listeners: std::mem::take(&mut listeners) };
            let (shared, ready, control) = (shared.clone(), ready.clone(), shards.control.clone());
            let run = move || {
                let run = AssertUnwindSafe(|| {
                    driver::run(&shared, own, move || ready.send(()).unwrap_or(()))
                });
                let result = panic::catch_unwind(run).unwrap_or(Err(StartError::Panicked(core.0)));
                result.inspect_err(|_| control.stop())
            };
            let thread = thread::Builder::new().name(format!("tercet-{}", core.0)).spawn(run);
            shards.threads.push(thread.map_err(StartError::kernel("start a thread"))?);
        }
        drop(ready);
        if readiness.iter().count() < cores {
            shards.join()?;
        }
        release_free_memory();
        Ok(shards)
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Waits for every shard to stop, and returns the first failure.
    pub fn join(&mut self) -> Result<(), StartError> {
        let results =
            self.threads.drain(..).map(|thread| thread.join().expect("a panic is caught"));
        results.collect::<Vec<_>>().into_iter().collect()
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        self.control.stop();
        self.join().ok();
    }
}
