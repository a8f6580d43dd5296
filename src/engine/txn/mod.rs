//! Transactions across partitions, groups and cores.
//!
//! The core that owns a transactional id **coordinates** it. It syncs the participants before they
//! take any write, and syncs its decision before any of them hears of it. So after a crash it knows
//! whom to tell what, and a transaction is never left open or decided two ways.

mod coordinator;
mod participants;
pub(super) mod request;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use participants::{Marker, TxnNote};
use slab::Slab;

use self::request::{Incarnation, Participant, Transaction, TxnRequest};
use super::Caller;
use crate::log::{Kind, Stored};
use crate::mesh::Slot;
use crate::time::Instant;

impl Stored for Transaction {
    const KIND: Kind = Kind::Transaction;
    type Id = String;

    fn slot(id: &String) -> Slot {
        Slot::of_name(id)
    }
}

/// A transactional id's place on its coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TxnKey(usize);

/// Who waits for a transaction to end.
#[derive(Debug)]
enum Waiter {
    Ender(Caller),
    /// It has fenced the transaction's producer, and takes its place.
    Successor(Caller),
    Request(Caller, TxnRequest),
}

#[derive(Debug)]
struct Coordinated {
    id: String,
    stored: Transaction,
    /// When it times out or, with no transaction open, is forgotten.
    timer: Option<Instant>,
    waiters: VecDeque<Waiter>,
}

/// What follows once a coordinator's change is synced.
#[derive(Debug)]
pub(super) enum Step {
    Enlist(Incarnation, Vec<Participant>, Caller),
    Mark(TxnKey),
}

#[derive(Debug, Default)]
pub(super) struct Transactions {
    coordinated: Slab<Coordinated>,
    by_id: BTreeMap<String, TxnKey>,
    timers: BTreeSet<(Instant, TxnKey)>,
    /// What the ids and their participants count as.
    memory: usize,
    /// For this core's participants: the producers whose writes each takes, with their epochs.
    enlisted: BTreeMap<(Participant, i64), i16>,
}

impl Transactions {
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    fn get(&mut self, key: TxnKey) -> &mut Coordinated {
        &mut self.coordinated[key.0]
    }

    fn set_timer(&mut self, key: TxnKey, due: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.get(key).timer, due) {
            self.timers.remove(&(old, key));
        }
        self.timers.extend(due.map(|due| (due, key)));
    }
}
