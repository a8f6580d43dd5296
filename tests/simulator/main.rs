//! The deterministic simulator: the real shards under a virtual clock, network and disk.
//!
//! `TERCET_SEEDS=FIRST..END` or `TERCET_SEEDS=SEED` chooses the seeds that `seeds` runs.

mod access;
mod amqp;
mod clients;
mod fixture;
mod groups;
mod history;
mod mqtt;
mod queues;
mod run;
mod script;
mod seeds;
mod storage;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod websocket;
mod world;
