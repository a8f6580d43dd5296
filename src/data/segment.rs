//! Walks a segment's file one extent at a time, and finds the next sound one after any damage.

use std::ops::Range;

use super::Cause;
use super::files::{Files, Reader};
use super::report::Fault;
use crate::batch::{self, Offset};
use crate::buffer::BLOCK;
use crate::log::extent::Extent;
use crate::log::{Damage, FileName, Segment, SegmentId, Sizes};
use crate::time::Timestamp;

type Decoded = Result<Extent, Damage>;

pub(super) struct Extents {
    reader: Reader,
    id: SegmentId,
    position: u64,
    limit: u64,
    /// The end of the last sound extent.
    reached: Offset,
}

impl Extents {
    /// Those that begin from `bytes.start` and before `bytes.end`.
    pub fn open(files: &Files, id: SegmentId, bytes: Range<u64>) -> Result<Self, Cause> {
        let reader = files.reader(FileName::Segment(id))?;
        let limit = bytes.end.min(reader.len);
        Ok(Self { reader, id, position: bytes.start, limit, reached: Offset(0) })
    }

    /// The next extent with its position. Damage comes once for each block or extent passed over.
    pub fn next(&mut self) -> Result<Option<(u64, Decoded)>, Cause> {
        let position = self.position;
        if position >= self.limit {
            return Ok(None);
        }
        let mut bytes = self.reader.read(position, BLOCK)?;
        let len = Extent::declared_len(&bytes).unwrap_or(BLOCK);
        if len > BLOCK {
            bytes = self.reader.read(position, len)?;
        }
        let file = FileName::Segment(self.id);
        let corrupt = |reason| Err(Damage::Corrupt { file, position, reason });
        let decoded = Extent::decode(&bytes, self.id, position).and_then(|extent| {
            let mut batches = batch::batches(&extent.batches);
            if bytes.len() < len {
                corrupt("an extent is cut off")
            } else if extent.offsets.start < self.reached || extent.offsets.is_empty() {
                corrupt("an extent is out of place")
            } else if batches.any(|batch| batch.and_then(|b| b.verify_checksum()).is_err()) {
                corrupt("a batch's checksum is wrong")
            } else {
                self.reached = extent.offsets.end;
                Ok(extent)
            }
        });
        self.position += len as u64;
        Ok(Some((position, decoded)))
    }
}

/// Sound extents that follow one another without a gap.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub offsets: Range<Offset>,
    pub bytes: Range<u64>,
}

/// What a segment's file is found to hold.
#[derive(Debug)]
pub(super) struct Scan {
    pub id: SegmentId,
    pub runs: Vec<Run>,
    /// How the table can name the file as it is, if it holds one run from its first byte.
    pub intact: Option<Segment>,
    /// Only within what the table records: anything may follow that.
    pub faults: Vec<Fault>,
}

/// Reads the file up to `limit`. `recorded` is what the table says of it.
pub(super) fn scan(
    files: &Files,
    id: SegmentId,
    recorded: Option<&Segment>,
    limit: u64,
    now: Timestamp,
) -> Result<Scan, Cause> {
    let file = FileName::Segment(id);
    let mut scan = Scan { id, runs: Vec::new(), intact: None, faults: Vec::new() };
    // The first damage after each run, and before the first.
    let mut causes = vec![None];
    match files.found.get(&file) {
        None => causes[0] = Some(Damage::Missing(file)),
        Some(&len) => {
            let mut extents = Extents::open(files, id, 0..limit)?;
            while let Some((position, decoded)) = extents.next()? {
                match decoded {
                    Ok(extent) => scan.add(position, &extent, recorded, now),
                    Err(damage) => drop(causes[scan.runs.len()].get_or_insert(damage)),
                }
                causes.resize(scan.runs.len() + 1, None);
            }
            if recorded.is_some_and(|recorded| len < recorded.len) {
                let damage = Damage::Corrupt { file, position: len, reason: "it ends early" };
                causes[scan.runs.len()].get_or_insert(damage);
            }
        }
    }
    if let Some(recorded) = recorded {
        scan.compare(recorded, causes);
    }
    scan.intact = scan.intact.filter(|_| scan.runs.len() == 1 && scan.faults.is_empty());
    Ok(scan)
}

impl Scan {
    fn add(&mut self, position: u64, extent: &Extent, recorded: Option<&Segment>, now: Timestamp) {
        if position == 0 {
            let mut segment = Segment::new(self.id, extent.offsets.start, now);
            if let Some(recorded) = recorded {
                (segment.opened, segment.written) = (recorded.opened, recorded.written);
            }
            segment.closed = recorded.is_none_or(|recorded| recorded.closed);
            self.intact = Some(segment);
        }
        if let Some(segment) = &mut self.intact {
            segment.add(extent, Sizes::default().extent);
        }
        let end = position + extent.len_on_disk() as u64;
        match self.runs.last_mut() {
            Some(run) if (run.bytes.end, run.offsets.end) == (position, extent.offsets.start) => {
                (run.bytes.end, run.offsets.end) = (end, extent.offsets.end);
            }
            _ => self.runs.push(Run { offsets: extent.offsets.clone(), bytes: position..end }),
        }
    }

    /// Every recorded offset that is in no run is a fault.
    fn compare(&mut self, recorded: &Segment, causes: Vec<Option<Damage>>) {
        let (mut from, mut position, end) = (recorded.offsets.start, 0, recorded.offsets.end);
        for (index, cause) in causes.into_iter().enumerate() {
            let run = self.runs.get(index);
            let to = run.map_or(end, |run| run.offsets.start.min(end));
            if from < to {
                let (file, reason) = (recorded.file(), "an extent is out of place");
                let damage = cause.unwrap_or(Damage::Corrupt { file, position, reason });
                self.faults.push(Fault { damage, held: Some((self.id.log, from..to)) });
            }
            if let Some(run) = run {
                (from, position) = (run.offsets.end, run.bytes.end);
            }
        }
    }
}
