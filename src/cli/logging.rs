//! Writes log lines to standard error from a thread of their own, so that no shard waits for it.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam::channel::{self, Sender};
use tercet::{Config, LogFormat, LogLevel};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::log_line::Line;

/// Lines past this many are dropped and counted.
const LINES_QUEUED: usize = 4096;

struct Queue {
    format: LogFormat,
    level: Level,
    /// `None` ends the thread.
    lines: Sender<Option<Vec<u8>>>,
    dropped: Arc<AtomicUsize>,
}

impl<S: Subscriber> Layer<S> for Queue {
    /// Libraries are heard only when something is wrong.
    fn enabled(&self, event: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let is_own = event.target().starts_with("tercet");
        event.is_event()
            && *event.level() <= self.level
            && (is_own || *event.level() <= Level::WARN)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.into())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut line, mut text) = (Line::default(), Vec::new());
        event.record(&mut line);
        line.write(self.format, *event.metadata().level(), &mut text).ok();
        if self.lines.try_send(Some(text)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Dropping it waits for the queued lines.
pub struct Logging(Sender<Option<Vec<u8>>>, Option<JoinHandle<()>>);

pub fn start(config: &Config) -> io::Result<Logging> {
    let (lines, queued) = channel::bounded::<Option<Vec<u8>>>(LINES_QUEUED);
    let format = config.log_format;
    let level = match config.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let queue = Queue { format, level, lines: lines.clone(), dropped: Arc::default() };
    let dropped = queue.dropped.clone();
    let thread = thread::Builder::new().name("tercet-log".into()).spawn(move || {
        for mut text in queued.iter().map_while(|line| line) {
            if let count @ 1.. = dropped.swap(0, Ordering::Relaxed) {
                let mut line = Line::default();
                line.message = format!("{count} log lines were dropped");
                line.write(format, Level::WARN, &mut text).ok();
            }
            io::stderr().write_all(&text).ok();
        }
    })?;
    tracing_subscriber::registry().with(queue).init();
    Ok(Logging(lines, Some(thread)))
}

impl Drop for Logging {
    fn drop(&mut self) {
        self.0.send(None).ok();
        self.1.take().map(JoinHandle::join);
    }
}
