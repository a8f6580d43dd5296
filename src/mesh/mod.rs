//! Cores, what each one owns, and the rings between them.
//!
//! The mesh carries any plain data and knows nothing of what it means. Between one pair of cores,
//! envelopes arrive in the order that they were sent.

mod placement;
mod rings;

pub use placement::{Core, CoreSet, MAX_CORES, Placement, SLOTS, Share, Slot};
pub use rings::{Port, connect};
