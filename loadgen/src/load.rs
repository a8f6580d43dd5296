//! One load: who publishes what to whom, how fast and for how long.

use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;
use tercet::unstable::batch::HEADER_LEN;

use crate::endpoint::{Listener, Protocol};

/// The most that a Kafka record adds to its value, with no key and no headers.
const RECORD_OVERHEAD: usize = 16;
/// What brokers queue for a subscriber before they begin to drop, with a margin.
const WINDOW: usize = 1000;
const WINDOW_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// Each publisher has a topic and a subscriber of its own
    Pairs,
    /// One topic, with many subscribers
    FanOut,
    /// One topic, with many publishers
    FanIn,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    Seconds(f64),
    Count(u64),
}

/// The fields are the command line's options, with their defaults filled in.
#[derive(Debug, Serialize)]
pub struct Load {
    pub from: Listener,
    pub to: Listener,
    pub shape: Shape,
    pub publishers: usize,
    pub subscribers: usize,
    pub size: usize,
    pub qos: u8,
    #[serde(flatten)]
    pub extent: Extent,
    pub rate: Option<u32>,
    pub in_flight: usize,
    pub window: Option<u64>,
    pub batch: usize,
    pub partitions: u16,
    pub name: String,
    #[serde(skip)]
    pub amqp_prefix: String,
    #[serde(skip)]
    pub patience: Duration,
}

impl Load {
    pub fn route(&self) -> String {
        match self.subscribers {
            0 => self.from.protocol.to_string(),
            _ => format!("{} -> {}", self.from.protocol, self.to.protocol),
        }
    }

    /// Every topic has the same number of publishers, and of subscribers.
    pub fn topics(&self) -> usize {
        if self.shape == Shape::Pairs { self.publishers } else { 1 }
    }

    pub fn is_acknowledged(&self) -> bool {
        self.qos > 0
    }

    /// Whether Kafka reads what another protocol publishes, which takes a stream with a filter.
    pub fn is_collected(&self) -> bool {
        self.to.protocol == Protocol::Kafka && self.from.protocol != Protocol::Kafka
    }

    pub fn records_per_batch(&self) -> usize {
        (self.batch.saturating_sub(HEADER_LEN) / (self.size + RECORD_OVERHEAD)).max(1)
    }

    /// How far a topic's publishers together may be ahead of its slowest subscriber. At a fixed
    /// rate there is no limit: the broker is offered that rate whether it keeps up or not.
    pub fn window(&self) -> Option<u64> {
        let usual = match self.from.protocol {
            Protocol::Kafka => {
                self.records_per_batch() * self.in_flight * (self.publishers / self.topics())
            }
            _ => (WINDOW_BYTES / self.size).clamp(1, WINDOW),
        };
        (self.rate.is_none() && self.subscribers > 0).then(|| self.window.unwrap_or(usual as u64))
    }

    /// A topic's name in Kafka.
    pub fn stream(&self, topic: usize) -> String {
        format!("{}.{topic}", self.name)
    }

    /// A topic's name in MQTT and AMQP, which is its stream's home topic.
    pub fn topic(&self, topic: usize) -> String {
        format!("{}/{topic}", self.name)
    }

    /// Where a publisher sends. A collecting stream keys records by topic, so one for each
    /// publisher spreads them over partitions and keeps each publisher's in order.
    pub fn publisher_topic(&self, topic: usize, publisher: usize) -> String {
        let topic = self.topic(topic);
        if self.is_collected() { format!("{topic}/{publisher}") } else { topic }
    }
}
