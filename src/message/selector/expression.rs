//! A parsed selector, and its value in SQL's three-valued logic.
//!
//! A run of operators of one precedence is one node, so only nesting makes the tree deep.

use std::collections::BTreeSet;

use super::like::Pattern;
use super::operand::{Arithmetic, Comparison, Operand};

#[derive(Debug)]
pub enum Expression {
    Literal(Operand<'static>),
    /// By its place among the selector's variables.
    Variable(usize),
    /// Worked from left to right.
    Arithmetic(Box<Self>, Vec<(Arithmetic, Self)>),
    Compare(Comparison, Box<[Self; 2]>),
    /// The value, then its bounds.
    Between(Box<[Self; 3]>),
    NotBetween(Box<[Self; 3]>),
    In(Box<Self>, BTreeSet<String>),
    Like(Box<Self>, Box<Pattern>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Expression {
    /// True, false, or unknown.
    pub fn truth(&self, variables: &[Operand<'_>]) -> Option<bool> {
        match self {
            Self::Literal(_) | Self::Variable(_) | Self::Arithmetic(..) => {
                match self.value(variables) {
                    Operand::Boolean(truth) => Some(truth),
                    _ => None,
                }
            }
            Self::Compare(comparison, sides) => {
                comparison.apply(&sides[0].value(variables), &sides[1].value(variables))
            }
            Self::Between(parts) => {
                let [value, low, high] = parts.each_ref().map(|part| part.value(variables));
                let above = Comparison::AtLeast.apply(&value, &low);
                decide(false, [above, Comparison::AtMost.apply(&value, &high)])
            }
            Self::NotBetween(parts) => {
                let [value, low, high] = parts.each_ref().map(|part| part.value(variables));
                let below = Comparison::Less.apply(&value, &low);
                decide(true, [below, Comparison::Greater.apply(&value, &high)])
            }
            Self::In(subject, set) => subject.has_text(variables, |text| set.contains(text)),
            Self::Like(subject, like) => subject.has_text(variables, |text| like.matches(text)),
            Self::IsNull(subject) => Some(subject.value(variables) == Operand::Null),
            Self::Not(condition) => condition.truth(variables).map(|truth| !truth),
            Self::All(each) => decide(false, each.iter().map(|one| one.truth(variables))),
            Self::Any(each) => decide(true, each.iter().map(|one| one.truth(variables))),
        }
    }

    fn value<'v>(&'v self, variables: &'v [Operand<'_>]) -> Operand<'v> {
        match self {
            Self::Literal(literal) => literal.borrowed(),
            Self::Variable(index) => variables[*index].borrowed(),
            Self::Arithmetic(first, rest) => {
                let result = first.value(variables).number().and_then(|first| {
                    rest.iter().try_fold(first, |left, (operator, right)| {
                        operator.apply(left, right.value(variables).number()?)
                    })
                });
                result.map_or(Operand::Null, Operand::Number)
            }
            _ => self.truth(variables).map_or(Operand::Null, Operand::Boolean),
        }
    }

    fn has_text(&self, variables: &[Operand<'_>], test: impl Fn(&str) -> bool) -> Option<bool> {
        match self.value(variables) {
            Operand::Null => None,
            Operand::Text(text) => Some(test(&text)),
            _ => Some(false),
        }
    }
}

/// OR if `decisive` is true, and AND if it is false.
fn decide(decisive: bool, truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for truth in truths {
        if truth == Some(decisive) {
            return truth;
        }
        result = result.and(truth);
    }
    result
}
