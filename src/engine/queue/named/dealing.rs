//! Lends a named queue's messages to its consumers in turn, each the oldest that it will have.
//!
//! Most consumers take the oldest of all. One that browses, has a selector or has shunned a message
//! has a [`View`], so that it looks at each message once, however long that waits for another.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::{ConsumerNews, Named};
use crate::engine::queue::{Borrower, ENTRY_WORK, Fetched, Lent, Number, QueueId, QueueNote};
use crate::engine::{Engine, Loan};
use crate::message::{Qos, Selector};

/// With more than this many to look at again, a view goes back to the oldest of them instead.
const MOST_TO_REVISIT: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct View {
    selector: Option<Arc<Selector>>,
    is_browser: bool,
    /// It has passed over every message before this that waits, but for those to revisit.
    next: Number,
    to_revisit: BTreeSet<Number>,
}

impl View {
    pub fn new(selector: Option<Arc<Selector>>, is_browser: bool) -> Self {
        Self { selector, is_browser, ..Self::default() }
    }

    /// A message has come back from a loan.
    pub fn revisit(&mut self, number: Number) {
        if number < self.next && !self.is_browser {
            self.to_revisit.insert(number);
        }
        if self.to_revisit.len() > MOST_TO_REVISIT {
            self.next = std::mem::take(&mut self.to_revisit).pop_first().unwrap_or(self.next);
        }
    }

    fn pass(&mut self, number: Number) {
        if !self.to_revisit.remove(&number) {
            self.next = number.following();
        }
    }
}

impl Engine {
    pub(super) fn deal(&mut self, id: QueueId, budget: usize) {
        while self.work < budget
            && self.queues.backlog(id).waiting.messages > 0
            && let Some(borrower) = self.the(id).members.next()
        {
            self.work += ENTRY_WORK;
            let Some(number) = self.next_in_view(id, borrower) else {
                let named = self.the(id);
                named.members.end_turn();
                named.sated.insert(borrower);
                self.end_drain(id, borrower);
                continue;
            };
            let packed = match self.fetch_unexpired(id, number) {
                Fetched::Later => return,
                Fetched::Lost => continue,
                Fetched::Packed(packed) => packed,
            };
            if self.looks_and_wants(id, borrower, number, &packed) {
                self.lend_named(id, number, borrower, packed);
            }
        }
        while self.queues.backlog(id).waiting.messages == 0
            && let Some(&borrower) = self.the(id).draining.first()
        {
            self.end_drain(id, borrower);
        }
    }

    fn next_in_view(&mut self, id: QueueId, borrower: Borrower) -> Option<Number> {
        let (backlog, named) = self.queues.named_with_backlog(id);
        let table = self.store.table();
        let Some(view) = named.views.get_mut(&borrower) else { return backlog.first(table) };
        while let Some(&number) = view.to_revisit.first() {
            if backlog.is_waiting(number, table) {
                return Some(number);
            }
            view.to_revisit.pop_first();
        }
        backlog.first_from(view.next, table)
    }

    fn looks_and_wants(
        &mut self,
        id: QueueId,
        borrower: Borrower,
        number: Number,
        packed: &Bytes,
    ) -> bool {
        let Named { views, shunned, .. } = self.the(id);
        let Some(view) = views.get_mut(&borrower) else { return true };
        view.pass(number);
        let selector = view.selector.clone();
        !shunned.contains(&(number, borrower))
            && selector.is_none_or(|selector| {
                self.work += packed.len().min(1 << 10) + selector.text().len();
                self.inspect_packed(packed, |delivery| selector.matches(delivery)) == Some(true)
            })
    }

    fn lend_named(&mut self, queue: QueueId, number: Number, borrower: Borrower, packed: Bytes) {
        self.work += packed.len();
        let (backlog, named) = self.queues.named_with_backlog(queue);
        let table = self.store.table();
        let entry = backlog.get(number, table);
        let (cost, history) = (entry.cost(), entry.history);
        let is_lent = !named.views.get(&borrower).is_some_and(|view| view.is_browser);
        let id = named.members.give(cost, is_lent.then_some((number, Qos::AtLeastOnce)));
        if is_lent {
            backlog.take_at(number, table);
            // Counted now, so that a message which brings the broker down is counted too.
            backlog.edit(number, table).history.deliveries = history.deliveries.saturating_add(1);
            named.totals.redelivered += u64::from(history.deliveries > 0);
            if let Some(timeout) = named.listing.spec.ack_timeout {
                named.due.insert(id, (self.now.instant + timeout, borrower));
            }
        }
        let member = named.members.get(borrower).expect("it was its turn");
        let (grant, is_drained) = (member.grant, member.credit.drain && member.has_had_its_fill());
        let (core, subscriber) = borrower;
        let loan = Loan { queue, channel: subscriber.channel, id, cost: cost as u32, history };
        self.tell_queues(core, QueueNote::Lend(Lent { subscriber, grant, loan, packed }));
        if is_drained {
            self.end_drain(queue, borrower);
        }
    }

    /// Answers the consumer's drain, if it has asked for one.
    pub(super) fn end_drain(&mut self, id: QueueId, borrower @ (core, subscriber): Borrower) {
        let named = self.the(id);
        if named.draining.remove(&borrower) {
            let member = named.members.get(borrower).expect("only a member drains");
            let (token, news) = (member.about, ConsumerNews::Drained(member.end_drain()));
            self.tell_queues(core, QueueNote::News(subscriber, token, news));
        }
    }
}
