//! The CPU time and memory of the broker's process, from `/proc`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::Result;

/// The unit of `/proc/PID/stat`, which is the same on every Linux.
const TICK: Duration = Duration::from_millis(10);

pub struct Process {
    pid: u32,
}

/// The value of a line such as `VmRSS: 12 kB`, in bytes.
pub fn kib_field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

impl Process {
    pub fn find(pid: u32) -> Result<Self> {
        let process = Self { pid };
        process.resident_bytes()?;
        Ok(process)
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    fn read<T>(&self, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        let parsed = parse(&String::from_utf8_lossy(&bytes));
        Ok(parsed.ok_or_else(|| format!("no process with the pid {} is running", self.pid))?)
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        self.read("status", |status| kib_field(status, "VmRSS"))
    }

    /// Since the process began.
    fn peak_resident_bytes(&self) -> Result<u64> {
        self.read("status", |status| kib_field(status, "VmHWM"))
    }

    /// User and system time, to a tick each, with that of threads that have ended.
    fn coarse_cpu(&self) -> Result<Duration> {
        self.read("stat", |stat| {
            // The command's name may hold anything, so fields are counted from its end.
            let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
            let mut time = || Some(TICK * fields.next()?.parse().ok()?);
            Some(time()? + time()?)
        })
    }

    /// The nanoseconds that each living thread has run.
    fn thread_cpu(&self) -> impl Iterator<Item = (OsString, u64)> {
        let threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        threads.filter_map(|thread| {
            let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), stat.split_whitespace().next()?.parse().ok()?))
        })
    }
}

/// What a process used between the start of a [`Meter`] and its stop.
pub struct Usage {
    pub elapsed: Duration,
    pub cpu: Duration,
    pub first_resident: u64,
    pub resident: u64,
    pub peak_resident: u64,
}

pub struct Meter<'a> {
    process: &'a Process,
    start: Instant,
    thread_cpu: HashMap<OsString, u64>,
    coarse_cpu: Duration,
    first_resident: u64,
    earlier_peak: u64,
    highest_seen: u64,
}

impl<'a> Meter<'a> {
    pub fn start(process: &'a Process) -> Result<Self> {
        let resident = process.resident_bytes()?;
        Ok(Self {
            process,
            first_resident: resident,
            highest_seen: resident,
            earlier_peak: process.peak_resident_bytes()?,
            coarse_cpu: process.coarse_cpu()?,
            thread_cpu: process.thread_cpu().collect(),
            start: Instant::now(),
        })
    }

    /// Samples the memory, for a peak that is below an earlier one.
    pub fn glance(&mut self) -> Result<()> {
        self.highest_seen = self.highest_seen.max(self.process.resident_bytes()?);
        Ok(())
    }

    pub fn stop(self) -> Result<Usage> {
        let since_start = |(thread, now): (_, u64)| {
            now.saturating_sub(self.thread_cpu.get(&thread).copied().unwrap_or(0))
        };
        let living = Duration::from_nanos(self.process.thread_cpu().map(since_start).sum());
        let elapsed = self.start.elapsed();
        // The exact count misses threads that have ended, which shows as a gap of over two ticks.
        let coarse = self.process.coarse_cpu()?.saturating_sub(self.coarse_cpu);
        let cpu = if coarse > living + 2 * TICK { coarse } else { living };
        let (resident, peak) =
            (self.process.resident_bytes()?, self.process.peak_resident_bytes()?);
        let new_peak = if peak > self.earlier_peak { peak } else { 0 };
        let peak_resident = new_peak.max(self.highest_seen).max(resident);
        Ok(Usage { elapsed, cpu, first_resident: self.first_resident, resident, peak_resident })
    }
}

#[cfg(test)]
mod tests {
    use rustix::time::{ClockId, clock_gettime};

    use super::*;

    #[test]
    fn the_time_of_a_thread_that_has_ended_still_counts() {
        let process = Process::find(std::process::id()).unwrap();
        let meter = Meter::start(&process).unwrap();
        let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        std::thread::spawn(move || while spent() < 10 * TICK {}).join().unwrap();
        assert!(meter.stop().unwrap().cpu >= 7 * TICK);
    }
}
