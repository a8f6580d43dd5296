//! A receiver's outcomes (section 3.4) as the engine's verdicts, and back.

use crate::codec::amqp::{DeliveryState, Modified, Rejected};
use crate::engine::Verdict;

/// The outcomes that a receiver may give.
pub const ALL: &[&str] =
    &["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

/// `None` if `state` is not final.
pub fn verdict(state: DeliveryState<'_>) -> Option<Verdict> {
    match state {
        DeliveryState::Accepted(_) => Some(Verdict::Accepted),
        DeliveryState::Rejected(_) => Some(Verdict::Rejected),
        DeliveryState::Released(_) => Some(Verdict::RELEASED),
        DeliveryState::Modified(Modified { delivery_failed, undeliverable_here, .. }) => {
            Some(Verdict::Returned {
                has_failed: delivery_failed,
                is_for_others: undeliverable_here,
            })
        }
        DeliveryState::Received(_)
        | DeliveryState::Declared(_)
        | DeliveryState::Transactional(_) => None,
    }
}

pub fn state(verdict: Verdict) -> DeliveryState<'static> {
    match verdict {
        Verdict::Accepted => DeliveryState::ACCEPTED,
        Verdict::Rejected => Rejected::default().into(),
        Verdict::RELEASED => DeliveryState::RELEASED,
        Verdict::Returned { has_failed, is_for_others } => Modified {
            delivery_failed: has_failed,
            undeliverable_here: is_for_others,
            ..Modified::default()
        }
        .into(),
    }
}
