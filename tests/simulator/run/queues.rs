//! The named queues of one seed, the consumer group that MQTT and AMQP share, and their workers.

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::Duration;

use tercet::unstable::codec::mqtt::{Qos, Version};
use tercet::unstable::engine::QueueSpec;
use tercet::unstable::message::Origin::{self, Amqp, Mqtt};

use super::faults::Fault;
use super::{CALM, EVENTS, Run};
use crate::clients::worker::{Ledger, SYNCED_WITHIN, Source, Worker};
use crate::clients::{Client, amqp, mqtt};
use crate::history::Route;

/// Has several workers. It takes every live topic, and what is sent to its name.
const JOBS: &str = "jobs";
const DEAD: &str = "dead";
/// Has one worker, and takes every live topic.
const LINE: &str = "line";
const ADDRESSED: Route =
    Route { streams: &[], queue: Some(JOBS), is_live: false, is_forwarded: false };

impl Run {
    /// The workers are in place before anything is sent, so a group starts at its stream's start.
    pub(super) fn add_workers(&mut self) {
        match self.world.random.u8(..6) {
            0 | 1 => self.add_jobs(),
            2 => self.add_line(),
            3 => {
                let source = Source::Group { name: "mixed", stream: EVENTS };
                let ledger = Ledger::new(source, |route| route.streams.contains(&EVENTS));
                self.hire(&[Mqtt, Amqp, Amqp], true, ledger);
            }
            _ => {}
        }
    }

    fn add_jobs(&mut self) {
        let random = &mut self.world.random;
        let spec = QueueSpec {
            ack_timeout: random.bool().then(|| Duration::from_millis(random.u64(30..300))),
            delivery_limit: NonZeroU32::new(random.u32(..4)),
            dead_letter: Some(DEAD.into()),
            ..of_live_topics()
        };
        let (version, qos) = (Version::V5, random.choice([Qos::AtLeastOnce, Qos::ExactlyOnce]));
        let (name, topic) = ("employer".into(), format!("$queue/{JOBS}"));
        let publisher = mqtt::Publisher::new(name, topic, ADDRESSED, version, qos.unwrap());
        let sender = amqp::Sender::new(format!("/queues/{JOBS}"), ADDRESSED);
        let undertaker = random.choice([Mqtt, Amqp]).unwrap();
        self.clients.push(Box::new(Client::new(publisher)));
        self.clients.push(Box::new(Client::new(sender)));

        let jobs = self.add_queue(JOBS, spec, |route| route.is_live || route.queue.is_some());
        let dead = self.add_queue(DEAD, QueueSpec::default(), |_| false);
        dead.borrow_mut().origin = Some(jobs.clone());
        self.hire(&[Mqtt, Mqtt, Amqp, Amqp], true, jobs);
        self.hire(&[undertaker], false, dead);
    }

    /// Only a client id keeps a worker's new connection from overlapping its old one, so it is MQTT.
    fn add_line(&mut self) {
        let ledger = self.add_queue(LINE, of_live_topics(), |route| route.is_live);
        ledger.borrow_mut().inbox = Some(self.history.new_inbox());
        self.hire(&[Mqtt], false, ledger);
    }

    fn add_queue(
        &mut self,
        name: &'static str,
        spec: QueueSpec,
        owes: fn(&Route) -> bool,
    ) -> Rc<RefCell<Ledger>> {
        let (limit, has_timeout) = (spec.delivery_limit.map(u32::from), spec.ack_timeout.is_some());
        self.world.create_queue(name, spec);
        Ledger::new(Source::Queue { name, limit, has_timeout }, owes)
    }

    fn hire(&mut self, protocols: &[Origin], may_reject: bool, ledger: Rc<RefCell<Ledger>>) {
        for protocol in protocols {
            let number = self.clients.len();
            let name = format!("worker{number}-{}", self.world.random.u8(..));
            let worker = Worker::new((number, name), *protocol, may_reject, ledger.clone());
            self.clients.push(Box::new(Client::new(worker)));
        }
        self.work.push(ledger);
    }

    /// Once the workers have been idle for a while nothing is left, and no crash brings any back.
    pub(super) fn judge_work(&mut self) {
        if !self.work.is_empty() && !self.history.has_rot {
            self.await_idle_workers(SYNCED_WITHIN + SYNCED_WITHIN / 10);
            self.work.iter().for_each(|ledger| ledger.borrow_mut().is_sealed = true);
            self.crash(Fault::CutPower);
            self.settle();
            self.await_idle_workers(Duration::from_millis(100));
        }
        let mut counts = [0; 5];
        for ledger in self.work.clone() {
            let ledger = ledger.borrow();
            ledger.judge();
            let kind = match ledger.source {
                Source::Queue { name, .. } => {
                    let (_, figures) = self.world.describe_queue(name);
                    assert!(figures.bytes == 0 || self.history.has_rot, "{name} has {figures:?}");
                    [JOBS, DEAD, LINE].iter().position(|known| *known == name).unwrap()
                }
                Source::Group { .. } => 3,
            };
            counts[kind] += ledger.messages();
            counts[4] += ledger.deliveries - ledger.messages();
        }
        let names = [
            "jobs competed for",
            "dead letters",
            "jobs taken in order",
            "records shared by MQTT and AMQP",
            "jobs delivered again",
        ];
        names.into_iter().zip(counts).for_each(|(what, times)| self.count(what, times));
    }

    fn await_idle_workers(&mut self, idle: Duration) {
        let began = self.world.now().instant;
        loop {
            let last = self.work.iter().map(|ledger| ledger.borrow().last_active).max();
            let now = self.world.now().instant;
            if now > last.unwrap_or(began).max(began) + idle {
                return;
            }
            assert!(now < began + CALM, "with no faults left, the workers never finish");
            self.round(Duration::from_millis(20));
        }
    }
}

fn of_live_topics() -> QueueSpec {
    QueueSpec { filters: vec!["live/#".into()], ..QueueSpec::default() }
}
