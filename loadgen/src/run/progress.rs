//! A line on standard error each second. On a terminal each replaces the last.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::Stage;
use super::board::{Phase, Tally};
use crate::ledger::Totals;
use crate::load::Shape;
use crate::units::grouped;

const EVERY: Duration = Duration::from_secs(1);
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    began: Instant,
    shown: Instant,
    totals: Totals,
    is_terminal: bool,
}

impl Progress {
    pub fn new() -> Self {
        let (now, is_terminal) = (Instant::now(), io::stderr().is_terminal());
        Self { began: now, shown: now, totals: Totals::default(), is_terminal }
    }

    pub fn show(&mut self, stage: &Stage<'_>, phase: Phase, is_warming: bool, tally: &Tally) {
        let elapsed = self.shown.elapsed();
        if elapsed < EVERY {
            return;
        }
        self.shown += elapsed;
        let (totals, earlier) = (tally.totals, std::mem::replace(&mut self.totals, tally.totals));
        let rate = |count: fn(Totals) -> u64| {
            grouped(((count(totals) - count(earlier)) as f64 / elapsed.as_secs_f64()) as u64)
        };
        let terms = stage.book.terms;
        let state = match stage.load.shape {
            _ if phase == Phase::Connect => {
                let [ready, all] = [tally.connected, stage.board.goals.clients].map(|n| n as u64);
                format!("{} of {} connected", grouped(ready), grouped(all))
            }
            Shape::Idle => format!("{} idle", grouped(tally.connected as u64)),
            Shape::Churn => format!("{} connections/s", rate(|totals| totals.acknowledged)),
            _ => format!(
                "{} sent/s, {} delivered/s, {} awaited",
                rate(|totals| totals.sent),
                rate(|totals| totals.delivered),
                grouped(terms.undelivered(totals).max(terms.unacknowledged(totals))),
            ),
        };
        let (seconds, note) =
            (self.began.elapsed().as_secs(), if is_warming { " (warm-up)" } else { "" });
        let (before, after) = if self.is_terminal { (CLEAR_LINE, "") } else { ("", "\n") };
        let line = format!("{before}{seconds:>4} s  {}: {state}{note}{after}", stage.load.route());
        // A closed standard error is no reason to end a load.
        _ = io::stderr().write_all(line.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal && self.shown > self.began {
            _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}
