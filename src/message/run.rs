//! Small messages that one client sent one after the other on one topic, still as they came.
//!
//! A run is routed once, and a consumer that reads the same layout gets its bytes as they are. Any
//! other takes its [`messages`](Run::messages) one by one, so a run changes nothing but the cost.

use super::{Layout, Message, MessageId, Origin, Qos};
use crate::buffer::Slice;
use crate::time::Timestamp;

/// Where one message lies in its run's bytes. Each field ends where the next begins, or sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub start: u16,
    /// The two bytes that its sender numbered it with, if it is acknowledged.
    pub number: u16,
    pub native: u16,
    pub payload: u16,
    pub end: u16,
}

/// None of its messages is retained, or at QoS 2, or large enough to be shared.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    pub topic: &'a str,
    pub qos: Qos,
    /// The id of the first. The others count on from it.
    pub id: MessageId,
    pub received: Timestamp,
    pub publisher: &'a str,
    pub origin: Origin,
    /// `None` if its bytes mean something only on their own connection.
    pub layout: Option<Layout>,
    /// Some message has more than a payload.
    pub has_native: bool,
    pub wire: Slice<'a>,
    /// At least one, with nothing between them.
    pub parts: &'a [Part],
}

/// How a consumer takes a run, from the cheapest way to the dearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Its bytes as they are, but for their numbers.
    Verbatim,
    /// Each payload behind a head of the consumer's own.
    Reframed,
    /// Not as a run.
    Singly,
}

impl<'a> Run<'a> {
    /// The most bytes that one has.
    pub const LONGEST: usize = 32 << 10;

    #[inline]
    pub fn count(&self) -> usize {
        self.parts.len()
    }

    /// The length of its first `count` messages.
    #[inline]
    pub fn len_of(&self, count: usize) -> usize {
        usize::from(self.parts[count - 1].end - self.parts[0].start)
    }

    #[inline]
    pub fn bytes(&self) -> Slice<'a> {
        let start = usize::from(self.parts[0].start);
        self.wire.narrow(&self.wire.bytes()[start..start + self.len_of(self.count())])
    }

    #[inline]
    pub fn truncate(&mut self, count: usize) {
        self.parts = &self.parts[..count];
    }

    pub fn skip(&mut self, count: usize) {
        self.parts = &self.parts[count..];
        self.id.sequence += count as u64;
    }

    #[inline]
    pub fn native(&self, part: &Part) -> &'a [u8] {
        &self.wire.bytes()[part.native.into()..part.payload.into()]
    }

    #[inline]
    pub fn payload(&self, part: &Part) -> &'a [u8] {
        &self.wire.bytes()[part.payload.into()..part.end.into()]
    }

    #[inline]
    pub fn number(&self, part: &Part) -> u16 {
        let at = usize::from(part.number);
        u16::from_be_bytes([self.wire[at], self.wire[at + 1]])
    }

    /// Their payloads are never shared, or else one that is kept would hold on to the whole run.
    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'a>> {
        let Self { topic, qos, id, received, publisher, origin, .. } = *self;
        self.parts.iter().zip(id.sequence..).map(move |(part, sequence)| Message {
            topic,
            payload: self.payload(part).into(),
            qos,
            retain: false,
            id: MessageId { sequence, ..id },
            received,
            publisher,
            origin,
            native: self.native(part),
        })
    }
}
