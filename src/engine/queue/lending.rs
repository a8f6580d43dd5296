//! Deals a queue's messages out to its members in turn, each as far as it has room.
//!
//! A message at QoS 1 is only lent: if its member goes, it is for another. At QoS 0 and 2 it is
//! given for good, and the loan only measures how much the member has yet to get through.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::{ENTRY_WORK, Fetched, Number, QueueId, QueueNote};
use crate::engine::deferred::Deferred;
use crate::engine::routing::Subscriber;
use crate::engine::{Engine, Grant, Loan};
use crate::mesh::Core;
use crate::message::Qos;

/// The most unacknowledged messages of one member, whatever it asks for. A member that hangs keeps
/// these from the others until it is found dead.
const WIDEST_WINDOW: u16 = 128;
/// A member is given no more while it has this many bytes.
const MOST_BYTES: usize = 256 << 10;

pub type Borrower = (Core, Subscriber);

/// A packed message on its way to a member.
#[derive(Debug)]
pub struct Lent {
    pub subscriber: Subscriber,
    pub grant: Grant,
    pub loan: Loan,
    pub packed: Bytes,
}

#[derive(Debug)]
struct Member {
    grant: Grant,
    session: Option<QueueId>,
    window: u16,
    /// The cost of each message that it has, and the QoS at which it got it.
    loans: BTreeMap<Number, (usize, Qos)>,
    unacknowledged: u16,
    bytes: usize,
    /// It has unsubscribed, and stays only to settle its loans.
    is_leaving: bool,
    /// Its number in the line, if it is in it.
    turn: Option<u64>,
}

impl Member {
    fn has_room(&self) -> bool {
        !self.is_leaving && self.unacknowledged < self.window && self.bytes < MOST_BYTES
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    all: BTreeMap<Borrower, Member>,
    leaving: usize,
    /// Those that had room when last seen, in the order that they are served.
    /// The numbers tell a member that has joined again from the one that left.
    line: VecDeque<(Borrower, u64)>,
    turns: u64,
}

impl Members {
    pub fn all(&self) -> Vec<Borrower> {
        self.all.keys().copied().collect()
    }

    pub fn staying(&self) -> usize {
        self.all.len() - self.leaving
    }

    pub fn admit(
        &mut self,
        borrower: Borrower,
        grant: Grant,
        window: u16,
        session: Option<QueueId>,
    ) {
        let member = self.all.entry(borrower).or_insert(Member {
            grant,
            session,
            window: window.clamp(1, WIDEST_WINDOW),
            loans: BTreeMap::new(),
            unacknowledged: 0,
            bytes: 0,
            is_leaving: false,
            turn: None,
        });
        member.grant = grant;
        self.leaving -= usize::from(std::mem::take(&mut member.is_leaving));
        self.line_up(borrower);
    }

    /// Returns whether it is gone, which it is once it has no loans.
    pub fn dismiss(&mut self, borrower: Borrower) -> bool {
        let Some(member) = self.all.get_mut(&borrower) else { return false };
        self.leaving += usize::from(!std::mem::replace(&mut member.is_leaving, true));
        member.loans.is_empty() && self.remove(borrower).is_some()
    }

    fn remove(&mut self, borrower: Borrower) -> Option<Member> {
        let member = self.all.remove(&borrower)?;
        self.leaving -= usize::from(member.is_leaving);
        // Those that are gone leave the line when they reach its front, which a quiet queue's never do.
        if self.line.len() > 2 * self.all.len() {
            let all = &self.all;
            self.line.retain(|(waiting, turn)| {
                all.get(waiting).is_some_and(|member| member.turn == Some(*turn))
            });
        }
        Some(member)
    }

    fn line_up(&mut self, borrower: Borrower) {
        if let Some(member) = self.all.get_mut(&borrower).filter(|member| member.has_room())
            && member.turn.is_none()
        {
            self.turns += 1;
            member.turn = Some(self.turns);
            self.line.push_back((borrower, self.turns));
        }
    }

    /// The member whose turn it is.
    fn next(&mut self) -> Option<Borrower> {
        while let Some((borrower, turn)) = self.line.front() {
            match self.all.get_mut(borrower).filter(|member| member.turn == Some(*turn)) {
                Some(member) if member.has_room() => return Some(*borrower),
                Some(member) => member.turn = None,
                None => {}
            }
            self.line.pop_front();
        }
        None
    }

    /// Lends to the member whose turn it is, and returns its grant for this message, and its session.
    fn lend(&mut self, number: Number, cost: usize, qos: Qos) -> (Grant, Option<QueueId>) {
        let (borrower, _) = self.line.pop_front().expect("it is some member's turn");
        let member = self.all.get_mut(&borrower).expect("it was just seen");
        let grant = Grant { qos: member.grant.qos.min(qos), ..member.grant };
        member.loans.insert(number, (cost, grant.qos));
        member.unacknowledged += u16::from(grant.qos > Qos::AtMostOnce);
        (member.bytes, member.turn) = (member.bytes + cost, None);
        let session = member.session;
        self.line_up(borrower);
        (grant, session)
    }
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
                Some(packed) => self.lend(Loan { queue: id, number }, borrower, packed),
                None => {
                    self.count_lost_message();
                    self.remove_entry(id, number);
                }
            }
        }
    }

    fn lend(&mut self, loan @ Loan { queue, number }: Loan, borrower: Borrower, packed: Bytes) {
        self.work += ENTRY_WORK + packed.len();
        let entry = self.queues.backlog(queue).get(number, self.store.table());
        let (cost, qos, is_stored) = (entry.cost(), entry.terms.qos, entry.is_stored());
        let members = &mut self.shared(queue).expect("it has a member").members;
        let (grant, session) = members.lend(number, cost, qos);
        if grant.qos != Qos::AtLeastOnce {
            self.remove_entry(queue, number);
        }
        let (core, subscriber) = borrower;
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

    pub(super) fn settle_loan(&mut self, id: QueueId, number: Number, borrower: Borrower) {
        let Some(members) = self.shared(id).map(|shared| &mut shared.members) else { return };
        let Some(member) = members.all.get_mut(&borrower) else { return };
        let Some((cost, qos)) = member.loans.remove(&number) else { return };
        member.bytes -= cost;
        member.unacknowledged -= u16::from(qos > Qos::AtMostOnce);
        if member.is_leaving && members.dismiss(borrower) {
            self.forget_member(borrower, id);
        } else {
            members.line_up(borrower);
        }
        if qos == Qos::AtLeastOnce {
            self.remove_entry(id, number);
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
        for (number, _) in member.loans.iter().filter(|(_, (_, qos))| *qos == Qos::AtLeastOnce) {
            self.queues.backlog(id).put_back(*number, self.store.table());
        }
        self.queues.wake(id);
    }
}
