//! The table of a core's connections: each one's socket, buffers and protocol.

use std::collections::BTreeSet;

use slab::Slab;

use super::Socket;
use super::inbound::{Inbound, Wait};
use super::rate::Pace;
use super::sends::Standing;
use super::torrent::Torrent;
use crate::auth::{Action, Resource};
use crate::buffer::{Outbox, Pool};
use crate::engine::routing::Subscriber;
use crate::engine::stream::Catalog;
use crate::engine::{ConnectionId, Consumers, Custody, Engine, Grant, Request, Token};
use crate::mesh::Core;
use crate::message::{Delivery, Manner, Origin, Run};
use crate::protocol::{Context, Environment, Pass, Protocol, amqp, kafka, mqtt};
use crate::time::{Instant, Now};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Receiving {
    No,
    Queued,
    Once,
    Continuously,
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Open,
    /// The protocol is finished, and its last bytes have until then to leave.
    Draining(Instant),
    /// They have left. Closing with input unread would reset the socket and could destroy them, so
    /// the peer has until then to close first.
    Lingering(Instant),
}

/// A move to another core, with the bytes that go along.
pub(super) struct Departure {
    pub core: Core,
    pub unread: Vec<u8>,
}

pub(super) struct Connection {
    pub generation: u32,
    pub protocol: Box<dyn Protocol>,
    pub socket: Socket,
    pub pass: Pass,
    pub life: Life,
    /// It waits for a send of the socket's layer to end. The socket is not read meanwhile.
    pub departure: Option<Box<Departure>>,
    pub inbound: Option<Box<Inbound>>,
    pub receiving: Receiving,
    pub torrent: Torrent,
    /// Nothing more will come.
    pub is_peer_done: bool,
    pub outbox: Outbox,
    /// Bytes of the send in flight that the socket has yet to take.
    pub sending: Option<usize>,
    pub sending_capacity: usize,
    pub standing: Standing,
    /// Nothing more can be sent.
    pub is_broken: bool,
    /// How many of the things that it publishes to are behind, and what it has sent since one was.
    pub holds: u32,
    pub read_ahead: usize,
    /// The turn that `spent` counts the work of.
    pub turn: u32,
    pub spent: usize,
    pub pace: Pace,
    /// It has used up its rate, and waits.
    pub is_throttled: bool,
    pub opened: Instant,
    pub last_heard: Instant,
    pub timer: Option<Instant>,
    pub is_touched: bool,
    /// Its arrival was published, and so its end will be.
    pub is_announced: bool,
}

impl Connection {
    pub fn is_open(&self) -> bool {
        self.life == Life::Open
    }

    /// Whether it has frames that it could not take yet.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.inbound.as_ref().is_some_and(|inbound| inbound.wait == Wait::Turn)
    }

    pub fn unhandled(&self) -> &[u8] {
        self.inbound.as_ref().map_or(&[], |inbound| inbound.bytes())
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.outbox.len() + self.sending.unwrap_or(0) + self.held()
    }

    /// Bytes that the layer keeps for later sends.
    #[inline]
    pub fn held(&self) -> usize {
        self.socket.layer.as_ref().map_or(0, |layer| layer.held())
    }

    /// Nothing more will come for the protocol, though the socket itself may still be open.
    pub fn has_input_ended(&self) -> bool {
        self.is_peer_done || self.socket.layer.as_ref().is_some_and(|layer| layer.has_ended())
    }
}

pub(super) struct Connections {
    table: Slab<Connection>,
    generation: u32,
    counts: [usize; 3],
    pub environment: Environment,
    pub now: Now,
    pub pool: Pool,
    /// Those that something has happened to in this turn.
    pub touched: Vec<ConnectionId>,
    timers: BTreeSet<(Instant, ConnectionId)>,
    pub requests: Vec<(Token, Request)>,
}

impl Connections {
    pub fn new(environment: Environment, now: Now) -> Self {
        let pool = Pool::within(environment.limits.memory / environment.placement.cores() / 16);
        Self {
            table: Slab::new(),
            generation: 0,
            counts: [0; 3],
            environment,
            now,
            pool,
            touched: Vec::new(),
            timers: BTreeSet::new(),
            requests: Vec::new(),
        }
    }

    pub fn insert(&mut self, socket: Socket) -> ConnectionId {
        self.generation = self.generation.wrapping_add(1);
        self.counts[socket.protocol as usize] += 1;
        let index = self.table.insert(Connection {
            generation: self.generation,
            protocol: match socket.protocol {
                Origin::Mqtt => Box::new(mqtt::Connection::new()),
                Origin::Kafka => Box::new(kafka::Connection::new()),
                Origin::Amqp => Box::new(amqp::Connection::new()),
            },
            socket,
            pass: Pass::default(),
            life: Life::Open,
            departure: None,
            inbound: None,
            receiving: Receiving::No,
            torrent: Torrent::default(),
            is_peer_done: false,
            outbox: Outbox::default(),
            sending: None,
            sending_capacity: 0,
            standing: Standing::New,
            is_broken: false,
            holds: 0,
            read_ahead: 0,
            turn: 0,
            spent: 0,
            pace: Pace::default(),
            is_throttled: false,
            opened: self.now.instant,
            last_heard: self.now.instant,
            timer: None,
            is_touched: false,
            is_announced: false,
        });
        let id = ConnectionId { index: index as u32, generation: self.generation };
        self.touch(id);
        id
    }

    pub fn remove(&mut self, id: ConnectionId) -> Socket {
        let connection = self.table.remove(id.index as usize);
        self.counts[connection.socket.protocol as usize] -= 1;
        if let Some(due) = connection.timer {
            self.timers.remove(&(due, id));
        }
        connection.outbox.recycle(&mut self.pool);
        connection.socket
    }

    #[inline]
    pub fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.with_pool(id).map(|(connection, _)| connection)
    }

    #[inline]
    pub fn with_pool(&mut self, id: ConnectionId) -> Option<(&mut Connection, &mut Pool)> {
        find(&mut self.table, id).map(|connection| (connection, &mut self.pool))
    }

    #[inline]
    pub fn with_environment(
        &mut self,
        id: ConnectionId,
    ) -> Option<(&mut Connection, &Environment)> {
        find(&mut self.table, id).map(|connection| (connection, &self.environment))
    }

    #[inline]
    fn peek(&self, id: ConnectionId) -> Option<&Connection> {
        self.table.get(id.index as usize).filter(|found| found.generation == id.generation)
    }

    /// Gets the connection, and has it flushed at the end of the turn.
    #[inline]
    pub fn touch(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let connection = find(&mut self.table, id)?;
        if !std::mem::replace(&mut connection.is_touched, true) {
            self.touched.push(id);
        }
        Some(connection)
    }

    /// Calls the protocol of a connection that is open.
    #[inline]
    pub fn call<R>(
        &mut self,
        id: ConnectionId,
        catalog: &Catalog,
        call: impl FnOnce(&mut dyn Protocol, &mut Context<'_>) -> R,
    ) -> Option<R> {
        let connection =
            find(&mut self.table, id).filter(|connection| connection.life == Life::Open)?;
        let particulars = connection.socket.particulars();
        let mut cx = Context {
            now: self.now,
            environment: &self.environment,
            catalog,
            local: connection.socket.ends.local(),
            advertised: particulars.advertised.as_deref(),
            peer: connection.socket.ends.peer(),
            unsent: connection.unsent(),
            last_heard: connection.last_heard,
            slowed: connection.holds > 0,
            certified: particulars.certified.as_deref(),
            in_process: particulars.in_process.as_ref(),
            pass: &mut connection.pass,
            out: connection.outbox.writer(&mut self.pool),
            requests: &mut self.requests,
        };
        Some(call(&mut *connection.protocol, &mut cx))
    }

    /// Hands what the last call asked for to the engine.
    pub fn submit(&mut self, id: ConnectionId, engine: &mut Engine) {
        let requests = self.requests.drain(..);
        if let Some(Connection { pass, .. }) = find(&mut self.table, id)
            && let Some(denial) = engine.submit(id, &pass.permit, requests)
        {
            pass.note(denial, self.now.instant);
        }
    }

    /// Has the connection touched by `due`. A timer is never moved later, since that would cost
    /// something for every packet: it fires early, and is set again.
    pub fn wake_by(&mut self, id: ConnectionId, due: Instant) {
        let Some(connection) = find(&mut self.table, id) else { return };
        if connection.timer.is_none_or(|set| due < set) {
            if let Some(set) = connection.timer.replace(due) {
                self.timers.remove(&(set, id));
            }
            self.timers.insert((due, id));
        }
    }

    pub fn fire_timers(&mut self) {
        while let Some(&(due, id)) = self.timers.first()
            && due <= self.now.instant
        {
            self.timers.pop_first();
            if let Some(connection) = self.touch(id) {
                connection.timer = None;
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn all(&self) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        let id = |index: usize, it: &Connection| ConnectionId {
            index: index as u32,
            generation: it.generation,
        };
        self.table.iter().map(move |(index, connection)| (id(index, connection), connection))
    }

    pub fn ids(&self) -> Vec<ConnectionId> {
        self.all().map(|(id, _)| id).collect()
    }

    /// Those at this place in the table, or later.
    pub fn from(&self, first: u32) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        (first..self.table.capacity() as u32).filter_map(|index| {
            let connection = self.table.get(index as usize)?;
            Some((ConnectionId { index, generation: connection.generation }, connection))
        })
    }

    pub fn counts(&self) -> [usize; 3] {
        self.counts
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }
}

#[inline]
fn find(table: &mut Slab<Connection>, id: ConnectionId) -> Option<&mut Connection> {
    table.get_mut(id.index as usize).filter(|connection| connection.generation == id.generation)
}

impl Consumers for Connections {
    #[inline]
    fn may_receive(&self, Subscriber { connection: id, .. }: Subscriber, topic: &str) -> bool {
        self.peek(id)
            .is_some_and(|it| it.pass.permit.allows(Action::Subscribe, Resource::Topic, topic))
    }

    #[inline]
    fn queued(&self, Subscriber { connection: id, channel }: Subscriber) -> usize {
        self.peek(id)
            .map_or(0, |connection| connection.unsent() + connection.protocol.kept(channel))
    }

    #[inline]
    fn deliver(
        &mut self,
        subscriber: Subscriber,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
    ) -> bool {
        let Some(connection) = find(&mut self.table, subscriber.connection) else { return false };
        if !std::mem::replace(&mut connection.is_touched, true) {
            self.touched.push(subscriber.connection);
        }
        let mut out = connection.outbox.writer(&mut self.pool);
        connection.protocol.deliver(subscriber.channel, grants, delivery, self.now, &mut out)
    }

    fn manner(&self, subscriber: Subscriber, grant: Grant, run: &Run<'_>) -> Manner {
        self.peek(subscriber.connection)
            .map_or(Manner::Singly, |connection| connection.protocol.manner(grant, run, self.now))
    }

    #[inline]
    fn deliver_run(&mut self, subscriber: Subscriber, grant: Grant, run: &Run<'_>) -> Manner {
        let now = self.now;
        self.touch(subscriber.connection);
        self.with_pool(subscriber.connection).map_or(Manner::Singly, |(connection, pool)| {
            connection.protocol.deliver_run(grant, run, now, &mut connection.outbox.writer(pool))
        })
    }

    fn deliver_held(
        &mut self,
        Subscriber { connection: id, channel }: Subscriber,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        custody: Custody,
    ) -> bool {
        let now = self.now;
        self.touch(id);
        self.with_pool(id).is_some_and(|(connection, pool)| {
            let mut out = connection.outbox.writer(pool);
            connection.protocol.deliver_held((channel, custody), grants, delivery, now, &mut out)
        })
    }
}
