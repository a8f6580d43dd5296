//! TLS, through the interface of rustls that keeps no buffers, with any other layer above it.
//!
//! An idle connection holds its keys and its client's certificates, and no bytes. What the protocol
//! writes is encrypted a send at a time, so a payload stays shared until its socket has room for it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, InsufficientSizeError,
    UnbufferedStatus,
};
use rustls::{Error, ServerConfig};

use super::{Layer, Revocations, UnspokenNames};
use crate::buffer::{Outbox, Pool};
use crate::protocol::Cause;

/// The most that is encrypted for one send.
const LARGEST_SEND: usize = 128 << 10;
/// A message of the handshake has at most 64 KiB, but its records may be very small.
const MOST_UNFINISHED: usize = 128 << 10;
const LARGEST_RECORD: usize = 16 << 10;
/// Enough for the header, nonce and tag of any cipher.
const RECORD_OVERHEAD: usize = 32;
const HANDSHAKE_RECORD: u8 = 22;

/// What one listener's handshakes start from.
#[derive(Debug)]
pub struct TlsConfig {
    pub server: Arc<ServerConfig>,
    pub names: UnspokenNames,
    /// Counts the reloads.
    pub edition: u32,
    pub revocations: Option<Revocations>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sending {
    Open,
    /// The goodbye follows what is held.
    Closing,
    Ended,
}

pub struct Tls {
    connection: UnbufferedServerConnection,
    /// That of the revocation lists which its client's certificate has passed.
    pub edition: u32,
    upper: Option<Box<dyn Layer>>,
    /// Received bytes that are not yet a whole record, or a whole message of the handshake.
    unfinished: Vec<u8>,
    /// Records of its own, until they are sent.
    answers: Vec<u8>,
    /// What waits to be encrypted, less the first `taken` bytes. That is `held` in all.
    backlog: VecDeque<Outbox>,
    taken: usize,
    held: usize,
    has_heard: bool,
    is_input_done: bool,
    sending: Sending,
    fault: Option<String>,
}

impl TlsConfig {
    pub fn new(
        server: ServerConfig,
        own: &[u8],
        edition: u32,
        revocations: Option<Revocations>,
    ) -> Self {
        Self { server: Arc::new(server), names: UnspokenNames::of(own), edition, revocations }
    }
}

impl Tls {
    pub(super) fn new(config: &TlsConfig, upper: Option<Box<dyn Layer>>) -> Self {
        Self {
            connection: UnbufferedServerConnection::new(config.server.clone())
                .expect("only a fragment size, which is never set, can be wrong"),
            edition: config.edition,
            upper,
            unfinished: Vec::new(),
            answers: Vec::new(),
            backlog: VecDeque::new(),
            taken: 0,
            held: 0,
            has_heard: false,
            is_input_done: false,
            sending: Sending::Open,
            fault: None,
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// The client's, once they are verified. Its own is first.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        self.connection.peer_certificates().filter(|_| !self.is_handshaking()).unwrap_or_default()
    }

    fn fail(&mut self, fault: String) {
        (self.is_input_done, self.sending) = (true, Sending::Ended);
        self.fault.get_or_insert(fault);
    }

    fn decrypt(&mut self, wire: &[u8], plain: &mut Vec<u8>, pool: &mut Pool) {
        if !std::mem::replace(&mut self.has_heard, true) && wire.first() != Some(&HANDSHAKE_RECORD)
        {
            return self.fail("it does not speak TLS, which this listener requires".into());
        }
        let is_pooled = self.unfinished.is_empty();
        let mut records =
            if is_pooled { pool.take() } else { std::mem::take(&mut self.unfinished) };
        records.extend_from_slice(wire);
        match self.read_records(&mut records, plain) {
            Ok(used) if records.len() - used > MOST_UNFINISHED => {
                self.fail("its TLS handshake is too long".into())
            }
            Ok(0) if !is_pooled => return self.unfinished = records,
            Ok(used) => self.unfinished = records[used..].to_vec(),
            Err(error) => {
                self.take_alert();
                self.fail(format!("TLS failed: {error}"));
            }
        }
        if is_pooled {
            pool.give(records);
        }
    }

    /// Returns how many bytes are dealt with.
    fn read_records(&mut self, records: &mut [u8], plain: &mut Vec<u8>) -> Result<usize, Error> {
        let mut used = 0;
        loop {
            let UnbufferedStatus { discard, state } =
                self.connection.process_tls_records(&mut records[used..]);
            used += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        used += record.discard;
                        plain.extend_from_slice(record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(answer) => encode(answer, &mut self.answers),
                ConnectionState::TransmitTlsData(answers) => answers.done(),
                ConnectionState::PeerClosed => self.is_input_done = true,
                _ => return Ok(used),
            }
        }
    }

    /// What waits to be sent comes out before any more is read.
    fn take_alert(&mut self) {
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(alert)) =
                self.connection.process_tls_records(&mut []).state
        {
            encode(alert, &mut self.answers);
        }
    }

    /// Appends records that carry `plain`, or without it the goodbye. Says whether it could.
    fn encrypt(&mut self, plain: Option<&[u8]>, wire: &mut Vec<u8>) -> bool {
        let len = plain.map_or(0, <[u8]>::len);
        let mut room = len + RECORD_OVERHEAD * (len / LARGEST_RECORD + 1);
        loop {
            // All whole records were read as they came, so this reads none.
            let mut traffic = match self.connection.process_tls_records(&mut self.unfinished).state
            {
                Ok(ConnectionState::WriteTraffic(traffic)) => traffic,
                Ok(ConnectionState::EncodeTlsData(answer)) => {
                    encode(answer, wire);
                    continue;
                }
                Ok(ConnectionState::TransmitTlsData(answers)) => {
                    answers.done();
                    continue;
                }
                _ => return false,
            };
            let start = wire.len();
            wire.resize(start + room, 0);
            let written = match plain {
                Some(plain) => traffic.encrypt(plain, &mut wire[start..]),
                None => traffic.queue_close_notify(&mut wire[start..]),
            };
            wire.truncate(start + written.as_ref().map_or(0, |len| *len));
            match written {
                Err(EncryptError::InsufficientSize(InsufficientSizeError { required_size })) => {
                    room = required_size
                }
                written => return written.is_ok(),
            }
        }
    }

    /// Encrypts up to `room` bytes of `plain`, from `skip` on, and returns how many that was.
    fn encrypt_part(
        &mut self,
        plain: &Outbox,
        skip: usize,
        room: usize,
        wire: &mut Vec<u8>,
    ) -> usize {
        let mut done = 0;
        for part in plain.parts(skip) {
            let part = &part[..part.len().min(room - done)];
            if part.is_empty() {
                break;
            } else if self.sending != Sending::Ended && !self.encrypt(Some(part), wire) {
                self.fail("its TLS keys are used up".into());
            }
            done += part.len();
        }
        done
    }

    fn encrypt_backlog(&mut self, wire: &mut Vec<u8>, pool: &mut Pool) {
        let mut room = LARGEST_SEND;
        while let Some(first) = self.backlog.pop_front() {
            let done = self.encrypt_part(&first, self.taken, room, wire);
            (self.taken, self.held, room) = (self.taken + done, self.held - done, room - done);
            if self.taken < first.len() {
                return self.backlog.push_front(first);
            }
            self.taken = 0;
            first.recycle(pool);
        }
        self.backlog = VecDeque::new();
    }
}

impl Layer for Tls {
    fn unwrap(&mut self, wire: &[u8], plain: &mut Vec<u8>, pool: &mut Pool) {
        if self.is_input_done || wire.is_empty() {
            return;
        }
        let Some(mut upper) = self.upper.take() else { return self.decrypt(wire, plain, pool) };
        let mut between = pool.take();
        self.decrypt(wire, &mut between, pool);
        upper.unwrap(&between, plain, pool);
        pool.give(between);
        self.upper = Some(upper);
    }

    fn wrap(&mut self, mut plain: Outbox, pool: &mut Pool) -> Outbox {
        if let Some(upper) = &mut self.upper {
            plain = upper.wrap(plain, pool);
        }
        let mut wire = Outbox::default();
        if !self.answers.is_empty() {
            wire.writer(pool).bytes().extend(std::mem::take(&mut self.answers));
        }
        if self.sending == Sending::Ended || self.is_handshaking() {
            (self.backlog, self.held) = (VecDeque::new(), 0);
            plain.recycle(pool);
            return wire;
        }
        if plain.is_empty() && self.held == 0 && self.sending == Sending::Open {
            plain.recycle(pool);
            return wire;
        }
        let mut records = std::mem::take(wire.writer(pool).bytes());
        if self.held == 0 && plain.len() <= LARGEST_SEND {
            self.encrypt_part(&plain, 0, LARGEST_SEND, &mut records);
            plain.recycle(pool);
        } else {
            self.held += plain.len();
            self.backlog.extend((!plain.is_empty()).then_some(plain));
            self.encrypt_backlog(&mut records, pool);
        }
        if self.held == 0 && self.sending == Sending::Closing {
            self.encrypt(None, &mut records);
            self.sending = Sending::Ended;
        }
        Outbox::from(records)
    }

    fn held(&self) -> usize {
        self.held
    }

    fn has_ended(&self) -> bool {
        self.is_input_done || self.upper.as_ref().is_some_and(|upper| upper.has_ended())
    }

    fn fault(&self) -> Option<String> {
        self.fault.clone().or_else(|| self.upper.as_ref()?.fault())
    }

    fn close(&mut self, cause: Cause) {
        self.is_input_done = true;
        if self.sending == Sending::Open {
            self.sending = Sending::Closing;
        }
        if let Some(upper) = &mut self.upper {
            upper.close(cause);
        }
    }

    fn tls(&mut self) -> Option<&mut Tls> {
        Some(self)
    }
}

/// Leaves out all that the client sent.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("sending", &self.sending).finish_non_exhaustive()
    }
}

fn encode<Side>(mut record: EncodeTlsData<'_, Side>, wire: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
        let start = wire.len();
        wire.resize(start + size.required_size, 0);
        record.encode(&mut wire[start..]).expect("it has the room that it asked for");
    }
}
