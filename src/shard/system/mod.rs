//! What the broker publishes about itself, under `$SYS/`.
//!
//! Every core counts for itself. At each interval the first core asks the others for their counts,
//! and publishes the figures that have changed. Each core publishes its own clients' events.

mod events;
mod figures;

use std::time::Duration;

pub use figures::Counts;

use self::figures::Figures;
use super::command::CONTROL;
use super::{Envelope, Server};
use crate::engine::{Counters, Publish, Reasons, Target};
use crate::mesh::Core;
use crate::message::{Origin, Qos};
use crate::time::Instant;

const REPORTER: Core = Core(0);

#[derive(Debug)]
pub enum SystemNote {
    Ask,
    Answer(Box<Counts>),
}

#[derive(Debug, Default)]
pub(super) struct System {
    /// Those that the shard itself keeps up to date.
    pub counts: Counts,
    /// Connections that have ended, by the reason in their events.
    pub ends: Reasons,
    /// The engine takes these for messages from an MQTT client.
    published: u64,
    round: Option<Box<Round>>,
    event: events::Buffers,
}

/// The reporting core's own state.
#[derive(Debug)]
struct Round {
    interval: Duration,
    due: Instant,
    /// While a round is under way, its sum so far and the number of cores yet to answer.
    gathered: Option<(Counts, usize)>,
    figures: Figures,
}

impl System {
    pub fn new(core: Core, interval: Duration, now: Instant) -> Self {
        let round = Round { interval, due: now, gathered: None, figures: Figures::new(now) };
        let round = (core == REPORTER && !interval.is_zero()).then(|| Box::new(round));
        Self { round, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.round.as_ref().filter(|round| round.gathered.is_none()).map(|round| round.due)
    }
}

impl Server {
    /// The engine's counters, with what it does not see and without what no client sent.
    pub(super) fn counters(&self) -> Counters {
        let mut counters = self.connections.environment.tally.added_to(self.engine.counters());
        counters.received[Origin::Mqtt as usize] -= self.system.published;
        counters
    }

    fn counts(&self) -> Counts {
        let (counters, tally) = (self.counters(), &self.connections.environment.tally);
        let received = counters.received.iter().sum();
        Counts {
            offline_sessions: self.engine.stored_sessions().1 as u64,
            queued: self.engine.queued_messages() as u64,
            subscriptions: self.engine.subscriptions() as u64,
            retained: self.engine.retained_topics() as u64,
            publishes_received: received,
            publishes_sent: counters.delivered,
            publishes_dropped: counters.dropped(),
            packets_received: received + tally.control_received(),
            packets_sent: counters.delivered + tally.control_sent(),
            ..self.system.counts
        }
    }

    pub(super) fn receive_system(&mut self, note: SystemNote) {
        match note {
            SystemNote::Ask => {
                let answer = SystemNote::Answer(Box::new(self.counts()));
                self.moves.push((REPORTER, Envelope::System(answer)));
            }
            SystemNote::Answer(counts) => {
                let round = self.system.round.as_mut().and_then(|round| round.gathered.as_mut());
                let (sum, awaited) = round.expect("only a round under way is answered");
                sum.add(&counts);
                *awaited -= 1;
            }
        }
    }

    /// Begins a round if one is due, and ends it once every core has answered.
    #[inline]
    pub(super) fn report_figures(&mut self) {
        let now = self.connections.now.instant;
        let has_work = |round: &mut Box<Round>| round.due <= now && self.engine.is_serving();
        let Some(mut round) = self.system.round.take_if(has_work) else { return };
        if round.gathered.is_none() {
            let placement = &self.connections.environment.placement;
            self.moves
                .extend(placement.others().map(|core| (core, Envelope::System(SystemNote::Ask))));
            round.gathered = Some((self.counts(), placement.cores() - 1));
        }
        if let Some((sum, _)) = round.gathered.take_if(|(_, awaited)| *awaited == 0) {
            round.due = now + round.interval;
            round.figures.update(sum, now, |topic, value| {
                self.publish_own(topic, value.as_bytes(), Qos::AtMostOnce, true);
            });
        }
        self.system.round = Some(round);
    }

    fn publish_own(&mut self, topic: &str, payload: &[u8], qos: Qos, retain: bool) {
        let (target, payload) = (Target::Topic(topic), payload.into());
        let publish = Publish { target, payload, qos, retain, native: &[], ack: None, once: None };
        self.system.published += 1;
        self.engine.publish(&publish, (CONTROL, "", Origin::Mqtt), &mut self.connections);
    }
}
