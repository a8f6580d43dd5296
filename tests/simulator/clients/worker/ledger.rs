//! What the workers of one queue or group were given and made of it, and the rules that judge it.
//!
//! A worker that was asleep reads its copy of a message last, so the order in which two connections
//! see things proves nothing. The rules compare only with when a connection began.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tercet::unstable::time::Instant;

use crate::history::{History, Id, Inbox, Route};

/// An acknowledgement is on disk this long after the broker has read it.
pub const SYNCED_WITHIN: Duration = Duration::from_secs(1);
/// Longer than a ring is ever stuck.
const CROSSED_WITHIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Rejected,
    Released,
    Failed,
}

/// One connection of one worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shift {
    pub worker: usize,
    pub began: Instant,
    /// How many there had been by then.
    pub crashes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub id: Id,
    /// The failed deliveries that the broker says it has had.
    pub count: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Queue { name: &'static str, limit: Option<u32>, has_timeout: bool },
    Group { name: &'static str, stream: &'static str },
}

pub struct Ledger {
    pub source: Source,
    /// Which senders' messages it must get. A dead-letter queue's are owed by the ledger of `origin`.
    owes: Box<dyn Fn(&Route) -> bool>,
    pub origin: Option<Rc<RefCell<Ledger>>>,
    /// If it has a single worker, whose messages must come in order.
    pub inbox: Option<Inbox>,
    seen: BTreeSet<Id>,
    /// By message, crashes and count: deliveries, less those that were released.
    counted: BTreeMap<(Id, usize, u32), i32>,
    finished: BTreeSet<Id>,
    rejected: BTreeSet<Id>,
    /// Acceptances that the broker is known to have read, and when that became known.
    heard: BTreeMap<Id, (Shift, Instant)>,
    /// When each dead letter was first seen in its new queue.
    moved: BTreeMap<Id, Instant>,
    pub last_active: Instant,
    /// All is finished with and on disk.
    pub is_sealed: bool,
    pub deliveries: usize,
}

impl Ledger {
    pub fn new(source: Source, owes: impl Fn(&Route) -> bool + 'static) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            source,
            owes: Box::new(owes),
            origin: None,
            inbox: None,
            seen: BTreeSet::new(),
            counted: BTreeMap::new(),
            finished: BTreeSet::new(),
            rejected: BTreeSet::new(),
            heard: BTreeMap::new(),
            moved: BTreeMap::new(),
            last_active: Instant(0),
            is_sealed: false,
            deliveries: 0,
        }))
    }

    pub fn messages(&self) -> usize {
        self.seen.len()
    }

    pub fn deliver(&mut self, job: Job, shift: Shift, history: &mut History, now: Instant) {
        let (Job { id, count }, source) = (job, self.source);
        assert!(!self.is_sealed, "{id:?} came from {source:?} after all was finished with");
        (self.deliveries, self.last_active) = (self.deliveries + 1, now);
        match &self.origin {
            Some(origin) => origin.borrow_mut().see_dead_letter(id, now),
            None => assert!((self.owes)(&history.route(id)), "{id:?} strayed into {source:?}"),
        }
        if let Some(inbox) = self.inbox.as_mut().filter(|_| !self.seen.contains(&id)) {
            history.see_kept(inbox, id, true);
        }
        self.seen.insert(id);
        let Source::Queue { name, limit, has_timeout } = source else { return };
        assert!(limit.is_none_or(|limit| count < limit), "{job:?} is past the limit of {name}");
        *self.counted.entry((id, shift.crashes, count)).or_default() += 1;
        let has_moved = self.moved.get(&id).is_some_and(|moved| *moved < shift.began);
        assert!(!has_moved, "{id:?} is a dead letter, and came from {name} again");
        if let Some(&(by, heard)) = self.heard.get(&id) {
            // After a timeout the next loan can cross the acceptance.
            let is_later = match has_timeout {
                true => heard + CROSSED_WITHIN < shift.began,
                false => heard < shift.began || by == shift,
            };
            let crash = history.crashes[..shift.crashes].get(by.crashes);
            let is_excused =
                crash.is_some_and(|at| history.may_refuse || *at <= heard + SYNCED_WITHIN);
            assert!(!is_later || is_excused, "{id:?} was accepted, and came from {name} again");
        }
    }

    fn see_dead_letter(&mut self, id: Id, now: Instant) {
        let has_limit = matches!(self.source, Source::Queue { limit: Some(_), .. });
        assert!(has_limit || self.rejected.contains(&id), "{id:?} is a dead letter for no reason");
        self.moved.entry(id).or_insert(now);
        self.finished.insert(id);
    }

    pub fn settle(&mut self, Job { id, count }: Job, shift: Shift, outcome: Outcome, now: Instant) {
        self.last_active = now;
        match (outcome, self.source) {
            (Outcome::Accepted, _) | (Outcome::Rejected, Source::Group { .. }) => {
                self.finished.insert(id);
            }
            (Outcome::Rejected, _) => drop(self.rejected.insert(id)),
            (Outcome::Released, _) => {
                self.counted.entry((id, shift.crashes, count)).and_modify(|left| *left -= 1);
            }
            (Outcome::Failed, _) => {}
        }
    }

    /// The broker has read the acceptance of `id`.
    pub fn confirm(&mut self, id: Id, shift: Shift, now: Instant) {
        let latest = self.heard.entry(id).or_insert((shift, now));
        if latest.0.crashes < shift.crashes {
            *latest = (shift, now);
        }
    }

    pub fn awaited(&self, history: &History) -> Option<Id> {
        history.promised(&self.owes).find(|id| !self.finished.contains(id))
    }

    /// Between crashes, a count comes twice only if the message was released.
    pub fn judge(&self) {
        let stale = self.counted.iter().find(|(_, unreleased)| **unreleased > 1);
        assert_eq!(stale, None, "a failed delivery from {:?} was not counted", self.source);
    }
}
