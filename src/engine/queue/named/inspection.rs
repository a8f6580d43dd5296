//! What an operator does to a named queue: describes it, peeks at it and purges it.

use std::sync::Arc;

use bytes::Bytes;

use super::{History, Listing, QueueError, QueueFigures, QueueReply};
use crate::engine::deferred::Deferred;
use crate::engine::queue::{ENTRY_WORK, Fetched, Number, Outlet, Queue, QueueId, Reading};
use crate::engine::{Caller, Engine, Reply};

const MOST_PEEKS: usize = 16;
const MOST_PEEKED: usize = 1000;
/// A peek ends with the message that takes it to this many bytes.
const PEEKED_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Purge {
    caller: Caller,
    /// What comes in after the request stays.
    before: Number,
    removed: usize,
}

#[derive(Debug)]
pub(super) struct Peek {
    caller: Caller,
    most: usize,
    next: Number,
    found: Vec<(Bytes, History)>,
    bytes: usize,
}

impl Engine {
    /// Those that this core owns.
    pub fn named_queues(&self) -> Vec<(Arc<Listing>, QueueFigures)> {
        let listings = self.catalog.queues.all();
        listings.filter_map(|listing| Some((listing.clone(), self.figures(listing.id)?))).collect()
    }

    fn figures(&self, id: QueueId) -> Option<QueueFigures> {
        let Queue { backlog, outlet: Outlet::Named(named), .. } = self.queues.get(id)? else {
            return None;
        };
        let (waiting, dying) = (backlog.waiting.messages, named.dying.len());
        Some(QueueFigures {
            waiting,
            unacknowledged: backlog.all.messages - waiting - dying,
            dying,
            bytes: backlog.all.bytes,
            consumers: named.members.staying(),
            is_refusing: self.catalog.queues.is_refusing(id),
            totals: named.totals,
        })
    }

    pub(super) fn describe_named(&mut self, id: QueueId) -> QueueReply {
        let figures = self.figures(id).expect("it was found to be a named queue");
        let (backlog, named) = self.queues.named_with_backlog(id);
        let table = self.store.table();
        let oldest = backlog.first(table).map(|number| backlog.get(number, table).since);
        QueueReply::Described(named.listing.clone(), figures, oldest)
    }

    pub(super) fn begin_purge(&mut self, id: QueueId, caller: Caller) -> Result<(), QueueError> {
        let (backlog, named) = self.queues.named_with_backlog(id);
        if named.purge.is_some() {
            return Err(QueueError::Busy);
        }
        named.purge = Some(Purge { caller, before: backlog.end(), removed: 0 });
        self.queues.wake(id);
        Ok(())
    }

    /// Returns `false` while a purge goes on.
    pub(super) fn step_purge(&mut self, id: QueueId, budget: usize) -> bool {
        let Some(mut purge) = self.the(id).purge.take() else { return true };
        while let Some(number) = self.take_to_purge(id, purge.before) {
            self.remove_entry(id, number);
            purge.removed += 1;
            if self.work >= budget {
                self.the(id).purge = Some(purge);
                return false;
            }
        }
        let reply = Reply::Queue(Box::new(Ok(QueueReply::Removed(purge.removed))));
        self.after_commit(Deferred::Reply(purge.caller, reply));
        true
    }

    fn take_to_purge(&mut self, id: QueueId, before: Number) -> Option<Number> {
        let (backlog, named) = self.queues.named_with_backlog(id);
        let table = self.store.table();
        named.take_dying_before(None).or_else(|| {
            backlog.first(table).filter(|number| *number < before)?;
            backlog.take(table)
        })
    }

    pub(super) fn begin_peek(
        &mut self,
        id: QueueId,
        most: usize,
        caller: Caller,
    ) -> Result<(), QueueError> {
        let peeks = &mut self.the(id).peeks;
        if peeks.len() >= MOST_PEEKS {
            return Err(QueueError::Busy);
        }
        let (most, next) = (most.min(MOST_PEEKED), Number::default());
        peeks.push_back(Peek { caller, most, next, found: Vec::new(), bytes: 0 });
        self.queues.wake(id);
        Ok(())
    }

    pub(super) fn step_peeks(&mut self, id: QueueId, budget: usize) {
        while let Some(mut peek) = self.the(id).peeks.pop_front() {
            let result = match self.step_peek(id, &mut peek, budget) {
                Ok(false) => return self.the(id).peeks.push_front(peek),
                Ok(true) => Ok(QueueReply::Peeked(peek.found)),
                Err(error) => Err(error),
            };
            self.answer_for_queue(peek.caller, result);
        }
    }

    /// Returns whether it is finished.
    fn step_peek(
        &mut self,
        id: QueueId,
        peek: &mut Peek,
        budget: usize,
    ) -> Result<bool, QueueError> {
        while peek.found.len() < peek.most
            && peek.bytes < PEEKED_BYTES
            && let Some(number) = self.queues.backlog(id).first_from(peek.next, self.store.table())
        {
            if self.work >= budget {
                return Ok(false);
            }
            self.work += ENTRY_WORK;
            match self.fetch_unexpired(id, number) {
                Fetched::Later if self.queues.touch(id).reading == Reading::Damaged => {
                    return Err(QueueError::Damaged);
                }
                Fetched::Later => return Ok(false),
                Fetched::Lost => {}
                Fetched::Packed(packed) => {
                    let history = self.queues.backlog(id).get(number, self.store.table()).history;
                    (self.work, peek.bytes) = (self.work + packed.len(), peek.bytes + packed.len());
                    // A copy, since a slice would keep all of its page.
                    peek.found.push((Bytes::copy_from_slice(&packed), history));
                }
            }
            peek.next = number.following();
        }
        Ok(true)
    }

    pub(super) fn abandon_inspections(&mut self, id: QueueId) {
        let named = self.the(id);
        let peeking = named.peeks.drain(..).map(|peek| peek.caller);
        let callers: Vec<_> = peeking.chain(named.purge.take().map(|purge| purge.caller)).collect();
        callers
            .into_iter()
            .for_each(|caller| self.answer_for_queue(caller, Err(QueueError::NoSuchQueue)));
    }
}
