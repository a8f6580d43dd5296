//! Each protocol's publisher and subscriber, as state machines behind [`Client`].

mod amqp;
mod kafka;
mod mqtt;

use std::net::SocketAddr;

use tercet::unstable::codec::mqtt::Version;

use crate::Result;
use crate::endpoint::{Listener, Protocol};
use crate::ledger::{Ledger, Subscriber};
use crate::load::Load;
use crate::run::Agenda;
use crate::schedule::Schedule;

/// A publisher stops at about this many bytes in one turn.
const BURST: usize = 64 << 10;

/// One connection's end of a protocol. It does no I/O.
pub trait Client {
    /// Handles the frame that `input` begins and returns its length, if all of it has come.
    fn read(&mut self, input: &[u8], port: &mut Port<'_>) -> Result<Option<usize>>;

    /// Ends every turn: writes its greeting, its next request, or the messages that it may send.
    fn write(&mut self, port: &mut Port<'_>) -> Result<()>;

    /// A publisher may send, or a subscriber will get all that is sent from now on.
    fn is_ready(&self) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Sender(usize),
    Subscriber(Subscriber),
}

/// What a client may reach during its turn.
pub struct Port<'a> {
    pub out: &'a mut Vec<u8>,
    /// In nanoseconds since publishing began.
    pub now: u64,
    /// How many more messages it may send in this turn.
    pub allowance: u64,
    pub role: Role,
    pub ledger: &'a mut Ledger,
    pub schedule: Option<&'a Schedule>,
    pub agenda: &'a mut Agenda,
}

impl Port<'_> {
    fn may_send(&self) -> bool {
        self.allowance > 0 && self.out.len() < BURST
    }

    /// Spends one of the allowance. Returns the payload that must now be sent, and `out`.
    fn next_message(&mut self, lane: usize) -> (&[u8], &mut Vec<u8>) {
        let Role::Sender(sender) = self.role else {
            unreachable!("only senders have an allowance")
        };
        self.allowance -= 1;
        let sent = self.ledger.sent_by(sender);
        let due = self.schedule.and_then(|schedule| schedule.due(sender, sent));
        (self.ledger.send(sender, lane, due.unwrap_or(self.now)), self.out)
    }

    fn acknowledged(&mut self, messages: u64) {
        if let Role::Sender(sender) = self.role {
            self.ledger.acknowledge(sender, messages, self.now);
        }
    }

    fn delivered(&mut self, payload: &[u8]) {
        if let Role::Subscriber(subscriber) = self.role
            && let Some(sender) = self.ledger.deliver(subscriber, payload, self.now)
        {
            // Its window may have opened.
            self.agenda.add(sender);
        }
    }
}

/// A connection to be made.
pub struct Dial {
    pub address: SocketAddr,
    pub client: Box<dyn Client>,
    /// How many ordered runs of messages it sends, if it sends.
    pub lanes: usize,
}

impl Dial {
    fn only(listener: Listener, client: impl Client + 'static) -> Vec<Self> {
        vec![Self { address: listener.address, client: Box::new(client), lanes: 1 }]
    }
}

/// Makes a load's clients. Each is one connection, or in Kafka one for each leader of its topic.
pub struct Dialer<'a> {
    load: &'a Load,
    /// The leaders of each topic, at an end that is Kafka.
    from: Vec<Vec<kafka::Leader>>,
    to: Vec<Vec<kafka::Leader>>,
}

impl<'a> Dialer<'a> {
    /// Creates what must exist before any client connects.
    pub fn prepare(load: &'a Load) -> Result<Self> {
        let leaders = |end: Listener| match end.protocol {
            Protocol::Kafka => kafka::prepare(end.address, load),
            _ => Ok(Vec::new()),
        };
        Ok(Self { load, from: leaders(load.from)?, to: leaders(load.to)? })
    }

    pub fn publisher(&self, topic: usize, publisher: usize) -> Vec<Dial> {
        let (load, end) = (self.load, self.load.from);
        let (id, name) = (client_id('p', publisher), load.publisher_topic(topic, publisher));
        match end.protocol {
            Protocol::Mqtt | Protocol::Mqtt5 => {
                Dial::only(end, mqtt::Publisher::new(version(end), id, name, load))
            }
            Protocol::Amqp => Dial::only(end, amqp::Publisher::new(id, &name, load)),
            Protocol::Kafka => {
                let producer = |leader| kafka::Producer::new(leader, publisher, load);
                self.from[topic].iter().map(|leader| leader.dial(producer(leader))).collect()
            }
        }
    }

    pub fn subscriber(&self, topic: usize, subscriber: usize) -> Vec<Dial> {
        let (load, end) = (self.load, self.load.to);
        let (id, name) = (client_id('s', subscriber), load.topic(topic));
        match end.protocol {
            Protocol::Mqtt | Protocol::Mqtt5 => {
                Dial::only(end, mqtt::Subscriber::new(version(end), id, name, load))
            }
            Protocol::Amqp => Dial::only(end, amqp::Subscriber::new(id, &name, load)),
            Protocol::Kafka => {
                let leaders = self.to[topic].iter();
                leaders.map(|leader| leader.dial(kafka::Consumer::new(leader))).collect()
            }
        }
    }
}

/// Letters and digits, and at most 23 of them, which every broker takes (MQTT-3.1.3-5).
fn client_id(role: char, number: usize) -> String {
    format!("loadgen{:08x}{role}{number}", fastrand::u32(..))
}

fn version(end: Listener) -> Version {
    if end.protocol == Protocol::Mqtt5 { Version::V5 } else { Version::V311 }
}
