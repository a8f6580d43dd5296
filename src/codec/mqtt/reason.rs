//! Reason codes (MQTT 5 section 2.4): which packets may carry each, and what stands for it in
//! earlier versions.

use std::fmt;

use super::{DecodeError, PacketType, Qos};

macro_rules! reason_codes {
    ($($name:ident = $code:literal, $text:literal, $($packet:ident)|+;)*) => {
        /// The result of an operation. Codes from 0x80 up are failures.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum ReasonCode {
            $(#[doc = $text] $name = $code,)*
        }

        impl ReasonCode {
            /// The code with this number, if there is one.
            #[inline]
            pub const fn from_u8(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// Whether an MQTT 5 packet of this type may carry the code.
            #[inline]
            pub const fn is_valid_in(self, packet: PacketType) -> bool {
                match self {
                    $(Self::$name => matches!(packet, $(PacketType::$packet)|+),)*
                }
            }

            /// The code in words.
            pub const fn description(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

reason_codes! {
    Success = 0x00, "success",
        ConnAck | PubAck | PubRec | PubRel | PubComp | SubAck | UnsubAck | Disconnect | Auth;
    GrantedQos1 = 0x01, "granted QoS 1", SubAck;
    GrantedQos2 = 0x02, "granted QoS 2", SubAck;
    DisconnectWithWill = 0x04, "disconnect with will message", Disconnect;
    NoMatchingSubscribers = 0x10, "no matching subscribers", PubAck | PubRec;
    NoSubscriptionExisted = 0x11, "no subscription existed", UnsubAck;
    ContinueAuthentication = 0x18, "continue authentication", Auth;
    ReAuthenticate = 0x19, "re-authenticate", Auth;
    UnspecifiedError = 0x80, "unspecified error",
        ConnAck | PubAck | PubRec | SubAck | UnsubAck | Disconnect;
    MalformedPacket = 0x81, "malformed packet", ConnAck | Disconnect;
    ProtocolError = 0x82, "protocol error", ConnAck | Disconnect;
    ImplementationSpecificError = 0x83, "implementation specific error",
        ConnAck | PubAck | PubRec | SubAck | UnsubAck | Disconnect;
    UnsupportedProtocolVersion = 0x84, "unsupported protocol version", ConnAck;
    ClientIdentifierNotValid = 0x85, "client identifier not valid", ConnAck;
    BadUserNameOrPassword = 0x86, "bad user name or password", ConnAck;
    NotAuthorized = 0x87, "not authorized",
        ConnAck | PubAck | PubRec | SubAck | UnsubAck | Disconnect;
    ServerUnavailable = 0x88, "server unavailable", ConnAck;
    ServerBusy = 0x89, "server busy", ConnAck | Disconnect;
    Banned = 0x8A, "banned", ConnAck;
    ServerShuttingDown = 0x8B, "server shutting down", Disconnect;
    BadAuthenticationMethod = 0x8C, "bad authentication method", ConnAck | Disconnect;
    KeepAliveTimeout = 0x8D, "keep alive timeout", Disconnect;
    SessionTakenOver = 0x8E, "session taken over", Disconnect;
    TopicFilterInvalid = 0x8F, "topic filter invalid", SubAck | UnsubAck | Disconnect;
    TopicNameInvalid = 0x90, "topic name invalid", ConnAck | PubAck | PubRec | Disconnect;
    PacketIdentifierInUse = 0x91, "packet identifier in use", PubAck | PubRec | SubAck | UnsubAck;
    PacketIdentifierNotFound = 0x92, "packet identifier not found", PubRel | PubComp;
    ReceiveMaximumExceeded = 0x93, "receive maximum exceeded", Disconnect;
    TopicAliasInvalid = 0x94, "topic alias invalid", Disconnect;
    PacketTooLarge = 0x95, "packet too large", ConnAck | Disconnect;
    MessageRateTooHigh = 0x96, "message rate too high", Disconnect;
    QuotaExceeded = 0x97, "quota exceeded", ConnAck | PubAck | PubRec | SubAck | Disconnect;
    AdministrativeAction = 0x98, "administrative action", Disconnect;
    PayloadFormatInvalid = 0x99, "payload format invalid", ConnAck | PubAck | PubRec | Disconnect;
    RetainNotSupported = 0x9A, "retain not supported", ConnAck | Disconnect;
    QosNotSupported = 0x9B, "QoS not supported", ConnAck | Disconnect;
    UseAnotherServer = 0x9C, "use another server", ConnAck | Disconnect;
    ServerMoved = 0x9D, "server moved", ConnAck | Disconnect;
    SharedSubscriptionsNotSupported = 0x9E, "shared subscriptions not supported",
        SubAck | Disconnect;
    ConnectionRateExceeded = 0x9F, "connection rate exceeded", ConnAck | Disconnect;
    MaximumConnectTime = 0xA0, "maximum connect time", Disconnect;
    SubscriptionIdentifiersNotSupported = 0xA1, "subscription identifiers not supported",
        SubAck | Disconnect;
    WildcardSubscriptionsNotSupported = 0xA2, "wildcard subscriptions not supported",
        SubAck | Disconnect;
}

/// The CONNACK return codes of MQTT 3.1 and 3.1.1, each at the index of its number.
const RETURN_CODES: [ReasonCode; 6] = [
    ReasonCode::Success,
    ReasonCode::UnsupportedProtocolVersion,
    ReasonCode::ClientIdentifierNotValid,
    ReasonCode::ServerUnavailable,
    ReasonCode::BadUserNameOrPassword,
    ReasonCode::NotAuthorized,
];

impl ReasonCode {
    /// Whether the operation failed.
    #[inline]
    pub const fn is_error(self) -> bool {
        self as u8 >= Self::UnspecifiedError as u8
    }

    /// The SUBACK code that grants `qos`.
    pub const fn granted(qos: Qos) -> Self {
        match qos {
            Qos::AtMostOnce => Self::Success,
            Qos::AtLeastOnce => Self::GrantedQos1,
            Qos::ExactlyOnce => Self::GrantedQos2,
        }
    }

    /// The QoS that this SUBACK code grants, unless it refuses.
    pub const fn granted_qos(self) -> Option<Qos> {
        Qos::from_u8(self as u8)
    }

    #[inline]
    pub(super) fn decode(code: u8, packet: PacketType) -> Result<Self, DecodeError> {
        Self::from_u8(code)
            .filter(|reason| reason.is_valid_in(packet))
            .ok_or(DecodeError::InvalidReasonCode(packet, code))
    }

    pub(super) fn from_return_code(code: u8) -> Result<Self, DecodeError> {
        let reason = RETURN_CODES.get(usize::from(code)).copied();
        reason.ok_or(DecodeError::InvalidReasonCode(PacketType::ConnAck, code))
    }

    /// The nearest of the six answers that a CONNACK could give before MQTT 5.
    pub(super) const fn to_return_code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::UnsupportedProtocolVersion => 1,
            Self::ClientIdentifierNotValid => 2,
            Self::BadUserNameOrPassword => 4,
            Self::NotAuthorized | Self::Banned | Self::BadAuthenticationMethod => 5,
            _ => 3,
        }
    }
}

impl fmt::Display for ReasonCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:#04x})", self.description(), *self as u8)
    }
}
