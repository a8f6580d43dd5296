//! Where a reader stands in each partition, and which of them is to be asked next.
//!
//! A partition is at one stage at a time. It goes to the back of the queue after each read, so
//! none can starve another.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use bytes::Bytes;

use super::copies::Copies;
use crate::batch::{Cursor, Offset, OwnedRecord, Record, Source};
use crate::engine::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Locate(Position),
    Read,
    Watch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    Due(Step),
    Asked(Step),
    /// The same, and the answer is of no use any more.
    AskedInVain,
    Fetched,
    Watched,
}

#[derive(Clone, Copy, Debug, Default)]
struct Lane {
    /// The first offset that has never been offered.
    next: Offset,
    stage: Stage,
    /// A member of a group reads only the partitions that it is granted.
    is_open: bool,
    has_moved: bool,
    /// The end that its read under way tells of may be an old one.
    is_stale: bool,
}

#[derive(Debug)]
pub(super) struct Fetched {
    pub index: u32,
    pub current: Option<Cursor>,
    pub chunks: VecDeque<Bytes>,
    pub next: Offset,
    pub end: Offset,
}

type Records = BTreeSet<(u32, Offset)>;

fn all_of(index: u32) -> RangeInclusive<(u32, Offset)> {
    (index, Offset(i64::MIN))..=(index, Offset(i64::MAX))
}

fn first_of(records: &Records, index: u32) -> Option<Offset> {
    records.range(all_of(index)).next().map(|(_, offset)| *offset)
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    due: VecDeque<u32>,
    asked: usize,
    pub fetched: VecDeque<Fetched>,
    unacknowledged: Records,
    /// Those that the client gave back. They are read and offered again.
    released: Records,
    /// The same, of open partitions, where there is a copy to offer instead.
    at_hand: Records,
    copies: Copies,
    /// Partitions whose progress may have changed.
    moved: Vec<u32>,
}

impl Lanes {
    pub fn len(&self) -> u32 {
        self.lanes.len() as u32
    }

    /// The new ones are shut.
    pub fn grow(&mut self, len: u32) {
        self.lanes.resize(self.lanes.len().max(len as usize), Lane::default());
    }

    pub fn next(&mut self, index: u32) -> &mut Offset {
        &mut self.lanes[index as usize].next
    }

    /// Where the next read begins.
    pub fn read_from(&self, index: u32) -> Offset {
        first_of(&self.released, index).unwrap_or(self.lanes[index as usize].next)
    }

    /// The lowest offset that the client has not finished with.
    pub fn progress(&self, index: u32) -> Offset {
        let open = [&self.unacknowledged, &self.at_hand].map(|records| first_of(records, index));
        open.into_iter().flatten().fold(self.read_from(index), Offset::min)
    }

    pub fn awaits_client(&self, index: u32) -> bool {
        first_of(&self.unacknowledged, index).is_some()
    }

    /// Requests that are unanswered, and reads that are not used up.
    pub fn ahead(&self) -> usize {
        self.asked + self.fetched.len()
    }

    pub fn schedule(&mut self, index: u32, step: Step) {
        let stage = &mut self.lanes[index as usize].stage;
        if !matches!(std::mem::replace(stage, Stage::Due(step)), Stage::Due(_)) {
            self.due.push_back(index);
        }
    }

    /// Begins to read a partition.
    pub fn open(&mut self, index: u32, from: Offset) {
        self.grow(index + 1);
        let lane = &mut self.lanes[index as usize];
        (lane.next, lane.is_open) = (from, true);
        self.read_afresh(index);
    }

    /// Offers no more of a partition. What the client has of it still counts.
    pub fn shut(&mut self, index: u32) {
        self.lanes[index as usize].is_open = false;
        self.released.extend(self.at_hand.extract_if(all_of(index), |_| true));
        self.read_afresh(index);
    }

    /// Forgets what the client has of a partition that is shut.
    pub fn forget(&mut self, index: u32) {
        for records in [&mut self.unacknowledged, &mut self.released, &mut self.at_hand] {
            records.extract_if(all_of(index), |_| true).for_each(drop);
        }
        self.copies.forget(all_of(index));
    }

    /// Drops what was read, or asked for, ahead of the client.
    fn read_afresh(&mut self, index: u32) {
        match &mut self.lanes[index as usize].stage {
            stage @ (Stage::Asked(_) | Stage::AskedInVain) => *stage = Stage::AskedInVain,
            _ => {
                self.fetched.retain(|fetched| fetched.index != index);
                self.schedule(index, Step::Read);
            }
        }
    }

    /// The next step, which the caller must take.
    pub fn pop_due(&mut self) -> Option<(u32, Step)> {
        loop {
            let index = self.due.pop_front()?;
            let lane = &mut self.lanes[index as usize];
            let Stage::Due(step) = lane.stage else { unreachable!("only those are queued") };
            lane.stage = match step {
                Step::Read | Step::Watch if !lane.is_open => Stage::Idle,
                Step::Watch => Stage::Watched,
                _ => Stage::Asked(step),
            };
            self.asked += usize::from(lane.stage == Stage::Asked(step));
            if lane.stage != Stage::Idle {
                return Some((index, step));
            }
        }
    }

    /// What was asked, unless the answer is to be ignored.
    pub fn answered(&mut self, index: u32) -> Option<Step> {
        self.asked -= 1;
        match std::mem::take(&mut self.lanes[index as usize].stage) {
            Stage::Asked(step) => Some(step),
            _ => {
                self.schedule(index, Step::Read);
                None
            }
        }
    }

    pub fn keep(&mut self, fetched: Fetched) {
        self.lanes[fetched.index as usize].stage = Stage::Fetched;
        self.fetched.push_back(fetched);
    }

    /// The partition has grown.
    pub fn wake(&mut self, index: u32) {
        if self.lanes[index as usize].stage == Stage::Watched {
            self.schedule(index, Step::Read);
        }
    }

    /// All before `reached` has been looked at, so a released record that was not there is gone.
    pub fn go_on(&mut self, index: u32, reached: Offset, end: Offset) {
        let passed = (index, Offset(i64::MIN))..(index, reached);
        for gone in self.released.extract_if(passed, |_| true) {
            self.copies.take(gone);
        }
        let next = self.next(index);
        *next = reached.max(*next);
        self.mark_moved(index);
        let is_stale = std::mem::take(&mut self.lanes[index as usize].is_stale);
        let has_more = is_stale || self.read_from(index) < end;
        self.schedule(index, if has_more { Step::Read } else { Step::Watch });
    }

    /// Has every partition read once more before it is watched.
    pub fn seek_end(&mut self) {
        for index in 0..self.len() {
            let lane = &mut self.lanes[index as usize];
            match lane.stage {
                Stage::Watched | Stage::Due(Step::Watch) => self.schedule(index, Step::Read),
                Stage::Asked(Step::Read) | Stage::Fetched => lane.is_stale = true,
                _ => {}
            }
        }
    }

    /// Whether every partition that is open is watched.
    pub fn is_at_end(&self) -> bool {
        self.due.is_empty() && self.ahead() == 0 && self.at_hand.is_empty()
    }

    /// Whether the record is due to be offered. If so, it is no longer.
    pub fn claim(&mut self, index: u32, offset: Offset) -> bool {
        let next = self.next(index);
        let is_new = offset >= *next;
        *next = (offset + 1).max(*next);
        let is_released = !is_new && self.released.remove(&(index, offset));
        if is_released {
            self.copies.take((index, offset));
        }
        is_new || is_released
    }

    pub fn await_client(&mut self, index: u32, offset: Offset) {
        self.unacknowledged.insert((index, offset));
    }

    /// Is shown every record that is read, so that one more read serves all of a batch's releases.
    #[inline]
    pub fn copy_if_wanted(&mut self, index: u32, record: &Record<'_>, source: Source) {
        if self.copies.are_wanted && self.unacknowledged.contains(&(index, record.offset)) {
            self.copies.keep(index, record, source);
        }
    }

    pub fn has_records(&self) -> bool {
        !self.fetched.is_empty() || !self.at_hand.is_empty()
    }

    /// A record that was given back, and need not be read again.
    pub fn claim_copy(&mut self) -> Option<(u32, OwnedRecord, Source)> {
        let key @ (index, _) = self.at_hand.pop_first()?;
        let (copy, source) = self.copies.take(key).expect("only a copy is at hand");
        Some((index, copy, source))
    }

    pub fn finish(&mut self, index: u32, offset: Offset) {
        if self.unacknowledged.remove(&(index, offset)) {
            self.copies.take((index, offset));
            self.mark_moved(index);
        }
    }

    pub fn release(&mut self, index: u32, offset: Offset) {
        let key = (index, offset);
        if !self.unacknowledged.remove(&key) {
            return;
        }
        self.copies.are_wanted = true;
        // It must not overtake one that is being read again.
        let is_next = self.lanes[index as usize].is_open && offset < self.read_from(index);
        if is_next && self.copies.has(key) {
            self.at_hand.insert(key);
        } else {
            self.copies.take(key);
            self.released.insert(key);
            self.released.extend(self.at_hand.extract_if(key..=*all_of(index).end(), |_| true));
            self.read_afresh(index);
        }
    }

    pub fn mark_moved(&mut self, index: u32) {
        if !std::mem::replace(&mut self.lanes[index as usize].has_moved, true) {
            self.moved.push(index);
        }
    }

    pub fn has_moved(&self) -> bool {
        !self.moved.is_empty()
    }

    /// The progress of each partition in which it may have changed since the last call.
    pub fn take_moved(&mut self) -> Vec<(u32, Offset)> {
        let moved = std::mem::take(&mut self.moved);
        moved.iter().for_each(|index| self.lanes[*index as usize].has_moved = false);
        moved.into_iter().map(|index| (index, self.progress(index))).collect()
    }
}
