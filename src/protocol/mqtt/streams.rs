//! Subscriptions to `$stream/NAME` and `$stream/NAME/FILTER`. Each is a reader of its own.

use super::inbound::STREAM_PREFIX;
use super::outbound::{Addressed, Outbound};
use super::receipts::Receipt;
use super::{Session, Violation};
use crate::codec::mqtt::ReasonCode;
use crate::engine::{Grant, Reply, Token};
use crate::message::{Delivery, Message, Numeral, Qos, flat, topic};
use crate::protocol::Context;
use crate::protocol::reader::{Notice, Place, ReadError, ReaderId, Readers, Sink, Start, Taken};

/// More than the properties and header that a record gains on its way to the client.
const OVERHEAD: usize = 128;

#[derive(Debug)]
pub(super) struct StreamSubscription {
    /// As the client gave it.
    filter: Box<str>,
    /// The length of `$stream/NAME`.
    prefix_len: usize,
    grant: Grant,
    /// Its reader is placed, and it has replaced any other with the same filter.
    is_live: bool,
}

impl StreamSubscription {
    fn is_whole_stream(&self) -> bool {
        self.prefix_len == self.filter.len()
    }
}

pub(super) type Streams = Readers<StreamSubscription>;

fn violation(error: ReadError) -> Violation {
    match error {
        ReadError::TooMany => Violation::new(ReasonCode::QuotaExceeded, error),
        _ => Violation::new(ReasonCode::ImplementationSpecificError, error),
    }
}

fn live<'a>(
    streams: &'a mut Streams,
    filter: &str,
) -> Option<(ReaderId, &'a mut StreamSubscription)> {
    streams.consumers().find(|(_, other)| other.is_live && *other.filter == *filter)
}

impl Session {
    /// Returns the reader that SUBACK must wait for. There is none if a subscription is repeated
    /// without `from`, since that one reads on (MQTT-3.8.4-4).
    pub(super) fn subscribe_to_stream(
        &mut self,
        (filter, name): (&str, &str),
        grant: Grant,
        from: Option<&str>,
        cx: &Context<'_>,
    ) -> Result<Option<ReaderId>, Violation> {
        let stream = cx.catalog.by_name(name).ok_or_else(|| {
            Violation(ReasonCode::TopicFilterInvalid, format!("there is no stream named {name:?}"))
        })?;
        let start =
            from.map(|text| Start::parse(text, cx.now.wall)).transpose().map_err(|error| {
                Violation(
                    ReasonCode::ImplementationSpecificError,
                    format!("{}: {error}", flat::FROM),
                )
            })?;
        let streams = self.streams.get_or_insert_default();
        if let (None, Some((_, existing))) = (start, live(streams, filter)) {
            existing.grant = grant;
            return Ok(None);
        }
        let prefix_len = STREAM_PREFIX.len() + name.len();
        let subscription =
            StreamSubscription { filter: filter.into(), prefix_len, grant, is_live: false };
        streams
            .open(stream, start.unwrap_or_default(), subscription, cx)
            .map(Some)
            .map_err(violation)
    }

    /// Returns whether there was such a subscription.
    pub(super) fn unsubscribe_from_stream(&mut self, filter: &str, cx: &mut Context<'_>) -> bool {
        let Some(streams) = &mut self.streams else { return false };
        live(streams, filter).map(|(id, _)| id).map(|id| streams.close(id, cx)).is_some()
    }

    pub(super) fn stream_reply(
        &mut self,
        token: Token,
        reply: Reply,
        cx: &mut Context<'_>,
    ) -> Result<(), Violation> {
        let Some(streams) = &mut self.streams else { return Ok(()) };
        match streams.reply(token, reply, cx) {
            None => Ok(()),
            Some(Notice::Placed(id)) => {
                go_live(streams, id, cx);
                self.reader_answered(id, Ok(()), cx)
            }
            Some(Notice::Failed(id, error)) => self.reader_answered(id, Err(violation(error)), cx),
        }
    }

    #[inline]
    pub(super) fn read_streams(&mut self, cx: &mut Context<'_>) -> Result<(), Violation> {
        let Some(streams) = &mut self.streams else { return Ok(()) };
        let (outbound, client) = (&mut self.outbound, &*self.client);
        let mut sender = Sender { outbound, client, topic: String::new(), written: 0 };
        streams.run(&mut sender, cx).map_err(|(_, error)| violation(error))
    }
}

fn go_live(streams: &mut Streams, id: ReaderId, cx: &mut Context<'_>) {
    let Some((_, new)) = streams.consumers().find(|(other, _)| *other == id) else { return };
    new.is_live = true;
    let filter = new.filter.clone();
    let replaced = (streams.consumers())
        .find(|(other, old)| *other != id && old.is_live && old.filter == filter)
        .map(|(other, _)| other);
    if let Some(replaced) = replaced {
        streams.close(replaced, cx);
    }
}

struct Sender<'a> {
    outbound: &'a mut Outbound,
    client: &'a str,
    /// The topic that the client will see on the message in hand.
    topic: String,
    written: usize,
}

impl Sink<StreamSubscription> for Sender<'_> {
    /// Stays well below the level at which the connection would slow live publishers.
    fn has_room(&self, subscription: &StreamSubscription, cx: &Context<'_>) -> bool {
        subscription.is_live
            && self.outbound.sends_at_once(subscription.grant.qos)
            && cx.unsent + self.written <= cx.environment.limits.subscriber_queue / 4
    }

    fn wants(&mut self, subscription: &StreamSubscription, message: &Message<'_>) -> bool {
        subscription.filter[..subscription.prefix_len].clone_into(&mut self.topic);
        if subscription.grant.no_local && message.publisher == self.client {
            return false;
        } else if subscription.is_whole_stream() {
            return true;
        }
        self.topic.extend(["/", message.topic]);
        topic::overlap(&subscription.filter, &self.topic)
    }

    fn take(
        &mut self,
        subscription: &StreamSubscription,
        place: Place,
        delivery: &Delivery<'_>,
        cx: &mut Context<'_>,
    ) -> Taken {
        let (message, grant) = (delivery.message, subscription.grant);
        let [partition, offset] = [place.partition.into(), place.offset.0].map(Numeral::from);
        let added = [
            (flat::TOPIC, message.topic),
            (flat::PARTITION, partition.as_str()),
            (flat::OFFSET, offset.as_str()),
        ];
        let added = if subscription.is_whole_stream() { &added } else { &added[1..] };
        let is_acknowledged = grant.qos.min(message.qos) != Qos::AtMostOnce;
        let receipt = is_acknowledged.then_some(Receipt::Stream(place));
        let addressed = Addressed { topic: &self.topic, grant, added, receipt };
        if !self.outbound.deliver_addressed(addressed, delivery, cx.now, &mut cx.out) {
            return Taken::Dropped;
        }
        self.written +=
            OVERHEAD + self.topic.len() + message.native.len().max(message.payload.len());
        if is_acknowledged { Taken::Unacknowledged } else { Taken::Settled }
    }
}
