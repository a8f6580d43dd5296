//! Cuts a socket's bytes into frames, and hands them to its connection within a budget.

use bytes::Bytes;

use super::connections::{Connection, Departure, Life, Receiving};
use super::inbound::{Inbound, Wait};
use super::{Envelope, LARGEST_RECEIVE, Server};
use crate::buffer::{SHARE_FROM, Slice};
use crate::engine::access::rights;
use crate::engine::{ConnectionId, Outcome, Publish, Refusal, Target};
use crate::mesh::Core;
use crate::message::topic::is_reserved;
use crate::protocol::Step;

/// The work, roughly in bytes copied, that the connections together, or the mesh, may cause in one turn.
pub(super) const TURN_BUDGET: usize = 1 << 20;
/// What each may cause even when that is spent, so that a flood delays no one else by more than a turn.
/// It pays for a whole receive that goes to one subscriber.
pub(super) const LEAST_ALLOWANCE: usize = LARGEST_RECEIVE * 3 / 2;
const FRAME_COST: usize = 256;

/// Why the handling of frames stopped.
enum Stop {
    Wait(Wait),
    Move(Core),
    Closed,
}

impl Connection {
    /// A slowed publisher is read a bounded way ahead, so that its own acknowledgements get through.
    pub(super) fn can_take_frames(&self, read_ahead: usize) -> bool {
        self.life == Life::Open
            && self.read_ahead < read_ahead
            && !self.is_throttled
            && self.protocol.wants_frames()
    }
}

impl Server {
    /// `bytes` need last only for this call.
    pub fn received(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.system.counts.bytes_received += bytes.len() as u64;
        self.memory.traffic += bytes.len();
        self.take_wire(id, bytes);
    }

    #[inline]
    pub(super) fn take_wire(&mut self, id: ConnectionId, bytes: &[u8]) {
        let now = self.connections.now.instant;
        let Some(connection) = self.connections.touch(id) else { return };
        connection.torrent.received(bytes.len());
        if connection.socket.opening.is_some() {
            return self.received_while_opening(id, bytes);
        } else if connection.socket.layer.is_some() {
            return self.received_through_layer(id, bytes);
        }
        connection.last_heard = now;
        self.handle_bytes(id, bytes);
    }

    fn received_through_layer(&mut self, id: ConnectionId, wire: &[u8]) {
        let now = self.connections.now.instant;
        let Some((connection, pool)) = self.connections.with_pool(id) else { return };
        let Some(layer) = &mut connection.socket.layer else { return };
        let mut plain = pool.take();
        layer.unwrap(wire, &mut plain, pool);
        // A layer's own traffic does not count toward a protocol's keep-alive.
        if !plain.is_empty() {
            connection.last_heard = now;
        }
        self.handle_bytes(id, &plain);
        self.connections.pool.give(plain);
    }

    /// Takes the next of the protocol's own bytes.
    pub(super) fn handle_bytes(&mut self, id: ConnectionId, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let Some((connection, pool)) = self.connections.with_pool(id) else { return };
            let stop = match &mut connection.inbound {
                _ if connection.life != Life::Open => return,
                None => {
                    let (used, stop) = self.handle_frames(id, bytes.into());
                    if let (Some((connection, pool)), Stop::Wait(wait)) =
                        (self.connections.with_pool(id), &stop)
                    {
                        connection.inbound =
                            Inbound::of(&bytes[used..], *wait, pool, &mut self.spare_inbounds);
                        return;
                    }
                    stop
                }
                // Only the rest of a partial frame is copied; what follows is handled in place.
                Some(inbound) => {
                    let missing = inbound.missing();
                    let taken = bytes
                        .split_off(..missing.unwrap_or(usize::MAX).min(bytes.len()))
                        .unwrap_or_default();
                    inbound.extend(taken, pool);
                    if missing != Some(taken.len()) {
                        return;
                    }
                    self.handle_buffered(id)
                }
            };
            if let Stop::Move(core) = stop {
                return self.move_socket(id, core, bytes);
            }
        }
    }

    /// Comes before `received` when a single receive ends with bytes.
    pub fn receive_ended(&mut self, id: ConnectionId, is_peer_done: bool) {
        if let Some(connection) = self.connections.touch(id) {
            connection.receiving = Receiving::No;
            connection.is_peer_done |= is_peer_done;
        }
    }

    pub(super) fn run_waiting_connections(&mut self) {
        for index in 0..self.runnable.len() {
            let id = self.runnable[index];
            if self.connections.touch(id).is_some_and(|connection| connection.is_waiting()) {
                // Only a first frame moves a connection, and a first frame never has to wait.
                self.handle_buffered(id);
            }
        }
        self.runnable.clear();
    }

    fn handle_buffered(&mut self, id: ConnectionId) -> Stop {
        let read_ahead = self.connections.environment.limits.read_ahead;
        let turn = (self.turn, self.allowance);
        let Some(connection) = self.connections.get(id) else { return Stop::Closed };
        let will_run = connection.can_take_frames(read_ahead) && connection.has_budget(turn);
        let Some(mut inbound) = connection.inbound.take() else { return Stop::Wait(Wait::Header) };
        let large = will_run.then(|| inbound.take_large_frame()).flatten().map(Bytes::from);
        let input = large.as_ref().map_or_else(|| inbound.bytes().into(), Slice::from);
        let (used, stop) = self.handle_frames(id, input);

        let wait = match stop {
            Stop::Closed => return stop,
            Stop::Wait(wait) => wait,
            Stop::Move(_) => Wait::Header,
        };
        if let Some((connection, pool)) = self.connections.with_pool(id) {
            connection.inbound = match &large {
                Some(frame) => Inbound::of(&frame[used..], wait, pool, &mut self.spare_inbounds),
                None => inbound.consume(used, wait, pool, &mut self.spare_inbounds),
            };
        }
        stop
    }

    /// Returns how many bytes were whole frames and are dealt with.
    fn handle_frames(&mut self, id: ConnectionId, input: Slice<'_>) -> (usize, Stop) {
        let (read_ahead, mut used) = (self.connections.environment.limits.read_ahead, 0);
        loop {
            let rest = &input.bytes()[used..];
            let stop =
                match self.connections.get(id).filter(|connection| connection.life == Life::Open) {
                    None => Some(Stop::Closed),
                    Some(_) if rest.is_empty() => Some(Stop::Wait(Wait::Header)),
                    Some(connection) => (!connection.can_take_frames(read_ahead)
                        || !connection.has_budget((self.turn, self.allowance)))
                    .then_some(Stop::Wait(Wait::Turn)),
                };
            let handle = || match self.skim(id, rest) {
                0 => self.handle_frame(id, input.narrow(rest)),
                len => Ok(len),
            };
            match stop.map_or_else(handle, Err) {
                Ok(len) => used += len,
                Err(stop) => return (used, stop),
            }
        }
    }

    /// Handles the frame that `input` begins, and returns its length.
    #[inline]
    fn handle_frame(&mut self, id: ConnectionId, input: Slice<'_>) -> Result<usize, Stop> {
        let (work_before, mut copy, scratch) = (self.engine.work(), None, &mut self.scratch);
        let result = self.connections.call(id, self.engine.catalog(), |protocol, cx| {
            let len = protocol.frame_len(&input, cx)?;
            let Some(frame) = len.and_then(|len| input.bytes().get(..len)) else {
                return Ok(Err(len.map_or(Wait::Header, Wait::Body)));
            };
            // The one copy of a large payload, which all its deliveries then share.
            let frame = if frame.len() >= SHARE_FROM && !input.is_shared() {
                Slice::from(&*copy.insert(Bytes::copy_from_slice(frame)))
            } else {
                input.narrow(frame)
            };
            Ok(Ok((frame.len(), protocol.handle_frame(frame, scratch, cx)?)))
        });
        let is_publish = matches!(result, Some(Ok(Ok((_, Step::Publish(_))))));
        let len = match result.ok_or(Stop::Closed)? {
            Ok(Ok((len, Step::Done))) => len,
            Ok(Ok((_, Step::Again))) => 0,
            Ok(Ok((len, Step::Publish(publish)))) => {
                let outcome = publish_for(id, &publish, &mut self.engine, &mut self.connections);
                if let (Some(token), Some(outcome)) = (publish.ack, outcome)
                    && let Some(connection) = self.connections.get(id)
                {
                    connection.protocol.published(token, outcome);
                }
                if !self.scratch.joined.is_empty() {
                    self.scratch.joined = Bytes::new();
                }
                len
            }
            Ok(Ok((_, Step::MoveTo(core)))) => return Err(Stop::Move(core)),
            Ok(Err(wait)) => return Err(Stop::Wait(wait)),
            Err(hangup) => {
                self.submit_requests(id);
                self.hang_up(id, hangup);
                return Err(Stop::Closed);
            }
        };
        let limits = &self.connections.environment.limits;
        if limits.message_rate.is_some() || limits.byte_rate.is_some() {
            self.charge(id, usize::from(is_publish), len);
        }
        self.submit_requests(id);
        self.spend(id, FRAME_COST + len + (self.engine.work() - work_before), len);
        let is_announced = self.connections.get(id).is_none_or(|it| it.is_announced);
        self.dispatch_events();
        // After the events, so that a connection which this one takes over has ended first.
        if !is_announced {
            self.announce_arrival(id);
        }
        Ok(len)
    }

    /// Counts the work that `len` bytes from the connection have caused.
    #[inline]
    pub(super) fn spend(&mut self, id: ConnectionId, cost: usize, len: usize) {
        self.spent += cost;
        if self.spent >= TURN_BUDGET {
            self.allowance = LEAST_ALLOWANCE;
        }
        if let Some(connection) = self.connections.get(id) {
            connection.spent += cost;
            connection.read_ahead += if connection.holds > 0 { len } else { 0 };
        }
    }

    /// No receive is in flight: a connection gets single ones until it has said who it is.
    fn move_socket(&mut self, id: ConnectionId, core: Core, rest: &[u8]) {
        let Some(connection) = self.connections.get(id) else { return };
        debug_assert_eq!(connection.receiving, Receiving::No);
        let departure = Departure { core, unread: [connection.unhandled(), rest].concat() };
        match connection.sending {
            Some(_) => connection.departure = Some(Box::new(departure)),
            None => self.depart(id, departure),
        }
    }

    pub(super) fn depart(&mut self, id: ConnectionId, Departure { core, unread }: Departure) {
        let socket = self.remove(id);
        self.moves.push((core, Envelope::Socket(Box::new((socket, unread)))));
    }
}

impl Connection {
    #[inline]
    fn has_budget(&mut self, (turn, allowance): (u32, usize)) -> bool {
        if std::mem::replace(&mut self.turn, turn) != turn {
            self.spent = 0;
        }
        self.spent < allowance
    }
}

#[inline]
pub(super) fn publish_for(
    id: ConnectionId,
    publish: &Publish<'_>,
    engine: &mut crate::engine::Engine,
    connections: &mut super::connections::Connections,
) -> Option<Outcome> {
    if matches!(publish.target, Target::Topic(topic) if is_reserved(topic)) {
        connections.environment.tally.refusals(Refusal::Reserved, 1);
        return Some(Outcome::Refused(Refusal::Reserved));
    }
    let now = connections.now.instant;
    let connection = connections.get(id)?;
    if let Err(denial) = rights::publish(&connection.pass.permit, publish.target, engine.catalog())
    {
        connection.pass.note(denial, now);
        connections.environment.tally.refusals(Refusal::Denied, 1);
        return Some(Outcome::Refused(Refusal::Denied));
    }
    let (client, origin) = (connection.protocol.client().cloned(), connection.socket.protocol);
    engine.publish(publish, (id, client.as_deref().unwrap_or_default(), origin), connections)
}
