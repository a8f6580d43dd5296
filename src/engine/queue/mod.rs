//! Queues: each keeps its messages, in order, until a consumer has finished with them.
//!
//! A queue is a [`Backlog`] and an outlet. That of a stored session leads to its one client, and
//! that of a shared subscription or a [`named`] queue to whichever member has room, on any core.
//!
//! Whatever a turn does to queues is in the next commit that starts, together with every other
//! change to the table that the turn makes.

mod backlog;
mod chunk;
mod intake;
mod lending;
mod members;
mod membership;
pub(super) mod named;
mod note;
mod prospect;
mod restore;
mod shared;

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

pub use backlog::{Backlog, Number};
use bytes::Bytes;
pub use chunk::{Body, ChunkId, Entry, Terms};
use foldhash::fast::FixedState;
use hashbrown::HashMap;
pub(super) use intake::Intake;
pub use lending::Lent;
pub use members::{Borrower, LoanId};
pub use note::{QueueNote, Word};
pub(super) use restore::last_places;
use serde::{Deserialize, Serialize};
pub use shared::Joining;
use smallvec::SmallVec;

use super::routing::{Recipient, Subscriber};
use super::session::Session;
use super::spool::{Page, Reader};
use super::{Channel, ConnectionId, Consumers, Engine, Loss};
use crate::mesh::{Core, Slot};

/// The work that all the queues of a core may do in one turn, and that one may do before the next.
const TURN_BUDGET: usize = 2 << 20;
const STEP_BUDGET: usize = 128 << 10;
/// What handling one entry counts for in those, and what it holds in memory until a commit.
pub(super) const ENTRY_WORK: usize = 128;

/// The batches that one queue holds during a step, for consumers at different places in it.
const MOST_PAGES: usize = 16;
const FIRST_BORROWER: Borrower = (
    Core(0),
    Subscriber { connection: ConnectionId { index: 0, generation: 0 }, channel: Channel(0) },
);

/// Names a queue for good. It holds the generation that made it, so none is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId {
    pub slot: Slot,
    generation: u32,
    serial: u32,
}

impl QueueId {
    pub const FIRST: Self = Self { slot: Slot::FIRST, generation: 0, serial: 0 };
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", u16::from(self.slot), self.generation, self.serial)
    }
}

#[derive(Debug)]
pub(super) enum Outlet {
    Session(Box<Session>),
    Shared(Box<shared::Shared>),
    Named(Box<named::Named>),
    /// It is deleted, and its entries go a few at a time.
    Closed,
}

/// How a queue stands with the page that it last asked the spool for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reading {
    Idle,
    Awaited,
    /// It waits for a repair, since skipping the page's messages would lose them in silence.
    Damaged,
}

#[derive(Debug)]
pub(super) struct Queue {
    pub backlog: Backlog,
    pub outlet: Outlet,
    /// The batches that it last read. They are let go at the end of a step, since each may hold much more.
    pages: SmallVec<[Arc<Page>; 1]>,
    reading: Reading,
    is_ready: bool,
    is_touched: bool,
    /// It has dropped messages for want of room, and has not been emptied since.
    is_overflowing: bool,
    /// Its consumers were found too slow, and have not emptied it since.
    pub is_lagging: bool,
    /// While it is full and refuses: the filters whose publishes every core refuses.
    refused: Option<Box<[Box<str>]>>,
}

impl Queue {
    fn new(id: QueueId, outlet: Outlet) -> Self {
        Self {
            backlog: Backlog::new(id),
            outlet,
            pages: SmallVec::new(),
            reading: Reading::Idle,
            is_ready: false,
            is_touched: false,
            is_overflowing: false,
            is_lagging: false,
            refused: None,
        }
    }

    fn keep_page(&mut self, page: Arc<Page>) {
        self.pages.truncate(MOST_PAGES - 1);
        self.pages.insert(0, page);
    }
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    by_id: HashMap<QueueId, Queue, FixedState>,
    made: u32,
    /// Those that may have something to deliver.
    ready: VecDeque<QueueId>,
    /// Those whose backlogs have chunks unpacked, and the memory that their new entries hold.
    touched: Vec<QueueId>,
    pub unflushed: usize,
    /// Messages in all of them.
    pub messages: usize,
    /// The bytes of those that are not on disk.
    pub in_memory: usize,
    packed: Vec<u8>,
    shared: shared::Directory,
    register: named::Register,
    /// The shared subscriptions and named queues of this core that each consumer belongs to.
    by_member: BTreeSet<(Borrower, QueueId)>,
    memberships: membership::Memberships,
    notes: note::Notes,
}

impl Queues {
    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.by_id.get(&id)
    }

    pub fn is_lagging(&self, id: QueueId) -> bool {
        self.get(id).is_some_and(|queue| queue.is_lagging)
    }

    /// For a change that leaves the backlog alone.
    pub fn outlet(&mut self, id: QueueId) -> Option<&mut Outlet> {
        self.by_id.get_mut(&id).map(|queue| &mut queue.outlet)
    }

    /// Gets a queue that exists, and has its backlog flushed with the next commit.
    pub fn touch(&mut self, id: QueueId) -> &mut Queue {
        let queue = self.by_id.get_mut(&id).expect("a queue outlives all that names it");
        if !std::mem::replace(&mut queue.is_touched, true) {
            self.touched.push(id);
        }
        queue
    }

    pub fn backlog(&mut self, id: QueueId) -> &mut Backlog {
        &mut self.touch(id).backlog
    }

    fn named_with_backlog(&mut self, id: QueueId) -> (&mut Backlog, &mut named::Named) {
        match self.touch(id) {
            Queue { backlog, outlet: Outlet::Named(named), .. } => (backlog, named),
            _ => unreachable!("it was found to be a named queue"),
        }
    }

    pub fn insert(&mut self, id: QueueId, outlet: Outlet) {
        self.by_id.insert(id, Queue::new(id, outlet));
    }

    pub fn wake(&mut self, id: QueueId) {
        if let Some(queue) = self.by_id.get_mut(&id)
            && !std::mem::replace(&mut queue.is_ready, true)
        {
            self.ready.push_back(id);
        }
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || self.notes.has_own()
    }

    pub fn is_flushed(&self) -> bool {
        self.touched.is_empty()
    }
}

/// The message of an entry, as far as it can be had now.
pub(super) enum Fetched {
    Packed(Bytes),
    /// The queue is woken when it is at hand.
    Later,
    Lost,
}

impl Engine {
    fn new_queue_id(&mut self, slot: Slot) -> QueueId {
        self.queues.made += 1;
        QueueId { slot, generation: self.store.manifest().generation, serial: self.queues.made }
    }

    pub(super) fn create_queue(&mut self, slot: Slot, outlet: Outlet) -> QueueId {
        let id = self.new_queue_id(slot);
        self.queues.insert(id, outlet);
        id
    }

    /// Its filters must be gone already, and each entry that was taken removed or put back.
    pub(super) fn close_queue(&mut self, id: QueueId) -> Outlet {
        self.stop_refusing(id);
        self.catch_ups.cancel_all(Recipient::Queue(id)..=Recipient::Queue(id));
        self.pardon(Recipient::Queue(id)..=Recipient::Queue(id));
        self.queues.wake(id);
        std::mem::replace(&mut self.queues.touch(id).outlet, Outlet::Closed)
    }

    /// Removes an entry that is taken.
    pub(super) fn remove_entry(&mut self, id: QueueId, number: Number) {
        self.work += ENTRY_WORK;
        self.queues.messages -= 1;
        let queue = self.queues.touch(id);
        let freed = queue.backlog.remove(number, self.store.table(), &mut self.spool);
        queue.is_overflowing &= queue.backlog.waiting.messages > 0;
        queue.is_lagging &= queue.backlog.waiting.messages > 0;
        if let Outlet::Named(named) = &mut queue.outlet {
            named.forget(number);
        }
        if queue.refused.is_some()
            && queue.backlog.all.bytes <= queue.quota(&self.limits).0 / 10 * 9
        {
            self.stop_refusing(id);
        }
        self.queues.in_memory -= freed;
    }

    pub(super) fn fetch_message(&mut self, id: QueueId, number: Number) -> Fetched {
        let queue = self.queues.touch(id);
        let place = match &queue.backlog.get(number, self.store.table()).body {
            Body::Spooled(place) => *place,
            Body::InMemory(packed) => return Fetched::Packed(packed.clone()),
            Body::Received => return Fetched::Lost,
        };
        let read = |page: &Page| page.message(place).map_or(Fetched::Lost, Fetched::Packed);
        if let Some(page) = queue.pages.iter().find(|page| page.covers(place)) {
            return read(page);
        } else if queue.reading != Reading::Idle {
            return Fetched::Later;
        }
        let is_dense = queue.backlog.is_dense_from(number, self.store.table());
        let page = self.fetch_page(place, Reader::Queue(id));
        if is_dense {
            self.read_spool_ahead(place);
        }
        let queue = self.queues.touch(id);
        if page.is_none() {
            queue.reading = Reading::Awaited;
        }
        page.map_or(Fetched::Later, |page| {
            queue.keep_page(page.clone());
            read(&page)
        })
    }

    pub(super) fn count_lost_message(&mut self) {
        self.counters.lose(Loss::Damaged, 1);
        tracing::debug!("a queued message was lost to damage, and is passed over");
    }

    pub(super) fn queue_has_page(&mut self, id: QueueId, page: Arc<Page>) {
        if let Some(queue) = self.queues.by_id.get_mut(&id) {
            queue.reading = Reading::Idle;
            queue.keep_page(page);
            self.queues.wake(id);
        }
    }

    fn queue_meets_damage(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.by_id.get_mut(&id) {
            queue.reading = Reading::Damaged;
            self.queues.wake(id);
        }
    }

    pub(super) fn run_queues(&mut self, consumers: &mut impl Consumers) {
        self.handle_own_queue_notes(consumers);
        self.fire_queue_timers();
        let budget = self.work + TURN_BUDGET;
        while self.work < budget
            && let Some(id) = self.queues.ready.pop_front()
        {
            let Some(queue) = self.queues.by_id.get_mut(&id) else { continue };
            queue.is_ready = false;
            let step = self.work + STEP_BUDGET;
            self.work += ENTRY_WORK;
            match queue.outlet {
                Outlet::Session(_) => self.serve_session(id, step, consumers),
                Outlet::Shared(_) => self.serve_members(id, step),
                Outlet::Named(_) => self.serve_named(id, step),
                Outlet::Closed => self.empty_queue(id, step),
            }
            self.queues.touch(id).pages = SmallVec::new();
            if self.work >= step {
                self.queues.wake(id);
            }
        }
        self.handle_own_queue_notes(consumers);
    }

    fn empty_queue(&mut self, id: QueueId, budget: usize) {
        while self.work < budget
            && let Some(number) = self.queues.backlog(id).take(self.store.table())
        {
            self.remove_entry(id, number);
        }
    }

    /// Stages all that has changed. While a commit is in flight that can wait, and so gathers.
    pub(super) fn flush_queues(&mut self) {
        if self.store.is_committing() {
            return;
        }
        for id in self.queues.touched.drain(..) {
            let queue = self.queues.by_id.get_mut(&id).expect("it is removed only here");
            queue.is_touched = false;
            queue.backlog.flush(&mut self.store, &mut self.spool);
            if matches!(queue.outlet, Outlet::Closed) && queue.backlog.all.messages == 0 {
                self.queues.by_id.remove(&id);
            }
        }
        self.queues.unflushed = 0;
        self.marks.flush(&mut self.store);
        self.spool.flush(&mut self.store);
    }
}
