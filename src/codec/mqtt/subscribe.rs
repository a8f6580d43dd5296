//! SUBSCRIBE, UNSUBSCRIBE and their acknowledgements (sections 3.8 to 3.11).
//!
//! Every filter in a decoded packet is well formed. Before MQTT 5, `$share/` has no syntax of its
//! own, so a server that honours it there asks [`SharedFilter::parse`] itself.

use super::list::Item;
use super::wire::{Reader, put_binary, put_packet};
use super::{
    DecodeError, EncodeError, List, PacketId, PacketType, Properties, PropertyScope, Qos,
    ReasonCode, SharedFilter, Version, is_valid_filter,
};

const QOS: u8 = 0x03;
const NO_LOCAL: u8 = 0x04;
const RETAIN_AS_PUBLISHED: u8 = 0x08;
const RETAIN_HANDLING_SHIFT: u8 = 4;
const RESERVED: u8 = 0xC0;

/// When a subscription is sent the retained messages that it matches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum RetainHandling {
    #[default]
    Always = 0,
    /// Only if it does not replace an existing subscription.
    IfNew = 1,
    Never = 2,
}

/// How a subscriber wants its messages. Before MQTT 5, only the QoS travels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SubscribeOptions {
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
}

impl SubscribeOptions {
    /// Reads the MQTT 5 options byte.
    pub fn from_byte(byte: u8) -> Result<Self, DecodeError> {
        // MQTT-3.8.3-5
        if byte & RESERVED != 0 {
            return Err(DecodeError::ReservedOptionBits);
        }
        Ok(Self {
            qos: Qos::from_u8(byte & QOS).ok_or(DecodeError::InvalidOptions)?,
            no_local: byte & NO_LOCAL != 0,
            retain_as_published: byte & RETAIN_AS_PUBLISHED != 0,
            retain_handling: match byte >> RETAIN_HANDLING_SHIFT {
                0 => RetainHandling::Always,
                1 => RetainHandling::IfNew,
                2 => RetainHandling::Never,
                _ => return Err(DecodeError::InvalidOptions),
            },
        })
    }

    /// The MQTT 5 options byte.
    pub const fn to_byte(self) -> u8 {
        self.qos as u8
            | if self.no_local { NO_LOCAL } else { 0 }
            | if self.retain_as_published { RETAIN_AS_PUBLISHED } else { 0 }
            | (self.retain_handling as u8) << RETAIN_HANDLING_SHIFT
    }
}

impl From<Qos> for SubscribeOptions {
    fn from(qos: Qos) -> Self {
        Self { qos, ..Self::default() }
    }
}

/// One entry of a SUBSCRIBE.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subscription<'a> {
    pub filter: &'a str,
    pub options: SubscribeOptions,
}

impl Subscription<'_> {
    fn check(self, version: Version) -> Result<(), DecodeError> {
        let shared = check_filter(self.filter, version)?;
        if !version.is_v5() && self.options != self.options.qos.into() {
            return Err(DecodeError::ReservedOptionBits);
        }
        // MQTT-3.8.3-4
        if shared && self.options.no_local { Err(DecodeError::SharedNoLocal) } else { Ok(()) }
    }
}

/// Gives whether the filter is a shared subscription's.
fn check_filter(filter: &str, version: Version) -> Result<bool, DecodeError> {
    if !is_valid_filter(filter) {
        return Err(DecodeError::InvalidFilter);
    }
    Ok(version.is_v5() && SharedFilter::parse(filter)?.is_some())
}

impl<'a> Item<'a> for Subscription<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Self { filter: reader.string()?, options: SubscribeOptions::from_byte(reader.u8()?)? })
    }
}

impl<'a> Item<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        reader.string()
    }
}

impl<'a> Item<'a> for ReasonCode {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let code = reader.u8()?;
        Self::from_u8(code).ok_or(DecodeError::UnknownReasonCode(code))
    }
}

/// Writes what all four packets begin with, and then their list.
fn put_listing(
    packet: PacketType,
    (packet_id, properties): (PacketId, Properties<'_>),
    version: Version,
    out: &mut Vec<u8>,
    list: impl FnOnce(&mut Vec<u8>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    put_packet(out, packet.first_byte(), |out| {
        out.extend_from_slice(&packet_id.to_be_bytes());
        properties.write(version, out)?;
        list(out)
    })
}

/// A request for one or more subscriptions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub packet_id: PacketId,
    pub properties: Properties<'a>,
    pub filters: List<'a, Subscription<'a>>,
}

impl<'a> Subscribe<'a> {
    pub(super) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let check = |subscription: Subscription<'_>| subscription.check(version);
        Ok(Self {
            packet_id: reader.packet_id()?,
            properties: Properties::read(reader, PropertyScope::Subscribe, version)?,
            filters: List::read(reader, PacketType::Subscribe, check)?,
        })
    }

    /// Appends the packet.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        put_listing(PacketType::Subscribe, (self.packet_id, self.properties), version, out, |out| {
            for Subscription { filter, options } in self.filters.iter() {
                put_binary(out, filter.as_bytes())?;
                out.push(if version.is_v5() { options.to_byte() } else { options.qos as u8 });
            }
            Ok(())
        })
    }
}

/// The answer to SUBSCRIBE.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SubAck<'a> {
    pub packet_id: PacketId,
    pub properties: Properties<'a>,
    /// One for each filter, in order. Before MQTT 5, every refusal travels as 0x80.
    pub reasons: List<'a, ReasonCode>,
}

impl<'a> SubAck<'a> {
    pub(super) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let packet = PacketType::SubAck;
        let check = |reason: ReasonCode| {
            if reason.is_valid_in(packet) && reason == Self::on_wire(reason, version) {
                Ok(())
            } else {
                Err(DecodeError::InvalidReasonCode(packet, reason as u8))
            }
        };
        Ok(Self {
            packet_id: reader.packet_id()?,
            properties: Properties::read(reader, PropertyScope::Ack, version)?,
            reasons: List::read(reader, packet, check)?,
        })
    }

    /// Appends the packet.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        put_listing(PacketType::SubAck, (self.packet_id, self.properties), version, out, |out| {
            out.extend(self.reasons.iter().map(|reason| Self::on_wire(reason, version) as u8));
            Ok(())
        })
    }

    fn on_wire(reason: ReasonCode, version: Version) -> ReasonCode {
        if reason.is_error() && !version.is_v5() { ReasonCode::UnspecifiedError } else { reason }
    }
}

/// A request to end one or more subscriptions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    pub packet_id: PacketId,
    pub properties: Properties<'a>,
    pub filters: List<'a, &'a str>,
}

impl<'a> Unsubscribe<'a> {
    pub(super) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let check = |filter| check_filter(filter, version).map(drop);
        Ok(Self {
            packet_id: reader.packet_id()?,
            properties: Properties::read(reader, PropertyScope::Unsubscribe, version)?,
            filters: List::read(reader, PacketType::Unsubscribe, check)?,
        })
    }

    /// Appends the packet.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let start = (self.packet_id, self.properties);
        put_listing(PacketType::Unsubscribe, start, version, out, |out| {
            self.filters.iter().try_for_each(|filter| put_binary(out, filter.as_bytes()))
        })
    }
}

/// The answer to UNSUBSCRIBE.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UnsubAck<'a> {
    pub packet_id: PacketId,
    pub properties: Properties<'a>,
    /// One for each filter, in order. None travel before MQTT 5.
    pub reasons: List<'a, ReasonCode>,
}

impl<'a> UnsubAck<'a> {
    pub(super) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let packet = PacketType::UnsubAck;
        let check = |reason: ReasonCode| ReasonCode::decode(reason as u8, packet).map(drop);
        Ok(Self {
            packet_id: reader.packet_id()?,
            properties: Properties::read(reader, PropertyScope::Ack, version)?,
            reasons: if version.is_v5() { List::read(reader, packet, check)? } else { List::EMPTY },
        })
    }

    /// Appends the packet.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        put_listing(PacketType::UnsubAck, (self.packet_id, self.properties), version, out, |out| {
            if version.is_v5() {
                out.extend(self.reasons.iter().map(|reason| reason as u8));
            }
            Ok(())
        })
    }
}
