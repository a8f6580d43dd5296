//! `tercet serve`: runs a broker until SIGINT or SIGTERM, and reloads it on SIGHUP.

use std::io::{self, Write};
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tercet::{Broker, Config, Listening};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::config::Sources;
use super::{Failure, logging, systemd};

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    sources: Sources,
}

impl Serve {
    pub fn run(self) -> Result<(), Failure> {
        let mut warnings = Vec::new();
        let config = self.sources.load(|warning| warnings.push(warning));
        let _logging = logging::start(config.as_ref().unwrap_or(&Config::default()))?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        raise_soft_limits();
        // Caught from here on, so that a signal during recovery is acted on after it.
        let signals = Signals::catch()?;
        let broker = &Broker::start(config?)?;
        let (ended, has_ended) = oneshot::channel();
        thread::scope(|scope| {
            let follow = || signals.follow(broker, || self.reload(broker), has_ended);
            thread::Builder::new().name("tercet-signals".into()).spawn_scoped(scope, follow)?;
            // A broker whose output is closed still serves.
            announce(broker).ok();
            systemd::notify("READY=1");
            let result = broker.wait();
            ended.send(()).ok();
            Ok(result?)
        })
    }

    fn load(&self) -> Result<Config, Failure> {
        self.sources.load(|warning| tracing::warn!("{warning}"))
    }

    fn reload(&self, broker: &Broker) {
        if let Err(error) = self.load().and_then(|config| Ok(broker.reload(config)?)) {
            tracing::error!("the reload failed, and the broker goes on: {error}");
        }
    }
}

struct Signals {
    runtime: Runtime,
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let [interrupt, terminate, hangup] = {
            let _entered = runtime.enter();
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal)
        };
        Ok(Self { runtime, interrupt: interrupt?, terminate: terminate?, hangup: hangup? })
    }

    fn follow(mut self, broker: &Broker, reload: impl Fn(), mut has_ended: oneshot::Receiver<()>) {
        self.runtime.block_on(async {
            loop {
                tokio::select! {
                    _ = self.hangup.recv() => reload(),
                    _ = self.interrupt.recv() => break,
                    _ = self.terminate.recv() => break,
                    _ = &mut has_ended => return,
                }
            }
            tracing::info!("stopping");
            systemd::notify("STOPPING=1");
            broker.stop();
        });
    }
}

/// Lifts the limits on open files and locked memory as far as the process may by itself.
pub fn raise_soft_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        setrlimit(resource, Rlimit { current: maximum, maximum }).ok();
    }
}

fn announce(broker: &Broker) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for &Listening { name, address, tls, proxy, .. } in broker.listeners() {
        let name =
            [name, if proxy { "-proxy" } else { "" }, if tls { "-tls" } else { "" }].concat();
        writeln!(out, "{name:<6} {address}")?;
        if !address.ip().is_loopback() {
            tracing::warn!("{name} listens beyond loopback, and lets in anyone who can reach it");
        }
    }
    writeln!(out, "ready")
}
