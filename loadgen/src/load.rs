//! One load: who publishes what to whom, how fast and for how long.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize, Serializer};
use tercet::unstable::batch::HEADER_LEN;

use crate::endpoint::{Listener, Protocol};

/// The most that a Kafka record adds to its value, with no key and no headers.
const RECORD_OVERHEAD: usize = 16;
/// What brokers hold for a subscriber before they begin to drop, with a margin.
const WINDOW_AT_QOS_0: usize = 4096;
const WINDOW: usize = 512;
const WINDOW_BYTES: usize = 512 << 10;
/// The same for a broker that stores what waits.
const STORED_WINDOW_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// Each publisher has a topic and a subscriber of its own
    Pairs,
    /// One topic, and every subscriber gets every message
    FanOut,
    /// A topic for each publisher, and subscribers with a wildcard
    FanIn,
    /// One topic, and each message goes to one of the subscribers
    Shared,
    /// The queue that --topic names, and each message goes to one of its consumers
    Queue,
    /// Each publisher has a responder, and the round trip is timed
    RequestReply,
    /// Connections that subscribe and stay silent
    Idle,
    /// Clients that connect, subscribe and leave, over and over
    Churn,
}

impl Shape {
    pub fn has_messages(self) -> bool {
        !matches!(self, Self::Idle | Self::Churn)
    }

    pub fn is_paired(self) -> bool {
        matches!(self, Self::Pairs | Self::RequestReply)
    }

    /// Whether the subscribers divide the messages among them.
    pub fn is_group(self) -> bool {
        matches!(self, Self::Shared | Self::Queue)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no shape is hidden").get_name())
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    Seconds(f64),
    Count(u64),
}

/// The fields are the command line's options, with their defaults filled in.
#[derive(Clone, Serialize)]
pub struct Load {
    pub from: Listener,
    pub to: Listener,
    pub shape: Shape,
    pub publishers: usize,
    /// When idle and in churn, the connections.
    pub subscribers: usize,
    pub size: usize,
    pub qos: u8,
    pub durable: bool,
    #[serde(flatten)]
    pub extent: Extent,
    #[serde(rename = "warm_up_seconds", serialize_with = "seconds")]
    pub warm_up: Duration,
    pub rate: Option<u32>,
    pub subscribe_after: bool,
    pub in_flight: usize,
    pub window: Option<u64>,
    pub batch: usize,
    pub partitions: u16,
    pub name: String,
    pub threads: usize,
    pub spin: bool,
    pub amqp_prefix: String,
    #[serde(rename = "patience_seconds", serialize_with = "seconds")]
    pub patience: Duration,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

pub fn route(from: Protocol, to: Protocol, shape: Shape, subscribers: usize) -> String {
    match shape {
        Shape::RequestReply => format!("{from} <-> {to}"),
        _ if subscribers == 0 || !shape.has_messages() => from.to_string(),
        _ => format!("{from} -> {to}"),
    }
}

impl Load {
    pub fn route(&self) -> String {
        route(self.from.protocol, self.to.protocol, self.shape, self.subscribers)
    }

    /// Every topic has the same number of publishers, and of subscribers. The many that fan in
    /// count as one.
    pub fn topics(&self) -> usize {
        if self.shape.is_paired() { self.publishers } else { 1 }
    }

    /// How many deliveries each message is due.
    pub fn copies(&self) -> usize {
        match self.shape {
            Shape::Idle | Shape::Churn => 0,
            Shape::FanOut | Shape::FanIn => self.subscribers,
            _ => self.subscribers.min(1),
        }
    }

    /// In churn a connection stands for a message, and the broker's welcome acknowledges it.
    pub fn is_acknowledged(&self) -> bool {
        self.qos > 0 || self.shape == Shape::Churn
    }

    pub fn records_per_batch(&self) -> usize {
        (self.batch.saturating_sub(HEADER_LEN) / (self.size + RECORD_OVERHEAD)).max(1)
    }

    /// How far a topic's publishers together may be ahead of its average subscriber. At a fixed
    /// rate there is no limit: the broker is offered that rate whether it keeps up or not.
    pub fn window(&self) -> Option<u64> {
        let in_flight = self.in_flight * (self.publishers / self.topics());
        let is_stored = self.to.protocol == Protocol::Kafka || self.shape == Shape::Queue;
        let usual = match self.from.protocol {
            _ if self.shape == Shape::RequestReply => 1,
            // Twice, since a publisher waits until half of its window is free.
            Protocol::Kafka => self.records_per_batch() * in_flight * if is_stored { 2 } else { 1 },
            _ if is_stored => (2 * in_flight).min(STORED_WINDOW_BYTES / self.size),
            _ if self.qos == 0 => WINDOW_AT_QOS_0.min(WINDOW_BYTES / self.size),
            _ => WINDOW.min(WINDOW_BYTES / self.size),
        };
        let applies = self.rate.is_none() && self.copies() > 0 && !self.subscribe_after;
        applies.then(|| self.window.unwrap_or(usual.max(1) as u64))
    }
}
