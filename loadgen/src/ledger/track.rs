//! Which of a lane's numbers have come.

use std::collections::{BTreeMap, VecDeque};

pub enum Arrival {
    /// It is the highest yet, by so many.
    Ahead(u64),
    Late,
    Again,
}

/// What one subscriber has had of a lane that is all meant for it.
#[derive(Clone, Default)]
pub struct Track {
    next: u64,
    /// The start and end of each run of numbers before `next` that has not come.
    gaps: BTreeMap<u64, u64>,
}

impl Track {
    #[inline]
    pub fn take(&mut self, number: u64) -> Arrival {
        if number == self.next {
            self.next += 1;
            return Arrival::Ahead(1);
        }
        self.take_out_of_turn(number)
    }

    /// The next `count` numbers have come.
    pub fn advance(&mut self, count: u64) {
        self.next += count;
    }

    #[cold]
    fn take_out_of_turn(&mut self, number: u64) -> Arrival {
        if number > self.next {
            self.gaps.insert(self.next, number);
            return Arrival::Ahead(number + 1 - std::mem::replace(&mut self.next, number + 1));
        }
        let gap = self.gaps.range(..=number).next_back();
        let Some((&start, &end)) = gap.filter(|(_, end)| number < **end) else {
            return Arrival::Again;
        };
        self.gaps.remove(&start);
        self.gaps.extend([(start, number), (number + 1, end)].into_iter().filter(|(a, b)| a < b));
        Arrival::Late
    }

    /// For a member of a group, to which gaps mean nothing: whether `number` is its highest yet.
    pub fn skip_to(&mut self, number: u64) -> bool {
        let is_in_order = number >= self.next;
        self.next = self.next.max(number + 1);
        is_in_order
    }
}

/// What a group has had of a lane between its members: a bit for each number, from the first
/// word that is not full.
#[derive(Default)]
pub struct Seen {
    full_words: u64,
    words: VecDeque<u64>,
}

impl Seen {
    /// Returns whether `number` is new.
    pub fn insert(&mut self, number: u64) -> bool {
        let bits = u64::from(u64::BITS);
        let Some(at) = (number / bits).checked_sub(self.full_words) else { return false };
        let (at, bit) = (at as usize, 1 << (number % bits));
        if at >= self.words.len() {
            self.words.resize(at + 1, 0);
        }
        let is_new = self.words[at] & bit == 0;
        self.words[at] |= bit;
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.full_words += 1;
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_new_once_in_any_order() {
        let mut numbers: Vec<u64> = (0..640).chain(0..640).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        let (mut seen, mut model) = (Seen::default(), std::collections::BTreeSet::new());
        for number in numbers {
            assert_eq!(seen.insert(number), model.insert(number));
        }
        assert!(seen.words.is_empty());
    }
}
