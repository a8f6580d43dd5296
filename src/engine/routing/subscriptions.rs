//! The subscriptions of this core's connections, and the interest that other cores hear of.
//!
//! Interest goes out first. A subscription takes effect, and is answered, in one step once every
//! core has heard: so no later publish misses it, and no message comes before the answer.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{Interest, Subscriber};
use crate::engine::barrier::Barrier;
use crate::engine::{
    Channel, ConnectionId, Engine, Event, Grant, Note, Reply, SendRetained, Token,
};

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
    /// Of all of them together. Each level of a wildcard filter may be a node on every core.
    levels: usize,
}

impl Filters {
    fn position(&self, channel: Channel, filter: &str) -> Result<usize, usize> {
        self.in_order.binary_search_by(|(c, f)| (*c, &**f).cmp(&(channel, filter)))
    }
}

fn levels(filter: &str) -> usize {
    filter.split('/').count()
}

#[derive(Debug)]
pub(in crate::engine) struct Subscriptions {
    by_connection: BTreeMap<ConnectionId, Filters>,
    pending: VecDeque<Pending>,
    /// How many subscriptions, pending ones too, stand behind each interest.
    interests: HashMap<Interest, usize, FixedState>,
    /// Once this has passed, every core knows of all those interests.
    announced: Barrier,
}

impl Subscriptions {
    pub fn new(seed: u64) -> Self {
        Self {
            by_connection: BTreeMap::new(),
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
        let held = self.subscriptions.by_connection.entry(subscriber.connection).or_default();
        let (mut count, mut depth) = (held.in_order.len(), held.levels);
        let mut fits = |(filter, _): &(String, Grant)| {
            if held.position(subscriber.channel, filter).is_ok() {
                return true;
            }
            let fits = count < self.limits.subscriptions
                && depth + levels(filter) <= self.limits.filter_levels;
            if fits {
                (count, depth) = (count + 1, depth + levels(filter));
            }
            fits
        };
        let filters: Vec<_> =
            filters.into_iter().map(|wanted| Some(wanted).filter(&mut fits)).collect();
        filters.iter().flatten().for_each(|(filter, _)| self.count_interest(filter, true));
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
                self.count_interest(filter, false);
            }
        }
        let reply = Reply::Subscribed(filters.iter().map(Option::is_some).collect());
        Some(Event::Reply { connection: subscriber.connection, token, reply })
    }

    /// Returns whether there is now one more subscription.
    fn activate(&mut self, subscriber: Subscriber, filter: &str, grant: Grant) -> bool {
        let Some(held) = self.subscriptions.by_connection.get_mut(&subscriber.connection) else {
            return false;
        };
        let found = held.position(subscriber.channel, filter);
        let (Ok(index) | Err(index)) = found;
        if found.is_err() {
            held.in_order.insert(index, (subscriber.channel, filter.into()));
            held.levels += levels(filter);
        }
        let filter = held.in_order[index].1.clone();
        self.routes.subscribe(&filter, subscriber, grant);
        match (grant.retained, found) {
            (SendRetained::Never, _) | (SendRetained::IfNew, Ok(_)) => {}
            (_, Err(_)) => self.begin_catch_up(subscriber, filter, grant),
            (SendRetained::Always, Ok(_)) => {
                self.catch_ups.cancel(subscriber, &filter);
                self.begin_catch_up(subscriber, filter, grant);
            }
        }
        found.is_err()
    }

    /// Returns whether there was such a subscription.
    pub(in crate::engine) fn unsubscribe(&mut self, subscriber: Subscriber, filter: &str) -> bool {
        let filters = self.subscriptions.by_connection.get_mut(&subscriber.connection);
        let removed = filters.and_then(|filters| {
            let index = filters.position(subscriber.channel, filter).ok()?;
            filters.levels -= levels(filter);
            Some(filters.in_order.remove(index))
        });
        removed.map(|(_, filter)| self.remove_subscription(subscriber, &filter)).is_some()
    }

    pub(in crate::engine) fn is_subscribed(&self, subscriber: Subscriber) -> bool {
        self.subscriptions.by_connection.get(&subscriber.connection).is_some_and(|filters| {
            filters
                .in_order
                .binary_search_by_key(&subscriber.channel, |(channel, _)| *channel)
                .is_ok()
        })
    }

    pub(in crate::engine) fn unsubscribe_all(&mut self, connection: ConnectionId) {
        for (channel, filter) in
            self.subscriptions.by_connection.remove(&connection).unwrap_or_default().in_order
        {
            self.remove_subscription(Subscriber { connection, channel }, &filter);
        }
    }

    fn remove_subscription(&mut self, subscriber: Subscriber, filter: &Rc<str>) {
        self.routes.unsubscribe(filter, subscriber);
        self.catch_ups.cancel(subscriber, filter);
        self.count_interest(filter, false);
    }

    /// Tells the other cores when an interest gains its first subscription or loses its last.
    fn count_interest(&mut self, filter: &str, is_wanted: bool) {
        if self.placement.cores() == 1 {
            return;
        }
        let interest = self.routes.interest_in(filter);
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
