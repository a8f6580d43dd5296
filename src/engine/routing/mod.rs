//! Finds who wants a topic: local subscribers and queues, other cores, and streams.
//!
//! Subscribers stay on their own core, and only interest is replicated. A publish so crosses to
//! each interested core once, however many subscribers are there.

mod index;
mod recipients;
mod subscriptions;
mod trie;

pub use index::{Collector, Interest, Matches, Routes};
pub use recipients::{Recipient, Subscriber};
pub(super) use subscriptions::{Quota, Subscriptions};
