//! How much one sender may send now.

use crate::ledger::Ledger;
use crate::schedule::Schedule;

pub struct Pace {
    pub sender: usize,
    /// How far it may be ahead of its subscribers.
    window: Option<u64>,
    /// The count of messages that fills the window as it last stood.
    goal: u64,
    /// What it sent before the schedule began to count.
    uncounted: u64,
}

impl Pace {
    pub fn new(sender: usize, window: Option<u64>) -> Self {
        Self { sender, window, goal: 0, uncounted: 0 }
    }

    /// A window is filled again only when half of it is free. Topping it up at each delivery would
    /// shrink the writes until the broker was measured on system calls alone.
    pub fn allowance(&mut self, now: u64, schedule: &Schedule, ledger: &Ledger<'_>) -> u64 {
        let sent = ledger.sent_by(self.sender);
        let share = schedule.share(schedule.released(now), self.sender);
        let due = share.saturating_sub(sent - self.uncounted);
        let Some(window) = self.window else { return due };
        if sent >= self.goal
            && let lead = ledger.lead(self.sender)
            && lead <= window / 2
        {
            self.goal = sent + window - lead;
        }
        due.min(self.goal - sent)
    }

    /// Follows each turn in which it may have sent.
    pub fn end_turn(&mut self, now: u64, schedule: &Schedule, ledger: &Ledger<'_>) {
        if !schedule.is_counting(now) {
            self.uncounted = ledger.sent_by(self.sender);
        }
    }

    pub fn is_over(&self, now: u64, schedule: &Schedule, ledger: &Ledger<'_>) -> bool {
        schedule.is_over(now, self.sender, ledger.sent_by(self.sender) - self.uncounted)
    }
}
