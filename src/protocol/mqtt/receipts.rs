//! Tells the source of a delivery when the client has finished with it.

use std::collections::{BTreeMap, VecDeque};

use crate::codec::mqtt::PacketId;
use crate::protocol::reader::Place;

/// Goes with a delivery, and comes back once with its [`Fate`], unless the connection ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Receipt {
    Stream(Place),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// Acknowledged to the end, or at QoS 0 written.
    Delivered,
    /// Its PUBACK or PUBREC had an error.
    Refused,
    /// Never sent, since it expired or is too large for the client.
    Dropped,
}

#[derive(Debug, Default)]
pub(super) struct Receipts {
    pub in_flight: BTreeMap<PacketId, Receipt>,
    pub finished: VecDeque<(Receipt, Fate)>,
}

impl Receipts {
    pub fn finish(&mut self, id: PacketId, fate: Fate) {
        self.finished.extend(self.in_flight.remove(&id).map(|receipt| (receipt, fate)));
    }
}
