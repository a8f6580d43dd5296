//! Drives the readers of a connection's links on streams.

use super::channels::Place;
use super::consumer::Consumer;
use super::fault::Fault;
use super::sessions::Sessions;
use super::shared::{Shared, Waiting, socket_has_room};
use crate::engine::{Reply, Token};
use crate::message::Delivery;
use crate::protocol::Context;
use crate::protocol::reader::{self, Notice, ReadError, ReaderId, Sink, Taken};

impl Sessions {
    pub fn hear_reader(
        &mut self,
        token: Token,
        reply: Reply,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        match (shared.readers.reply(token, reply, cx), &shared.waiting) {
            (Some(Notice::Placed(id)), Some(Waiting::Attach { place, .. }))
                if shared.reading.get(&id) == Some(place) =>
            {
                self.answer(Ok(None), shared, cx);
            }
            (Some(Notice::Left(id)), Some(Waiting::Detach { reader, .. }))
                if *reader == Some(id) =>
            {
                self.answer(Ok(None), shared, cx);
            }
            (Some(Notice::Failed(id, error)), _) => self.fail_reader(id, error, shared, cx),
            _ => {}
        }
    }

    fn fail_reader(
        &mut self,
        id: ReaderId,
        error: ReadError,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        if let Some(&place) = shared.reading.get(&id) {
            self.fail(place, error.into(), shared, cx);
        }
    }

    /// Sends what the links have room for, and answers the drains of those that are at their end.
    #[inline]
    pub fn read_streams(&mut self, client: &str, shared: &mut Shared, cx: &mut Context<'_>) {
        if shared.reading.is_empty() {
            return;
        }
        loop {
            let mut sender =
                Sender { sessions: self, client, head: &mut shared.head, failed: None };
            let result = shared.readers.run(&mut sender, cx);
            let failed = sender.failed;
            if failed.is_none() && result.is_ok() {
                break;
            }
            failed.into_iter().for_each(|(place, fault)| self.fail(place, fault, shared, cx));
            result.unwrap_or_else(|(id, error)| self.fail_reader(id, error, shared, cx));
        }
        let is_draining = |place: &Place| {
            let consumer = self.get(place.session).and_then(|it| it.consumer(place.handle));
            consumer.is_some_and(Consumer::is_draining)
        };
        for place in Vec::from_iter(shared.reading.values().copied().filter(is_draining)) {
            self.of(place).review(place.handle, shared, cx);
        }
    }
}

struct Sender<'a> {
    sessions: &'a mut Sessions,
    client: &'a str,
    head: &'a mut Vec<u8>,
    /// A link that must end. Nothing more is read until it has.
    failed: Option<(Place, Fault)>,
}

impl Sink<Place> for Sender<'_> {
    fn has_room(&self, place: &Place, cx: &Context<'_>) -> bool {
        let session = self.sessions.get(place.session);
        self.failed.is_none()
            && socket_has_room(cx)
            && session.is_some_and(|session| session.has_room_for_record(place.handle))
    }

    fn wants(&mut self, place: &Place, delivery: &Delivery<'_>) -> bool {
        let consumer = self.sessions.of(*place).consumer(place.handle);
        consumer.is_some_and(|consumer| consumer.wants_record(delivery, self.client))
    }

    fn take(
        &mut self,
        place: &Place,
        record: reader::Place,
        delivery: &Delivery<'_>,
        cx: &mut Context<'_>,
    ) -> Taken {
        let sent =
            self.sessions.of(*place).send_record(place.handle, (record, delivery), self.head, cx);
        sent.unwrap_or_else(|fault| {
            self.failed = Some((*place, fault));
            // So that a group's offset stays before it.
            Taken::Unacknowledged
        })
    }
}
