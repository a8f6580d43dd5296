//! The event loop of one thread.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};
use rustix::time::{ClockId, clock_gettime};

use super::Stage;
use super::board::{Orders, Phase, Tally};
use super::clients::Clients;
use super::seating::Seat;
use super::timer::Timer;
use crate::Result;
use crate::ledger::{Faults, Intervals};

pub const WAKER: Token = Token(usize::MAX);
const TIMER: Token = Token(usize::MAX - 1);
/// Clients with a heartbeat get a turn this often at least.
const TICK: Duration = Duration::from_millis(250);
const SERVED_BETWEEN_READS: usize = 16;
/// How long a duplicate of the last message is waited for.
const LINGER: Duration = Duration::from_millis(50);
/// How long the broker is given to answer the clients' farewells.
const FAREWELL: Duration = Duration::from_secs(2);

/// How hard a thread worked while the load was measured, as shares of that time.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub cpu: f64,
    /// Not waiting for the broker or the clock, whether or not it had a CPU.
    pub busy: f64,
}

pub struct Work {
    pub faults: Faults,
    pub latencies: Intervals,
    pub effort: Effort,
}

/// A thread's clocks.
struct Reading {
    at: Instant,
    cpu: Duration,
    waited: Duration,
}

pub struct Worker<'a> {
    stage: &'a Stage<'a>,
    number: usize,
    poll: Poll,
    events: Events,
    timer: Timer,
    clients: Clients<'a>,
    orders: Orders,
    has_new_orders: bool,
    tally: Tally,
    /// How many of all senders' messages were released at the last turn.
    released: u64,
    ticked: Instant,
    waited: Duration,
    measured_from: Option<Reading>,
    effort: Effort,
    /// Buffers for lists of slots or senders, and for the senders of each other worker.
    list: Vec<usize>,
    for_others: Vec<Vec<usize>>,
}

impl<'a> Worker<'a> {
    pub fn new(stage: &'a Stage<'a>, number: usize, poll: Poll, seats: Vec<Seat>) -> Result<Self> {
        Ok(Self {
            stage,
            number,
            timer: Timer::new(poll.registry(), TIMER)?,
            clients: Clients::new(stage, poll.registry().try_clone()?, seats),
            poll,
            events: Events::with_capacity(1024),
            orders: Orders { phase: Phase::Connect, is_measuring: false },
            has_new_orders: false,
            tally: Tally::default(),
            released: 0,
            ticked: Instant::now(),
            waited: Duration::ZERO,
            measured_from: None,
            effort: Effort::default(),
            list: Vec::new(),
            for_others: vec![Vec::new(); stage.load.threads],
        })
    }

    pub fn work(mut self) -> Result<Work> {
        while self.orders.phase < Phase::Finish {
            self.clients.dial_some()?;
            let next_change = self.release();
            self.post();
            if self.orders.phase < Phase::Finish {
                self.turn(next_change)?;
            }
        }
        if self.orders.phase == Phase::Finish {
            self.turn_while(LINGER, |_| true)?;
            self.post();
            self.clients.leave();
            self.turn_while(FAREWELL, |clients| clients.open > 0)?;
        }
        let (ledger, effort) = (self.clients.ledger, self.effort);
        Ok(Work { faults: ledger.faults, latencies: ledger.into_latencies(), effort })
    }

    fn turn_while(&mut self, limit: Duration, is_pending: fn(&Clients<'_>) -> bool) -> Result<()> {
        let until = Instant::now() + limit;
        while Instant::now() < until && is_pending(&self.clients) {
            self.turn(Some(until))?;
        }
        Ok(())
    }

    /// Calls the senders whose messages have come due, and returns when more will.
    fn release(&mut self) -> Option<Instant> {
        let Stage { board, schedule, book, .. } = self.stage;
        let (start, now) =
            (*board.start.get().filter(|_| self.clients.is_publishing)?, board.now());
        let earlier = std::mem::replace(&mut self.released, schedule.released(now));
        // It falls when a warm-up ends, and then each sender has its count to begin.
        let newly_due = if self.released < earlier { 0..u64::MAX } else { earlier..self.released };
        for number in newly_due.take(book.senders()) {
            self.clients.call_sender((number % book.senders() as u64) as usize);
        }
        if self.tally.totals != self.clients.ledger.totals {
            self.tally.last_change = now;
        }
        self.tally.has_sent_all = self.clients.have_sent_all(now);
        schedule.next_change(now, &self.clients.senders).map(|at| start + Duration::from_nanos(at))
    }

    /// Posts its tally, and takes up any new orders.
    fn post(&mut self) {
        self.tally.totals = self.clients.ledger.totals;
        self.tally.connected = self.clients.connected;
        self.list.clear();
        let orders = self.stage.board.post(self.number, self.tally, &mut self.list);
        self.list.iter().for_each(|&sender| _ = self.clients.call_sender(sender));
        if std::mem::replace(&mut self.orders, orders) == orders {
            return;
        }
        self.clients.is_publishing = matches!(orders.phase, Phase::Publish | Phase::ReadBack);
        if orders.phase == Phase::ReadBack {
            self.clients.release_readers();
        }
        let cpu = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        let reading = Reading { at: Instant::now(), cpu, waited: self.waited };
        if orders.is_measuring {
            self.measured_from.get_or_insert(reading);
        } else if let Some(from) = self.measured_from.take() {
            let share = |time: Duration| time.div_duration_f64(reading.at - from.at).min(1.0);
            let busy = 1.0 - share(reading.waited - from.waited);
            self.effort = Effort { cpu: share(reading.cpu - from.cpu), busy };
        }
        self.has_new_orders = true;
    }

    /// Waits for something to do, and serves each connection that has some once.
    fn turn(&mut self, limit: Option<Instant>) -> Result<()> {
        self.wait(limit)?;
        self.events.iter().for_each(|event| self.clients.notice(event));
        self.clients.agenda.take(&mut self.list);
        for served in 1..=self.list.len() {
            self.clients.serve(self.list[served - 1])?;
            if !self.stage.has_window && served % SERVED_BETWEEN_READS == 0 {
                self.serve_readers()?;
            }
        }
        if self.stage.has_window {
            self.call_relieved()?;
        }
        Ok(())
    }

    /// Out of turn, or else latency would include the time that a round of all the senders takes.
    fn serve_readers(&mut self) -> Result<()> {
        self.poll(Duration::ZERO)?;
        self.events.iter().try_for_each(|event| {
            self.clients.notice(event);
            self.clients.serve_if_reader(event.token().0)
        })
    }

    fn call_relieved(&mut self) -> Result<()> {
        self.clients.ledger.relieved.take(&mut self.list);
        for &sender in &self.list {
            if !self.clients.call_sender(sender) {
                self.for_others[self.stage.homes[sender]].push(sender);
            }
        }
        let mut others =
            self.for_others.iter_mut().enumerate().filter(|(_, list)| !list.is_empty());
        others.try_for_each(|(worker, senders)| self.stage.board.relieve(worker, senders))
    }

    /// Returns when there is something to do, or at `limit`.
    fn wait(&mut self, limit: Option<Instant>) -> Result<()> {
        let now = Instant::now();
        if now - self.ticked >= TICK {
            self.ticked = now;
            self.clients.call_heartbeats();
        }
        if std::mem::take(&mut self.has_new_orders) || !self.clients.agenda.is_empty() {
            return self.poll(Duration::ZERO);
        }
        let until = limit.map_or(now + TICK, |limit| limit.min(now + TICK));
        if self.stage.load.spin {
            self.poll(Duration::ZERO)?;
            while self.events.is_empty() && Instant::now() < until {
                self.poll(Duration::ZERO)?;
            }
        } else {
            if until < now + TICK {
                self.timer.wake_at(until, now)?;
            }
            self.poll(TICK)?;
        }
        self.waited += now.elapsed();
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<()> {
        // The kernel may finish the broker's disk writes on this CPU, and would otherwise have to
        // wait for the scheduler's next tick.
        if !self.stage.has_window {
            std::thread::yield_now();
        }
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => Ok(polled?),
        }
    }
}
