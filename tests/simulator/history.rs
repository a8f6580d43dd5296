//! What the clients of one run sent, were told and saw, and the rules that judge it.
//!
//! Every message is unique, and its payload proves which it is.

use std::collections::{BTreeMap, BTreeSet};

use tercet::unstable::time::Instant;

/// One sender's messages are numbered from 0, and must keep that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub sender: u32,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// No answer, or one that promises nothing. It may be stored or not, but only once.
    Unknown,
    Acknowledged,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub stream: &'static str,
    pub index: i32,
}

/// What a sender's messages are meant to reach.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub streams: &'static [&'static str],
    /// A queue that they are sent to by name.
    pub queue: Option<&'static str>,
    pub is_live: bool,
    /// If one stream has a message, all must in the end: its first stream forwards it.
    pub is_forwarded: bool,
}

#[derive(Debug)]
struct Sent {
    len: usize,
    fate: Fate,
    /// Its place among all sends and subscriptions.
    moment: u64,
    /// Acknowledged before its sync, and a crash came before anyone read it.
    may_be_lost: bool,
}

/// A record of the compacted stream. A tombstone has no payload, so a header names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyed {
    pub key: u8,
    pub is_tombstone: bool,
}

/// What one subscription has received.
#[derive(Debug)]
pub struct Inbox {
    since: u64,
    last: BTreeMap<u32, u32>,
    received: BTreeSet<Id>,
}

#[derive(Debug, Default)]
pub struct History {
    /// A segment has been damaged on purpose, so its partition may refuse all use.
    pub has_rot: bool,
    /// The disk may fill or fail, so messages may be refused.
    pub may_refuse: bool,
    /// When each was.
    pub crashes: Vec<Instant>,
    /// Messages of transactions whose commit has not been asked for.
    pub uncommitted: BTreeSet<Id>,
    /// Messages that may have been refused unheard, and then taken after later ones.
    overtaken: BTreeSet<Id>,
    senders: Vec<(Route, Vec<Sent>)>,
    keys: BTreeMap<Id, Keyed>,
    moment: u64,
    records: BTreeMap<Partition, BTreeMap<i64, Id>>,
    places: BTreeMap<(&'static str, Id), (i32, i64)>,
    seen_live: BTreeSet<Id>,
    /// Messages that a live subscriber got later ones than, and not these.
    skipped: BTreeSet<Id>,
}

/// A fresh reading of a whole partition.
#[derive(Debug, Default)]
pub struct Reading {
    pub start: i64,
    pub offsets: BTreeSet<i64>,
    /// Those of markers and aborted records.
    pub hidden: BTreeSet<i64>,
    pub is_damaged: bool,
}

pub fn payload(id: Id, len: usize) -> Vec<u8> {
    let mut bytes = vec![(id.sender * 31 + id.number) as u8; len];
    bytes[..4].copy_from_slice(&id.sender.to_be_bytes());
    bytes[4..8].copy_from_slice(&id.number.to_be_bytes());
    bytes
}

impl History {
    pub fn new_sender(&mut self, route: Route) -> u32 {
        self.senders.push((route, Vec::new()));
        self.senders.len() as u32 - 1
    }

    pub fn send(&mut self, sender: u32, len: usize) -> (Id, Vec<u8>) {
        self.moment += 1;
        let sent = &mut self.senders[sender as usize].1;
        let id = Id { sender, number: sent.len() as u32 };
        sent.push(Sent { len, fate: Fate::Unknown, moment: self.moment, may_be_lost: false });
        (id, payload(id, len))
    }

    pub fn send_again(&mut self, id: Id) {
        self.overtaken.extend(self.may_refuse.then_some(id));
    }

    pub fn set_key(&mut self, id: Id, keyed: Keyed) {
        self.keys.insert(id, keyed);
    }

    pub fn answer(&mut self, id: Id, fate: Fate) {
        self.senders[id.sender as usize].1[id.number as usize].fate = fate;
    }

    /// After a crash: what `stream` acknowledged early is promised only if it was read.
    pub fn excuse_unread(&mut self, stream: &'static str) {
        for (sender, (_, sent)) in
            self.senders.iter_mut().enumerate().filter(|(_, (route, _))| route.streams == [stream])
        {
            for (number, sent) in sent.iter_mut().enumerate() {
                let id = Id { sender: sender as u32, number: number as u32 };
                sent.may_be_lost = !self.places.contains_key(&(stream, id));
            }
        }
    }

    fn sent(&self, id: Id) -> &Sent {
        &self.senders[id.sender as usize].1[id.number as usize]
    }

    fn all(&self) -> impl Iterator<Item = (Id, Route, &Sent)> {
        self.senders.iter().zip(0..).flat_map(|((route, sent), sender)| {
            sent.iter().zip(0..).map(move |(sent, number)| (Id { sender, number }, *route, sent))
        })
    }

    pub fn identify(&self, bytes: &[u8]) -> Id {
        let word = |at: usize| {
            bytes.get(at..at + 4).map(|word| u32::from_be_bytes(word.try_into().unwrap()))
        };
        let id = word(0).zip(word(4)).map(|(sender, number)| Id { sender, number });
        let known = id.and_then(|id| {
            Some((id, self.senders.get(id.sender as usize)?.1.get(id.number as usize)?))
        });
        let (id, sent) = known.expect("a message appeared that was never sent");
        assert!(bytes == payload(id, sent.len), "{id:?} appeared with other bytes than were sent");
        assert!(!self.uncommitted.contains(&id), "{id:?} appeared though it is not committed");
        id
    }

    /// A reader saw `id` at this offset, or its producer was told that it is there.
    pub fn see_record(&mut self, partition: Partition, offset: i64, id: Id) {
        let route = self.senders[id.sender as usize].0;
        assert!(route.streams.contains(&partition.stream), "{id:?} strayed into {partition:?}");
        let old = *self.records.entry(partition).or_default().entry(offset).or_insert(id);
        assert_eq!(old, id, "offset {offset} of {partition:?} changed its record");
        let place = *self.places.entry((partition.stream, id)).or_insert((partition.index, offset));
        assert_eq!(place, (partition.index, offset), "{id:?} is in {} twice", partition.stream);
    }

    pub fn new_inbox(&mut self) -> Inbox {
        self.moment += 1;
        Inbox { since: self.moment, last: BTreeMap::new(), received: BTreeSet::new() }
    }

    /// A subscriber was given these bytes.
    pub fn see(&mut self, bytes: &[u8]) -> Id {
        let id = self.identify(bytes);
        self.seen_live.insert(id);
        id
    }

    pub fn acknowledged_of(&self, sender: u32) -> impl Iterator<Item = Id> {
        let own = self
            .all()
            .filter(move |(id, _, sent)| id.sender == sender && sent.fate == Fate::Acknowledged);
        own.map(|(id, ..)| id)
    }

    pub fn see_live(&mut self, inbox: &mut Inbox, bytes: &[u8]) {
        let id = self.see(bytes);
        assert!(self.senders[id.sender as usize].0.is_live, "{id:?} strayed to a subscriber");
        self.see_kept(inbox, id, true);
    }

    /// Whether it was sent after the subscription was answered.
    pub fn is_owed(&self, inbox: &Inbox, id: Id) -> bool {
        self.sent(id).moment > inbox.since
    }

    /// A subscription has got a message for the first time.
    pub fn see_kept(&mut self, inbox: &mut Inbox, id: Id, is_ordered: bool) {
        assert!(inbox.received.insert(id), "a subscriber got {id:?} again");
        if is_ordered
            && !self.overtaken.contains(&id)
            && let Some(last) = inbox.last.insert(id.sender, id.number)
        {
            assert!(id.number > last, "a subscriber got {id:?} after number {last}");
            self.skipped.extend((last + 1..id.number).map(|number| Id { number, ..id }));
        }
    }

    /// An acknowledged message, sent since the subscription was answered, that it has yet to get.
    pub fn awaited_by(&self, inbox: &Inbox) -> Option<Id> {
        self.awaited_from(inbox, None)
    }

    pub fn awaited_from(&self, inbox: &Inbox, sender: Option<u32>) -> Option<Id> {
        let sent = self.all().filter(|(id, ..)| sender.is_none_or(|sender| sender == id.sender));
        let due = sent.filter(|(_, route, sent)| {
            route.is_live && sent.fate == Fate::Acknowledged && sent.moment > inbox.since
        });
        due.map(|(id, ..)| id).find(|id| !inbox.received.contains(id))
    }

    pub fn route(&self, id: Id) -> Route {
        self.senders[id.sender as usize].0
    }

    /// The acknowledged messages of the routes that `is_wanted`.
    pub fn promised(&self, is_wanted: impl Fn(&Route) -> bool) -> impl Iterator<Item = Id> {
        let acknowledged = self.all().filter(|(.., sent)| sent.fate == Fate::Acknowledged);
        acknowledged.filter(move |(_, route, _)| is_wanted(route)).map(|(id, ..)| id)
    }

    pub fn acknowledged(&self) -> usize {
        self.all().filter(|(.., sent)| sent.fate == Fate::Acknowledged).count()
    }

    /// Judges the run, given what is in every partition at its end.
    pub fn judge(&self, readings: &BTreeMap<Partition, Reading>, trimmed: &str, compacted: &str) {
        for (partition, records) in &self.records {
            let mut last = BTreeMap::new();
            for (offset, id) in records.iter().filter(|(_, id)| !self.overtaken.contains(id)) {
                let before = last.insert(id.sender, id.number);
                assert!(
                    before < Some(id.number),
                    "{id:?} is out of order at {offset} of {partition:?}"
                );
            }
            let reading = &readings[partition];
            assert!(
                reading.start == 0 || partition.stream == trimmed,
                "{partition:?} lost its start"
            );
            if reading.is_damaged {
                continue;
            } else if partition.stream == compacted {
                self.judge_compaction(*partition, records, reading);
                continue;
            }
            let lost = records
                .range(reading.start..)
                .find(|(offset, _)| !reading.offsets.contains(offset));
            assert_eq!(lost, None, "{partition:?} lost a record that it had shown or acknowledged");
            let gap = (reading.start..)
                .zip(reading.offsets.union(&reading.hidden))
                .find(|(expected, found)| expected != *found);
            assert_eq!(gap, None, "{partition:?} has a gap");
        }

        // A damaged partition hides its records, and may keep some from the streams that it feeds.
        let is_sound = |stream: &str| {
            readings
                .iter()
                .all(|(partition, reading)| partition.stream != stream || !reading.is_damaged)
        };
        for (id, route, sent) in self.all() {
            let is_in = |stream: &&'static str| self.places.contains_key(&(*stream, id));
            if sent.fate == Fate::Refused {
                assert!(
                    !route.streams.iter().any(is_in) && !self.seen_live.contains(&id),
                    "{id:?} was refused, yet taken"
                );
            }
            let is_promised = (sent.fate == Fate::Acknowledged && !sent.may_be_lost)
                || (route.is_forwarded && route.streams.iter().any(is_in));
            if is_promised && route.streams.iter().all(|stream| is_sound(stream)) {
                let missing = route.streams.iter().find(|stream| !is_in(stream));
                assert_eq!(missing, None, "{id:?} is {:?}, and a stream lacks it", sent.fate);
            }
        }
        let skipped = self
            .skipped
            .difference(&self.overtaken)
            .find(|id| self.sent(**id).fate == Fate::Acknowledged);
        assert_eq!(skipped, None, "a connected subscriber missed an acknowledged message");
    }

    /// Each key ends with its latest record, or with nothing at all if that is a tombstone.
    fn judge_compaction(
        &self,
        partition: Partition,
        records: &BTreeMap<i64, Id>,
        reading: &Reading,
    ) {
        let latest: BTreeMap<u8, i64> =
            records.iter().map(|(offset, id)| (self.keys[id].key, *offset)).collect();
        let kept: BTreeMap<u8, i64> = reading
            .offsets
            .iter()
            .map(|offset| (self.keys[&records[offset]].key, *offset))
            .collect();
        for (key, offset) in latest {
            let may_be_gone = self.keys[&records[&offset]].is_tombstone;
            let found = kept.get(&key).copied();
            assert!(
                found == Some(offset) || (may_be_gone && found.is_none()),
                "key {key} of {partition:?} ends at {found:?}, not {offset}"
            );
        }
    }

    /// Records that were once seen and are there no longer.
    pub fn removed(&self, stream: &str, readings: &BTreeMap<Partition, Reading>) -> usize {
        let partitions = self
            .records
            .iter()
            .filter(|(partition, _)| partition.stream == stream && !readings[partition].is_damaged);
        partitions
            .map(|(partition, records)| records.len() - readings[partition].offsets.len())
            .sum()
    }
}
