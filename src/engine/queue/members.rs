//! The consumers that compete for a queue's messages: whose turn it is, and what each has on loan.

use std::collections::{BTreeMap, VecDeque};

use super::Number;
use crate::engine::routing::Subscriber;
use crate::engine::{Credit, Grant, Pace};
use crate::mesh::Core;
use crate::message::Qos;

/// The widest window of one member, whatever it asks for. A member that hangs keeps these from the
/// others until it is found dead.
const WIDEST_WINDOW: u16 = 128;
/// A member with a window is given no more while it has this many bytes.
const MOST_BYTES: usize = 256 << 10;
/// The most loans of a member that gives credit.
const MOST_LOANS: usize = 65_536;

pub type Borrower = (Core, Subscriber);

/// Tells a loan from every other of its queue, even of the same message. Later loans are higher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoanId(u64);

#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub number: Number,
    pub cost: usize,
    /// At QoS 0 it takes no place in the window.
    pub qos: Qos,
    /// The queue has taken the message back, and the member does not know.
    pub is_overdue: bool,
}

#[derive(Debug)]
pub(super) struct Member<T> {
    pub grant: Grant,
    pub about: T,
    pace: Pace,
    pub credit: Credit,
    /// The messages that it has been given, and their cost.
    given: (u64, u64),
    pub loans: BTreeMap<LoanId, Held>,
    unacknowledged: usize,
    bytes: usize,
    /// It takes no more, and stays only to settle its loans.
    is_leaving: bool,
    /// Its number in the line, if it is in it.
    turn: Option<u64>,
}

impl<T> Member<T> {
    fn has_room(&self) -> bool {
        !self.is_leaving
            && match self.pace {
                Pace::Window(window) => {
                    self.unacknowledged < window.clamp(1, WIDEST_WINDOW).into()
                        && self.bytes < MOST_BYTES
                }
                Pace::Credit => !self.has_had_its_fill() && self.given.1 < self.credit.bytes,
            }
    }

    pub fn has_window(&self) -> bool {
        self.pace != Pace::Credit
    }

    /// Whether a drain can bring it nothing more.
    pub fn has_had_its_fill(&self) -> bool {
        self.given.0 >= self.credit.messages || self.loans.len() >= MOST_LOANS
    }

    /// Gives up the rest of its credit, and returns what that was.
    pub fn end_drain(&mut self) -> u64 {
        self.credit.drain = false;
        std::mem::replace(&mut self.credit.messages, self.given.0)
    }
}

#[derive(Debug)]
pub(super) struct Members<T> {
    all: BTreeMap<Borrower, Member<T>>,
    leaving: usize,
    /// Those that had room when last seen, in the order that they are served.
    /// The numbers tell a member that has joined again from the one that left.
    line: VecDeque<(Borrower, u64)>,
    turns: u64,
    last_loan: LoanId,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        let (all, line, last_loan) = Default::default();
        Self { all, leaving: 0, line, turns: 0, last_loan }
    }
}

impl<T> Members<T> {
    pub fn all(&self) -> Vec<Borrower> {
        self.all.keys().copied().collect()
    }

    pub fn get(&mut self, borrower: Borrower) -> Option<&mut Member<T>> {
        self.all.get_mut(&borrower)
    }

    pub fn staying(&self) -> usize {
        self.all.len() - self.leaving
    }

    pub fn admit(&mut self, borrower: Borrower, grant: Grant, pace: Pace, about: T) {
        let member = self.all.entry(borrower).or_insert(Member {
            grant,
            about,
            pace,
            credit: Credit::default(),
            given: (0, 0),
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

    pub fn remove(&mut self, borrower: Borrower) -> Option<Member<T>> {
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

    pub fn line_up(&mut self, borrower: Borrower) {
        if let Some(member) = self.all.get_mut(&borrower).filter(|member| member.has_room())
            && member.turn.is_none()
        {
            self.turns += 1;
            member.turn = Some(self.turns);
            self.line.push_back((borrower, self.turns));
        }
    }

    /// The member whose turn it is.
    pub fn next(&mut self) -> Option<Borrower> {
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

    /// Takes the member whose turn it is out of the line.
    pub fn end_turn(&mut self) -> (Borrower, &mut Member<T>) {
        let (borrower, _) = self.line.pop_front().expect("it is some member's turn");
        let member = self.all.get_mut(&borrower).expect("it was just seen");
        member.turn = None;
        (borrower, member)
    }

    /// Gives a message to the member whose turn it is. Only with `held` is there a loan to settle.
    pub fn give(&mut self, cost: usize, held: Option<(Number, Qos)>) -> LoanId {
        self.last_loan.0 += 1;
        let (id, (borrower, member)) = (self.last_loan, self.end_turn());
        member.given = (member.given.0 + 1, member.given.1 + cost as u64);
        if let Some((number, qos)) = held {
            member.loans.insert(id, Held { number, cost, qos, is_overdue: false });
            member.unacknowledged += usize::from(qos > Qos::AtMostOnce);
            member.bytes += cost;
        }
        self.line_up(borrower);
        id
    }

    /// Ends a loan, if the member has it. Also returns whether the member is gone with it.
    pub fn settle(&mut self, borrower: Borrower, loan: LoanId) -> Option<(Held, bool)> {
        let member = self.all.get_mut(&borrower)?;
        let held = member.loans.remove(&loan)?;
        member.bytes -= held.cost;
        member.unacknowledged -= usize::from(held.qos > Qos::AtMostOnce);
        let is_gone = member.is_leaving && self.dismiss(borrower);
        self.line_up(borrower);
        Some((held, is_gone))
    }
}
