//! The subscriptions of this core's connections, and the interest that other cores hear of.
//!
//! Interest goes out first. A subscription takes effect, and is answered, in one step once every
//! core has heard: so no later publish misses it, and no message comes before the answer.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{Interest, Recipient, Subscriber};
use crate::config::Limits;
use crate::engine::barrier::Barrier;
use crate::engine::{Channel, ConnectionId, Engine, Event, Grant, Note, Reply, Token};

#[derive(Debug)]
struct Pending {
    barrier: Barrier,
    subscriber: Subscriber,
    token: Token,
    /// `None` for one that was refused.
    filters: Vec<Option<(String, Grant)>>,
}

#[derive(Debug, Default)]
struct Filters {
    in_order: SmallVec<[(Channel, Rc<str>); 1]>,
    quota: Quota,
}

/// What one client's subscriptions come to.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Quota {
    count: u32,
    /// Each level of a wildcard filter may be a node on every core.
    levels: u32,
}

impl Quota {
    /// Counts one more filter, unless that would pass a limit.
    pub fn take(&mut self, filter: &str, limits: &Limits) -> bool {
        let fits = (self.count as usize) < limits.subscriptions
            && self
                .levels
                .checked_add(levels(filter))
                .is_some_and(|all| all as usize <= limits.filter_levels);
        fits.then(|| self.add(filter)).is_some()
    }

    pub fn add(&mut self, filter: &str) {
        (self.count, self.levels) = (self.count + 1, self.levels + levels(filter));
    }

    pub fn give_back(&mut self, filter: &str) {
        (self.count, self.levels) = (self.count - 1, self.levels - levels(filter));
    }
}

impl Filters {
    fn position(&self, channel: Channel, filter: &str) -> Result<usize, usize> {
        self.in_order.binary_search_by(|(c, f)| (*c, &**f).cmp(&(channel, filter)))
    }
}

fn levels(filter: &str) -> u32 {
    filter.split('/').count() as u32
}

/// Each connection's filters, at its own place in the table of connections. A connection ends its
/// subscriptions before it gives that place up.
#[derive(Debug, Default)]
struct ByConnection(Vec<Option<(u32, Filters)>>);

impl ByConnection {
    fn get(&self, id: ConnectionId) -> Option<&Filters> {
        let (generation, filters) = self.0.get(id.index as usize)?.as_ref()?;
        (*generation == id.generation).then_some(filters)
    }

    fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Filters> {
        let (generation, filters) = self.0.get_mut(id.index as usize)?.as_mut()?;
        (*generation == id.generation).then_some(filters)
    }

    fn get_or_insert(&mut self, id: ConnectionId) -> &mut Filters {
        let index = id.index as usize;
        self.0.resize_with(self.0.len().max(index + 1), || None);
        let (generation, filters) =
            self.0[index].get_or_insert_with(|| (id.generation, Filters::default()));
        debug_assert_eq!(*generation, id.generation);
        filters
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Filters> {
        let place = self.0.get_mut(id.index as usize)?;
        place.take_if(|(generation, _)| *generation == id.generation).map(|(_, filters)| filters)
    }
}

#[derive(Debug)]
pub(in crate::engine) struct Subscriptions {
    by_connection: ByConnection,
    pending: VecDeque<Pending>,
    /// How many subscriptions, pending ones too, stand behind each interest.
    interests: HashMap<Interest, usize, FixedState>,
    /// Once this has passed, every core knows of all those interests.
    pub announced: Barrier,
}

impl Subscriptions {
    pub fn new(seed: u64) -> Self {
        Self {
            by_connection: ByConnection::default(),
            pending: VecDeque::new(),
            interests: HashMap::with_hasher(FixedState::with_seed(seed)),
            announced: Barrier::default(),
        }
    }
}

impl Engine {
    pub(in crate::engine) fn subscribe(
        &mut self,
        subscriber: Subscriber,
        token: Token,
        filters: Vec<(String, Grant)>,
    ) {
        // Refused before any other core hears of them. A connection has one request at a time.
        let held = self.subscriptions.by_connection.get_or_insert(subscriber.connection);
        let mut quota = held.quota;
        let mut fits = |(filter, _): &(String, Grant)| {
            held.position(subscriber.channel, filter).is_ok() || quota.take(filter, &self.limits)
        };
        let filters: Vec<_> =
            filters.into_iter().map(|wanted| Some(wanted).filter(&mut fits)).collect();
        filters.iter().flatten().for_each(|(filter, _)| self.count_interest(filter, false, true));
        let barrier = self.subscriptions.announced;
        self.subscriptions.pending.push_back(Pending { barrier, subscriber, token, filters });
    }

    pub(in crate::engine) fn has_subscription_to_confirm(&self) -> bool {
        self.subscriptions
            .pending
            .front()
            .is_some_and(|next| self.barriers.has_passed(next.barrier))
    }

    pub(in crate::engine) fn confirm_subscription(&mut self) -> Option<Event> {
        let Pending { subscriber, token, filters, .. } = self.subscriptions.pending.pop_front()?;
        for (filter, grant) in filters.iter().flatten() {
            if !self.activate(subscriber, filter, *grant) {
                self.count_interest(filter, false, false);
            }
        }
        let reply = Reply::Subscribed(filters.iter().map(Option::is_some).collect());
        Some(Event::Reply { connection: subscriber.connection, token, reply })
    }

    /// Returns whether there is now one more subscription.
    fn activate(&mut self, subscriber: Subscriber, filter: &str, grant: Grant) -> bool {
        let Some(held) = self.subscriptions.by_connection.get_mut(subscriber.connection) else {
            return false;
        };
        let found = held.position(subscriber.channel, filter);
        let (Ok(index) | Err(index)) = found;
        if found.is_err() {
            held.in_order.insert(index, (subscriber.channel, filter.into()));
            held.quota.add(filter);
        }
        let filter = held.in_order[index].1.clone();
        self.routes.set(&filter, Recipient::Channel(subscriber), Some(grant));
        self.send_retained_if_asked(Recipient::Channel(subscriber), filter, grant, found.is_err());
        found.is_err()
    }

    /// Returns, for each filter, whether there was such a subscription.
    pub(in crate::engine) fn unsubscribe(
        &mut self,
        subscriber: Subscriber,
        filters: &[String],
    ) -> Vec<bool> {
        let found =
            filters.iter().map(|filter| self.unsubscribe_from(subscriber, filter)).collect();
        if !self.is_subscribed(subscriber) {
            self.pardon(Recipient::Channel(subscriber)..=Recipient::Channel(subscriber));
        }
        found
    }

    fn unsubscribe_from(&mut self, subscriber: Subscriber, filter: &str) -> bool {
        let filters = self.subscriptions.by_connection.get_mut(subscriber.connection);
        let removed = filters.and_then(|filters| {
            let index = filters.position(subscriber.channel, filter).ok()?;
            filters.quota.give_back(filter);
            Some(filters.in_order.remove(index))
        });
        removed.map(|(_, filter)| self.remove_subscription(subscriber, &filter)).is_some()
    }

    pub(in crate::engine) fn filters_of(&self, subscriber: Subscriber) -> Vec<String> {
        let all = self.subscriptions.by_connection.get(subscriber.connection).into_iter();
        let own =
            all.flat_map(|it| &it.in_order).filter(|(channel, _)| *channel == subscriber.channel);
        own.map(|(_, filter)| filter.to_string()).collect()
    }

    fn is_subscribed(&self, subscriber: Subscriber) -> bool {
        self.subscriptions.by_connection.get(subscriber.connection).is_some_and(|filters| {
            filters
                .in_order
                .binary_search_by_key(&subscriber.channel, |(channel, _)| *channel)
                .is_ok()
        })
    }

    pub(in crate::engine) fn unsubscribe_all(&mut self, connection: ConnectionId) {
        for (channel, filter) in
            self.subscriptions.by_connection.remove(connection).unwrap_or_default().in_order
        {
            self.remove_subscription(Subscriber { connection, channel }, &filter);
        }
    }

    fn remove_subscription(&mut self, subscriber: Subscriber, filter: &Rc<str>) {
        self.routes.set(filter, Recipient::Channel(subscriber), None);
        self.catch_ups.cancel(Recipient::Channel(subscriber), filter);
        self.count_interest(filter, false, false);
    }

    /// Changes a queue's subscription at once. Either grant is `None` if there is no subscription.
    pub(in crate::engine) fn reroute(
        &mut self,
        filter: &Rc<str>,
        queue: Recipient,
        old: Option<Grant>,
        new: Option<Grant>,
    ) {
        self.routes.set(filter, queue, new);
        // The new interest comes first, so that one which stays is never withdrawn.
        for (grant, is_wanted) in [(new, true), (old, false)] {
            if let Some(grant) = grant {
                self.count_interest(filter, false, is_wanted);
                if queue.keeps(grant) {
                    self.count_interest(filter, true, is_wanted);
                }
            }
        }
    }

    /// Tells the other cores when an interest gains its first subscription or loses its last.
    fn count_interest(&mut self, filter: &str, is_kept: bool, is_wanted: bool) {
        if self.placement.cores() == 1 {
            return;
        }
        let interest = self.routes.interest_in(filter, is_kept);
        let count = self.subscriptions.interests.entry(interest.clone()).or_default();
        *count = if is_wanted { *count + 1 } else { *count - 1 };
        match (*count, is_wanted) {
            (0, _) => drop(self.subscriptions.interests.remove(&interest)),
            (1, true) => self.subscriptions.announced = self.barriers.next(),
            _ => return,
        }
        self.tell_others(|| Note::Interest { interest: interest.clone(), is_wanted });
    }
}
