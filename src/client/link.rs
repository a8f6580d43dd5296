//! One connection: a socket that never blocks, the bytes that wait for it, and TLS between them.

use std::io::{self, ErrorKind, Read, Write};

use super::Error;
#[cfg(feature = "client-tls")]
use super::tls::Encryption;

/// A TCP stream whose reads and writes give `WouldBlock`.
pub trait Socket: Read + Write {
    /// Tells the peer that nothing more will be written.
    fn finish_writing(&mut self);
}

pub struct Link<S> {
    pub socket: S,
    #[cfg(feature = "client-tls")]
    pub encryption: Option<Encryption>,
    /// One batch from the machine; the next is taken when this has gone.
    unsent: Vec<u8>,
    written: usize,
    blocked: bool,
    /// Left for a read to report, since the broker's last words may say why.
    broken: bool,
    finishing: bool,
}

impl<S: Socket> Link<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            #[cfg(feature = "client-tls")]
            encryption: None,
            unsent: Vec::new(),
            written: 0,
            blocked: false,
            broken: false,
            finishing: false,
        }
    }

    /// Whether all that was queued has been written.
    pub fn is_clear(&self) -> bool {
        self.unsent.is_empty() && !self.broken
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    pub fn queue(&mut self, bytes: &[u8]) -> Result<(), Error> {
        #[cfg(feature = "client-tls")]
        if let Some(encryption) = &mut self.encryption {
            return encryption.seal(bytes, &mut self.unsent);
        }
        self.unsent.extend_from_slice(bytes);
        Ok(())
    }

    /// Ends this direction once what is queued has gone.
    pub fn finish(&mut self) {
        #[cfg(feature = "client-tls")]
        if let Some(encryption) = &mut self.encryption {
            encryption.close(&mut self.unsent);
        }
        self.finishing = true;
    }

    /// Writes what the socket will take. Gives whether the peer has made room since it was full.
    pub fn flush(&mut self) -> bool {
        let (was_blocked, before) = (std::mem::take(&mut self.blocked), self.written);
        while self.written < self.unsent.len() && !self.blocked && !self.broken {
            match self.socket.write(&self.unsent[self.written..]) {
                Ok(len @ 1..) => self.written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.blocked = true,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => self.broken = true,
            }
        }
        let advanced = self.written > before;
        if self.written == self.unsent.len() {
            (self.unsent, self.written) = (Vec::new(), 0);
            if std::mem::take(&mut self.finishing) {
                self.socket.finish_writing();
            }
        }
        was_blocked && advanced
    }

    /// Reads once, and gives `deliver` the broker's bytes. Gives whether there may be more.
    pub fn read(&mut self, buffer: &mut [u8], deliver: impl FnOnce(&[u8])) -> Result<bool, Error> {
        let len = match self.socket.read(buffer) {
            Ok(0) => {
                let closed = io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed");
                return Err(Error::network(closed));
            }
            Ok(len) => len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            Err(error) => return Err(Error::network(error)),
        };
        #[cfg(feature = "client-tls")]
        if let Some(encryption) = &mut self.encryption {
            deliver(&encryption.open(&buffer[..len], &mut self.unsent)?);
            return Ok(true);
        }
        deliver(&buffer[..len]);
        Ok(true)
    }
}
