//! Starts and stops a broker inside this process.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use crate::admin::Admin;
use crate::config::Config;
use crate::log::Sizes;
use crate::mesh::MAX_CORES;
use crate::message::Origin;
use crate::runtime::{self, Control, DataDirectory, Service, Shards, StartError};
use crate::shard::{Settings, Transport};

/// Why a broker could not start, or stopped. It displays as one line, with the fix if there is one.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] StartError);

/// Where a broker listens. A port that was configured as 0 is the real one here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    pub mqtt: Option<SocketAddr>,
    pub mqtt_ws: Option<SocketAddr>,
    pub kafka: Option<SocketAddr>,
    pub amqp: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
}

/// A running broker. Dropping it stops it as [`shutdown`](Self::shutdown) does.
///
/// It installs no signal handler, logger or allocator; it logs through `tracing`.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// let mut config = tercet::Config::default();
/// config.data_dir = directory.path().into();
/// config.mqtt = Some("127.0.0.1:0".parse()?);
/// (config.kafka, config.amqp, config.http) = (None, None, None);
///
/// let broker = tercet::Broker::start(config)?;
/// assert_ne!(broker.addresses().mqtt.unwrap().port(), 0);
/// broker.shutdown()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Broker {
    addresses: Addresses,
    _admin: Option<Admin>,
    shards: Shards,
}

impl Broker {
    /// Recovers the data directory, and returns once clients can connect.
    pub fn start(config: Config) -> Result<Self, Error> {
        let limits = config.limits();
        let cores = count_cores(config.cores)?;
        let directory = DataDirectory::create(&config.data_dir)?;
        let bind = |name, address: Option<SocketAddr>| {
            address.map(|address| runtime::listen(name, address)).transpose()
        };
        let mut listeners = Vec::new();
        let mut serve = |name, address, protocol, transport| {
            let Some(socket) = bind(name, address)? else { return Ok::<_, StartError>(None) };
            let bound = socket.local_addr().ok();
            listeners.push(Service { protocol, transport, socket });
            Ok(bound)
        };
        let websocket = Transport::WebSocket(config.mqtt_ws_origins.into());
        let mqtt = serve("mqtt", config.mqtt, Origin::Mqtt, Transport::Plain)?;
        let mqtt_ws = serve("mqtt-ws", config.mqtt_ws, Origin::Mqtt, websocket)?;
        let kafka = serve("kafka", config.kafka, Origin::Kafka, Transport::Plain)?;
        let amqp = serve("amqp", config.amqp, Origin::Amqp, Transport::Plain)?;
        let http = bind("http", config.http)?;
        let addresses = Addresses {
            mqtt,
            mqtt_ws,
            kafka,
            amqp,
            http: http.as_ref().and_then(|http| http.local_addr().ok()),
        };

        let settings = Settings {
            cores,
            limits,
            sizes: Sizes::default(),
            sync: config.sync,
            sync_interval: config.sync_interval,
            kafka_advertised: config.kafka_advertised,
            sys_interval: config.sys_interval,
            seed: random_seed(),
        };
        let shards = Shards::start(settings, directory, listeners)?;
        let admin = http.map(|http| Admin::start(http, shards.control().clone())).transpose();
        Ok(Self {
            addresses,
            _admin: admin.map_err(StartError::kernel("start the HTTP server"))?,
            shards,
        })
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// A way to end [`wait`](Self::wait) from another thread.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.shards.control().clone())
    }

    /// Blocks until the broker is stopped, or fails.
    pub fn wait(mut self) -> Result<(), Error> {
        Ok(self.shards.join()?)
    }

    /// Closes every connection, syncs all that was accepted, and frees the ports and the directory.
    pub fn shutdown(self) -> Result<(), Error> {
        self.stopper().stop();
        self.wait()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

/// Tells a [`Broker`] to stop.
#[derive(Clone)]
pub struct Stopper(Control);

impl Stopper {
    /// Returns without waiting.
    pub fn stop(&self) {
        self.0.stop();
    }
}

impl fmt::Debug for Stopper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopper").finish_non_exhaustive()
    }
}

fn count_cores(wanted: Option<NonZeroUsize>) -> Result<usize, StartError> {
    let cpus = runtime::allowed_cpus().len().max(1);
    // This one heeds a container's CPU quota too.
    let usable = std::thread::available_parallelism().map_or(cpus, NonZeroUsize::get);
    let cores = wanted.map_or(usable.min(MAX_CORES), NonZeroUsize::get);
    if cores > MAX_CORES {
        return Err(StartError::TooManyCores(cores));
    } else if cores > cpus {
        tracing::warn!(
            "{cores} cores is more than the {cpus} CPUs allowed, so shards will share CPUs"
        );
    }
    Ok(cores)
}

/// The standard library keys each of its hashers from the system's random source.
fn random_seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
