//! Wire clients that a scripted test drives step by step.

pub mod access;
pub mod amqp;
pub mod device;
mod kafka;
pub mod mqtt;
mod queues;
pub mod websocket;
