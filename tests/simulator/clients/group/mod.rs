//! A member of a consumer group, of either protocol, which comes and goes, commits for the
//! partitions that it owns, and reads every offset back.

mod cast;
mod ledger;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

pub use cast::cast;
pub use ledger::Ledger;
use tercet::unstable::codec::kafka::messages::consumer_group_heartbeat_request::TopicPartitions;
use tercet::unstable::codec::kafka::messages::*;
use tercet::unstable::codec::kafka::{Request, encode_request};
use tercet::unstable::message::Origin;
use tercet::unstable::time::Instant;

use self::ledger::Place;
use super::kafka::response;
use super::{Behaviour, Reconnect, Scene};
use crate::history::History;
use crate::support::groups::{Classic, Identity, Managed, SESSION_MS, fetch_request};
use crate::support::kafka::ResponseError::*;
use crate::support::kafka::{Answer, checked};

/// The shortest timeout of either protocol.
const LEASE: Duration = Duration::from_millis(SESSION_MS as u64);
/// A request on a connection that was cut may still be on its way between cores, and must not
/// arrive after the next. Rings are stuck for far less than this.
const STRAGGLING: Duration = Duration::from_millis(150);

/// The stream for which offsets are committed.
#[derive(Clone)]
pub struct Subject {
    pub name: &'static str,
    pub id: String,
    pub partitions: i32,
}

pub enum Kind {
    Classic(Classic),
    Managed(Managed),
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Join,
    /// With the members, if it leads.
    Sync(Vec<String>),
    Heartbeat,
    Leave,
    Commit(i32, i64),
    /// With each partition's floor.
    Fetch(Vec<i64>),
}

pub struct Member {
    number: usize,
    kind: Kind,
    subject: Subject,
    ledger: Rc<RefCell<Ledger>>,
    /// What it must get through before anything else.
    duty: Option<Step>,
    /// What it waits for an answer to, when it asked, and after how many crashes.
    asked: Option<(Step, Instant, usize)>,
    quiet_until: Instant,
    /// A managed member is slow to give up what is no longer assigned to it.
    held: BTreeSet<Place>,
    assigned: BTreeSet<Place>,
    lease: Instant,
    lives: u32,
    /// After how many crashes it last had a good heartbeat, and last read the offsets.
    confirmed: [Option<usize>; 2],
}

fn send<R: Request>(version: i16, request: &R, scene: &mut Scene<'_>) {
    encode_request(&mut scene.out, 0, None, version, request).unwrap();
}

impl Member {
    /// Member 0 never leaves, so its group is never empty.
    pub fn new(number: usize, kind: Kind, subject: Subject, ledger: Rc<RefCell<Ledger>>) -> Self {
        let mut member = Self {
            number,
            kind,
            subject,
            ledger,
            duty: None,
            asked: None,
            quiet_until: Instant(0),
            held: BTreeSet::new(),
            assigned: BTreeSet::new(),
            lease: Instant(0),
            lives: 0,
            confirmed: [None; 2],
        };
        member.start_afresh();
        member
    }

    fn me(&self) -> &Identity {
        let (Kind::Classic(Classic { me, .. }) | Kind::Managed(Managed { me, .. })) = &self.kind;
        me
    }

    fn start_afresh(&mut self) {
        self.lives += 1;
        match &mut self.kind {
            Kind::Classic(classic) => classic.me.id.clear(),
            Kind::Managed(managed) => managed.me.id = format!("{}-{}", self.number, self.lives),
        }
        self.drop_all(Step::Join);
    }

    fn drop_all(&mut self, duty: Step) {
        (self.held, self.assigned, self.duty) = (BTreeSet::new(), BTreeSet::new(), Some(duty));
        self.ledger.borrow_mut().hold(self.number, &self.held, Instant(0), Instant(0));
    }

    fn choose(&mut self, scene: &mut Scene<'_>) -> Step {
        if scene.random.u8(..3) == 0 {
            self.held.clone_from(&self.assigned);
            self.ledger.borrow_mut().hold(self.number, &self.held, self.lease, scene.now);
        }
        if scene.is_sending && self.number > 0 && self.duty.is_none() && scene.random.u8(..12) == 0
        {
            match &self.kind {
                Kind::Classic(classic) if classic.me.instance.is_some() => self.start_afresh(),
                _ => self.drop_all(Step::Leave),
            }
        }
        let own: Vec<_> = self.held.iter().filter(|(id, _)| *id == self.subject.id).collect();
        let ledger = &mut self.ledger.borrow_mut();
        match (self.duty.clone(), scene.random.u8(..4), scene.random.choice(own)) {
            (Some(duty), ..) => duty,
            (_, 0, _) => {
                Step::Fetch((0..self.subject.partitions).map(|at| ledger.floor(at)).collect())
            }
            (_, 1, Some(&(_, index))) if scene.is_sending => {
                Step::Commit(index, ledger.next_commit(index))
            }
            _ => Step::Heartbeat,
        }
    }

    fn ask(&self, step: &Step, scene: &mut Scene<'_>) {
        let Subject { name, partitions, .. } = self.subject;
        match (step, &self.kind) {
            (&Step::Commit(index, offset), _) => {
                send(9, &self.me().commit_request(&[((name, index), offset)]), scene);
            }
            (Step::Fetch(_), _) => {
                let all: Vec<_> = (0..partitions).map(|index| (name, index)).collect();
                send(7, &fetch_request(&self.me().group, &all), scene);
            }
            (Step::Join, Kind::Classic(classic)) => send(9, &classic.join_request(), scene),
            (Step::Sync(members), Kind::Classic(classic)) => {
                let mut shares = vec![Vec::new(); members.len()];
                for index in (0..partitions).filter(|_| !members.is_empty()) {
                    shares[scene.random.usize(..members.len())].push(index as u8);
                }
                let shares = members.iter().zip(&shares).map(|(id, share)| (&id[..], &share[..]));
                send(5, &classic.sync_request(&shares.collect::<Vec<_>>()), scene);
            }
            (Step::Heartbeat, Kind::Classic(classic)) => {
                send(4, &classic.heartbeat_request(), scene)
            }
            (Step::Leave, Kind::Classic(classic)) => send(5, &classic.leave_request(), scene),
            (Step::Leave, Kind::Managed(managed)) => {
                send(
                    1,
                    &managed.bare_request(if managed.me.instance.is_some() { -2 } else { -1 }),
                    scene,
                );
            }
            (_, Kind::Managed(managed)) => {
                let owned = self.held.iter().map(|(id, index)| {
                    let topic = TopicPartitions::default().with_topic_id(id.parse().unwrap());
                    topic.with_partitions(vec![*index])
                });
                let epoch = if *step == Step::Join { 0 } else { managed.me.epoch };
                let request = managed.request().with_member_epoch(epoch);
                send(1, &request.with_topic_partitions(Some(owned.collect())), scene);
            }
        }
    }

    /// Takes in the answer to `step`, if it is whole.
    fn read(&mut self, step: &Step, input: &[u8]) -> Option<(Answer<()>, usize)> {
        let (code, len) = match (step, &mut self.kind) {
            (&Step::Commit(index, offset), _) => {
                let (answer, len) = response::<OffsetCommitRequest>(input, 9)?;
                match answer.topics[0].partitions[0].error_code {
                    0 => self.ledger.borrow_mut().acknowledge(index, offset),
                    _ => self.ledger.borrow_mut().refuse(index, offset),
                }
                (answer.topics[0].partitions[0].error_code, len)
            }
            (Step::Fetch(floors), _) => {
                let (answer, len) = response::<OffsetFetchRequest>(input, 7)?;
                for (it, floor) in answer.topics.iter().map(|it| &it.partitions[0]).zip(floors) {
                    self.ledger.borrow_mut().show(it.partition_index, it.committed_offset, *floor);
                }
                (answer.error_code, len)
            }
            (Step::Join, Kind::Classic(classic)) => {
                let (answer, len) = response::<JoinGroupRequest>(input, 9)?;
                let code = answer.error_code;
                if let Ok(joined) = classic.take_join(answer) {
                    let members = joined.members.iter().map(|it| it.member_id.to_string());
                    self.duty = Some(Step::Sync(members.collect()));
                }
                (code, len)
            }
            (Step::Sync(_), _) => {
                let (answer, len) = response::<SyncGroupRequest>(input, 5)?;
                let share = answer.assignment.iter();
                self.assigned = share.map(|it| (self.subject.id.clone(), i32::from(*it))).collect();
                (answer.error_code, len)
            }
            (Step::Heartbeat, Kind::Classic(_)) => {
                response::<HeartbeatRequest>(input, 4).map(|(it, len)| (it.error_code, len))?
            }
            (Step::Leave, Kind::Classic(_)) => {
                response::<LeaveGroupRequest>(input, 5).map(|(it, len)| (it.error_code, len))?
            }
            (_, Kind::Managed(managed)) => {
                let (answer, len) = response::<ConsumerGroupHeartbeatRequest>(input, 1)?;
                let code = answer.error_code;
                if managed.take(answer).is_ok() && *step != Step::Leave {
                    let topics = managed.owned.iter();
                    let places = topics.flat_map(|it| {
                        it.partitions.iter().map(|at| (it.topic_id.to_string(), *at))
                    });
                    self.assigned = places.collect();
                }
                (code, len)
            }
        };
        Some((checked(code), len))
    }
}

impl Behaviour for Member {
    fn protocol(&self) -> Origin {
        Origin::Kafka
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        if self.asked.take().is_some_and(|(.., crashes)| crashes == scene.history.crashes.len()) {
            self.quiet_until = scene.now + STRAGGLING;
        }
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let (step, sent, crashes) = self.asked.clone().expect("an answer has a request");
        let Some((result, len)) = self.read(&step, input) else { return Ok(None) };
        let is_classic = matches!(self.kind, Kind::Classic(_));
        self.asked = None;
        match (step, result) {
            (_, Err(CoordinatorNotAvailable)) => assert!(scene.history.may_refuse),
            (Step::Join, Ok(()) | Err(MemberIdRequired)) if is_classic => {}
            (Step::Leave, Ok(()) | Err(UnknownMemberId)) => self.start_afresh(),
            (Step::Fetch(_), Ok(())) => self.confirmed[1] = Some(crashes),
            (Step::Commit(..), Ok(()) | Err(StaleMemberEpoch)) => {}
            (_, Ok(())) => {
                (self.duty, self.lease, self.confirmed[0]) = (None, sent + LEASE, Some(crashes));
                self.held.extend(self.assigned.iter().cloned());
                self.ledger.borrow_mut().hold(self.number, &self.held, self.lease, scene.now);
            }
            (_, Err(RebalanceInProgress | IllegalGeneration)) => self.drop_all(Step::Join),
            // An id that was only given out is not stored.
            (step, Err(UnknownMemberId)) if step == Step::Join || scene.now >= self.lease => {
                self.start_afresh();
            }
            (step, Err(error)) => panic!("{:?} was refused {step:?} with {error:?}", self.me()),
        }
        if self.duty.is_some() && result != Err(CoordinatorNotAvailable) {
            self.act(scene);
        }
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        if self.asked.is_none() && scene.now >= self.quiet_until {
            let step = self.choose(scene);
            self.ask(&step, scene);
            self.asked = Some((step, scene.now, scene.history.crashes.len()));
        }
    }

    fn awaits(&self, history: &History) -> Option<String> {
        let is_owned = |index| self.ledger.borrow().is_owned(&(self.subject.id.clone(), index));
        let is_settled = self.duty.is_none()
            && self.confirmed == [Some(history.crashes.len()); 2]
            && (0..self.subject.partitions).all(is_owned);
        (!is_settled).then(|| format!("the group of {:?} to settle", self.me()))
    }
}
