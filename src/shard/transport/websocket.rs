//! A WebSocket that carries MQTT: a handshake, and then binary frames that are one stream of bytes.
//!
//! Data is passed on as it comes, so a frame's length reserves nothing. All that is kept is a
//! request of up to [`LONGEST_REQUEST`] bytes, and later a header and two control payloads.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Layer;
use crate::buffer::{Outbox, Pool, Slice, Writer};
use crate::codec::websocket::{
    FrameError, Header, LONGEST_REQUEST, Opcode, Refusal, Status, Upgrade, encode_close,
    encode_header,
};
use crate::config::WebOrigin;
use crate::protocol::Cause;

/// MQTT-6.0.0-4, and the name that MQTT 3.1 clients use.
const SUBPROTOCOLS: &[&str] = &["mqtt", "mqttv3.1"];
/// Clients hand on nothing of a frame until all of it has come, so a backlog is cut up. A shared
/// payload is of no use to them in parts, and goes whole.
const LONGEST_COPIED_FRAME: usize = 16 << 10;
/// How much of a refused origin is repeated in the log.
const LONGEST_QUOTE: usize = 256;

#[derive(Debug)]
enum State {
    Opening {
        request: Vec<u8>,
        origins: Arc<[WebOrigin]>,
    },
    Open(Frames),
    /// Input is ignored. What the protocol still writes goes before a close frame with this status.
    Ended(Option<Status>),
    /// The protocol has finished too.
    Closing(Option<Status>),
    /// The close frame is sent, or there never was a WebSocket to close.
    Closed,
}

#[derive(Debug)]
pub(super) struct WebSocket {
    state: State,
    /// The HTTP response, until it is sent.
    response: Vec<u8>,
    /// Only the latest ping that waits is answered (section 5.5.3), so pings cannot pile up.
    ping: Option<Vec<u8>>,
    fault: Option<String>,
}

impl WebSocket {
    pub fn new(origins: Arc<[WebOrigin]>) -> Self {
        let state = State::Opening { request: Vec::new(), origins };
        Self { state, response: Vec::new(), ping: None, fault: None }
    }

    /// Takes from `wire` what belongs to the request.
    fn open(&mut self, wire: &mut &[u8]) -> Result<(), Refusal> {
        let State::Opening { request, origins } = &mut self.state else { return Ok(()) };
        let before = request.len();
        request.extend_from_slice(&wire[..wire.len().min(LONGEST_REQUEST - before)]);
        let Some((upgrade, len)) = Upgrade::parse(request, SUBPROTOCOLS)? else { return Ok(()) };
        for origin in upgrade.origins.iter().map(|origin| String::from_utf8_lossy(origin)) {
            if !WebOrigin::admits(origins, &origin) {
                return Err(Refusal::Origin(origin.chars().take(LONGEST_QUOTE).collect()));
            }
        }
        upgrade.accept(&mut self.response);
        *wire = &wire[len - before..];
        self.state = State::Open(Frames::default());
        Ok(())
    }

    fn refuse(&mut self, refusal: &Refusal) {
        refusal.encode(&mut self.response);
        (self.state, self.fault) = (State::Closed, Some(refusal.to_string()));
    }

    fn read(&mut self, mut wire: &[u8], plain: &mut Vec<u8>) -> Result<(), FrameError> {
        while let State::Open(frames) = &mut self.state
            && let Some((opcode, payload)) = frames.next_control(&mut wire, plain)?
        {
            match opcode {
                Opcode::Ping => self.ping = Some(payload),
                Opcode::Close => self.state = State::Ended(Status::decode(&payload)?),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Layer for WebSocket {
    fn unwrap(&mut self, mut wire: &[u8], plain: &mut Vec<u8>, _: &mut Pool) {
        if let Err(refusal) = self.open(&mut wire) {
            self.refuse(&refusal);
        } else if let Err(error) = self.read(wire, plain) {
            self.state = State::Ended(Some(error.status()));
            self.fault = Some(error.to_string());
        }
    }

    fn wrap(&mut self, plain: Outbox, pool: &mut Pool) -> Outbox {
        let mut wire = Outbox::default();
        let out = &mut wire.writer(pool);
        if !self.response.is_empty() {
            out.bytes().extend(std::mem::take(&mut self.response));
        }
        if let Some(ping) = self.ping.take() {
            write_frame(Opcode::Pong, ping[..].into(), out);
        }
        for piece in plain.pieces() {
            let longest = if piece.is_shared() { usize::MAX } else { LONGEST_COPIED_FRAME };
            for payload in piece.bytes().chunks(longest) {
                write_frame(Opcode::Binary, piece.narrow(payload), out);
            }
        }
        if let State::Closing(status) = self.state {
            encode_close(status, out.bytes());
            self.state = State::Closed;
        }
        plain.recycle(pool);
        wire
    }

    fn has_ended(&self) -> bool {
        !matches!(self.state, State::Opening { .. } | State::Open(_))
    }

    fn fault(&self) -> Option<String> {
        self.fault.clone()
    }

    fn close(&mut self, cause: Cause) {
        self.state = match self.state {
            State::Opening { .. } if cause == Cause::Silent => {
                return self.refuse(&Refusal::TooSlow);
            }
            State::Opening { .. } | State::Closed => State::Closed,
            State::Open(_) => State::Closing(Some(match cause {
                Cause::Gone | Cause::TakenOver | Cause::Kicked => Status::NORMAL,
                Cause::Silent | Cause::Overflow => Status::POLICY_VIOLATION,
                Cause::OutOfMemory | Cause::Revoked | Cause::Expired | Cause::Forbidden => {
                    Status::POLICY_VIOLATION
                }
                Cause::Shutdown => Status::GOING_AWAY,
            })),
            State::Ended(status) | State::Closing(status) => State::Closing(status),
        };
    }
}

fn write_frame(opcode: Opcode, payload: Slice<'_>, out: &mut Writer<'_>) {
    encode_header(opcode, payload.len(), out.bytes());
    out.payload(payload);
}

/// A place in the client's frames.
#[derive(Debug, Default)]
struct Frames {
    /// The start of the next frame's header.
    header: SmallVec<[u8; Header::LONGEST]>,
    /// The frame that has begun, with the length that is still to come.
    current: Option<Header>,
    /// Its payload so far, if it is a control frame.
    control: Vec<u8>,
    is_within_message: bool,
}

impl Frames {
    /// Moves data from `wire` to `plain`, until `wire` is empty or a control frame is complete.
    fn next_control(
        &mut self,
        wire: &mut &[u8],
        plain: &mut Vec<u8>,
    ) -> Result<Option<(Opcode, Vec<u8>)>, FrameError> {
        loop {
            if self.current.is_none() {
                self.current = self.next_header(wire)?;
            }
            let Some(frame) = &mut self.current else { return Ok(None) };
            let opcode = frame.opcode;
            let (part, rest) = wire.split_at(frame.payload_len.min(wire.len() as u64) as usize);
            *wire = rest;
            frame.mask.unmask(part, if opcode.is_control() { &mut self.control } else { plain });
            frame.payload_len -= part.len() as u64;
            if frame.payload_len > 0 {
                return Ok(None);
            }
            self.current = None;
            if opcode.is_control() {
                return Ok(Some((opcode, std::mem::take(&mut self.control))));
            }
        }
    }

    fn next_header(&mut self, wire: &mut &[u8]) -> Result<Option<Header>, FrameError> {
        let before = self.header.len();
        self.header.extend_from_slice(&wire[..wire.len().min(Header::LONGEST - before)]);
        let Some((header, len)) = Header::parse(&self.header)? else { return Ok(None) };
        *wire = &wire[len - before..];
        self.header.clear();
        match (header.opcode, self.is_within_message) {
            // MQTT-6.0.0-1
            (Opcode::Text, _) => return Err(FrameError::Text),
            // Section 5.4
            (Opcode::Binary, true) | (Opcode::Continuation, false) => {
                return Err(FrameError::OutOfSequence);
            }
            (Opcode::Binary | Opcode::Continuation, _) => self.is_within_message = !header.is_final,
            (Opcode::Close | Opcode::Ping | Opcode::Pong, _) => {}
        }
        Ok(Some(header))
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn a_shared_payload_is_framed_without_a_copy() {
        let (mut plain, mut pool) = (Outbox::default(), Pool::default());
        let payload = Bytes::from(vec![7; 100_000]);
        plain.writer(&mut pool).bytes().extend(b"head");
        plain.writer(&mut pool).payload((&payload).into());

        let wire = WebSocket::new([].into()).wrap(plain, &mut pool);
        let parts: Vec<_> = wire.parts(0).collect();
        assert_eq!(parts[0], b"\x82\x04head\x82\x7f\0\0\0\0\0\x01\x86\xa0");
        assert!(parts.len() == 2 && std::ptr::eq(parts[1], &payload[..]));
    }
}
