//! A named queue's time: messages that may no longer be delivered, and when it must next be woken.
//!
//! Every message is checked before it is lent. Without consumers only the oldest is, since a
//! message's own expiry is on disk with it.

use std::time::Duration;

use super::{Death, Named};
use crate::engine::queue::{ENTRY_WORK, Fetched, Number, QueueId};
use crate::engine::{Engine, Loss};
use crate::time::{Instant, Timestamp, earliest};

/// How long after the oldest message has changed it is looked at. A queue that is being drained, or
/// that drops its oldest, so reads little that it would not have read anyway.
const LOOK_AFTER: Duration = Duration::from_millis(250);
/// Expiry follows the wall clock, which may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// The oldest message when it was last looked at, and when to look next.
    seen: Option<Number>,
    look_at: Option<Instant>,
    retry_at: Option<Instant>,
    /// As it is among the core's timers.
    timer: Option<Instant>,
}

impl Watch {
    pub fn retry_at(&mut self, due: Instant) {
        self.retry_at = Some(due);
    }
}

impl Engine {
    /// The message of an entry that waits. It is `Lost` if it may not be delivered, and waits no more.
    pub(super) fn fetch_unexpired(&mut self, id: QueueId, number: Number) -> Fetched {
        self.fetch_with_deadline(id, number).0
    }

    fn fetch_with_deadline(&mut self, id: QueueId, number: Number) -> (Fetched, Option<Timestamp>) {
        let (backlog, named) = self.queues.named_with_backlog(id);
        let (entry, spec) = (backlog.get(number, self.store.table()), &named.listing.spec);
        let too_old_at = spec.max_age.map(|age| entry.since + age);
        let death = match too_old_at {
            _ if spec.is_spent(entry.history) => Some(Death::DeliveryLimit),
            Some(last) if last < self.now.wall => Some(Death::MaxAge),
            _ => None,
        };
        if let Some(death) = death {
            backlog.take_at(number, self.store.table());
            self.condemn(id, number, death);
            return (Fetched::Lost, None);
        }
        let (fetched, expiry) = (self.fetch_message(id, number), self.expiry);
        let expires_at = match &fetched {
            Fetched::Later => return (fetched, None),
            Fetched::Lost => None,
            Fetched::Packed(packed) => self.inspect_packed(packed, expiry),
        };
        match expires_at {
            None => self.count_lost_message(),
            // No queue could deliver it, so it is no dead letter.
            Some(Some(last)) if last < self.now.wall => {
                self.the(id).totals.expired += 1;
                self.counters.lose(Loss::Expired, 1);
            }
            Some(own) => return (fetched, own.into_iter().chain(too_old_at).min()),
        }
        self.queues.backlog(id).take_at(number, self.store.table());
        self.remove_entry(id, number);
        (Fetched::Lost, None)
    }

    pub(super) fn expire_oldest(&mut self, id: QueueId, budget: usize) {
        let now = self.now;
        if self.the(id).watch.look_at.is_none_or(|due| due > now.instant) {
            return;
        }
        let (seen, deadline) = loop {
            let Some(number) = self.queues.backlog(id).first(self.store.table()) else {
                break (None, None);
            };
            self.work += ENTRY_WORK;
            match self.fetch_with_deadline(id, number) {
                (Fetched::Packed(_), deadline) => break (Some(number), deadline),
                (Fetched::Lost, _) if self.work < budget => {}
                _ => return,
            }
        };
        let left = deadline.map(|last| Duration::from_millis(last.0.abs_diff(now.wall.0) + 1));
        let watch = &mut self.the(id).watch;
        (watch.seen, watch.look_at) =
            (seen, left.map(|left| now.instant + left.min(LONGEST_SLEEP)));
    }

    /// What is due already needs no timer: the queue is woken for its next step, or by its read.
    pub(super) fn set_timer(&mut self, id: QueueId) {
        let now = self.now.instant;
        let (backlog, Named { watch, due, .. }) = self.queues.named_with_backlog(id);
        let soon = now + LOOK_AFTER;
        if watch.look_at.is_none_or(|later| later > soon)
            && backlog.first(self.store.table()).is_some_and(|first| Some(first) != watch.seen)
        {
            watch.look_at = Some(soon);
        }
        let loan = due.first_key_value().map(|(_, (due, _))| *due);
        let times = [watch.look_at, watch.retry_at.take(), loan].into_iter().flatten();
        let old = watch.timer;
        watch.timer = earliest(old, times.filter(|due| *due > now).min());
        if let Some(new) = watch.timer.filter(|new| Some(*new) != old) {
            let timers = &mut self.queues.register.timers;
            old.map(|old| timers.remove(&(old, id)));
            timers.insert((new, id));
        }
    }

    pub(super) fn cancel_timer(&mut self, id: QueueId) {
        if let Some(due) = self.the(id).watch.timer.take() {
            self.queues.register.timers.remove(&(due, id));
        }
    }

    pub(in crate::engine) fn queues_deadline(&self) -> Option<Instant> {
        self.queues.register.timers.first().map(|(due, _)| *due).filter(|_| self.is_serving)
    }

    pub(in crate::engine::queue) fn fire_queue_timers(&mut self) {
        while self.queues_deadline().is_some_and(|due| due <= self.now.instant)
            && let Some((_, id)) = self.queues.register.timers.pop_first()
        {
            self.the(id).watch.timer = None;
            self.queues.wake(id);
        }
    }
}
