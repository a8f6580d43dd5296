//! What a message says beside its topic and payload, in no protocol's form.
//!
//! Everything here is the publisher's own. What the broker supplies is in the `Message`.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Origin, Value};
use crate::time::Timestamp;

/// The most headers that cross from one protocol to another. Each takes ten times the memory here
/// that it can take on the wire.
pub const MAX_HEADERS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: Cow<'a, str>,
    pub value: Value<'a>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields<'a> {
    /// In order, with their duplicates.
    pub headers: SmallVec<[Header<'a>; 8]>,
    pub id: Option<Value<'a>>,
    /// The publisher's key, which picks the partition of a stream.
    pub key: Option<Cow<'a, [u8]>>,
    /// The publisher's timestamp.
    pub timestamp: Option<Timestamp>,
    pub content_type: Option<Cow<'a, str>>,
    /// The publisher says that the payload is UTF-8.
    pub utf8: bool,
    /// The empty payload stands for no value at all, as in a tombstone.
    pub null: bool,
    pub correlation: Option<Value<'a>>,
    /// A valid topic, which may begin with `$queue/` or `$stream/`.
    pub reply_to: Option<Cow<'a, str>>,
    pub expires_at: Option<Timestamp>,
    /// Whether it should outlive a restart, if its protocol says so apart from its QoS.
    pub durable: Option<bool>,
    /// Its protocol has a subject, which the publisher left empty. Otherwise the topic is the
    /// subject, unless a header carries another.
    pub no_subject: bool,
    /// The publisher's protocol, if the message is read from a stream that made a record of it.
    pub collected_from: Option<Origin>,
    /// The publisher's protocol would not get the same message back from these fields.
    pub is_inexact: bool,
    /// How many things the publisher sent that have no place here.
    pub omitted: usize,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn push(&mut self, name: impl Into<Cow<'a, str>>, value: Value<'a>) {
        if self.headers.len() < MAX_HEADERS {
            self.headers.push(Header { name: name.into(), value });
        } else {
            self.omitted += 1;
        }
    }

    /// Removes the last header called `name`, if `read` makes sense of it. One that makes no sense
    /// stays an ordinary header, and so is not lost.
    pub fn take<T>(&mut self, name: &str, read: impl FnOnce(&Value<'a>) -> Option<T>) -> Option<T> {
        let index = self.headers.iter().rposition(|header| header.name == name)?;
        let taken = read(&self.headers[index].value)?;
        self.headers.remove(index);
        Some(taken)
    }

    /// How many fields a consumer misses if it gets only the topic and the payload.
    pub fn count(&self) -> usize {
        let present = [
            self.id.is_some(),
            self.key.is_some(),
            self.timestamp.is_some(),
            self.content_type.is_some(),
            self.utf8,
            self.null,
            self.correlation.is_some(),
            self.reply_to.is_some(),
            self.expires_at.is_some(),
        ];
        self.headers.len() + self.omitted + present.into_iter().filter(|&is| is).count()
    }
}
