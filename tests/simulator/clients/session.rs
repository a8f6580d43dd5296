//! MQTT clients that keep their half of a session, as a client library does: a publisher that sends
//! again what was not acknowledged, and consumers, alone or sharing a subscription.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::message::Origin;

use super::{Behaviour, Reconnect, Scene};
use crate::history::{Fate, History, Id, Inbox};
use crate::script::mqtt::options;

const IN_FLIGHT: usize = 10;

fn connect(name: &str, life: u32, is_clean: bool, window: u16, scene: &mut Scene<'_>) {
    let mut block = Vec::new();
    for property in [Property::SessionExpiryInterval(life), Property::ReceiveMaximum(window)] {
        property.encode(&mut block).unwrap();
    }
    let properties = Properties::from_encoded(&block);
    let new = Connect::new(Version::V5, name);
    Connect { keep_alive: 0, clean_start: is_clean, properties, ..new }
        .encode(&mut scene.out)
        .unwrap();
}

fn answer(kind: AckKind, id: PacketId, scene: &mut Scene<'_>) {
    kind.encode(id, ReasonCode::Success, Version::V5, &mut scene.out);
}

/// Publishes at QoS 2, so each message must arrive once however often it is sent.
pub struct Publisher {
    name: String,
    topic: String,
    sender: u32,
    next_id: PacketId,
    unreceived: VecDeque<(PacketId, Id, Vec<u8>)>,
    uncompleted: VecDeque<PacketId>,
    has_session: bool,
    is_connected: bool,
}

impl Publisher {
    pub fn new(name: String, topic: String, sender: u32) -> Self {
        let (unreceived, uncompleted, next_id) =
            (VecDeque::new(), VecDeque::new(), PacketId::FIRST);
        Self {
            name,
            topic,
            sender,
            next_id,
            unreceived,
            uncompleted,
            has_session: false,
            is_connected: false,
        }
    }

    fn send(&self, id: PacketId, payload: &[u8], dup: bool, scene: &mut Scene<'_>) {
        let (qos, topic, packet_id) = (Qos::ExactlyOnce, &self.topic[..], Some(id));
        let publish = Publish { dup, qos, topic, packet_id, payload, ..Default::default() };
        publish.encode(Version::V5, &mut scene.out).unwrap();
    }

    /// Few ids, so that one which the broker wrongly remembers soon hides a message.
    fn free_id(&mut self) -> PacketId {
        loop {
            let id = self.next_id;
            self.next_id =
                if usize::from(id.get()) > IN_FLIGHT { PacketId::FIRST } else { id.next() };
            if !self.uncompleted.contains(&id)
                && self.unreceived.iter().all(|(used, ..)| *used != id)
            {
                return id;
            }
        }
    }
}

impl Behaviour for Publisher {
    fn protocol(&self) -> Origin {
        Origin::Mqtt
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        self.is_connected = false;
        connect(&self.name, u32::MAX, false, 1, scene);
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((packet, len)) = Packet::parse(input, Version::V5).unwrap() else {
            return Ok(None);
        };
        match packet {
            Packet::ConnAck(ConnAck { reason: ReasonCode::Success, session_present, .. }) => {
                assert!(session_present || !self.has_session, "{} lost its session", self.name);
                (self.has_session, self.is_connected) = (true, true);
                self.uncompleted.iter().for_each(|id| answer(AckKind::PubRel, *id, scene));
                for (packet_id, id, payload) in &self.unreceived {
                    scene.history.send_again(*id);
                    self.send(*packet_id, payload, true, scene);
                }
            }
            Packet::PubRec(ack) => {
                let (packet_id, id, _) = self.unreceived.pop_front().expect("a PUBREC of nothing");
                assert_eq!(ack.packet_id, packet_id, "acknowledgements are out of order");
                if ack.reason.is_error() {
                    assert!(scene.history.may_refuse, "{id:?} was answered with {:?}", ack.reason);
                    scene.history.answer(id, Fate::Refused);
                } else {
                    scene.history.answer(id, Fate::Acknowledged);
                    self.uncompleted.push_back(packet_id);
                    answer(AckKind::PubRel, packet_id, scene);
                }
            }
            Packet::PubComp(ack) => self.uncompleted.retain(|id| *id != ack.packet_id),
            Packet::ConnAck(ConnAck { reason: ReasonCode::ServerUnavailable, .. }) => {
                return Err(Reconnect);
            }
            Packet::Disconnect(_) => {}
            other => panic!("a publisher got {other:?}"),
        }
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        let count =
            if scene.is_sending && self.is_connected { scene.random.usize(1..5) } else { 0 };
        for _ in 0..count.min(IN_FLIGHT - self.unreceived.len() - self.uncompleted.len()) {
            let (len, packet_id) = (scene.payload_len(), self.free_id());
            let (id, payload) = scene.history.send(self.sender, len);
            self.send(packet_id, &payload, false, scene);
            self.unreceived.push_back((packet_id, id, payload));
        }
    }

    fn awaits(&self, _: &History) -> Option<String> {
        let unreceived = self.unreceived.front().map(|(_, id, _)| format!("the PUBREC of {id:?}"));
        unreceived.or_else(|| self.uncompleted.front().map(|id| format!("the PUBCOMP of {id:?}")))
    }
}

/// Who first got a message, and how.
#[derive(Clone, Copy, Debug)]
struct Sighting {
    consumer: usize,
    connection: u32,
    packet_id: Option<PacketId>,
    qos: Qos,
    crashes: usize,
}

/// What the consumers of one subscription have received between them.
#[derive(Default)]
pub struct Ledger {
    /// From the first SUBACK of a stored session: every later message is owed.
    inbox: Option<Inbox>,
    seen: BTreeMap<Id, Sighting>,
    /// Each consumer's current connection.
    connections: Vec<u32>,
    /// Messages that went to a second member, which is right only if the first one's connection died.
    /// A client that was asleep may see its copy last.
    redelivered: Vec<(Id, [Sighting; 2])>,
    /// A member without a stored session takes QoS 2 messages, which may die with it.
    may_lose: bool,
    /// The subscription matches this sender's messages, and no others.
    only_sender: Option<u32>,
}

impl Ledger {
    pub fn new(only_sender: Option<u32>) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self { only_sender, ..Self::default() }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    Passing,
    Stored,
    /// It starts a clean session now and then.
    Forgetful,
    /// It acknowledges nothing until the faults are over, so its messages outlive all around them.
    Dormant,
}

pub struct Consumer {
    name: String,
    filter: String,
    qos: Qos,
    habit: Habit,
    window: u16,
    ledger: Rc<RefCell<Ledger>>,
    index: usize,
    /// The broker has confirmed its session, and its subscription.
    has_session: bool,
    is_subscribed: bool,
    /// It has asked for a clean start that is not confirmed.
    is_forgetting: bool,
    is_connected: bool,
    /// How many there had been when it connected.
    crashes: usize,
    /// QoS 2 messages that it has received, until their PUBREL.
    unreleased: BTreeMap<PacketId, Id>,
    /// Sent to it on this connection, and not finished.
    in_flight: BTreeSet<PacketId>,
    unanswered: VecDeque<(AckKind, PacketId)>,
}

impl Consumer {
    pub fn new(
        name: String,
        (filter, qos): (&str, Qos),
        habit: Habit,
        window: u16,
        ledger: Rc<RefCell<Ledger>>,
    ) -> Self {
        let index = ledger.borrow().connections.len();
        ledger.borrow_mut().connections.push(0);
        ledger.borrow_mut().may_lose |= habit == Habit::Passing && qos == Qos::ExactlyOnce;
        Self {
            name,
            filter: filter.into(),
            qos,
            habit,
            window,
            ledger,
            index,
            has_session: false,
            is_subscribed: false,
            is_forgetting: habit == Habit::Passing,
            is_connected: false,
            crashes: 0,
            unreleased: BTreeMap::new(),
            in_flight: BTreeSet::new(),
            unanswered: VecDeque::new(),
        }
    }

    fn is_shared(&self) -> bool {
        self.filter.starts_with("$share/")
    }

    fn greeted(&mut self, is_present: bool, scene: &mut Scene<'_>) {
        if self.is_forgetting {
            assert!(!is_present, "{} resumed a session in a clean start", self.name);
            self.is_forgetting = self.habit == Habit::Passing;
        } else {
            assert!(is_present || !self.has_session, "{} lost its session", self.name);
        }
        (self.has_session, self.is_connected) = (true, true);
        if !self.is_subscribed {
            let filters = [Subscription { filter: &self.filter, options: options(self.qos) }];
            let (packet_id, properties) = (PacketId::FIRST, Properties::EMPTY);
            let subscribe = Subscribe { packet_id, properties, filters: filters[..].into() };
            subscribe.encode(Version::V5, &mut scene.out).unwrap();
        }
    }

    fn take(&mut self, publish: &Publish<'_>, scene: &mut Scene<'_>) {
        let (id, packet_id) = (scene.history.see(publish.payload), publish.packet_id.unwrap());
        assert!(self.in_flight.insert(packet_id), "{} got one packet id twice", self.name);
        assert!(self.in_flight.len() <= self.window.into(), "{} is over its window", self.name);
        let is_once = publish.qos == Qos::ExactlyOnce;
        self.unanswered
            .push_back((if is_once { AckKind::PubRec } else { AckKind::PubAck }, packet_id));
        if is_once && let Some(old) = self.unreleased.insert(packet_id, id) {
            assert!(old == id && publish.dup, "{id:?} hides behind the id of {old:?}");
            return;
        }

        let ledger = &mut *self.ledger.borrow_mut();
        let sighting = Sighting {
            consumer: self.index,
            connection: ledger.connections[self.index],
            packet_id: publish.packet_id,
            qos: publish.qos,
            crashes: self.crashes,
        };
        let Some(first) = ledger.seen.insert(id, sighting) else {
            if let Some(inbox) = &mut ledger.inbox {
                // After a crash a router goes back a little, maybe to before the subscription.
                let is_ordered = !self.is_shared() && scene.history.is_owed(inbox, id);
                scene.history.see_kept(inbox, id, is_ordered);
            }
            return;
        };
        assert!(first.qos == Qos::AtLeastOnce, "{id:?} came twice at QoS 2, last to {}", self.name);
        if self.is_shared() {
            return ledger.redelivered.push((id, [first, sighting]));
        }
        // Only a crash can take back a message that went out before it was synced.
        assert!(first.connection != sighting.connection, "{id:?} came twice on one connection");
        assert!(
            first.crashes != sighting.crashes
                || (publish.dup && first.packet_id == publish.packet_id),
            "{id:?} came to {} again as a new message",
            self.name
        );
    }
}

impl Behaviour for Consumer {
    fn protocol(&self) -> Origin {
        Origin::Mqtt
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        let ledger = &mut *self.ledger.borrow_mut();
        ledger.connections[self.index] += 1;
        self.crashes = scene.history.crashes.len();
        (self.is_connected, self.in_flight, self.unanswered) = Default::default();
        if self.habit == Habit::Forgetful && scene.is_sending && scene.random.u8(..4) == 0 {
            (self.is_forgetting, ledger.inbox) = (true, None);
            // So that any of them which returns is taken for a second copy.
            ledger.seen.values_mut().for_each(|seen| seen.packet_id = None);
        }
        if self.is_forgetting {
            (self.is_subscribed, self.unreleased) = Default::default();
        }
        let life = if self.habit == Habit::Passing { 0 } else { u32::MAX };
        connect(&self.name, life, self.is_forgetting, self.window, scene);
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        let Some((packet, len)) = Packet::parse(input, Version::V5).unwrap() else {
            return Ok(None);
        };
        match packet {
            Packet::ConnAck(ConnAck { reason: ReasonCode::Success, session_present, .. }) => {
                self.greeted(session_present, scene);
            }
            Packet::SubAck(_) => {
                self.is_subscribed = true;
                if self.habit != Habit::Passing {
                    self.ledger.borrow_mut().inbox.get_or_insert_with(|| scene.history.new_inbox());
                }
            }
            Packet::Publish(publish) => self.take(&publish, scene),
            Packet::PubRel(ack) => {
                self.unreleased.remove(&ack.packet_id);
                self.unanswered.push_back((AckKind::PubComp, ack.packet_id));
            }
            Packet::ConnAck(ConnAck { reason: ReasonCode::ServerUnavailable, .. }) => {
                return Err(Reconnect);
            }
            Packet::Disconnect(_) => {}
            other => panic!("a consumer got {other:?}"),
        }
        // It leaves in the middle of an exchange now and then.
        if scene.is_sending && scene.random.u8(..60) == 0 { Err(Reconnect) } else { Ok(Some(len)) }
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        if self.habit == Habit::Dormant && scene.is_sending {
            return;
        }
        for (kind, id) in self.unanswered.drain(..) {
            if kind != AckKind::PubRec {
                self.in_flight.remove(&id);
            }
            answer(kind, id, scene);
        }
    }

    fn awaits(&self, history: &History) -> Option<String> {
        let ledger = self.ledger.borrow();
        let is_unexplained = |(_, both): &&(Id, [Sighting; 2])| {
            both.iter().all(|each| ledger.connections[each.consumer] == each.connection)
        };
        if !self.is_connected || !self.is_subscribed {
            return Some(format!("the subscription of {}", self.name));
        } else if let Some((id, _)) = ledger.redelivered.iter().find(is_unexplained) {
            return Some(format!("a reason why {id:?} went to two members"));
        }
        let inbox = ledger.inbox.as_ref().filter(|_| !ledger.may_lose && !history.has_rot)?;
        let awaited = history.awaited_from(inbox, ledger.only_sender);
        awaited.map(|id| format!("the delivery of {id:?} to {}", self.name))
    }
}
