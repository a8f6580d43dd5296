//! `tercet serve`: runs a broker until SIGINT or SIGTERM.

use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tercet::{Broker, Config, SyncMode, WebOrigin, WhenFull};
use tokio::signal::unix::{SignalKind, signal};

use super::address::{Listener, host_and_port};
use super::{Failure, logging};

#[derive(clap::Args)]
pub struct Serve {
    /// Where streams, sessions and retained messages are stored
    #[arg(long, value_name = "DIR", default_value_os_t = Config::default().data_dir)]
    data_dir: PathBuf,
    /// How many shards to run [default: one for each CPU allowed]
    #[arg(long, value_name = "N")]
    cores: Option<NonZeroUsize>,
    /// Where to listen for MQTT; `off` disables a listener, and port 0 picks one
    #[arg(long, value_name = "ADDR", default_value_t = Listener(Config::default().mqtt))]
    mqtt: Listener,
    /// Where to listen for MQTT over WebSocket
    #[arg(long, value_name = "ADDR", default_value_t = Listener(Config::default().mqtt_ws))]
    mqtt_ws: Listener,
    /// Web pages that may use it, besides those on loopback: an origin, a host or `*`; repeatable
    #[arg(long, value_name = "ORIGIN")]
    mqtt_ws_origin: Vec<WebOrigin>,
    /// The longest keep-alive: MQTT 5 clients are held to it, and older ones past it are refused
    #[arg(long, value_name = "SECONDS")]
    mqtt_max_keep_alive: Option<NonZeroU16>,
    /// The longest that a session lasts without a connection [default: as its client asks]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    mqtt_max_session_expiry: Option<Duration>,
    /// What one stored session, or one shared subscription, may hold
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Config::default().backlog_size as u64))]
    backlog_size: ByteSize,
    /// What happens past that: `drop-oldest`, `drop-newest`, or `refuse` the publisher
    #[arg(long, value_name = "POLICY", default_value_t = Config::default().backlog_full)]
    backlog_full: WhenFull,
    /// Where to listen for Kafka
    #[arg(long, value_name = "ADDR", default_value_t = Listener(Config::default().kafka))]
    kafka: Listener,
    /// Where to listen for AMQP 1.0
    #[arg(long, value_name = "ADDR", default_value_t = Listener(Config::default().amqp))]
    amqp: Listener,
    /// Where to serve the HTTP API
    #[arg(long, value_name = "ADDR", default_value_t = Listener(Config::default().http))]
    http: Listener,
    /// The address that Kafka clients are told to use [default: the one that they reached]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    kafka_advertised: Option<(String, u16)>,
    /// `always` syncs before it acknowledges; `interval` acknowledges first, so a crash can lose messages
    #[arg(long, value_name = "MODE", default_value_t = Config::default().sync)]
    sync: SyncMode,
    /// The longest that a message waits for its sync to begin under `--sync=interval`
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = humantime::parse_duration)]
    sync_interval: Duration,
    /// How often the figures under `$SYS/broker/` are refreshed; 0 turns them off
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    sys_interval: Duration,
}

impl Serve {
    pub fn run(self) -> Result<(), Failure> {
        let _logging = logging::start()?;
        raise_soft_limits();
        // Caught from here on, so that a signal during recovery leads to a clean stop after it.
        let signals = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut interrupt, mut terminate) = {
            let _entered = signals.enter();
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };

        let broker = Broker::start(self.into_config())?;
        let stopper = broker.stopper();
        std::thread::Builder::new().name("tercet-signals".into()).spawn(move || {
            signals.block_on(async {
                tokio::select!(_ = interrupt.recv() => {}, _ = terminate.recv() => {})
            });
            tracing::info!("stopping");
            stopper.stop();
        })?;
        // A broker whose output is closed still serves.
        announce(&broker).ok();
        Ok(broker.wait()?)
    }

    fn into_config(self) -> Config {
        let mut config = Config::default();
        (config.data_dir, config.cores) = (self.data_dir, self.cores);
        (config.mqtt, config.kafka, config.amqp, config.http) =
            (self.mqtt.0, self.kafka.0, self.amqp.0, self.http.0);
        (config.mqtt_ws, config.mqtt_ws_origins) = (self.mqtt_ws.0, self.mqtt_ws_origin);
        config.mqtt_max_keep_alive = self.mqtt_max_keep_alive;
        config.mqtt_max_session_expiry = self.mqtt_max_session_expiry;
        config.backlog_size = usize::try_from(self.backlog_size.0).unwrap_or(usize::MAX);
        config.backlog_full = self.backlog_full;
        config.kafka_advertised = self.kafka_advertised;
        (config.sync, config.sync_interval) = (self.sync, self.sync_interval);
        config.sys_interval = self.sys_interval;
        config
    }
}

/// Lifts the limits on open files and locked memory as far as the process may by itself.
fn raise_soft_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        setrlimit(resource, Rlimit { current: maximum, maximum }).ok();
    }
}

fn announce(broker: &Broker) -> io::Result<()> {
    let (addresses, mut out) = (broker.addresses(), io::stdout().lock());
    let listeners = [
        ("mqtt", addresses.mqtt),
        ("mqtt-ws", addresses.mqtt_ws),
        ("kafka", addresses.kafka),
        ("amqp", addresses.amqp),
        ("http", addresses.http),
    ];
    for (name, address) in listeners {
        if let Some(address) = address {
            writeln!(out, "{name:<6} {address}")?;
            if !address.ip().is_loopback() {
                tracing::warn!(
                    "{name} listens beyond loopback, and lets in anyone who can reach it"
                );
            }
        }
    }
    writeln!(out, "ready")
}
