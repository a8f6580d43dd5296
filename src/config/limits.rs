//! The bounds on sizes and queues above the log. Tests shrink them to reach the edges quickly.

use std::num::{NonZeroU16, NonZeroU64};
use std::time::Duration;

use super::WhenFull;

#[derive(Clone, Debug)]
pub struct Limits {
    /// The largest message, with its headers, in any protocol.
    pub message: usize,
    /// The largest frame before a client has said who it is.
    pub greeting: usize,
    /// How long a socket has to say who it is.
    pub greeting_time: Duration,
    /// The largest Kafka request.
    pub request: usize,
    /// The most that the record batches of one request may inflate to.
    pub inflated_batch: usize,
    /// Subscriptions of one connection.
    pub subscriptions: usize,
    /// Levels of all of one connection's filters together.
    pub filter_levels: usize,
    /// Stream readers of one connection. Together they may read as many partitions as can exist.
    pub readers: usize,
    /// The longest keep-alive of an MQTT client, in seconds.
    pub mqtt_keep_alive: Option<NonZeroU16>,
    /// Memory that retained messages take. Each core has an equal share.
    pub retained: usize,
    /// Partitions of all streams together.
    pub partitions: u32,
    /// Bytes queued for a subscriber at which it slows its publishers.
    pub subscriber_queue: usize,
    /// How long it may slow them before its QoS 0 messages are dropped instead.
    pub subscriber_stall: Duration,
    /// Bytes queued for a connection at which it is closed.
    pub backlog: usize,
    /// Bytes that a stored session or a shared subscription may hold, and what happens past that.
    pub queue: usize,
    pub when_full: WhenFull,
    /// Named queues, and the memory that each core's list of them takes.
    pub queues: usize,
    pub queue_definitions: usize,
    /// Stored sessions. Each core has an equal share.
    pub sessions: usize,
    /// The most seconds that one lasts without a connection.
    pub session_life: Option<u32>,
    /// Bytes that a slowed publisher may still send before it is paused.
    pub read_ahead: usize,
    /// Bytes of messages on their way from one core to another.
    pub mesh_credit: usize,
    /// Bytes that one core has accepted for its disk and not yet synced.
    pub unsynced: usize,
    /// The names and values of the configs that are set, for all streams.
    pub stream_configs: usize,
    /// Transactional ids, and what their open transactions write to. Each core has an equal share.
    pub transaction_memory: usize,
    /// Consumer groups, and the memory that they take. Each core has an equal share of both.
    pub groups: usize,
    pub group_memory: usize,
    /// Members of one group, and the memory that they take.
    pub group_members: usize,
    pub group_metadata: usize,
    /// How long a group keeps an offset that it no longer uses.
    pub offset_retention: Duration,
    /// Idempotent producers that one partition remembers.
    pub producers: usize,
    /// The records in one answer to a Kafka fetch. Its first batch may pass this.
    pub fetch: usize,
    /// What one connection may send in a second.
    pub message_rate: Option<NonZeroU64>,
    pub byte_rate: Option<NonZeroU64>,
    /// The budget. Each core has an equal share, and lowers the other limits to keep within it.
    pub memory: usize,
    /// A subscriber that is behind gets nothing more at QoS 0, even while it may slow its publishers.
    pub is_memory_short: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message: 16 << 20,
            greeting: 256 << 10,
            greeting_time: Duration::from_secs(10),
            request: 100 << 20,
            inflated_batch: 128 << 20,
            subscriptions: 10_000,
            filter_levels: 160_000,
            readers: 100,
            mqtt_keep_alive: None,
            retained: 1 << 30,
            partitions: 100_000,
            subscriber_queue: 1 << 20,
            subscriber_stall: Duration::from_secs(1),
            backlog: 64 << 20,
            queue: 64 << 20,
            when_full: WhenFull::DropOldest,
            queues: 100_000,
            queue_definitions: 128 << 20,
            sessions: 10_000_000,
            session_life: None,
            read_ahead: 64 << 10,
            mesh_credit: 1 << 20,
            unsynced: 16 << 20,
            stream_configs: 64 << 20,
            transaction_memory: 1 << 30,
            groups: 100_000,
            group_memory: 2 << 30,
            group_members: 10_000,
            group_metadata: 64 << 20,
            offset_retention: Duration::from_secs(7 * 24 * 60 * 60),
            producers: 10_000,
            fetch: 50 << 20,
            message_rate: None,
            byte_rate: None,
            memory: 1 << 40,
            is_memory_short: false,
        }
    }
}
