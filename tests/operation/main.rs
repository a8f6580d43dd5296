//! Running a broker: its configuration, TLS, proxies, limits on connections, and embedding it.

mod authority;
mod configuration;
mod connections;
mod doctor;
mod embedding;
mod logins;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod users;
mod waiting;
mod wire;
