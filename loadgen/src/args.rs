//! The command line, and the loads that it stands for.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, value_parser};

use crate::Result;
use crate::compare::Compare;
use crate::endpoint::{Endpoint, Protocol};
use crate::load::{Extent, Load, Shape};
use crate::net::TlsFiles;
use crate::own_broker::OwnBroker;
use crate::units::{parse_size, parse_time, parse_time_or_zero};

/// How long one load runs, each step of a sweep, and each of the nine routes.
const DURATION: Duration = Duration::from_secs(5);
const STEP_DURATION: Duration = Duration::from_secs(2);
const TOUR_DURATION: Duration = Duration::from_millis(400);
const TOUR: [Protocol; 3] = [Protocol::Mqtt, Protocol::Kafka, Protocol::Amqp];
const MAX_CLIENTS: i64 = 1_000_000;

/// Puts load on a message broker, checks every delivery, and prints throughput and latency.
///
/// With no --from it starts a broker of its own, and runs from each protocol to each. It exits
/// with 1 if a message is lost, doubled, reordered or damaged, and with 2 if it could not run.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Where to publish: mqtt://, mqtt5://, kafka:// or amqp://, with an s for TLS, then
    /// [USER:PASSWORD@]HOST[:PORT]. A protocol's name alone means a broker of its own
    #[arg(long, value_name = "URL")]
    from: Option<Endpoint>,
    /// Where to subscribe [default: as --from]
    #[arg(long, value_name = "URL", requires = "from")]
    to: Option<Endpoint>,
    #[arg(long, value_enum, default_value_t = Shape::Pairs)]
    shape: Shape,
    /// [default: 4 in pairs and request-reply, 10 in fan-in, otherwise 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=MAX_CLIENTS))]
    publishers: Option<u32>,
    /// With 0, latency is to the acknowledgement [default: one for each publisher in pairs and
    /// request-reply, 10 in fan-out and churn, 4 in shared, 1000 in idle, otherwise 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=MAX_CLIENTS))]
    subscribers: Option<u32>,
    /// The size of a payload, such as 64, 1KiB or 2MiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = parse_size)]
    size: usize,
    /// 0 is Kafka's acks=0 and AMQP's settled; 1 is acks=all, and unsettled and durable; 2 is
    /// MQTT's alone
    #[arg(long, visible_alias = "acks", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(..=2))]
    qos: u8,
    /// Subscribers have stored MQTT sessions or durable AMQP subscriptions, removed at the end
    #[arg(long)]
    durable: bool,
    /// Publish everything first, then read it back, and measure only the reading
    #[arg(long, conflicts_with_all = ["warm_up", "sweep_p99", "window"])]
    subscribe_after: bool,
    /// What topic names begin with, or the name of the queue [default: a random one]
    #[arg(long, value_name = "NAME", requires = "from", value_parser = name)]
    topic: Option<String>,
    /// What comes before a topic in an AMQP address
    #[arg(long, value_name = "TEXT", default_value = "/topics/")]
    amqp_prefix: String,
    /// The largest Kafka batch
    #[arg(long, value_name = "BYTES", default_value = "64KiB", value_parser = parse_size)]
    batch: usize,
    /// Partitions of each Kafka topic [default: 1; in shared, one for each Kafka subscriber]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=50_000))]
    partitions: Option<u16>,

    /// How long to measure, such as 500ms, 10s or 2m [default: 5s; 2s in a sweep; 400ms with no
    /// --from]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Pace")]
    duration: Option<Duration>,
    /// How many messages to publish in all, instead of a duration
    #[arg(long, value_name = "N", conflicts_with = "duration", help_heading = "Pace")]
    #[arg(value_parser = value_parser!(u64).range(1..1 << 40))]
    count: Option<u64>,
    /// How long to run first, checked but not measured
    #[arg(long, value_name = "TIME", value_parser = parse_time_or_zero, help_heading = "Pace")]
    warm_up: Option<Duration>,
    /// Messages a second in all, each timed from when it was due [default: flat out]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(help_heading = "Pace")]
    rate: Option<u32>,
    /// Find the highest rate whose p99 is within TIME, starting from --rate if that is given
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Pace")]
    #[arg(requires = "from", conflicts_with = "count")]
    pub sweep_p99: Option<Duration>,
    /// Unacknowledged messages, or Kafka requests, on a connection [default: 512; 20 at QoS 2; 5
    /// for Kafka]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(help_heading = "Pace")]
    in_flight: Option<u16>,
    /// Flat out, how many messages a topic's publishers may be ahead of its average subscriber
    /// [default: 4096 at QoS 0, else 512, and at most 512KiB; more where the broker stores them]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40))]
    #[arg(help_heading = "Pace")]
    window: Option<u64>,
    /// Threads to spread the connections over
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Pace")]
    #[arg(value_parser = value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// Poll without sleeping, so that latency leaves out the load generator's own waking. Each
    /// thread needs a core to itself
    #[arg(long, help_heading = "Pace")]
    spin: bool,
    /// How long a broker may do nothing before what it owes counts as lost
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    #[arg(help_heading = "Pace")]
    patience: Duration,

    /// The broker's process on this machine, to report its CPU and memory
    #[arg(long, value_name = "PID", requires = "from", help_heading = "Results")]
    pub broker_pid: Option<u32>,
    /// The name of this run in `compare`
    #[arg(long, value_name = "TEXT", help_heading = "Results")]
    pub label: Option<String>,
    /// Write the reports to PATH.json, and an HdrHistogram log to PATH.hlog
    #[arg(long, value_name = "PATH", help_heading = "Results")]
    pub save: Option<PathBuf>,
    /// Print a JSON array, with one object for each load
    #[arg(long, help_heading = "Results")]
    pub json: bool,
    /// Print no progress
    #[arg(long, help_heading = "Results")]
    pub quiet: bool,

    #[command(flatten)]
    tls: TlsFiles,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print saved runs side by side, draw them, and fail on a regression
    Compare(Compare),
}

impl Args {
    pub fn loads(&self, broker: &mut OwnBroker) -> Result<Vec<Load>> {
        let routes = match &self.from {
            Some(from) => vec![(from.clone(), self.to.as_ref().unwrap_or(from).clone())],
            None => self.tour()?,
        };
        let load = |(from, to): &(Endpoint, Endpoint)| {
            self.check(from, to)?;
            self.load(from, to, broker)
        };
        routes.iter().map(load).collect()
    }

    /// Every route that the other options make sense on.
    fn tour(&self) -> Result<Vec<(Endpoint, Endpoint)>> {
        let routes = TOUR.into_iter().flat_map(|from| TOUR.map(|to| (from.into(), to.into())));
        let (sound, unsound): (Vec<_>, Vec<_>) =
            routes.partition(|(from, to)| self.check(from, to).is_ok());
        if let ([], Some((from, to))) = (&sound[..], unsound.first()) {
            self.check(from, to)?;
        }
        Ok(sound)
    }

    /// Refuses what makes no sense.
    fn check(&self, from_end: &Endpoint, to_end: &Endpoint) -> Result<()> {
        use {Protocol::*, Shape::*};
        let (from, to, shape) = (from_end.protocol, to_end.protocol, self.shape);
        let (_, subscribers) = self.clients()?;
        let is_kept = to == Kafka || shape == Queue || self.durable;
        let can_create_queue = from == Amqp || (to == Amqp && subscribers > 0);
        let is_timed = shape != Idle && (subscribers > 0 || self.qos > 0);
        let rules = [
            (
                self.tls.is_any_given() && !from_end.is_tls && !to_end.is_tls,
                "--ca and --cert need a URL with TLS, such as mqtts://HOST",
            ),
            (
                self.broker_pid.is_some() && from_end.is_own_broker(),
                "--broker-pid needs a broker that is given by its address",
            ),
            (
                self.qos == 2 && (!from.is_mqtt() || (shape == RequestReply && !to.is_mqtt())),
                "only MQTT publishes at QoS 2",
            ),
            (self.durable && self.qos == 0, "--durable needs QoS 1 or 2"),
            (self.durable && shape == Churn, "clients that churn keep nothing: drop --durable"),
            (
                shape == Shared && to == Amqp,
                "AMQP receivers share messages through a queue: use --shape queue",
            ),
            (
                shape == Shared && to == Kafka && self.partitions(to) < subscribers,
                "Kafka subscribers share by partition, so each needs one: raise --partitions",
            ),
            (
                shape == Queue && (from == Kafka || to == Kafka),
                "Kafka has no queues: use --shape shared",
            ),
            (
                shape == Queue
                    && self.topic.is_none()
                    && !(can_create_queue && (from == Amqp || !self.subscribe_after)),
                "MQTT cannot create a queue: name one that exists with --topic",
            ),
            (
                shape == RequestReply && self.partitions(to) > 1,
                "request-reply keeps each requester's messages in one partition",
            ),
            (!shape.has_messages() && from != to, "idle and churn have one end: drop --to"),
            (
                shape == Idle && (self.rate.is_some() || self.count.is_some()),
                "idle connections send nothing: drop --rate and --count",
            ),
            (
                self.sweep_p99.is_some() && !is_timed,
                "a sweep needs a latency: give it subscribers or acknowledgements to time",
            ),
            (
                self.subscribe_after
                    && (subscribers == 0 || shape == RequestReply || !shape.has_messages()),
                "--subscribe-after needs publishers and subscribers, in a shape without replies",
            ),
            (
                self.subscribe_after && !is_kept,
                "--subscribe-after needs messages to be kept: read from Kafka or a queue, or add \
                 --durable",
            ),
        ];
        rules
            .into_iter()
            .find(|(is_broken, _)| *is_broken)
            .map_or(Ok(()), |(_, why)| Err(why.into()))
    }

    fn load(&self, from: &Endpoint, to: &Endpoint, broker: &mut OwnBroker) -> Result<Load> {
        let (publishers, subscribers) = self.clients()?;
        let duration = self.duration.unwrap_or(match (&self.from, self.sweep_p99) {
            (None, _) => TOUR_DURATION,
            (_, Some(_)) => STEP_DURATION,
            _ => DURATION,
        });
        let usual_in_flight = match from.protocol {
            Protocol::Kafka => 5,
            // MQTT 3.1.1 cannot say how many a broker takes, and Mosquitto takes no more.
            _ if self.qos == 2 => 20,
            _ => 512,
        };
        Ok(Load {
            partitions: self.partitions(to.protocol).try_into()?,
            from: from.resolve(&self.tls, broker)?,
            to: to.resolve(&self.tls, broker)?,
            shape: self.shape,
            publishers: publishers as usize,
            subscribers: subscribers as usize,
            size: self.size,
            qos: self.qos,
            durable: self.durable,
            extent: self.count.map_or(Extent::Seconds(duration.as_secs_f64()), Extent::Count),
            warm_up: self.warm_up.unwrap_or_default(),
            rate: self.rate,
            subscribe_after: self.subscribe_after,
            in_flight: self.in_flight.unwrap_or(usual_in_flight).into(),
            window: self.window,
            batch: self.batch,
            name: self.topic_name(),
            threads: self.threads.into(),
            spin: self.spin,
            amqp_prefix: self.amqp_prefix.clone(),
            patience: self.patience,
        })
    }

    /// Short, since every MQTT message carries it.
    pub fn topic_name(&self) -> String {
        let random = || (0..6).map(|_| fastrand::lowercase()).collect::<String>();
        self.topic.clone().unwrap_or_else(|| format!("load-{}", random()))
    }

    fn partitions(&self, to: Protocol) -> u32 {
        let usual = match (self.shape, to, self.clients()) {
            (Shape::Shared, Protocol::Kafka, Ok((_, subscribers))) => subscribers.max(1),
            _ => 1,
        };
        self.partitions.map_or(usual, u32::from)
    }

    fn clients(&self) -> Result<(u32, u32), &'static str> {
        let or = |publishers, subscribers| {
            (self.publishers.unwrap_or(publishers), self.subscribers.unwrap_or(subscribers))
        };
        let pairs = self.publishers.or(self.subscribers.filter(|&n| n > 0)).unwrap_or(4);
        let (publishers, subscribers) = match self.shape {
            Shape::Pairs | Shape::RequestReply => or(pairs, pairs),
            Shape::FanOut => or(1, 10),
            Shape::FanIn => or(10, 1),
            Shape::Shared => or(1, 4),
            Shape::Queue => or(1, 1),
            Shape::Idle => or(0, 1000),
            Shape::Churn => or(0, 10),
        };
        match self.shape {
            Shape::Idle | Shape::Churn if publishers > 0 || subscribers == 0 => {
                Err("idle and churn have no publishers: --subscribers counts their connections")
            }
            shape if shape.has_messages() && publishers == 0 => Err("there must be a publisher"),
            Shape::Pairs if subscribers != 0 && subscribers != pairs => {
                Err("pairs need as many subscribers as publishers, or none")
            }
            Shape::RequestReply if subscribers != pairs => {
                Err("request-reply needs as many subscribers as publishers")
            }
            _ => Ok((publishers, subscribers)),
        }
    }
}

/// A name that means the same as a Kafka topic, as a queue and as a level of an MQTT topic.
fn name(text: &str) -> Result<String, &'static str> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let valid = (1..=200).contains(&text.len()) && text.bytes().all(legal);
    valid.then(|| text.to_owned()).ok_or("expected 1 to 200 of A-Z, a-z, 0-9, '-' and '_'")
}
