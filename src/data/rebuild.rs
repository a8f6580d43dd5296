//! Carries out a repair: writes a new generation that holds what the survey found sound.
//!
//! Until the new manifest is renamed into place no old file is changed, and by then each one that
//! goes out of use has a second name under `damaged/`. So a crash at any point loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::Cause;
use super::files::{Files, Writer};
use super::plan::{Part, Source};
use super::report::Report;
use super::segment::Extents;
use super::survey::{Survey, random, random_id};
use crate::batch::{self, Batch, BatchBuilder, NO_TIMESTAMP, Offset};
use crate::engine::evidence::relay_counts;
use crate::log::commit::{CommitBuilder, CommitHeader, Entry};
use crate::log::extent::ExtentWriter;
use crate::log::{
    Change, Directory, FileName, Image, JournalFile, LogId, Manifest, Segment, SegmentId, Sizes,
};
use crate::time::Timestamp;

const ASIDE: &str = "damaged";
const PARTS: [Directory; 3] = [Directory::Journal, Directory::Segments, Directory::Root];
const COMMIT_LEN: usize = 4 << 20;
const SEGMENT_LEN: u64 = 256 << 20;
/// A broker that starts after an interrupted repair has the same generation, and counts from 1.
const FIRST_SERIAL: u32 = 1 << 31;

type Appends = BTreeMap<(LogId, Offset), Bytes>;

pub(super) fn rebuild(files: &Files, survey: Survey) -> Result<Report, Cause> {
    let Survey { mut report, replayed, logs, stand_ins, now } = survey;
    let manifest = next_manifest(files, replayed.manifest, now)?;
    for directory in [Directory::Journal, Directory::Segments] {
        files.make_directory(directory.path())?;
    }

    let Image { mut table, appends } = replayed.image;
    let recorded = table.all::<Segment>()?;
    recorded.iter().for_each(|(id, _)| table.apply(Change::delete::<Segment>(id)));
    stand_ins.iter().for_each(|stream| table.apply(Change::put(&stream.id, stream)));
    relay_counts(&table)?.into_iter().for_each(|change| table.apply(change));
    let mut segments = Segments::new(files, manifest.generation, now);
    let mut tails = Vec::new();
    for (log, mut parts) in logs {
        if let Some(tail) = parts.pop_if(|part| matches!(part.source, Source::Journal)) {
            let batches = journaled(&appends, log, &tail.offsets);
            tails.extend(batches.map(|batch| Entry::Append { log, batch: batch.bytes() }));
        }
        segments.lay_out(log, parts, &appends)?;
    }
    segments.done.iter().for_each(|segment| table.apply(Change::put(&segment.id, segment)));
    let puts = table.from(&[]).map(|(key, value)| Entry::Put { key, value });
    write_journal(files, &manifest, puts.chain(tails))?;

    let kept: BTreeSet<FileName> = segments.done.iter().map(Segment::file).collect();
    let retired: Vec<_> = files.found.keys().copied().filter(|file| !kept.contains(file)).collect();
    set_aside(files, &retired, &mut report, now)?;
    install(files, &manifest)?;
    for file in retired.into_iter().filter(|file| file.directory() != Directory::Root) {
        files.unlink(file)?;
    }
    Ok(report)
}

/// Its generation is past every one that a name shows, since producer ids are made from it.
fn next_manifest(files: &Files, old: Option<Manifest>, now: Timestamp) -> Result<Manifest, Cause> {
    let named = files.found.keys().filter_map(|file| match file {
        FileName::Journal(file) => Some(file.generation),
        FileName::Segment(id) => Some(id.generation),
        FileName::Manifest | FileName::NextManifest => None,
    });
    let latest = named.chain(old.map(|old| old.generation)).max().unwrap_or(0);
    // The start that follows needs one too.
    latest.checked_add(2).ok_or(Cause::NoGenerationLeft)?;
    Ok(Manifest {
        cluster: old.map_or_else(random_id, |old| old.cluster),
        run: old.map_or(now.0.unsigned_abs(), |old| old.run),
        salt: random(),
        generation: latest + 1,
        lanes: 1,
    })
}

fn journaled<'a>(
    appends: &'a Appends,
    log: LogId,
    offsets: &Range<Offset>,
) -> impl Iterator<Item = Batch<'a>> + use<'a> {
    let batches = appends.range((log, offsets.start)..(log, offsets.end));
    batches.filter_map(|(_, bytes)| Batch::parse(bytes).ok())
}

fn write_journal<'a>(
    files: &Files,
    manifest: &Manifest,
    entries: impl Iterator<Item = Entry<'a>>,
) -> Result<(), Cause> {
    let Manifest { salt, generation, lanes, .. } = *manifest;
    let file = JournalFile { generation, lane: 0, number: 0 };
    let mut out = files.create(FileName::Journal(file).to_string())?;
    let mut header = CommitHeader { salt, file, lanes, sequence: 0, oldest: 0, continues: false };
    let mut write = |commit: CommitBuilder| {
        header.sequence += 1;
        out.write(&commit.finish(&header))
    };
    let mut commit = CommitBuilder::default();
    for entry in entries {
        commit.push(entry);
        if commit.len() >= COMMIT_LEN {
            write(std::mem::take(&mut commit))?;
        }
    }
    write(commit)?;
    // Without a commit after it, damage to the last one would pass for a torn tail.
    write(CommitBuilder::default())?;
    out.sync()
}

/// The report goes there too, so that it outlives a crash or a closed terminal.
fn set_aside(
    files: &Files,
    retired: &[FileName],
    report: &mut Report,
    now: Timestamp,
) -> Result<(), Cause> {
    files.make_directory(ASIDE)?;
    let named = |millis: i64| Path::new(ASIDE).join(millis.to_string());
    let mut millis = now.0;
    while !files.make_directory(named(millis))? {
        millis += 1;
    }
    let aside: PathBuf = named(millis);
    for directory in PARTS {
        files.make_directory(aside.join(directory.path()))?;
    }
    retired.iter().try_for_each(|file| files.duplicate(*file, &aside))?;
    report.aside = Some(aside.clone());
    let mut copy = files.create(aside.join("report.txt"))?;
    copy.write(report.to_string().as_bytes())?;
    copy.sync()?;
    PARTS.iter().try_for_each(|directory| files.sync(aside.join(directory.path())))?;
    files.sync(ASIDE)
}

fn install(files: &Files, manifest: &Manifest) -> Result<(), Cause> {
    let next = FileName::NextManifest;
    if files.found.contains_key(&next) {
        files.unlink(next)?;
    }
    let mut out = files.create(next.to_string())?;
    out.write(&manifest.encode())?;
    out.sync()?;
    PARTS.iter().try_for_each(|directory| files.sync(directory.path()))?;
    files.rename(next, FileName::Manifest)?;
    files.sync(Directory::Root.path())
}

/// The segments of the new generation: old files that are intact, and new ones between them.
struct Segments<'a> {
    files: &'a Files,
    generation: u32,
    next_serial: u32,
    now: Timestamp,
    writing: Option<(Segment, Writer)>,
    done: Vec<Segment>,
}

impl<'a> Segments<'a> {
    fn new(files: &'a Files, generation: u32, now: Timestamp) -> Self {
        Self { files, generation, next_serial: FIRST_SERIAL, now, writing: None, done: Vec::new() }
    }

    fn lay_out(&mut self, log: LogId, parts: Vec<Part>, appends: &Appends) -> Result<(), Cause> {
        let end = parts.last().map(|part| part.offsets.end);
        for Part { offsets, source } in parts {
            match source {
                Source::Intact(mut segment) => {
                    self.close()?;
                    segment.closed |= Some(offsets.end) != end;
                    self.done.push(segment);
                }
                Source::Extents(id, bytes) => self.copy_extents(id, bytes, offsets)?,
                Source::Journal => self.copy_batches(log, journaled(appends, log, &offsets))?,
                Source::Gone => {
                    let marker = empty_batch(offsets.end + -1);
                    self.write_extent(log, offsets, batch::batches(&marker).flatten())?;
                }
            }
        }
        self.close()
    }

    fn copy_extents(
        &mut self,
        id: SegmentId,
        bytes: Range<u64>,
        wanted: Range<Offset>,
    ) -> Result<(), Cause> {
        let mut extents = Extents::open(self.files, id, bytes)?;
        while let Some((_, extent)) = extents.next()? {
            let extent = extent.map_err(|damage| Cause::Storage(damage.into()))?;
            let (from, to) =
                (extent.offsets.start.max(wanted.start), extent.offsets.end.min(wanted.end));
            if from < to {
                let batches = batch::batches(&extent.batches).flatten();
                let within = batches.filter(|b| from <= b.base_offset() && b.next_offset() <= to);
                self.write_extent(id.log, from..to, within)?;
            }
        }
        Ok(())
    }

    fn copy_batches<'b>(
        &mut self,
        log: LogId,
        batches: impl Iterator<Item = Batch<'b>>,
    ) -> Result<(), Cause> {
        let (mut batches, mut group, mut len) = (batches.peekable(), Vec::new(), 0);
        while let Some(batch) = batches.next() {
            group.push(batch);
            len += batch.total_len();
            if len >= Sizes::default().extent || batches.peek().is_none() {
                let offsets = group[0].base_offset()..batch.next_offset();
                self.write_extent(log, offsets, group.drain(..))?;
                len = 0;
            }
        }
        Ok(())
    }

    fn write_extent<'b>(
        &mut self,
        log: LogId,
        offsets: Range<Offset>,
        batches: impl Iterator<Item = Batch<'b>>,
    ) -> Result<(), Cause> {
        let (segment, file) = match &mut self.writing {
            Some(writing) => writing,
            none => {
                let id = SegmentId { log, generation: self.generation, serial: self.next_serial };
                self.next_serial += 1;
                let segment = Segment::new(id, offsets.start, self.now);
                let file = self.files.create(segment.file().to_string())?;
                none.insert((segment, file))
            }
        };
        let mut writer = ExtentWriter::new(segment.id, offsets.start, 0);
        batches.for_each(|batch| writer.push(batch.bytes(), batch.base_offset()));
        writer.close(offsets.end);
        let (bytes, extents) = writer.finish();
        file.write(&bytes)?;
        extents.iter().for_each(|extent| segment.add(extent, Sizes::default().extent));
        if segment.len >= SEGMENT_LEN { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<(), Cause> {
        let Some((mut segment, file)) = self.writing.take() else { return Ok(()) };
        segment.closed = true;
        self.done.push(segment);
        file.sync()
    }
}

/// A batch that covers `offset` and has no record, as compaction leaves them. A Kafka consumer
/// moves only past batches, so without one it would never get over a hole at the end of a log.
fn empty_batch(offset: Offset) -> Vec<u8> {
    let (mut full, mut empty) = (Vec::new(), Vec::new());
    let mut builder = BatchBuilder::begin(&mut full);
    builder.push(&mut full, NO_TIMESTAMP, None, None, []);
    builder.finish(&mut full, offset);
    Batch::parse(&full)
        .and_then(|batch| batch::retain(&batch, &mut Vec::new(), 0, &mut empty, |_| false))
        .expect("the batch was built here");
    empty
}
