//! Takes a message into the queues that match it, within their quotas.

use bytes::Bytes;

use super::chunk::cost_of;
use super::named::ListingChange;
use super::{Body, ENTRY_WORK, Entry, Number, Outlet, Queue, QueueId, Terms};
use crate::config::{Limits, WhenFull};
use crate::engine::forwarding::{Numbered, Use};
use crate::engine::pressure::Publisher;
use crate::engine::routing::Recipient;
use crate::engine::spool::Place;
use crate::engine::{Consumers, Death, Engine, Grant, History, Loss, Note};
use crate::mesh::{Core, Slot};
use crate::message::{Delivery, Message, Qos};
use crate::time::Timestamp;

/// A buffer that one message has grown past this is not kept.
const LARGEST_KEPT: usize = 1 << 20;

/// One message on its way into this core's queues.
pub(in crate::engine) struct Intake {
    pub from: (Core, Publisher),
    /// Set if it may come again after a crash.
    pub numbered: Option<(Numbered, Use)>,
    /// `false` for a message from before the last start, which only disks may still lack.
    pub is_live: bool,
    /// Some queue has it on disk, or will with the next commit.
    pub is_stored: bool,
    /// Set if it is a dead letter.
    pub death: Option<Death>,
    is_marked: bool,
    /// Where the first queue put it.
    spooled: Option<Place>,
    in_memory: Option<Bytes>,
}

impl Intake {
    #[inline]
    pub fn new(from: (Core, Publisher), numbered: Option<(Numbered, Use)>, is_live: bool) -> Self {
        Self {
            from,
            numbered,
            is_live,
            is_stored: false,
            death: None,
            is_marked: false,
            spooled: None,
            in_memory: None,
        }
    }
}

impl Queue {
    /// The bytes that it may hold, and what happens past that.
    pub(super) fn quota(&self, limits: &Limits) -> (usize, WhenFull) {
        match &self.outlet {
            Outlet::Named(named) => {
                let spec = &named.listing.spec;
                (spec.max_bytes().try_into().unwrap_or(usize::MAX), spec.when_full())
            }
            _ => (limits.queue, limits.when_full),
        }
    }
}

impl Engine {
    /// Gives a message to a queue whose subscriptions with these grants match it. Returns whether it
    /// was taken.
    pub(in crate::engine) fn offer(
        &mut self,
        id: QueueId,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        intake: &mut Intake,
        consumers: &mut impl Consumers,
    ) -> bool {
        let message = delivery.message;
        let must_store = grants.iter().any(|grant| grant.qos.min(message.qos) > Qos::AtMostOnce);
        if must_store && !self.session_may_receive(id, message.topic) {
            return false;
        }
        match self.queues.outlet(id) {
            Some(Outlet::Session(session)) if !must_store => {
                session.subscriber().filter(|_| intake.is_live).is_some_and(|subscriber| {
                    self.deliver_live(subscriber, grants, delivery, intake.from, consumers)
                })
            }
            Some(Outlet::Session(_)) => {
                let is_taken =
                    self.store_message(id, Terms::new(grants, message.qos), message, intake);
                is_taken.then(|| self.send_or_wake(id, delivery, consumers)).is_some()
            }
            Some(Outlet::Shared(shared)) => {
                let has_members = shared.has_members();
                // Each member's own grant is applied as it is dealt the message.
                let terms = Terms::at(message.qos);
                if has_members {
                    self.queues.wake(id);
                }
                match must_store {
                    true => self.store_message(id, terms, message, intake),
                    false => {
                        has_members
                            && intake.is_live
                            && self.keep_in_memory(id, terms, message, intake)
                    }
                }
            }
            Some(Outlet::Named(named)) => {
                named.wants(delivery) && self.enqueue(id, message, must_store, intake)
            }
            Some(Outlet::Closed) | None => false,
        }
    }

    /// Returns whether the queue has one more entry.
    pub(in crate::engine) fn store_message(
        &mut self,
        id: QueueId,
        terms: Terms,
        message: &Message<'_>,
        intake: &mut Intake,
    ) -> bool {
        let is_first = !std::mem::replace(&mut intake.is_stored, true);
        if is_first {
            self.queues.packed.clear();
            self.queues.packed.shrink_to(LARGEST_KEPT);
            message.pack(&mut self.queues.packed);
            self.work += self.queues.packed.len();
        }
        let len = self.queues.packed.len();
        if self.is_repeat(id.slot, intake) || !self.make_room(id, len, terms.qos, intake.from) {
            return false;
        }
        let place = (intake.spooled.inspect(|place| self.spool.count_user(*place, len, false)))
            .unwrap_or_else(|| self.spool.append(&mut self.store, &self.queues.packed));
        intake.spooled = Some(place);
        self.queues.unflushed += ENTRY_WORK;
        self.push_entry(id, (Body::Spooled(place), len), terms, intake.death);
        true
    }

    pub(super) fn is_repeat(&mut self, slot: Slot, intake: &mut Intake) -> bool {
        let Some((numbered, using)) = intake.numbered else { return false };
        if !std::mem::replace(&mut intake.is_marked, true) {
            self.marks.begin_message();
        }
        !self.marks.admit(slot, using, numbered)
    }

    pub(super) fn keep_in_memory(
        &mut self,
        id: QueueId,
        terms: Terms,
        message: &Message<'_>,
        intake: &mut Intake,
    ) -> bool {
        // The queue may be on disk by the time that a crash brings the message again.
        if message.qos > Qos::AtMostOnce && self.is_repeat(id.slot, intake) {
            return false;
        }
        let packed = intake.in_memory.get_or_insert_with(|| {
            let packed = message.packed();
            self.work += packed.len();
            packed.into()
        });
        let has_room = self.make_room(id, packed.len(), terms.qos, intake.from);
        if has_room {
            self.queues.in_memory += cost_of(packed.len());
            let body = (Body::InMemory(packed.clone()), packed.len());
            self.push_entry(id, body, terms, intake.death);
        }
        has_room
    }

    fn push_entry(
        &mut self,
        id: QueueId,
        (body, len): (Body, usize),
        terms: Terms,
        death: Option<Death>,
    ) {
        self.work += ENTRY_WORK;
        self.queues.messages += 1;
        let (mut since, history) = (Timestamp::default(), History { deliveries: 0, death });
        if let Some(named) = self.named(id) {
            named.totals.received += 1;
            named.stir();
            since = self.now.wall;
            self.queues.wake(id);
        }
        let entry = Entry { body, len: len as u32, terms, tag: None, since, history };
        self.queues.backlog(id).push(entry, self.store.table());
        self.refuse_if_full(id);
    }

    /// Bytes that wait for consumers who are there to take them.
    pub(in crate::engine) fn awaited_bytes(&self, id: QueueId) -> usize {
        self.queues.get(id).map_or(0, |queue| match &queue.outlet {
            Outlet::Session(session) if session.subscriber().is_some() => {
                queue.backlog.waiting.bytes
            }
            Outlet::Shared(shared) if shared.has_members() => queue.backlog.waiting.bytes,
            _ => 0,
        })
    }

    /// Slows the publisher if the consumers are behind, and returns whether the message is taken.
    fn make_room(&mut self, id: QueueId, len: usize, qos: Qos, from: (Core, Publisher)) -> bool {
        let is_too_slow = self.awaited_bytes(id) >= self.limits.subscriber_queue
            && !self.stall(Recipient::Queue(id), from);
        let queue = self.queues.touch(id);
        let ((limit, when_full), is_named) =
            (queue.quota(&self.limits), matches!(queue.outlet, Outlet::Named(_)));
        let fitting = limit.saturating_sub(cost_of(len));
        let is_full = |engine: &mut Self| engine.queues.backlog(id).all.bytes > fitting;
        let when_full = match when_full {
            _ if !is_named && qos == Qos::AtMostOnce && (is_too_slow || is_full(self)) => {
                self.counters.lose(Loss::TooSlow, 1);
                return false;
            }
            // Nobody could be told of the refusal.
            WhenFull::Refuse if qos == Qos::AtMostOnce && self.catalog.queues.is_refusing(id) => {
                self.count_overflow(id, "new");
                return false;
            }
            WhenFull::Refuse if qos == Qos::AtMostOnce => WhenFull::DropNewest,
            // It would cost all the others, and still not fit.
            WhenFull::DropOldest if is_named && cost_of(len) > limit => {
                self.count_overflow(id, "new");
                return false;
            }
            when_full => when_full,
        };
        while is_full(self) {
            match when_full {
                // What was admitted before the refusal was heard of may overshoot.
                WhenFull::Refuse => break,
                WhenFull::DropNewest => {
                    self.count_overflow(id, "new");
                    return false;
                }
                WhenFull::DropOldest => {
                    let oldest = match self.take_oldest(id) {
                        Some(oldest) => oldest,
                        // Its consumers have all the rest, and no window bounds what they may take.
                        None if is_named => {
                            self.count_overflow(id, "new");
                            return false;
                        }
                        None => break,
                    };
                    let was_overflowing = self.queues.touch(id).is_overflowing;
                    self.remove_entry(id, oldest);
                    self.queues.touch(id).is_overflowing = was_overflowing;
                    self.count_overflow(id, "its oldest");
                }
            }
        }
        true
    }

    /// The oldest entry that no consumer has.
    fn take_oldest(&mut self, id: QueueId) -> Option<Number> {
        let waiting = self.queues.backlog(id).first(self.store.table());
        let dying = self.named(id).and_then(|named| named.take_dying_before(waiting));
        dying.or_else(|| self.queues.backlog(id).take(self.store.table()))
    }

    fn count_overflow(&mut self, id: QueueId, which: &str) {
        self.counters.lose(Loss::QueueFull, 1);
        let queue = self.queues.touch(id);
        if let Outlet::Named(named) = &mut queue.outlet {
            named.totals.dropped += 1;
        }
        if !std::mem::replace(&mut queue.is_overflowing, true) {
            report_full(&queue.outlet, &format!("{which} messages are dropped"));
        }
    }

    /// Has every core refuse what the queue would have to take, if it is full and set to refuse.
    pub(in crate::engine) fn refuse_if_full(&mut self, id: QueueId) {
        let queue = self.queues.touch(id);
        let (limit, when_full) = queue.quota(&self.limits);
        if when_full != WhenFull::Refuse
            || queue.backlog.all.bytes < limit
            || queue.refused.is_some()
        {
            return;
        }
        let filters: Box<[Box<str>]> = match &queue.outlet {
            Outlet::Session(_) => self.stored_filters(id).collect(),
            Outlet::Shared(shared) => [shared.group.filter[..].into()].into(),
            // Every core has its filters, in its listing.
            Outlet::Named(_) => Box::default(),
            Outlet::Closed => return,
        };
        self.announce_refusals(id, &filters, true);
        let queue = self.queues.touch(id);
        if !filters.is_empty() || matches!(queue.outlet, Outlet::Named(_)) {
            report_full(&queue.outlet, "publishes to it are refused");
        }
        queue.refused = Some(filters);
    }

    pub(in crate::engine) fn stop_refusing(&mut self, id: QueueId) {
        if let Some(filters) = self.queues.touch(id).refused.take() {
            self.announce_refusals(id, &filters, false);
        }
    }

    fn announce_refusals(&mut self, id: QueueId, filters: &[Box<str>], is_refused: bool) {
        if let Some(listing) = self.named(id).map(|named| named.listing.clone()) {
            self.change_listings(ListingChange::Full(listing, is_refused));
        }
        for filter in filters {
            self.routes.count_refusal(filter, is_refused);
            self.tell_others(|| Note::Refusing { filter: filter.clone(), is_refused });
        }
    }
}

fn report_full(outlet: &Outlet, consequence: &str) {
    match outlet {
        Outlet::Session(session) => {
            tracing::warn!(client = &*session.client, "a session's backlog is full: {consequence}");
        }
        Outlet::Shared(shared) => {
            let (group, filter) = (&*shared.group.name, &*shared.group.filter);
            tracing::warn!(group, filter, "a shared subscription is full: {consequence}");
        }
        Outlet::Named(named) => {
            tracing::warn!(queue = &*named.listing.name, "a queue is full: {consequence}");
        }
        Outlet::Closed => {}
    }
}
