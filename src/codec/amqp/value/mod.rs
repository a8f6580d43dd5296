//! The type system (part 1): [`Value`], a checked view of encoded bytes, and [`Data`], what they
//! mean. Nothing inside a list, map or array is decoded until it is asked for.

#[cfg(test)]
mod tests;

use std::fmt;

use super::format::*;
use super::reader::{Checker, Reader};
use super::{Array, DecodeError, Encode, List, Map, Writer};

/// A name from a constrained domain. The specification wants ASCII; any UTF-8 is let through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Symbol<'a>(pub &'a str);

/// Milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

/// A universally unique identifier, in network order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Uuid(pub [u8; 16]);

/// One encoded value of any type. Two are equal if they mean the same, however they are encoded.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    constructor: &'a [u8],
    /// Begins with the constructor, unless the value is an element of an array.
    bytes: &'a [u8],
    data_at: usize,
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self { constructor: &[NULL], bytes: &[NULL], data_at: 1 };

    /// Checks the value at the start of `bytes`, and gives it with the bytes that follow.
    pub fn parse(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let mut reader = Reader(bytes);
        let value = Self::read(&mut Checker::new(reader), &mut reader)?;
        Ok((value, reader.0))
    }

    pub(super) fn read(
        checker: &mut Checker,
        reader: &mut Reader<'a>,
    ) -> Result<Self, DecodeError> {
        checker.values(&mut { *reader }, 1, 0)?;
        Self::split(reader)
    }

    /// Takes the next of some values that have been checked.
    #[inline]
    pub(super) fn split(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let start = *reader;
        let code = reader.constructor()?;
        let constructor = reader.since(start);
        reader.skip(code)?;
        Ok(Self { constructor, bytes: reader.since(start), data_at: constructor.len() })
    }

    /// Takes the next element of an array that has been checked.
    #[inline]
    pub(super) fn split_element(
        constructor: &'a [u8],
        reader: &mut Reader<'a>,
    ) -> Result<Self, DecodeError> {
        let start = *reader;
        reader.skip(*constructor.last().ok_or(DecodeError::Truncated)?)?;
        Ok(Self { constructor, bytes: reader.since(start), data_at: 0 })
    }

    /// The value's encoding. An element of an array has none of its own: see [`Self::raw_parts`].
    #[inline]
    pub fn raw(self) -> Option<&'a [u8]> {
        (self.data_at != 0).then_some(self.bytes)
    }

    /// The constructor and the data, which together encode the value.
    #[inline]
    pub fn raw_parts(self) -> (&'a [u8], &'a [u8]) {
        (self.constructor, &self.bytes[self.data_at..])
    }

    /// What the value is.
    #[inline]
    pub fn data(self) -> Data<'a> {
        // Only bytes that a `Writer` was misled into making can fail here.
        self.try_data().unwrap_or(Data::Null)
    }

    #[inline]
    fn try_data(self) -> Result<Data<'a>, DecodeError> {
        let mut constructor = Reader(self.constructor);
        let code = constructor.u8()?;
        if code != DESCRIBED {
            return Data::read(code, &mut Reader(self.raw_parts().1));
        }
        let descriptor = Self::split(&mut constructor)?;
        let cut = self.data_at.saturating_sub(constructor.0.len());
        let (bytes, data_at) = (&self.bytes[cut..], self.data_at - cut);
        Ok(Data::Described(descriptor, Self { constructor: constructor.0, bytes, data_at }))
    }

    pub fn is_null(self) -> bool {
        self.constructor == [NULL]
    }

    /// The text of a string or a symbol.
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        match self.data() {
            Data::String(text) | Data::Symbol(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_bool(self) -> Option<bool> {
        match self.data() {
            Data::Bool(value) => Some(value),
            _ => None,
        }
    }

    /// An integer of any width or sign, if it fits.
    pub fn as_i64(self) -> Option<i64> {
        match self.data() {
            Data::Ubyte(n) => Some(n.into()),
            Data::Ushort(n) => Some(n.into()),
            Data::Uint(n) => Some(n.into()),
            Data::Ulong(n) => n.try_into().ok(),
            Data::Byte(n) => Some(n.into()),
            Data::Short(n) => Some(n.into()),
            Data::Int(n) => Some(n.into()),
            Data::Long(n) => Some(n),
            _ => None,
        }
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        // Comparing the bytes first also makes a NaN equal to itself.
        self.raw_parts() == other.raw_parts() || self.data() == other.data()
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.data().fmt(f)
    }
}

/// Writes the bytes that the value came in.
impl Encode for Value<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let (constructor, data) = self.raw_parts();
        out.extend_from_slice(constructor);
        out.extend_from_slice(data);
    }
}

/// A value by its type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Data<'a> {
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// IEEE 754 binary integer decimal, in network order, as are the wider two.
    Decimal32([u8; 4]),
    Decimal64([u8; 8]),
    Decimal128([u8; 16]),
    Char(char),
    Timestamp(Timestamp),
    Uuid(Uuid),
    Binary(&'a [u8]),
    String(&'a str),
    Symbol(&'a str),
    List(List<'a>),
    Map(Map<'a>),
    Array(Array<'a>),
    /// A descriptor, and the value that it describes.
    Described(Value<'a>, Value<'a>),
}

impl<'a> Data<'a> {
    /// Reads the data that follows format code `code`. What is inside a compound is not checked.
    pub(super) fn read(code: u8, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match code {
            NULL => Self::Null,
            TRUE => Self::Bool(true),
            FALSE => Self::Bool(false),
            BOOLEAN => match reader.u8()? {
                byte @ (0 | 1) => Self::Bool(byte == 1),
                _ => return Err(DecodeError::OutOfRange),
            },
            UBYTE => Self::Ubyte(reader.u8()?),
            USHORT => Self::Ushort(u16::from_be_bytes(reader.array()?)),
            UINT0 => Self::Uint(0),
            SMALL_UINT => Self::Uint(reader.u8()?.into()),
            UINT => Self::Uint(u32::from_be_bytes(reader.array()?)),
            ULONG0 => Self::Ulong(0),
            SMALL_ULONG => Self::Ulong(reader.u8()?.into()),
            ULONG => Self::Ulong(u64::from_be_bytes(reader.array()?)),
            BYTE => Self::Byte(reader.u8()?.cast_signed()),
            SHORT => Self::Short(i16::from_be_bytes(reader.array()?)),
            SMALL_INT => Self::Int(reader.u8()?.cast_signed().into()),
            INT => Self::Int(i32::from_be_bytes(reader.array()?)),
            SMALL_LONG => Self::Long(reader.u8()?.cast_signed().into()),
            LONG => Self::Long(i64::from_be_bytes(reader.array()?)),
            FLOAT => Self::Float(f32::from_be_bytes(reader.array()?)),
            DOUBLE => Self::Double(f64::from_be_bytes(reader.array()?)),
            DECIMAL32 => Self::Decimal32(reader.array()?),
            DECIMAL64 => Self::Decimal64(reader.array()?),
            DECIMAL128 => Self::Decimal128(reader.array()?),
            CHAR => {
                let point = u32::from_be_bytes(reader.array()?);
                Self::Char(char::from_u32(point).ok_or(DecodeError::OutOfRange)?)
            }
            TIMESTAMP => Self::Timestamp(Timestamp(i64::from_be_bytes(reader.array()?))),
            UUID => Self::Uuid(Uuid(reader.array()?)),
            BINARY8 | BINARY32 => Self::Binary(reader.sized(code)?),
            STRING8 | STRING32 => Self::String(reader.text(code)?),
            SYMBOL8 | SYMBOL32 => Self::Symbol(reader.text(code)?),
            LIST0 => Self::List(List::EMPTY),
            LIST8 | LIST32 => {
                let (len, bytes) = reader.counted(code)?;
                Self::List(List { len, bytes })
            }
            MAP8 | MAP32 => match reader.counted(code)? {
                (len, bytes) if len.is_multiple_of(2) => Self::Map(Map(List { len, bytes })),
                _ => return Err(DecodeError::OddMap),
            },
            ARRAY8 | ARRAY32 => {
                let (len, bytes) = reader.counted(code)?;
                Self::Array(Array { len, bytes })
            }
            DESCRIBED => return Err(DecodeError::WrongType(code)),
            _ => return Err(DecodeError::UnknownFormat(code)),
        })
    }
}

impl Encode for Data<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut decimal = |code, bytes: &[u8]| {
            out.push(code);
            out.extend_from_slice(bytes);
        };
        match self {
            Self::Decimal32(bytes) => decimal(DECIMAL32, bytes),
            Self::Decimal64(bytes) => decimal(DECIMAL64, bytes),
            Self::Decimal128(bytes) => decimal(DECIMAL128, bytes),
            Self::Null => out.push(NULL),
            Self::Bool(value) => value.encode(out),
            Self::Ubyte(value) => value.encode(out),
            Self::Ushort(value) => value.encode(out),
            Self::Uint(value) => value.encode(out),
            Self::Ulong(value) => value.encode(out),
            Self::Byte(value) => value.encode(out),
            Self::Short(value) => value.encode(out),
            Self::Int(value) => value.encode(out),
            Self::Long(value) => value.encode(out),
            Self::Float(value) => value.encode(out),
            Self::Double(value) => value.encode(out),
            Self::Char(value) => value.encode(out),
            Self::Timestamp(value) => value.encode(out),
            Self::Uuid(value) => value.encode(out),
            Self::Binary(value) => value.encode(out),
            Self::String(value) => value.encode(out),
            Self::Symbol(value) => Symbol(value).encode(out),
            Self::List(value) => value.encode(out),
            Self::Map(value) => value.encode(out),
            Self::Array(value) => value.encode(out),
            Self::Described(descriptor, value) => {
                Writer::new(out).described(descriptor).value(value);
            }
        }
    }
}
