//! Lets kafka-protocol decode hostile bytes in bounded memory.
//!
//! The crate reserves room for an array as soon as it has read the count, so a frame of twenty
//! bytes can ask for hundreds of gigabytes and abort the process. It reads every number through the
//! buffer that it is given, though, and [`Guard`] is a buffer that keeps two rules:
//!
//! 1. A message has at most [`MAX_FIELDS`] fields.
//! 2. The decoder is not shown an *outsize* number, one above both [`SMALL`] and the lesser of the
//!    bytes and the fields that are left, until that number is known not to be a count.
//!
//! So the decoded message takes at most a constant times the lesser of its length and `MAX_FIELDS`.
//!
//! The guard has no schema, and serves every message and version. It finds out what an outsize
//! number is by giving the decoder a harmless stand-in and watching what the decoder does next.
//!
//! In a flexible version, counts are varints. So are lengths, after which the decoder asks for
//! bytes, and tags, after which it reads a size and asks for exactly that many. Anything else after
//! a stand-in is refused, and one pass is enough.
//!
//! In a classic version, counts are `int32`s, and so are lengths and ordinary fields. A first pass
//! finds the lengths in the same way. If other outsize numbers remain, a second pass makes them
//! negative, which the decoder refuses in a count and accepts in a field. Only then does a third
//! pass show the true values. A field's value never steers decoding, so the passes keep in step up
//! to the first outsize count, where the second fails.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::DecodeError;

/// The most numbers and strings in one message: enough to fetch from 50,000 partitions at once.
pub const MAX_FIELDS: usize = 1 << 19;

/// The largest varint of one byte. A count up to this is harmless whatever follows it.
const SMALL: u8 = 0x7f;
const VARINT_MORE: u8 = 0x80;
const VARINT_MAX_LEN: usize = 5;
/// As a tag, this is one that no message defines; so is any outsize tag that it stands in for.
const VARINT_STAND_IN: u8 = SMALL;
/// Below -1, which means null.
const IMPOSSIBLE_COUNT: i32 = -2;

/// How a version of a message writes its counts and lengths (KIP-482).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Classic,
    Flexible,
}

/// Decodes a `T` from the start of `bytes`, and returns it with the number of bytes that it took.
pub fn decode<T: Decodable>(
    bytes: &Bytes,
    version: i16,
    encoding: Encoding,
) -> Result<(T, usize), DecodeError> {
    if encoding == Encoding::Flexible {
        return Guard::new(bytes, Pass::Flexible).run(version);
    }
    let mut first = Guard::new(bytes, Pass::FindLengths);
    let decoded = first.run(version)?;
    if first.outsize_seen == first.lengths.len() {
        return Ok(decoded);
    }
    drop(decoded);
    Guard::new(bytes, Pass::RuleOutCounts { lengths: &first.lengths }).run::<T>(version)?;
    Guard::new(bytes, Pass::Cleared).run(version)
}

#[derive(Clone, Copy, PartialEq)]
enum Pass<'a> {
    Flexible,
    FindLengths,
    RuleOutCounts { lengths: &'a [usize] },
    Cleared,
}

/// An outsize number for which the decoder was given a stand-in.
#[derive(Clone, Copy)]
struct Withheld {
    value: usize,
    shown: usize,
    /// The position just after the number.
    end: usize,
}

struct Guard<'a> {
    bytes: &'a Bytes,
    at: usize,
    fields_left: usize,
    pass: Pass<'a>,
    /// The number that the decoder has yet to show to be a length or a tag.
    withheld: Option<Withheld>,
    outsize_seen: usize,
    /// The position after each outsize `int32` that was a length, in order.
    lengths: Vec<usize>,
    /// The position after the last count that was made impossible.
    negated: Option<usize>,
}

impl<'a> Guard<'a> {
    fn new(bytes: &'a Bytes, pass: Pass<'a>) -> Self {
        Guard {
            bytes,
            at: 0,
            fields_left: MAX_FIELDS,
            pass,
            withheld: None,
            outsize_seen: 0,
            lengths: Vec::new(),
            negated: None,
        }
    }

    fn run<T: Decodable>(&mut self, version: i16) -> Result<(T, usize), DecodeError> {
        match T::decode(self, version) {
            _ if self.awaits_proof() => Err(DecodeError::CountTooLarge),
            Ok(message) => Ok((message, self.at)),
            Err(_) if self.negated == Some(self.at) => Err(DecodeError::CountTooLarge),
            Err(_) if self.fields_left == 0 => Err(DecodeError::TooManyFields),
            Err(error) => Err(DecodeError::Malformed(error.to_string())),
        }
    }

    /// Whether a varint is withheld. Only an `int32` can be an ordinary field.
    fn awaits_proof(&self) -> bool {
        self.pass == Pass::Flexible && self.withheld.is_some()
    }

    fn is_outsize(&self, value: usize) -> bool {
        value > usize::from(SMALL) && value > self.chunk().len().min(self.fields_left)
    }

    /// The varint at `at`, and the position after it. Like the decoder, stops after five bytes.
    fn varint_at(&self, at: usize) -> Option<(usize, usize)> {
        let mut value = 0u32;
        for (index, &byte) in self.bytes.get(at..)?.iter().enumerate() {
            value |= u32::from(byte & !VARINT_MORE) << (7 * index);
            if byte & VARINT_MORE == 0 || index + 1 == VARINT_MAX_LEN {
                return Some((value as usize, at + index + 1));
            }
        }
        None
    }

    /// The next byte of a flexible message, which the decoder reads as a boolean or within a varint.
    fn flexible_byte(&mut self, byte: u8) -> Option<u8> {
        let outsize = self.varint_at(self.at).filter(|&(value, _)| self.is_outsize(value));
        match (self.withheld, outsize) {
            (None, None) => {}
            (None, Some((value, end))) => {
                self.advance(end - self.at);
                self.withheld = Some(Withheld { value, shown: VARINT_STAND_IN.into(), end });
                return Some(VARINT_STAND_IN);
            }
            // If the withheld number is a tag, this is its size.
            (Some(tag), None) if self.at < self.varint_at(tag.end)?.1 => {}
            (Some(_), _) => return None,
        }
        self.advance(1);
        Some(byte)
    }

    /// What the decoder is told of the outsize `int32` that has just been read.
    fn classic_stand_in(&mut self, value: i32) -> i32 {
        match self.pass {
            Pass::FindLengths => {
                self.outsize_seen += 1;
                self.withheld = Some(Withheld { value: value as usize, shown: 0, end: self.at });
                0
            }
            Pass::RuleOutCounts { lengths } if lengths.binary_search(&self.at).is_err() => {
                self.negated = Some(self.at);
                IMPOSSIBLE_COUNT
            }
            Pass::RuleOutCounts { .. } | Pass::Cleared | Pass::Flexible => value,
        }
    }

    /// The true length of the bytes that the decoder asks for as `asked`.
    fn true_len(&mut self, asked: usize) -> Option<usize> {
        match self.withheld {
            Some(length) if length.end == self.at => {
                if self.pass == Pass::FindLengths {
                    self.lengths.push(self.at);
                }
                // A compact length is written plus one, and the size of a tagged field is not.
                length.value.checked_sub(length.shown.checked_sub(asked)?)
            }
            Some(tag) if self.awaits_proof() => {
                (self.varint_at(tag.end) == Some((asked, self.at))).then_some(asked)
            }
            _ => Some(asked),
        }
    }
}

impl Buf for Guard<'_> {
    /// Every read that is not overridden below checks this first, so zero here refuses it.
    fn remaining(&self) -> usize {
        if self.fields_left == 0 || self.awaits_proof() { 0 } else { self.chunk().len() }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    fn advance(&mut self, len: usize) {
        self.at += len;
        self.fields_left = self.fields_left.saturating_sub(1);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = match self.chunk().first() {
            Some(&byte) if self.fields_left > 0 && self.pass == Pass::Flexible => {
                self.flexible_byte(byte)
            }
            Some(&byte) if self.fields_left > 0 => {
                self.advance(1);
                Some(byte)
            }
            _ => None,
        };
        byte.ok_or(TryGetError { requested: 1, available: 0 })
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.try_get_u32()?.cast_signed();
        let outsize = usize::try_from(value).is_ok_and(|value| self.is_outsize(value));
        Ok(if outsize { self.classic_stand_in(value) } else { value })
    }
}

impl ByteBuf for Guard<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(self.at + range.start..self.at + range.end)
    }

    fn get_bytes(&mut self, len: usize) -> Bytes {
        let bytes = self.peek_bytes(0..len);
        self.advance(len);
        bytes
    }

    fn try_get_bytes(&mut self, asked: usize) -> Result<Bytes, NotEnoughBytesError> {
        let len = self.true_len(asked).ok_or(NotEnoughBytesError)?;
        if len > self.chunk().len() || self.fields_left == 0 {
            return Err(NotEnoughBytesError);
        }
        self.withheld = None;
        Ok(self.get_bytes(len))
    }
}
