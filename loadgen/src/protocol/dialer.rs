//! Makes a load's clients. Each is one connection, or in Kafka one for each leader of its topic.

use super::{Client, Closer, Leaving, Port, Role, amqp, kafka, mqtt};
use crate::Result;
use crate::endpoint::{Listener, Protocol};
use crate::hop::Hop;
use crate::ledger::{Book, Ledger, Terms};
use crate::load::{Load, Shape};
use crate::net::Line;
use crate::schedule::Schedule;

/// A connection to be made.
pub struct Dial {
    pub listener: Listener,
    pub client: Box<dyn Client>,
    /// How many ordered runs of messages it sends, if it sends.
    pub lanes: usize,
}

impl Dial {
    pub(super) fn new(listener: &Listener, client: impl Client + 'static) -> Self {
        Self { listener: listener.clone(), client: Box::new(client), lanes: 1 }
    }

    /// Connects, and blocks until the client is ready.
    pub(super) fn open(&mut self, load: &Load) -> Result<Line> {
        let terms = Terms { size: 0, copies: 0, is_group: false, is_acknowledged: false };
        let (book, schedule) = (Book::new(terms, 0), &Schedule::new(load, 0));
        let ledger = &mut Ledger::new(&book, 0);
        let mut line = Line::connect(&self.listener, load.patience)?;
        while !self.client.is_ready() {
            line.receive(|input, out| {
                let (role, relays) = (Role::Silent, &mut []);
                let port = &mut Port { out, now: 0, allowance: 0, role, ledger, schedule, relays };
                let used = self.client.read_all(input, port)?;
                self.client.write(port)?;
                Ok((used > 0).then_some(((), used)))
            })?;
        }
        Ok(line)
    }

    fn visit(mut self, load: &Load) -> Result<()> {
        let mut line = self.open(load)?;
        if self.client.leave(Leaving::ForNow, &mut line.socket.output) == Closer::Client {
            line.socket.hang_up();
        }
        line.await_end()
    }
}

pub struct Dialer<'a> {
    load: &'a Load,
    /// Sets this load's client ids apart from any other's.
    nonce: u32,
    /// For each hop, the leaders at its two ends, where those are Kafka.
    leaders: Vec<[Vec<kafka::Leader>; 2]>,
}

impl<'a> Dialer<'a> {
    /// Creates what must exist before any client connects.
    pub fn prepare(load: &'a Load) -> Result<Self> {
        let mut clusters = kafka::Clusters::new(load);
        let leaders = Hop::all(load)
            .map(|hop| Ok([clusters.prepare(hop.from, hop)?, clusters.prepare(hop.to, hop)?]));
        let dialer =
            Self { load, nonce: fastrand::u32(..), leaders: leaders.collect::<Result<_>>()? };
        if load.subscribe_after && load.durable && load.to.protocol != Protocol::Kafka {
            for subscriber in 0..load.subscribers {
                let dials = dialer.subscriber(subscriber % load.topics(), subscriber);
                dials.into_iter().try_for_each(|dial| dial.visit(load))?;
            }
        }
        Ok(dialer)
    }

    /// Removes the stored sessions, which before MQTT 5 only a clean connection can do.
    pub fn clean_up(&self) -> Result<()> {
        let load = self.load;
        let ways = if load.shape == Shape::RequestReply { 2 } else { 1 };
        for subscriber in (0..ways * load.subscribers).filter(|_| load.durable) {
            let end = if subscriber < load.subscribers { &load.to } else { &load.from };
            if end.protocol.is_mqtt() {
                let client = mqtt::Subscriber::clean(end, self.client_id('s', subscriber));
                Dial::new(end, client).visit(load)?;
            }
        }
        Ok(())
    }

    pub fn publisher(&self, hop: usize, publisher: usize) -> Vec<Dial> {
        let (load, hop) = (self.load, Hop::new(self.load, hop));
        let (end, id, target) = (hop.from, self.client_id('p', publisher), hop.target(publisher));
        match end.protocol {
            Protocol::Mqtt | Protocol::Mqtt5 => {
                vec![Dial::new(end, mqtt::Publisher::new(end, id, target, load))]
            }
            Protocol::Amqp => vec![Dial::new(end, amqp::Publisher::new(end, id, target, load))],
            Protocol::Kafka => {
                let leaders = self.leaders[hop.number][0].iter();
                leaders.map(|at| at.dial(kafka::Producer::new(at, publisher, load))).collect()
            }
        }
    }

    pub fn subscriber(&self, hop: usize, subscriber: usize) -> Vec<Dial> {
        let (load, hop) = (self.load, Hop::new(self.load, hop));
        let (end, id) = (hop.to, self.client_id('s', subscriber));
        match end.protocol {
            Protocol::Mqtt | Protocol::Mqtt5 => {
                vec![Dial::new(end, mqtt::Subscriber::new(end, id, hop.source(), load))]
            }
            Protocol::Amqp => {
                vec![Dial::new(end, amqp::Subscriber::new(end, id, hop.source(), load))]
            }
            Protocol::Kafka => {
                let members = if load.shape.is_group() { load.subscribers } else { 1 };
                let leaders = self.leaders[hop.number][1].iter();
                let shares =
                    leaders.filter_map(|leader| leader.share(subscriber % members, members));
                shares.map(|share| share.dial(kafka::Consumer::new(&share))).collect()
            }
        }
    }

    /// A client that gets no message. In MQTT it subscribes to a topic of its own. In AMQP, where
    /// no address is good on every broker, it has a session and no link.
    pub fn silent(&self, number: usize) -> Dial {
        let (load, end, id) = (self.load, &self.load.to, self.client_id('s', number));
        match end.protocol {
            Protocol::Mqtt | Protocol::Mqtt5 => Dial::new(
                end,
                mqtt::Subscriber::new(end, id, Hop::new(load, number).filter(), load),
            ),
            Protocol::Amqp => Dial::new(end, amqp::Session::without_link(end, id)),
            Protocol::Kafka => Dial::new(end, kafka::Greeter::new(end, None)),
        }
    }

    /// Letters and digits, and at most 23 of them, which every broker takes (MQTT-3.1.3-5).
    fn client_id(&self, role: char, number: usize) -> String {
        format!("load{:08x}{role}{number:x}", self.nonce)
    }
}
