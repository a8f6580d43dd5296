//! Reads a publisher that outruns its budget one buffer a turn.
//!
//! A continuous receive would take all that its socket holds, and most of that would have to be copied
//! aside until a later turn, by when it has left the cache. It waits more cheaply in the kernel.

/// The most that a driver receives at once.
pub const LARGEST_RECEIVE: usize = 32 << 10;
/// Every burst ends with a short receive, so one alone does not mean that the torrent is over.
const SHORT_RECEIVES_TO_END: u8 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Torrent {
    short_receives_left: u8,
}

impl Torrent {
    #[inline]
    pub fn is_on(self) -> bool {
        self.short_receives_left > 0
    }

    pub fn begin(&mut self) {
        self.short_receives_left = SHORT_RECEIVES_TO_END;
    }

    #[inline]
    pub fn received(&mut self, len: usize) {
        match self.short_receives_left {
            0 => {}
            _ if len >= LARGEST_RECEIVE => self.begin(),
            _ => self.short_receives_left -= 1,
        }
    }
}
