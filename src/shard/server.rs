//! A shard that has recovered: it joins the connections to the engine, and runs the turn.

use std::collections::VecDeque;

use slab::Slab;

use super::command::CONTROL;
use super::connections::Connections;
use super::input::{LEAST_ALLOWANCE, TURN_BUDGET};
use super::memory::Memory;
use super::opening::Handshakes;
use super::rest::Restful;
use super::sends::Sends;
use super::system::System;
use super::{Answer, Envelope, NetOp, Phase, Settings, Socket};
use crate::engine::{ConnectionId, Engine, Event, Note, Reply, Token};
use crate::log::{FileResult, OpId, StorageError, Store};
use crate::mesh::{Core, Placement};
use crate::message::Origin;
use crate::protocol::{Cause, Context, Environment, Hangup, Protocol, Scratch, describe, expiry};
use crate::time::{Instant, Now, earliest};

pub struct Server {
    pub(super) engine: Restful,
    pub(super) connections: Connections,
    pub(super) scratch: Scratch,
    pub(super) spare_inbounds: super::inbound::Spares,
    pub(super) turn: u32,
    /// The work that each connection may cause in this turn, and that all have caused.
    pub(super) allowance: usize,
    pub(super) spent: usize,
    pub(super) memory: Memory,
    /// Connections with frames that they can handle in the next turn.
    pub(super) runnable: Vec<ConnectionId>,
    /// Connections that wait for their next receive to be started.
    pub(super) unreceiving: VecDeque<ConnectionId>,
    pub(super) sends: Sends,
    pub(super) net: VecDeque<NetOp>,
    pub(super) moves: Vec<(Core, Envelope)>,
    pub(super) asked: Slab<Answer<Reply>>,
    pub(super) system: System,
    pub(super) handshakes: Handshakes,
    accepted: usize,
    /// The listeners may be served.
    pub is_accepting: bool,
    pub(super) is_stopping: bool,
}

impl Server {
    pub(super) fn new(
        store: Store,
        placement: Placement,
        settings: &Settings,
        now: Now,
    ) -> Result<Self, StorageError> {
        let Settings { limits, sync, access, .. } = settings.clone();
        let mut environment =
            Environment::new(limits.clone(), placement.clone(), store.manifest().run);
        (environment.secret, environment.seed) = (store.manifest().salt, settings.seed);
        Ok(Self {
            system: System::new(placement.here(), settings.sys_interval, now.instant),
            engine: Restful::new(Engine::new(
                store,
                placement,
                (limits, sync, access),
                (describe, expiry, settings.payloads.clone()),
                now,
            )?),
            connections: Connections::new(environment, now),
            scratch: Scratch::default(),
            spare_inbounds: Default::default(),
            turn: 0,
            allowance: TURN_BUDGET,
            spent: 0,
            memory: Memory::new(settings.limits.clone(), settings.payloads.clone()),
            runnable: Vec::new(),
            unreceiving: VecDeque::new(),
            sends: Sends::default(),
            net: VecDeque::new(),
            moves: Vec::new(),
            asked: Slab::new(),
            handshakes: Handshakes::default(),
            accepted: 0,
            is_accepting: false,
            is_stopping: false,
        })
    }

    pub(super) fn phase(&self) -> Phase<'static> {
        match self.is_stopping {
            true if self.connections.is_empty() && self.engine.has_stopped() => Phase::Stopped,
            true => Phase::Stopping,
            false if self.engine.is_serving() => Phase::Serving,
            false => Phase::Starting,
        }
    }

    pub(super) fn begin_turn(&mut self, now: Now) {
        self.turn = self.turn.wrapping_add(1);
        (self.allowance, self.spent) =
            ((TURN_BUDGET / self.runnable.len().max(1)).max(LEAST_ALLOWANCE), 0);
        self.connections.now = now;
        self.engine.begin_turn(now);
    }

    /// Deals a new socket to the next core. An MQTT one stays until CONNECT says where it belongs,
    /// unless it has a handshake for the cores to share.
    pub fn accept(&mut self, mut socket: Socket) {
        self.system.counts.sockets += 1;
        let placement = &self.connections.environment.placement;
        let is_tls = socket.tls().is_some();
        let core = match socket.protocol {
            Origin::Mqtt if !is_tls => placement.here(),
            _ => {
                self.accepted += 1;
                Core((self.accepted % placement.cores()) as u8)
            }
        };
        if core == placement.here() {
            self.adopt(socket, &[]);
        } else {
            self.moves.push((core, Envelope::Socket(Box::new((socket, Vec::new())))));
        }
    }

    pub(super) fn adopt(&mut self, mut socket: Socket, unread: &[u8]) {
        if !self
            .memory
            .admit(socket.tls().is_some(), self.connections.environment.placement.cores())
        {
            let (protocol, peer) = (socket.protocol.name(), socket.ends.peer());
            tracing::info!(%protocol, %peer, "a connection is refused: connections have their part of `memory`");
        } else if !self.is_stopping {
            let id = self.connections.insert(socket);
            if let Some(connection) = self.connections.get(id) {
                self.handshakes.doubt(id, &mut connection.socket);
            }
            self.handle_bytes(id, unread);
        }
    }

    pub(super) fn remove(&mut self, id: ConnectionId) -> Socket {
        let mut socket = self.connections.remove(id);
        self.memory.release(socket.tls().is_some());
        socket
    }

    pub(super) fn receive(&mut self, from: Core, note: Note) {
        self.engine.receive(from, note);
    }

    pub(super) fn file_done(&mut self, op: OpId, result: FileResult) {
        self.engine.file_done(op, result);
    }

    /// Calls a connection, and carries out what it asked for.
    pub(super) fn call(
        &mut self,
        id: ConnectionId,
        call: impl FnOnce(&mut dyn Protocol, &mut Context<'_>) -> Result<(), Hangup>,
    ) {
        let result = self.connections.call(id, self.engine.catalog(), call);
        self.submit_requests(id);
        if let Some(Err(hangup)) = result {
            self.hang_up(id, hangup);
        }
    }

    #[inline]
    pub(super) fn submit_requests(&mut self, id: ConnectionId) {
        if !self.connections.requests.is_empty() {
            self.connections.submit(id, &mut self.engine);
        }
    }

    #[inline]
    pub(super) fn dispatch_events(&mut self) {
        while self.engine.has_events()
            && let Some(event) = self.engine.poll_event()
        {
            self.dispatch(event);
        }
    }

    fn dispatch(&mut self, event: Event) {
        match event {
            Event::Reply { connection: CONTROL, token, reply } => self.answer_control(token, reply),
            Event::Reply { connection, token, reply } => {
                let is_new = self.connections.touch(connection).is_some_and(|it| !it.is_announced);
                self.call(connection, |protocol, cx| protocol.reply(token, reply, cx));
                if is_new {
                    self.announce_arrival(connection);
                }
            }
            Event::Published { connection, token: Token(first), count, outcome } => {
                if let Some(connection) = self.connections.touch(connection) {
                    for token in first..first + u64::from(count) {
                        connection.protocol.published(Token(token), outcome);
                    }
                }
            }
            Event::Hold { connection, is_held } => {
                let now = self.connections.now.instant;
                if let Some(connection) = self.connections.touch(connection) {
                    connection.holds =
                        if is_held { connection.holds + 1 } else { connection.holds - 1 };
                    if connection.holds == 0 {
                        (connection.read_ahead, connection.last_heard) = (0, now);
                    }
                }
            }
            Event::Slow(connection) => {
                self.report(
                    connection,
                    "is too slow for its messages, and those at QoS 0 are dropped",
                );
            }
            Event::Overflow(connection) => self.close(connection, Cause::Overflow),
            Event::TakenOver(connection) => self.close(connection, Cause::TakenOver),
            Event::Review(scope) => self.review(&scope),
        }
    }

    pub(super) fn end_turn(&mut self, outgoing: &mut [VecDeque<Envelope>]) {
        self.connections.fire_timers();
        self.dispatch_events();
        let budget = self.engine.work() + TURN_BUDGET;
        while self.engine.handle_note(budget, &mut self.connections) {
            self.dispatch_events();
        }
        self.run_waiting_connections();
        self.run_handshakes();
        self.report_figures();
        self.engine.run_due(&mut self.connections);
        self.watch_memory();
        self.flush_connections();
        self.engine.end_turn();
        while let Some((core, note)) = self.engine.poll_note() {
            outgoing[core.index()].push_back(Envelope::Engine(note));
        }
        for (core, envelope) in self.moves.drain(..) {
            outgoing[core.index()].push_back(envelope);
        }
    }

    pub fn poll_net(&mut self) -> Option<NetOp> {
        self.net.pop_front()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let at_once = (!self.runnable.is_empty()
            || !self.unreceiving.is_empty()
            || self.sends.are_waiting()
            || self.handshakes.are_waiting())
        .then_some(Instant(0));
        let figures = self.system.deadline().filter(|_| self.engine.is_serving());
        at_once.or_else(|| {
            earliest(
                earliest(earliest(self.connections.deadline(), self.memory.deadline()), figures),
                self.engine.deadline(),
            )
        })
    }

    pub(super) fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            // The last first, which takes each from the end of its filters' lists.
            self.connections.ids().into_iter().rev().for_each(|id| self.close(id, Cause::Shutdown));
            self.engine.stop();
        }
    }
}
