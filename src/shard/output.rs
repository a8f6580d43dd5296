//! The end of a connection's turn: one send, the next receive, its timer, and how it closes.

use std::time::Duration;

use super::connections::{Connection, Life, Receiving};

use super::input::publish_for;
use super::{NetOp, Server};
use crate::buffer::{Outbox, Pool, SHARE_FROM};
use crate::engine::ConnectionId;
use crate::protocol::{Cause, Hangup};
use crate::time::{Instant, earliest};

/// A socket is not read while its connection has this much that it cannot handle yet.
const UNHANDLED: usize = 256 << 10;
/// How long a closed connection's last bytes may take to leave, and then the peer to close.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const LINGER_TIME: Duration = Duration::from_secs(1);
/// Stands for both when the broker stops.
const SHUTDOWN_TIME: Duration = Duration::from_millis(100);

/// How long the frames of a client that has gone may wait behind one that is not answered.
const ORPHAN_TIME: Duration = Duration::from_secs(30);
/// As many as the driver has buffers for. More would fail, and be started again every turn.
const RECEIVES_IN_A_TURN: usize = 256;

impl Server {
    /// Whether anything may be waiting for the send that the connection has just asked for to end. If
    /// not, a driver need not run a turn for that alone.
    #[inline]
    pub fn awaits_send(&mut self, id: ConnectionId) -> bool {
        // Below every level at which a protocol holds its output back.
        let small = SHARE_FROM.min(self.connections.environment.limits.subscriber_queue / 8);
        let is_last = |it: &mut Connection| {
            it.is_open()
                && it.departure.is_none()
                && it.sending == Some(it.unsent())
                && it.unsent() <= small
        };
        self.engine.watches_consumers() || !self.connections.get(id).is_some_and(is_last)
    }

    /// The socket took `len` more bytes. Returns whether the connection still exists.
    pub fn sent(&mut self, id: ConnectionId, len: usize) -> bool {
        self.system.counts.bytes_sent += len as u64;
        let connection = self.connections.touch(id);
        connection
            .map(|connection| connection.sending = connection.sending.map(|left| left - len))
            .is_some()
    }

    /// The whole outbox was sent, or else the send failed.
    pub fn send_ended(&mut self, id: ConnectionId, outbox: Outbox) {
        outbox.recycle(&mut self.connections.pool);
        if let Some(connection) = self.connections.touch(id) {
            connection.is_broken |= connection.sending.take() != Some(0);
            connection.sending_capacity = 0;
        }
    }

    pub(super) fn flush_connections(&mut self) {
        self.call_waiting_senders();
        // A flush may raise events, which touch more connections.
        let mut next = 0;
        loop {
            self.dispatch_events();
            let Some(&id) = self.connections.touched.get(next) else { break };
            next += 1;
            self.flush_protocol(id);
            self.flush_socket(id);
        }
        self.connections.touched.clear();
        self.start_receives();
    }

    fn start_receives(&mut self) {
        for id in self.unreceiving.drain(..self.unreceiving.len().min(RECEIVES_IN_A_TURN)) {
            let Some(connection) = self.connections.get(id) else { continue };
            let is_continuous = connection.protocol.client().is_some()
                && !connection.is_waiting()
                && !connection.torrent.is_on();
            connection.receiving =
                if is_continuous { Receiving::Continuously } else { Receiving::Once };
            let socket = connection.socket.handle.number();
            self.net.push_back(NetOp::Receive { connection: id, socket, is_continuous });
        }
    }

    fn flush_protocol(&mut self, id: ConnectionId) {
        self.report_denial(id);
        let clocks = self.connections.now;
        let (now, limits) = (self.connections.now.instant, &self.connections.environment.limits);
        let (greeting_time, most_unsent) = (limits.greeting_time, limits.backlog + limits.request);
        let Some(connection) = self.connections.get(id) else { return };
        // Silence is not the client's doing while the broker holds it back.
        if connection.holds > 0 || connection.is_throttled {
            connection.last_heard = now;
            connection.is_throttled = connection.pace.resumes_at(now).is_some();
        }
        let is_silent = connection.greeting_deadline(greeting_time).is_some_and(|due| due <= now);
        let has_expired = connection.pass.expiry(clocks) == Some(now);
        let is_finished = connection.has_input_ended()
            && connection.departure.is_none()
            && (!connection.is_waiting() || connection.last_heard + ORPHAN_TIME <= now);
        // Deliveries stop short of this, so only answers that are never read can reach it.
        let is_overflowing = connection.unsent() > most_unsent;
        self.call(id, |protocol, cx| protocol.flush(cx));
        if is_finished {
            let fault =
                self.connections.get(id).and_then(|found| found.socket.layer.as_ref()?.fault());
            match fault.map(Hangup::fault) {
                Some(fault) => self.hang_up(id, fault),
                None => self.close(id, Cause::Gone),
            }
        } else if is_silent {
            self.close(id, Cause::Silent);
        } else if has_expired {
            self.close(id, Cause::Expired);
        } else if is_overflowing {
            self.close(id, Cause::Overflow);
        }
    }

    fn flush_socket(&mut self, id: ConnectionId) {
        let clocks = self.connections.now;
        let (now, limits) = (self.connections.now.instant, &self.connections.environment.limits);
        let (greeting_time, read_ahead) = (limits.greeting_time, limits.read_ahead);
        let Some((connection, pool)) = self.connections.with_pool(id) else { return };
        connection.is_touched = false;
        let socket = connection.socket.handle.number();

        if let Some(departure) = connection.departure.take_if(|_| connection.sending.is_none()) {
            return self.depart(id, *departure);
        }
        if self.sends.admit(id, connection, self.turn)
            && let Some(outbox) = connection.next_send(pool)
        {
            self.memory.traffic += outbox.len();
            self.net.push_back(NetOp::Send { connection: id, socket, outbox });
        }

        let is_drained = connection.sending.is_none();
        let deadline = match connection.life {
            Life::Open => {
                let greeting = earliest(
                    connection.greeting_deadline(greeting_time),
                    connection.pass.expiry(clocks),
                );
                let orphan =
                    connection.has_input_ended().then(|| connection.last_heard + ORPHAN_TIME);
                let own = earliest(earliest(greeting, orphan), connection.pace.resumes_at(now));
                earliest(own, connection.protocol.deadline())
            }
            Life::Draining(until) | Life::Lingering(until)
                if until <= now
                    || (is_drained && (connection.is_peer_done || connection.is_broken)) =>
            {
                let is_busy = !is_drained || connection.receiving != Receiving::No;
                let handle = self.remove(id).handle;
                return self.net.push_back(NetOp::Close { handle, is_busy });
            }
            Life::Draining(until) if is_drained => {
                let until = until.min(now + LINGER_TIME);
                connection.life = Life::Lingering(until);
                self.net.push_back(NetOp::EndSending(socket));
                Some(until)
            }
            Life::Draining(until) | Life::Lingering(until) => Some(until),
        };

        let is_waiting = connection.is_waiting();
        let is_runnable = is_waiting && connection.can_take_frames(read_ahead);
        if is_runnable {
            self.runnable.push(id);
        }
        let is_in_line = connection.socket.opening.as_ref().is_some_and(|it| it.is_in_line);
        let is_full = (is_waiting && connection.unhandled().len() >= UNHANDLED)
            || (is_runnable && connection.torrent.is_on())
            || (is_in_line && connection.is_open());
        let wants_bytes = !connection.is_peer_done && !is_full && connection.departure.is_none();
        match connection.receiving {
            Receiving::No if wants_bytes => {
                connection.receiving = Receiving::Queued;
                self.unreceiving.push_back(id);
            }
            Receiving::Continuously if !wants_bytes || connection.torrent.is_on() => {
                connection.receiving = Receiving::Stopping;
                self.net.push_back(NetOp::StopReceiving(id));
            }
            _ => {}
        }
        if let Some(deadline) = deadline {
            self.connections.wake_by(id, deadline);
        }
    }

    pub(super) fn hang_up(&mut self, id: ConnectionId, hangup: Hangup) {
        self.report_denial(id);
        self.end(id, Cause::Gone, Some(&hangup));
    }

    pub(super) fn close(&mut self, id: ConnectionId, cause: Cause) {
        self.end(id, cause, None);
    }

    /// Ends the protocol and its part in the engine. The socket follows once its bytes have left.
    fn end(&mut self, id: ConnectionId, cause: Cause, hangup: Option<&Hangup>) {
        let scratch = &mut self.scratch;
        let closed = self
            .connections
            .call(id, self.engine.catalog(), |protocol, cx| protocol.close(cause, scratch, cx));
        let Some(will) = closed else { return };
        self.connections.submit(id, &mut self.engine);
        let until = self.connections.now.instant
            + if self.is_stopping { SHUTDOWN_TIME } else { DRAIN_TIME };
        let Some(connection) = self.connections.touch(id) else { return };
        (connection.life, connection.inbound) = (Life::Draining(until), None);
        connection.departure = None;
        connection.pass.end_check();
        if let Some(layer) = &mut connection.socket.layer {
            layer.close(cause);
        }
        self.engine.disconnect(id, connection.protocol.client().map_or("", |client| client));
        if let Some(will) = will {
            publish_for(id, &will, &mut self.engine, &mut self.connections);
            self.scratch = Default::default();
        }
        self.announce_end(id, cause, hangup);
    }

    pub(super) fn report(&mut self, id: ConnectionId, what: &str) {
        if let Some(connection) =
            self.connections.get(id).filter(|connection| connection.life == Life::Open)
        {
            let (protocol, peer, client) = connection.identity();
            let user = connection.user();
            tracing::info!(protocol, %peer, client, user, "a connection {what}");
        }
    }
}

impl Connection {
    /// When it must have said who it is, unless it has, or waits for the broker to check that.
    #[inline]
    fn greeting_deadline(&self, time: Duration) -> Option<Instant> {
        (self.protocol.client().is_none() && !self.pass.is_being_checked())
            .then(|| self.opened + time)
    }

    /// Takes what there is to send, unless a send is in flight.
    #[inline]
    fn next_send(&mut self, pool: &mut Pool) -> Option<Outbox> {
        if let (Some(layer), None) = (&mut self.socket.layer, self.sending) {
            self.outbox = layer.wrap(std::mem::take(&mut self.outbox), pool);
        }
        if self.is_broken || self.outbox.is_empty() {
            std::mem::take(&mut self.outbox).recycle(pool);
        } else if self.sending.is_none() {
            (self.sending, self.sending_capacity) =
                (Some(self.outbox.len()), self.outbox.capacity());
            return Some(std::mem::take(&mut self.outbox));
        }
        None
    }
}
