//! What a core's connections count themselves, because the engine does not see it.

use std::cell::Cell;

use crate::engine::Counters;

#[derive(Debug, Default)]
pub struct Tally {
    delivered: Cell<u64>,
    dropped: Cell<u64>,
    omitted: Cell<u64>,
}

impl Tally {
    /// Counts a message that a connection read for itself, and the fields left out of it.
    pub fn delivery(&self, is_sent: bool, omitted: usize) {
        (if is_sent { &self.delivered } else { &self.dropped }).update(|count| count + 1);
        self.omitted.update(|count| count + omitted as u64);
    }

    pub fn added_to(&self, mut counters: Counters) -> Counters {
        counters.delivered += self.delivered.get();
        counters.dropped += self.dropped.get();
        counters.omitted += self.omitted.get();
        counters
    }
}
