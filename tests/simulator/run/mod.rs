//! One seed: a random broker, a random workload and random faults; then calm, and the judgement.

mod faults;
mod queues;
mod workload;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tercet::unstable::config::Limits;
use tercet::unstable::mesh::Core;
use tercet::unstable::shard::{Command, Settings};
use tercet::unstable::time::Instant;

use self::faults::Fault;
use crate::clients::{Behaviour, Client, Scene, group, kafka, worker};
use crate::history::{History, Partition};
use crate::world::{self, World};

/// Collects from MQTT and AMQP publishers, and is produced to.
const EVENTS: &str = "events";
/// Is produced to, and keeps only its latest few kilobytes.
const ORDERS: &str = "orders";
/// Collects all that those two get: at once, or forwarded.
const AUDIT: &str = "audit";
/// Comes and goes.
const SCRATCH: &str = "scratch";
const TABLE: &str = "table";
/// Acknowledges before it syncs.
const LAZY: &str = "lazy";

const MOST_CORES: usize = 8;
const ROUNDS: u32 = 400;
/// Virtual time within which a broker without faults must have done all that is owed.
const CALM: Duration = Duration::from_secs(30);

/// How often each thing happened, so that a test can see that the seeds reach it.
pub type Tally = BTreeMap<&'static str, usize>;

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub trace: u64,
    pub tally: Tally,
}

struct Run {
    world: World,
    history: History,
    clients: Vec<Box<Client<dyn Behaviour>>>,
    partitions: Vec<Partition>,
    groups: [Rc<RefCell<group::Ledger>>; 2],
    work: Vec<Rc<RefCell<worker::Ledger>>>,
    /// A seed uses only some kinds of fault, so that each kind also shows without the others.
    faults: Vec<Fault>,
    disk_heals_at: Instant,
    is_sending: bool,
    tally: Tally,
}

pub fn run(seed: u64) -> Report {
    let mut run = Run::new(seed);
    run.create_streams();
    run.add_workers();
    run.add_groups();
    run.add_clients();
    run.add_sessions();
    run.add_transactors();
    for _ in 0..ROUNDS {
        if run.world.random.u8(..12) == 0 {
            run.inject();
        }
        run.round(Duration::from_millis(1));
    }
    run.finish()
}

fn random_settings(random: &mut fastrand::Rng) -> Settings {
    let limits = Limits {
        subscriber_queue: 4 << random.u32(10..16),
        subscriber_stall: Duration::from_millis(random.u64(1..100)),
        backlog: 32 << random.u32(10..20),
        read_ahead: 1 << random.u32(6..16),
        mesh_credit: 1 << random.u32(8..20),
        unsynced: 1 << random.u32(12..20),
        ..Limits::default()
    };
    let sync_interval = Duration::from_millis(random.u64(1..200));
    let mut sizes = world::small_sizes();
    sizes.checkpoint <<= random.u32(..3);
    sizes.cache <<= random.u32(..5);
    Settings { limits, sizes, sync_interval, ..world::settings(random.usize(1..=MOST_CORES)) }
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let mut world = World::new(seed, random_settings(&mut random));
        world.ring_capacity = 1 << random.u32(..7);
        world.network.window = 1 << random.u32(9..18);
        world.network.largest_part = 1 << random.u32(8..16);
        world.disk.latency = Duration::from_micros(1 << random.u32(6..12));
        let faults = Fault::choose(&mut random);
        let mut history = History::default();
        history.may_refuse = faults.iter().any(|fault| fault.is_of_the_disk());
        Self {
            world,
            history,
            clients: Vec::new(),
            partitions: Vec::new(),
            groups: Default::default(),
            work: Vec::new(),
            faults,
            disk_heals_at: Instant(0),
            is_sending: true,
            tally: Tally::new(),
        }
    }

    fn count(&mut self, what: &'static str, times: usize) {
        *self.tally.entry(what).or_default() += times;
    }

    /// Lets the clients act, and then the broker for up to `longest`.
    fn round(&mut self, longest: Duration) {
        self.ensure_serving();
        let (now, World { random, network, .. }) = (self.world.now(), &mut self.world);
        let (history, is_sending) = (&mut self.history, self.is_sending);
        let mut scene = Scene {
            random,
            history,
            now: now.instant,
            wall: now.wall.0,
            is_sending,
            out: Vec::new(),
        };
        for client in &mut self.clients {
            let may_act = !is_sending || scene.random.u8(..8) == 0;
            client.run(network, &mut scene, may_act);
        }
        let time = longest.mul_f64(self.world.random.f64());
        self.world.run_for(time);
        self.heal_disk_if_due();
    }

    fn settle(&mut self) {
        let until = self.world.now().instant + CALM;
        let mut longest = Duration::from_millis(2);
        self.round(longest);
        while let Some(awaited) =
            self.clients.iter().find_map(|client| client.awaits(&self.history))
        {
            assert!(
                self.world.now().instant < until,
                "with no faults left, a client waits in vain for {awaited}"
            );
            longest = longest.mul_f64(1.02).min(Duration::from_millis(20));
            self.round(longest);
        }
    }

    fn finish(mut self) -> Report {
        (self.is_sending, self.disk_heals_at) = (false, Instant(0));
        self.heal_disk_if_due();
        self.settle();
        // Forwarding goes on after the last acknowledgement, and again after the last start.
        self.crash(Fault::CutPower);
        self.ensure_serving();
        self.world.run_for(Duration::from_secs(3));
        self.settle();
        self.judge_work();

        let streams = self.world.ask(Core(0), Command::ListStreams);
        let audit = streams.iter().find(|stream| stream.name() == AUDIT).unwrap();
        let all =
            (0..audit.definition.partitions as i32).map(|index| Partition { stream: AUDIT, index });
        let added: Vec<_> = all.filter(|partition| !self.partitions.contains(partition)).collect();
        self.count("partitions added", added.len());
        self.partitions.extend(added);

        let mut reader = Client::new(kafka::Reader::new(self.partitions.clone(), false));
        let history = &mut self.history;
        let until = self.world.now().instant + CALM;
        while let Some(awaited) = reader.awaits(history) {
            let (now, World { random, network, .. }) = (self.world.now(), &mut self.world);
            assert!(now.instant < until, "the last reader waits in vain for {awaited}");
            let mut scene = Scene {
                random,
                history,
                now: now.instant,
                wall: now.wall.0,
                is_sending: false,
                out: Vec::new(),
            };
            reader.run(network, &mut scene, true);
            self.world.run_for(Duration::from_millis(1));
        }
        let readings = reader.behaviour.into_readings();
        self.history.judge(&readings, ORDERS, TABLE);

        self.count("messages acknowledged", self.history.acknowledged());
        self.count("records compacted away", self.history.removed(TABLE, &readings));
        self.count("records expired", self.history.removed(ORDERS, &readings));
        self.count(
            "partitions damaged",
            readings.values().filter(|reading| reading.is_damaged).count(),
        );
        let names = [
            ("classic offsets committed", "classic partitions handed over"),
            ("managed offsets committed", "managed partitions handed over"),
        ];
        for (ledger, (commits, handovers)) in self.groups.clone().iter().zip(names) {
            self.count(commits, ledger.borrow().acknowledged);
            self.count(handovers, ledger.borrow().handovers);
        }
        self.count("records never committed", self.history.uncommitted.len());
        self.count("journal files reused", self.world.disk.journals_reused);
        Report { trace: self.world.trace, tally: self.tally }
    }
}
