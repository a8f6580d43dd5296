//! Tercet is one message broker for MQTT, Kafka and AMQP 1.0.

pub mod client;
// It also serves the other end of each protocol, which only the load generator and tests use.
#[cfg_attr(not(feature = "unstable"), allow(dead_code, unused_imports))]
mod codec;
mod qos;

#[cfg(feature = "broker")]
mod admin;
#[cfg(feature = "broker")]
mod auth;
#[cfg(feature = "broker")]
mod authority;
#[cfg(feature = "broker")]
#[cfg_attr(not(feature = "unstable"), allow(dead_code, unused_imports))]
mod batch;
#[cfg(feature = "broker")]
mod broker;
#[cfg(feature = "broker")]
mod buffer;
#[cfg(feature = "broker")]
mod config;
#[cfg(feature = "broker")]
pub mod data;
#[cfg(feature = "broker")]
mod engine;
#[cfg(feature = "broker")]
mod log;
#[cfg(feature = "broker")]
mod mesh;
#[cfg(feature = "broker")]
mod message;
#[cfg(feature = "broker")]
mod protocol;
#[cfg(feature = "broker")]
mod runtime;
#[cfg(feature = "broker")]
mod shard;
#[cfg(feature = "broker")]
mod time;

#[cfg(feature = "broker")]
pub use auth::{AccessError, Action, Anonymous, Login, PasswordHash, Resource, Rule, User};
#[cfg(feature = "broker")]
pub use authority::Decision;
#[cfg(feature = "broker")]
pub use broker::{Addresses, Broker, Builder, Error, Listening};
pub use client::Message;
#[cfg(feature = "broker")]
pub use config::{
    Advertised, ClientCertificates, Config, ConfigError, HostName, Listener, LogFormat, LogLevel,
    Setting, SyncMode, TlsVersion, WebOrigin, WhenFull,
};

/// Reads the users and rules of other brokers.
#[cfg(feature = "broker")]
pub mod import {
    pub use crate::auth::mosquitto::{
        ImportError, rules as mosquitto_rules, users as mosquitto_users,
    };
}

/// Internals for the benchmarks, the simulator and the load generator.
///
/// Nothing here is covered by the compatibility promise: any release may change or remove it.
#[cfg(feature = "unstable")]
pub mod unstable {
    macro_rules! expose {
        ($($module:ident),*) => {
            $(pub mod $module { pub use crate::$module::*; })*
        };
    }
    expose!(auth, batch, buffer, codec, config, engine, log, mesh, message, protocol, shard, time);
}
