//! A growable buffer that direct I/O accepts.

use bytes::Bytes;

/// The unit of every write to disk: its position, its length and its address in memory.
pub const BLOCK: usize = 4096;

pub fn round_to_block(len: usize) -> usize {
    len.next_multiple_of(BLOCK)
}

/// Bytes that start on a block boundary in memory.
#[derive(Debug, Default)]
pub struct AlignedBuffer {
    memory: Vec<u8>,
    start: usize,
}

impl AlignedBuffer {
    pub fn with_capacity(capacity: usize) -> Self {
        let mut memory = Vec::<u8>::with_capacity(round_to_block(capacity) + BLOCK);
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK;
        memory.resize(start, 0);
        Self { memory, start }
    }

    pub fn len(&self) -> usize {
        self.memory.len() - self.start
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.memory.extend_from_slice(bytes);
    }

    /// Fills the last block with zeros.
    pub fn pad(&mut self) {
        let padding = round_to_block(self.len()) - self.len();
        self.reserve(padding);
        self.memory.resize(self.memory.len() + padding, 0);
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from(self.memory).slice(self.start..)
    }

    /// Grows by hand, since a `Vec` that moves itself would lose the alignment.
    fn reserve(&mut self, more: usize) {
        if self.memory.capacity() - self.memory.len() < more {
            let mut grown = Self::with_capacity((self.len() + more).max(2 * self.len()));
            grown.memory.extend_from_slice(&self.memory[self.start..]);
            *self = grown;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_aligned_as_it_grows() {
        let mut buffer = AlignedBuffer::default();
        (0..100).for_each(|byte| buffer.extend(&[byte; 1000]));
        buffer.pad();
        let bytes = buffer.freeze();
        assert_eq!((bytes.as_ptr().addr() % BLOCK, bytes.len()), (0, 25 * BLOCK));
        assert_eq!((bytes[0], bytes[99_999], bytes[100_000]), (0, 99, 0));
    }
}
