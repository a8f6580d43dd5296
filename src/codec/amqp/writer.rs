//! Writing values in their short encodings, straight into the caller's buffer.
//!
//! A list, map or array is begun in its one-byte form and patched when it ends; one that outgrew
//! that form is moved up to make room. Callers keep any one value under the format's 4 GiB.

use super::format::*;
use super::{Symbol, Timestamp, Uuid};

/// A format code, a one-byte size and a one-byte count.
const SHORT_HEAD: usize = 3;
/// A format code, a four-byte size and a four-byte count.
const WIDE_HEAD: usize = 9;

/// Something that is written as one AMQP value.
pub trait Encode {
    /// Appends the value, constructor and all.
    fn encode(&self, out: &mut Vec<u8>);

    /// Whether, as a field of a composite, it says no more than a null does.
    #[inline]
    fn is_absent(&self) -> bool {
        false
    }
}

/// A type that [`Writer::array`] can make an array of.
pub trait Element {
    /// A format code that fits every value of the type.
    const FORMAT: u8;

    /// Appends the value in that format, with no constructor.
    fn encode_data(&self, out: &mut Vec<u8>);
}

/// Appends values, and counts them for the list or map that they are in.
#[derive(Debug)]
pub struct Writer<'w> {
    out: &'w mut Vec<u8>,
    count: usize,
}

impl<'w> Writer<'w> {
    #[inline]
    pub fn new(out: &'w mut Vec<u8>) -> Self {
        Self { out, count: 0 }
    }

    /// How many values have been written.
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn value(&mut self, value: impl Encode) -> &mut Self {
        value.encode(self.out);
        self.count += 1;
        self
    }

    /// A key and its value.
    #[inline]
    pub fn entry(&mut self, key: impl Encode, value: impl Encode) -> &mut Self {
        self.value(key).value(value)
    }

    /// Describes the value that is written next.
    #[inline]
    pub fn described(&mut self, descriptor: impl Encode) -> &mut Self {
        self.out.push(DESCRIBED);
        descriptor.encode(self.out);
        self
    }

    /// A list of what `items` writes.
    #[inline]
    pub fn list(&mut self, items: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.compound(LIST8, items)
    }

    /// A map of what `entries` writes: a key, its value, and so on.
    #[inline]
    pub fn map(&mut self, entries: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.compound(MAP8, entries)
    }

    pub fn array<T: Element>(&mut self, elements: impl IntoIterator<Item = T>) -> &mut Self {
        self.compound(ARRAY8, |array| {
            array.out.push(T::FORMAT);
            for element in elements {
                element.encode_data(array.out);
                array.count += 1;
            }
        })
    }

    #[inline]
    fn compound(&mut self, code: u8, content: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        let start = begin_compound(self.out);
        let mut inner = Writer::new(self.out);
        content(&mut inner);
        let count = inner.count;
        debug_assert!(code != MAP8 || count.is_multiple_of(2), "a key has no value");
        end_compound(self.out, start, code, count);
        self.count += 1;
        self
    }
}

/// Leaves room for a short head, and gives where it starts.
#[inline]
pub(super) fn begin_compound(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; SHORT_HEAD]);
    out.len() - SHORT_HEAD
}

/// Fills in the head at `start`. `code` is that of the type's short form.
#[inline]
pub(super) fn end_compound(out: &mut Vec<u8>, start: usize, code: u8, count: usize) {
    let len = out.len() - start - SHORT_HEAD;
    if code == LIST8 && count == 0 {
        out.truncate(start);
        out.push(LIST0);
    } else if let Some(head) = short_head(code, count, len) {
        out[start..start + SHORT_HEAD].copy_from_slice(&head);
    } else {
        widen(out, start, wide_head(code, count, len));
    }
}

#[cold]
fn widen(out: &mut Vec<u8>, start: usize, head: [u8; WIDE_HEAD]) {
    let end = out.len();
    out.extend_from_slice(&[0; WIDE_HEAD - SHORT_HEAD]);
    out.copy_within(start + SHORT_HEAD..end, start + WIDE_HEAD);
    out[start..start + WIDE_HEAD].copy_from_slice(&head);
}

/// Appends a list, map or array whose content is already encoded.
pub(super) fn put_counted(out: &mut Vec<u8>, code: u8, count: usize, content: &[u8]) {
    match short_head(code, count, content.len()) {
        Some(head) => out.extend_from_slice(&head),
        None => out.extend_from_slice(&wide_head(code, count, content.len())),
    }
    out.extend_from_slice(content);
}

/// In both forms, the size takes in the count.
#[inline]
fn short_head(code: u8, count: usize, len: usize) -> Option<[u8; SHORT_HEAD]> {
    Some([code, u8::try_from(len + 1).ok()?, u8::try_from(count).ok()?])
}

fn wide_head(code: u8, count: usize, len: usize) -> [u8; WIDE_HEAD] {
    let mut head = [code | WIDE; WIDE_HEAD];
    head[1..5].copy_from_slice(&wide(len + 4));
    head[5..].copy_from_slice(&wide(count));
    head
}

#[inline]
pub(super) fn wide(size: usize) -> [u8; 4] {
    u32::try_from(size).expect("limits keep every value and frame under 4 GiB").to_be_bytes()
}

/// Appends the constructor and size of a binary, string or symbol. `code` is the short form's.
#[inline]
pub(super) fn put_size(out: &mut Vec<u8>, code: u8, len: usize) {
    if let Ok(len) = u8::try_from(len) {
        out.extend_from_slice(&[code, len]);
    } else {
        out.push(code | WIDE);
        out.extend_from_slice(&wide(len));
    }
}

/// Each row is a type, its full-width code and bytes, and any shorter encodings of some values.
macro_rules! fixed {
    ($($type:ty, $code:ident, |$v:ident| $bytes:expr $(, $small:pat => $short:expr)*;)*) => {$(
        impl Element for $type {
            const FORMAT: u8 = $code;

            #[inline]
            fn encode_data(&self, out: &mut Vec<u8>) {
                let $v = *self;
                out.extend_from_slice(&$bytes);
            }
        }

        impl Encode for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                let $v = *self;
                $(if let $small = $v {
                    return out.extend_from_slice(&$short);
                })*
                out.push($code);
                $v.encode_data(out);
            }
        }
    )*};
}

fixed! {
    bool, BOOLEAN, |v| [u8::from(v)], true => [TRUE], false => [FALSE];
    u8, UBYTE, |v| [v];
    u16, USHORT, |v| v.to_be_bytes();
    u32, UINT, |v| v.to_be_bytes(), 0 => [UINT0], 1..=255 => [SMALL_UINT, v as u8];
    u64, ULONG, |v| v.to_be_bytes(), 0 => [ULONG0], 1..=255 => [SMALL_ULONG, v as u8];
    i8, BYTE, |v| v.to_be_bytes();
    i16, SHORT, |v| v.to_be_bytes();
    i32, INT, |v| v.to_be_bytes(), -128..=127 => [SMALL_INT, v as u8];
    i64, LONG, |v| v.to_be_bytes(), -128..=127 => [SMALL_LONG, v as u8];
    f32, FLOAT, |v| v.to_be_bytes();
    f64, DOUBLE, |v| v.to_be_bytes();
    char, CHAR, |v| u32::from(v).to_be_bytes();
    Timestamp, TIMESTAMP, |v| v.0.to_be_bytes();
    Uuid, UUID, |v| v.0;
}

macro_rules! sized {
    ($($type:ty, $code:ident, |$v:ident| $bytes:expr;)*) => {$(
        impl Element for $type {
            const FORMAT: u8 = $code | WIDE;

            fn encode_data(&self, out: &mut Vec<u8>) {
                let $v = self;
                out.extend_from_slice(&wide($bytes.len()));
                out.extend_from_slice($bytes);
            }
        }

        impl Encode for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                let $v = self;
                put_size(out, $code, $bytes.len());
                out.extend_from_slice($bytes);
            }
        }
    )*};
}

sized! {
    [u8], BINARY8, |v| v;
    str, STRING8, |v| v.as_bytes();
    Symbol<'_>, SYMBOL8, |v| v.0.as_bytes();
}

impl<T: Element + ?Sized> Element for &T {
    const FORMAT: u8 = T::FORMAT;

    fn encode_data(&self, out: &mut Vec<u8>) {
        T::encode_data(self, out);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }

    #[inline]
    fn is_absent(&self) -> bool {
        T::is_absent(self)
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => out.push(NULL),
        }
    }

    #[inline]
    fn is_absent(&self) -> bool {
        self.is_none()
    }
}
