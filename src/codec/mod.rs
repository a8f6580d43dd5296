//! Bytes to borrowed frames and back. A codec holds no state and believes no length before its
//! bytes have come.

#[cfg(feature = "broker")]
pub mod amqp;
#[cfg(feature = "broker")]
pub mod kafka;
pub mod mqtt;
#[cfg(feature = "broker")]
pub mod proxy;
#[cfg(feature = "broker")]
pub mod websocket;
