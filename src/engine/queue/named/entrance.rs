//! How a message gets into a named queue: sent to its name, through a filter, or as a dead letter.

use super::{Death, Named, QueueSpec};
use crate::engine::forwarding::Use;
use crate::engine::parcel::{Content, Purpose};
use crate::engine::pressure::Publisher;
use crate::engine::publish::Passage;
use crate::engine::queue::chunk::cost_of;
use crate::engine::queue::{Intake, QueueId, Terms};
use crate::engine::relay::{Address, Sender};
use crate::engine::ticket::Holder;
use crate::engine::{ConnectionId, Engine, Loss, Outcome, Publish, Refusal};
use crate::mesh::{Core, Slot};
use crate::message::{Delivery, Message, Origin, Qos};

impl Named {
    /// Whether it takes a message that one of its filters has matched.
    pub(in crate::engine) fn wants(&self, delivery: &Delivery<'_>) -> bool {
        let Some(subscription) = self.listing.spec.subscription() else { return true };
        let message = delivery.message;
        let is_own = message.origin == Origin::Amqp
            && subscription.not_from.as_deref() == Some(message.publisher);
        !is_own && self.selector.as_ref().is_none_or(|selector| selector.matches(delivery))
    }
}

impl Engine {
    /// As [`publish`](Self::publish), for a message that is sent to a queue's name.
    pub(in crate::engine) fn publish_to_queue(
        &mut self,
        publish: &Publish<'_>,
        connection: ConnectionId,
        publisher: (&str, Origin),
    ) -> Option<Outcome> {
        let (id, message) = match self.admit_to_queue(publish, publisher) {
            Ok(admitted) => admitted,
            Err(refusal) => return Some(Outcome::Refused(refusal)),
        };
        if let Some((packet, session)) = publish.once.zip(self.sessions.stored(connection)) {
            self.store_unreleased(session, packet);
            let ack = publish.ack.map(|token| (token, Outcome::Accepted));
            self.relay_to_queue(&message, Sender::Publisher(connection, ack));
        } else {
            let ticket = publish
                .ack
                .map(|token| self.issue_ticket(Holder::Connection(connection, token, 1)));
            self.send_to_queue(
                id,
                &message,
                Publisher::Connection(connection),
                Passage { ticket, ..Passage::PLAIN },
            );
        }
        None
    }

    pub(in crate::engine) fn admit_to_queue<'a>(
        &mut self,
        publish: &Publish<'a>,
        publisher: (&'a str, Origin),
    ) -> Result<(QueueId, Message<'a>), Refusal> {
        let message = self.message_of(publish, publish.target.split().1, publisher);
        self.queue_for(&message).map(|id| (id, message)).map_err(|refusal| self.refuse(refusal))
    }

    pub(in crate::engine) fn relay_to_queue(&mut self, message: &Message<'_>, sender: Sender) {
        self.relay(Address::Queue(message.topic.into(), None), message.packed(), sender);
    }

    /// The queue that `message` has as its topic, unless that would refuse it. Any core can tell.
    pub(in crate::engine) fn queue_for(&self, message: &Message<'_>) -> Result<QueueId, Refusal> {
        let listing = self.catalog.queues.addressed(message.topic).ok_or(Refusal::NoSuchQueue)?;
        let owner = self.placement.owner(listing.id.slot);
        if cost_of(message.payload.len() + message.native.len()) as u64 > listing.spec.max_bytes() {
            Err(Refusal::TooLarge)
        } else if self.catalog.queues.is_refusing(listing.id) {
            Err(Refusal::QueueFull)
        } else if self.unavailable.contains(owner) {
            Err(Refusal::DiskUnavailable)
        } else if self.damaged_spools.contains(owner) {
            Err(Refusal::Damaged)
        } else {
            Ok(listing.id)
        }
    }

    /// Takes an admitted message to its queue, which settles the ticket.
    pub(in crate::engine) fn send_to_queue(
        &mut self,
        id: QueueId,
        message: &Message<'_>,
        from: Publisher,
        passage: Passage,
    ) {
        self.work += cost_of(message.payload.len());
        match self.placement.owner(id.slot) {
            owner if owner == self.placement.here() => {
                self.take_addressed(id, message, (owner, from), passage);
            }
            owner => {
                self.pack(owner, from, &Content::Message(*message, Purpose::Enqueue(id, passage)))
            }
        }
    }

    pub(in crate::engine) fn take_addressed(
        &mut self,
        id: QueueId,
        message: &Message<'_>,
        from: (Core, Publisher),
        passage: Passage,
    ) {
        let numbered = passage.numbered.map(|numbered| (numbered, Use::Queues));
        let mut intake = Intake::new(from, numbered, true);
        // A queue that has been deleted meanwhile would have dropped it anyway.
        if self.named(id).is_some() {
            self.enqueue(
                id,
                message,
                message.qos > Qos::AtMostOnce || numbered.is_some(),
                &mut intake,
            );
        }
        self.finish_intake(&intake, passage);
    }

    /// Takes what a relay has for the queue of this name, which is made for a dead letter.
    pub(in crate::engine) fn take_relayed(
        &mut self,
        name: &str,
        message: &Message<'_>,
        death: Option<Death>,
        intake: &mut Intake,
    ) {
        if self.is_repeat(Slot::of_name(name), intake) {
            return;
        }
        let found = self.find_named(name).ok();
        if let Some(id) =
            found.or_else(|| death.map(|_| self.create_named(name, QueueSpec::default())))
        {
            intake.death = death;
            self.enqueue(id, message, true, intake);
        }
    }

    /// Returns whether the queue has one more entry. A message that `is_promised` was admitted only
    /// while the queue and the disk had room, and is never dropped because they have filled since.
    pub(in crate::engine::queue) fn enqueue(
        &mut self,
        id: QueueId,
        message: &Message<'_>,
        is_promised: bool,
        intake: &mut Intake,
    ) -> bool {
        let terms = Terms::at(if is_promised { Qos::AtLeastOnce } else { Qos::AtMostOnce });
        let held = self.queues.backlog(id).all.bytes + message.payload.len();
        if !self.the(id).listing.spec.is_durable() && held < self.limits.subscriber_queue {
            self.keep_in_memory(id, terms, message, intake)
        } else if is_promised || (self.store.is_available() && !self.is_spool_damaged()) {
            self.store_message(id, terms, message, intake)
        } else {
            self.counters.lose(Loss::DiskUnavailable, 1);
            self.the(id).totals.dropped += 1;
            false
        }
    }
}
