//! Decides, for every offset of one log, which sound copy stands for it, or that none is left.

use std::collections::BTreeMap;
use std::ops::Range;

use super::segment::Scan;
use crate::batch::Offset;
use crate::log::{Segment, SegmentId};

#[derive(Clone, Debug)]
pub(super) enum Source {
    /// A whole file, which stays as it is.
    Intact(Segment),
    /// These bytes of a file, which hold the offsets and maybe more.
    Extents(SegmentId, Range<u64>),
    Journal,
    Gone,
}

#[derive(Debug)]
pub(super) struct Part {
    pub offsets: Range<Offset>,
    pub source: Source,
}

/// Copies are offered from the most trusted down, and each gets the offsets that are still free.
pub(super) struct Plan {
    start: Offset,
    parts: BTreeMap<Offset, Part>,
}

impl Plan {
    pub fn new(start: Offset) -> Self {
        Self { start, parts: BTreeMap::new() }
    }

    pub fn offer_segment(&mut self, scan: &Scan) {
        for run in &scan.runs {
            let is_all_free = self.free_within(&run.offsets).first() == Some(&run.offsets);
            let source = match &scan.intact {
                Some(segment) if is_all_free => Source::Intact(segment.clone()),
                _ => Source::Extents(scan.id, run.bytes.clone()),
            };
            self.offer(&run.offsets, &source);
        }
    }

    /// A batch is taken whole or not at all. They must come in order.
    pub fn offer_batch(&mut self, offsets: Range<Offset>) {
        if self.free_within(&offsets).first() != Some(&offsets) {
            return;
        }
        match self.parts.range_mut(..offsets.start).next_back() {
            Some((_, Part { offsets: run, source: Source::Journal }))
                if run.end == offsets.start =>
            {
                run.end = offsets.end;
            }
            _ => self.offer(&offsets, &Source::Journal),
        }
    }

    fn offer(&mut self, offsets: &Range<Offset>, source: &Source) {
        for offsets in self.free_within(offsets) {
            self.parts.insert(offsets.start, Part { offsets, source: source.clone() });
        }
    }

    fn free_within(&self, wanted: &Range<Offset>) -> Vec<Range<Offset>> {
        let before = self.parts.range(..wanted.start).next_back();
        let mut from = before.map_or(self.start, |(_, part)| part.offsets.end).max(wanted.start);
        let mut free = Vec::new();
        for (_, part) in self.parts.range(wanted.start..wanted.end.max(wanted.start)) {
            free.push(from..part.offsets.start);
            from = part.offsets.end;
        }
        free.push(from..wanted.end);
        free.retain(|offsets| !offsets.is_empty());
        free
    }

    /// The parts in order and without a gap, up to `reached` at least.
    pub fn finish(mut self, reached: Offset) -> Vec<Part> {
        let end = self.parts.values().next_back().map_or(self.start, |part| part.offsets.end);
        self.offer(&(self.start..end.max(reached)), &Source::Gone);
        self.parts.into_values().collect()
    }
}
