//! The broker that the load generator starts for itself, once an endpoint asks for it.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::thread;

use tempfile::TempDir;
use tercet::{Broker, Config};

use crate::Result;
use crate::endpoint::Protocol;

#[derive(Default)]
pub struct OwnBroker {
    /// The broker comes first, so that it is dropped before its directory.
    running: Option<(Broker, TempDir)>,
}

impl OwnBroker {
    pub fn address(&mut self, protocol: Protocol) -> Result<SocketAddr> {
        let (broker, _) = match &self.running {
            Some(running) => running,
            None => self.running.insert(start()?),
        };
        let addresses = broker.addresses();
        let address = match protocol {
            Protocol::Mqtt | Protocol::Mqtt5 => addresses.mqtt,
            Protocol::Kafka => addresses.kafka,
            Protocol::Amqp => addresses.amqp,
        };
        Ok(address.ok_or_else(|| format!("the broker has no {protocol} listener"))?)
    }

    pub fn stop(self) -> Result<()> {
        if let Some((broker, directory)) = self.running {
            broker.shutdown()?;
            directory.close()?;
        }
        Ok(())
    }
}

fn start() -> Result<(Broker, TempDir)> {
    let directory = TempDir::with_prefix("tercet-loadgen-")?;
    let any_port = Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
    let mut config = Config::default();
    config.data_dir = directory.path().into();
    (config.mqtt, config.kafka, config.amqp, config.http) = (any_port, any_port, any_port, None);
    // One CPU is left for the load.
    let cpus = thread::available_parallelism()?.get();
    config.cores = NonZeroUsize::new(cpus - 1).or(Some(NonZeroUsize::MIN));
    Ok((Broker::start(config)?, directory))
}
