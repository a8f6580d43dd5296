//! What a broker is told when it starts, and the limits that it keeps to.

mod limits;
mod web_origin;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub use limits::Limits;
pub use web_origin::WebOrigin;

/// The settings of one broker. Start from [`Config::default`] and change what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub data_dir: PathBuf,
    /// How many shards run. `None` is one for each CPU that the process may use.
    pub cores: Option<NonZeroUsize>,
    /// Where each listener binds. `None` turns it off, and port 0 picks a free port.
    pub mqtt: Option<SocketAddr>,
    pub kafka: Option<SocketAddr>,
    pub amqp: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    /// MQTT over WebSocket. It is off by default.
    pub mqtt_ws: Option<SocketAddr>,
    /// The web pages that may use `mqtt_ws`, besides those served from loopback.
    pub mqtt_ws_origins: Vec<WebOrigin>,
    /// The longest keep-alive, in seconds. An MQTT 5 client that asks for more, or for none, is told
    /// to use this; an older one is refused.
    pub mqtt_max_keep_alive: Option<NonZeroU16>,
    /// The longest that an MQTT session lasts without a connection, whatever its client asks for.
    pub mqtt_max_session_expiry: Option<Duration>,
    /// The bytes of messages that one stored session, or one shared subscription, may hold.
    pub backlog_size: usize,
    pub backlog_full: WhenFull,
    /// The host and port that Kafka clients are told to use. `None` is the address they reached.
    pub kafka_advertised: Option<(String, u16)>,
    /// When messages are acknowledged, for streams that do not say.
    pub sync: SyncMode,
    /// How long a message acknowledged under [`SyncMode::Interval`] waits for its sync to begin.
    pub sync_interval: Duration,
    /// How often the figures under `$SYS/broker/` are refreshed. With zero there are none.
    pub sys_interval: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let loopback = |port| Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        Self {
            data_dir: "./tercet-data".into(),
            cores: None,
            mqtt: loopback(1883),
            kafka: loopback(9092),
            amqp: loopback(5672),
            http: loopback(8383),
            mqtt_ws: None,
            mqtt_ws_origins: Vec::new(),
            mqtt_max_keep_alive: None,
            mqtt_max_session_expiry: None,
            backlog_size: Limits::default().queue,
            backlog_full: Limits::default().when_full,
            kafka_advertised: None,
            sync: SyncMode::Always,
            sync_interval: Duration::from_millis(100),
            sys_interval: Duration::from_secs(10),
        }
    }
}

impl Config {
    pub(crate) fn limits(&self) -> Limits {
        let seconds = |life: Duration| u32::try_from(life.as_secs()).unwrap_or(u32::MAX);
        Limits {
            mqtt_keep_alive: self.mqtt_max_keep_alive,
            session_life: self.mqtt_max_session_expiry.map(seconds),
            queue: self.backlog_size,
            when_full: self.backlog_full,
            ..Limits::default()
        }
    }
}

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

impl WhenFull {
    const NAMES: [(Self, &str); 3] = [
        (Self::DropOldest, "drop-oldest"),
        (Self::DropNewest, "drop-newest"),
        (Self::Refuse, "refuse"),
    ];
}

impl FromStr for WhenFull {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::NAMES.into_iter().find(|(_, name)| *name == text);
        Ok(named.ok_or("expected drop-oldest, drop-newest or refuse")?.0)
    }
}

impl fmt::Display for WhenFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

/// What an acknowledgement waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncMode {
    /// The sync. Nothing acknowledged is lost in a crash or a power cut.
    Always,
    /// Nothing. A crash or a power cut loses what was acknowledged but not yet synced.
    Interval,
}

impl FromStr for SyncMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "always" => Ok(Self::Always),
            "interval" => Ok(Self::Interval),
            _ => Err("expected always or interval".into()),
        }
    }
}

impl fmt::Display for SyncMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Always => "always",
            Self::Interval => "interval",
        })
    }
}
