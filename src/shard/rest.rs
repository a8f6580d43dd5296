//! Spares a turn the engine's upkeep while nothing but live messages passes through it.
//!
//! Asking each of the engine's parts whether something is due would cost a lone message more than its
//! own path does. So an engine that has been left alone for a few turns is put to rest until its
//! deadline, and any mutable use of it, but for the few calls here, wakes it.

use std::ops::{Deref, DerefMut};

use crate::auth::Check;
use crate::engine::{ConnectionId, Consumers, Engine, Note, Outcome, Token};
use crate::log::Submission;
use crate::mesh::Core;
use crate::message::Run;
use crate::time::{Instant, Now};

/// One part's work may make more for a part whose place in the turn has passed.
const TURNS_TO_SETTLE: u8 = 3;

#[derive(Clone, Copy)]
enum State {
    /// For so many more turns.
    Awake(u8),
    Resting {
        until: Option<Instant>,
    },
}

pub(super) struct Restful {
    state: State,
    engine: Engine,
}

impl Deref for Restful {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for Restful {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.wake();
        &mut self.engine
    }
}

impl Restful {
    pub fn new(engine: Engine) -> Self {
        Self { state: State::Awake(TURNS_TO_SETTLE), engine }
    }

    #[inline]
    fn wake(&mut self) {
        self.state = State::Awake(TURNS_TO_SETTLE);
    }

    #[inline]
    fn awake(&mut self) -> Option<&mut Engine> {
        matches!(self.state, State::Awake(_)).then_some(&mut self.engine)
    }

    #[inline]
    pub fn begin_turn(&mut self, now: Now) {
        if matches!(self.state, State::Awake(0)) {
            let is_watching = self.engine.watches_consumers();
            self.state = State::Resting {
                until: is_watching.then_some(Instant(0)).or(self.engine.deadline()),
            };
        }
        if matches!(self.state, State::Resting { until: Some(due) } if due <= now.instant) {
            self.wake();
        }
        self.engine.begin_turn(now);
    }

    #[inline]
    pub fn publish_run(
        &mut self,
        run: &mut Run<'_>,
        from: (ConnectionId, Token),
        budget: usize,
        consumers: &mut impl Consumers,
    ) -> Option<Outcome> {
        let taken = self.engine.publish_run(run, from, budget, consumers);
        if !taken.is_plain || self.engine.has_raised_events() || self.engine.watches_consumers() {
            self.wake();
        }
        taken.outcome
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        let is_awake = matches!(self.state, State::Awake(_));
        debug_assert!(is_awake || !self.engine.has_events());
        is_awake && self.engine.has_events()
    }

    #[inline]
    pub fn handle_note(&mut self, budget: usize, consumers: &mut impl Consumers) -> bool {
        let has_handled = self.awake().is_some_and(|engine| engine.handle_note(budget, consumers));
        if has_handled {
            self.wake();
        }
        has_handled
    }

    #[inline]
    pub fn run_due(&mut self, consumers: &mut impl Consumers) {
        self.awake().into_iter().for_each(|engine| engine.run_due(consumers));
    }

    #[inline]
    pub fn end_turn(&mut self) {
        match &mut self.state {
            State::Awake(turns) => {
                *turns = turns.saturating_sub(1);
                self.engine.end_turn();
            }
            State::Resting { .. } => self.engine.seal_parcels(),
        }
    }

    #[inline]
    pub fn poll_note(&mut self) -> Option<(Core, Note)> {
        self.engine.poll_note()
    }

    #[inline]
    pub fn poll_file(&mut self, now: Instant) -> Option<Submission> {
        self.awake()?.store().disk().poll(now)
    }

    #[inline]
    pub fn poll_check(&mut self) -> Option<(ConnectionId, Token, Box<Check>)> {
        self.awake()?.poll_check()
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Awake(_) => self.engine.deadline(),
            State::Resting { until } => until,
        }
    }
}
