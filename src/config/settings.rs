//! Every setting, once. An entry here is a field of [`Config`], a key of the file, a `TERCET_*`
//! variable and a flag, and its comment is the flag's help. `docs/configuration.md` must list it.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use super::access::DeclaredRules;
use super::declared::{DeclaredQueue, DeclaredStream};
use super::form::{
    CENTURY, Count, File, Form, List, Or, OrSwitch, Parsed, SECOND, Secret, Size, Time,
};
use super::listener::Url;
use super::table::{Setting, Table, Takes, settings};
use super::{
    Advertised, ClientCertificates, HostName, Limits, Listener, LogFormat, LogLevel, SyncMode,
    TlsVersion, WebOrigin, WhenFull,
};

use crate::auth::{Anonymous, User};

const MANY: Count = Count(1, u32::MAX as u64);
/// For each core.
pub const LEAST_MEMORY: usize = 64 << 20;
const MEMORY: Size = Size(1 << 10, 1 << 50);

settings! {
    settings {
        /// Where streams, queues, sessions and retained messages are stored.
        pub data_dir: PathBuf = "./tercet-data", File("DIR"), Restart;
        /// How many shards run. Left to itself, that is one for each CPU allowed.
        pub cores: Option<NonZeroUsize> = "auto", Or(MANY, "auto"), Restart;
        /// How long a shard with nothing to do keeps looking for work before it sleeps.
        pub spin_time: Duration = "0", Time(0, SECOND), Restart;
        /// The longest that a very busy shard waits for more to handle at once. 0 is never.
        pub gather_time: Duration = "1ms", Time(0, 10), Restart;

        /// Where to listen for MQTT: `HOST:PORT`, `tls://HOST:PORT` or `off`. Port 0 picks one.
        pub mqtt: Vec<Listener> = "127.0.0.1:1883", List(Url(["mqtt", "mqtts"]), "off"), Restart;
        /// Where to listen for MQTT over WebSocket.
        pub mqtt_ws: Vec<Listener> = "off", List(Url(["ws", "wss"]), "off"), Restart;
        /// Where to listen for Kafka.
        pub kafka: Vec<Listener> = "127.0.0.1:9092", List(Url(["plaintext", "ssl"]), "off"), Restart;
        /// Where to listen for AMQP 1.0.
        pub amqp: Vec<Listener> = "127.0.0.1:5672", List(Url(["amqp", "amqps"]), "off"), Restart;
        /// Where to serve the HTTP API.
        pub http: Vec<Listener> = "127.0.0.1:8383", List(Url(["http", "https"]), "off"), Restart;
        /// Names that the HTTP API answers to, besides `localhost` and any IP address, or `*`.
        pub http_hosts: Vec<HostName> = "none", List(Parsed("NAME"), "none"), Restart;
        /// Web pages that may use MQTT over WebSocket, besides those on loopback: origins, hosts or `*`.
        pub mqtt_ws_origins: Vec<WebOrigin> = "none", List(Parsed("ORIGIN"), "none"), Reload;
        /// The address that Kafka clients are told to use, if not the one that they reached.
        pub kafka_advertised: Option<Advertised> = "auto", Or(Parsed("HOST[:PORT]"), "auto"), Reload;

        /// A PEM file with the broker's certificate, and then any intermediates.
        pub tls_certificate: Option<PathBuf> = "none", Or(File("FILE"), "none"), Reload;
        /// A PEM file with that certificate's key, if its own file does not hold it.
        pub tls_key: Option<PathBuf> = "none", Or(File("FILE"), "none"), Reload;
        /// A PEM file of the authorities that sign clients' certificates.
        pub tls_client_ca: Option<PathBuf> = "none", Or(File("FILE"), "none"), Reload;
        /// Whether clients show a certificate: `required`, `optional` or `off`. Left to itself, it
        /// is required if there are authorities.
        pub tls_client_certificates: Option<ClientCertificates> = "auto", Or(Parsed("WHEN"), "auto"), Reload;
        /// Files of those authorities' revocation lists, in PEM or DER.
        pub tls_crl: Vec<PathBuf> = "none", List(File("FILE"), "none"), Reload;
        /// The oldest version of TLS that is served: 1.2 or 1.3.
        pub tls_min_version: TlsVersion = "1.2", Parsed("VERSION"), Reload;

        /// Who is let in without a login: `true`, `false` or `loopback`. Left to itself, that is
        /// loopback until there is a way to log in.
        pub allow_anonymous: Anonymous = "auto", OrSwitch, Reload;
        /// Files of public keys, in PEM or as a JWK set, for tokens that stand for a password.
        pub jwt_keys: Vec<PathBuf> = "none", List(File("FILE"), "none"), Reload;
        /// A file with the secret of tokens that are signed with HMAC.
        pub jwt_secret_file: Option<PathBuf> = "none", Or(File("FILE"), "none"), Reload;
        /// What a token's `iss` must be.
        pub jwt_issuer: Option<String> = "none", Or(Parsed("TEXT"), "none"), Reload;
        /// What a token's `aud` must hold.
        pub jwt_audience: Option<String> = "none", Or(Parsed("TEXT"), "none"), Reload;
        /// The claim that names a token's user.
        pub jwt_user_claim: String = "sub", Parsed("CLAIM"), Reload;
        /// An HTTP service that is asked about passwords which the broker cannot check itself.
        pub login_url: Option<String> = "none", Or(Secret(Parsed("URL")), "none"), Reload;
        /// A PEM file of the authorities for that service's certificate, if not the system's.
        pub login_ca: Option<PathBuf> = "none", Or(File("FILE"), "none"), Reload;

        /// `always` syncs before it acknowledges; `interval` acknowledges first, so a crash can
        /// lose messages.
        pub sync: SyncMode = "always", Parsed("MODE"), Restart;
        /// The longest that a message waits for its sync to begin under `interval`.
        pub sync_interval: Duration = "100ms", Time(0, CENTURY), Restart;
        /// How often the figures under `$SYS/broker/` are refreshed. 0 turns them off.
        pub sys_interval: Duration = "10s", Time(0, CENTURY), Restart;
        /// How the `tercet` command writes its log: `text` or `json`.
        pub log_format: LogFormat = "text", Parsed("FORMAT"), Restart;
        /// The least that it logs: `error`, `warn`, `info` or `debug`.
        pub log_level: LogLevel = "info", Parsed("LEVEL"), Restart;

        /// The longest keep-alive. MQTT 5 clients are held to it, and older ones past it are refused.
        pub mqtt_max_keep_alive: Option<Duration> = "none", Or(Time(SECOND, 65_535 * SECOND), "none"), Reload;
        /// The longest that a session lasts without a connection, whatever its client asks for.
        pub mqtt_max_session_expiry: Option<Duration> = "none", Or(Time(0, CENTURY), "none"), Restart;
        /// What one stored session, or one shared subscription, may hold.
        pub backlog_size: usize = "64MiB", Size(1, 1 << 50), Restart;
        /// What happens past that: `drop-oldest`, `drop-newest`, or `refuse` the publisher.
        pub backlog_full: WhenFull = "drop-oldest", Parsed("POLICY"), Restart;

        /// The memory that the broker keeps within. Left to itself, that is half of what the machine or
        /// the container has.
        pub memory: Option<usize> = "auto", Or(Size(LEAST_MEMORY as u64, 1 << 50), "auto"), Restart;
        /// The most messages that one connection may publish in a second. Past it, it waits.
        pub max_message_rate: Option<NonZeroU64> = "none", Or(MANY, "none"), Reload;
        /// The most bytes that one connection may send in a second.
        pub max_byte_rate: Option<NonZeroU64> = "none", Or(Size(1, 1 << 50), "none"), Reload;
        /// The most MQTT, Kafka and AMQP connections together.
        pub max_connections: Option<usize> = "none", Or(MANY, "none"), Reload;
        /// The most of them from one IPv4 address, or one IPv6 /64.
        pub max_connections_per_address: Option<usize> = "none", Or(MANY, "none"), Reload;
        /// How long a new connection has for its handshakes, and to say who it is.
        pub connect_timeout: Duration = "10s", Time(100, 3600 * SECOND), Reload;
        /// The largest message with its headers, and the largest Kafka batch.
        pub max_message_size: usize = "16MiB", Size(1 << 10, 64 << 20), Restart;
        /// The memory that retained messages may take.
        pub max_retained_size: usize = "1GiB", MEMORY, Restart;
        /// The most subscriptions of one client.
        pub max_subscriptions: usize = "10000", Count(1, 1_000_000), Restart;
        /// The most stored sessions.
        pub max_sessions: usize = "10000000", MANY, Reload;
        /// The most queues.
        pub max_queues: usize = "100000", MANY, Reload;
        /// The most partitions of all streams together.
        pub max_partitions: u32 = "100000", Count(1, 1_000_000), Reload;
        /// The most consumer groups.
        pub max_groups: usize = "100000", MANY, Reload;
        /// How long a consumer group keeps an offset that it no longer uses.
        pub offset_retention: Duration = "7d", Time(SECOND, CENTURY), Restart;
        /// How long a subscriber that is behind may hold up its publishers, before its QoS 0
        /// messages are dropped.
        pub subscriber_stall: Duration = "1s", Time(1, 3600 * SECOND), Reload;
    }
    tables {
        /// Created at a start or a reload, or brought into line where that removes no record.
        pub(crate) streams: DeclaredStream;
        /// Created at a start or a reload, unless they exist.
        pub(crate) queues: DeclaredQueue;
        /// These two apply beside those that are stored.
        pub(crate) users: User;
        /// The access list.
        pub(crate) rules: DeclaredRules;
    }
}

impl Config {
    /// `memory` is the budget, as the start found it.
    pub(crate) fn limits(&self, memory: usize, cores: usize) -> Limits {
        let seconds = |time: Duration| u32::try_from(time.as_secs()).unwrap_or(u32::MAX);
        let keep_alive = |time| u16::try_from(seconds(time)).unwrap_or(u16::MAX).try_into().ok();
        let usual = Limits::default();
        Limits {
            message: self.max_message_size,
            backlog: usual.backlog.max(self.max_message_size.saturating_mul(4)),
            greeting_time: self.connect_timeout,
            subscriptions: self.max_subscriptions,
            filter_levels: usual.filter_levels.max(self.max_subscriptions.saturating_mul(16)),
            mqtt_keep_alive: self.mqtt_max_keep_alive.and_then(keep_alive),
            retained: self.max_retained_size,
            partitions: self.max_partitions,
            subscriber_stall: self.subscriber_stall,
            queue: self.backlog_size,
            when_full: self.backlog_full,
            queues: self.max_queues,
            sessions: self.max_sessions,
            session_life: self.mqtt_max_session_expiry.map(seconds),
            groups: self.max_groups,
            offset_retention: self.offset_retention,
            message_rate: self.max_message_rate,
            byte_rate: self.max_byte_rate,
            memory,
            transaction_memory: usual.transaction_memory.min(memory / 16),
            group_memory: usual.group_memory.min(memory / 8),
            fetch: usual.fetch.min(memory / cores / 16),
            unsynced: usual.unsynced.min(memory / cores / 32),
            ..usual
        }
    }
}
