//! What a collected record's attributes byte says of the message that it was made from.
//!
//! Kafka leaves the byte unused, and its clients pass over it. The top bit must stay clear, since
//! kafka-python reads the byte as a varint. A producer can write any value there, so it counts
//! only in a batch that the broker made.

use crate::message::Origin;

const LEADING_HEADERS: u8 = 0b111;
const FROM_AMQP: u8 = 1 << 3;
const OWN_ID: u8 = 1 << 4;
const OWN_KEY: u8 = 1 << 5;
const OWN_TIMESTAMP: u8 = 1 << 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Provenance {
    /// MQTT or AMQP. A record from Kafka is copied, and has no provenance.
    pub origin: Origin,
    /// The broker's headers are the last `mq.qos`, all after it, and this many before it.
    pub before_qos: usize,
    /// Whether each was the publisher's, and not supplied by the broker.
    pub own_id: bool,
    pub own_key: bool,
    pub own_timestamp: bool,
}

impl Provenance {
    pub fn to_byte(self) -> u8 {
        assert!(self.before_qos < LEADING_HEADERS.into(), "there is no room for another header");
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        (self.before_qos as u8 + 1)
            | flag(self.origin == Origin::Amqp, FROM_AMQP)
            | flag(self.own_id, OWN_ID)
            | flag(self.own_key, OWN_KEY)
            | flag(self.own_timestamp, OWN_TIMESTAMP)
    }

    pub fn from_byte(byte: u8) -> Option<Self> {
        Some(Self {
            origin: if byte & FROM_AMQP == 0 { Origin::Mqtt } else { Origin::Amqp },
            before_qos: (byte & LEADING_HEADERS).checked_sub(1)?.into(),
            own_id: byte & OWN_ID != 0,
            own_key: byte & OWN_KEY != 0,
            own_timestamp: byte & OWN_TIMESTAMP != 0,
        })
    }
}
