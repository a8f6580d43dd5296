//! Takes a load through its phases, and reads the clocks at the two ends of the measurement.

use std::time::{Duration, Instant, SystemTime};

use super::board::{Phase, Tally};
use super::progress::Progress;
use super::{Stage, Watch};
use crate::Result;
use crate::ledger::Totals;
use crate::process::{Meter, Process, Usage};

/// How often it looks up, if nothing calls for that sooner.
const GLANCE: Duration = Duration::from_millis(250);

/// The part of a run that counts.
pub struct Measurement {
    pub started: SystemTime,
    /// Until the last delivery or acknowledgement.
    pub elapsed: Duration,
    /// Deliveries or, with no subscribers, publishes or connections.
    pub messages: u64,
    pub broker: Option<Usage>,
    /// The broker's memory before any client connected.
    pub resident_at_rest: Option<u64>,
}

struct Beginning<'a> {
    time: SystemTime,
    now: u64,
    totals: Totals,
    meter: Option<Meter<'a>>,
}

pub struct Conductor<'a> {
    stage: &'a Stage<'a>,
    broker: Option<&'a Process>,
    resident_at_rest: Option<u64>,
    progress: Option<Progress>,
    tally: Tally,
    beginning: Option<Beginning<'a>>,
}

impl<'a> Conductor<'a> {
    pub fn new(stage: &'a Stage<'a>, watch: &'a Watch) -> Result<Self> {
        let broker = watch.broker.as_ref();
        Ok(Self {
            stage,
            broker,
            resident_at_rest: broker.map(Process::resident_bytes).transpose()?,
            progress: watch.shows_progress.then(Progress::new),
            tally: Tally::default(),
            beginning: None,
        })
    }

    pub fn conduct(mut self) -> Result<Measurement> {
        let Stage { load, board, .. } = self.stage;
        if !self.see_through(Phase::Connect)? {
            return Err("the broker did not accept every client in time".into());
        }
        if load.warm_up.is_zero() && !load.subscribe_after {
            self.begin_measuring()?;
        }
        board.start.get_or_init(Instant::now);
        let is_whole = self.see_through(Phase::Publish)?;
        if !is_whole && board.goals.is_settled(Phase::Publish, self.tally.totals) {
            return Err("the broker stopped taking messages".into());
        }
        if load.subscribe_after {
            self.begin_measuring()?;
            self.see_through(Phase::ReadBack)?;
        }
        self.end_measuring()
    }

    fn begin_measuring(&mut self) -> Result<()> {
        let meter = self.broker.map(Meter::start).transpose()?;
        let (now, totals) = (self.stage.board.now(), self.tally.totals);
        self.beginning = Some(Beginning { time: SystemTime::now(), now, totals, meter });
        Ok(())
    }

    fn end_measuring(&mut self) -> Result<Measurement> {
        // A broker that loses messages may have stalled the load before its warm-up was over.
        if self.beginning.is_none() {
            self.begin_measuring()?;
        }
        let Beginning { time, now, totals, meter } = self.beginning.take().expect("it has begun");
        let Stage { board, book, .. } = self.stage;
        let end = if book.senders() == 0 { board.now() } else { self.tally.last_change };
        Ok(Measurement {
            started: time,
            elapsed: Duration::from_nanos(end.saturating_sub(now)),
            messages: self.messages(self.tally.totals) - self.messages(totals),
            broker: meter.map(Meter::stop).transpose()?,
            resident_at_rest: self.resident_at_rest,
        })
    }

    fn messages(&self, totals: Totals) -> u64 {
        match self.stage.book.terms {
            terms if terms.copies > 0 => totals.delivered,
            terms if terms.is_acknowledged => totals.acknowledged,
            _ => totals.sent,
        }
    }

    /// Returns whether the phase's goal was met, or else the broker outlasted the patience.
    fn see_through(&mut self, phase: Phase) -> Result<bool> {
        let Stage { load, board, schedule, .. } = self.stage;
        board.order(phase, self.beginning.is_some());
        let mut owed_since = Instant::now();
        loop {
            let is_warming =
                phase == Phase::Publish && self.beginning.is_none() && !load.subscribe_after;
            let warm_up_left = || load.warm_up.saturating_sub(Duration::from_nanos(board.now()));
            let limit = if is_warming { GLANCE.min(warm_up_left()) } else { GLANCE };
            let earlier = std::mem::replace(&mut self.tally, board.watch(limit)?);
            let (tally, totals) = (self.tally, self.tally.totals);
            if is_warming && warm_up_left().is_zero() {
                self.begin_measuring()?;
                board.order(phase, true);
            }
            if board.goals.is_met(phase, &tally) {
                return Ok(true);
            }
            let is_owed = phase == Phase::Connect
                || !board.goals.is_settled(phase, totals)
                || schedule.is_behind(board.now(), totals.sent);
            if tally != earlier || !is_owed {
                owed_since = Instant::now();
            } else if owed_since.elapsed() > load.patience {
                return Ok(false);
            }
            if let Some(Beginning { meter: Some(meter), .. }) = &mut self.beginning {
                meter.glance()?;
            }
            if let Some(progress) = &mut self.progress {
                progress.show(self.stage, phase, is_warming, &tally);
            }
        }
    }
}
