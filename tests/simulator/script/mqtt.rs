//! An MQTT client that a test drives step by step.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::mesh::{Core, Placement, Slot};
use tercet::unstable::message::Origin;

use crate::world::{Wire, World};

/// Ample for anything that the broker was going to do at once.
pub const MOMENT: Duration = Duration::from_millis(50);

pub struct Mqtt {
    pub wire: Wire,
    pub version: Version,
    input: Vec<u8>,
    next_id: PacketId,
}

pub fn properties(list: &[Property<'_>]) -> Properties<'static> {
    let mut block = Vec::new();
    list.iter().for_each(|property| property.encode(&mut block).unwrap());
    Properties::from_encoded(block.leak())
}

/// A client id whose session lives on `core`.
pub fn id_on(world: &World, core: u8, stem: &str) -> &'static str {
    let placement = Placement::even(Core(core), world.settings.cores);
    (0..).map(|n| format!("{stem}{n}")).find(|id| placement.owns(Slot::of_name(id))).unwrap().leak()
}

pub fn options(qos: Qos) -> SubscribeOptions {
    SubscribeOptions { qos, ..Default::default() }
}

/// A request to resume a session that outlasts its connection, in MQTT 5 by `seconds`.
pub fn lasting(version: Version, id: &str, seconds: u32) -> Connect<'_> {
    let properties = properties(&[Property::SessionExpiryInterval(seconds)]);
    Connect { clean_start: false, properties, ..Connect::new(version, id) }
}

impl Mqtt {
    /// A socket on which nothing has been sent.
    pub fn open(world: &mut World, version: Version) -> Self {
        Self {
            wire: world.network.connect(Origin::Mqtt),
            version,
            input: Vec::new(),
            next_id: PacketId::FIRST,
        }
    }

    pub fn connect_with(world: &mut World, connect: Connect<'_>) -> (Self, ConnAck<'static>) {
        let mut client = Self::open(world, connect.version);
        client.send(world, Packet::Connect(connect));
        let Packet::ConnAck(answer) = client.next(world) else { panic!("no CONNACK") };
        (client, answer)
    }

    /// A client that is accepted, and is told `session_present`.
    #[track_caller]
    pub fn accepted(world: &mut World, connect: Connect<'_>, session_present: bool) -> Self {
        let (client, answer) = Self::connect_with(world, connect);
        assert_eq!((answer.reason, answer.session_present), (ReasonCode::Success, session_present));
        client
    }

    /// An MQTT 5 client with no keep-alive, on `core`.
    pub fn on(world: &mut World, core: u8, stem: &str) -> Self {
        Self::speaking(world, Version::V5, core, stem)
    }

    pub fn speaking(world: &mut World, version: Version, core: u8, stem: &str) -> Self {
        Self::accepted(world, Connect::new(version, id_on(world, core, stem)), false)
    }

    /// Closes the socket with no DISCONNECT, and lets the broker notice.
    pub fn vanish(self, world: &mut World) {
        world.network.close(self.wire);
        world.run_for(MOMENT);
    }

    #[track_caller]
    pub fn disconnect(mut self, world: &mut World) {
        self.send(world, Packet::Disconnect(Disconnect::new(ReasonCode::Success)));
        self.expect_close(world, None);
    }

    pub fn send(&mut self, world: &mut World, packet: Packet<'_>) {
        let mut bytes = Vec::new();
        packet.encode(self.version, &mut bytes).unwrap();
        world.network.write(self.wire, &bytes);
    }

    fn take_id(&mut self) -> PacketId {
        let id = self.next_id;
        self.next_id = id.next();
        id
    }

    /// Does not wait for the acknowledgement.
    pub fn publish(&mut self, world: &mut World, topic: &str, payload: &[u8], qos: Qos) {
        let packet_id = (qos != Qos::AtMostOnce).then(|| self.take_id());
        self.send(
            world,
            Packet::Publish(Publish { qos, topic, packet_id, payload, ..Default::default() }),
        );
    }

    /// Gives the message a packet id, and sees its whole exchange through.
    #[track_caller]
    pub fn hand_over(&mut self, world: &mut World, publish: Publish<'_>) {
        let packet_id = (publish.qos != Qos::AtMostOnce).then(|| self.take_id());
        self.send(world, Packet::Publish(Publish { packet_id, ..publish }));
        let Some(id) = packet_id else { return world.run_for(MOMENT) };
        let ack = match (publish.qos, self.next(world)) {
            (Qos::AtLeastOnce, Packet::PubAck(ack)) | (Qos::ExactlyOnce, Packet::PubRec(ack)) => {
                ack
            }
            other => panic!("expected an acknowledgement, and got {other:?}"),
        };
        assert!(ack.packet_id == id && !ack.reason.is_error(), "{ack:?}");
        if publish.qos == Qos::ExactlyOnce {
            let done = Ack::new(id, ReasonCode::Success);
            self.send(world, Packet::PubRel(done));
            assert_eq!(self.next(world), Packet::PubComp(done));
        }
    }

    /// Every message until the broker falls silent, each acknowledged in full.
    #[track_caller]
    pub fn take_all(&mut self, world: &mut World) -> Vec<Publish<'static>> {
        let mut messages = Vec::new();
        while let Some(packet) = self.poll(world).or_else(|| {
            world.run_for(MOMENT);
            self.poll(world)
        }) {
            match packet {
                Packet::Publish(publish) => {
                    messages.push(publish);
                    self.acknowledge(world, &publish);
                }
                Packet::PubRel(ack) => self.send(world, Packet::PubComp(ack)),
                other => panic!("expected PUBLISH, and got {other:?}"),
            }
        }
        assert!(self.is_open(world), "the connection was closed");
        messages
    }

    /// Sends the PUBACK or PUBREC that `publish` asks for, if any.
    pub fn acknowledge(&mut self, world: &mut World, publish: &Publish<'_>) {
        match (publish.qos, publish.packet_id.map(|id| Ack::new(id, ReasonCode::Success))) {
            (Qos::AtLeastOnce, Some(ack)) => self.send(world, Packet::PubAck(ack)),
            (Qos::ExactlyOnce, Some(ack)) => self.send(world, Packet::PubRec(ack)),
            _ => {}
        }
    }

    /// The reasons in the UNSUBACK.
    #[track_caller]
    pub fn unsubscribe(&mut self, world: &mut World, filters: &[&str]) -> Vec<ReasonCode> {
        let (packet_id, properties) = (self.take_id(), Properties::EMPTY);
        let unsubscribe = Unsubscribe { packet_id, properties, filters: filters.into() };
        self.send(world, Packet::Unsubscribe(unsubscribe));
        let Packet::UnsubAck(answer) = self.next(world) else { panic!("no UNSUBACK") };
        assert_eq!(answer.packet_id, packet_id);
        answer.reasons.iter().collect()
    }

    pub fn send_subscribe(
        &mut self,
        world: &mut World,
        filter: &str,
        options: SubscribeOptions,
        properties: Properties<'_>,
    ) {
        let (packet_id, filters) = (self.take_id(), [Subscription { filter, options }]);
        self.send(
            world,
            Packet::Subscribe(Subscribe { packet_id, properties, filters: filters[..].into() }),
        );
    }

    #[track_caller]
    pub fn suback(&mut self, world: &mut World) -> ReasonCode {
        let Packet::SubAck(answer) = self.next(world) else { panic!("no SUBACK") };
        answer.reasons.iter().next().unwrap()
    }

    #[track_caller]
    pub fn subscribe(&mut self, world: &mut World, filter: &str, qos: Qos) {
        self.send_subscribe(world, filter, options(qos), Properties::EMPTY);
        assert_eq!(self.suback(world), ReasonCode::granted(qos));
    }

    /// The bytes of a packet that has come already.
    pub fn poll_bytes(&mut self, world: &mut World) -> Option<&'static [u8]> {
        world.network.read(self.wire, &mut self.input);
        let (_, len) = Packet::parse(&self.input, self.version).unwrap()?;
        Some(self.input.drain(..len).collect::<Vec<_>>().leak())
    }

    /// A packet that has come already.
    pub fn poll(&mut self, world: &mut World) -> Option<Packet<'static>> {
        Packet::parse(self.poll_bytes(world)?, self.version).unwrap().map(|(packet, _)| packet)
    }

    #[track_caller]
    pub fn next(&mut self, world: &mut World) -> Packet<'static> {
        let mut packet = None;
        world.run_until("a packet", |world| {
            packet = self.poll(world);
            packet.is_some()
        });
        packet.unwrap()
    }

    #[track_caller]
    pub fn message(&mut self, world: &mut World) -> Publish<'static> {
        match self.next(world) {
            Packet::Publish(publish) => publish,
            other => panic!("expected PUBLISH, and got {other:?}"),
        }
    }

    /// The reason in the next PUBACK or PUBREC.
    #[track_caller]
    pub fn outcome(&mut self, world: &mut World) -> ReasonCode {
        match self.next(world) {
            Packet::PubAck(ack) | Packet::PubRec(ack) => ack.reason,
            other => panic!("expected an acknowledgement, and got {other:?}"),
        }
    }

    #[track_caller]
    pub fn expect_nothing(&mut self, world: &mut World) {
        world.run_for(MOMENT);
        assert_eq!(self.poll(world), None);
        assert!(self.is_open(world), "the connection was closed");
    }

    pub fn is_open(&mut self, world: &mut World) -> bool {
        world.network.read(self.wire, &mut self.input)
    }

    /// The broker closes, after a DISCONNECT with `reason` if there is one.
    #[track_caller]
    pub fn expect_close(&mut self, world: &mut World, reason: Option<ReasonCode>) {
        world.run_until("the close", |world| !self.is_open(world));
        let told = self.poll(world).map(|packet| match packet {
            Packet::Disconnect(disconnect) => {
                assert_eq!(disconnect.properties.session_expiry_interval(), None);
                disconnect.reason
            }
            other => panic!("expected the close, and got {other:?}"),
        });
        assert_eq!(told, reason);
        assert_eq!(self.input, b"");
    }
}
