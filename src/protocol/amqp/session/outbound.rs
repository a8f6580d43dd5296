//! The deliveries that a session's client receives: their turns at the window, and their outcomes.

use std::collections::VecDeque;

use super::{Session, consumer_in};
use crate::buffer::Writer;
use crate::codec::amqp::{Disposition, FrameBody, Handle, Role};
use crate::message::Delivery;
use crate::protocol::Context;
use crate::protocol::amqp::consumer::Consumer;
use crate::protocol::amqp::fault::{Ends, Fault};
use crate::protocol::amqp::outcome;
use crate::protocol::amqp::shared::{Shared, socket_has_room};
use crate::protocol::reader::{self, Taken};
use crate::time::Timestamp;

impl Session {
    /// A message of a topic.
    #[inline]
    pub fn deliver(
        &mut self,
        handle: Handle,
        delivery: &mut Delivery<'_>,
        now: Timestamp,
        out: &mut Writer<'_>,
    ) -> bool {
        let Some(consumer) = consumer_in(&mut self.links, handle) else { return true };
        let fits = consumer.deliver(delivery, now, &mut self.window, out);
        line_up(&mut self.line, handle, consumer);
        fits
    }

    pub fn has_room_for_record(&self, handle: Handle) -> bool {
        self.consumer(handle).is_some_and(|consumer| consumer.has_room_for_record(&self.window))
    }

    pub fn send_record(
        &mut self,
        handle: Handle,
        (place, delivery): (reader::Place, &Delivery<'_>),
        head: &mut Vec<u8>,
        cx: &mut Context<'_>,
    ) -> Result<Taken, Fault> {
        let consumer = consumer_in(&mut self.links, handle).expect("it has room");
        let taken = consumer.send_record(place, delivery, (&mut self.window, head), cx);
        line_up(&mut self.line, handle, consumer);
        taken
    }

    /// Has a consumer act on a change to its credit or its source, and wait for its turn to send.
    pub fn review(&mut self, handle: Handle, shared: &mut Shared, cx: &mut Context<'_>) {
        if let Some(consumer) = consumer_in(&mut self.links, handle) {
            consumer.review(&mut self.window, shared, cx);
            line_up(&mut self.line, handle, consumer);
        }
    }

    /// Gives the window to the consumers in line, a message at a time.
    pub fn send_kept(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        while self.window.has_room()
            && let Some(handle) = self.line.pop_front()
        {
            let Some(consumer) = consumer_in(&mut self.links, handle) else { continue };
            consumer.in_line = false;
            if consumer.is_paced() && !consumer.is_mid_message() && !socket_has_room(cx) {
                consumer.make_due(shared);
                continue;
            }
            if consumer.is_ready() {
                consumer.send_next(&mut self.window, shared, cx);
            }
            consumer.review(&mut self.window, shared, cx);
            line_up(&mut self.line, handle, consumer);
        }
    }

    /// The cost is that of the deliveries that are unsettled, however wide the range.
    pub fn disposition(
        &mut self,
        disposition: &Disposition<'_>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<(), Ends> {
        let Disposition { role, first, last, settled, state, .. } = *disposition;
        let (last, verdict) = (last.unwrap_or(first), state.and_then(outcome::verdict));
        if role == Role::Sender || (!settled && verdict.is_none()) {
            return Ok(());
        } else if last != first && !first.is_before(last) {
            return Err(Ends::Session(Fault::invalid("a disposition's last is before its first")));
        }
        for (number, handle) in self.window.take_unsettled(first, last) {
            if let Some(consumer) = consumer_in(&mut self.links, handle) {
                consumer.settle(number, verdict, shared, cx);
            }
        }
        // A receiver that gives an outcome without settling waits for the sender to (2.6.12).
        if !settled {
            let state = verdict.map(outcome::state);
            let answer = Disposition { role: Role::Sender, settled: true, state, ..*disposition };
            answer.encode_frame(self.id.channel, cx.out.bytes());
        }
        Ok(())
    }
}

/// One that is part-way through a message goes first: some clients cannot take two interleaved.
#[inline]
fn line_up(line: &mut VecDeque<Handle>, handle: Handle, consumer: &mut Consumer) {
    if !consumer.in_line && consumer.is_ready() {
        consumer.in_line = true;
        if consumer.is_mid_message() { line.push_front(handle) } else { line.push_back(handle) }
    }
}
