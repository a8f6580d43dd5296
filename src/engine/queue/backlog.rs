//! The ordered entries of one queue. Each is waiting, taken by a consumer, or gone.
//!
//! The table is where entries live. A chunk is unpacked when it is touched and packed again with the
//! next commit, so only chunks that hold a message in memory stay here.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::QueueId;
use super::chunk::{Body, CHUNK_LEN, Entry, StoredChunk};
use crate::engine::spool::{Anchors, Spool};
use crate::log::{Change, Store, Table, Urgency};

/// An entry's place in its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(u64);

impl Number {
    pub fn following(self) -> Self {
        Self(self.0 + 1)
    }

    fn chunk(self) -> u64 {
        self.0 / CHUNK_LEN
    }

    fn index(self) -> usize {
        (self.0 % CHUNK_LEN) as usize
    }
}

#[derive(Debug)]
struct Chunk {
    number: u64,
    entries: Vec<Option<Entry>>,
    /// As the spool knows it.
    anchors: Anchors,
    is_touched: bool,
    /// It differs from what the table has.
    is_changed: bool,
}

impl Chunk {
    fn reanchor(&mut self, queue: QueueId, spool: &mut Spool) {
        let old = std::mem::replace(&mut self.anchors, anchors_of(self.entries.iter().flatten()));
        spool.move_anchors((queue, self.number), &old, &self.anchors);
    }
}

/// For each spool that the entries point into, their earliest place in it.
pub fn anchors_of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Anchors {
    let mut anchors = Anchors::new();
    for place in entries.into_iter().filter_map(Entry::place) {
        match anchors.iter_mut().find(|anchor| anchor.spool == place.spool) {
            Some(anchor) => *anchor = place.min(*anchor),
            None => anchors.push(place),
        }
    }
    anchors
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub messages: usize,
    pub bytes: usize,
}

impl Size {
    fn add(&mut self, cost: usize) {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + cost);
    }

    fn subtract(&mut self, cost: usize) {
        (self.messages, self.bytes) = (self.messages - 1, self.bytes - cost);
    }
}

/// Runs of chunks past the cursor that are gone, by where each begins. An old message that stays
/// must not make every search walk all that has passed through the queue since.
#[derive(Debug, Default)]
struct Holes(BTreeMap<u64, u64>);

impl Holes {
    /// The first chunk from this one on that is in no hole.
    fn skip(&self, chunk: u64) -> u64 {
        self.0.range(..=chunk).next_back().map_or(chunk, |(_, end)| chunk.max(*end))
    }

    fn add(&mut self, chunks: Range<u64>) {
        if !chunks.is_empty() && self.skip(chunks.start) == chunks.start {
            let end = self.0.remove(&chunks.end).unwrap_or(chunks.end);
            let before = self.0.range(..chunks.start).next_back();
            let joined = before.filter(|(_, end)| **end == chunks.start);
            self.0.insert(joined.map_or(chunks.start, |(start, _)| *start), end);
        }
    }

    fn forget_before(&mut self, chunk: u64) {
        while self.0.first_key_value().is_some_and(|(_, end)| *end <= chunk) {
            self.0.pop_first();
        }
    }
}

#[derive(Debug)]
pub struct Backlog {
    id: QueueId,
    unpacked: VecDeque<Chunk>,
    touched: Vec<u64>,
    next: Number,
    /// Every entry from here on is waiting, unless it was taken ahead of its turn. Of the earlier
    /// ones, only those that came back are.
    cursor: Number,
    returned: BTreeSet<Number>,
    taken_ahead: BTreeSet<Number>,
    holes: Holes,
    pub all: Size,
    pub waiting: Size,
}

impl Backlog {
    pub fn new(id: QueueId) -> Self {
        Self {
            id,
            unpacked: VecDeque::new(),
            touched: Vec::new(),
            next: Number(0),
            cursor: Number(0),
            returned: BTreeSet::new(),
            taken_ahead: BTreeSet::new(),
            holes: Holes::default(),
            all: Size::default(),
            waiting: Size::default(),
        }
    }

    /// Counts the entries of a stored chunk, and gives them back with their numbers. Chunks must
    /// come in order. An entry with a tag is taken.
    pub fn restore(&mut self, chunk: u64, stored: StoredChunk) -> Vec<(Number, Entry)> {
        if self.waiting.messages > 0 {
            self.holes.add(self.next.0.div_ceil(CHUNK_LEN)..chunk);
        }
        let numbered = (chunk * CHUNK_LEN..).map(Number).zip(stored.entries());
        let mut entries: Vec<_> =
            numbered.filter_map(|(number, entry)| Some((number, entry?))).collect();
        for (number, entry) in &mut entries {
            // Only a repair leaves a taken entry behind one that waits.
            entry.tag.take_if(|_| self.waiting.messages > 0);
            self.next = Number(number.0 + 1);
            self.all.add(entry.cost());
            if self.waiting.messages == 0 {
                self.cursor = if entry.tag.is_some() { self.next } else { *number };
            }
            if entry.tag.is_none() {
                self.waiting.add(entry.cost());
            }
        }
        entries
    }

    fn chunk(&mut self, number: u64, table: &Table) -> &mut Chunk {
        let found = self.unpacked.binary_search_by_key(&number, |chunk| chunk.number);
        let (Ok(index) | Err(index)) = found;
        if found.is_err() {
            let stored = table.get::<StoredChunk>(&(self.id, number));
            let entries = stored.map(StoredChunk::entries).unwrap_or_default();
            let anchors = anchors_of(entries.iter().flatten());
            let chunk = Chunk { number, entries, anchors, is_touched: false, is_changed: false };
            self.unpacked.insert(index, chunk);
        }
        let chunk = &mut self.unpacked[index];
        if !std::mem::replace(&mut chunk.is_touched, true) {
            self.touched.push(number);
        }
        chunk
    }

    pub fn push(&mut self, entry: Entry, table: &Table) {
        let number = self.next;
        self.next.0 += 1;
        self.all.add(entry.cost());
        self.waiting.add(entry.cost());
        let chunk = self.chunk(number.chunk(), table);
        chunk.is_changed |= entry.is_stored();
        chunk.entries.resize(number.index(), None);
        chunk.entries.push(Some(entry));
    }

    /// The number that the next entry gets.
    pub fn end(&self) -> Number {
        self.next
    }

    /// The oldest entry that is waiting.
    pub fn first(&mut self, table: &Table) -> Option<Number> {
        if let Some(number) = self.returned.first() {
            return Some(*number);
        } else if self.waiting.messages == 0 {
            return None;
        }
        self.cursor = self.seek(self.cursor, table).expect("a waiting entry is in some chunk");
        while self.taken_ahead.first().is_some_and(|taken| *taken < self.cursor) {
            self.taken_ahead.pop_first();
        }
        self.holes.forget_before(self.cursor.chunk());
        Some(self.cursor)
    }

    /// The oldest of those that wait, and are not before `from`.
    pub fn first_from(&mut self, from: Number, table: &Table) -> Option<Number> {
        if from <= self.cursor && self.returned.is_empty() {
            return self.first(table);
        }
        let returned = self.returned.range(from..).next().copied();
        returned.or_else(|| self.seek(from.max(self.cursor), table))
    }

    /// `from` is not before the cursor.
    fn seek(&mut self, mut from: Number, table: &Table) -> Option<Number> {
        loop {
            from = from.max(Number(self.holes.skip(from.chunk()) * CHUNK_LEN));
            if from >= self.next {
                return None;
            }
            let rest = self.chunk(from.chunk(), table).entries.iter().skip(from.index());
            from = match rest.map(Option::is_some).position(|is_there| is_there) {
                Some(skipped) => match Number(from.0 + skipped as u64) {
                    found if self.taken_ahead.contains(&found) => found.following(),
                    found => return Some(found),
                },
                None => Number((from.chunk() + 1) * CHUNK_LEN),
            };
        }
    }

    /// Whether the messages that follow this one lie so close that each extent of the spool has some.
    pub fn is_dense_from(&mut self, number: Number, table: &Table) -> bool {
        const WIDEST_STEP: u64 = 16;
        let is_long = self.next.0 - number.0 > 4 * CHUNK_LEN;
        let entries = &self.chunk(number.chunk(), table).entries;
        let mut places = entries.iter().flatten().filter_map(Entry::place);
        let (Some(first), Some(last)) = (places.next(), places.next_back()) else { return false };
        let steps = places.count() as u64 + 1;
        is_long && last.offset.0.abs_diff(first.offset.0) <= steps * WIDEST_STEP
    }

    pub fn has(&mut self, number: Number, table: &Table) -> bool {
        self.chunk(number.chunk(), table).entries.get(number.index()).is_some_and(Option::is_some)
    }

    pub fn is_waiting(&mut self, number: Number, table: &Table) -> bool {
        match number < self.cursor {
            true => self.returned.contains(&number),
            false => !self.taken_ahead.contains(&number) && self.has(number, table),
        }
    }

    /// Takes the oldest entry that is waiting.
    pub fn take(&mut self, table: &Table) -> Option<Number> {
        self.first(table).inspect(|number| self.take_at(*number, table))
    }

    /// Takes an entry that is waiting. It stays until it is removed or put back.
    pub fn take_at(&mut self, number: Number, table: &Table) {
        match number.cmp(&self.cursor) {
            Ordering::Less => drop(self.returned.remove(&number)),
            Ordering::Equal => self.cursor = number.following(),
            Ordering::Greater => drop(self.taken_ahead.insert(number)),
        }
        let cost = self.get(number, table).cost();
        self.waiting.subtract(cost);
    }

    pub fn put_back(&mut self, number: Number, table: &Table) {
        let cost = self.get(number, table).cost();
        self.waiting.add(cost);
        if !self.taken_ahead.remove(&number) {
            self.returned.insert(number);
        }
    }

    pub fn get(&mut self, number: Number, table: &Table) -> &Entry {
        let entry = &self.chunk(number.chunk(), table).entries[number.index()];
        entry.as_ref().expect("only an entry that is there is asked for")
    }

    pub fn edit(&mut self, number: Number, table: &Table) -> &mut Entry {
        let chunk = self.chunk(number.chunk(), table);
        let entry = chunk.entries[number.index()].as_mut().expect("the entry is there");
        chunk.is_changed |= entry.is_stored();
        entry
    }

    /// Lets go of the message of an entry that is taken, and keeps the entry.
    pub fn drop_body(&mut self, number: Number, table: &Table, spool: &mut Spool) {
        let entry = self.edit(number, table);
        let (place, len) = (entry.place(), std::mem::take(&mut entry.len) as usize);
        entry.body = Body::Received;
        place.into_iter().for_each(|place| spool.release(place, len));
        self.all.bytes -= len;
    }

    /// Removes an entry that is taken. Returns its cost if its message was in memory.
    pub fn remove(&mut self, number: Number, table: &Table, spool: &mut Spool) -> usize {
        let chunk = self.chunk(number.chunk(), table);
        let entry = chunk.entries[number.index()].take().expect("the entry is there");
        chunk.is_changed |= entry.is_stored();
        self.all.subtract(entry.cost());
        self.taken_ahead.remove(&number);
        entry.place().into_iter().for_each(|place| spool.release(place, entry.len as usize));
        if entry.is_stored() { 0 } else { entry.cost() }
    }

    /// Lends a chunk's entries, for their places to be changed.
    pub fn take_chunk(&mut self, number: u64, table: &Table) -> Vec<Option<Entry>> {
        std::mem::take(&mut self.chunk(number, table).entries)
    }

    pub fn put_chunk(&mut self, number: u64, entries: Vec<Option<Entry>>, spool: &mut Spool) {
        let index = self.unpacked.partition_point(|chunk| chunk.number < number);
        let chunk = &mut self.unpacked[index];
        (chunk.entries, chunk.is_changed) = (entries, true);
        chunk.reanchor(self.id, spool);
    }

    /// Stages the chunks that have changed.
    pub fn flush(&mut self, store: &mut Store, spool: &mut Spool) {
        for number in self.touched.drain(..) {
            let index = self.unpacked.partition_point(|chunk| chunk.number < number);
            let (chunk, id) = (&mut self.unpacked[index], (self.id, number));
            chunk.is_touched = false;
            if std::mem::take(&mut chunk.is_changed) {
                let change = match StoredChunk::of(&chunk.entries) {
                    Some(stored) => Change::put(&id, &stored),
                    None => Change::delete::<StoredChunk>(&id),
                };
                store.change(change, Urgency::Interval);
                chunk.reanchor(self.id, spool);
            }
            if (self.cursor.chunk() + 1..self.next.chunk()).contains(&number)
                && chunk.entries.iter().all(Option::is_none)
            {
                self.holes.add(number..number + 1);
            }
            if chunk.entries.iter().flatten().all(Entry::is_stored) {
                self.unpacked.remove(index);
            }
        }
        // Most queues are idle most of the time.
        if self.unpacked.is_empty() {
            (self.unpacked, self.touched) = Default::default();
        }
    }
}
