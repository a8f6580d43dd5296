//! Retained messages: the latest of each topic, kept for whoever subscribes later.
//!
//! The core that owns a topic's slot stores its value. Live delivery does not pass through that
//! core, so a new subscription must catch up with writes that are still on their way to it.

mod catch_up;
mod shelf;

pub(super) use catch_up::CatchUps;
pub use shelf::Page;
pub(super) use shelf::Shelf;
