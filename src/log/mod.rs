//! Durable state.

mod policy;

pub use policy::{Compaction, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId {
    pub family: u32,
    pub index: u32,
}
