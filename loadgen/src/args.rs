//! The command line, and the loads that it stands for.

use std::time::Duration;

use clap::{Parser, value_parser};

use crate::Result;
use crate::endpoint::{Endpoint, Protocol};
use crate::ledger::STAMP_LEN;
use crate::load::{Extent, Load, Shape};
use crate::own_broker::OwnBroker;

const MAX_SIZE: usize = 128 << 20;
/// How long one load runs, and how long each of the nine does.
const DURATION: Duration = Duration::from_secs(5);
const TOUR_DURATION: Duration = Duration::from_millis(400);
const TOUR: [Protocol; 3] = [Protocol::Mqtt, Protocol::Kafka, Protocol::Amqp];

/// Puts load on a message broker, checks every delivery, and prints throughput and latency.
///
/// With no --from it starts a broker of its own, and runs from each protocol to each. It exits
/// with 1 if a message is lost, doubled, reordered or damaged, and with 2 if it could not run.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Args {
    /// Where to publish: mqtt://, mqtt5://, kafka:// or amqp://, then HOST[:PORT]. A protocol's
    /// name alone means a broker of its own
    #[arg(long, value_name = "URL")]
    from: Option<Endpoint>,
    /// Where to subscribe [default: as --from]
    #[arg(long, value_name = "URL", requires = "from")]
    to: Option<Endpoint>,
    #[arg(long, value_enum, default_value_t = Shape::Pairs)]
    shape: Shape,
    /// [default: 4 in pairs, 1 in fan-out, 10 in fan-in]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    publishers: Option<u16>,
    /// With 0, latency is to the acknowledgement [default: one for each publisher in pairs, 10 in
    /// fan-out, 1 in fan-in]
    #[arg(long, value_name = "N")]
    subscribers: Option<u16>,
    /// The size of a payload, such as 64, 1KiB or 2MiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = size)]
    size: usize,
    /// 0 is Kafka's acks=0 and AMQP's settled; 1 is acks=all and unsettled
    #[arg(long, visible_alias = "acks", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(..=1))]
    qos: u8,
    /// How long to publish, such as 500ms, 10s or 2m [default: 5s; 400ms with no --from]
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<Duration>,
    /// How many messages to publish in all, instead of a duration
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Messages a second in all, each timed from when it was due [default: flat out]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Unacknowledged messages, or Kafka requests, on a connection [default: 100; 5 for Kafka]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    in_flight: Option<u16>,
    /// Flat out, how many messages a topic's publishers may be ahead of its slowest subscriber
    /// [default: 1000, or what fits in 512KiB if fewer; from Kafka, what fits in flight]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    window: Option<u64>,
    /// The largest Kafka batch
    #[arg(long, value_name = "BYTES", default_value = "64KiB", value_parser = size)]
    batch: usize,
    /// Partitions of each Kafka topic
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=50_000))]
    partitions: u16,
    /// What topic names begin with [default: loadgen- and a random number]
    #[arg(long, value_name = "NAME", requires = "from", value_parser = name)]
    topic: Option<String>,
    /// What comes before a topic in an AMQP address
    #[arg(long, value_name = "TEXT", default_value = "/topics/")]
    amqp_prefix: String,
    /// How long a broker may do nothing before what it owes counts as lost
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    patience: Duration,
    /// Print a JSON array, with one object for each load
    #[arg(long)]
    pub json: bool,
}

impl Args {
    pub fn loads(&self, broker: &mut OwnBroker) -> Result<Vec<Load>> {
        let Some(from) = &self.from else {
            let routes = TOUR.into_iter().flat_map(|from| TOUR.map(|to| (from, to)));
            return routes
                .map(|(from, to)| self.load(&from.into(), &to.into(), TOUR_DURATION, broker))
                .collect();
        };
        Ok(vec![self.load(from, self.to.as_ref().unwrap_or(from), DURATION, broker)?])
    }

    fn load(
        &self,
        from: &Endpoint,
        to: &Endpoint,
        usual_duration: Duration,
        broker: &mut OwnBroker,
    ) -> Result<Load> {
        let (publishers, subscribers) = self.clients()?;
        let duration = self.duration.unwrap_or(usual_duration);
        let usual_in_flight = if from.protocol == Protocol::Kafka { 5 } else { 100 };
        Ok(Load {
            from: from.resolve(broker)?,
            to: to.resolve(broker)?,
            shape: self.shape,
            publishers: publishers.into(),
            subscribers: subscribers.into(),
            size: self.size,
            qos: self.qos,
            extent: self.count.map_or(Extent::Seconds(duration.as_secs_f64()), Extent::Count),
            rate: self.rate,
            in_flight: self.in_flight.unwrap_or(usual_in_flight).into(),
            window: self.window,
            batch: self.batch,
            partitions: self.partitions,
            name: self.topic.clone().unwrap_or_else(|| format!("loadgen-{}", fastrand::u32(..))),
            amqp_prefix: self.amqp_prefix.clone(),
            patience: self.patience,
        })
    }

    fn clients(&self) -> Result<(u16, u16)> {
        let or = |publishers, subscribers| {
            (self.publishers.unwrap_or(publishers), self.subscribers.unwrap_or(subscribers))
        };
        match self.shape {
            Shape::FanOut => Ok(or(1, 10)),
            Shape::FanIn => Ok(or(10, 1)),
            Shape::Pairs => {
                let pairs = self.publishers.or(self.subscribers.filter(|&n| n > 0)).unwrap_or(4);
                Some(or(pairs, pairs))
                    .filter(|&(_, subscribers)| subscribers == 0 || subscribers == pairs)
                    .ok_or("pairs need as many subscribers as publishers, or none".into())
            }
        }
    }
}

fn number_and_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()))
}

fn size(text: &str) -> Result<usize, String> {
    let (number, unit) = number_and_unit(text);
    let unit: usize = match unit {
        "" | "B" => 1,
        "K" | "KiB" => 1 << 10,
        "M" | "MiB" => 1 << 20,
        _ => return Err("the unit is B, KiB or MiB".into()),
    };
    let size = number.parse().ok().and_then(|number| unit.checked_mul(number));
    size.filter(|size| (STAMP_LEN..=MAX_SIZE).contains(size))
        .ok_or_else(|| format!("expected a size from {STAMP_LEN} bytes to {}MiB", MAX_SIZE >> 20))
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = number_and_unit(text);
    let unit = match unit {
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        _ => return Err("the unit is ms, s, m or h"),
    };
    let seconds = number.parse().ok().map(|number: f64| number * unit);
    let seconds = seconds.filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a time from 1ms to 1000000s")
}

/// A name that means the same as a Kafka topic and as a level of an MQTT one.
fn name(text: &str) -> Result<String, &'static str> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let valid = (1..=200).contains(&text.len()) && text.bytes().all(legal);
    valid.then(|| text.to_owned()).ok_or("expected 1 to 200 of A-Z, a-z, 0-9, '-' and '_'")
}
