//! A queue's entries, and the chunks of them that the table stores.

use std::num::NonZeroU32;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::QueueId;
use crate::engine::spool::Place;
use crate::engine::{Grant, History, Tag};
use crate::log::{Kind, Stored};
use crate::mesh::Slot;
use crate::message::Qos;
use crate::time::Timestamp;

/// A chunk is written whole whenever one of its entries changes, so it is short.
pub(super) const CHUNK_LEN: u64 = 64;
/// What an entry counts for beside its message, so that a quota also bounds their number.
const ENTRY_COST: usize = 64;

/// A queue, and the number of its first entry divided by [`CHUNK_LEN`].
pub type ChunkId = (QueueId, u64);

/// How a message is to be delivered: what all the subscriptions that matched it come to.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub qos: Qos,
    retain_as_published: bool,
    meta: bool,
    identifiers: Vec<NonZeroU32>,
}

/// A derived one would pass the dangling pointers of empty vectors to `memcmp`. With AVX-512 that is
/// a masked load from an unmapped page, which takes hundreds of cycles.
impl PartialEq for Terms {
    fn eq(&self, other: &Self) -> bool {
        let Self { qos, retain_as_published, meta, identifiers } = self;
        (*qos, *retain_as_published, *meta) == (other.qos, other.retain_as_published, other.meta)
            && identifiers.iter().eq(&other.identifiers)
    }
}

impl Terms {
    pub fn new(grants: &[Grant], published: Qos) -> Self {
        Self {
            qos: grants.iter().map(|grant| grant.qos).max().unwrap_or_default().min(published),
            retain_as_published: grants.iter().any(|grant| grant.retain_as_published),
            meta: grants.iter().any(|grant| grant.meta),
            identifiers: grants.iter().filter_map(|grant| grant.identifier).collect(),
        }
    }

    /// For a queue whose members each have a grant of their own.
    pub fn at(qos: Qos) -> Self {
        Self { qos, ..Self::default() }
    }

    pub fn grants(&self) -> SmallVec<[Grant; 2]> {
        let Self { qos, retain_as_published, meta, .. } = *self;
        let grant = Grant { qos, retain_as_published, meta, ..Grant::default() };
        let identified = self.identifiers.iter().map(|id| Grant { identifier: Some(*id), ..grant });
        identified.chain(self.identifiers.is_empty().then_some(grant)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Spooled(Place),
    /// A packed message that need not outlive the broker.
    InMemory(Bytes),
    /// A session's client has the message, and only the end of their exchange is left.
    Received,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub body: Body,
    /// Of the packed message.
    pub len: u32,
    pub terms: Terms,
    /// What a session's client knows it by, from just before it is first sent.
    pub tag: Option<Tag>,
    /// When it came in, and what it has been through. Only a named queue keeps either.
    pub since: Timestamp,
    pub history: History,
}

impl Entry {
    pub fn cost(&self) -> usize {
        cost_of(self.len as usize)
    }

    pub fn place(&self) -> Option<Place> {
        match self.body {
            Body::Spooled(place) => Some(place),
            _ => None,
        }
    }

    pub fn is_stored(&self) -> bool {
        !matches!(self.body, Body::InMemory(_))
    }
}

pub fn cost_of(packed_len: usize) -> usize {
    ENTRY_COST + packed_len
}

#[derive(Debug, Serialize, Deserialize)]
enum Run {
    /// So many entries are gone.
    Gap(u8),
    /// An entry with no tag, and with the spool, terms and history of the one before. It is so many
    /// offsets on, and so many milliseconds later.
    Like { step: i64, later: i64, len: u32 },
    Whole {
        place: Option<Place>,
        len: u32,
        terms: Terms,
        tag: Option<Tag>,
        since: Timestamp,
        history: History,
    },
}

/// Most entries take five bytes here.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredChunk(Vec<Run>);

impl Stored for StoredChunk {
    const KIND: Kind = Kind::Backlog;
    type Id = ChunkId;

    fn slot((queue, _): &ChunkId) -> Slot {
        queue.slot
    }
}

impl StoredChunk {
    /// `None` if none of them is to be stored.
    pub fn of(entries: &[Option<Entry>]) -> Option<Self> {
        let (mut runs, mut gap, mut before) = (Vec::new(), 0, None::<&Entry>);
        for entry in entries {
            let Some(entry) = entry.as_ref().filter(|entry| entry.is_stored()) else {
                gap += 1;
                continue;
            };
            runs.extend((gap > 0).then(|| Run::Gap(std::mem::take(&mut gap))));
            let Entry { len, tag, since, history, .. } = *entry;
            let alike = before.filter(|before| {
                tag.is_none() && before.history == history && before.terms == entry.terms
            });
            runs.push(
                match (
                    alike.and_then(|before| Some((before.place()?, before.since))),
                    entry.place(),
                ) {
                    (Some((from, earlier)), Some(to)) if from.spool == to.spool => Run::Like {
                        step: to.offset.0 - from.offset.0,
                        later: since.0.wrapping_sub(earlier.0),
                        len,
                    },
                    (_, place) => {
                        Run::Whole { place, len, terms: entry.terms.clone(), tag, since, history }
                    }
                },
            );
            before = Some(entry);
        }
        (!runs.is_empty()).then_some(Self(runs))
    }

    pub fn entries(self) -> Vec<Option<Entry>> {
        let mut entries: Vec<Option<Entry>> = Vec::with_capacity(self.0.len() + 1);
        for run in self.0 {
            match run {
                Run::Gap(count) => entries.resize(entries.len() + usize::from(count), None),
                Run::Whole { place, len, terms, tag, since, history } => {
                    let body = place.map_or(Body::Received, Body::Spooled);
                    entries.push(Some(Entry { body, len, terms, tag, since, history }));
                }
                Run::Like { step, later, len } => {
                    let entry = entries.iter().rev().flatten().next().and_then(|before| {
                        let place = before.place()?;
                        let body = Body::Spooled(Place { offset: place.offset + step, ..place });
                        let since = Timestamp(before.since.0.wrapping_add(later));
                        Some(Entry {
                            body,
                            len,
                            tag: None,
                            since,
                            terms: before.terms.clone(),
                            ..*before
                        })
                    });
                    entries.push(entry);
                }
            }
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Offset;
    use crate::mesh::Share;

    fn random_entry(random: &mut fastrand::Rng) -> Option<Entry> {
        let spool = Share { last: 1, index: random.u8(..8) / 7 };
        let body = match random.u8(..10) {
            0 | 1 => return None,
            2 => Body::Received,
            3 => Body::InMemory(Bytes::new()),
            _ => Body::Spooled(Place { spool, offset: Offset(random.i64(..1 << 40).abs() % 999) }),
        };
        let grant = Grant { identifier: NonZeroU32::new(random.u32(..9) / 7), ..Grant::default() };
        let tag = (random.u8(..5) == 0).then(|| Tag(random.u16(1..99)));
        Some(Entry {
            body,
            len: random.u32(..),
            terms: Terms::new(&[grant], Qos::AtLeastOnce),
            tag,
            since: Timestamp(random.i64(..)),
            history: History { deliveries: random.u32(..9) / 7, death: None },
        })
    }

    #[test]
    fn a_chunk_gives_back_each_stored_entry_in_its_position() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut entries: Vec<_> =
                (0..random.u64(..=CHUNK_LEN)).map(|_| random_entry(&mut random)).collect();
            let read = StoredChunk::of(&entries).map(StoredChunk::entries).unwrap_or_default();
            entries.iter_mut().for_each(|entry| drop(entry.take_if(|entry| !entry.is_stored())));
            while entries.pop_if(|entry| entry.is_none()).is_some() {}
            assert_eq!(read, entries);
        }
    }
}
