//! Carries out one load: workers drive the connections, and the calling thread conducts.

mod board;
mod clients;
mod conductor;
mod pace;
mod progress;
mod seating;
mod timer;
mod worker;

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use board::{Board, Goals, Phase};
use conductor::Conductor;
pub use conductor::Measurement;
use mio::{Poll, Waker};
use seating::{Seat, Seating};
pub use worker::Effort;
use worker::{WAKER, Work, Worker};

use crate::Result;
use crate::ledger::{Book, Faults, Intervals, Totals};
use crate::load::Load;
use crate::process::Process;
use crate::protocol::Dialer;
use crate::schedule::Schedule;

/// What is looked at besides the messages.
pub struct Watch {
    pub broker: Option<Process>,
    pub shows_progress: bool,
}

pub struct Outcome {
    /// Of the whole run, with its warm-up.
    pub totals: Totals,
    pub faults: Faults,
    pub latencies: Intervals,
    /// Of the thread that worked hardest.
    pub effort: Effort,
    pub measurement: Measurement,
}

/// What all threads share.
struct Stage<'a> {
    load: &'a Load,
    dialer: Dialer<'a>,
    schedule: Schedule,
    book: Book,
    board: Board,
    /// The worker of each sender.
    homes: Vec<usize>,
    has_window: bool,
}

pub fn run(load: &Load, watch: &Watch) -> Result<Outcome> {
    let dialer = Dialer::prepare(load)?;
    let seating = Seating::new(load, &dialer)?;
    let clients = seating.first_connections(load);
    let Seating { book, seats, homes } = seating;
    let polls = seats.iter().map(|_| Poll::new()).collect::<Result<Vec<_>, _>>()?;
    let wakers = polls.iter().map(|poll| Waker::new(poll.registry(), WAKER));
    let goals = Goals { terms: book.terms, clients, subscribe_after: load.subscribe_after };
    let stage = &Stage {
        load,
        dialer,
        schedule: Schedule::new(load, book.senders()),
        book,
        board: Board::new(goals, wakers.collect::<Result<_, _>>()?),
        homes,
        has_window: load.window().is_some(),
    };
    let conductor = Conductor::new(stage, watch)?;
    let (measurement, works) = thread::scope(|scope| {
        let workers = polls.into_iter().zip(seats).enumerate();
        let workers: Vec<_> = workers
            .map(|(number, (poll, seats))| scope.spawn(move || work(stage, number, poll, seats)))
            .collect();
        let measurement = conductor.conduct();
        stage.board.order(if measurement.is_ok() { Phase::Finish } else { Phase::Abort }, false);
        let works = workers.into_iter().filter_map(|worker| worker.join().ok().flatten());
        (measurement, works.collect::<Vec<_>>())
    });
    let outcome = measurement.and_then(|measurement| {
        Ok(sum_up(stage, measurement, works, stage.board.watch(Duration::ZERO)?.totals))
    });
    // After a failure the broker may be gone, and then that failure is the one to tell.
    let cleaned = stage.dialer.clean_up();
    outcome.and_then(|outcome| cleaned.map(|()| outcome))
}

/// A failure goes to the board, so that the conductor stops the other workers.
fn work(stage: &Stage<'_>, number: usize, poll: Poll, seats: Vec<Seat>) -> Option<Work> {
    let work = AssertUnwindSafe(|| Worker::new(stage, number, poll, seats)?.work());
    let work = panic::catch_unwind(work).unwrap_or_else(|_| Err("a thread panicked".into()));
    work.map_err(|error| stage.board.fail(error)).ok()
}

fn sum_up(
    stage: &Stage<'_>,
    measurement: Measurement,
    works: Vec<Work>,
    totals: Totals,
) -> Outcome {
    let terms = stage.book.terms;
    let (lost, unacknowledged) = (terms.undelivered(totals), terms.unacknowledged(totals));
    let mut faults = Faults { lost, unacknowledged, ..Faults::default() };
    let (mut latencies, mut effort) = (Intervals::default(), Effort::default());
    for work in works {
        faults = faults + work.faults;
        latencies.merge(work.latencies);
        effort.cpu = effort.cpu.max(work.effort.cpu);
        effort.busy = effort.busy.max(work.effort.busy);
    }
    Outcome { totals, faults, latencies, effort, measurement }
}
