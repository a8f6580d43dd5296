//! Requests to the broker: one ordered queue, what is in flight, and the sender's side of QoS 1
//! and 2. A request is checked against the limits of the connection that it is about to go out on.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::{Output, Reply, Violation};
use crate::client::message::{Prepared, check_filter};
use crate::client::session::{Change, Session};
use crate::client::{Error, Message, Options, Qos, Subscription, Version};
use crate::codec::mqtt::{
    self, Ack, AckKind, ConnAck, Packet, PacketId, Properties, Publish, ReasonCode, SubAck,
    SubscribeOptions, UnsubAck,
};

/// One poll stops adding requests at this many bytes.
const BATCH: usize = 256 << 10;
/// A 3.1.1 broker cannot state its Receive Maximum. This is Mosquitto's, which it enforces.
const WINDOW_BEFORE_V5: u16 = 20;

#[derive(Clone)]
pub struct Filter {
    filter: String,
    options: SubscribeOptions,
    properties: Vec<u8>,
}

/// Something to ask of the broker, already checked against the protocol's rules.
pub struct Request(Kind);

enum Kind {
    Publish(Arc<Prepared>),
    /// What is left of a QoS 2 publish once the broker has the message.
    Release,
    Subscribe(Filter),
    Unsubscribe(String),
}

impl Request {
    pub fn publish(message: Message, version: Version) -> Result<Self, Error> {
        Ok(Self(Kind::Publish(Arc::new(Prepared::new(message, version)?))))
    }

    pub fn subscribe(subscription: Subscription, version: Version) -> Result<Self, Error> {
        let (options, properties) = subscription.to_wire(version)?;
        Ok(Self(Kind::Subscribe(Filter { filter: subscription.filter, options, properties })))
    }

    pub fn unsubscribe(filter: &str) -> Result<Self, Error> {
        check_filter(filter).map(|_| Self(Kind::Unsubscribe(filter.into())))
    }
}

struct Job {
    kind: Kind,
    /// `None` for what nobody waits on alone: a queued or resumed publish, or a resubscription.
    reply: Option<Reply>,
    weight: usize,
    /// Its place in the order of resending.
    place: u64,
    /// Whether the broker's session may already have it.
    dup: bool,
}

impl Job {
    fn is_message(&self) -> bool {
        matches!(self.kind, Kind::Publish(_) | Kind::Release)
    }

    fn is_resubscription(&self) -> bool {
        matches!(self.kind, Kind::Subscribe(_)) && self.reply.is_none()
    }
}

/// What the broker's CONNACK allows.
#[derive(Default)]
struct Limits {
    window: usize,
    packet_size: usize,
    qos: Qos,
    retain: bool,
}

pub struct Outbound {
    /// With `in_flight`, bounded by `limit` bytes, but for one request and the resubscriptions.
    queue: VecDeque<Job>,
    in_flight: HashMap<PacketId, Job>,
    weight: usize,
    limit: usize,
    /// The messages of `in_flight` that this connection has yet to carry.
    resend: VecDeque<PacketId>,
    /// How many of `in_flight` count against Receive Maximum.
    unanswered: usize,
    next_id: PacketId,
    next_place: u64,
    limits: Limits,
    /// One for each filter that the application holds, to ask for again in a new session.
    subscriptions: BTreeMap<String, Filter>,
    unreported: Option<Error>,
    lost_subscription: Option<Error>,
}

impl Outbound {
    pub fn new(options: &Options) -> Self {
        Self {
            queue: VecDeque::new(),
            in_flight: HashMap::new(),
            weight: 0,
            limit: options.buffer_bytes,
            resend: VecDeque::new(),
            unanswered: 0,
            next_id: PacketId::FIRST,
            next_place: 0,
            limits: Limits::default(),
            subscriptions: BTreeMap::new(),
            unreported: None,
            lost_subscription: None,
        }
    }

    pub fn resume(&mut self, session: &Session) {
        for (id, message) in session.in_flight() {
            let job = self.admit(message.map_or(Kind::Release, Kind::Publish), None);
            self.launch(id, job);
        }
    }

    pub fn has_room(&self) -> bool {
        self.weight < self.limit
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    /// The first failure, since the last call, of a publish that had no reply.
    pub fn take_unreported(&mut self) -> Option<Error> {
        self.unreported.take()
    }

    /// Why a subscription could not be made again.
    pub fn take_lost_subscription(&mut self) -> Option<Error> {
        self.lost_subscription.take()
    }

    pub fn submit(&mut self, Request(kind): Request, reply: Option<Reply>) {
        let job = self.admit(kind, reply);
        self.queue.push_back(job);
    }

    fn admit(&mut self, kind: Kind, reply: Option<Reply>) -> Job {
        let weight = size_of::<Job>()
            + match &kind {
                Kind::Publish(message) => message.weight(),
                Kind::Release => 0,
                Kind::Subscribe(filter) => filter.filter.len() + filter.properties.len(),
                Kind::Unsubscribe(filter) => filter.len(),
            };
        self.weight += weight;
        Job { kind, reply, weight, place: 0, dup: false }
    }

    fn launch(&mut self, id: PacketId, job: Job) {
        self.next_place += 1;
        self.in_flight.insert(id, Job { place: self.next_place, dup: true, ..job });
    }

    fn finish(&mut self, job: Job, outcome: Result<Qos, Error>) {
        self.weight -= job.weight;
        match (&job.reply, outcome) {
            (Some(reply), outcome) => _ = reply.set(outcome),
            (None, Ok(_)) => {}
            (None, Err(error)) if job.is_message() => _ = self.unreported.get_or_insert(error),
            (None, Err(error)) => self.lost_subscription = Some(error),
        }
    }

    fn settle(&mut self, id: PacketId, outcome: Result<Qos, Error>, output: &mut Output) {
        if let Some(job) = self.in_flight.remove(&id) {
            output.record(Change::Settled(id));
            self.finish(job, outcome);
        }
    }

    /// Takes the new connection's limits, and lines up what the last one left unanswered.
    pub fn connected(&mut self, ack: &ConnAck<'_>, output: &mut Output) {
        let window = if output.version.is_v5() { u16::MAX } else { WINDOW_BEFORE_V5 };
        self.limits = Limits {
            window: ack.properties.receive_maximum().unwrap_or(window).into(),
            packet_size: ack.properties.maximum_packet_size().unwrap_or(u32::MAX) as usize,
            qos: ack.properties.maximum_qos().unwrap_or(Qos::ExactlyOnce),
            retain: ack.properties.retain_available().unwrap_or(true),
        };
        self.unanswered = 0;
        self.resend.clear();
        let mut left: Vec<_> = self.in_flight.drain().collect();
        left.sort_unstable_by_key(|(_, job)| job.place);
        for (id, mut job) in left.into_iter().rev() {
            let outcome = match &job.kind {
                Kind::Subscribe(_) | Kind::Unsubscribe(_) => {
                    self.queue.push_front(job);
                    continue;
                }
                _ if ack.session_present => None,
                Kind::Release => Some(Ok(Qos::ExactlyOnce)),
                // A new session cannot tell a repeat, which QoS 1 allows and QoS 2 does not.
                Kind::Publish(message) if message.qos == Qos::AtLeastOnce => None,
                Kind::Publish(_) => Some(Err(Error::SessionLost)),
            };
            job.dup &= ack.session_present;
            self.in_flight.insert(id, job);
            match outcome {
                Some(outcome) => self.settle(id, outcome, output),
                None => self.resend.push_front(id),
            }
        }
        if !ack.session_present {
            self.resubscribe();
        }
    }

    fn resubscribe(&mut self) {
        while let Some(stale) = self.queue.pop_front_if(|job| job.is_resubscription()) {
            self.weight -= stale.weight;
        }
        for filter in self.subscriptions.clone().into_values().rev() {
            let job = self.admit(Kind::Subscribe(filter), None);
            self.queue.push_front(job);
        }
    }

    pub fn transmit(&mut self, output: &mut Output) {
        while output.bytes.len() < BATCH && self.transmit_one(output).is_some() {}
    }

    /// `None` if nothing can go now.
    fn transmit_one(&mut self, output: &mut Output) -> Option<()> {
        // MQTT-3.3.4-7
        let window_open = self.unanswered < self.limits.window;
        if !self.resend.is_empty() {
            let id = self.resend.pop_front_if(|_| window_open)?;
            let job = self.in_flight.get_mut(&id)?;
            match self.limits.encode(job, id, output) {
                Ok(()) => (job.dup, self.unanswered) = (true, self.unanswered + 1),
                Err(error) => self.settle(id, Err(error), output),
            }
            return Some(());
        }
        let qos = match &self.queue.front()?.kind {
            Kind::Publish(message) => Some(message.qos),
            _ => None,
        };
        let id = match qos {
            Some(Qos::AtMostOnce) => PacketId::FIRST,
            Some(_) if !window_open => return None,
            _ => self.free_id()?,
        };
        let job = self.queue.pop_front()?;
        match self.limits.encode(&job, id, output) {
            Err(error) => self.finish(job, Err(error)),
            Ok(()) if qos == Some(Qos::AtMostOnce) => self.finish(job, Ok(Qos::AtMostOnce)),
            Ok(()) => {
                if let Kind::Publish(message) = &job.kind {
                    output.record(Change::Sent(id, message.clone()));
                    self.unanswered += 1;
                }
                self.launch(id, job);
            }
        }
        Some(())
    }

    fn free_id(&mut self) -> Option<PacketId> {
        if self.in_flight.len() >= usize::from(u16::MAX) {
            return None;
        }
        while self.in_flight.contains_key(&self.next_id) {
            self.next_id = self.next_id.next();
        }
        let id = self.next_id;
        self.next_id = id.next();
        Some(id)
    }

    pub fn handle_ack(
        &mut self,
        kind: AckKind,
        ack: Ack<'_>,
        output: &mut Output,
    ) -> Result<(), Violation> {
        let id = ack.packet_id;
        // A resend and the answer to the first copy can cross, so an answer can come twice.
        let Some(job) = self.in_flight.get_mut(&id) else {
            if kind == AckKind::PubRec && !ack.reason.is_error() {
                output.ack(AckKind::PubRel, id, ReasonCode::PacketIdentifierNotFound);
            }
            return Ok(());
        };
        let qos = match (&job.kind, kind) {
            (Kind::Publish(sent), AckKind::PubAck) if sent.qos == Qos::AtLeastOnce => sent.qos,
            (Kind::Publish(sent), AckKind::PubRec) if sent.qos == Qos::ExactlyOnce => sent.qos,
            (Kind::Release, AckKind::PubRec | AckKind::PubComp) => Qos::ExactlyOnce,
            _ => return Err(mismatch(kind.packet_type(), id)),
        };
        if kind == AckKind::PubRec && !ack.reason.is_error() {
            self.next_place += 1;
            (job.kind, job.place) = (Kind::Release, self.next_place);
            output.record(Change::Released(id));
            output.ack(AckKind::PubRel, id, ReasonCode::Success);
            return Ok(());
        }
        match self.resend.iter().position(|waiting| *waiting == id) {
            Some(at) => _ = self.resend.remove(at),
            None => self.unanswered -= 1,
        }
        // The only error in PUBCOMP says that an earlier PUBREL got through (section 3.7.2.1).
        let refused = ack.reason.is_error() && kind != AckKind::PubComp;
        let outcome =
            if refused { Err(Error::refused(ack.reason, ack.properties)) } else { Ok(qos) };
        self.settle(id, outcome, output);
        Ok(())
    }

    pub fn handle_suback(&mut self, ack: SubAck<'_>) -> Result<(), Violation> {
        let id = ack.packet_id;
        let (Some(Job { kind: Kind::Subscribe(filter), .. }), Some(reason), 1) =
            (self.in_flight.get(&id), ack.reasons.iter().next(), ack.reasons.len())
        else {
            return Err(mismatch(mqtt::PacketType::SubAck, id));
        };
        let granted = reason.granted_qos().ok_or_else(|| Error::refused(reason, ack.properties));
        if granted.is_ok() {
            self.subscriptions.insert(filter.filter.clone(), filter.clone());
        }
        self.answer(id, granted);
        Ok(())
    }

    pub fn handle_unsuback(&mut self, ack: UnsubAck<'_>) -> Result<(), Violation> {
        let id = ack.packet_id;
        let Some(Job { kind: Kind::Unsubscribe(filter), .. }) = self.in_flight.get(&id) else {
            return Err(mismatch(mqtt::PacketType::UnsubAck, id));
        };
        match ack.reasons.iter().find(|reason| reason.is_error()) {
            Some(reason) => self.answer(id, Err(Error::refused(reason, ack.properties))),
            None => {
                self.subscriptions.remove(filter);
                self.answer(id, Ok(Qos::AtMostOnce));
            }
        }
        Ok(())
    }

    fn answer(&mut self, id: PacketId, outcome: Result<Qos, Error>) {
        if let Some(job) = self.in_flight.remove(&id) {
            self.finish(job, outcome);
        }
    }
}

fn mismatch(packet: mqtt::PacketType, id: PacketId) -> Violation {
    Violation::new(format!("its {packet} does not answer packet {id}"))
}

impl Limits {
    /// Appends the job's packet, unless the broker has said that it would not take it.
    fn encode(&self, job: &Job, id: PacketId, output: &mut Output) -> Result<(), Error> {
        let refuse = |code| Err(Error::refused(code, Properties::EMPTY));
        let (subscription, filters);
        let packet = match &job.kind {
            Kind::Publish(message) => {
                let publish = message.to_wire((message.qos != Qos::AtMostOnce).then_some(id));
                // MQTT-3.2.2-11, MQTT-3.2.2-14
                if publish.qos > self.qos {
                    return refuse(ReasonCode::QosNotSupported);
                } else if publish.retain && !self.retain {
                    return refuse(ReasonCode::RetainNotSupported);
                }
                Packet::Publish(Publish { dup: job.dup, ..publish })
            }
            Kind::Release => Packet::PubRel(Ack::new(id, ReasonCode::Success)),
            Kind::Subscribe(Filter { filter, options, properties }) => {
                subscription = [mqtt::Subscription { filter, options: *options }];
                Packet::Subscribe(mqtt::Subscribe {
                    packet_id: id,
                    properties: Properties::from_encoded(properties),
                    filters: (&subscription).into(),
                })
            }
            Kind::Unsubscribe(filter) => {
                filters = [filter.as_str()];
                Packet::Unsubscribe(mqtt::Unsubscribe {
                    packet_id: id,
                    properties: Properties::EMPTY,
                    filters: (&filters).into(),
                })
            }
        };
        let start = output.bytes.len();
        packet.encode(output.version, &mut output.bytes).map_err(Error::unencodable)?;
        // MQTT-3.2.2-15
        if output.bytes.len() - start > self.packet_size {
            output.bytes.truncate(start);
            return refuse(ReasonCode::PacketTooLarge);
        }
        Ok(())
    }
}
