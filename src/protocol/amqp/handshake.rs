//! The start of a connection (protocol headers, open), and the timers that open agrees on.

use std::time::Duration;

use super::fault::Fault;
use super::sasl;
use crate::codec::amqp::{
    Condition, EMPTY_FRAME, FrameBody, MIN_MAX_FRAME_SIZE, Map, Open, ProtocolHeader, Symbol,
    Symbols,
};
use crate::protocol::{Context, Hangup};
use crate::time::Instant;

/// The largest frame that a client may send. A larger message comes in several.
pub const MAX_FRAME_SIZE: u32 = 1 << 20;
/// The highest channel number, which bounds the sessions of a connection.
pub const CHANNEL_MAX: u16 = 1023;
/// What open asks for. Silence is borne for twice as long (section 2.4.5).
const IDLE_TIME_OUT_MS: u32 = 60_000;
const LONGEST_SILENCE: Duration = Duration::from_millis(2 * IDLE_TIME_OUT_MS as u64);
/// A client may not have the broker send heartbeats faster than this implies.
const SHORTEST_IDLE_TIME_OUT_MS: u32 = 100;

const CONTAINER_ID: &str = "tercet";

const CAPABILITIES: &[&str] = &["ANONYMOUS-RELAY", "SHARED-SUBS"];

/// What the client must send next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Header,
    SaslInit,
    SaslResponse,
    /// Nothing: its password is being checked.
    Checking,
    HeaderAfterSasl,
    Open,
    Running,
    Closed,
}

/// The length of the protocol header, if `input` begins with one that may come in `phase`. Any
/// other is answered with the header that the broker speaks (section 2.2).
pub fn header_len(
    phase: Phase,
    input: &[u8],
    cx: &mut Context<'_>,
) -> Result<Option<usize>, Hangup> {
    let Some(header) = ProtocolHeader::parse(input) else { return Ok(None) };
    let reason = match header {
        ProtocolHeader::Sasl if phase == Phase::HeaderAfterSasl => "the client began SASL twice",
        ProtocolHeader::Amqp if phase == Phase::Header && cx.identity_unasked().is_err() => {
            cx.out.bytes().extend_from_slice(&ProtocolHeader::SASL);
            return Err(Hangup::fault("the client skipped SASL, and a login is required"));
        }
        ProtocolHeader::Amqp | ProtocolHeader::Sasl => return Ok(Some(ProtocolHeader::LEN)),
        ProtocolHeader::Legacy => {
            "the client speaks AMQP 0-9-1 or another 0-x, which is a different protocol from \
             AMQP 1.0: use an AMQP 1.0 client"
        }
        ProtocolHeader::Tls | ProtocolHeader::TlsHandshake => {
            "the client asked for TLS on a plain AMQP port"
        }
        ProtocolHeader::UnknownVersion => "the client asked for a version of AMQP other than 1.0",
        ProtocolHeader::Foreign => "the client's first bytes are not AMQP",
    };
    cx.out.bytes().extend_from_slice(&ProtocolHeader::AMQP);
    Err(Hangup::Fault(reason.into()))
}

/// Answers a header that [`header_len`] let through.
pub fn answer_header(header: &[u8], cx: &mut Context<'_>) -> Phase {
    cx.out.bytes().extend_from_slice(header);
    if header != ProtocolHeader::SASL {
        return Phase::Open;
    }
    sasl::offer(cx);
    Phase::SaslInit
}

pub fn write_open(out: &mut Vec<u8>) {
    let mut scratch = Vec::new();
    let properties = Map::build(&mut scratch, |map| {
        map.entry(Symbol("product"), "Tercet").entry(Symbol("version"), env!("CARGO_PKG_VERSION"));
    });
    let open = Open {
        container_id: CONTAINER_ID,
        max_frame_size: MAX_FRAME_SIZE,
        channel_max: CHANNEL_MAX,
        idle_time_out: Some(IDLE_TIME_OUT_MS),
        offered_capabilities: Symbols::new(CAPABILITIES),
        properties,
        ..Open::default()
    };
    open.encode_frame(0, out);
}

/// What the client's open asked for, and when it is next owed something.
#[derive(Debug, Default)]
pub struct Terms {
    pub max_frame_size: u32,
    pub channel_max: u16,
    heartbeat: Option<Heartbeat>,
    /// When to look whether the client has gone silent. It moves only then, not with each frame.
    listen_at: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Heartbeat {
    every: Duration,
    due: Instant,
}

impl Terms {
    pub fn agree(open: &Open<'_>, now: Instant) -> Result<Self, Fault> {
        if open.max_frame_size < MIN_MAX_FRAME_SIZE {
            let reason = format!("max-frame-size must be at least {MIN_MAX_FRAME_SIZE}");
            return Err(Fault::new(Condition::InvalidField, reason));
        }
        let time_out = open.idle_time_out.filter(|&millis| millis != 0);
        if time_out.is_some_and(|millis| millis < SHORTEST_IDLE_TIME_OUT_MS) {
            let reason = format!("idle-time-out must be at least {SHORTEST_IDLE_TIME_OUT_MS} ms");
            return Err(Fault::new(Condition::InvalidField, reason));
        }
        // Under half, so that a late timer still makes half.
        let every = time_out.map(|millis| Duration::from_millis(millis.into()) * 2 / 5);
        Ok(Self {
            max_frame_size: open.max_frame_size,
            channel_max: open.channel_max.min(CHANNEL_MAX),
            heartbeat: every.map(|every| Heartbeat { every, due: now + every }),
            listen_at: now + LONGEST_SILENCE,
        })
    }

    /// Sends a heartbeat if one is due, and fails if the client's are overdue.
    pub fn keep_alive(&mut self, cx: &mut Context<'_>) -> Result<(), Fault> {
        let now = cx.now.instant;
        if let Some(heartbeat) = self.heartbeat.as_mut().filter(|heartbeat| heartbeat.due <= now) {
            heartbeat.due = now + heartbeat.every;
            cx.out.bytes().extend_from_slice(&EMPTY_FRAME);
        }
        if self.listen_at <= now {
            self.listen_at = cx.last_heard + LONGEST_SILENCE;
        }
        if self.listen_at <= now {
            let reason = format!("no frame came for {} seconds", LONGEST_SILENCE.as_secs());
            return Err(Fault::new(Condition::ResourceLimitExceeded, reason));
        }
        Ok(())
    }

    pub fn deadline(&self) -> Instant {
        self.heartbeat.map_or(self.listen_at, |heartbeat| heartbeat.due.min(self.listen_at))
    }
}
