//! Gathers what a program says about the broker that it embeds.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Broker, Error};
use crate::auth::{Login, Rule, User};
use crate::authority::{Decision, Hook};
use crate::config::{Config, ConfigError};

/// From [`Broker::builder`]. The first mistake in what it is given is the error of [`start`](Self::start).
#[derive(Debug)]
#[must_use]
pub struct Builder {
    pub(super) config: Config,
    pub(super) hook: Option<Hook>,
    error: Option<ConfigError>,
}

impl Builder {
    pub(super) fn new() -> Self {
        let mut config = Config::default();
        for listeners in [&mut config.mqtt, &mut config.kafka, &mut config.amqp, &mut config.http] {
            listeners.clear();
        }
        Self { config, hook: None, error: None }
    }

    /// Replaces all the settings, the listeners too.
    pub fn config(mut self, config: Config) -> Self {
        self.config = config;
        self
    }

    pub fn data_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.config.data_dir = directory.into();
        self
    }

    /// Each is a thread that is pinned to a CPU. Unless set, there is one for each CPU.
    pub fn cores(self, cores: usize) -> Self {
        self.set("cores", &cores.to_string())
    }

    /// Any setting, as its flag would have it: `set("mqtt", "127.0.0.1:1883")`.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.error = self.error.or(self.config.set(name, value).err());
        self
    }

    /// The text of a configuration file, which can also declare streams and queues.
    pub fn toml(mut self, text: &str) -> Self {
        self.error = self.error.or(self.config.read_toml(text.as_bytes(), "").err());
        self
    }

    pub fn user(mut self, user: User) -> Self {
        self.config.add_user(user);
        self
    }

    pub fn rule(mut self, rule: Rule) -> Self {
        self.config.add_rule(rule);
        self
    }

    /// Decides on each password that is no token, and is not for a user who has one.
    ///
    /// It is called on up to 16 threads of the broker's, and may block. A shutdown waits for it.
    pub fn authenticate(
        mut self,
        hook: impl Fn(&Login) -> Decision + Send + Sync + 'static,
    ) -> Self {
        self.hook = Some(Hook(Arc::new(hook)));
        self
    }

    /// Recovers the data directory, and returns once clients can connect.
    pub fn start(mut self) -> Result<Broker, Error> {
        match self.error.take() {
            Some(error) => Err(error.into()),
            None => Broker::launch(self),
        }
    }
}
