//! The file that says which journals are the current ones.

use bytes::{Buf, BufMut, Bytes};

use super::file::{Directory, FileName, FileOp};
use super::header::{self, Magic};
use super::{Damage, StorageError};
use crate::buffer::AlignedBuffer;

const MAGIC: Magic = *b"TCMF";
const LEN: usize = header::OVERHEAD + 16 + 8 + 8 + 4 + 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// Chosen when the directory is made.
    pub cluster: u128,
    /// The start of the run that began this generation, in ms since the epoch, but always past
    /// that of the run before. Message ids begin with it.
    pub run: u64,
    /// In every commit of this generation. No client knows it, so no payload can pass for one.
    pub salt: u64,
    pub generation: u32,
    /// How many journals the generation has. Zero in a new directory.
    pub lanes: u16,
}

impl Manifest {
    pub fn encode(&self) -> Bytes {
        let mut block = AlignedBuffer::with_capacity(LEN);
        block.extend(&[0; LEN]);
        header::write(block.as_mut_slice(), MAGIC, |out| {
            out.put_u128_le(self.cluster);
            out.put_u64_le(self.run);
            out.put_u64_le(self.salt);
            out.put_u32_le(self.generation);
            out.put_u16_le(self.lanes);
        });
        block.pad();
        block.freeze()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, StorageError> {
        if let Some(newer) = header::newer_version(bytes, MAGIC, LEN) {
            return Err(StorageError::Newer(newer));
        }
        let mut fields = header::read(bytes, MAGIC, LEN).ok_or(Damage::Corrupt {
            file: FileName::Manifest,
            position: 0,
            reason: "its checksum is wrong",
        })?;
        Ok(Self {
            cluster: fields.get_u128_le(),
            run: fields.get_u64_le(),
            salt: fields.get_u64_le(),
            generation: fields.get_u32_le(),
            lanes: fields.get_u16_le(),
        })
    }

    /// Makes this the manifest, in one rename.
    pub(super) fn install(&self) -> Vec<FileOp> {
        let file = FileName::NextManifest;
        vec![
            FileOp::Create { file, reserve: 0 },
            FileOp::Write { file, position: 0, bytes: self.encode() },
            FileOp::Rename { from: file, to: FileName::Manifest },
            FileOp::SyncDirectory(Directory::Root),
        ]
    }
}
