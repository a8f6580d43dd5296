//! Keeps a core within its share of the memory budget.
//!
//! A message adds only to a count of work. The core looks at all that it holds only when it has
//! done enough work since the last look to have used a good part of what was free, and then tightens
//! its limits by degrees. `docs/limits.md` tells it from the outside.

use std::time::Duration;

use super::Server;
use super::connections::{Connection, Life};
use crate::buffer::Meter;
use crate::config::Limits;
use crate::protocol::Cause;
use crate::time::Instant;

/// What a core takes whatever it does: its receive buffers, its ring and its stack.
const FIXED: usize = 12 << 20;
/// Beside its buffers.
const CONNECTION_COST: usize = 1536;
const TLS_COST: usize = 8 << 10;
const SMALLEST_QUEUE: usize = 4 << 10;
const SMALLEST_FETCH: usize = 1 << 20;
/// While memory is not ample, so that the end of that is noticed without traffic.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How long memory may be short before connections are closed for it.
const PATIENCE: Duration = Duration::from_secs(1);

/// By how much of their room the buffers take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    #[default]
    Ample,
    /// From a half, until it is a quarter again: a subscriber is behind sooner.
    Tight,
    /// From three quarters: one that is behind gets no more at QoS 0.
    Short(Instant),
}

/// In bytes, as of the last look.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryUse {
    /// What waits to be sent or handled.
    pub buffers: usize,
    /// Sessions, subscriptions, retained messages and the like.
    pub state: usize,
    pub connections: usize,
}

#[derive(Debug)]
pub(super) struct Memory {
    /// The limits when memory is ample.
    pub configured: Limits,
    pub used: MemoryUse,
    payloads: Meter,
    level: Level,
    is_state_full: bool,
    /// Bytes that have been sent or received, and sockets that have come, at their cost.
    pub traffic: usize,
    /// The sum of that and the engine's work at which the next look is due, and the time.
    next_look: (usize, Option<Instant>),
}

impl Memory {
    pub fn new(configured: Limits, payloads: Meter) -> Self {
        let (used, level, next_look) = Default::default();
        Self { configured, used, payloads, level, is_state_full: false, traffic: 0, next_look }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_look.1
    }

    fn share(&self, cores: usize) -> usize {
        self.configured.memory / cores
    }

    /// Counts a new connection, unless connections have their quarter already.
    pub fn admit(&mut self, is_tls: bool, cores: usize) -> bool {
        let cost = CONNECTION_COST + usize::from(is_tls) * TLS_COST;
        self.traffic += cost;
        let fits = self.used.connections + cost <= self.share(cores) / 4;
        self.used.connections += if fits { cost } else { 0 };
        fits
    }

    pub fn release(&mut self, is_tls: bool) {
        self.used.connections -= CONNECTION_COST + usize::from(is_tls) * TLS_COST;
    }
}

impl Connection {
    /// What is kept for it to take. A send that is stuck pins its whole buffer, and the next one.
    fn kept(&self) -> usize {
        let pinned = self.sending.map_or(0, |_| self.sending_capacity + self.outbox.capacity());
        let unsent = self.unsent();
        (unsent + self.protocol.queued()).max(pinned + self.protocol.memory(unsent))
    }

    /// What it holds for itself alone.
    fn own_memory(&self) -> usize {
        let kept = if self.is_open() { self.protocol.memory(self.unsent()) } else { 0 };
        let inbound = self.inbound.as_ref().map_or(0, |inbound| inbound.capacity());
        inbound + self.outbox.capacity() + self.sending_capacity + self.held() + kept
    }
}

impl Server {
    #[inline]
    pub(super) fn watch_memory(&mut self) {
        let (effort, due) = self.memory.next_look;
        if self.engine.work() + self.memory.traffic >= effort
            || due.is_some_and(|due| due <= self.connections.now.instant)
        {
            self.look_at_memory();
        }
    }

    #[cold]
    pub(super) fn look_at_memory(&mut self) {
        let (now, cores) =
            (self.connections.now.instant, self.connections.environment.placement.cores());
        let (share, used) = (self.memory.share(cores), &mut self.memory.used);
        let own: usize =
            self.connections.all().map(|(_, connection)| connection.own_memory()).sum();
        used.buffers = own + self.engine.queued_in_memory() + self.memory.payloads.bytes() / cores;
        used.state = self.engine.state_memory();
        // A quarter is storage's. Buffers that grow leave holes in the heap, of up to half their size.
        let free = (share / 4 * 3).saturating_sub(FIXED + used.state + used.connections);
        let room = (free / 3 * 2).max(share / 8);
        let (buffers, state) = (used.buffers, used.state);

        let level = match self.memory.level {
            short @ Level::Short(_) if buffers >= room / 4 * 3 => short,
            _ if buffers >= room / 4 * 3 => Level::Short(now),
            Level::Ample if buffers < room / 2 => Level::Ample,
            _ if buffers < room / 4 => Level::Ample,
            _ => Level::Tight,
        };
        let state_limit = share / 8 * 3;
        let is_state_full =
            state >= if self.memory.is_state_full { state_limit / 10 * 9 } else { state_limit };
        self.announce_memory(level, is_state_full);
        self.apply_limits(room);
        if matches!(level, Level::Short(since) if buffers >= room || since + PATIENCE <= now) {
            self.shed(buffers, room);
        }

        // State takes several times the bytes that made it.
        let step =
            (room.saturating_sub(buffers) / 4).min(state_limit.abs_diff(state) / 16).max(room / 64);
        let is_strained = level != Level::Ample || is_state_full;
        self.memory.next_look = (
            self.engine.work() + self.memory.traffic + step,
            is_strained.then(|| now + LOOK_EVERY),
        );
    }

    fn announce_memory(&mut self, level: Level, is_state_full: bool) {
        let (core, memory) = (self.connections.environment.placement.here().0, &mut self.memory);
        match (std::mem::replace(&mut memory.level, level), level) {
            (Level::Ample, Level::Ample) => {}
            (Level::Ample, _) => tracing::warn!(
                core,
                "memory is tight, so less is kept for each subscriber; `memory` is the budget"
            ),
            (_, Level::Ample) => tracing::info!(core, "memory is ample again"),
            _ => {}
        }
        if !std::mem::replace(&mut memory.is_state_full, is_state_full) && is_state_full {
            tracing::warn!(
                core,
                "new sessions, subscriptions, retained messages, queues and groups are refused: they have their part of `memory`"
            );
        }
    }

    fn apply_limits(&mut self, room: usize) {
        let mut limits = self.memory.configured.clone();
        if self.memory.level != Level::Ample {
            let fair = room / 4 / self.connections.counts().iter().sum::<usize>().max(1);
            limits.subscriber_queue = limits.subscriber_queue.min(fair.max(SMALLEST_QUEUE));
            limits.fetch = limits.fetch.min(fair.max(SMALLEST_FETCH));
            limits.is_memory_short = self.memory.level != Level::Tight;
        }
        if self.memory.is_state_full {
            (limits.sessions, limits.subscriptions, limits.retained) = (0, 0, 0);
            (limits.queues, limits.groups) = (0, 0);
        }
        self.engine.set_limits(limits.clone());
        self.connections.environment.limits = limits;
    }

    /// Closes those for whom the most is kept, until `buffers` are well within `room`. None within its
    /// queue is closed, since the excess may be another core's. What a client has sent counts only as
    /// a last resort: a fast publisher always has some that is unhandled.
    fn shed(&mut self, mut buffers: usize, room: usize) {
        let (now, least) =
            (self.connections.now.instant, self.connections.environment.limits.subscriber_queue);
        let weigh = |(id, connection): (_, &Connection)| {
            let kept = connection.kept();
            (kept.max(connection.unhandled().len()) > least)
                .then(|| (kept > least, connection.own_memory().max(kept), id))
        };
        let mut heavy: Vec<_> = self.connections.all().filter_map(weigh).collect();
        heavy.sort_unstable();
        while let Some((is_behind, weight, id)) = heavy.pop()
            && buffers >= if is_behind { room / 8 * 5 } else { room }
        {
            buffers = buffers.saturating_sub(weight);
            self.close(id, Cause::OutOfMemory);
            // Its last bytes are not waited for: they are the memory.
            if let Some(connection) = self.connections.touch(id) {
                (connection.life, connection.is_broken) = (Life::Draining(now), true);
            }
        }
    }
}
