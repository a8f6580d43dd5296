//! Bytes on their way to a socket: encoded ones in a pooled buffer, large ones by reference.

use bytes::Bytes;

use super::{Pool, SHARE_FROM, Slice};

/// A run of bytes to send. It holds no memory while it is empty.
#[derive(Debug, Default)]
pub struct Outbox {
    encoded: Vec<u8>,
    spliced: Option<Box<Spliced>>,
}

#[derive(Debug, Default)]
struct Spliced {
    /// Shared bytes, each with the position in `encoded` that it is sent at, in order.
    parts: Vec<(usize, Bytes)>,
    len: usize,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.encoded.len() + self.spliced.as_ref().map_or(0, |spliced| spliced.len)
    }

    /// The memory that it holds, but for what it shares.
    pub fn capacity(&self) -> usize {
        let parts = self.spliced.as_ref().map_or(0, |spliced| spliced.parts.capacity());
        self.encoded.capacity() + parts * size_of::<(usize, Bytes)>()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn writer<'a>(&'a mut self, pool: &'a mut Pool) -> Writer<'a> {
        Writer { outbox: self, pool }
    }

    /// The whole of it as one slice, if nothing is spliced in.
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.spliced.is_none().then_some(&self.encoded)
    }

    /// Encoded and shared bytes by turns, in the order that they are sent. Some may be empty.
    pub fn pieces(&self) -> impl Iterator<Item = Slice<'_>> {
        let mut from = 0;
        let parts = self.spliced.as_ref().map_or(&[][..], |spliced| &spliced.parts);
        let last = parts.last().map_or(0, |(at, _)| *at);
        parts
            .iter()
            .flat_map(move |(at, shared)| {
                [self.encoded[std::mem::replace(&mut from, *at)..*at].into(), shared.into()]
            })
            .chain([self.encoded[last..].into()])
    }

    /// Its non-empty parts in the order that they are sent, without the first `skip` bytes.
    pub fn parts(&self, mut skip: usize) -> impl Iterator<Item = &[u8]> {
        self.pieces().map(Slice::bytes).filter_map(move |part| {
            let skipped = skip.min(part.len());
            skip -= skipped;
            (skipped < part.len()).then(|| &part[skipped..])
        })
    }

    pub fn recycle(self, pool: &mut Pool) {
        pool.give(self.encoded);
    }
}

impl From<Vec<u8>> for Outbox {
    fn from(encoded: Vec<u8>) -> Self {
        Self { encoded, ..Self::default() }
    }
}

/// Appends to an [`Outbox`], and borrows a buffer for it when the first byte is written.
#[derive(Debug)]
pub struct Writer<'a> {
    outbox: &'a mut Outbox,
    pool: &'a mut Pool,
}

impl Writer<'_> {
    /// The buffer for a codec to append to. What is in it already must stay where it is.
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        if self.outbox.encoded.capacity() == 0 {
            self.outbox.encoded = self.pool.take();
        }
        &mut self.outbox.encoded
    }

    /// Appends `payload`: by reference if it is large and shared, and as a copy otherwise.
    #[inline]
    pub fn payload(&mut self, payload: Slice<'_>) {
        if payload.len() >= SHARE_FROM && payload.is_shared() {
            let spliced = self.outbox.spliced.get_or_insert_default();
            spliced.len += payload.len();
            spliced.parts.push((self.outbox.encoded.len(), payload.to_shared()));
        } else {
            self.bytes().extend_from_slice(&payload);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_come_in_the_order_written_from_any_position() {
        let (mut outbox, mut pool) = (Outbox::default(), Pool::default());
        let large = Bytes::from(vec![7; SHARE_FROM]);
        let mut writer = outbox.writer(&mut pool);
        writer.bytes().extend(b"head");
        writer.payload((&large).into());
        writer.payload((&large).into());
        writer.payload(b"tail"[..].into());

        let whole = [&b"head"[..], &large, &large, b"tail"].concat();
        assert_eq!(outbox.len(), whole.len());
        assert_eq!(outbox.parts(0).nth(1).unwrap().as_ptr(), large.as_ptr());
        for skip in [0, 3, 4, 5, SHARE_FROM + 4, whole.len() - 1, whole.len()] {
            assert_eq!(outbox.parts(skip).collect::<Vec<_>>().concat(), whole[skip..]);
        }
    }
}
