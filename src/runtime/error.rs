//! Why a broker cannot start or go on. Each is one line that names the cause and the fix.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use thiserror::Error;

use crate::log::StorageError;
use crate::mesh::MAX_CORES;

#[derive(Debug, Error)]
pub enum StartError {
    #[error("Linux {0} is too old; Tercet needs 6.1 or later")]
    OldKernel(String),
    #[error(
        "io_uring is blocked ({0}); in Docker, allow the io_uring system calls in a seccomp \
         profile, and on a host set kernel.io_uring_disabled to 0"
    )]
    RingBlocked(io::Error),
    #[error(
        "{limit} KiB of locked memory, which this user's processes share, is too little for {cores} \
         core(s); raise it with `ulimit -l 8192` or LimitMEMLOCK=8M, or use fewer cores"
    )]
    LockedMemory { limit: u64, cores: usize },
    #[error("cannot {action}: {source}{}", fix(source))]
    Kernel { action: &'static str, source: io::Error },
    #[error("{0} cores is more than the limit of {MAX_CORES}; set --cores lower")]
    TooManyCores(usize),
    #[error(
        "cannot listen for {name} on {address}: {source}; {}--{name}=ADDR moves it and --{name}=off turns it off",
        listen_fix(source)
    )]
    Listen { name: &'static str, address: SocketAddr, source: io::Error },
    #[error(
        "cannot write to the data directory {path:?}: {source}; give this user access, or choose another with --data-dir"
    )]
    Unwritable { path: PathBuf, source: io::Error },
    #[error(
        "another process is using the data directory {0:?}; stop it, or choose another with --data-dir"
    )]
    Locked(PathBuf),
    #[error("cannot open the data directory {path:?}: {source}{}", storage_fix(source))]
    Storage { path: PathBuf, source: StorageError },
    #[error("core {0} stopped on a fault in Tercet; what it acknowledged is on disk")]
    Panicked(u8),
    #[error(
        "core {0} could not sync its last writes before it stopped; none of them was acknowledged as synced"
    )]
    Unsynced(u8),
}

impl StartError {
    pub(crate) fn kernel(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Kernel { action, source }
    }
}

fn fix(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE) => "; raise the limit with `ulimit -n`, or use fewer cores",
        Some(libc::EAGAIN) => "; raise the limit with `ulimit -u`, or use fewer cores",
        _ => "",
    }
}

fn listen_fix(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::AddrInUse {
        "stop the program that has the port, or "
    } else {
        ""
    }
}

fn storage_fix(error: &StorageError) -> &'static str {
    match error {
        StorageError::Io {
            kind: io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded,
            ..
        } => "; free some space, since a start writes the journal afresh",
        StorageError::Io { kind: io::ErrorKind::PermissionDenied, .. } => "; give this user access",
        _ => "",
    }
}
