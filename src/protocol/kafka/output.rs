//! Responses on their way to the socket.
//!
//! The shard closes a connection that has too much unsent, and one response may be that large. So
//! the shard is given at most half of that limit, and the rest waits here. No response is begun
//! while anything waits, which bounds what waits by one response.

use std::collections::VecDeque;

use bytes::Bytes;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use crate::codec::kafka::{FetchReply, encode_fetch_response, encode_response};
use crate::protocol::{Context, Hangup};

#[derive(Debug, Default)]
pub struct Output {
    /// How many more bytes the shard may be given.
    room: usize,
    /// What the shard has been given and has not sent.
    unsent: usize,
    waiting: VecDeque<Bytes>,
}

impl Output {
    /// Unsent bytes at which no further request is read, since its client is not reading.
    const CONGESTED: usize = 1 << 20;

    /// Learns what the socket has taken, and hands over as much as now fits.
    pub fn resume(&mut self, cx: &mut Context<'_>) {
        self.unsent = cx.unsent;
        self.room = (cx.environment.limits.backlog / 2).saturating_sub(cx.unsent);
        while self.room > 0
            && let Some(mut bytes) = self.waiting.pop_front()
        {
            self.write_some(&mut bytes, cx);
            if !bytes.is_empty() {
                self.waiting.push_front(bytes);
            }
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.iter().map(Bytes::len).sum()
    }

    /// Whether a response may be begun.
    pub fn is_clear(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn is_congested(&self) -> bool {
        !self.is_clear() || self.unsent >= Self::CONGESTED
    }

    fn spend(&mut self, wanted: usize) -> usize {
        let len = wanted.min(self.room);
        self.room -= len;
        self.unsent += len;
        len
    }

    fn write_some(&mut self, bytes: &mut Bytes, cx: &mut Context<'_>) {
        let head = bytes.split_to(self.spend(bytes.len()));
        cx.out.payload((&head).into());
    }

    fn write(&mut self, mut bytes: Bytes, cx: &mut Context<'_>) {
        self.write_some(&mut bytes, cx);
        if !bytes.is_empty() {
            self.waiting.push_back(bytes);
        }
    }
}

/// The right to answer one request.
pub struct Response<'a, 'cx> {
    pub correlation_id: i32,
    pub version: i16,
    pub output: &'a mut Output,
    pub cx: &'a mut Context<'cx>,
}

impl Response<'_, '_> {
    pub fn send<T: Encodable + HeaderVersion>(self, message: &T) -> Result<(), Hangup> {
        let out = self.cx.out.bytes();
        let start = out.len();
        encode_response(out, self.correlation_id, self.version, message).map_err(Hangup::fault)?;
        let end = start + self.output.spend(out.len() - start);
        if end < out.len() {
            self.output.waiting.push_back(out.split_off(end).into());
        }
        Ok(())
    }

    /// Sends large chunks of records by reference.
    pub fn send_records(self, reply: &FetchReply) -> Result<(), Hangup> {
        let (mut framing, mut splices) = (Vec::new(), Vec::new());
        encode_fetch_response(&mut framing, &mut splices, self.correlation_id, self.version, reply)
            .map_err(Hangup::fault)?;
        let framing = Bytes::from(framing);
        let mut from = 0;
        for splice in splices {
            self.output.write(framing.slice(from..splice.at), self.cx);
            self.output.write(splice.chunk, self.cx);
            from = splice.at;
        }
        self.output.write(framing.slice(from..), self.cx);
        Ok(())
    }
}
