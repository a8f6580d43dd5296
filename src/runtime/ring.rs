//! A shard's own io_uring, and the tags that say what each completion is for.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use io_uring::types::{CancelBuilder, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::kernel::Allowance;
use crate::engine::ConnectionId;

/// From Linux 6.13, a call that finishes this many operations may leave more for the next.
const FINISHED_IN_A_CALL: usize = 20;
const COMPLETIONS_IN_A_TURN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    /// A completion that needs no handling.
    Ignored,
    Doorbell,
    /// The number of a listener.
    Accept(usize),
    Receive(ConnectionId),
    /// The keys of a send and of a file operation.
    Send(usize),
    File(usize),
}

impl Tag {
    const KIND_BITS: u32 = 3;

    fn pack(self) -> u64 {
        let (kind, value) = match self {
            Tag::Ignored => (0, 0),
            Tag::Doorbell => (1, 0),
            Tag::Accept(listener) => (2, listener as u64),
            Tag::Receive(id) => (3, u64::from(id.index) << 32 | u64::from(id.generation)),
            Tag::Send(key) => (4, key as u64),
            Tag::File(key) => (5, key as u64),
        };
        value << Self::KIND_BITS | kind
    }

    pub fn of(completion: &cqueue::Entry) -> Self {
        let value = completion.user_data() >> Self::KIND_BITS;
        match completion.user_data() & ((1 << Self::KIND_BITS) - 1) {
            1 => Tag::Doorbell,
            2 => Tag::Accept(value as usize),
            3 => {
                Tag::Receive(ConnectionId { index: (value >> 32) as u32, generation: value as u32 })
            }
            4 => Tag::Send(value as usize),
            5 => Tag::File(value as usize),
            _ => Tag::Ignored,
        }
    }
}

pub(super) fn result_of(completion: &cqueue::Entry) -> io::Result<usize> {
    usize::try_from(completion.result())
        .map_err(|_| io::Error::from_raw_os_error(-completion.result()))
}

/// The kernel finishes operations, and receives, only within our calls to it. So it never interrupts
/// a turn, and wakes a shard only once as many completions are near as that has asked for.
pub(super) struct Ring {
    inner: IoUring,
    /// Operations whose last completion has not been taken.
    in_flight: usize,
}

impl Ring {
    pub fn new(allowance: &Allowance) -> io::Result<Self> {
        let inner = IoUring::builder()
            .setup_cqsize(allowance.completions)
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_single_issuer()
            .setup_submit_all()
            .build(allowance.submissions)?;
        Ok(Self { inner, in_flight: 0 })
    }

    /// Has `event` written to whenever there is something for [`submit`](Self::submit) to find, while
    /// the ring is [`signalling`](Self::set_signalling).
    pub fn signal_to(&mut self, event: RawFd) -> io::Result<()> {
        self.set_signalling(false);
        self.inner.submitter().register_eventfd(event)
    }

    pub fn set_signalling(&mut self, is_on: bool) {
        let queue = self.inner.completion();
        if is_on { queue.enable_eventfd() } else { queue.disable_eventfd() }
    }

    pub fn submitter(&self) -> io_uring::Submitter<'_> {
        self.inner.submitter()
    }

    /// # Safety
    /// All memory that `entry` points to must stay valid until its last completion is taken, or
    /// [`cancel_all`](Self::cancel_all) has returned.
    pub unsafe fn push(&mut self, entry: squeue::Entry, tag: Tag) {
        while self.inner.submission().is_full() {
            self.submit();
        }
        // SAFETY: the caller keeps the memory valid.
        let pushed = unsafe { self.inner.submission().push(&entry.user_data(tag.pack())) };
        pushed.expect("room was made");
        self.in_flight += 1;
    }

    pub fn cancel(&mut self, tag: Tag) {
        self.cancel_matching(CancelBuilder::user_data(tag.pack()));
    }

    pub fn cancel_matching(&mut self, matching: CancelBuilder) {
        // SAFETY: a cancellation points to no memory.
        unsafe { self.push(opcode::AsyncCancel2::new(matching).build(), Tag::Ignored) };
    }

    /// Submits, and has the kernel finish what it can.
    pub fn submit(&mut self) {
        let entries = self.inner.submission().len() as u32;
        // SAFETY: no argument is passed by pointer.
        check_enter(unsafe {
            self.inner.submitter().enter::<()>(entries, 0, EnterFlags::GETEVENTS.bits(), None)
        });
    }

    /// Submits, and sleeps until there are `wanted` completions or `timeout` has passed.
    pub fn submit_and_wait(&mut self, wanted: usize, timeout: Option<Duration>) {
        check_enter(match timeout.map(Timespec::from) {
            Some(timeout) => self
                .inner
                .submitter()
                .submit_with_args(wanted, &SubmitArgs::new().timespec(&timeout)),
            None => self.inner.submit_and_wait(wanted),
        });
    }

    /// Whether a call to the kernel would find something. It takes none to ask.
    pub fn has_news(&mut self) -> bool {
        self.inner.submission().taskrun()
    }

    pub fn has_completions(&mut self) -> bool {
        !self.inner.completion().is_empty()
    }

    pub fn take_completions(&mut self, into: &mut Vec<cqueue::Entry>) {
        into.clear();
        into.extend(self.inner.completion());
        let mut found = into.len();
        while found >= FINISHED_IN_A_CALL && into.len() < COMPLETIONS_IN_A_TURN {
            self.submit();
            let queue = self.inner.completion();
            found = queue.len();
            into.extend(queue);
        }
        self.in_flight -=
            into.iter().filter(|completion| !cqueue::more(completion.flags())).count();
    }

    /// Returns once the kernel is done with all memory that it was given. `abandon` sees each
    /// completion, for those that carry a descriptor.
    pub fn cancel_all(&mut self, mut abandon: impl FnMut(&cqueue::Entry)) {
        let mut completions = Vec::new();
        if self.in_flight > 0 {
            self.cancel_matching(CancelBuilder::any());
        }
        while self.in_flight > 0 {
            self.submit_and_wait(1, None);
            self.take_completions(&mut completions);
            completions.iter().for_each(&mut abandon);
        }
    }
}

/// A timeout, a signal or a passing shortage only ends the wait early.
fn check_enter(result: io::Result<usize>) {
    if let Err(error) = result {
        let passes = matches!(
            error.raw_os_error(),
            Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)
        );
        assert!(passes, "io_uring_enter failed: {error}");
    }
}
