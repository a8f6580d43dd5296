//! The path of a [`Run`]: one lookup, and then as much of it as the turn can afford, to each
//! destination in one piece.

use super::delivery::DELIVERY_COST;
use super::parcel::Content;
use super::pressure::Publisher;
use super::publish::{Passage, Workspace};
use super::queue::Outlet;
use super::routing::{Matches, Recipient, Subscriber};
use super::ticket::Holder;
use super::{ConnectionId, Consumers, Engine, Grant, Outcome, Token};
use crate::buffer::SHARE_FROM;
use crate::mesh::Core;
use crate::message::{Delivery, Manner, MessageId, Qos, Run};

/// From so many takers up, they share one copy of a long run. So does another core, which would
/// otherwise copy it again.
const SHARE_AMONG: usize = 3;

/// What became of the messages of a run that were taken.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    /// `None` if each will have an event.
    pub outcome: Option<Outcome>,
    /// They went only to live subscribers and other cores, and so left the engine nothing to do.
    pub is_plain: bool,
}

impl Engine {
    /// Publishes at least the first message of what a connection sent, and as many more as `budget`
    /// pays for. Cuts `run` down to those.
    #[inline]
    pub fn publish_run(
        &mut self,
        run: &mut Run<'_>,
        (connection, first): (ConnectionId, Token),
        budget: usize,
        consumers: &mut impl Consumers,
    ) -> Taken {
        run.id = MessageId { sequence: self.next_id.sequence + 1, ..self.next_id };
        run.received = self.now.wall;
        let taken = self.with_workspace(|engine, workspace| {
            engine.routes.find(run.topic, &mut workspace.matches);
            let matches = &workspace.matches;
            if !matches.collectors.is_empty() || matches.is_queued(run.qos) {
                let outcome =
                    engine.store_run(run, (connection, first), budget, workspace, consumers);
                return Taken { outcome, is_plain: false };
            }
            let outcome = if matches.is_live() { Outcome::Accepted } else { Outcome::NoMatch };
            let from = (engine.placement.here(), Publisher::Connection(connection));
            let is_plain = engine.spread_run(run, from, budget, workspace, consumers);
            Taken { outcome: Some(outcome), is_plain }
        });
        self.next_id.sequence += run.count() as u64;
        self.counters.received[run.origin as usize] += run.count() as u64;
        taken
    }

    /// For a run that some destination writes to disk. Each message is admitted or refused alone, and
    /// those that fare as the first does are taken, under one ticket.
    fn store_run(
        &mut self,
        run: &mut Run<'_>,
        (connection, first): (ConnectionId, Token),
        budget: usize,
        workspace: &mut Workspace,
        consumers: &mut impl Consumers,
    ) -> Option<Outcome> {
        let (until, routes) = (self.work + budget, self.routes.version());
        let (mut count, mut verdict, mut ticket) = (0, None, None);
        for message in run.messages() {
            let (mut admitted, refusal) = self.admit_routed(&message, None, workspace);
            if *verdict.get_or_insert(refusal) != refusal {
                break;
            } else if let Some(refusal) = refusal {
                self.refuse(refusal);
            } else {
                if run.qos != Qos::AtMostOnce && ticket.is_none() {
                    ticket = Some(self.issue_ticket(Holder::Connection(connection, first, 0)));
                }
                let (from, passage) =
                    (Publisher::Connection(connection), Passage { ticket, ..Passage::PLAIN });
                self.dispatch(&mut admitted, from, passage, consumers);
            }
            (count, self.work) = (count + 1, self.work + DELIVERY_COST);
            // A queue may have filled, or the publisher been told to wait.
            if self.work >= until || self.routes.version() != routes || !self.events.is_empty() {
                break;
            }
        }
        run.truncate(count);
        if let Some(ticket) = ticket {
            self.hand_over_ticket(ticket, Holder::Connection(connection, first, count as u32));
            self.settle_ticket(ticket, true);
        }
        verdict.flatten().map(Outcome::Refused)
    }

    /// Gives as much of a run as `budget` pays for to the recipients and cores that the workspace has
    /// found, and cuts it down to that. Returns whether none of it went to a queue.
    #[inline]
    pub(super) fn spread_run(
        &mut self,
        run: &mut Run<'_>,
        from: (Core, Publisher),
        budget: usize,
        workspace: &mut Workspace,
        consumers: &mut impl Consumers,
    ) -> bool {
        if run.count() > 1 {
            run.truncate(self.affordable(run, &workspace.matches, budget, consumers));
        }
        let Matches { subscriptions, cores, .. } = &workspace.matches;
        let verbatim = if run.qos == Qos::AtMostOnce { subscriptions.len() } else { 0 };
        let len = usize::from(run.parts[run.count() - 1].end);
        if run.len_of(run.count()) >= SHARE_FROM
            && !run.wire.is_shared()
            && (verbatim >= SHARE_AMONG || !cores.is_empty())
            && let Some(wire) = self.payloads.track(run.wire[..len].into())
        {
            self.work += len;
            self.deliver_run(&Run { wire: (&wire).into(), ..*run }, from, workspace, consumers)
        } else {
            self.deliver_run(run, from, workspace, consumers)
        }
    }

    /// How many of the run's messages `budget` pays for. At least one.
    fn affordable(
        &mut self,
        run: &Run<'_>,
        Matches { subscriptions, .. }: &Matches,
        budget: usize,
        consumers: &impl Consumers,
    ) -> usize {
        let (count, len) = (run.count(), run.len_of(run.count()));
        if subscriptions.len() * (count * DELIVERY_COST + len) <= budget {
            return count;
        }
        let now_verbatim = |(recipient, grant): &&(Recipient, Grant)| {
            let subscriber = self.live_subscriber(*recipient);
            subscriber.is_some_and(|it| consumers.manner(it, *grant, run) == Manner::Verbatim)
        };
        let alone = subscriptions.chunk_by(|(a, _), (b, _)| a == b).filter(|it| it.len() == 1);
        let verbatim = alone.flatten().filter(now_verbatim).count();
        let len = len.div_ceil(count);
        let within = |copies: usize| {
            let each = (subscriptions.len() - verbatim) * (DELIVERY_COST + len) + copies * len;
            (budget / each.max(1)).clamp(1, count)
        };
        let may_share = run.qos == Qos::AtMostOnce && run.len_of(within(1)) >= SHARE_FROM;
        within(if may_share { 1 } else { verbatim })
    }

    /// The client that a recipient hands on to at once what it need not keep.
    #[inline]
    fn live_subscriber(&mut self, recipient: Recipient) -> Option<Subscriber> {
        match recipient {
            Recipient::Channel(subscriber) => Some(subscriber),
            Recipient::Queue(id) => match self.queues.outlet(id)? {
                Outlet::Session(session) => session.subscriber(),
                _ => None,
            },
        }
    }

    #[inline]
    fn deliver_run(
        &mut self,
        run: &Run<'_>,
        from: (Core, Publisher),
        Workspace { matches, encodings, singly, .. }: &mut Workspace,
        consumers: &mut impl Consumers,
    ) -> bool {
        let (count, bytes) = (run.count(), run.bytes());
        let copied = if bytes.is_shared() && bytes.len() >= SHARE_FROM { 0 } else { bytes.len() };

        for core in matches.cores.iter() {
            self.work += DELIVERY_COST + copied;
            self.pack(core, from.1, &Content::Run(*run));
        }
        for matched in matches.subscriptions.chunk_by(|(a, _), (b, _)| a == b) {
            let manner = match *matched {
                [(recipient, grant)]
                    if !(grant.no_local
                        && self.is_own((run.origin, run.publisher), from, recipient)) =>
                {
                    self.offer_run(recipient, grant, run, from, consumers)
                }
                _ => Manner::Singly,
            };
            match manner {
                Manner::Verbatim if run.qos == Qos::AtMostOnce => {
                    self.work += DELIVERY_COST + copied
                }
                Manner::Verbatim => self.work += DELIVERY_COST + bytes.len(),
                Manner::Reframed => self.work += count * DELIVERY_COST + bytes.len(),
                Manner::Singly => singly.extend_from_slice(matched),
            }
        }
        if singly.is_empty() {
            return true;
        }
        for message in run.messages() {
            let mut delivery = Delivery::new(&message, self.describe, encodings);
            self.deliver(&mut delivery, singly, from, Passage::PLAIN, consumers);
        }
        singly.drain(..).all(|(recipient, _)| matches!(recipient, Recipient::Channel(_)))
    }

    /// A run that the recipient may not have, or is too far behind for, counts as taken verbatim.
    #[inline]
    fn offer_run(
        &mut self,
        recipient: Recipient,
        grant: Grant,
        run: &Run<'_>,
        from: (Core, Publisher),
        consumers: &mut impl Consumers,
    ) -> Manner {
        let qos = grant.qos.min(run.qos);
        // A session may have subscribed while the run crossed to its core.
        let is_kept = qos != Qos::AtMostOnce && recipient.keeps(grant);
        let Some(subscriber) = self.live_subscriber(recipient).filter(|_| !is_kept) else {
            return Manner::Singly;
        };
        if !self.admits_live(subscriber, (run.topic, run.count()), || qos, from, consumers) {
            return Manner::Verbatim;
        }
        let manner = consumers.deliver_run(subscriber, grant, run);
        if manner != Manner::Singly {
            self.counters.delivered += run.count() as u64;
        }
        manner
    }
}
