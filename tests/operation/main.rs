//! Running a broker: its configuration, TLS, proxies, limits on connections, and embedding it.

mod authority;
mod configuration;
mod connections;
mod doctor;
mod embedding;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod wire;
