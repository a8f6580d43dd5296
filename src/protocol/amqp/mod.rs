//! The AMQP 1.0 connection, and its mapping to the one message.

mod address;
pub mod mapping;
