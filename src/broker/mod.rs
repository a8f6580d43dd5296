//! Starts and stops a broker inside this process.

mod builder;
mod certificates;
mod declared;
mod exposure;
mod listeners;
mod reload;
mod resources;

use std::fmt;

use std::sync::Mutex;

pub use builder::Builder;
use certificates::Certificates;
use listeners::Bound;
pub use listeners::{Addresses, Listening};
use reload::Live;

use crate::admin::Admin;
use crate::auth::Identity;
use crate::authority::{Authority, Methods};
use crate::client::{self, AsyncClient, Client};
use crate::config::{Config, ConfigError};
use crate::log::Sizes;
use crate::mesh::Core;
use crate::runtime::{DataDirectory, Gate, Shards, StartError, Waiting};
use crate::shard::{Command, Settings};

/// Why a broker could not start or reload, or stopped. It displays as one line, with the fix if there is one.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Fault);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Start(StartError),
    #[error(transparent)]
    Config(ConfigError),
    #[error("cannot make the {what} {name:?} as it is declared: {reason}")]
    Undeclared { what: &'static str, name: String, reason: String },
    #[error("the broker has stopped")]
    Stopped,
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        Self(Fault::Start(error))
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self(Fault::Config(error))
    }
}

/// A running broker, which threads can share. Dropping it stops it as [`shutdown`](Self::shutdown) does.
///
/// It installs no signal handler, logger or allocator; it logs through `tracing`.
///
/// ```
/// use tercet::client::{Qos, Subscription};
/// use tercet::{Broker, Message};
///
/// # let directory = tempfile::tempdir()?;
/// let broker = Broker::builder().data_dir(directory.path()).cores(1).start()?;
/// let client = broker.client()?;
/// client.subscribe(Subscription::new("sensors/#", Qos::AtLeastOnce))?;
/// client.publish(Message::new("sensors/hall", "21.5", Qos::AtLeastOnce))?;
/// assert_eq!(client.recv()?.payload, "21.5");
/// broker.shutdown()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Broker {
    listening: Vec<Listening>,
    _admin: Option<Admin>,
    shards: Shards,
    /// Dropped last, since its threads end only once nothing above can give them work.
    live: Mutex<Live>,
}

impl Broker {
    /// Has the default settings, but no listener until one is set.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Recovers the data directory, and returns once clients can connect.
    pub fn start(config: Config) -> Result<Self, Error> {
        Self::builder().config(config).start()
    }

    /// Finds what a start would find wrong with `config`, short of its ports and its data directory.
    pub fn check(config: &Config) -> Result<(), Error> {
        resources::check(config)?;
        for planned in listeners::plan(config, &Certificates::read(config, 0)?)? {
            planned.resolve()?;
        }
        config.access(false)?;
        Methods::read(config)?;
        Ok(declared::check(config)?)
    }

    fn launch(Builder { config, hook, .. }: Builder) -> Result<Self, Error> {
        let (cores, memory) = resources::allot(&config)?;
        declared::check(&config)?;
        let planned = listeners::plan(&config, &Certificates::read(&config, 0)?)?;
        let (access, methods) = (config.access(hook.is_some())?.into(), Methods::read(&config)?);
        let directory = DataDirectory::create(&config.data_dir)?;
        let Bound { listening, transports, services, http } = listeners::bind(planned)?;
        let gate = Gate::default();
        gate.set_limits(config.max_connections, config.max_connections_per_address);
        let settings = Settings {
            cores,
            limits: config.limits(memory, cores),
            sizes: Sizes::within(memory / cores / 4),
            payloads: Default::default(),
            sync: config.sync,
            sync_interval: config.sync_interval,
            sys_interval: config.sys_interval,
            access,
            seed: random_seed(),
        };
        let (authority, checker) =
            Authority::start(methods, hook).map_err(StartError::kernel("start a thread"))?;
        let waiting = Waiting { spin_time: config.spin_time, gather_time: config.gather_time };
        let shards = Shards::start(
            (settings, waiting),
            directory,
            services,
            (gate.clone(), checker.clone()),
        )?;
        let control = shards.control();
        // Before any client, whose first message a declared stream must not miss.
        let opened = (control.ask(Core(0), Command::Policy).ok_or(Fault::Stopped.into()))
            .and_then(|policy| Ok(exposure::check(&listening, &config, &policy)?))
            .and_then(|()| declared::apply(&config, control))
            .and_then(|()| Ok(control.ask(Core(0), Command::Accept).ok_or(Fault::Stopped)?));
        if let Err(error) = opened {
            control.stop();
            return shards.join().map_err(Error::from).and(Err(error));
        }
        let admin = (!http.is_empty()).then(|| {
            Admin::start(
                http,
                config.http_hosts.clone(),
                (control.clone(), checker),
                shards.http_limit,
            )
        });
        Ok(Self {
            listening,
            live: Mutex::new(Live { config, memory, edition: 0, gate, transports, authority }),
            _admin: admin.transpose().map_err(StartError::kernel("start the HTTP server"))?,
            shards,
        })
    }

    pub fn addresses(&self) -> Addresses {
        Addresses::first_of(&self.listening)
    }

    pub fn listeners(&self) -> &[Listening] {
        &self.listening
    }

    /// Its configuration, to change and [`reload`](Self::reload).
    pub fn config(&self) -> Config {
        self.live.lock().unwrap_or_else(std::sync::PoisonError::into_inner).config.clone()
    }

    /// A client within this process, which needs no listener and no login.
    pub fn client(&self) -> Result<Client, client::Error> {
        Client::connect(self.client_options())
    }

    /// The same for tokio.
    pub async fn async_client(&self) -> Result<AsyncClient, client::Error> {
        AsyncClient::connect(self.client_options()).await
    }

    /// What those connect with, for one that needs more, such as a stored session.
    pub fn client_options(&self) -> client::Options {
        client::Options::in_process(self.shards.control().clone(), Identity::in_process())
    }

    /// Tells it to stop, and returns without waiting.
    pub fn stop(&self) {
        self.shards.control().stop();
    }

    /// Blocks until the broker is stopped, or fails. Only the first caller is told of a failure.
    pub fn wait(&self) -> Result<(), Error> {
        Ok(self.shards.join()?)
    }

    /// Closes every connection, syncs all that was accepted, and frees the ports and the directory.
    pub fn shutdown(self) -> Result<(), Error> {
        self.stop();
        self.wait()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("listeners", &self.listening).finish_non_exhaustive()
    }
}

/// The standard library keys each of its hashers from the system's random source.
fn random_seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
