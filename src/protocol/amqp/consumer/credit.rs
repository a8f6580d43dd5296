//! The credit of a link that the client receives on (section 2.6.7).

use crate::codec::amqp::{Flow, Serial};

pub const INITIAL_DELIVERY_COUNT: Serial = Serial(0);

#[derive(Debug, Default)]
pub struct LinkCredit {
    /// Counts from [`INITIAL_DELIVERY_COUNT`].
    delivery_count: Serial,
    pub left: u32,
    /// The client has asked for a drain, and has not been answered.
    pub is_draining: bool,
}

impl LinkCredit {
    /// Deliveries that the client had not yet seen when it wrote `flow` count against its credit.
    pub fn update(&mut self, flow: &Flow<'_>) {
        if let Some(credit) = flow.link_credit {
            let seen = flow.delivery_count.unwrap_or(INITIAL_DELIVERY_COUNT);
            self.left = credit.saturating_sub(self.delivery_count.since(seen));
        }
        self.is_draining = flow.drain;
    }

    #[inline]
    pub fn spend(&mut self, credit: u32) {
        self.left -= credit;
        self.delivery_count = self.delivery_count.plus(credit);
    }

    pub fn flow(&self) -> Flow<'static> {
        Flow {
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.left),
            drain: self.is_draining,
            ..Flow::default()
        }
    }
}
