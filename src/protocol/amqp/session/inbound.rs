//! The transfers that a session's client sends, and the credit for them.

use super::{Link, Session, unattached};
use crate::buffer::{Slice, Writer};
use crate::codec::amqp::{Condition, Handle, Transfer};
use crate::engine::{Publish, QueueRequest, QueueSpec};
use crate::protocol::amqp::channels::Place;
use crate::protocol::amqp::fault::{Ends, Fault};
use crate::protocol::amqp::publisher::{Envelope, Publisher, Whole};
use crate::protocol::amqp::settlement::SessionId;
use crate::protocol::amqp::shared::{AWAITED, Parked, Shared, Waiting, ask_queue};
use crate::protocol::amqp::terminus::Routed;
use crate::protocol::{Context, Scratch, Step};

impl Session {
    #[inline]
    pub fn transfer<'a>(
        &mut self,
        transfer: &Transfer<'_>,
        payload: Slice<'a>,
        scratch: &'a mut Scratch,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Ends> {
        let (handle, place) = (transfer.handle, self.place(transfer.handle));
        let parked = shared.parked.take();
        if parked.is_none() {
            self.window.received(&mut cx.out);
        }
        let result = match (self.links.get_mut(&handle).ok_or_else(|| unattached(handle))?, parked)
        {
            (Link::Publisher(publisher), None) => {
                let received = publisher.receive(transfer, payload, cx.environment.limits.message);
                owe_credit(publisher, place, shared);
                received.and_then(|received| {
                    let Some((envelope, whole)) = received else { return Ok(Step::Done) };
                    let routed = publisher.publish(envelope, &whole, scratch, cx);
                    match routed {
                        Ok(Routed::To(publish)) => {
                            hand_over(self.id, envelope, Ok(publish), shared)
                        }
                        Ok(Routed::Unmade(queue)) => Ok(park(envelope, whole, queue, shared, cx)),
                        Err(fault) => {
                            shared.report(&fault, cx);
                            hand_over(self.id, envelope, Err(fault), shared)
                        }
                    }
                })
            }
            (Link::Publisher(publisher), Some(Parked { envelope, message })) => {
                let publish = message.and_then(|bytes| {
                    match publisher.publish(envelope, &Whole::Joined(bytes), scratch, cx)? {
                        Routed::To(publish) => Ok(publish),
                        Routed::Unmade(_) => Err(Fault::queue_deleted()),
                    }
                });
                hand_over(self.id, envelope, publish, shared)
            }
            (Link::Consumer(_), _) => {
                Err(Fault::new(Condition::NotAllowed, "a transfer came on a link that receives"))
            }
            (Link::Detached, _) => Ok(Step::Done),
        };
        Ok(result.unwrap_or_else(|fault| {
            self.fail(handle, &fault, shared, cx);
            Step::Done
        }))
    }

    pub fn grant_credit(&mut self, handle: Handle, out: &mut Writer<'_>) {
        if let Some(Link::Publisher(publisher)) = self.links.get_mut(&handle) {
            self.window.write_flow(publisher.grant(), out);
        }
    }
}

/// A settled message has no outcome, so only its link's end can say that it failed.
#[inline]
fn hand_over<'a>(
    session: SessionId,
    envelope: Envelope,
    publish: Result<Publish<'a>, Fault>,
    shared: &mut Shared,
) -> Result<Step<'a>, Fault> {
    if envelope.settled {
        return publish.map(Step::Publish);
    }
    let token = shared.settlements.expect(session, envelope);
    Ok(match publish {
        Ok(publish) => Step::Publish(Publish { ack: Some(token), ..publish }),
        Err(fault) => {
            shared.settlements.decide(token, Err(fault));
            Step::Done
        }
    })
}

/// Holds a message, and all behind it, until its queue is created.
fn park(
    envelope: Envelope,
    whole: Whole<'_>,
    queue: String,
    shared: &mut Shared,
    cx: &mut Context<'_>,
) -> Step<'static> {
    let message = match whole {
        Whole::InFrame(bytes) => bytes.to_shared(),
        Whole::Joined(bytes) => bytes,
    };
    shared.parked = Some(Parked { envelope, message: Ok(message) });
    shared.waiting = Some(Waiting::Transfer);
    ask_queue(AWAITED, queue, QueueRequest::Ensure(QueueSpec::default()), cx);
    Step::Again
}

#[inline]
pub(super) fn owe_credit(publisher: &mut Publisher, place: Place, shared: &mut Shared) {
    if !publisher.owed && publisher.wants_credit() {
        publisher.owed = true;
        shared.owed.push(place);
    }
}
