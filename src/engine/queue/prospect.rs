//! What a queue would do with a message, for a [forecast](crate::engine::forecast).

use super::chunk::cost_of;
use super::{Outlet, QueueId};
use crate::engine::Engine;
use crate::engine::forecast::{Fate, Taker};
use crate::message::{Delivery, Qos};

impl Engine {
    /// `None` unless it is an open queue of this core's.
    pub(in crate::engine) fn taker_of(&self, id: QueueId) -> Option<Taker> {
        Some(match &self.queues.get(id)?.outlet {
            Outlet::Session(_) => Taker::Session,
            Outlet::Shared(_) => Taker::Shared,
            Outlet::Named(named) if named.listing.spec.subscription().is_some() => {
                Taker::Subscription
            }
            Outlet::Named(_) => Taker::Queue,
            Outlet::Closed => return None,
        })
    }

    /// Such a queue's name and filters, and the fate of a message that it is offered at `qos`.
    pub(in crate::engine) fn prospect_in(
        &self,
        id: QueueId,
        qos: Qos,
        delivery: &Delivery<'_>,
    ) -> (String, Vec<String>, Fate) {
        let (queue, message) = (self.queues.get(id).expect("it has a taker"), delivery.message);
        let (limit, when_full) = queue.quota(&self.limits);
        let fits = queue.backlog.all.bytes + cost_of(message.packed().len()) <= limit;
        let queued = if fits { Fate::Queued } else { Fate::Full(when_full) };
        let if_heard = |is_connected| match (qos, is_connected) {
            (Qos::AtMostOnce, true) => Fate::Sent,
            (Qos::AtMostOnce, false) => Fate::Missed,
            _ => queued,
        };
        match &queue.outlet {
            Outlet::Session(session) => {
                let fate = if_heard(session.subscriber().is_some());
                (session.client.to_string(), self.topic_filters(id).collect(), fate)
            }
            Outlet::Shared(shared) => {
                let group = shared.group.clone();
                (group.name, vec![group.filter], if_heard(shared.has_members()))
            }
            Outlet::Named(named) => {
                let fate = if named.wants(delivery) { queued } else { Fate::NotSelected };
                (named.listing.name.clone(), named.listing.spec.filters.clone(), fate)
            }
            Outlet::Closed => unreachable!("it has a taker"),
        }
    }
}
