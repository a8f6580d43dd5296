//! AMQP 1.0 types, frames and messages, for both ends of a connection.
//!
//! [`FrameHeader::parse`] says how long a frame is, so that the caller can refuse it before its
//! body arrives. Decoding then borrows from the body, allocates nothing, takes time in proportion
//! to its input, and accepts every legal encoding. Encoding appends to a `Vec<u8>`. Section numbers
//! are those of the OASIS standard.

mod composite;
mod compound;
mod condition;
mod descriptor;
mod error;
mod field;
mod format;
mod frame;
mod message;
mod performative;
mod reader;
mod sasl;
mod state;
mod terminus;
#[cfg(test)]
mod tests;
mod value;
mod writer;

pub use compound::{Array, Items, List, Map, Symbols};
pub use condition::{Condition, ErrorInfo};
pub use descriptor::Descriptor;
pub use error::DecodeError;
pub use field::{
    DistributionMode, Durability, ExpiryPolicy, Handle, MessageId, ReceiverSettleMode, Role,
    SenderSettleMode, Serial,
};
pub use frame::{
    EMPTY_FRAME, Frame, FrameBody, FrameHeader, FrameKind, MIN_MAX_FRAME_SIZE, ProtocolHeader,
};
pub use message::{
    Body, DataSections, Header, Message, Properties, Section, Sequences, encode_data_head,
    encode_map_section,
};
pub use performative::{
    Attach, Begin, Close, Detach, Disposition, End, Flow, Open, Performative, Transfer,
};
pub use reader::MAX_DEPTH;
pub use sasl::{
    SaslChallenge, SaslCode, SaslFrame, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse,
};
pub use state::{
    Accepted, Declared, DeliveryState, Modified, Received, Rejected, Released, TransactionalState,
};
pub use terminus::{Coordinator, Filter, Source, Target, TargetKind};
pub use value::{Data, Symbol, Timestamp, Uuid, Value};
pub use writer::{Element, Encode, Writer};
