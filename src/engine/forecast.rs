//! Says where a message would go. It takes the real path as far as the first step that would change
//! anything, and no further.

use std::sync::Arc;

use bytes::Bytes;

use super::routing::Recipient;
use super::stream::{PartitionId, Stream, StreamError};
use super::{ConnectionId, Engine, Grant, PartitionRequest, Refusal, Reply, Target};
use crate::auth::Permit;
use crate::config::WhenFull;
use crate::message::topic::{is_reserved, overlap};
use crate::message::{Delivery, Message, Qos};

/// How many destinations of each kind one core names.
pub const MOST_NAMED: usize = 20;

#[derive(Clone, Debug)]
pub struct Probe {
    /// Its topic may be the address of a stream or a queue.
    pub packed: Bytes,
    /// If it is a record: where it would be produced, and its batch.
    pub produced: Option<(PartitionId, Bytes)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Taker {
    Queue,
    /// A durable or shared subscription of an AMQP client's.
    Subscription,
    Shared,
    Session,
    Live,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Sent,
    Queued,
    /// It is at QoS 0 there, and nobody is connected to take it.
    Missed,
    NotSelected,
    Full(WhenFull),
}

#[derive(Debug)]
pub struct Destination {
    pub taker: Taker,
    /// A live subscriber has only its connection here.
    pub name: String,
    pub connection: Option<ConnectionId>,
    /// Those that match, up to [`MOST_NAMED`].
    pub filters: Vec<String>,
    pub qos: Qos,
    pub fate: Fate,
}

/// One core's answer. Only the destinations and their counts differ from core to core.
#[derive(Debug, Default)]
pub struct Forecast {
    /// What its consumers would see.
    pub topic: String,
    pub refusal: Option<String>,
    /// Each with the filter that collects it, or a number past them if it is sent straight there.
    pub streams: Vec<(Arc<Stream>, usize)>,
    pub is_retained: bool,
    pub destinations: Vec<Destination>,
    /// By [`Taker`], with those that are not named.
    pub counts: [usize; 5],
}

impl Engine {
    pub fn forecast(&mut self, Probe { packed, produced }: Probe) -> Forecast {
        let sent = Message::unpack(&packed).expect("it was packed in this process");
        let source = produced.as_ref().and_then(|(id, _)| self.catalog.by_id(id.stream)).cloned();
        let mut forecast = Forecast { topic: sent.topic.into(), ..Forecast::default() };
        let refusal = match Target::of(sent.topic) {
            _ if source.as_ref().is_some_and(|stream| stream.topics.filters.is_empty()) => None,
            Target::Topic(topic) if is_reserved(topic) => Some(Refusal::Reserved),
            Target::Topic(_) => self.forecast_routed(&sent, None, &source, &mut forecast),
            Target::Stream(name) => match self.catalog.by_name(name).cloned() {
                Some(stream) => {
                    let message = Message { topic: &stream.topics.home, ..sent };
                    self.forecast_routed(&message, Some(&stream), &source, &mut forecast)
                }
                None => Some(Refusal::NoSuchStream),
            },
            Target::Queue(topic) => self.forecast_queued(&Message { topic, ..sent }, &mut forecast),
        };
        forecast.refusal = match produced {
            Some((id, batch)) => {
                self.refusal_to_produce(id, batch, sent.qos).map(|it| it.to_string())
            }
            None => refusal.map(|refusal| refusal.to_string()),
        };
        forecast
    }

    fn refusal_to_produce(
        &mut self,
        id: PartitionId,
        batch: Bytes,
        qos: Qos,
    ) -> Option<StreamError> {
        self.streams.inflated = 0;
        match self.admit(id, PartitionRequest::Produce { batch, qos }, &Permit::admin(None)) {
            Err(Some(Reply::Produced(Err(error)))) => Some(error),
            _ if self.damaged.contains(&id) => Some(StreamError::Damaged),
            _ => {
                self.unavailable.contains(self.owner_of(id)).then_some(StreamError::DiskUnavailable)
            }
        }
    }

    fn forecast_queued(
        &mut self,
        message: &Message<'_>,
        forecast: &mut Forecast,
    ) -> Option<Refusal> {
        message.topic.clone_into(&mut forecast.topic);
        if let Some(id) = self.catalog.queues.addressed(message.topic).map(|listing| listing.id) {
            let encodings = &mut Default::default();
            let delivery = Delivery::new(message, self.describe, encodings);
            self.note_destination(Recipient::Queue(id), None, &delivery, forecast);
        }
        self.queue_for(message).err()
    }

    fn forecast_routed(
        &mut self,
        message: &Message<'_>,
        addressed: Option<&Stream>,
        source: &Option<Arc<Stream>>,
        forecast: &mut Forecast,
    ) -> Option<Refusal> {
        message.topic.clone_into(&mut forecast.topic);
        self.with_workspace(|engine, workspace| {
            let source = source.as_ref().map(|stream| stream.id());
            let (admitted, refusal) = engine.route(message, addressed, source, workspace);
            forecast.is_retained = admitted.keeper.is_some();
            forecast.streams.extend(admitted.matches.collectors.iter().filter_map(|collector| {
                Some((engine.catalog.by_id(collector.stream)?.clone(), collector.filter))
            }));
            for matched in admitted.matches.subscriptions.chunk_by(|(a, _), (b, _)| a == b) {
                let granted = matched.iter().map(|(_, Grant { qos, .. })| *qos).max();
                engine.note_destination(matched[0].0, granted, &admitted.delivery, forecast);
            }
            refusal
        })
    }

    /// Nothing is `granted` if the message is sent to a queue's name.
    fn note_destination(
        &self,
        recipient: Recipient,
        granted: Option<Qos>,
        delivery: &Delivery<'_>,
        forecast: &mut Forecast,
    ) {
        let taker = match recipient {
            Recipient::Channel(_) => Some(Taker::Live),
            Recipient::Queue(id) => self.taker_of(id),
        };
        let Some(taker) = taker else { return };
        forecast.counts[taker as usize] += 1;
        if forecast.counts[taker as usize] > MOST_NAMED {
            return;
        }
        let message = delivery.message;
        let qos = granted.unwrap_or(Qos::AtLeastOnce).min(message.qos);
        let (name, connection, mut filters, fate) = match recipient {
            Recipient::Channel(subscriber) => (
                String::new(),
                Some(subscriber.connection),
                self.filters_of(subscriber),
                Fate::Sent,
            ),
            Recipient::Queue(id) => {
                let (name, filters, fate) = self.prospect_in(id, qos, delivery);
                (name, None, filters, fate)
            }
        };
        // Each member of a shared subscription has a grant of its own.
        let qos = if taker == Taker::Shared && fate != Fate::Missed { message.qos } else { qos };
        filters.retain(|it| granted.is_some() && overlap(it, message.topic));
        filters.truncate(MOST_NAMED);
        forecast.destinations.push(Destination { taker, name, connection, filters, qos, fate });
    }
}
