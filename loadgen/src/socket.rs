//! A non-blocking connection and its two buffers.

use std::io::{ErrorKind, Read, Write};
use std::net::{self, SocketAddr};
use std::time::Duration;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::Result;

const FIRST_INPUT: usize = 4 << 10;
/// The input buffer grows to this size while reads fill it, and beyond only to hold one frame.
const BUSY_INPUT: usize = 256 << 10;
pub const MAX_FRAME: usize = 256 << 20;

pub fn connect(address: SocketAddr, patience: Duration) -> Result<net::TcpStream> {
    let stream = net::TcpStream::connect_timeout(&address, patience)
        .map_err(|error| format!("cannot connect to {address}: {error}"))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub struct Socket {
    stream: TcpStream,
    pub input: Input,
    pub output: Vec<u8>,
    /// How much of `output` the kernel has taken.
    written: usize,
    readable: bool,
    /// The peer has hung up, which no further event will say.
    closing: bool,
}

pub struct Input {
    buffer: Vec<u8>,
    len: usize,
}

impl Input {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    pub fn consume(&mut self, len: usize) {
        if len > 0 {
            self.buffer.copy_within(len..self.len, 0);
            self.len -= len;
        }
    }
}

impl Socket {
    pub fn new(stream: net::TcpStream, registry: &Registry, token: Token) -> Result<Self> {
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let input = Input { buffer: vec![0; FIRST_INPUT], len: 0 };
        Ok(Self { stream, input, output: Vec::new(), written: 0, readable: false, closing: false })
    }

    pub fn notice(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Reads once, so that no connection starves the rest.
    pub fn read(&mut self) -> Result<()> {
        let Input { buffer, len } = &mut self.input;
        if *len == buffer.len() {
            if *len >= MAX_FRAME {
                return Err(format!("the broker sent a frame of over {MAX_FRAME} bytes").into());
            }
            buffer.resize(*len * 2, 0);
        }
        match self.stream.read(&mut buffer[*len..]) {
            Ok(0) => return Err("the broker closed the connection".into()),
            Ok(read) => {
                *len += read;
                let filled = *len == buffer.len();
                self.readable = filled || self.closing;
                if filled && *len < BUSY_INPUT {
                    buffer.resize(*len * 2, 0);
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Writes as much as the kernel takes. `output` is empty afterwards if that was all.
    pub fn flush(&mut self) -> Result<()> {
        while self.written < self.output.len() {
            match self.stream.write(&self.output[self.written..]) {
                Ok(written) => self.written += written,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.output.clear();
        self.written = 0;
        Ok(())
    }
}
