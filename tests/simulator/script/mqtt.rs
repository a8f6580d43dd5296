//! An MQTT client that a test drives step by step.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::mesh::{Core, Placement, Slot};
use tercet::unstable::message::Origin;

use crate::world::{Wire, World};

/// Ample for anything that the broker was going to do at once.
const MOMENT: Duration = Duration::from_millis(50);

pub struct Mqtt {
    pub wire: Wire,
    version: Version,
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

    /// An MQTT 5 client with no keep-alive, on `core`.
    pub fn on(world: &mut World, core: u8, stem: &str) -> Self {
        let connect =
            Connect { keep_alive: 0, ..Connect::new(Version::V5, id_on(world, core, stem)) };
        let (client, answer) = Self::connect_with(world, connect);
        assert_eq!(answer.reason, ReasonCode::Success);
        client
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

    /// A packet that has come already.
    pub fn poll(&mut self, world: &mut World) -> Option<Packet<'static>> {
        world.network.read(self.wire, &mut self.input);
        let (_, len) = Packet::parse(&self.input, self.version).unwrap()?;
        let bytes = self.input.drain(..len).collect::<Vec<_>>().leak();
        Packet::parse(bytes, self.version).unwrap().map(|(packet, _)| packet)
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
        assert_eq!(
            self.poll(world),
            reason.map(|reason| Packet::Disconnect(Disconnect::new(reason)))
        );
        assert_eq!(self.input, b"");
    }
}
