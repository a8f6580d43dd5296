//! A second driver for the real shards: one thread, with a virtual clock, network and disk.
//!
//! All chance comes from one seed. A shard gets a turn only when it has input, is woken, or its
//! deadline has come, so a missed wake-up shows as a hang here as it would in production.

mod disk;
mod network;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

pub use disk::Disk;
use fastrand::Rng;
pub use network::{Network, Wire};
use tercet::SyncMode;
use tercet::unstable::auth::{Check, Verified};
use tercet::unstable::config::Limits;
use tercet::unstable::engine::stream::{NewStream, StreamError};
use tercet::unstable::engine::{Reply, Request};
use tercet::unstable::log::{Sizes, StorageError};
use tercet::unstable::mesh::{self, Core, Port};
use tercet::unstable::shard::{
    Answer, Applicant, Command, CoreStatus, Envelope, Phase, Settings, Shard,
};
use tercet::unstable::time::{Instant, Now, Timestamp};

const EPOCH: Timestamp = Timestamp(1_800_000_000_000);
/// How long a scripted test waits, in virtual time, before it calls something a hang.
const PATIENCE: Duration = Duration::from_secs(120);

/// The product's own sizes and limits.
pub fn settings(cores: usize) -> Settings {
    Settings {
        cores,
        limits: Limits::default(),
        sizes: Sizes::default(),
        sync: SyncMode::Always,
        sync_interval: Duration::from_millis(100),
        sys_interval: Duration::from_secs(10),
        access: Default::default(),
        payloads: Default::default(),
        seed: 0,
    }
}

/// Sizes at which a few kilobytes of traffic meet every roll, checkpoint and eviction.
pub fn small_sizes() -> Sizes {
    Sizes {
        spool_segment: 16 << 10,
        journal_file: 32 << 10,
        checkpoint: 64 << 10,
        carried_tail: 1 << 10,
        direct_batch: 3 << 10,
        extent: 4 << 10,
        flush: 6 << 10,
        cache: 16 << 10,
        compaction_keys: 8,
        compaction_step: 4,
        reserve: 256 << 10,
    }
}

struct Cpu {
    shard: Shard,
    port: Port<Envelope>,
    commands: Vec<Command>,
    is_woken: bool,
}

pub struct World {
    pub random: Rng,
    pub disk: Disk,
    pub network: Network,
    /// What the next start uses.
    pub settings: Settings,
    pub ring_capacity: usize,
    /// Passwords that wait to be checked, which they are at once unless they are held.
    pub checks: Vec<(Core, Applicant, Box<Check>)>,
    pub holds_checks: bool,
    now: Instant,
    wall_offset: i64,
    cpus: Vec<Cpu>,
    /// Rings, by their two ends, that give nothing until then.
    stuck_rings: BTreeMap<(Core, Core), Instant>,
    /// A digest of every turn, which two runs of one seed must agree on.
    pub trace: u64,
}

impl World {
    /// The machine is off until [`boot`](Self::boot).
    pub fn new(seed: u64, settings: Settings) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            disk: Disk::new(random.fork()),
            network: Network::new(random.fork()),
            random,
            settings,
            ring_capacity: 64,
            checks: Vec::new(),
            holds_checks: false,
            now: Instant(0),
            wall_offset: 0,
            cpus: Vec::new(),
            stuck_rings: BTreeMap::new(),
            trace: 0,
        }
    }

    /// A machine that serves.
    pub fn started(settings: Settings) -> Self {
        let mut world = Self::new(0, settings);
        world.start().expect("an empty directory opens");
        world
    }

    pub fn now(&self) -> Now {
        let wall = Timestamp(EPOCH.0 + self.wall_offset + (self.now.0 / 1000) as i64);
        Now { instant: self.now, wall }
    }

    pub fn jump_wall_clock(&mut self, millis: i64) {
        self.wall_offset += millis;
    }

    pub fn stick_ring(&mut self, from: Core, to: Core, time: Duration) {
        self.stuck_rings.insert((from, to), self.now + time);
    }

    /// Starts the process. Recovery runs in the steps that follow.
    pub fn boot(&mut self) {
        assert!(self.cpus.is_empty(), "the broker is running already");
        let settings = Settings { seed: self.random.u64(..), ..self.settings.clone() };
        let ports = mesh::connect(settings.cores, self.ring_capacity);
        let cpu = |(core, port)| Cpu {
            shard: Shard::new(core, settings.clone()),
            port,
            commands: Vec::new(),
            is_woken: true,
        };
        self.cpus = Core::all(settings.cores).zip(ports).map(cpu).collect();
    }

    /// Boots, and waits until the broker serves or has given up.
    pub fn start(&mut self) -> Result<(), StorageError> {
        self.boot();
        self.run_until("the start", |world| world.is_serving() || world.failure().is_some());
        self.failure().map_or(Ok(()), |error| {
            self.kill();
            Err(error)
        })
    }

    /// The process dies. What it wrote without a sync is still seen, and still not safe.
    pub fn kill(&mut self) {
        self.cpus.clear();
        self.checks.clear();
        self.stuck_rings.clear();
        self.network.reset_all();
        self.disk.abandon_operations();
    }

    pub fn cut_power(&mut self) {
        self.kill();
        self.disk.lose_unsynced();
    }

    pub fn begin_stop(&mut self) {
        self.cpus.iter_mut().for_each(|cpu| cpu.commands.push(Command::Stop));
    }

    pub fn has_stopped(&self) -> bool {
        self.cpus.iter().all(|cpu| cpu.shard.phase() == Phase::Stopped)
    }

    /// Stops cleanly, as on SIGTERM.
    pub fn stop(&mut self) {
        self.begin_stop();
        self.run_until("the stop", |world| world.has_stopped());
        self.kill();
    }

    pub fn is_on(&self) -> bool {
        !self.cpus.is_empty()
    }

    pub fn is_serving(&self) -> bool {
        self.is_on() && self.cpus.iter().all(|cpu| cpu.shard.phase() == Phase::Serving)
    }

    pub fn failure(&self) -> Option<StorageError> {
        self.cpus.iter().find_map(|cpu| match cpu.shard.phase() {
            Phase::Failed(error) => Some(error.clone()),
            _ => None,
        })
    }

    /// Gives a turn to each shard that is due one. If none is, lets time pass until something is
    /// due, but not past `limit`.
    pub fn step(&mut self, limit: Instant) {
        while let Some((.., check)) = self.checks.first().filter(|_| !self.holds_checks) {
            self.answer_check(check.by_hash());
        }
        let mut cores: Vec<Core> =
            Core::all(self.cpus.len()).filter(|core| self.is_due(*core)).collect();
        if cores.is_empty() {
            let deadlines = self.cpus.iter().filter(|cpu| cpu.shard.phase() != Phase::Stopped);
            let deadlines = deadlines.filter_map(|cpu| cpu.shard.deadline());
            let next = deadlines
                .chain(self.disk.next_completion(self.now))
                .chain(self.stuck_rings.values().copied());
            self.now = next.fold(limit, Instant::min).max(self.now);
        } else {
            // Some cores miss a round, as if their thread were descheduled.
            self.random.shuffle(&mut cores);
            cores.truncate(self.random.usize(1..=cores.len()));
            cores.into_iter().for_each(|core| self.turn(core));
            self.now.0 += self.random.u64(5..100);
        }
        for ((_, to), _) in self.stuck_rings.extract_if(.., |_, until| *until <= self.now) {
            self.cpus.get_mut(to.index()).into_iter().for_each(|cpu| cpu.is_woken = true);
        }
    }

    /// Answers the oldest.
    pub fn answer_check(&mut self, verified: Verified) {
        let (core, applicant, _) = self.checks.remove(0);
        self.cpus[core.index()].commands.push(Command::Checked(applicant, verified));
    }

    fn is_due(&self, core: Core) -> bool {
        let cpu = &self.cpus[core.index()];
        let has_input = cpu.is_woken
            || !cpu.commands.is_empty()
            || cpu.shard.deadline().is_some_and(|due| due <= self.now)
            || self.disk.has_completion(core, self.now)
            || self.network.has_events(core, cpu.shard.phase() == Phase::Serving);
        has_input && cpu.shard.phase() != Phase::Stopped
    }

    fn turn(&mut self, core: Core) {
        let (now, cores) = (self.now(), self.cpus.len());
        let Cpu { shard, port, commands, is_woken } = &mut self.cpus[core.index()];
        *is_woken = false;
        shard.begin_turn(now);
        let is_serving = shard.phase() == Phase::Serving;
        if let Some(server) = shard.server() {
            self.network.report(core, server, is_serving);
        }
        while let Some((id, result)) = self.disk.complete(core, now.instant) {
            shard.file_done(id, result);
        }
        for from in Core::all(cores).filter(|from| !self.stuck_rings.contains_key(&(*from, core))) {
            port.receive(from).for_each(|envelope| shard.receive(from, envelope));
        }
        commands.drain(..).for_each(|command| shard.command(command));
        shard.end_turn();

        let mut events = 0;
        while let Some(submission) = shard.poll_file() {
            events += 1;
            self.disk.submit(core, submission, now.instant);
        }
        while let Some(op) = shard.server().and_then(|server| server.poll_net()) {
            events += 1 << 16;
            self.network.carry_out(core, op);
        }
        while let Some((applicant, check)) = shard.server().and_then(|server| server.poll_check()) {
            self.checks.push((core, applicant, check));
        }
        let mut woken = Vec::new();
        for (to, queue) in shard.outgoing() {
            let is_urgent = queue.iter().any(Envelope::is_urgent);
            port.send(to, queue);
            woken.extend((is_urgent || !queue.is_empty()).then_some(to));
            *is_woken |= !queue.is_empty();
        }
        woken.into_iter().for_each(|to| self.cpus[to.index()].is_woken = true);
        self.trace = (self.trace ^ now.instant.0 ^ events ^ u64::from(core.0) << 56)
            .wrapping_mul(0x100_0000_01b3);
    }

    pub fn run_for(&mut self, time: Duration) {
        let until = self.now + time;
        while self.now < until {
            self.step(until);
        }
    }

    #[track_caller]
    pub fn run_until(&mut self, what: &str, mut is_done: impl FnMut(&mut World) -> bool) {
        let until = self.now + PATIENCE;
        while !is_done(self) {
            assert!(self.now < until, "waited in vain for {what}");
            self.step(until);
        }
    }

    /// Sends a command as the control thread does. The answer comes in a later step, if ever.
    pub fn send<T: Send + 'static>(
        &mut self,
        core: Core,
        command: impl FnOnce(Answer<T>) -> Command,
    ) -> mpsc::Receiver<T> {
        let (answer, answered) = mpsc::channel();
        self.cpus[core.index()]
            .commands
            .push(command(Box::new(move |value| drop(answer.send(value)))));
        answered
    }

    pub fn ask<T: Send + 'static>(
        &mut self,
        core: Core,
        command: impl FnOnce(Answer<T>) -> Command,
    ) -> T {
        let (answered, mut answer) = (self.send(core, command), None);
        self.run_until("an answer to a command", |_| {
            answer = answered.try_recv().ok();
            answer.is_some()
        });
        answer.unwrap()
    }

    pub fn create_stream(
        &mut self,
        name: &str,
        partitions: u32,
        configs: &[(&str, &str)],
    ) -> Result<(), StreamError> {
        let new = new_stream(name, partitions, configs);
        self.ask(Core(0), |answer| creation(new, answer))
    }

    pub fn status(&mut self) -> Vec<CoreStatus> {
        Core::all(self.cpus.len()).map(|core| self.ask(core, Command::Status)).collect()
    }
}

pub fn creation(new: NewStream, answer: Answer<Result<(), StreamError>>) -> Command {
    let answer = |reply| match reply {
        Reply::Changed(result) => answer(result.map(drop)),
        other => panic!("a creation is not answered with {other:?}"),
    };
    Command::Ask(Request::CreateStream(Box::new(new)), Box::new(answer))
}

pub fn new_stream(name: &str, partitions: u32, configs: &[(&str, &str)]) -> NewStream {
    let configs =
        configs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    NewStream { name: name.into(), partitions: Some(partitions), configs, ..NewStream::default() }
}
