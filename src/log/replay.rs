//! Reads one lane of the journal back, and tells a torn tail from damage.
//!
//! A commit starts only after the one before it is synced. So a bad commit that has a later one
//! behind it was once good, and is damage; with none behind it, it is the tail.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::commit::Commit;
use super::file::{FileName, JournalFile};
use super::{Damage, Manifest};
use crate::buffer::BLOCK;

/// Every commit in `bytes` whose header is sound and belongs to this use of `file`, by position.
pub fn commits_in(bytes: &Bytes, file: JournalFile, salt: u64) -> Vec<(usize, Commit)> {
    let (mut found, mut position) = (Vec::new(), 0);
    while position < bytes.len() {
        let commit = Commit::decode(&bytes.slice(position..))
            .filter(|commit| commit.header.file == file && commit.header.salt == salt);
        let len = commit.as_ref().map_or(BLOCK, |commit| commit.len);
        found.extend(commit.map(|commit| (position, commit)));
        position += len;
    }
    found
}

/// Asks for a lane's files from the last to the first that is needed.
#[derive(Debug)]
pub struct LaneReader {
    salt: u64,
    present: BTreeSet<u32>,
    next: JournalFile,
    /// Known once the last commit is found.
    oldest: Option<u32>,
    /// The latest first.
    commits: Vec<Commit>,
    torn: Option<(FileName, u64)>,
}

impl LaneReader {
    pub fn new(manifest: &Manifest, lane: u16, files: impl IntoIterator<Item = FileName>) -> Self {
        let generation = manifest.generation;
        let present: BTreeSet<u32> = (files.into_iter())
            .filter_map(|name| match name {
                FileName::Journal(file) if (file.generation, file.lane) == (generation, lane) => {
                    Some(file.number)
                }
                _ => None,
            })
            .collect();
        let next = JournalFile { generation, lane, number: present.last().copied().unwrap_or(0) };
        Self { salt: manifest.salt, present, next, oldest: None, commits: Vec::new(), torn: None }
    }

    /// The file to pass to [`read`](Self::read), or `None` when all are read.
    pub fn wanted(&self) -> Result<Option<FileName>, Damage> {
        let reached = self.commits.last().map(|commit| commit.header.file.number);
        if reached.is_some() && reached <= self.oldest {
            return Ok(None);
        }
        let file = FileName::Journal(self.next);
        if self.present.contains(&self.next.number) {
            Ok(Some(file))
        } else {
            Err(Damage::Missing(file))
        }
    }

    pub fn read(&mut self, bytes: &Bytes) -> Result<(), Damage> {
        let file = self.next;
        let name = FileName::Journal(file);
        let corrupt =
            |end: usize, reason| Damage::Corrupt { file: name, position: end as u64, reason };

        let (mut good, mut end) = (Vec::<Commit>::new(), 0);
        let mut found = commits_in(bytes, file, self.salt).into_iter();
        while let Some((position, commit)) = found.next() {
            let follows = good.last().is_none_or(|c| commit.header.follows(&c.header));
            if position != end || !follows || (!commit.is_whole && found.len() > 0) {
                return Err(corrupt(end, "a commit is bad, and later ones follow it"));
            } else if commit.is_whole {
                end += commit.len;
                good.push(commit);
            } else {
                self.torn = Some((name, position as u64));
            }
        }

        let last = good.last().map(|commit| commit.header);
        // A file is written to only after the one before it has said that it continues.
        let next_was_begun = self.torn.is_some_and(|(torn, _)| torn != name);
        let leads_on = |next: Option<&Commit>| {
            last.is_some_and(|last| {
                last.continues && next.is_none_or(|next| next.header.follows(&last))
            })
        };
        if (self.oldest.is_some() || next_was_begun) && !leads_on(self.commits.last()) {
            return Err(corrupt(end, "a commit is bad, and the next file has later ones"));
        }
        match last {
            Some(last) if last.continues && file.number == u32::MAX => {
                return Err(corrupt(end, "it goes on past the last possible file"));
            }
            Some(last) if last.continues && !self.present.contains(&(file.number + 1)) => {
                let next = JournalFile { number: file.number + 1, ..file };
                return Err(Damage::Missing(FileName::Journal(next)));
            }
            Some(last) => self.oldest = self.oldest.or(Some(last.oldest)),
            None if file.number == 0 => return Err(corrupt(0, "it holds no commit")),
            None => {}
        }
        self.commits.extend(good.into_iter().rev());
        self.next.number = file.number.saturating_sub(1);
        Ok(())
    }

    /// Where a commit was cut short, if one is seen to be.
    pub fn torn(&self) -> Option<(FileName, u64)> {
        self.torn
    }

    /// In the order written.
    pub fn commits(&self) -> impl Iterator<Item = &Commit> {
        self.commits.iter().rev()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::commit::{CommitBuilder, CommitHeader};

    #[test]
    fn numbers_that_cannot_grow_are_damage() {
        let manifest = Manifest { cluster: 0, run: 0, salt: 1, generation: 0, lanes: 1 };
        for (number, sequences) in [(u32::MAX, [0, 1]), (0, [u64::MAX, 0])] {
            let file = JournalFile { generation: 0, lane: 0, number };
            let commit = |sequence| {
                let header =
                    CommitHeader { salt: 1, file, lanes: 1, sequence, oldest: 0, continues: true };
                CommitBuilder::default().finish(&header).to_vec()
            };
            let mut lane = LaneReader::new(&manifest, 0, [FileName::Journal(file)]);
            let result = lane.read(&sequences.map(commit).concat().into());
            assert!(matches!(result, Err(Damage::Corrupt { .. })), "{result:?}");
        }
    }
}
