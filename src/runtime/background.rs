//! Runs cold reads and background writes through glommio, in a queue with a low share.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};

use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;

use glommio::io::{BufferedFile, DmaFile, OpenOptions};
use glommio::timer::Timer;
use glommio::{Latency, LocalExecutor, LocalExecutorBuilder, Placement, Shares, TaskQueueHandle};
use rustix::event::{EventfdFlags, eventfd};

use super::directory::DataDirectory;
use super::ring::Ring;
use crate::log::{FileOp, FileOutput, FileResult, OpId};

/// Beside the 1,000 of the queue that the shard's turn runs in.
const SHARES: usize = 100;
/// While the shard is busy, it lets glommio run and look for completions this often.
const GIVE_WAY_EVERY: Duration = Duration::from_micros(500);
/// Glommio parks for good, with tasks ready to run, if its preempt timer fires before it has run
/// the first of them. A short timer does that whenever the thread loses its CPU at that point.
const PREEMPT_AFTER: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// Any completion on glommio's latency ring has that effect too. A timer that is still set then
/// ends the sleep after this long.
const WATCHDOG: Duration = Duration::from_millis(20);
/// What is read or written at a time. Copying it is all that a turn may have to wait for.
const PIECE: usize = 256 << 10;
const RING_DEPTH: usize = 32;
/// The least that glommio takes. Its buffers are locked three times over.
const IO_MEMORY: usize = 64 << 10;

pub(super) fn executor() -> io::Result<LocalExecutor> {
    // The thread is pinned already.
    let builder = LocalExecutorBuilder::new(Placement::Unbound);
    Ok(builder.io_memory(IO_MEMORY).ring_depth(RING_DEPTH).preempt_timer(PREEMPT_AFTER).make()?)
}

#[derive(Default)]
struct Finished {
    results: VecDeque<(OpId, FileResult)>,
    sleeper: Option<Waker>,
}

pub(super) struct Background {
    queue: TaskQueueHandle,
    in_flight: usize,
    finished: Rc<RefCell<Finished>>,
    /// Glommio cannot wait on another ring, so it reads an eventfd that the ring signals. The read
    /// outlasts a sleep that something else ends.
    signal: Rc<BufferedFile>,
    listening: Option<Pin<Box<dyn Future<Output = ()>>>>,
    gave_way: Instant,
}

impl Background {
    /// Must be called within the executor.
    pub fn new(ring: &mut Ring) -> io::Result<Self> {
        let signal = eventfd(0, EventfdFlags::CLOEXEC)?;
        ring.signal_to(signal.as_raw_fd())?;
        // SAFETY: the descriptor is open, and nothing else owns it.
        let signal = Rc::new(unsafe { BufferedFile::from_raw_fd(signal.into_raw_fd()) });
        let queue = glommio::executor().create_task_queue(
            Shares::Static(SHARES),
            Latency::NotImportant,
            "background",
        );
        Ok(Self {
            queue,
            in_flight: 0,
            finished: Rc::default(),
            signal,
            listening: None,
            gave_way: Instant::now(),
        })
    }

    /// Gives `op` back if it is not one that runs here.
    pub fn start(&mut self, id: OpId, op: FileOp, directory: &DataDirectory) -> Option<FileOp> {
        match op {
            FileOp::Read { file, position, len } => {
                self.spawn(id, read(directory.path_of(file), position, len));
            }
            FileOp::Write { file, position, bytes } => {
                self.spawn(id, write(directory.path_of(file), position, bytes));
            }
            op => return Some(op),
        }
        None
    }

    fn spawn(&mut self, id: OpId, work: impl Future<Output = FileResult> + 'static) {
        let finished = self.finished.clone();
        let task = async move {
            let result = work.await;
            let mut finished = finished.borrow_mut();
            finished.results.push_back((id, result));
            finished.sleeper.take().into_iter().for_each(Waker::wake);
        };
        glommio::spawn_local_into(task, self.queue)
            .expect("the queue lasts as long as we do")
            .detach();
        self.in_flight += 1;
    }

    pub fn poll(&mut self) -> Option<(OpId, FileResult)> {
        self.finished.borrow_mut().results.pop_front().inspect(|_| self.in_flight -= 1)
    }

    /// Waits for what is in flight.
    pub async fn finish(mut self) {
        while self.is_busy() {
            if self.poll().is_none() {
                glommio::timer::sleep(Duration::from_millis(1)).await;
            }
        }
        self.listening = None;
        if let Some(signal) = Rc::into_inner(self.signal) {
            signal.close().await.ok();
        }
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight > 0
    }

    /// Lets glommio go once round its loop, if that is due. It polls for I/O only when every task
    /// waits, so this waits for the shortest timer that has not already expired when it is polled.
    pub async fn give_way(&mut self) {
        if self.gave_way.elapsed() < GIVE_WAY_EVERY {
            return;
        }
        let _watchdog = watchdog(Duration::ZERO).await;
        let (mut wait, mut has_waited) = (Duration::from_micros(1), false);
        while !has_waited {
            let mut timer = pin!(Timer::new(wait));
            poll_fn(|cx| {
                let poll = timer.as_mut().poll(cx);
                has_waited |= poll.is_pending();
                poll
            })
            .await;
            wait *= 2;
        }
        self.gave_way = Instant::now();
    }

    /// Submits to `ring`, and lets glommio run until either has a completion or `timeout` passes.
    pub async fn sleep(&mut self, ring: &mut Ring, timeout: Option<Duration>) {
        // Sends complete as they are submitted, and are no reason for a signal.
        ring.submit();
        if !ring.has_completions() {
            ring.set_signalling(true);
            // For what came just before.
            ring.submit();
        }
        if ring.has_completions() {
            ring.set_signalling(false);
            return self.give_way().await;
        }
        let timeout = timeout.map_or(WATCHDOG, |timeout| timeout.min(WATCHDOG));
        let _watchdog = watchdog(timeout).await;
        let mut timer = pin!(Timer::new(timeout));
        poll_fn(|cx| {
            let listening = self.listening.get_or_insert_with(|| {
                let signal = self.signal.clone();
                Box::pin(async move { drop(signal.read_at(0, size_of::<u64>()).await) })
            });
            let is_signalled = listening.as_mut().poll(cx).is_ready();
            self.listening.take_if(|_| is_signalled);
            let is_due = timer.as_mut().poll(cx).is_ready();
            let mut finished = self.finished.borrow_mut();
            if is_signalled || is_due || !finished.results.is_empty() {
                finished.sleeper = None;
                return Poll::Ready(());
            }
            finished.sleeper = Some(cx.waker().clone());
            Poll::Pending
        })
        .await;
        ring.set_signalling(false);
        ring.submit();
    }
}

/// A timer that outlasts a wait of `expected`. Glommio learns of it when it is first polled.
async fn watchdog(expected: Duration) -> Timer {
    let mut timer = Timer::new(expected + WATCHDOG);
    poll_fn(|cx| Poll::Ready(Pin::new(&mut timer).poll(cx).is_ready())).await;
    timer
}

/// Direct, so that a replay neither fills the page cache nor has the shard's thread copy from it.
async fn read(path: PathBuf, position: u64, len: usize) -> FileResult {
    let file = DmaFile::open(path).await?;
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        let wanted = (len - bytes.len()).min(PIECE);
        let part = file.read_at_aligned(position + bytes.len() as u64, wanted).await?;
        bytes.extend_from_slice(&part);
        if part.len() < wanted {
            break;
        }
    }
    file.close().await?;
    Ok(FileOutput::Bytes(bytes.into()))
}

async fn write(path: PathBuf, position: u64, bytes: Bytes) -> FileResult {
    let file = OpenOptions::new().write(true).dma_open(path).await?;
    let mut written = 0;
    while written < bytes.len() {
        let piece = &bytes[written..bytes.len().min(written + PIECE)];
        let mut buffer = file.alloc_dma_buffer(piece.len());
        buffer.as_bytes_mut().copy_from_slice(piece);
        match file.write_at(buffer, position + written as u64).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            len => written += len,
        }
    }
    file.fdatasync().await?;
    file.close().await?;
    Ok(FileOutput::Done)
}
