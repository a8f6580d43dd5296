//! An AMQP client with one session, whose every frame a test chooses.

use std::collections::{BTreeMap, VecDeque};

use tercet::unstable::codec::amqp::*;
use tercet::unstable::message::Origin;

use super::mqtt::MOMENT;
use crate::world::{Wire, World};

/// Sends one message on a connection of its own, and returns whether it was accepted.
pub fn send(world: &mut World, address: &str, payload: &[u8]) -> bool {
    let mut client = Amqp::connect(world, "");
    let link = client.attach(world, sender(address)).unwrap();
    let outcome = client.send(world, link, &data(payload));
    world.network.close(client.wire);
    outcome == DeliveryState::ACCEPTED
}

pub fn sender(address: &str) -> Attach<'_> {
    sender_to(Target { address: Some(address), ..Target::default() })
}

pub fn sender_to(target: Target<'_>) -> Attach<'_> {
    let (target, initial_delivery_count) = (Some(target.into()), Some(Serial(0)));
    Attach { role: Role::Sender, target, initial_delivery_count, ..Attach::default() }
}

pub fn source(address: &str) -> Source<'_> {
    Source { address: Some(address), ..Source::default() }
}

pub fn receiver_of(source: Source<'_>) -> Attach<'_> {
    Attach { role: Role::Receiver, source: Some(source), ..Attach::default() }
}

pub fn receiver(address: &str) -> Attach<'_> {
    receiver_of(source(address))
}

/// A message of one data section.
pub fn data(payload: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    encode_data_head(payload.len(), &mut message);
    [&message, payload].concat()
}

/// A message that the broker has sent.
#[derive(Clone, Debug)]
pub struct Received {
    pub id: Serial,
    pub is_settled: bool,
    pub message: Message<'static>,
}

impl Received {
    pub fn payload(&self) -> &'static [u8] {
        match &self.message.body {
            Some(Section { value: Body::Data(sections), .. }) => sections.single().unwrap(),
            other => panic!("expected a data section, and got {other:?}"),
        }
    }

    pub fn annotation(&self, name: &str) -> Option<Data<'static>> {
        Some(self.message.message_annotations.as_ref()?.value.get(name)?.data())
    }

    pub fn delivery_count(&self) -> u32 {
        self.message.header.as_ref().map_or(0, |header| header.value.delivery_count)
    }
}

pub struct Amqp {
    pub wire: Wire,
    /// The broker's answer to the last attach.
    pub answer: Attach<'static>,
    /// The session's incoming window, as the next flow will give it.
    pub window: u32,
    input: Vec<u8>,
    /// What has come and no test has looked at.
    heard: VecDeque<(Performative<'static>, &'static [u8])>,
    /// The delivery count of each link, by what tests have looked at.
    counts: BTreeMap<Handle, Serial>,
    transfers_heard: Serial,
    next_delivery: Serial,
}

impl Amqp {
    pub fn connect(world: &mut World, container_id: &str) -> Self {
        Self::connect_with(world, Open { container_id, ..Open::default() }, 1 << 20)
    }

    pub fn connect_with(world: &mut World, open: Open<'_>, window: u32) -> Self {
        let wire = world.network.connect(Origin::Amqp);
        Self::open_on(world, wire, open, window)
    }

    pub fn open_on(world: &mut World, wire: Wire, open: Open<'_>, window: u32) -> Self {
        let mut input = Vec::new();
        world.network.write(wire, &ProtocolHeader::AMQP);
        world.run_until("the protocol header", |world| {
            world.network.read(wire, &mut input);
            input.len() >= ProtocolHeader::LEN
        });
        assert_eq!(input, ProtocolHeader::AMQP);
        let (answer, input, heard, counts, transfers_heard, next_delivery) = Default::default();
        let mut client =
            Self { wire, answer, window, input, heard, counts, transfers_heard, next_delivery };
        client.write(world, open);
        client.write(world, Begin { incoming_window: window, ..Begin::default() });
        client.take(world, |frame| matches!(frame, Performative::Open(_)).then_some(()));
        client.take(world, |frame| matches!(frame, Performative::Begin(_)).then_some(()));
        client
    }

    pub fn write(&self, world: &mut World, body: impl FrameBody) {
        let mut frame = Vec::new();
        body.encode_frame(0, &mut frame);
        world.network.write(self.wire, &frame);
    }

    fn listen(&mut self, world: &mut World) {
        world.network.read(self.wire, &mut self.input);
        while let Some((_, len)) = Frame::parse(&self.input).unwrap() {
            let bytes = Vec::from_iter(self.input.drain(..len)).leak();
            if let Some((Frame::Amqp { performative, payload, .. }, _)) =
                Frame::parse(bytes).unwrap()
            {
                let is_transfer = matches!(performative, Performative::Transfer(_));
                self.transfers_heard = self.transfers_heard.plus(is_transfer.into());
                self.heard.push_back((performative, payload));
            }
        }
    }

    fn poll<T>(
        &mut self,
        pick: impl Fn(Performative<'static>) -> Option<T>,
    ) -> Option<(T, &'static [u8])> {
        let at = self.heard.iter().position(|(frame, _)| pick(*frame).is_some())?;
        self.heard.remove(at).and_then(|(frame, payload)| Some((pick(frame)?, payload)))
    }

    /// Waits for the first frame that `pick` takes, and leaves the others.
    #[track_caller]
    pub fn take<T>(
        &mut self,
        world: &mut World,
        pick: impl Fn(Performative<'static>) -> Option<T>,
    ) -> T {
        self.await_frame(world, &pick);
        self.poll(pick).unwrap().0
    }

    #[track_caller]
    fn await_frame<T>(
        &mut self,
        world: &mut World,
        pick: impl Fn(Performative<'static>) -> Option<T>,
    ) {
        world.run_until("an AMQP frame", |world| {
            self.listen(world);
            self.heard.iter().any(|(frame, _)| pick(*frame).is_some())
        });
    }

    #[track_caller]
    pub fn expect_nothing(&mut self, world: &mut World) {
        world.run_for(MOMENT);
        self.listen(world);
        assert_eq!(self.heard.front(), None);
    }

    /// Gives the link a new handle. If it is refused, answers the detach and gives the condition.
    #[track_caller]
    pub fn attach(
        &mut self,
        world: &mut World,
        attach: Attach<'_>,
    ) -> Result<Handle, Condition<'static>> {
        let handle = Handle(self.counts.len() as u32);
        self.counts.insert(handle, Serial(0));
        self.write(world, Attach { handle, ..attach });
        self.answer = self.take(world, |frame| match frame {
            Performative::Attach(answer) => Some(answer),
            _ => None,
        });
        match attach.role {
            Role::Sender if self.answer.target.is_some() => _ = self.flow_of(world, handle),
            Role::Receiver if self.answer.source.is_some() => {}
            _ => return Err(self.expect_detach(world, handle)),
        }
        Ok(handle)
    }

    #[track_caller]
    fn detach_of(&mut self, world: &mut World, link: Handle) -> Detach<'static> {
        self.take(world, |frame| match frame {
            Performative::Detach(detach) if detach.handle == link => Some(detach),
            _ => None,
        })
    }

    /// The broker closes the link, with this condition.
    #[track_caller]
    pub fn expect_detach(&mut self, world: &mut World, link: Handle) -> Condition<'static> {
        let detach = self.detach_of(world, link);
        assert!(detach.closed);
        self.write(world, Detach { error: None, ..detach });
        detach.error.unwrap().condition
    }

    /// Gives the condition in the answer, if that has one.
    #[track_caller]
    pub fn detach(
        &mut self,
        world: &mut World,
        handle: Handle,
        closed: bool,
    ) -> Option<Condition<'static>> {
        self.write(world, Detach { handle, closed, error: None });
        let answer = self.detach_of(world, handle);
        assert_eq!(answer.closed, closed);
        answer.error.map(|error| error.condition)
    }

    /// Sends a message unsettled, and does not wait.
    pub fn transfer(&mut self, world: &mut World, handle: Handle, message: &[u8]) -> Serial {
        let id = self.next_delivery;
        self.next_delivery = id.next();
        let (delivery_id, mut frame) = (Some(id), Vec::new());
        Transfer { handle, delivery_id, delivery_tag: Some(b"t"), ..Transfer::default() }
            .encode_head(0, message.len(), &mut frame);
        world.network.write(self.wire, &[&frame, message].concat());
        id
    }

    #[track_caller]
    pub fn disposition(&mut self, world: &mut World) -> Disposition<'static> {
        self.take(world, |frame| match frame {
            Performative::Disposition(told) => Some(told),
            _ => None,
        })
    }

    #[track_caller]
    pub fn send(
        &mut self,
        world: &mut World,
        link: Handle,
        message: &[u8],
    ) -> DeliveryState<'static> {
        let (id, told) = (self.transfer(world, link, message), self.disposition(world));
        assert!(told.covers(id));
        told.state.unwrap()
    }

    /// The credit counts from what the test has received.
    pub fn grant(&mut self, world: &mut World, link: Handle, credit: u32) {
        self.write(world, self.flow(link, credit));
    }

    pub fn flow(&self, link: Handle, credit: u32) -> Flow<'static> {
        let (handle, delivery_count) = (Some(link), Some(self.counts[&link]));
        Flow { handle, delivery_count, link_credit: Some(credit), ..self.session_flow() }
    }

    pub fn session_flow(&self) -> Flow<'static> {
        let next_incoming_id = Some(self.transfers_heard);
        Flow { next_incoming_id, incoming_window: self.window, ..Flow::default() }
    }

    #[track_caller]
    fn flow_of(&mut self, world: &mut World, link: Handle) -> Flow<'static> {
        self.take(world, |frame| match frame {
            Performative::Flow(flow) if flow.handle == Some(link) => Some(flow),
            _ => None,
        })
    }

    /// Renews the session's window whenever a message goes on in another frame.
    #[track_caller]
    pub fn receive(&mut self, world: &mut World, link: Handle) -> Received {
        let (mut first, mut bytes) = (None, Vec::new());
        loop {
            self.await_frame(world, transfer_on(link));
            let (transfer, part) = self.poll(transfer_on(link)).unwrap();
            bytes.extend(part);
            let Transfer { delivery_id, settled, .. } = *first.get_or_insert(transfer);
            if !transfer.more {
                self.counts.insert(link, self.counts[&link].next());
                let message = Message::decode(bytes.leak()).unwrap();
                return Received {
                    id: delivery_id.unwrap(),
                    is_settled: settled.unwrap(),
                    message,
                };
            }
            self.write(world, self.session_flow());
        }
    }

    /// What comes for so much credit, before the broker has used up the rest.
    #[track_caller]
    pub fn drain(&mut self, world: &mut World, link: Handle, credit: u32) -> Vec<Received> {
        let end = self.counts[&link].plus(credit);
        self.write(world, Flow { drain: true, ..self.flow(link, credit) });
        let answer = self.flow_of(world, link);
        assert_eq!((answer.delivery_count, answer.link_credit), (Some(end), Some(0)));
        let mut received = Vec::new();
        while self.heard.iter().any(|(frame, _)| transfer_on(link)(*frame).is_some()) {
            received.push(self.receive(world, link));
        }
        self.counts.insert(link, end);
        received
    }

    pub fn settle(&self, world: &mut World, delivery: &Received, state: DeliveryState<'_>) {
        self.write(world, settlement(delivery.id, None, Some(state)));
    }
}

pub fn settlement(
    first: Serial,
    last: Option<Serial>,
    state: Option<DeliveryState<'_>>,
) -> Disposition<'_> {
    Disposition { role: Role::Receiver, first, last, settled: true, state, batchable: false }
}

fn transfer_on(link: Handle) -> impl Fn(Performative<'static>) -> Option<Transfer<'static>> {
    move |frame| match frame {
        Performative::Transfer(transfer) if transfer.handle == link => Some(transfer),
        _ => None,
    }
}
