//! One message on its way to many consumers: translated at most once, encoded once for each layout.

use std::cell::{Cell, OnceCell, RefCell};

use super::{Fields, Message};
use crate::time::Timestamp;

/// Reads a message's fields out of the form that its own protocol left them in.
pub type Describe = for<'a> fn(&Message<'a>) -> Fields<'a>;

/// When a message stops being worth delivering, with as little of it read as its protocol allows.
pub type Expiry = fn(&Delivery<'_>) -> Option<Timestamp>;

/// A way to lay a message out on the wire, less its payload and what differs for each consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Mqtt3,
    Mqtt3Acknowledged,
    Mqtt5,
    Mqtt5Acknowledged,
    Mqtt5Meta,
    Mqtt5MetaAcknowledged,
    Amqp,
    AmqpMeta,
}

const LAYOUTS: usize = Layout::AmqpMeta as usize + 1;

/// A buffer for each layout, reused from one message to the next.
#[derive(Debug, Default)]
pub struct Encodings {
    layouts: [Vec<u8>; LAYOUTS],
    scratch: RefCell<Vec<u8>>,
}

pub struct Delivery<'a> {
    pub message: &'a Message<'a>,
    describe: Describe,
    fields: OnceCell<Fields<'a>>,
    encodings: &'a mut Encodings,
    encoded: [bool; LAYOUTS],
    omitted: Cell<usize>,
}

impl<'a> Delivery<'a> {
    #[inline]
    pub fn new(message: &'a Message<'a>, describe: Describe, encodings: &'a mut Encodings) -> Self {
        Self {
            message,
            describe,
            fields: OnceCell::new(),
            encodings,
            encoded: [false; LAYOUTS],
            omitted: Cell::new(0),
        }
    }

    pub fn fields(&self) -> &Fields<'a> {
        self.fields.get_or_init(|| (self.describe)(self.message))
    }

    /// When the message stops being worth delivering. Most are known never to at a glance.
    #[inline]
    pub fn expires_at(&self) -> Option<Timestamp> {
        if self.message.native.is_empty() { None } else { self.fields().expires_at }
    }

    /// Counts fields that a translation had no way to carry.
    pub fn note_omitted(&self, count: usize) {
        self.omitted.set(self.omitted.get() + count);
    }

    /// How many fields were left out, over all the translations made so far.
    pub fn omitted(&self) -> usize {
        self.omitted.get()
    }

    /// Lends an empty buffer, for a part of an encoding whose length must be known first.
    #[inline]
    pub fn with_scratch(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut scratch = self.encodings.scratch.borrow_mut();
        scratch.clear();
        write(&mut scratch);
    }

    /// The message in `layout`. `encode` runs, on an empty buffer, only for the first consumer.
    #[inline]
    pub fn encoded(&mut self, layout: Layout, encode: impl FnOnce(&Self, &mut Vec<u8>)) -> &[u8] {
        let index = layout as usize;
        if !self.encoded[index] {
            let mut buffer = std::mem::take(&mut self.encodings.layouts[index]);
            buffer.clear();
            encode(self, &mut buffer);
            self.encodings.layouts[index] = buffer;
            self.encoded[index] = true;
        }
        &self.encodings.layouts[index]
    }
}
