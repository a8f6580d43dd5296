//! The journal's format: commits of whole blocks, each a header and a run of entries.
//!
//! A commit counts whole or not at all. Each entry has a checksum too, so that a repair can save
//! the others from a damaged commit.

use bytes::{Buf, BufMut, Bytes};

use super::LogId;
use super::file::JournalFile;
use super::header::{self, Magic, checksum};
use crate::batch::BatchHeader;
use crate::buffer::{AlignedBuffer, round_to_block};

const MAGIC: Magic = *b"TCJL";
pub const HEADER_LEN: usize = header::OVERHEAD + 8 + 4 + 2 + 2 + 4 + 8 + 4 + 1 + 4 + 4;
/// An entry's checksum, length and kind.
const ENTRY_HEAD: usize = 4 + 4 + 1;

const PUT: u8 = 1;
const DELETE: u8 = 2;
const APPEND: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitHeader {
    /// With `file`, tells this use of the file from earlier ones, whose bytes are still in it.
    pub salt: u64,
    pub file: JournalFile,
    pub lanes: u16,
    pub sequence: u64,
    /// The number of the first file that recovery needs.
    pub oldest: u32,
    /// The next commit opens the next file, which exists.
    pub continues: bool,
}

/// A sound header, and the body that it describes.
#[derive(Clone, Debug)]
pub struct Commit {
    pub header: CommitHeader,
    /// Cut short if the file is.
    pub body: Bytes,
    /// Whether the body is all there and has the right checksum.
    pub is_whole: bool,
    /// Header, body and padding.
    pub len: usize,
}

impl CommitHeader {
    pub fn follows(&self, other: &Self) -> bool {
        other.sequence.checked_add(1) == Some(self.sequence)
    }
}

impl Commit {
    /// Reads the commit at the start of `bytes`. `None` if no sound header is there.
    pub fn decode(bytes: &Bytes) -> Option<Self> {
        let mut fields = header::read(bytes, MAGIC, HEADER_LEN)?;
        let salt = fields.get_u64_le();
        let (generation, lane) = (fields.get_u32_le(), fields.get_u16_le());
        let header = CommitHeader {
            salt,
            lanes: fields.get_u16_le(),
            file: JournalFile { generation, lane, number: fields.get_u32_le() },
            sequence: fields.get_u64_le(),
            oldest: fields.get_u32_le(),
            continues: fields.get_u8() != 0,
        };
        let end = HEADER_LEN + fields.get_u32_le() as usize;
        let body = bytes.slice(HEADER_LEN..end.min(bytes.len()));
        let is_whole = end <= bytes.len() && checksum(&body) == fields.get_u32_le();
        Some(Self { header, body, is_whole, len: round_to_block(end) })
    }

    /// The format version of the commit at the start of `bytes`, if it is later than ours.
    pub fn newer_version(bytes: &[u8]) -> Option<u16> {
        header::newer_version(bytes, MAGIC, HEADER_LEN)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.body[..];
        std::iter::from_fn(move || {
            let (entry, len) = Entry::decode(rest)?;
            rest = &rest[len..];
            Some(entry)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    Put { key: &'a [u8], value: &'a [u8] },
    Delete { key: &'a [u8] },
    Append { log: LogId, batch: &'a [u8] },
}

impl<'a> Entry<'a> {
    /// The entry at the start of `bytes` and its length, if it is sound.
    pub fn decode(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let mut head = bytes.get(..ENTRY_HEAD)?;
        let (sum, len, kind) = (head.get_u32_le(), head.get_u32_le() as usize, head.get_u8());
        let whole = bytes.get(..ENTRY_HEAD + len).filter(|_| (PUT..=APPEND).contains(&kind))?;
        if checksum(&whole[size_of_val(&sum)..]) != sum {
            return None;
        }
        let mut body = &whole[ENTRY_HEAD..];
        let entry = match kind {
            PUT => {
                let key_len = body.try_get_u32_le().ok()? as usize;
                let (key, value) = body.split_at_checked(key_len)?;
                Entry::Put { key, value }
            }
            DELETE => Entry::Delete { key: body },
            _ => {
                let (family, index) = (body.try_get_u32_le().ok()?, body.try_get_u32_le().ok()?);
                Entry::Append { log: LogId { family, index }, batch: body }
            }
        };
        Some((entry, whole.len()))
    }

    /// The lengths that the damaged entry at the start of `bytes` may have: the one that it
    /// declares, and the one that follows from its batch if it has one.
    pub fn likely_lens(bytes: &[u8]) -> impl Iterator<Item = usize> {
        const BATCH_AT: usize = ENTRY_HEAD + 4 + 4;
        let declared = bytes.get(4..ENTRY_HEAD).map(|mut head| head.get_u32_le() as usize);
        let batch = bytes.get(BATCH_AT..).and_then(|batch| BatchHeader::parse(batch).ok());
        let by_batch = batch.map(|batch| BATCH_AT + batch.total_len());
        declared.map(|len| ENTRY_HEAD + len).into_iter().chain(by_batch)
    }
}

/// A commit in the making.
#[derive(Debug, Default)]
pub struct CommitBuilder(AlignedBuffer);

impl CommitBuilder {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(AlignedBuffer::with_capacity(capacity))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, entry: Entry<'_>) {
        match entry {
            Entry::Put { key, value } => {
                self.push_parts(PUT, &[&(key.len() as u32).to_le_bytes(), key, value]);
            }
            Entry::Delete { key } => self.push_parts(DELETE, &[key]),
            Entry::Append { log, batch } => {
                self.push_parts(
                    APPEND,
                    &[&log.family.to_le_bytes(), &log.index.to_le_bytes(), batch],
                );
            }
        }
    }

    fn push_parts(&mut self, kind: u8, parts: &[&[u8]]) {
        self.leave_room_for_header();
        let start = self.0.len();
        self.0.extend(&[0; ENTRY_HEAD]);
        parts.iter().for_each(|part| self.0.extend(part));
        let entry = &mut self.0.as_mut_slice()[start..];
        let len = u32::try_from(entry.len() - ENTRY_HEAD).expect("an entry is under 4 GiB");
        let (sum, covered) = entry.split_first_chunk_mut().expect("the head was written");
        let mut head = &mut covered[..];
        head.put_u32_le(len);
        head.put_u8(kind);
        *sum = checksum(covered).to_le_bytes();
    }

    fn leave_room_for_header(&mut self) {
        if self.0.is_empty() {
            self.0.extend(&[0; HEADER_LEN]);
        }
    }

    pub fn finish(mut self, commit: &CommitHeader) -> Bytes {
        self.leave_room_for_header();
        let (head, body) = self.0.as_mut_slice().split_at_mut(HEADER_LEN);
        header::write(head, MAGIC, |out| {
            out.put_u64_le(commit.salt);
            out.put_u32_le(commit.file.generation);
            out.put_u16_le(commit.file.lane);
            out.put_u16_le(commit.lanes);
            out.put_u32_le(commit.file.number);
            out.put_u64_le(commit.sequence);
            out.put_u32_le(commit.oldest);
            out.put_u8(commit.continues.into());
            out.put_u32_le(u32::try_from(body.len()).expect("a commit is under 4 GiB"));
            out.put_u32_le(checksum(body));
        });
        self.0.pad();
        self.0.freeze()
    }
}
