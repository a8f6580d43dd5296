//! The kernel, and the limits that it sets this process.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use tercet::Config;

use super::Finding;

const OLDEST_KERNEL: [u32; 2] = [6, 1];
/// What `tuning.md` says that each core needs.
const LOCKED_FOR_A_CORE: u64 = 512 << 10;
const FILES_FOR_A_CORE: u64 = 170;
/// A host is expected to take this many, unless `max_connections` says otherwise.
const USUAL_CONNECTIONS: u64 = 10_000;
/// The kernel's own default.
const USUAL_ACCEPT_QUEUE: u64 = 4096;

pub(super) fn check(config: &Config) -> Vec<Finding> {
    let cpus = std::thread::available_parallelism().map_or(1, NonZeroUsize::get) as u64;
    let cores = config.cores.map_or(cpus, |cores| cores.get() as u64);
    let connections = config.max_connections.map_or(USUAL_CONNECTIONS, |most| most as u64);
    let shards = Finding::new("cores", format!("{cores} shard(s) on {cpus} CPU(s)"))
        .warn_if(cores > cpus, format!("shards that share a CPU add latency; set cores to {cpus}"));
    let always = [kernel(), ring(), shards, open_files(cores, connections), locked_memory(cores)];
    always.into_iter().chain(accept_queue()).collect()
}

fn sysctl(name: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    Some(text.ok()?.trim().into())
}

fn kernel() -> Finding {
    let release = sysctl("kernel.osrelease").unwrap_or_default();
    let numbers = release.split(|c: char| !c.is_ascii_digit()).map_while(|it| it.parse().ok());
    let version: Vec<u32> = numbers.take(2).collect();
    Finding::new("kernel", format!("Linux {release}"))
        .warn_if(version.len() < 2, "its version cannot be read; make sure that it is 6.1 or later")
        .fail_if(version[..] < OLDEST_KERNEL[..], "upgrade to Linux 6.1 or later")
}

fn ring() -> Finding {
    let Err(error) = io_uring::IoUring::new(64) else { return Finding::new("io_uring", "allowed") };
    let is_disabled = sysctl("kernel.io_uring_disabled").is_some_and(|setting| setting != "0");
    Finding::new("io_uring", format!("no ring can be made: {error}"))
        .fail_if(error.raw_os_error() == Some(libc::ENOMEM), "raise locked memory with `ulimit -l 8192`, or LimitMEMLOCK=8M under systemd")
        .fail_if(is_disabled, "run `sysctl -w kernel.io_uring_disabled=0`")
        .fail_if(true, "allow io_uring_setup, io_uring_enter and io_uring_register in the container's seccomp profile, or the unit's SystemCallFilter")
}

fn open_files(cores: u64, connections: u64) -> Finding {
    let Some(limit) = getrlimit(Resource::Nofile).current else {
        return Finding::new("open files", "no limit");
    };
    let needed = connections + FILES_FOR_A_CORE * cores;
    let fix = format!(
        "{connections} connections need {needed}; raise the hard limit in /etc/security/limits.conf, with LimitNOFILE under systemd, or with Docker's --ulimit nofile"
    );
    Finding::new("open files", format!("up to {limit}")).warn_if(limit < needed, fix)
}

fn locked_memory(cores: u64) -> Finding {
    let Some(limit) = getrlimit(Resource::Memlock).current else {
        return Finding::new("locked memory", "no limit");
    };
    let needed = ByteSize(LOCKED_FOR_A_CORE * cores);
    let fix = format!(
        "full-size rings need {needed}; raise the hard limit in /etc/security/limits.conf, with LimitMEMLOCK under systemd, or with Docker's --ulimit memlock"
    );
    Finding::new("locked memory", format!("up to {}", ByteSize(limit)))
        .warn_if(limit < needed.0, fix)
}

fn accept_queue() -> Option<Finding> {
    let length: u64 = sysctl("net.core.somaxconn")?.parse().ok()?;
    let fix = "a crowd that connects at once must retry; run `sysctl -w net.core.somaxconn=65535`";
    let finding = Finding::new("accept queue", format!("{length} connections"));
    Some(finding.warn_if(length < USUAL_ACCEPT_QUEUE, fix))
}
