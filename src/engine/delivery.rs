//! Gives a message to the subscribers and queues of this core.

use bytes::Bytes;
use smallvec::SmallVec;

use super::forwarding::Use;
use super::pressure::Publisher;
use super::publish::Passage;
use super::queue::Intake;
use super::routing::{Recipient, Subscriber};
use super::{Consumers, Custody, Engine, Grant};
use crate::mesh::Core;
use crate::message::{Delivery, Message, Origin, Qos};

/// What one delivery counts for in a turn's budget, beside the bytes that it copies.
pub(super) const DELIVERY_COST: usize = 128;

impl Engine {
    #[inline]
    pub(super) fn deliver(
        &mut self,
        delivery: &mut Delivery<'_>,
        subscriptions: &[(Recipient, Grant)],
        from: (Core, Publisher),
        passage: Passage,
        consumers: &mut impl Consumers,
    ) {
        let message = delivery.message;
        let numbered = passage.numbered.map(|numbered| (numbered, Use::Queues));
        let mut intake = Intake::new(from, numbered, passage.is_live);
        for matched in subscriptions.chunk_by(|(a, _), (b, _)| a == b) {
            let recipient = matched[0].0;
            let applies = |grant: &Grant| {
                !grant.no_local
                    || !self.is_own((message.origin, message.publisher), from, recipient)
            };
            let several: SmallVec<[Grant; 4]>;
            let grants = match matched {
                [(_, only)] if applies(only) => std::slice::from_ref(only),
                _ => {
                    several = matched.iter().map(|(_, grant)| *grant).filter(applies).collect();
                    &several
                }
            };
            let is_given = match recipient {
                _ if grants.is_empty() => false,
                Recipient::Channel(subscriber) => {
                    passage.is_live
                        && self.deliver_live(subscriber, grants, delivery, from, consumers)
                }
                Recipient::Queue(id) => self.offer(id, grants, delivery, &mut intake, consumers),
            };
            if is_given && message.retain {
                self.catch_ups.supersede(recipient, message.topic);
            }
        }
        let copied = if message.payload.is_shared() { 0 } else { message.payload.len() };
        self.work += subscriptions.len() * (DELIVERY_COST + copied);
        self.counters.omitted += delivery.omitted() as u64;
        self.finish_intake(&intake, passage);
    }

    /// Settles the message's ticket, once whatever the queues have written of it is synced.
    #[inline]
    pub(super) fn finish_intake(&mut self, intake: &Intake, passage: Passage) {
        let from = intake.from;
        if intake.is_stored {
            self.slow_if_behind(from);
        }
        match passage.ticket {
            Some(ticket) if intake.is_stored => {
                self.settle_once_synced((from.0, ticket), intake.numbered.is_some());
            }
            Some(ticket) => self.settle_tickets([(from.0, ticket)], true),
            None => {}
        }
    }

    pub(super) fn is_own(
        &self,
        publisher: (Origin, &str),
        from: (Core, Publisher),
        recipient: Recipient,
    ) -> bool {
        match recipient {
            Recipient::Channel(Subscriber { connection, .. }) => {
                from == (self.placement.here(), Publisher::Connection(connection))
            }
            Recipient::Queue(id) => self.is_by_session(publisher, id),
        }
    }

    /// Delivers a message that nothing keeps for the subscriber. Returns whether it was taken.
    #[inline]
    pub(super) fn deliver_live(
        &mut self,
        subscriber: Subscriber,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        from: (Core, Publisher),
        consumers: &mut impl Consumers,
    ) -> bool {
        let message = delivery.message;
        let qos = || grants.iter().map(|it| it.qos).max().unwrap_or_default().min(message.qos);
        self.admits_live(subscriber, (message.topic, 1), qos, from, consumers)
            && self.count_delivery(consumers.deliver(subscriber, grants, delivery))
    }

    /// Whether the subscriber may have `count` messages on `topic`, and is not too far behind.
    #[inline]
    pub(super) fn admits_live(
        &mut self,
        subscriber: Subscriber,
        (topic, count): (&str, usize),
        qos: impl FnOnce() -> Qos,
        from: (Core, Publisher),
        consumers: &impl Consumers,
    ) -> bool {
        if self.catalog.policy.has_rules() && !consumers.may_receive(subscriber, topic) {
            return false;
        }
        let queued = consumers.queued(subscriber);
        queued < self.limits.subscriber_queue
            || self.admits_behind(subscriber, queued, (qos(), count), from)
    }

    pub(super) fn deliver_held(
        &mut self,
        subscriber: Subscriber,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        custody: Custody,
        consumers: &mut impl Consumers,
    ) -> bool {
        // A queue's consumer was allowed the whole queue. A session's rules may have changed since it kept this.
        if matches!(custody, Custody::Session { .. })
            && !consumers.may_receive(subscriber, delivery.message.topic)
        {
            return self.count_delivery(false);
        }
        let is_taken = consumers.deliver_held(subscriber, grants, delivery, custody);
        self.count_delivery(is_taken)
    }

    /// Delivers a message as a queue has kept it.
    pub(super) fn deliver_packed(
        &mut self,
        subscriber: Subscriber,
        grants: &[Grant],
        packed: &Bytes,
        custody: Custody,
        consumers: &mut impl Consumers,
    ) -> bool {
        self.work += DELIVERY_COST + packed.len();
        let Some(message) = Message::unpack(packed) else {
            self.count_lost_message();
            return false;
        };
        self.with_workspace(|engine, workspace| {
            let mut delivery = Delivery::new(&message, engine.describe, &mut workspace.encodings);
            let is_taken =
                engine.deliver_held(subscriber, grants, &mut delivery, custody, consumers);
            engine.counters.omitted += delivery.omitted() as u64;
            is_taken
        })
    }

    /// `None` if the message cannot be read.
    pub(super) fn inspect_packed<R>(
        &mut self,
        packed: &Bytes,
        inspect: impl FnOnce(&Delivery<'_>) -> R,
    ) -> Option<R> {
        let message = Message::unpack(packed)?;
        Some(self.with_workspace(|engine, workspace| {
            inspect(&Delivery::new(&message, engine.describe, &mut workspace.encodings))
        }))
    }

    #[inline]
    fn count_delivery(&mut self, is_taken: bool) -> bool {
        match is_taken {
            true => self.counters.delivered += 1,
            false => self.counters.lose(super::Loss::Undeliverable, 1),
        }
        is_taken
    }
}
