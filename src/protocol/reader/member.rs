//! A reader's dealings with its consumer group: it enters, reports how far its client has got, and
//! yields the partitions that are recalled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::lanes::Lanes;
use super::{Progress, ReadError, ReaderId, token};
use crate::engine::group::{
    Entrance, GroupError, GroupReply, GroupRequest, GroupResult, Headway, LONGEST_NAME, Profile,
};
use crate::engine::stream::StreamId;
use crate::message::Origin;
use crate::protocol::Context;
use crate::time::{Instant, earliest};

/// The least time between two commits.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a recalled partition waits for its client's acknowledgements.
const HAND_OVER_TIME: Duration = Duration::from_secs(10);
const ENTER_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Who reads, and for which consumer group.
#[derive(Clone, Copy, Debug)]
pub struct Membership<'a> {
    pub group: &'a str,
    pub protocol: Origin,
    /// The client id or container id.
    pub client: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// It asks to enter from then on, once it knows its start.
    Outside(Instant),
    Entering,
    Inside,
}

#[derive(Debug)]
pub(super) struct Member {
    pub group: String,
    name: String,
    profile: Profile,
    reader: ReaderId,
    stream: StreamId,
    standing: Standing,
    /// It has no one to tell of a refusal, so it tries until it is let in.
    pub is_patient: bool,
    /// Where the group begins if it has no offsets.
    pub starts: Option<Progress>,
    /// Recalled partitions, each with the time at which it is yielded regardless.
    recalled: BTreeMap<u32, Instant>,
    /// The first of those times, or earlier.
    impatient_at: Option<Instant>,
    /// Recalled partitions that nothing holds back any longer.
    drained: BTreeSet<u32>,
    /// How many partitions the group has been told of.
    partitions: u32,
    report_after: Instant,
}

impl Member {
    pub fn new(who: Membership<'_>, reader: ReaderId, stream: StreamId, cx: &Context<'_>) -> Self {
        let client = who.client[..who.client.floor_char_boundary(LONGEST_NAME)].to_owned();
        Self {
            group: who.group.to_owned(),
            name: format!("{}-{}", who.protocol.name(), cx.environment.unique_name()),
            profile: Profile { client, host: cx.peer.ip().to_canonical(), instance: None },
            reader,
            stream,
            standing: Standing::Outside(Instant(0)),
            is_patient: false,
            starts: None,
            recalled: BTreeMap::new(),
            impatient_at: None,
            drained: BTreeSet::new(),
            partitions: 0,
            report_after: Instant(0),
        }
    }

    pub fn is_inside(&self) -> bool {
        self.standing == Standing::Inside
    }

    /// Returns whether it has just been let in.
    pub fn hear(
        &mut self,
        result: GroupResult,
        lanes: &mut Lanes,
        now: Instant,
    ) -> Result<bool, ReadError> {
        match result {
            Ok(GroupReply::Granted(partitions)) => {
                partitions.into_iter().for_each(|(index, offset)| lanes.open(index, offset));
            }
            Ok(GroupReply::Recalled(partitions)) => {
                for index in partitions {
                    lanes.shut(index);
                    self.recalled.insert(index, now + HAND_OVER_TIME);
                    self.check_drained(index, lanes);
                }
                self.impatient_at.get_or_insert(now + HAND_OVER_TIME);
            }
            Ok(_) => {
                self.standing = Standing::Inside;
                return Ok(true);
            }
            Err(GroupError::KafkaMembers | GroupError::Unavailable | GroupError::Full(_))
                if self.is_patient =>
            {
                self.standing = Standing::Outside(now + ENTER_AGAIN_AFTER);
            }
            Err(error) => return Err(ReadError::Group(error)),
        }
        Ok(false)
    }

    /// Follows the client's answer for a record of this partition.
    pub fn check_drained(&mut self, index: u32, lanes: &Lanes) {
        if !lanes.awaits_client(index) && self.recalled.remove(&index).is_some() {
            self.drained.insert(index);
        }
    }

    /// Tells the group whatever is due.
    pub fn speak(&mut self, lanes: &mut Lanes, cx: &mut Context<'_>) {
        let now = cx.now.instant;
        if self.deadline(lanes).is_none_or(|due| due > now) {
            return;
        }
        if let (Standing::Outside(_), Some(Progress(starts))) = (self.standing, &self.starts) {
            (self.standing, self.partitions) = (Standing::Entering, starts.len() as u32);
            let (member, profile) = (self.name.clone(), self.profile.clone());
            let entrance =
                Entrance { member, profile, stream: self.stream, starts: starts.clone() };
            return self.send(GroupRequest::Enter(entrance), cx);
        }
        if self.impatient_at.is_some_and(|due| due <= now) {
            let late = self.recalled.extract_if(.., |_, due| *due <= now);
            self.drained.extend(late.map(|(index, _)| index));
            self.impatient_at = self.recalled.values().min().copied();
        }
        self.report_after = now + REPORT_INTERVAL;
        let headway = self.headway(lanes, false);
        self.send(headway, cx);
    }

    pub fn leave(&mut self, lanes: &mut Lanes, cx: &mut Context<'_>) {
        let headway = self.headway(lanes, true);
        self.send(headway, cx);
    }

    fn headway(&mut self, lanes: &mut Lanes, is_leaving: bool) -> GroupRequest {
        let reached = lanes.take_moved();
        let yielded: Vec<_> = std::mem::take(&mut self.drained).into_iter().collect();
        yielded.iter().for_each(|index| lanes.forget(*index));
        self.partitions = lanes.len();
        let (stream, partitions) = (self.stream, self.partitions);
        GroupRequest::Headway(Headway { stream, partitions, reached, yielded, is_leaving })
    }

    fn send(&self, request: GroupRequest, cx: &mut Context<'_>) {
        cx.requests.push((token(self.reader.0, 0), request.to(&self.group)));
    }

    pub fn deadline(&self, lanes: &Lanes) -> Option<Instant> {
        match self.standing {
            Standing::Outside(due) => self.starts.as_ref().map(|_| due),
            Standing::Entering => None,
            Standing::Inside if !self.drained.is_empty() || lanes.len() > self.partitions => {
                Some(Instant(0))
            }
            Standing::Inside => {
                earliest(self.impatient_at, lanes.has_moved().then_some(self.report_after))
            }
        }
    }
}
