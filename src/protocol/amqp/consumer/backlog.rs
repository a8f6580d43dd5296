//! Messages that wait for a receiver's credit or window. The engine bounds a topic's by
//! [`Backlog::bytes`], and a queue's by the credit that it is given.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

use crate::buffer::{SHARE_FROM, Slice};
use crate::protocol::amqp::mapping::Encoded;
use crate::time::Timestamp;

/// An emptied backlog keeps up to this much memory, so that one that fills and empties with each
/// grant of credit does not allocate.
const RETAINED: usize = 256 << 10;

/// How a message is to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Handling {
    pub settled: bool,
    pub expires_at: Option<Timestamp>,
}

impl Handling {
    pub fn has_expired(self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|last| last < now)
    }
}

#[derive(Debug)]
struct Entry {
    handling: Handling,
    /// How many of the copied bytes come before `shared`, and how many after it.
    before: usize,
    shared: Bytes,
    after: usize,
}

#[derive(Debug, Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    /// All but the large payloads, end to end.
    copied: BytesMut,
    shared_len: usize,
    /// The most that `bytes` has been since memory was last given back.
    peak: usize,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.copied.len() + self.shared_len + self.len() * size_of::<Entry>()
    }

    pub fn memory(&self) -> usize {
        self.copied.capacity() + self.entries.capacity() * size_of::<Entry>()
    }

    pub fn push(&mut self, message: Encoded<'_>, handling: Handling) {
        let (small, shared) = if message.payload.len() < SHARE_FROM {
            (message.payload.bytes(), Bytes::new())
        } else {
            (&[][..], message.payload.to_shared())
        };
        for part in [message.head, small, message.footer] {
            self.copied.extend_from_slice(part);
        }
        self.shared_len += shared.len();
        let (before, after) = (message.head.len() + small.len(), message.footer.len());
        self.entries.push_back(Entry { handling, before, shared, after });
        self.peak = self.peak.max(self.bytes() - self.shared_len);
    }

    pub fn front(&self) -> Option<(Encoded<'_>, Handling)> {
        let entry = self.entries.front()?;
        let (head, footer) = self.copied[..entry.before + entry.after].split_at(entry.before);
        Some((Encoded { head, payload: Slice::from(&entry.shared), footer }, entry.handling))
    }

    pub fn pop(&mut self) {
        let Some(entry) = self.entries.pop_front() else { return };
        self.copied.advance(entry.before + entry.after);
        self.shared_len -= entry.shared.len();
        if self.is_empty() && self.peak > RETAINED {
            *self = Self::default();
        }
    }
}
