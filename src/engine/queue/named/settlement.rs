//! What becomes of a message that was lent: it is removed, waits again, or is dead-lettered.

use std::time::Duration;

use super::{Death, Verdict};
use crate::engine::queue::members::Held;
use crate::engine::queue::{Borrower, ENTRY_WORK, Fetched, LoanId, Number, QueueId};
use crate::engine::relay::{Address, Sender};
use crate::engine::{Engine, Loss};
use crate::mesh::Slot;

/// Dead letters wait while the relay holds this many messages, since it holds them in memory.
const MOST_RELAYED: usize = 1024;
const RETRY_AFTER: Duration = Duration::from_millis(20);
const RETRY_FULL_AFTER: Duration = Duration::from_millis(500);

impl Engine {
    pub(in crate::engine::queue) fn settle_named(
        &mut self,
        id: QueueId,
        loan: LoanId,
        borrower: Borrower,
        verdict: Verdict,
    ) {
        let Some((held, is_gone)) = self.the(id).members.settle(borrower, loan) else { return };
        self.end_loan(id, (loan, held), borrower, verdict);
        if is_gone {
            self.part_with(id, borrower);
        }
    }

    pub(super) fn end_loan(
        &mut self,
        id: QueueId,
        (loan, Held { number, is_overdue, .. }): (LoanId, Held),
        borrower: Borrower,
        verdict: Verdict,
    ) {
        self.queues.wake(id);
        if is_overdue {
            return self.take_late_verdict(id, number, verdict);
        }
        let named = self.the(id);
        named.due.remove(&loan);
        match verdict {
            Verdict::Accepted => self.remove_accepted(id, number),
            _ if named.accepted_late.contains(&number) => self.remove_accepted(id, number),
            Verdict::Rejected => self.condemn(id, number, Death::Rejected),
            Verdict::Returned { has_failed, is_for_others } => {
                if is_for_others && named.members.get(borrower).is_some() {
                    named.views.shun(borrower, number);
                }
                self.requeue(id, number, has_failed);
            }
        }
    }

    /// Work that is done need not be done again, however late the word of it comes.
    fn take_late_verdict(&mut self, id: QueueId, number: Number, verdict: Verdict) {
        let (backlog, named) = self.queues.named_with_backlog(id);
        let table = self.store.table();
        if verdict != Verdict::Accepted || !backlog.has(number, table) {
            return;
        }
        if backlog.is_waiting(number, table) {
            backlog.take_at(number, table);
            self.remove_accepted(id, number);
        } else {
            named.accepted_late.insert(number);
        }
    }

    fn remove_accepted(&mut self, id: QueueId, number: Number) {
        self.the(id).totals.accepted += 1;
        self.remove_entry(id, number);
    }

    fn requeue(&mut self, id: QueueId, number: Number, has_failed: bool) {
        let (backlog, named) = self.queues.named_with_backlog(id);
        let table = self.store.table();
        if !has_failed {
            backlog.edit(number, table).history.deliveries -= 1;
        }
        if named.listing.spec.is_spent(backlog.get(number, table).history) {
            return self.condemn(id, number, Death::DeliveryLimit);
        }
        backlog.put_back(number, table);
        named.views.revisit(number);
        named.stir();
    }

    pub(super) fn recall_overdue(&mut self, id: QueueId, budget: usize) {
        let now = self.now.instant;
        while self.work < budget
            && let named = self.the(id)
            && let Some((&loan, &(due, borrower))) = named.due.first_key_value()
            && due <= now
        {
            let member = named.members.get(borrower).expect("a loan ends with its member");
            let held = member.loans.get_mut(&loan).expect("only a loan that is out is due");
            let before = std::mem::replace(held, Held { is_overdue: true, ..*held });
            self.work += ENTRY_WORK;
            self.end_loan(id, (loan, before), borrower, Verdict::FAILED);
        }
    }

    /// Sends an entry that is taken on its way to the dead-letter queue, or drops it if there is none.
    pub(super) fn condemn(&mut self, id: QueueId, number: Number, death: Death) {
        let named = self.the(id);
        if named.listing.spec.dead_letter.is_some() {
            named.dying.push_back((number, death));
            return self.queues.wake(id);
        }
        if death == Death::MaxAge {
            named.totals.expired += 1;
        } else {
            named.totals.dropped += 1;
            if !std::mem::replace(&mut named.has_warned, true) {
                let (queue, reason) = (&*named.listing.name, death.name());
                tracing::warn!(
                    queue,
                    reason,
                    "a queue has no dead-letter queue, and drops its dead letters"
                );
            }
        }
        self.counters
            .lose(if death == Death::MaxAge { Loss::Expired } else { Loss::DeadLetter }, 1);
        self.remove_entry(id, number);
    }

    /// Each leaves in the commit that gives it to the relay, so a crash neither loses nor doubles it.
    pub(super) fn move_dead_letters(&mut self, id: QueueId, budget: usize) {
        while self.work < budget
            && let named = self.the(id)
            && let Some(&(number, death)) = named.dying.front()
        {
            if named.accepted_late.contains(&number) {
                named.dying.pop_front();
                self.remove_accepted(id, number);
                continue;
            }
            let name = named.listing.spec.dead_letter.clone().expect("it has dead letters");
            if let Some(pause) = self.wait_for_dead_letters(&name, id) {
                let until = self.now.instant + pause;
                return self.the(id).watch.retry_at(until);
            }
            match self.fetch_message(id, number) {
                Fetched::Later => return,
                Fetched::Lost => self.count_lost_message(),
                Fetched::Packed(packed) => {
                    self.the(id).totals.dead_lettered += 1;
                    self.relay(Address::Queue(name, Some(death)), packed.into(), Sender::Nobody);
                }
            }
            self.the(id).dying.pop_front();
            self.remove_entry(id, number);
        }
    }

    /// How long to wait before asking again, if the queue of this name cannot be given more now.
    fn wait_for_dead_letters(&self, name: &str, from: QueueId) -> Option<Duration> {
        let (queues, owner) = (&self.catalog.queues, self.placement.owner(Slot::of_name(name)));
        if queues.refuses_dead_letters(name, from)
            || !self.store.is_available()
            || self.unavailable.contains(owner)
            || self.damaged_spools.contains(owner)
        {
            return Some(RETRY_FULL_AFTER);
        }
        let is_busy =
            !self.is_serving || self.is_disk_behind() || self.relay.held() >= MOST_RELAYED;
        is_busy.then_some(RETRY_AFTER)
    }
}
