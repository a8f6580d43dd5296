//! Wire clients that a scripted test drives step by step.

pub mod mqtt;
