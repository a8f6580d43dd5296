//! Reads a whole directory: finds every fault, and plans each log as a repair would leave it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::Cause;
use super::files::Files;
use super::journal::{self, Replayed};
use super::plan::{Part, Plan, Source};
use super::report::Report;
use super::segment::scan;
use crate::batch::{BatchHeader, Offset};
use crate::engine::evidence::offsets_reached;
use crate::engine::spool::is_spool;
use crate::engine::stream::{Definition, FILTERS_CONFIG, LastDeleted, StreamId};
use crate::log::{FileName, LogHead, LogId, Segment, SegmentId};
use crate::time::Timestamp;

pub(super) struct Survey {
    pub report: Report,
    pub replayed: Replayed,
    pub logs: BTreeMap<LogId, Vec<Part>>,
    /// Definitions for the streams that have lost theirs.
    pub stand_ins: Vec<Definition>,
    pub now: Timestamp,
}

/// All that mentions one log, apart from its batches in the journal.
#[derive(Default)]
struct Traces {
    head: LogHead,
    recorded: Vec<Segment>,
    /// Files that the table does not name. They count only if the table may be incomplete.
    unnamed: Vec<SegmentId>,
    /// The log's next offset was not below this. `None` if only a file's name tells of the log.
    reached: Option<Offset>,
}

impl Traces {
    fn reach(&mut self, offset: Offset) -> &mut Self {
        self.reached = self.reached.max(Some(offset));
        self
    }
}

/// The standard library keys each of its hashers from the system's random source.
pub(super) fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

pub(super) fn random_id() -> u128 {
    u128::from(random()) << 64 | u128::from(random())
}

impl Survey {
    pub fn of(files: &Files) -> Result<Self, Cause> {
        let mut report = Report::default();
        let replayed = journal::replay(files, &mut report)?;
        let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |t| t.as_millis() as i64));
        let mut survey =
            Self { report, replayed, logs: BTreeMap::new(), stand_ins: Vec::new(), now };
        let defined: BTreeSet<_> =
            survey.replayed.image.table.ids::<Definition>()?.into_iter().collect();
        let last_deleted = LastDeleted::of(&survey.replayed.image.table);
        for (log, traces) in survey.gather_traces(files)? {
            // Unless a damaged journal may have lost its definition, and it has records to save.
            let (stream, is_exact) = (StreamId(log.family), survey.replayed.is_exact);
            let mut journaled =
                survey.replayed.image.appends.range((log, Offset(0))..=(log, Offset(i64::MAX)));
            let has_records = !traces.recorded.is_empty()
                || !traces.unnamed.is_empty()
                || journaled.next().is_some();
            if stream <= last_deleted && !defined.contains(&stream) && (is_exact || !has_records) {
                continue;
            }
            survey.plan_log(files, log, traces)?;
        }
        survey.name_streams()?;
        Ok(survey)
    }

    fn gather_traces(&self, files: &Files) -> Result<BTreeMap<LogId, Traces>, Cause> {
        let Replayed { image, generation, is_exact, .. } = &self.replayed;
        let (mut logs, mut unnamed) = (BTreeMap::<LogId, Traces>::new(), files.found.clone());
        for (log, head) in image.table.all::<LogHead>()? {
            let traces = logs.entry(log).or_default().reach(head.compacted.max(head.shown_from));
            traces.head = head;
        }
        for (id, segment) in image.table.all::<Segment>()? {
            unnamed.remove(&segment.file());
            logs.entry(id.log).or_default().reach(segment.offsets.end).recorded.push(segment);
        }
        let appended = image.appends.keys().copied();
        for (log, offset) in appended.chain(offsets_reached(&image.table)?) {
            logs.entry(log).or_default().reach(offset);
        }
        for file in unnamed.into_keys().filter(|_| !is_exact) {
            // One of a later generation is from a repair that was interrupted.
            if let FileName::Segment(id) = file
                && generation.is_none_or(|current| id.generation <= current)
            {
                logs.entry(id.log).or_default().unnamed.push(id);
            }
        }
        Ok(logs)
    }

    /// Of two segments with the same offsets, the later is the result of compacting the earlier.
    fn plan_log(&mut self, files: &Files, log: LogId, mut traces: Traces) -> Result<(), Cause> {
        let (Replayed { image, generation, is_exact, .. }, head) = (&self.replayed, &traces.head);
        let mut plan = Plan::new(head.start);
        traces.recorded.sort_by_key(|segment| Reverse(segment.id));
        for segment in &traces.recorded {
            // Bytes past the length of an open segment are from the current generation, since a
            // start closes any that has such bytes. So they have the right offsets.
            let limit = if *is_exact || segment.closed { segment.len } else { u64::MAX };
            let found = scan(files, segment.id, Some(segment), limit, self.now)?;
            plan.offer_segment(&found);
            self.report.faults.extend(found.faults);
            self.report.segments += 1;
            self.report.segment_bytes += segment.len;
        }

        // An earlier generation may have written offsets that it never committed, and that were
        // given out again. So its unnamed files come last.
        let (current, earlier): (Vec<&SegmentId>, _) =
            traces.unnamed.iter().rev().partition(|id| Some(id.generation) == *generation);
        for id in current {
            plan.offer_segment(&scan(files, *id, None, u64::MAX, self.now)?);
        }
        // A batch from before `compacted` could bring back a key whose tombstone has gone.
        let batches = image.appends.range((log, head.compacted)..=(log, Offset(i64::MAX)));
        for batch in batches.filter_map(|(_, bytes)| BatchHeader::parse(bytes).ok()) {
            plan.offer_batch(batch.base_offset()..batch.next_offset());
        }
        for id in earlier {
            plan.offer_segment(&scan(files, *id, None, u64::MAX, self.now)?);
        }

        let parts = plan.finish(traces.reached.unwrap_or_default());
        let gone = parts.iter().filter(|part| matches!(part.source, Source::Gone));
        self.report.gone.extend(gone.map(|part| (log, part.offsets.clone())));
        if traces.reached.is_some() || !parts.is_empty() {
            self.logs.insert(log, parts);
        }
        Ok(())
    }

    /// A stand-in keeps a lost stream's records readable, and its number from being used again.
    fn name_streams(&mut self) -> Result<(), Cause> {
        let names = &mut self.report.names;
        let defined = self.replayed.image.table.all::<Definition>()?;
        names.extend(defined.into_iter().map(|(id, definition)| (id.0, definition.name)));
        // In reverse, so that a stream's last partition comes first.
        for log in self.logs.keys().rev() {
            if is_spool(*log) || names.contains_key(&log.family) {
                continue;
            }
            let mut name = format!("recovered-{}", log.family);
            while names.values().any(|taken| *taken == name) {
                name.push('_');
            }
            names.insert(log.family, name.clone());
            self.report.undefined.push(log.family);
            let configs = [(FILTERS_CONFIG, "none"), ("retention.ms", "-1")];
            self.stand_ins.push(Definition {
                id: StreamId(log.family),
                uuid: random_id(),
                name,
                partitions: log.index.saturating_add(1),
                configs: configs.map(|(name, value)| (name.into(), value.into())).into(),
            });
        }
        Ok(())
    }
}
