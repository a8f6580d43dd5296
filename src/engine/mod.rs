//! What the broker does with a message, in no wire protocol's terms.
//!
//! Each core has one [`Engine`]. It takes publishes and [`Request`]s from that core's connections
//! and [`Note`]s from other engines, and gives [`Event`]s, notes and file operations. The modules
//! here each add the methods of one concern to it.

pub mod access;
mod barrier;
mod counters;
mod deferred;
mod delivery;
pub mod evidence;
pub mod forecast;
mod forwarding;
pub mod group;
mod note;
mod parcel;
mod post;
mod pressure;
mod produced;
mod publish;
mod queue;
mod relay;
mod request;
mod retained;
pub mod routing;
mod runs;
mod session;
pub mod spool;
mod startup;
pub mod stream;
mod ticket;
mod txn;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

pub use counters::{Counters, Loss, Reasons};
pub use note::Note;
pub use request::*;

use slab::Slab;

use self::pressure::Bottleneck;
use self::queue::Word;
use self::routing::{Recipient, Routes, Subscriber, Subscriptions};
use self::stream::{Catalog, PartitionId, Streams};
use crate::auth::{Declared, Denial, Permit, Policy};
use crate::buffer::Meter;
use crate::config::{Limits, SyncMode};
use crate::log::{StorageError, Store};
use crate::mesh::{Core, CoreSet, Placement, Slot};
use crate::message::{Delivery, Describe, Expiry, Manner, MessageId, Run};
use crate::time::{Instant, Now};

/// The connections of one core, as fan-out sees them.
pub trait Consumers {
    /// Whether the access list lets the subscriber have a message on `topic`.
    fn may_receive(&self, subscriber: Subscriber, topic: &str) -> bool;

    /// Bytes that wait to go to the subscriber. Zero if it is gone.
    fn queued(&self, subscriber: Subscriber) -> usize;

    /// Returns `false` if the subscriber cannot take the message.
    fn deliver(
        &mut self,
        subscriber: Subscriber,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
    ) -> bool;

    /// How the subscriber would take a run.
    fn manner(&self, subscriber: Subscriber, grant: Grant, run: &Run<'_>) -> Manner;

    /// Gives it the whole run, unless its manner is to take the messages singly.
    fn deliver_run(&mut self, subscriber: Subscriber, grant: Grant, run: &Run<'_>) -> Manner;

    /// As `deliver`, for a message that a queue keeps until the subscriber has finished with it.
    fn deliver_held(
        &mut self,
        subscriber: Subscriber,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        custody: Custody,
    ) -> bool;
}

/// The connection that an event names may have gone since.
#[derive(Debug)]
pub enum Event {
    Reply {
        connection: ConnectionId,
        token: Token,
        reply: Reply,
    },
    /// For `count` publishes, whose tokens count from this one.
    Published {
        connection: ConnectionId,
        token: Token,
        count: u32,
        outcome: Outcome,
    },
    /// One more, or one fewer, of the things that the connection publishes to is behind.
    Hold {
        connection: ConnectionId,
        is_held: bool,
    },
    /// It stayed behind for too long, and its publishers no longer wait for it.
    Slow(ConnectionId),
    /// It must be closed, since a message that it was promised could not be kept for it.
    Overflow(ConnectionId),
    TakenOver(ConnectionId),
    Review(access::Scope),
}

pub struct Engine {
    placement: Placement,
    limits: Limits,
    sync: SyncMode,
    describe: Describe,
    expiry: Expiry,
    payloads: Meter,
    now: Now,
    store: Store,
    catalog: Catalog,
    access: access::Access,
    streams: Streams,
    routes: Routes,
    subscriptions: Subscriptions,
    sessions: session::Sessions,
    queues: queue::Queues,
    spool: spool::Spool,
    relay: relay::Relay,
    marks: forwarding::Marks,
    deferrals: deferred::Deferrals,
    startup: startup::Startup,
    transactions: txn::Transactions,
    groups: group::Groups,
    shelf: retained::Shelf,
    catch_ups: retained::CatchUps,
    inbox: VecDeque<(Core, Note)>,
    post: post::Post,
    barriers: barrier::Barriers,
    pressure: pressure::Pressure,
    tickets: Slab<ticket::Ticket>,
    /// Cores whose disks, and partitions whose files, refuse messages.
    unavailable: CoreSet,
    damaged_spools: CoreSet,
    damaged: BTreeSet<PartitionId>,
    events: VecDeque<Event>,
    workspace: Option<Box<publish::Workspace>>,
    next_id: MessageId,
    producers_made: u32,
    /// A running measure of the effort spent on messages, roughly in bytes copied.
    work: usize,
    counters: Counters,
    is_serving: bool,
}

impl Engine {
    pub fn new(
        mut store: Store,
        placement: Placement,
        (limits, sync, declared): (Limits, SyncMode, Arc<Declared>),
        (describe, expiry, payloads): (Describe, Expiry, Meter),
        now: Now,
    ) -> Result<Self, StorageError> {
        let manifest = *store.manifest();
        let mut catalog = Catalog::default();
        catalog.cluster = uuid::Uuid::from_u128(manifest.cluster);
        catalog.policy = Policy { declared, ..Policy::default() }.into();
        let mut engine = Self {
            sync,
            describe,
            expiry,
            payloads,
            now,
            catalog,
            access: Default::default(),
            streams: Streams::restore(&store)?,
            shelf: retained::Shelf::restore(&store)?,
            catch_ups: retained::CatchUps::new(placement.cores()),
            queues: Default::default(),
            spool: spool::Spool::open(&mut store, placement.share()),
            relay: relay::Relay::restore(&store, placement.share().first_slot())?,
            marks: forwarding::Marks::restore(&store)?,
            deferrals: Default::default(),
            startup: Default::default(),
            transactions: Default::default(),
            groups: Default::default(),
            damaged_spools: CoreSet::default(),
            store,
            routes: Routes::new(manifest.salt),
            subscriptions: Subscriptions::new(manifest.salt),
            sessions: Default::default(),
            inbox: VecDeque::new(),
            post: post::Post::new(placement.cores(), limits.mesh_credit),
            barriers: barrier::Barriers::new(placement.cores()),
            pressure: Default::default(),
            tickets: Slab::new(),
            unavailable: CoreSet::default(),
            damaged: BTreeSet::new(),
            events: VecDeque::new(),
            workspace: Some(Box::default()),
            next_id: MessageId {
                source: manifest.run,
                part: placement.here().0.into(),
                sequence: 0,
            },
            producers_made: 0,
            work: 0,
            counters: Counters::default(),
            is_serving: false,
            placement,
            limits,
        };
        if engine.placement.owns(Slot::FIRST) {
            engine.announce_stored_policy()?;
        }
        engine.announce_shelf();
        engine.announce_spool_damage();
        engine.restore_queues()?;
        engine.restore_groups()?;
        engine.restore_transactions()?;
        engine.begin_startup();
        if engine.placement.owns(Slot::FIRST) {
            engine.announce_stored_streams()?;
        }
        Ok(engine)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    pub fn subscriptions(&self) -> usize {
        self.routes.subscriptions()
    }

    pub fn retained_topics(&self) -> usize {
        self.shelf.len()
    }

    /// How many sessions are stored, and how many of those have no connection.
    pub fn stored_sessions(&self) -> (usize, usize) {
        self.sessions.counts()
    }

    pub fn queued_messages(&self) -> usize {
        self.queues.messages
    }

    /// The bytes of queued messages that are not on disk.
    pub fn queued_in_memory(&self) -> usize {
        self.queues.in_memory
    }

    /// Roughly the memory of all that it keeps, beside messages on their way. What is in the table
    /// mostly has its like in the engine.
    pub fn state_memory(&self) -> usize {
        const SUBSCRIPTION_COST: usize = 400;
        const QUEUE_COST: usize = 1 << 10;
        self.store.table().memory() * 3 / 2
            + self.subscriptions() * SUBSCRIPTION_COST
            + self.catalog.queues.all().len() * QUEUE_COST
    }

    pub fn work(&self) -> usize {
        self.work
    }

    /// Whether every core has recovered. No client may be let in before.
    pub fn is_serving(&self) -> bool {
        self.is_serving
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.now = now;
        self.store.begin_turn(now);
    }

    /// Carries out what a connection asked for in one call. Returns the first thing that it may not do.
    pub fn submit(
        &mut self,
        connection: ConnectionId,
        permit: &Permit,
        requests: impl IntoIterator<Item = (Token, Request)>,
    ) -> Option<Denial> {
        self.streams.inflated = 0;
        for (token, mut request) in requests {
            let caller = Caller { core: self.placement.here(), connection, token };
            match self.gate(permit, &mut request) {
                Ok(()) => self.request(caller, permit, request),
                Err(denial) => self.decline(caller, &request, denial),
            }
        }
        self.access.denial.take()
    }

    fn request(&mut self, caller: Caller, permit: &Permit, request: Request) {
        let Caller { connection, token, .. } = caller;
        match request {
            Request::Open(opening) => self.open_session(caller, *opening, permit),
            Request::Check(check) => self.queue_check(connection, token, check),
            Request::Session(request) => self.serve_session_request(caller, request),
            Request::Join { channel, group, grant, window } => {
                self.join(caller, channel, *group, (grant, window));
            }
            Request::Leave(channel, group) => self.leave(caller, channel, *group),
            Request::Settle(loan, verdict) => self.settle(connection, loan, verdict),
            Request::Queue(asked) => self.ask_queue(caller, asked),
            Request::Credit(channel, queue, credit) => {
                self.tell_as_member(
                    queue,
                    Subscriber { connection, channel },
                    Word::Credit(credit),
                );
            }
            Request::Cancel(channel, queue) => {
                self.tell_as_member(queue, Subscriber { connection, channel }, Word::Cancel);
            }
            Request::Subscribe(channel, filters) => match self.sessions.stored(connection) {
                Some(session) => self.subscribe_session(session, caller, filters),
                None => self.subscribe(Subscriber { connection, channel }, token, filters),
            },
            Request::Unsubscribe(channel, filters) => match self.sessions.stored(connection) {
                Some(session) => self.unsubscribe_session(session, caller, filters),
                None => {
                    let found = self.unsubscribe(Subscriber { connection, channel }, &filters);
                    self.reply(caller, Reply::Unsubscribed(found));
                }
            },
            Request::NewProducer => {
                let id = self.new_producer_id();
                self.reply(caller, Reply::Producer(id));
            }
            Request::Transaction(ref asked) => {
                self.ask(self.placement.owner(Slot::of_name(&asked.0)), caller, request);
            }
            Request::Group(ref asked) => {
                self.ask(self.placement.owner(Slot::of_name(&asked.0)), caller, request);
            }
            Request::ListTransactions(core) | Request::ListGroups(core) => {
                self.ask(core, caller, request)
            }
            Request::CreateStream(_) | Request::ChangeStream(_) | Request::Access(_) => {
                self.ask(self.placement.owner(Slot::FIRST), caller, request)
            }
            Request::Partition(partition, request) => {
                match self.admit(partition, request, permit) {
                    Ok(request) => self.ask(
                        self.owner_of(partition),
                        caller,
                        Request::Partition(partition, request),
                    ),
                    Err(reply) => reply.into_iter().for_each(|reply| self.reply(caller, reply)),
                }
            }
        }
    }

    fn ask(&mut self, owner: Core, caller: Caller, request: Request) {
        let Caller { connection, token, .. } = caller;
        match request {
            _ if owner != self.placement.here() => {
                self.post.send(owner, Note::Request { connection, token, request });
            }
            Request::Access(asked) => self.serve_access(caller, asked),
            Request::CreateStream(new) => self.create_stream(caller, *new),
            Request::ChangeStream(change) => self.change_stream(caller, *change),
            Request::Transaction(asked) => self.serve_transaction(asked.0, caller, asked.1),
            Request::ListTransactions(_) => self.list_transactions(caller),
            Request::Group(asked) => self.serve_group(asked.0, caller, asked.1),
            Request::ListGroups(_) => self.list_groups(caller),
            Request::Partition(partition, request) => {
                self.serve_partition(partition, caller, request)
            }
            _ => unreachable!("only requests about owned state are passed on"),
        }
    }

    fn reply(&mut self, Caller { core, connection, token }: Caller, reply: Reply) {
        if core == self.placement.here() {
            self.events.push_back(Event::Reply { connection, token, reply });
        } else {
            self.post.send(core, Note::Reply { connection, token, reply });
        }
    }

    fn tell_others(&mut self, note: impl Fn() -> Note) {
        self.placement.others().for_each(|core| self.post.send(core, note()));
    }

    pub fn disconnect(&mut self, connection: ConnectionId, client: &str) {
        self.leave_all(connection);
        self.release_session(connection, client);
        self.catch_ups.cancel_all(Recipient::all_of(connection));
        self.unsubscribe_all(connection);
        self.pardon(Recipient::all_of(connection));
    }

    /// The note is handled in [`handle_note`](Self::handle_note).
    pub fn receive(&mut self, from: Core, note: Note) {
        self.inbox.push_back((from, note));
    }

    /// Handles the oldest note, unless there is none or `work` has reached `budget`. The rest keep
    /// their order, and their senders' credit bounds them.
    pub fn handle_note(&mut self, budget: usize, consumers: &mut impl Consumers) -> bool {
        let Some((from, note)) = self.inbox.pop_front_if(|_| self.work < budget) else {
            return false;
        };
        let here = self.placement.here();
        match note {
            Note::Parcel(mut parcel) => {
                if self.unpack(from, &mut parcel, budget, consumers) {
                    self.post.give_back(from, parcel);
                } else {
                    self.inbox.push_front((from, Note::Parcel(parcel)));
                }
            }
            Note::Returned { parcel, .. } => {
                if self.post.take_back(from, parcel) {
                    self.release(Bottleneck::Mesh(from));
                }
            }
            Note::Settled { tickets, is_stored } => {
                tickets.into_iter().for_each(|ticket| self.settle_ticket(ticket, is_stored));
            }
            Note::Hold { publisher, is_held } => self.tell_hold(here, publisher, is_held),
            Note::Interest { interest, is_wanted } => {
                self.routes.set_interest(from, interest, is_wanted)
            }
            Note::Refusing { filter, is_refused } => self.routes.count_refusal(&filter, is_refused),
            Note::Queues(notes) => {
                notes.into_iter().for_each(|note| self.handle_queue_note(from, note, consumers));
            }
            Note::Listing(change) => self.apply_listing_change(change),
            Note::Policy(change) => self.adopt_policy(*change),
            Note::Ping(barrier) => self.post.send(from, Note::Pong(barrier)),
            Note::Pong(barrier) => self.barriers.answered(barrier),
            Note::Request { connection, token, request } => {
                self.ask(here, Caller { core: from, connection, token }, request);
            }
            Note::Reply { connection, token, reply } => {
                self.events.push_back(Event::Reply { connection, token, reply });
            }
            Note::Stream(note) => self.handle_stream_note(note),
            Note::Transaction(note) => self.handle_txn_note(from, *note),
            Note::Available(is_available) => self.unavailable.set(from, !is_available),
            Note::SpoolDamaged => self.damaged_spools.set(from, true),
            Note::Damaged(partition) => drop(self.damaged.insert(partition)),
            Note::RetainedFull(is_full) => self.shelf.full.set(from, is_full),
            Note::SettleRetained(settlement) => self.settle_for(from, settlement),
            Note::RetainedSettled(settlement) => self.catch_ups.settlements.answered(settlement),
            Note::ReadRetained { recipient, serial, filter, from: first } => {
                let page = self.retained_page(&filter, first);
                self.post.send(from, Note::Retained { recipient, serial, page });
            }
            Note::Retained { recipient, serial, page } => {
                self.catch_ups.take_page(recipient, serial, page)
            }
            Note::Ready => self.count_ready_core(),
            Note::NextRound => self.begin_next_round(),
        }
        true
    }

    /// Cheaper than `has_events`, and enough after a call that could make nothing else due.
    #[inline]
    pub fn has_raised_events(&self) -> bool {
        !self.events.is_empty()
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
            || self.has_subscription_to_confirm()
            || self.sessions.has_opening()
            || self.has_deferred_work()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        while self.events.is_empty() && self.sessions.has_opening() {
            self.finish_opening();
        }
        while self.events.is_empty() && self.run_deferred() {}
        let event = self.events.pop_front();
        event.or_else(|| self.has_subscription_to_confirm().then(|| self.confirm_subscription())?)
    }

    /// Does what is due that no input asks for. It may deliver messages and raise events.
    pub fn run_due(&mut self, consumers: &mut impl Consumers) {
        let here = self.placement.here();
        let is_available = self.store.is_available();
        if is_available == self.unavailable.contains(here) {
            self.unavailable.set(here, !is_available);
            self.tell_others(|| Note::Available(is_available));
        }
        if !self.is_disk_behind() {
            self.release(Bottleneck::Disk);
            self.release(Bottleneck::DiskForForwards);
        } else if self.store.is_stalled() {
            self.release(Bottleneck::Disk);
        }
        self.advance_changes();
        self.forget_closed_streams();
        self.confirm_pauses();
        self.expire_transactions();
        self.run_group_timers();
        self.run_routers(consumers);
        self.expire_sessions();
        self.run_relay(consumers);
        self.run_catch_ups(consumers);
        self.retry_spool_reads();
        self.run_queues(consumers);
        self.clean_spool();
        self.review_stalls(consumers);
        self.settle_synced();
        self.advance_startup();
    }

    /// Hands the turn's records to the store, and its notes to the post.
    pub fn end_turn(&mut self) {
        self.end_streams_turn();
        self.flush_queues();
        self.store.end_turn();
        self.post_queue_notes();
        if let Some(barrier) = self.barriers.take_ping() {
            self.tell_others(|| Note::Ping(barrier));
        }
        if let Some(settlement) = self.catch_ups.settlements.take_ping() {
            self.tell_others(|| Note::SettleRetained(settlement));
        }
        self.post.seal_all();
    }

    /// All that a turn's end has to do if the engine has been given nothing but plain runs.
    #[inline]
    pub fn seal_parcels(&mut self) {
        self.post.seal_all();
    }

    /// Whether something waits for a subscriber to catch up, which no call tells the engine of.
    #[inline]
    pub fn watches_consumers(&self) -> bool {
        self.pressure.is_stalling() || self.catch_ups.are_ready()
    }

    pub fn poll_note(&mut self) -> Option<(Core, Note)> {
        self.post.poll()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let has_work = self.has_events()
            || !self.inbox.is_empty()
            || self.catch_ups.has_work()
            || self.queues.has_work()
            || self.can_run_relay()
            || self.can_advance_startup();
        let deadlines = [
            has_work.then_some(Instant(0)),
            self.store.deadline(),
            self.pressure.deadline(),
            self.streams_deadline(),
            self.spool_deadline(),
            self.queues_deadline(),
            self.transactions.deadline().filter(|_| self.is_serving),
            self.groups.deadline().filter(|_| self.is_serving),
            self.sessions.deadline().filter(|_| self.is_serving),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Begins to sync all that has been accepted.
    pub fn stop(&mut self) {
        self.is_serving = false;
        self.store_cursors();
        self.store.stop();
    }

    pub fn has_stopped(&self) -> bool {
        self.store.has_stopped()
            && !self.streams.has_open_batches()
            && self.inbox.is_empty()
            && self.queues.is_flushed()
            && !self.spool.has_open_batch()
    }
}

/// Where a reply goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Caller {
    core: Core,
    connection: ConnectionId,
    token: Token,
}
