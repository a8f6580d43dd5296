//! The AMQP 1.0 connection, and its mapping to the one message.
//!
//! A [`Connection`] holds sessions, and a session holds links: a `Publisher` for each link that the
//! client sends on, and a `Consumer` for each that it receives on. Only `terminus` knows what an
//! address leads to. A frame whose answer needs the engine's stops the reading of frames until that
//! comes, so at most one is ever awaited. The broker answers on the client's own channel and handle
//! numbers. Section numbers are those of the OASIS standard.

mod address;
mod attach;
mod channels;
mod connection;
mod consumer;
mod fault;
mod handshake;
pub mod mapping;
mod outcome;
mod publisher;
mod sasl;
mod session;
mod sessions;
mod settlement;
mod shared;
mod streams;
mod terminus;
#[cfg(test)]
mod tests;
mod window;

pub use connection::Connection;
