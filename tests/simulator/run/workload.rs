//! The streams and the clients of one seed.

use std::time::Duration;

use tercet::unstable::codec::mqtt::{Qos, Version};
use tercet::unstable::engine::stream::{NewStream, StreamError};
use tercet::unstable::mesh::Core;
use tercet::unstable::shard::Command;

use super::faults::Fault;
use super::{AUDIT, EVENTS, LAZY, ORDERS, Run, TABLE};
use crate::clients::{Client, amqp, group, kafka, mqtt, retained, session, transactor};
use crate::history::{Partition, Route};
use crate::world;

const PUBLISHED: Route =
    Route { streams: &[EVENTS, AUDIT], queue: None, is_live: true, is_forwarded: false };
const PRODUCED: Route = Route { is_forwarded: true, ..PUBLISHED };
const ORDERED: Route = Route { streams: &[ORDERS, AUDIT], ..PRODUCED };
const KEYED: Route = Route { streams: &[TABLE], queue: None, is_live: false, is_forwarded: false };
const UNSYNCED: Route = Route { streams: &[LAZY], ..KEYED };

impl Run {
    pub(super) fn create_streams(&mut self) {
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
            let answer = self.world.send(core, |answer| world::creation(new.clone(), answer));
            if self.world.random.u8(..12) == 0 {
                let time = Duration::from_micros(self.world.random.u64(..2000));
                self.world.run_for(time);
                self.crash(Fault::CutPower);
                continue;
            }
            self.world.run_until("a new stream", |_| match answer.try_recv() {
                Ok(Ok(()) | Err(StreamError::Exists)) => true,
                Ok(Err(error)) => panic!("a stream was refused: {error}"),
                Err(_) => false,
            });
            return;
        }
    }

    /// They form before the faults begin, since a classic group takes a while to gather.
    pub(super) fn add_groups(&mut self) {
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

    pub(super) fn add_clients(&mut self) {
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

    pub(super) fn add_sessions(&mut self) {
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

    pub(super) fn add_transactors(&mut self) {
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
}
