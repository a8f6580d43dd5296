//! A named queue's consumers as they come and go, and the credit that they give.

use super::{Consumption, Credit, QueueError, QueueSpec, Verdict};
use crate::engine::queue::{Borrower, QueueId};
use crate::engine::routing::Subscriber;
use crate::engine::{Caller, Engine, Token};

impl Engine {
    pub(super) fn consume(
        &mut self,
        name: &str,
        caller: Caller,
        consumption: Consumption,
    ) -> Result<(), QueueError> {
        let Consumption { channel, ensure, grant, pace, is_browser, selector } = consumption;
        let id = match ensure {
            Some(spec) => self.ensure_for_consumer(name, spec, caller)?,
            None => self.find_named(name)?,
        };
        let borrower = (caller.core, Subscriber { connection: caller.connection, channel });
        let named = self.the(id);
        let is_exclusive = named.listing.spec.subscription().is_some_and(|it| !it.is_shared);
        if is_exclusive && named.members.staying() > 0 {
            return Err(QueueError::InUse);
        }
        named.members.admit(borrower, grant, pace, caller.token);
        named.views.open(borrower, selector, is_browser);
        self.queues.by_member.insert((borrower, id));
        self.queues.wake(id);
        self.confirm_listing(id, caller);
        Ok(())
    }

    fn ensure_for_consumer(
        &mut self,
        name: &str,
        spec: QueueSpec,
        caller: Caller,
    ) -> Result<QueueId, QueueError> {
        let Ok(id) = self.find_named(name) else { return self.create_for(caller, name, spec) };
        let named = self.the(id);
        if spec.subscription().is_none() || named.listing.spec == spec {
            return Ok(id);
        } else if named.members.staying() > 0 {
            return Err(QueueError::InUse);
        }
        // The old one must not be lost for a new one that is then refused.
        self.check_new_queue(name, &spec)?;
        self.end_named(id);
        Ok(self.create_named(name, spec))
    }

    pub(in crate::engine::queue) fn take_credit(
        &mut self,
        id: QueueId,
        borrower: Borrower,
        credit: Credit,
    ) {
        let Some(named) = self.named(id) else { return };
        let Some(member) = named.members.get(borrower) else { return };
        member.credit = credit;
        let has_had_its_fill = member.has_had_its_fill();
        named.members.line_up(borrower);
        match credit.drain {
            true => named.draining.insert(borrower),
            false => named.draining.remove(&borrower),
        };
        if has_had_its_fill {
            self.end_drain(id, borrower);
        }
        self.queues.wake(id);
    }

    /// A consumer with a window may still acknowledge what it has (MQTT-3.10.4-3). One that gives
    /// credit has settled all that reached it, so the rest was still on its way.
    pub(in crate::engine::queue) fn cancel_consumer(&mut self, id: QueueId, borrower: Borrower) {
        let Some(named) = self.named(id) else { return };
        let has_window = named.members.get(borrower).is_some_and(|member| member.has_window());
        if !has_window || named.members.dismiss(borrower) {
            self.remove_consumer(id, borrower, Verdict::RELEASED);
            self.end_if_unused(id);
        }
    }

    /// Removes a consumer, and with it a subscription that lasts only while it has one.
    pub(in crate::engine::queue) fn part_with(&mut self, id: QueueId, borrower: Borrower) {
        self.remove_consumer(id, borrower, Verdict::FAILED);
        self.end_if_unused(id);
    }

    fn end_if_unused(&mut self, id: QueueId) {
        let named = self.the(id);
        let is_passing = named.listing.spec.subscription().is_some_and(|it| !it.is_durable);
        if is_passing && named.members.staying() == 0 {
            self.end_named(id);
        }
    }

    /// Takes back what it had not settled. Returns its token, if it was still a member.
    pub(super) fn remove_consumer(
        &mut self,
        id: QueueId,
        borrower: Borrower,
        verdict: Verdict,
    ) -> Option<Token> {
        self.forget_member(borrower, id);
        let named = self.the(id);
        named.views.close(borrower);
        named.sated.remove(&borrower);
        named.draining.remove(&borrower);
        let member = named.members.remove(borrower)?;
        for (loan, held) in member.loans {
            self.end_loan(id, (loan, held), borrower, verdict);
        }
        Some(member.about)
    }
}
