//! MQTT 5 properties (section 2.2.2): their types, where each may appear, and how often.
//!
//! A block is checked once, as its packet is decoded, and then kept as the bytes that it came in.

use std::fmt;

use super::wire::{Reader, all_or_nothing, put_binary, put_varint, varint_len};
use super::{DecodeError, EncodeError, Qos, Version, is_valid_topic};

/// What a block of properties belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PropertyScope {
    Connect,
    Will,
    ConnAck,
    Publish,
    /// Any acknowledgement of a PUBLISH, PUBREL, SUBSCRIBE or UNSUBSCRIBE.
    Ack,
    Subscribe,
    Unsubscribe,
    Disconnect,
    Auth,
}

/// One of the representations that a property's value can have.
trait Value<'a>: Sized {
    /// Gives `None` for bytes that are well formed, and yet not a value of this type.
    fn read(reader: &mut Reader<'a>) -> Result<Option<Self>, DecodeError>;
    fn write(self, out: &mut Vec<u8>) -> Result<(), EncodeError>;
    fn wire_len(self) -> usize;
}

macro_rules! value {
    ($type:ty, |$reader:ident| $read:expr, |$value:ident, $out:ident| $write:expr, $len:expr) => {
        impl<'a> Value<'a> for $type {
            #[inline]
            fn read($reader: &mut Reader<'a>) -> Result<Option<Self>, DecodeError> {
                Ok($read)
            }

            #[inline]
            fn write(self, $out: &mut Vec<u8>) -> Result<(), EncodeError> {
                let $value = self;
                $write;
                Ok(())
            }

            #[inline]
            fn wire_len(self) -> usize {
                let $value = self;
                $len
            }
        }
    };
}

/// A number that travels as a variable byte integer.
struct Varint(u32);

value!(
    bool,
    |r| Some(r.u8()?).filter(|&byte| byte <= 1).map(|byte| byte == 1),
    |v, out| out.push(u8::from(v)),
    size_of_val(&v)
);
value!(Qos, |r| Qos::from_u8(r.u8()?), |v, out| out.push(v as u8), size_of_val(&v));
value!(u16, |r| Some(r.u16()?), |v, out| out.extend(v.to_be_bytes()), size_of_val(&v));
value!(u32, |r| Some(r.u32()?), |v, out| out.extend(v.to_be_bytes()), size_of_val(&v));
value!(
    Varint,
    |r| Some(Varint(r.varint()?)),
    |v, out| put_varint(out, v.0 as usize)?,
    varint_len(v.0 as usize)
);
value!(&'a str, |r| Some(r.string()?), |v, out| put_binary(out, v.as_bytes())?, 2 + v.len());
value!(&'a [u8], |r| Some(r.binary()?), |v, out| put_binary(out, v)?, 2 + v.len());

/// Each row is: identifier, name, the accessor for a property that appears at most once, the
/// value's type, and where it may appear. The two properties that can repeat are written out.
macro_rules! properties {
    ($($id:literal $name:ident $getter:ident: $type:ty, $($scope:ident)|+;)*) => {
        /// The identifier of a property.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum PropertyId {
            $($name = $id,)*
            SubscriptionIdentifier = 0x0B,
            UserProperty = 0x26,
        }

        impl PropertyId {
            #[inline]
            const fn from_u8(id: u8) -> Option<Self> {
                match id {
                    $($id => Some(Self::$name),)*
                    _ if id == Self::SubscriptionIdentifier as u8 => {
                        Some(Self::SubscriptionIdentifier)
                    }
                    _ if id == Self::UserProperty as u8 => Some(Self::UserProperty),
                    _ => None,
                }
            }

            /// Whether the property may appear in `scope`.
            #[inline]
            pub const fn is_valid_in(self, scope: PropertyScope) -> bool {
                match self {
                    $(Self::$name => matches!(scope, $(PropertyScope::$scope)|+),)*
                    Self::SubscriptionIdentifier => {
                        matches!(scope, PropertyScope::Publish | PropertyScope::Subscribe)
                    }
                    Self::UserProperty => true,
                }
            }
        }

        /// A property with its value. Intervals are in seconds.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[allow(clippy::enum_variant_names, reason = "these are the specification's names")]
        pub enum Property<'a> {
            $($name($type),)*
            SubscriptionIdentifier(u32),
            /// A name and a value.
            UserProperty(&'a str, &'a str),
        }

        impl<'a> Property<'a> {
            #[inline]
            pub const fn id(&self) -> PropertyId {
                match self {
                    $(Self::$name(_) => PropertyId::$name,)*
                    Self::SubscriptionIdentifier(_) => PropertyId::SubscriptionIdentifier,
                    Self::UserProperty(..) => PropertyId::UserProperty,
                }
            }

            /// How many bytes [`Self::encode`] appends.
            #[inline]
            pub fn encoded_len(&self) -> usize {
                1 + match *self {
                    $(Self::$name(value) => value.wire_len(),)*
                    Self::SubscriptionIdentifier(id) => Varint(id).wire_len(),
                    Self::UserProperty(name, value) => name.wire_len() + value.wire_len(),
                }
            }

            /// Appends the property to a block that [`Properties::from_encoded`] can then wrap.
            #[inline]
            pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
                all_or_nothing(out, |out| {
                    out.push(self.id() as u8);
                    match *self {
                        $(Self::$name(value) => Value::write(value, out),)*
                        Self::SubscriptionIdentifier(id) => Varint(id).write(out),
                        Self::UserProperty(name, value) => {
                            name.write(out).and_then(|()| value.write(out))
                        }
                    }
                })
            }

            #[inline]
            fn read_value(id: PropertyId, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                match id {
                    $(PropertyId::$name => Value::read(reader)?.map(Self::$name),)*
                    PropertyId::SubscriptionIdentifier => {
                        Varint::read(reader)?.map(|id| Self::SubscriptionIdentifier(id.0))
                    }
                    PropertyId::UserProperty => {
                        Some(Self::UserProperty(reader.string()?, reader.string()?))
                    }
                }
                .ok_or(DecodeError::InvalidProperty(id))
            }
        }

        impl<'a> Properties<'a> {
            $(
                #[doc = concat!("The value of [`Property::", stringify!($name), "`], if present.")]
                #[inline]
                pub fn $getter(self) -> Option<$type> {
                    self.iter().find_map(|property| match property {
                        Property::$name(value) => Some(value),
                        _ => None,
                    })
                }
            )*
        }
    };
}

properties! {
    0x01 PayloadFormatIndicator payload_format_indicator: bool, Publish | Will;
    0x02 MessageExpiryInterval message_expiry_interval: u32, Publish | Will;
    0x03 ContentType content_type: &'a str, Publish | Will;
    0x08 ResponseTopic response_topic: &'a str, Publish | Will;
    0x09 CorrelationData correlation_data: &'a [u8], Publish | Will;
    0x11 SessionExpiryInterval session_expiry_interval: u32, Connect | ConnAck | Disconnect;
    0x12 AssignedClientIdentifier assigned_client_identifier: &'a str, ConnAck;
    0x13 ServerKeepAlive server_keep_alive: u16, ConnAck;
    0x15 AuthenticationMethod authentication_method: &'a str, Connect | ConnAck | Auth;
    0x16 AuthenticationData authentication_data: &'a [u8], Connect | ConnAck | Auth;
    0x17 RequestProblemInformation request_problem_information: bool, Connect;
    0x18 WillDelayInterval will_delay_interval: u32, Will;
    0x19 RequestResponseInformation request_response_information: bool, Connect;
    0x1A ResponseInformation response_information: &'a str, ConnAck;
    0x1C ServerReference server_reference: &'a str, ConnAck | Disconnect;
    0x1F ReasonString reason_string: &'a str, ConnAck | Ack | Disconnect | Auth;
    0x21 ReceiveMaximum receive_maximum: u16, Connect | ConnAck;
    0x22 TopicAliasMaximum topic_alias_maximum: u16, Connect | ConnAck;
    0x23 TopicAlias topic_alias: u16, Publish;
    0x24 MaximumQos maximum_qos: Qos, ConnAck;
    0x25 RetainAvailable retain_available: bool, ConnAck;
    0x27 MaximumPacketSize maximum_packet_size: u32, Connect | ConnAck;
    0x28 WildcardSubscriptionAvailable wildcard_subscription_available: bool, ConnAck;
    0x29 SubscriptionIdentifiersAvailable subscription_identifiers_available: bool, ConnAck;
    0x2A SharedSubscriptionAvailable shared_subscription_available: bool, ConnAck;
}

impl PropertyId {
    /// An identifier is a variable byte integer, but every one that is defined fits one byte.
    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let id = reader.u8()?;
        Self::from_u8(id).ok_or(DecodeError::UnknownProperty(id))
    }

    fn may_repeat_in(self, scope: PropertyScope) -> bool {
        self == Self::UserProperty
            || (self == Self::SubscriptionIdentifier && scope == PropertyScope::Publish)
    }

    const fn bit(self) -> u64 {
        1 << self as u8
    }
}

impl Property<'_> {
    fn is_in_range(&self) -> bool {
        match *self {
            Self::ReceiveMaximum(0)
            | Self::MaximumPacketSize(0)
            | Self::TopicAlias(0)
            | Self::SubscriptionIdentifier(0)
            | Self::MaximumQos(Qos::ExactlyOnce) => false,
            // MQTT-3.3.2-14
            Self::ResponseTopic(topic) => is_valid_topic(topic),
            _ => true,
        }
    }
}

/// A block of properties, without its length. Always empty before MQTT 5.
///
/// Each accessor walks the block, so take several properties in one pass with [`Self::iter`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    pub const EMPTY: Self = Self(&[]);

    /// Wraps what [`Property::encode`] wrote, or what an earlier decode checked. Nothing is checked
    /// again; iteration ends at the first bytes that are not a property.
    #[inline]
    pub const fn from_encoded(block: &'a [u8]) -> Self {
        Self(block)
    }

    /// Checks a block against every rule of `scope`.
    pub fn parse(block: &'a [u8], scope: PropertyScope) -> Result<Self, DecodeError> {
        let mut reader = Reader(block);
        let mut seen = 0;
        while !reader.is_empty() {
            let id = PropertyId::read(&mut reader)?;
            if !id.is_valid_in(scope) {
                return Err(DecodeError::MisplacedProperty(id));
            }
            if !Property::read_value(id, &mut reader)?.is_in_range() {
                return Err(DecodeError::InvalidProperty(id));
            }
            if seen & id.bit() != 0 && !id.may_repeat_in(scope) {
                return Err(DecodeError::DuplicateProperty(id));
            }
            seen |= id.bit();
        }
        // Sections 3.1.2.11.10 and 3.15.2.2.2.
        let needs_method = match scope {
            PropertyScope::Connect => seen & PropertyId::AuthenticationData.bit() != 0,
            scope => scope == PropertyScope::Auth,
        };
        if needs_method && seen & PropertyId::AuthenticationMethod.bit() == 0 {
            return Err(DecodeError::MissingAuthenticationMethod);
        }
        Ok(Self(block))
    }

    /// The block as it is on the wire.
    #[inline]
    pub const fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The properties, in order.
    #[inline]
    pub const fn iter(self) -> PropertyIter<'a> {
        PropertyIter(Reader(self.0))
    }

    /// The properties with the bytes of each, to pass some on without encoding them again.
    #[inline]
    pub fn iter_raw(self) -> impl Iterator<Item = (Property<'a>, &'a [u8])> {
        let mut properties = self.iter();
        std::iter::from_fn(move || {
            let before = properties.0.0;
            let property = properties.next()?;
            Some((property, &before[..before.len() - properties.0.0.len()]))
        })
    }

    /// Names and values, in order and with their duplicates.
    #[inline]
    pub fn user_properties(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.iter().filter_map(|property| match property {
            Property::UserProperty(name, value) => Some((name, value)),
            _ => None,
        })
    }

    /// At most one in SUBSCRIBE; one for each matching subscription in PUBLISH.
    #[inline]
    pub fn subscription_identifiers(self) -> impl Iterator<Item = u32> {
        self.iter().filter_map(|property| match property {
            Property::SubscriptionIdentifier(id) => Some(id),
            _ => None,
        })
    }

    #[inline]
    pub(super) fn read(
        reader: &mut Reader<'a>,
        scope: PropertyScope,
        version: Version,
    ) -> Result<Self, DecodeError> {
        if !version.is_v5() {
            return Ok(Self::EMPTY);
        }
        match reader.varint()? {
            0 if scope != PropertyScope::Auth => Ok(Self::EMPTY),
            len => Self::parse(reader.take(len as usize)?, scope),
        }
    }

    pub(super) fn write(self, version: Version, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        if version.is_v5() {
            put_varint(out, self.0.len())?;
            out.extend_from_slice(self.0);
        }
        Ok(())
    }
}

impl fmt::Debug for Properties<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl<'a> IntoIterator for Properties<'a> {
    type Item = Property<'a>;
    type IntoIter = PropertyIter<'a>;

    #[inline]
    fn into_iter(self) -> PropertyIter<'a> {
        self.iter()
    }
}

/// Walks a block of properties.
#[derive(Debug, Clone)]
pub struct PropertyIter<'a>(Reader<'a>);

impl<'a> Iterator for PropertyIter<'a> {
    type Item = Property<'a>;

    #[inline]
    fn next(&mut self) -> Option<Property<'a>> {
        let mut reader = self.0;
        let id = PropertyId::read(&mut reader).ok()?;
        let property = Property::read_value(id, &mut reader).ok()?;
        self.0 = reader;
        Some(property)
    }
}
