//! One core's spare buffers, so that steady traffic allocates nothing and idle sockets hold nothing.

/// What a new buffer starts with.
const FIRST_CAPACITY: usize = 2 << 10;
/// A buffer that has grown past this is freed rather than kept.
const LARGEST_KEPT: usize = 2 << 20;
/// The most memory that spare buffers hold.
const MOST_KEPT: usize = 32 << 20;

/// A stack of empty buffers. The one used last comes first, since it is still in the cache.
#[derive(Debug)]
pub struct Pool {
    spare: Vec<Vec<u8>>,
    kept: usize,
    most_kept: usize,
}

impl Default for Pool {
    fn default() -> Self {
        Self::within(MOST_KEPT)
    }
}

impl Pool {
    /// One whose spare buffers hold no more than `memory`.
    pub fn within(memory: usize) -> Self {
        Self { spare: Vec::new(), kept: 0, most_kept: memory.min(MOST_KEPT) }
    }

    pub fn take(&mut self) -> Vec<u8> {
        let Some(buffer) = self.spare.pop() else { return Vec::with_capacity(FIRST_CAPACITY) };
        self.kept -= buffer.capacity();
        buffer
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        let capacity = buffer.capacity();
        if (1..=LARGEST_KEPT).contains(&capacity) && self.kept + capacity <= self.most_kept {
            buffer.clear();
            self.kept += capacity;
            self.spare.push(buffer);
        }
    }
}
