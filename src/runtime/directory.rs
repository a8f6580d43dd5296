//! The data directory, held under a lock so that no second process uses it.

use std::ffi::CString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, accessat, fstatvfs};

use super::StartError;
use crate::log::{Directory, FileName, FileOutput, FileResult};

#[derive(Debug)]
pub struct DataDirectory {
    path: PathBuf,
    /// The lock is on the directory itself, so taking it changes nothing there.
    handle: File,
}

impl DataDirectory {
    /// Creates the directory if need be.
    pub fn create(path: &Path) -> Result<Self, StartError> {
        let unwritable = |source| StartError::Unwritable { path: path.to_owned(), source };
        create_durably(&std::path::absolute(path).map_err(unwritable)?).map_err(unwritable)?;
        let directory = Self::lock(path)?;
        let writable = accessat(&directory.handle, ".", Access::WRITE_OK, AtFlags::empty());
        writable.map_err(|errno| unwritable(errno.into()))?;
        Ok(directory)
    }

    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let unwritable = |source| StartError::Unwritable { path: path.to_owned(), source };
        let handle = File::open(path).map_err(unwritable)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().map_err(unwritable)?, handle }),
            Err(TryLockError::WouldBlock) => Err(StartError::Locked(path.to_owned())),
            Err(TryLockError::Error(source)) => Err(unwritable(source)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, file: FileName) -> PathBuf {
        self.path.join(file.to_string())
    }

    pub(super) fn fd(&self) -> RawFd {
        self.handle.as_raw_fd()
    }

    /// Our files in `directory`, with their lengths.
    pub fn list(&self, directory: Directory) -> io::Result<Vec<(FileName, u64)>> {
        let entries = match fs::read_dir(self.path.join(directory.path())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut files = Vec::new();
        for entry in entries {
            let entry = entry?;
            if let Some(file) =
                entry.file_name().to_str().and_then(|name| FileName::parse(directory, name))
            {
                files.push((file, fs::metadata(entry.path())?.len()));
            }
        }
        Ok(files)
    }

    pub(super) fn space(&self) -> FileResult {
        let stats = fstatvfs(&self.handle)?;
        Ok(FileOutput::Space {
            free: stats.f_bavail * stats.f_frsize,
            total: stats.f_blocks * stats.f_frsize,
        })
    }
}

impl Drop for DataDirectory {
    /// A child process that is being spawned may share the descriptor for a moment.
    fn drop(&mut self) {
        self.handle.unlock().ok();
    }
}

/// A new directory survives a power cut only once its parent is synced.
fn create_durably(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    fs::create_dir(path)?;
    File::open(parent)?.sync_all()
}

pub(super) fn c_path(path: impl ToString) -> CString {
    CString::new(path.to_string()).expect("our names hold no NUL")
}
