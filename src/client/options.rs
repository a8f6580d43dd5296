//! What a client is told before it connects, and the CONNECT that follows from it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::message::{Prepared, seconds};
use super::{Error, Message};
use crate::codec::mqtt::{self, Connect, Properties, Property, Will};

/// The version of MQTT to speak.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Version {
    /// MQTT 3.1.1, which has no headers and gives few reasons.
    V311,
    /// MQTT 5.
    #[default]
    V5,
}

impl Version {
    pub(super) fn to_wire(self) -> mqtt::Version {
        match self {
            Self::V311 => mqtt::Version::V311,
            Self::V5 => mqtt::Version::V5,
        }
    }
}

/// A change in the state of the connection.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// The broker accepted a connection, the first or a later one.
    #[non_exhaustive]
    Connected {
        /// Whether the broker still had the session. If not, the client subscribes again.
        session_present: bool,
    },
    /// A connection, or an attempt at one, failed, and the client will try again.
    #[non_exhaustive]
    Reconnecting {
        /// What failed.
        error: Error,
        /// How long until the next attempt.
        delay: Duration,
    },
}

/// Hears of each [`Event`]. It runs on the client's thread or task, so must not wait on the client.
pub type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

/// How to connect. Start from [`Options::new`], and set the fields that differ.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The broker, as `HOST:PORT`. The name is looked up for each attempt.
    pub address: String,
    /// MQTT 5 unless set.
    pub version: Version,
    /// Names the session. Empty, as it is unless set, lets the broker choose.
    pub client_id: String,
    /// The user name to log in with.
    pub user: Option<String>,
    /// The password, or a token.
    pub password: Option<Vec<u8>>,
    /// What the broker publishes if the connection ends without a goodbye.
    pub will: Option<Message>,
    /// How long the broker holds the will back, in case the client returns. Zero unless set; more
    /// needs MQTT 5 and a `session_expiry`, since the will also goes out when the session ends.
    pub will_delay: Duration,
    /// Encrypts the connection.
    #[cfg(feature = "client-tls")]
    pub tls: Option<super::Tls>,
    /// How long the broker keeps the session once the connection ends. Zero, as it is unless set,
    /// starts each connection clean; anything else needs a `client_id`. With 3.1.1 the broker
    /// chooses how long.
    pub session_expiry: Duration,
    /// Keeps the client's half of the session in this file, so that the next process resumes what
    /// was in flight. It needs a `session_expiry`.
    pub session_file: Option<PathBuf>,
    /// Holds back the acknowledgement of received messages until `acknowledge` is called.
    /// Otherwise each is acknowledged as `recv` returns it.
    pub manual_acknowledgement: bool,
    /// The silence after which the broker is pinged, and then the time that it has to answer.
    /// 30 seconds unless set; zero turns it off. An MQTT 5 broker may overrule it.
    pub keep_alive: Duration,
    /// The time allowed for each of reaching the broker, being accepted, and leaving. 10 seconds
    /// unless set.
    pub connect_timeout: Duration,
    /// The first wait before reconnecting, which doubles with each failure. 100 ms unless set.
    pub min_backoff: Duration,
    /// The longest wait before reconnecting. 30 seconds unless set.
    pub max_backoff: Duration,
    /// How long to go on reconnecting before the client ends: for ever unless set, and not at all
    /// if zero. The first connection is only ever tried once.
    pub reconnect_for: Duration,
    /// How many unacknowledged messages an MQTT 5 broker may send. 1,024 unless set.
    pub receive_maximum: u16,
    /// How many topics an MQTT 5 broker may replace with numbers, to save bytes. None unless set.
    /// Received messages have their topics all the same.
    pub topic_alias_maximum: u16,
    /// The largest packet to accept, in bytes. 32 MiB unless set.
    pub max_packet_size: u32,
    /// The bound on messages that wait to be sent or acknowledged, and the one on those that wait
    /// for `recv`. 16 MiB unless set. While a request awaits its answer, up to `receive_maximum`
    /// messages at QoS 1 and 2 are read past the bound, to get at that answer.
    pub buffer_bytes: usize,
    /// Hears of connections made and lost.
    pub observer: Option<Observer>,
    /// One in this process, which is reached in place of `address`.
    #[cfg(feature = "broker")]
    pub(super) broker: Option<(crate::runtime::Control, crate::auth::Identity)>,
}

impl Options {
    /// A clean MQTT 5 session with the broker at `HOST:PORT`.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            version: Version::V5,
            client_id: String::new(),
            user: None,
            password: None,
            will: None,
            will_delay: Duration::ZERO,
            #[cfg(feature = "client-tls")]
            tls: None,
            session_expiry: Duration::ZERO,
            session_file: None,
            manual_acknowledgement: false,
            keep_alive: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(10),
            min_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(30),
            reconnect_for: Duration::MAX,
            receive_maximum: 1024,
            topic_alias_maximum: 0,
            max_packet_size: 32 << 20,
            buffer_bytes: 16 << 20,
            observer: None,
            #[cfg(feature = "broker")]
            broker: None,
        }
    }

    pub(super) fn is_lasting(&self) -> bool {
        !self.session_expiry.is_zero()
    }

    pub(super) fn keep_alive_seconds(&self) -> u16 {
        seconds(self.keep_alive).try_into().unwrap_or(u16::MAX)
    }

    fn check(&self) -> Result<(), Error> {
        let strings = [self.client_id.as_str(), self.user.as_deref().unwrap_or_default()];
        let can_delay_will =
            self.will.is_some() && self.version == Version::V5 && self.is_lasting();
        let fault = if !strings.into_iter().all(mqtt::is_valid_string) {
            "a client id or user name must have at most 65,535 bytes, and no null"
        } else if self.is_lasting() && self.client_id.is_empty() {
            "a session that outlasts its connection needs a client id"
        } else if self.session_file.is_some() && !self.is_lasting() {
            "a session file needs a session expiry above zero"
        } else if !self.will_delay.is_zero() && !can_delay_will {
            "a will delay needs a will, MQTT 5 and a session expiry above zero"
        } else if self.receive_maximum == 0 || self.max_packet_size == 0 || self.buffer_bytes == 0 {
            "receive_maximum, max_packet_size and buffer_bytes must be above zero"
        } else if self.connect_timeout.is_zero() || self.min_backoff.is_zero() {
            "connect_timeout and min_backoff must be above zero"
        } else if self.max_backoff < self.min_backoff {
            "max_backoff must not be below min_backoff"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(fault.into()))
    }

    /// Checks the options, and gives the first packet of every connection.
    pub(super) fn connect_packet(&self) -> Result<Vec<u8>, Error> {
        self.check()?;
        let mut properties = Vec::new();
        for property in [
            Property::SessionExpiryInterval(seconds(self.session_expiry)),
            Property::ReceiveMaximum(self.receive_maximum),
            Property::MaximumPacketSize(self.max_packet_size),
            Property::TopicAliasMaximum(self.topic_alias_maximum),
        ] {
            property.encode(&mut properties).map_err(Error::unencodable)?;
        }
        let will = self.will.clone().map(|will| Prepared::new(will, self.version)).transpose()?;
        let will = will.as_ref().map(|will| will.to_wire(None));
        let mut will_properties = will.map_or(Vec::new(), |will| will.properties.as_bytes().into());
        if !self.will_delay.is_zero() {
            let delay = Property::WillDelayInterval(seconds(self.will_delay));
            delay.encode(&mut will_properties).map_err(Error::unencodable)?;
        }
        let connect = Connect {
            clean_start: !self.is_lasting(),
            keep_alive: self.keep_alive_seconds(),
            properties: Properties::from_encoded(&properties),
            will: will.map(|mqtt::Publish { qos, retain, topic, payload, .. }| {
                let properties = Properties::from_encoded(&will_properties);
                Will { qos, retain, properties, topic, payload }
            }),
            username: self.user.as_deref(),
            password: self.password.as_deref(),
            ..Connect::new(self.version.to_wire(), &self.client_id)
        };
        let mut packet = Vec::new();
        connect.encode(&mut packet).map_err(Error::unencodable)?;
        Ok(packet)
    }
}

/// Leaves out the password, so that logs stay clean.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("address", &self.address)
            .field("version", &self.version)
            .field("client_id", &self.client_id)
            .field("user", &self.user)
            .field("session_expiry", &self.session_expiry)
            .field("session_file", &self.session_file)
            .finish_non_exhaustive()
    }
}
