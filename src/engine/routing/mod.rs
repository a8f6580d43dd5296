//! Finds who wants a topic: local subscribers, other cores, and streams.
//!
//! Subscribers stay on their own core, and only interest is replicated. A publish so crosses to
//! each interested core once, however many subscribers are there.

mod index;
mod subscriptions;
mod trie;

pub use index::{Collector, Interest, Matches, Routes, Subscriber};
pub(super) use subscriptions::Subscriptions;
