//! A connection's sessions, and the way from the engine's replies to the links that they concern.

use std::collections::BTreeMap;

use super::channels::Place;
use super::consumer::Consumer;
use super::fault::Fault;
use super::session::Session;
use super::shared::{Shared, Waiting, socket_has_room};
use crate::codec::amqp::{Condition, Detach, FrameBody};
use crate::engine::access::rights;
use crate::engine::{Channel, ConsumerNews, QueueError, QueueId, QueueReply, QueueResult};
use crate::protocol::Context;

#[derive(Debug, Default)]
pub struct Sessions {
    /// By channel. `None` is a session that the broker has ended and the client has yet to.
    pub all: BTreeMap<u16, Option<Box<Session>>>,
}

impl Sessions {
    #[inline]
    pub fn get(&self, channel: u16) -> Option<&Session> {
        self.all.get(&channel)?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, channel: u16) -> Option<&mut Session> {
        self.all.get_mut(&channel)?.as_deref_mut()
    }

    pub fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.all.values().flatten().flat_map(|session| session.consumers())
    }

    /// The session of a link that is attached.
    pub fn of(&mut self, place: Place) -> &mut Session {
        self.get_mut(place.session).expect("a link does not outlive its session")
    }

    pub fn subscribed(&mut self, is_taken: bool, shared: &mut Shared, cx: &mut Context<'_>) {
        let too_many = || {
            let reason = "the connection has too many subscriptions";
            Fault::new(Condition::ResourceLimitExceeded, reason)
        };
        self.answer(is_taken.then_some(None).ok_or_else(too_many), shared, cx);
    }

    pub fn queue_answered(
        &mut self,
        result: QueueResult,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        let is_deleting = matches!(shared.waiting, Some(Waiting::Detach { .. }));
        let result = match result {
            Ok(QueueReply::Listed(listing)) => Ok(Some(listing.id)),
            Ok(_) => Ok(None),
            Err(QueueError::NoSuchQueue) if is_deleting => Ok(None),
            Err(error) => Err(error.into()),
        };
        self.answer(result, shared, cx);
    }

    /// Answers the frame that the connection waits on. With success comes the queue, if it has one.
    pub fn answer(
        &mut self,
        result: Result<Option<QueueId>, Fault>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        match (shared.waiting.take(), result) {
            (Some(Waiting::Attach { place, acceptance, .. }), Ok(queue)) => {
                let session = self.of(place);
                if let Some((consumer, queue)) = session.consumer_mut(place.handle).zip(queue) {
                    consumer.admit(queue);
                }
                session.accept(place.handle, &acceptance, shared, cx);
            }
            (Some(Waiting::Attach { place, refusal, .. }), Err(fault)) => {
                cx.out.bytes().extend_from_slice(&refusal);
                self.of(place).fail(place.handle, &fault, shared, cx);
            }
            (Some(Waiting::Detach { session, answer, .. }), result) => {
                let error = result.as_ref().err().map(Fault::info);
                Detach { error, ..answer }.encode_frame(session, cx.out.bytes());
            }
            (Some(Waiting::Transfer), Err(fault)) => {
                shared.parked.as_mut().expect("it waits for its queue").message = Err(fault);
            }
            (Some(Waiting::Transfer), Ok(_)) | (None, _) => {}
        }
    }

    /// Ends a link from the broker's side, or refuses it if it has not been accepted yet.
    pub fn fail(&mut self, place: Place, fault: Fault, shared: &mut Shared, cx: &mut Context<'_>) {
        if shared.is_attaching(place) {
            self.answer(Err(fault), shared, cx);
        } else {
            self.of(place).fail(place.handle, &fault, shared, cx);
        }
    }

    /// Ends the links on queues and streams that the permit no longer allows. One that still waits
    /// for the engine's answer ends the connection, since that answer would be taken for another's.
    pub fn end_denied_links(
        &mut self,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let readers = shared.readers.denied(cx).into_iter();
        let mut denied: Vec<_> =
            readers.filter_map(|(id, denial)| Some((*shared.reading.get(&id)?, denial))).collect();
        for (place, queue) in self.all.values().flatten().flat_map(|session| session.queues()) {
            denied.extend(
                rights::consume(&cx.pass.permit, queue, cx.catalog).err().map(|it| (place, it)),
            );
        }
        for (place, denial) in denied {
            cx.pass.note(denial, cx.now.instant);
            if shared.is_attaching(place) {
                return Err(Fault::denied());
            }
            self.fail(place, Fault::denied(), shared, cx);
        }
        Ok(())
    }

    pub fn hear_queue(
        &mut self,
        channel: Channel,
        news: ConsumerNews,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        let Some(place) = shared.channels.place(channel) else { return };
        let ConsumerNews::Drained(messages) = news else {
            return self.of(place).fail(place.handle, &Fault::queue_deleted(), shared, cx);
        };
        let session = self.of(place);
        session.consumer_mut(place.handle).into_iter().for_each(|it| it.hear_drained(messages));
        session.review(place.handle, shared, cx);
        session.send_kept(shared, cx);
    }

    /// Serves the consumers that are due, each in turn, for as long as the socket has room.
    pub fn serve_due(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        while socket_has_room(cx)
            && let Some(place) = shared.due.pop_front()
        {
            let Some(session) = self.get_mut(place.session) else { continue };
            session.consumer_mut(place.handle).into_iter().for_each(Consumer::take_turn);
            session.review(place.handle, shared, cx);
            session.send_kept(shared, cx);
        }
    }
}
