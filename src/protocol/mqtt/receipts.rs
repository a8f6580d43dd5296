//! Tells the source of a delivery when the client has finished with it.

use std::collections::{BTreeMap, VecDeque};

use crate::codec::mqtt::PacketId;
use crate::engine::{Custody, Loan, Verdict};
use crate::protocol::reader::Place;

/// Goes with a delivery, and comes back once with its [`Fate`], unless the connection ends first.
#[derive(Clone, Copy, Debug)]
pub(super) enum Receipt {
    Stream(Place),
    Queue(Custody),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// Acknowledged to the end.
    Delivered,
    /// At QoS 0.
    Written,
    /// Its PUBACK or PUBREC had an error.
    Refused,
    /// Never sent, since it expired or is too large for the client.
    Dropped,
}

impl Fate {
    pub fn verdict(self) -> Verdict {
        match self {
            Fate::Delivered | Fate::Written => Verdict::Accepted,
            Fate::Refused => Verdict::Rejected,
            Fate::Dropped => Verdict::UNFIT,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Receipts {
    pub in_flight: BTreeMap<PacketId, Receipt>,
    pub finished: VecDeque<(Receipt, Fate)>,
    /// Loans that were written at QoS 0. They end when the socket has caught up.
    pub draining: Vec<Loan>,
}

impl Receipts {
    pub fn finish(&mut self, id: PacketId, fate: Fate) {
        self.finished.extend(self.in_flight.remove(&id).map(|receipt| (receipt, fate)));
    }
}
