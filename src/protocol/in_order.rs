//! Answers that arrive in any order and must leave in the order that they were asked for.

use std::collections::VecDeque;

use crate::engine::Token;

/// A queue whose items are found again by the token that they were pushed under.
#[derive(Debug)]
pub struct InOrder<T> {
    items: VecDeque<T>,
    first: u64,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), first: 0 }
    }
}

impl<T> InOrder<T> {
    /// Tokens count up from zero.
    #[inline]
    pub fn push(&mut self, item: T) -> Token {
        self.items.push_back(item);
        Token(self.first + self.items.len() as u64 - 1)
    }

    /// The token of the item that is pushed next.
    #[inline]
    pub fn next_token(&self) -> Token {
        Token(self.first + self.items.len() as u64)
    }

    #[inline]
    pub fn extend(&mut self, items: impl Iterator<Item = T>) {
        self.items.extend(items);
    }

    #[inline]
    pub fn get_mut(&mut self, token: Token) -> Option<&mut T> {
        self.items.get_mut(usize::try_from(token.0.checked_sub(self.first)?).ok()?)
    }

    /// Removes the oldest item if it is ready.
    #[inline]
    pub fn pop_if(&mut self, ready: impl FnOnce(&T) -> bool) -> Option<T> {
        let item = self.items.pop_front_if(|item| ready(item))?;
        self.first += 1;
        Some(item)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}
