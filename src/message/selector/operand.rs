//! The values that a selector computes with, and how they compare and combine.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::message::{Kind, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Operand<'a> {
    /// A property that is not there, and the truth value "unknown".
    #[default]
    Null,
    Boolean(bool),
    Number(Number),
    Text(Cow<'a, str>),
    /// A value of a type that JMS does not have. It is there, and is like no other.
    Opaque,
}

impl<'a> Operand<'a> {
    pub fn of(value: &'a Value<'_>) -> Self {
        let read = match value.kind {
            Kind::Null => Some(Self::Null),
            Kind::Boolean => value.parse().map(Self::Boolean),
            Kind::Ubyte | Kind::Ushort | Kind::Uint | Kind::Ulong => value.parse().map(Self::exact),
            Kind::Byte | Kind::Short | Kind::Int | Kind::Long | Kind::Timestamp => {
                value.parse().map(Self::exact)
            }
            Kind::Float => value.parse::<f32>().map(|n| Self::approximate(n.into())),
            Kind::Double => value.parse().map(Self::approximate),
            Kind::String | Kind::Symbol | Kind::Char | Kind::Uuid => None,
            Kind::Decimal32 | Kind::Decimal64 | Kind::Decimal128 => Some(Self::Opaque),
            Kind::Binary | Kind::Encoded => Some(Self::Opaque),
        };
        // A value that does not read as its stated type reaches a receiver as a string.
        read.or_else(|| value.text().map(Self::text)).unwrap_or(Self::Opaque)
    }

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn exact(number: i128) -> Self {
        Self::Number(Number::Exact(number))
    }

    fn approximate(number: f64) -> Self {
        Self::Number(Number::Approximate(number))
    }

    pub fn borrowed(&self) -> Operand<'_> {
        match self {
            Self::Text(text) => Operand::text(&**text),
            other => other.clone(),
        }
    }

    pub fn number(&self) -> Option<Number> {
        match *self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// Wide enough for AMQP's signed and unsigned types alike.
    Exact(i128),
    Approximate(f64),
}

impl Number {
    fn promoted(self) -> f64 {
        match self {
            Self::Exact(number) => number as f64,
            Self::Approximate(number) => number,
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Exact(left), Self::Exact(right)) => Some(left.cmp(&right)),
            _ => self.promoted().partial_cmp(&other.promoted()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Arithmetic {
    /// Nothing, if an exact number overflows or is divided by zero.
    pub fn apply(self, left: Number, right: Number) -> Option<Number> {
        if let (Number::Exact(left), Number::Exact(right)) = (left, right) {
            let result = match self {
                Self::Add => left.checked_add(right),
                Self::Subtract => left.checked_sub(right),
                Self::Multiply => left.checked_mul(right),
                Self::Divide => left.checked_div(right),
            };
            return result.map(Number::Exact);
        }
        let (left, right) = (left.promoted(), right.promoted());
        Some(Number::Approximate(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// Only numbers have an order.
    pub fn is_ordering(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    /// Unknown if either side is null, and false if the two are of unlike types.
    pub fn apply(self, left: &Operand<'_>, right: &Operand<'_>) -> Option<bool> {
        let order = match (left, right) {
            (Operand::Null, _) | (_, Operand::Null) => return None,
            (Operand::Number(left), Operand::Number(right)) => left.order(*right),
            _ if self.is_ordering() => return Some(false),
            (Operand::Boolean(left), Operand::Boolean(right)) => Some(left.cmp(right)),
            (Operand::Text(left), Operand::Text(right)) => Some(left.cmp(right)),
            _ => return Some(false),
        };
        Some(match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        })
    }
}
