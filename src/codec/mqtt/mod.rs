//! MQTT 3.1, 3.1.1 and 5 packets, for both ends of a connection.
//!
//! [`FixedHeader::parse`] says how long a packet is, so that the caller can refuse it before its
//! body arrives. [`Packet::decode`] then borrows from the body and allocates nothing. It checks
//! every rule that one packet can break alone; rules that need the session, or the direction of
//! travel, are the caller's. Encoders append to a `Vec<u8>`, leave it as it was when they fail, and
//! leave out what the version has no room for.

mod ack;
mod connect;
mod error;
mod header;
mod list;
mod outline;
mod packet;
mod property;
mod publish;
mod reason;
mod scalar;
mod subscribe;
#[cfg(test)]
mod tests;
mod topic;
mod wire;

pub use ack::{Ack, AckKind, Auth, Disconnect};
pub use connect::{ConnAck, Connect, Will};
pub use error::{DecodeError, EncodeError};
pub use header::{FixedHeader, PacketType};
pub use list::List;
pub use outline::{Outline, bare_puback};
pub use packet::{PINGREQ, PINGRESP, Packet};
pub use property::{Properties, Property, PropertyId, PropertyIter, PropertyScope};
pub use publish::{EncodedHead, HeadLayout, Publish, PublishHead};
pub use reason::ReasonCode;
pub use scalar::{PacketId, Qos, Version};
pub use subscribe::{
    RetainHandling, SubAck, Subscribe, SubscribeOptions, Subscription, UnsubAck, Unsubscribe,
};
pub use topic::{SharedFilter, is_valid_filter, is_valid_string, is_valid_topic, topic_name};
pub use wire::{MAX_REMAINING_LEN, MAX_STRING_LEN};
