//! The broker that the load generator starts for itself, once an endpoint asks for it.

use std::net::SocketAddr;
use std::thread;

use tempfile::TempDir;
use tercet::Broker;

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
    let broker = Broker::builder().data_dir(directory.path());
    let broker = broker.set("mqtt", "0").set("kafka", "0").set("amqp", "0");
    // One CPU is left for the load.
    let cpus = thread::available_parallelism()?.get();
    Ok((broker.cores((cpus - 1).max(1)).start()?, directory))
}
