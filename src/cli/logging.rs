//! Writes log lines to standard error from a thread of their own, so that no shard waits for it.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam::channel::{self, Sender};

/// Lines past this many are dropped and counted.
const LINES_QUEUED: usize = 4096;

#[derive(Clone)]
struct Queue {
    /// `None` ends the thread.
    lines: Sender<Option<Vec<u8>>>,
    dropped: Arc<AtomicUsize>,
}

impl Write for Queue {
    /// The formatter writes each event in one call.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.lines.try_send(Some(line.to_vec())).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Dropping it waits for the queued lines.
pub struct Logging(Queue, Option<JoinHandle<()>>);

pub fn start() -> io::Result<Logging> {
    let (lines, queued) = channel::bounded::<Option<Vec<u8>>>(LINES_QUEUED);
    let queue = Queue { lines, dropped: Arc::default() };
    let (writer, dropped) = (queue.clone(), queue.dropped.clone());
    let thread = thread::Builder::new().name("tercet-log".into()).spawn(move || {
        for line in queued.iter().map_while(|line| line) {
            io::stderr().write_all(&line).ok();
            if let count @ 1.. = dropped.swap(0, Ordering::Relaxed) {
                writeln!(io::stderr(), "{count} log lines were dropped").ok();
            }
        }
    })?;
    tracing_subscriber::fmt().with_target(false).with_writer(move || writer.clone()).init();
    Ok(Logging(queue, Some(thread)))
}

impl Drop for Logging {
    fn drop(&mut self) {
        self.0.lines.send(None).ok();
        self.1.take().map(JoinHandle::join);
    }
}
