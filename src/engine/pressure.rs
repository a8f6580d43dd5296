//! Slows exactly those publishers that feed something which is behind, on whichever core they are.
//!
//! The disk and the mesh slow a publisher for as long as it takes. A subscriber may do so only for
//! a short time; after that it is on its own, and loses QoS 0 messages or its connection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::queue::QueueId;
use super::routing::{Recipient, Subscriber};
use super::stream::PartitionId;
use super::{ConnectionId, Consumers, Engine, Event, Note};
use crate::mesh::Core;
use crate::message::Qos;
use crate::time::Instant;

/// A subscriber that has outstayed a stall may slow publishers again only after keeping up this long.
const PROBATION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Publisher {
    Connection(ConnectionId),
    /// A partition that publishes what is produced to it.
    Partition(PartitionId),
    /// For a client that has gone. It cannot be slowed, and has only so much to publish.
    Broker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bottleneck {
    /// For connections. They are let go while a write is failing, since they are refused then.
    Disk,
    /// For partitions, which nothing may refuse.
    DiskForForwards,
    Mesh(Core),
    Subscriber(Recipient),
}

#[derive(Debug, Default)]
pub(super) struct Pressure {
    held: BTreeMap<Bottleneck, BTreeSet<(Core, Publisher)>>,
    /// Subscribers that are slowing publishers, and until when they may.
    stalling: BTreeMap<Recipient, Instant>,
    /// Subscribers that may not, and when each was last behind.
    on_probation: BTreeMap<Recipient, Instant>,
}

impl Pressure {
    pub fn is_stalling(&self) -> bool {
        !self.stalling.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.stalling.values().min().copied()
    }
}

impl Engine {
    pub(super) fn hold(&mut self, bottleneck: Bottleneck, (core, publisher): (Core, Publisher)) {
        if self.pressure.held.entry(bottleneck).or_default().insert((core, publisher)) {
            self.tell_hold(core, publisher, true);
        }
    }

    pub(super) fn release(&mut self, bottleneck: Bottleneck) {
        for (core, publisher) in self.pressure.held.remove(&bottleneck).unwrap_or_default() {
            self.tell_hold(core, publisher, false);
        }
    }

    pub(super) fn tell_hold(&mut self, core: Core, publisher: Publisher, is_held: bool) {
        match publisher {
            Publisher::Broker => {}
            _ if core != self.placement.here() => {
                self.post.send(core, Note::Hold { publisher, is_held })
            }
            Publisher::Connection(connection) => {
                self.events.push_back(Event::Hold { connection, is_held })
            }
            Publisher::Partition(partition) => self.hold_router(partition, is_held),
        }
    }

    /// Whether a subscriber that is behind by `queued` bytes gets `count` deliveries at `qos`.
    #[cold]
    pub(super) fn admits_behind(
        &mut self,
        subscriber: Subscriber,
        queued: usize,
        (qos, count): (Qos, usize),
        from: (Core, Publisher),
    ) -> bool {
        let is_full = queued >= self.limits.backlog;
        if is_full && qos > Qos::AtMostOnce {
            self.events.push_back(Event::Overflow(subscriber.connection));
            return false;
        }
        let is_admitted = !is_full
            && (self.stall(Recipient::Channel(subscriber), from) && !self.limits.is_memory_short
                || qos > Qos::AtMostOnce);
        self.counters.lose(super::Loss::TooSlow, if is_admitted { 0 } else { count as u64 });
        is_admitted
    }

    /// Slows a publisher for a recipient that is behind. Returns `false` if that may no longer.
    pub(super) fn stall(&mut self, recipient: Recipient, from: (Core, Publisher)) -> bool {
        let now = self.now.instant;
        // A queue may stay behind for days, and have only the odd message meanwhile.
        let is_lagging = matches!(recipient, Recipient::Queue(id) if self.queues.is_lagging(id));
        if let Some(last) = self.pressure.on_probation.get_mut(&recipient)
            && (is_lagging || now - *last < PROBATION)
        {
            *last = now;
            return false;
        }
        self.pressure.stalling.entry(recipient).or_insert(now + self.limits.subscriber_stall);
        self.hold(Bottleneck::Subscriber(recipient), from);
        true
    }

    /// A consumer that comes back to a long backlog must not slow those who publish now.
    pub(super) fn spare_publishers(&mut self, queue: QueueId) {
        if self.awaited_bytes(queue) >= self.limits.subscriber_queue / 2 {
            self.begin_probation(Recipient::Queue(queue));
        }
    }

    fn begin_probation(&mut self, recipient: Recipient) {
        self.pressure.on_probation.insert(recipient, self.now.instant);
        match recipient {
            Recipient::Channel(subscriber) => {
                self.events.push_back(Event::Slow(subscriber.connection))
            }
            Recipient::Queue(id) => self.queues.touch(id).is_lagging = true,
        }
    }

    /// Lets publishers go on where their subscriber has caught up or run out of time.
    pub(super) fn review_stalls(&mut self, consumers: &impl Consumers) {
        if self.pressure.stalling.is_empty() {
            return;
        }
        let (now, caught_up) = (self.now.instant, self.limits.subscriber_queue / 2);
        let mut stalling = std::mem::take(&mut self.pressure.stalling);
        stalling.retain(|recipient, until| {
            let queued = match *recipient {
                Recipient::Channel(subscriber) => consumers.queued(subscriber),
                Recipient::Queue(id) => self.awaited_bytes(id),
            };
            if queued > caught_up && *until > now {
                return true;
            } else if queued > caught_up {
                self.begin_probation(*recipient);
            }
            self.release(Bottleneck::Subscriber(*recipient));
            false
        });
        self.pressure.stalling = stalling;
    }

    /// Ends the stalls and the probation of these recipients.
    pub(super) fn pardon(&mut self, recipients: std::ops::RangeInclusive<Recipient>) {
        self.pressure.on_probation.extract_if(recipients.clone(), |_, _| true).for_each(drop);
        let stalls = self.pressure.stalling.extract_if(recipients, |_, _| true);
        for (subscriber, _) in stalls.collect::<Vec<_>>() {
            self.release(Bottleneck::Subscriber(subscriber));
        }
    }
}
