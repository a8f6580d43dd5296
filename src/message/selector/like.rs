//! The patterns of `LIKE`, matched in one pass over the text.
//!
//! A pattern is stretches of fixed length with `%` between them. The first and last are anchored,
//! and for each of the others the earliest match is as good as any, so nothing is tried twice.

use super::Problem;

/// The longest stretch with `_` that is searched for: a bit of a word for each character.
pub const MAX_STRETCH: usize = u128::BITS as usize;

/// Characters, with `None` for `_`.
type Stretch = Vec<Option<char>>;

#[derive(Debug)]
pub struct Pattern {
    first: Stretch,
    middle: Vec<Search>,
    /// What follows the last `%`, if there is one.
    last: Option<Stretch>,
}

impl Pattern {
    pub fn new(pattern: &str, escape: Option<char>) -> Result<Self, Problem> {
        let (mut stretches, mut open) = (Vec::new(), Stretch::new());
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            match c {
                _ if Some(c) == escape => {
                    open.push(Some(chars.next().ok_or(Problem::DanglingEscape)?));
                }
                '%' => stretches.push(std::mem::take(&mut open)),
                '_' => open.push(None),
                _ => open.push(Some(c)),
            }
        }
        let mut stretches = stretches.into_iter();
        let Some(first) = stretches.next() else {
            return Ok(Self { first: open, middle: Vec::new(), last: None });
        };
        let middle = stretches.map(|stretch| Search::new(&stretch)).collect::<Result<_, _>>()?;
        Ok(Self { first, middle, last: Some(open) })
    }

    pub fn matches(&self, text: &str) -> bool {
        let fits = |wanted: &Option<char>, found: Option<char>| {
            found.is_some_and(|found| wanted.is_none_or(|wanted| wanted == found))
        };
        let mut chars = text.chars();
        if !self.first.iter().all(|wanted| fits(wanted, chars.next())) {
            return false;
        }
        let Some(last) = &self.last else {
            return chars.next().is_none();
        };
        last.iter().rev().all(|wanted| fits(wanted, chars.next_back()))
            && self.middle.iter().try_fold(chars.as_str(), |rest, next| next.after(rest)).is_some()
    }
}

/// A stretch that may lie anywhere.
#[derive(Debug)]
enum Search {
    Literal(String),
    /// For the shift-and algorithm. Bit `n` of a mask is set if a character fits in place `n`.
    Masks {
        /// By character.
        named: Vec<(char, u128)>,
        others: u128,
        last_place: u128,
    },
}

impl Search {
    fn new(stretch: &[Option<char>]) -> Result<Self, Problem> {
        if let Some(literal) = stretch.iter().copied().collect() {
            return Ok(Self::Literal(literal));
        }
        if stretch.len() > MAX_STRETCH {
            return Err(Problem::StretchTooLong);
        }
        let mask = |c: Option<char>| {
            let fits = |wanted: &Option<char>| wanted.is_none() || *wanted == c;
            stretch.iter().rev().fold(0, |mask, wanted| mask << 1 | u128::from(fits(wanted)))
        };
        let mut named: Vec<_> = stretch.iter().flatten().map(|&c| (c, mask(Some(c)))).collect();
        named.sort_unstable();
        named.dedup();
        Ok(Self::Masks { named, others: mask(None), last_place: 1 << (stretch.len() - 1) })
    }

    /// What follows the earliest match.
    fn after<'t>(&self, text: &'t str) -> Option<&'t str> {
        match self {
            Self::Literal(literal) => text.split_once(literal.as_str()).map(|(_, rest)| rest),
            Self::Masks { named, others, last_place } => {
                let (mut chars, mut matched) = (text.chars(), 0);
                while matched & last_place == 0 {
                    let c = chars.next()?;
                    let found = named.binary_search_by_key(&c, |entry| entry.0);
                    matched = (matched << 1 | 1) & found.map_or(*others, |index| named[index].1);
                }
                Some(chars.as_str())
            }
        }
    }
}
