//! One seed: a random broker, a random workload and random faults; then calm, and the judgement.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tercet::unstable::codec::mqtt::{Qos, Version};
use tercet::unstable::config::Limits;
use tercet::unstable::engine::Request;
use tercet::unstable::engine::stream::{Edit, NewStream, StreamError};
use tercet::unstable::log::{FileName, StorageError};
use tercet::unstable::mesh::Core;
use tercet::unstable::shard::{Command, Settings};
use tercet::unstable::time::Instant;

use crate::clients::{
    Behaviour, Client, Scene, amqp, group, kafka, mqtt, retained, session, transactor,
};
use crate::history::{History, Partition, Route};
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

const PUBLISHED: Route = Route { streams: &[EVENTS, AUDIT], is_live: true, is_forwarded: false };
const PRODUCED: Route = Route { is_forwarded: true, ..PUBLISHED };
const ORDERED: Route = Route { streams: &[ORDERS, AUDIT], ..PRODUCED };
const KEYED: Route = Route { streams: &[TABLE], is_live: false, is_forwarded: false };
const UNSYNCED: Route = Route { streams: &[LAZY], ..KEYED };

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

#[derive(Clone, Copy, Debug)]
enum Fault {
    CutPower,
    Kill,
    Stop,
    CutConnection,
    StickRing,
    StallClient,
    JumpClock,
    FillDisk,
    FailDisk,
    Pause,
    Rot,
    Administer,
}

struct Run {
    world: World,
    history: History,
    clients: Vec<Box<Client<dyn Behaviour>>>,
    partitions: Vec<Partition>,
    groups: [Rc<RefCell<group::Ledger>>; 2],
    /// A seed uses only some kinds of fault, so that each kind also shows without the others.
    faults: Vec<Fault>,
    disk_heals_at: Instant,
    is_sending: bool,
    tally: Tally,
}

pub fn run(seed: u64) -> Report {
    let mut run = Run::new(seed);
    run.create_streams();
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
        use Fault::*;
        let mut random = fastrand::Rng::with_seed(!seed);
        let mut world = World::new(seed, random_settings(&mut random));
        world.ring_capacity = 1 << random.u32(..7);
        world.network.window = 1 << random.u32(9..18);
        world.network.largest_part = 1 << random.u32(8..16);
        world.disk.latency = Duration::from_micros(1 << random.u32(6..12));
        let all = [
            CutPower,
            CutPower,
            Kill,
            Stop,
            CutConnection,
            StickRing,
            StallClient,
            JumpClock,
            FillDisk,
            FailDisk,
            Pause,
            Pause,
            Administer,
            Administer,
        ];
        let mut faults: Vec<_> = all.into_iter().filter(|_| random.u8(..3) > 0).collect();
        faults.extend((random.u8(..8) == 0).then_some(Rot));
        let mut history = History::default();
        history.may_refuse = faults.iter().any(|fault| matches!(fault, FillDisk | FailDisk | Rot));
        Self {
            world,
            history,
            clients: Vec::new(),
            partitions: Vec::new(),
            groups: Default::default(),
            faults,
            disk_heals_at: Instant(0),
            is_sending: true,
            tally: Tally::new(),
        }
    }

    fn count(&mut self, what: &'static str, times: usize) {
        *self.tally.entry(what).or_default() += times;
    }

    fn create_streams(&mut self) {
        let compacted = [
            ("cleanup.policy", "compact"),
            ("min.cleanable.dirty.ratio", "0.1"),
            ("delete.retention.ms", "500"),
            ("segment.ms", "1500"),
        ];
        let streams: [(_, &[_]); 5] = [
            (EVENTS, &[("mq.filters", "live/events/#")]),
            (ORDERS, &[("mq.filters", "live/orders"), ("retention.bytes", "20000")]),
            (AUDIT, &[("mq.filters", "live/+/+,live/orders")]),
            (TABLE, &compacted),
            (LAZY, &[("mq.sync", "interval")]),
        ];
        for (stream, configs) in streams {
            let (partitions, segment) =
                (self.world.random.u32(1..4), self.world.random.u32(4000..40_000).to_string());
            let configs =
                [configs, &[("segment.bytes", &segment), ("retention.ms", "-1")]].concat();
            self.create_stream(&world::new_stream(stream, partitions, &configs));
            self.partitions.extend((0..partitions as i32).map(|index| Partition { stream, index }));
        }
    }

    /// Asks until it is answered, through power cuts in the first start and in the creation itself.
    fn create_stream(&mut self, new: &NewStream) {
        loop {
            self.ensure_serving();
            let core = Core(self.world.random.usize(..self.world.settings.cores) as u8);
            let answer =
                self.world.send(core, |answer| Command::create_stream(new.clone(), answer));
            if self.world.random.u8(..12) == 0 {
                let time = Duration::from_micros(self.world.random.u64(..2000));
                self.world.run_for(time);
                self.crash(Fault::CutPower);
                continue;
            }
            self.world.run_until("a new stream", |_| match answer.try_recv() {
                Ok(Ok(_) | Err(StreamError::Exists)) => true,
                Ok(Err(error)) => panic!("a stream was refused: {error}"),
                Err(_) => false,
            });
            return;
        }
    }

    /// They form before the faults begin, since a classic group takes a while to gather.
    fn add_groups(&mut self) {
        let streams = self.world.ask(Core(0), Command::ListStreams);
        let events = streams.iter().find(|stream| stream.name() == EVENTS).unwrap();
        let (id, partitions) = (events.uuid().to_string(), events.definition.partitions as i32);
        let (subject, random) =
            (group::Subject { name: EVENTS, id, partitions }, &mut self.world.random);
        for member in group::cast(&subject, "audit|scratch", &self.groups, random) {
            self.clients.push(Box::new(Client::new(member)));
        }
        self.is_sending = false;
        self.settle();
        self.is_sending = true;
    }

    fn add_clients(&mut self) {
        let (random, clients) = (&mut self.world.random, &mut self.clients);
        for number in 0..random.u8(1..4) {
            let version = *random.choice(&[Version::V311, Version::V5, Version::V5]).unwrap();
            let qos = *random.choice(&[Qos::AtLeastOnce, Qos::ExactlyOnce]).unwrap();
            let (name, topic) = (format!("publisher{number}"), format!("live/events/m{number}"));
            clients.push(Box::new(Client::new(mqtt::Publisher::new(
                name, topic, PUBLISHED, version, qos,
            ))));
        }
        let lazy = mqtt::Publisher::new(
            "lazy".into(),
            LAZY.into(),
            UNSYNCED,
            Version::V5,
            Qos::AtLeastOnce,
        );
        clients.push(Box::new(Client::new(lazy)));
        clients.push(Box::new(Client::new(amqp::Sender::new(
            "/topics/live/events/a".into(),
            PUBLISHED,
        ))));
        for (stream, route, topic) in [
            (EVENTS, PRODUCED, Some("live/events/k")),
            (ORDERS, ORDERED, Some("live/orders")),
            (ORDERS, ORDERED, Some("live/orders")),
            (TABLE, KEYED, None),
        ] {
            let own: Vec<_> =
                self.partitions.iter().filter(|partition| partition.stream == stream).collect();
            let producer = kafka::Producer::new(
                **random.choice(&own).unwrap(),
                route,
                topic.map(String::from),
            );
            clients.push(Box::new(Client::new(producer)));
        }
        let filters: [&[_]; 2] = [&["live/#", "live/+/a"], &["live/orders", "live/events/+"]];
        for (number, filters) in filters.into_iter().enumerate().take(random.usize(..3)) {
            let subscriber = mqtt::Subscriber::new(
                format!("subscriber{number}"),
                filters,
                1 << random.u32(1..10),
            );
            clients.push(Box::new(Client::new(subscriber)));
        }
        let keeper = self.history.new_sender(retained::ROUTE);
        clients.push(Box::new(Client::new(retained::Publisher::new(keeper))));
        clients.push(Box::new(Client::new(retained::Subscriber::new(keeper))));
        if random.bool() {
            clients.push(Box::new(Client::new(amqp::Receiver::default())));
        }
        clients.push(Box::new(Client::new(kafka::Reader::new(self.partitions.clone(), true))));
    }

    fn add_sessions(&mut self) {
        use Qos::{AtLeastOnce, ExactlyOnce};
        use session::{Consumer, Habit::*, Ledger};
        let (random, clients) = (&mut self.world.random, &mut self.clients);
        let senders = [0, 1].map(|number| {
            let sender = self.history.new_sender(PRODUCED);
            let (name, topic) = (format!("device{number}"), format!("live/events/d{number}"));
            clients.push(Box::new(Client::new(session::Publisher::new(name, topic, sender))));
            sender
        });
        let subscriptions: [(_, _, &[_], _); 7] = [
            ("live/#", AtLeastOnce, &[Stored], None),
            ("live/#", ExactlyOnce, &[Stored], None),
            ("live/#", ExactlyOnce, &[Forgetful], None),
            ("live/events/d0", ExactlyOnce, &[Dormant], Some(senders[0])),
            ("$share/once/live/#", ExactlyOnce, &[Stored, Stored, Stored], None),
            ("$share/least/live/#", AtLeastOnce, &[Stored, Passing, Passing], None),
            ("$share/most/live/#", ExactlyOnce, &[Stored, Passing], None),
        ];
        for (number, (filter, qos, habits, sender)) in subscriptions.into_iter().enumerate() {
            let (ledger, is_used) = (Ledger::new(sender), random.u8(..5) < 2);
            for (member, habit) in habits.iter().enumerate().filter(|_| is_used) {
                let name = format!("consumer{number}-{member}-{}", random.u8(..));
                let window = 1 << random.u32(2..8);
                let consumer = Consumer::new(name, (filter, qos), *habit, window, ledger.clone());
                clients.push(Box::new(Client::new(consumer)));
            }
        }
    }

    fn add_transactors(&mut self) {
        let targets = self.partitions.iter().filter_map(|partition| match partition.stream {
            EVENTS => Some((*partition, PRODUCED, Some("live/events/t"))),
            TABLE => Some((*partition, KEYED, None)),
            _ => None,
        });
        for name in ["teller", "clerk"].into_iter().take(self.world.random.usize(..3)) {
            self.clients.push(Box::new(Client::new(transactor::Client::new(
                name,
                targets.clone().collect(),
            ))));
        }
    }

    /// Grows the stream that collects from all the others, or creates or deletes another like it.
    /// Nothing waits for the answer, so any other fault may come in the middle.
    fn administer(&mut self) {
        let streams = self.world.ask(Core(0), Command::ListStreams);
        let named = |name| streams.iter().find(|stream| stream.name() == name);
        let request = match (self.world.random.bool(), named(SCRATCH), named(AUDIT).unwrap()) {
            (true, _, audit) => audit.change(Edit::Grow(audit.definition.partitions + 1), false),
            (false, Some(scratch), _) => scratch.change(Edit::Delete, false),
            (false, None, _) => {
                let configs = [("mq.filters", "live/#"), ("segment.bytes", "8000")];
                Request::CreateStream(world::new_stream(SCRATCH, 2, &configs).into())
            }
        };
        self.world.send(Core(0), |answer| Command::Ask(request, answer));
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

    fn heal_disk_if_due(&mut self) {
        if self.world.now().instant >= self.disk_heals_at {
            (self.world.disk.is_filled, self.world.disk.failure_rate) = (false, 0.0);
        }
    }

    /// Starts the broker if it is off, perhaps on other cores, and perhaps crashing it meanwhile.
    fn ensure_serving(&mut self) {
        while !self.world.is_on() {
            if self.world.random.bool() {
                self.world.settings.cores = self.world.random.usize(1..=MOST_CORES);
            }
            if self.is_sending && self.world.random.u8(..3) == 0 {
                self.world.boot();
                let stop_at = self.world.disk.operations
                    + self.world.random.u64(..15 * self.world.settings.cores as u64 + 15);
                let is_over = |world: &mut World| world.is_serving() || world.failure().is_some();
                self.world.run_until("recovery", |world| {
                    world.disk.operations >= stop_at || is_over(world)
                });
                let fault = *self.world.random.choice(&[Fault::CutPower, Fault::Kill]).unwrap();
                self.count("crashes in recovery", usize::from(!self.world.is_serving()));
                self.crash(fault);
                continue;
            }
            match self.world.start() {
                Ok(()) => self.count("starts", 1),
                Err(StorageError::Io { .. })
                    if self.world.disk.is_filled || self.world.disk.failure_rate > 0.0 =>
                {
                    self.world.run_for(Duration::from_millis(100));
                    self.heal_disk_if_due();
                }
                Err(error) => panic!("the directory does not open: {error}"),
            }
        }
    }

    fn crash(&mut self, fault: Fault) {
        match fault {
            Fault::CutPower => self.world.cut_power(),
            _ => self.world.kill(),
        }
        self.history.crashes += 1;
        self.history.excuse_unread(LAZY);
    }

    fn inject(&mut self) {
        let (now, random) = (self.world.now().instant, &mut self.world.random);
        let Some(&fault) = random.choice(&self.faults) else { return };
        let (brief, long) = (
            Duration::from_micros(random.u64(..20_000)),
            Duration::from_millis(random.u64(..1500)),
        );
        let [from, to] = [(); 2].map(|()| Core(random.usize(..self.world.settings.cores) as u8));
        let is_disk_sound = now >= self.disk_heals_at;
        match fault {
            Fault::CutPower | Fault::Kill => self.crash(fault),
            Fault::Stop if is_disk_sound => self.stop(),
            Fault::Stop => {}
            Fault::CutConnection => self.world.network.cut_any(),
            Fault::StickRing => self.world.stick_ring(from, to, brief),
            Fault::StallClient => {
                let index = random.usize(..self.clients.len());
                self.clients[index].asleep_until = now + brief * 5;
            }
            Fault::JumpClock => {
                let millis = random.i64(-100_000_000..100_000_000) >> random.u32(..20);
                self.world.jump_wall_clock(millis);
            }
            Fault::FillDisk => {
                (self.world.disk.is_filled, self.disk_heals_at) = (true, now + brief)
            }
            Fault::FailDisk => {
                (self.world.disk.failure_rate, self.disk_heals_at) =
                    (random.f64() / 3.0, now + brief)
            }
            // Long enough for retries, sweeps and compaction to begin among the next messages.
            Fault::Pause => self.world.run_for(long),
            Fault::Rot => self.rot(),
            Fault::Administer => self.administer(),
        }
    }

    /// A clean stop loses nothing, even where the acknowledgement came first and the power then goes.
    fn stop(&mut self) {
        self.world.stop();
        if self.world.random.bool() {
            self.world.cut_power();
        }
    }

    fn rot(&mut self) {
        let is_segment =
            |(file, len): &(FileName, u64)| matches!(file, FileName::Segment(_)) && *len > 0;
        let segments: Vec<_> = self.world.disk.files().filter(is_segment).collect();
        let Some(&(file, len)) = self.world.random.choice(&segments) else { return };
        let (at, bit) = (self.world.random.usize(..len as usize), self.world.random.u8(..8));
        self.world.disk.edit(file, |bytes| bytes[at] ^= 1 << bit);
        self.history.has_rot = true;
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
