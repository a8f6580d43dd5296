//! What the broker does with a message, in no wire protocol's terms.
//!
//! Each core has one [`Engine`]. It takes publishes and [`Request`]s from that core's connections
//! and [`Note`]s from other engines, and gives [`Event`]s, notes and file operations. The modules
//! here each add the methods of one concern to it.

pub mod access;
mod barrier;
mod caller;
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

use self::caller::Caller;
use self::pressure::Bottleneck;
use self::routing::{Recipient, Routes, Subscriber, Subscriptions};
use self::stream::{Catalog, PartitionId, Streams};
use crate::auth::{Declared, Policy};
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
