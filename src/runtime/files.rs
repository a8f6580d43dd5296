//! Carries out file operations on the shard's own ring, and keeps a few files open for writing.
//!
//! Files are written with `O_DIRECT | O_DSYNC`: one operation that is a write and an `fdatasync`.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;

use io_uring::types::Fd;
use io_uring::{cqueue, opcode, squeue};
use slab::Slab;

use super::directory::{DataDirectory, c_path};
use super::ring::{Ring, Tag, result_of};
use crate::log::{FileName, FileOp, FileOutput, FileResult, OpId};

/// The most that one read or write asks for.
const LARGEST_TRANSFER: usize = 1 << 30;
/// Only recovery reads this much at once. Glibc maps a buffer past 32 MiB and returns it when it is
/// freed; smaller ones would teach it to keep their memory. Room that is not used takes none.
const WHOLE_JOURNAL: usize = 4 << 20;
const ALWAYS_MAPPED: usize = 33 << 20;
/// Space is reserved only where this many times as much is free. On a nearly full disk, one core's
/// reservation would take what the others need to write at all.
const ROOM_TO_RESERVE: u64 = 128;
/// Messages are their owners' business alone.
const FILE_MODE: u32 = 0o640;
const DIRECTORY_MODE: u32 = 0o750;

struct Job {
    id: OpId,
    op: FileOp,
    paths: [CString; 2],
    /// For an operation that needs a descriptor, this is `None` while the file is being opened.
    file: Option<Rc<OwnedFd>>,
    is_direct: bool,
    written: usize,
    read: Vec<u8>,
}

pub(super) struct Files {
    directory: Arc<DataDirectory>,
    jobs: Slab<Job>,
    /// The one used last is at the back.
    open: VecDeque<(FileName, Rc<OwnedFd>)>,
    most_open: usize,
    /// Until the file system refuses it.
    is_direct: bool,
    pub finished: VecDeque<(OpId, FileResult)>,
}

impl Files {
    pub fn new(directory: Arc<DataDirectory>, most_open: usize) -> Self {
        Self {
            directory,
            jobs: Slab::new(),
            open: VecDeque::new(),
            most_open,
            is_direct: true,
            finished: VecDeque::new(),
        }
    }

    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Closes the files whose names `op` changes.
    pub fn forget(&mut self, op: &FileOp) {
        match *op {
            FileOp::Remove(gone) => self.open.retain(|(name, _)| *name != gone),
            FileOp::Rename { from, to } => self.open.retain(|(name, _)| ![from, to].contains(name)),
            _ => {}
        }
    }

    pub fn start(&mut self, id: OpId, mut op: FileOp, ring: &mut Ring) {
        if let FileOp::Create { reserve: reserve @ 1.., .. } = &mut op
            && !matches!(self.directory.space(), Ok(FileOutput::Space { free, .. }) if free / ROOM_TO_RESERVE >= *reserve)
        {
            *reserve = 0;
        }
        let (mut file, mut paths) = (None, [CString::default(), CString::default()]);
        match &op {
            // Neither has a ring operation. One runs only in recovery; the other does no I/O.
            FileOp::List(directory) => {
                return self
                    .finished
                    .push_back((id, self.directory.list(*directory).map(FileOutput::Listing)));
            }
            FileOp::MeasureSpace => return self.finished.push_back((id, self.directory.space())),
            FileOp::MakeDirectory(directory) | FileOp::SyncDirectory(directory) => {
                paths[0] = c_path(directory.path())
            }
            FileOp::Rename { from, to } => paths = [c_path(from), c_path(to)],
            FileOp::Write { file: name, .. } if let Some(open) = self.take_open(*name) => {
                self.open.push_back((*name, open.clone()));
                file = Some(open);
            }
            FileOp::Create { file, .. }
            | FileOp::Write { file, .. }
            | FileOp::Read { file, .. }
            | FileOp::Remove(file) => {
                paths[0] = c_path(file);
            }
        }
        let key = self.jobs.insert(Job {
            id,
            op,
            paths,
            file,
            is_direct: self.is_direct,
            written: 0,
            read: Vec::new(),
        });
        self.submit(key, ring);
    }

    fn take_open(&mut self, name: FileName) -> Option<Rc<OwnedFd>> {
        let index = self.open.iter().rposition(|(open, _)| *open == name)?;
        self.open.remove(index).map(|(_, file)| file)
    }

    fn submit(&mut self, key: usize, ring: &mut Ring) {
        let entry = self.jobs[key].next_entry(Fd(self.directory.fd()));
        // SAFETY: the paths and buffers are on the heap, and `jobs` keeps them until the completion.
        unsafe { ring.push(entry, Tag::File(key)) };
    }

    pub fn completed(&mut self, key: usize, completion: &cqueue::Entry, ring: &mut Ring) {
        let result = result_of(completion);
        let outcome = if self.jobs[key].is_opening() {
            self.opened(key, result)
        } else {
            self.jobs[key].advance(result)
        };
        match outcome {
            Some(result) => self.finished.push_back((self.jobs.remove(key).id, result)),
            None => self.submit(key, ring),
        }
    }

    /// Returns the job's result if it has no further step.
    fn opened(&mut self, key: usize, result: io::Result<usize>) -> Option<FileResult> {
        let job = &mut self.jobs[key];
        let file = match result {
            // SAFETY: an open's result is a new descriptor.
            Ok(fd) => Rc::new(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }),
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) && job.is_direct => {
                (job.is_direct, self.is_direct) = (false, false);
                return None;
            }
            Err(error) => return Some(Err(error)),
        };
        job.file = Some(file.clone());
        let is_finished = matches!(job.op, FileOp::Create { reserve: 0, .. });
        if let FileOp::Create { file: name, .. } | FileOp::Write { file: name, .. } = job.op {
            self.take_open(name);
            if self.open.len() >= self.most_open {
                self.open.pop_front();
            }
            self.open.push_back((name, file));
        }
        is_finished.then_some(Ok(FileOutput::Done))
    }

    /// Closes the descriptor that a completion carries, when the shard has stopped.
    pub fn abandon(&mut self, key: usize, completion: &cqueue::Entry) {
        if self.jobs[key].is_opening() {
            self.opened(key, result_of(completion));
        }
    }
}

impl Job {
    fn is_opening(&self) -> bool {
        use FileOp::{Create, Read, SyncDirectory, Write};
        self.file.is_none()
            && matches!(self.op, Create { .. } | Write { .. } | Read { .. } | SyncDirectory(_))
    }

    fn next_entry(&mut self, root: Fd) -> squeue::Entry {
        let [path, other] = self.paths.each_ref().map(|path| path.as_ptr());
        let open = |flags| {
            opcode::OpenAt::new(root, path).flags(flags | libc::O_CLOEXEC).mode(FILE_MODE).build()
        };
        let writing =
            libc::O_WRONLY | libc::O_DSYNC | if self.is_direct { libc::O_DIRECT } else { 0 };
        match (&self.op, self.file.as_ref().map(|file| Fd(file.as_raw_fd()))) {
            (FileOp::MakeDirectory(_), _) => {
                opcode::MkDirAt::new(root, path).mode(DIRECTORY_MODE).build()
            }
            (FileOp::Rename { .. }, _) => opcode::RenameAt::new(root, path, root, other).build(),
            (FileOp::Remove(_), _) => opcode::UnlinkAt::new(root, path).build(),
            (FileOp::Create { .. }, None) => open(writing | libc::O_CREAT),
            (FileOp::Write { .. }, None) => open(writing),
            (FileOp::Read { .. } | FileOp::SyncDirectory(_), None) => open(libc::O_RDONLY),
            (FileOp::Create { reserve, .. }, Some(fd)) => {
                opcode::Fallocate::new(fd, *reserve).build()
            }
            (FileOp::SyncDirectory(_), Some(fd)) => opcode::Fsync::new(fd).build(),
            (FileOp::Write { position, bytes, .. }, Some(fd)) => {
                let rest = &bytes[self.written..];
                let write =
                    opcode::Write::new(fd, rest.as_ptr(), rest.len().min(LARGEST_TRANSFER) as u32);
                write.offset(position + self.written as u64).build()
            }
            (FileOp::Read { position, len, .. }, Some(fd)) => {
                let done = self.read.len();
                let capacity = if *len >= WHOLE_JOURNAL { ALWAYS_MAPPED.max(*len) } else { *len };
                self.read.reserve_exact(capacity - done);
                let room = self.read.spare_capacity_mut().as_mut_ptr().cast();
                opcode::Read::new(fd, room, (len - done).min(LARGEST_TRANSFER) as u32)
                    .offset(position + done as u64)
                    .build()
            }
            (FileOp::List(_) | FileOp::MeasureSpace, _) => unreachable!("these are done at once"),
        }
    }

    /// Returns the job's result if it has no further step.
    fn advance(&mut self, result: io::Result<usize>) -> Option<FileResult> {
        let errno = result.as_ref().err().and_then(io::Error::raw_os_error);
        match (&self.op, result) {
            (FileOp::Write { .. }, Ok(0)) => Some(Err(io::ErrorKind::WriteZero.into())),
            (FileOp::Write { bytes, .. }, Ok(len)) => {
                self.written += len;
                (self.written == bytes.len()).then_some(Ok(FileOutput::Done))
            }
            (FileOp::Read { len, .. }, Ok(count)) => {
                // SAFETY: the kernel has written that many bytes into the spare capacity.
                unsafe { self.read.set_len(self.read.len() + count) };
                let is_finished = count == 0 || self.read.len() == *len;
                is_finished.then(|| Ok(FileOutput::Bytes(std::mem::take(&mut self.read).into())))
            }
            (FileOp::Create { .. }, _) => Some(Ok(FileOutput::Done)),
            (FileOp::MakeDirectory(_), _) if errno == Some(libc::EEXIST) => {
                Some(Ok(FileOutput::Done))
            }
            (FileOp::Remove(_), _) if errno == Some(libc::ENOENT) => Some(Ok(FileOutput::Done)),
            (_, result) => Some(result.map(|_| FileOutput::Done)),
        }
    }
}
