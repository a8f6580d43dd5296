//! Lends a named queue's messages to its consumers in turn, each the oldest that it will have.

use bytes::Bytes;

use super::ConsumerNews;
use super::view::Taste;
use crate::engine::queue::{Borrower, ENTRY_WORK, Fetched, Lent, Number, QueueId, QueueNote};
use crate::engine::{Engine, Loan};
use crate::message::Qos;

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
        named.views.next_for(borrower, backlog, self.store.table())
    }

    fn looks_and_wants(
        &mut self,
        id: QueueId,
        borrower: Borrower,
        number: Number,
        packed: &Bytes,
    ) -> bool {
        match self.the(id).views.look(borrower, number) {
            Taste::Anything => true,
            Taste::Shunned => false,
            Taste::Matching(selector) => {
                self.work += packed.len().min(1 << 10) + selector.text().len();
                self.inspect_packed(packed, |delivery| selector.matches(delivery)) == Some(true)
            }
        }
    }

    fn lend_named(&mut self, queue: QueueId, number: Number, borrower: Borrower, packed: Bytes) {
        self.work += packed.len();
        let (backlog, named) = self.queues.named_with_backlog(queue);
        let table = self.store.table();
        let entry = backlog.get(number, table);
        let (cost, history) = (entry.cost(), entry.history);
        let is_lent = !named.views.is_browser(borrower);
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
