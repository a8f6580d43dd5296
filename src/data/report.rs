//! What a check or a repair found, and its wording.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use crate::batch::Offset;
use crate::engine::spool::is_spool;
use crate::log::{Damage, FileName, LogId};

/// Some offsets of one partition.
pub(super) type Stretch = (LogId, Range<Offset>);

#[derive(Debug)]
pub(super) struct Fault {
    pub damage: Damage,
    /// What the damaged bytes held, where that is known.
    pub held: Option<Stretch>,
}

impl From<Damage> for Fault {
    fn from(damage: Damage) -> Self {
        Self { damage, held: None }
    }
}

/// What [`check`](super::check) or [`repair`](super::repair) found. It displays as one line for
/// each finding, and a last one that sums them up.
#[derive(Debug, Default)]
pub struct Report {
    pub(super) faults: Vec<Fault>,
    pub(super) torn: Vec<(FileName, u64)>,
    /// Offsets of which no sound copy is left.
    pub(super) gone: Vec<Stretch>,
    /// Streams that have data and no definition.
    pub(super) undefined: Vec<u32>,
    pub(super) names: BTreeMap<u32, String>,
    pub(super) is_journal_incomplete: bool,
    pub(super) is_manifest_lost: bool,
    pub(super) segments: usize,
    pub(super) segment_bytes: u64,
    /// Where a repair has put the old files.
    pub(super) aside: Option<PathBuf>,
}

impl Report {
    /// Whether the directory was found without damage. A torn tail is not damage.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty() && self.gone.is_empty() && self.undefined.is_empty()
    }

    fn name(&self, stream: u32) -> &str {
        self.names.get(&stream).map_or("?", String::as_str)
    }

    fn describe(&self, (log, offsets): &Stretch) -> String {
        let (name, last) = (self.name(log.family), offsets.end + -1);
        match is_spool(*log) {
            true => format!(
                "{} message(s) of sessions and shared subscriptions",
                offsets.end - offsets.start
            ),
            false => format!(
                "stream {name}, partition {}, offsets {} to {last}",
                log.index, offsets.start
            ),
        }
    }
}

const UNKNOWN_RECORDS: &str = "the damaged part of the journal may have held the latest records \
    of any partition; if nothing else tells of them, their offsets are given out again";
const UNKNOWN_STATE: &str = "it may also have held a stream that had no other trace, a session's \
    latest changes and messages, or the state that keeps a producer's retry or a forwarded record \
    from being stored twice; or a user or a rule, so check `tercet user list` and `tercet acl list` \
    before the broker is exposed again";
const UNKNOWN_CLUSTER: &str = "the cluster id was in the manifest; Kafka clients get a new one";

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (file, position) in &self.torn {
            writeln!(f, "harmless: {file} ends in an unfinished commit at byte {position}")?;
        }
        for Fault { damage, held } in &self.faults {
            match held {
                Some(held) => writeln!(f, "damage: {damage} ({})", self.describe(held))?,
                None => writeln!(f, "damage: {damage}")?,
            }
        }
        for stream in &self.undefined {
            let name = self.name(*stream);
            writeln!(
                f,
                "undefined: the name, filters, configs and partition count of stream number \
                 {stream} are lost; a repair keeps its records as the stream {name}"
            )?;
        }
        for stretch in &self.gone {
            writeln!(f, "gone: {}", self.describe(stretch))?;
        }
        if self.is_journal_incomplete {
            writeln!(f, "unknown: {UNKNOWN_RECORDS}\nunknown: {UNKNOWN_STATE}")?;
        }
        if self.is_manifest_lost {
            writeln!(f, "unknown: {UNKNOWN_CLUSTER}")?;
        }
        let Self { segments, segment_bytes, .. } = self;
        let read = format!("{} stream(s), {segments} segment(s)", self.names.len());
        let gone: i128 = self.gone.iter().map(|(_, at)| i128::from(at.end - at.start)).sum();
        match &self.aside {
            _ if self.is_sound() => writeln!(f, "sound: {read} of {segment_bytes} bytes in all"),
            None => writeln!(f, "not sound: {read}; {gone} offset(s) known to be gone"),
            Some(aside) => writeln!(
                f,
                "repaired: {gone} offset(s) known to be gone; the old files are in {}",
                aside.display()
            ),
        }
    }
}
