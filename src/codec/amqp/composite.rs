//! Composite types (section 1.4): described lists whose positions are named fields.
//!
//! `composite!` makes a struct, its decoder and its encoder from one table of fields, and `choice!`
//! an enum of composites. Fields are read straight from the bytes, in one pass. A field that is
//! null or left out takes its default; fields beyond the known ones are checked and ignored.

use super::format::*;
use super::reader::{Checker, Reader};
use super::writer::{begin_compound, end_compound};
use super::{DecodeError, Descriptor, Encode, Symbol, Timestamp, Value};

/// A type that a field can have.
pub(super) trait Decode<'a>: Sized {
    /// What a null means, if a field of this type may be one.
    const ABSENT: Option<Self> = None;

    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    const ABSENT: Option<Self> = Some(None);

    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        T::decode(reader).map(Some)
    }
}

impl<'a> Decode<'a> for Value<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Self::read(&mut Checker::new(*reader), reader)
    }
}

macro_rules! primitives {
    ($($type:ty, |$reader:ident, $code:ident| { $($format:pat => $read:expr,)+ })*) => {$(
        impl<'a> Decode<'a> for $type {
            #[inline]
            fn decode($reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                let $code = $reader.u8()?;
                match $code {
                    $($format => Ok($read),)+
                    _ => Err(DecodeError::WrongType($code)),
                }
            }
        }
    )*};
}

primitives! {
    bool, |r, code| {
        TRUE => true,
        FALSE => false,
        BOOLEAN => Some(r.u8()?).filter(|&byte| byte <= 1).ok_or(DecodeError::OutOfRange)? == 1,
    }
    u8, |r, code| { UBYTE => r.u8()?, }
    u16, |r, code| { USHORT => u16::from_be_bytes(r.array()?), }
    u32, |r, code| {
        UINT0 => 0,
        SMALL_UINT => r.u8()?.into(),
        UINT => u32::from_be_bytes(r.array()?),
    }
    u64, |r, code| {
        ULONG0 => 0,
        SMALL_ULONG => r.u8()?.into(),
        ULONG => u64::from_be_bytes(r.array()?),
    }
    Timestamp, |r, code| { TIMESTAMP => Timestamp(i64::from_be_bytes(r.array()?)), }
    &'a [u8], |r, code| { BINARY8 | BINARY32 => r.sized(code)?, }
    // A string where a symbol belongs, or the reverse, has only one possible meaning.
    &'a str, |r, code| { STRING8 | STRING32 | SYMBOL8 | SYMBOL32 => r.text(code)?, }
    Symbol<'a>, |r, code| { STRING8 | STRING32 | SYMBOL8 | SYMBOL32 => Symbol(r.text(code)?), }
}

/// A described list with named fields.
pub(super) trait Composite<'a>: Sized {
    const DESCRIPTOR: Descriptor;

    /// Reads the list that follows the descriptor.
    fn read_fields(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;

    #[inline]
    fn read_described(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        match Descriptor::read(reader)? {
            found if found == Self::DESCRIPTOR => Self::read_fields(reader),
            found => Err(DecodeError::Unexpected(found)),
        }
    }
}

/// The fields of a composite that have not been read yet.
pub(super) struct Fields<'a> {
    left: usize,
    reader: Reader<'a>,
}

impl<'a> Fields<'a> {
    #[inline]
    pub(super) fn open(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let (left, bytes) = match reader.u8()? {
            LIST0 => (0, &[][..]),
            code @ (LIST8 | LIST32) => reader.counted(code)?,
            code => return Err(DecodeError::WrongType(code)),
        };
        Ok(Self { left, reader: Reader(bytes) })
    }

    /// Steps to the next field, and gives whether there is a value to decode in it.
    #[inline]
    pub(super) fn advance(&mut self) -> bool {
        let Some(left) = self.left.checked_sub(1) else { return false };
        self.left = left;
        !self.reader.eat(NULL)
    }

    #[inline]
    pub(super) fn decode<T: Decode<'a>>(&mut self) -> Result<T, DecodeError> {
        T::decode(&mut self.reader)
    }

    #[inline]
    pub(super) fn finish(mut self) -> Result<(), DecodeError> {
        if self.left != 0 {
            Checker::new(self.reader).values(&mut self.reader, self.left, 1)?;
        }
        self.reader.finish()
    }
}

/// Writes the fields of a composite, without the nulls at its end.
pub(super) struct FieldWriter<'w> {
    out: &'w mut Vec<u8>,
    start: usize,
    written: usize,
    /// Nulls that are written only if a value comes after them.
    nulls: usize,
}

impl<'w> FieldWriter<'w> {
    #[inline]
    pub(super) fn open(descriptor: Descriptor, out: &'w mut Vec<u8>) -> Self {
        descriptor.write(out);
        Self { start: begin_compound(out), out, written: 0, nulls: 0 }
    }

    #[inline]
    pub(super) fn field(&mut self, value: &impl Encode, is_default: bool) {
        if is_default || value.is_absent() {
            self.nulls += 1;
            return;
        }
        for _ in 0..self.nulls {
            self.out.push(NULL);
        }
        value.encode(self.out);
        self.written += std::mem::take(&mut self.nulls) + 1;
    }

    #[inline]
    pub(super) fn finish(self) {
        end_compound(self.out, self.start, LIST8, self.written);
    }
}

/// Defines a composite with the [`Descriptor`] of the same name.
///
/// A field is mandatory unless it has a default, or its type has a [`Decode::ABSENT`]. `Default`
/// gives every field the specification's default, and a mandatory one that of its type.
macro_rules! composite {
    (@or $fallback:expr) => { $fallback };
    (@or $fallback:expr, $default:expr) => { $default };
    (
        $(#[$meta:meta])*
        $name:ident $(<$life:lifetime>)? {
            $($(#[$field_meta:meta])* $field:ident: $type:ty $(= $default:expr)?,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub struct $name $(<$life>)? {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::codec::amqp::composite::{Composite, Decode, FieldWriter, Fields};
            use $crate::codec::amqp::reader::Reader;
            use $crate::codec::amqp::{DecodeError, Descriptor, Encode};

            impl $(<$life>)? Default for $name $(<$life>)? {
                #[inline]
                fn default() -> Self {
                    Self { $($field: composite!(@or Default::default() $(, $default)?),)* }
                }
            }

            impl<'a> Composite<'a> for $name $(<$life>)? {
                const DESCRIPTOR: Descriptor = Descriptor::$name;

                #[inline]
                fn read_fields(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                    #[allow(unused_mut, reason = "a composite may have no fields")]
                    let mut fields = Fields::open(reader)?;
                    $(
                        let $field = if fields.advance() {
                            fields.decode()?
                        } else {
                            composite!(@or <$type as Decode<'a>>::ABSENT.ok_or(
                                DecodeError::MissingField(Self::DESCRIPTOR, stringify!($field))
                            )? $(, $default)?)
                        };
                    )*
                    fields.finish()?;
                    Ok(Self { $($field,)* })
                }
            }

            impl<'a> Decode<'a> for $name $(<$life>)? {
                #[inline]
                fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                    Self::read_described(reader)
                }
            }

            impl $(<$life>)? Encode for $name $(<$life>)? {
                #[inline]
                fn encode(&self, out: &mut Vec<u8>) {
                    #[allow(unused_mut, reason = "a composite may have no fields")]
                    let mut fields = FieldWriter::open(Descriptor::$name, out);
                    $(
                        let is_default = composite!(@or false $(, self.$field == $default)?);
                        fields.field(&self.$field, is_default);
                    )*
                    fields.finish();
                }
            }
        };
    };
}

/// Defines an enum of composites, told apart on the wire by their descriptors.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident { $($variant:ident($type:ty),)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "a box would be an allocation")]
        pub enum $name<'a> {
            $($variant($type),)+
        }

        const _: () = {
            use $crate::codec::amqp::composite::{Composite, Decode};
            use $crate::codec::amqp::reader::Reader;
            use $crate::codec::amqp::{DecodeError, Descriptor, Encode};

            impl<'a> $name<'a> {
                pub const fn descriptor(&self) -> Descriptor {
                    match self {
                        $(Self::$variant(_) => <$type>::DESCRIPTOR,)+
                    }
                }
            }

            impl<'a> Decode<'a> for $name<'a> {
                #[inline]
                fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                    match Descriptor::read(reader)? {
                        $(<$type>::DESCRIPTOR => <$type>::read_fields(reader).map(Self::$variant),)+
                        other => Err(DecodeError::Unexpected(other)),
                    }
                }
            }

            impl Encode for $name<'_> {
                fn encode(&self, out: &mut Vec<u8>) {
                    match self {
                        $(Self::$variant(inner) => inner.encode(out),)+
                    }
                }
            }

            $(impl<'a> From<$type> for $name<'a> {
                fn from(inner: $type) -> Self {
                    Self::$variant(inner)
                }
            })+
        };
    };
}

/// Defines an enum whose variants stand for some of the values of a primitive type.
macro_rules! restricted {
    (
        $(#[$meta:meta])*
        $name:ident: $base:ty { $($(#[$variant_meta:meta])* $variant:ident = $value:expr,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        const _: () = {
            use $crate::codec::amqp::composite::Decode;
            use $crate::codec::amqp::reader::Reader;
            use $crate::codec::amqp::{DecodeError, Encode};

            impl<'a> Decode<'a> for $name {
                #[inline]
                fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                    let found = <$base>::decode(reader)?;
                    [$(($value, Self::$variant)),+]
                        .into_iter()
                        .find_map(|(value, variant)| (value == found).then_some(variant))
                        .ok_or(DecodeError::OutOfRange)
                }
            }

            impl Encode for $name {
                #[inline]
                fn encode(&self, out: &mut Vec<u8>) {
                    match self {
                        $(Self::$variant => <$base>::encode(&$value, out),)+
                    }
                }
            }
        };
    };
}

pub(super) use {choice, composite, restricted};
