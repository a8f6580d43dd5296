//! One turn's messages for one other core, packed into buffers that come back to be used again.

use bytes::Bytes;

use super::pressure::Publisher;
use super::publish::Passage;
use super::queue::QueueId;
use super::stream::Incoming;
use crate::buffer::{SHARE_FROM, Slice};
use crate::message::{Message, Part, Run};

/// A parcel that has grown past this is not kept for reuse.
const LARGEST_KEPT: usize = 4 << 20;

#[derive(Debug)]
enum Item {
    /// A message with its borrowed parts left empty, and their lengths.
    Message {
        head: Message<'static>,
        purpose: Purpose,
        topic: usize,
        publisher: usize,
        native: usize,
        payload: Result<usize, Bytes>,
    },
    Record {
        head: Incoming<'static>,
        body: usize,
    },
    Run {
        head: Run<'static>,
        topic: usize,
        publisher: usize,
        parts: usize,
        wire: Result<usize, Bytes>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    /// For the core's subscribers and queues.
    Deliver(Passage),
    /// The core owns its topic.
    Retain(Passage),
    /// It was sent straight to this queue of the core's.
    Enqueue(QueueId, Passage),
}

pub(super) enum Content<'a> {
    Message(Message<'a>, Purpose),
    /// For one of its partitions.
    Record(Incoming<'a>),
    /// For the core's subscribers. Nothing was to keep it when it left.
    Run(Run<'a>),
}

#[derive(Debug, Default)]
pub struct Parcel {
    items: Vec<(Publisher, Item)>,
    text: String,
    bytes: Vec<u8>,
    parts: Vec<Part>,
    /// How many of the items the receiver has dealt with.
    handled: usize,
    /// How many messages of the next item it has dealt with, if that is a run.
    pub(super) begun: usize,
    /// The memory that its contents hold. It stays when the parcel is emptied.
    pub(super) credit: usize,
}

impl Parcel {
    pub(super) fn push(&mut self, from: Publisher, content: &Content<'_>) -> usize {
        let before = self.packed_len();
        let mut shared = 0;
        let item = match *content {
            Content::Message(
                Message { topic, payload, qos, retain, id, received, publisher, origin, native },
                purpose,
            ) => {
                self.text.push_str(topic);
                self.text.push_str(publisher);
                self.bytes.extend_from_slice(native);
                let carried = if payload.len() >= SHARE_FROM {
                    shared = payload.len();
                    Err(payload.to_shared())
                } else {
                    self.bytes.extend_from_slice(&payload);
                    Ok(payload.len())
                };
                let payload = Slice::default();
                Item::Message {
                    head: Message {
                        topic: "",
                        payload,
                        qos,
                        retain,
                        id,
                        received,
                        publisher: "",
                        origin,
                        native: &[],
                    },
                    purpose,
                    topic: topic.len(),
                    publisher: publisher.len(),
                    native: native.len(),
                    payload: carried,
                }
            }
            Content::Record(Incoming { partition, timestamp, body, ticket, source }) => {
                self.bytes.extend_from_slice(body);
                let head = Incoming { partition, timestamp, body: &[], ticket, source };
                Item::Record { head, body: body.len() }
            }
            Content::Run(run @ Run { qos, id, received, origin, layout, has_native, .. }) => {
                self.text.push_str(run.topic);
                self.text.push_str(run.publisher);
                self.parts.extend_from_slice(run.parts);
                let bytes = run.bytes();
                let wire = if bytes.is_shared() {
                    shared = bytes.len();
                    Err(bytes.to_shared())
                } else {
                    self.bytes.extend_from_slice(&bytes);
                    Ok(bytes.len())
                };
                let (topic, publisher, parts) = Default::default();
                Item::Run {
                    head: Run {
                        topic,
                        qos,
                        id,
                        received,
                        publisher,
                        origin,
                        layout,
                        has_native,
                        wire: Slice::default(),
                        parts,
                    },
                    topic: run.topic.len(),
                    publisher: run.publisher.len(),
                    parts: run.count(),
                    wire,
                }
            }
        };
        self.items.push((from, item));
        let cost = size_of::<(Publisher, Item)>() + shared + self.packed_len() - before;
        self.credit += cost;
        cost
    }

    fn packed_len(&self) -> usize {
        self.text.len() + self.bytes.len() + size_of_val(&self.parts[..])
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = (Publisher, Content<'_>)> {
        let (mut text, mut bytes, mut all_parts) =
            (&self.text[..], &self.bytes[..], &self.parts[..]);
        self.items
            .iter()
            .map(move |(from, item)| {
                let mut take_text = |len| {
                    let taken;
                    (taken, text) = text.split_at(len);
                    taken
                };
                let mut take = |len| bytes.split_off(..len).expect("the bytes were packed");
                let content = match item {
                    Item::Message { head, purpose, topic, publisher, native, payload } => {
                        Content::Message(
                            Message {
                                topic: take_text(*topic),
                                publisher: take_text(*publisher),
                                native: take(*native),
                                payload: payload
                                    .as_ref()
                                    .map_or_else(Slice::from, |len| take(*len).into()),
                                ..*head
                            },
                            *purpose,
                        )
                    }
                    Item::Record { head, body } => {
                        Content::Record(Incoming { body: take(*body), ..*head })
                    }
                    Item::Run { head, topic, publisher, parts, wire } => Content::Run(Run {
                        topic: take_text(*topic),
                        publisher: take_text(*publisher),
                        wire: wire.as_ref().map_or_else(Slice::from, |len| take(*len).into()),
                        parts: all_parts.split_off(..*parts).expect("the parts were packed"),
                        ..*head
                    }),
                };
                (*from, content)
            })
            .skip(self.handled)
    }

    /// Returns whether all its contents are now dealt with.
    pub(super) fn advance(&mut self, count: usize) -> bool {
        self.handled += count;
        self.handled == self.items.len()
    }

    pub(super) fn clear(&mut self) {
        self.handled = 0;
        self.items.clear();
        self.text.clear();
        self.bytes.clear();
        self.parts.clear();
        if self.capacity() > LARGEST_KEPT {
            *self = Self { credit: self.credit, ..Self::default() };
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.items.capacity() * size_of::<(Publisher, Item)>()
            + self.text.capacity()
            + self.bytes.capacity()
            + self.parts.capacity() * size_of::<Part>()
    }
}
