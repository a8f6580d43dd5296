//! What can be wrong with a data directory.

use std::io;

use thiserror::Error;

use super::FORMAT_VERSION;
use super::file::{FileName, FileOp};

/// Stored bytes that are not what was written.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum Damage {
    #[error("{0} is missing")]
    Missing(FileName),
    #[error("{file} is damaged at byte {position}: {reason}")]
    Corrupt { file: FileName, position: u64, reason: &'static str },
}

#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum StorageError {
    #[error("{0}; restore a backup, or run `tercet data repair` on the directory")]
    Damaged(#[from] Damage),
    #[error(
        "it has format version {0}, and this Tercet reads up to {FORMAT_VERSION}; use a newer Tercet"
    )]
    Newer(u16),
    #[error("a stored entry of kind {0} cannot be read; use the Tercet that wrote it")]
    Unreadable(u8),
    #[error("cannot {action}: {reason}")]
    Io { action: String, kind: io::ErrorKind, reason: String },
}

impl StorageError {
    pub(super) fn io(op: &FileOp, source: &io::Error) -> Self {
        Self::Io { action: op.to_string(), kind: source.kind(), reason: source.to_string() }
    }

    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { kind: io::ErrorKind::NotFound, .. })
    }
}
