//! Wakes a shard, with a system call only if it sleeps.
//!
//! The shard announces its sleep and then looks for mail; a sender posts and then looks for the
//! announcement. With a fence between the steps on each side, one of them sees the other.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam::utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};

#[derive(Debug)]
pub(super) struct Doorbell {
    is_asleep: CachePadded<AtomicBool>,
    event: File,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC)?.into();
        Ok(Self { is_asleep: AtomicBool::new(false).into(), event })
    }

    /// Call after posting.
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            (&self.event)
                .write_all(&1u64.to_ne_bytes())
                .expect("the counter is read before it can fill");
        }
    }

    /// Call before the last look for mail.
    pub fn announce_sleep(&self) {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn announce_waking(&self) {
        self.is_asleep.store(false, Ordering::Relaxed);
    }

    pub fn fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}
