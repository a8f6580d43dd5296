//! The sizes that shape one core's storage. The simulator shrinks them, so that a few kilobytes of
//! traffic meet every roll, checkpoint and eviction.

#[derive(Clone, Debug)]
pub struct Sizes {
    /// A journal file is reserved at this size, and followed by another once it is full.
    pub journal_file: u64,
    /// A checkpoint starts when it would release this much journal, or flush this much memory.
    pub checkpoint: u64,
    /// A checkpoint copies a log's tail within the journal if it is smaller than this, since a
    /// sync and a padded block of its own would cost more.
    pub carried_tail: usize,
    /// A batch of this size goes straight to its segment, and not through the journal.
    pub direct_batch: usize,
    /// An extent ends, and an index entry begins, after this many bytes.
    pub extent: usize,
    /// A spool's segments close at this size.
    pub spool_segment: u64,
    /// A log's tail is written to its segment at this size.
    pub flush: usize,
    /// Extents kept in memory for readers.
    pub cache: usize,
    /// Keys that one pass of compaction maps.
    pub compaction_keys: usize,
    /// Records that compaction looks at in one turn.
    pub compaction_step: usize,
    /// The disk counts as full with less free than this, or than a tenth of its size if that is less.
    pub reserve: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            journal_file: 16 << 20,
            checkpoint: 64 << 20,
            carried_tail: 16 << 10,
            direct_batch: 256 << 10,
            extent: 512 << 10,
            spool_segment: 16 << 20,
            flush: 1 << 20,
            cache: 32 << 20,
            // As many as a hash table of 2^20 buckets takes.
            compaction_keys: 7 << 17,
            compaction_step: 256,
            reserve: 512 << 20,
        }
    }
}

impl Sizes {
    /// The usual sizes, or smaller ones that keep a core's storage to about `memory`.
    pub fn within(memory: usize) -> Self {
        /// What compaction's map takes for each key.
        const KEY_COST: usize = 40;
        let usual = Self::default();
        Self {
            cache: usual.cache.min(memory / 4),
            // The tails may grow to twice this.
            checkpoint: usual.checkpoint.min(memory as u64 / 4),
            compaction_keys: usual.compaction_keys.min(memory / 8 / KEY_COST),
            ..usual
        }
    }
}
