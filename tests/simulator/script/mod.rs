//! Wire clients that a scripted test drives step by step.

mod kafka;
pub mod mqtt;
pub mod websocket;
