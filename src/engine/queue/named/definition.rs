//! What a named queue is: its settings, and which of them are valid.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request::{History, QueueError};
use crate::config::WhenFull;
use crate::engine::stream::check_name;
use crate::message::Selector;
use crate::message::topic::check_filter;

const DEFAULT_MAX_BYTES: u64 = 10 << 30;
const MOST_FILTERS: usize = 100;
/// For all of a queue's filters together, and for a subscription's name. Every core has a copy.
const MOST_TEXT: usize = 16 << 10;
const LISTING_COST: usize = 512;
const TEXT_COST: usize = 128;
/// Keeps every deadline far from the end of time.
const LONGEST_TIME: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A change to its fields changes the format on disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub kind: QueueKind,
    /// It takes what matches any of these, beside what is sent to its name.
    pub filters: Vec<String>,
    pub max_bytes: Option<u64>,
    pub when_full: Option<WhenFull>,
    /// Counts from when a message came into this queue.
    pub max_age: Option<Duration>,
    pub ack_timeout: Option<Duration>,
    pub delivery_limit: Option<NonZeroU32>,
    /// The name of a queue, which is made when it is first needed.
    pub dead_letter: Option<String>,
    /// The one user who may read a temporary queue, or a subscription that is not global.
    pub owner: Option<String>,
}

/// The order is on disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    /// It lasts until it is deleted.
    #[default]
    Plain,
    /// It ends with the connection that created it, and with the broker.
    Temporary,
    /// It keeps a topic's messages for a subscriber. Its name has a `/`, so no address leads to it.
    Subscription(TopicSubscription),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSubscription {
    /// Otherwise it ends with its last consumer, and with the broker.
    pub is_durable: bool,
    /// Otherwise it has one consumer at a time.
    pub is_shared: bool,
    /// It takes only the messages that match this selector.
    pub selector: Option<String>,
    /// It takes no message from the AMQP client of this name.
    pub not_from: Option<String>,
}

impl QueueSpec {
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes.unwrap_or(DEFAULT_MAX_BYTES)
    }

    /// A queue that overhears a topic must not stop its publishers, unless it is told to.
    pub fn when_full(&self) -> WhenFull {
        let usual = if self.filters.is_empty() { WhenFull::Refuse } else { WhenFull::DropOldest };
        self.when_full.unwrap_or(usual)
    }

    pub fn is_durable(&self) -> bool {
        match &self.kind {
            QueueKind::Plain => true,
            QueueKind::Temporary => false,
            QueueKind::Subscription(subscription) => subscription.is_durable,
        }
    }

    pub fn subscription(&self) -> Option<&TopicSubscription> {
        match &self.kind {
            QueueKind::Subscription(subscription) => Some(subscription),
            _ => None,
        }
    }

    /// Whether a message has had all the deliveries that it may.
    pub(super) fn is_spent(&self, history: History) -> bool {
        self.delivery_limit.is_some_and(|limit| history.deliveries >= limit.get())
    }

    /// Roughly the memory that each core's listing of it takes.
    pub(super) fn weight(&self, name: &str) -> usize {
        let chosen = self.subscription().into_iter().flat_map(|it| [&it.selector, &it.not_from]);
        let texts = chosen.chain([&self.dead_letter, &self.owner]).flatten().chain(&self.filters);
        LISTING_COST + 2 * name.len() + texts.map(|text| TEXT_COST + text.len()).sum::<usize>()
    }

    pub(super) fn check(&self, name: &str) -> Result<(), QueueError> {
        let is_well_named = match self.subscription() {
            Some(TopicSubscription { not_from, .. }) => {
                let len = name.len() + not_from.as_ref().map_or(0, String::len);
                name.contains('/') && len <= MOST_TEXT
            }
            None => check_name(name).is_ok(),
        };
        if !is_well_named {
            return Err(QueueError::BadName);
        }
        self.filters.iter().try_for_each(|f| check_filter(f)).map_err(QueueError::BadFilter)?;
        self.fault(name).map_or(Ok(()), |fault| Err(QueueError::BadSetting(fault)))
    }

    fn fault(&self, name: &str) -> Option<&'static str> {
        let is_address = |filter: &String| {
            ["$queue/", "$stream/", "$share/"].iter().any(|prefix| filter.starts_with(prefix))
        };
        let is_odd = |time: Duration| !(Duration::from_millis(1)..=LONGEST_TIME).contains(&time);
        let dead_letter = self.dead_letter.as_deref();
        let selector = self.subscription().and_then(|it| it.selector.as_deref());
        Some(if self.filters.len() > MOST_FILTERS {
            "a queue has at most 100 filters"
        } else if self.filters.iter().map(String::len).sum::<usize>() > MOST_TEXT {
            "a queue's filters have at most 16 KiB together"
        } else if self.filters.iter().collect::<BTreeSet<_>>().len() < self.filters.len() {
            "a filter is given twice"
        } else if self.filters.iter().any(is_address) {
            "$queue/, $stream/ and $share/ begin addresses, and no topic would match the filter"
        } else if self.max_bytes == Some(0) {
            "a queue's size limit cannot be 0"
        } else if self.max_age.into_iter().chain(self.ack_timeout).any(is_odd) {
            "an age or a timeout is from 1 ms to 100 years"
        } else if dead_letter.is_some_and(|other| check_name(other).is_err()) {
            "the dead-letter queue's name is not a valid one"
        } else if selector.is_some_and(|text| Selector::parse(text).is_err()) {
            "the selector is not valid"
        } else if dead_letter == Some(name) {
            "a queue cannot be its own dead-letter queue"
        } else {
            return None;
        })
    }
}
