//! Starts a thread for each shard, and stops them all when one is told to or fails.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam::channel::{self, RecvTimeoutError, Sender};

use super::Waiting;
use super::clock::Clock;
use super::doorbell::Doorbell;
use super::driver::{self, Own, Shared};
use super::kernel::{Allowance, allowed_cpus, release_free_memory};
use super::{DataDirectory, Gate, Service, StartError};
use crate::auth::{Check, Verified};
use crate::mesh::{self, Core};
use crate::shard::{Answer, Command, Settings};

const COMMANDS_QUEUED: usize = 1024;
/// Envelopes that all the rings into one core hold together. One carries a turn's messages.
const ENVELOPES: usize = 4096;
const SMALLEST_RING: usize = 32;
/// A command that a shard never takes may be kept by its channel, so its answer is not waited for blindly.
const LOOK_FOR_STOP: Duration = Duration::from_millis(100);

/// Has a password checked on another thread. It must not block, and says whether it had room.
pub type Checker = Arc<dyn Fn(Box<Check>, Answer<Verified>) -> bool + Send + Sync>;

/// Reaches the shards from any thread.
#[derive(Clone)]
pub struct Control {
    commands: Arc<[Sender<Command>]>,
    doorbells: Arc<[Doorbell]>,
    is_stopping: Arc<AtomicBool>,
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

    /// Blocks until there is room for the command, so a shard must not call it. `None` if the shard has stopped.
    pub(super) fn post(&self, core: Core, command: Command) -> Option<()> {
        self.commands[core.index()].send(command).ok()?;
        self.doorbells[core.index()].ring();
        Some(())
    }

    /// Blocks until there is room for the command, and then until its answer. `None` if the shard stops.
    pub fn ask<T: Send + 'static>(
        &self,
        core: Core,
        command: impl FnOnce(Answer<T>) -> Command,
    ) -> Option<T> {
        let (answer, answered) = channel::bounded(1);
        let command = command(Box::new(move |value| drop(answer.send(value))));
        self.post(core, command)?;
        loop {
            match answered.recv_timeout(LOOK_FOR_STOP) {
                Err(RecvTimeoutError::Timeout) if !self.is_stopping() => {}
                answer => return answer.ok(),
            }
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        for (commands, doorbell) in self.commands.iter().zip(&*self.doorbells) {
            commands.send(Command::Stop).ok();
            doorbell.ring();
        }
    }
}

/// Dropping it stops the shards, and waits for them.
pub struct Shards {
    control: Control,
    threads: Mutex<Vec<JoinHandle<Result<(), StartError>>>>,
    /// The HTTP server keeps only descriptors below this.
    pub http_limit: u64,
}

impl Shards {
    /// Returns once every shard has recovered. The listeners wait for [`Command::Accept`].
    pub fn start(
        (settings, waiting): (Settings, Waiting),
        directory: DataDirectory,
        mut listeners: Vec<Service>,
        (gate, checker): (Gate, Checker),
    ) -> Result<Self, StartError> {
        let cores = settings.cores;
        let doorbells: Result<Arc<[_]>, _> = (0..cores).map(|_| Doorbell::new()).collect();
        let doorbells = doorbells.map_err(StartError::kernel("make an eventfd"))?;
        let shared = Arc::new(Shared {
            allowance: Allowance::for_cores(cores)?,
            settings,
            waiting,
            directory: Arc::new(directory),
            cpus: allowed_cpus(),
            doorbells: doorbells.clone(),
            clock: Clock::start(),
            gate,
            checker,
        });
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..cores).map(|_| channel::bounded(COMMANDS_QUEUED)).unzip();
        let control = Control { commands: senders.into(), doorbells, is_stopping: Arc::default() };
        let mut shards =
            Self { control, threads: Mutex::default(), http_limit: shared.allowance.http_limit };

        let (ready, readiness) = channel::bounded(cores);
        let ports = mesh::connect(cores, (ENVELOPES / cores).max(SMALLEST_RING));
        for ((core, port), commands) in Core::all(cores).zip(ports).zip(receivers) {
            let control = shards.control.clone();
            let own =
                Own { core, port, commands, control, listeners: std::mem::take(&mut listeners) };
            let (shared, ready, control) = (shared.clone(), ready.clone(), shards.control.clone());
            let run = move || {
                let run = AssertUnwindSafe(|| {
                    driver::run(&shared, own, move || ready.send(()).unwrap_or(()))
                });
                let result = panic::catch_unwind(run).unwrap_or(Err(StartError::Panicked(core.0)));
                result.inspect_err(|_| control.stop())
            };
            let thread = thread::Builder::new().name(format!("tercet-{}", core.0)).spawn(run);
            let threads = shards.threads.get_mut().unwrap_or_else(PoisonError::into_inner);
            threads.push(thread.map_err(StartError::kernel("start a thread"))?);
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
    pub fn join(&self) -> Result<(), StartError> {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        let results = threads.drain(..).map(|thread| thread.join().expect("a panic is caught"));
        results.collect::<Vec<_>>().into_iter().collect()
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        self.control.stop();
        self.join().ok();
    }
}
