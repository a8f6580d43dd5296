//! Holds each client to the configured rates, by leaving its frames unread. Nothing is refused or lost.

use std::num::NonZeroU64;

use super::Server;
use crate::batch::BatchHeader;
use crate::config::Limits;
use crate::engine::{ConnectionId, PartitionRequest, Request};
use crate::time::Instant;

const NANOS: u64 = 1_000_000_000;
/// A client that has been quiet may send this much time's worth at once.
const BURST: u64 = NANOS;
/// For one frame. A batch's count is its client's word, and a socket that waits is not seen to close.
const LONGEST_WAIT: u64 = 600 * NANOS;

/// The time, in nanoseconds, until which what a client has sent has used up its rate.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace(u64);

impl Pace {
    /// A frame is never split, so a large one is paid for afterwards.
    fn spend(
        &mut self,
        (messages, bytes): (usize, usize),
        rates: [Option<NonZeroU64>; 2],
        now: Instant,
    ) {
        let cost = |amount: usize, rate: Option<NonZeroU64>| {
            rate.map_or(0, |rate| (amount as u64).saturating_mul(NANOS) / rate)
        };
        let cost = cost(messages, rates[0]).max(cost(bytes, rates[1]));
        self.0 = self.0.max(now.0 * 1000).saturating_add(cost.min(LONGEST_WAIT));
    }

    /// When it may go on, unless it may now.
    #[inline]
    pub fn resumes_at(self, now: Instant) -> Option<Instant> {
        Some(Instant(self.0.saturating_sub(BURST) / 1000)).filter(|due| *due > now)
    }
}

impl Server {
    /// For a frame that has been handled, and whose requests have not been submitted.
    pub(super) fn charge(&mut self, id: ConnectionId, publishes: usize, len: usize) {
        let records = self.connections.requests.iter().map(|(_, request)| match request {
            Request::Partition(_, PartitionRequest::Produce { batch, .. }) => {
                BatchHeader::parse(batch).map_or(0, |it| it.record_count().max(0) as usize)
            }
            _ => 0,
        });
        let (sent, now) = ((publishes + records.sum::<usize>(), len), self.connections.now.instant);
        let Limits { message_rate, byte_rate, .. } = self.connections.environment.limits;
        if let Some(connection) =
            self.connections.get(id).filter(|it| it.socket.particulars().in_process.is_none())
        {
            connection.pace.spend(sent, [message_rate, byte_rate], now);
            connection.is_throttled = connection.pace.resumes_at(now).is_some();
        }
    }
}
