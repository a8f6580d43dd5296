//! Spreads the sends of a wide fan-out over several turns.
//!
//! A send costs far more than the bytes that it carries. With a thousand in each turn, every other
//! client would wait for all of them. Put off, each also carries more.

use std::collections::VecDeque;

use super::Server;
use super::connections::Connection;
use crate::engine::ConnectionId;

/// In bytes. A send counts for `SEND_COST` beside what the kernel can take of it at once.
const TURN_BUDGET: usize = 1 << 20;
const SEND_COST: usize = 16 << 10;
/// What a socket takes at once, and holds unsent.
pub const MOST_TAKEN: usize = 128 << 10;
/// A turn takes at least this part of the line, which bounds what gathers in the outboxes.
const PARTS: usize = 64;
/// An answer, or a lone small message, never waits.
const SMALL: usize = 256;
/// Those that have had no send for so many turns have a second budget, ahead of the line.
const QUIET_TURNS: u32 = 3;

/// A connection's standing among those that send.
#[derive(Clone, Copy, Debug)]
pub(super) enum Standing {
    New,
    SentIn(u32),
    InLine,
    /// Its send is in this turn's count already.
    Called,
}

#[derive(Debug, Default)]
pub(super) struct Sends {
    line: VecDeque<ConnectionId>,
    spent: usize,
}

impl Sends {
    pub fn are_waiting(&self) -> bool {
        !self.line.is_empty()
    }

    /// Whether the connection may start a send now. If not, it is touched again when it may.
    #[inline]
    pub fn admit(&mut self, id: ConnectionId, connection: &mut Connection, turn: u32) -> bool {
        if connection.sending.is_some() || connection.outbox.len() < SMALL || !connection.is_open()
        {
            return true;
        }
        let budget = match connection.standing {
            Standing::InLine => return false,
            Standing::Called => {
                connection.standing = Standing::SentIn(turn);
                return true;
            }
            Standing::SentIn(last) if turn.wrapping_sub(last) < QUIET_TURNS => TURN_BUDGET,
            Standing::SentIn(_) | Standing::New => 2 * TURN_BUDGET,
        };
        let has_room = self.spent < budget;
        if has_room {
            (connection.standing, self.spent) =
                (Standing::SentIn(turn), self.spent + cost(connection));
        } else {
            connection.standing = Standing::InLine;
            self.line.push_back(id);
        }
        has_room
    }
}

fn cost(connection: &Connection) -> usize {
    SEND_COST + connection.outbox.len().min(MOST_TAKEN)
}

impl Server {
    pub(super) fn call_waiting_senders(&mut self) {
        let Sends { line, spent } = &mut self.sends;
        let most_left = line.len() - line.len() / PARTS;
        *spent = 0;
        while (*spent < TURN_BUDGET || line.len() > most_left)
            && let Some(id) = line.pop_front()
        {
            if let Some(connection) = self.connections.touch(id) {
                (connection.standing, *spent) = (Standing::Called, *spent + cost(connection));
            }
        }
    }
}
