//! When to ping, and when to try again.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::client::Options;

/// As good as for ever, and short enough for every platform's clock.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

pub fn after(now: Instant, wait: Duration) -> Instant {
    now + wait.min(LONGEST)
}

/// Pings after silence in either direction: the broker needs to hear from the client
/// (MQTT-3.1.2-20), and a client that only sends at QoS 0 needs to hear from the broker.
pub struct KeepAlive {
    interval: Duration,
    sent: Instant,
    heard: Instant,
    pinged: Option<Instant>,
}

impl KeepAlive {
    pub fn new(now: Instant, seconds: u16) -> Self {
        Self { interval: Duration::from_secs(seconds.into()), sent: now, heard: now, pinged: None }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let since = self.pinged.unwrap_or(self.sent.min(self.heard));
        (!self.interval.is_zero()).then(|| since + self.interval)
    }

    pub fn is_awaiting_answer(&self) -> bool {
        self.pinged.is_some()
    }

    pub fn sent(&mut self, now: Instant) {
        self.sent = now;
    }

    pub fn heard(&mut self, now: Instant) {
        (self.heard, self.pinged) = (now, None);
    }

    pub fn pinged(&mut self, now: Instant) {
        (self.sent, self.pinged) = (now, Some(now));
    }
}

pub struct Backoff {
    min: Duration,
    max: Duration,
    patience: Duration,
    ceiling: Duration,
    /// When the connection was last made or lost.
    since: Option<Instant>,
    online: bool,
}

impl Backoff {
    pub fn new(options: &Options) -> Self {
        let (min, max) = (options.min_backoff.min(LONGEST), options.max_backoff.min(LONGEST));
        Self { min, max, patience: options.reconnect_for, ceiling: min, since: None, online: false }
    }

    pub fn connected(&mut self, now: Instant) {
        (self.since, self.online) = (Some(now), true);
    }

    /// How long to wait, or `None` to give up.
    pub fn failed(&mut self, now: Instant) -> Option<Duration> {
        let mut elapsed = now.saturating_duration_since(self.since?);
        if self.online {
            // A broker that accepts and then drops at once must not be hammered.
            if elapsed >= self.max {
                self.ceiling = self.min;
            }
            (self.since, self.online, elapsed) = (Some(now), false, Duration::ZERO);
        }
        let left = self.patience.checked_sub(elapsed).filter(|left| !left.is_zero())?;
        // Half is random, so that the clients of a restarted broker do not all return at once.
        let random = RandomState::new().hash_one(now) as u16;
        let delay = self.ceiling.mul_f64(0.5 + f64::from(random) / f64::from(u16::MAX) / 2.0);
        self.ceiling = (self.ceiling * 2).min(self.max);
        Some(delay.min(left))
    }
}
