//! Counts the disk as full early, so that what frees space still has room to be written.

use std::time::Duration;

use super::disk::{Disk, Task};
use super::file::{FileOp, Priority};
use crate::time::Instant;

const MEASURE_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Space {
    most_reserved: u64,
    reserved: u64,
    is_full: bool,
    /// Bytes accepted since the last measurement.
    written: u64,
    measuring: bool,
    not_before: Instant,
}

impl Space {
    pub fn new(most_reserved: u64) -> Self {
        let (is_full, measuring, not_before) = (false, false, Instant(0));
        Self { most_reserved, reserved: 0, is_full, written: 1, measuring, not_before }
    }

    pub fn count(&mut self, bytes: usize) {
        self.written += bytes as u64;
        if self.written > self.reserved / 16 {
            self.not_before = Instant(0);
        }
    }

    pub fn work(&mut self, disk: &mut Disk, now: Instant) {
        if self.deadline().is_some_and(|due| due <= now) {
            (self.written, self.measuring, self.not_before) = (0, true, now + MEASURE_EVERY);
            disk.start(Task::MeasureSpace, Priority::Urgent, [FileOp::MeasureSpace]);
        }
    }

    /// `None` if the measurement failed.
    pub fn measured(&mut self, free_and_total: Option<(u64, u64)>) {
        self.measuring = false;
        let Some((free, total)) = free_and_total else { return };
        self.reserved = self.most_reserved.min(total / 10);
        let was_full = std::mem::replace(&mut self.is_full, free < self.reserved);
        if self.is_full && !was_full {
            let reserved = self.reserved;
            tracing::error!(free, reserved, "the disk is full; stored messages are refused");
        } else if was_full && !self.is_full {
            tracing::info!(free, "the disk has room again");
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.measuring && (self.is_full || self.written > 0)).then_some(self.not_before)
    }
}
