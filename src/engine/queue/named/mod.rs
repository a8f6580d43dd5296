//! Named queues: each keeps a message until one of its consumers accepts it.
//!
//! A queue lives on the core that owns its name, and every core has its [`Listing`]. Each entry is
//! waiting, lent to one consumer, or dying: taken for a dead-letter queue that it has yet to reach.

mod consumers;
mod dealing;
mod definition;
mod entrance;
mod expiry;
mod inspection;
mod lifecycle;
mod listings;
mod request;
mod settlement;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use definition::{QueueKind, QueueSpec, TopicSubscription};
pub use listings::{Listing, ListingChange, Listings};
pub use request::*;

use super::members::Members;
use super::{Borrower, LoanId, Number, Outlet, QueueId};
use crate::engine::{Caller, ConnectionId, Engine, Reply, Token};
use crate::log::Sequence;
use crate::mesh::Core;
use crate::message::Selector;
use crate::time::Instant;

#[derive(Debug)]
pub(in crate::engine) struct Named {
    pub listing: Arc<Listing>,
    /// That of a subscription, which chooses what comes in.
    selector: Option<Selector>,
    /// The connection that a temporary queue ends with.
    creator: Option<(Core, ConnectionId)>,
    /// The commit that holds its definition.
    defined_by: Sequence,
    /// Each with the token that its news goes under.
    members: Members<Token>,
    /// Of the members that do not simply take the oldest message.
    views: view::Views,
    /// Members that have room, and want none of the messages that wait.
    sated: BTreeSet<Borrower>,
    draining: BTreeSet<Borrower>,
    /// If the queue has an acknowledgement timeout, when each loan is due.
    due: BTreeMap<LoanId, (Instant, Borrower)>,
    /// Messages that are lent again, and that an earlier consumer has accepted meanwhile.
    accepted_late: BTreeSet<Number>,
    dying: VecDeque<(Number, Death)>,
    watch: expiry::Watch,
    purge: Option<inspection::Purge>,
    peeks: VecDeque<inspection::Peek>,
    pub totals: QueueTotals,
    /// It has dropped a dead letter for want of a dead-letter queue, and said so.
    has_warned: bool,
}

impl Named {
    /// `None` if its selector cannot be read.
    fn new(listing: Arc<Listing>) -> Option<Box<Self>> {
        let selector = listing.spec.subscription().and_then(|it| it.selector.as_deref());
        let selector = selector.map(Selector::parse).transpose().ok()?;
        Some(Box::new(Self {
            listing,
            selector,
            creator: None,
            defined_by: Sequence::default(),
            members: Members::default(),
            views: view::Views::default(),
            sated: BTreeSet::new(),
            draining: BTreeSet::new(),
            due: BTreeMap::new(),
            accepted_late: BTreeSet::new(),
            dying: VecDeque::new(),
            watch: expiry::Watch::default(),
            purge: None,
            peeks: VecDeque::new(),
            totals: QueueTotals::default(),
            has_warned: false,
        }))
    }

    /// Another message waits, which any member may want.
    pub fn stir(&mut self) {
        while let Some(borrower) = self.sated.pop_first() {
            self.members.line_up(borrower);
        }
    }

    /// Lets go of what it knew of an entry that is removed.
    #[inline]
    pub fn forget(&mut self, number: Number) {
        self.accepted_late.remove(&number);
        self.views.forget(number);
    }

    /// Takes the first dead letter that has yet to move, unless `rival` came in before it.
    pub fn take_dying_before(&mut self, rival: Option<Number>) -> Option<Number> {
        let is_older = |(number, _): &mut (Number, Death)| rival.is_none_or(|it| *number < it);
        self.dying.pop_front_if(is_older).map(|(number, _)| number)
    }
}

/// What a core knows of its named queues beside the queues themselves.
#[derive(Debug, Default)]
pub(super) struct Register {
    timers: BTreeSet<(Instant, QueueId)>,
    temporary: BTreeSet<((Core, ConnectionId), QueueId)>,
}

impl Engine {
    pub(super) fn named(&mut self, id: QueueId) -> Option<&mut Named> {
        match self.queues.outlet(id)? {
            Outlet::Named(named) => Some(named),
            _ => None,
        }
    }

    /// For a queue that is known to be named.
    fn the(&mut self, id: QueueId) -> &mut Named {
        self.named(id).expect("it was found to be a named queue")
    }

    fn find_named(&self, name: &str) -> Result<QueueId, QueueError> {
        self.catalog.queues.get(name).map(|listing| listing.id).ok_or(QueueError::NoSuchQueue)
    }

    pub(super) fn serve_queue_request(
        &mut self,
        caller: Caller,
        name: &str,
        request: QueueRequest,
    ) {
        let found = self.find_named(name);
        let result = match (request, found) {
            (QueueRequest::Create(_), Ok(_)) => Err(QueueError::Exists),
            (QueueRequest::Create(spec) | QueueRequest::Ensure(spec), _) => found
                .or_else(|_| self.create_for(caller, name, spec))
                .map(|id| self.confirm_listing(id, caller)),
            (QueueRequest::Consume(consumption), _) => self.consume(name, caller, consumption),
            (_, Err(error)) => Err(error),
            (QueueRequest::Delete { if_unused }, Ok(id)) => {
                self.delete_named(id, if_unused, caller)
            }
            (QueueRequest::Purge, Ok(id)) => self.begin_purge(id, caller),
            (QueueRequest::Peek(most), Ok(id)) => self.begin_peek(id, most, caller),
            (QueueRequest::Describe, Ok(id)) => {
                let described = self.describe_named(id);
                return self.answer_for_queue(caller, Ok(described));
            }
        };
        if let Err(error) = result {
            self.answer_for_queue(caller, Err(error));
        }
    }

    fn answer_for_queue(&mut self, caller: Caller, result: QueueResult) {
        self.reply(caller, Reply::Queue(Box::new(result)));
    }

    /// One step of all that the queue has to do.
    pub(super) fn serve_named(&mut self, id: QueueId, budget: usize) {
        if !self.step_purge(id, budget) {
            return;
        }
        self.step_peeks(id, budget);
        self.recall_overdue(id, budget);
        self.expire_oldest(id, budget);
        self.move_dead_letters(id, budget);
        self.deal(id, budget);
        self.set_timer(id);
    }
}
