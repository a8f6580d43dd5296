//! Waking the event loop at a given time. Its own timeout counts in whole milliseconds, which at a
//! fixed rate would add up to one to every latency.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub struct Timer {
    fd: OwnedFd,
    set_for: Option<Instant>,
}

impl Timer {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let fd = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        registry.register(&mut SourceFd(&fd.as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self { fd, set_for: None })
    }

    /// Setting it again clears it, so it is never read. A wait of zero would turn it off.
    pub fn wake_at(&mut self, at: Instant, now: Instant) -> io::Result<()> {
        let wait = at.saturating_duration_since(now);
        if self.set_for.replace(at) == Some(at) && !wait.is_zero() {
            return Ok(());
        }
        let it_value = wait.max(Duration::from_nanos(1)).try_into().map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &setting)?;
        Ok(())
    }
}
