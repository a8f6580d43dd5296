//! Slows exactly those publishers that feed something which is behind, on whichever core they are.
//!
//! The disk and the mesh slow a publisher for as long as it takes. A subscriber may do so only for
//! a short time; after that it is on its own, and loses QoS 0 messages or its connection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::routing::Subscriber;
use super::stream::PartitionId;
use super::{Channel, ConnectionId, Consumers, Engine, Event, Note};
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bottleneck {
    /// For connections. They are let go while a write is failing, since they are refused then.
    Disk,
    /// For partitions, which nothing may refuse.
    DiskForForwards,
    Mesh(Core),
    Subscriber(Subscriber),
}

#[derive(Debug, Default)]
pub(super) struct Pressure {
    held: BTreeMap<Bottleneck, BTreeSet<(Core, Publisher)>>,
    /// Subscribers that are slowing publishers, and until when they may.
    stalling: BTreeMap<Subscriber, Instant>,
    /// Subscribers that may not, and when each was last behind.
    on_probation: BTreeMap<Subscriber, Instant>,
}

impl Pressure {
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
            _ if core != self.placement.here() => {
                self.post.send(core, Note::Hold { publisher, is_held })
            }
            Publisher::Connection(connection) => {
                self.events.push_back(Event::Hold { connection, is_held })
            }
            Publisher::Partition(partition) => self.hold_router(partition, is_held),
        }
    }

    /// Whether a subscriber that is behind by `queued` bytes gets a delivery at `qos`.
    #[cold]
    pub(super) fn admits_behind(
        &mut self,
        subscriber: Subscriber,
        queued: usize,
        qos: Qos,
        from: (Core, Publisher),
    ) -> bool {
        let now = self.now.instant;
        let on_probation = match self.pressure.on_probation.get_mut(&subscriber) {
            Some(last) if now - *last < PROBATION => {
                *last = now;
                true
            }
            _ => false,
        };
        let is_full = queued >= self.limits.backlog;
        if qos == Qos::AtMostOnce && (on_probation || is_full) {
            self.counters.dropped += 1;
            return false;
        } else if is_full {
            self.events.push_back(Event::Overflow(subscriber.connection));
            return false;
        }
        if !on_probation {
            self.pressure.stalling.entry(subscriber).or_insert(now + self.limits.subscriber_stall);
            self.hold(Bottleneck::Subscriber(subscriber), from);
        }
        true
    }

    /// Lets publishers go on where their subscriber has caught up or run out of time.
    pub(super) fn review_stalls(&mut self, consumers: &impl Consumers) {
        if self.pressure.stalling.is_empty() {
            return;
        }
        let (now, caught_up) = (self.now.instant, self.limits.subscriber_queue / 2);
        let Pressure { stalling, on_probation, .. } = &mut self.pressure;
        let ended = stalling.extract_if(.., |subscriber, until| {
            let is_behind = consumers.queued(*subscriber) > caught_up;
            if is_behind && *until <= now {
                on_probation.insert(*subscriber, now);
                self.events.push_back(Event::Slow(subscriber.connection));
            }
            !is_behind || *until <= now
        });
        for (subscriber, _) in ended.collect::<Vec<_>>() {
            self.release(Bottleneck::Subscriber(subscriber));
        }
    }

    /// Ends the stalls and the probation of a connection's channels in this range.
    pub(super) fn pardon(
        &mut self,
        connection: ConnectionId,
        channels: std::ops::RangeInclusive<Channel>,
    ) {
        let [first, last] =
            [*channels.start(), *channels.end()].map(|channel| Subscriber { connection, channel });
        self.pressure.on_probation.extract_if(first..=last, |_, _| true).for_each(drop);
        let stalls = self.pressure.stalling.extract_if(first..=last, |_, _| true);
        for (subscriber, _) in stalls.collect::<Vec<_>>() {
            self.release(Bottleneck::Subscriber(subscriber));
        }
    }
}
