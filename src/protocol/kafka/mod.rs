//! The Kafka protocol: requests become the engine's [`Request`](crate::engine::Request)s, and its
//! replies become responses.
//!
//! `connection` keeps the order and the bounds, `api` lists what is served, and each API has one
//! handler file. To add an API, write its `start` and give it a row in [`api::APIS`].

mod alter_configs;
mod api;
mod api_versions;
mod call;
mod classic_member;
mod cluster;
mod connection;
mod consumer_group_heartbeat;
pub mod consumer_protocol;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_transactions;
mod error;
mod fenced_commit;
mod fetch;
mod find_coordinator;
mod group;
mod init_producer_id;
mod join_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod output;
mod produce;
mod sasl;
mod transact;

pub use connection::Connection;
