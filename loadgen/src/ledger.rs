//! The account of every message: what was sent, what was acknowledged, and what each subscriber got.
//!
//! A lane is a run of messages that a broker must keep in order: a sender has one, or one for each
//! of its Kafka partitions. A payload opens with its lane, its number there and its due time, and
//! the rest is fixed noise, so every byte of a delivery is checked.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

pub const STAMP_LEN: usize = 16;
/// A stamp is a lane in 24 bits, a number in 40, and a time in 64.
const LANE_SHIFT: u32 = 104;
const NUMBER_SHIFT: u32 = 64;
const NUMBER_MASK: u64 = (1 << (LANE_SHIFT - NUMBER_SHIFT)) - 1;
pub const MAX_LANES: usize = 1 << (u128::BITS - LANE_SHIFT);
const AN_HOUR: u64 = 3_600_000_000_000;

/// One of a topic's subscribers.
#[derive(Clone, Copy, Debug)]
pub struct Subscriber {
    pub topic: usize,
    pub rank: usize,
}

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

struct Sender {
    topic: usize,
    first_lane: usize,
    sent: u64,
    /// For each subscriber, how many messages it has got or been passed by.
    reached: Vec<u64>,
    /// Due times, each with how many messages have it, if acknowledgements are what is timed.
    untimed: VecDeque<(u64, u64)>,
}

struct Lane {
    sender: usize,
    sent: u64,
    tracks: Vec<Track>,
}

/// What one subscriber has had of one lane.
#[derive(Clone, Default)]
struct Track {
    next: u64,
    /// The start and end of each run of numbers before `next` that has not come.
    gaps: BTreeMap<u64, u64>,
}

impl Track {
    /// Takes `number` out of its gap, if it is in one.
    fn fill(&mut self, number: u64) -> bool {
        let gap = self.gaps.range(..=number).next_back();
        let Some((&start, &end)) = gap.filter(|(_, end)| number < **end) else { return false };
        self.gaps.remove(&start);
        self.gaps.extend([(start, number), (number + 1, end)].into_iter().filter(|(a, b)| a < b));
        true
    }
}

pub struct Ledger {
    payload: Vec<u8>,
    /// Subscribers of each topic.
    audience: usize,
    acknowledged: bool,
    senders: Vec<Sender>,
    lanes: Vec<Lane>,
    faults: Faults,
    pub totals: Totals,
    /// In nanoseconds: to delivery or, with no subscribers, to the acknowledgement.
    pub latency: Histogram<u64>,
}

impl Ledger {
    pub fn new(size: usize, audience: usize, acknowledged: bool) -> Self {
        let mut payload = vec![0; size.max(STAMP_LEN)];
        fastrand::fill(&mut payload);
        Self {
            payload,
            audience,
            acknowledged,
            senders: Vec::new(),
            lanes: Vec::new(),
            faults: Faults::default(),
            totals: Totals::default(),
            latency: Histogram::new_with_max(AN_HOUR, 3).expect("the bounds are valid"),
        }
    }

    /// Returns the sender's number, or `None` if a stamp could not tell its lanes apart.
    pub fn add_sender(&mut self, topic: usize, lanes: usize) -> Option<usize> {
        let (sender, first_lane) = (self.senders.len(), self.lanes.len());
        if first_lane + lanes > MAX_LANES {
            return None;
        }
        let lane = |_| Lane { sender, sent: 0, tracks: vec![Track::default(); self.audience] };
        self.lanes.extend((0..lanes).map(lane));
        let reached = vec![0; self.audience];
        self.senders.push(Sender { topic, first_lane, sent: 0, reached, untimed: VecDeque::new() });
        Some(sender)
    }

    pub fn sent_by(&self, sender: usize) -> u64 {
        self.senders[sender].sent
    }

    /// How many messages a sender is ahead of its slowest subscriber.
    pub fn lead(&self, sender: usize) -> u64 {
        let sender = &self.senders[sender];
        sender.reached.iter().min().map_or(0, |slowest| sender.sent - slowest)
    }

    /// The payload of the next message in one of a sender's lanes.
    pub fn send(&mut self, sender: usize, lane: usize, due: u64) -> &[u8] {
        let sender = &mut self.senders[sender];
        let lane = sender.first_lane + lane;
        let number = self.lanes[lane].sent;
        self.lanes[lane].sent += 1;
        sender.sent += 1;
        self.totals.sent += 1;
        if self.acknowledged && self.audience == 0 {
            match sender.untimed.back_mut() {
                Some((last, count)) if *last == due => *count += 1,
                _ => sender.untimed.push_back((due, 1)),
            }
        }
        let stamp =
            (lane as u128) << LANE_SHIFT | u128::from(number) << NUMBER_SHIFT | u128::from(due);
        self.payload[..STAMP_LEN].copy_from_slice(&stamp.to_be_bytes());
        &self.payload
    }

    /// The broker has taken the sender's oldest `count` messages.
    pub fn acknowledge(&mut self, sender: usize, mut count: u64, now: u64) {
        self.totals.acknowledged += count;
        let untimed = &mut self.senders[sender].untimed;
        while count > 0
            && let Some((due, left)) = untimed.front_mut()
        {
            let timed = count.min(*left);
            self.latency.saturating_record_n(now.saturating_sub(*due), timed);
            (count, *left) = (count - timed, *left - timed);
            untimed.pop_front_if(|(_, left)| *left == 0);
        }
    }

    /// Checks a delivery, and returns who sent it if it is sound.
    pub fn deliver(&mut self, to: Subscriber, payload: &[u8], now: u64) -> Option<usize> {
        let Some((lane, number, due)) = self.read_stamp(to, payload) else {
            self.faults.damaged += 1;
            return None;
        };
        let lane = &mut self.lanes[lane];
        let track = &mut lane.tracks[to.rank];
        if number >= track.next {
            if number > track.next {
                track.gaps.insert(track.next, number);
            }
            self.senders[lane.sender].reached[to.rank] += number + 1 - track.next;
            track.next = number + 1;
        } else if track.fill(number) {
            self.faults.reordered += 1;
        } else {
            self.faults.duplicated += 1;
            return None;
        }
        self.totals.delivered += 1;
        self.latency.saturating_record(now.saturating_sub(due));
        Some(lane.sender)
    }

    fn read_stamp(&self, to: Subscriber, payload: &[u8]) -> Option<(usize, u64, u64)> {
        let (stamp, noise) = payload.split_first_chunk()?;
        let stamp = u128::from_be_bytes(*stamp);
        let index = (stamp >> LANE_SHIFT) as usize;
        let number = (stamp >> NUMBER_SHIFT) as u64 & NUMBER_MASK;
        let lane = self.lanes.get(index)?;
        let was_sent = number < lane.sent && self.senders[lane.sender].topic == to.topic;
        (was_sent && *noise == self.payload[STAMP_LEN..]).then_some((index, number, stamp as u64))
    }

    /// What is wrong if the load ends now.
    pub fn faults(&self) -> Faults {
        let Totals { sent, acknowledged, delivered } = self.totals;
        let unacknowledged = if self.acknowledged { sent.saturating_sub(acknowledged) } else { 0 };
        Faults { lost: sent * self.audience as u64 - delivered, unacknowledged, ..self.faults }
    }

    /// Whether the broker owes nothing.
    pub fn is_settled(&self) -> bool {
        matches!(self.faults(), Faults { lost: 0, unacknowledged: 0, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READER: Subscriber = Subscriber { topic: 0, rank: 0 };

    fn faults_of(deliveries: &[usize]) -> String {
        let mut ledger = Ledger::new(20, 1, false);
        ledger.add_sender(0, 1);
        let sent: Vec<_> = (0..5).map(|_| ledger.send(0, 0, 0).to_vec()).collect();
        for &number in deliveries {
            ledger.deliver(READER, &sent[number], 1);
        }
        ledger.faults().to_string()
    }

    #[test]
    fn each_fault_is_counted_as_what_it_is() {
        assert_eq!(faults_of(&[0, 1, 2, 3, 4]), "ok");
        assert_eq!(faults_of(&[1, 3]), "3 lost");
        assert_eq!(faults_of(&[0, 1, 1, 2, 3, 4, 0]), "2 duplicated");
        assert_eq!(faults_of(&[4, 2, 0, 3, 1]), "4 reordered");
        assert_eq!(faults_of(&[0, 4, 2, 2, 3]), "1 lost, 1 duplicated, 2 reordered");
    }

    #[test]
    fn lanes_may_overtake_each_other_but_not_change_topic() {
        let mut ledger = Ledger::new(STAMP_LEN, 1, false);
        ledger.add_sender(0, 2);
        let sent = [0, 1].map(|lane| ledger.send(0, lane, 0).to_vec());
        ledger.deliver(READER, &sent[1], 1);
        ledger.deliver(READER, &sent[0], 1);
        assert_eq!(ledger.faults(), Faults::default());
        ledger.deliver(Subscriber { topic: 1, rank: 0 }, &sent[0], 1);
        assert_eq!(ledger.faults().to_string(), "1 damaged");
    }
}
