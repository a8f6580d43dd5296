//! The account of every message: what was sent, what was acknowledged, and what each subscriber got.
//!
//! A lane is a run of messages that a broker must keep in order: a sender has one, or one for each
//! of its Kafka partitions. A payload opens with its lane, its number there and its due time, and
//! the rest is fixed noise, so a delivery is compared with what was sent.
//!
//! Each thread has a [`Ledger`] for its own clients, and they share one [`Book`].

mod book;
mod latency;
mod streak;
mod track;

use std::collections::VecDeque;
use std::fmt;
use std::ops::Add;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use book::Lane;
pub use book::{Book, Terms};
use latency::Recorder;
pub use latency::{INTERVAL, Intervals, empty_histogram};
use serde::Serialize;
use streak::Streak;
use track::{Arrival, Track};

use crate::agenda::Agenda;

pub const STAMP_LEN: usize = 16;
/// A stamp is a lane in 24 bits, a number in 40, and a time in 64.
const LANE_SHIFT: u32 = 104;
const NUMBER_SHIFT: u32 = 64;
const NUMBER_MASK: u64 = (1 << (LANE_SHIFT - NUMBER_SHIFT)) - 1;
const MAX_LANES: usize = 1 << (u128::BITS - LANE_SHIFT);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// Deliveries that were never sent to that topic in that form.
    pub damaged: u64,
    pub unacknowledged: u64,
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [
            (self.lost, "lost"),
            (self.duplicated, "duplicated"),
            (self.reordered, "reordered"),
            (self.damaged, "damaged"),
            (self.unacknowledged, "unacknowledged"),
        ];
        let found = kinds.iter().filter(|(count, _)| *count > 0);
        let found: Vec<_> = found.map(|(count, kind)| format!("{count} {kind}")).collect();
        f.write_str(&if found.is_empty() { "ok".into() } else { found.join(", ") })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub sent: u64,
    pub acknowledged: u64,
    /// Each message counts once for each subscriber that got it.
    pub delivered: u64,
}

impl Add for Faults {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lost: self.lost + other.lost,
            duplicated: self.duplicated + other.duplicated,
            reordered: self.reordered + other.reordered,
            damaged: self.damaged + other.damaged,
            unacknowledged: self.unacknowledged + other.unacknowledged,
        }
    }
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            sent: self.sent + other.sent,
            acknowledged: self.acknowledged + other.acknowledged,
            delivered: self.delivered + other.delivered,
        }
    }
}

#[derive(Clone, Default)]
struct Outbox {
    sent: u64,
    acknowledged: u64,
    /// Due times, each with how many messages have it, if acknowledgements are what is timed.
    untimed: VecDeque<(u64, u64)>,
}

struct Reader<'a> {
    topic: u32,
    tracks: Vec<Track>,
    reached: &'a [AtomicU64],
}

pub struct Ledger<'a> {
    book: &'a Book,
    payload: Vec<u8>,
    outboxes: Vec<Outbox>,
    readers: Vec<Reader<'a>>,
    streak: Streak,
    /// To delivery or, with no subscribers, to the acknowledgement.
    latency: Recorder,
    /// What was wrong with deliveries. What is missing shows only in the sum of all totals.
    pub faults: Faults,
    pub totals: Totals,
    /// Senders whose messages have been delivered, so that their windows may have opened.
    pub relieved: Agenda,
}

impl<'a> Ledger<'a> {
    /// Messages that are due before `timed_from` are checked but not timed.
    pub fn new(book: &'a Book, timed_from: u64) -> Self {
        Self {
            book,
            payload: book.payload.clone(),
            outboxes: vec![Outbox::default(); book.senders()],
            readers: Vec::new(),
            streak: Streak::default(),
            latency: Recorder::new(timed_from),
            faults: Faults::default(),
            totals: Totals::default(),
            relieved: Agenda::new(book.senders()),
        }
    }

    /// Returns the number, in this ledger, of a subscriber that reads one copy of a topic.
    pub fn add_reader(&mut self, topic: usize, copy: usize) -> usize {
        let entry = &self.book.topics[topic];
        let tracks = vec![Track::default(); entry.lanes];
        self.readers.push(Reader { topic: topic as u32, tracks, reached: &entry.reached[copy] });
        self.readers.len() - 1
    }

    #[inline]
    pub fn sent_by(&self, sender: usize) -> u64 {
        self.outboxes[sender].sent
    }

    /// How many of a sender's messages await an acknowledgement or its average subscriber. The
    /// slowest counts for half, so that one which has stopped still stops the sender.
    pub fn lead(&self, sender: usize) -> u64 {
        let (outbox, entry) = (&self.outboxes[sender], &self.book.senders[sender]);
        let copies = &self.book.topics[entry.topic].reached;
        let leads = copies.iter().map(|reached| outbox.sent - reached[entry.place].load(Relaxed));
        let (sum, most) = leads.fold((0, 0), |(sum, most), lead| (sum + lead, lead.max(most)));
        let unacknowledged =
            if self.book.terms.is_acknowledged { outbox.sent - outbox.acknowledged } else { 0 };
        sum.div_ceil(copies.len().max(1) as u64).max(most / 2).max(unacknowledged)
    }

    /// The payload of the next message in one of a sender's lanes.
    #[inline]
    pub fn send(&mut self, sender: usize, lane: usize, due: u64) -> &[u8] {
        let (outbox, terms) = (&mut self.outboxes[sender], &self.book.terms);
        let lane = self.book.senders[sender].first_lane + lane;
        let sent = &self.book.lanes[lane].sent;
        let number = sent.load(Relaxed);
        sent.store(number + 1, Release);
        outbox.sent += 1;
        self.totals.sent += 1;
        if terms.is_acknowledged && terms.copies == 0 {
            match outbox.untimed.back_mut() {
                Some((last, count)) if *last == due => *count += 1,
                _ => outbox.untimed.push_back((due, 1)),
            }
        }
        let stamp =
            (lane as u128) << LANE_SHIFT | u128::from(number) << NUMBER_SHIFT | u128::from(due);
        self.payload[..STAMP_LEN].copy_from_slice(&stamp.to_be_bytes());
        &self.payload
    }

    /// The broker has taken the sender's oldest `count` messages.
    #[inline]
    pub fn acknowledge(&mut self, sender: usize, mut count: u64, now: u64) {
        let outbox = &mut self.outboxes[sender];
        self.totals.acknowledged += count;
        outbox.acknowledged += count;
        while count > 0
            && let Some((due, left)) = outbox.untimed.front_mut()
        {
            let timed = count.min(*left);
            self.latency.record(*due, now, timed);
            (count, *left) = (count - timed, *left - timed);
            outbox.untimed.pop_front_if(|(_, left)| *left == 0);
        }
    }

    /// Checks a delivery. It is counted by the time that [`end_read`](Self::end_read) returns.
    #[inline]
    pub fn deliver(&mut self, reader: usize, payload: &[u8], now: u64) {
        if !self.streak.extend(reader, payload, &self.book.payload) {
            self.deliver_alone(reader, payload, now);
        }
    }

    /// Follows the delivery of the payload that ends `frame` from `at`. Delivers those at the start of
    /// `rest` that come in the same frame but for their stamps, and returns their length.
    #[inline]
    pub fn deliver_repeats(&mut self, frame: &[u8], at: usize, rest: &[u8]) -> usize {
        if self.streak.is_open() { self.streak.extend_by_repeats(frame, at, rest) } else { 0 }
    }

    pub fn end_read(&mut self) {
        let Streak { reader, lane, due, now, count, .. } = std::mem::take(&mut self.streak);
        if count > 0 {
            let (reader, lane) = (&mut self.readers[reader], &self.book.lanes[lane]);
            reader.tracks[lane.place as usize].advance(count);
            let reached = &reader.reached[lane.sender_place as usize];
            reached.store(reached.load(Relaxed) + count, Relaxed);
            self.totals.delivered += count;
            self.latency.record(due, now, count);
        }
    }

    #[inline(never)]
    fn deliver_alone(&mut self, number_of_reader: usize, payload: &[u8], now: u64) {
        self.end_read();
        let reader = &mut self.readers[number_of_reader];
        let Some((lane, number, due)) = read_stamp(self.book, reader.topic, payload, now) else {
            self.faults.damaged += 1;
            return;
        };
        let track = &mut reader.tracks[lane.place as usize];
        let reached = &reader.reached[lane.sender_place as usize];
        if self.book.terms.is_group {
            if !lane.seen_by_group.lock().expect("no thread has panicked").insert(number) {
                self.faults.duplicated += 1;
                return;
            }
            self.faults.reordered += u64::from(!track.skip_to(number));
            reached.fetch_add(1, Relaxed);
        } else {
            match track.take(number) {
                Arrival::Ahead(by) => {
                    // Only this thread writes it, so it needs no locked addition.
                    reached.store(reached.load(Relaxed) + by, Relaxed);
                    let left = lane.sent.load(Acquire) - number - 1;
                    self.streak = Streak::after(number_of_reader, payload, left, now);
                }
                Arrival::Late => self.faults.reordered += 1,
                Arrival::Again => {
                    self.faults.duplicated += 1;
                    return;
                }
            }
        }
        self.totals.delivered += 1;
        self.latency.record(due, now, 1);
        self.relieved.add(lane.sender as usize);
    }

    pub fn into_latencies(self) -> Intervals {
        self.latency.finish()
    }
}

/// The lane, number and due time of a payload that was sent to `topic`.
#[inline]
fn read_stamp<'a>(
    book: &'a Book,
    topic: u32,
    payload: &[u8],
    now: u64,
) -> Option<(&'a Lane, u64, u64)> {
    let (stamp, noise) = payload.split_first_chunk()?;
    let stamp = u128::from_be_bytes(*stamp);
    let lane = book.lanes.get((stamp >> LANE_SHIFT) as usize)?;
    let (number, due) = ((stamp >> NUMBER_SHIFT) as u64 & NUMBER_MASK, stamp as u64);
    let was_sent = number < lane.sent.load(Acquire) && lane.topic == topic && due <= now;
    (was_sent && *noise == book.payload[STAMP_LEN..]).then_some((lane, number, due))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Terms = Terms { size: 20, copies: 1, is_group: false, is_acknowledged: false };

    /// Each delivery is a reader and the number of one of five messages.
    fn faults_of(terms: Terms, deliveries: impl IntoIterator<Item = (usize, usize)>) -> String {
        let mut book = Book::new(terms, 1);
        book.add_sender(0, 1);
        let mut ledger = Ledger::new(&book, 0);
        let readers = [(); 2].map(|()| ledger.add_reader(0, 0));
        let sent: Vec<_> = (0..5).map(|_| ledger.send(0, 0, 0).to_vec()).collect();
        for (reader, number) in deliveries {
            ledger.deliver(readers[reader], &sent[number], 1);
        }
        ledger.end_read();
        Faults { lost: terms.undelivered(ledger.totals), ..ledger.faults }.to_string()
    }

    #[test]
    fn each_fault_is_counted_as_what_it_is() {
        let faults_of = |numbers: &[usize]| faults_of(TERMS, numbers.iter().map(|&n| (0, n)));
        assert_eq!(faults_of(&[0, 1, 2, 3, 4]), "ok");
        assert_eq!(faults_of(&[1, 3]), "3 lost");
        assert_eq!(faults_of(&[0, 1, 1, 2, 3, 4, 0]), "2 duplicated");
        assert_eq!(faults_of(&[4, 2, 0, 3, 1]), "4 reordered");
        assert_eq!(faults_of(&[0, 4, 2, 2, 3]), "1 lost, 1 duplicated, 2 reordered");
    }

    #[test]
    fn a_message_in_the_midst_of_good_ones_is_checked_to_its_last_byte() {
        for size in [16, 17, 31, 32, 33, 64, 300] {
            let mut book = Book::new(Terms { size, ..TERMS }, 1);
            book.add_sender(0, 1);
            let mut ledger = Ledger::new(&book, 0);
            let reader = ledger.add_reader(0, 0);
            for at in STAMP_LEN..=size {
                let mut sent = [(); 3].map(|()| ledger.send(0, 0, 0).to_vec());
                match sent[1].get_mut(at) {
                    Some(byte) => *byte ^= 1,
                    None => sent[1].push(0),
                }
                sent.iter().for_each(|payload| ledger.deliver(reader, payload, 1));
            }
            ledger.end_read();
            let rounds = (size + 1 - STAMP_LEN) as u64;
            assert_eq!((ledger.faults.damaged, ledger.totals.delivered), (rounds, 2 * rounds));
        }
    }

    #[test]
    fn repeats_end_at_the_first_frame_that_differs_anywhere() {
        const HEAD: &[u8] = b"a frame's head";
        let frame_len = HEAD.len() + 40;
        for changed in 2 * frame_len..=4 * frame_len {
            let mut book = Book::new(Terms { size: 40, ..TERMS }, 1);
            book.add_sender(0, 1);
            let mut ledger = Ledger::new(&book, 0);
            let reader = ledger.add_reader(0, 0);
            let mut wire = [(); 4].map(|()| [HEAD, ledger.send(0, 0, 0)].concat()).concat();
            wire.get_mut(changed).into_iter().for_each(|byte| *byte ^= 1);
            let (frame, rest) = wire.split_at(frame_len);
            ledger.deliver(reader, &frame[HEAD.len()..], 1);
            let whole = changed / frame_len;
            assert_eq!(ledger.deliver_repeats(frame, HEAD.len(), rest), (whole - 1) * frame_len);
            ledger.end_read();
            assert_eq!(ledger.totals.delivered, whole as u64);
        }
    }

    #[test]
    fn a_group_gets_each_message_once_and_each_member_its_own_in_order() {
        let group = Terms { is_group: true, ..TERMS };
        assert_eq!(faults_of(group, [(1, 1), (1, 3), (0, 0), (0, 2), (0, 4)]), "ok");
        assert_eq!(faults_of(group, [(1, 3), (1, 1), (0, 0), (0, 2), (0, 4)]), "1 reordered");
        let twice = [(1, 1), (0, 0), (0, 1), (0, 2), (0, 4)];
        assert_eq!(faults_of(group, twice), "1 lost, 1 duplicated");
    }

    #[test]
    fn lanes_may_overtake_each_other_but_not_change_topic() {
        let mut book = Book::new(TERMS, 2);
        book.add_sender(0, 2);
        let mut ledger = Ledger::new(&book, 0);
        let [own, other] = [0, 1].map(|topic| ledger.add_reader(topic, 0));
        let sent = [0, 1].map(|lane| ledger.send(0, lane, 0).to_vec());
        ledger.deliver(own, &sent[1], 1);
        ledger.deliver(own, &sent[0], 1);
        assert_eq!(ledger.faults, Faults::default());
        ledger.deliver(other, &sent[0], 1);
        assert_eq!(ledger.faults.to_string(), "1 damaged");
    }
}
