//! What the kernel allows this process, and how large each shard's rings may therefore be.

use std::io;

use core_affinity::CoreId;
use rustix::process::{Resource, getrlimit};

use super::StartError;

const OLDEST_KERNEL: (u32, u32) = (6, 1);
/// Locked memory for one shard with full-size rings. Glommio refuses to start with less in all.
const FULL_SHARE: u64 = 512 << 10;

/// Files that one shard may be using beside those that it keeps open.
const FILES_IN_FLIGHT: usize = 32;
const HTTP_RESERVE: u64 = 32;

/// One shard's part of the process's limits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    pub submissions: u32,
    pub completions: u32,
    /// Without an executor, background I/O shares the shard's own ring.
    pub has_executor: bool,
    pub open_files: usize,
    /// Sockets get only descriptors below this, so that storage can always open a file.
    pub socket_limit: u64,
    /// The same for HTTP, which has a few more, so that an operator gets in when clients do not.
    pub http_limit: u64,
    locked_memory: u64,
    cores: usize,
}

impl Allowance {
    pub fn for_cores(cores: usize) -> Result<Self, StartError> {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        check_release(release.trim())?;
        let locked_memory = limit(Resource::Memlock);
        let has_executor = locked_memory / cores as u64 >= FULL_SHARE;
        let (submissions, completions) = if has_executor { (512, 4096) } else { (64, 512) };
        let open_files = (limit(Resource::Nofile) / 8 / cores as u64).clamp(2, 128) as usize;
        let descriptors = limit(Resource::Nofile);
        let reserved = (((open_files + FILES_IN_FLIGHT) * cores) as u64).min(descriptors / 4);
        let http_limit = descriptors - reserved;
        let socket_limit = http_limit - HTTP_RESERVE.min(descriptors / 16);
        Ok(Self {
            submissions,
            completions,
            has_executor,
            open_files,
            socket_limit,
            http_limit,
            locked_memory,
            cores,
        })
    }

    /// Names the cause of a failure to set up a ring.
    pub fn explain(&self, source: io::Error) -> StartError {
        match source.raw_os_error() {
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => StartError::RingBlocked(source),
            Some(libc::ENOMEM) => {
                StartError::LockedMemory { limit: self.locked_memory >> 10, cores: self.cores }
            }
            _ => StartError::Kernel { action: "set up io_uring", source },
        }
    }
}

/// A release that cannot be read is given the benefit of the doubt.
fn check_release(release: &str) -> Result<(), StartError> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST_KERNEL => {
            Err(StartError::OldKernel(release.to_owned()))
        }
        _ => Ok(()),
    }
}

fn limit(resource: Resource) -> u64 {
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

/// Recovery reads whole journals, and glibc would keep that memory for good.
pub(super) fn release_free_memory() {
    // SAFETY: the call takes no pointer, and may be made from any thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// The machine's memory, or the least that a control group above this process allows.
pub fn usable_memory() -> usize {
    // SAFETY: the calls take no pointer.
    let [pages, page] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|it| unsafe { libc::sysconf(it) });
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups
        .lines()
        .filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", path) => Some((path, "", "memory.max")),
            ("memory", path) => Some((path, "/memory", "memory.limit_in_bytes")),
            _ => None,
        })
        .flat_map(|(path, mount, file)| {
            std::path::Path::new(path).ancestors().filter_map(move |group| {
                let text = std::fs::read_to_string(format!(
                    "/sys/fs/cgroup{mount}{}/{file}",
                    group.display()
                ));
                text.ok()?.trim().parse().ok()
            })
        });
    limits.fold(usize::try_from(pages.saturating_mul(page)).unwrap_or(usize::MAX), usize::min)
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> Vec<CoreId> {
    core_affinity::get_core_ids().unwrap_or_default()
}

pub(super) fn cpu_set(cpus: &[CoreId]) -> libc::cpu_set_t {
    // SAFETY: all zeros is the empty set, and each id came from a set of this same size.
    unsafe {
        let mut set = std::mem::zeroed();
        cpus.iter().for_each(|cpu| libc::CPU_SET(cpu.id, &mut set));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_before_six_point_one_are_named() {
        for release in ["6.1.0-18-amd64", "6.12-rc1", "10.0", ""] {
            assert!(check_release(release).is_ok(), "{release}");
        }
        assert!(check_release("6.0.19").is_err());
        let error = check_release("5.15.0-91-generic").unwrap_err().to_string();
        assert_eq!(error, "Linux 5.15.0-91-generic is too old; Tercet needs 6.1 or later");
    }
}
