//! Checks passwords, on threads of its own: against a hash, a token's key, the embedding program's
//! hook, or the operator's HTTP service.
//!
//! Hashing takes a CPU and asking takes time, so each has its own threads and its own bounded queue.

mod service;
mod token;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread::{self, JoinHandle};

use crossbeam::channel::{self, Receiver, Sender};

use self::service::Service;
use self::token::Tokens;
use crate::auth::{Check, Identity, Login, LoginError, Proof, Verified};
use crate::config::{Config, ConfigError};
use crate::runtime::Checker;
use crate::shard::Answer;

const MOST_WAITING: usize = 32_768;
const MOST_HASHING_THREADS: usize = 8;
const ASKING_THREADS: usize = 16;
/// The shards come first, but a flood of traffic must not stop logins.
const NICENESS: i32 = 5;

/// What a hook for authentication makes of a [`Login`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// As the user that it names.
    Allow,
    /// As this user, as when the password is a key that tells who the client is.
    AllowAs(String),
    Deny,
    /// The client is told to try again.
    Unavailable,
}

/// The embedding program's own check.
#[derive(Clone)]
pub struct Hook(pub Arc<dyn Fn(&Login) -> Decision + Send + Sync>);

impl std::fmt::Debug for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Hook")
    }
}

/// Those that the configuration gives.
#[derive(Default)]
pub struct Methods {
    tokens: Option<Tokens>,
    service: Option<Service>,
}

impl Methods {
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self { tokens: Tokens::read(config)?, service: Service::read(config)? })
    }
}

struct Shared {
    methods: RwLock<Arc<Methods>>,
    hook: Option<Hook>,
}

type Job = (Box<Check>, Answer<Verified>);

/// Dropping it waits for its threads, which end once every [`Checker`] is dropped.
pub struct Authority {
    shared: Arc<Shared>,
    to_ask: Receiver<Job>,
    threads: Vec<JoinHandle<()>>,
    is_asking: bool,
}

impl Authority {
    pub fn start(methods: Methods, hook: Option<Hook>) -> io::Result<(Self, Checker)> {
        let (hash, to_hash) = channel::bounded::<Job>(MOST_WAITING);
        let (ask, to_ask) = channel::bounded(MOST_WAITING);
        let shared = Arc::new(Shared { methods: RwLock::default(), hook });
        let mut authority = Self { shared, to_ask, threads: Vec::new(), is_asking: false };
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        // After `authority`, so that a failure drops these first and its threads can end.
        let (hash, ask) = (hash, ask);
        for _ in 0..(cpus / 2).clamp(1, MOST_HASHING_THREADS) {
            let ask = ask.clone();
            authority
                .spawn("tercet-hash", to_hash.clone(), move |shared, job| shared.sort(job, &ask))?;
        }
        authority.set(methods)?;
        Ok((authority, Arc::new(move |check, answer| hash.try_send((check, answer)).is_ok())))
    }

    pub fn set(&mut self, methods: Methods) -> io::Result<()> {
        if (methods.service.is_some() || self.shared.hook.is_some()) && !self.is_asking {
            for _ in 0..ASKING_THREADS {
                let ask = |shared: &Shared, (check, answer): Job| answer(shared.ask(&check));
                self.spawn("tercet-login", self.to_ask.clone(), ask)?;
            }
            self.is_asking = true;
        }
        *self.shared.methods.write().unwrap_or_else(PoisonError::into_inner) = methods.into();
        Ok(())
    }

    pub fn has_hook(&self) -> bool {
        self.shared.hook.is_some()
    }

    fn spawn(
        &mut self,
        name: &str,
        jobs: Receiver<Job>,
        work: impl Fn(&Shared, Job) + Send + 'static,
    ) -> io::Result<()> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            // On Linux this holds for the thread alone.
            rustix::process::nice(NICENESS).ok();
            jobs.iter().filter(|(check, _)| check.is_wanted()).for_each(|job| work(&shared, job));
        });
        self.threads.push(thread?);
        Ok(())
    }
}

impl Drop for Authority {
    fn drop(&mut self) {
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn methods(&self) -> Arc<Methods> {
        self.methods.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A user who has a password here is never taken to anyone else, so a wrong one goes nowhere.
    fn sort(&self, (check, answer): Job, ask: &Sender<Job>) {
        let methods = self.methods();
        match &methods.tokens {
            Some(tokens) if token::is_one(&check.login.password) => {
                answer(tokens.verify(&check.login.password))
            }
            _ if check.has_hash() || (self.hook.is_none() && methods.service.is_none()) => {
                answer(check.by_hash())
            }
            _ => ask
                .try_send((check, answer))
                .unwrap_or_else(|full| full.into_inner().1(Err(LoginError::busy()))),
        }
    }

    /// The service is asked about those whom the hook denies.
    fn ask(&self, check: &Check) -> Verified {
        let (login, mut decision) = (&check.login, Decision::Deny);
        if let Some(Hook(hook)) = &self.hook {
            decision =
                catch_unwind(AssertUnwindSafe(|| hook(login))).unwrap_or(Decision::Unavailable);
        }
        if let (Decision::Deny, Some(service)) = (&decision, &self.methods().service) {
            decision = service.ask(login)?;
        }
        match decision {
            Decision::Allow => Identity::named(&login.user, Proof::Vouched),
            Decision::AllowAs(user) => Identity::named(&user, Proof::Vouched),
            Decision::Deny => Err(check.refusal("is denied by the hook or the login service")),
            Decision::Unavailable => {
                Err(LoginError::Unavailable("the hook could not decide".into()))
            }
        }
    }
}
