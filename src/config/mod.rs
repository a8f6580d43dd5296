//! What a broker is told, and the limits that it keeps to. Nothing here reads a file or looks up a name.

mod access;
mod declared;
pub mod file;
pub mod form;
mod limits;
mod listener;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod web_origin;

pub use declared::{DeclaredQueue, DeclaredStream};
use form::words;
pub use limits::Limits;
pub use listener::{Advertised, Listener};
pub use settings::{Config, LEAST_MEMORY};
pub use table::{ConfigError, Setting};
pub use web_origin::{HostName, WebOrigin};

/// What becomes of a message for a backlog that is full. Whatever is dropped is counted and logged.
// The order is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum WhenFull {
    /// The oldest messages that are not in flight make room for it.
    DropOldest,
    /// That backlog goes without it.
    DropNewest,
    /// Its publisher is refused, and no destination gets it.
    Refuse,
}

words!(WhenFull: DropOldest = "drop-oldest", DropNewest = "drop-newest", Refuse = "refuse");

/// What an acknowledgement waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncMode {
    /// The sync. Nothing acknowledged is lost in a crash or a power cut.
    Always,
    /// Nothing. A crash or a power cut loses what was acknowledged but not yet synced.
    Interval,
}

words!(SyncMode: Always = "always", Interval = "interval");

/// Whether a TLS client shows a certificate. One that is shown must be valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClientCertificates {
    /// It is not asked for one.
    Off,
    Optional,
    Required,
}

words!(ClientCertificates: Off = "off", Optional = "optional", Required = "required");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

words!(TlsVersion: V1_2 = "1.2", V1_3 = "1.3");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    /// One object a line.
    Json,
}

words!(LogFormat: Text = "text", Json = "json");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

words!(LogLevel: Error = "error", Warn = "warn", Info = "info", Debug = "debug");
