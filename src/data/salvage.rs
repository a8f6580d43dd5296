//! Saves every sound entry of a damaged lane of the journal, and finds each fault in it.
//!
//! Entries are not salted, so they are sought only in bytes that this use of a file is known to
//! have written. Files that a checkpoint has released are replayed too, since they may hold the
//! only other copy of a value.

use bytes::Bytes;

use super::Cause;
use super::files::Files;
use crate::batch::Batch;
use crate::log::commit::{Commit, Entry, HEADER_LEN};
use crate::log::{Damage, FileName, Image, JournalFile, Manifest, commits_in};

/// An entry's own checksum cannot show that its batch was sound when it was written.
pub(super) fn is_sound(entry: Entry<'_>) -> bool {
    let Entry::Append { batch, .. } = entry else { return true };
    Batch::parse(batch).is_ok_and(|batch| batch.verify_checksum().is_ok())
}

struct Contents {
    file: JournalFile,
    bytes: Bytes,
    commits: Vec<(usize, Commit)>,
}

/// Returns the faults in the files that recovery needs.
pub(super) fn lane(
    files: &Files,
    manifest: &Manifest,
    lane: u16,
    image: &mut Image,
) -> Result<Vec<Damage>, Cause> {
    let numbered = |number| JournalFile { generation: manifest.generation, lane, number };
    let named = |number| FileName::Journal(numbered(number));
    let mut present = Vec::new();
    for (name, _) in files.found.range(named(0)..=named(u32::MAX)) {
        let FileName::Journal(file) = *name else { continue };
        let bytes = files.read(*name)?;
        present.push(Contents { file, commits: commits_in(&bytes, file, manifest.salt), bytes });
    }

    let last = present.iter().rev().find_map(|contents| contents.commits.last());
    let last = last.map(|(_, commit)| commit.header);
    let (oldest, newest) = last.map_or((0, 0), |last| (last.oldest, last.file.number));
    let needed = oldest..=newest.saturating_add(last.is_some_and(|last| last.continues).into());
    let missing = needed.map(named).filter(|name| !files.found.contains_key(name));
    let mut faults: Vec<_> = missing.map(Damage::Missing).collect();
    for contents in present.iter().filter(|contents| contents.file.number <= newest) {
        let found = contents.replay(contents.file.number == newest, image);
        let file = FileName::Journal(contents.file);
        let damage = |(at, reason)| Damage::Corrupt { file, position: at as u64, reason };
        faults.extend(found.into_iter().filter(|_| contents.file.number >= oldest).map(damage));
    }
    Ok(faults)
}

impl Contents {
    /// Returns the position and the nature of each fault.
    fn replay(&self, is_newest: bool, image: &mut Image) -> Vec<(usize, &'static str)> {
        const BAD_HEADER: &str = "a commit's header is bad";
        let (mut faults, mut end) = (Vec::new(), 0);
        for (index, (position, commit)) in self.commits.iter().enumerate() {
            if end < *position {
                faults.push((end, BAD_HEADER));
                apply_sound_entries(&self.headless(end, *position), image);
            }
            end = position + commit.len;
            // A lane's very first commit was synced before the manifest named the lane.
            let is_tail =
                is_newest && index + 1 == self.commits.len() && commit.header.sequence > 1;
            if commit.is_whole || !is_tail {
                let bad = apply_sound_entries(&commit.body, image);
                if bad.is_empty() && !commit.is_whole {
                    faults.push((*position, "a commit is cut off"));
                }
                let body = position + HEADER_LEN;
                faults.extend(bad.into_iter().map(|at| (body + at, "an entry is bad")));
            }
        }
        let last = self.commits.last().map(|(_, commit)| commit.header);
        if last.is_none_or(|last| !last.continues && !is_newest) {
            faults.push((end, BAD_HEADER));
            // Nothing marks where this use of the file ends, so only an unbroken run is believed.
            let (body, mut at) = (self.headless(end, self.bytes.len()), 0);
            while let Some((_, len)) = Entry::decode(&body[at..]) {
                at += len;
            }
            apply_sound_entries(&body.slice(..at), image);
        }
        faults
    }

    /// What follows the bad header at `from`. Nothing, if an earlier use of the file shows there.
    fn headless(&self, from: usize, to: usize) -> Bytes {
        let bytes = self.bytes.slice(from.min(to)..to);
        match Commit::decode(&bytes) {
            Some(_) => Bytes::new(),
            None => bytes.slice(HEADER_LEN.min(bytes.len())..),
        }
    }
}

/// Returns where each run of bad bytes begins.
fn apply_sound_entries(body: &Bytes, image: &mut Image) -> Vec<usize> {
    let (mut bad, mut at) = (Vec::new(), 0);
    while at < body.len() {
        match Entry::decode(&body[at..]) {
            Some((entry, len)) if is_sound(entry) => {
                image.apply(entry, body);
                at += len;
            }
            _ => {
                bad.push(at);
                at += distance_to_next_entry(&body[at..]);
            }
        }
    }
    bad
}

/// The bad entry's own lengths are tried first, since a search could take a payload for an entry.
fn distance_to_next_entry(bytes: &[u8]) -> usize {
    let is_boundary = |at: &usize| {
        let rest = bytes.get(*at..);
        rest.is_some_and(|rest| rest.is_empty() || Entry::decode(rest).is_some())
    };
    Entry::likely_lens(bytes).chain(1..bytes.len()).find(is_boundary).unwrap_or(bytes.len())
}
