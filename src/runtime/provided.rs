//! The buffers that the kernel receives into. It picks one only when bytes come, so an idle socket
//! holds none; each goes back as soon as the shard has seen it.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::BufRingEntry;

use super::ring::Ring;

pub(super) const GROUP: u16 = 0;
const COUNT: u16 = 256;
/// The kernel takes them in turn, so a shard that had all of them out would never find one in the
/// cache. It starts with these, and doubles them whenever they run out.
const FIRST_COUNT: u16 = 16;
/// After so many turns that each needed under half of them, it halves them again.
const TURNS_TO_SHRINK: u8 = 32;
const SIZE: usize = crate::shard::LARGEST_RECEIVE;
/// The largest page of any architecture: the kernel wants its ring to start on one.
const PAGE: usize = 64 << 10;
const ENTRIES_LEN: usize = COUNT as usize * size_of::<BufRingEntry>();

/// The ring of entries, and then the buffers. It must outlive every receive.
pub(super) struct ProvidedBuffers {
    memory: NonNull<u8>,
    tail: u16,
    wanted: u16,
    /// Those that the kernel is not being given.
    withheld: Vec<u16>,
    used_in_turn: u16,
    slack_turns: u8,
}

impl ProvidedBuffers {
    const LAYOUT: Layout = match Layout::from_size_align(ENTRIES_LEN + COUNT as usize * SIZE, PAGE)
    {
        Ok(layout) => layout,
        Err(_) => panic!("the sizes are small and the alignment is a power of two"),
    };

    pub fn register(ring: &Ring) -> io::Result<Self> {
        // SAFETY: the layout is not empty. Only the entries are cleared, so that the buffers take
        // no memory until they are used.
        let mut buffers = unsafe {
            let memory =
                NonNull::new(alloc::alloc(Self::LAYOUT)).ok_or(io::ErrorKind::OutOfMemory)?;
            memory.write_bytes(0, ENTRIES_LEN);
            let withheld = (FIRST_COUNT..COUNT).rev().collect();
            Self { memory, tail: 0, wanted: FIRST_COUNT, withheld, used_in_turn: 0, slack_turns: 0 }
        };
        (0..FIRST_COUNT).for_each(|id| buffers.give_back(id));
        // SAFETY: the entries are aligned, and the driver cancels all receives before it frees them.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                buffers.memory.as_ptr() as u64,
                COUNT,
                GROUP,
                0,
            )?
        };
        Ok(buffers)
    }

    pub fn add_more(&mut self) {
        (self.wanted, self.slack_turns) = (COUNT.min(2 * self.wanted), 0);
        while self.in_use() < self.wanted
            && let Some(id) = self.withheld.pop()
        {
            self.give_back(id);
        }
    }

    #[inline]
    pub fn end_turn(&mut self) {
        match std::mem::take(&mut self.used_in_turn) {
            0 => {}
            used if used >= self.wanted / 2 || self.wanted == FIRST_COUNT => self.slack_turns = 0,
            _ if self.slack_turns < TURNS_TO_SHRINK => self.slack_turns += 1,
            _ => (self.wanted, self.slack_turns) = (self.wanted / 2, 0),
        }
    }

    fn in_use(&self) -> u16 {
        COUNT - self.withheld.len() as u16
    }

    fn buffer(&self, id: u16) -> *mut u8 {
        assert!(id < COUNT);
        self.memory.as_ptr().wrapping_add(ENTRIES_LEN + usize::from(id) * SIZE)
    }

    /// Shows `read` what a completion says was received, and then returns the buffer to the kernel.
    ///
    /// # Safety
    /// `id` and `len` must be those of a completion, used once.
    pub unsafe fn consume(&mut self, id: u16, len: usize, read: impl FnOnce(&[u8])) {
        // SAFETY: the kernel has written that many bytes, and leaves them until they are given back.
        read(unsafe { std::slice::from_raw_parts(self.buffer(id), len) });
        self.used_in_turn = self.used_in_turn.saturating_add(1);
        if self.in_use() > self.wanted { self.withheld.push(id) } else { self.give_back(id) }
    }

    fn give_back(&mut self, id: u16) {
        let entries = self.memory.cast::<BufRingEntry>().as_ptr();
        // SAFETY: there are as many entries as buffers, so the one at the tail is not the kernel's.
        // The tail is an aligned field of the first entry, which the setters leave alone.
        unsafe {
            let entry = &mut *entries.add(usize::from(self.tail % COUNT));
            entry.set_addr(self.buffer(id) as u64);
            entry.set_len(SIZE as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut())
                .store(self.tail, Ordering::Release);
        }
    }
}

impl Drop for ProvidedBuffers {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.memory.as_ptr(), Self::LAYOUT) };
    }
}
