//! The restricted types that fields of frames, termini and messages have (sections 2.8, 3.2, 3.5).

use std::fmt;

use super::composite::{Decode, restricted};
use super::reader::Reader;
use super::{Data, DecodeError, Encode, Symbol, Uuid};

/// One end's name for a link, within a session.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub u32);

/// A delivery id, transfer id or delivery count. These wrap (RFC 1982), so they have no `Ord`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Serial(pub u32);

impl Serial {
    #[inline]
    #[must_use]
    pub const fn plus(self, steps: u32) -> Self {
        Self(self.0.wrapping_add(steps))
    }

    #[inline]
    #[must_use]
    pub const fn next(self) -> Self {
        self.plus(1)
    }

    /// How many steps lead forward from `earlier` to this.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }

    /// Whether `other` is ahead by less than half the circle.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        other.since(self).cast_signed() > 0
    }

    /// Whether this is met on the way forward from `first` to `last`, both included.
    #[inline]
    pub const fn is_within(self, first: Self, last: Self) -> bool {
        self.since(first) <= last.since(first)
    }
}

macro_rules! numbers {
    ($($name:ident),*) => {$(
        impl<'a> Decode<'a> for $name {
            #[inline]
            fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                u32::decode(reader).map(Self)
            }
        }

        impl Encode for $name {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                self.0.encode(out);
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers!(Handle, Serial);

restricted! {
    /// Which end of a link a frame's sender is.
    Role: bool {
        #[default]
        Sender = false,
        Receiver = true,
    }
}

impl Role {
    /// The role of the other end.
    #[must_use]
    pub const fn opposite(self) -> Self {
        match self {
            Self::Sender => Self::Receiver,
            Self::Receiver => Self::Sender,
        }
    }
}

restricted! {
    /// Whether a sender's deliveries are settled as they are sent.
    SenderSettleMode: u8 {
        Unsettled = 0,
        Settled = 1,
        #[default]
        Mixed = 2,
    }
}

restricted! {
    /// Whether a receiver settles at once, or only after the sender has.
    ReceiverSettleMode: u8 {
        #[default]
        First = 0,
        Second = 1,
    }
}

restricted! {
    /// How much of a terminus outlives a restart.
    Durability: u32 {
        #[default]
        None = 0,
        Configuration = 1,
        UnsettledState = 2,
    }
}

restricted! {
    /// What starts a terminus's expiry timer.
    ExpiryPolicy: Symbol<'_> {
        LinkDetach = Symbol("link-detach"),
        #[default]
        SessionEnd = Symbol("session-end"),
        ConnectionClose = Symbol("connection-close"),
        Never = Symbol("never"),
    }
}

/// Whether a link takes messages from its node, or only reads them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DistributionMode<'a> {
    Move,
    Copy,
    /// A mode that the specification leaves to extensions.
    Other(&'a str),
}

impl<'a> DistributionMode<'a> {
    pub const fn name(self) -> &'a str {
        match self {
            Self::Move => "move",
            Self::Copy => "copy",
            Self::Other(name) => name,
        }
    }
}

impl<'a> Decode<'a> for DistributionMode<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let Symbol(name) = Symbol::decode(reader)?;
        let known = [Self::Move, Self::Copy].into_iter().find(|mode| mode.name() == name);
        Ok(known.unwrap_or(Self::Other(name)))
    }
}

impl Encode for DistributionMode<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        Symbol(self.name()).encode(out);
    }
}

/// A message id or a correlation id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MessageId<'a> {
    Ulong(u64),
    Uuid(Uuid),
    Binary(&'a [u8]),
    String(&'a str),
}

impl<'a> Decode<'a> for MessageId<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let code = reader.u8()?;
        match Data::read(code, reader)? {
            Data::Ulong(id) => Ok(Self::Ulong(id)),
            Data::Uuid(id) => Ok(Self::Uuid(id)),
            Data::Binary(id) => Ok(Self::Binary(id)),
            Data::String(id) | Data::Symbol(id) => Ok(Self::String(id)),
            _ => Err(DecodeError::WrongType(code)),
        }
    }
}

impl<'a> From<MessageId<'a>> for Data<'a> {
    fn from(id: MessageId<'a>) -> Self {
        match id {
            MessageId::Ulong(id) => Self::Ulong(id),
            MessageId::Uuid(id) => Self::Uuid(id),
            MessageId::Binary(id) => Self::Binary(id),
            MessageId::String(id) => Self::String(id),
        }
    }
}

impl Encode for MessageId<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        Data::from(*self).encode(out);
    }
}
