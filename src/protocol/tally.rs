//! What a core's connections count themselves, because the engine does not see it.

use std::cell::{Cell, RefCell};

use crate::engine::{Counters, Loss, Reasons, Refusal};

#[derive(Debug, Default)]
pub struct Tally {
    delivered: Cell<u64>,
    dropped: Cell<u64>,
    omitted: Cell<u64>,
    refused: RefCell<Reasons>,
    control_received: Cell<u64>,
    control_sent: Cell<u64>,
}

impl Tally {
    /// Counts a message that a connection read for itself, and the fields left out of it.
    pub fn delivery(&self, is_sent: bool, omitted: usize) {
        (if is_sent { &self.delivered } else { &self.dropped }).update(|count| count + 1);
        self.omitted.update(|count| count + omitted as u64);
    }

    /// Counts messages that were refused before they reached the engine.
    pub fn refusals(&self, why: Refusal, count: usize) {
        self.refused.borrow_mut().add(why.name(), count as u64);
    }

    /// Counts MQTT packets other than PUBLISH.
    #[inline]
    pub fn control(&self, received: u64, sent: u64) {
        self.control_received.update(|count| count + received);
        self.control_sent.update(|count| count + sent);
    }

    pub fn control_received(&self) -> u64 {
        self.control_received.get()
    }

    pub fn control_sent(&self) -> u64 {
        self.control_sent.get()
    }

    pub fn added_to(&self, mut counters: Counters) -> Counters {
        counters.delivered += self.delivered.get();
        counters.lose(Loss::Undeliverable, self.dropped.get());
        counters.omitted += self.omitted.get();
        counters.refused.merge(&self.refused.borrow());
        counters
    }
}
