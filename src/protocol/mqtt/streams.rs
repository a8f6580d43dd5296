//! Subscriptions to `$stream/NAME` and `$stream/NAME/FILTER`. Each is a reader of its own, and
//! behind `$share/GROUP/` a member of that consumer group.
//!
//! A stored session keeps only each reader's progress, and reads on from there when it is resumed.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::inbound::STREAM_PREFIX;
use super::outbound::{Addressed, Outbound};
use super::receipts::Receipt;
use super::stored::{UNAWAITED, tell};
use super::subscribe::{SHARE_PREFIX, Source, Wait};
use super::{Session, Violation};
use crate::codec::mqtt::ReasonCode;
use crate::engine::access::rights::Ruling;
use crate::engine::group::GroupError;
use crate::engine::stream::Stream;
use crate::engine::{Grant, Reply, Request, SessionRequest, Token};
use crate::message::{Delivery, Numeral, Origin, Qos, flat, topic};
use crate::protocol::Context;
use crate::protocol::reader::{
    Membership, Notice, Place, Progress, ReadError, ReaderId, Readers, Sink, Start, Taken,
};
use crate::time::{Instant, earliest};

/// More than the properties and header that a record gains on its way to the client.
const OVERHEAD: usize = 128;
const SAVE_PROGRESS_AFTER: Duration = Duration::from_millis(500);

/// What a stored session has of a subscription to a stream. It is on disk.
#[derive(Serialize, Deserialize)]
struct Saved {
    /// Another stream may have the name by the time that it is resumed.
    stream: u128,
    progress: Progress,
}

#[derive(Debug)]
pub(super) struct StreamSubscription {
    /// As the client gave it.
    filter: Box<str>,
    /// Where in it `$stream/NAME` is.
    prefix: Range<usize>,
    grant: Grant,
    stream: u128,
    /// Its reader is placed, and it has replaced any other with the same filter.
    is_live: bool,
}

impl StreamSubscription {
    fn new(filter: &str, group: Option<&str>, stream: &Stream, grant: Grant) -> Self {
        let start = group.map_or(0, |group| SHARE_PREFIX.len() + group.len() + 1);
        let prefix = start..start + STREAM_PREFIX.len() + stream.name().len();
        Self {
            filter: filter.into(),
            prefix,
            grant,
            stream: stream.definition.uuid,
            is_live: false,
        }
    }

    fn is_whole_stream(&self) -> bool {
        self.prefix.end == self.filter.len()
    }

    fn is_member(&self) -> bool {
        self.prefix.start > 0
    }
}

#[derive(Debug, Default)]
pub(super) struct Streams {
    readers: Readers<StreamSubscription>,
    /// When progress that a stored session does not have yet is given to it.
    save_at: Option<Instant>,
}

impl Streams {
    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.readers.deadline(), self.save_at)
    }

    fn live(&mut self, filter: &str) -> Option<(ReaderId, &mut StreamSubscription)> {
        self.readers.consumers().find(|(_, other)| other.is_live && *other.filter == *filter)
    }

    /// A live reader's filter and grant, and what a stored session keeps of it.
    fn saved(&mut self, id: ReaderId) -> Option<(String, Grant, Vec<u8>)> {
        let progress = self.readers.progress(id)?;
        let (_, live) =
            self.readers.consumers().find(|(other, live)| *other == id && live.is_live)?;
        let state = postcard::to_stdvec(&Saved { stream: live.stream, progress }).ok()?;
        Some((live.filter.to_string(), live.grant, state))
    }

    fn keep(&mut self, id: ReaderId, token: Token, cx: &mut Context<'_>) {
        let (name, grant, state) = self.saved(id).expect("the reader is live");
        cx.requests.push((token, Request::Session(SessionRequest::Keep { name, grant, state })));
    }

    fn save(&mut self, cx: &mut Context<'_>) {
        self.save_at = None;
        // A member's progress is its group's.
        let lone = self.readers.consumers().filter(|(_, it)| !it.is_member());
        for id in lone.map(|(id, _)| id).collect::<Vec<_>>() {
            if let Some((name, _, state)) = self.saved(id) {
                tell(SessionRequest::Update { name, state }, cx);
            }
        }
    }
}

fn membership<'a>(group: Option<&'a str>, client: &'a str) -> Option<Membership<'a>> {
    group.map(|group| Membership { group, protocol: Origin::Mqtt, client })
}

fn violation(error: ReadError) -> Violation {
    match error {
        ReadError::TooMany | ReadError::Group(GroupError::Full(_)) => {
            Violation::new(ReasonCode::QuotaExceeded, error)
        }
        _ if error.is_denial() => Violation::new(ReasonCode::NotAuthorized, error),
        _ => Violation::new(ReasonCode::ImplementationSpecificError, error),
    }
}

impl Session {
    /// Returns what SUBACK must wait for. A subscription that is repeated without `from` reads on (MQTT-3.8.4-4).
    pub(super) fn subscribe_to_stream(
        &mut self,
        (filter, name, group): (&str, &str, Option<&str>),
        grant: Grant,
        from: Option<&str>,
        token: Token,
        cx: &mut Context<'_>,
    ) -> Result<Option<Wait>, Violation> {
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
        // A member that was resumed may still wait for its group, and is then replaced.
        let placed = streams
            .live(filter)
            .map(|(id, _)| id)
            .filter(|id| streams.readers.progress(*id).is_some());
        if let Some(id) = placed.filter(|_| start.is_none() || group.is_some()) {
            streams.live(filter).into_iter().for_each(|(_, existing)| existing.grant = grant);
            return Ok(self
                .is_stored
                .then(|| streams.keep(id, token, cx))
                .map(|()| Wait::Request(token)));
        }
        let subscription = StreamSubscription::new(filter, group, stream, grant);
        let start = start.unwrap_or_default();
        let reader = match membership(group, &self.client) {
            Some(who) => streams.readers.join(stream, start, who, subscription, cx),
            None => streams.readers.open(stream, start, subscription, cx),
        };
        reader.map(|id| Some(Wait::Reader(id))).map_err(violation)
    }

    /// A subscription whose stream has gone is forgotten.
    pub(super) fn resume_stream(
        &mut self,
        filter: String,
        grant: Grant,
        state: &[u8],
        cx: &mut Context<'_>,
    ) {
        let mut resume = || {
            let Ok(Source::Stream { name, group }) = Source::parse(&filter) else { return None };
            let saved: Saved = postcard::from_bytes(state).ok()?;
            let stream =
                cx.catalog.by_name(name).filter(|stream| stream.definition.uuid == saved.stream)?;
            let subscription = StreamSubscription {
                is_live: true,
                ..StreamSubscription::new(&filter, group, stream, grant)
            };
            let readers = &mut self.streams.get_or_insert_default().readers;
            match membership(group, &self.client) {
                Some(who) => readers.rejoin(stream, &saved.progress, who, subscription, cx).ok(),
                None => readers.resume(stream, &saved.progress, subscription, cx).ok(),
            }
        };
        if resume().is_none() {
            cx.requests.push((UNAWAITED, Request::Session(SessionRequest::Forget(filter))));
        }
    }

    /// Returns the reason for UNSUBACK, and what that must wait for.
    pub(super) fn unsubscribe_from_stream(
        &mut self,
        filter: &str,
        token: Token,
        cx: &mut Context<'_>,
    ) -> (ReasonCode, Option<Wait>) {
        // The acknowledgements that came just before count in a member's last commit.
        self.return_receipts(false, cx);
        let live = self.streams.as_mut().and_then(|streams| streams.live(filter));
        let Some((id, is_member)) = live.map(|(id, live)| (id, live.is_member())) else {
            return (ReasonCode::NoSubscriptionExisted, None);
        };
        self.streams.iter_mut().for_each(|streams| streams.readers.close(id, cx));
        if self.is_stored {
            cx.requests.push((token, Request::Session(SessionRequest::Forget(filter.to_owned()))));
        }
        let wait = match (is_member, self.is_stored) {
            (true, true) => Some(Wait::Both(id, token)),
            (true, false) => Some(Wait::Reader(id)),
            (false, is_stored) => is_stored.then_some(Wait::Request(token)),
        };
        (ReasonCode::Success, wait)
    }

    pub(super) fn stream_reply(
        &mut self,
        token: Token,
        reply: Reply,
        cx: &mut Context<'_>,
    ) -> Result<(), Violation> {
        let Some(streams) = &mut self.streams else { return Ok(()) };
        match streams.readers.reply(token, reply, cx) {
            None => Ok(()),
            Some(Notice::Placed(id)) => {
                go_live(&mut streams.readers, id, cx);
                match self.is_stored.then(|| self.await_request_instead(id)).flatten() {
                    Some(token) => {
                        self.streams.iter_mut().for_each(|streams| streams.keep(id, token, cx))
                    }
                    None => self.reader_answered(id, Ok(()), cx)?,
                }
                Ok(())
            }
            Some(Notice::Left(id)) => self.reader_answered(id, Ok(()), cx),
            Some(Notice::Failed(id, error)) => self.reader_answered(id, Err(violation(error)), cx),
        }
    }

    #[inline]
    pub(super) fn read_streams(&mut self, cx: &mut Context<'_>) -> Result<(), Violation> {
        let Some(streams) = &mut self.streams else { return Ok(()) };
        let (outbound, client) = (&mut self.outbound, &*self.client);
        let mut sender = Sender { outbound, client, topic: String::new(), written: 0 };
        let result = streams.readers.run(&mut sender, cx).map_err(|(_, error)| violation(error));
        // Any record that was looked at has left its topic there.
        if self.is_stored && !sender.topic.is_empty() {
            streams.save_at.get_or_insert(cx.now.instant + SAVE_PROGRESS_AFTER);
        }
        result
    }

    pub(super) fn review_streams(&self, cx: &Context<'_>) -> Ruling {
        let denied = self.streams.as_ref().and_then(|streams| streams.readers.denied(cx).pop());
        denied.map_or(Ok(()), |(_, denial)| Err(denial))
    }

    pub(super) fn finish_record(&mut self, place: Place, cx: &Context<'_>) {
        let Some(streams) = &mut self.streams else { return };
        streams.readers.finish(place);
        if self.is_stored {
            streams.save_at.get_or_insert(cx.now.instant + SAVE_PROGRESS_AFTER);
        }
    }

    #[inline]
    pub(super) fn save_progress_if_due(&mut self, cx: &mut Context<'_>) {
        let is_due =
            |streams: &&mut Box<Streams>| streams.save_at.is_some_and(|due| due <= cx.now.instant);
        if let Some(streams) = self.streams.as_mut().filter(is_due) {
            streams.save(cx);
        }
    }

    pub(super) fn close_streams(&mut self, cx: &mut Context<'_>) {
        if let Some(mut streams) = self.streams.take() {
            if streams.save_at.is_some() {
                streams.save(cx);
            }
            streams.readers.close_all(cx);
        }
    }
}

fn go_live(streams: &mut Readers<StreamSubscription>, id: ReaderId, cx: &mut Context<'_>) {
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

    fn wants(&mut self, subscription: &StreamSubscription, delivery: &Delivery<'_>) -> bool {
        let message = delivery.message;
        subscription.filter[subscription.prefix.clone()].clone_into(&mut self.topic);
        if subscription.grant.no_local && message.publisher == self.client {
            return false;
        } else if subscription.is_whole_stream() {
            return true;
        }
        self.topic.extend(["/", message.topic]);
        topic::overlap(&subscription.filter[subscription.prefix.start..], &self.topic)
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
