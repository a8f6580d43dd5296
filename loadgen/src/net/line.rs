//! A connection that blocks, for what comes before and after a load and is not timed.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use super::{Input, Socket};
use crate::Result;
use crate::endpoint::Listener;

pub struct Line {
    poll: Poll,
    pub socket: Socket,
    input: Input,
    patience: Duration,
}

impl Line {
    pub fn connect(to: &Listener, patience: Duration) -> Result<Self> {
        let poll = Poll::new()?;
        let socket = Socket::connect(to, poll.registry(), Token(0))?;
        Ok(Self { poll, socket, input: Input::default(), patience })
    }

    /// Sends the socket's output, and reads until `parse` finds a frame and gives its length.
    /// `parse` may add to the output.
    pub fn receive<T>(
        &mut self,
        mut parse: impl FnMut(&[u8], &mut Vec<u8>) -> Result<Option<(T, usize)>>,
    ) -> Result<T> {
        let give_up = Instant::now() + self.patience;
        loop {
            self.socket.flush()?;
            self.socket.read(&mut self.input)?;
            let parsed = parse(&self.input.bytes, &mut self.socket.output)?;
            self.socket.keep(&mut self.input, parsed.as_ref().map_or(0, |(_, len)| *len));
            if let Some((frame, _)) = parsed {
                return Ok(frame);
            }
            self.socket.flush()?;
            self.wait(give_up)?;
        }
    }

    pub fn await_end(mut self) -> Result<()> {
        let give_up = Instant::now() + self.patience;
        while !self.socket.has_ended(&mut self.input) {
            self.wait(give_up)?;
        }
        Ok(())
    }

    fn wait(&mut self, give_up: Instant) -> Result<()> {
        let left = give_up.checked_duration_since(Instant::now());
        let left = left.ok_or("the broker did not answer in time")?;
        if !self.socket.is_readable() {
            let mut events = Events::with_capacity(1);
            match self.poll.poll(&mut events, Some(left)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                polled => polled?,
            }
            events.iter().for_each(|event| self.socket.notice(event));
        }
        Ok(())
    }
}
