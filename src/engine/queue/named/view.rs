//! Where a named queue's choosy consumers stand in its backlog.
//!
//! Most consumers take the oldest of all. One that browses, has a selector or has shunned a message
//! has a **view**, so that it looks at each message once, however long that waits for another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::queue::{Backlog, Borrower, FIRST_BORROWER, Number};
use crate::log::Table;
use crate::message::Selector;

/// With more than this many to look at again, a view goes back to the oldest of them instead.
const MOST_TO_REVISIT: usize = 1024;

#[derive(Debug, Default)]
struct View {
    selector: Option<Arc<Selector>>,
    is_browser: bool,
    /// It has passed over every message before this that waits, but for those to revisit.
    next: Number,
    to_revisit: BTreeSet<Number>,
    /// Messages that it has said it will not have.
    shunned: BTreeSet<Number>,
}

/// What decides whether a consumer takes the message in hand.
pub(super) enum Taste {
    Anything,
    Shunned,
    Matching(Arc<Selector>),
}

#[derive(Debug, Default)]
pub(super) struct Views {
    all: BTreeMap<Borrower, View>,
    /// What each view has shunned, by message.
    shunned: BTreeSet<(Number, Borrower)>,
}

impl Views {
    pub fn open(&mut self, borrower: Borrower, selector: Option<Arc<Selector>>, is_browser: bool) {
        if is_browser || selector.is_some() {
            self.all.insert(borrower, View { selector, is_browser, ..View::default() });
        }
    }

    pub fn close(&mut self, borrower: Borrower) {
        for number in self.all.remove(&borrower).into_iter().flat_map(|view| view.shunned) {
            self.shunned.remove(&(number, borrower));
        }
    }

    pub fn is_browser(&self, borrower: Borrower) -> bool {
        self.all.get(&borrower).is_some_and(|view| view.is_browser)
    }

    pub fn shun(&mut self, borrower: Borrower, number: Number) {
        self.shunned.insert((number, borrower));
        self.all.entry(borrower).or_default().shunned.insert(number);
    }

    /// A message is removed.
    #[inline]
    pub fn forget(&mut self, number: Number) {
        while let Some(&pair @ (found, borrower)) =
            self.shunned.range((number, FIRST_BORROWER)..).next()
            && found == number
        {
            self.shunned.remove(&pair);
            self.all.get_mut(&borrower).expect("it has shunned one").shunned.remove(&number);
        }
    }

    /// A message has come back from a loan.
    pub fn revisit(&mut self, number: Number) {
        for view in self.all.values_mut().filter(|view| number < view.next && !view.is_browser) {
            view.to_revisit.insert(number);
            if view.to_revisit.len() > MOST_TO_REVISIT {
                view.next = std::mem::take(&mut view.to_revisit).pop_first().unwrap_or(view.next);
            }
        }
    }

    /// The oldest message that waits, and that the consumer has not looked at.
    pub fn next_for(
        &mut self,
        borrower: Borrower,
        backlog: &mut Backlog,
        table: &Table,
    ) -> Option<Number> {
        let Some(view) = self.all.get_mut(&borrower) else { return backlog.first(table) };
        while let Some(&number) = view.to_revisit.first() {
            if backlog.is_waiting(number, table) {
                return Some(number);
            }
            view.to_revisit.pop_first();
        }
        let found = backlog.first_from(view.next, table);
        // What lies between is lent or gone, and would otherwise be walked again at each stir.
        view.next = found.unwrap_or(backlog.end());
        found
    }

    /// Moves the consumer past what [`next_for`](Self::next_for) gave.
    pub fn look(&mut self, borrower: Borrower, number: Number) -> Taste {
        let Some(view) = self.all.get_mut(&borrower) else { return Taste::Anything };
        if !view.to_revisit.remove(&number) {
            view.next = number.following();
        }
        match &view.selector {
            _ if view.shunned.contains(&number) => Taste::Shunned,
            Some(selector) => Taste::Matching(selector.clone()),
            None => Taste::Anything,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::History;
    use crate::engine::queue::{Body, Entry, QueueId, Terms};
    use crate::mesh::Core;
    use crate::time::Timestamp;

    const OTHER: Borrower = (Core(1), FIRST_BORROWER.1);

    #[test]
    fn nothing_is_kept_of_a_shunned_message_once_it_or_its_consumer_is_gone() {
        let (mut views, first) = (Views::default(), Number::default());
        for borrower in [FIRST_BORROWER, OTHER] {
            views.shun(borrower, first);
            views.shun(borrower, first.following());
        }
        views.close(FIRST_BORROWER);
        views.forget(first);
        assert_eq!(views.shunned, [(first.following(), OTHER)].into());
        assert_eq!(views.all[&OTHER].shunned, [first.following()].into());
    }

    #[test]
    fn a_view_walks_past_what_others_have_only_once_and_still_sees_it_come_back() {
        let (mut views, backlog, table) =
            (Views::default(), &mut Backlog::new(QueueId::FIRST), &Table::default());
        let (body, terms) = (Body::InMemory(Default::default()), Terms::default());
        let (since, history) = (Timestamp(0), History::default());
        let entry = Entry { body, len: 0, terms, tag: None, since, history };
        (0..100).for_each(|_| backlog.push(entry.clone(), table));
        let first = Number::default();
        views.shun(OTHER, first);
        assert_eq!(views.next_for(OTHER, backlog, table), Some(first));
        assert!(matches!(views.look(OTHER, first), Taste::Shunned));
        while let Some(number) = backlog.first_from(first.following(), table) {
            backlog.take_at(number, table);
        }
        assert_eq!(views.next_for(OTHER, backlog, table), None);
        assert_eq!(views.all[&OTHER].next, backlog.end());
        backlog.put_back(first.following(), table);
        views.revisit(first.following());
        assert_eq!(views.next_for(OTHER, backlog, table), Some(first.following()));
    }
}
