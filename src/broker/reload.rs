//! Gives a running broker a new configuration. All of it is checked before any of it is used.

use std::sync::Arc;

use super::certificates::Certificates;
use super::{Broker, Error, Fault, declared, listeners};
use crate::auth::Policy;
use crate::authority::{Authority, Methods};
use crate::config::{Config, ConfigError};
use crate::engine::Request;
use crate::engine::access::AccessRequest;
use crate::mesh::Core;
use crate::runtime::{Gate, LiveTransport, StartError};
use crate::shard::{Command, Reloaded};

/// What a reload replaces.
pub(super) struct Live {
    pub config: Config,
    /// The budget, which only a restart changes.
    pub memory: usize,
    /// Counts the reloads.
    pub edition: u32,
    pub gate: Gate,
    pub authority: Authority,
    /// In the order of the listeners' plan.
    pub transports: Vec<LiveTransport>,
}

impl Broker {
    /// Takes up `config` without dropping a connection, and reads the TLS files again.
    ///
    /// Settings that only a restart can change keep their values. Those that differ are logged and
    /// returned. If `config` is not valid, nothing changes. Declared streams and queues come last, and
    /// one that a full disk or a limit refuses is an error that leaves the rest in force.
    pub fn reload(&self, mut config: Config) -> Result<Vec<&'static str>, Error> {
        let mut live = self.live.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        // As the next start would, so that the file which passes now does not fail then.
        Self::check(&config)?;
        let needs_restart = config.keep_fixed_settings(&live.config);
        let certificates = Certificates::read(&config, live.edition + 1)?;
        let planned = listeners::plan(&config, &certificates)?;

        let access: Arc<_> = config.access(live.authority.has_hook())?.into();
        let control = self.shards.control();
        let old = control.ask(Core(0), Command::Policy).ok_or(Fault::Stopped)?;
        if old.has_rules()
            && !(Policy { declared: access.clone(), stored: old.stored.clone() }).has_rules()
        {
            let reason = "no rule would be left, which would allow everything; if that is meant, restart the broker";
            return Err(ConfigError::new(reason).into());
        }

        live.authority
            .set(Methods::read(&config)?)
            .map_err(StartError::kernel("start a thread"))?;
        live.edition += 1;
        for (transport, planned) in live.transports.iter().zip(planned) {
            transport.set(planned.transport);
        }
        live.gate.set_limits(config.max_connections, config.max_connections_per_address);
        let reloaded = Reloaded {
            limits: config.limits(live.memory, control.cores()),
            revocations: certificates.revocations,
        };
        for core in Core::all(control.cores()) {
            let reload = |done| Command::Reload(Box::new(reloaded.clone()), done);
            control.ask(core, reload).ok_or(Fault::Stopped)?;
        }
        let declare = Request::Access(AccessRequest::Declare(access));
        control.ask(Core(0), |answer| Command::Ask(declare, answer)).ok_or(Fault::Stopped)?;
        live.config = config;
        if !needs_restart.is_empty() {
            tracing::warn!("only a restart changes {}", needs_restart.join(", "));
        }
        declared::apply(&live.config, control)?;
        tracing::info!("the configuration is reloaded");
        Ok(needs_restart)
    }
}
