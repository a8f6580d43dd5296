//! The files of a data directory, and the operations on them that a driver carries out.

use std::{fmt, io};

use bytes::Bytes;

use super::{LogId, SegmentId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Directory {
    Root,
    Journal,
    Segments,
}

impl Directory {
    /// Relative to the data directory.
    pub fn path(self) -> &'static str {
        match self {
            Directory::Root => ".",
            Directory::Journal => "journal",
            Directory::Segments => "segments",
        }
    }
}

/// One file of one journal. Each start of the broker begins a generation, with a lane for each core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JournalFile {
    pub generation: u32,
    pub lane: u16,
    pub number: u32,
}

/// Displays as its path, relative to the data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileName {
    Manifest,
    NextManifest,
    Journal(JournalFile),
    Segment(SegmentId),
}

impl FileName {
    pub fn directory(self) -> Directory {
        match self {
            FileName::Manifest | FileName::NextManifest => Directory::Root,
            FileName::Journal(_) => Directory::Journal,
            FileName::Segment(_) => Directory::Segments,
        }
    }

    /// `None` for a file that is not ours.
    pub fn parse(directory: Directory, name: &str) -> Option<Self> {
        let (stem, _) = name.split_once('.').unwrap_or_default();
        let numbers: Vec<u32> = stem.split('-').map_while(|part| part.parse().ok()).collect();
        let file = match (directory, &numbers[..]) {
            (Directory::Root, _) if name.contains('.') => FileName::NextManifest,
            (Directory::Root, _) => FileName::Manifest,
            (Directory::Journal, &[generation, lane, number]) => {
                FileName::Journal(JournalFile { generation, lane: lane.try_into().ok()?, number })
            }
            (Directory::Segments, &[family, index, generation, serial]) => {
                FileName::Segment(SegmentId { log: LogId { family, index }, generation, serial })
            }
            _ => return None,
        };
        (file.to_string().rsplit('/').next() == Some(name)).then_some(file)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FileName::Manifest => f.write_str("manifest"),
            FileName::NextManifest => f.write_str("manifest.next"),
            FileName::Journal(JournalFile { generation, lane, number }) => {
                write!(f, "journal/{generation:06}-{lane:03}-{number:08}.journal")
            }
            FileName::Segment(SegmentId { log, generation, serial }) => {
                write!(f, "segments/{log}-{generation:06}-{serial:08}.segment")
            }
        }
    }
}

/// A change to a directory survives a power cut only after a `SyncDirectory` that began later.
#[derive(Clone, Debug)]
pub enum FileOp {
    /// Succeeds if it exists.
    MakeDirectory(Directory),
    SyncDirectory(Directory),
    /// Gives a `Listing`, empty if there is no such directory.
    List(Directory),
    /// Leaves an existing file as it is. Reserving space is a hint, and may fail unnoticed.
    Create {
        file: FileName,
        reserve: u64,
    },
    /// Writes and syncs. Position, length and address are whole blocks. After a failure, any part
    /// of the range may hold the old bytes or the new.
    Write {
        file: FileName,
        position: u64,
        bytes: Bytes,
    },
    /// Gives `Bytes`, fewer than asked for only at the end of the file.
    Read {
        file: FileName,
        position: u64,
        len: usize,
    },
    /// Replaces `to`. Both are in one directory.
    Rename {
        from: FileName,
        to: FileName,
    },
    /// Succeeds if there is no such file.
    Remove(FileName),
    /// Gives `Space`.
    MeasureSpace,
}

impl fmt::Display for FileOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FileOp::MakeDirectory(directory) => write!(f, "create {}/", directory.path()),
            FileOp::SyncDirectory(directory) => write!(f, "sync {}/", directory.path()),
            FileOp::List(directory) => write!(f, "list {}/", directory.path()),
            FileOp::Create { file, .. } => write!(f, "create {file}"),
            FileOp::Write { file, position, .. } => write!(f, "write {file} at byte {position}"),
            FileOp::Read { file, position, .. } => write!(f, "read {file} at byte {position}"),
            FileOp::Rename { from, to } => write!(f, "rename {from} to {to}"),
            FileOp::Remove(file) => write!(f, "remove {file}"),
            FileOp::MeasureSpace => f.write_str("measure free space"),
        }
    }
}

#[derive(Debug)]
pub enum FileOutput {
    Done,
    Bytes(Bytes),
    /// Our files, with their lengths, in any order.
    Listing(Vec<(FileName, u64)>),
    Space {
        free: u64,
        total: u64,
    },
}

pub type FileResult = io::Result<FileOutput>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// An acknowledgement waits for it.
    Urgent,
    Background,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(pub usize);

/// Operations that are in flight together may complete in any order.
#[derive(Debug)]
pub struct Submission {
    pub id: OpId,
    pub op: FileOp,
    pub priority: Priority,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_spelling_of_a_name_is_ours() {
        let log = LogId { family: 7, index: 123_456 };
        for file in [
            FileName::Manifest,
            FileName::NextManifest,
            FileName::Journal(JournalFile { generation: 3, lane: 255, number: 9 }),
            FileName::Segment(SegmentId { log, generation: 1, serial: u32::MAX }),
        ] {
            let path = file.to_string();
            let name = path.rsplit('/').next().unwrap();
            assert_eq!(FileName::parse(file.directory(), name), Some(file));
            assert_eq!(FileName::parse(file.directory(), &format!("{name}.bak")), None);
        }
        assert_eq!(FileName::parse(Directory::Journal, "3-0-9.journal"), None);
    }
}
