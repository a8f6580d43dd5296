//! The Kafka protocol: requests become the engine's [`Request`](crate::engine::Request)s, and its
//! replies become responses.
//!
//! `connection` keeps the order and the bounds, `api` lists what is served, and each API has one
//! handler file. To add an API, write its `start` and give it a row in [`api::APIS`].

mod api;
mod api_versions;
mod call;
mod cluster;
mod connection;
mod create_topics;
mod error;
mod fetch;
mod find_coordinator;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod output;
mod produce;

pub use connection::Connection;
