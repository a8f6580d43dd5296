//! Reading bytes that nobody has vouched for: a cursor, and the check of a whole value.
//!
//! A value is checked once, all the way down, before any view of it is handed out. Two limits keep
//! a later walk in proportion to the input: one on depth, and one on elements that take no bytes.

use super::format::{self, DESCRIBED};
use super::{Data, DecodeError};

/// How many lists, maps, arrays and descriptors may enclose a value.
pub const MAX_DEPTH: usize = 64;

/// An array of nulls, say, has a count but no data. An input may hold one such element for each of
/// its bytes, and this many more.
const SPARE_EMPTY_ELEMENTS: usize = 4096;

/// Bytes that have not been read yet.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn finish(self) -> Result<(), DecodeError> {
        if self.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    /// What has been read since `earlier` was copied from this reader.
    #[inline]
    pub(super) fn since(&self, earlier: Self) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..len).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub(super) fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    /// Reads the next byte only if it is `code`.
    #[inline]
    pub(super) fn eat(&mut self, code: u8) -> bool {
        let found = self.0.first() == Some(&code);
        if found {
            self.0 = &self.0[1..];
        }
        found
    }

    /// A size or a count, in the width that `code` gives it.
    #[inline]
    fn number(&mut self, code: u8) -> Result<usize, DecodeError> {
        if code & format::WIDE == 0 {
            self.u8().map(usize::from)
        } else {
            Ok(u32::from_be_bytes(self.array()?) as usize)
        }
    }

    /// A size, and then that many bytes.
    #[inline]
    pub(super) fn sized(&mut self, code: u8) -> Result<&'a [u8], DecodeError> {
        let size = self.number(code)?;
        self.take(size)
    }

    #[inline]
    pub(super) fn text(&mut self, code: u8) -> Result<&'a str, DecodeError> {
        simdutf8::basic::from_utf8(self.sized(code)?).map_err(|_| DecodeError::InvalidText)
    }

    /// The count of a list, map or array, which is not yet to be believed, and the bytes after it.
    #[inline]
    pub(super) fn counted(&mut self, code: u8) -> Result<(usize, &'a [u8]), DecodeError> {
        let mut inner = Self(self.sized(code)?);
        Ok((inner.number(code)?, inner.0))
    }

    /// Steps over the data of one value without looking inside it.
    #[inline]
    pub(super) fn skip(&mut self, code: u8) -> Result<(), DecodeError> {
        match format::fixed_width(code) {
            Some(width) => self.take(width),
            None => self.sized(code),
        }
        .map(drop)
    }

    /// Steps over a constructor, descriptors and all, and gives its format code.
    #[inline]
    pub(super) fn constructor(&mut self) -> Result<u8, DecodeError> {
        while self.eat(DESCRIBED) {
            let code = self.u8()?;
            self.skip(code)?;
        }
        self.u8()
    }
}

/// Checks values, all of which draw on one allowance of elements that take no bytes.
pub(super) struct Checker {
    empty_elements: usize,
}

impl Checker {
    #[inline]
    pub(super) fn new(input: Reader<'_>) -> Self {
        Self { empty_elements: input.0.len() + SPARE_EMPTY_ELEMENTS }
    }

    /// Reads past `count` values. Each takes a byte at least, so a false count fails early.
    pub(super) fn values(
        &mut self,
        reader: &mut Reader<'_>,
        count: usize,
        depth: usize,
    ) -> Result<(), DecodeError> {
        for _ in 0..count {
            let (code, depth) = check_constructor(reader, depth)?;
            self.data(reader, code, depth)?;
        }
        Ok(())
    }

    fn data(&mut self, reader: &mut Reader<'_>, code: u8, depth: usize) -> Result<(), DecodeError> {
        let (count, bytes) = match Data::read(code, reader)? {
            Data::List(list) => (list.len, list.bytes),
            Data::Map(map) => (map.0.len, map.0.bytes),
            Data::Array(array) => return self.elements(array.len, array.bytes, deeper(depth)?),
            _ => return Ok(()),
        };
        let mut items = Reader(bytes);
        self.values(&mut items, count, deeper(depth)?)?;
        items.finish()
    }

    fn elements(&mut self, count: usize, bytes: &[u8], depth: usize) -> Result<(), DecodeError> {
        // Some encoders leave the constructor out of an array that has no elements.
        if count == 0 && bytes.is_empty() {
            return Ok(());
        }
        let mut elements = Reader(bytes);
        let (code, depth) = check_constructor(&mut elements, depth)?;
        let mut distinct = count;
        if format::fixed_width(code) == Some(0) {
            let left = self.empty_elements.checked_sub(count);
            self.empty_elements = left.ok_or(DecodeError::TooManyElements)?;
            distinct = count.min(1);
        }
        for _ in 0..distinct {
            self.data(&mut elements, code, depth)?;
        }
        elements.finish()
    }
}

/// Gives the format code, and the depth below the descriptors.
fn check_constructor(reader: &mut Reader<'_>, depth: usize) -> Result<(u8, usize), DecodeError> {
    let mut depth = depth;
    while reader.eat(DESCRIBED) {
        depth = deeper(depth)?;
        // Section 1.5 reserves all descriptors but symbols and ulongs. Other simple ones are let
        // through; a compound one would be walked again for every element of an array.
        let code = reader.u8()?;
        if code == DESCRIBED
            || matches!(Data::read(code, reader)?, Data::List(_) | Data::Map(_) | Data::Array(_))
        {
            return Err(DecodeError::UnknownDescriptor);
        }
    }
    Ok((reader.u8()?, depth))
}

fn deeper(depth: usize) -> Result<usize, DecodeError> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(DecodeError::TooDeep) }
}
