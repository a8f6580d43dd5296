//! Lazy views of lists, maps and arrays, and of fields that hold any number of symbols.
//!
//! A view's bytes have been checked or were made by a [`Writer`], so walking it cannot fail.

use std::fmt;

use super::composite::Decode;
use super::format::{ARRAY8, LIST0, LIST8, MAP8, NULL};
use super::reader::Reader;
use super::writer::put_counted;
use super::{Data, DecodeError, Encode, Symbol, Value, Writer};

/// Walks the values of a list or an array.
#[derive(Debug, Clone, Default)]
pub struct Items<'a> {
    left: usize,
    /// The one constructor of an array's elements.
    shared: Option<&'a [u8]>,
    reader: Reader<'a>,
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        self.left = self.left.checked_sub(1)?;
        match self.shared {
            Some(constructor) => Value::split_element(constructor, &mut self.reader).ok(),
            None => Value::split(&mut self.reader).ok(),
        }
    }
}

/// Values of any types.
#[derive(Clone, Copy, Default)]
pub struct List<'a> {
    pub(super) len: usize,
    pub(super) bytes: &'a [u8],
}

impl<'a> List<'a> {
    pub const EMPTY: Self = Self { len: 0, bytes: &[] };

    /// A list of what `items` writes, kept at the end of `scratch`.
    pub fn build(scratch: &'a mut Vec<u8>, items: impl FnOnce(&mut Writer<'_>)) -> Self {
        let start = scratch.len();
        let mut writer = Writer::new(scratch);
        items(&mut writer);
        Self { len: writer.count(), bytes: &scratch[start..] }
    }

    pub const fn len(self) -> usize {
        self.len
    }

    pub const fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn iter(self) -> Items<'a> {
        Items { left: self.len, shared: None, reader: Reader(self.bytes) }
    }
}

impl Encode for List<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        if self.is_empty() {
            out.push(LIST0)
        } else {
            put_counted(out, LIST8, self.len, self.bytes)
        }
    }
}

/// Keys and values, in the order in which they came.
///
/// Repeated keys are not looked for, since that cannot be done in linear time without memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Map<'a>(pub(super) List<'a>);

impl<'a> Map<'a> {
    pub const EMPTY: Self = Self(List::EMPTY);

    /// A map of what `entries` writes with [`Writer::entry`], kept at the end of `scratch`.
    pub fn build(scratch: &'a mut Vec<u8>, entries: impl FnOnce(&mut Writer<'_>)) -> Self {
        Self(List::build(scratch, entries))
    }

    /// The number of entries.
    pub const fn len(self) -> usize {
        self.0.len / 2
    }

    pub const fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> + Clone {
        let mut items = self.0.iter();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    /// The entries whose keys are strings or symbols.
    #[inline]
    pub fn named(self) -> impl Iterator<Item = (&'a str, Value<'a>)> + Clone {
        self.iter().filter_map(|(key, value)| Some((key.as_str()?, value)))
    }

    /// The value of the first key that is the string or symbol `name`.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.named().find_map(|(key, value)| (key == name).then_some(value))
    }
}

impl Encode for Map<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_counted(out, MAP8, self.0.len, self.0.bytes);
    }

    #[inline]
    fn is_absent(&self) -> bool {
        self.is_empty()
    }
}

impl<'a> Decode<'a> for Map<'a> {
    const ABSENT: Option<Self> = Some(Self::EMPTY);

    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Self::of(Value::decode(reader)?)
    }
}

impl<'a> Map<'a> {
    /// The map that `value` must be, where a null stands for an empty one.
    pub(super) fn of(value: Value<'a>) -> Result<Self, DecodeError> {
        match value.data() {
            Data::Map(map) => Ok(map),
            Data::Null => Ok(Self::EMPTY),
            _ => Err(wrong_type(value)),
        }
    }
}

impl fmt::Debug for Map<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// Values of one type.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    pub(super) len: usize,
    /// The constructor, and then the data of each element.
    pub(super) bytes: &'a [u8],
}

impl<'a> Array<'a> {
    pub const fn len(self) -> usize {
        self.len
    }

    pub const fn is_empty(self) -> bool {
        self.len == 0
    }

    pub fn iter(self) -> Items<'a> {
        let mut reader = Reader(self.bytes);
        let left = reader.constructor().map_or(0, |_| self.len);
        Items { left, shared: Some(reader.since(Reader(self.bytes))), reader }
    }
}

impl Encode for Array<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_counted(out, ARRAY8, self.len, self.bytes);
    }
}

/// A `multiple` field of symbols (section 1.4): none, one, or an array.
#[derive(Clone, Copy, Default)]
pub struct Symbols<'a> {
    /// Only one of the two is ever in use: this when decoded, the slice when made by hand.
    encoded: Option<Value<'a>>,
    names: &'a [&'a str],
}

impl<'a> Symbols<'a> {
    pub const EMPTY: Self = Self::new(&[]);

    pub const fn new(names: &'a [&'a str]) -> Self {
        Self { encoded: None, names }
    }

    pub fn iter(self) -> impl Iterator<Item = &'a str> + Clone {
        let (one, many) = match self.encoded.map(Value::data) {
            Some(Data::Array(array)) => (None, array.iter()),
            _ => (self.encoded, Items::default()),
        };
        self.names.iter().copied().chain(one.into_iter().chain(many).filter_map(Value::as_str))
    }

    pub fn is_empty(self) -> bool {
        self.iter().next().is_none()
    }

    pub fn contains(self, name: &str) -> bool {
        self.iter().any(|symbol| symbol == name)
    }
}

impl Encode for Symbols<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        Writer::new(out).array(self.iter().map(Symbol));
    }

    fn is_absent(&self) -> bool {
        self.is_empty()
    }
}

impl<'a> Decode<'a> for Symbols<'a> {
    const ABSENT: Option<Self> = Some(Self::EMPTY);

    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let value = Value::decode(reader)?;
        let first = match value.data() {
            Data::Array(array) => array.iter().next(),
            _ => Some(value),
        };
        match first {
            Some(first) if first.as_str().is_none() => Err(wrong_type(first)),
            _ => Ok(Self { encoded: Some(value), names: &[] }),
        }
    }
}

pub(super) fn wrong_type(value: Value<'_>) -> DecodeError {
    DecodeError::WrongType(value.raw_parts().0.first().copied().unwrap_or(NULL))
}

macro_rules! compare_and_show_by_items {
    ($($view:ident),*) => {$(
        impl PartialEq for $view<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.iter().eq(other.iter())
            }
        }

        impl fmt::Debug for $view<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_list().entries(self.iter()).finish()
            }
        }
    )*};
}

compare_and_show_by_items!(List, Array, Symbols);
