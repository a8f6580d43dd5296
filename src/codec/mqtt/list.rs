//! The lists that end SUBSCRIBE, UNSUBSCRIBE and their acknowledgements.
//!
//! One type serves the decoder, which has bytes, and the encoder, which has a slice of values.

use std::fmt;

use super::wire::Reader;
use super::{DecodeError, PacketType};

/// What a list can hold. Rules that depend on the version are checked by the packet's decoder.
pub trait Item<'a>: Copy {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
}

/// A borrowed list. Make one from a slice or an array with `into()`.
#[derive(Clone, Copy)]
pub struct List<'a, T> {
    /// Checked bytes from the wire. Only one of the two fields is ever in use.
    encoded: &'a [u8],
    values: &'a [T],
    len: usize,
}

impl<'a, T: Item<'a>> List<'a, T> {
    pub const EMPTY: Self = Self { encoded: &[], values: &[], len: 0 };

    pub const fn len(&self) -> usize {
        self.len
    }

    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = T> + Clone + use<'a, T> {
        let mut reader = Reader(self.encoded);
        self.values.iter().copied().chain(std::iter::from_fn(move || T::read(&mut reader).ok()))
    }

    /// Takes the rest of the packet as one or more items that each pass `check`.
    pub(super) fn read(
        reader: &mut Reader<'a>,
        packet: PacketType,
        check: impl Fn(T) -> Result<(), DecodeError>,
    ) -> Result<Self, DecodeError> {
        let encoded = reader.0;
        let mut len = 0;
        while !reader.is_empty() {
            check(T::read(reader)?)?;
            len += 1;
        }
        // MQTT-3.8.3-2, MQTT-3.10.3-2
        if len == 0 {
            return Err(DecodeError::EmptyList(packet));
        }
        Ok(Self { encoded, values: &[], len })
    }
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self { encoded: &[], values, len: values.len() }
    }
}

impl<'a, T, const N: usize> From<&'a [T; N]> for List<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Item<'a> + PartialEq> PartialEq for List<'a, T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<'a, T: Item<'a> + Eq> Eq for List<'a, T> {}

impl<'a, T: Item<'a> + fmt::Debug> fmt::Debug for List<'a, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
