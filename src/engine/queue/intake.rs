//! Takes a message into the queues that match it, within their quotas.

use bytes::Bytes;

use super::chunk::cost_of;
use super::{Body, ENTRY_WORK, Entry, Outlet, QueueId, Terms};
use crate::config::WhenFull;
use crate::engine::forwarding::{Numbered, Use};
use crate::engine::pressure::Publisher;
use crate::engine::routing::Recipient;
use crate::engine::spool::Place;
use crate::engine::{Consumers, Engine, Grant, Note};
use crate::mesh::Core;
use crate::message::{Delivery, Message, Qos};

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
            is_marked: false,
            spooled: None,
            in_memory: None,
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
                let terms =
                    Terms::new(&[Grant { qos: message.qos, ..Grant::default() }], message.qos);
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
        if self.is_repeat(id, intake) || !self.make_room(id, len, terms.qos, intake.from) {
            return false;
        }
        let place = (intake.spooled.inspect(|place| self.spool.count_user(*place, len, false)))
            .unwrap_or_else(|| self.spool.append(&mut self.store, &self.queues.packed));
        intake.spooled = Some(place);
        self.queues.unflushed += ENTRY_WORK;
        self.push_entry(
            id,
            Entry { body: Body::Spooled(place), len: len as u32, terms, tag: None },
        );
        true
    }

    fn is_repeat(&mut self, id: QueueId, intake: &mut Intake) -> bool {
        let Some((numbered, using)) = intake.numbered else { return false };
        if !std::mem::replace(&mut intake.is_marked, true) {
            self.marks.begin_message();
        }
        !self.marks.admit(id.slot, using, numbered)
    }

    fn keep_in_memory(
        &mut self,
        id: QueueId,
        terms: Terms,
        message: &Message<'_>,
        intake: &mut Intake,
    ) -> bool {
        // The queue may be on disk by the time that a crash brings the message again.
        if message.qos > Qos::AtMostOnce && self.is_repeat(id, intake) {
            return false;
        }
        let packed = intake.in_memory.get_or_insert_with(|| {
            let mut packed = Vec::with_capacity(
                cost_of(message.topic.len() + message.publisher.len() + message.native.len())
                    + message.payload.len(),
            );
            message.pack(&mut packed);
            self.work += packed.len();
            packed.into()
        });
        let has_room = self.make_room(id, packed.len(), terms.qos, intake.from);
        if has_room {
            let (len, body) = (packed.len() as u32, Body::InMemory(packed.clone()));
            self.push_entry(id, Entry { body, len, terms, tag: None });
        }
        has_room
    }

    fn push_entry(&mut self, id: QueueId, entry: Entry) {
        self.work += ENTRY_WORK;
        self.queues.messages += 1;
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
        let fitting = self.limits.queue.saturating_sub(cost_of(len));
        let is_full = |engine: &mut Self| engine.queues.backlog(id).all.bytes > fitting;
        if qos == Qos::AtMostOnce && (is_too_slow || is_full(self)) {
            self.counters.dropped += 1;
            return false;
        }
        while is_full(self) {
            match self.limits.when_full {
                // What was admitted before the refusal was heard of may overshoot.
                WhenFull::Refuse => break,
                WhenFull::DropNewest => {
                    self.count_overflow(id, "new");
                    return false;
                }
                WhenFull::DropOldest => {
                    let Some(oldest) = self.queues.backlog(id).take(self.store.table()) else {
                        break;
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

    fn count_overflow(&mut self, id: QueueId, which: &str) {
        self.counters.dropped += 1;
        self.counters.overflowed += 1;
        let queue = self.queues.touch(id);
        if !std::mem::replace(&mut queue.is_overflowing, true) {
            report_full(&queue.outlet, &format!("{which} messages are dropped"));
        }
    }

    /// Has every core refuse what the queue would have to take, if it is full and set to refuse.
    pub(in crate::engine) fn refuse_if_full(&mut self, id: QueueId) {
        if self.limits.when_full != WhenFull::Refuse {
            return;
        }
        let queue = self.queues.touch(id);
        if queue.backlog.all.bytes < self.limits.queue || !queue.refused.is_empty() {
            return;
        }
        let filters: Box<[Box<str>]> = match &queue.outlet {
            Outlet::Session(_) => self.stored_filters(id).collect(),
            Outlet::Shared(shared) => [shared.group.filter[..].into()].into(),
            Outlet::Closed => return,
        };
        self.announce_refusals(&filters, true);
        let queue = self.queues.touch(id);
        if !filters.is_empty() {
            report_full(&queue.outlet, "publishes to it are refused");
        }
        queue.refused = filters;
    }

    pub(in crate::engine) fn stop_refusing(&mut self, id: QueueId) {
        let filters = std::mem::take(&mut self.queues.touch(id).refused);
        self.announce_refusals(&filters, false);
    }

    fn announce_refusals(&mut self, filters: &[Box<str>], is_refused: bool) {
        for filter in filters {
            self.routes.count_refusal(filter, is_refused);
            self.tell_others(|| Note::Refusing { filter: filter.clone(), is_refused });
        }
    }
}

fn report_full(outlet: &Outlet, consequence: &str) {
    match outlet {
        Outlet::Session(session) => {
            tracing::warn!(client = ?session.client, "a session's backlog is full: {consequence}");
        }
        Outlet::Shared(shared) => {
            let (group, filter) = (&shared.group.name, &shared.group.filter);
            tracing::warn!(?group, ?filter, "a shared subscription is full: {consequence}");
        }
        Outlet::Closed => {}
    }
}
