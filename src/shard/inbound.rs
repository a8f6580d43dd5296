//! Bytes that a socket has given and its connection has not yet handled.
//!
//! Mostly there are none: whole frames are handled in the driver's buffer.

use crate::buffer::{Pool, SHARE_FROM};

/// A frame's declared length is believed up to this many times the bytes that have come.
const TRUST: usize = 8;
const MOST_SPARES: usize = 256;

/// Why the bytes are still here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// They are too few to tell the length of their frame.
    Header,
    /// They begin a frame of this length.
    Body(usize),
    /// The connection could not take more frames.
    Turn,
}

/// A connection has one only while there are such bytes.
#[derive(Debug)]
pub(super) struct Inbound {
    buffer: Vec<u8>,
    start: usize,
    pub wait: Wait,
}

/// Emptied ones. Under load most receives end within a frame, and that should not allocate.
#[derive(Debug, Default)]
#[expect(clippy::vec_box, reason = "the boxes are what is kept")]
pub(super) struct Spares(Vec<Box<Inbound>>);

impl Inbound {
    #[inline]
    pub fn of(bytes: &[u8], wait: Wait, pool: &mut Pool, spares: &mut Spares) -> Option<Box<Self>> {
        (!bytes.is_empty()).then(|| {
            let new = || Box::new(Self { buffer: Vec::new(), start: 0, wait });
            let mut inbound = spares.0.pop().unwrap_or_else(new);
            (inbound.start, inbound.wait) = (0, wait);

            inbound.extend(bytes, pool);
            inbound
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn len(&self) -> usize {
        self.buffer.len() - self.start
    }

    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// How many more bytes to take before looking at a partial frame again.
    pub fn missing(&self) -> Option<usize> {
        match self.wait {
            Wait::Header => Some(1),
            Wait::Body(len) => Some(len - self.len()),
            Wait::Turn => None,
        }
    }

    pub fn extend(&mut self, bytes: &[u8], pool: &mut Pool) {
        let len = self.len() + bytes.len();
        match self.wait {
            _ if bytes.is_empty() => {}
            // A large frame gets a buffer of its own, which its deliveries can then share.
            Wait::Body(frame) if frame >= SHARE_FROM => {
                let capacity = frame.min(TRUST * len);
                if self.start > 0 || self.buffer.capacity() > frame {
                    let mut own = Vec::with_capacity(capacity);
                    own.extend_from_slice(self.bytes());
                    pool.give(std::mem::replace(&mut self.buffer, own));
                    self.start = 0;
                } else if self.buffer.capacity() < len {
                    self.buffer.reserve_exact(capacity - self.buffer.len());
                }
            }
            _ if self.buffer.capacity() == 0 => self.buffer = pool.take(),
            _ if self.start > self.len() => {
                drop(self.buffer.drain(..std::mem::take(&mut self.start)))
            }
            _ => {}
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// The buffer itself, if it is exactly one large frame.
    pub fn take_large_frame(&mut self) -> Option<Vec<u8>> {
        let len = self.buffer.len();
        let is_exact =
            self.start == 0 && self.wait == Wait::Body(len) && self.buffer.capacity() == len;
        (is_exact && len >= SHARE_FROM).then(|| std::mem::take(&mut self.buffer))
    }

    /// Returns what is left.
    pub fn consume(
        mut self: Box<Self>,
        len: usize,
        wait: Wait,
        pool: &mut Pool,
        spares: &mut Spares,
    ) -> Option<Box<Self>> {
        (self.start, self.wait) = (self.start + len, wait);
        if self.len() > 0 {
            return Some(self);
        }
        pool.give(std::mem::take(&mut self.buffer));
        if spares.0.len() < MOST_SPARES {
            spares.0.push(self);
        }
        None
    }
}
