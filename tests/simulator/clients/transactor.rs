//! A transactional producer, which commits, aborts, or walks away and fences itself.

use std::collections::BTreeMap;

use bytes::Bytes;
use tercet::unstable::batch::Offset;
use tercet::unstable::codec::kafka::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProduceRequest,
};
use tercet::unstable::codec::kafka::{Request, ResponseError, encode_request};
use tercet::unstable::message::Origin;

use super::kafka::{KEYS, response};
use super::{Behaviour, Reconnect, Scene};
use crate::history::{Fate, History, Id, Keyed, Partition, Route};
use crate::support::kafka::produce_request;
use crate::support::transactor::Transactor;

const VERSION: i16 = 3;
/// Less than the longest pause, so that some transactions time out.
const TIMEOUT_MS: i32 = 700;

/// A partition that it writes to, and the topic that its records claim if they are not keyed.
pub type Target = (Partition, Route, Option<&'static str>);

#[derive(Clone, Debug)]
enum Step {
    Init,
    Idle,
    Add(usize),
    Produce(usize, Bytes, Vec<Id>),
    End { is_commit: bool },
}

pub struct Client {
    name: &'static str,
    targets: Vec<Target>,
    senders: BTreeMap<usize, u32>,
    producer: Transactor,
    step: Step,
    is_asked: bool,
    /// The open transaction's messages, with the offsets of those that are acknowledged.
    written: Vec<(Id, Option<(Partition, i64)>)>,
}

impl Client {
    pub fn new(name: &'static str, targets: Vec<Target>) -> Self {
        let (senders, producer) = (BTreeMap::new(), Transactor::new(name, -1, -1));
        Self {
            name,
            targets,
            senders,
            producer,
            step: Step::Init,
            is_asked: false,
            written: Vec::new(),
        }
    }

    fn place(&self, target: usize) -> (&'static str, i32) {
        (self.targets[target].0.stream, self.targets[target].0.index)
    }

    fn make_batch(&mut self, target: usize, scene: &mut Scene<'_>) -> Step {
        let (_, route, topic) = self.targets[target];
        let sender = *self.senders.entry(target).or_insert_with(|| scene.history.new_sender(route));
        let (mut bytes, mut ids, count) = (Vec::new(), Vec::new(), scene.random.i32(1..4));
        let mut builder = self.producer.begin_batch(self.place(target), count, &mut bytes);
        for _ in 0..count {
            let len =
                if topic.is_some() { scene.payload_len() } else { scene.random.usize(8..900) };
            let (id, payload) = scene.history.send(sender, len);
            let key = [scene.random.u8(..KEYS)];
            scene.history.set_key(id, Keyed { key: key[0], is_tombstone: false });
            scene.history.uncommitted.insert(id);
            let claim = topic.map(|topic| (&b"mq.topic"[..], Some(topic.as_bytes())));
            builder.push(
                &mut bytes,
                scene.wall,
                topic.is_none().then_some(&key),
                Some(&payload),
                claim,
            );
            self.written.push((id, None));
            ids.push(id);
        }
        builder.finish(&mut bytes, Offset(0));
        Step::Produce(target, bytes.into(), ids)
    }

    fn choose(&mut self, scene: &mut Scene<'_>) -> Step {
        match scene.random.u8(..12) {
            _ if !scene.is_sending && self.written.is_empty() => Step::Idle,
            choice if scene.is_sending && (self.written.is_empty() || choice < 6) => {
                Step::Add(scene.random.usize(..self.targets.len()))
            }
            ..10 => {
                self.written
                    .iter()
                    .for_each(|(id, _)| assert!(scene.history.uncommitted.remove(id)));
                Step::End { is_commit: true }
            }
            10 => Step::End { is_commit: false },
            _ => self.conclude(false, Step::Init, scene),
        }
    }

    fn conclude(&mut self, is_committed: bool, next: Step, scene: &mut Scene<'_>) -> Step {
        for (id, place) in self.written.drain(..) {
            scene.history.answer(id, if is_committed { Fate::Acknowledged } else { Fate::Refused });
            if let (true, Some((partition, offset))) = (is_committed, place) {
                scene.history.see_record(partition, offset, id);
            }
        }
        next
    }

    /// The error code, the offset or producer id, the epoch, and the length of the response.
    fn decode(&self, input: &[u8]) -> Option<((i16, i64, i16), usize)> {
        fn read<R: Request, T>(
            input: &[u8],
            pick: impl FnOnce(R::Response) -> T,
        ) -> Option<(T, usize)> {
            response::<R>(input, VERSION).map(|(answer, len)| (pick(answer), len))
        }
        match self.step {
            Step::Idle => panic!("{} was answered unasked", self.name),
            Step::Init => read::<InitProducerIdRequest, _>(input, |answer| {
                (answer.error_code, answer.producer_id.0, answer.producer_epoch)
            }),
            Step::Add(_) => read::<AddPartitionsToTxnRequest, _>(input, |answer| {
                (
                    answer.results_by_topic_v3_and_below[0].results_by_partition[0]
                        .partition_error_code,
                    0,
                    0,
                )
            }),
            Step::Produce(..) => read::<ProduceRequest, _>(input, |answer| {
                let answer = &answer.responses[0].partition_responses[0];
                (answer.error_code, answer.base_offset, 0)
            }),
            Step::End { .. } => read::<EndTxnRequest, _>(input, |answer| (answer.error_code, 0, 0)),
        }
    }
}

impl Behaviour for Client {
    fn protocol(&self) -> Origin {
        Origin::Kafka
    }

    /// It asks again what was not answered.
    fn connected(&mut self, _: &mut Scene<'_>) {
        self.is_asked = false;
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        use ResponseError::*;
        let Some(((code, number, epoch), len)) = self.decode(input) else { return Ok(None) };
        self.step = match (self.step.clone(), ResponseError::try_from_code(code)) {
            (_, Some(CoordinatorNotAvailable | ConcurrentTransactions)) => return Err(Reconnect),
            (Step::Init, None) => {
                self.producer = Transactor::new(self.name, number, epoch);
                Step::Idle
            }
            (Step::Add(target), None) => self.make_batch(target, scene),
            (Step::Produce(target, _, ids), None) => {
                let first = self.written.len() - ids.len();
                for (written, offset) in self.written[first..].iter_mut().zip(number..) {
                    written.1 = Some((self.targets[target].0, offset));
                }
                Step::Idle
            }
            (Step::End { is_commit }, None) => self.conclude(is_commit, Step::Idle, scene),
            // It has timed out, or the disk has failed it. Version 3 has no code for a storage error.
            (Step::Add(_) | Step::End { .. }, Some(ProducerFenced))
            | (
                Step::Produce(..),
                Some(InvalidProducerEpoch | NotLeaderOrFollower | RequestTimedOut),
            ) => self.conclude(false, Step::Init, scene),
            (step, Some(error)) => panic!("{} got {error:?} for {step:?}", self.name),
            (Step::Idle, None) => unreachable!(),
        };
        self.is_asked = false;
        self.act(scene);
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        if matches!(self.step, Step::Idle) {
            self.step = self.choose(scene);
        }
        if matches!(self.step, Step::Idle) || std::mem::replace(&mut self.is_asked, true) {
            return;
        }
        let out = &mut scene.out;
        match &self.step {
            Step::Idle => unreachable!(),
            Step::Init => encode_request(
                out,
                0,
                None,
                VERSION,
                &Transactor::init_request(self.name, TIMEOUT_MS),
            ),
            Step::Add(target) => encode_request(
                out,
                0,
                None,
                VERSION,
                &self.producer.add_request(&[self.place(*target)]),
            ),
            Step::Produce(target, batch, _) => encode_request(
                out,
                0,
                None,
                VERSION,
                &produce_request(self.place(*target), batch.clone()),
            ),
            Step::End { is_commit } => {
                encode_request(out, 0, None, VERSION, &self.producer.end_request(*is_commit))
            }
        }
        .unwrap();
    }

    fn awaits(&self, _: &History) -> Option<String> {
        let is_done = matches!(self.step, Step::Idle) && self.written.is_empty();
        (!is_done).then(|| format!("the end of the transaction of {}", self.name))
    }
}
