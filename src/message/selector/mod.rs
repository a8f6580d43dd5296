//! Message selectors, in the language of JMS 2.0, section 3.8.1.
//!
//! A selector is parsed once into a tree of bounded depth, and then reads the neutral [`Fields`],
//! so it judges the messages of every protocol alike.
//!
//! [`Fields`]: super::Fields

mod expression;
mod like;
mod operand;
mod parser;
#[cfg(test)]
mod tests;
mod token;
mod variables;

use expression::Expression;
use variables::Variables;

use super::Delivery;

/// The longest selector, in bytes.
const MAX_LEN: usize = 16 * 1024;
/// How deep parentheses, `NOT` and signs may nest.
const MAX_NESTING: usize = 32;
/// The most `LIKE` patterns in a selector, since each may read the whole of a header.
const MAX_PATTERNS: usize = 64;

#[derive(Debug)]
pub struct Selector {
    text: Box<str>,
    condition: Expression,
    variables: Variables,
}

impl Selector {
    /// A selector of nothing but white space matches every message.
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        let locate = |Flaw { at, problem }| {
            let before = text.char_indices().take_while(|&(index, _)| index < at);
            SelectorError { position: before.count() + 1, problem }
        };
        if text.len() > MAX_LEN {
            return Err(locate(Problem::TooLong.at(MAX_LEN)));
        }
        let (condition, variables) = parser::parse(text).map_err(locate)?;
        Ok(Self { text: text.into(), condition, variables })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the selector is true of the message, rather than false or unknown.
    pub fn matches(&self, delivery: &Delivery<'_>) -> bool {
        self.condition.truth(&self.variables.read(delivery)) == Some(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the selector is not valid at character {position}: {problem}")]
pub struct SelectorError {
    /// Counted from 1.
    pub position: usize,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("it is longer than {MAX_LEN} bytes")]
    TooLong,
    #[error("it nests more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("it has more than {MAX_PATTERNS} LIKE patterns")]
    TooManyPatterns,
    #[error("between two `%`, a stretch with `_` is at most {} characters", like::MAX_STRETCH)]
    StretchTooLong,
    #[error("this character has no meaning; a name that holds it goes in double quotes")]
    Character,
    #[error("this quote is never closed")]
    Unclosed,
    #[error("this number is malformed or out of range")]
    Number,
    #[error("the pattern ends with its escape character")]
    DanglingEscape,
    #[error("a selector cannot read this JMS field")]
    Unselectable,
    #[error("expected {0}")]
    Expected(&'static str),
}

impl Problem {
    fn at(self, at: usize) -> Flaw {
        Flaw { at, problem: self }
    }
}

/// A problem, and the byte at which it begins.
#[derive(Clone, Copy, Debug)]
struct Flaw {
    at: usize,
    problem: Problem,
}
