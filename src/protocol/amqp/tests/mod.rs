//! A client and a shard in one, which drives a [`Connection`] with frames.

mod lifecycle;
mod receiving;
mod sending;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::{Connection, mapping};
use crate::buffer::{Outbox, Pool, Slice};
use crate::codec::amqp::*;
use crate::config::Limits;
use crate::engine::stream::Catalog;
use crate::engine::{self, Channel, Grant, Reply, Request, Token};
use crate::mesh::{Core, Placement};
use crate::message::{self, Delivery, Encodings, Origin, Qos};
use crate::protocol::Pass;
use crate::protocol::{Context, Environment, Hangup, Protocol, Scratch, Step};
use crate::time::{Instant, Now};

const LINK: Handle = Handle(0);
const WIDE_WINDOW: u32 = 1_000_000;

/// A publish that the connection handed over.
#[derive(Clone, Debug)]
struct Published {
    target: String,
    payload: Bytes,
    native: Vec<u8>,
    qos: Qos,
    retain: bool,
    ack: Option<Token>,
}

struct Peer {
    connection: Connection,
    environment: Environment,
    catalog: Catalog,
    now: Now,
    last_heard: Instant,
    slowed: bool,
    unread: Vec<u8>,
    outbox: Outbox,
    requests: Vec<(Token, Request)>,
    published: Vec<Published>,
    hangup: Option<Hangup>,
    /// What the broker has written and the test has not looked at.
    heard: VecDeque<Frame<'static>>,
}

impl Peer {
    fn new() -> Self {
        Self {
            connection: Connection::new(),
            environment: Environment::new(Limits::default(), Placement::even(Core(0), 1), 1),
            catalog: Catalog::default(),
            now: Now::default(),
            last_heard: Instant::default(),
            slowed: false,
            unread: Vec::new(),
            outbox: Outbox::default(),
            requests: Vec::new(),
            published: Vec::new(),
            hangup: None,
            heard: VecDeque::new(),
        }
    }

    fn opened(open: Open<'_>) -> Self {
        let mut peer = Self::new();
        peer.feed(&ProtocolHeader::AMQP);
        assert_eq!(peer.output(), ProtocolHeader::AMQP);
        peer.send(open);
        assert!(matches!(peer.next(), Performative::Open(_)));
        peer
    }

    /// With a session on channel 0.
    fn begun() -> Self {
        let mut peer = Self::opened(Open::default());
        peer.begin(0, WIDE_WINDOW);
        peer
    }

    fn begin(&mut self, channel: u16, incoming_window: u32) {
        self.send_on(channel, Begin { incoming_window, ..Begin::default() }, &[]);
        let Performative::Begin(begin) = self.next() else { panic!("no begin") };
        assert_eq!(begin.remote_channel, Some(channel));
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Connection, &mut Context<'_>) -> T) -> T {
        let mut pool = Pool::default();
        let mut cx = Context {
            now: self.now,
            environment: &self.environment,
            catalog: &self.catalog,
            local: ([127, 0, 0, 1], 5672).into(),
            advertised: None,
            certified: None,
            in_process: None,
            pass: &mut Pass::open(),
            peer: ([127, 0, 0, 1], 50_000).into(),
            out: self.outbox.writer(&mut pool),
            unsent: 0,
            requests: &mut self.requests,
            last_heard: self.last_heard,
            slowed: self.slowed,
        };
        call(&mut self.connection, &mut cx)
    }

    /// One turn of a shard.
    fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        self.last_heard = self.now.instant;
        let mut input = Bytes::from(std::mem::take(&mut self.unread));
        while self.hangup.is_none() && self.connection.wants_frames() {
            match self.call(|connection, cx| connection.frame_len(&input, cx)) {
                Ok(Some(len)) if len <= input.len() => self.handle(&input.split_to(len)),
                Ok(_) => break,
                Err(hangup) => self.hangup = Some(hangup),
            }
        }
        self.unread = input.to_vec();
        self.flush();
    }

    fn handle(&mut self, frame: &Bytes) {
        let mut scratch = Scratch::default();
        match self.call(|connection, cx| connection.handle_frame(frame.into(), &mut scratch, cx)) {
            Ok(Step::Publish(publish)) => self.published.push(Published {
                target: match publish.target {
                    engine::Target::Topic(topic) => topic.into(),
                    engine::Target::Stream(name) => format!("stream {name}"),
                    engine::Target::Queue(name) => format!("queue {name}"),
                },
                payload: publish.payload.to_shared(),
                native: publish.native.into(),
                qos: publish.qos,
                retain: publish.retain,
                ack: publish.ack,
            }),
            Ok(_) => {}
            Err(hangup) => self.hangup = Some(hangup),
        }
    }

    fn flush(&mut self) {
        if self.hangup.is_none() {
            self.hangup = self.call(|connection, cx| connection.flush(cx)).err();
        }
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { instant: self.now.instant + time, wall: self.now.wall + time };
    }

    fn send(&mut self, body: impl FrameBody) {
        self.send_on(0, body, &[]);
    }

    fn send_on(&mut self, channel: u16, body: impl FrameBody, payload: &[u8]) {
        let mut frame = Vec::new();
        body.encode_head(channel, payload.len(), &mut frame);
        frame.extend_from_slice(payload);
        self.feed(&frame);
    }

    fn output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.outbox).parts(0).collect::<Vec<_>>().concat()
    }

    fn frames(&mut self) -> &mut VecDeque<Frame<'static>> {
        let output = self.output();
        self.heard.extend(parse(output.leak()));
        &mut self.heard
    }

    #[track_caller]
    fn next(&mut self) -> Performative<'static> {
        match self.frames().pop_front() {
            Some(Frame::Amqp { performative, .. }) => performative,
            other => panic!("expected a performative, and got {other:?}"),
        }
    }

    #[track_caller]
    fn next_flow(&mut self) -> Flow<'static> {
        let Performative::Flow(flow) = self.next() else { panic!("no flow") };
        flow
    }

    #[track_caller]
    fn next_disposition(&mut self) -> Disposition<'static> {
        let Performative::Disposition(found) = self.next() else { panic!("no disposition") };
        found
    }

    /// The transfers that come next, with their payloads.
    fn transfers(&mut self) -> Vec<(Transfer<'static>, &'static [u8])> {
        let mut transfers = Vec::new();
        while let Some(&Frame::Amqp {
            performative: Performative::Transfer(transfer),
            payload,
            ..
        }) = self.frames().front()
        {
            transfers.push((transfer, payload));
            self.heard.pop_front();
        }
        transfers
    }

    #[track_caller]
    fn expect_nothing(&mut self) {
        assert_eq!(self.frames().front(), None);
        assert_eq!(self.hangup, None);
    }

    #[track_caller]
    fn expect_detach(&mut self, condition: Condition<'_>) {
        let Performative::Detach(detach) = self.next() else { panic!("no detach") };
        assert_eq!((detach.closed, detach.error.unwrap().condition), (true, condition));
        self.expect_nothing();
    }

    #[track_caller]
    fn expect_close(&mut self, condition: Condition<'_>) {
        let Performative::Close(close) = self.next() else { panic!("no close") };
        assert_eq!(close.error.unwrap().condition, condition);
        assert!(matches!(self.hangup, Some(Hangup::Fault(_))));
    }

    /// Attaches a sender, and gives the answer and its first credit.
    fn attach_sender(&mut self, attach: Attach<'_>) -> (Attach<'static>, Flow<'static>) {
        self.send(attach);
        let Performative::Attach(answer) = self.next() else { panic!("no attach") };
        (answer, self.next_flow())
    }

    /// Attaches a receiver, and plays the engine's part.
    fn attach_receiver(&mut self, attach: Attach<'_>) -> (Channel, Grant) {
        self.send(attach);
        let Some((_, Request::Subscribe(channel, filters))) = self.requests.pop() else {
            panic!("no subscribe")
        };
        self.subscribed(true);
        assert!(matches!(self.next(), Performative::Attach(Attach { source: Some(_), .. })));
        (channel, filters[0].1)
    }

    fn subscribed(&mut self, taken: bool) {
        let reply = Reply::Subscribed(vec![taken]);
        self.call(|connection, cx| connection.reply(Token::default(), reply, cx)).unwrap();
        self.feed(&[]);
    }

    /// Delivers what an AMQP sender sent as `sections`, just now.
    fn deliver(&mut self, (channel, grant): (Channel, Grant), sections: &Bytes, qos: Qos) -> bool {
        let mut native = Vec::new();
        let payload = match mapping::split(&Message::decode(sections).unwrap(), &mut native) {
            mapping::Payload::Within(range) => sections.slice(range),
            mapping::Payload::Joined(joined) => joined.into(),
        };
        let message = message::Message {
            topic: "a",
            payload: Slice::from(&payload),
            qos,
            retain: false,
            id: message::MessageId::default(),
            received: self.now.wall,
            publisher: "sender",
            origin: Origin::Amqp,
            native: &native,
        };
        let mut encodings = Encodings::default();
        let mut delivery = Delivery::new(&message, mapping::describe, &mut encodings);
        self.call(|connection, cx| {
            connection.deliver(channel, &[grant], &mut delivery, cx.now, &mut cx.out)
        })
    }
}

fn parse(mut bytes: &[u8]) -> Vec<Frame<'_>> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (frame, len) = Frame::parse(bytes).unwrap().unwrap();
        frames.push(frame);
        bytes = &bytes[len..];
    }
    frames
}

fn sender(address: Option<&str>) -> Attach<'_> {
    Attach {
        role: Role::Sender,
        target: Some(Target { address, ..Target::default() }.into()),
        initial_delivery_count: Some(Serial(0)),
        ..Attach::default()
    }
}

fn receiver(address: &str) -> Attach<'_> {
    receiver_of(Source { address: Some(address), ..Source::default() })
}

fn receiver_of(source: Source<'_>) -> Attach<'_> {
    Attach { role: Role::Receiver, source: Some(source), ..Attach::default() }
}

fn transfer(id: u32) -> Transfer<'static> {
    Transfer { delivery_id: Some(Serial(id)), delivery_tag: Some(b"tag"), ..Transfer::default() }
}

/// Credit from a receiver that has seen `seen` deliveries.
fn credit(seen: u32, credit: u32) -> Flow<'static> {
    Flow {
        incoming_window: WIDE_WINDOW,
        handle: Some(LINK),
        delivery_count: Some(Serial(seen)),
        link_credit: Some(credit),
        ..Flow::default()
    }
}

/// A message of one data section.
fn data(payload: &[u8]) -> Bytes {
    with_head(|_| {}, payload)
}

fn with_head(head: impl FnOnce(&mut Vec<u8>), payload: &[u8]) -> Bytes {
    let mut sections = Vec::new();
    head(&mut sections);
    encode_data_head(payload.len(), &mut sections);
    sections.extend_from_slice(payload);
    sections.into()
}
