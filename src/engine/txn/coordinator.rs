//! The life of a transactional id: its incarnations, and each transaction from its first participant
//! to its last marker.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::request::{
    Incarnation, Participant, Transaction, TxnError, TxnReply, TxnRequest, TxnState,
};
use super::{Coordinated, Marker, Step, TxnKey, Waiter};
use crate::engine::deferred::Deferred;
use crate::engine::{Caller, Engine, Reply};
use crate::log::{Change, StorageError, Urgency};

const LONGEST_TIMEOUT_MS: u32 = 15 * 60 * 1000;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The wall clock may jump, so an id is never forgotten sooner than this after a start.
const SURELY_IDLE: Duration = Duration::from_secs(60 * 60);
/// Past this many, requests for a transaction that is ending are told to try again.
const MOST_WAITERS: usize = 16;
/// One epoch is kept in hand, for fencing.
const LAST_EPOCH: i16 = i16::MAX - 1;
const TIMERS_IN_A_TURN: usize = 256;
/// A transaction is written whole at each change, so its size is bounded, and so is all that waits for
/// the disk. Producers are held back long before, so their load does not make a coordinator busy.
const LARGEST_TRANSACTION: usize = 16 << 20;
const MOST_UNSYNCED: usize = 256 << 20;

/// A name is held three times: in the table, and in two of the coordinator's maps.
fn memory_of_id(id: &str) -> usize {
    512 + 3 * id.len()
}

fn memory_of<'a>(participants: impl IntoIterator<Item = &'a Participant>) -> usize {
    let each = |participant: &Participant| match participant {
        Participant::Partition(_) => 128,
        Participant::Group(name) => 128 + 3 * name.len(),
    };
    participants.into_iter().map(each).sum()
}

impl TxnRequest {
    pub(in crate::engine) fn failure(&self, error: TxnError) -> Reply {
        Reply::Transaction(match self {
            TxnRequest::Begin { .. } => TxnReply::Incarnation(Err(error)),
            TxnRequest::Add(..) | TxnRequest::End { .. } => TxnReply::Done(Err(error)),
            TxnRequest::Describe => TxnReply::Described(None),
        })
    }
}

impl Engine {
    /// A transaction that was open has its whole timeout again, since its producer could not go on.
    pub(in crate::engine) fn restore_transactions(&mut self) -> Result<(), StorageError> {
        for (id, stored) in self.store.table().all::<Transaction>()? {
            let idle = Duration::from_millis((self.now.wall.0 - stored.updated.0).max(0) as u64);
            let left = match stored.state {
                TxnState::Ongoing => {
                    self.enlist(stored.current, stored.participants.iter().cloned().collect());
                    Some(Duration::from_millis(stored.timeout_ms.into()))
                }
                TxnState::Ending { .. } => None,
                _ => Some(FORGOTTEN_AFTER.saturating_sub(idle).max(SURELY_IDLE)),
            };
            let key = self.coordinate(id, stored);
            self.transactions.set_timer(key, left.map(|left| self.now.instant + left));
        }
        Ok(())
    }

    /// Finishes those that were decided before the start. Every partition must be open.
    pub(in crate::engine) fn resume_transactions(&mut self) {
        let all = self.transactions.coordinated.iter();
        let ending = all.filter(|(_, each)| matches!(each.stored.state, TxnState::Ending { .. }));
        for key in ending.map(|(index, _)| TxnKey(index)).collect::<Vec<_>>() {
            self.take_step(Step::Mark(key));
        }
    }

    fn check_transaction_room(&self, more: usize) -> Result<(), TxnError> {
        let share = self.limits.transaction_memory / self.placement.cores();
        if more > share.saturating_sub(self.transactions.memory) {
            Err(TxnError::Unavailable)
        } else if self.store.unsynced() > MOST_UNSYNCED {
            Err(TxnError::Busy)
        } else {
            Ok(())
        }
    }

    fn coordinate(&mut self, id: String, stored: Transaction) -> TxnKey {
        self.transactions.memory += memory_of_id(&id) + memory_of(&stored.participants);
        let coordinated =
            Coordinated { id: id.clone(), stored, timer: None, waiters: VecDeque::new() };
        let key = TxnKey(self.transactions.coordinated.insert(coordinated));
        self.transactions.by_id.insert(id, key);
        key
    }

    fn save(&mut self, key: TxnKey) {
        let Coordinated { id, stored, .. } = self.transactions.get(key);
        stored.updated = self.now.wall;
        self.store.change(Change::put(id, stored), Urgency::Interval);
    }

    pub(in crate::engine) fn list_transactions(&mut self, caller: Caller) {
        let all = self.transactions.coordinated.iter();
        let listed = all.map(|(_, each)| (each.id.clone(), each.stored.current, each.stored.state));
        let reply = Reply::Transaction(TxnReply::Listed(listed.collect()));
        self.reply(caller, reply);
    }

    pub(in crate::engine) fn serve_transaction(
        &mut self,
        id: String,
        caller: Caller,
        request: TxnRequest,
    ) {
        let key = self.transactions.by_id.get(&id).copied();
        let result = match (&request, key) {
            (TxnRequest::Describe, _) => {
                let found = key.map(|key| Box::new(self.transactions.get(key).stored.clone()));
                return self.reply(caller, Reply::Transaction(TxnReply::Described(found)));
            }
            _ if self.store.is_stalled() || !self.startup.is_over() => Err(TxnError::Unavailable),
            (TxnRequest::Begin { timeout_ms, .. }, _)
                if !(1..=LONGEST_TIMEOUT_MS as i32).contains(timeout_ms) =>
            {
                Err(TxnError::BadTimeout)
            }
            (_, Some(key))
                if matches!(self.transactions.get(key).stored.state, TxnState::Ending { .. }) =>
            {
                let waiters = &mut self.transactions.get(key).waiters;
                if waiters.len() < MOST_WAITERS {
                    return waiters.push_back(Waiter::Request(caller, request));
                }
                Err(TxnError::Busy)
            }
            (&TxnRequest::Begin { timeout_ms, .. }, None) => {
                self.begin_first(id, timeout_ms as u32, caller)
            }
            (&TxnRequest::Begin { timeout_ms, held }, Some(key)) => {
                self.begin(key, timeout_ms as u32, held, caller)
            }
            (_, None) => Err(TxnError::UnknownProducer),
            (TxnRequest::Add(by, participants), Some(key)) => {
                self.add(key, *by, participants, caller)
            }
            (&TxnRequest::End { by, is_commit }, Some(key)) => self.end(key, by, is_commit, caller),
        };
        if let Err(error) = result {
            self.reply(caller, request.failure(error));
        }
    }

    fn begin_first(&mut self, id: String, timeout_ms: u32, caller: Caller) -> Result<(), TxnError> {
        self.check_transaction_room(memory_of_id(&id))?;
        let stored = Transaction {
            current: Incarnation { producer: self.new_producer_id(), epoch: 0 },
            previous: None,
            timeout_ms,
            state: TxnState::Empty,
            participants: BTreeSet::new(),
            started: None,
            updated: self.now.wall,
        };
        let key = self.coordinate(id, stored);
        self.greet(key, caller);
        Ok(())
    }

    fn begin(
        &mut self,
        key: TxnKey,
        timeout_ms: u32,
        held: Option<Incarnation>,
        caller: Caller,
    ) -> Result<(), TxnError> {
        let Coordinated { stored, waiters, .. } = self.transactions.get(key);
        match held {
            // A crash came between its abort and its answer, and the epochs have run out.
            Some(held) if Some(held) == stored.previous && stored.current.epoch > LAST_EPOCH => {
                self.greet(key, caller);
                return Ok(());
            }
            Some(held) if Some(held) == stored.previous => {
                let reply = Reply::Transaction(TxnReply::Incarnation(Ok(stored.current)));
                self.after_commit(Deferred::Reply(caller, reply));
                return Ok(());
            }
            Some(held) if held != stored.current => return Err(TxnError::Fenced),
            _ => {}
        }
        (stored.previous, stored.timeout_ms) = (held, timeout_ms);
        stored.current.epoch = stored.current.epoch.saturating_add(1);
        if stored.state == TxnState::Ongoing {
            waiters.push_back(Waiter::Successor(caller));
            self.decide(key, false);
        } else {
            self.greet(key, caller);
        }
        Ok(())
    }

    /// Gives the caller the current incarnation, with no transaction open.
    fn greet(&mut self, key: TxnKey, caller: Caller) {
        if self.transactions.get(key).stored.current.epoch > LAST_EPOCH {
            let producer = self.new_producer_id();
            self.transactions.get(key).stored.current = Incarnation { producer, epoch: 0 };
        }
        let stored = &mut self.transactions.get(key).stored;
        (stored.state, stored.started) = (TxnState::Empty, None);
        let reply = Reply::Transaction(TxnReply::Incarnation(Ok(stored.current)));
        self.save(key);
        self.transactions.set_timer(key, Some(self.now.instant + FORGOTTEN_AFTER));
        self.after_commit(Deferred::Reply(caller, reply));
    }

    fn owned_by(&mut self, key: TxnKey, by: Incarnation) -> Result<&mut Transaction, TxnError> {
        let stored = &mut self.transactions.get(key).stored;
        if stored.current.producer != by.producer {
            Err(TxnError::UnknownProducer)
        } else if stored.current.epoch != by.epoch || by.epoch > LAST_EPOCH {
            Err(TxnError::Fenced)
        } else {
            Ok(stored)
        }
    }

    fn add(
        &mut self,
        key: TxnKey,
        by: Incarnation,
        participants: &[Participant],
        caller: Caller,
    ) -> Result<(), TxnError> {
        let stored = self.owned_by(key, by)?;
        let new: BTreeSet<_> =
            participants.iter().filter(|each| !stored.participants.contains(each)).collect();
        if !new.is_empty() || stored.state != TxnState::Ongoing {
            self.extend_transaction(key, new)?;
        }
        self.after_commit(Deferred::Transaction(Step::Enlist(by, participants.to_vec(), caller)));
        Ok(())
    }

    fn extend_transaction(
        &mut self,
        key: TxnKey,
        new: BTreeSet<&Participant>,
    ) -> Result<(), TxnError> {
        let (now, more) = (self.now, memory_of(new.iter().copied()));
        self.check_transaction_room(more)?;
        if memory_of(&self.transactions.get(key).stored.participants) + more > LARGEST_TRANSACTION {
            return Err(TxnError::Unavailable);
        }
        self.transactions.memory += more;
        let stored = &mut self.transactions.get(key).stored;
        stored.participants.extend(new.into_iter().cloned());
        if std::mem::replace(&mut stored.state, TxnState::Ongoing) != TxnState::Ongoing {
            // Whoever held the incarnation before has seen this one, and has no more need of it.
            (stored.started, stored.previous) = (Some(now.wall), None);
            let timeout = Duration::from_millis(stored.timeout_ms.into());
            self.transactions.set_timer(key, Some(now.instant + timeout));
        }
        self.save(key);
        Ok(())
    }

    fn end(
        &mut self,
        key: TxnKey,
        by: Incarnation,
        is_commit: bool,
        caller: Caller,
    ) -> Result<(), TxnError> {
        match self.owned_by(key, by)?.state {
            TxnState::Ongoing => {
                self.transactions.get(key).waiters.push_back(Waiter::Ender(caller));
                self.decide(key, is_commit);
            }
            state if state == (TxnState::Ended { is_commit }) => {
                self.reply(caller, Reply::Transaction(TxnReply::Done(Ok(()))));
            }
            _ => return Err(TxnError::NotOpen),
        }
        Ok(())
    }

    fn decide(&mut self, key: TxnKey, is_commit: bool) {
        self.transactions.get(key).stored.state = TxnState::Ending { is_commit };
        self.transactions.set_timer(key, None);
        self.save(key);
        self.after_commit(Deferred::Transaction(Step::Mark(key)));
    }

    pub(in crate::engine) fn take_step(&mut self, step: Step) {
        match step {
            Step::Enlist(by, participants, caller) => {
                self.enlist(by, participants);
                self.barrier_before_replies();
                self.reply_once_known(caller, Reply::Transaction(TxnReply::Done(Ok(()))), false);
            }
            Step::Mark(key) => {
                let stored = &self.transactions.get(key).stored;
                let Incarnation { producer, epoch } = stored.current;
                let is_commit = stored.state == TxnState::Ending { is_commit: true };
                let participants = stored.participants.iter().cloned().collect();
                self.mark(key, Marker { producer, epoch, is_commit }, participants);
            }
        }
    }

    /// Every marker is synced. If a crash loses this change, they are written once more, to no effect.
    pub(in crate::engine) fn finish_transaction(&mut self, key: TxnKey) {
        let Coordinated { id, stored, waiters, .. } = self.transactions.get(key);
        let is_commit = stored.state == TxnState::Ending { is_commit: true };
        stored.state = TxnState::Ended { is_commit };
        let freed = memory_of(&std::mem::take(&mut stored.participants));
        let (id, waiters) = (id.clone(), std::mem::take(waiters));
        self.transactions.memory -= freed;
        self.save(key);
        self.transactions.set_timer(key, Some(self.now.instant + FORGOTTEN_AFTER));
        for waiter in waiters {
            match waiter {
                Waiter::Ender(caller) => {
                    self.reply(caller, Reply::Transaction(TxnReply::Done(Ok(()))))
                }
                Waiter::Successor(caller) => self.greet(key, caller),
                Waiter::Request(caller, request) => {
                    self.serve_transaction(id.clone(), caller, request)
                }
            }
        }
    }

    pub(in crate::engine) fn expire_transactions(&mut self) {
        for _ in 0..TIMERS_IN_A_TURN {
            let Some(&(_, key)) = (self.transactions.timers.first())
                .filter(|(due, _)| self.is_serving && *due <= self.now.instant)
            else {
                return;
            };
            let Coordinated { id, stored, .. } = self.transactions.get(key);
            if stored.state == TxnState::Ongoing {
                tracing::info!(
                    transactional_id = &id[..],
                    "a transaction has timed out, and is aborted"
                );
                (stored.current.epoch, stored.previous) = (stored.current.epoch + 1, None);
                self.decide(key, false);
            } else {
                self.transactions.set_timer(key, None);
                let Coordinated { id, .. } = self.transactions.coordinated.remove(key.0);
                self.store.change(Change::delete::<Transaction>(&id), Urgency::Interval);
                self.transactions.by_id.remove(&id);
                self.transactions.memory -= memory_of_id(&id);
            }
        }
    }
}
