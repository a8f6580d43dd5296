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
use crate::engine::{Channel, ConnectionId, Engine, Event, Grant, Note, Reply, Token};

#[derive(Debug)]
struct Pending {
    barrier: Barrier,
    subscriber: Subscriber,
    token: Token,
    filters: Vec<(String, Grant)>,
}

/// In order.
type Filters = SmallVec<[(Channel, Rc<str>); 1]>;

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

fn position(filters: &Filters, channel: Channel, filter: &str) -> Result<usize, usize> {
    filters.binary_search_by(|(c, f)| (*c, &**f).cmp(&(channel, filter)))
}

impl Engine {
    pub(in crate::engine) fn subscribe(
        &mut self,
        subscriber: Subscriber,
        token: Token,
        filters: Vec<(String, Grant)>,
    ) {
        filters.iter().for_each(|(filter, _)| self.count_interest(filter, true));
        let Subscriptions { by_connection, pending, announced, .. } = &mut self.subscriptions;
        by_connection.entry(subscriber.connection).or_default();
        pending.push_back(Pending { barrier: *announced, subscriber, token, filters });
    }

    pub(in crate::engine) fn has_subscription_to_confirm(&self) -> bool {
        self.subscriptions
            .pending
            .front()
            .is_some_and(|next| self.barriers.has_passed(next.barrier))
    }

    pub(in crate::engine) fn confirm_subscription(&mut self) -> Option<Event> {
        let Pending { subscriber, token, filters, .. } = self.subscriptions.pending.pop_front()?;
        let taken = filters.into_iter().map(|(filter, grant)| {
            let (is_taken, is_new) = self.activate(subscriber, &filter, grant);
            if !is_new {
                self.count_interest(&filter, false);
            }
            is_taken
        });
        let reply = Reply::Subscribed(taken.collect());
        Some(Event::Reply { connection: subscriber.connection, token, reply })
    }

    /// Returns whether the subscription is in effect, and whether it was not before.
    fn activate(&mut self, subscriber: Subscriber, filter: &str, grant: Grant) -> (bool, bool) {
        let Some(filters) = self.subscriptions.by_connection.get_mut(&subscriber.connection) else {
            return (false, false);
        };
        let found = position(filters, subscriber.channel, filter);
        match found {
            Ok(_) => {}
            Err(_) if filters.len() >= self.limits.subscriptions => return (false, false),
            Err(index) => filters.insert(index, (subscriber.channel, filter.into())),
        }
        let (Ok(index) | Err(index)) = found;
        self.routes.subscribe(&filters[index].1, subscriber, grant);
        (true, found.is_err())
    }

    /// Returns whether there was such a subscription.
    pub(in crate::engine) fn unsubscribe(&mut self, subscriber: Subscriber, filter: &str) -> bool {
        let filters = self.subscriptions.by_connection.get_mut(&subscriber.connection);
        let removed = filters.and_then(|filters| {
            position(filters, subscriber.channel, filter).ok().map(|index| filters.remove(index))
        });
        removed.map(|(_, filter)| self.remove_subscription(subscriber, &filter)).is_some()
    }

    pub(in crate::engine) fn is_subscribed(&self, subscriber: Subscriber) -> bool {
        self.subscriptions.by_connection.get(&subscriber.connection).is_some_and(|filters| {
            filters.binary_search_by_key(&subscriber.channel, |(channel, _)| *channel).is_ok()
        })
    }

    pub(in crate::engine) fn unsubscribe_all(&mut self, connection: ConnectionId) {
        for (channel, filter) in
            self.subscriptions.by_connection.remove(&connection).unwrap_or_default()
        {
            self.remove_subscription(Subscriber { connection, channel }, &filter);
        }
    }

    fn remove_subscription(&mut self, subscriber: Subscriber, filter: &Rc<str>) {
        self.routes.unsubscribe(filter, subscriber);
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
