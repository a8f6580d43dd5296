//! Reads both clocks, once a turn.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::time::{Instant, Now, Timestamp};

#[derive(Clone, Copy, Debug)]
pub(super) struct Clock(std::time::Instant);

impl Clock {
    pub fn start() -> Self {
        Self(std::time::Instant::now())
    }

    pub fn instant(self) -> Instant {
        Instant(0) + self.0.elapsed()
    }

    pub fn now(self) -> Now {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Now { instant: self.instant(), wall: Timestamp(0) + since_epoch }
    }
}
