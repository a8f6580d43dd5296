//! Deals a shared subscription's messages out to its members in turn, each as far as it has room.
//!
//! A message at QoS 1 is only lent: if its member goes, it is for another. At QoS 0 and 2 it is
//! given for good, and the loan only measures how much the member has yet to get through.

use bytes::Bytes;

use super::{Borrower, ENTRY_WORK, Fetched, LoanId, Number, QueueId, QueueNote};
use crate::engine::deferred::Deferred;
use crate::engine::routing::Subscriber;
use crate::engine::{Engine, Grant, History, Loan};
use crate::message::Qos;

/// A packed message on its way to a member.
#[derive(Debug)]
pub struct Lent {
    pub subscriber: Subscriber,
    pub grant: Grant,
    pub loan: Loan,
    pub packed: Bytes,
}

impl Engine {
    pub(super) fn serve_members(&mut self, id: QueueId, budget: usize) {
        while self.work < budget
            && let Some(borrower) = self.shared(id).and_then(|shared| shared.members.next())
            && let Some(number) = self.queues.backlog(id).first(self.store.table())
        {
            let packed = match self.fetch_message(id, number) {
                Fetched::Later => return,
                Fetched::Lost => None,
                Fetched::Packed(packed) => Some(packed),
            };
            self.queues.backlog(id).take(self.store.table());
            match packed {
                Some(packed) => self.lend((id, number), borrower, packed),
                None => {
                    self.count_lost_message();
                    self.remove_entry(id, number);
                }
            }
        }
    }

    fn lend(&mut self, (queue, number): (QueueId, Number), borrower: Borrower, packed: Bytes) {
        self.work += ENTRY_WORK + packed.len();
        let entry = self.queues.backlog(queue).get(number, self.store.table());
        let (cost, qos, is_stored) = (entry.cost(), entry.terms.qos, entry.is_stored());
        let members = &mut self.shared(queue).expect("it has a member").members;
        let member = members.get(borrower).expect("it is its turn");
        let (grant, session) =
            (Grant { qos: member.grant.qos.min(qos), ..member.grant }, member.about);
        let id = members.give(cost, Some((number, grant.qos)));
        if grant.qos != Qos::AtLeastOnce {
            self.remove_entry(queue, number);
        }
        let (core, subscriber @ Subscriber { channel, .. }) = borrower;
        let loan = Loan { queue, channel, id, cost: cost as u32, history: History::default() };
        let lent = Lent { subscriber, grant, loan, packed };
        match (grant.qos, session) {
            // MQTT-4.8.2-4: it is that session's from now on, whatever becomes of the connection.
            (Qos::ExactlyOnce, Some(session)) => self.hand_over(session, lent),
            // MQTT-4.8.2-5: a crash must not bring it back for another member.
            (Qos::ExactlyOnce, None) if is_stored => {
                self.after_commit(Deferred::Lend(core, Box::new(lent)));
            }
            _ => self.tell_queues(core, QueueNote::Lend(lent)),
        }
    }

    /// MQTT-4.8.2-6: whatever the member made of the message, no other gets it.
    pub(super) fn settle_shared(&mut self, id: QueueId, loan: LoanId, borrower: Borrower) {
        let settled = self.shared(id).and_then(|shared| shared.members.settle(borrower, loan));
        let Some((held, is_gone)) = settled else { return };
        if is_gone {
            self.forget_member(borrower, id);
        }
        if held.qos == Qos::AtLeastOnce {
            self.remove_entry(id, held.number);
        }
        self.queues.wake(id);
    }

    /// Removes a member, and puts back what it had not acknowledged.
    pub(super) fn recall_loans(&mut self, id: QueueId, borrower: Borrower) {
        self.forget_member(borrower, id);
        let Some(member) = self.shared(id).and_then(|shared| shared.members.remove(borrower))
        else {
            return;
        };
        for held in member.loans.values().filter(|held| held.qos == Qos::AtLeastOnce) {
            self.queues.backlog(id).put_back(held.number, self.store.table());
        }
        self.queues.wake(id);
    }
}
