//! Where the workers post what they have done, and find what to do next.

use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use mio::Waker;

use crate::ledger::{Terms, Totals};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Connect,
    Publish,
    /// The subscribers that were held back connect.
    ReadBack,
    Finish,
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Orders {
    pub phase: Phase,
    pub is_measuring: bool,
}

/// What one worker has done, or all of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub totals: Totals,
    /// Clients that have become ready.
    pub connected: usize,
    /// Every sender has sent all that it will.
    pub has_sent_all: bool,
    /// When the totals last changed.
    pub last_change: u64,
}

struct State {
    orders: Orders,
    tallies: Vec<Tally>,
    /// For each worker, senders of its whose messages another has seen delivered.
    relieved: Vec<Vec<usize>>,
    failure: Option<Error>,
}

impl State {
    fn sum(&self) -> Tally {
        let add = |a: Tally, b: Tally| Tally {
            totals: a.totals + b.totals,
            connected: a.connected + b.connected,
            has_sent_all: a.has_sent_all && b.has_sent_all,
            last_change: a.last_change.max(b.last_change),
        };
        self.tallies.iter().copied().reduce(add).unwrap_or_default()
    }
}

/// What ends each phase.
pub struct Goals {
    pub terms: Terms,
    /// The clients that connect before publishing begins.
    pub clients: usize,
    pub subscribe_after: bool,
}

impl Goals {
    /// Whether the broker owes nothing that it could give in this phase.
    pub fn is_settled(&self, phase: Phase, totals: Totals) -> bool {
        let may_wait = self.subscribe_after && phase == Phase::Publish;
        self.terms.unacknowledged(totals) == 0 && (may_wait || self.terms.undelivered(totals) == 0)
    }

    pub fn is_met(&self, phase: Phase, tally: &Tally) -> bool {
        match phase {
            Phase::Connect => tally.connected >= self.clients,
            _ => tally.has_sent_all && self.is_settled(phase, tally.totals),
        }
    }
}

pub struct Board {
    pub goals: Goals,
    state: Mutex<State>,
    is_worth_a_look: Condvar,
    wakers: Vec<Waker>,
    /// When publishing began.
    pub start: OnceLock<Instant>,
}

impl Board {
    pub fn new(goals: Goals, wakers: Vec<Waker>) -> Self {
        let state = Mutex::new(State {
            orders: Orders { phase: Phase::Connect, is_measuring: false },
            tallies: vec![Tally::default(); wakers.len()],
            relieved: vec![Vec::new(); wakers.len()],
            failure: None,
        });
        Self { goals, state, is_worth_a_look: Condvar::new(), wakers, start: OnceLock::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In nanoseconds since publishing began, and zero until then.
    #[inline]
    pub fn now(&self) -> u64 {
        self.start.get().map_or(0, |start| start.elapsed().as_nanos() as u64)
    }

    /// Ends a worker's turn. The senders that other workers have relieved go to `relieved`.
    pub fn post(&self, worker: usize, tally: Tally, relieved: &mut Vec<usize>) -> Orders {
        let mut state = self.state();
        relieved.append(&mut state.relieved[worker]);
        let phase = state.orders.phase;
        if std::mem::replace(&mut state.tallies[worker], tally) != tally
            && (tally.has_sent_all || phase == Phase::Connect)
            && self.goals.is_met(phase, &state.sum())
        {
            self.is_worth_a_look.notify_one();
        }
        state.orders
    }

    pub fn relieve(&self, worker: usize, senders: &mut Vec<usize>) -> Result<()> {
        let mut state = self.state();
        let was_told = !state.relieved[worker].is_empty();
        state.relieved[worker].append(senders);
        drop(state);
        if was_told { Ok(()) } else { Ok(self.wakers[worker].wake()?) }
    }

    pub fn fail(&self, error: Error) {
        self.state().failure.get_or_insert(error);
        self.is_worth_a_look.notify_one();
    }

    pub fn order(&self, phase: Phase, is_measuring: bool) {
        self.state().orders = Orders { phase, is_measuring };
        // One that is not woken finds the order at its next tick.
        self.wakers.iter().for_each(|waker| _ = waker.wake());
    }

    /// Returns the sum of the tallies once the phase's goal is met, or after `limit`.
    pub fn watch(&self, limit: Duration) -> Result<Tally> {
        let is_pending = |state: &mut State| {
            state.failure.is_none() && !self.goals.is_met(state.orders.phase, &state.sum())
        };
        let waited = self.is_worth_a_look.wait_timeout_while(self.state(), limit, is_pending);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.failure.take().map_or_else(|| Ok(state.sum()), Err)
    }
}
