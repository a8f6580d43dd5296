//! One topic's way through the broker, and what each protocol calls its two ends.

use crate::endpoint::{Listener, Protocol};
use crate::load::{Load, Shape};

#[derive(Clone, Copy)]
pub struct Hop<'a> {
    pub load: &'a Load,
    pub from: &'a Listener,
    pub to: &'a Listener,
    pub number: usize,
}

impl<'a> Hop<'a> {
    /// The numbers after the load's own topics are those that replies come back on.
    pub fn new(load: &'a Load, number: usize) -> Self {
        let is_reply = load.shape == Shape::RequestReply && number >= load.topics();
        let (from, to) = if is_reply { (&load.to, &load.from) } else { (&load.from, &load.to) };
        Self { load, from, to, number }
    }

    pub fn all(load: &'a Load) -> impl Iterator<Item = Self> {
        let ways = match load.shape {
            Shape::Idle | Shape::Churn => 0,
            Shape::RequestReply => 2,
            _ => 1,
        };
        (0..ways * load.topics()).map(|number| Self::new(load, number))
    }

    /// Its name in Kafka.
    pub fn stream(self) -> String {
        format!("{}.{}", self.load.name, self.number)
    }

    /// Whether Kafka reads what another protocol publishes, which takes a stream with a filter.
    pub fn is_collected(self) -> bool {
        self.to.protocol == Protocol::Kafka && self.from.protocol != Protocol::Kafka
    }

    /// Whether each publisher has a topic of its own. A collecting stream keys records by topic,
    /// so that spreads them over partitions and keeps each publisher's in order.
    fn is_spread(self) -> bool {
        let has_wildcard = self.to.protocol.is_mqtt() && self.from.protocol != Protocol::Kafka;
        self.is_collected() || (self.load.shape == Shape::FanIn && has_wildcard)
    }

    /// What matches all of its messages. Without a wildcard, that is its stream's home topic.
    pub fn filter(self) -> String {
        format!("{}/{}{}", self.load.name, self.number, if self.is_spread() { "/+" } else { "" })
    }

    /// Where an MQTT or AMQP publisher sends.
    pub fn target(self, publisher: usize) -> String {
        self.address(self.from, &self.filter().replace('+', &publisher.to_string()))
    }

    /// What an MQTT or AMQP subscriber asks for.
    pub fn source(self) -> String {
        match self.load.shape {
            Shape::Shared => format!("$share/{}/{}", self.load.name, self.filter()),
            _ => self.address(self.to, &self.filter()),
        }
    }

    fn address(self, end: &Listener, topic: &str) -> String {
        match (self.load.shape, end.protocol) {
            (Shape::Queue, Protocol::Amqp) => format!("/queues/{}", self.load.name),
            (Shape::Queue, _) => format!("$queue/{}", self.load.name),
            (_, Protocol::Amqp) => format!("{}{topic}", self.load.amqp_prefix),
            _ => topic.into(),
        }
    }
}
