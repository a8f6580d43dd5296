//! A link's account with its queue: what it was lent, and how much more it has asked for.
//!
//! The link's credit is passed on, so that a message waits in the queue, where any consumer can take
//! it, and not here. What is lent while the client takes credit back is returned once no more of it
//! can be on its way, so the queue's order holds.

use std::collections::VecDeque;

use super::credit::LinkCredit;
use crate::engine::{Credit, Loan, QueueId};

#[derive(Debug, Default)]
pub struct Account {
    pub name: String,
    /// Known once the queue has taken the consumer.
    pub queue: Option<QueueId>,
    /// It is shown copies, and settles nothing.
    pub is_browser: bool,
    /// The loan of each message in the link's backlog.
    kept: VecDeque<Loan>,
    /// How many messages have come and gone, and their cost.
    passed: (u64, u64),
    asked: Credit,
    /// The queue has answered the drain in `asked`.
    is_dry: bool,
}

impl Account {
    pub fn new(name: String, is_browser: bool) -> Self {
        Self { name, is_browser, ..Self::default() }
    }

    pub fn keep(&mut self, loan: Loan) {
        self.kept.push_back(loan);
    }

    /// Counts a message that the link has no more to do with.
    pub fn pass(&mut self, loan: Loan) {
        self.passed = (self.passed.0 + 1, self.passed.1 + u64::from(loan.cost));
    }

    /// The first kept message is being sent, or never will be. Gives its loan, if that is to settle.
    pub fn take(&mut self) -> Option<Loan> {
        let loan = self.kept.pop_front()?;
        self.pass(loan);
        Some(loan).filter(|_| !self.is_browser)
    }

    pub fn hear_drained(&mut self, messages: u64) {
        self.is_dry |= self.asked.drain && self.asked.messages == messages;
    }

    /// Whether all that the queue had for the present credit is here.
    pub fn is_dry(&self, credit: &LinkCredit) -> bool {
        self.is_dry && self.asked.messages == self.allowed(credit)
    }

    pub fn has_surplus(&self, credit: &LinkCredit) -> bool {
        credit.left == 0 && !self.kept.is_empty() && !self.is_browser
    }

    fn allowed(&self, credit: &LinkCredit) -> u64 {
        self.passed.0 + u64::from(credit.left)
    }

    /// The next drain needs an answer of its own, even if it is for the same credit.
    pub fn end_drain(&mut self) {
        (self.is_dry, self.asked.drain) = (false, false);
        // The queue may have given up any amount of the credit, so the next is told whatever it is.
        self.asked.messages = u64::MAX;
    }

    /// The credit to give the queue, if it has changed enough. `ahead` is how many bytes may be on
    /// their way or kept.
    pub fn renew(&mut self, credit: &LinkCredit, ahead: u64) -> Option<Credit> {
        let wanted = Credit {
            messages: self.allowed(credit),
            bytes: self.passed.1 + ahead,
            drain: credit.is_draining || self.has_surplus(credit),
        };
        let is_same = (wanted.messages, wanted.drain) == (self.asked.messages, self.asked.drain);
        if is_same && (self.is_dry || wanted.bytes < self.asked.bytes + ahead.div_ceil(2)) {
            return None;
        }
        (self.asked, self.is_dry) = (wanted, false);
        Some(wanted)
    }
}
