//! Sockets that split bytes anywhere, have small windows, and can be cut.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use tercet::unstable::buffer::Outbox;
use tercet::unstable::engine::ConnectionId;
use tercet::unstable::mesh::Core;
use tercet::unstable::message::Origin;
use tercet::unstable::shard::{Handle, NetOp, Server, Socket, Transport};

/// The client's end of a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wire(i32);

#[derive(Debug)]
struct BrokerEnd(Wire, Arc<AtomicBool>);

impl Handle for BrokerEnd {
    fn number(&self) -> i32 {
        self.0.0
    }
}

impl Drop for BrokerEnd {
    fn drop(&mut self) {
        self.1.store(true, Ordering::Relaxed);
    }
}

struct Receive {
    core: Core,
    connection: ConnectionId,
    is_continuous: bool,
    is_cancelled: bool,
}

struct Send {
    core: Core,
    connection: ConnectionId,
    outbox: Outbox,
    sent: usize,
}

struct Pipe {
    /// Until it is accepted.
    waiting: Option<(Origin, Transport)>,
    to_broker: VecDeque<u8>,
    to_client: Vec<u8>,
    is_client_done: bool,
    is_broker_done: Arc<AtomicBool>,
    is_reset: bool,
    receive: Option<Receive>,
    send: Option<Send>,
}

impl Pipe {
    fn can_receive(&self, core: Core) -> bool {
        let has_news = !self.to_broker.is_empty() || self.is_client_done || self.is_reset;
        self.receive
            .as_ref()
            .is_some_and(|receive| receive.core == core && (has_news || receive.is_cancelled))
    }

    fn can_send(&self, core: Core, window: usize) -> bool {
        self.send.as_ref().is_some_and(|send| send.core == core)
            && (self.is_reset || self.to_client.len() < window)
    }
}

pub struct Network {
    random: Rng,
    pipes: BTreeMap<Wire, Pipe>,
    made: i32,
    /// Bytes that a socket holds for a client that has not read them.
    pub window: usize,
    /// The most that one receive or send carries.
    pub largest_part: usize,
}

impl Network {
    pub fn new(random: Rng) -> Self {
        Self { random, pipes: BTreeMap::new(), made: 0, window: 256 << 10, largest_part: 32 << 10 }
    }

    pub fn connect(&mut self, protocol: Origin) -> Wire {
        self.connect_over(protocol, Transport::default())
    }

    pub fn connect_over(&mut self, protocol: Origin, transport: Transport) -> Wire {
        self.made += 1;
        let pipe = Pipe {
            waiting: Some((protocol, transport)),
            to_broker: VecDeque::new(),
            to_client: Vec::new(),
            is_client_done: false,
            is_broker_done: Arc::default(),
            is_reset: false,
            receive: None,
            send: None,
        };
        self.pipes.insert(Wire(self.made), pipe);
        Wire(self.made)
    }

    pub fn write(&mut self, wire: Wire, bytes: &[u8]) {
        self.pipes.get_mut(&wire).into_iter().for_each(|pipe| pipe.to_broker.extend(bytes));
    }

    /// Bytes written that the broker has not taken.
    pub fn unread_by_broker(&self, wire: Wire) -> usize {
        self.pipes.get(&wire).map_or(0, |pipe| pipe.to_broker.len())
    }

    /// Appends what has come. Returns `false` if nothing more ever will.
    pub fn read(&mut self, wire: Wire, into: &mut Vec<u8>) -> bool {
        let Some(pipe) = self.pipes.get_mut(&wire) else { return false };
        into.append(&mut pipe.to_client);
        !pipe.is_reset && !pipe.is_broker_done.load(Ordering::Relaxed)
    }

    /// The broker gets what was written, and then the end.
    pub fn close(&mut self, wire: Wire) {
        self.pipes.get_mut(&wire).into_iter().for_each(|pipe| pipe.is_client_done = true);
        self.forget_finished();
    }

    /// Both ends lose some of what was on its way.
    pub fn cut(&mut self, wire: Wire) {
        if let Some(pipe) = self.pipes.get_mut(&wire) {
            pipe.is_reset = true;
            pipe.to_broker.truncate(self.random.usize(..=pipe.to_broker.len()));
            pipe.to_client.truncate(self.random.usize(..=pipe.to_client.len()));
        }
    }

    pub fn cut_any(&mut self) {
        let wire = self.random.choice(self.pipes.keys()).copied();
        wire.into_iter().for_each(|wire| self.cut(wire));
    }

    /// What the broker had sent before it died may still arrive.
    pub(super) fn reset_all(&mut self) {
        for pipe in self.pipes.values_mut() {
            (pipe.is_reset, pipe.waiting, pipe.receive, pipe.send) = (true, None, None, None);
            pipe.is_broker_done.store(true, Ordering::Relaxed);
        }
        self.forget_finished();
    }

    fn forget_finished(&mut self) {
        let is_in_use = |pipe: &Pipe| pipe.receive.is_some() || pipe.send.is_some();
        self.pipes.retain(|_, pipe| {
            !pipe.is_client_done
                || Arc::strong_count(&pipe.is_broker_done) > 1
                || pipe.waiting.is_some()
                || is_in_use(pipe)
        });
    }

    pub(super) fn has_events(&self, core: Core, is_serving: bool) -> bool {
        let accepts = core == Core(0) && is_serving;
        let is_ready = |pipe: &Pipe| pipe.can_receive(core) || pipe.can_send(core, self.window);
        self.pipes.values().any(|pipe| (accepts && pipe.waiting.is_some()) || is_ready(pipe))
    }

    pub(super) fn report(&mut self, core: Core, server: &mut Server, is_serving: bool) {
        let mut part = |most: usize| match self.random.u8(..4) {
            0 => self.random.usize(1..=most.min(self.largest_part)),
            _ => most.min(self.largest_part),
        };
        for (wire, pipe) in &mut self.pipes {
            if let Some((protocol, transport)) =
                pipe.waiting.take_if(|_| core == Core(0) && is_serving)
            {
                let handle = Box::new(BrokerEnd(*wire, pipe.is_broker_done.clone()));
                let (local, peer) =
                    (([127, 0, 0, 1], 9092).into(), ([127, 0, 0, 1], wire.0 as u16).into());
                server.accept(Socket::new(handle, protocol, &transport, [local, peer]));
            }
            if pipe.can_receive(core) {
                let Receive { connection, is_continuous, is_cancelled, .. } =
                    *pipe.receive.as_ref().unwrap();
                let len = if pipe.to_broker.is_empty() { 0 } else { part(pipe.to_broker.len()) };
                if !is_continuous || is_cancelled || len == 0 {
                    pipe.receive = None;
                    server.receive_ended(connection, len == 0 && !is_cancelled);
                }
                if len > 0 {
                    server.received(connection, &pipe.to_broker.make_contiguous()[..len]);
                    pipe.to_broker.drain(..len);
                }
            }
            if pipe.can_send(core, self.window) {
                let mut send = pipe.send.take().unwrap();
                if !pipe.is_reset {
                    let len = part(
                        (send.outbox.len() - send.sent).min(self.window - pipe.to_client.len()),
                    );
                    let end = pipe.to_client.len() + len;
                    for bytes in send.outbox.parts(send.sent) {
                        pipe.to_client.extend_from_slice(
                            &bytes[..bytes.len().min(end - pipe.to_client.len())],
                        );
                    }
                    send.sent += len;
                    if server.sent(send.connection, len) && send.sent < send.outbox.len() {
                        pipe.send = Some(send);
                        continue;
                    }
                }
                server.send_ended(send.connection, send.outbox);
            }
        }
    }

    pub(super) fn carry_out(&mut self, core: Core, op: NetOp) {
        match op {
            NetOp::Receive { connection, socket, is_continuous } => {
                let receive = Receive { core, connection, is_continuous, is_cancelled: false };
                assert!(
                    self.pipe(socket).receive.replace(receive).is_none(),
                    "two receives on one socket"
                );
            }
            NetOp::StopReceiving(connection) => {
                let receives = self.pipes.values_mut().filter_map(|pipe| pipe.receive.as_mut());
                let own = receives
                    .filter(|receive| (receive.core, receive.connection) == (core, connection));
                own.for_each(|receive| receive.is_cancelled = true);
            }
            NetOp::Send { connection, socket, outbox } => {
                let send = Send { core, connection, outbox, sent: 0 };
                assert!(self.pipe(socket).send.replace(send).is_none(), "two sends on one socket");
            }
            NetOp::EndSending(socket) => {
                self.pipe(socket).is_broker_done.store(true, Ordering::Relaxed)
            }
            NetOp::Close { handle, is_busy } => {
                let pipe = self.pipe(handle.number());
                let was_busy = pipe.receive.take().is_some() | pipe.send.take().is_some();
                assert!(is_busy || !was_busy, "a socket is closed with an operation left on it");
                drop(handle);
                self.forget_finished();
            }
        }
    }

    fn pipe(&mut self, socket: i32) -> &mut Pipe {
        self.pipes.get_mut(&Wire(socket)).expect("the broker uses only sockets that it holds")
    }
}
