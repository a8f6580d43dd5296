//! The path of a message on its publisher's core: it is admitted or refused as a whole, and then
//! sent to streams, to the owner of its retained value, and to every core that wants it.

use std::ops::Range;

use super::delivery::DELIVERY_COST;
use super::forwarding::{Forwarder, Numbered, Use};
use super::parcel::{Content, Parcel, Purpose};
use super::pressure::{Bottleneck, Publisher};
use super::relay::{Address, Sender};
use super::routing::{Collector, Matches, Recipient};
use super::stream::record;
use super::stream::{Incoming, PartitionId, Stream, StreamId};
use super::ticket::{Holder, TicketId};
use super::{ConnectionId, Consumers, Engine, Grant, Outcome, Publish, Refusal, Target, Will};
use crate::log::LogId;
use crate::mesh::{Core, Slot};
use crate::message::{Delivery, Encodings, Message, Origin, Qos};
use crate::time::Timestamp;

/// A record buffer that one message has grown past this is not kept.
const LARGEST_KEPT: usize = 1 << 20;

/// Buffers that one message at a time works in.
#[derive(Debug, Default)]
pub(super) struct Workspace {
    pub matches: Matches,
    pub encodings: Encodings,
    /// The subscriptions that take a run's messages one by one.
    pub singly: Vec<(Recipient, Grant)>,
    records: Records,
}

/// A message as each stream that collects it will store it.
#[derive(Debug, Default)]
struct Records {
    places: Vec<(PartitionId, Timestamp, Range<usize>)>,
    bodies: Vec<u8>,
}

/// A message, and where it goes.
pub(super) struct Admitted<'w, 'm> {
    pub delivery: Delivery<'m>,
    pub matches: &'w Matches,
    records: &'w Records,
    /// The stream that it was sent straight to, and the core that retains it.
    stream: Option<StreamId>,
    pub keeper: Option<Core>,
    /// Some destination writes it to disk.
    is_durable: bool,
}

/// What goes with a message to each of its destinations.
#[derive(Clone, Copy, Debug)]
pub(super) struct Passage {
    /// Set if somebody waits until the destination has it on disk.
    pub ticket: Option<TicketId>,
    /// Set if it is forwarded, and so may come again after a crash.
    pub numbered: Option<Numbered>,
    /// `false` for a message from before the last start, which only disks may still lack.
    pub is_live: bool,
}

impl Passage {
    pub const PLAIN: Self = Self { ticket: None, numbered: None, is_live: true };
}

impl Engine {
    #[inline]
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
        // This core's own disk must take it, wherever it goes from there.
        if publish.once.is_some() && !self.store.is_available() {
            return Some(Outcome::Refused(self.refuse(Refusal::DiskUnavailable)));
        }
        if let Target::Queue(_) = publish.target {
            return self.publish_to_queue(publish, connection, (client, origin));
        }
        let from = Publisher::Connection(connection);
        self.admit_publish(publish, (client, origin), |engine, mut admitted| {
            let Admitted { delivery, matches, is_durable, .. } = &admitted;
            let outcome =
                if *is_durable || matches.is_live() { Outcome::Accepted } else { Outcome::NoMatch };
            if let Some(packet) = publish.once
                && let Some(session) = engine.sessions.stored(connection)
            {
                engine.store_unreleased(session, packet);
                let sender =
                    Sender::Publisher(connection, publish.ack.map(|token| (token, outcome)));
                engine.relay_admitted(delivery.message, admitted.stream, sender);
                return None;
            } else if !*is_durable {
                engine.fan_out(
                    &mut admitted.delivery,
                    admitted.matches,
                    from,
                    Passage::PLAIN,
                    consumers,
                );
                return Some(outcome);
            }
            let ticket = publish
                .ack
                .map(|token| engine.issue_ticket(Holder::Connection(connection, token, 1)));
            engine.dispatch(&mut admitted, from, Passage { ticket, ..Passage::PLAIN }, consumers);
            ticket.into_iter().for_each(|ticket| engine.settle_ticket(ticket, true));
            None
        })
        .unwrap_or_else(|refusal| Some(Outcome::Refused(refusal)))
    }

    /// Publishes a stored session's will, in one step with its removal.
    pub(super) fn publish_will(&mut self, will: &Will, client: &str) {
        let publish = Publish {
            target: Target::new(will.target_kind, &will.target),
            payload: will.payload[..].into(),
            qos: will.qos,
            retain: will.retain,
            native: &will.native,
            ack: None,
            once: None,
        };
        self.counters.received[Origin::Mqtt as usize] += 1;
        let result = match publish.target {
            Target::Queue(_) => (self.admit_to_queue(&publish, (client, Origin::Mqtt)))
                .map(|(_, message)| self.relay_to_queue(&message, Sender::Nobody)),
            _ => self.admit_publish(&publish, (client, Origin::Mqtt), |engine, admitted| {
                engine.relay_admitted(admitted.delivery.message, admitted.stream, Sender::Nobody);
            }),
        };
        if let Err(refusal) = result {
            tracing::warn!(client, "a will is not published: {refusal}");
        }
    }

    fn relay_admitted(&mut self, message: &Message<'_>, stream: Option<StreamId>, sender: Sender) {
        self.relay(Address::Routed(stream), message.packed(), sender);
    }

    /// Gives a publish its id and its time.
    #[inline]
    pub(super) fn message_of<'a>(
        &mut self,
        publish: &Publish<'a>,
        topic: &'a str,
        (publisher, origin): (&'a str, Origin),
    ) -> Message<'a> {
        self.next_id.sequence += 1;
        let (id, received) = (self.next_id, self.now.wall);
        let Publish { payload, qos, retain, native, .. } = *publish;
        Message { topic, payload, qos, retain, id, received, publisher, origin, native }
    }

    /// Makes a message of a publish, and calls `then` unless some destination would refuse it.
    #[inline]
    fn admit_publish<R>(
        &mut self,
        publish: &Publish<'_>,
        publisher: (&str, Origin),
        then: impl FnOnce(&mut Self, Admitted<'_, '_>) -> R,
    ) -> Result<R, Refusal> {
        let stream = match publish.target {
            Target::Topic(_) | Target::Queue(_) => None,
            Target::Stream(name) => {
                let stream = self.catalog.by_name(name).cloned();
                Some(stream.ok_or_else(|| self.refuse(Refusal::NoSuchStream))?)
            }
        };
        let topic = stream.as_ref().map_or(publish.target.split().1, |stream| &stream.topics.home);
        let large = self.payloads.track(publish.payload);
        let payload = large.as_ref().map_or(publish.payload, Into::into);
        let message = Message { payload, ..self.message_of(publish, topic, publisher) };
        self.with_workspace(|engine, workspace| {
            match engine.route(&message, stream.as_deref(), None, workspace) {
                (_, Some(refusal)) => Err(engine.refuse(refusal)),
                (admitted, None) => Ok(then(engine, admitted)),
            }
        })
    }

    /// Finds a message's destinations, and a reason for which one of them would refuse it. A record
    /// is not for the stream that it was produced to.
    #[inline]
    pub(super) fn route<'w, 'm>(
        &self,
        message: &'m Message<'m>,
        addressed: Option<&Stream>,
        produced_to: Option<StreamId>,
        workspace: &'w mut Workspace,
    ) -> (Admitted<'w, 'm>, Option<Refusal>)
    where
        'w: 'm,
    {
        let matches = &mut workspace.matches;
        self.routes.find(message.topic, matches);
        addressed.into_iter().for_each(|stream| address(stream, matches));
        if let Some(source) = produced_to {
            matches.collectors.retain(|collector| collector.stream != source);
        }
        self.admit_routed(message, addressed, workspace)
    }

    /// The same, once the workspace has the destinations.
    #[inline]
    pub(super) fn admit_routed<'w: 'm, 'm>(
        &self,
        message: &'m Message<'m>,
        addressed: Option<&Stream>,
        Workspace { matches, encodings, records, .. }: &'w mut Workspace,
    ) -> (Admitted<'w, 'm>, Option<Refusal>) {
        let is_retained =
            message.retain && addressed.is_none_or(|stream| !stream.topics.filters.is_empty());
        let keeper = is_retained.then(|| self.placement.owner(Slot::of_name(message.topic)));
        let is_queued = matches.is_queued(message.qos);
        let is_durable = is_retained || is_queued || !matches.collectors.is_empty();

        let delivery = Delivery::new(message, self.describe, encodings);
        records.places.clear();
        let refusal = is_durable.then(|| {
            (self.make_records(&delivery, &matches.collectors, records))
                .or_else(|| self.refusal_to_retain(message, keeper?))
                .or_else(|| is_queued.then(|| self.refusal_to_queue(matches))?)
        });
        let stream = addressed.map(Stream::id);
        (Admitted { delivery, matches, records, stream, keeper, is_durable }, refusal.flatten())
    }

    fn refusal_to_queue(&self, matches: &Matches) -> Option<Refusal> {
        let mut keepers = matches.keeping_cores;
        keepers.set(self.placement.here(), matches.is_kept_here);
        if matches.is_refused {
            Some(Refusal::QueueFull)
        } else if keepers.meets(&self.unavailable) {
            Some(Refusal::DiskUnavailable)
        } else {
            keepers.meets(&self.damaged_spools).then_some(Refusal::Damaged)
        }
    }

    /// Publishes a message that has been acknowledged already, so nothing may refuse it.
    pub(super) fn forward(
        &mut self,
        message: &Message<'_>,
        addressed: Option<StreamId>,
        from: Publisher,
        passage: Passage,
        consumers: &mut impl Consumers,
    ) {
        let large = self.payloads.track(message.payload);
        let message =
            &Message { payload: large.as_ref().map_or(message.payload, Into::into), ..*message };
        let stream = addressed.map(|id| self.catalog.by_id(id).cloned());
        let produced_to = match passage.numbered.map(|numbered| numbered.by) {
            _ if matches!(stream, Some(None)) => return,
            Some(Forwarder::Partition(partition)) => Some(partition.stream),
            _ => None,
        };
        self.with_workspace(|engine, workspace| {
            let stream = stream.flatten();
            let (mut admitted, _) =
                engine.route(message, stream.as_deref(), produced_to, workspace);
            engine.dispatch(&mut admitted, from, passage, consumers);
        });
    }

    pub(super) fn dispatch(
        &mut self,
        admitted: &mut Admitted<'_, '_>,
        from: Publisher,
        passage: Passage,
        consumers: &mut impl Consumers,
    ) {
        self.send_records(admitted.records, from, passage);
        if let Some(keeper) = admitted.keeper {
            self.send_retained(admitted.delivery.message, keeper, from, passage);
        }
        self.fan_out(&mut admitted.delivery, admitted.matches, from, passage, consumers);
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
        let mut begun = parcel.begun;
        self.with_workspace(|engine, workspace| {
            let mut contents = parcel.contents();
            while engine.work < budget
                && let Some((from, content)) = contents.next()
            {
                match content {
                    Content::Run(run) => {
                        let count = run.count();
                        engine.routes.find(run.topic, &mut workspace.matches);
                        workspace.matches.cores = Default::default();
                        while begun < count && engine.work < budget {
                            let mut rest = run;
                            rest.skip(begun);
                            engine.spread_run(
                                &mut rest,
                                (sender, from),
                                budget - engine.work,
                                workspace,
                                consumers,
                            );
                            begun += rest.count();
                        }
                        if begun < count {
                            return;
                        }
                        begun = 0;
                    }
                    Content::Record(incoming) => engine.collect(&incoming, (sender, from)),
                    Content::Message(message, Purpose::Retain(passage)) => {
                        engine.keep_retained(&message, (sender, from), passage);
                    }
                    Content::Message(message, Purpose::Enqueue(id, passage)) => {
                        engine.take_addressed(id, &message, (sender, from), passage);
                    }
                    Content::Message(message, Purpose::Deliver(passage)) => {
                        let Workspace { matches, encodings, .. } = workspace;
                        engine.routes.find(message.topic, matches);
                        let mut delivery = Delivery::new(&message, engine.describe, encodings);
                        let (recipients, from) = (&matches.subscriptions, (sender, from));
                        engine.deliver(&mut delivery, recipients, from, passage, consumers);
                    }
                }
                handled += 1;
            }
        });
        parcel.begun = begun;
        parcel.advance(handled)
    }

    pub(super) fn refuse(&mut self, refusal: Refusal) -> Refusal {
        self.counters.refused.add(refusal.name(), 1);
        refusal
    }

    /// Encodes a record for each stream. Returns a reason for which one of them would refuse it.
    fn make_records(
        &self,
        delivery: &Delivery<'_>,
        collectors: &[Collector],
        records: &mut Records,
    ) -> Option<Refusal> {
        records.bodies.clear();
        records.bodies.shrink_to(LARGEST_KEPT);
        let mut refusal = None;
        for collector in collectors {
            let stream = self.catalog.by_id(collector.stream).expect("a routed stream is in use");
            let (collected, partition) = record::place(delivery, stream, collector.filter);
            let start = records.bodies.len();
            let timestamp = record::write_body(delivery, collected, &mut records.bodies);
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
        Passage { ticket, numbered: source, .. }: Passage,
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
        passage: Passage,
    ) {
        passage.ticket.into_iter().for_each(|ticket| self.await_copy(ticket));
        if owner == self.placement.here() {
            self.keep_retained(message, (owner, from), passage);
        } else {
            self.catch_ups.has_sent = true;
            self.work += DELIVERY_COST + message.payload.len();
            self.pack(owner, from, &Content::Message(*message, Purpose::Retain(passage)));
        }
    }

    fn keep_retained(&mut self, message: &Message<'_>, from: (Core, Publisher), passage: Passage) {
        self.marks.begin_message();
        let slot = Slot::of_name(message.topic);
        if passage.numbered.is_none_or(|numbered| self.marks.admit(slot, Use::Retained, numbered)) {
            self.retain(message, from);
        }
        if let Some(ticket) = passage.ticket {
            self.settle_once_synced((from.0, ticket), passage.numbered.is_some());
        }
    }

    pub(super) fn owner_of(&self, partition: PartitionId) -> Core {
        self.placement.owner(LogId::from(partition).slot())
    }

    pub(super) fn pack(&mut self, to: Core, from: Publisher, content: &Content<'_>) {
        if self.post.pack(to, from, content) {
            self.hold(Bottleneck::Mesh(to), (self.placement.here(), from));
        }
    }

    #[inline]
    fn fan_out(
        &mut self,
        delivery: &mut Delivery<'_>,
        matches: &Matches,
        from: Publisher,
        passage: Passage,
        consumers: &mut impl Consumers,
    ) {
        // A record is acknowledged, whatever QoS its header gives it, and a named queue keeps every one.
        let may_be_kept = delivery.message.qos > Qos::AtMostOnce || passage.numbered.is_some();
        // Only a core that may write it to disk is waited for.
        let passage_to = |engine: &mut Self, is_keeper: bool| {
            let ticket = passage.ticket.filter(|_| is_keeper && may_be_kept);
            Passage { ticket: ticket.inspect(|ticket| engine.await_copy(*ticket)), ..passage }
        };
        for core in matches.cores.iter() {
            let passage = passage_to(self, matches.keeping_cores.contains(core));
            if passage.is_live || passage.ticket.is_some() {
                self.work += DELIVERY_COST;
                self.pack(
                    core,
                    from,
                    &Content::Message(*delivery.message, Purpose::Deliver(passage)),
                );
            }
        }
        let (from, passage) =
            ((self.placement.here(), from), passage_to(self, matches.is_kept_here));
        self.deliver(delivery, &matches.subscriptions, from, passage, consumers);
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
