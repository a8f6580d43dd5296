//! Blocking access to the files of a locked data directory.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, chown};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::Cause;
use crate::log::{Directory, FileName};
use crate::runtime::{DataDirectory, StartError};

const FILE_MODE: u32 = 0o640;
const DIRECTORY_MODE: u32 = 0o750;

pub(super) struct Files {
    directory: DataDirectory,
    /// What was there when the lock was taken, with its length.
    pub found: BTreeMap<FileName, u64>,
}

fn failed(verb: &str, what: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Cause {
    move |source| Cause::Io { action: format!("{verb} {}", what.as_ref().display()), source }
}

impl Files {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        let directory = DataDirectory::lock(path).map_err(|error| match error {
            StartError::Unwritable { source, .. } => failed("open", "it")(source),
            _ => Cause::Locked,
        })?;
        let mut found = BTreeMap::new();
        for part in [Directory::Root, Directory::Journal, Directory::Segments] {
            found.extend(directory.list(part).map_err(failed("list", part.path()))?);
        }
        if found.keys().all(|file| *file == FileName::NextManifest) {
            return Err(Cause::Empty);
        }
        Ok(Self { directory, found })
    }

    fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(relative)
    }

    pub fn reader(&self, name: FileName) -> Result<Reader, Cause> {
        let file = File::open(self.directory.path_of(name));
        let len = self.found.get(&name).copied().unwrap_or(0);
        Ok(Reader { name, len, file: file.map_err(failed("open", name.to_string()))? })
    }

    pub fn read(&self, name: FileName) -> Result<Bytes, Cause> {
        self.reader(name)?.read(0, usize::MAX)
    }

    /// Fails if the file exists, so that nothing is ever overwritten.
    pub fn create(&self, relative: impl Into<PathBuf>) -> Result<Writer, Cause> {
        let name = relative.into();
        let file =
            File::options().write(true).create_new(true).mode(FILE_MODE).open(self.path(&name));
        let file = file.map_err(failed("create", &name))?;
        self.give_to_owner(&name);
        Ok(Writer { name, file })
    }

    /// Returns `false` if it was there already.
    pub fn make_directory(&self, relative: impl AsRef<Path>) -> Result<bool, Cause> {
        match DirBuilder::new().mode(DIRECTORY_MODE).create(self.path(&relative)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            made => made.map_err(failed("create", &relative))?,
        }
        self.give_to_owner(relative.as_ref());
        Ok(true)
    }

    /// The broker's user must be able to use what root has repaired. No one else may do this.
    fn give_to_owner(&self, relative: &Path) {
        if let Ok(root) = fs::metadata(self.directory.path()) {
            chown(self.path(relative), Some(root.uid()), Some(root.gid())).ok();
        }
    }

    pub fn sync(&self, relative: impl AsRef<Path>) -> Result<(), Cause> {
        let synced = File::open(self.path(&relative)).and_then(|file| file.sync_all());
        synced.map_err(failed("sync", relative))
    }

    /// Gives the file a second name under `aside`, or a copy where links are not to be had.
    pub fn duplicate(&self, name: FileName, aside: &Path) -> Result<(), Cause> {
        let relative = aside.join(name.to_string());
        let (from, to) = (self.directory.path_of(name), self.path(&relative));
        if fs::hard_link(&from, &to).is_err() {
            fs::copy(from, to).map_err(failed("write", &relative))?;
            self.sync(relative)?;
        }
        Ok(())
    }

    pub fn rename(&self, from: FileName, to: FileName) -> Result<(), Cause> {
        let renamed = fs::rename(self.directory.path_of(from), self.directory.path_of(to));
        renamed.map_err(failed("replace", to.to_string()))
    }

    pub fn unlink(&self, name: FileName) -> Result<(), Cause> {
        fs::remove_file(self.directory.path_of(name)).map_err(failed("move", name.to_string()))
    }
}

pub(super) struct Reader {
    name: FileName,
    file: File,
    pub len: u64,
}

impl Reader {
    /// Gives fewer than `len` bytes only at the end of the file.
    pub fn read(&self, position: u64, len: usize) -> Result<Bytes, Cause> {
        let mut bytes = vec![0; self.len.saturating_sub(position).min(len as u64) as usize];
        let read = self.file.read_exact_at(&mut bytes, position);
        read.map_err(|error| failed("read", self.name.to_string())(error))?;
        Ok(bytes.into())
    }
}

pub(super) struct Writer {
    name: PathBuf,
    file: File,
}

impl Writer {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.file.write_all(bytes).map_err(failed("write", &self.name))
    }

    pub fn sync(self) -> Result<(), Cause> {
        self.file.sync_all().map_err(failed("sync", &self.name))
    }
}
