//! The sections of a message (section 3.2), as a view that remembers where each one lies.
//!
//! An intermediary may change the header and the annotations, and must not change the bare
//! message. So a message is passed on as a new head before the old bytes.

use std::ops::Range;

use super::composite::{Composite, Decode, composite};
use super::compound::wrong_type;
use super::reader::{Checker, Reader};
use super::writer::put_size;
use super::{
    Data, DecodeError, Descriptor, Encode, List, Map, MessageId, Serial, Symbol, Timestamp, Value,
    Writer, format,
};

composite! {
    /// How a message is to be delivered.
    Header {
        durable: bool = false,
        priority: u8 = 4,
        /// In milliseconds.
        ttl: Option<u32>,
        first_acquirer: bool = false,
        /// How many earlier attempts failed.
        delivery_count: u32 = 0,
    }
}

composite! {
    /// The standard properties of a message.
    Properties<'a> {
        message_id: Option<MessageId<'a>>,
        user_id: Option<&'a [u8]>,
        to: Option<&'a str>,
        subject: Option<&'a str>,
        reply_to: Option<&'a str>,
        correlation_id: Option<MessageId<'a>>,
        content_type: Option<Symbol<'a>>,
        content_encoding: Option<Symbol<'a>>,
        absolute_expiry_time: Option<Timestamp>,
        creation_time: Option<Timestamp>,
        group_id: Option<&'a str>,
        group_sequence: Option<Serial>,
        reply_to_group_id: Option<&'a str>,
    }
}

/// A section, or the run of sections that make a body, and where it lies in its message.
#[derive(Debug, Clone, PartialEq)]
pub struct Section<T> {
    pub value: T,
    /// Takes in the descriptor.
    pub range: Range<usize>,
}

/// What a message carries.
#[derive(Debug, Clone, PartialEq)]
pub enum Body<'a> {
    Data(DataSections<'a>),
    Sequence(Sequences<'a>),
    Value(Value<'a>),
}

/// Walks the bytes of each data section.
#[derive(Debug, Clone, PartialEq)]
pub struct DataSections<'a>(&'a [u8]);

impl<'a> DataSections<'a> {
    /// The bytes, if there is just one section, and so nothing to join.
    #[inline]
    pub fn single(&self) -> Option<&'a [u8]> {
        let mut sections = self.clone();
        sections.next().filter(|_| sections.0.is_empty())
    }
}

impl<'a> Iterator for DataSections<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        match next_section(&mut self.0)? {
            Data::Binary(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// Walks the list of each amqp-sequence section.
#[derive(Debug, Clone, PartialEq)]
pub struct Sequences<'a>(&'a [u8]);

impl<'a> Iterator for Sequences<'a> {
    type Item = List<'a>;

    fn next(&mut self) -> Option<List<'a>> {
        match next_section(&mut self.0)? {
            Data::List(list) => Some(list),
            _ => None,
        }
    }
}

#[inline]
fn next_section<'a>(sections: &mut &'a [u8]) -> Option<Data<'a>> {
    let mut reader = Reader(sections);
    let data = Data::read(reader.constructor().ok()?, &mut reader).ok()?;
    *sections = reader.0;
    Some(data)
}

/// A whole message, checked.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Message<'a> {
    /// What the ranges of the sections index.
    pub bytes: &'a [u8],
    pub header: Option<Section<Header>>,
    pub delivery_annotations: Option<Section<Map<'a>>>,
    pub message_annotations: Option<Section<Map<'a>>>,
    pub properties: Option<Section<Properties<'a>>>,
    /// Every key is text, so [`Map::named`] misses none.
    pub application_properties: Option<Section<Map<'a>>>,
    /// The specification demands one, but clients send messages with none.
    pub body: Option<Section<Body<'a>>>,
    pub footer: Option<Section<Map<'a>>>,
}

impl<'a> Message<'a> {
    /// Decodes the payload of a delivery: that of all its transfers, joined.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let mut message = Self { bytes, ..Self::default() };
        let mut reader = Reader(bytes);
        let mut checker = Checker::new(reader);
        let mut previous = None;
        while !reader.is_empty() {
            let start = bytes.len() - reader.0.len();
            let kind = Descriptor::read(&mut reader)?;
            if previous.is_some_and(|previous| !may_follow(kind, previous)) {
                return Err(DecodeError::MisplacedSection(kind));
            }
            message.read_section(kind, start, &mut reader, &mut checker)?;
            previous = Some(kind);
        }
        Ok(message)
    }

    #[inline]
    fn read_section(
        &mut self,
        kind: Descriptor,
        start: usize,
        reader: &mut Reader<'a>,
        checker: &mut Checker,
    ) -> Result<(), DecodeError> {
        let bytes = self.bytes;
        let span = Span { start, message_len: bytes.len() };
        let mut map = |reader: &mut Reader<'a>| {
            Ok(span.close(read_map(kind, Value::read(checker, reader)?)?, reader))
        };
        match kind {
            Descriptor::Header => self.header = span.close(Header::read_fields(reader)?, reader),
            Descriptor::DeliveryAnnotations => self.delivery_annotations = map(reader)?,
            Descriptor::MessageAnnotations => self.message_annotations = map(reader)?,
            Descriptor::Properties => {
                self.properties = span.close(Properties::read_fields(reader)?, reader);
            }
            Descriptor::ApplicationProperties => self.application_properties = map(reader)?,
            Descriptor::Footer => self.footer = map(reader)?,
            Descriptor::Data | Descriptor::AmqpSequence | Descriptor::AmqpValue => {
                let start = self.body.as_ref().map_or(start, |body| body.range.start);
                let body = read_body(kind, Reader(&bytes[start..]), reader, checker)?;
                self.body = Span { start, ..span }.close(body, reader);
            }
            _ => return Err(DecodeError::Unexpected(kind)),
        }
        Ok(())
    }

    /// The encoding of one of this message's sections.
    #[inline]
    pub fn raw<T>(&self, section: &Section<T>) -> &'a [u8] {
        &self.bytes[section.range.clone()]
    }

    /// Where the bare message lies: properties, application properties and body.
    pub fn bare_range(&self) -> Range<usize> {
        let start = end_of(&self.message_annotations)
            .or(end_of(&self.delivery_annotations))
            .or(end_of(&self.header));
        let end = self.footer.as_ref().map_or(self.bytes.len(), |footer| footer.range.start);
        start.unwrap_or(0)..end
    }

    /// The bare message and the footer: all that follows what [`Self::encode_head`] writes.
    pub fn tail(&self) -> &'a [u8] {
        &self.bytes[self.bare_range().start..]
    }

    /// Appends the sections before [`Self::tail`], for the next hop.
    ///
    /// `header`, if given, replaces the message's own. The `extra` annotations come after the
    /// sender's, and replace any with the same key. Delivery annotations were meant for this hop
    /// (section 3.2.2), and are left out.
    pub fn encode_head(
        &self,
        header: Option<&Header>,
        extra: &[(&str, Data<'_>)],
        out: &mut Vec<u8>,
    ) {
        match (header, &self.header) {
            (Some(header), _) => header.encode(out),
            (None, Some(own)) => out.extend_from_slice(self.raw(own)),
            (None, None) => {}
        }
        let own = self.message_annotations.as_ref();
        if extra.is_empty() {
            return out.extend_from_slice(own.map_or(&[], |own| self.raw(own)));
        }
        encode_map_section(Descriptor::MessageAnnotations, out, |map| {
            for (key, value) in own.map_or(Map::EMPTY, |own| own.value).iter() {
                if !key.as_str().is_some_and(|key| extra.iter().any(|(name, _)| *name == key)) {
                    map.entry(key, value);
                }
            }
            for (name, value) in extra {
                map.entry(Symbol(name), value);
            }
        });
    }
}

/// A section whose end is not known yet.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    message_len: usize,
}

impl Span {
    #[inline]
    fn close<T>(self, value: T, rest: &Reader<'_>) -> Option<Section<T>> {
        Some(Section { value, range: self.start..self.message_len - rest.0.len() })
    }
}

fn end_of<T>(section: &Option<Section<T>>) -> Option<usize> {
    section.as_ref().map(|section| section.range.end)
}

/// Sections come in the order of their descriptors. A body is of one kind, of which two can repeat.
fn may_follow(kind: Descriptor, previous: Descriptor) -> bool {
    match previous {
        Descriptor::Data | Descriptor::AmqpSequence => {
            kind == previous || kind == Descriptor::Footer
        }
        _ => kind > previous,
    }
}

/// Reads one more section of the body that starts at `first`, and gives the body so far.
#[inline]
fn read_body<'a>(
    kind: Descriptor,
    first: Reader<'a>,
    reader: &mut Reader<'a>,
    checker: &mut Checker,
) -> Result<Body<'a>, DecodeError> {
    if kind == Descriptor::Data {
        <&[u8]>::decode(reader)?;
        return Ok(Body::Data(DataSections(reader.since(first))));
    }
    let value = Value::read(checker, reader)?;
    if kind == Descriptor::AmqpValue {
        return Ok(Body::Value(value));
    }
    match value.data() {
        Data::List(_) => Ok(Body::Sequence(Sequences(reader.since(first)))),
        _ => Err(wrong_type(value)),
    }
}

/// Keys are text or, in annotations, numbers (sections 3.2.5 and 3.2.10).
fn read_map(kind: Descriptor, value: Value<'_>) -> Result<Map<'_>, DecodeError> {
    let map = Map::of(value)?;
    let is_valid = |key: Value<'_>| match key.raw_parts().0 {
        [format::STRING8 | format::STRING32 | format::SYMBOL8 | format::SYMBOL32] => true,
        [format::ULONG0 | format::SMALL_ULONG | format::ULONG] => {
            kind != Descriptor::ApplicationProperties
        }
        _ => false,
    };
    if map.iter().all(|(key, _)| is_valid(key)) {
        Ok(map)
    } else {
        Err(DecodeError::InvalidKey(kind))
    }
}

/// Appends annotations, application properties or a footer. Application properties have strings
/// for keys, and the others have [`Symbol`]s.
#[inline]
pub fn encode_map_section(
    kind: Descriptor,
    out: &mut Vec<u8>,
    entries: impl FnOnce(&mut Writer<'_>),
) {
    kind.write(out);
    Writer::new(out).map(entries);
}

/// Appends a data section up to its bytes. Exactly `len` of them must follow.
#[inline]
pub fn encode_data_head(len: usize, out: &mut Vec<u8>) {
    Descriptor::Data.write(out);
    put_size(out, format::BINARY8, len);
}
