//! Reads the manifest and the journals into one image, as a start does, and past any damage.

use std::collections::BTreeMap;

use super::files::Files;
use super::report::Report;
use super::{Cause, salvage};
use crate::buffer::BLOCK;
use crate::log::commit::Commit;
use crate::log::{Damage, FileName, Image, LaneReader, Manifest, StorageError};

pub(super) struct Replayed {
    /// `None` if it is missing or damaged.
    pub manifest: Option<Manifest>,
    /// The generation that was last current, if anything tells.
    pub generation: Option<u32>,
    pub image: Image,
    /// Whether the image is certain to be just what the broker last committed.
    pub is_exact: bool,
}

pub(super) fn replay(files: &Files, report: &mut Report) -> Result<Replayed, Cause> {
    let manifest = read_manifest(files, report)?;
    let generations = match manifest {
        Some(manifest) => vec![manifest],
        None => infer_generations(files)?,
    };
    let (mut image, faults_before) = (Image::default(), report.faults.len());
    // Without a manifest nothing says whether the latest generation was ever completed, so it is
    // laid over the earlier ones. Those may be partly removed, which is no fault.
    for (index, generation) in generations.iter().enumerate() {
        let is_latest = index + 1 == generations.len();
        let report = if is_latest { &mut *report } else { &mut Report::default() };
        for lane in 0..generation.lanes {
            replay_lane(files, generation, lane, &mut image, report)?;
        }
    }
    report.is_manifest_lost = manifest.is_none();
    report.is_journal_incomplete = generations.is_empty() || report.faults.len() > faults_before;
    let is_exact = generations.len() == 1 && !report.is_journal_incomplete;
    let generation = generations.last().map(|latest| latest.generation);
    Ok(Replayed { manifest, generation, image, is_exact })
}

fn read_manifest(files: &Files, report: &mut Report) -> Result<Option<Manifest>, Cause> {
    let decoded = match files.found.contains_key(&FileName::Manifest) {
        true => Manifest::decode(&files.reader(FileName::Manifest)?.read(0, BLOCK)?),
        false => Err(Damage::Missing(FileName::Manifest).into()),
    };
    match decoded {
        Ok(manifest) => Ok(Some(manifest)),
        Err(StorageError::Damaged(damage)) => {
            report.faults.push(damage.into());
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// What the commits say of each generation, oldest first. A start that failed may have left commits
/// with another salt, but not ahead of those of the start that succeeded.
fn infer_generations(files: &Files) -> Result<Vec<Manifest>, Cause> {
    let mut generations = BTreeMap::new();
    for name in files.found.keys() {
        let FileName::Journal(file) = *name else { continue };
        if generations.contains_key(&file.generation) {
            continue;
        }
        let bytes = files.read(*name)?;
        let blocks = (0..bytes.len()).step_by(BLOCK);
        let mut headers = blocks.filter_map(|at| Some(Commit::decode(&bytes.slice(at..))?.header));
        if let Some(header) = headers.find(|header| header.file == file) {
            let (salt, generation, lanes) = (header.salt, file.generation, header.lanes);
            generations
                .insert(generation, Manifest { cluster: 0, run: 0, salt, generation, lanes });
        } else if let Some(newer) = Commit::newer_version(&bytes) {
            return Err(StorageError::Newer(newer).into());
        }
    }
    Ok(generations.into_values().collect())
}

/// The broker's own reader decides whether a lane is damaged, so that the two always agree.
fn replay_lane(
    files: &Files,
    manifest: &Manifest,
    lane: u16,
    image: &mut Image,
    report: &mut Report,
) -> Result<(), Cause> {
    let mut reader = LaneReader::new(manifest, lane, files.found.keys().copied());
    let refusal = loop {
        let read = match reader.wanted() {
            Ok(Some(file)) => reader.read(&files.read(file)?),
            Ok(None) => break None,
            Err(damage) => Err(damage),
        };
        if let Err(damage) = read {
            break Some(damage);
        }
    };
    if refusal.is_none() && reader.commits().flat_map(Commit::entries).all(salvage::is_sound) {
        report.torn.extend(reader.torn());
        for commit in reader.commits() {
            commit.entries().for_each(|entry| image.apply(entry, &commit.body));
        }
        return Ok(());
    }
    drop(reader);
    let mut faults = salvage::lane(files, manifest, lane, image)?;
    faults.extend(refusal.filter(|_| faults.is_empty()));
    report.faults.extend(faults.into_iter().map(Into::into));
    Ok(())
}
