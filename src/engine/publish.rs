//! The path of a message: to streams, to other cores, and to this core's subscribers.

use std::ops::Range;

use smallvec::SmallVec;

use super::parcel::{Content, Parcel, Purpose};
use super::pressure::{Bottleneck, Publisher};
use super::routing::{Collector, Matches, Subscriber};
use super::stream::record::{self, Collected};
use super::stream::{Incoming, PartitionId, Stream, StreamId};
use super::ticket::{Holder, TicketId};
use super::{ConnectionId, Consumers, Engine, Grant, Outcome, Publish, Refusal, Target};
use crate::batch::{Offset, partition_for_key};
use crate::log::LogId;
use crate::mesh::{Core, Slot};
use crate::message::topic::has_wildcard;
use crate::message::{Delivery, Encodings, Message, MessageId, Origin};
use crate::time::Timestamp;

/// What one delivery counts for in a turn's budget, beside the bytes that it copies.
const DELIVERY_COST: usize = 64;
/// A record buffer that one message has grown past this is not kept.
const LARGEST_KEPT: usize = 1 << 20;

/// Buffers that one message at a time works in.
#[derive(Debug, Default)]
pub(super) struct Workspace {
    pub matches: Matches,
    pub encodings: Encodings,
    records: Records,
}

/// A message as each stream that collects it will store it.
#[derive(Debug, Default)]
struct Records {
    places: Vec<(PartitionId, Timestamp, Range<usize>)>,
    bodies: Vec<u8>,
}

/// A produced record that is being published.
#[derive(Clone, Copy)]
pub(super) struct Forward {
    pub partition: PartitionId,
    pub offset: Offset,
    pub ticket: TicketId,
    /// `false` for a record from before the last start, which only streams may still lack.
    pub is_live: bool,
}

impl Engine {
    pub(super) fn with_workspace<R>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Workspace) -> R,
    ) -> R {
        let mut workspace = self.workspace.take().expect("publishing does not nest");
        let result = work(self, &mut workspace);
        self.workspace = Some(workspace);
        result
    }

    /// Publishes what a connection sent. Returns the outcome if it is known at once; otherwise it
    /// comes as an event, if the publish has an `ack`.
    #[inline]
    pub fn publish(
        &mut self,
        publish: &Publish<'_>,
        (connection, client, origin): (ConnectionId, &str, Origin),
        consumers: &mut impl Consumers,
    ) -> Option<Outcome> {
        self.counters.received[origin as usize] += 1;
        self.next_id.sequence += 1;
        let stream;
        let (topic, addressed) = match publish.target {
            Target::Topic(topic) => (topic, None),
            Target::Stream(name) => {
                stream = self.catalog.by_name(name).cloned();
                let Some(stream) = &stream else { return Some(self.refuse(Refusal::NoSuchStream)) };
                (&stream.topics.home[..], Some(&**stream))
            }
        };
        let Publish { payload, qos, retain, native, .. } = *publish;
        let (id, received): (MessageId, _) = (self.next_id, self.now.wall);
        let message = Message {
            topic,
            payload,
            qos,
            retain,
            id,
            received,
            publisher: client,
            origin,
            native,
        };
        let from = Publisher::Connection(connection);
        let is_retained =
            retain && addressed.is_none_or(|stream| !stream.topics.filters.is_empty());

        self.with_workspace(|engine, Workspace { matches, encodings, records }| {
            engine.routes.find(topic, matches);
            if let Some(stream) = addressed {
                address(stream, matches);
            }
            let mut delivery = Delivery::new(&message, engine.describe, encodings);
            let mut outcome =
                Some(if matches.is_live() { Outcome::Accepted } else { Outcome::NoMatch });
            if is_retained || !matches.collectors.is_empty() {
                let keeper = is_retained.then(|| engine.placement.owner(Slot::of_name(topic)));
                let refusal = engine.make_records(&delivery, &matches.collectors, records);
                if let Some(refusal) =
                    refusal.or_else(|| engine.refusal_to_retain(&message, keeper?))
                {
                    return Some(engine.refuse(refusal));
                }
                let ticket = publish
                    .ack
                    .map(|token| engine.issue_ticket(Holder::Connection(connection, token)));
                engine.send_records(records, from, ticket, None);
                if let Some(keeper) = keeper {
                    engine.send_retained(&message, keeper, from, ticket);
                }
                ticket.into_iter().for_each(|ticket| engine.settle_ticket(ticket, true));
                outcome = None;
            }
            engine.fan_out(&mut delivery, matches, from, consumers);
            outcome
        })
    }

    /// Publishes a record that its stream has acknowledged already, so nothing may refuse it.
    pub(super) fn forward(
        &mut self,
        message: &Message<'_>,
        forward: Forward,
        consumers: &mut impl Consumers,
    ) {
        let from = Publisher::Partition(forward.partition);
        self.with_workspace(|engine, Workspace { matches, encodings, records }| {
            engine.routes.find(message.topic, matches);
            matches.collectors.retain(|collector| collector.stream != forward.partition.stream);
            let mut delivery = Delivery::new(message, engine.describe, encodings);
            engine.make_records(&delivery, &matches.collectors, records);
            let source = (forward.partition, forward.offset);
            engine.send_records(records, from, Some(forward.ticket), Some(source));
            if forward.is_live {
                engine.fan_out(&mut delivery, matches, from, consumers);
            }
        });
    }

    /// Goes on with a parcel until `work` reaches `budget`. Returns whether it is finished.
    pub(super) fn unpack(
        &mut self,
        sender: Core,
        parcel: &mut Parcel,
        budget: usize,
        consumers: &mut impl Consumers,
    ) -> bool {
        let mut handled = 0;
        self.with_workspace(|engine, Workspace { matches, encodings, .. }| {
            let mut contents = parcel.contents();
            while engine.work < budget
                && let Some((from, content)) = contents.next()
            {
                handled += 1;
                match content {
                    Content::Record(incoming) => engine.collect(&incoming, (sender, from)),
                    Content::Message(message, Purpose::Retain(ticket)) => {
                        engine.retain(&message, ticket, (sender, from))
                    }
                    Content::Message(message, Purpose::Deliver) => {
                        engine.routes.find(message.topic, matches);
                        let mut delivery = Delivery::new(&message, engine.describe, encodings);
                        engine.deliver(
                            &mut delivery,
                            &matches.subscriptions,
                            (sender, from),
                            consumers,
                        );
                    }
                }
            }
        });
        parcel.advance(handled)
    }

    fn refuse(&mut self, refusal: Refusal) -> Outcome {
        self.counters.refused += 1;
        Outcome::Refused(refusal)
    }

    /// Encodes a record for each stream. Returns a reason for which one of them would refuse it.
    fn make_records(
        &self,
        delivery: &Delivery<'_>,
        collectors: &[Collector],
        records: &mut Records,
    ) -> Option<Refusal> {
        records.places.clear();
        records.bodies.clear();
        records.bodies.shrink_to(LARGEST_KEPT);
        let (topic, mut refusal) = (delivery.message.topic, None);
        for collector in collectors {
            let stream = self.catalog.by_id(collector.stream).expect("a routed stream is in use");
            let filter = stream.topics.filters.get(collector.filter);
            let names_topic =
                topic != stream.topics.home || filter.is_some_and(|f| has_wildcard(&f.pattern));
            let needs_key = names_topic || stream.settings.policy.compaction.is_some();
            let key = (filter
                .and_then(|filter| topic.split('/').nth(filter.key_level?))
                .map(str::as_bytes))
            .or_else(|| delivery.fields().key.as_deref())
            .or(needs_key.then_some(topic.as_bytes()));
            // Without a key the topic still picks the partition, which keeps each publisher's order.
            let index =
                partition_for_key(key.unwrap_or(topic.as_bytes()), stream.definition.partitions);
            let partition = PartitionId { stream: collector.stream, index };

            let start = records.bodies.len();
            let timestamp =
                record::write_body(delivery, Collected { key, names_topic }, &mut records.bodies);
            records.places.push((partition, timestamp, start..records.bodies.len()));
            if records.bodies.len() - start > stream.settings.max_message {
                refusal = Some(Refusal::TooLarge);
            } else if self.unavailable.contains(self.owner_of(partition)) {
                refusal = Some(Refusal::DiskUnavailable);
            } else if self.damaged.contains(&partition) {
                refusal = Some(Refusal::Damaged);
            }
        }
        refusal
    }

    fn send_records(
        &mut self,
        records: &Records,
        from: Publisher,
        ticket: Option<TicketId>,
        source: Option<(PartitionId, Offset)>,
    ) {
        let here = self.placement.here();
        for (partition, timestamp, body) in records.places.iter().cloned() {
            ticket.into_iter().for_each(|ticket| self.await_copy(ticket));
            self.work += DELIVERY_COST + body.len();
            let incoming =
                Incoming { partition, timestamp, body: &records.bodies[body], ticket, source };
            match self.owner_of(partition) {
                owner if owner == here => self.collect(&incoming, (here, from)),
                owner => self.pack(owner, from, &Content::Record(incoming)),
            }
        }
    }

    fn send_retained(
        &mut self,
        message: &Message<'_>,
        owner: Core,
        from: Publisher,
        ticket: Option<TicketId>,
    ) {
        ticket.into_iter().for_each(|ticket| self.await_copy(ticket));
        if owner == self.placement.here() {
            self.retain(message, ticket, (owner, from));
        } else {
            self.catch_ups.has_sent = true;
            self.work += DELIVERY_COST + message.payload.len();
            self.pack(owner, from, &Content::Message(*message, Purpose::Retain(ticket)));
        }
    }

    pub(super) fn owner_of(&self, partition: PartitionId) -> Core {
        self.placement.owner(LogId::from(partition).slot())
    }

    fn pack(&mut self, to: Core, from: Publisher, content: &Content<'_>) {
        if self.post.pack(to, from, content) {
            self.hold(Bottleneck::Mesh(to), (self.placement.here(), from));
        }
    }

    #[inline]
    fn fan_out(
        &mut self,
        delivery: &mut Delivery<'_>,
        matches: &mut Matches,
        from: Publisher,
        consumers: &mut impl Consumers,
    ) {
        while let Some(core) = matches.cores.pop() {
            self.work += DELIVERY_COST;
            self.pack(core, from, &Content::Message(*delivery.message, Purpose::Deliver));
        }
        self.deliver(delivery, &matches.subscriptions, (self.placement.here(), from), consumers);
    }

    #[inline]
    fn deliver(
        &mut self,
        delivery: &mut Delivery<'_>,
        subscriptions: &[(Subscriber, Grant)],
        from: (Core, Publisher),
        consumers: &mut impl Consumers,
    ) {
        let (here, message) = (self.placement.here(), delivery.message);
        for matched in subscriptions.chunk_by(|(a, _), (b, _)| a == b) {
            let subscriber = matched[0].0;
            let applies = |grant: &Grant| {
                !grant.no_local || from != (here, Publisher::Connection(subscriber.connection))
            };
            let several: SmallVec<[Grant; 4]>;
            let grants = match matched {
                [(_, only)] if applies(only) => std::slice::from_ref(only),
                _ => {
                    several = matched.iter().map(|(_, grant)| *grant).filter(applies).collect();
                    &several
                }
            };
            let Some(granted) = grants.iter().map(|grant| grant.qos).max() else { continue };
            let queued = consumers.queued(subscriber);
            if queued >= self.limits.subscriber_queue
                && !self.admits_behind(subscriber, queued, granted.min(message.qos), from)
            {
                continue;
            }
            if consumers.deliver(subscriber, grants, delivery) {
                self.counters.delivered += 1;
                if message.retain {
                    self.catch_ups.supersede(subscriber, message.topic);
                }
            } else {
                self.counters.dropped += 1;
            }
        }
        let copied = if message.payload.is_shared() { 0 } else { message.payload.len() };
        self.work += subscriptions.len() * (DELIVERY_COST + copied);
        self.counters.omitted += delivery.omitted() as u64;
    }
}

/// Makes a stream that a message was sent straight to take it, whatever its filters say.
fn address(stream: &Stream, matches: &mut Matches) {
    let id: StreamId = stream.id();
    if stream.topics.filters.is_empty() {
        *matches = Matches::default();
    }
    matches.collectors.retain(|collector| collector.stream != id);
    matches.collectors.push(Collector { stream: id, filter: usize::MAX });
}
