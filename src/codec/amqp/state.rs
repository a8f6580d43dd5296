//! Delivery states (section 3.4), and the two that transactions add (4.5).

use super::composite::{choice, composite};
use super::{ErrorInfo, Map, Value};

choice! {
    /// How far a delivery has come.
    DeliveryState {
        Received(Received),
        Accepted(Accepted),
        Rejected(Rejected<'a>),
        Released(Released),
        Modified(Modified<'a>),
        Declared(Declared<'a>),
        Transactional(TransactionalState<'a>),
    }
}

impl<'a> DeliveryState<'a> {
    pub const ACCEPTED: Self = Self::Accepted(Accepted {});
    pub const RELEASED: Self = Self::Released(Released {});

    pub const fn rejected(error: ErrorInfo<'a>) -> Self {
        Self::Rejected(Rejected { error: Some(error) })
    }

    /// Whether the state is final.
    pub const fn is_outcome(&self) -> bool {
        !matches!(self, Self::Received(_) | Self::Transactional(_))
    }
}

composite! {
    /// Part of the message has come; a resumed delivery goes on from here.
    Received {
        section_number: u32,
        section_offset: u64,
    }
}

composite! {
    /// The receiver has taken the message.
    Accepted {}
}

composite! {
    /// The message is invalid, and is not to be delivered again.
    Rejected<'a> {
        error: Option<ErrorInfo<'a>>,
    }
}

composite! {
    /// The message was not acted on, and goes back as it was.
    Released {}
}

composite! {
    /// The message goes back, changed.
    Modified<'a> {
        /// The attempt counts toward the delivery count.
        delivery_failed: bool = false,
        undeliverable_here: bool = false,
        message_annotations: Map<'a>,
    }
}

composite! {
    /// A transaction has begun.
    Declared<'a> {
        txn_id: &'a [u8],
    }
}

composite! {
    /// The delivery is part of a transaction.
    TransactionalState<'a> {
        txn_id: &'a [u8],
        /// The outcome that applies if the transaction commits, still encoded.
        outcome: Option<Value<'a>>,
    }
}
