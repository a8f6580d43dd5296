//! The machine as the application and its driver share it, and how each wakes the other.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::machine::Machine;
use super::{Error, Options, Version};

pub struct State {
    pub machine: Machine,
    /// The driver has let go of the socket and the session file.
    pub finished: bool,
    /// The driver has nothing to do until it is woken.
    pub asleep: bool,
}

impl State {
    /// How the client ended, once it has.
    pub fn poll_finished(&self) -> Option<Result<(), Error>> {
        match self.machine.cause().filter(|_| self.finished)? {
            Error::Closed => Some(Ok(())),
            error => Some(Err(error.clone())),
        }
    }

    /// A failure is given only once the session file is free for the next attempt.
    pub fn poll_connected(&self) -> Option<Result<(), Error>> {
        self.machine.poll_connected().filter(|outcome| outcome.is_ok() || self.finished)
    }
}

pub struct Shared {
    pub version: Version,
    state: Mutex<State>,
    wake_driver: Box<dyn Fn() + Send + Sync>,
    changed: Condvar,
    #[cfg(feature = "client-tokio")]
    changed_for_tasks: tokio::sync::Notify,
}

impl Shared {
    pub fn new(
        options: &Options,
        wake_driver: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let machine = Machine::new(options.clone())?;
        Ok(Self {
            version: options.version,
            state: Mutex::new(State { machine, finished: false, asleep: false }),
            wake_driver: Box::new(wake_driver),
            changed: Condvar::new(),
            #[cfg(feature = "client-tokio")]
            changed_for_tasks: tokio::sync::Notify::new(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has every waiting caller look again.
    pub fn announce(&self) {
        self.changed.notify_all();
        #[cfg(feature = "client-tokio")]
        self.changed_for_tasks.notify_waiters();
    }

    fn nudge(&self, state: &mut State) {
        if std::mem::take(&mut state.asleep) {
            (self.wake_driver)();
        }
    }

    pub fn acknowledge(&self) -> Result<(), Error> {
        let mut state = self.lock();
        state.machine.acknowledge();
        self.nudge(&mut state);
        state.machine.cause().cloned().map_or(Ok(()), Err)
    }

    pub fn close(&self) {
        let mut state = self.lock();
        state.machine.close(Instant::now());
        self.nudge(&mut state);
        self.announce();
    }

    /// Blocks until `poll` gives something, or the time is up.
    pub fn wait_for<T>(
        &self,
        timeout: Duration,
        mut poll: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut found = None;
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, |state| {
            found = poll(state);
            found.is_none()
        });
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if found.is_some() {
            self.nudge(&mut state);
        }
        found
    }

    pub fn wait<T>(&self, mut poll: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            if let Some(found) = self.wait_for(Duration::MAX, &mut poll) {
                return found;
            }
        }
    }

    /// What `poll` takes is returned with no await between, so cancelling loses nothing.
    #[cfg(feature = "client-tokio")]
    pub async fn until<T>(&self, mut poll: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            // Made before the look, so that it hears of any change after it.
            let changed = self.changed_for_tasks.notified();
            {
                let mut state = self.lock();
                if let Some(found) = poll(&mut state) {
                    self.nudge(&mut state);
                    return found;
                }
            }
            changed.await;
        }
    }
}
