//! A message as one run of bytes, for keeping it whole: on disk, or in a queue's memory.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Message, MessageId, Origin, Qos};
use crate::buffer::Slice;
use crate::time::Timestamp;

/// All but the payload, which follows it. A change to its fields changes the format on disk.
#[derive(Serialize, Deserialize)]
struct Head<'a> {
    topic: &'a str,
    qos: Qos,
    retain: bool,
    origin: Origin,
    id: MessageId,
    received: Timestamp,
    publisher: &'a str,
    #[serde(with = "serde_bytes")]
    native: &'a [u8],
}

impl<'a> Message<'a> {
    /// Appends the message to `out`.
    pub fn pack(&self, out: &mut Vec<u8>) {
        let Message { topic, payload, qos, retain, id, received, publisher, origin, native } =
            *self;
        let head = Head { topic, qos, retain, origin, id, received, publisher, native };
        *out = postcard::to_extend(&head, std::mem::take(out)).expect("a vector takes any length");
        out.extend_from_slice(&payload);
    }

    pub fn packed(&self) -> Vec<u8> {
        const HEAD_LEN: usize = 64;
        let texts = self.topic.len() + self.publisher.len() + self.native.len();
        let mut packed = Vec::with_capacity(HEAD_LEN + texts + self.payload.len());
        self.pack(&mut packed);
        packed
    }

    /// `None` if `packed` is not what [`pack`](Self::pack) wrote.
    pub fn unpack(packed: &'a Bytes) -> Option<Self> {
        let (head, payload) = postcard::take_from_bytes(packed).ok()?;
        let Head { topic, qos, retain, origin, id, received, publisher, native } = head;
        let payload = Slice::from(packed).narrow(payload);
        Some(Message { topic, payload, qos, retain, id, received, publisher, origin, native })
    }
}
