//! Why bytes are not a packet, and why a packet cannot be written.

use super::{PacketType, PropertyId, ReasonCode};

/// A packet that breaks the specification. The connection that sent it must be closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the packet ends in the middle of a field")]
    Truncated,
    #[error("bytes follow the packet's last field")]
    TrailingBytes,
    #[error("a variable byte integer is longer than it may be")]
    OverlongInteger,
    #[error("packet type {0} is reserved")]
    ReservedPacketType(u8),
    #[error("{0} has wrong flags in its fixed header")]
    InvalidFlags(PacketType),
    #[error("expected {expected}, found {found}")]
    UnexpectedPacket { expected: PacketType, found: PacketType },
    #[error("QoS 3 does not exist")]
    InvalidQos,
    #[error("a packet identifier is zero")]
    ZeroPacketId,
    #[error("a string is not UTF-8, or holds a null character")]
    InvalidString,
    #[error("a topic name holds a wildcard")]
    WildcardInTopic,
    #[error("a topic name is empty")]
    EmptyTopic,
    #[error("a topic filter is empty, or has a wildcard where none may be")]
    InvalidFilter,
    #[error("a shared subscription is not of the form $share/NAME/FILTER")]
    InvalidSharedFilter,
    #[error("a shared subscription asks for No Local")]
    SharedNoLocal,
    #[error("reserved bits are set in the subscription options")]
    ReservedOptionBits,
    #[error("a subscription asks for QoS 3 or Retain Handling 3")]
    InvalidOptions,
    #[error("{0} lists nothing")]
    EmptyList(PacketType),
    #[error("the protocol name is neither MQTT nor MQIsdp")]
    UnknownProtocol,
    #[error("protocol level {0} is not supported")]
    UnsupportedLevel(u8),
    #[error("the connect flags set a reserved bit, or contradict each other")]
    InvalidConnectFlags,
    #[error("the connect acknowledge flags set a reserved bit, or contradict the reason code")]
    InvalidConnAckFlags,
    #[error("{0:#04x} is not a reason code")]
    UnknownReasonCode(u8),
    #[error("{1:#04x} is not a reason code of {0}")]
    InvalidReasonCode(PacketType, u8),
    #[error("{0:#04x} is not a property")]
    UnknownProperty(u8),
    #[error("property {0:?} does not belong in this packet")]
    MisplacedProperty(PropertyId),
    #[error("property {0:?} appears twice")]
    DuplicateProperty(PropertyId),
    #[error("property {0:?} has a value that it may not have")]
    InvalidProperty(PropertyId),
    #[error("the authentication method is missing")]
    MissingAuthenticationMethod,
    #[error("a client's PUBLISH carries a subscription identifier")]
    SubscriptionIdFromClient,
}

impl DecodeError {
    /// What an MQTT 5 peer is told, in CONNACK or DISCONNECT, before the close.
    pub const fn reason_code(self) -> ReasonCode {
        match self {
            Self::Truncated
            | Self::TrailingBytes
            | Self::OverlongInteger
            | Self::ReservedPacketType(_)
            | Self::InvalidFlags(_)
            | Self::InvalidQos
            | Self::InvalidString
            | Self::InvalidFilter
            | Self::InvalidSharedFilter
            | Self::ReservedOptionBits
            | Self::InvalidConnectFlags
            | Self::InvalidConnAckFlags
            | Self::UnknownProperty(_)
            | Self::MisplacedProperty(_) => ReasonCode::MalformedPacket,
            // Section 3.3.4 gives an alias of zero a code of its own.
            Self::InvalidProperty(PropertyId::TopicAlias) => ReasonCode::TopicAliasInvalid,
            Self::UnexpectedPacket { .. }
            | Self::ZeroPacketId
            | Self::EmptyTopic
            | Self::SharedNoLocal
            | Self::InvalidOptions
            | Self::EmptyList(_)
            | Self::UnknownReasonCode(_)
            | Self::InvalidReasonCode(..)
            | Self::DuplicateProperty(_)
            | Self::InvalidProperty(_)
            | Self::MissingAuthenticationMethod
            | Self::SubscriptionIdFromClient => ReasonCode::ProtocolError,
            Self::WildcardInTopic => ReasonCode::TopicNameInvalid,
            Self::UnknownProtocol | Self::UnsupportedLevel(_) => {
                ReasonCode::UnsupportedProtocolVersion
            }
        }
    }
}

/// A value that the wire format has no room for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("a string or binary field is longer than 65,535 bytes")]
    FieldTooLong,
    #[error("a length or identifier is above 268,435,455")]
    TooLarge,
    #[error("a PUBLISH at QoS 1 or 2 needs a packet identifier")]
    MissingPacketId,
    #[error("a password without a user name needs MQTT 5")]
    PasswordWithoutUsername,
    #[error("AUTH needs MQTT 5")]
    AuthBeforeV5,
}
