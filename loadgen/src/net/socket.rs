//! A non-blocking connection and its buffers.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::net::{Shutdown, SocketAddr};

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::tls::Cipher;
use crate::Result;
use crate::endpoint::Listener;

pub const MAX_FRAME: usize = 256 << 20;
/// The least room that a read is given.
const READ: usize = 1 << 20;
/// A longer part of a frame changes hands with its buffer, and is not copied.
const COPIED: usize = 128 << 10;

/// What a thread reads into. Its sockets share it, so it stays in the cache and they stay small.
#[derive(Default)]
pub struct Input {
    pub bytes: Vec<u8>,
    encrypted: Vec<u8>,
}

pub struct Socket {
    stream: TcpStream,
    address: SocketAddr,
    cipher: Option<Box<Cipher>>,
    /// The beginning of a frame.
    unread: Vec<u8>,
    pub output: Vec<u8>,
    /// What the kernel is being given, and how much of that it has taken.
    wire: Vec<u8>,
    written: usize,
    is_readable: bool,
    /// The peer has hung up, which no further event will say.
    is_closing: bool,
    has_heard: bool,
}

impl Socket {
    pub fn connect(to: &Listener, registry: &Registry, token: Token) -> Result<Self> {
        let address = to.address;
        let mut stream = TcpStream::connect(address)
            .map_err(|error| format!("cannot connect to {address}: {error}"))?;
        stream.set_nodelay(true)?;
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            stream,
            address,
            cipher: to.tls.as_ref().map(|tls| tls.begin()).transpose()?,
            unread: Vec::new(),
            output: Vec::new(),
            wire: Vec::new(),
            written: 0,
            is_readable: false,
            is_closing: false,
            has_heard: false,
        })
    }

    pub fn notice(&mut self, event: &Event) {
        self.is_closing |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.is_closing;
    }

    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty() && self.wire.is_empty()
    }

    /// Reads once, so that no connection starves the rest. [`Self::keep`] must follow.
    pub fn read(&mut self, input: &mut Input) -> Result<()> {
        input.bytes.clear();
        match self.unread.len() {
            ..=COPIED => input.bytes.append(&mut self.unread),
            len if len < MAX_FRAME => mem::swap(&mut input.bytes, &mut self.unread),
            _ => return Err(format!("the broker sent a frame of over {MAX_FRAME} bytes").into()),
        }
        if self.cipher.is_none() {
            return self.receive(&mut input.bytes);
        }
        input.encrypted.clear();
        self.receive(&mut input.encrypted)?;
        self.cipher.iter_mut().try_for_each(|tls| tls.decrypt(&input.encrypted, &mut input.bytes))
    }

    /// Keeps for the next read what follows the first `used` bytes of the last.
    pub fn keep(&mut self, input: &mut Input, used: usize) {
        if used == 0 && input.bytes.len() > COPIED {
            mem::swap(&mut input.bytes, &mut self.unread);
        } else {
            self.unread.extend_from_slice(&input.bytes[used..]);
        }
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.reserve(READ);
        match rustix::io::read(&self.stream, spare_capacity(buffer)) {
            Ok(0) => return Err(self.failure("the broker closed the connection")),
            Ok(_) => {
                self.has_heard = true;
                self.is_readable = buffer.len() == buffer.capacity() || self.is_closing;
            }
            Err(Errno::AGAIN) => self.is_readable = false,
            Err(Errno::INTR) => {}
            Err(error) => return Err(self.failure(io::Error::from(error))),
        }
        Ok(())
    }

    fn failure(&self, reason: impl Display) -> crate::Error {
        let what = if self.has_heard { "lost a connection to" } else { "cannot connect to" };
        format!("{what} {}: {reason}", self.address).into()
    }

    /// Writes as much as the kernel takes.
    pub fn flush(&mut self) -> Result<()> {
        match &mut self.cipher {
            Some(cipher) => cipher.encrypt(&self.output, &mut self.wire)?,
            None if self.output.is_empty() => {}
            None if self.wire.is_empty() => mem::swap(&mut self.wire, &mut self.output),
            None => self.wire.extend_from_slice(&self.output),
        }
        self.output.clear();
        while self.written < self.wire.len() {
            match self.stream.write(&self.wire[self.written..]) {
                Ok(written) => self.written += written,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failure(error)),
            }
        }
        self.wire.clear();
        self.written = 0;
        if self.wire.capacity() > self.output.capacity() {
            // Of the two buffers, the one that is in the cache is filled next.
            mem::swap(&mut self.wire, &mut self.output);
        }
        Ok(())
    }

    /// Says that nothing more will be sent. A broker that has already gone needs no telling.
    pub fn hang_up(&mut self) {
        _ = self.flush();
        self.cipher.iter_mut().for_each(|cipher| cipher.close());
        _ = self.flush();
        _ = self.stream.shutdown(Shutdown::Write);
    }

    /// Sends what is left, discards what comes, and returns whether the connection has ended.
    pub fn has_ended(&mut self, input: &mut Input) -> bool {
        input.bytes.clear();
        self.flush().is_err() || (self.is_readable && self.receive(&mut input.bytes).is_err())
    }
}
