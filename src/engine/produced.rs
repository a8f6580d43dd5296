//! Where a produced record goes beside its own stream, and whether anything there would refuse it.
//!
//! A stream's filters may let a record's topic be `$queue/NAME` or `$stream/NAME`. It then goes where
//! an MQTT publish on that topic would, which is how a Kafka client answers a request.

use super::pressure::Publisher;
use super::publish::{Passage, Workspace};
use super::stream::StreamId;
use super::{Consumers, Engine, Refusal, Target};
use crate::message::Message;

impl Engine {
    /// A queue or stream that is not there refuses nothing: a requester that has gone must not stop
    /// its responder, and the record is in its own stream.
    pub(super) fn refusal_of_record(
        &self,
        message: &Message<'_>,
        source: StreamId,
        workspace: &mut Workspace,
    ) -> Option<Refusal> {
        match Target::of(message.topic) {
            Target::Topic(_) => self.route(message, None, Some(source), workspace).1,
            Target::Stream(name) => {
                let stream = self.catalog.by_name(name)?;
                let message = Message { topic: &stream.topics.home, ..*message };
                self.route(&message, Some(stream), Some(source), workspace).1
            }
            Target::Queue(topic) => (self.queue_for(&Message { topic, ..*message }).err())
                .filter(|refusal| *refusal != Refusal::NoSuchQueue),
        }
    }

    pub(super) fn forward_record(
        &mut self,
        message: &Message<'_>,
        from: Publisher,
        passage: Passage,
        consumers: &mut impl Consumers,
    ) {
        match Target::of(message.topic) {
            Target::Topic(_) => self.forward(message, None, from, passage, consumers),
            Target::Stream(name) => {
                if let Some(stream) = self.catalog.by_name(name).cloned() {
                    let message = Message { topic: &stream.topics.home, ..*message };
                    self.forward(&message, Some(stream.id()), from, passage, consumers);
                }
            }
            Target::Queue(topic) => {
                if let Some(id) = self.catalog.queues.addressed(topic).map(|listing| listing.id) {
                    passage.ticket.into_iter().for_each(|ticket| self.await_copy(ticket));
                    self.send_to_queue(id, &Message { topic, ..*message }, from, passage);
                }
            }
        }
    }
}
