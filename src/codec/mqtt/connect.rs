//! CONNECT and CONNACK (sections 3.1 and 3.2). CONNECT is the one packet that states its version.

use std::fmt;

use super::wire::{Reader, put_binary, put_packet};
use super::{
    DecodeError, EncodeError, FixedHeader, PacketType, Properties, PropertyScope, Qos, ReasonCode,
    Version,
};

/// Mosquitto's bridges set this bit of the protocol level.
const BRIDGE: u8 = 0x80;

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_QOS_SHIFT: u8 = 3;
const WILL_RETAIN: u8 = 0x20;
const PASSWORD: u8 = 0x40;
const USERNAME: u8 = 0x80;

const SESSION_PRESENT: u8 = 0x01;

/// A client's request for a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Connect<'a> {
    pub version: Version,
    /// Level 0x83 or 0x84: the client is a bridge, and wants no-local and retain-as-published.
    /// MQTT 5 has subscription options for those, and no such level.
    pub bridge: bool,
    /// Clean Session, before MQTT 5.
    pub clean_start: bool,
    /// In seconds; zero turns it off.
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    /// Of any length, even none: which ids are acceptable is the server's choice.
    pub client_id: &'a str,
    pub will: Option<Will<'a>>,
    pub username: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

/// What the server publishes if the connection ends without a DISCONNECT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Will<'a> {
    pub qos: Qos,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub topic: &'a str,
    pub payload: &'a [u8],
}

impl<'a> Connect<'a> {
    /// A request for a clean session, with no keep-alive, will or credentials.
    pub const fn new(version: Version, client_id: &'a str) -> Self {
        Self {
            version,
            bridge: false,
            clean_start: true,
            keep_alive: 0,
            properties: Properties::EMPTY,
            client_id,
            will: None,
            username: None,
            password: None,
        }
    }

    /// The version that a CONNECT's body names, so that one which does not decode can still be
    /// refused in a form that its sender reads.
    pub fn peek_version(body: &[u8]) -> Result<Version, DecodeError> {
        read_protocol(&mut Reader(body)).map(|(version, _)| version)
    }

    /// Decodes the body that follows `header`.
    pub fn decode(header: FixedHeader, body: &'a [u8]) -> Result<Self, DecodeError> {
        // With no version yet, MQTT 3.1's lenient rules still tell another packet from a CONNECT.
        let mut reader = header.open(PacketType::Connect, body, Version::V31)?;
        let (version, bridge) = read_protocol(&mut reader)?;
        header.open(PacketType::Connect, body, version)?;
        let flags = reader.u8()?;
        check_flags(flags, version)?;
        let keep_alive = reader.u16()?;
        let properties = Properties::read(&mut reader, PropertyScope::Connect, version)?;
        let client_id = reader.string()?;
        let will = (flags & WILL != 0).then(|| Will::read(&mut reader, flags, version));
        let will = will.transpose()?;
        // In MQTT 3.1 the remaining length overrules the user name and password flags.
        let follows = |flag: u8, reader: &Reader<'_>| {
            flags & flag != 0 && !(version == Version::V31 && reader.is_empty())
        };
        let username = follows(USERNAME, &reader).then(|| reader.string()).transpose()?;
        let password = follows(PASSWORD, &reader).then(|| reader.binary()).transpose()?;
        reader.finish()?;
        let clean_start = flags & CLEAN_START != 0;
        Ok(Self {
            version,
            bridge,
            clean_start,
            keep_alive,
            properties,
            client_id,
            will,
            username,
            password,
        })
    }

    /// Appends the packet.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let version = self.version;
        if self.password.is_some() && self.username.is_none() && !version.is_v5() {
            return Err(EncodeError::PasswordWithoutUsername);
        }
        put_packet(out, PacketType::Connect.first_byte(), |out| {
            put_binary(out, version.protocol_name().as_bytes())?;
            out.push(version.level() | flag(self.bridge && !version.is_v5(), BRIDGE));
            out.push(self.flags());
            out.extend_from_slice(&self.keep_alive.to_be_bytes());
            self.properties.write(version, out)?;
            put_binary(out, self.client_id.as_bytes())?;
            if let Some(will) = &self.will {
                will.properties.write(version, out)?;
                put_binary(out, will.topic.as_bytes())?;
                put_binary(out, will.payload)?;
            }
            let credentials = [self.username.map(str::as_bytes), self.password];
            credentials.into_iter().flatten().try_for_each(|field| put_binary(out, field))
        })
    }

    fn flags(&self) -> u8 {
        let will = self.will.map_or(0, |will| {
            WILL | (will.qos as u8) << WILL_QOS_SHIFT | flag(will.retain, WILL_RETAIN)
        });
        will | flag(self.clean_start, CLEAN_START)
            | flag(self.username.is_some(), USERNAME)
            | flag(self.password.is_some(), PASSWORD)
    }
}

/// Leaves out the password and the properties, which can hold a token, so that logs stay clean.
impl fmt::Debug for Connect<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connect")
            .field("version", &self.version)
            .field("bridge", &self.bridge)
            .field("clean_start", &self.clean_start)
            .field("keep_alive", &self.keep_alive)
            .field("client_id", &self.client_id)
            .field("will", &self.will)
            .field("username", &self.username)
            .finish_non_exhaustive()
    }
}

impl<'a> Will<'a> {
    fn read(reader: &mut Reader<'a>, flags: u8, version: Version) -> Result<Self, DecodeError> {
        // MQTT-3.1.2-12
        let qos =
            Qos::from_u8((flags & WILL_QOS) >> WILL_QOS_SHIFT).ok_or(DecodeError::InvalidQos)?;
        let properties = Properties::read(reader, PropertyScope::Will, version)?;
        let topic = reader.topic()?;
        if topic.is_empty() {
            return Err(DecodeError::EmptyTopic);
        }
        let retain = flags & WILL_RETAIN != 0;
        Ok(Self { qos, retain, properties, topic, payload: reader.binary()? })
    }
}

const fn flag(set: bool, bit: u8) -> u8 {
    if set { bit } else { 0 }
}

/// The version, and whether the client is a bridge.
fn read_protocol(reader: &mut Reader<'_>) -> Result<(Version, bool), DecodeError> {
    let name = reader.binary()?;
    let mut named = [Version::V31, Version::V311, Version::V5]
        .into_iter()
        .filter(|version| version.protocol_name().as_bytes() == name)
        .peekable();
    named.peek().ok_or(DecodeError::UnknownProtocol)?;
    let level = reader.u8()?;
    let bridge = level & BRIDGE != 0;
    named
        .find(|version| version.level() == level & !BRIDGE && !(bridge && version.is_v5()))
        .map(|version| (version, bridge))
        .ok_or(DecodeError::UnsupportedLevel(level))
}

fn check_flags(flags: u8, version: Version) -> Result<(), DecodeError> {
    // MQTT-3.1.2-3, MQTT-3.1.2-11 and MQTT-3.1.2-13. MQTT 3.1 ignores bits that it does not use.
    let unused = RESERVED | flag(flags & WILL == 0, WILL_QOS | WILL_RETAIN);
    let stray_bits = version != Version::V31 && flags & unused != 0;
    // MQTT-3.1.2-22 of 3.1.1, which MQTT 5 lifts.
    let lone_password = !version.is_v5() && flags & (USERNAME | PASSWORD) == PASSWORD;
    if stray_bits || lone_password { Err(DecodeError::InvalidConnectFlags) } else { Ok(()) }
}

/// The server's answer to CONNECT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnAck<'a> {
    /// Never sent with a refusal, nor in MQTT 3.1.
    pub session_present: bool,
    /// Before MQTT 5 it travels as the nearest return code.
    pub reason: ReasonCode,
    pub properties: Properties<'a>,
}

impl<'a> ConnAck<'a> {
    /// An answer with no session and no properties.
    pub const fn new(reason: ReasonCode) -> Self {
        Self { session_present: false, reason, properties: Properties::EMPTY }
    }

    pub(super) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let flags = reader.u8()?;
        let flags = if version == Version::V31 { 0 } else { flags };
        let code = reader.u8()?;
        // A server that does not speak MQTT 5 says so in the only form that it knows.
        let old_refusal =
            reader.is_empty() && code == ReasonCode::UnsupportedProtocolVersion.to_return_code();
        let (reason, properties) = if version.is_v5() && !old_refusal {
            let reason = ReasonCode::decode(code, PacketType::ConnAck)?;
            (reason, Properties::read(reader, PropertyScope::ConnAck, version)?)
        } else {
            (ReasonCode::from_return_code(code)?, Properties::EMPTY)
        };
        // MQTT-3.2.2-1, MQTT-3.2.2-6
        if flags & !flag(!reason.is_error(), SESSION_PRESENT) != 0 {
            return Err(DecodeError::InvalidConnAckFlags);
        }
        Ok(Self { session_present: flags == SESSION_PRESENT, reason, properties })
    }

    /// Appends the packet.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let present = self.session_present && !self.reason.is_error() && version != Version::V31;
        let code = if version.is_v5() { self.reason as u8 } else { self.reason.to_return_code() };
        put_packet(out, PacketType::ConnAck.first_byte(), |out| {
            out.extend_from_slice(&[flag(present, SESSION_PRESENT), code]);
            self.properties.write(version, out)
        })
    }
}
