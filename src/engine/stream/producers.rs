//! What a partition remembers of idempotent producers, so that a batch sent again is stored once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{PartitionId, StreamError};
use crate::batch::{BatchHeader, Offset};
use crate::engine::Engine;
use crate::engine::txn::Marker;
use crate::log::{Change, Kind, LogId, Stored};
use crate::mesh::Slot;
use crate::time::{Instant, Now, Timestamp};

/// As many as a Kafka client may have in flight.
const BATCHES_REMEMBERED: usize = 5;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// The wall clock may jump, so a producer must have been this long silent by the steady one too.
const SURELY_SILENT: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Serialize, Deserialize)]
struct Appended {
    first_sequence: i32,
    last_sequence: i32,
    base: Offset,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ProducerState {
    epoch: i16,
    last_seen: Timestamp,
    batches: VecDeque<Appended>,
    /// The first offset of its open transaction.
    open_from: Option<Offset>,
    /// The start of this run, for a producer from an earlier one.
    #[serde(skip)]
    last_heard: Instant,
}

impl ProducerState {
    /// The offset after the producer's last batch.
    pub fn end(&self) -> Offset {
        self.batches.back().map_or(Offset(0), |last| {
            let delta = last.last_sequence.wrapping_sub(last.first_sequence) & i32::MAX;
            last.base + i64::from(delta) + 1
        })
    }
}

impl Stored for ProducerState {
    const KIND: Kind = Kind::Producer;
    type Id = (PartitionId, i64);

    fn slot((partition, _): &Self::Id) -> Slot {
        LogId::from(*partition).slot()
    }
}

#[derive(Debug)]
pub struct KnownProducer {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_seen: Timestamp,
    pub open_from: Option<Offset>,
}

pub(super) enum Verdict {
    New,
    /// It is stored already, at this offset.
    Repeat(Offset),
}

#[derive(Debug, Default)]
pub(super) struct Producers {
    states: BTreeMap<i64, ProducerState>,
    /// Those that may be forgotten, since they have no transaction open.
    by_last_seen: BTreeSet<(Timestamp, i64)>,
}

impl Producers {
    pub fn insert(&mut self, producer: i64, state: ProducerState) {
        self.by_last_seen.extend(state.open_from.is_none().then_some((state.last_seen, producer)));
        self.states.insert(producer, state);
    }

    pub fn open_from(&self, producer: i64) -> Option<Offset> {
        self.states.get(&producer)?.open_from
    }

    pub fn known(&self) -> impl Iterator<Item = KnownProducer> {
        self.states.iter().map(
            |(id, &ProducerState { epoch, last_seen, open_from, ref batches, .. })| {
                let last_sequence = batches.back().map(|last| last.last_sequence);
                KnownProducer { id: *id, epoch, last_sequence, last_seen, open_from }
            },
        )
    }

    /// A producer that is not known may start anywhere, as on Kafka: it may have been forgotten.
    pub fn judge(&self, batch: &BatchHeader<'_>) -> Result<Verdict, StreamError> {
        let Some(state) = self.states.get(&batch.producer_id()) else { return Ok(Verdict::New) };
        let sequences = (batch.base_sequence(), batch.last_sequence());
        let expected = match batch.producer_epoch().cmp(&state.epoch) {
            std::cmp::Ordering::Less => return Err(StreamError::StaleEpoch),
            std::cmp::Ordering::Greater => 0,
            std::cmp::Ordering::Equal => {
                let same = |old: &&Appended| (old.first_sequence, old.last_sequence) == sequences;
                if let Some(old) = state.batches.iter().find(same) {
                    return Ok(Verdict::Repeat(old.base));
                }
                state.batches.back().map_or(0, |last| last.last_sequence.wrapping_add(1) & i32::MAX)
            }
        };
        if sequences.0 == expected {
            Ok(Verdict::New)
        } else {
            Err(StreamError::OutOfOrderSequence)
        }
    }

    /// Remembers a new batch. Returns the changes that must be committed with it.
    pub fn record(
        &mut self,
        partition: PartitionId,
        batch: &BatchHeader<'_>,
        base: Offset,
        now: Now,
        limit: usize,
    ) -> Vec<Change> {
        let Some(producer) = batch.producer() else { return Vec::new() };
        let mut state = self.take(producer.id, producer.epoch, now);
        if state.batches.len() == BATCHES_REMEMBERED {
            state.batches.pop_front();
        }
        let (first_sequence, last_sequence) = (producer.base_sequence, batch.last_sequence());
        state.batches.push_back(Appended { first_sequence, last_sequence, base });
        state.open_from = state.open_from.or(batch.is_transactional().then_some(base));
        self.put((partition, producer.id), state, now, limit)
    }

    /// Returns the first offset of the transaction that the marker ends, if that wrote here, and the
    /// changes that must be committed with it. From now on an older epoch is refused.
    pub fn end_transaction(
        &mut self,
        partition: PartitionId,
        Marker { producer, epoch, .. }: Marker,
        now: Now,
        limit: usize,
    ) -> (Option<Offset>, Vec<Change>) {
        let mut state = self.take(producer, epoch, now);
        (state.open_from.take(), self.put((partition, producer), state, now, limit))
    }

    /// Takes out a producer's state as it is in `epoch`, heard from just now.
    fn take(&mut self, producer: i64, epoch: i16, now: Now) -> ProducerState {
        let (mut batches, mut open_from) = (VecDeque::new(), None);
        if let Some(old) = self.states.remove(&producer) {
            self.by_last_seen.remove(&(old.last_seen, producer));
            open_from = old.open_from;
            if old.epoch == epoch {
                batches = old.batches;
            }
        }
        // Never behind another's, or a clock set back would make this one the first to be forgotten.
        let last_seen =
            self.by_last_seen.last().map_or(now.wall, |(latest, _)| now.wall.max(*latest));
        ProducerState { epoch, last_seen, batches, open_from, last_heard: now.instant }
    }

    fn put(
        &mut self,
        id @ (partition, producer): (PartitionId, i64),
        state: ProducerState,
        now: Now,
        limit: usize,
    ) -> Vec<Change> {
        let mut changes = vec![Change::put(&id, &state)];
        if let Some(&(last_seen, oldest)) = self.by_last_seen.first()
            && (self.states.len() >= limit
                || (last_seen + FORGOTTEN_AFTER < now.wall
                    && self.states[&oldest].last_heard + SURELY_SILENT < now.instant))
        {
            self.by_last_seen.pop_first();
            self.states.remove(&oldest);
            changes.push(Change::delete::<ProducerState>(&(partition, oldest)));
        }
        self.insert(producer, state);
        changes
    }
}

impl Engine {
    /// The generation, the core and a count: unique for good, with nothing to store.
    pub(in crate::engine) fn new_producer_id(&mut self) -> i64 {
        self.producers_made = self.producers_made.wrapping_add(1);
        let generation = i64::from(self.store.manifest().generation);
        let id = generation << 40
            | i64::from(self.placement.here().0) << 32
            | i64::from(self.producers_made);
        id & i64::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, Producer};
    use crate::engine::stream::StreamId;

    /// Whether producer 1 is still known after producer 2 writes at `later`.
    fn is_remembered(later: Now, limit: usize) -> bool {
        let batches = [1, 2].map(|id| {
            let (mut bytes, producer) = (Vec::new(), Producer { id, epoch: 0, base_sequence: 0 });
            let mut builder = BatchBuilder::begin(&mut bytes).with_producer(producer);
            builder.push(&mut bytes, 0, None, None, []);
            builder.finish(&mut bytes, Offset(0));
            bytes
        });
        let [first, second] = batches.each_ref().map(|bytes| BatchHeader::parse(bytes).unwrap());
        let (mut producers, partition) =
            (Producers::default(), PartitionId { stream: StreamId(1), index: 0 });
        producers.record(partition, &first, Offset(0), Now::default(), limit);
        producers.record(partition, &second, Offset(1), later, limit);
        matches!(producers.judge(&first), Ok(Verdict::Repeat(Offset(0))))
    }

    #[test]
    fn a_producer_is_forgotten_for_age_or_room_but_not_for_a_jump_of_the_clock() {
        let two_days = 2 * FORGOTTEN_AFTER;
        let jumped = Now { instant: Instant(0), wall: Timestamp(0) + two_days };
        assert!(is_remembered(jumped, 10));
        assert!(!is_remembered(Now { instant: Instant(0) + two_days, ..jumped }, 10));
        assert!(!is_remembered(Now::default(), 1));
    }
}
